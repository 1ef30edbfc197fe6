"""Simultaneous inference on correlated estimates, from the distribution of their largest z."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from dtrstat.utils.typing import FloatArray

_DRAW_COUNT, _CONTRASTS_PER_CHUNK = 40_000, 64


@dataclass(frozen=True)
class MaxT:
    """The null distribution of the largest of several standardised contrasts.

    A contrast's t statistic is mapped to the z statistic with the same tail probability, so each
    contrast may have its own degrees of freedom.

    Attributes:
        maxima: Sorted Monte Carlo draws of the largest z statistic.
        contrast_count: The contrasts with a positive variance.
        tail_count: 2 if `maxima` are of absolute values, and 1 otherwise.
    """

    maxima: FloatArray
    contrast_count: int
    tail_count: int

    @classmethod
    def from_covariance(
        cls, covariance: FloatArray, contrasts: FloatArray, seed: int, tail_count: int = 2
    ) -> Self:
        """Simulate `contrasts`, shape (contrasts, estimates), of estimates with `covariance`."""
        eigenvalues, vectors = np.linalg.eigh(covariance)
        root = (vectors * np.sqrt(eigenvalues.clip(0))) @ vectors.T
        loadings = contrasts @ root
        norms = np.linalg.norm(loadings, axis=1)
        is_random = norms > 1e-7 * norms.max(initial=0)
        loadings = loadings[is_random] / norms[is_random, None]
        draws = np.random.default_rng([seed, 7]).standard_normal((len(root), _DRAW_COUNT))
        maxima = np.zeros(_DRAW_COUNT)
        for start in range(0, len(loadings), _CONTRASTS_PER_CHUNK):
            z = loadings[start : start + _CONTRASTS_PER_CHUNK] @ draws
            maxima = np.maximum(maxima, (abs(z) if tail_count == 2 else z).max(axis=0))
        return cls(np.sort(maxima), max(len(loadings), 1), tail_count)

    def compute_critical_values(self, alpha: float, df: FloatArray) -> FloatArray:
        """Return the t quantiles, one for each of `df`, with a familywise error rate of `alpha`."""
        tail = ndtr(-np.quantile(self.maxima, 1 - alpha))
        unadjusted = alpha / self.tail_count
        return -stdtrit(df, np.clip(tail, unadjusted / self.contrast_count, unadjusted))

    def adjust_p_values(self, t: FloatArray, df: FloatArray) -> FloatArray:
        """Return the adjusted p-values of the statistics `t`, with `df` degrees of freedom each.

        Each lies between the unadjusted one and Bonferroni's, which replaces it in the far tail.
        """
        tail = stdtr(df, -abs(t) if self.tail_count == 2 else -t)
        exceedances = len(self.maxima) - self.maxima.searchsorted(-ndtri(tail))
        unadjusted = self.tail_count * tail
        upper = np.minimum(self.contrast_count * unadjusted, 1)
        return np.clip((exceedances + 1) / (len(self.maxima) + 1), unadjusted, upper)
