"""Ordinary studies in which a naive estimate is silently wrong; all data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from dtrstat import DTRError, DTRWarning, fit_dtr


def simulate_one_stage(n, seed, confounding=0.0):
    """The best rule treats where x > -1, for a value of 1.083."""
    rng = np.random.default_rng(seed)
    x, s, noise = rng.standard_normal((3, n))
    arm = rng.binomial(1, expit(confounding * s))
    return pd.DataFrame({"x": x, "s": s, "A1": arm, "Y": 2 * s + arm * (1 + x) + noise})


def test_term_nested_in_clusters_raises():
    data = simulate_one_stage(600, 0).assign(site=[f"H{k % 20}" for k in range(600)])
    data["region"] = data["site"].str[-1]
    with pytest.raises(DTRError, match=r"site.* level of its own.*leave out cluster="):
        fit_dtr("Y ~ site + x*A1", data=data, cluster="site")
    assert fit_dtr("Y ~ region + x*A1", data=data, cluster="site").selected == {1: ["x"]}
    known = fit_dtr("Y ~ site + x*A1", data=data, cluster="site", propensity=0.5)
    assert known.selected == {1: ["x"]}


def test_row_function_is_applied_row_by_row():
    data = simulate_one_stage(300, 0).assign(unit=["ICU 1", "ward", "ICU 2"] * 100)
    fit = fit_dtr("Y ~ x + unit + A1", data=data, n_boot=0)
    by_table = fit.value_of(lambda table: table["unit"].str.startswith("ICU").astype(int))
    assert fit.value_of(lambda one: int("ICU" in one["unit"])).estimate == by_table.estimate


@pytest.mark.parametrize("propensity", [None, 1 / 3, "~ x", LogisticRegression()], ids=str)
@pytest.mark.parametrize("violation_count", [0, 1, 150, 600])
@pytest.mark.filterwarnings("ignore:.*closes to them")
def test_feasibility_violations_do_not_bias_value(propensity, violation_count):
    rng, n = np.random.default_rng(0), 6000
    renal = np.arange(n) < 1800
    arm = np.where(renal, rng.choice(["a", "b"], n), rng.choice(["a", "b", "c"], n))
    arm[:violation_count] = "c"
    data = pd.DataFrame({"x": rng.standard_normal(n), "renal": renal, "A1": arm})
    data["Y"] = 3 * renal + (arm == "c") + rng.normal(0, 0.3, n)
    feasible = {"renal": ["a", "b"]}
    fit = fit_dtr("Y ~ x + A1", data=data, feasible=feasible, propensity=propensity, n_boot=0)
    assert fit.value_of("a").estimate == pytest.approx(0.9, abs=0.08)
    assert fit.value_of("a", "ipw").estimate == pytest.approx(0.9, abs=0.08)
    assert "raised" not in fit.summary().as_text()


@pytest.mark.parametrize("propensity", [None, 0.5])
@pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")
def test_subgroup_without_its_feasible_arm_has_low_overlap(propensity):
    data = simulate_one_stage(600, 0)
    data.loc[data.s > 1, "A1"] = 1
    fit = fit_dtr("Y ~ s + x*A1", data=data, feasible={"s > 1": [0]}, propensity=propensity)
    assert fit.value.low_overlap


def test_single_violation_keeps_known_propensity_valid():
    data = simulate_one_stage(400, 0)
    data["A1"] = np.array([["stay", "taper"], ["switch", "add"]])[(data.s > 0) * 1, data.A1]
    data.loc[data.s.idxmin(), "A1"] = "add"
    feasible = {"s <= 0": ["stay", "taper"], "s > 0": ["switch", "add"]}
    with pytest.warns(DTRWarning, match="closes to them"):
        fit = fit_dtr("Y ~ x + A1", data=data, feasible=feasible, propensity=0.5)
    assert fit.diagnostics().weights["largest"].max() == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("events", [0, 1, 3])
def test_rare_outcome_gets_wilson_upper_limit(events, maximize):
    data = pd.DataFrame({"A1": [0] * 200 + [1] * 200, "died": 0})
    data.loc[[*range(events), 300, 301], "died"] = 1
    fit = fit_dtr("died ~ A1", data=data, propensity=0.5, maximize=maximize, n_boot=0)
    lower, upper = fit.value_of(0, "ipw").conf_int()
    assert upper == pytest.approx(binomtest(events, 200).proportion_ci(method="wilson").high, 0.05)
    assert lower == 0
    assert f"all but {events + 2} patients" in str(fit.diagnostics())


def test_complete_case_analysis_preserves_mortality():
    rng, n = np.random.default_rng(0), 4000
    alive = rng.random(n) < 0.7
    data = pd.DataFrame({"alive": alive, "A1": rng.integers(2, size=n)})
    data["A2"] = np.where(alive, rng.integers(2, size=n), np.nan)
    data["lab"] = np.where(alive & (rng.random(n) < 0.6), rng.standard_normal(n), np.nan)
    data["died"] = np.where(alive, rng.random(n) < 0.1, 1)
    options = {"eligible": {2: "alive"}, "missing": "drop", "maximize": False, "n_boot": 0}
    fit = fit_dtr("~ A1", "died ~ lab + A2", data=data, **options)
    assert fit.value_of("observed").estimate == pytest.approx(data["died"].mean(), abs=0.01)
    assert "represent those dropped" in " ".join(fit.summary().notes)


def test_evaluate_reestimates_constant_propensity():
    fit = fit_dtr(
        "Y ~ s + x*A1", data=simulate_one_stage(1000, 0), propensity=0.5, outcome_model="~ x"
    )
    assert fit.evaluate(simulate_one_stage(8000, 1, 0.8)).estimate == pytest.approx(1.083, abs=0.12)


def test_evaluate_is_unbiased_with_training_patients():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((400, 41))).add_prefix("x")
    formula = f"x0 ~ {' + '.join(data.columns[1:])} + A1"
    data["A1"] = rng.integers(2, size=400)
    fit = fit_dtr(formula, data=data, penalty=None, n_boot=0)
    with pytest.warns(DTRWarning, match="learned from 399 of these 399"):
        lower, upper = fit.evaluate(data.iloc[1:]).conf_int()
    assert lower < 0 < upper


@pytest.mark.filterwarnings("error")
def test_evaluate_ignores_coincidental_row_matches():
    old, new = (simulate_one_stage(400, seed).gt(0).astype(int) for seed in (0, 1))
    with pytest.warns(DTRWarning, match="cannot tell whether 400 of these 400"):
        assert 0 < fit_dtr("Y ~ x + A1", data=old).evaluate(new).estimate < 1


def test_values_of_different_patients_cannot_be_paired():
    data = simulate_one_stage(200, 0)
    one, other = (fit_dtr("Y ~ x + A1", data=rows).value for rows in (data, data[::-1]))
    with pytest.raises(DTRError, match="same order"):
        one - other


def test_cumulative_outcome_is_not_counted_twice():
    data = simulate_one_stage(200, 0).assign(A2=[0, 1] * 100)
    with pytest.raises(DTRError, match="'Y' is already an outcome of stage 1"):
        fit_dtr("Y ~ x + A1", "Y + s ~ x + A2", data=data)
    change = fit_dtr("Y ~ x + A1", "I(s - Y) ~ x + A2", data=data)
    assert change.value_of("observed").estimate == pytest.approx(data["s"].mean())


def test_effects_on_minimized_outcome_are_labeled_reductions():
    data = simulate_one_stage(1000, 0).eval("Y = 120 - Y")
    fit = fit_dtr("Y ~ s + x*A1", data=data, method="qlearning", maximize=False, n_boot=0)
    assert fit.params[1, 1, "Intercept"] == pytest.approx(1, abs=0.2)
    assert "reductions in the outcome" in fit.summary().as_text()


def test_constant_outcome_raises():
    with pytest.raises(DTRError, match="same for all 100 patients"):
        fit_dtr("Y ~ x + A1", data=simulate_one_stage(100, 0).assign(Y=1))
