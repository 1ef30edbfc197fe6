"""Find the Lagrange multipliers at which a regime meets its constraints."""

from collections.abc import Callable

import numpy as np

from dtrstat.utils.typing import FloatArray

MAX_MULTIPLIER = 1e6
"""At this multiplier a cost outweighs the outcome for every patient."""
_SLACK_TOLERANCE = 0.0004
_BISECTION_COUNT, _MAX_SWEEPS, _MAX_RELAXING_SWEEPS = 18, 60, 12
_TIE_MARGINS = (1e-2, 1e-3, 1e-4)


def solve_multipliers(
    compute_excess: Callable[[FloatArray, int], float], start: FloatArray
) -> FloatArray:
    """Return the smallest multipliers at which no excess is positive, by coordinate bisection.

    If there are none, some excess is still positive at the result.

    Args:
        compute_excess: Given all multipliers and a constraint's index, returns its excess.
        start: Non-negative, shape (constraints,), on a scale at which 1 is typical.
    """
    multipliers = start.copy()
    for sweep in range(_MAX_SWEEPS if len(start) > 1 else 1):
        previous = multipliers.copy()
        for index in range(len(start)):

            def compute_coordinate(multiplier: float, index: int = index) -> float:
                multipliers[index] = multiplier
                return compute_excess(multipliers, index)

            excess = compute_excess(multipliers, index)
            is_tight = excess >= -_SLACK_TOLERANCE or not multipliers[index]
            if excess > 0 or not (is_tight or sweep >= _MAX_RELAXING_SWEEPS):
                multipliers[index] = _find_multiplier(compute_coordinate)
        if np.array_equal(previous, multipliers):
            break
    return multipliers


def _find_multiplier(compute_excess: Callable[[float], float]) -> float:
    """Return the smallest multiplier at which `compute_excess` is not positive."""
    if compute_excess(0.0) <= 0:
        return 0.0
    lower, upper, multiplier = 0.0, 1.0, MAX_MULTIPLIER
    for _ in range(_BISECTION_COUNT):
        # An irrational factor keeps the candidates off exact ties, such as a constant effect.
        middle = (lower + upper) / 2
        candidate = np.pi / 3 * middle / (1 - middle)
        if (excess := compute_excess(candidate)) > 0:
            lower = middle
        elif excess >= -_SLACK_TOLERANCE:
            return candidate
        else:
            upper, multiplier = middle, candidate
    # The excess jumps here. Move away from the tied scores, so that rounding cannot reorder them.
    excess = compute_excess(multiplier)
    candidates = (multiplier * (1 + margin) for margin in _TIE_MARGINS)
    return next((value for value in candidates if compute_excess(value) == excess), multiplier)
