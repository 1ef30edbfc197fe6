"""The smoothed objective, against finite differences and the paper's equation (16)."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from dtrstat import DTRError
from dtrstat.objectives.surrogate_value import (
    LinearScoreFunction,
    StageObjective,
    SurrogateObjective,
)
from dtrstat.objectives.surrogates import SURROGATES, build_surrogate

EXAMPLE_1 = {
    "softsign": lambda x: 1 + x / (1 + np.abs(x)),
    "arctan": lambda x: 1 + 2 / np.pi * np.arctan(np.pi * x / 2),
    "algebraic": lambda x: 1 + x / np.sqrt(1 + x**2),
    "tanh": lambda x: 1 + np.tanh(x),
}


def make_random_step(rng, n, arm_count, has_all_rows):
    rows = np.arange(n) if has_all_rows else np.flatnonzero(rng.random(n) < 0.7)
    m = len(rows)
    feasible_mask = rng.random((arm_count, m)) < 0.8
    feasible_mask[rng.integers(arm_count, size=m), np.arange(m)] = True
    return StageObjective(
        rows,
        arm_scores=rng.normal(size=(arm_count, m)),
        arm=rng.integers(arm_count, size=m),
        inverse_propensity=rng.uniform(1, 4, m),
        feasible_mask=None if has_all_rows else feasible_mask,
        policy=LinearScoreFunction(
            rng.normal(size=(m, 3)), rng.normal(size=3 * (arm_count - 1)), 0.1
        ),
        scale_penalty=0.05,
        score_unit=rng.uniform(0.5, 2),
    )


@given(
    seed=st.integers(0, 1000),
    arms=st.lists(st.integers(2, 4), min_size=1, max_size=4),
    name=st.sampled_from(sorted(SURROGATES)),
    has_outcome=st.booleans(),
)
def test_gradient_matches_finite_differences(seed, arms, name, has_outcome):
    rng, n = np.random.default_rng(seed), 30
    steps = [
        make_random_step(rng, n, k, has_all_rows=index % 2 == 0) for index, k in enumerate(arms)
    ]
    outcome = rng.normal(size=n) if has_outcome else None
    objective = SurrogateObjective(steps, rng.uniform(0.5, 2, n), SURROGATES[name], outcome)
    theta = objective.start / 2
    numerical = approx_fprime(theta, lambda t: objective(t)[0], 1e-7)
    np.testing.assert_allclose(objective(theta)[1], numerical, atol=1e-5)


@pytest.mark.parametrize("name", EXAMPLE_1)
def test_unaugmented_objective_is_equation_16(name):
    rng, n, phi = np.random.default_rng(1), 200, EXAMPLE_1[name]
    h, beta = rng.normal(size=(2, n, 3)), rng.normal(size=(2, 3))
    a, pi, y = rng.choice([-1, 1], (2, n)), rng.uniform(0.2, 0.8, (2, n)), rng.uniform(0, 5, (2, n))
    expected = np.mean(
        [
            (y[0, i] + y[1, i])
            * phi(a[0, i] * (h[0, i] @ beta[0]))
            * phi(a[1, i] * (h[1, i] @ beta[1]))
            / (pi[0, i] * pi[1, i])
            for i in range(n)
        ]
    )
    steps = [
        StageObjective(
            slice(None),
            np.zeros((2, n)),
            a[t] > 0,
            1 / pi[t],
            None,
            LinearScoreFunction(h[t], beta[t]),
        )
        for t in (0, 1)
    ]
    objective = SurrogateObjective(steps, np.ones(n), SURROGATES[name], y.sum(axis=0))
    assert 4 * objective(beta.ravel())[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", EXAMPLE_1)
def test_custom_surrogate_matches_built_in(name):
    x = np.linspace(-4, 4, 40)
    surrogate = build_surrogate(lambda x: 3 * EXAMPLE_1[name](x))
    np.testing.assert_allclose(surrogate.curve(x), SURROGATES[name].curve(x), atol=1e-8)


@pytest.mark.parametrize(
    ("phi", "message"),
    [
        (lambda x: np.minimum(x, 1), "positive"),
        (lambda x: 1 - np.tanh(x), "strictly increasing"),
        (lambda x: 1 + np.sign(x), "strictly increasing"),
        (lambda x: 1 + np.tanh(x - 1), "is constant"),
        (lambda x: 2 + np.tanh(x), "tends to 0"),
        (np.exp, "finite"),
        (lambda x: max(x, 0), "NumPy array"),
    ],
)
def test_a_surrogate_that_breaks_condition_2_is_refused(phi, message):
    with pytest.raises(DTRError, match=message):
        build_surrogate(phi)


def test_infeasible_arm_has_zero_probability():
    feasible_mask = np.array([[True, False], [False, True], [True, True]])
    probabilities, _ = SURROGATES["arctan"].compute_arm_probabilities(
        np.array([[9.0, 0.0], [0.0, 0.0]]), feasible_mask
    )
    np.testing.assert_allclose(probabilities, [[0.5, 0], [0, 0.5], [0.5, 0.5]])
