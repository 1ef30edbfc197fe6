"""How patients were sampled, and so how their scores are resampled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtrstat.utils.typing import FloatArray, IntArray

UNBOUNDED = (-np.inf, np.inf)
_UNIT_INTERVALS = ((0.0, 1.0), (-1.0, 0.0))
_MAX_GROUP_COUNT = 1000


@dataclass(frozen=True, eq=False)
class ResamplingDesign:
    """The patients' `weights` and clusters, with `n_boot` bootstrap draws from `seed`.

    Attributes:
        cluster_ids: Each patient's cluster, or their own index; consecutive from 0.
        outcome: Each patient's total outcome; NaN for those who were censored.
        known_limits: The outcome's bounds, if its definition gives them.
    """

    weights: FloatArray
    cluster_ids: IntArray
    outcome: FloatArray
    n_boot: int
    seed: int
    known_limits: tuple[float, float] | None = None

    @cached_property
    def outcome_range(self) -> float:
        """The largest observed outcome less the smallest."""
        return float(np.nanmax(self.outcome) - np.nanmin(self.outcome))

    @cached_property
    def outcome_limits(self) -> tuple[float, float]:
        """Bounds on any mean: a binary outcome's two values, or those of a signed proportion."""
        if self.known_limits:
            return self.known_limits
        observed = self.outcome[~np.isnan(self.outcome)]
        low, high = float(observed.min()), float(observed.max())
        if ((observed == low) | (observed == high)).all():
            return low + 0.0, high + 0.0
        return next(
            (ends for ends in _UNIT_INTERVALS if ends[0] <= low <= high <= ends[1]), UNBOUNDED
        )

    @cached_property
    def rare_event_sizes(self) -> FloatArray:
        """How far down and up an event moves the outcome, where most patients have none.

        It is scaled by 1 - 2p for an event rate p, as in the slope of the binomial variance.
        """
        observed, sizes = self.outcome[~np.isnan(self.outcome)], np.zeros(2)
        for side, moves in enumerate([observed.max() - observed, observed - observed.min()]):
            sizes[side] = max(1 - 2 * np.mean(moves > 0), 0) * (moves @ moves) / (moves.sum() or 1)
        return sizes

    @cached_property
    def cluster_shares(self) -> FloatArray:
        """Each cluster's share of the weight."""
        return np.bincount(self.cluster_ids, self.weights) / self.weights.sum()

    def select_rows(self, rows: IntArray) -> ResamplingDesign:
        """Return the design of the patients `rows`, with their clusters renumbered."""
        cluster_ids = np.unique(self.cluster_ids[rows], return_inverse=True)[1]
        weights, outcome = self.weights[rows], self.outcome[rows]
        return replace(self, weights=weights, cluster_ids=cluster_ids, outcome=outcome)

    def compute_influence(self, scores: FloatArray) -> FloatArray:
        """Return each cluster's contribution to the error of the weighted mean of `scores`."""
        centered = scores - np.average(scores, weights=self.weights)
        return np.bincount(self.cluster_ids, self.weights * centered) / self.weights.sum()

    @cached_property
    def _bootstrap_weights(self) -> tuple[IntArray, FloatArray]:
        """Clusters in at most `_MAX_GROUP_COUNT` random groups, and Exp(1) weights for each."""
        rng, count = np.random.default_rng([self.seed, 3]), len(self.cluster_shares)
        group_count = min(count, _MAX_GROUP_COUNT)
        groups = rng.permutation(count) % group_count
        return groups, rng.standard_exponential((self.n_boot, group_count))

    def draw_t_statistics(self, scores: FloatArray) -> FloatArray:
        """Return bootstrap draws of the absolute t-statistic of the mean of `scores`."""
        groups, draws = self._bootstrap_weights
        totals = np.bincount(groups, self.compute_influence(scores))
        shares = np.bincount(groups, self.cluster_shares)
        shift = draws @ totals / (draws @ shares)
        sums = draws @ np.column_stack([totals**2, totals * shares, shares**2])
        variance = sums[:, 0] - 2 * shift * sums[:, 1] + shift**2 * sums[:, 2]
        return np.abs(draws @ totals) / np.sqrt(np.maximum(variance, 1e-300))
