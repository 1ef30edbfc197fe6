"""Learn rules by weighted classification of two arms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np

from dtrstat.methods.base import Method
from dtrstat.methods.feature_space import FeatureSpace
from dtrstat.objectives.hinge import SMOOTH_HINGE, minimize_hinge
from dtrstat.objectives.margins import MarginLoss, MarginProblem, minimize_margin_loss, tune_ridge
from dtrstat.rules.base import BasisLearner, RuleLearner, StageFit
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray

_MIN_MEAN_ABS_SCORE = 0.02
"""Below this, the solution of the hinge loss, whose margin is 1, is degenerate."""


def compute_forced_signs(feasible_mask: BoolArray | None, patient_count: int) -> FloatArray:
    """Return -1 or 1 where `feasible_mask` leaves a patient only that arm, and otherwise 0."""
    return (
        np.zeros(patient_count)
        if feasible_mask is None
        else 1.0 * feasible_mask[1] - feasible_mask[0]
    )


@dataclass(frozen=True)
class Classification(Method):
    """A method that minimises a convex loss of weighted margins, for two arms."""

    ridge: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        ridge = self.ridge
        if ridge is not None and not (isinstance(ridge, Real) and 0 < float(ridge) < np.inf):
            raise DTRError(f"`ridge` must be None or a number above 0; got {ridge!r}.")

    @property
    def margin_loss(self) -> MarginLoss:
        """The loss; `SMOOTH_HINGE` stands for the hinge itself."""
        return SMOOTH_HINGE

    def supports_rule(self, learner: RuleLearner) -> bool:
        return isinstance(learner, BasisLearner)

    def fit_classifiers(
        self,
        spaces: Sequence[FeatureSpace],
        signs: FloatArray,
        rewards: FloatArray,
        weights: FloatArray,
    ) -> list[StageFit]:
        """Return, for each of `spaces`, the rule that best gives each loss term its signs.

        Args:
            signs: Shape (terms of a patient, stages, patients); 0 where a term needs no sign.
            rewards: Each term's weight, shape (terms of a patient, patients); not negative.
            weights: Sampling weights, shape (patients,).
        """
        term, patient = np.nonzero((rewards > 0) & signs.any(axis=1))
        if not len(patient):
            return [replace(space.template, detail="nothing to learn from") for space in spaces]
        term_weights, loss = rewards[term, patient] * weights[patient], self.margin_loss
        problem = MarginProblem(
            [space.build_features(len(weights)) for space in spaces],
            [space.compute_penalty_weights(weights) for space in spaces],
            patient,
            np.ascontiguousarray(signs[term, :, patient].T),
            term_weights / term_weights.sum(),
        )
        ridge, start = spaces[0].warm_start.ridge or self.ridge, None
        if ridge is None:
            tuned = tune_ridge(problem, loss)
            ridge, start = tuned.ridge, tuned.theta
        smoothed = minimize_margin_loss(problem, loss, ridge, start)
        solution = minimize_hinge(problem, smoothed) if loss is SMOOTH_HINGE else smoothed
        fits = []
        for space, x, part in zip(spaces, problem.features, problem.stage_slices, strict=True):
            theta, note = solution.theta[part].copy(), ""
            if solution is not smoothed:
                scores = (x @ theta)[space.rows]
                if np.abs(scores).mean() < _MIN_MEAN_ABS_SCORE:
                    theta, note = smoothed.theta[part], "; the hinge is indifferent, so smoothed"
                elif np.ptp(scores) < 1e-3:
                    theta[1:] = 0
            fits.append(space.build_stage_fit(theta, solution, note))
        return fits
