"""Join keys from patient identifiers that tables store as integers, floats or text."""

from enum import Enum, auto

import polars as pl

from dtrstat.events.values import clean_text
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count


class KeyKind(Enum):
    """The normalisations of an identifier, from the most tolerant to the least."""

    INTEGER = auto()
    LOWERCASE_TEXT = auto()
    TEXT = auto()


def choose_key_kind(identifiers: pl.Series, description: str) -> KeyKind:
    """Return the most tolerant key that keeps the patients' `identifiers` distinct.

    Raises:
        DTRError: If an identifier is missing or repeated; the message names `description`.
    """
    for kind in KeyKind:
        keys = compute_keys(identifiers, kind, description)
        if not keys.has_nulls() and keys.n_unique() == len(keys):
            return kind
    if keys.has_nulls():
        raise DTRError(f"{description} is empty in {format_count(keys.null_count(), 'row')}.")
    repeat_count = len(keys) - keys.n_unique()
    raise DTRError(
        f"{description} repeats an identifier in {format_count(repeat_count, 'row')}. "
        "`patients` needs one row for each; for repeated admissions, use the stay's identifier."
    )


def compute_keys(identifiers: pl.Series, kind: KeyKind, description: str) -> pl.Series:
    """Return `identifiers`, called `description`, as keys of `kind`; null where there is none."""
    dtype = identifiers.dtype
    if dtype.is_nested() or dtype.is_temporal():
        raise DTRError(f"{description} has type {dtype}. Identifiers must be integers or text.")
    if dtype.is_float():
        identifiers = identifiers.fill_nan(None)
        if (identifiers.abs() >= (2**53 if dtype == pl.Float64 else 2**24)).any():
            raise DTRError(
                f"{description} holds identifiers as {dtype}, which has rounded their last digits. "
                "Read the column as integers or text."
            )
    if kind is KeyKind.INTEGER and not dtype.is_decimal():
        keys = identifiers.cast(pl.Int64, strict=False)
        if dtype.is_float():
            return keys.set(keys != identifiers, None)
        if dtype != pl.String or keys.null_count() == identifiers.null_count():
            return keys
    text = identifiers.cast(pl.String).str.strip_chars()
    text = clean_text(text.str.replace(r"^(-?\d+)\.0+$", "$1"))
    if kind is KeyKind.INTEGER:
        return text.cast(pl.Int64, strict=False)
    return text.str.to_lowercase() if kind is KeyKind.LOWERCASE_TEXT else text
