"""Map each column to a bounded scale on which skew and outliers do no harm."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from dtrstat.rules.base import RuleFeatures
from dtrstat.rules.checks import check_shape
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_NORMAL_SCORES = np.array([-2.9, -1.95, -1.3, -0.65, 0, 0.65, 1.3, 1.95, 2.9])
_MAX_ROWS = 20_000
_MAX_BINARY_STEP = 3.0


@dataclass(frozen=True, eq=False)
class QuantileTransform:
    """For each column, a monotone piecewise-linear map, constant beyond its outer knots.

    Attributes:
        knots: The inputs at the breakpoints, shape (columns, knots), in the columns' units.
        levels: The outputs at the breakpoints, of the same shape.
    """

    knots: FloatArray
    levels: FloatArray

    def __post_init__(self) -> None:
        check_shape("knots", self.knots, len(np.atleast_1d(self.knots)), None)
        check_shape("levels", self.levels, *self.knots.shape)
        if (np.diff(self.knots) < 0).any():
            raise ValueError("the rule's knots must ascend")

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return the transform of `x`, shape (patients, columns), column-major."""
        z = np.empty(x.shape, order="F")
        for j, (knots, levels) in enumerate(zip(self.knots, self.levels, strict=True)):
            z[:, j] = np.interp(x[:, j], knots, levels)
        return z

    def check_columns(self, columns: IntArray) -> None:
        """Raise ValueError unless a rule's `columns` are as many as those of the transform."""
        check_shape("columns", columns, len(self.knots))

    def select_columns(self, indices: IntArray) -> QuantileTransform:
        """Return the transform of the columns at `indices`."""
        return QuantileTransform(self.knots[indices], self.levels[indices])

    def restore_units(self, features: RuleFeatures, indices: IntArray) -> QuantileTransform:
        """Convert a transform of `features.x` to one of the columns `indices` in original units."""
        inverse_scale = features.inverse_scale[indices, None]
        offsets = self.knots[indices] / np.where(inverse_scale > 0, inverse_scale, 1)
        return QuantileTransform(features.center[indices, None] + offsets, self.levels[indices])


def fit_quantile_transform(x: FloatArray, seed: int) -> QuantileTransform:
    """Fit the transform of standardised `x`: to normal scores if skewed, else only clipped.

    Each column is oriented so that its longer tail is on the right, which makes rules independent
    of the sign of its units. `seed` draws the subsample of a large cohort.
    """
    ordered = np.sort(x[sample_rows(len(x), _MAX_ROWS, seed)].T, axis=1)
    row_count = ordered.shape[1]
    knots = _compute_smoothed_quantiles(ordered)
    # A nearly constant column becomes an indicator of differing by a standard deviation.
    knots[np.ix_(knots[:, 0] == knots[:, -1], [0, -1])] += [-1, 1]

    asymmetry = np.abs(knots[:, 1] + knots[:, -2] - 2 * knots[:, 4])
    is_skewed = asymmetry > (0.1 + 2 / np.sqrt(row_count)) * (knots[:, -2] - knots[:, 1])
    is_long_tailed = knots[:, -3] - knots[:, 2] < 1.8
    ties = knots[:, :, None] == knots[:, None, :]
    scores = ties @ _NORMAL_SCORES / ties.sum(axis=2)
    levels = np.where((is_skewed | is_long_tailed)[:, None], scores, knots)

    low, high = ordered[:, :1], ordered[:, -1:]
    is_binary = ((ordered == low) | (ordered == high)).all(axis=1)
    is_binary &= np.minimum((ordered == low).sum(axis=1), (ordered == high).sum(axis=1)) > 1
    knots[is_binary] = np.linspace(low[:, 0], high[:, 0], len(_NORMAL_SCORES), axis=1)[is_binary]
    scales = _MAX_BINARY_STEP / np.maximum(high - low, _MAX_BINARY_STEP)
    levels[is_binary] = (knots * scales)[is_binary]
    levels[np.einsum("ij,ij,ij->i", ordered, ordered, ordered) < -1e-9 * row_count] *= -1
    return QuantileTransform(knots, levels)


def _compute_smoothed_quantiles(ordered: FloatArray) -> FloatArray:
    """Return the quantiles of the sorted rows of `ordered` at `_NORMAL_SCORES`.

    Each averages at least three patients and excludes the two extreme ones, so that a saved rule
    holds no single patient's value.
    """
    if ordered.shape[1] < 5:
        return np.tile(ordered.mean(axis=1, keepdims=True), len(_NORMAL_SCORES))
    means = (ordered[:, 1:-3] + ordered[:, 2:-2] + ordered[:, 3:-1]) / 3
    ranks, indices = ndtr(_NORMAL_SCORES) * (ordered.shape[1] - 1), np.arange(means.shape[1]) + 2
    return np.reshape([np.interp(ranks, indices, row) for row in means], (-1, len(ranks)))
