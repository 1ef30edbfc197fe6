"""Sums by level, and the test and estimate of the variance between levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_TYPICAL_LEVEL_SIZE = 10
"""Levels with many more units than this say equally much about the variance."""
_CLEAR_P_VALUE = 0.01


class VarianceComponent(NamedTuple):
    """The `variance` of a random effect, and the `p_value` of the test that it is 0."""

    variance: float
    p_value: float

    def get_variance(self, significance_level: float) -> float:
        """Return `variance` if the test rejects at `significance_level`, and otherwise 0."""
        return self.variance if self.p_value < significance_level else 0.0


@dataclass(frozen=True, eq=False)
class LevelGrouping:
    """Patients grouped by a factor. A unit is a patient, or a cluster's patients in one level.

    Attributes:
        codes: Each patient's level, from 0 to `level_count - 1`; shape (patients,).
        cluster_ids: Each patient's cluster; None if patients are independent.
    """

    codes: IntArray
    level_count: int
    cluster_ids: IntArray | None = None

    @cached_property
    def _units(self) -> tuple[IntArray, IntArray | None]:
        """Each unit's level, and each patient's unit (None if the units are the patients)."""
        if self.cluster_ids is None:
            return self.codes, None
        keys = self.cluster_ids.astype(np.int64) * self.level_count + self.codes
        distinct, unit_ids = np.unique(keys, return_inverse=True)
        return distinct % self.level_count, unit_ids

    def sum_levels(self, values: FloatArray) -> FloatArray:
        """Return the sums of `values`, shape (rows, patients), as (rows, levels)."""
        return _sum_groups(self.codes, values, self.level_count)

    def sum_other_units(self, values: FloatArray) -> FloatArray:
        """Return, in the shape of `values`, the sum over the other units of the patient's level."""
        unit_ids, own = self._units[1], self._sum_units(values)
        own = own if unit_ids is None else own.take(unit_ids, axis=1)
        return self.sum_levels(values).take(self.codes, axis=1) - own

    def count_units(self, mask: BoolArray) -> FloatArray:
        """Return the count of units in `mask`, shape (rows, patients), as (rows, levels)."""
        return _sum_groups(
            self._units[0], 1.0 * (self._sum_units(1.0 * mask) > 0), self.level_count
        )

    def estimate_variance(
        self, scores: FloatArray, information: FloatArray, *, is_centered: bool = False
    ) -> VarianceComponent:
        """Return the variance of the effect u in E[`scores`] = `information` x u(level).

        It is estimated from the products of distinct units of a level, so it allows for weights,
        clusters and unequal noise. Pairs are weighted equally, which finds an effect in a few large
        levels, and then levels about equally, which finds effects that a dominant level would
        hide. The p-value is the harmonic mean of the two.

        Args:
            scores, information: Shape (rows, patients); the rows' effects share the variance.
            is_centered: The scores are products of two variables that sum to 0 in each level,
                which correlates the units of a level.
        """
        unit_levels = self._units[0]
        unit_counts = np.bincount(unit_levels, minlength=self.level_count)

        def sum_pairs(units: FloatArray) -> FloatArray:
            sums, squares = (
                _sum_groups(unit_levels, x, len(unit_counts)) for x in (units, units**2)
            )
            return (sums**2 - squares).sum(axis=0)

        units = self._sum_units(scores)
        squares = _sum_groups(unit_levels, units**2, self.level_count).sum(axis=0)
        is_replicated = unit_counts > 1 + is_centered
        products = sum_pairs(units) - is_centered * squares / np.maximum(unit_counts - 1, 1)
        sums = np.array(
            [products, squares, 2 * sum_pairs(units**2), sum_pairs(self._sum_units(information))]
        )
        by_pairs = _test_products(sums, 1.0 * is_replicated)
        by_levels = _test_products(sums, is_replicated / (_TYPICAL_LEVEL_SIZE + unit_counts) ** 2)
        p_values = np.array([by_pairs.p_value, by_levels.p_value]) + 1e-300
        cutoff = max(p_values.min(), _CLEAR_P_VALUE)
        variance = max(c.variance for c in (by_pairs, by_levels) if c.p_value <= cutoff)
        return VarianceComponent(variance, float(1 / np.mean(1 / p_values)))

    def _sum_units(self, values: FloatArray) -> FloatArray:
        unit_levels, unit_ids = self._units
        return values if unit_ids is None else _sum_groups(unit_ids, values, len(unit_levels))


def _test_products(sums: FloatArray, level_weights: FloatArray) -> VarianceComponent:
    """Return the variance under `level_weights`, tested with Satterthwaite's degrees of freedom.

    `sums`, shape (4, levels), holds the products of pairs of scores, the squared scores, the null
    variance of those products, and the products of pairs of information.
    """
    excess, expected, _, scale = sums @ level_weights
    null_variance = sums[2] @ level_weights**2
    if min(excess, null_variance, scale) <= 0:
        return VarianceComponent(0.0, 0.5)
    df = 2 * expected**2 / null_variance
    return VarianceComponent(excess / scale, float(chdtrc(df, df * (1 + excess / expected))))


def _sum_groups(group_ids: IntArray, values: FloatArray, group_count: int) -> FloatArray:
    sums = [np.bincount(group_ids, row, group_count) for row in values]
    return np.array(sums).reshape(len(values), group_count)
