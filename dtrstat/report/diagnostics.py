"""The checks on a fit, with remedies."""

from dataclasses import astuple, dataclass, field
from itertools import takewhile
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from dtrstat.report.document import Block, Column, Document, Heading, Notes, Paragraph, Table
from dtrstat.report.numbers import format_significant
from dtrstat.report.renderable import Renderable
from dtrstat.utils.errors import DTRError

Severity = Literal["serious", "warning", "note"]

_MAX_BALANCE_ROWS = 12
_SECTIONS = {
    "flow": "Patient flow",
    "at_risk": "Numbers at risk (events and censoring are cumulative)",
    "censoring": "Follow-up after each decision, and its censoring weights",
    "overlap": "Overlap of propensities",
    "doses": "Overlap and weights at the stages with a dose",
    "weights": "Weights",
    "balance": "Covariate balance (standardised differences, before and after weighting)",
    "convergence": "Convergence",
}


@dataclass(frozen=True)
class Finding:
    """Something that the analyst should know.

    Attributes:
        stage: Its stage, from 1; None if it concerns the whole fit.
        severity: "serious", "warning" or "note"; findings print in that order.
        message: What was found, as a sentence that does not name the stage.
        advice: The remedy, as a sentence.
    """

    stage: int | None
    severity: Severity
    message: str
    advice: str

    def __post_init__(self) -> None:
        if self.severity not in get_args(Severity):
            raise DTRError(f"severity must be one of {get_args(Severity)}, not {self.severity!r}.")

    def __str__(self) -> str:
        location = "" if self.stage is None else f", stage {self.stage}"
        return f"{self.severity.capitalize()}{location}: {self.message} {self.advice}".strip()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Diagnostics(Renderable):
    """Findings, followed by the tables behind them.

    The tables may have any columns, which print under their own names; an empty table is left out.
    Put `stage` and the columns of text that identify a row first: they are repeated when a wide
    table is split. A column named `treatment` or `arm` holds labels, which print as they are.

    Attributes:
        flow: How many patients reached, faced or were lost before each stage.
        at_risk, censoring: For survival, the numbers at risk and the censoring weights.
        overlap: The distribution of the propensities, by stage and arm.
        doses: For each stage with a dose, the overlap and the weights under the learned rule.
        weights: The weights' distribution and effective sample size under each regime.
        balance: Standardised differences, by stage and `term`, `before` and `after` weighting.
            A long table prints only the rows with the largest `after` (or else, last numeric
            column) in absolute value.
        convergence: How each optimiser and model ended.
        findings: What needs attention.
    """

    flow: pd.DataFrame = field(default_factory=pd.DataFrame)
    at_risk: pd.DataFrame = field(default_factory=pd.DataFrame)
    censoring: pd.DataFrame = field(default_factory=pd.DataFrame)
    overlap: pd.DataFrame = field(default_factory=pd.DataFrame)
    doses: pd.DataFrame = field(default_factory=pd.DataFrame)
    weights: pd.DataFrame = field(default_factory=pd.DataFrame)
    balance: pd.DataFrame = field(default_factory=pd.DataFrame)
    convergence: pd.DataFrame = field(default_factory=pd.DataFrame)
    findings: tuple[Finding, ...] = ()

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table unabridged, the findings among them."""
        findings = pd.DataFrame(
            map(astuple, self.findings), columns=["stage", "severity", "message", "advice"]
        )
        tables = {name: getattr(self, name).copy() for name in _SECTIONS}
        if self.at_risk.empty:
            del tables["at_risk"], tables["censoring"]
        if self.doses.empty:
            del tables["doses"]
        return {**tables, "findings": findings.astype({"stage": "Int64"})}

    def _build_document(self) -> Document:
        ranked = sorted(self.findings, key=lambda f: get_args(Severity).index(f.severity))
        blocks: list[Block] = [
            Notes([str(f) for f in ranked]) if ranked else Paragraph("No check found a problem.")
        ]
        for name, title in _SECTIONS.items():
            frame = getattr(self, name)
            shown = _select_least_balanced(frame) if name == "balance" else frame
            if not frame.empty:
                blocks += [Heading(title), _build_table(shown)]
            if len(shown) < len(frame):
                remark = f"The worst {len(shown)} of {len(frame):,} rows; .balance has them all."
                blocks.append(Paragraph(remark))
        return Document("Diagnostics", blocks)


def _select_least_balanced(balance: pd.DataFrame) -> pd.DataFrame:
    balance = balance.drop(columns="is_censoring", errors="ignore")  # `groups` shows it.
    if len(balance) <= _MAX_BALANCE_ROWS:
        return balance
    name = "after" if "after" in balance else balance.select_dtypes("number").columns[-1]
    ranked = balance.sort_values(name, key=abs, ascending=False, kind="stable")
    return ranked.head(_MAX_BALANCE_ROWS)


def _build_table(frame: pd.DataFrame) -> Table:
    if any(frame.index.names) or infer_dtype(frame.index) != "integer":
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    columns = [_build_column(str(name), cells) for name, cells in frame.items()]
    keys = takewhile(lambda c: c.kind == "text" or c.header == "stage", columns[:3])
    return Table(columns, keys=max(1, len(list(keys))))


def _build_column(name: str, cells: pd.Series) -> Column:
    kind = infer_dtype(cells)
    is_label = name in ("treatment", "arm")
    if is_label or kind not in ("integer", "floating", "mixed-integer-float"):
        is_boolean = kind == "boolean" and not is_label
        return Column(name, [_format_cell(cell, is_boolean) for cell in cells])
    numbers = cells.astype("Float64").to_numpy(float, na_value=np.nan)
    if name in ("before", "after"):
        return Column(name, ["" if np.isnan(x) else f"{x:z.2f}" for x in numbers], "number")
    is_integer = all(np.isnan(x) or x.is_integer() for x in numbers)
    shown = [
        f"{x:z,.0f}" if abs(x) < 1e12 and (is_integer or abs(x) >= 100) else format_significant(x)
        for x in numbers
    ]
    return Column(name, shown, "number")


def _format_cell(cell: Any, is_boolean: bool) -> str:
    if pd.isna(cell) is True:
        return ""
    return ("no", "yes")[bool(cell)] if is_boolean else str(cell)
