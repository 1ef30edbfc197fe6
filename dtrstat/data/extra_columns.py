"""Columns of the training table that are named after the fit: subgroups and second outcomes."""

import re
from dataclasses import replace

import numpy as np

from dtrstat.data.dtr_data import DTRData
from dtrstat.data.messages import Notes, prefix_errors
from dtrstat.data.temporal_order import describe_future_columns, find_first_stages
from dtrstat.data.trajectories import Trajectories
from dtrstat.formula.condition import evaluate_condition, parse_condition
from dtrstat.formula.labels import Labels, Values, as_labels
from dtrstat.formula.limits import MAX_SIZE
from dtrstat.formula.numeric_parsing import as_numbers, is_extreme
from dtrstat.formula.parsing import get_term_columns
from dtrstat.utils.errors import DTRError

_CONDITION_PATTERN = re.compile(r"[<>=&|]|%in%| in |na\(")


def read_subgroups(data: DTRData, by: str) -> Labels:
    """Return the cohort's levels of `by`, a baseline column of `data` or a condition on some."""
    with prefix_errors("`by`"):
        names, values = _read_values(data, by)
        if later_names := sorted(_find_later_columns(data).intersection(names)):
            raise DTRError(
                f"{later_names[0]!r} is not known at the first decision, so treatment may change "
                "it. Name a baseline column; if it is one, put it in the first stage's formula."
            )
        if by in names or isinstance(values, Labels):
            return as_labels(values)
        return Labels(np.nan_to_num(values, nan=-1).astype(np.intp), (False, True))


def _find_later_columns(data: DTRData) -> set[str]:
    """Return the columns that the formulas and conditions of `data` place after baseline."""
    first, *later = stages = data.spec.stages
    conditions = [(*stage.stage_conditions,) for stage in later]
    names = {*find_first_stages(stages), *get_term_columns(conditions)}
    names.update(get_term_columns([(*data.spec.dropout.all_conditions,)]))
    if survival := data.spec.survival:
        names.update(time for time in survival.decision_times[1:] if isinstance(time, str))
    names -= {*get_term_columns([*first.covariate_terms, (*first.stage_conditions,)])}
    return names.union(describe_future_columns(stages, 1))


def read_second_outcome(data: DTRData, outcome: str) -> Trajectories:
    """Return the trajectories of `data` with `outcome`, a column or a condition, as final reward.

    It must be recorded for everyone who was not lost to follow-up, and is unused for the others.
    """
    if data.spec.survival is not None:
        raise DTRError("`outcome` cannot be used with a fit to a Surv() outcome.")
    trajectories, table = data.trajectories, data.table
    is_complete = ~np.isnan(trajectories.total_outcome)
    with prefix_errors("`outcome`"):
        rows, reward = np.flatnonzero(is_complete), np.zeros(len(is_complete))
        values, table = _read_values(data, outcome)[1][rows], table.select_rows(rows)
        reward[rows] = numbers = as_numbers(values, outcome, table)
        if (is_invalid := np.isnan(numbers) | is_extreme(numbers)).any():
            raise DTRError(
                f"{outcome!r} is missing or beyond {MAX_SIZE:g} for "
                f"{table.describe_rows(is_invalid)} who were not lost to follow-up. Fill in what "
                "it should count as, and fit again."
            )
        if numbers.min() == numbers.max():
            raise DTRError(f"{outcome!r} is the same for every patient, so no regime changes it.")
    return trajectories.replace_outcome(reward)


def _read_values(data: DTRData, text: str) -> tuple[tuple[str, ...], Values]:
    """Return the columns that `text` reads, and its values; a condition's are 0, 1 or NaN."""
    if not isinstance(text, str):
        raise DTRError(
            "give the name of a column or a condition, such as 'age > 65', as text; not "
            f"{type(text).__name__}."
        )
    table = replace(data.table, notes=Notes(), cleaned=dict(data.table.cleaned))
    is_condition = text not in table.column_labels and _CONDITION_PATTERN.search(text)
    condition = parse_condition(text, table.column_labels) if is_condition else None
    names = condition.column_names if condition else (text,)
    if not data.has_all_columns and (absent := sorted({*names} - table.column_labels.keys())):
        raise DTRError(
            f"a pickled or copied fit keeps only its formulas' columns, and not {absent[0]!r}. "
            "Call fit_dtr on the data again."
        )
    table.require_columns(names)
    values = evaluate_condition(condition, table) if condition else table.get_column(text)
    table.notes.emit_warnings(summarised=False)
    return names, values
