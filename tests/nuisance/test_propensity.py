"""Propensity models, against R's and statsmodels' own, and where those break down."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from dtrstat import fit_dtr
from dtrstat.data import read_cohort
from dtrstat.datasets import three_arms
from dtrstat.induction.nuisance_fitting import NuisanceFitter
from dtrstat.nuisance.logistic import fit_logistic


def fit_continuous_logistic(x, arm, weights=None, **options):
    weights = np.ones(len(arm)) if weights is None else weights
    binary = np.zeros(x.shape[1], bool)
    return fit_logistic(x, binary, arm, arm.max() + 1, weights, None, **options)


@pytest.mark.parametrize("name", ["bmiData", "adhd", "twoStageCont"])
def test_propensities_match_r(shared, expected, name):
    metadata, stages = expected["data"][name], expected["propensity"][name]["stages"]
    data = pd.read_csv(shared / "reference" / metadata["file"]).replace({"MR": 1, "CD": 0})
    data = data.infer_objects().assign(outcome=np.arange(len(data)) % 7)
    first, second = metadata["treatments"]
    formulas = ["~ " + " + ".join(stage["terms"]) for stage in stages]
    fit = fit_dtr(f"~ {first}", f"outcome ~ {second}", data=data, propensity=formulas)
    for step, stage in zip(fit._study.fit.decision_steps, stages, strict=True):
        coef = pd.Series(stage["coef"])
        in_r = expit(data.assign(Intercept=1)[coef.index] @ coef)
        np.testing.assert_allclose(step.propensity[1], in_r, rtol=1e-6)


def test_three_arms_match_the_multinomial_logit():
    data = three_arms().sample(1500)
    x, arm = data[["X1", "X2", "X4"]].to_numpy(), pd.factorize(data["A1"])[0]
    expected = sm.MNLogit(arm, sm.add_constant(x)).fit(disp=False).predict()
    np.testing.assert_allclose(
        fit_continuous_logistic(x, arm, has_formula=True)(x, None).T, expected, atol=1e-6
    )


def test_integer_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    x, times = rng.normal(size=(300, 2)), rng.integers(1, 4, 300)
    arm = rng.binomial(1, expit(x[:, 0]))
    repeated = fit_continuous_logistic(x.repeat(times, axis=0), arm.repeat(times), has_formula=True)
    weighted = fit_continuous_logistic(x, arm, times.astype(float), has_formula=True)
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=1e-6)


def test_separation_gives_finite_coefficients_and_reason():
    x = np.random.default_rng(0).normal(size=(200, 2))
    model = fit_continuous_logistic(x, (x[:, 0] > 0).astype(int))
    assert model.reason == "separation"
    assert 1 < model.coef[0, 1] < 10


def test_ridge_shrinks_propensity_with_null_covariates():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(100, 150)), rng.integers(2, size=100)
    model = fit_continuous_logistic(x, arm)
    assert model.reason == "many covariates"
    assert np.abs(model(x, None)[1] - 0.5).max() < 0.3


def test_one_rare_category_does_not_shrink_the_confounders():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(400, 8)), np.arange(400) == 0])
    arm = rng.binomial(1, expit(1.5 * x[:, 0]))
    model = fit_logistic(x, np.arange(9) == 8, arm, 2, np.ones(400), None)
    without = fit_continuous_logistic(x[:, :8], arm)
    np.testing.assert_allclose(model.coef[:, :9], without.coef, atol=0.02)
    assert abs(model.coef[0, 9]) < 2


def test_one_step_update_approximates_reweighted_fit():
    rng, n = np.random.default_rng(0), 2000
    x, weights = rng.normal(size=(n, 4)), rng.exponential(size=n)
    arm = rng.binomial(2, expit(x[:, 0]))
    data = pd.DataFrame(x, columns=list("bcde")).assign(A=arm, Y=weights)
    dtr_data = read_cohort("Y ~ b + c + d + e + A", data)
    fitter, reweighted = (
        NuisanceFitter(dtr_data.spec.stages, 0),
        dtr_data.trajectories.scale_weights(weights),
    )
    original = fitter.fit_steps(dtr_data.trajectories)
    (exact,), (updated,) = fitter.fit_steps(reweighted), fitter.fit_steps(reweighted, original)
    errors = [np.linalg.norm(step.propensity - exact.propensity) for step in (updated, *original)]
    assert errors[0] < 0.2 * errors[1]


def test_ridge_allows_for_feasible_sets():
    rng = np.random.default_rng(0)
    x, observable = rng.normal(size=(60, 20)), np.ones((3, 60), bool)
    observable[2, :30] = False
    arm = np.append(np.arange(30) % 2, np.arange(30) % 3)
    model = fit_logistic(x, np.zeros(20, bool), arm, 3, np.ones(60), observable)
    assert model.reason == "many covariates"
    np.testing.assert_allclose(model(x, observable), observable / observable.sum(axis=0), atol=0.1)
