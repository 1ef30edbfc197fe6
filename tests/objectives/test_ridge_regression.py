"""The iterative ridge regression for many arms agrees with the direct one."""

import numpy as np
import pytest
from scipy.special import softmax

from dtrstat.objectives.contrasts import compute_grams
from dtrstat.objectives.least_squares import build_least_squares
from dtrstat.objectives.ridge_regression import DirectRegression, IterativeRegression
from dtrstat.scores.arm_scores import ArmScores

BLOCKS = np.array([-1, 0, 1, 1, 2, 2, 2])


def build_regressions(confounding):
    rng, n, arm_count = np.random.default_rng(0), 900, 5
    design = np.column_stack([np.ones(n), rng.normal(size=(n, 6))])
    logits = rng.normal(size=(arm_count, 1)) * (0.5 + confounding * design[:, 1])
    propensity = softmax(logits, axis=0)
    arm = (rng.random(n) > propensity.cumsum(axis=0)).sum(axis=0)
    q_values = rng.normal(size=(arm_count, 4)) * [1, 1, 0.2, 0.2] @ design[:, :4].T
    scores = ArmScores(q_values, rng.normal(size=n), arm, propensity, rng.uniform(0.5, 2, n))
    direct = DirectRegression(scores, design, build_least_squares(scores, design))
    return direct, IterativeRegression(scores, design)


@pytest.mark.parametrize("excluded_rows", [None, np.arange(0, 900, 3)])
def test_iterative_solution_matches_direct_solution(excluded_rows):
    ridge = np.array([0, 1, 30, 30, 500, 500, 500.0])
    expected, actual = (fit.solve(ridge, excluded_rows) for fit in build_regressions(1.0))
    assert actual == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("confounding", "tolerance"), [(0.0, 0.05), (1.0, 0.5)])
def test_iterative_ridges_match_direct_ridges(confounding, tolerance):
    expected, actual = (fit.estimate_ridges(BLOCKS) for fit in build_regressions(confounding))
    assert actual[:4] == pytest.approx(expected[:4], rel=tolerance)
    assert actual[4] > 10 * actual[2]


def test_gram_matrices_match_definition():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(50, 3)), rng.normal(size=(6, 50))
    expected = np.einsum("pi,ij,ik->pjk", weights, features, features)
    assert compute_grams(features, weights) == pytest.approx(expected)
