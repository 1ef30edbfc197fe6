"""The plot and report methods of `DTRResults`, which validate their arguments and delegate."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.evaluation.value_estimate import check_alpha
from dtrstat.results.regime import Regime
from dtrstat.utils.errors import DTRError
from dtrstat.utils.files import resolve_output_path, write_atomically
from dtrstat.utils.validation import validate_boolean, validate_integer
lazy from dtrstat import report
lazy from dtrstat.report.disclosure import MIN_CELL_SIZE
lazy from dtrstat.results import drawing
lazy from dtrstat.results.reporting.context import ReportContext
lazy from dtrstat.results.reporting.labels import Labeler
lazy from dtrstat.results.reporting.sections import SECTIONS, SectionSpec, render_report

type Labels = Mapping[Any, str] | None
_MAX_CELL_SIZE = 100


class RegimePlots(Regime):
    """A regime with its plots and its HTML report."""

    def plot_values(
        self, *, alpha: float = 0.05, labels: Labels = None, ax: Axes | None = None
    ) -> Axes:
        """The values of the learned regime, observed care and the static regimes."""
        check_alpha(alpha)
        context = self._build_context(labels)
        return drawing.draw_values(context, self._store.get_values(alpha), False, ax=ax)

    def plot_coefficients(
        self,
        stage: int | None = None,
        *,
        alpha: float = 0.05,
        labels: Labels = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Selected coefficients per standard deviation; by default, of the first linear stage."""
        self._store.require_arms()
        check_alpha(alpha)
        stage = self._select_stage(stage, self._get_rules(report.LinearSummary), "a linear rule")
        return drawing.draw_coefficients(self._build_context(labels), stage, alpha, ax=ax)

    def plot_path(
        self, stage: int | None = None, *, labels: Labels = None, ax: Axes | None = None
    ) -> Axes:
        """The l1 path of `stage`; by default, of the first penalised stage."""
        stage = self._select_stage(stage, self._store.l1_path["stage"], "an l1 path")
        return drawing.draw_path(self._build_context(labels), stage, ax=ax)

    def plot_overlap(
        self, stage: int = 1, *, labels: Labels = None, ax: Axes | None = None
    ) -> Axes:
        """The propensities of the patients who did and did not receive each arm at `stage`."""
        stage = self._get_stage_index(stage) + 1
        return drawing.draw_overlap(self._build_context(labels), stage, ax=ax)

    def plot_balance(
        self, stage: int | None = None, *, labels: Labels = None, ax: Axes | None = None
    ) -> Axes:
        """Standardised differences before and after weighting; by default, of all stages."""
        stage = None if stage is None else self._get_stage_index(stage) + 1
        self._store.require_arms()
        context = self._build_context(labels)
        return drawing.draw_balance(context, self._store.fit_diagnostics.balance, stage, ax=ax)

    def plot_rule(
        self,
        stage: int = 1,
        x: str | None = None,
        y: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        uncertainty: bool = True,
        labels: Labels = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The recommendation over two variables, with where patients lie and where it is uncertain.

        Args:
            stage: From 1.
            x, y: Columns of the data; by default, the most important ones that the rule uses.
            at: Values for other columns; by default, the rounded median or the modal level.
            uncertainty: False to leave out the hatching, and so not run the refits.
            labels: As in `report`.
            ax: The axes to draw on.
        """
        stage, context = self._get_stage_index(stage) + 1, self._build_context(labels)
        uncertainty = validate_boolean("uncertainty", uncertainty)
        return drawing.draw_rule(context, stage, (x, y), at, show_uncertainty=uncertainty, ax=ax)

    def plot_tree(
        self, stage: int | None = None, *, labels: Labels = None, ax: Axes | None = None
    ) -> Axes:
        """The tree rule of `stage`; by default, that of the first stage with one."""
        trees = self._get_rules(report.TreeNode)
        stage = self._select_stage(stage, trees, "a tree", "plot_rule, or fit with rule='tree'")
        return drawing.draw_tree(self._build_context(labels), stage, trees[stage], ax=ax)

    def plot_flow(
        self, *, labels: Labels = None, min_cell_size: int = MIN_CELL_SIZE, ax: Axes | None = None
    ) -> Axes:
        """The flow of patients by first treatment, with each reason for leaving apart.

        `labels` and `min_cell_size` are as in `report`.
        """
        chart = self._build_context(labels, min_cell_size).publication.flow_chart
        return report.plot_flow(chart, ax=ax)

    def describe_cohort(
        self, *, labels: Labels = None, min_cell_size: int = MIN_CELL_SIZE
    ) -> pd.DataFrame:
        """The covariates of the first stage, overall and by first treatment, without weights.

        Args:
            labels, min_cell_size: As in `report`.

        Returns:
            Formatted cells, indexed by `variable` and `statistic`.

        Examples:
            >>> fit = fit_dtr("Y1 ~ X3 + A1", data=datasets.setting(3).sample(500), n_boot=0)
            >>> fit.describe_cohort().loc[("Patients", "n"), "Overall"]
            '500'
        """
        return self._build_context(labels, min_cell_size).publication.cohort_table

    def report(
        self,
        path: str | PathLike[str],
        title: str = "Treatment regime report",
        *,
        labels: Labels = None,
        min_cell_size: int = MIN_CELL_SIZE,
    ) -> None:
        """Write a report for clinicians, as one self-contained HTML file.

        Args:
            path: The file, which is replaced whole or not at all.
            title: Its heading.
            labels: Readable names with units, by column; or for a level, by (column, level).
            min_cell_size: Counts of patients below it are suppressed; 1 shows them all.
        """
        output_path = resolve_output_path(path)
        context = self._build_context({} if labels is None else labels, min_cell_size)
        page = render_report(context, self._list_report_sections(), str(title))
        write_atomically(output_path, page)

    def _list_report_sections(self) -> Sequence[SectionSpec]:
        return SECTIONS

    def _build_context(self, labels: Labels, min_cell_size: int = MIN_CELL_SIZE) -> ReportContext:
        min_cell_size = validate_integer("min_cell_size", min_cell_size, 1, _MAX_CELL_SIZE)
        return ReportContext(self._store, Labeler.from_labels(labels, self._store), min_cell_size)

    def _get_rules[T](self, summary_type: type[T]) -> dict[int, T]:
        """Return the rule summaries of type `summary_type`, by stage number."""
        stages = enumerate(self._store.get_summary(None).stages, 1)
        return {number: s.rule for number, s in stages if isinstance(s.rule, summary_type)}

    def _select_stage(
        self, stage: int | None, candidates: Iterable[int], feature: str, remedy: str = "plot_rule"
    ) -> int:
        """Return `stage`, or the first of `candidates`: the stage numbers that have `feature`."""
        stage = None if stage is None else self._get_stage_index(stage) + 1
        for candidate in candidates:
            if stage in (None, candidate):
                return int(candidate)
        subject = "No stage has" if stage is None else f"Stage {stage} does not have"
        raise DTRError(f"{subject} {feature}. Use {remedy}.")
