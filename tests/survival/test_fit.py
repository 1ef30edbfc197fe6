"""Survival fits, from learning to curves, diagnostics and saved files."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dtrstat import DTRError, DTRWarning, compare, fit_dtr, load
from dtrstat.datasets import SurvivalSimulation
from dtrstat.rules.catalog import RULE_CLASSES

SIMULATION = SurvivalSimulation(confounding=0.5)


def fit_simulation(data, simulation=SIMULATION, **options):
    return fit_dtr(*simulation.formulas, data=data, **simulation.options | {"n_boot": 0} | options)


@pytest.fixture(scope="module")
def data():
    return SIMULATION.sample(1500)


@pytest.fixture(scope="module")
def fit(data):
    return fit_simulation(data, n_boot=20, n_folds=2)


@pytest.mark.parametrize(
    "options",
    [{"rule": rule} for rule in RULE_CLASSES]
    + [{"method": method} for method in ("qlearning", "dwols", "dwsurv", "bowl")],
    ids=str,
)
def test_learned_regime_beats_every_static_regime(data, options):
    value = SIMULATION.true_value(fit_simulation(data, **options), 5000)
    assert value > max(SIMULATION.true_value((a, b), 5000) for a in (0, 1) for b in (0, 1)) + 0.5


@pytest.mark.parametrize("method", ["dtreslo", "dwsurv"])
def test_minimizing_reverses_the_regime(data, method):
    fit = fit_simulation(data, maximize=False, method=method, n_folds=2)
    truth = SIMULATION.true_value(fit, 20_000)
    assert truth < SIMULATION.true_value("observed", 20_000) - 2
    assert abs(fit.value.estimate - truth) < 3 * fit.value.se


@pytest.mark.parametrize("estimand", ["rmst", "survival"])
def test_without_censoring_it_equals_the_plain_outcome(estimand):
    simulation = replace(SIMULATION, censoring_rate=0, estimand=estimand)
    data = simulation.sample(600)
    fit = fit_simulation(data, simulation, n_folds=2)
    data["Y"] = data["months"].clip(upper=36) if estimand == "rmst" else data["months"] > 36
    first, second = simulation.formulas
    plain = fit_dtr(
        first,
        second.replace("Surv(months, died)", "Y"),
        data=data.assign(decided=data["decision_months"] < 36),
        eligible={2: "decided"},
        n_boot=0,
        n_folds=2,
    )
    np.testing.assert_allclose(fit.params, plain.params, atol=1e-8)
    assert fit.value.conf_int() == pytest.approx(plain.value.conf_int())


@pytest.mark.parametrize("regime", ["learned", "observed", (1, 0)])
def test_curve_is_monotone_and_near_the_truth(fit, regime):
    curve = fit.estimate_survival_curve(regime, [0, 1, 4, 12, 24, 36])
    truth = SIMULATION.true_survival(fit if regime == "learned" else regime, curve.index, 20_000)
    assert curve.index.name == "time" and (curve.iloc[0] == 1).all()
    assert (curve.diff().iloc[1:] <= 0).all(axis=None) and (curve >= 0).all(axis=None)
    assert curve["survival"].between(curve["ci_lower"], curve["ci_upper"]).all()
    width = curve["ci_upper"] - curve["ci_lower"]
    assert ((curve["survival"] - truth).abs() <= 0.8 * width).all() and width.max() < 0.15


def test_curve_at_the_horizon_is_the_survival_estimand(data):
    fit = fit_simulation(data, estimand="survival", n_folds=2)
    curve = fit.estimate_survival_curve((0, 1), 36)
    assert curve["survival"].item() == pytest.approx(fit.value_of((0, 1)).estimate)


@pytest.mark.parametrize("times", [[-1], [37], [], ["a"], [np.nan]])
def test_invalid_curve_times_are_refused(fit, times):
    with pytest.raises(DTRError, match="`times` must"):
        fit.estimate_survival_curve(times=times)


def test_plot_names_each_regime(fit):
    ax = fit.plot_survival(["observed", (1, 0)], [0, 18], ax=Figure().add_subplot())
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["Observed care", "Always 1, 0"]


def test_diagnostics_count_patients_at_risk(fit, data):
    diagnostics = fit.diagnostics()
    row = diagnostics.at_risk.set_index("time").loc[18]
    assert row["at_risk"] == (data["months"] >= 18).sum()
    assert row["events"] == data.query("months < 18")["died"].sum()
    censored = data.query("died == 0 and months < 36")["A2"].notna()
    assert diagnostics.censoring["censored"].tolist() == [(~censored).sum(), censored.sum()]
    np.testing.assert_allclose(diagnostics.censoring["mean"], 1, atol=0.02)
    assert f"{len(censored)} were censored" in " ".join(str(fit.summary()).split())


def test_subgroup_without_long_follow_up_is_flagged():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 2, (1000, 2)), columns=["late_site", "A1"])
    death = rng.exponential(30, 1000)
    limit = np.where(data["late_site"], rng.uniform(2, 10, 1000), 40)
    data = data.assign(time=np.minimum(death, limit), event=death <= limit)
    fit = fit_dtr("Surv(time, event) ~ late_site + A1", data=data, horizon=30, n_boot=0)
    assert "almost certain to be censored" in " ".join(str(fit.summary()).split())
    with pytest.warns(DTRWarning, match="unreliable"):
        lower, upper = fit.value_of("observed").conf_int()
    assert 0 <= lower < 30 * (1 - np.exp(-1)) - 5 and upper <= 30


def test_evidence_calls_recover_the_planted_effects(fit, data):
    assert (fit.test_tailoring()["p_value"] < 0.01).all()
    gain, truth = (
        fit.gain("best_static"),
        SIMULATION.true_value(fit) - SIMULATION.true_value((1, 1)),
    )
    assert abs(gain.estimate - truth) < 3 * gain.se
    curve = fit.estimate_survival_curve("best_static", 24)
    assert (
        curve["ci_lower"].item()
        < SIMULATION.true_survival((1, 1), [24]).item()
        < curve["ci_upper"].item()
    )
    subgroups = fit.estimate_subgroup_gains("marker > 0", over=(1, 1))["estimate"]
    assert subgroups[False] > subgroups[True]
    effects = fit.predict_effects(pd.DataFrame({"age": 0, "risk": 0, "marker": [-1.5, 1.5]}), 1)
    assert effects["recommended"].tolist() == [0, 1]
    assert (effects["effect"] > 0).all() and effects["ci_lower"][1] > 0


def test_dwsurv_is_comparable_although_it_keeps_late_decisions(data):
    assert (data["decision_months"] > 15).sum() > 50
    fits = {m: fit_simulation(data, method=m, horizon=15, n_folds=2) for m in ("dwols", "dwsurv")}
    assert "dwsurv" in str(compare(fits))
    values = [fit.value_of((1, 1)) for fit in fits.values()]
    assert values[0].estimate == pytest.approx(values[1].estimate, abs=0.5 * values[0].se)
    with pytest.raises(DTRError, match=r"their outcomes.*up to 36"):
        compare(fits | {"later": fit_simulation(data, n_folds=2)})


def test_prediction_needs_no_follow_up_and_survives_saving(fit, data, tmp_path):
    fit.save(tmp_path / "regime.json")
    loaded, expected = load(tmp_path / "regime.json"), fit.predict(data, 2)
    assert expected.isna().equals(data["A2"].isna())
    assert loaded.predict(data, 2).equals(expected)
    new = data.dropna().drop(columns=["months", "died", "A2"])
    assert loaded.predict(new, 2).tolist() == expected.dropna().tolist()
    assert loaded.predict(data[["age", "risk", "marker"]], 1).equals(fit.predict(data, 1))
    assert str(loaded.summary()) == str(fit.summary())


def test_weights_act_as_repeated_rows(data):
    counts = np.where(data["risk"] > 0, 3, 1)
    options = {"censoring_model": "~ risk + toxicity", "method": "qlearning"}
    weighted = fit_simulation(data.assign(count=counts), weights="count", **options)
    repeated = fit_simulation(data.loc[data.index.repeat(counts)], verified="duplicates", **options)
    values = [fit.value_of("observed", "ipw").estimate for fit in (weighted, repeated)]
    assert values[0] == pytest.approx(values[1], rel=1e-4)
