"""Impute and standardise a design by the statistics of its training rows."""

from dataclasses import dataclass

import numpy as np

from dtrstat.utils.linalg import allocate_with_intercept
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Scaling:
    """The training statistics of each design column.

    Attributes:
        center: The weighted mean, which also replaces a missing value.
        inverse_scale: One over the standard deviation; 0 for a constant column.
        is_binary: Which columns take two values.
        is_complete: Whether no training value was missing.
    """

    center: FloatArray
    inverse_scale: FloatArray
    is_binary: BoolArray
    is_complete: bool

    def __call__(self, design: FloatArray) -> FloatArray:
        """Return `design`, shape (patients, columns), imputed and standardised."""
        x = design - self.center
        x *= self.inverse_scale
        x[np.isnan(x)] = 0
        return x

    def select_columns(self, columns: IntArray) -> Scaling:
        """Return the scaling of the design `columns` alone."""
        arrays = self.center[columns], self.inverse_scale[columns], self.is_binary[columns]
        return Scaling(*arrays, self.is_complete)


def fit_scaling(design: FloatArray, weights: FloatArray) -> tuple[Scaling, FloatArray]:
    """Return the scaling of `design` under `weights`, and `design` under that scaling."""
    weights = weights / weights.sum()
    center = weights @ design
    incomplete_columns = np.flatnonzero(np.isnan(center))
    for j in incomplete_columns:
        observed = ~np.isnan(design[:, j])
        values = design[observed, j]
        center[j] = np.average(values, weights=weights[observed]) if len(values) else 0
    x = np.subtract(design, center, out=allocate_with_intercept(*design.shape))
    for j in incomplete_columns:
        x[np.isnan(x[:, j]), j] = 0
    variance = np.einsum("ij,ij,i->j", x, x, weights)
    low, high = x.min(axis=0, initial=0), x.max(axis=0, initial=0)
    varies = (low < 0) & (high > 0) & (high - low > 1e-13 * np.abs(center))
    inverse_scale = varies / np.sqrt(np.where(varies, variance, 1))
    x *= inverse_scale
    # A variance reaches the bound (max - mean)(mean - min) only with two values.
    is_binary = varies & (variance > -low * high * (1 - 1e-6))
    return Scaling(center, inverse_scale, is_binary, not len(incomplete_columns)), x
