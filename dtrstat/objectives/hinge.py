"""Minimise the hinge loss of the smallest margin, with a ridge, by quadratic programming.

Only terms near a kink of the loss need constraints. A smoothed hinge finds them; PIQP solves the
programme in those, with the other terms' multipliers held; and the duality gap says when to stop.
"""

import numpy as np
from scipy import sparse
lazy import piqp

from dtrstat.objectives.margins import MarginProblem, MarginSolution, Softmin, minimize_margin_loss
from dtrstat.utils.typing import FloatArray, IntArray

SMOOTH_HINGE = Softmin(margin=1.0, temperature=0.5)
"""Replaces the hinge where a gradient or a Hessian is needed."""

MAX_ROUNDS = 5
_GAP_TOLERANCE = 1e-6
_TEMPERATURE_RATIO = 0.2
_TEMPERATURES = SMOOTH_HINGE.temperature * _TEMPERATURE_RATIO ** np.arange(1, 10)


def minimize_hinge(problem: MarginProblem, start: MarginSolution) -> MarginSolution:
    """Minimise the weighted sum of max(0, 1 - smallest margin), under the ridge of `start`."""
    best, ridge, penalty = start.theta, start.ridge, problem.build_penalty(start.ridge)
    batch_size = 100 + len(best)
    initial = best
    for temperature in _TEMPERATURES:
        loss, previous = Softmin(1.0, temperature), best
        best = minimize_margin_loss(problem, loss, ridge, initial, 1e-7 * temperature).theta
        # The solution is nearly linear in the temperature.
        initial = best + _TEMPERATURE_RATIO * (best - previous)
        multipliers = problem.evaluate_loss(loss, problem.compute_scores(best))[1]
        duality_gaps = _compute_duality_gaps(problem, best, multipliers)
        if np.sort(duality_gaps)[:-batch_size].sum() < _GAP_TOLERANCE / 4:
            break
    free = np.empty(0, np.intp)
    for _ in range(MAX_ROUNDS):
        free = np.union1d(free, np.argsort(-duality_gaps, kind="stable")[: batch_size + len(free)])
        multipliers[:, free] = 0
        fixed_term = problem.compute_negative_gradient(multipliers)
        result = _solve_program(problem, penalty, fixed_term, free)
        if result is None:
            break
        theta, multipliers[:, free] = result
        duality_gaps = _compute_duality_gaps(problem, theta, multipliers)
        value = _compute_objective(problem, penalty, theta)
        # Where very many terms sit on a kink, the programme's bound is better than its solution.
        best_value = _compute_objective(problem, penalty, best)
        if value <= best_value:
            best, best_value = theta, value
        if best_value - (value - duality_gaps.sum()) < _GAP_TOLERANCE:
            return MarginSolution(best, ridge, True)
    return MarginSolution(best, ridge, False)


def _compute_violations(problem: MarginProblem, theta: FloatArray) -> FloatArray:
    return (1 - problem.compute_margins(problem.compute_scores(theta))) * problem.margin_mask


def _compute_objective(problem: MarginProblem, penalty: FloatArray, theta: FloatArray) -> float:
    losses = _compute_violations(problem, theta).max(axis=0, initial=0)
    return float(problem.weights @ losses + penalty @ theta**2 / 2)


def _compute_duality_gaps(
    problem: MarginProblem, theta: FloatArray, multipliers: FloatArray
) -> FloatArray:
    """Return each term's share of the duality gap at `theta`; `multipliers` are per unit weight."""
    violations = _compute_violations(problem, theta)
    losses = violations.max(axis=0, initial=0)
    return problem.weights * (losses - (multipliers * violations).sum(axis=0))


def _solve_program(
    problem: MarginProblem, penalty: FloatArray, fixed_term: FloatArray, free: IntArray
) -> tuple[FloatArray, FloatArray] | None:
    """Return the parameters and the `free` terms' multipliers; the others give `fixed_term`."""
    stage, term = np.nonzero(problem.margin_mask[:, free])
    rows = np.zeros((len(term), len(penalty)))
    for s, (x, part) in enumerate(zip(problem.features, problem.stage_slices, strict=True)):
        terms = free[term[stage == s]]
        rows[stage == s, part] = x[problem.patient[terms]] * problem.signs[s, terms, None]
    slacks = sparse.eye(len(free), format="csr")[term]
    # Costs of order 1 suit the solver's tolerances.
    scale, zeros = 1 / problem.weights[free].mean(), np.zeros(len(free))
    costs = scale * problem.weights[free]
    solver = piqp.SparseSolver()
    solver.setup(
        P=sparse.diags(np.append(scale * penalty, zeros), format="csc"),
        c=np.append(-scale * fixed_term, costs),
        G=sparse.hstack([sparse.csc_matrix(rows), slacks], format="csc"),
        h_l=np.ones(len(term)),
        x_l=np.append(np.full(len(penalty), -np.inf), zeros),
    )
    if solver.solve() != piqp.PIQP_SOLVED:
        return None
    multipliers = np.zeros((len(problem.stage_slices), len(free)))
    multipliers[stage, term] = solver.result.z_l / costs[term]
    multipliers /= np.maximum(multipliers.sum(axis=0), 1)
    return solver.result.x[: len(penalty)].copy(), multipliers
