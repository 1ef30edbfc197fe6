"""Entropy learning, BOWL, SOWL and the concave surrogates, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from dtrstat import DTRWarning, fit_dtr
from dtrstat.datasets import counter_example, he_example, setting
from dtrstat.methods.bowl import BOWL
from dtrstat.methods.concave import Concave
from dtrstat.methods.entropy import Entropy
from dtrstat.methods.sowl import SOWL
from dtrstat.objectives import hinge, margins


@pytest.mark.parametrize(("method", "first"), [("concave", 1), ("entropy", -1), ("bowl", -1)])
def test_only_the_exponential_surrogate_fails_the_counter_example(method, first):
    simulation = counter_example()
    data = simulation.sample(4000)
    fit = fit_dtr(*simulation.formulas, data=data, method=method)
    assert set(fit.predict(data, 1)) == {first}


def test_kernel_entropy_learning_approaches_optimum():
    simulation, options = he_example(), {"method": "entropy", "rule": "kernel"}
    fits = (
        fit_dtr(*simulation.formulas, data=simulation.sample(400, seed), **options)
        for seed in range(5)
    )
    assert np.mean([simulation.value(fit, n=5000) for fit in fits]) >= 2.25


@pytest.mark.parametrize("rule", ["kernel", "spline", "wavelet"])
@pytest.mark.parametrize("method", ["entropy", "bowl", "sowl"])
def test_curved_boundaries_are_learned(method, rule):
    simulation = setting(2)
    fit = fit_dtr(*simulation.formulas, data=simulation.sample(1200), method=method, rule=rule)
    assert simulation.regret(fit, n=3000) < 0.3


@pytest.mark.parametrize("method", ["bowl", "sowl", SOWL(augment=False)], ids=str)
@pytest.mark.parametrize("rules", [["linear", "kernel"], ["kernel", "linear"]])
def test_refits_fix_nonlinear_stage_and_update_linear_stage(method, rules):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"X": rng.normal(size=300), "Z": rng.normal(size=300)})
    data[["A1", "A2"]] = rng.choice([-1, 1], (300, 2))
    data["Y"] = data.A1 * data.X + data.A2 * data.Z + rng.normal(size=300)
    fit = fit_dtr("~ X + A1", "Y ~ Z + A2", data=data, method=method, rule=rules)
    study = fit._study
    cohort = study.data.trajectories
    same = study.estimator.fit(cohort, study.fit).stage_rules
    weights = np.random.default_rng(0).exponential(size=cohort.patient_count)
    moved = study.estimator.fit(cohort.scale_weights(weights), study.fit).stage_rules
    linear, kernel = rules.index("linear"), rules.index("kernel")
    assert moved[kernel] is study.fit.stage_rules[kernel]
    assert not np.array_equal(moved[linear].coef, same[linear].coef)


@pytest.mark.parametrize("method_class", [Entropy, BOWL])
def test_unaugmented_weights_match_sklearn_classifiers(method_class):
    rng, n, ridge = np.random.default_rng(0), 300, 0.02
    x = rng.normal(size=(2, n))
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    a = rng.choice([-1, 1], (2, n))
    y = np.exp(np.tanh(2 * a * x) * 2)
    data = pd.DataFrame(np.concatenate([x, a, y]).T, columns=["X1", "X2", "A1", "A2", "Y1", "Y2"])
    method = method_class(augment=False, ridge=ridge)
    fit = fit_dtr("Y1 ~ X1 + A1", "Y2 ~ X2 + A2", data=data, method=method, propensity=0.5)
    followed = np.ones(n, bool)
    for t in (1, 0):
        outcome = y[t:].sum(axis=0)[followed]
        weights = outcome - outcome.min()
        model = (
            SVC(kernel="linear", tol=1e-8)
            if method_class is BOWL
            else LogisticRegression(tol=1e-10)
        )
        penalty = ridge * weights.sum()
        model.set_params(**({"C": 1 / penalty} if method_class is BOWL else {"alpha": penalty}))
        model.fit(x[t, followed, None], a[t, followed], sample_weight=weights)
        scores = model.decision_function(x[t, :, None])
        expected = scores / np.sqrt(np.mean(scores**2))
        assert fit.decision_function(data, t + 1).to_numpy() == pytest.approx(expected, abs=2e-3)
        followed &= np.sign(scores) == a[t]


@pytest.mark.parametrize(
    ("method", "module", "limit"),
    [
        ("entropy", margins, "MAX_ITERATIONS"),
        ("concave", margins, "MAX_ITERATIONS"),
        ("bowl", hinge, "MAX_ROUNDS"),
        ("sowl", hinge, "MAX_ROUNDS"),
    ],
)
def test_iteration_limit_is_reported(monkeypatch, method, module, limit):
    monkeypatch.setattr(module, limit, 0)
    simulation = setting(3)
    with pytest.warns(DTRWarning, match="stopped before converging"):
        fit_dtr(*simulation.formulas, data=simulation.sample(200), method=method)


def test_quadratic_surrogate_is_weighted_least_squares_at_each_stage():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.choice([-1, 1], (500, 2)), columns=["A1", "A2"])
    data["x"] = rng.standard_normal(500)
    data["Y"] = data.A1 * (data.x + 0.5) + data.A2 * (1 - data.x) + rng.standard_normal(500)
    options = {"method": Concave("quadratic", ridge=1e-9), "penalty": None, "propensity": 0.5}
    fit = fit_dtr("~ x*A1", "Y ~ x*A2", data=data, **options)
    for stage in (1, 2):
        slope, intercept = np.polyfit(
            data.x, data[f"A{stage}"], 1, w=np.sqrt(data.Y - data.Y.min())
        )
        coef = fit.params[stage, 1]
        assert coef["Intercept"] / coef["x"] == pytest.approx(intercept / slope, rel=1e-4)
