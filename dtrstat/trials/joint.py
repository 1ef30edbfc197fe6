"""The joint sampling distribution of several values that were estimated on the same patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True, eq=False)
class JointEstimate:
    """`values` with the same folds and sampling design; higher is better."""

    values: Sequence[ValueEstimate]

    @cached_property
    def estimates(self) -> FloatArray:
        """Shape (regimes,)."""
        return np.array([value.estimate for value in self.values])

    @cached_property
    def covariance(self) -> FloatArray:
        """Shape (regimes, regimes); its diagonal is the square of each `ValueEstimate.se`."""
        sampling, split_count = self.values[0].sampling, len(self.values[0].scores)
        unit_count, within = len(sampling.cluster_shares), np.zeros((len(self.values),) * 2)
        for split in range(split_count):
            influence = np.array([sampling.compute_influence(v.scores[split]) for v in self.values])
            within += influence @ influence.T * unit_count / max(unit_count - 1, 1)
        means = np.array([np.average(v.scores, 1, sampling.weights) for v in self.values])
        means -= means.mean(axis=1, keepdims=True)
        return (within + means @ means.T) / split_count

    @cached_property
    def influence(self) -> FloatArray:
        """Each independent unit's contribution to each error, shape (regimes, units)."""
        return np.array([v.sampling.compute_influence(v.scores.mean(axis=0)) for v in self.values])

    def estimate_wishart_df(self, contrasts: FloatArray) -> float:
        """Return the degrees of freedom of the covariance of `contrasts`, shape (rows, regimes).

        They are those of the Wishart distribution with the same total variance, which for one
        contrast is Satterthwaite's approximation. Few or unequal units make them small.
        """
        influence = contrasts @ self.influence
        precision = np.linalg.pinv(influence @ influence.T, 1e-12, hermitian=True)
        leverage = ((precision @ influence) * influence).sum(axis=0)
        rank, unit_count = float(leverage.sum()), len(leverage)
        variance = max(float(leverage @ leverage) - rank / unit_count, 1e-300)
        return float(np.clip(rank * (rank + 1) / variance, 1, max(unit_count - 1, 1)))
