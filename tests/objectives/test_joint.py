"""The joint objective, against finite differences, least squares and exact reweighted maxima."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import approx_fprime
from scipy.special import expit

from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.objectives.joint import JointObjective, StageTerm
from dtrstat.objectives.smoothed_stage import SmoothedStage
from dtrstat.objectives.stage_terms import StageTermBuilder
from dtrstat.objectives.surrogates import SURROGATES, build_surrogate
from dtrstat.rules.linear_refit import LinearWarmStart
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.garrote import Garrote

ALL_SURROGATES = SURROGATES | {"custom": build_surrogate(lambda x: expit(12 * x))}


def make_arm_scores(contrast, propensity=0.5):
    """Return a two-arm problem whose AIPW contrast is exactly `contrast`."""
    n = len(contrast)
    propensities = np.array([1 - propensity, propensity]).reshape(2, -1) * np.ones(n)
    q_values = np.array([np.zeros(n), contrast])
    return ArmScores(q_values, np.zeros(n), np.arange(n) % 2, propensities, np.ones(n))


def make_builder(arm_scores, features, bandwidth, name="arctan"):
    contrasts = ArmContrasts.from_arm_scores(arm_scores)
    smoothed = SmoothedStage(contrasts, ALL_SURROGATES[name], bandwidth)
    return StageTermBuilder(smoothed, features, arm_scores)


def make_unpenalized_term(builder, start):
    loss = builder.smoothed.build_quadratic(builder.features, start)
    return builder.build_unpenalized(loss, start, np.ones(start.shape[1], bool))


def maximize_terms(*terms):
    rows, patient_count = [slice(None)] * len(terms), len(terms[0].arm)
    solution, converged = JointObjective(terms, rows, patient_count).maximize(1e-5)
    assert converged
    return [coef[0] for coef in solution]


def make_random_term(rng, row_count, arm_count, name):
    mask = rng.random((arm_count, row_count)) < 0.8
    mask[rng.integers(arm_count, size=row_count), np.arange(row_count)] = True
    propensity = rng.dirichlet(np.ones(arm_count), row_count).T * mask
    scores, weights = rng.normal(size=mask.shape), rng.uniform(0.5, 2, row_count)
    smoothed = SmoothedStage(
        ArmContrasts.from_arrays(scores, propensity, weights), ALL_SURROGATES[name], 1.5
    )
    features, basis = rng.normal(size=(row_count, 3)), rng.normal(size=(3 * (arm_count - 1), 4))
    start, l1_weights, ridge = rng.random((3, 4))
    arm = rng.integers(arm_count, size=row_count)
    return StageTerm(smoothed, features, basis, start, start > 0, l1_weights, ridge, 0.7, arm, mask)


@given(
    seed=st.integers(0, 1000),
    arms=st.lists(st.integers(2, 4), min_size=1, max_size=4),
    name=st.sampled_from(sorted(SURROGATES)),
)
def test_gradient_matches_finite_differences(seed, arms, name):
    rng, n = np.random.default_rng(seed), 30
    rows = [np.sort(rng.permutation(n)[: n - 4 * index]) for index in range(len(arms))]
    terms = [make_random_term(rng, len(r), k, name) for r, k in zip(rows, arms, strict=True)]
    objective = JointObjective(terms, rows, n)
    parameters = objective.start / 2
    numerical = approx_fprime(parameters, lambda x: objective.evaluate(x)[0], 1e-7)
    np.testing.assert_allclose(objective.evaluate(parameters)[1], numerical, atol=1e-4)


@pytest.mark.parametrize("name", ALL_SURROGATES)
def test_scale_penalty_matches_quadrature(name):
    surrogate, points = ALL_SURROGATES[name], np.array([-30, -2, -0.1, 0, 0.7, 5])
    expected = [quad(lambda v: v * surrogate.curve(np.array(v))[1], 0, x)[0] for x in points]
    np.testing.assert_allclose(surrogate.scale_penalty(points), expected, atol=1e-6)


@pytest.mark.parametrize("name", ALL_SURROGATES)
@pytest.mark.parametrize("bandwidth", [0.5, 5])
def test_linear_effect_is_the_maximizer_at_every_bandwidth(name, bandwidth):
    """Each patient has a twin with the opposite noise, and the covariate is skewed."""
    rng, expected = np.random.default_rng(0), np.array([-1.0, 0.8])
    features = np.tile(np.column_stack([np.ones(200), rng.lognormal(size=200)]), (2, 1))
    arm_scores = make_arm_scores(features @ expected + np.repeat([1, -1], 200))
    builder = make_builder(arm_scores, features, bandwidth, name)
    [coef] = maximize_terms(make_unpenalized_term(builder, np.array([[-0.5, 0.6]])))
    np.testing.assert_allclose(coef, expected, atol=1e-3)


def test_wide_bandwidth_gives_the_garrote_of_weighted_least_squares():
    rng, n, strength = np.random.default_rng(0), 500, 6.0
    features = np.column_stack([np.ones(n), rng.normal(0.3, 1, size=(n, 3))])
    contrast, propensity = (
        features @ [0.2, 1, 0.3, 0] + rng.normal(size=n),
        rng.uniform(0.1, 0.9, n),
    )
    builder = make_builder(make_arm_scores(contrast, propensity), features, 1e3)
    garrote = Garrote(builder.smoothed.contrasts.build_quadratic(features), np.arange(-1, 3))
    root = np.sqrt(propensity * (1 - propensity))
    least_squares = np.linalg.lstsq(features * root[:, None], contrast * root)[0]
    np.testing.assert_allclose(garrote.initial_coef, least_squares, atol=1e-7)
    [coef] = maximize_terms(builder.build_penalized(garrote, np.ones(3), strength))
    expected = garrote.compute_coefficients(garrote.compute_shrinkage_factors(strength))
    np.testing.assert_allclose(coef, expected, atol=1e-4)
    assert coef[3] == 0 < coef[2] < 0.95 * least_squares[2]


def test_later_stage_favors_patients_who_followed_the_earlier_rule():
    """The first rule gives arm 1 to all. The second effect is 1 after it, and -1 after arm 0."""
    ones, start = np.ones((400, 1)), np.array([[1.0]])
    noise = np.tile([0.1, 0.1, -0.1, -0.1], 100)
    first = make_builder(make_arm_scores(1 + noise), ones, 0.2)
    second = make_builder(make_arm_scores(np.tile([-1.0, 1.0], 200)), ones, 1e4)
    terms = make_unpenalized_term(first, start), make_unpenalized_term(second, 0 * start)
    probability = 0.5 + np.arctan(np.pi / 2 / 0.2) / np.pi
    follower, deviator = 0.5 + probability, 0.5 + (1 - probability)
    expected = (follower - deviator) / (follower + deviator)
    assert maximize_terms(*terms)[1][0] == pytest.approx(expected, abs=1e-3)


def test_newton_step_approximates_reweighted_maximum():
    rng, n = np.random.default_rng(0), 3000
    features = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    arm_scores = make_arm_scores(np.sign(features @ [0.3, 1, 0.5]) + rng.normal(size=n))

    def maximize_value(arm_scores):
        builder = make_builder(arm_scores, features, 0.5)
        return maximize_terms(make_unpenalized_term(builder, np.array([[0.3, 1, 0.5]])))[0]

    smoothed, coef = make_builder(arm_scores, features, 0.5).smoothed, maximize_value(arm_scores)
    start = LinearWarmStart(smoothed, features, np.arange(-1, 2), coef[None], None, np.ones(2))
    resamples = [replace(arm_scores, weights=rng.exponential(size=n)) for _ in range(30)]
    exact = np.array([maximize_value(resample) for resample in resamples])
    stepped = np.array([start.update_coefficients(r, features).coef[0, 0] for r in resamples])
    assert ((stepped - exact).std(axis=0) < 0.2 * exact.std(axis=0)).all()
