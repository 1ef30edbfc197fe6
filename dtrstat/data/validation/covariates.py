"""Errors in training covariates and conditions that would otherwise pass silently."""

import re
from collections.abc import Container, Iterator
from difflib import get_close_matches

from dtrstat.data.spec import StageSpec
from dtrstat.data.table import Table
from dtrstat.formula.bases import BASES, get_explicit_knots
from dtrstat.formula.condition import find_unknown_labels
from dtrstat.formula.evaluation import Evaluator
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import (
    Labels,
    Values,
    as_labels,
    find_level_indices,
    find_near_duplicates,
    format_values,
    normalize_label,
)
from dtrstat.formula.numeric_parsing import is_measurement, resembles_numbers
from dtrstat.formula.tokens import format_excerpt
from dtrstat.formula.variable import get_requested_levels
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import FloatArray

IDENTIFIER_PATTERN = re.compile(
    r"(.*[\W_]|.*(stay|visit|admission|encounter|subj)|pt|study|row|p)?id|.*(?-i:[a-z]I)d"
    r"|(pat|patient|subj|subject|person|participant|record|case)[\W_]?(id|no|nr|num|number)?"
    r"|mrn|unnamed: 0",
    re.IGNORECASE,
)
_DATE_PATTERN = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?")
_MAX_UNCHECKED_LEVELS, _MAX_TEXT_LEVELS = 20, 50


def check_stage(stage: StageSpec, table: Table, verified: Container[str]) -> None:
    """Check the expressions of `stage` on all of `table`; `verified` columns are real factors."""
    parts = dict.fromkeys(part for term in stage.covariate_terms for part in term)
    for expression in (*parts, *filter(None, [stage.outcome])):
        if expression.node.op != "column":
            check_labels(expression, table)
    for condition in stage.stage_conditions:
        check_condition(condition, table, warn=True)
    for part in parts:
        if part.node.op == "C":
            _check_factor(
                part, as_labels(Evaluator(table).evaluate_values(part.node.args[0])), table
            )
        elif part.node.op in BASES:
            _check_knots(part, table)
        elif part.node.op == "column":
            values = table.get_column(part.node.value)
            if isinstance(values, Labels) and not is_measurement(values):
                _check_factor(part, values, table)
                if values.declared and part.node.value not in verified:
                    _check_categories(part, values, table)
            else:
                _check_identifier(part, values, table)


def check_labels(expression: Expression, table: Table) -> None:
    """Raise if `expression` tests for a label that never occurs in `table`."""
    for message, detail, _ in _iter_absent_labels(expression, table):
        raise DTRError(f"{message} {detail}")


def check_condition(condition: Expression, table: Table, *, warn: bool) -> None:
    """Raise if `condition` has a misspelt label; note any other absent one, and `warn` of it."""
    for message, detail, is_typo in _iter_absent_labels(condition, table):
        if is_typo:
            raise DTRError(f"{message} {detail}")
        table.notes.add(f"The condition {message}", warn=warn, detail=detail)


def _iter_absent_labels(expression: Expression, table: Table) -> Iterator[tuple[str, str, bool]]:
    """Yield for each tested label that never occurs a message, the levels, and if it is a typo."""
    for name, label, labels in find_unknown_labels(expression, table):
        levels = labels.get_observed_levels()
        # Labels such as 'died1' and 'died2' are numbered, not misspelt.
        stem = re.sub(r"\d", "", str(label))
        candidates = [str(level) for level in levels if re.sub(r"\d", "", str(level)) != stem]
        matches = get_close_matches(str(label), candidates, 1, 0.75)
        message = f"{format_excerpt(expression.text)} looks for {label!r}, which {name!r} never is."
        detail = f"In the data its values are {format_values(levels, 12) or 'all empty'}."
        if matches:
            yield message, f"{detail} Did you mean {matches[0]!r}?", True
        else:
            kinds = {type(normalize_label(level)) for level in levels}
            yield message, detail, bool(kinds) and type(normalize_label(label)) not in kinds


def _check_identifier(part: Expression, values: Values, table: Table) -> None:
    has_identifier_name = IDENTIFIER_PATTERN.fullmatch(part.node.value)
    if not has_identifier_name and (
        isinstance(values, Labels) or not _are_distinct_integers(values[:_MAX_UNCHECKED_LEVELS])
    ):
        return
    distinct = as_labels(values).get_observed_levels()
    if len(distinct) <= max(_MAX_UNCHECKED_LEVELS, 0.9 * table.row_count) or float in map(
        type, distinct
    ):
        return
    message = (
        f"{part.display_name!r} looks like an identifier of the "
        f"{format_count(table.row_count, 'patient')}, which says nothing about new ones."
    )
    remedy = f"Leave it out; if it is a measurement, write I({part.text})."
    if has_identifier_name:
        raise DTRError(f"{message} {remedy}")
    if float(distinct[-1]) - float(distinct[0]) < 1.5 * len(distinct):
        table.notes.add(message, remedy=remedy, warn=True)


def _are_distinct_integers(values: FloatArray) -> bool:
    numbers = values.tolist()
    return all(map(float.is_integer, numbers)) and len(set(numbers)) == len(numbers)


def _check_factor(part: Expression, labels: Labels, table: Table) -> None:
    levels, patient_count = labels.get_observed_levels(), int((labels.codes >= 0).sum())
    is_declared = part.node.op == "C" or labels.declared
    if len(levels) > max(_MAX_UNCHECKED_LEVELS, patient_count * (0.9 if is_declared else 0.5)):
        raise DTRError(
            f"{part.display_name!r} has {len(levels):,} different labels among "
            f"{format_count(patient_count, 'patient')} ({format_values(levels, 3)}), like an "
            "identifier, a date or free text. Leave it out, turn it into a number, or merge its "
            "levels."
        )
    if not is_declared and all(_DATE_PATTERN.fullmatch(str(level)) for level in levels):
        raise DTRError(
            f"{part.display_name!r} holds dates ({format_values(levels, 3)}) for "
            f"{format_count(patient_count, 'patient')}. Turn them into numbers, such as days since "
            f"enrolment; for a factor, write C({part.text})."
        )
    if not is_declared and len(levels) > _MAX_TEXT_LEVELS:
        table.notes.add(
            f"{part.display_name!r} is text with {len(levels):,} labels, and each gets its own "
            "effect.",
            remedy=f"If that is meant, write C({part.text}).",
            warn=True,
        )
    reference, order = get_requested_levels(part)
    if -2 in find_level_indices(reference, levels) or (
        order and -2 in find_level_indices(levels, order)
    ):
        raise DTRError(
            f"{part.text} does not match the data, whose levels are {format_values(levels, 12)}. "
            "Name one of them as the reference, or all of them as levels."
        )


def _check_categories(part: Expression, labels: Labels, table: Table) -> None:
    """Detect what `astype("category")` and the value labels of Stata or SPSS would hide."""
    levels = labels.get_observed_levels()
    if len(levels) > _MAX_UNCHECKED_LEVELS and resembles_numbers(levels):
        types = set(map(type, levels))
        message = (
            f"{part.display_name!r} has {len(levels):,} categories that are numbers"
            f"{' held as text' * (str in types)}, and each would get a coefficient."
        )
        remedy = (
            "Convert it to numbers (value labels cause this: pass convert_categoricals=False to "
            f"read_stata or read_spss). For a factor, write C({part.text})."
        )
        # Unordered integer categories are usually site codes, converted on purpose.
        if labels.is_ordered or types != {int}:
            raise DTRError(f"{message} {remedy}")
        table.notes.add(message, remedy=remedy, warn=True)
    if near_duplicates := find_near_duplicates(levels):
        table.notes.add(
            f"{part.display_name!r} keeps the categories apart that differ only in case or spaces.",
            remedy=f"If that is meant, write C({part.text}).",
            warn=True,
            detail=f"They are {format_values(near_duplicates)}.",
        )


def _check_knots(part: Expression, table: Table) -> None:
    for knot in get_explicit_knots(part.node):
        values = Evaluator(table).evaluate_numbers(part.node.args[0])
        if not ((values < knot).any() and (values > knot).any()):
            raise DTRError(
                f"the knot {knot:g} of {part.text} is not inside the range of the data. "
                "Move it, or give df= instead."
            )
