"""The l1 selection of the terms with which the dose-response varies."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from dtrstat.induction.decision_data import DecisionData
from dtrstat.solvers.garrote import L1, PenaltyPath
from dtrstat.solvers.lasso import Lasso
from dtrstat.solvers.quadratic import QuadraticLoss
from dtrstat.utils.arm_arrays import compute_effective_sample_size
from dtrstat.utils.typing import FloatArray, IntArray

_FALSE_SELECTION_RATE = 0.1
"""By default, the probability that any term is selected if none modifies the response."""
_MAX_LASSO_COLUMNS = 40


class Selection(NamedTuple):
    """The selected design `columns`, and a function that computes the l1 path of the terms."""

    columns: IntArray
    compute_path: Callable[[], PenaltyPath] | None = None


def select_modifiers(
    step: DecisionData,
    columns: IntArray,
    penalty: L1,
    base: FloatArray,
    dose_terms: FloatArray,
    target: FloatArray,
    weights: FloatArray,
    rows: IntArray | slice,
) -> Selection:
    """Select among the design `columns` of `step` by a group lasso, with one group a term.

    Args:
        penalty: Its strength; by default, that of `_FALSE_SELECTION_RATE`.
        base: The unpenalised regressors, with an intercept, shape (functions, patients).
        dose_terms: The functions of the dose that multiply each column, likewise.
        target, weights: Shape (patients,).
        rows: The patients' indices in `step`.
    """
    if not len(columns):
        return Selection(columns)
    x, root = step.x[rows].T[columns], np.sqrt(weights / weights.mean())
    response = (target - target.mean()) / (target.std() or 1) * root
    base, dose_terms = base * root, (dose_terms - dose_terms.mean(axis=1, keepdims=True)) * root
    term_ids: dict[str, int] = {}
    ids = np.array([term_ids.setdefault(step.raw.column_terms[j], len(term_ids)) for j in columns])
    size = len(dose_terms)
    strength = penalty.strength
    if strength is None:
        strength = float(chdtri(size, _FALSE_SELECTION_RATE / len(term_ids))) / size
    if is_screened := len(columns) > _MAX_LASSO_COLUMNS:
        residual = response - np.linalg.lstsq(base.T, response, rcond=1e-8)[0] @ base
        scores = ((x @ (dose_terms * residual).T) ** 2).sum(axis=1)
        kept = np.isin(ids, ids[np.argsort(-scores)[:_MAX_LASSO_COLUMNS]])
        x, columns, ids = x[kept], columns[kept], np.unique(ids[kept], return_inverse=True)[1]
    crossed = (x[:, None] * dose_terms).reshape(-1, len(response))
    table = np.concatenate([base, x * root, crossed])
    sample_size = max(compute_effective_sample_size(weights), 1)
    loss = QuadraticLoss(
        table @ table.T + 1e-6 * np.eye(len(table)),
        table @ response,
        float(response @ response),
        sample_size,
        len(response) / sample_size,
    )
    lasso = Lasso(loss, np.append(np.full(len(base) + len(x), -1), ids.repeat(size)))
    solution = lasso.solve_path(np.array([strength]))[0]
    is_selected = lasso.compute_group_norms(solution)[0] > 0
    path = None if is_screened else partial(lasso.compute_path, strength, len(term_ids))
    return Selection(columns[is_selected[ids]], path)
