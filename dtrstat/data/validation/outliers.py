"""Sentinel codes and gross errors in numeric columns.

A value is judged by its gap ratio: its distance from the median over that of the next value. In a
Pareto tail, the heaviest that data commonly have, the log of that ratio is exponential with the
tail index as its mean, and Hill's estimator gives the index from the values below the gap. So the
threshold adapts: a ratio of 6 is an error in a normal column, and one of 1,000 is not in a very
skewed one.
"""

from collections.abc import Sequence

import numpy as np

from dtrstat.data.table import Table
from dtrstat.formula.bases import BASES
from dtrstat.formula.evaluation import Evaluator
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import format_values, to_builtin
from dtrstat.formula.numeric_parsing import as_numbers
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import BoolArray, FloatArray

_LONG_CODES = [
    *(digit * (10**width - 1) // 9 for digit in (7, 8, 9) for width in range(3, 10)),
    *(10**width - offset for width in range(3, 7) for offset in (2, 3)),
    *(99.99, 999.9, 999.99, 9999.9, 9999.99),
]
SENTINEL_CODES = np.outer([1.0, -1.0], [9, 99, *_LONG_CODES]).ravel()
"""The numbers that statistical packages and registries use for 'unknown' or 'not measured'."""
_SENTINEL_SET = frozenset(SENTINEL_CODES.tolist())
_TAIL_SIZE = 50
"""The number of values from which the tail index is estimated."""
_FALSE_POSITIVE_RATE = 3e-5
"""For one column with a Pareto tail; lighter tails have a far lower rate."""
_ERROR_RATIO, _WARNING_RATIO = 6, 4
_GROUP_RATIO = 50
"""The ratio needed by over 1% of the rows, or in a discrete column: either may be a real mode."""
_MIN_SPIKE_RATIO = 6


def check_outliers(name: str, expressions: Sequence[Expression], table: Table) -> None:
    """Raise on sentinel codes and gross errors, and warn of lesser outliers.

    Args:
        name: A numeric column.
        expressions: The terms and outcomes that read it. A value that all of them recode or
            bound, as `pmin(x, 10)` does, is accepted.
        table: The rows in which the column is used.
    """
    values = as_numbers(table.get_column(name), name, table)
    ordered = _sort_finite(values)
    if len(ordered) < 10 or ordered[0] == ordered[-1]:
        return
    remedy = (
        "Correct those values, or leave them empty (read_csv's na_values=) and pass missing= for "
        f"a covariate or dropout= for an outcome. If they are real, pass verified=[{name!r}]."
    )
    if codes := _find_sentinel_codes(ordered):
        is_code = np.isin(values, codes)
        if not all(_is_recoded(expression, is_code, table) for expression in expressions):
            raise DTRError(
                f"{_describe_values(name, values, is_code, table)}, like a code for a missing "
                f"value. {remedy}"
            )
        ordered = ordered[~np.isin(ordered, codes)]
        values = np.where(is_code, np.nan, values)
    is_outlier, is_error = _find_outliers(values, ordered)
    if is_outlier is not None:
        results = [_evaluate_argument(expression, table) for expression in expressions]
        verdicts = [_find_outliers(result, _sort_finite(result)) for result in results]
        if all(mask is None for mask, _ in verdicts):
            return
        if is_error and any(is_confirmed for _, is_confirmed in verdicts):
            raise DTRError(
                f"{_describe_values(name, values, is_outlier, table)}, like a data-entry or unit "
                f"error that would dominate the fit. {remedy}"
            )
    elif 0 < 10 * ordered[0] < ordered[len(ordered) // 100 + 1]:
        # A value near 0 in a column that is bounded away from 0 is an outlier on the log scale.
        is_outlier, _ = _find_outliers(np.log(values), np.log(ordered), min_ratio=3)
    if is_outlier is not None:
        table.notes.add(
            f"{name!r} has {format_count(is_outlier.sum(), 'extreme value')}, used as recorded.",
            warn=True,
            detail=f"{_describe_values(name, values, is_outlier, table)}. {remedy}",
        )


def learn_ranges(values: FloatArray) -> tuple[tuple[float, float], tuple[float, float]] | None:
    """Return the typical and the plausible range of later `values`; None if they are constant.

    Both contain all of `values`. Their half-widths are powers of 2, and their centre a multiple of
    one, so they disclose no patient's value.
    """
    ordered = _sort_finite(values)
    if len(ordered) < 10 or not 0 < ordered[-1] - ordered[0] < 1e60:
        return None
    median = ordered[len(ordered) // 2]
    distances = _sort_distances(ordered)
    radius = 2.0 ** np.ceil(np.log2(distances[0]))
    center = float(np.round(median / radius * 4) * radius / 4)
    tail_index = min(_estimate_tail_index(distances), 3)
    typical, plausible = (
        float(radius * 2 ** max(min_exponent, round(multiple * tail_index)))
        for min_exponent, multiple in ((1, 3), (3, 15))
    )
    # Negative codes are atypical of a column without negative values.
    lower = max(center - typical, -50.0 if ordered[0] >= 0 else -np.inf)
    return (lower, center + typical), (center - plausible, center + plausible)


def _sort_finite(values: FloatArray) -> FloatArray:
    ordered = np.sort(values)
    return ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]


def _sort_distances(ordered: FloatArray, count: int = _TAIL_SIZE + 1) -> FloatArray:
    """Return the `count` largest positive distances of `ordered` from its median, descending."""
    ends = ordered if len(ordered) <= 2 * count else np.append(ordered[:count], ordered[-count:])
    distances = np.sort(np.abs(ends - ordered[len(ordered) // 2]))[::-1][:count]
    return distances[distances > 0]


def _estimate_tail_index(distances: FloatArray) -> float:
    """Return Hill's estimate from descending `distances`, with a floor for tied values."""
    logs = np.log(distances[: _TAIL_SIZE + 1])
    return max(float(logs[:-1].sum() / (len(logs) - 1) - logs[-1]), 0.1) if len(logs) > 1 else 1.0


def _find_outliers(
    values: FloatArray, ordered: FloatArray, min_ratio: float = _WARNING_RATIO
) -> tuple[BoolArray | None, bool]:
    """Return the mask of `values` beyond a gap (None if there is none), and if they are errors."""
    count = len(ordered)
    if count < 10:
        return None, False
    median, max_count = ordered[count // 2], count // 5
    extent = max(ordered[-1] - median, median - ordered[0])
    if extent <= min_ratio * min(ordered[-max_count] - median, median - ordered[max_count]):
        return None, False
    distances = _sort_distances(ordered, max_count + _TAIL_SIZE + 1)
    ratios = (distances[:-1] / distances[1:])[:max_count]
    result: tuple[BoolArray | None, bool] = None, False
    for outlier_count in np.flatnonzero(ratios > min_ratio)[::-1] + 1:
        ratio = ratios[outlier_count - 1]
        tail = distances[outlier_count:][: min(_TAIL_SIZE, count // 2) + 1]
        is_discrete = np.count_nonzero(np.diff(ordered)) < 10 + min(int(outlier_count), 10)
        is_group = is_discrete or outlier_count > max(3, count // 100)
        if len(tail) < 5 or (is_group and ratio < _GROUP_RATIO):
            continue
        statistic = min(outlier_count, 2) * np.log(ratio) / _estimate_tail_index(tail)
        p_value = (1 + statistic / (len(tail) - 1)) ** (1 - len(tail))
        mask = np.abs(values - median) > tail[0]
        if ratio > _ERROR_RATIO and p_value < _FALSE_POSITIVE_RATE:
            return mask, True
        if p_value < 0.05:
            result = mask, False
    return result


def _find_sentinel_codes(ordered: FloatArray) -> list[float]:
    """Return the `SENTINEL_CODES` that are detached from the other `ordered` values, or spikes."""
    if ordered[-1] < 99 and ordered[0] > -99 and _SENTINEL_SET.isdisjoint(ordered[[0, -1]]):
        return []
    counts = ordered.searchsorted(SENTINEL_CODES, "right") - ordered.searchsorted(SENTINEL_CODES)
    if not counts.any():
        return []
    others = ordered[~np.isin(ordered, SENTINEL_CODES[counts > 0])]
    if len(others) < 5 or others[0] == others[-1]:
        return []
    median, distances = others[len(others) // 2], _sort_distances(others)
    distinct, tie_counts = np.unique(others, return_counts=True)
    codes = []
    for code, count in zip(SENTINEL_CODES[counts > 0], counts[counts > 0], strict=True):
        ratio = max(abs(code - median) / distances[0], 1)
        statistic = count * np.log(ratio) / _estimate_tail_index(distances)
        if abs(code) == 9:
            is_scale = (np.diff(distinct) == 1).all()
            is_code = is_scale and ratio >= 2.5 and statistic > 12
        else:
            is_code = (
                ratio > 2 and statistic > 7 if abs(code) < 100 else ratio > 1.5 and statistic > 2
            )
        is_code |= code < 0 <= others[0] and (count >= 3 or (code < -9 and ratio > 1.2))
        if abs(code) > 100 and len(distinct) > 20:
            position = distinct.searchsorted(code)
            neighbors = tie_counts[max(position - 10, 0) : position + 10]
            is_code |= count >= _MIN_SPIKE_RATIO * neighbors.mean()
        if is_code:
            codes.append(float(code))
    return codes


def _evaluate_argument(expression: Expression, table: Table) -> FloatArray:
    """Return the numbers that `expression` passes to the model; zeros if it is a factor."""
    node = expression.node.args[0] if expression.node.op in BASES else expression.node
    if node.op == "column":
        return Evaluator(table).evaluate_numbers(node)
    values = None if node.op == "C" else Evaluator(table).evaluate_values(node)
    return values if isinstance(values, np.ndarray) else np.zeros(table.row_count)


def _is_recoded(expression: Expression, is_code: BoolArray, table: Table) -> bool:
    """Return whether `expression` tests for the rows `is_code` and gives them ordinary values."""
    operators = {node.op for node in expression.node.iter_nodes()}
    if operators.isdisjoint(("ifelse", "==", "!=", "isin", "C", "interaction")):
        return False
    values = _evaluate_argument(expression, table)
    return not (np.abs(values[is_code]) > 1 + np.nanmax(np.abs(values[~is_code]), initial=0)).any()


def _describe_values(name: str, values: FloatArray, mask: BoolArray, table: Table) -> str:
    others = _sort_finite(values[~mask])
    return (
        f"{name!r} is {format_values(map(to_builtin, np.unique(values[mask])), 3)} for "
        f"{table.describe_rows(mask)}, while its other values lie between {others[0]:.6g} and "
        f"{others[-1]:.6g}"
    )
