"""A boundary as the sigmoid of an index in columns, their squares and their distances to knots."""

from dataclasses import dataclass

import numpy as np

from dtrstat.rules.checks import check_shape
from dtrstat.utils.typing import FloatArray

SHAPE_COUNT = 3
_MEAN_ABSOLUTE_NORMAL = 0.8


def evaluate_terms(z: FloatArray, knots: FloatArray) -> FloatArray:
    """Return 1, `z`, its squares and its distances to `knots`, each about centred if `z` is normal.

    `z` has shape (columns, patients), and the result (1 + 3 columns, patients).
    """
    distances = np.abs(z - knots[:, None]) - _MEAN_ABSOLUTE_NORMAL
    return np.concatenate([np.ones((1, z.shape[1])), z, (z * z - 1) / 2, distances])


def apply_sigmoid(index: FloatArray) -> FloatArray:
    """Return the logistic function of `index`, through `tanh`, which is faster than `expit`."""
    return 0.5 + 0.5 * np.tanh(0.5 * index)


@dataclass(frozen=True, eq=False)
class Sigmoid:
    """The index is `coef` times the terms of `evaluate_terms` at `knots`, shape (columns,)."""

    coef: FloatArray
    knots: FloatArray

    def __post_init__(self) -> None:
        check_shape("knots", self.knots, None)
        check_shape("index coefficients", self.coef, 1 + SHAPE_COUNT * len(self.knots))

    def compute_index(self, z: FloatArray) -> FloatArray:
        """Return the index at the leading rows of `z`, shape (columns, patients)."""
        return self.coef @ evaluate_terms(z[: len(self.knots)], self.knots)

    def truncate_columns(self, count: int) -> Sigmoid:
        """Return the sigmoid without the terms of the columns after the first `count`."""
        slopes = self.coef[1:].reshape(SHAPE_COUNT, -1)[:, :count]
        return Sigmoid(np.append(self.coef[0], slopes), self.knots[:count])
