"""The table of baseline characteristics by first treatment."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dtrstat.data import DTRData
from dtrstat.formula.labels import Labels, as_labels, is_missing
from dtrstat.formula.parsing import get_term_columns
from dtrstat.report.disclosure import PublishedCount, describe_suppression
from dtrstat.report.numbers import format_percent
from dtrstat.results.reporting.cross_tables import (
    OVERALL,
    Classification,
    CrossTable,
    CrossTables,
    has_suppressed_count,
)
from dtrstat.results.reporting.labels import Labeler
from dtrstat.results.reporting.patient_flow import split_by_first_arm
from dtrstat.utils.typing import FloatArray, IntArray

MEAN, MEDIAN = "mean (SD)", "median [quartiles]"
_MAX_LEVELS = 12
_HIDDEN = "not shown"
type _Rows = Iterator[tuple[str, list[str]]]


@dataclass(frozen=True)
class Covariate(Classification):
    """A column of the table, by level; or by whether it is missing, if it has `numbers`.

    A class with an empty label has no row.
    """

    numbers: FloatArray | None = None


def list_covariates(data: DTRData, labeler: Labeler, min_cell_size: int) -> list[Covariate]:
    """Return the first stage's covariates in `data`, with the names of `labeler`.

    Levels that fewer than `min_cell_size` patients have are pooled.
    """
    variables, covariates = data.encoders[0].design.variables, []
    factors = {v.expression.column_names for v in variables if v.expression.node.op == "C"}
    # A column that is read only for whether it is missing may hold dates.
    read_names = {
        name
        for variable in variables
        if variable.expression.node.op != "isna"
        for name in variable.expression.column_names
    }
    for name in get_term_columns(data.spec.stages[0].covariate_terms):
        if name not in read_names:
            continue
        values = data.table.get_column(name)
        missing_mask, is_factor = is_missing(values), (name,) in factors
        if isinstance(values, Labels) or is_factor or len(pd.unique(values[~missing_mask])) <= 2:
            covariates.append(_classify_levels(name, as_labels(values), labeler, min_cell_size))
        else:
            title, codes = labeler.get_column_label(name), missing_mask.astype(np.int8)
            covariates.append(Covariate(title, codes, ["", "missing"], values))
    return covariates


def _classify_levels(name: str, labels: Labels, labeler: Labeler, min_cell_size: int) -> Covariate:
    """Return the column `name` by those of its `labels` that `min_cell_size` patients have."""
    counts = labels.count_levels()
    ranked = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    named = sorted(index for index in ranked if counts[index] >= min_cell_size)
    recoding = np.full(len(counts) + 1, len(named), np.int8)
    recoding[named], recoding[-1] = range(len(named)), len(named) + 1
    levels = [labels.levels[index] for index in named]
    is_indicator = levels == [0, 1] and (name, 1.0) not in labeler.levels
    names = ["", "yes"] if is_indicator else labeler.get_level_labels(name, levels)
    title = labeler.get_column_label(name)
    pooled = "other levels" if (counts >= min_cell_size).sum() > _MAX_LEVELS else "rare levels"
    return Covariate(title, recoding[labels.codes], [*names, pooled, "missing"])


def build_cohort_table(
    data: DTRData,
    labeler: Labeler,
    covariates: Sequence[Covariate],
    tables: CrossTables,
    min_cell_size: int,
) -> pd.DataFrame:
    """Return the table of `DTRResults.describe_cohort` for the `covariates` of `data`.

    It has the names of `labeler` and the counts of `tables`. `attrs["legend"]` explains the
    suppression of counts below `min_cell_size`, if there is any.
    """
    groups, names = split_by_first_arm(data, labeler)
    totals = [PublishedCount.from_exact(len(groups)), *tables.group_sizes]
    describer = _CohortDescriber(groups, totals, min_cell_size)
    rows = [("Patients", "n", *(count.text for count in totals))]
    for covariate, counts in zip(covariates, tables.baseline, strict=True):
        statistics = describer.describe_covariate(covariate, counts)
        rows += [(covariate.title, label, *cells) for label, cells in statistics]
    index = pd.MultiIndex.from_tuples([row[:2] for row in rows], names=["variable", "statistic"])
    table = pd.DataFrame([row[2:] for row in rows], index, ["Overall", *names])
    table.columns.name = labeler.get_column_label(data.encoders[0].treatment)
    is_suppressed = (
        has_suppressed_count(tables.baseline)
        or any(total.value is None for total in totals)
        or (table == _HIDDEN).any(axis=None)
    )
    table.attrs["legend"] = describe_suppression(min_cell_size) if is_suppressed else ""
    return table


@dataclass(frozen=True)
class _CohortDescriber:
    """Describes covariates overall and in `groups`, shape (patients,), whose sizes are `totals`."""

    groups: IntArray
    totals: list[PublishedCount]
    min_cell_size: int

    def describe_covariate(self, covariate: Covariate, table: CrossTable) -> _Rows:
        """Yield the label and the cells of each row on `covariate`, whose counts are `table`."""
        groups, zero = range(OVERALL, len(self.totals) - 1), PublishedCount.from_exact(0)
        for code, label in enumerate(covariate.labels):
            counts = [table.get((code, group), zero) for group in groups]
            if covariate.numbers is not None and not label:
                yield from self._describe_numbers(covariate.numbers, counts)
            elif label and (code, OVERALL) in table:
                yield f"{label}, n (%)", self._format_counts(counts)

    def _format_counts(self, counts: list[PublishedCount]) -> list[str]:
        return [
            text if count is None or not total else f"{text} ({format_percent(count / total)})"
            for (count, text), (total, _) in zip(counts, self.totals, strict=True)
        ]

    def _describe_numbers(self, values: FloatArray, observed: list[PublishedCount]) -> _Rows:
        is_observed = ~np.isnan(values)
        masks = [is_observed & (self.groups == group) for group in range(len(self.totals) - 1)]
        samples = [values[mask] for mask in (is_observed, *masks)]
        # A few values that differ from all the others could be recovered from a mean.
        exception_counts = [len(x) - pd.Series(x).value_counts().max() for x in samples if len(x)]
        has_means = not any(0 < count < self.min_cell_size for count in exception_counts)
        is_small = [0 < len(x) < self.min_cell_size for x in samples]
        lower, upper = np.quantile(samples[0], [0.25, 0.75])
        decimals = 1 - math.floor(math.log10((upper - lower) or samples[0].std()))
        is_integer = bool((samples[0] % 1 == 0).all())
        means, medians = [], []
        for x, (count, _) in zip(samples, observed, strict=True):
            is_shown = len(x) >= self.min_cell_size
            has_mean = is_shown and has_means and (count is not None or not any(is_small))
            placeholder = _HIDDEN * bool(len(x))
            means.append(_format_mean(x, decimals) if has_mean else placeholder)
            digits = min(decimals, 0) if is_integer else decimals
            medians.append(_format_median(x, digits) if is_shown else placeholder)
        yield MEAN, means
        yield MEDIAN, medians


def _format_mean(values: FloatArray, decimals: int) -> str:
    mean, deviation = float(values.mean()), float(values.std(ddof=min(len(values) - 1, 1)))
    return f"{_format_rounded(mean, decimals)} ({_format_rounded(deviation, decimals)})"


def _format_median(values: FloatArray, decimals: int) -> str:
    quantiles = np.quantile(values, [0.25, 0.5, 0.75])
    lower, median, upper = (_format_rounded(x, decimals) for x in quantiles)
    return f"{median} [{lower}, {upper}]"


def _format_rounded(number: float, decimals: int) -> str:
    return f"{round(float(number), decimals):z.{max(decimals, 0)}f}"
