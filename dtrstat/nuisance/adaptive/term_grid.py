"""The candidate terms of conditions: steps at quantiles, and smooth functions of each column."""

from functools import cached_property

import numpy as np

from dtrstat.nuisance.adaptive.conditions import IndexTerm
from dtrstat.utils.typing import FloatArray, IntArray

QUANTILES = np.array([0.02, 0.06, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.88, 0.94, 0.98])
MAX_COARSE_STEPS = 48
MAX_LOG_ORIGIN = 15.0
"""A column whose mean is more standard deviations above 0 than this has an almost linear log."""
MIN_SIDE_ROWS = 5
"""The minimum number of rows on each side of a threshold."""


class TermGrid:
    """Candidate terms on the `columns` of `x`.

    Args:
        x: Standardised columns, shape (n_samples, n_columns).
        columns: Indices of the columns to search.
        origins: The standardised value of a raw 0 in each column of `x`; NaN where the raw
            mean is not positive.

    Attributes:
        step_columns, step_thresholds: The steps, grouped by column. Each threshold is midway
            between two values.
        step_values: The steps in single precision, shape (n_steps, n_samples).
        columns, step_counts: The columns that have steps, and how many each has.
    """

    def __init__(self, x: FloatArray, columns: IntArray, origins: FloatArray) -> None:
        self.x, self.origins = x, origins
        self._sorted_rows: dict[int, tuple[IntArray, IntArray]] = {}
        ranks, thresholds = QUANTILES * len(x), {}
        for column in np.sort(columns).tolist():
            ordered = np.sort(x[:, column])
            if len(splits := find_split_positions(ordered)):
                nearest = ((splits[1:] + splits[:-1]) / 2).searchsorted(ranks)
                splits = splits[sorted(set(nearest.tolist()))]
                thresholds[column] = (ordered[splits - 1] + ordered[splits]) / 2
        self.columns = np.array(list(thresholds), np.intp)
        self.step_counts = np.array([len(values) for values in thresholds.values()], np.intp)
        self.step_columns = self.columns.repeat(self.step_counts)
        self.step_thresholds = np.concatenate([np.empty(0), *thresholds.values()])
        self.step_values = np.empty((len(self.step_columns), len(x)), np.float32)
        for (column, values), end in zip(
            thresholds.items(), self.step_counts.cumsum(), strict=True
        ):
            self.step_values[end - len(values) : end] = x[:, column] > values[:, None]

    def get_step(self, index: int) -> IndexTerm:
        """Return the step in row `index` of `step_values`."""
        return IndexTerm(int(self.step_columns[index]), "step", float(self.step_thresholds[index]))

    @cached_property
    def coarse_steps(self) -> IntArray:
        """Indices of at most `MAX_COARSE_STEPS` steps: each column's median, then its quartiles."""
        offsets = np.outer([0.5, 0.25, 0.75], self.step_counts).astype(np.intp)
        indices = self.step_counts.cumsum() - self.step_counts + offsets
        return np.sort(list(dict.fromkeys(indices.ravel().tolist()))[:MAX_COARSE_STEPS])

    @cached_property
    def smooth_terms(self) -> list[IndexTerm]:
        """For each column with several steps: itself, its square and, if positive, its log."""
        terms = []
        for column in self.columns[self.step_counts > 1].tolist():
            terms += [IndexTerm(column, "linear"), IndexTerm(column, "square")]
            origin = float(self.origins[column])  # NaN fails both comparisons.
            if abs(origin) < MAX_LOG_ORIGIN and (self.x[:, column] / origin).max() < 1 - 1e-9:
                terms.append(IndexTerm(column, "log", origin))
        return terms

    @cached_property
    def smooth_values(self) -> FloatArray:
        """The values of `smooth_terms`, shape (n_terms, n_samples)."""
        return np.array([term.evaluate(self.x) for term in self.smooth_terms]).reshape(
            -1, len(self.x)
        )

    def find_best_threshold(self, column: int, gains: FloatArray) -> float:
        """Return the threshold on `column` that maximises the sum of `gains` (n,) above it.

        `gains` are falls in deviance. The result is the posterior median under a flat prior on
        the ranks, which has a smaller error than the maximiser in a change-point problem.
        """
        if column not in self._sorted_rows:
            order: IntArray = np.argsort(self.x[:, column])
            self._sorted_rows[column] = order, find_split_positions(self.x[order, column])
        order, splits = self._sorted_rows[column]
        losses = gains[order].cumsum()[splits - 1]
        excess = losses - losses.min()
        plausible = np.flatnonzero(excess < 20)
        posterior = np.exp(-excess[plausible] / 2).cumsum()
        split = splits[plausible[posterior.searchsorted(posterior[-1] / 2)]]
        return float(self.x[order[split - 1 : split + 1], column].mean())


def find_split_positions(ordered: FloatArray) -> IntArray:
    """Return the counts of rows below each admissible threshold in the sorted values `ordered`."""
    splits = np.flatnonzero(ordered[1:] - ordered[:-1] > 1e-9) + 1
    return splits[(splits >= MIN_SIDE_ROWS) & (splits <= len(ordered) - MIN_SIDE_ROWS)]


def select_best_per_group(scores: FloatArray, groups: IntArray, count: int) -> IntArray:
    """Return the indices of the `count` highest `scores`, at most one from each of `groups`."""
    order = np.argsort(-scores, kind="stable")
    return order[np.sort(np.unique(groups[order], return_index=True)[1])[:count]]
