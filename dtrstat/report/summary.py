"""The summary of a fitted regime."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from dtrstat.report.conclusion import Conclusion, name_gain
from dtrstat.report.constraints import ConstraintSummary, format_constraint_cost
from dtrstat.report.diagnostics import Finding
from dtrstat.report.document import Block, Document, Fields, Heading, Lead, Notes, Paragraph
from dtrstat.report.renderable import Renderable
from dtrstat.report.stage_layout import build_stage_blocks
from dtrstat.report.stages import LinearSummary, NonlinearSummary, StageSummary
from dtrstat.report.values import build_value_blocks, conform_values, format_outcome_field
from dtrstat.utils.formatting import format_count


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary(Renderable):
    """A regime's estimated value and its rule at each stage.

    Attributes:
        n_patients: The patients analysed.
        outcome: What was optimised, such as "Y1 + Y2".
        maximize: Whether higher outcomes are better.
        method: A description, such as "DTRESLO, linear rules, l1".
        values: One row a regime, the learned one first. Columns `regime` (its name), `estimate`;
            optionally `ci_lower`, `ci_upper`; `gain`, `gain_lower`, `gain_upper` (of the learned
            regime over this one, positive if better; NaN in its own row); and `low_overlap`
            (True marks the row as unreliable). With no rows, the section is left out.
        stages: The decisions, in time order.
        value_method: How values were estimated, such as "doubly robust, held-out patients".
        resampled: Whether the values' intervals come from the bootstrap.
        level: The confidence level of all intervals.
        n_clusters: The number of clusters, if patients are clustered.
        weights: The name of the weights column, if any.
        notes: Warnings, each printed after a "!".
        findings: The same with their severity, and `Finding.advice` apart; none in a format 1 file.
        footer: Closing lines.
        evidence: The numbers behind `conclusion`; None if there are none.
        is_proportion: Whether the outcome is 0 or 1, so that its mean is a proportion.
        value_legend: A remark under the table of values.
        constraints: Each budget and limit, with what the regime attains.
        constraint_cost: The value lost to them, then its interval; None if none binds.
    """

    n_patients: int
    outcome: str
    maximize: bool
    method: str
    values: pd.DataFrame
    stages: tuple[StageSummary, ...]
    value_method: str = ""
    resampled: bool = False
    level: float = 0.95
    n_clusters: int | None = None
    weights: str | None = None
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    footer: tuple[str, ...] = ()
    evidence: Conclusion | None = None
    is_proportion: bool = False
    value_legend: str = ""
    constraints: tuple[ConstraintSummary, ...] = ()
    constraint_cost: tuple[float, float, float] | None = None

    def __post_init__(self) -> None:
        vars(self).update(values=conform_values(self.values, gains=True))

    @property
    def conclusion(self) -> str:
        """One sentence on whether tailoring helps; empty without `evidence`."""
        return format_conclusion(self, self.outcome)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The coefficients of every linear stage, unrounded."""
        frames = {t: rule.coefficients for t, rule in self._get_rules(LinearSummary).items()}
        return _concat_stages(frames, LinearSummary(pd.DataFrame()).coefficients)

    @property
    def importance(self) -> pd.DataFrame:
        """Each variable's share of importance at every non-linear stage."""
        frames = {t: rule.importance for t, rule in self._get_rules(NonlinearSummary).items()}
        return _concat_stages(frames, NonlinearSummary("", pd.DataFrame()).importance)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Unabridged: values, recommended, coefficients, dropped, importance and filled."""
        stages = dict(enumerate(self.stages, 1))
        recommended = [
            (t, stage.n, arm, share)
            for t, stage in stages.items()
            for arm, share in zip(stage.arms, stage.shares, strict=True)
        ]
        dropped = {t: rule.dropped for t, rule in self._get_rules(LinearSummary).items()}
        filled = {t: stage.filled for t, stage in stages.items()}
        return {
            "values": self.values.copy(),
            "recommended": pd.DataFrame(recommended, columns=["stage", "n", "treatment", "share"]),
            "coefficients": self.coefficients,
            "dropped": _concat_stages(dropped, LinearSummary(pd.DataFrame()).dropped),
            "importance": self.importance,
            "filled": _concat_stages(filled, pd.DataFrame(columns=["variable", "value"])),
        }

    def _get_rules(self, rule_type: type) -> dict[int, Any]:
        return {t: s.rule for t, s in enumerate(self.stages, 1) if isinstance(s.rule, rule_type)}

    def _build_document(self) -> Document:
        size = format_count(len(self.stages), "stage")
        size += f", {format_count(self.n_patients, 'patient')}"
        if self.n_clusters is not None:
            size += f" in {format_count(self.n_clusters, 'cluster')}"
        pairs = [format_outcome_field(self.outcome, self.maximize), ("Method", self.method)]
        if self.weights:
            pairs.append(("Weights", self.weights))
        blocks: list[Block] = [Lead(self.conclusion)] if self.evidence else []
        blocks.append(Fields(pairs))
        if len(self.values):
            blocks += build_value_blocks(self.values, self.value_method, self.level, self.resampled)
            blocks += [Paragraph(self.value_legend)] * bool(self.value_legend)
        if self.constraints:
            blocks += [
                Heading("Constraints"),
                *map(Paragraph, format_constraints(self, self.outcome)),
            ]
        for number, stage in enumerate(self.stages, 1):
            blocks += build_stage_blocks(number, stage, self.level)
        if self.notes:
            blocks.append(Notes(self.notes))
        return Document(f"Dynamic treatment regime: {size}", blocks, self.footer)


def format_conclusion(summary: Summary, outcome: str) -> str:
    """Return the conclusion of `summary`, calling its outcome `outcome`; empty if it has none."""
    if summary.evidence is None:
        return ""
    subject = f"{name_gain(summary.maximize)} in {outcome}"
    return summary.evidence.format_sentence(subject, summary.level, summary.is_proportion)


def format_constraints(summary: Summary, outcome: str) -> list[str]:
    """Return a paragraph for each constraint of `summary`, and one on their cost in `outcome`."""
    paragraphs = [constraint.format_sentences(summary.level) for constraint in summary.constraints]
    if summary.constraint_cost:
        paragraphs.append(format_constraint_cost(summary.constraint_cost, outcome, summary.level))
    return paragraphs


def _concat_stages(frames: dict[int, pd.DataFrame], empty: pd.DataFrame) -> pd.DataFrame:
    """Concatenate `frames` with a leading `stage` column; `empty` is used if all are empty."""
    filled = {stage: frame for stage, frame in frames.items() if len(frame)} or {0: empty}
    return pd.concat(filled, names=["stage"]).reset_index("stage").reset_index(drop=True)
