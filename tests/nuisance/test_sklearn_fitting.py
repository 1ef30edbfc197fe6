"""Weights, seeds and clusters reach every part of a scikit-learn estimator."""

import numpy as np
import pytest
from sklearn.ensemble import AdaBoostRegressor, StackingRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from dtrstat.nuisance.sklearn_fitting import fit_estimator

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.standard_normal((200, 2)), RNG.exponential(size=200)
Y = X[:, 0] ** 2 + X[:, 1] + RNG.standard_normal(200)


def test_pipeline_gives_weighted_least_squares():
    pipeline = make_pipeline(StandardScaler(), PolynomialFeatures(1), LinearRegression())
    expected = LinearRegression().fit(X, Y, WEIGHTS).predict(X)
    assert fit_estimator(pipeline, X, Y, WEIGHTS, 0).predict(X) == pytest.approx(expected)


def test_search_over_a_pipeline_weights_its_fits_and_its_scores():
    pipeline = make_pipeline(StandardScaler(), Ridge())
    grid, splitter = {"ridge": [LinearRegression()]}, KFold(2)
    search = GridSearchCV(pipeline, grid, cv=splitter, scoring="neg_mean_squared_error")
    errors = []
    for train, test in splitter.split(X):
        predicted = LinearRegression().fit(X[train], Y[train], WEIGHTS[train]).predict(X[test])
        errors.append(np.average((Y[test] - predicted) ** 2, weights=WEIGHTS[test]))
    assert fit_estimator(search, X, Y, WEIGHTS, 0).best_score_ == pytest.approx(-np.mean(errors))


@pytest.mark.parametrize("splitter", [KFold(3, shuffle=True), ShuffleSplit(3), 3], ids=str)
def test_splitters_are_seeded_without_changing_the_users_object(splitter):
    search = GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=splitter)
    scores = [fit_estimator(search, X, Y, WEIGHTS, seed).best_score_ for seed in (0, 0, 1)]
    assert scores[0] == scores[1] != scores[2]
    assert getattr(search.cv, "random_state", None) is None


def test_search_cannot_memorise_clusters():
    clusters = np.arange(200) % 40
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 50]}, cv=4)
    data = X[clusters], RNG.standard_normal(40)[clusters], np.ones(200), 0
    assert fit_estimator(search, *data).best_params_ == {"n_neighbors": 1}
    assert fit_estimator(search, *data, clusters).best_params_ == {"n_neighbors": 50}


def test_estimator_without_weights_gets_distinct_rows_in_proportion():
    x, weights = np.arange(4000.0)[:, None], np.tile([1.0, 3.0], 2000)
    model = fit_estimator(make_pipeline(KNeighborsRegressor(1000)), x, weights == 3, weights, 0)
    assert model.predict([[2000]])[0] == pytest.approx(0.75, abs=0.04)
    assert len(np.unique(model[-1]._fit_X)) == model[-1].n_samples_fit_


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LassoCV()),
        make_pipeline(StandardScaler(), RidgeCV()),
        make_pipeline(StandardScaler(), AdaBoostRegressor(n_estimators=5)),
        make_pipeline(StandardScaler(), GridSearchCV(Ridge(), {"alpha": [1, 2]})),
        StackingRegressor([("a", make_pipeline(StandardScaler(), Ridge())), ("b", Ridge())]),
        GridSearchCV(make_pipeline(LogisticRegression()), {}, scoring="neg_log_loss"),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("error")
def test_composites_respond_to_weights_with_clusters(estimator):
    y = (Y > 1).astype(int)
    weights = np.where(y, 4.0, 1.0)
    fits = (
        fit_estimator(estimator, X, y, w, 0, np.arange(200) // 5)
        for w in (weights * 0 + 1, weights)
    )
    unweighted, weighted = (fit.predict(X).mean() for fit in fits)
    assert weighted > unweighted + 0.05
