"""The forms that the nuisance models take with many columns or arms."""

import numpy as np
import pytest

from dtrstat.data.rank import find_independent_columns
from dtrstat.nuisance import logistic
from dtrstat.nuisance.base import OutcomeSample
from dtrstat.nuisance.basis_selection import select_basis
from dtrstat.objectives import effect_modification
from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.objectives.smoothed_stage import SmoothedStage
from dtrstat.objectives.surrogates import SURROGATES
from dtrstat.utils.arm_arrays import compute_multinomial_information, compute_softmax


@pytest.mark.parametrize(("row_count", "arm_count"), [(200, 2), (1500, 3)])
def test_a_wide_propensity_fit_matches_newtons_method(monkeypatch, row_count, arm_count):
    rng = np.random.default_rng(0)
    x = 0.9 * rng.normal(size=(row_count, 300)) + 0.4 * rng.normal(size=(row_count, 1))
    utilities = rng.gumbel(size=(arm_count, row_count))
    utilities[1] += x[:, :4].sum(axis=1)
    arguments = (
        x,
        np.zeros(300, bool),
        utilities.argmax(axis=0),
        arm_count,
        np.ones(row_count),
        None,
    )
    wide = logistic.fit_logistic(*arguments)
    monkeypatch.setattr(logistic, "_MAX_NEWTON_COEFFICIENTS", 10_000)
    expected = logistic.fit_logistic(*arguments)(x, None)
    np.testing.assert_allclose(wide(x, None), expected, atol=2e-3)


def test_the_information_of_many_arms_is_the_sum_of_kronecker_products():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(50, 3)), rng.uniform(size=50)
    probabilities = compute_softmax(rng.normal(size=(7, 50)), None)
    expected = sum(
        weight * np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row))
        for weight, p, row in zip(weights, probabilities[1:].T, x, strict=True)
    )
    np.testing.assert_allclose(compute_multinomial_information(x, probabilities, weights), expected)


def test_a_u_shape_is_found_among_hundreds_of_columns():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(1000, 600)), rng.integers(2, size=1000)
    target = 2 * x[:, 0] + np.abs(x[:, 555]) + rng.normal(size=1000)
    basis = select_basis(OutcomeSample(x, np.zeros(600, bool), arm, 2, target, np.ones(1000)))
    assert 555 in basis.knot_columns


def test_copies_are_found_among_more_columns_than_rows():
    x = np.random.default_rng(0).normal(size=(20, 500))
    x[:, 100], x[:, 7], x[:, 499] = 3 - 2 * x[:, 5], x[:, 300], x[:, 5]
    x[:, 200] = x[:, 9] + 1e-3 * x[:, 10]
    kept = find_independent_columns(x, np.arange(500))
    assert np.setdiff1d(np.arange(500), kept).tolist() == [100, 300, 499]


def test_the_joint_test_of_many_columns_matches_double_precision(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 300)) + rng.normal(size=(800, 1))
    scores = np.array([np.zeros(800), 0.05 * x[:, 0] + rng.normal(size=800)])
    contrasts = ArmContrasts.from_arrays(scores, np.full((2, 800), 0.5), np.ones(800), None)
    model = effect_modification.ConstantEffectModel(contrasts)
    p_value = model.test_jointly(model.center_columns(x), np.ones(300))
    monkeypatch.setattr(effect_modification, "_MAX_DOUBLE_PRECISION_COLUMNS", 1000)
    expected = model.test_jointly(model.center_columns(x), np.ones(300))
    assert 0 < p_value == pytest.approx(expected, rel=1e-3)
    assert expected < 1


def test_the_curvature_of_more_columns_than_rows_matches_that_of_padded_rows():
    rng = np.random.default_rng(0)
    x, scores, coef = rng.normal(size=(90, 60)), rng.normal(size=(3, 90)), rng.normal(size=(2, 60))

    def compute_curvature(row_count):
        weights = 1.0 * (np.arange(row_count) < 30)
        propensity = np.full((3, row_count), 1 / 3)
        contrasts = ArmContrasts.from_arrays(scores[:, :row_count], propensity, weights, None)
        stage = SmoothedStage(contrasts, SURROGATES["arctan"], 5.0)
        curvature = stage.compute_curvature(x[:row_count], coef)
        return curvature / curvature.trace()

    np.testing.assert_allclose(compute_curvature(30), compute_curvature(90), atol=1e-7)
