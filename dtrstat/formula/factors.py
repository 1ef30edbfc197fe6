"""R's functions that make a factor: `cut` and `interaction`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.formula.labels import Labels, Values, to_builtin
from dtrstat.utils.typing import FloatArray


def cut_numbers(numbers: FloatArray, settings: Mapping[str, Any]) -> Values:
    """Return the interval of each of `numbers`, missing outside the breaks.

    `settings` holds the arguments of R's `cut`: breaks, labels, right and include.lowest.
    """
    breaks, is_right_closed = sorted(settings["breaks"]), bool(settings.get("right", True))
    codes = np.digitize(numbers, breaks, right=is_right_closed) - 1
    left, right = "(]" if is_right_closed else "[)"
    names = [f"{left}{to_builtin(a)},{to_builtin(b)}{right}" for a, b in pairwise(breaks)]
    if settings.get("include.lowest"):
        end = 0 if is_right_closed else -1
        codes[numbers == breaks[end]] = end % len(names)
        names[end] = f"[{names[end][1:-1]}]"
    codes[codes == len(names)] = -1
    labels = settings.get("labels", [name.replace("inf", "Inf") for name in names])
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    return Labels(codes, tuple(map(to_builtin, labels)), declared=True)


def cross_factors(factors: Sequence[Labels]) -> Labels:
    """Return the observed combinations of `factors`, named "a.b"; the first varies fastest."""
    codes = np.column_stack([factor.codes for factor in reversed(factors)])
    is_complete = (codes >= 0).all(axis=1)
    combinations, inverse = np.unique(codes[is_complete], axis=0, return_inverse=True)
    names = [
        ".".join(_format_level(factor, code) for factor, code in zip(factors, row, strict=True))
        for row in combinations[:, ::-1].tolist()
    ]
    name_codes, levels = pd.factorize(np.array(names, dtype=object))
    crossed_codes = np.full(len(codes), -1)
    crossed_codes[is_complete] = name_codes[inverse]
    return Labels(crossed_codes, tuple(levels), declared=True)


def _format_level(factor: Labels, code: int) -> str:
    """Return a level as text; a boolean reads as it does in a numeric column."""
    level = factor.levels[code]
    return str(int(level) if isinstance(level, bool) else level)
