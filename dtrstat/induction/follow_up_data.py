"""A follow-up step with its hazards fitted: the doubly robust transformation for censoring."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.data.trajectories import UNCENSORED
from dtrstat.induction.step_data import PROPENSITY_CLIP_THRESHOLD, CensoringData
from dtrstat.nuisance.base import FittedOutcome, OutcomeSample, select_columns
from dtrstat.nuisance.hazard.augmentation import compute_augmentation, estimate_unobservable_rate
from dtrstat.nuisance.hazard.follow_up_model import FollowUpHazards
from dtrstat.utils.linalg import add_intercept, compute_gram, solve_symmetric
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_MIN_TRANSITIONS, _MAX_TRANSITIONS = 20, 30_000
"""The fewest patients from whom the later loss is modelled on the history, and the most."""
_TERM_COUNT = 3


@dataclass(frozen=True, eq=False)
class FittedContinuation:
    """The expected loss after the next decision, r g(history) + r^2 `curvature`.

    Attributes:
        survivor_reward: The outcome that has no loss.
        slope: The model g, or its constant value.
        q_values: `predict` for the training patients.
    """

    survivor_reward: float
    slope: FittedOutcome | float
    curvature: float
    q_values: FloatArray

    def predict(self, x: FloatArray) -> FloatArray:
        """Return Q-values, shape (1, patients), for `FollowUpData.build_outcome_features`."""
        (constant, linear, quadratic), history = x[:, :_TERM_COUNT].T, x[:, _TERM_COUNT:]
        slope = self.slope if isinstance(self.slope, float) else self.slope.predict(history)[0]
        loss = constant + linear * slope + quadratic * self.curvature
        return self.survivor_reward * (1 - loss[None])

    def update_q_values(self, target: FloatArray, weights: FloatArray) -> FloatArray:
        """Return `q_values`: a doubly robust score has no first-order error from its models."""
        return np.tile(self.q_values, len(target) // self.q_values.shape[1])


@dataclass(frozen=True)
class FollowUpData(CensoringData):
    """A `FollowUpStep`, whose propensity is that of staying uncensored up to each patient's exit.

    Its Q-value averages the expected outcome over the patient's time at risk, with weights that
    make the usual AIPW pseudo-outcome the doubly robust score for censoring in continuous time.
    So it depends on the exit time, and is not a prediction from the history alone.
    """

    raw: FollowUpStep

    @property
    def hazards(self) -> FollowUpHazards | None:
        """The fitted hazards; None if nobody in the cohort was censored in this step."""
        predictor = self.fitted_propensity.predictor
        return predictor if isinstance(predictor, FollowUpHazards) else None

    @cached_property
    def exit_weights(self) -> FloatArray:
        """The inverse probability of censoring weights; 0 for the censored."""
        return (self.arm == UNCENSORED) / self.observed_arm_propensity

    @cached_property
    def unobservable_rates(self) -> FloatArray:
        """Each patient's probability of an exit so late that censoring almost always hides it."""
        if self.hazards is None:
            return np.zeros(len(self.arm))
        return estimate_unobservable_rate(self.hazards, self, PROPENSITY_CLIP_THRESHOLD)

    @cached_property
    def _features(self) -> FloatArray:
        if self.hazards is None:
            return np.zeros((len(self.arm), _TERM_COUNT))
        weights = self.exit_weights
        terms = compute_augmentation(self.hazards, self, weights, PROPENSITY_CLIP_THRESHOLD)
        terms /= np.where(np.abs(1 - weights) > 1e-12, 1 - weights, np.inf)
        return np.concatenate([terms, select_columns(self.x, self.raw.outcome_columns).T]).T

    def build_outcome_features(self, policy_features: FloatArray | None = None) -> FloatArray:
        """Return the terms of `compute_augmentation` per unit of weight, then the history."""
        return self._features

    def fit_outcome(
        self,
        target: FloatArray,
        policy_features: FloatArray | None = None,
        warm_start: FittedOutcome | None = None,
    ) -> tuple[FittedOutcome, FloatArray]:
        if warm_start is not None:
            return warm_start, warm_start.update_q_values(target, self.weights)
        reward = self.raw.estimand.survivor_reward
        model = FittedContinuation(reward, *self._fit_continuation(1 - target / reward), target)
        q_values = model.predict(self.build_outcome_features())
        return replace(model, q_values=q_values), q_values

    def _fit_continuation(self, loss: FloatArray) -> tuple[FittedOutcome | float, float]:
        """Return g and the curvature, from the `loss` of those who reached the next decision."""
        rows = np.flatnonzero(self.raw.is_transition)
        if self.hazards is None or not len(rows):
            return 0.0, 0.0
        rows, columns = (
            rows[sample_rows(len(rows), _MAX_TRANSITIONS, self.seed)],
            self.raw.outcome_columns,
        )
        remaining = 1 - self.raw.next_start[rows] / self.raw.estimand.horizon
        ratio, weights = loss[rows] / remaining, self.weights[rows] * remaining**2
        if len(rows) < _MIN_TRANSITIONS:
            return float(np.average(ratio, weights=weights)), 0.0
        x, curvature = select_columns(self.x[rows], columns), 0.0
        if np.ptp(remaining) > 0:
            centered = remaining - np.average(remaining, weights=weights)
            design = add_intercept(np.column_stack([centered, x]))
            gram = compute_gram(design, weights) + 0.1 * weights.mean() * np.eye(design.shape[1])
            curvature = float(solve_symmetric(gram, (weights * ratio) @ design)[1])
        arm, target = np.zeros(len(rows), np.intp), ratio - curvature * remaining
        sample = OutcomeSample(x, self.scaling.is_binary[columns], arm, 1, target, weights)
        return self.outcome_model.fit(sample), curvature

    def propagate_value(
        self, target: FloatArray, q_values: FloatArray, arms: IntArray
    ) -> FloatArray:
        return self.exit_weights * target + (1 - self.exit_weights) * q_values[0]

    def propagate_modeled_value(
        self, target: FloatArray, q_values: FloatArray, arms: IntArray
    ) -> FloatArray:
        return self.propagate_value(target, q_values, arms)
