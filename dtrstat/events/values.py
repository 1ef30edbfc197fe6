"""Parsing of value and item-code columns, whatever their storage type."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl
from pandas.api.types import is_list_like

from dtrstat.utils.errors import DTRError

_MISSING_MARKERS = ["", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n"]
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_EXAMPLE_COUNT = 5


def format_examples(text: pl.Series) -> str:
    """Return the first few distinct entries of `text`, quoted, for an error message."""
    entries = text.drop_nulls().unique().sort().head(_EXAMPLE_COUNT)
    return ", ".join(repr(str(entry)[:40]) for entry in entries)


def clean_text(text: pl.Series) -> pl.Series:
    """Return `text` without outer spaces, and with markers such as `NA` as null."""
    stripped = text.str.strip_chars()
    return stripped.set(stripped.str.to_lowercase().is_in(_MISSING_MARKERS), None)


def parse_numbers(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return `column` as Float64 with NaN as null, and its text entries that are not numbers.

    Both series have the length of `column`, and no row is non-null in both.
    """
    numbers = column.cast(pl.Float64, strict=False)
    labels = pl.repeat(None, len(column), dtype=pl.Null, eager=True)
    if column.dtype == pl.String and numbers.null_count() > column.null_count():
        text = clean_text(column.set(numbers.is_not_null(), None))
        numbers = numbers.fill_null(text.cast(pl.Float64, strict=False))
        labels = text.set(numbers.is_not_null(), None)
    return (numbers if column.dtype.is_integer() else numbers.fill_nan(None)), labels


def parse_values(
    column: pl.Series, recode: Mapping[str, Any] | None, as_text: bool, description: str
) -> tuple[pl.Series, pl.Series]:
    """Return the numbers and the labels of the value column `column`, as `parse_numbers` does.

    Args:
        column: The values, of any storage type.
        recode: Replacements for text entries, matched without regard to case and outer spaces.
        as_text: Whether every entry is a label.
        description: The column's name in error messages.
    """
    if column.dtype.is_temporal() or column.dtype.is_nested() or column.dtype == pl.Binary:
        raise DTRError(f"{description} has type {column.dtype}. It must hold numbers or text.")
    if recode or as_text:
        column = _format_as_text(column)
    if recode:
        keys = [key.strip().lower() for key in recode]
        replacements = [None if value is None else str(value) for value in recode.values()]
        column = (
            column.str.strip_chars()
            .str.to_lowercase()
            .replace_strict(keys, replacements, default=column, return_dtype=pl.String)
        )
    if as_text:
        return pl.repeat(None, len(column), dtype=pl.Float64, eager=True), clean_text(column)
    numbers, labels = parse_numbers(column)
    if labels.count():
        booleans = labels.str.to_lowercase().replace_strict(_BOOLEAN_VALUES, default=None)
        numbers, labels = numbers.fill_null(booleans), labels.set(booleans.is_not_null(), None)
    return numbers, labels


def _format_as_text(column: pl.Series) -> pl.Series:
    """Return `column` as strings, with the float 1.0 written as the integer 1."""
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def match_items(column: pl.Series, items: Any) -> pl.Series:
    """Return a mask of the rows of `column` that match `items`, an entry of `where`."""
    items = list(items) if is_list_like(items) else [items]
    patterns = [item for item in items if isinstance(item, re.Pattern)]
    codes = column.drop_nulls().unique()
    text = _format_as_text(codes).str.strip_chars()
    is_match = text.str.to_lowercase().is_in([str(item).strip().lower() for item in items])
    # A text item matches a text code exactly: the diagnosis codes "250.0" and "250" differ.
    numeric_items = [
        str(item) for item in items if column.dtype != pl.String or not isinstance(item, str)
    ]
    numbers = pl.Series(numeric_items, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    numbers = numbers.filter(numbers.abs() < 2**53)  # Longer codes match as text, unrounded.
    is_match |= codes.cast(pl.Float64, strict=False).is_in(numbers.to_list()).fill_null(False)
    for pattern in patterns:
        is_match |= pl.Series([bool(pattern.search(code)) for code in text], dtype=pl.Boolean)
    return column.is_in(codes.filter(is_match).implode()).fill_null(False)
