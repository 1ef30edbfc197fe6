"""The group garrote, on orthonormal designs whose solutions are known in closed form."""

import numpy as np
import pytest

from dtrstat.solvers.garrote import Garrote, select_groups
from dtrstat.solvers.quadratic import QuadraticLoss, solve_subsets


def build_garrote(z, row_count=1000, **options):
    """Return the garrote of columns with the z-statistics `z`, after an intercept of 0."""
    moment = np.append(0.0, z)
    total = moment @ moment + row_count - len(z)
    loss = QuadraticLoss(np.eye(len(moment)), moment, total, row_count, 1.0)
    return Garrote(loss, np.arange(-1, len(z)), **options)


def test_factors_match_the_closed_form():
    z, inflation = np.array([5, -3, 3, 1.5]), np.array([1, 1, 4, 1])
    garrote = build_garrote(z, variance_inflation=inflation)
    expected = np.maximum(1 - 4 * inflation / z**2, 0)
    np.testing.assert_allclose(garrote.compute_shrinkage_factors(4), expected, atol=1e-6)
    assert not garrote.compute_shrinkage_factors(np.inf).any()


def test_strength_has_a_minimum_for_equally_weak_effects():
    assert build_garrote(np.full(30, 2.0)).select_strength() == pytest.approx(0.7 * np.log(31))


def test_real_term_that_adds_almost_nothing_is_dropped():
    """Beside a z of 150, a z of 3.2 adds 0.0003 standard deviations of the noise."""
    garrote = build_garrote(np.array([150, 3.2]), row_count=10_000)
    assert garrote.compute_shrinkage_factors(garrote.select_strength())[1] == 0


def test_noise_variance_allows_for_the_screen():
    estimates = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, y = np.column_stack([np.ones(200), rng.normal(size=(200, 250))]), rng.normal(size=200)
        loss = QuadraticLoss(x.T @ x, x.T @ y, y @ y, 200, 1.0)
        estimates.append(Garrote(loss, np.arange(-1, 250)).noise_variance)
    assert np.mean(estimates) == pytest.approx(1, abs=0.15)


def test_debiased_coefficients_match_separate_regressions():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 4)) + rng.normal(size=(50, 1)), rng.normal(size=50)
    coef = QuadraticLoss(x.T @ x, x.T @ y, y @ y, 50, 1.0).solve_debiased_coefficients(np.arange(2))
    added = [np.linalg.lstsq(x[:, [0, 1, j]], y)[0][2] for j in (2, 3)]
    np.testing.assert_allclose(coef, [*np.linalg.lstsq(x[:, :2], y)[0], *added], rtol=1e-4)


@pytest.mark.parametrize("row_count", [60, 400])
def test_selection_of_several_losses_equals_one_garrote_for_each(row_count):
    rng, groups = np.random.default_rng(0), np.array([-1, 0, 0, 1, 2, 3, 4, 4, 5])
    x = np.column_stack([np.ones(row_count), rng.normal(1, 1, (row_count, 7)), np.zeros(row_count)])
    targets = x @ (0.1 * np.arange(9) % 0.3) + rng.normal(size=(30, row_count))
    losses = [QuadraticLoss(x.T @ x, y @ x, y @ y, row_count, 1.0) for y in targets]
    inflation = rng.uniform(1, 2, 6)
    is_kept, initial, screens = select_groups(losses, groups, inflation, 2.0)
    garrotes = [Garrote(loss, groups, inflation) for loss in losses]
    expected = [g.compute_relaxed_coefficients(g.compute_shrinkage_factors(2.0)) for g in garrotes]
    assert len(screens) == (30 if row_count == 60 else 0)
    assert len(np.unique(is_kept, axis=0)) > 3
    np.testing.assert_allclose(solve_subsets(losses, is_kept), expected, atol=1e-9)
    np.testing.assert_allclose(initial, [g.initial_coef for g in garrotes], atol=1e-9)
