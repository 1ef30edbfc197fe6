"""The table of regimes' values, which summaries, comparisons and plots share."""

import pandas as pd

from dtrstat.report.document import Block, Column, Heading, Paragraph, Table
from dtrstat.report.frames import conform_frame
from dtrstat.report.numbers import Formatter, format_intervals, make_interval_formatter

INTERVAL_COLUMNS = ("ci_lower", "ci_upper")
GAIN_COLUMNS = ("gain", "gain_lower", "gain_upper")
LOW_OVERLAP_LEGEND = "Too little overlap: few patients were treated this way; value unreliable."


def conform_values(values: pd.DataFrame, gains: bool = False) -> pd.DataFrame:
    """Return `values` with the fixed columns, including those of the gain if `gains`."""
    optional = INTERVAL_COLUMNS + GAIN_COLUMNS if gains else INTERVAL_COLUMNS
    return conform_frame(values, ["regime"], ["estimate"], optional, ["low_overlap"])


def format_outcome_field(outcome: str, maximize: bool) -> tuple[str, str]:
    """Return the key-value line that names `outcome` and, by `maximize`, its direction."""
    return "Outcome", f"{outcome}, {'higher' if maximize else 'lower'} is better"


def build_estimate_column(header: str, frame: pd.DataFrame, formatter: Formatter) -> Column:
    """Return `frame` (estimate, lower bound, upper bound) as one column under `header`."""
    estimate, lower, upper = (frame[name] for name in frame)
    cells = zip(map(formatter, estimate), format_intervals(lower, upper, formatter), strict=True)
    return Column(header, [" ".join(cell).strip() for cell in cells], "estimate")


def build_value_blocks(
    values: pd.DataFrame, method: str, level: float, resampled: bool
) -> list[Block]:
    """Return the section on `values`, with a legend if any regime has low overlap.

    `method`, `level` and `resampled` describe the estimates, as in `Summary`.
    """
    formatter = make_interval_formatter(values["estimate"], values["ci_lower"], values["ci_upper"])
    names = [f"{row.regime}{' (*)' * row.low_overlap}" for row in values.itertuples()]
    columns = [
        Column("Regime", names),
        build_estimate_column("Value", values[["estimate", *INTERVAL_COLUMNS]], formatter),
    ]
    if "gain" in values and values["gain"].notna().any():
        columns.append(
            build_estimate_column("Gain of learned regime", values[list(GAIN_COLUMNS)], formatter)
        )
    remarks = [method] if method else []
    if values["ci_lower"].notna().any():
        remarks.append(f"{100 * level:g}%{' bootstrap' * resampled} intervals")
    heading = Heading(f"Value ({'; '.join(remarks)})" if remarks else "Value")
    legend = [Paragraph(f"(*) {LOW_OVERLAP_LEGEND}")] if values["low_overlap"].any() else []
    return [heading, Table(columns), *legend]
