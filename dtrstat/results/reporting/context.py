"""What every section of the report reads."""

from dataclasses import dataclass, replace
from functools import cached_property

from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.formula.expression import parse_expression
from dtrstat.persistence.saved_results import SAVED_ALPHA
from dtrstat.report import LinearSummary, Summary, TreeNode
from dtrstat.results.reporting.labels import Labeler
from dtrstat.results.reporting.publication import Publication
from dtrstat.results.store import ResultStore
from dtrstat.utils.errors import DTRError


@dataclass(frozen=True)
class ReportContext:
    """A regime's `store`, with the `labeler` and the `min_cell_size` of what is shown of it."""

    store: ResultStore
    labeler: Labeler
    min_cell_size: int

    @property
    def study(self) -> FittedStudy | None:
        """The training data and their fit; None for a loaded regime."""
        return self.store.study

    @property
    def summary(self) -> Summary:
        """The summary, with 95% intervals."""
        return self.store.get_summary(SAVED_ALPHA)

    @property
    def is_survival(self) -> bool:
        """Whether the outcome is a survival time."""
        cohort = self.study.data.spec if self.study else self.store.definition.cohort
        return cohort is not None and cohort.survival is not None

    @cached_property
    def outcome_label(self) -> str:
        """The outcome in words."""
        outcome = self.store.get_summary(None).outcome
        if outcome in self.labeler.columns:
            return self.labeler.columns[outcome]
        if self.study and (survival := self.study.data.spec.survival):
            time, horizon = self.labeler.describe_value(survival.time), f"{survival.horizon:g}"
            if survival.is_mean:
                return f"{time} (counted up to {horizon})"
            return f"event-free survival to {time} = {horizon}"
        try:
            return self.labeler.describe_value(parse_expression(outcome).node)
        except DTRError:
            return self.labeler.translate_text(outcome)

    @cached_property
    def publication(self) -> Publication:
        """The counts of patients that may be printed."""
        return Publication(self.store, self.labeler, self.min_cell_size)

    def get_treatment_label(self, stage: int) -> str:
        """Return the label of the treatment of the stage numbered `stage`."""
        return self.labeler.get_column_label(self.store.encoders[stage - 1].treatment)

    def get_stage_title(self, stage: int) -> str:
        """Return "Stage 1: <treatment>" for the number `stage`."""
        return f"Stage {stage}: {self.get_treatment_label(stage)}"

    def get_arm_labels(self, stage: int) -> list[str]:
        """Return the labels of the arms of the stage numbered `stage`."""
        encoder = self.store.encoders[stage - 1]
        return self.labeler.get_level_labels(encoder.treatment, encoder.arms)

    def describe_arms(self, stage: int) -> list[str]:
        """Return the arms of the stage numbered `stage` as `Labeler.describe_arms` does."""
        encoder = self.store.encoders[stage - 1]
        return self.labeler.describe_arms(encoder.treatment, encoder.arms)

    def translate_regime(self, name: str) -> str:
        """Return the `name` of a regime with its arms' labels, if it is a static one."""
        stages = name.removeprefix("Always ").split(", ")
        if not name.startswith("Always ") or len(stages) != len(self.store.encoders):
            return name
        labels = (
            " or else ".join(self.labeler.get_level_labels(e.treatment, arms.split(" or else ")))
            for e, arms in zip(self.store.encoders, stages, strict=True)
        )
        return f"Always {', '.join(labels)}"

    def translate_linear_rule[T: LinearSummary](self, rule: T) -> T:
        """Return `rule` with descriptions in place of its terms' names."""
        coefficients, dropped = (
            table.assign(term=table["term"].map(self.labeler.translate_term))
            for table in (rule.coefficients, rule.dropped)
        )
        return replace(rule, coefficients=coefficients, dropped=dropped)

    def translate_tree(self, stage: int, node: TreeNode, *, show_counts: bool = False) -> TreeNode:
        """Return the `node` of `stage` with labels, and its leaves' sizes if `show_counts`."""
        if node.yes is None or node.no is None:
            label = self.labeler.get_level_label(
                self.store.encoders[stage - 1].treatment, node.label
            )
            return TreeNode(label, node.n * show_counts)
        yes, no = (
            self.translate_tree(stage, n, show_counts=show_counts) for n in (node.yes, node.no)
        )
        yes_if, no_if = map(self.labeler.translate_text, (node.yes_if, node.no_if))
        return TreeNode(yes_if=yes_if, no_if=no_if, yes=yes, no=no)

    def translate_note(self, text: str) -> str:
        """Return the note `text` with labels, and with no count that reveals a small cell."""
        return self.labeler.translate_text(self.publication.formatter.format_note(text))
