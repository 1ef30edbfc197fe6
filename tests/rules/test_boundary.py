"""Sigmoid boundaries recover planted jumps, and their held-out scores are not optimistic."""

import numpy as np
import pytest

from dtrstat.rules.auto.learner import Auto
from dtrstat.rules.boundary.regression import BoundaryProblem
from dtrstat.rules.boundary.search import find_boundaries
from dtrstat.rules.boundary.sigmoid import Sigmoid
from tests.rules.cohorts import compute_relative_regret, fit_one_stage, simulate_cohort


def build_problem(z, outcome):
    row_count = len(outcome)
    covariates, arm = np.vstack([np.ones(row_count), z]), np.arange(row_count) * 2 // row_count
    outcome = (outcome - outcome.mean()) / outcome.std()
    return BoundaryProblem(z, np.zeros(len(z), bool), covariates, outcome, np.ones(row_count), arm)


@pytest.mark.parametrize(
    "compute_index",
    [
        lambda z: z[0] - 0.6 * z[2] - 0.4,
        lambda z: z[1] ** 2 + z[3] ** 2 - 1.5,
        lambda z: np.abs(z[0] - 0.3) - z[1] - 0.5,
    ],
    ids=["oblique", "circle", "corner"],
)
def test_search_recovers_planted_boundary(compute_index):
    rng = np.random.default_rng(0)
    z, new_z = rng.normal(size=(2, 5, 1200))
    outcome = z[4] + 4 * (compute_index(z) > 0) + 0.5 * rng.normal(size=1200)
    sigmoid = find_boundaries(build_problem(z, outcome)).boundaries[0].sigmoid
    agreement = np.mean((sigmoid.compute_index(new_z) > 0) == (compute_index(new_z) > 0))
    assert max(agreement, 1 - agreement) > 0.985


def test_search_seldom_finds_boundary_in_linear_outcome():
    rng, counts = np.random.default_rng(0), []
    for _ in range(20):
        z = rng.normal(size=(5, 400))
        counts.append(
            len(find_boundaries(build_problem(z, z[0] + rng.normal(size=400))).boundaries)
        )
    assert sum(counts) <= 2


def test_held_out_error_exceeds_training_error_by_the_boundary_parameters():
    rng = np.random.default_rng(1)
    z = rng.normal(size=(3, 400))
    fit = find_boundaries(build_problem(z, 3 * (z[0] + z[1] > 0) + rng.normal(size=400)))
    # Each patient pulls the index towards their own outcome.
    assert (fit.index_influence[0] * fit.residual * fit.slopes[0]).sum() > 0
    # Ten linear coefficients alone would add about 2 * 10 / 400 of the training error.
    assert 1.055 < fit.held_out_error / fit.residual_sum < 1.2


def test_truncated_sigmoid_keeps_terms_of_leading_columns():
    sigmoid = Sigmoid(np.arange(7.0), np.array([0.5, -1])).truncate_columns(1)
    expected = 0 + 1 * 2 + 3 * (2**2 - 1) / 2 + 5 * (1.5 - 0.8)
    assert sigmoid.compute_index(np.array([[2.0], [9]])) == pytest.approx([expected])


def test_boundaries_lower_auto_regret_where_effect_and_prognosis_jump():
    def compute_effect(data):
        return 3.0 * (data["x0"] > data["x2"] ** 2 - 0.5) - 2

    data = simulate_cohort(compute_effect, row_count=800)
    data["Y"] += 6 * (data["x1"] > data["x2"])
    with_boundaries, without = (
        compute_relative_regret(fit_one_stage(data, rule), compute_effect)
        for rule in (Auto(), Auto(("spline", "kernel", "neural", "boosted")))
    )
    assert with_boundaries < min(0.025, 0.7 * without)
