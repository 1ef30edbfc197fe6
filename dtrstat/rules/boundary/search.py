"""Add boundaries one at a time, and fit each by Gauss-Newton steps under a sparse prior."""

import numpy as np

from dtrstat.rules.boundary.regression import (
    PRECISION_LIMITS,
    Boundary,
    BoundaryFit,
    BoundaryProblem,
)
from dtrstat.rules.boundary.sigmoid import Sigmoid
from dtrstat.rules.boundary.starts import generate_starts
from dtrstat.utils.linalg import invert_cholesky
from dtrstat.utils.typing import FloatArray

_MAX_BOUNDARIES = 4
_TRIAL_STEPS, _GROWTH_STEPS, _FINAL_STEPS = 4, 6, 4
_BOUNDARY_PENALTY, _TERM_PENALTY = 8.0, 3.0
"""The decrease in held-out deviance that a boundary must give, and each of its terms."""
_PRECISION_INFLATION, _INFLATION_PER_ROW, _PRECISION_UPDATES = 2.5, 0.1, 2
"""A term needs a squared z above the inflation, which rises with the rows near the boundary."""
_RESTART_SCALE = 0.1
"""A pruned coefficient restarts with this prior scale, relative to that of the index."""
_MAX_INDEX_CHANGE, _MAX_DEVIANCE_INCREASE, _STEP_FACTORS = 3.0, 20.0, (1, 1 / 3, 1 / 9)
_MIN_SLOPE, _MAX_SLOPE_RATIO, _SLOPE_RIDGE = 2.5, 1.7, 1e-3
"""The slope is the standard deviation of an index; one step changes it by at most the ratio."""


def find_boundaries(problem: BoundaryProblem) -> BoundaryFit:
    """Return the fit of `problem` with the boundaries that lower its leave-one-out error."""
    fit = BoundaryFit(problem, (), problem.weights)
    for position in range(_MAX_BOUNDARIES):
        trials = [_add_boundary(fit, coef) for coef in generate_starts(fit)]
        trial = min([fit, *trials], key=lambda candidate: candidate.held_out_error)
        if trial is fit:
            break
        trial = _refine_boundary(trial, position, _GROWTH_STEPS)
        penalty = _BOUNDARY_PENALTY + _TERM_PENALTY * trial.boundaries[-1].is_active.sum()
        if len(problem.arm) * np.log(fit.held_out_error / trial.held_out_error) < penalty:
            break
        fit = trial
        for earlier in range(position):
            fit = _refine_boundary(fit, earlier, 2)
    for position in range(len(fit.boundaries)):
        fit = _refine_boundary(fit, position, _FINAL_STEPS)
    return fit


def _add_boundary(fit: BoundaryFit, coef: FloatArray) -> BoundaryFit:
    """Return `fit` with one more boundary, after `_TRIAL_STEPS` from `coef`."""
    problem, precisions = fit.problem, np.append(PRECISION_LIMITS[0], 1 / (coef[1:] ** 2 + 0.5))
    boundary = Boundary(problem, Sigmoid(coef, np.zeros(len(problem.z))), precisions)
    fit = BoundaryFit(problem, (*fit.boundaries, boundary), problem.weights)
    fit = BoundaryFit(problem, fit.boundaries, fit.estimate_row_weights())
    for _ in range(_TRIAL_STEPS):
        fit = _update_boundary(fit, len(fit.boundaries) - 1, np.inf)
    return fit


def _refine_boundary(fit: BoundaryFit, position: int, step_count: int) -> BoundaryFit:
    """Take `step_count` steps in boundary `position`; pruned terms may return in the first."""
    max_precision = float(_RESTART_SCALE * fit.boundaries[position].index.std() + 1e-6) ** -2
    for step in range(step_count):
        fit = _update_boundary(fit, position, np.inf if step else max_precision)
    return fit


def _update_boundary(fit: BoundaryFit, position: int, max_precision: float) -> BoundaryFit:
    """Update the direction of boundary `position` at a fixed slope, and then its slope.

    A prior that also shrank the slope would trade it for a larger jump, until the sigmoid is
    linear. Prior precisions start at no more than `max_precision`.
    """
    boundary, row_count = fit.boundaries[position], len(fit.residual)
    derivatives, size = boundary.compute_derivatives(), len(boundary.precisions)
    jacobian = fit.project_out(derivatives * fit.slopes[position])
    hessian, gradient = jacobian @ jacobian.T, jacobian @ (fit.residual * fit.root_weights)
    parameters = np.append(boundary.sigmoid.coef, boundary.sigmoid.knots)
    is_coef, slope = np.arange(len(parameters)) < size, float(boundary.index.std()) + 1e-6
    # The gradient of the log slope, which a stiff penalty holds constant.
    normal = derivatives @ (boundary.index - boundary.index.mean()) * is_coef / row_count / slope**2
    constrained = hessian + 1e4 * np.outer(normal, normal)
    proximity = boundary.values * (1 - boundary.values) + 1e-12
    target, precisions = _solve_sparse(
        boundary,
        constrained,
        gradient + constrained @ parameters,
        np.minimum(boundary.precisions, max_precision),
        _PRECISION_INFLATION * (1 + _INFLATION_PER_ROW * float(proximity.sum())),
    )
    step = target - parameters
    change = np.sqrt(np.average((step @ derivatives) ** 2, weights=proximity))
    step *= _MAX_INDEX_CHANGE / max(change, _MAX_INDEX_CHANGE)
    weights, boundaries = fit.estimate_row_weights(), list(fit.boundaries)
    for factor in _STEP_FACTORS:
        moved = parameters + factor * step
        coef, ridge = moved * is_coef, _SLOPE_RIDGE * slope**2
        score = coef @ (gradient - hessian @ (factor * step)) - ridge
        ratio = 1 + score / (coef @ hessian @ coef + ridge)
        ratio = max(
            min(ratio, _MAX_SLOPE_RATIO), 1 / _MAX_SLOPE_RATIO, min(_MIN_SLOPE / slope, 1e3)
        )
        moved[:size] *= ratio
        boundaries[position] = boundary.replace_parameters(moved, precisions / ratio**2)
        updated = BoundaryFit(fit.problem, tuple(boundaries), weights)
        if updated.residual_sum < fit.residual_sum * (1 + _MAX_DEVIANCE_INCREASE / row_count):
            break
    return updated


def _solve_sparse(
    boundary: Boundary,
    hessian: FloatArray,
    moment: FloatArray,
    precisions: FloatArray,
    inflation: float,
) -> tuple[FloatArray, FloatArray]:
    """Return the parameters of `boundary` and their `precisions`, after MacKay's updates.

    The loss is b'Hb - 2 b'm, for H = `hessian` and m = `moment`. Each update is multiplied by
    `inflation`, so the precision of a term with a smaller squared z grows without bound.
    """
    size = len(precisions)
    for update in range(_PRECISION_UPDATES + 1):
        root = invert_cholesky(hessian + np.diag(boundary.append_knot_precisions(precisions)))
        parameters = root @ moment @ root
        if update < _PRECISION_UPDATES:
            effective_df = 1 - precisions * np.vecdot(root.T, root.T)[:size]
            precisions = inflation * (effective_df + 1e-6) / (parameters[:size] ** 2 + 1e-12)
            precisions = np.append(0, precisions[1:]).clip(*PRECISION_LIMITS)
    return parameters, precisions
