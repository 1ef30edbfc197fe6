"""A regime's held-out propensities, Q-values and residuals, joined over the folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtrstat.data.trajectories import Trajectories
from dtrstat.evaluation.aipw import HeldOutStep, StageRegime
from dtrstat.evaluation.cross_fitting import CrossFitter, FoldFit, build_fold_scorer
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.induction.decision_data import DecisionData
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.typing import FloatArray

type _FoldResult = tuple[FloatArray | None, Mapping[int, HeldOutStep]]


@dataclass(frozen=True)
class CrossFitResult:
    """The cross-fitted arrays of one regime. Higher is better.

    Attributes:
        scores: The AIPW scores, shape (splits, patients).
        splits: For each split into folds, its steps by `StepData.index`, with patients in the
            order of the whole cohort's step. Decisions under observed care are absent.
    """

    scores: FloatArray
    splits: tuple[dict[int, HeldOutStep], ...]

    def build_arm_scores(self, step: DecisionData) -> list[ArmScores]:
        """Return each split's scores for every arm at `step`, a decision of the whole cohort."""
        held_out_steps = (split[step.index] for split in self.splits)
        return [
            replace(step.build_arm_scores(held.target, held.q_values), propensity=held.propensity)
            for held in held_out_steps
        ]


def collect_learned_result(cross_fitter: CrossFitter) -> CrossFitResult:
    """Return the result of the regimes learned in the folds of `cross_fitter`, without refits."""
    folds = cross_fitter.fitted_folds
    return _join_results(cross_fitter, [(fold.scores, fold.held_out_steps) for fold in folds])


def cross_fit_regimes(
    cross_fitter: CrossFitter,
    folds: Sequence[FoldFit],
    regimes: Sequence[Sequence[StageRegime]],
) -> CrossFitResult:
    """Score each of `folds`, those of `cross_fitter`, under the matching entry of `regimes`."""
    shared = cross_fitter.estimator, cross_fitter.trajectories
    items = list(zip(folds, regimes, strict=True))
    results = cross_fitter.runner.map_items(_score_fold, shared, items, "Held-out predictions")
    return _join_results(cross_fitter, results)


def _score_fold(
    shared: tuple[RegimeEstimator, Trajectories], item: tuple[FoldFit, Sequence[StageRegime]]
) -> _FoldResult:
    fold, regime = item
    return build_fold_scorer(*shared, fold).score_steps(regime)


def _join_results(cross_fitter: CrossFitter, results: Sequence[_FoldResult]) -> CrossFitResult:
    splits = []
    for start in range(0, len(results), cross_fitter.n_folds):
        folds = [steps for _, steps in results[start : start + cross_fitter.n_folds]]
        splits.append({i: _join_steps([fold[i] for fold in folds]) for i in sorted(folds[0])})
    return CrossFitResult(cross_fitter.join_folds([scores for scores, _ in results]), tuple(splits))


def _join_steps(steps: Sequence[HeldOutStep]) -> HeldOutStep:
    order = np.concatenate([step.rows for step in steps]).argsort(kind="stable")
    arrays = (np.concatenate(parts, axis=-1) for parts in zip(*steps, strict=True))
    return HeldOutStep(*(array.take(order, axis=-1) for array in arrays))
