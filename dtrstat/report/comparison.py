"""The comparison of several fits on the same held-out patients."""

from dataclasses import dataclass

import pandas as pd

from dtrstat.report.document import Block, Column, Document, Fields, Heading, Notes, Table
from dtrstat.report.frames import conform_frame
from dtrstat.report.numbers import make_interval_formatter
from dtrstat.report.renderable import Renderable
from dtrstat.report.values import (
    GAIN_COLUMNS,
    build_estimate_column,
    build_value_blocks,
    conform_values,
    format_outcome_field,
)
from dtrstat.utils.formatting import format_count


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Renderable):
    """Held-out values of named fits, with their paired differences.

    Attributes:
        values: One row a fit. Columns `regime` (the fit's name), `estimate`; optionally
            `ci_lower`, `ci_upper` and `low_overlap`.
        differences: One row a pair. Columns `regime`, `versus`, `gain` (positive if `regime` is
            the better, whatever the outcome's direction); optionally `gain_lower`, `gain_upper`.
        n_patients, outcome, maximize, value_method, resampled, level, notes, footer: As in
            `Summary`.
    """

    n_patients: int
    outcome: str
    maximize: bool
    values: pd.DataFrame
    differences: pd.DataFrame
    value_method: str = ""
    resampled: bool = False
    level: float = 0.95
    notes: tuple[str, ...] = ()
    footer: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            values=conform_values(self.values),
            differences=conform_frame(
                self.differences, ["regime", "versus"], GAIN_COLUMNS[:1], GAIN_COLUMNS[1:]
            ),
        )

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The values and the differences."""
        return {"values": self.values.copy(), "differences": self.differences.copy()}

    def _build_document(self) -> Document:
        blocks: list[Block] = [Fields([format_outcome_field(self.outcome, self.maximize)])]
        blocks += build_value_blocks(self.values, self.value_method, self.level, self.resampled)
        if len(pairs := self.differences):
            formatter = make_interval_formatter(*(pairs[name] for name in GAIN_COLUMNS))
            columns = [
                Column("Regime", [str(name) for name in pairs["regime"]]),
                Column("Versus", [str(name) for name in pairs["versus"]]),
                build_estimate_column("Gain", pairs[list(GAIN_COLUMNS)], formatter),
            ]
            heading = Heading("Paired differences (a positive gain favours the first regime)")
            blocks += [heading, Table(columns, keys=2)]
        if self.notes:
            blocks.append(Notes(self.notes))
        counts = format_count(len(self.values), "fit"), format_count(self.n_patients, "patient")
        return Document(f"Comparison of regimes: {', '.join(counts)}", blocks, self.footer)
