"""The common procedure of the non-linear classes: select terms, then compare candidate fits."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from dtrstat.rules.base import LearnerOptions, ParametricRule, RuleFeatures, RuleLearner, StageFit
from dtrstat.rules.selection import FeatureSelection, select_features
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray

MAX_SURROGATE_ARMS = 6
"""With more arms, only least squares is fitted: the smoothed value costs the square of the arms."""
_MAX_ROWS = 100_000
"""Bounds the memory of a basis, which has up to about 200 features."""
_MIN_IMPROVEMENT_Z = 1.0


@dataclass(frozen=True)
class CandidateFit:
    """One cross-validated way to fit a class.

    Attributes:
        held_out_scores: Shape (arms - 1, tuning patients), each from a fit without its fold.
        is_surrogate_fit: Whether the scores are the surrogate's argument, not effect estimates.
        refit: Fits the rule to all patients.
    """

    held_out_scores: FloatArray
    is_surrogate_fit: bool
    refit: Callable[[], StageFit]


class NonlinearLearner(RuleLearner):
    """A class that leaves its least-squares limit only if the held-out value improves."""

    @abstractmethod
    def generate_candidates(self, selection: FeatureSelection) -> Iterator[CandidateFit]:
        """Yield the least-squares fit to `selection`, then any fits of the smoothed value."""

    def fit_rule(
        self, features: RuleFeatures, arm_scores: ArmScores, options: LearnerOptions
    ) -> StageFit:
        selection = select_features(*subsample_problem(features, arm_scores, options.seed), options)
        fit = self._fit_selection(selection)
        if selection.arm_scores is arm_scores or not self.is_differentiable:
            return fit

        def parameterize() -> ParametricRule:  # The unaugmented objective needs every patient.
            full_fit = self._fit_selection(select_features(features, arm_scores, options))
            assert full_fit.parameterize is not None
            return full_fit.parameterize()

        return replace(fit, parameterize=parameterize)

    def _fit_selection(self, selection: FeatureSelection) -> StageFit:
        candidates = list(self.generate_candidates(selection))
        best = select_candidate(selection.tuning_scores, candidates)
        return replace(best.refit(), compute_path=selection.compute_path)


def subsample_problem(
    features: RuleFeatures, arm_scores: ArmScores, seed: int
) -> tuple[RuleFeatures, ArmScores]:
    """Return `features` and `arm_scores` for at most `_MAX_ROWS` patients, drawn from `seed`."""
    if arm_scores.patient_count <= _MAX_ROWS:
        return features, arm_scores
    rows = sample_rows(arm_scores.patient_count, _MAX_ROWS, seed)
    return replace(features, x=features.x.T[:, rows].T), arm_scores.select_rows(rows)


def select_candidate(arm_scores: ArmScores, candidates: list[CandidateFit]) -> CandidateFit:
    """Return the candidate with the best held-out value if clearly better, else the first."""
    best = max(candidates, key=lambda fit: arm_scores.compute_total_value(fit.held_out_scores))
    z = arm_scores.compare_values_z(best.held_out_scores, candidates[0].held_out_scores)
    return best if z > _MIN_IMPROVEMENT_Z else candidates[0]
