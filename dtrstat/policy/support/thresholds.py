"""Round a region's bound to a short decimal that discloses no patient's value."""

import math

import numpy as np

from dtrstat.utils.typing import FloatArray


def round_bound(values: FloatArray, bound: float) -> float:
    """Return a short decimal t such that `values` > t wherever `values` > `bound`.

    Rounding errs towards a larger region, by at most 2 patients plus 1% of it. The result equals
    one of `values` only if several patients share that value.

    Args:
        values: Shape (patients,), with some above `bound` and some not.
    """
    outside, inside = np.sort(values[values <= bound]), values[values > bound]
    last, first = float(outside[-1]), float(inside.min())
    low = float(outside[max(len(outside) - 3 - len(inside) // 100, 0)])
    high = min(first, 2 * last - low) if low < last else (last + first) / 2
    nearby = outside[outside >= low]
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high))))
    for decimals in range(coarsest, coarsest + 17):
        step, nearest = 10.0**-decimals, round(last, decimals)
        for candidate in (
            nearest,
            round(nearest - step, decimals),
            round(nearest + step, decimals),
        ):
            if low <= candidate < high and np.count_nonzero(nearby == candidate) != 1:
                return candidate
    return last
