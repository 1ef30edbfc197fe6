"""Polynomial and spline columns, from formulaic's transforms with fixed knots."""

import math
from typing import Any

import numpy as np
lazy from formulaic import transforms

from dtrstat.formula.limits import MAX_DEGREE, MAX_DF
from dtrstat.formula.syntax_tree import Node
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray

BASES = ("poly", "bs", "ns", "cr", "cc")
_TRIMMED_COUNT = 4
"""Values at each end that a spline's bounds ignore, so that a bound is not a patient's extreme."""


def learn_basis(node: Node, x: FloatArray) -> tuple[float, ...]:
    """Return the state of the basis `node` for the values `x`, of shape (n,) and not missing.

    The state is a spline's knots, bounds included, or a polynomial's recurrence coefficients.
    It gives fewer columns than requested if `x` has few distinct values.
    """
    distinct = np.unique(x)
    if len(distinct) < 2:
        return ()
    if node.op != "poly":
        return _learn_knots(node, x, distinct)
    degree = min(_get_degree(node), len(distinct) - 1)
    state: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        transforms.poly(x, degree, _state=state)
    alpha = [state["alpha"][k] for k in range(degree)]
    return tuple(map(float, alpha + [state["norms2"][k] for k in range(degree + 1)]))


def _learn_knots(node: Node, x: FloatArray, distinct: FloatArray) -> tuple[float, ...]:
    settings, explicit_knots = dict(node.value), get_explicit_knots(node)
    rank = min(_TRIMMED_COUNT, (len(x) - 1) // 10)
    low, high = np.partition(x, [rank, -rank - 1])[[rank, -rank - 1]].tolist()
    low, high = min([low, *explicit_knots]), max([high, *explicit_knots])
    margin = (high - low) / 100
    low, high = low - margin * (low in explicit_knots), high + margin * (high in explicit_knots)
    if low == high:
        return ()
    bounds = (
        settings.get("lower_bound", _round_knot(low, high - low, math.floor)),
        settings.get("upper_bound", _round_knot(high, high - low, math.ceil)),
    )
    if not all(isinstance(bound, float) for bound in bounds) or bounds[0] >= bounds[1]:
        raise DTRError(f"the bounds of {node.op}() must be two numbers, the lower one first.")
    if "knots" in settings:
        return tuple(sorted({*bounds, *(k for k in explicit_knots if bounds[0] < k < bounds[1])}))
    min_df = {"bs": _get_degree(node), "ns": 1, "cr": 2, "cc": 1}[node.op]
    min_df -= settings.get("constraints") == "center"
    df = _get_integer(node, "df", min_df if node.op == "bs" else 3, max(min_df, 1), MAX_DF)
    knot_count = min(df - min_df, len(distinct) - 1 - (min_df if node.op == "bs" else 1))
    sample = x if node.op == "bs" else distinct
    sample = sample[(sample >= bounds[0]) & (sample <= bounds[1])]
    probabilities = np.linspace(0, 1, max(knot_count, 0) + 2)[1:-1]
    knots = np.unique([*bounds, *(np.quantile(sample, probabilities) if len(sample) else [])])
    spacings = np.minimum(np.diff(knots)[:-1], np.diff(knots)[1:])
    return (
        bounds[0],
        *map(_round_knot, knots[1:-1].tolist(), spacings.tolist(), strict=True),
        bounds[1],
    )


def _round_knot(knot: float, spacing: float, round_integer: Any = round) -> float:
    """Round `knot` to a multiple of the largest power of ten that is at most `spacing` / 10."""
    decimals = min(1 - math.floor(math.log10(spacing)), 300)
    return float(f"{round_integer(round(knot * 10.0**decimals, 6))}e{-decimals}")


def get_explicit_knots(node: Node) -> tuple[float, ...]:
    """Return the interior knots that the call `node` names, if any."""
    value = dict(node.value).get("knots", ())
    knots = value if isinstance(value, tuple) else (value,)
    if len(knots) > MAX_DF or not all(isinstance(k, float) and math.isfinite(k) for k in knots):
        raise DTRError(f"the knots of {node.op}() must be a list of at most {MAX_DF} numbers.")
    return knots


def count_basis_columns(node: Node, state: tuple[float, ...]) -> int:
    """Return the number of columns of the basis `node` with this `state`."""
    if not state or node.op == "poly":
        return len(state) // 2
    return len(state) - 2 + (_get_degree(node) if node.op == "bs" else node.op != "cc")


def expand_basis(node: Node, state: tuple[float, ...], x: FloatArray) -> FloatArray:
    """Return the (n, columns) basis at `x`, which is not missing; it does not span the constant."""
    width = count_basis_columns(node, state)
    if not width or not len(x):
        return np.empty((len(x), width))
    if node.op == "poly":
        alpha, norms = dict(enumerate(state[:width])), dict(enumerate(state[width:]))
        is_raw, recurrence = bool(dict(node.value).get("raw")), {"alpha": alpha, "norms2": norms}
        with np.errstate(all="ignore"):
            return np.asarray(transforms.poly(x, width, raw=is_raw, _state=recurrence))
    knots = {"knots": list(state[1:-1]), "lower_bound": state[0], "upper_bound": state[-1]}
    if node.op == "bs":
        parts = transforms.basis_spline(x, degree=_get_degree(node), extrapolation="clip", **knots)
    elif node.op == "cc":
        parts = transforms.cyclic_cubic_spline(x, **knots)
    else:
        parts = transforms.natural_cubic_spline(x, **knots)
    return np.column_stack([parts[k] for k in sorted(parts)[-width:]])


def _get_degree(node: Node) -> int:
    return _get_integer(node, "degree", 1 if node.op == "poly" else 3, 1, MAX_DEGREE)


def _get_integer(node: Node, setting: str, default: int, minimum: int, maximum: int) -> int:
    value = dict(node.value).get(setting, default)
    if value not in range(minimum, maximum + 1):
        raise DTRError(
            f"{setting} of {node.op}({node.column_names[0]}) must be a whole number from "
            f"{minimum} to {maximum}, not {value!r}."
        )
    return int(value)
