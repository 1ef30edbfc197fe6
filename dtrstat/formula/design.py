"""Design matrices whose coding is learned once and then applied to any table.

formulaic's `ModelSpec` is not used: it calls `eval`, and codes an unseen level as the reference.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtrstat.formula.coding import ColumnSpec, code_terms
from dtrstat.formula.column_source import ColumnSource
from dtrstat.formula.expression import Expression, make_column_expression
from dtrstat.formula.labels import Values
from dtrstat.formula.limits import MAX_INDICATOR_LEVELS
from dtrstat.formula.numeric_parsing import is_extreme
from dtrstat.formula.parsing import Term
from dtrstat.formula.size import DesignSize
from dtrstat.formula.syntax_tree import Node
from dtrstat.formula.variable import Variable, learn_variable
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

MissingValueHandler = Callable[[Variable, BoolArray], None]
"""Called with a variable and its missing mask; raises if missing values are not allowed."""


@dataclass(frozen=True)
class Design:
    """The variables, and the product of their parts that makes each column."""

    variables: tuple[Variable, ...]
    column_specs: tuple[ColumnSpec, ...]

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """Each column's name."""
        specs = self.column_specs
        return tuple(":".join(self.variables[v].part_names[k] for v, k in spec) for spec in specs)

    @cached_property
    def column_terms(self) -> tuple[str, ...]:
        """Each column's term."""
        specs = self.column_specs
        return tuple(":".join(self.variables[v].display_name for v, _ in spec) for spec in specs)

    @cached_property
    def ordinary_column_count(self) -> int:
        """The number of leading columns that belong to no large factor."""
        return sum(not self.variables[spec[0][0]].is_large_factor for spec in self.column_specs)

    def measure_size(self, row_count: int) -> DesignSize:
        """Return the size of the matrix for `row_count` patients, without any level scores."""
        names = {name for variable in self.variables for name in variable.expression.column_names}
        return DesignSize(row_count, self.ordinary_column_count, len(names))

    def get_first_variable(self, column: int) -> Variable:
        """Return the first variable of the product that is the design `column`."""
        return self.variables[self.column_specs[column][0][0]]

    def get_source_columns(self, columns: Iterable[int]) -> list[str]:
        """Return the names of the data columns that the design `columns` read."""
        variables = (self.variables[v] for j in columns for v, _ in self.column_specs[j])
        return list(dict.fromkeys(name for v in variables for name in v.expression.column_names))

    def build_matrix(
        self, source: ColumnSource, columns: Iterable[int], on_missing: MissingValueHandler
    ) -> FloatArray:
        """Return the (n, len(columns)) matrix of `source`, with NaN where a value is missing."""
        columns, values = list(columns), {}
        for v in dict.fromkeys(v for j in columns for v, _ in self.column_specs[j]):
            values[v], missing_mask = self.variables[v].read_values(source)
            if missing_mask is not None:
                on_missing(self.variables[v], missing_mask)
        return _multiply_parts(self, values, columns, source)


def learn_design(
    models: Sequence[Sequence[Term]],
    source: ColumnSource,
    on_missing: MissingValueHandler,
    treatments: Collection[str] = (),
    doses: Collection[str] = (),
) -> tuple[Design, FloatArray, list[IntArray]]:
    """Return one design for several models, its (n, p) matrix, and each model's column indices.

    A factor with over `MAX_INDICATOR_LEVELS` levels is a large factor, unless it is multiplied by
    another covariate. It has one column of level codes, after all other columns, and its products
    with `treatments` and `doses` are left out.

    Args:
        models: Each model's terms. A model is coded by itself, and gets an indicator for every
            data column that leaves one of its numeric variables missing.
        source: The training rows.
        on_missing: Called for each variable that has missing values.
        treatments: Columns that are factors unless they hold two numbers.
        doses: The treatment columns that are always numbers.
    """
    treatment_parts = {make_column_expression(name).node for name in (*treatments, *doses)}
    crossed = {
        part
        for model in models
        for term in model
        if len(term) > 1 and sum(part.node not in treatment_parts for part in term) > 1
        for part in term
    }
    variables: list[Variable] = []
    values: dict[int, Values] = {}
    variable_indices: dict[Expression, int] = {}
    indicators: dict[int, list[int]] = {}

    def add_variable(expression: Expression) -> int:
        if expression in variable_indices:
            return variable_indices[expression]
        index = variable_indices[expression] = len(variables)
        is_treatment = expression.node.op == "column" and expression.node.value in treatments
        variable, values[index], missing_mask = learn_variable(expression, source, is_treatment)
        if len(variable.level_labels) > MAX_INDICATOR_LEVELS and expression not in crossed:
            variable = replace(variable, kind="large_factor")
        variables.append(variable)
        if missing_mask is not None:
            on_missing(variable, missing_mask)
            if variable.kind in ("number", "basis"):
                indicators[index] = [
                    add_variable(_make_missing_indicator(name))
                    for name in expression.column_names
                    if source.find_missing(name)[missing_mask].any()
                ]
        return index

    def has_large_factor(indices: Iterable[int]) -> bool:
        return any(variables[v].is_large_factor for v in indices)

    term_orders: dict[frozenset[int], tuple[int, ...]] = {}
    model_specs = []
    for model in models:
        terms = [tuple(map(add_variable, term)) for term in model]
        terms = [term for term in terms if len(term) == 1 or not has_large_factor(term)]
        terms = [term_orders.setdefault(frozenset(term), term) for term in terms]
        terms += [(i,) for term in terms for v in term for i in indicators.get(v, ())]
        model_specs.append(code_terms(terms, variables))
    distinct_specs = dict.fromkeys(spec for specs in model_specs for spec in specs)
    ordered_specs = sorted(distinct_specs, key=lambda spec: variables[spec[0][0]].is_large_factor)
    column_indices = {spec: index for index, spec in enumerate(ordered_specs)}
    model_columns = [np.array([column_indices[s] for s in specs], int) for specs in model_specs]
    design = Design(tuple(variables), tuple(column_indices))
    design.measure_size(source.row_count).check_design()
    return (
        design,
        _multiply_parts(design, values, range(len(column_indices)), source),
        model_columns,
    )


def _make_missing_indicator(name: str) -> Expression:
    column = make_column_expression(name)
    return Expression(Node("isna", (column.node,)), f"missing({column.text})")


def _multiply_parts(
    design: Design, values: dict[int, Values], columns: Sequence[int], source: ColumnSource
) -> FloatArray:
    parts = {v: design.variables[v].expand_columns(values[v], source) for v in values}
    matrix = np.empty((source.row_count, len(columns)), order="F")
    for target, column in zip(matrix.T, columns, strict=True):
        (first, part), *others = design.column_specs[column]
        target[:] = parts[first][part]
        if not others and design.variables[first].kind != "basis":
            continue
        with np.errstate(all="ignore"):
            for v, k in others:
                target *= parts[v][k]
        if (has_overflow := is_extreme(target)).any():
            raise DTRError(
                f"{design.column_names[column]!r} overflows for "
                f"{source.describe_rows(has_overflow)}. Rescale its columns."
            )
    return matrix
