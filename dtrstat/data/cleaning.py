"""Conversion of one pandas column, of any dtype, to numbers or labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data.messages import Notes
from dtrstat.formula.labels import (
    Label,
    Labels,
    Values,
    find_level_indices,
    format_values,
    group_indices,
    normalize_label,
    normalize_spelling,
    normalize_whitespace,
    to_builtin,
)
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import FloatArray, IntArray

_MISSING_MARKERS = {"", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "#null!"}
_MISSING_CATEGORIES = {"", "nan", "<NA>"}
"""A blank cell, and the text that `str` makes of a missing value."""
_MAX_MERGED_NUMBERS = 1_000
"""Text with more distinct values, all of them numbers, is read as numbers at once."""


def clean_column(
    series: pd.Series,
    name: str,
    notes: Notes,
    levels: Sequence[Label] | None = None,
    *,
    is_format1: bool = False,
) -> Values:
    """Return numbers and booleans as floats, and any other column as labels.

    Args:
        series: The column as the user stored it.
        name: The column name, for messages.
        notes: Receives the counts of merged labels and missing-value markers; never a label.
        levels: The training levels, if `series` is from a later table. Each label is then matched
            by itself, and the result's levels are `levels` followed by the unmatched labels.
        is_format1: Read the column as a regime saved in format 1 requires.
    """
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes, distinct = series.array.codes.astype(int), list(dtype.categories)
    elif dtype.kind in "fiub":
        if isinstance(dtype, np.dtype):
            numbers = np.asarray(series.values, dtype=float)
        else:
            numbers = series.to_numpy(dtype=float, na_value=np.nan)
        is_narrow = dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8 and not is_format1
        return _restore_decimals(numbers, f"f{dtype.itemsize}") if is_narrow else numbers
    else:
        codes, uniques = factorize_column(series, name)
        distinct = [float(v) if isinstance(v, Decimal) else v for v in uniques.tolist()]
        if all(isinstance(v, int | float | np.bool_ | np.integer | np.floating) for v in distinct):
            return np.array([*distinct, np.nan], dtype=float)[codes]
    declared = isinstance(dtype, pd.CategoricalDtype)
    _check_types(distinct, name, dtype, declared and is_format1)
    raw = Labels(codes, tuple(map(to_builtin, distinct)), declared, is_format1=is_format1)
    raw = _mask_missing_markers(raw, name, notes, levels or ())
    if levels is not None:
        return _match_levels(raw, levels)
    if declared:
        raw = replace(raw, is_ordered=bool(dtype.ordered) and not is_format1)
    elif len(distinct) > _MAX_MERGED_NUMBERS:
        # Distinct numbers have no typing variants, so the slower merge is unnecessary.
        with suppress(ValueError):
            numbers = np.array([*raw.levels, np.nan], dtype=float)
            is_exact = not (np.abs(numbers) >= 2**53).any()
            if is_exact and len(np.unique(numbers)) == len(numbers):
                return numbers[raw.codes]
    return _merge_spellings(raw, name, notes)


def factorize_column(series: pd.Series, name: str) -> tuple[IntArray, Any]:
    """Return each row's index among the distinct values of `series` (-1 if missing), and those."""
    try:
        return series.array.factorize()
    except TypeError, NotImplementedError:
        raise DTRError(
            f"{name!r} holds lists or other containers. Give each patient one number or label."
        ) from None


def has_dates(series: pd.Series) -> bool:
    """Return whether `series` holds dates, times or durations, which `clean_column` refuses."""
    return pd.api.types.infer_dtype(series).startswith(("date", "time", "period"))


def has_intervals(series: pd.Series) -> bool:
    """Return whether `series` holds numeric intervals, as `pandas.cut` makes them."""
    values = series.dropna().unique()
    return all(isinstance(v, pd.Interval) and pd.api.types.is_number(v.left) for v in values)


def _check_types(values: list[Any], name: str, dtype: Any, allow_bytes: bool) -> None:
    if not allow_bytes and any(isinstance(value, bytes) for value in values):
        raise DTRError(
            f"{name!r} holds bytes, not text. Give the file's encoding when you read it, as in "
            "pandas.read_sas(path, encoding='latin-1'), or use Series.str.decode."
        )
    scalar_type = Label | np.bool_ | np.integer | np.floating | pd.Interval
    if dtype != "category" and not all(isinstance(value, scalar_type) for value in values):
        raise DTRError(
            f"{name!r} holds dates, durations or other objects ({dtype}). Turn it into numbers, "
            "such as days since enrolment, or into labels."
        )


def _restore_decimals(numbers: FloatArray, dtype: str) -> FloatArray:
    """Replace each of `numbers` by the short decimal that `dtype` stores as it, if there is one.

    float32 stores 1.3 as 1.29999995, which would otherwise fail `x >= 1.3`.
    """
    with np.errstate(all="ignore"):
        decimals = np.finfo(dtype).precision - np.floor(np.log10(np.abs(numbers)))
        for scale in (10 ** np.clip(decimals - offset, 0, 22) for offset in (0, 1)):
            rounded = np.round(numbers * scale) / scale
            numbers = np.where(rounded.astype(dtype) == numbers.astype(dtype), rounded, numbers)
    return numbers


def _recode_labels(
    labels: Labels, indices: Sequence[int] | IntArray, levels: Sequence[Label]
) -> Labels:
    return replace(labels, codes=np.array([*indices, -1])[labels.codes], levels=tuple(levels))


def _strip_label(label: Label) -> Label:
    return label.strip() if isinstance(label, str) else label


def _mask_missing_markers(raw: Labels, name: str, notes: Notes, levels: Sequence[Label]) -> Labels:
    """Read markers such as "NA" as missing, unless they are categories or among `levels`."""
    texts = [str(label).strip() for label in raw.levels]
    if raw.declared and not raw.is_format1:
        is_marker = np.array([text in _MISSING_CATEGORIES for text in texts], dtype=bool)
    else:
        is_marker = np.array([t.casefold() in _MISSING_MARKERS and t not in levels for t in texts])
    if not is_marker.any():
        return raw
    if (counts := raw.count_levels() * is_marker).any():
        notes.add(
            f"{name!r}: {format_count(counts.sum(), 'value')} written as "
            f"{format_values(raw.levels[i] for i in np.flatnonzero(counts))} read as missing."
        )
    remaining = [raw.levels[index] for index in np.flatnonzero(~is_marker)]
    return _recode_labels(raw, np.where(is_marker, -1, np.cumsum(~is_marker) - 1), remaining)


def _match_levels(raw: Labels, levels: Sequence[Label]) -> Labels:
    labels = list(map(_strip_label, raw.levels))
    indices = find_level_indices(labels, levels, is_format1=raw.is_format1)
    key = normalize_label if raw.is_format1 and not raw.declared else normalize_spelling
    unmatched: dict[str | float, Label] = {}
    labels = [
        levels[index] if index >= 0 else unmatched.setdefault(key(label), label)
        for label, index in zip(labels, indices, strict=True)
    ]
    levels = list(dict.fromkeys([*levels, *labels]))
    return _recode_labels(raw, find_level_indices(labels, levels), levels)


def _group_variants(raw: Labels) -> Iterator[list[int]]:
    """Yield the indices in `raw.levels` of each group of typing variants."""
    if raw.declared or raw.is_format1:
        yield from group_indices(
            raw.levels, _strip_label if raw.declared else normalize_label
        ).values()
        return
    groups = group_indices(raw.levels, normalize_spelling)
    for key, group in groups.items():
        if len(group) == 1:
            yield group
            continue
        texts = [str(raw.levels[index]).strip() for index in group]
        mixed_case = {
            t for t in texts if t not in (t.lower(), t.upper(), t.title(), t.capitalize())
        }
        # Case is significant in CcDEe beside ccDEe, and in a column of only A and a.
        if len(mixed_case) > 1 or (len(groups) == 1 and len(str(key)) <= 2):
            subgroups = group_indices(texts, normalize_whitespace).values()
            yield from ([group[index] for index in subgroup] for subgroup in subgroups)
        else:
            yield group


def _merge_spellings(raw: Labels, name: str, notes: Notes) -> Labels:
    """Give typing variants their most frequent spelling, and sort levels that are not declared."""
    counts = raw.count_levels().tolist()
    groups = [
        sorted(group, key=lambda i: (-counts[i], str(raw.levels[i]))) if group[1:] else group
        for group in _group_variants(raw)
    ]
    if not raw.declared:
        keys = list(map(normalize_label, raw.levels))
        groups.sort(key=lambda g: (isinstance(keys[g[0]], str), keys[g[0]], str(raw.levels[g[0]])))
    indices = np.empty(len(counts), int)
    for level_index, group in enumerate(groups):
        indices[group] = level_index
    levels = [_strip_label(raw.levels[group[0]]) for group in groups]
    merged_count = sum(
        counts[index]
        for group in groups
        for index in group[1:]
        if isinstance(normalize_label(raw.levels[index]), str)
    )
    if merged_count:
        notes.add(
            f"{name!r}: {format_count(merged_count, 'label')} differing only in case or spaces "
            "merged.",
            remedy="If case matters, make the column categorical.",
            warn=True,
        )
    if not raw.declared and len({str(level).casefold() for level in levels}) < len(levels):
        notes.add(
            f"{name!r}: labels that differ only in case are kept apart, as genotypes would be.",
            remedy="Make the column categorical to confirm this, or give each label one spelling.",
            warn=True,
        )
    return _recode_labels(raw, indices, levels)
