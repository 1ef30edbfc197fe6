"""An outcome model with the effects of large factors added as offsets."""

from dataclasses import dataclass, replace

import numpy as np

from dtrstat.nuisance.base import FittedOutcome, OutcomeModel, OutcomeSample
from dtrstat.nuisance.levels.grouping import LevelGrouping
from dtrstat.nuisance.levels.regression import LevelOffsets, LevelRegression
from dtrstat.utils.arm_arrays import encode_one_hot, take_per_patient
from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True, eq=False)
class FittedLevelOutcome:
    """`base` plus `offsets`; `base` was fitted to the target less `intercepts` (patients,)."""

    base: FittedOutcome
    offsets: LevelOffsets
    intercepts: FloatArray

    @property
    def q_values(self) -> FloatArray:
        return self.base.q_values + self.offsets.held_out

    def predict(self, x: FloatArray) -> FloatArray:
        """Return Q-values for `x`: the columns of `base`, then each factor's level codes."""
        features, codes = np.split(x, [-len(self.offsets.tables)], axis=1)
        return self.base.predict(features) + self.offsets.predict(codes)

    def update_q_values(self, target: FloatArray, weights: FloatArray) -> FloatArray:
        copy_count = len(target) // len(self.intercepts)
        q_values = self.base.update_q_values(target - np.tile(self.intercepts, copy_count), weights)
        return q_values + np.tile(self.offsets.held_out, copy_count)


def fit_level_outcome(
    model: OutcomeModel, sample: OutcomeSample, regression: LevelRegression
) -> FittedLevelOutcome:
    """Fit `model` to `sample` and the levels of `regression`, from `build_pilot_regression`."""
    base, intercepts, residual = fit_without_levels(model, sample, regression)
    offsets = regression.estimate_offsets(residual, sample.arm, sample.arm_count)
    return FittedLevelOutcome(base, offsets, intercepts)


def fit_without_levels(
    model: OutcomeModel, sample: OutcomeSample, regression: LevelRegression
) -> tuple[FittedOutcome, FloatArray, FloatArray]:
    """Fit `model` to the target of `sample` less the intercepts of the pilot `regression`.

    Returns:
        The fit, the intercepts, and the target less the fit, which still has the levels' effects.
    """
    intercepts = regression.fit_intercepts(sample.target).held_out[0]
    base = model.fit(replace(sample, target=sample.target - intercepts))
    return base, intercepts, sample.target - take_per_patient(base.q_values, sample.arm)


def build_pilot_regression(
    groupings: list[LevelGrouping], sample: OutcomeSample, *, is_confounder: bool
) -> LevelRegression:
    """Return the regression on `groupings` and on the columns and arms of `sample`."""
    arms = 2.0 * encode_one_hot(sample.arm, sample.arm_count)[1:]
    x = np.concatenate([sample.x.T, arms]).T
    return LevelRegression(groupings, x, sample.weights, is_confounder)
