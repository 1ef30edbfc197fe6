"""Reproducible random subsamples of large tables."""

import numpy as np

from dtrstat.utils.typing import IntArray


def sample_rows(row_count: int, max_count: int, seed: int) -> IntArray | slice:
    """Return `max_count` of `row_count` row indices, ascending, drawn at random from `seed`.

    If there are no more rows than that, the result is a slice of all, so indexing makes no copy.
    """
    if row_count <= max_count:
        return slice(None)
    rng = np.random.default_rng([seed, 8])
    return np.sort(rng.choice(row_count, max_count, replace=False, shuffle=False))
