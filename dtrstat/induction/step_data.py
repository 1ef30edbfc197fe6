"""A step of follow-up with its imputation, scaling and propensities fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtrstat.data.trajectories import UNCENSORED
from dtrstat.nuisance.adaptive.conditions import ConditionBasis
from dtrstat.nuisance.base import (
    FittedOutcome,
    FittedPropensity,
    OutcomeModel,
    OutcomeSample,
    StepSample,
    select_columns,
)
from dtrstat.nuisance.levels.grouping import LevelGrouping
from dtrstat.nuisance.levels.outcome import build_pilot_regression, fit_level_outcome
from dtrstat.nuisance.levels.regression import LevelOffsets, LevelRegression
from dtrstat.scores.pseudo_outcomes import compute_aipw_pseudo_outcome
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import FloatArray, IntArray

PROPENSITY_CLIP_THRESHOLD = 0.01
"""Estimated propensities are raised to this before they are inverted."""


@dataclass(frozen=True)
class StepData(StepSample, ABC):
    """What methods and estimators need of a step, for the patients who are at it.

    Attributes:
        index: The step's index in time order.
        outcome_basis: Functions of the outcome model's columns that it must adjust for.
        stage, arm, arm_count, reward: As in `Step`.
        rows: The patients' cohort indices; a slice, which is faster, if they are everyone.
    """

    index: int
    fitted_propensity: FittedPropensity
    outcome_basis: ConditionBasis
    outcome_model: OutcomeModel
    stage: int
    arm: IntArray
    arm_count: int
    reward: FloatArray
    rows: IntArray | slice

    @property
    def has_known_propensity(self) -> bool:
        """Whether the probabilities were given rather than estimated."""
        return self.raw.known_propensity is not None

    @property
    def propensity(self) -> FloatArray:
        """Each arm's probability before clipping, shape (arms, patients)."""
        return self.fitted_propensity.propensity

    @cached_property
    def clipped_propensity(self) -> FloatArray:
        """`propensity`, raised to `PROPENSITY_CLIP_THRESHOLD` unless it is known."""
        if self.has_known_propensity:
            return self.propensity
        return np.maximum(self.propensity, PROPENSITY_CLIP_THRESHOLD)

    @cached_property
    def observed_arm_propensity(self) -> FloatArray:
        """The clipped propensity of the arm received, shape (patients,)."""
        return take_per_patient(self.clipped_propensity, self.arm)

    @property
    def _outcome_rows(self) -> tuple[IntArray, int, FloatArray]:
        """The arms, the arm count and the weights with which the outcome model is fitted."""
        return self.arm, self.arm_count, self.weights

    @cached_property
    def outcome_history(self) -> FloatArray:
        """The outcome model's design columns, then `outcome_basis`."""
        return self.outcome_basis.append_to(select_columns(self.x, self.raw.outcome_columns))

    @cached_property
    def level_codes(self) -> FloatArray:
        """The codes of the outcome model's large factors, shape (patients, factors)."""
        return self.raw.design[
            :, [f.code_column for f in self.raw.large_factors if f.has_intercepts]
        ]

    @cached_property
    def _level_groupings(self) -> list[LevelGrouping]:
        return [self.build_grouping(f) for f in self.raw.large_factors if f.has_intercepts]

    def fit_level_intercepts(
        self, target: FloatArray, weights: FloatArray, treatment_terms: Callable[[], FloatArray]
    ) -> LevelOffsets:
        """Return the intercepts of `level_codes` in a regression of `target` under `weights`.

        The other regressors are `outcome_history` and the result of `treatment_terms`, which has
        shape (terms, patients) and roughly unit scale. With no large factor, the intercepts are 0.
        """
        if not self._level_groupings:
            return LevelOffsets((), np.zeros((1, len(target))))
        x = np.concatenate([self.outcome_history.T, treatment_terms()]).T
        is_confounder = not self.has_known_propensity
        return LevelRegression(self._level_groupings, x, weights, is_confounder).fit_intercepts(
            target
        )

    def build_outcome_features(self, policy_features: FloatArray | None = None) -> FloatArray:
        """Return `outcome_history`, `policy_features` (columns, patients), then `level_codes`."""
        parts = [self.outcome_history.T, policy_features, self.level_codes.T]
        if policy_features is None and not self.level_codes.size:
            return self.outcome_history
        return np.concatenate([part for part in parts if part is not None]).T

    def fit_outcome(
        self,
        target: FloatArray,
        policy_features: FloatArray | None = None,
        warm_start: FittedOutcome | None = None,
    ) -> tuple[FittedOutcome, FloatArray]:
        """Return a model of `target` and its out-of-sample Q-values, shape (arms, patients).

        Args:
            policy_features: As in `build_outcome_features`.
            warm_start: A fit to these patients under other weights, which is updated instead.
        """
        if warm_start is not None:
            return warm_start, warm_start.update_q_values(target, self._outcome_rows[2])
        if policy_features is None and np.array_equal(target, self.reward[self.rows]):
            model = self._reward_model
        else:
            model = self._fit_outcome_model(target, policy_features)
        return model, model.q_values

    @cached_property
    def _reward_model(self) -> FittedOutcome:
        """The model of the step's own reward, which every regime has at the last step."""
        return self._fit_outcome_model(self.reward[self.rows], None)

    def _fit_outcome_model(
        self, target: FloatArray, policy_features: FloatArray | None
    ) -> FittedOutcome:
        arm, arm_count, weights = self._outcome_rows
        x, columns = self.build_outcome_features(policy_features), self.raw.outcome_columns
        x = x[:, : x.shape[1] - self.level_codes.shape[1]]
        is_binary = np.append(
            self.scaling.is_binary[columns], np.ones(x.shape[1] - len(columns), bool)
        )
        required = range(len(columns), self.outcome_history.shape[1])
        sample = OutcomeSample(
            x, is_binary, arm, arm_count, target, weights, self.cluster_ids, self.seed, required
        )
        if groupings := self._level_groupings:
            is_confounder = not self.has_known_propensity
            regression = build_pilot_regression(groupings, sample, is_confounder=is_confounder)
            return fit_level_outcome(self.outcome_model, sample, regression)
        return self.outcome_model.fit(sample)

    def propagate_value(
        self, target: FloatArray, q_values: FloatArray, arms: IntArray
    ) -> FloatArray:
        """Return the AIPW pseudo-outcome of `target` under `arms`, given its `q_values`."""
        propensity = self.observed_arm_propensity
        return compute_aipw_pseudo_outcome(target, q_values, self.arm, arms, propensity)

    @abstractmethod
    def propagate_modeled_value(
        self, target: FloatArray, q_values: FloatArray, arms: IntArray
    ) -> FloatArray:
        """Return what `propagate_value` does, but relying on `q_values` instead of on weights."""


@dataclass(frozen=True)
class CensoringData(StepData):
    """A censoring step. Its outcome model has one arm, and is fitted to the uncensored."""

    @cached_property
    def uncensored_arms(self) -> IntArray:
        """What every regime does at this step, shape (patients,)."""
        return np.full(len(self.arm), UNCENSORED)

    @property
    def _outcome_rows(self) -> tuple[IntArray, int, FloatArray]:
        return np.zeros_like(self.arm), 1, self.weights * (self.arm == UNCENSORED)

    def propagate_modeled_value(
        self, target: FloatArray, q_values: FloatArray, arms: IntArray
    ) -> FloatArray:
        return np.where(self.arm == UNCENSORED, target, q_values[0])
