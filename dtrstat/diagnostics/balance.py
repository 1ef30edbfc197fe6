"""How alike the arms' patients are, before and after weighting by their propensities."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from dtrstat.data import UNCENSORED
from dtrstat.data.trajectories import Trajectories
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import StepData
from dtrstat.nuisance.adaptive.conditions import ConditionBasis
from dtrstat.nuisance.adaptive.naming import format_basis
from dtrstat.nuisance.adaptive.search import find_confounding_basis
from dtrstat.nuisance.adaptive.step_problem import build_search_problem, list_future_outcomes
from dtrstat.nuisance.adaptive.term_grid import QUANTILES
from dtrstat.nuisance.base import select_columns
from dtrstat.nuisance.logistic import FittedLogistic
from dtrstat.nuisance.positivity import FAMILYWISE_ERROR_RATE
from dtrstat.utils.linalg import make_row_chunks
from dtrstat.utils.typing import FloatArray, IntArray

MAX_STANDARDIZED_DIFFERENCE = 0.1


class BalanceRow(NamedTuple):
    """The standardised difference in `term` between two `groups`, around weighting."""

    term: str
    groups: str
    before: float
    after: float
    flagged: bool


def compute_balance(
    step: StepData, labels: Sequence[object], trajectories: Trajectories
) -> pd.DataFrame:
    """Return, for each term of `step`, the two groups that differ most after weighting.

    The terms are the history's columns, the basis of the default models, and any threshold or
    interaction that a new search finds unbalanced. `flagged` marks a difference that is both
    large and significant or, in a column, a very large one that remains of significant confounding.

    Args:
        step: A step of `trajectories`, with its fitted propensities.
        labels: The arms' names.
        trajectories: The cohort, whose outcomes guide the search.
    """
    columns = np.union1d(step.raw.propensity_columns, step.raw.outcome_columns)
    if isinstance(step, DecisionData):
        columns = np.union1d(columns, step.raw.select_ordinary_columns(step.raw.formula_columns))
    columns = columns[step.scaling.inverse_scale[columns] > 0]
    comparisons = list(_iter_comparisons(step, labels))
    terms = [(step.raw.column_names[j], j) for j in columns]
    rows = _compare_groups(step, comparisons, step.x, terms, is_searched=False)

    def compare_on_basis(basis: ConditionBasis, inputs: IntArray) -> list[BalanceRow]:
        if not basis.products:
            return []
        values = basis.evaluate(select_columns(step.x, inputs)).T
        names = [(name, k) for k, name in enumerate(format_basis(basis, step, inputs))]
        return _compare_groups(step, comparisons, values, names, is_searched=True)

    fitted = step.fitted_propensity
    if isinstance(fitted, FittedLogistic) and fitted.model.basis.products:
        rows += compare_on_basis(fitted.model.basis, step.raw.propensity_columns)
    else:
        rows += compare_on_basis(step.outcome_basis, step.raw.outcome_columns)
    if not any(row.flagged for row in rows[len(terms) * len(comparisons) :]):
        outcomes = list_future_outcomes(trajectories, step.index)
        columns = step.raw.select_ordinary_columns(columns)
        problem = build_search_problem(step, columns, step.propensity, outcomes)
        basis = find_confounding_basis(problem, step.seed)
        rows += [row for row in compare_on_basis(basis, columns) if row.flagged]
    table = pd.DataFrame(rows, columns=BalanceRow._fields)
    table = table.sort_values(["flagged", "after"], key=abs, ascending=False, kind="stable")
    return table.drop_duplicates("term").sort_index()


def _compare_groups(
    step: StepData,
    comparisons: Sequence[tuple[str, FloatArray]],
    values: FloatArray,
    terms: Sequence[tuple[str, int]],
    *,
    is_searched: bool,
) -> list[BalanceRow]:
    """Return a row for each of `comparisons` at `step` and each of `terms`.

    `terms` are names with their columns of `values`. If they are the result of a search
    (`is_searched`), the tests are corrected for all the thresholds that it could have chosen.
    """
    term_count = len(QUANTILES) * step.x.shape[1] if is_searched else len(terms)
    critical = -ndtri(FAMILYWISE_ERROR_RATE / 2 / max(term_count * len(comparisons), 1))
    rows = []
    for title, weights in comparisons:
        weights = weights / weights.sum(axis=1, keepdims=True)
        before, after = _compute_differences(values, weights)
        for name, j in terms:
            size, x = abs(after[j]) / MAX_STANDARDIZED_DIFFERENCE, values[:, j]
            flagged = size > 1 and _compute_z(x, weights[2:], step.cluster_ids) > critical
            if size > 2.5 and not (flagged or is_searched):
                flagged = _compute_z(x, weights[:2], step.cluster_ids) > critical
            rows.append(BalanceRow(name, title, before[j], after[j], bool(flagged)))
    return rows


def _iter_comparisons(step: StepData, labels: Sequence[object]) -> Iterator[tuple[str, FloatArray]]:
    """Yield each pair of groups, with their weights before and after, shape (4, patients).

    Two arms are compared among those who could have had either; the uncensored, with everyone.
    """
    weights, mask = step.weights, step.raw.observable_mask
    if not isinstance(step, DecisionData):
        uncensored = weights * (step.arm == UNCENSORED)
        reweighted = uncensored / step.observed_arm_propensity
        yield f"{labels[0]} - all", np.array([uncensored, weights, reweighted, weights])
        return
    for first, second in combinations(range(len(labels)), 2):
        groups = np.array([step.arm == second, step.arm == first]) * weights
        if mask is not None:
            groups *= mask[first] & mask[second]
        if groups.any(axis=1).all():
            reweighted = groups / step.observed_arm_propensity
            yield f"{labels[second]} - {labels[first]}", np.concatenate([groups, reweighted])


def _compute_differences(x: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the means of `x` under `weights` 0 less 1, and 2 less 3, in pooled deviations."""
    means = weights @ x
    squares = np.sum([weights[:2, rows] @ x[rows] ** 2 for rows in make_row_chunks(len(x))], axis=0)
    variance = (squares - means[:2] ** 2).mean(axis=0)
    std = np.sqrt(np.where(variance > 1e-9, variance, 1))
    return (means[0] - means[1]) / std, (means[2] - means[3]) / std


def _compute_z(x: FloatArray, weights: FloatArray, cluster_ids: IntArray | None) -> float:
    """Return the absolute z-statistic of the difference in `x` between two rows of `weights`."""
    influence = (weights[0] - weights[1]) * (x - weights.mean(axis=0) @ x)
    if cluster_ids is not None:
        influence = np.bincount(cluster_ids, influence)
    return abs(float(influence.sum())) / max(float(np.linalg.norm(influence)), 1e-300)
