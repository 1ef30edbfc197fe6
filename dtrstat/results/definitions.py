"""Spell out the columns that depend on constants of the training data, for use by hand."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from dtrstat.data.level_scores import LevelTable
from dtrstat.formula.bases import count_basis_columns, expand_basis
from dtrstat.formula.design import Design
from dtrstat.formula.expression import parse_expression
from dtrstat.formula.functions import SCALINGS
from dtrstat.formula.syntax_tree import Node
from dtrstat.formula.tokens import tokenize_text
from dtrstat.formula.variable import Variable, find_scaling_nodes
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_number, format_weighted_sum, quote_list_item
from dtrstat.utils.typing import FloatArray

_RELATIVE_TOLERANCE = 1e-7
_POINTS_PER_INTERVAL = 24

type Monomial = tuple[float, int, bool]
"""(origin, power, is_truncated): (u - origin)^power, or max(u - origin, 0)^power if truncated."""


def list_definitions(
    design: Design, columns: Iterable[int], level_tables: Iterable[LevelTable] = ()
) -> tuple[str, ...]:
    """Return a formula for each `scale`, `center`, `poly` and spline in `columns` of `design`.

    A column that has one of `level_tables` is defined by listing the levels at each score.
    """
    columns = list(columns)
    lines = [line for t in level_tables if t.column in columns for line in define_scores(design, t)]
    for index in dict.fromkeys(v for j in columns for v, _ in design.column_specs[j]):
        variable = design.variables[index]
        calls = dict(_find_calls(variable.expression.text))
        nodes = find_scaling_nodes(variable.expression.node)
        for node, (center, scale) in zip(nodes, variable.scalings, strict=True):
            call, argument = calls[node]
            shifted = _format_shift(argument, float(f"{center:.10g}"))
            lines.append(f"{call} = {shifted}" + f" / {scale:.8g}" * (node.op == "scale"))
        if variable.kind == "basis" and variable.state:
            lines += _define_basis(variable, calls[variable.expression.node][1])
    return tuple(dict.fromkeys(lines))


def define_scores(
    design: Design,
    table: LevelTable,
    format_name: Callable[[str], str] = str,
    format_level: Callable[[object], str] = str,
) -> Iterator[str]:
    """Yield a line for each score of `table`; the commonest comes last, without its levels.

    `format_name` gives the text for the name of its column of `design`, `format_level` for a level.
    """
    name = format_name(design.column_names[table.column])
    labels = design.get_first_variable(table.column).level_labels
    scores, counts = np.unique(table.scores, return_counts=True)
    for score in np.delete(scores, counts.argmax()).tolist():
        levels = [format_level(labels[k]) for k in np.flatnonzero(table.scores == score)]
        yield f"{name} = {format_number(score)} for {', '.join(map(quote_list_item, levels))}"
    yield f"{name} = {format_number(float(scores[counts.argmax()]))} for every other level"


def _find_calls(text: str) -> Iterator[tuple[Node, tuple[str, str]]]:
    """Yield the node of each call in `text` that learns constants, its text and its argument's."""
    tokens = tokenize_text(text)
    stack: list[tuple[int, list[int]]] = []  # Each open call's offset and separator offsets.
    for previous, token in pairwise([tokens[0], *tokens]):
        if token.text in ("(", "[", "{"):
            stack.append(((previous if previous.kind == "name" else token).start, [token.start]))
        elif token.text in (",", "="):
            stack[-1][1].append(token.start)
        elif token.text in (")", "]", "}"):
            start, separators = stack.pop()
            node = _parse_node(call := text[start : token.start + 1])
            if node and node.args and (node.op in SCALINGS or not stack):
                pieces = (text[a + 1 : b].strip() for a, b in pairwise([*separators, token.start]))
                if argument := next((p for p in pieces if _parse_node(p) == node.args[0]), None):
                    is_atom = node.args[0].op in ("column", *SCALINGS)
                    yield node, (call, argument if is_atom else f"({argument})")


def _parse_node(text: str) -> Node | None:
    """Return the tree of `text`, or None if it is no expression of the data, as `df` = 4 is not."""
    try:
        return parse_expression(text).node
    except DTRError:
        return None


def _format_shift(name: str, origin: float) -> str:
    return f"({name} {'-' if origin > 0 else '+'} {format_number(abs(origin))})" if origin else name


def _define_basis(variable: Variable, argument: str) -> Iterator[str]:
    """Yield each part of `variable`, a basis of `argument`, as a piecewise polynomial."""
    node, state, name = variable.expression.node, variable.state, variable.display_name
    width, monomials = count_basis_columns(node, state), list[Monomial]()
    if node.op == "poly":
        is_raw = bool(dict(node.value).get("raw"))
        origin = 0.0 if is_raw else float(f"{state[0]:.6g}")
        radius = 1.0 if is_raw else 3 * np.sqrt(state[width + 1] / state[width])
        breaks, degree = [origin - radius, origin + radius], width
    else:
        origin, breaks = state[0], list(state)
        degree = width - len(state) + 2 if node.op == "bs" else 3
        low, high, period = map(format_number, (state[0], state[-1], state[-1] - state[0]))
        prefix, knots = f"{name} has knots {', '.join(map(format_number, state))}", state[1:-1]
        if node.op == "bs":
            yield f"{prefix}; below, u = min(max({argument}, {low}), {high})"
        elif node.op == "cc":
            yield f"{prefix}; below, u = {low} + {_format_shift(argument, origin)} mod {period}"
        else:  # A natural spline continues as a straight line beyond its first and last knots.
            yield f"{prefix}; below, u = {argument}"
            margin, knots = (state[-1] - state[0]) / 2, state
            breaks = [state[0] - margin, *state, state[-1] + margin]
        monomials, argument = [(knot, degree, True) for knot in knots], "u"
    max_power = degree if node.op in ("poly", "bs", "cc") else 1
    monomials = [*((origin, power, False) for power in range(max_power + 1)), *monomials]
    grid = np.concatenate([np.linspace(*ends, _POINTS_PER_INTERVAL) for ends in pairwise(breaks)])
    values = np.column_stack(
        [(grid - at).clip(0 if truncated else None) ** k for at, k, truncated in monomials]
    )
    labels = [_format_monomial(argument, monomial) for monomial in monomials]
    for part, target in zip(variable.part_names, expand_basis(node, state, grid).T, strict=True):
        yield f"{part} = {format_weighted_sum(_fit_coefficients(values, target), labels)}"


def _format_monomial(argument: str, monomial: Monomial) -> str:
    origin, power, is_truncated = monomial
    text = _format_shift(argument, origin)
    if is_truncated:
        text = f"max({text.strip('()')}, 0)"
    return "" if not power else text + f"^{power}" * (power > 1)


def _fit_coefficients(values: FloatArray, target: FloatArray) -> list[float]:
    """Return the shortest coefficients of `values`, shape (points, monomials), for `target`."""
    sizes, tolerance = np.abs(values).max(axis=0), _RELATIVE_TOLERANCE * np.abs(target).max()
    scaled = np.linalg.lstsq(values / sizes, target)[0]
    exact = np.where(np.abs(scaled) > tolerance / 10, scaled / sizes, 0)
    for digits in range(4, 18):
        rounded = [float(f"{coefficient:.{digits}g}") for coefficient in exact]
        if np.abs(values @ (rounded - exact)).max() <= tolerance:
            break
    return rounded
