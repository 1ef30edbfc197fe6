"""What `fit_dtr` and `load` return when a stage has a dose."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.doses.rules import DoseRule
from dtrstat.doses.study import DoseStudy
from dtrstat.evaluation.value_estimate import check_alpha
from dtrstat.persistence.saved_results import SavedResults
from dtrstat.results.doses.store import DoseStore
from dtrstat.results.plots import Labels
from dtrstat.results.results import DTRResults
from dtrstat.utils.errors import DTRError
lazy from dtrstat.results.doses import report as dose_report
lazy from dtrstat.results.reporting.sections import SectionSpec


class DoseResults(DTRResults):
    """A `DTRResults` with a dose stage. Methods that assume arms raise a `DTRError`."""

    _store: DoseStore

    def __init__(self, origin: DoseStudy | SavedResults) -> None:
        self._store = DoseStore.from_origin(origin)

    @property
    def selected(self) -> dict[int, list[str]]:
        """The terms that have a coefficient in each stage's rule."""
        selected = super().selected
        for encoder, policy in zip(self._store.encoders, self._store.policies, strict=True):
            if isinstance(policy.rule, DoseRule):
                terms = (encoder.column_terms[j] for j in policy.rule.term_columns)
                selected[encoder.stage] = list(dict.fromkeys(terms))
        return selected

    def predict(self, data: Any, stage: int | None = None) -> pd.Series:
        """The recommended dose or arm, on the index of `data`; missing without a decision.

        Args:
            data: Patients, with the columns of the stage's rule and of its dose model, which
                gives each patient's support.
            stage: From 1; it may be left out of a one-stage regime.
        """
        index = self._get_stage_index(stage)
        encoder, policy = self._store.encoders[index], self._store.policies[index]
        if not isinstance(policy.rule, DoseRule):
            return super().predict(data, stage)
        features = encoder.encode_patients(data, policy.rule.columns)
        doses = np.full(len(features.index), np.nan)
        doses[features.rows] = policy.compute_scores(features.values)[0]
        return pd.Series(doses, index=features.index, name=encoder.treatment)

    def decision_function(self, data: Any, stage: int | None = None) -> pd.Series | pd.DataFrame:
        """The arms' scores for `data` at `stage`, which must have arms."""
        if isinstance(self._store.policies[self._get_stage_index(stage)].rule, DoseRule):
            raise DTRError("A dose stage has no scores. Use predict for its doses.")
        return super().decision_function(data, stage)

    def estimate_dose_response(
        self, stage: int | None = None, doses: Any = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The mean outcome if everyone had the same dose at `stage`, and the regime at the others.

        Args:
            stage: From 1; by default, the first dose stage.
            doses: By default, 9 from the 10th to the 90th percentile of the doses received.
            alpha: One minus the level of the pointwise intervals.

        Returns:
            A DataFrame indexed by dose, with `estimate`, `ci_lower`, `ci_upper` and `low_overlap`.
        """
        check_alpha(alpha)
        return self._store.estimate_response(self._select_dose_stage(stage), doses, alpha)

    def plot_dose_response(
        self,
        stage: int | None = None,
        doses: Any = None,
        *,
        alpha: float = 0.05,
        labels: Labels = None,
        ax: Axes | None = None,
    ) -> Axes:
        """`estimate_dose_response(stage, doses, alpha=alpha)`, beside the learned value."""
        stage, context = self._select_dose_stage(stage), self._build_context(labels)
        curve = self.estimate_dose_response(stage, doses, alpha=alpha)
        return dose_report.draw_dose_response(context, stage, curve, ax=ax)

    def plot_overlap(
        self, stage: int | None = None, *, labels: Labels = None, ax: Axes | None = None
    ) -> Axes:
        """The doses received against those recommended at `stage`; by default, the first dose's."""
        stage, context = self._select_dose_stage(stage), self._build_context(labels)
        return dose_report.draw_dose_overlap(context, self._store, stage, ax=ax)

    def _list_report_sections(self) -> Sequence[SectionSpec]:
        return dose_report.list_dose_sections(self._store)

    def _select_dose_stage(self, stage: int | None) -> int:
        stages = self._store.dose_stages
        return self._select_stage(stage, stages, "a dose", f"a stage among {stages}")
