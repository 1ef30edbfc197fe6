"""The types, levels and ranges that training found in each column, enforced on later tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from dtrstat.data.table import Table
from dtrstat.data.validation.outliers import SENTINEL_CODES, learn_ranges
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import (
    Label,
    Labels,
    as_labels,
    find_level_indices,
    format_values,
    is_missing,
    normalize_label,
    to_builtin,
)
from dtrstat.formula.numeric_parsing import as_numbers, resembles_numbers, spells_numbers
from dtrstat.formula.rare_levels import is_rare_level, split_rare_levels
from dtrstat.formula.syntax_tree import Node
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray

_EQUALITY_OPERATORS = frozenset({"==", "!=", "isin"})
_ORDER_OPERATORS = frozenset({"<", "<=", ">", ">="})
_MAX_RARE_LEVELS = 20
"""A column with more single-patient levels has an open vocabulary: new levels are expected."""
_MAX_CODES, _MIN_CODE_COUNT = 12, 5
"""Numbers that are tested for equality are codes if they are so few and each is so frequent."""
_CODINGS: tuple[set[str | float], ...] = (
    {"yes", "no"},
    {"y", "n"},
    {"t", "f"},
    {1.0, 0.0},
    {"male", "female"},
    {"m", "f"},
    {"died"},
    {"dead"},
    {"deceased"},
)
_SYNONYMS = (_CODINGS[:4], _CODINGS[4:6], _CODINGS[6:])
"""Groups of codings of one fact, for columns whose training levels are not all known."""


@dataclass(frozen=True)
class ColumnSchema:
    """What a later table may hold in one column. It holds no single patient's level or value.

    Attributes:
        kind: "number" for any numbers, "levels" for `levels` and the rare levels only, or "open"
            for any label but another coding of `levels`.
        rare_level_digests: Short digests of the levels that fewer than two patients had.
        is_ordered: `<` and `>` compare positions in `levels`.
        is_required: A membership test would read a missing value as false, and training had none.
        typical_range: A sentinel code outside it is an error.
        plausible_range: Any other number outside it gets a warning.
        presence_conditions: The value may be missing for a patient who fails the first of these
            whose columns the table has, because they skipped the column's stage.
    """

    name: str
    kind: Literal["number", "levels", "open"]
    levels: tuple[Label, ...] = ()
    rare_level_digests: tuple[int, ...] = ()
    is_ordered: bool = False
    is_required: bool = False
    typical_range: tuple[float, float] | None = None
    plausible_range: tuple[float, float] | None = None
    presence_conditions: tuple[Expression, ...] = ()

    def check_values(self, table: Table) -> None:
        """Raise if this column of `table` has a type, level or code that training never had."""
        values = table.get_column(self.name)
        if self.kind == "number":
            self._check_ranges(as_numbers(values, self.name, table), table)
            return
        labels = as_labels(values)
        indices = find_level_indices(labels.levels, self.levels, is_format1=table.is_format1)
        is_unseen = [
            index < 0 and not self._accepts_level(level, is_text=labels is values)
            for level, index in zip(labels.levels, indices, strict=True)
        ]
        if (mask := np.array([*is_unseen, False])[labels.codes]).any():
            unseen = labels[np.flatnonzero(mask)].get_observed_levels()
            raise DTRError(
                f"{self.name!r} is {format_values(unseen)} for {table.describe_rows(mask)}, which "
                f"the training data never had. Recode it as one of {format_values(self.levels, 12)}"
                f"{', or another label of that coding' * (self.kind == 'open')}."
            )

    @cached_property
    def _normalized_levels(self) -> set[str | float]:
        return set(map(normalize_label, self.levels))

    def _accepts_level(self, level: Label, is_text: bool) -> bool:
        if self.kind == "levels":
            return is_rare_level(level, self.rare_level_digests, self.name)
        key, known = normalize_label(level), self._normalized_levels
        if not is_text:
            return not known or any(isinstance(value, float) for value in known)
        for codings in _SYNONYMS:
            known_codings = [coding for coding in codings if coding & known]
            key_codings = [coding for coding in codings if key in coding]
            if known_codings and key_codings and not any(key in c for c in known_codings):
                return False
        return True

    def _check_ranges(self, values: FloatArray, table: Table) -> None:
        if self.typical_range is None or self.plausible_range is None:
            return
        is_atypical = (values < self.typical_range[0]) | (values > self.typical_range[1])
        if not is_atypical.any():
            return

        def describe_values(mask: BoolArray) -> str:
            examples = format_values(map(to_builtin, np.unique(values[mask])), 3)
            return f"{self.name!r} is {examples} for {table.describe_rows(mask)}"

        if (is_code := is_atypical & np.isin(values, SENTINEL_CODES) & (abs(values) > 9)).any():
            raise DTRError(
                f"{describe_values(is_code)}, far outside the training data and like a code for a "
                "missing value. Correct those values or leave them empty. If they are real, fit "
                f"the regime with verified=[{self.name!r}]."
            )
        is_implausible = (values < self.plausible_range[0]) | (values > self.plausible_range[1])
        if is_implausible.any():
            table.notes.add(
                f"{self.name!r} has values far outside the training data.",
                warn=True,
                detail=f"{describe_values(is_implausible)}. Check them and their unit.",
            )


@dataclass
class ColumnUsage:
    """How formulas and conditions read one column.

    Attributes:
        row_mask: The patients for whom it is read, as a mask or one flag for all.
        model_row_mask: The same for `expressions` alone.
        operators: The operators applied to it: "term" where it stands alone, "==" for a truth test.
        constants: The labels and numbers that it is tested against for equality.
        expressions: The terms and outcomes, but not the conditions, that read it.
    """

    row_mask: BoolArray | bool = False
    model_row_mask: BoolArray | bool = False
    operators: set[str] = field(default_factory=set)
    constants: dict[Label, None] = field(default_factory=dict)
    expressions: dict[Expression, None] = field(default_factory=dict)


def record_usage(
    usages: dict[str, ColumnUsage],
    expressions: Iterable[Expression],
    row_mask: BoolArray | bool = True,
    *,
    is_condition: bool = False,
) -> None:
    """Add to `usages` the columns whose values `expressions` read for the patients `row_mask`."""
    for expression in expressions:
        root = Node("and" if is_condition else "term", (expression.node,))
        for name, operator, constants in _iter_column_reads(root):
            usage = usages.setdefault(name, ColumnUsage())
            usage.row_mask = usage.row_mask | row_mask
            usage.operators.add(operator)
            usage.constants.update(dict.fromkeys(constants))
            if not is_condition:
                usage.expressions[expression] = None
                usage.model_row_mask = usage.model_row_mask | row_mask


def _iter_column_reads(root: Node) -> Iterator[tuple[str, str, Sequence[Label]]]:
    """Yield each column under `root` with its operator and the constants that it must equal."""
    for node in root.iter_nodes():
        for position, argument in enumerate(node.args):
            if argument.op != "column" or node.op in ("isna", "notna"):
                continue
            if node.op in _EQUALITY_OPERATORS:
                constants = [other.value for other in node.args if other.op == "constant"]
                labels = [*constants, *(node.value or ())]
                yield argument.value, node.op, [to_builtin(x) for x in labels if x is not None]
            else:
                is_test = node.op in ("and", "or", "not") or (node.op, position) == ("ifelse", 0)
                yield argument.value, "==" if is_test else node.op, ()


def learn_column_schema(
    name: str, usage: ColumnUsage, table: Table, is_verified: bool
) -> ColumnSchema:
    """Learn the schema of column `name` from `table`, the rows of `usage`.

    A column that `is_verified` gets no ranges.
    """
    values, operators = table.get_column(name), usage.operators
    is_required = "isin" in operators and not is_missing(values).any()
    is_tested = not operators.isdisjoint(_EQUALITY_OPERATORS)
    is_factor, is_ordered = not operators.isdisjoint(("C", "interaction")), False
    if isinstance(values, Labels):
        is_ordered = values.is_ordered and not operators.isdisjoint(_ORDER_OPERATORS)
        has_text_constant = any(isinstance(constant, str) for constant in usage.constants)
        is_factor |= values.declared and "term" in operators
        if not (is_ordered or has_text_constant or is_factor) and spells_numbers(values):
            values = as_numbers(values, name, table)
    if not isinstance(values, Labels):
        if codes := _find_codes(values, is_tested):
            if is_tested and len(codes) > 2:
                numbers = [x for x in usage.constants if not isinstance(x, str)]
                codes = sorted({*codes, *numbers})
            return ColumnSchema(name, "levels", tuple(codes), is_required=is_required)
        typical, plausible = (None, None)
        # A code that an expression tests for is expected, even if training had none.
        expects_code = not {*usage.constants}.isdisjoint(SENTINEL_CODES.tolist())
        if not (is_verified or is_factor or expects_code):
            typical, plausible = learn_ranges(values) or (None, None)
        kind: Literal["open", "number"] = "open" if is_factor and not is_tested else "number"
        return ColumnSchema(name, kind, (), (), False, is_required, typical, plausible)
    if is_ordered:
        return ColumnSchema(name, "levels", values.levels, is_ordered=True, is_required=is_required)
    levels, digests = split_rare_levels(values, name)
    constants = list(usage.constants)
    indices = find_level_indices(constants, values.levels)
    tested = (c if i < 0 else values.levels[i] for c, i in zip(constants, indices, strict=True))
    levels = tuple(dict.fromkeys([*levels, *tested]))
    is_measurement = (
        len(values.levels) > _MAX_CODES and not is_factor and resembles_numbers([*levels])
    )
    if len(digests) > _MAX_RARE_LEVELS or is_measurement:
        return ColumnSchema(name, "open", levels, is_required=is_required)
    return ColumnSchema(name, "levels", levels, digests, is_required=is_required)


def _find_codes(values: FloatArray, is_tested: bool) -> list[Label]:
    """Return the codes that `values` are drawn from; none if they are measurements."""
    sample = values[:: len(values) // 30 + 1]
    if (sample > np.floor(sample)).any():
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    codes = list(map(to_builtin, distinct[: _MAX_CODES + 1]))
    for coding in ([0, 1], [-1, 1], [1, 2]):
        if codes == coding or (is_tested and codes and {*codes} < {*coding}):
            return [*coding]
    is_coded = is_tested and 1 < len(codes) <= _MAX_CODES and counts.min() >= _MIN_CODE_COUNT
    return codes if is_coded else []


def read_with_schema(data: Any, schema: Iterable[ColumnSchema], is_format1: bool = False) -> Table:
    """Return `data` as a table in which each label is matched by itself to those of `schema`."""
    known_levels = {
        column.name: Labels(np.empty(0, int), column.levels, is_ordered=column.is_ordered)
        for column in schema
        if column.kind != "number" and (column.levels or not is_format1)
    }
    return replace(Table.from_data(data), known_levels=known_levels, is_format1=is_format1)


def check_columns(schema: Iterable[ColumnSchema], names: Iterable[str], table: Table) -> None:
    """Check the columns `names` of `table` against `schema`, which may lack some."""
    columns = {column.name: column for column in schema}
    for name in dict.fromkeys(names):
        if name in columns:
            columns[name].check_values(table)
