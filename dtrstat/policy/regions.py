"""Regions of the history in which an arm has no support, and so is not recommended."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class LinearFeature:
    """A weighted sum of design columns; usually one column with a coefficient of 1.

    Attributes:
        columns, coefficients, imputation_values: Each has shape (terms of the sum,).
    """

    columns: IntArray
    coefficients: FloatArray
    imputation_values: FloatArray

    def __post_init__(self) -> None:
        shapes = {
            array.shape for array in (self.columns, self.coefficients, self.imputation_values)
        }
        if shapes != {(max(self.columns.size, 1),)}:
            raise ValueError("a region needs one coefficient and imputation value for each column")

    def compute_values(self, x: FloatArray) -> FloatArray:
        """Return the sum for `x`, shape (patients, `columns`), in its own units; NaN is imputed."""
        return np.where(np.isnan(x), self.imputation_values, x) @ self.coefficients


@dataclass(frozen=True, eq=False)
class ThresholdCondition:
    """Holds where `feature` is strictly above `threshold` if `is_above`, else strictly below."""

    feature: LinearFeature
    threshold: float
    is_above: bool

    def evaluate_mask(self, x: FloatArray) -> BoolArray:
        """Return which rows of `x`, shape (patients, `feature.columns`), meet the condition."""
        values = self.feature.compute_values(x)
        return values > self.threshold if self.is_above else values < self.threshold


@dataclass(frozen=True, eq=False)
class LevelCondition:
    """Holds where `feature`, the level code of a large factor, is one of `codes`."""

    feature: LinearFeature
    codes: IntArray

    def evaluate_mask(self, x: FloatArray) -> BoolArray:
        """Return which rows of `x`, shape (patients, 1), meet the condition."""
        return np.isin(self.feature.compute_values(x), self.codes)


@dataclass(frozen=True, eq=False)
class UnsupportedRegion:
    """The patients who meet all `conditions`, for whom `arm` has no support."""

    arm: int
    conditions: tuple[ThresholdCondition | LevelCondition, ...]

    def __post_init__(self) -> None:
        if self.arm < 0 or not self.conditions:
            raise ValueError("a region needs an arm and at least one condition")

    @property
    def columns(self) -> IntArray:
        """The design columns of each condition in turn."""
        return np.concatenate([condition.feature.columns for condition in self.conditions])

    def evaluate_mask(self, x: FloatArray) -> BoolArray:
        """Return which rows of `x`, shape (patients, `columns`), lie in the region."""
        mask, start = np.ones(len(x), bool), 0
        for condition in self.conditions:
            stop = start + len(condition.feature.columns)
            mask &= condition.evaluate_mask(x[:, start:stop])
            start = stop
        return mask


def collect_region_columns(regions: Sequence[UnsupportedRegion]) -> IntArray:
    """Return the design columns that `regions` read, ascending and distinct."""
    return np.unique(np.concatenate([np.empty(0, np.intp), *(r.columns for r in regions)]))


def mask_unsupported_arms(
    regions: Sequence[UnsupportedRegion],
    x: FloatArray,
    arm_count: int,
    feasible_mask: BoolArray | None,
) -> BoolArray | None:
    """Return `feasible_mask` without the arms that `regions` exclude.

    A patient who would have no arm left keeps all feasible arms.

    Args:
        x: The values of `collect_region_columns(regions)`, shape (patients, columns).
        feasible_mask: Shape (`arm_count`, patients); None if every arm is feasible.
    """
    if not regions:
        return feasible_mask
    feasible = np.ones((arm_count, len(x)), bool) if feasible_mask is None else feasible_mask
    supported, columns = feasible.copy(), collect_region_columns(regions)
    for region in regions:
        positions = np.searchsorted(columns, region.columns)
        supported[region.arm] &= ~region.evaluate_mask(x[:, positions])
    return np.where(supported.any(axis=0), supported, feasible)
