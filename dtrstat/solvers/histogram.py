"""Columns cut into bins, so that one pass gives the sums on each side of every split."""

import numpy as np

from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

BIN_COUNT = 32
_MAX_ROWS = 20_000
_MIN_SIDE_COUNT = 3
_UNBOUNDED_EDGE = 1e300


def bin_columns(x: FloatArray, seed: int) -> tuple[IntArray, FloatArray]:
    """Return the bins of `x`, (columns, rows), and their upper edges, (columns, `BIN_COUNT`).

    The bins hold about equally many rows, and their edges lie halfway between values, with at least
    three rows on each side, so that none discloses an extreme value. The last bin is unbounded.
    `seed` draws the subsample of a large table.
    """
    bins, edges = np.empty(x.shape[::-1], np.intp), np.empty((x.shape[1], BIN_COUNT))
    rows = sample_rows(len(x), _MAX_ROWS, seed)
    for j, column in enumerate(x.T):
        ordered = np.sort(column[rows])
        ranks = np.linspace(0, len(ordered) - 1, BIN_COUNT).astype(np.intp)
        values = ordered.take(np.maximum(ranks, _MIN_SIDE_COUNT - 1), mode="clip")
        ends = ordered.searchsorted(values, "right")
        midpoints = (values + ordered.take(ends, mode="clip")) / 2
        edges[j] = np.where(len(ordered) - ends >= _MIN_SIDE_COUNT, midpoints, _UNBOUNDED_EDGE)
        bins[j] = np.minimum(edges[j].searchsorted(column), BIN_COUNT - 1)
    return bins, edges


def compute_split_sums(
    bins: IntArray, node: IntArray, node_count: int, values: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Sum `values` by `node`, up to each bin and above it: (values, nodes, columns x bins)."""
    sums, offset = np.empty((len(values), node_count, len(bins), BIN_COUNT)), node * BIN_COUNT
    for j, column in enumerate(bins):
        index = offset + column
        for k, row in enumerate(values):
            sums[k, :, j] = np.bincount(index, row, node_count * BIN_COUNT).reshape(-1, BIN_COUNT)
    below = sums.cumsum(axis=3)
    shape = len(values), node_count, -1
    return below.reshape(shape), (below[..., -1:] - below).reshape(shape)


def compute_split_gains(below: FloatArray, above: FloatArray, ridge: float) -> FloatArray:
    """Return each split's decrease in squared error, up to a constant.

    `below` and `above` hold the sums of the weights and then of the weighted responses.
    """
    return np.add(*((s[1:] ** 2).sum(axis=0) / (np.abs(s[0]) + ridge) for s in (below, above)))
