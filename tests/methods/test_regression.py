"""Q-learning, dWOLS and G-estimation: effects, robustness, resampling and non-linear fits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from benchmarks import nonregular
from dtrstat import L1, DTRError, fit_dtr
from dtrstat.datasets import setting, three_arms
from dtrstat.methods.qlearning import QLearning
from dtrstat.results.saving import load


def simulate_confounding(n):
    """The effect is 1 + X, and the untreated outcome is curved in X."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    a = (rng.logistic(size=n) < x - 0.5).astype(int)
    return pd.DataFrame({"X": x, "A": a, "Y": 2 * x**2 + a * (1 + x) + rng.normal(size=n)})


@pytest.mark.parametrize("penalty", [None, "l1"])
@pytest.mark.parametrize("method", ["dwols", "gest"])
def test_correct_propensity_offsets_misspecified_main_effects(method, penalty):
    data = simulate_confounding(30_000)
    fit = fit_dtr("Y ~ X * A", data=data, method=method, penalty=penalty)
    assert fit.params.to_numpy() == pytest.approx([1, 1], abs=0.2)
    assert fit_dtr("Y ~ X * A", data=data, method="qlearning").params.iloc[1] > 2


@pytest.mark.parametrize("method", ["qlearning", "dwols", "gest"])
def test_outcome_formula_gives_main_effects(method):
    options = {"outcome_model": "~ I(X^2)", "propensity": "~ 1", "penalty": None}
    fit = fit_dtr("Y ~ X * A", data=simulate_confounding(5000), method=method, **options)
    assert fit.params.to_numpy() == pytest.approx([1, 1], abs=0.12)


def test_regressor_improves_treatment_free_model():
    data, forest = simulate_confounding(3000), RandomForestRegressor(10, min_samples_leaf=5)
    options = {"data": data, "method": "dwols", "propensity": "~ 1"}
    errors = [
        abs(fit_dtr("Y ~ X * A", outcome_model=model, **options).params.iloc[1] - 1)
        for model in (None, forest)
    ]
    assert errors[1] < errors[0] / 2


def test_lasso_adjusts_for_earlier_stage_confounders():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 3000))
    a2 = (rng.logistic(size=3000) < x).astype(int)
    data = pd.DataFrame({"X": x, "A1": rng.integers(2, size=3000), "Z": z, "A2": a2})
    fit = fit_dtr("~ X + A1", "Y ~ Z + A2", data=data.assign(Y=3 * x + noise), method="qlearning")
    assert abs(fit.params[2].iloc[0]) < 0.15


@pytest.mark.parametrize("method", ["qlearning", "dwols", "gest"])
def test_resample_fraction_decreases_with_tie_rate(method):
    def fit_resample_fraction(base, extra):
        data = nonregular.draw_sample(0, base, extra)
        fit = fit_dtr(*nonregular.FORMULAS, data=data, method=method, penalty=None)
        return fit._study.fit.method_fit.resample_fraction, np.mean(data.A1 == 0)

    assert fit_resample_fraction(4, 0)[0] == 1
    half, untreated = fit_resample_fraction(0, 4)
    assert half == pytest.approx(nonregular.N ** (-untreated / 11), abs=0.01)
    assert fit_resample_fraction(0, 0)[0] == pytest.approx(nonregular.N ** (-1 / 11), abs=0.01)


def test_lasso_path_spans_least_squares_to_null_model():
    data = setting(3).sample(400)

    def fit(penalty):
        return fit_dtr("Y1 ~ X1 + X2 + X3 + A1", data=data, method="qlearning", penalty=penalty)

    assert fit(L1(0)).params.to_numpy() == pytest.approx(fit(None).params.to_numpy(), abs=1e-6)
    assert fit(L1(25)).selected == {1: ["X3"]}
    assert fit(L1(1e6)).selected == {1: []}


def test_more_terms_than_patients_need_the_lasso():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 60))).add_prefix("X")
    formula = f"Y ~ {' + '.join(data.columns)} + A"
    data["A"] = rng.integers(2, size=80)
    data["Y"] = 2 * data.X1 + 4 * data.A * data.X0 + 0.5 * rng.normal(size=80)
    with pytest.raises(DTRError, match="122 coefficients from 80 patients"):
        fit_dtr(formula, data=data, method="qlearning", penalty=None)
    fit = fit_dtr(formula, data=data, method="qlearning")
    assert np.mean(fit.predict(data) == (data.X0 > 0)) > 0.9


@pytest.mark.parametrize("rule", ["linear", "neural"])
def test_three_arms_are_learned(rule):
    simulation = three_arms()
    fit = fit_dtr(*simulation.formulas, data=simulation.sample(1500), method="qlearning", rule=rule)
    assert simulation.regret(fit, n=3000) < 0.1


def test_lasso_is_invariant_to_reference_arm():
    simulation = three_arms()
    data = simulation.sample(300)
    reordered = data.assign(A1=pd.Categorical(data.A1, sorted(set(data.A1))[::-1]))
    one, two = (
        fit_dtr(*simulation.formulas, data=d, method="qlearning") for d in (data, reordered)
    )
    assert list(one.predict(data, 1)) == list(two.predict(reordered, 1))


def test_network_learns_nonlinear_rule_and_is_saved(tmp_path):
    simulation = setting(2)
    data = simulation.sample(1500)
    fit = fit_dtr(*simulation.formulas, data=data, method="qlearning", rule="neural")
    assert simulation.regret(fit, n=3000) < 0.25
    fit.save(tmp_path / "regime.json", estimates=False)
    assert load(tmp_path / "regime.json").predict(data, 2).equals(fit.predict(data, 2))


def test_regressor_is_equivalent_as_method_or_outcome_model(tmp_path):
    simulation, forest = setting(2), RandomForestRegressor(10, min_samples_leaf=10)
    data = simulation.sample(800)
    regressor_fit = fit_dtr(*simulation.formulas, data=data, method=QLearning(forest), n_folds=2)
    shared = fit_dtr(*simulation.formulas, data=data, method="qlearning", outcome_model=forest)
    assert simulation.regret(regressor_fit, n=3000) < 0.3
    assert regressor_fit.decision_function(data, 1).equals(shared.decision_function(data, 1))
    assert "RandomForestRegressor" in regressor_fit.summary().as_text()
    with pytest.raises(DTRError):
        regressor_fit.save(tmp_path / "regime.json", estimates=False)


def test_linear_regressor_equals_least_squares():
    simulation = setting(3)
    data = simulation.sample(300)
    one = fit_dtr(*simulation.formulas, data=data, method=QLearning(LinearRegression()))
    two = fit_dtr(*simulation.formulas, data=data, method="qlearning", penalty=None)
    assert np.allclose(one.decision_function(data, 1), two.decision_function(data, 1))


@pytest.mark.parametrize(("formula", "needed"), [("Y1 ~ X3 * A1", ["X3"]), ("Y1 ~ A1", [])])
def test_regressor_rule_reads_only_tailoring_terms(formula, needed):
    data, method = setting(3).sample(300), QLearning(LinearRegression())
    fit = fit_dtr(formula, data=data, method=method, outcome_model="~ X1 + X2")
    effect = 2 + 3 * data.X3 * bool(needed)
    assert np.abs(fit.decision_function(data[needed]) - effect).mean() < 0.4
