"""The time order of the visits in a long table."""

import re

import numpy as np
import pandas as pd

from dtrstat.formula.labels import format_values
from dtrstat.formula.limits import MAX_STAGES
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray, IntArray

_NUMBERED_LABEL = re.compile(r"(\D*?)([-\u2212]?)(\d+(?:\.\d+)?)")
_MAX_STAGES_PER_VISIT = 1.5
"""The limit on distinct times, as a multiple of the largest number of visits of one patient."""


def compute_stage_indices(visits: pd.Series, patient: IntArray, name: str) -> IntArray:
    """Return each row's stage, from 0.

    Args:
        visits: The column `name`, with no missing value: numbers, dates, text or categories.
        patient: Each row's patient code, from 0.
        name: The column's name, for messages.
    """
    if isinstance(visits.dtype, pd.CategoricalDtype):
        visits = _convert_categories(visits.cat.remove_unused_categories(), name)
    kind = pd.api.types.infer_dtype(visits)
    is_calendar = kind.startswith("date") or kind == "period"
    if visits.dtype.kind == "O" and not is_calendar:
        codes, labels = pd.factorize(visits.astype(str))
        if (numbers := _parse_visit_numbers(labels.tolist())) is None:
            raise _make_order_error(name, labels)
        visits = pd.Series(numbers[codes])
    stage, times = pd.factorize(visits, sort=True)
    visit_counts = pd.Series(stage).groupby(patient).nunique().to_numpy()
    is_aligned = len(times) <= _MAX_STAGES_PER_VISIT * visit_counts.max()
    if is_calendar:
        ranks = pd.Series(stage).groupby(patient).rank(method="dense").to_numpy(int) - 1
        # Dates are a shared schedule only if everyone starts together and someone attends them all.
        is_aligned = visit_counts.max() == len(times) and not stage[ranks == 0].any()
        if visit_counts.min() == visit_counts.max():
            stage, is_aligned = ranks, True
    if not is_aligned or stage.max() >= MAX_STAGES:
        cause = f"the limit is {MAX_STAGES} stages" if is_aligned else "they differ by patient"
        raise DTRError(
            f"{name!r} takes {len(times):,} values, which cannot be the stages: {cause}. Number "
            "each patient's visits from 1; if no visit was skipped, "
            f"groupby(id)[{name!r}].rank() does so."
        )
    return stage


def _convert_categories(visits: pd.Series, name: str) -> pd.Series:
    """Return sortable values for categorical `visits`; alphabetical order is only a default."""
    categories, codes = visits.cat.categories, visits.cat.codes.to_numpy()
    is_sorted, is_ordered = categories.is_monotonic_increasing, visits.cat.ordered
    if is_sorted and categories.inferred_type != "string":
        return pd.Series(codes if categories.inferred_type == "interval" else categories[codes])
    labels = categories.astype(str).tolist()
    numbers = _parse_visit_numbers(labels)
    if numbers is not None and is_sorted:
        return pd.Series(numbers[codes])
    contradicts_numbers = numbers is not None and (np.diff(numbers) < 0).any()
    if not is_ordered and len(labels) > 1 and (is_sorted or contradicts_numbers):
        raise _make_order_error(name, categories)
    return pd.Series(codes)


def _parse_visit_numbers(labels: list[str]) -> FloatArray | None:
    """Return the number in each of `labels`, such as "visit 2"; None if the order is ambiguous.

    A hyphen directly after a word is a separator if every label has one ("Week-4", "Week-12").
    After a space, or with no word, it is a minus sign ("Day -1").
    """
    matches = [_NUMBERED_LABEL.fullmatch(label.strip().replace("\u2013", "-")) for label in labels]
    parts = [match.groups() for match in matches if match]
    words = {re.sub(r"[\W_]", "", prefix).casefold() for prefix, _, _ in parts}
    fractions = [digits.partition(".")[2] for _, _, digits in parts if "." in digits]
    # Beside "1.2", the label "1.10" may be the tenth sub-visit or the number 1.1.
    has_sub_visits = len(set(map(len, fractions))) > 1 and any(
        len(fraction) > 1 and fraction.endswith("0") for fraction in fractions
    )
    if len(parts) < len(labels) or len(words) > 1 or has_sub_visits:
        return None
    signed = np.array([float("-" * bool(sign) + digits) for _, sign, digits in parts])
    is_joined = np.array([sign == "-" and prefix[-1:].isalpha() for prefix, sign, _ in parts])
    numbers = np.where(is_joined, -signed, signed)
    has_same_order = np.array_equal(*(pd.factorize(x, sort=True)[0] for x in (signed, numbers)))
    all_hyphenated = all("-" in prefix + sign for prefix, sign, _ in parts)
    return numbers if all_hyphenated or has_same_order else None


def _make_order_error(name: str, labels: pd.Index) -> DTRError:
    return DTRError(
        f"the time order of {name!r} ({format_values(labels.tolist())}) is not clear. Number the "
        "stages, or use pandas.Categorical(values, levels_in_time_order, ordered=True)."
    )
