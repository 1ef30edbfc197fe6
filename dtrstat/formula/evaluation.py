"""The evaluation of a syntax tree on a table, with R's propagation of missing values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from dtrstat.formula.column_source import ColumnSource
from dtrstat.formula.factors import cross_factors, cut_numbers
from dtrstat.formula.functions import ELEMENTWISE
from dtrstat.formula.labels import (
    Label,
    Labels,
    Values,
    as_labels,
    find_level_indices,
    format_values,
    is_missing,
    normalize_label,
    to_builtin,
)
from dtrstat.formula.numeric_parsing import as_numbers
from dtrstat.formula.syntax_tree import Node
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray

_INEQUALITIES = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power},
    **{"%": np.mod, "//": np.floor_divide, "negate": lambda x: 0 - x},
    **{name: function for name, (_, function) in ELEMENTWISE.items()},
}
_TRUTH_VALUES: dict[str | float, float] = {1: 1, "yes": 1, "y": 1, 0: 0, "no": 0, "n": 0}
"""The value of each normalised label that a boolean column may hold."""


@dataclass
class Evaluator:
    """Evaluates syntax trees on one table; every result has shape (n,).

    Attributes:
        source: The table.
        scalings: The centre and scale of each `center` or `scale` call; learned if absent.
    """

    source: ColumnSource
    scalings: dict[Node, tuple[float, float]] = field(default_factory=dict)

    def evaluate_values(self, node: Node) -> Values:
        """Return `node` as numbers or labels; true and false are 1 and 0."""
        if node.op == "column":
            return self.source.get_column(node.value)
        with np.errstate(all="ignore"):
            return self._evaluate_operation(node)

    def evaluate_numbers(self, node: Node) -> FloatArray:
        """Return `node`, which must be numeric."""
        name = ", ".join(node.column_names) or str(node.value)
        return as_numbers(self.evaluate_values(node), name, self.source)

    def evaluate_truth(self, node: Node) -> FloatArray:
        """Return `node` as 1, 0, or NaN where it is unknown."""
        values = self.evaluate_values(node)
        if isinstance(values, Labels):
            by_level = [_TRUTH_VALUES.get(normalize_label(level), -1) for level in values.levels]
            truth: FloatArray = np.array([*by_level, np.nan])[values.codes]
        else:
            truth = values
        if (is_invalid := (truth != 0) & (truth != 1) & ~np.isnan(truth)).any():
            example = as_labels(values[np.flatnonzero(is_invalid)[:1]]).get_observed_levels()[0]
            raise DTRError(
                f"{', '.join(node.column_names) or node.value!r} is neither true nor false (1 or "
                f"0) for {self.source.describe_rows(is_invalid)}. Compare it with a value, as in "
                f"x == {example!r}."
            )
        return truth

    def _evaluate_operation(self, node: Node) -> Values:
        op, args = node.op, node.args
        match op:
            case "constant" if isinstance(node.value, str):
                return Labels(np.zeros(self.source.row_count, int), (node.value,))
            case "constant":
                return np.full(self.source.row_count, float(node.value))
            case "I":
                return self.evaluate_values(args[0])
            case "isna" | "notna" if args[0].op == "column":
                return (self.source.find_missing(args[0].value) == (op == "isna")).astype(float)
            case "isna" | "notna":
                return (is_missing(self.evaluate_values(args[0])) == (op == "isna")).astype(float)
            case "not":
                return 1 - self.evaluate_truth(args[0])
            case "and" | "or":
                # Three-valued logic: one false decides an "and", and one true decides an "or".
                decisive, parts = float(op == "or"), [self.evaluate_truth(arg) for arg in args]
                is_decided = reduce(np.logical_or, (part == decisive for part in parts))
                return np.where(is_decided, decisive, reduce(np.minimum, parts))
            case "isin":
                values = self.evaluate_values(args[0])
                is_member = _find_members(values, node.value).astype(float)
                return (
                    _propagate_missing(is_member, values) if self.source.is_format1 else is_member
                )
            case "==" | "!=":
                is_equal = self._evaluate_equality(*args)
                return is_equal if op == "==" else 1 - is_equal
            case "<" | "<=" | ">" | ">=":
                operands = self._evaluate_ranks(args) or list(map(self.evaluate_numbers, args))
                return _propagate_missing(_INEQUALITIES[op](*operands), *operands)
            case "ifelse":
                return self._evaluate_ifelse(*args)
            case "center" | "scale":
                return self._evaluate_scaling(node)
            case "interaction":
                return cross_factors([as_labels(self.evaluate_values(arg)) for arg in args])
            case "cut":
                return cut_numbers(self.evaluate_numbers(args[0]), dict(node.value))
            case "round" if node.value:
                return np.round(self.evaluate_numbers(args[0]), int(node.value[0][1]))
            case "log" if node.value:
                base, numbers = node.value[0][1], self.evaluate_numbers(args[0])
                return np.log10(numbers) if base == 10 else np.log2(numbers) / np.log2(base)
        operands = list(map(self.evaluate_numbers, args))
        return _propagate_missing(_OPERATORS[op](*operands), *operands)

    def _evaluate_equality(self, left: Node, right: Node) -> FloatArray:
        for variable, constant in ((left, right), (right, left)):
            if constant.op == "constant":
                values = self.evaluate_values(variable)
                return _propagate_missing(_find_members(values, (constant.value,)), values)
        a, b = self.evaluate_values(left), self.evaluate_values(right)
        if isinstance(a, Labels) or isinstance(b, Labels):
            a, b = as_labels(a), as_labels(b)
            return _propagate_missing(a.encode_with_levels(b.levels) == b.codes, a, b)
        return _propagate_missing(a == b, a, b)

    def _evaluate_ranks(self, args: tuple[Node, ...]) -> list[FloatArray] | None:
        """Return `args` as indices in the levels of an ordered operand; None to compare numbers."""
        operands = list(map(self.evaluate_values, args))
        ordered = next((x for x in operands if isinstance(x, Labels) and x.is_ordered), None)
        if ordered is None:
            return None
        ranks = [as_labels(operand).encode_with_levels(ordered.levels) for operand in operands]
        has_level_ranks = all(
            arg.op == "constant" or isinstance(operand, Labels)
            for arg, operand in zip(args, operands, strict=True)
        )
        if has_level_ranks and not any((rank == -2).any() for rank in ranks):
            return [np.where(rank < 0, np.nan, rank) for rank in ranks]
        if not any(isinstance(normalize_label(level), str) for level in ordered.levels):
            return None
        raise DTRError(
            f"{' and '.join(repr(arg.value) for arg in args)} cannot be compared. Compare an "
            f"ordered category with one of its levels: {format_values(ordered.levels, 12)}."
        )

    def _evaluate_ifelse(self, test: Node, yes: Node, no: Node) -> Values:
        truth, a, b = self.evaluate_truth(test), self.evaluate_values(yes), self.evaluate_values(no)
        if not isinstance(a, Labels) and not isinstance(b, Labels):
            return _propagate_missing(np.where(truth == 1, a, b), truth)
        a, b = as_labels(a), as_labels(b)
        levels = tuple(sorted({to_builtin(level) for level in (*a.levels, *b.levels)}, key=str))
        codes = np.where(truth == 1, a.encode_with_levels(levels), b.encode_with_levels(levels))
        codes[np.isnan(truth)] = -1
        return Labels(codes, levels, is_format1=self.source.is_format1)

    def _evaluate_scaling(self, node: Node) -> FloatArray:
        values = self.evaluate_numbers(node.args[0])
        if node not in self.scalings:
            finite = values[np.isfinite(values)]
            std = finite.std(ddof=1) if node.op == "scale" and len(finite) > 1 else 1.0
            self.scalings[node] = (float(finite.mean()) if len(finite) else 0.0, float(std) or 1.0)
        center, scale = self.scalings[node]
        return (values - center) / scale


def _find_members(values: Values, labels: tuple[Label, ...]) -> BoolArray:
    """Return where `values` is one of `labels`; false where it is missing."""
    if not isinstance(values, Labels):
        return np.isin(values, [x for x in map(normalize_label, labels) if isinstance(x, float)])
    indices = find_level_indices(labels, values.levels, is_format1=values.is_format1)
    # A number equals every spelling of it, such as "1" and "1.0".
    if numbers := {label for label in labels if not isinstance(label, str)}:
        indices += [i for i, level in enumerate(values.levels) if normalize_label(level) in numbers]
    return np.isin(values.codes, indices)


def _propagate_missing(result: Any, *operands: Values) -> FloatArray:
    """Return `result` as floats, with NaN wherever one of `operands` is missing."""
    return np.where(reduce(np.logical_or, map(is_missing, operands)), np.nan, result)
