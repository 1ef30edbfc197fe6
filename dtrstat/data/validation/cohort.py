"""Cohorts that are well formed, but from which no valid value can be estimated."""

from collections.abc import Container, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from dtrstat.data.spec import StageSpec
from dtrstat.data.table import Table
from dtrstat.data.trajectories import DecisionStep, Step, Trajectories
from dtrstat.formula.evaluation import Evaluator
from dtrstat.formula.labels import format_values
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import IntArray

_MAX_NESTED_SHARE = 0.25
_MIN_LEVEL_SIZE = 3
"""A rarer level falls in one cluster by chance."""


def check_cohort(trajectories: Trajectories, cluster_column: str | None) -> None:
    """Raise if the outcome is constant, or if terms are nested in `cluster_column`."""
    outcomes = trajectories.total_outcome[~np.isnan(trajectories.total_outcome)]
    if outcomes.min() == outcomes.max():
        raise DTRError(
            f"The outcome is the same for all {len(outcomes):,} patients, so no regime is better "
            "than another. Check the left-hand sides of the formulas."
        )
    if trajectories.cluster_codes is not None:
        for step in trajectories.steps:
            _check_nested_terms(step, trajectories.cluster_codes[step.rows], cluster_column)


def check_cumulative_outcomes(
    stages: Sequence[StageSpec], table: Table, verified: Container[str]
) -> None:
    """Raise if an event indicator of one of `stages` is carried forward into a later outcome.

    Args:
        stages: The stages, whose outcomes are summed.
        table: The patients who completed follow-up.
        verified: Columns that the user declared correct.
    """
    indicators = []
    for outcome in filter(None, (stage.outcome for stage in stages)):
        values = Evaluator(table).evaluate_numbers(outcome.node)
        events = values[values != 0]
        if 0 < len(events) < len(values) and (events == events[0]).all():
            indicators.append((outcome, values != 0))
    for (earlier, earlier_event), (later, later_event) in combinations(indicators, 2):
        names = (*later.column_names, *earlier.column_names)
        p_value = later_event[~earlier_event].mean() ** earlier_event.sum()
        is_carried = later_event[earlier_event].all() and p_value < 1e-4
        if is_carried and not any(name in verified for name in names):
            raise DTRError(
                f"Outcome {later.display_name!r} records the event for everyone for whom "
                f"{earlier.display_name!r} does, {table.describe_rows(earlier_event)}, like a "
                "cumulative indicator. The left-hand sides are added up, so those events would "
                "count twice. Keep only the last indicator as an outcome, or record each event "
                f"once. If twice is intended, pass verified=[{names[0]!r}]."
            )


def _check_nested_terms(step: Step, clusters: IntArray, cluster_column: str | None) -> None:
    """No model can learn a cluster's own coefficient while that cluster is held out."""
    columns = {*step.rule_columns} if isinstance(step, DecisionStep) else set()
    if step.known_propensity is None:
        columns.update(step.propensity_columns, step.outcome_columns)
    is_nested, terms = np.zeros(len(clusters), bool), {}
    for factor in step.large_factors:
        if columns.isdisjoint([*factor.propensity_columns, *factor.rule_columns]) and not (
            factor.has_intercepts and step.known_propensity is None
        ):
            continue
        levels = pd.Series(clusters).groupby(step.design[:, factor.code_column])
        is_member = (levels.transform("nunique") == 1) & (
            levels.transform("size") >= _MIN_LEVEL_SIZE
        )
        if is_member.any():
            is_nested |= is_member.to_numpy()
            terms[step.column_terms[factor.code_column]] = True
    for column in sorted(j for j in columns if j < step.ordinary_column_count):
        is_member = step.design[:, column] != 0
        if is_member.sum() >= _MIN_LEVEL_SIZE and np.ptp(clusters[is_member]) == 0:
            is_nested |= is_member
            terms[step.column_terms[column]] = True
    if is_nested.mean() > _MAX_NESTED_SHARE:
        raise DTRError(
            f"Stage {step.stage}: {format_values(terms)} has a level of its own for the cluster of "
            f"{is_nested.sum():,} patients. Folds hold out whole clusters of {cluster_column!r}, "
            "so they cannot adjust for it. Keep the term and leave out cluster=, for a regime at "
            "these same sites; or keep cluster= and leave out the term, for one at new sites."
        )
