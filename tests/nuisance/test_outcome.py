"""The built-in outcome model."""

import numpy as np
import pytest

from dtrstat.nuisance.base import OutcomeSample
from dtrstat.nuisance.outcome import RidgeOutcome


def fit_outcome(x, arm, y, weights, has_formula=True):
    sample = OutcomeSample(x, np.zeros(x.shape[1], bool), arm, arm.max() + 1, y, weights)
    return RidgeOutcome(has_formula).fit(sample)


@pytest.mark.parametrize("arm_count", [2, 3])
def test_q_values_equal_leave_one_out_predictions(arm_count):
    rng, n = np.random.default_rng(0), 150
    x, arm, weights = rng.normal(size=(n, 2)), rng.integers(arm_count, size=n), rng.uniform(1, 2, n)
    y = 5 + x[:, 0] + arm * x[:, 1] + 0.3 * rng.normal(size=n)
    model = fit_outcome(x, arm, y, weights)
    for i in range(10):
        train = np.arange(n) != i
        expected = fit_outcome(x[train], arm[train], y[train], weights[train]).predict(x[[i]])
        np.testing.assert_allclose(model.q_values[:, i], expected[:, 0], atol=5e-4)
    assert np.abs(model.q_values - model.predict(x))[:, :10].max() > 0.01


def test_selection_finds_curve_and_product_among_null_columns():
    rng, n = np.random.default_rng(0), 1000
    x, arm = rng.normal(size=(n, 10)), rng.integers(2, size=n)
    expected = 2 * np.abs(x[:, 0]) + np.outer([0, 1], x[:, 1] * x[:, 2])
    y = expected[arm, np.arange(n)] + 0.5 * rng.normal(size=n)
    model = fit_outcome(x, arm, y, np.ones(n), has_formula=False)
    assert np.mean((model.q_values - expected) ** 2) < 0.03


def test_one_step_update_approximates_reweighted_fit():
    rng, n = np.random.default_rng(0), 2000
    x, arm, weights = rng.normal(size=(n, 2)), rng.integers(3, size=n), rng.exponential(size=n)
    y = x[:, 0] + arm * x[:, 1] + rng.normal(size=n)
    model, exact = fit_outcome(x, arm, y, np.ones(n)), fit_outcome(x, arm, y, weights).q_values
    np.testing.assert_allclose(model.update_q_values(y, np.ones(n)), model.q_values, atol=1e-8)
    assert (model.update_q_values(y, weights) - exact).std() < 0.2 * (model.q_values - exact).std()
