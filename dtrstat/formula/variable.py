"""One variable of a formula, with the levels or knots learned from the training data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from dtrstat.formula.bases import BASES, count_basis_columns, expand_basis, learn_basis
from dtrstat.formula.column_source import ColumnSource
from dtrstat.formula.evaluation import Evaluator
from dtrstat.formula.expression import Expression
from dtrstat.formula.functions import SCALINGS, TERM_FUNCTIONS
from dtrstat.formula.labels import (
    Label,
    Labels,
    Values,
    as_labels,
    find_level_indices,
    format_values,
    is_missing,
    to_builtin,
)
from dtrstat.formula.limits import MAX_LEVELS, MAX_SIZE
from dtrstat.formula.numeric_parsing import (
    as_numbers,
    is_extreme,
    is_measurement,
    is_within_limits,
    refuse_ambiguous_numbers,
)
from dtrstat.formula.rare_levels import RARE_LEVEL, is_rare_level, split_rare_levels
from dtrstat.formula.syntax_tree import Node
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Variable:
    """A number, a factor, a large factor or a basis; each of its parts can be a column of a design.

    Attributes:
        expression: What is evaluated on the data.
        kind: How the values become columns. Every part of a large factor holds its level codes.
        levels: A factor's levels, reference first, or the two values of a numeric treatment.
        missing_level: Set if training values were missing; in a factor, the name of their level.
        state: A basis's knots or recurrence coefficients.
        scalings: The centre and scale of each node of `find_scaling_nodes`.
        rare_digests: Digests of the levels that one patient had, which share the level `(rare)`.
        saved_name: The name in a format 1 file, if loading rewrote `expression`.
        score_labels: The parts of a large factor, after the first, that a fit turns into scores.
    """

    expression: Expression
    kind: Literal["number", "factor", "large_factor", "basis"]
    levels: tuple[Label, ...] = ()
    missing_level: str | None = None
    state: tuple[float, ...] = ()
    scalings: tuple[tuple[float, float], ...] = ()
    rare_digests: tuple[int, ...] = ()
    saved_name: str | None = None
    score_labels: tuple[str, ...] = ()

    @property
    def display_name(self) -> str:
        """The name in column names and messages."""
        return self.saved_name or self.expression.display_name

    @property
    def is_large_factor(self) -> bool:
        """Whether it is a factor that is held as level codes instead of as indicators."""
        return self.kind == "large_factor"

    @cached_property
    def part_labels(self) -> tuple[Label, ...]:
        """A factor's `level_labels`, a large factor's scores, or a basis's column numbers."""
        if self.kind == "basis":
            return tuple(range(1, count_basis_columns(self.expression.node, self.state) + 1))
        return ("level code", *self.score_labels) if self.is_large_factor else self.level_labels

    @cached_property
    def level_labels(self) -> tuple[Label, ...]:
        """A factor's levels, including the pooled and missing ones."""
        rare_level = self.rare_digests and _make_unique_name(RARE_LEVEL, self.levels)
        return (*self.levels, *(name for name in (rare_level, self.missing_level) if name))

    @cached_property
    def part_names(self) -> tuple[str, ...]:
        """Each part's name."""
        if self.kind == "number":
            return (self.display_name,)
        return tuple(f"{self.display_name}[{label}]" for label in self.part_labels)

    def read_values(self, source: ColumnSource) -> tuple[Values, BoolArray | None]:
        """Return its values in `source`, and their missing mask (None if none is missing)."""
        node = self.expression.node
        scalings = dict(zip(find_scaling_nodes(node), self.scalings, strict=True))
        evaluator = Evaluator(source, scalings)
        if self.kind in ("factor", "large_factor"):
            values: Values = as_labels(evaluator.evaluate_values(_get_argument(node)))
        else:
            values = evaluator.evaluate_numbers(_get_argument(node))
            if self.levels:
                self._encode_levels(as_labels(values), source)
        return values, _find_missing(self.expression, values, source)

    def expand_columns(self, values: Values, source: ColumnSource) -> list[FloatArray] | Indicators:
        """Return one (n,) column for each part, given its `values` in `source`."""
        if isinstance(values, Labels):
            codes = self._encode_levels(values, source)
            missing_code = len(self.level_labels) - 1.0 if self.missing_level else np.nan
            numbers = np.where(codes < 0, missing_code, codes)
            return [numbers] * len(self.part_names) if self.is_large_factor else Indicators(numbers)
        if self.kind == "number":
            return [values]
        observed = ~np.isnan(values)
        columns = np.full((len(self.part_names), len(values)), np.nan)
        columns[:, observed] = expand_basis(self.expression.node, self.state, values[observed]).T
        return list(columns)

    def _encode_levels(self, values: Labels, source: ColumnSource) -> IntArray:
        indices = find_level_indices(values.levels, self.levels, is_format1=source.is_format1)
        salt = self.expression.column_names[0]
        for position, label in enumerate(values.levels):
            if indices[position] < 0 and is_rare_level(label, self.rare_digests, salt):
                indices[position] = len(self.levels)
        codes = np.array([*indices, -1])[values.codes]
        if (is_unseen := codes == -2).any():
            unseen = values[np.flatnonzero(is_unseen)].get_observed_levels()
            raise DTRError(
                f"{self.display_name!r} is {format_values(unseen)} for "
                f"{source.describe_rows(is_unseen)}, which the training data never had at this "
                f"stage. Recode it as one of {format_values(self.levels, 12)}."
            )
        return codes


@dataclass(frozen=True)
class Indicators:
    """A factor's 0/1 columns, computed one at a time from `codes`, which is NaN where missing."""

    codes: FloatArray

    def __getitem__(self, level: int) -> FloatArray:
        return (self.codes == level) + 0 * self.codes


def learn_variable(
    expression: Expression, source: ColumnSource, is_treatment: bool = False
) -> tuple[Variable, Values, BoolArray | None]:
    """Return the variable that `expression` defines in `source`, its values and its missing mask.

    With `is_treatment`, it is a factor unless it holds two numbers, and no level is pooled.
    """
    node, evaluator = expression.node, Evaluator(source)
    values = evaluator.evaluate_values(_get_argument(node))
    if node.op == "C" or (is_treatment and not _is_binary_number(values)):
        values = as_labels(values)
    elif isinstance(values, Labels) and (node.op in BASES or is_measurement(values)):
        if node.op == "column":
            refuse_ambiguous_numbers(values, node.value)
        values = as_numbers(values, expression.column_names[0], source)
    missing_mask = _find_missing(expression, values, source)
    scalings = tuple(evaluator.scalings[inner] for inner in find_scaling_nodes(node))
    missing_level = None if missing_mask is None else "(none)" if is_treatment else "(missing)"
    variable = Variable(expression, "number", missing_level=missing_level, scalings=scalings)
    if isinstance(values, Labels):
        variable = _learn_factor(variable, values, is_treatment)
    elif node.op in BASES:
        state = learn_basis(node, values[~np.isnan(values)])
        variable = replace(variable, kind="basis", state=state)
    elif is_treatment and values.min() < values.max():
        variable = replace(variable, levels=(to_builtin(values.min()), to_builtin(values.max())))
    if node.args and not np.isfinite([*variable.state, *np.ravel(scalings)]).all():
        raise DTRError(f"{expression.display_name!r} overflows. Rescale its columns.")
    return variable, values, missing_mask


def find_scaling_nodes(node: Node) -> list[Node]:
    """Return the calls under `node` that learn a centre and scale."""
    return [inner for inner in node.iter_nodes() if inner.op in SCALINGS] if node.args else []


def get_requested_levels(expression: Expression) -> tuple[tuple[Label, ...], tuple[Label, ...]]:
    """Return the reference level and the level order that `expression`, a call of `C`, names."""
    settings = dict(expression.node.value) if expression.node.op == "C" else {}
    values = (settings.get(name, ()) for name in ("reference", "levels"))
    reference, order = (value if isinstance(value, tuple) else (value,) for value in values)
    return reference, order


def _get_argument(node: Node) -> Node:
    return node.args[0] if node.op in TERM_FUNCTIONS else node


def _is_binary_number(values: Values) -> bool:
    if isinstance(values, Labels):
        return False
    return bool(((values == values.min()) | (values == values.max())).all())


def _make_unique_name(name: str, levels: tuple[Label, ...]) -> str:
    return f"({name})" if name in levels else name


def _find_missing(expression: Expression, values: Values, source: ColumnSource) -> BoolArray | None:
    """Return where `values` is missing because a column is; refuse any other non-finite value."""
    if not isinstance(values, Labels) and is_within_limits(values):
        return None
    missing_mask = is_missing(values)
    is_invalid = missing_mask.copy()
    for name in expression.column_names:
        is_invalid &= ~source.find_missing(name)
    if not isinstance(values, Labels):
        is_invalid |= is_extreme(values)
    if is_invalid.any():
        operations = " ".join(node.op for node in expression.node.iter_nodes())
        hint = "; for the log of a value that can be 0, use log1p" * ("log" in operations)
        hint += "; the breaks of cut() must cover every value" * ("cut" in operations)
        raise DTRError(
            f"{expression.display_name!r} is infinite, beyond {MAX_SIZE:g} or undefined for "
            f"{source.describe_rows(is_invalid)}. Correct those values or leave them empty{hint}."
        )
    return missing_mask if missing_mask.any() else None


def _learn_factor(variable: Variable, labels: Labels, is_treatment: bool) -> Variable:
    """Return `variable` as a factor of the observed levels of `labels`, reference first."""
    expression, observed = variable.expression, labels.get_observed_levels()
    if len(observed) > MAX_LEVELS:
        raise DTRError(
            f"{expression.display_name!r} has {len(observed):,} levels "
            f"({format_values(observed, 3)}); the limit is {MAX_LEVELS:,}. Leave it out, or merge "
            "its levels."
        )
    reference, order = get_requested_levels(expression)
    if base := expression.node.op == "C" and dict(expression.node.value).get("base"):
        if base not in range(1, len(labels.levels) + 1):
            raise DTRError(f"base in {expression.text} must be from 1 to {len(labels.levels)}.")
        reference = (order or labels.levels)[int(base) - 1 : int(base)]
    indices = dict.fromkeys(
        [*find_level_indices((*reference, *order), observed), *range(len(observed))]
    )
    levels = tuple(observed[index] for index in indices if index >= 0)
    if not is_treatment:
        common_levels, digests = split_rare_levels(labels, expression.column_names[0])
        levels = tuple(filter({*common_levels}.__contains__, levels))
        variable = replace(variable, rare_digests=digests)
    missing_level = variable.missing_level and _make_unique_name(variable.missing_level, levels)
    return replace(variable, kind="factor", levels=levels, missing_level=missing_level)
