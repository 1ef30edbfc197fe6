"""The group lasso, against scikit-learn and under recoding."""

import numpy as np
import pytest
from sklearn.linear_model import Lasso as PlainLasso

from dtrstat.solvers.lasso import Lasso
from dtrstat.solvers.quadratic import QuadraticLoss


def simulate_regression(row_count=120, p=12):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, p)) + rng.normal(size=(row_count, 1))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return x, 3 + x[:, 0] - 0.5 * x[:, 4] + rng.normal(size=row_count)


def build_loss(x, y):
    x = np.column_stack([np.ones(len(y)), x])
    return QuadraticLoss(x.T @ x, x.T @ y, y @ y, len(y), 1.0)


def fit_lasso(x, y, groups, strength):
    lasso = Lasso(build_loss(x, y), np.append(-1, groups), noise=1.0)
    solutions, converged = lasso.solve_path(np.array([strength]), 1e-9)
    assert converged
    return lasso.compute_coefficients(solutions[0])


def test_the_lasso_agrees_with_scikit_learn():
    x, y = simulate_regression()
    coef = fit_lasso(x, y, np.arange(12), 2.0)
    expected = PlainLasso(np.sqrt(2 / len(y)), tol=1e-12, max_iter=10_000).fit(x, y)
    assert coef == pytest.approx([expected.intercept_, *expected.coef_], abs=1e-7)
    assert np.array_equal(coef[1:] == 0, expected.coef_ == 0) and (coef == 0).any()


def test_the_group_lasso_does_not_depend_on_how_a_group_is_coded():
    x, y = simulate_regression()
    groups = np.arange(12) // 3
    recoded = x @ np.kron(np.eye(4), np.random.default_rng(1).normal(size=(3, 3)))
    coef, recoded_coef = fit_lasso(x, y, groups, 2.0), fit_lasso(recoded, y, groups, 2.0)
    assert x @ coef[1:] == pytest.approx(recoded @ recoded_coef[1:], abs=1e-6)
    assert set(np.count_nonzero(coef[1:].reshape(4, 3), axis=1)) == {0, 3}
