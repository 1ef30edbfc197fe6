"""The margin losses and their solvers, against finite differences and independent solvers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime, linprog

from dtrstat.objectives.hinge import SMOOTH_HINGE, minimize_hinge
from dtrstat.objectives.margins import (
    MarginProblem,
    Softmin,
    compute_exponential_loss,
    estimate_held_out_loss,
    minimize_margin_loss,
)

LOSSES = [Softmin(), SMOOTH_HINGE, compute_exponential_loss]


def make_problem(row_count, stage_count, noise=0.5):
    """Two terms a patient, some of which do not involve a later stage."""
    rng = np.random.default_rng(0)
    features = [
        np.column_stack([np.ones(row_count), rng.normal(size=(row_count, 2))])
        for _ in range(stage_count)
    ]
    patient = np.tile(np.arange(row_count), 2)
    signs = np.sign(
        [x[patient, 1] + 0.3 + noise * rng.normal(size=2 * row_count) for x in features]
    )
    signs[1:] *= rng.random((stage_count - 1, 2 * row_count)) < 0.8
    weights = rng.dirichlet(np.ones(2 * row_count))
    return MarginProblem(features, [np.array([0.0, 1, 1])] * stage_count, patient, signs, weights)


def evaluate_loss(problem, loss, theta):
    return loss(problem.compute_margins(problem.compute_scores(theta)), problem.margin_mask)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("stage_count", [1, 3])
def test_gradient_and_hessian_match_finite_differences(loss, stage_count):
    problem = make_problem(40, stage_count)
    theta = np.random.default_rng(1).normal(0, 0.3, 3 * stage_count)

    def compute_gradient(point):
        return -problem.compute_negative_gradient(evaluate_loss(problem, loss, point)[1])

    numerical = approx_fprime(
        theta, lambda point: problem.weights @ evaluate_loss(problem, loss, point)[0]
    )
    assert compute_gradient(theta) == pytest.approx(numerical, abs=1e-6)
    hessian = problem.compute_hessian(
        problem.compute_score_hessians(*evaluate_loss(problem, loss, theta)), 0 * theta
    )
    assert hessian == pytest.approx(approx_fprime(theta, compute_gradient), abs=1e-5)


@pytest.mark.parametrize("loss", LOSSES[:2])
def test_the_held_out_loss_is_near_that_of_real_refits(loss):
    problem = make_problem(60, 2)
    result, refitted = minimize_margin_loss(problem, loss, 0.02), 0.0
    for patient in range(60):
        patient_weights = problem.weights * (problem.patient == patient)
        theta = minimize_margin_loss(
            replace(problem, weights=problem.weights - patient_weights), loss, 0.02
        ).theta
        refitted += patient_weights @ evaluate_loss(problem, loss, theta)[0]
    optimism = refitted - problem.weights @ evaluate_loss(problem, loss, result.theta)[0]
    assert estimate_held_out_loss(problem, loss, result) == pytest.approx(
        refitted, abs=0.1 * optimism
    )


@pytest.mark.parametrize(("stage_count", "noise"), [(1, 0.5), (2, 0.5), (2, 10), (3, 0.3)])
def test_the_hinge_reaches_the_minimum_of_a_linear_programme(stage_count, noise):
    problem = make_problem(250, stage_count, noise)
    result = minimize_hinge(problem, minimize_margin_loss(problem, SMOOTH_HINGE, 1e-9))
    terms, rows = len(problem.weights), []
    for stage, term in zip(*np.nonzero(problem.signs), strict=True):
        row = np.zeros(3 * stage_count + terms)
        x = problem.features[stage][problem.patient[term]]
        row[problem.stage_slices[stage]], row[3 * stage_count + term] = (
            problem.signs[stage, term] * x,
            1,
        )
        rows.append(-row)
    costs = np.append(np.zeros(3 * stage_count), problem.weights)
    bounds = [(None, None)] * 3 * stage_count + [(0, None)] * terms
    best = linprog(costs, np.array(rows), -np.ones(len(rows)), bounds=bounds)
    min_margins = np.where(
        problem.margin_mask, problem.compute_margins(problem.compute_scores(result.theta)), 1
    ).min(axis=0)
    assert result.converged
    assert problem.weights @ np.maximum(1 - min_margins, 0) == pytest.approx(best.fun, abs=2e-6)
