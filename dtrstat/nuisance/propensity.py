"""Known propensities, and the inputs that estimated ones share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dtrstat.data.trajectories import Step
from dtrstat.nuisance.base import FittedPropensity, StepSample
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

type ArmClassifier = Callable[[FloatArray, BoolArray | None], FloatArray]
"""From features and a mask of observable arms to probabilities, shape (arms, patients)."""


@dataclass(frozen=True)
class KnownPropensity:
    """The probabilities that the step holds; arms that have none share the remainder equally."""

    def fit(self, sample: StepSample) -> FittedPropensity:
        return FittedPropensity(self, self.predict_proba(sample), None, "known")

    def predict_proba(self, sample: StepSample) -> FloatArray:
        assert sample.raw.known_propensity is not None
        propensity = np.ascontiguousarray(sample.raw.known_propensity)
        is_unknown = np.isnan(propensity)
        if not is_unknown.any():
            return propensity
        propensity = np.nan_to_num(propensity)
        if sample.raw.observable_mask is not None:
            is_unknown &= sample.raw.observable_mask
        remainder = 1 - propensity.sum(axis=0)
        return propensity + is_unknown * remainder / np.maximum(is_unknown.sum(axis=0), 1)


@dataclass(frozen=True)
class EstimatedPropensity:
    """A fitted `classifier` of the history and of whether each of `restricted_arms` is feasible."""

    classifier: ArmClassifier
    restricted_arms: IntArray

    def predict_proba(self, sample: StepSample) -> FloatArray:
        x = add_feasibility_indicators(sample, self.restricted_arms)
        return self.classifier(x, sample.raw.observable_mask)


def find_restricted_arms(step: Step) -> IntArray:
    """Return the arms that are feasible for some patients of `step` and not for others."""
    if step.feasible_mask is None:
        return np.empty(0, np.intp)
    return np.flatnonzero(step.feasible_mask.any(axis=1) & ~step.feasible_mask.all(axis=1))


def add_feasibility_indicators(sample: StepSample, arms: IntArray) -> FloatArray:
    """Return the propensity features of `sample`, then whether each of `arms` is infeasible."""
    x, mask = sample.propensity_features, sample.raw.feasible_mask
    if not len(arms):
        return x
    return np.column_stack([x, np.zeros((len(x), len(arms))) if mask is None else ~mask[arms].T])
