"""Recognise the training patients in another table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dtrstat.data import DTRData
from dtrstat.formula.labels import Labels, Values, normalize_label
from dtrstat.formula.parsing import get_term_columns
from dtrstat.utils.typing import IntArray

_FALSE_RUN_RATE = 1e-4
_HASHED_DIGITS = 7


class RowMatches(NamedTuple):
    """The training rows in a new table.

    Attributes:
        train_indices: Each new patient's index in the training data, or -1.
        ambiguous_count: The other new patients whose record equals a training patient's.
    """

    train_indices: IntArray
    ambiguous_count: int


def find_training_rows(training: DTRData, cohort: DTRData) -> RowMatches:
    """Find the patients of `training` in `cohort`, by the columns that both adjust for."""
    columns = []
    for spec, other in zip(training.spec.stages, cohort.spec.stages, strict=True):
        names = get_term_columns(other.covariate_terms)
        columns.append([name for name in get_term_columns(spec.covariate_terms) if name in names])
    return match_training_rows(hash_patients(training, columns), hash_patients(cohort, columns))


def compute_cohort_digest(data: DTRData, columns: Sequence[Sequence[str]]) -> int:
    """Return one hash of all patients of `data`, in any order; see `hash_patients`."""
    return int(hash_patients(data, columns).sum())


def hash_patients(data: DTRData, columns: Sequence[Sequence[str]]) -> np.ndarray:
    """Return a hash of each patient's outcome, treatments and `columns`, which are by stage."""
    hashes = _hash_values(data.trajectories.total_outcome)
    treatments = {stage.treatment for stage in data.spec.stages}
    for step, names in zip(data.trajectories.decision_steps, columns, strict=True):
        table = data.get_stage_table(step.stage)
        record = [hashes[step.rows], step.arm.astype(np.uint64)]
        # A date column is never cleaned: formulas can only test whether it is missing.
        read_names = sorted((table.cleaned.keys() & names) - treatments)
        record += [_hash_values(table.get_column(name)) for name in read_names]
        hashes[step.rows] = pd.util.hash_pandas_object(pd.DataFrame(np.transpose(record)), False)
    return hashes


def _hash_values(values: Values) -> np.ndarray:
    """Hash `values` alike whether a number is held as text or has been through a CSV file."""
    if not isinstance(values, Labels):
        fractions, exponents = np.frexp(np.nan_to_num(values, nan=np.finfo(float).max))
        return pd.util.hash_array(np.ldexp(fractions.round(_HASHED_DIGITS), exponents - 1) + 0.0)
    keys = [*map(normalize_label, values.levels), np.nan]
    numbers = np.array([key if isinstance(key, float) else 0.0 for key in keys])
    texts = pd.util.hash_array(np.array(list(map(str, keys)), dtype=object))
    is_text = [isinstance(key, str) for key in keys]
    return np.where(is_text, texts, _hash_values(numbers)).take(values.codes)


def match_training_rows(train_hashes: np.ndarray, new_hashes: np.ndarray) -> RowMatches:
    """Find `train_hashes` among `new_hashes`, record by record or else in runs of records.

    A new record matches by coincidence about as often as the training records repeat one another.
    """
    distinct, first, counts = np.unique(train_hashes, return_index=True, return_counts=True)
    matches, count = pd.Index(distinct).get_indexer(new_hashes), len(new_hashes)
    rate = (counts[counts > 1].sum() + 3) / (len(train_hashes) + 3)
    std = np.sqrt(count * rate * (1 - rate) * (1 + count / len(train_hashes)))
    if (matches >= 0).sum() > count * rate + 4 * std:
        return RowMatches(np.where(matches >= 0, first[matches], -1), 0)
    indices = _match_runs(train_hashes, new_hashes, float(counts @ counts) / len(train_hashes) ** 2)
    # A record whose training copies are all recognised cannot occur again as a training row.
    remaining = counts - np.bincount(matches[indices >= 0], minlength=len(counts))
    return RowMatches(
        indices, int(((matches >= 0) & (indices < 0) & (remaining[matches] > 0)).sum())
    )


def _match_runs(
    train_hashes: np.ndarray, new_hashes: np.ndarray, collision_rate: float
) -> IntArray:
    """Return training indices, or -1, from runs of consecutive rows too long to be coincidence.

    Args:
        collision_rate: The probability that two random training records are equal.
    """
    indices, pair_count = np.full(len(new_hashes), -1), len(train_hashes) * len(new_hashes)
    # Twice the length for independent rows allows for a table that is sorted by some column.
    length = 2 * math.ceil(math.log(_FALSE_RUN_RATE / pair_count, min(collision_rate, 0.99)))
    is_sorted = np.mean(train_hashes[1:] == train_hashes[:-1]) > (1 + collision_rate) / 2
    if is_sorted or length > min(len(train_hashes), len(new_hashes)):
        return indices
    multipliers = pd.util.hash_array(np.arange(1, length + 1)) | np.uint64(1)
    train_runs, new_runs = (
        np.lib.stride_tricks.sliding_window_view(hashes, length) @ multipliers
        for hashes in (train_hashes, new_hashes)
    )
    distinct, first, counts = np.unique(train_runs, return_index=True, return_counts=True)
    matches = pd.Index(distinct[counts == 1]).get_indexer(new_runs)
    starts = np.flatnonzero(matches >= 0)
    train_starts = first[counts == 1][matches[starts]]
    for offset in range(length):
        indices[starts + offset] = train_starts + offset
    return indices
