"""Turn numbers into the strings that reports print; NaN becomes an empty string."""

import math
from collections.abc import Callable, Iterable
from decimal import Decimal

import numpy as np
import pandas as pd

Formatter = Callable[[float], str]


def format_significant(x: float, digits: int = 3) -> str:
    """Return `x` to `digits` significant digits, equal to `float(f"{x:.{digits}g}")`."""
    if x == 0 or not math.isfinite(x):
        return "" if math.isnan(x) else f"{x:zg}"
    scientific = f"{x:.{digits - 1}e}"
    return f"{Decimal(scientific):f}" if 1e-5 <= abs(x) < 1e9 else scientific


def make_interval_formatter(estimates: pd.Series, lower: pd.Series, upper: pd.Series) -> Formatter:
    """Return a formatter that shows two digits of the narrowest of `upper` - `lower`.

    Intervals a hundred times narrower than the median one do not count, nor does rounding noise:
    two identical regimes have such an interval. Noise is judged relative to `estimates`.
    """
    widths = upper - lower
    widths = widths[np.isfinite(widths) & (widths > 1e-12 * estimates.abs())]
    if widths.empty:
        return format_significant
    decimals = 1 - math.floor(math.log10(widths[widths >= widths.median() / 100].min()))

    def format_number(x: float) -> str:
        if not math.isfinite(x) or (x == 0 and decimals > 8):
            return format_significant(x)
        if decimals > 8 or abs(x) >= 1e12:
            return format_significant(x, max(3, decimals + 1 + math.floor(math.log10(abs(x)))))
        return f"{x:z.{max(decimals, 0)}f}"

    return format_number


def format_intervals(
    lower: Iterable[float], upper: Iterable[float], formatter: Formatter
) -> list[str]:
    """Return each pair of `lower` and `upper` as "[a, b]", with numbers by `formatter`."""
    bounds = zip(map(formatter, lower), map(formatter, upper), strict=True)
    return [f"[{a}, {b}]" if a and b else "" for a, b in bounds]


def format_percent(share: float) -> str:
    """Return `share` (0 to 1) as a whole percentage; 0% and 100% only if exact."""
    if math.isnan(share):
        return ""
    text = f"{share:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text) if 1e-9 < share < 1 - 1e-9 else text
