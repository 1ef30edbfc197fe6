"""A trial's data and prespecified regimes, with the estimator that suits them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data import DTRData
from dtrstat.data.survival.steps import Estimand, get_follow_up_steps
from dtrstat.evaluation.cross_fitting import CrossFitter, FixedRegime
from dtrstat.evaluation.survival_curve import estimate_survival_curves
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.induction.adherence import compute_adherence
from dtrstat.trials.stratified import StratifiedEstimator, stratify_cohort
from dtrstat.trials.tailoring import Subgroups
from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True, eq=False)
class TrialStudy:
    """The `regimes` by name. Values here are signed so that higher is better.

    Attributes:
        subgroups: Those of each stage.
        stratified: The estimator, if no model is needed; otherwise `cross_fitter` gives the scores.
        notes: What was dropped, imputed or left out.
    """

    data: DTRData
    regimes: Mapping[str, FixedRegime]
    subgroups: Sequence[Subgroups]
    cross_fitter: CrossFitter
    stratified: StratifiedEstimator | None
    notes: tuple[str, ...]

    @cached_property
    def values(self) -> list[ValueEstimate]:
        """One a regime."""
        regimes, fitter = list(self.regimes.values()), self.cross_fitter
        if self.stratified is None:
            return self._flag_sparse_cells(fitter.estimate_fixed_values(regimes))
        outcome = fitter.trajectories.total_outcome
        return [
            fitter.build_estimate(
                self.stratified.score_regime(regime, outcome)[None],
                fitter.compute_adherence(regime),
            )
            for regime in regimes
        ]

    def _flag_sparse_cells(self, values: list[ValueEstimate]) -> list[ValueEstimate]:
        """Return `values`, with low overlap also where the observed arm shares show it.

        A known or smoothed propensity hides a treatment sequence that almost no patient received.
        """
        fitter, flagged = self.cross_fitter, []
        cohort = stratify_cohort(fitter.trajectories, self.subgroups).trajectories
        steps = fitter.estimator.nuisance_fitter.fit_steps(cohort)
        for value, regime in zip(values, self.regimes.values(), strict=True):
            adherence = compute_adherence(steps, cohort.weights, regime)
            by_cell = fitter.build_estimate(value.scores, [adherence])
            flagged.append(by_cell if by_cell.low_overlap and not value.low_overlap else value)
        return flagged

    def compute_ip_weights(self, regime: FixedRegime) -> FloatArray:
        """Return each patient's inverse probability of following `regime`; 0 for the others."""
        return self.cross_fitter.compute_adherence(regime)[0].ip_weights[-1]

    def estimate_curves(self, names: list[str], times: Any, alpha: float) -> list[pd.DataFrame]:
        """Return the survival curves of the regimes `names`, as `estimate_survival_curves` does."""
        regimes = [self.regimes[name] for name in names]
        score_times = partial(_score_times, self.stratified, regimes) if self.stratified else None
        return estimate_survival_curves(self.cross_fitter, regimes, times, alpha, score_times)


def _score_times(
    estimator: StratifiedEstimator, regimes: list[FixedRegime], times: FloatArray
) -> FloatArray:
    """Return the scores of surviving each of `times`, shape (1, times, regimes, patients)."""
    step, scores = get_follow_up_steps(estimator.trajectories)[0], []
    for time in times.tolist():
        is_alive = Estimand(time, is_mean=False).compute_rewards(step.time, step.has_event)
        scores.append([estimator.score_regime(regime, is_alive) for regime in regimes])
    return np.array(scores)[None]
