"""The spike-and-slab posterior of many effects, given their test statistics."""

from dataclasses import dataclass

import numpy as np

from dtrstat.utils.typing import FloatArray, IntArray

_RATES = np.array([0.02, 0.1, 0.35, 1])[:, None, None]
"""The prior probabilities that an effect is not zero."""
_EFFECT_SIZES = np.array([0.04, 0.08, 0.16, 0.32, 0.64, 2])[:, None]
"""A non-zero effect's size for each standard deviation of its column, in those of the noise."""
_SLABS = np.tril(0.5 ** np.subtract.outer(np.arange(6), np.arange(6)))
_SLABS /= _SLABS.sum(axis=1, keepdims=True)
"""Each row mixes one size with smaller ones, since strong effects seldom come alone."""


@dataclass(frozen=True)
class SpikeSlabPosterior:
    """The posterior under a spike-and-slab prior, averaged over its share and its slab.

    Attributes:
        shrinkage: Each effect's posterior mean over its estimate, from 0 to 1.
        log_bayes_factor: The log Bayes factor against there being no effect at all.
    """

    shrinkage: FloatArray
    log_bayes_factor: float

    @classmethod
    def from_statistics(
        cls, squares: FloatArray, degrees: IntArray | int, row_count: float
    ) -> SpikeSlabPosterior:
        """Fit independent chi-squared `squares` with `degrees` of freedom on `row_count` rows."""
        ratio = row_count * _EFFECT_SIZES**2
        shrinkage = ratio / (1 + ratio)
        log_factors = (squares * shrinkage - degrees * np.log1p(ratio)) / 2
        # Each statistic's Bayes factors are taken relative to its largest, so none overflows.
        maximum = np.maximum(log_factors.max(axis=0), 0)
        factors = np.exp(log_factors - maximum)
        mixture = (1 - _RATES) * np.exp(-maximum) + _RATES * (_SLABS @ factors) + 1e-300
        log_likelihood = np.log(mixture).sum(axis=2, keepdims=True)
        posterior = np.exp(log_likelihood - log_likelihood.max())
        total = (posterior * _RATES * (_SLABS @ (factors * shrinkage)) / mixture).sum(axis=(0, 1))
        log_bayes_factor = maximum.sum() + log_likelihood.max() + np.log(posterior.mean())
        return cls(total / posterior.sum(), float(log_bayes_factor))
