"""Which columns are numeric, including numbers stored as text."""

import re

import numpy as np

from dtrstat.formula.column_source import ColumnSource
from dtrstat.formula.labels import (
    Label,
    Labels,
    Values,
    format_values,
    group_indices,
    normalize_label,
)
from dtrstat.formula.limits import MAX_SIZE
from dtrstat.formula.tokens import quote_column
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray

_DIGITS = r"[-+\u2212(]?[.,]?\d[\d\s.,'\u2019]*"
_FORMATTED = re.compile(rf"[$€£]?\s*{_DIGITS}([eE][-+]?\d+)?[%$€£)]?")
_QUALIFIED = re.compile(rf"[<>≤≥=~]*\s*{_DIGITS}[^\d]{{0,12}}")
_MAX_AMBIGUOUS_LEVELS = 20
"""With more distinct values, "1.1" beside "1.10" is a measurement typed in two ways."""


def is_within_limits(values: FloatArray) -> bool:
    """Return whether none of `values` is missing or extreme."""
    return bool(values.min(initial=0) >= -MAX_SIZE and values.max(initial=0) <= MAX_SIZE)


def is_extreme(values: FloatArray) -> BoolArray:
    """Return where `values` is infinite or exceeds `MAX_SIZE`."""
    return np.abs(values) > MAX_SIZE


def spells_numbers(labels: Labels) -> bool:
    """Return whether every observed label is a number, and none is a zero-padded code."""
    levels = labels.get_observed_levels()
    if any(isinstance(normalize_label(level), str) for level in levels):
        return False
    return not _has_padded_codes(levels)


def is_measurement(labels: Labels) -> bool:
    """Return whether the text `labels` is read as numbers instead of as a factor."""
    levels = [] if labels.declared else labels.get_observed_levels()
    return not labels.declared and (
        spells_numbers(labels) or (resembles_numbers(levels) and not _has_padded_codes(levels))
    )


def resembles_numbers(levels: list[Label]) -> bool:
    """Return whether `levels` look like a measurement with some unreadable entries."""
    texts = [str(level) for level in levels]
    formatted = set(filter(_FORMATTED.fullmatch, texts))
    numeric_count = sum(text in formatted or bool(_QUALIFIED.fullmatch(text)) for text in texts)
    return 2 * numeric_count >= len(texts) and (bool(formatted) or len(texts) > 10)


def refuse_ambiguous_numbers(labels: Labels, name: str) -> None:
    """Refuse the column `name` if it may hold codes that differ in trailing zeros: 1.1 and 1.10."""
    levels = labels.get_observed_levels()
    if len(levels) <= _MAX_AMBIGUOUS_LEVELS:
        for group in _find_equal_numbers(levels):
            if len({text for text in group if re.fullmatch(r"\d+\.\d+", text)}) > 1:
                raise DTRError(
                    f"{name!r} has the labels {format_values(group)}, which are one number but may "
                    f"be different codes. Write C({quote_column(name)}) for codes, or "
                    f"as.numeric({quote_column(name)}) for a measurement."
                )


def _find_equal_numbers(levels: list[Label]) -> list[list[str]]:
    groups = group_indices(levels, normalize_label).values()
    return [[str(levels[index]) for index in group] for group in groups if len(group) > 1]


def _has_padded_codes(levels: list[Label]) -> bool:
    """Return whether two of `levels` differ only in leading zeros, as "042" and "0042" do."""
    return any(sum(map(str.isdigit, group)) > 1 for group in _find_equal_numbers(levels))


def as_numbers(values: Values, name: str, source: ColumnSource) -> FloatArray:
    """Return `values`, the column `name` of `source`, as numbers; refuse text that is not one."""
    if not isinstance(values, Labels):
        return values
    keys = [normalize_label(level) for level in values.levels]
    is_text = np.array([*(isinstance(key, str) for key in keys), False])[values.codes]
    if not is_text.any():
        numbers = [np.nan if isinstance(key, str) else key for key in keys]
        return np.array([*numbers, np.nan])[values.codes]
    texts = [str(level) for level in values[np.flatnonzero(is_text)].get_observed_levels()]
    quoted_name = quote_column(name)
    if any(re.fullmatch(r"[-+]?[\d.\s]*,\d+", text) for text in texts):
        remedy = "Read the file with decimal=',' (or thousands=',' if commas group digits)."
    elif resembles_numbers(values.get_observed_levels()):
        remedy = (
            "Replace these entries with numbers or leave them empty; "
            f"if the values are categories, write C({quoted_name})."
        )
    else:
        remedy = f"Code it as numbers, or test for one label: I({quoted_name} == {texts[-1]!r})."
    raise DTRError(
        f"{name!r} should hold numbers, but has text such as {format_values(texts, 3)} for "
        f"{source.describe_rows(is_text)}. {remedy}"
    )
