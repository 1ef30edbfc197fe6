"""Label columns, and the rules by which two spellings denote one label."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from unicodedata import normalize

import numpy as np
import pandas as pd

from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

Label = str | int | float | bool

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_LONG_CODE = re.compile(r"[0-9]{16,}")
"""Integers that float64 cannot distinguish."""
_TYPOGRAPHY = str.maketrans("\u2212", "-", "\u200b\ufeff")
"""The minus sign, and zero-width spaces."""
_GENOTYPE = re.compile(r"(([a-hj-z])/?\2)+", re.IGNORECASE)
"""Allele pairs such as Aa and AaBb, whose case is significant; II is a Roman numeral."""


@dataclass(frozen=True)
class Labels:
    """A label column.

    Attributes:
        codes: Each row's index in `levels`, or -1 where the value is missing; shape (n,).
        levels: The distinct labels.
        declared: The column has a categorical dtype, so it is never read as a measurement.
        is_ordered: `<` and `>` compare indices in `levels`.
        is_format1: Labels match by `normalize_label`, as regimes saved in format 1 require.
    """

    codes: IntArray
    levels: tuple[Label, ...]
    declared: bool = False
    is_ordered: bool = False
    is_format1: bool = False

    def __getitem__(self, rows: IntArray) -> Labels:
        return replace(self, codes=self.codes[rows])

    def count_levels(self) -> IntArray:
        """Return the number of rows at each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def get_observed_levels(self) -> list[Label]:
        """Return the levels that occur, in order."""
        return [self.levels[index] for index in np.flatnonzero(self.count_levels()).tolist()]

    def encode_with_levels(self, levels: Sequence[Label]) -> IntArray:
        """Return each row's index in `levels`: -1 if it is missing, -2 if it matches none."""
        indices = find_level_indices(self.levels, levels, is_format1=self.is_format1)
        return np.array([*indices, -1])[self.codes]


Values = FloatArray | Labels
"""A column: numbers with NaN where missing, or labels."""


def normalize_label(label: Label) -> str | float:
    """Return the number that `label` spells, or else its text without case and whitespace."""
    if not isinstance(label, str):
        return float(label)
    if not label.isascii():
        label = label.translate(_TYPOGRAPHY)
    text = "".join(normalize("NFKC", label).split()).casefold()
    if _NUMBER.fullmatch(label.strip().casefold()) and not _LONG_CODE.fullmatch(text):
        return float(text)
    return {"true": 1.0, "false": 0.0}.get(text, text)


def normalize_whitespace(label: Label) -> str:
    """Return `label` as NFKC text with no whitespace, except one space between two digits."""
    if not (text := str(label)).isascii():
        text = normalize("NFKC", text.translate(_TYPOGRAPHY))
    text = " ".join(text.split())
    return re.sub(r"(?<!\d) | (?!\d)", "", text) if " " in text else text


def normalize_spelling(label: Label) -> str:
    """Return the key that the typing variants of `label` share; "042" and "42" keep two keys."""
    text = normalize_whitespace(label)
    return text if _GENOTYPE.fullmatch(text) else text.casefold()


def group_indices(
    labels: Iterable[Label], key: Callable[[Label], Hashable]
) -> dict[Hashable, list[int]]:
    """Return the indices in `labels` under each value of `key`, in order of first appearance."""
    groups: dict[Hashable, list[int]] = {}
    for index, label in enumerate(labels):
        groups.setdefault(key(label), []).append(index)
    return groups


def find_level_indices(
    labels: Iterable[Label], levels: Sequence[Label], *, is_format1: bool = False
) -> list[int]:
    """Return the index in `levels` of each of `labels`, or -2; no label affects another's match.

    A label matches an equal level, else its only typing variant, else the only level of equal
    numeric value, provided that one of the two is not a text code. With `is_format1`, it matches
    an equal level, else the last level with the same `normalize_label`.
    """
    labels, exact_indices = list(labels), {level: index for index, level in enumerate(levels)}
    if all(label in exact_indices for label in labels):
        return [exact_indices[label] for label in labels]
    by_spelling = group_indices(levels, normalize_spelling)
    by_value = group_indices(levels, normalize_label)

    def find_index(label: Label) -> int:
        candidates = by_value.get(normalize_label(label), [])
        if is_format1:
            return candidates[-1] if candidates else -2
        candidates = by_spelling.get(normalize_spelling(label)) or [
            index for index in candidates if not (_is_code(label) and _is_code(levels[index]))
        ]
        return candidates[0] if len(candidates) == 1 else -2

    return [exact_indices[x] if x in exact_indices else find_index(x) for x in labels]


def _is_code(label: Label) -> bool:
    return isinstance(label, str) and label.casefold() not in ("true", "false")


def find_near_duplicates(levels: Iterable[Label]) -> list[Label]:
    """Return the first group of `levels` that differ only in case, whitespace or a final ".0"."""
    levels = list(levels)
    groups = group_indices(levels, lambda x: normalize_spelling(x).casefold().removesuffix(".0"))
    return next(([levels[i] for i in group] for group in groups.values() if len(group) > 1), [])


def to_builtin(value: object) -> Label:
    """Return `value` as a built-in type that JSON can hold, with whole numbers as integers."""
    if isinstance(value, np.bool_ | np.number | np.str_):
        value = value.item()
    if isinstance(value, float) and abs(value) < 2**53 and value.is_integer():
        return int(value)
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def parse_interval(label: Label) -> pd.Interval:
    """Return the numeric interval whose text is `label`, such as "(0, 5]"."""
    text = str(label)
    closed = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[text[0] + text[-1]]
    return pd.Interval(*map(pd.to_numeric, text[1:-1].split(", ")), closed=closed)


def as_labels(values: Values) -> Labels:
    """Return `values` if they are labels, or else one label for each distinct number."""
    if isinstance(values, Labels):
        return values
    codes, levels = pd.factorize(values, sort=True)
    return Labels(codes, tuple(map(to_builtin, levels.tolist())))


def is_missing(values: Values) -> BoolArray:
    """Return the mask of the rows where `values` is missing."""
    return values.codes < 0 if isinstance(values, Labels) else np.isnan(values)


def format_values(labels: Iterable[object], max_count: int = 6, max_length: int = 60) -> str:
    """Return the first `max_count` of `labels`, quoted and cut to `max_length` characters."""
    labels = list(labels)
    ellipsis = ", ..." * (len(labels) > max_count)
    return ", ".join(repr(label)[:max_length] for label in labels[:max_count]) + ellipsis
