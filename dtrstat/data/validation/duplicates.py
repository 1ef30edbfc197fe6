"""Rows that a join or a concatenation has repeated.

Different patients can tie in every column. But among patients who tie in a key (the covariates,
the outcome or an identifier), some then differ in treatment or outcome, whereas copies never do.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtr

from dtrstat.data.spec import StageSpec
from dtrstat.data.table import Table
from dtrstat.data.validation.covariates import IDENTIFIER_PATTERN
from dtrstat.formula.labels import Labels
from dtrstat.formula.parsing import get_term_columns
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import IntArray

DUPLICATES = "duplicates"
"""The entry of `verified` that declares identical rows to be different patients."""
_FALSE_POSITIVE_RATE = 1e-6
_MAX_MISMATCH_RATIO = 0.2
"""The largest ratio of the observed to the expected share of tied groups whose rows differ."""
_MIN_DISTINCT_VALUES = 30
"""A table whose covariates all have fewer values is discrete, and ties in them are no evidence."""


def check_duplicates(stages: Sequence[StageSpec], table: Table, clusters: IntArray | None) -> None:
    """Raise if the rows of `table` repeat more often than independent rows would.

    Args:
        stages: The stages, whose covariates, treatments and outcomes are compared.
        table: The rows that are analysed.
        clusters: Each row's cluster, or None. Copies within one cluster count as one patient.
    """
    treatments = [stage.treatment for stage in stages]
    outcomes = [name for stage in stages for name in stage.outcome_columns if name in table.cleaned]
    terms = [term for stage in stages for term in stage.covariate_terms]
    covariates = [name for name in get_term_columns(terms) if name not in (*treatments, *outcomes)]
    covariates = [name for name in covariates if name in table.cleaned]
    records = _number_patterns([*outcomes, *covariates, *treatments], table)
    if clusters is not None and records.max() + 1 < table.row_count:
        rows = np.sort(np.unique(records * table.row_count + clusters, return_index=True)[1])
        table, records = table.select_rows(rows), records[rows]
    counts = np.bincount(records)
    if np.count_nonzero(counts > 1) < 10:
        return
    outcome_codes = _number_patterns(outcomes, table)
    treatment_rate = _compute_agreement_rate(_number_patterns(treatments, table))
    max_rate = max(treatment_rate, _compute_agreement_rate(outcome_codes))
    keys = [(outcome_codes, treatment_rate)]
    if any(_number_patterns([name], table).max() >= _MIN_DISTINCT_VALUES for name in covariates):
        keys.append((_number_patterns(covariates, table), max_rate))
    for name, labels in table.column_labels.items():
        if len(labels) == 1 and IDENTIFIER_PATTERN.fullmatch(name):
            series = table.get_series(name)
            if pd.api.types.infer_dtype(series) in ("integer", "floating", "string"):
                keys.append((pd.factorize(series)[0][table.row_selector] + 1, max_rate))
    # In a table that was repeated whole, every record occurs a multiple of 2 or more times.
    factor = np.gcd.reduce(counts)
    is_multiple = factor > 1 and len(counts) >= 100 and factor < counts.max() <= 20 * factor
    if is_multiple or any(_determines_record(key, records, rate) for key, rate in keys):
        example = records == records[np.argmax(counts[records] > 1)]
        raise DTRError(
            f"{table.row_count - len(counts):,} of {table.row_count:,} rows duplicate another row "
            f"in every covariate, treatment and outcome ({table.format_row_labels(example)} are "
            "identical), as after a join with a table that has several rows a patient. Copies "
            "make the intervals too narrow. Keep one row a patient (drop_duplicates), or name the "
            "patient identifier as cluster=. If they are different patients, pass "
            f"verified=[{DUPLICATES!r}]."
        )


def _number_patterns(names: Iterable[str], table: Table) -> IntArray:
    """Number the distinct combinations of the columns `names` from 0, shape (rows,)."""
    patterns = np.zeros(table.row_count, int)
    for name in names:
        values = table.get_column(name)
        codes = (values.codes if isinstance(values, Labels) else pd.factorize(values)[0]) + 1
        patterns, distinct = pd.factorize(patterns * (codes.max() + 1) + codes)
        if len(distinct) == table.row_count:
            break
    return patterns


def _compute_agreement_rate(codes: IntArray) -> float:
    """Return the probability that two random rows have the same one of `codes`."""
    return float(np.square(np.bincount(codes) / len(codes)).sum())


def _determines_record(key: IntArray, records: IntArray, agreement_rate: float) -> bool:
    """Return whether rows tied in `key` share a record far more often than `agreement_rate`."""
    is_tied = np.bincount(key) > 1
    representative = np.zeros(len(is_tied), int)
    representative[key] = records
    mismatch_count = np.count_nonzero(np.bincount(key, records != representative[key]))
    group_count, mismatch_rate = int(is_tied.sum()), 1 - agreement_rate
    return bool(
        mismatch_count < _MAX_MISMATCH_RATIO * mismatch_rate * group_count
        and bdtr(mismatch_count, group_count, mismatch_rate) < _FALSE_POSITIVE_RATE
    )
