"""The default nuisance models under confounding by protocol, through the public interface."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import dtrstat
from benchmarks.protocol_designs import DEVELOPMENT_DESIGNS
from dtrstat import DTRError, fit_dtr
from dtrstat.nuisance.adaptive.conditions import Condition, ConditionBasis, IndexTerm
from dtrstat.nuisance.base import OutcomeSample
from dtrstat.nuisance.basis_selection import select_basis
from dtrstat.nuisance.logistic import LogisticPropensity

HISTORY = "~ pulse + pressure + lactate + age"
FORMULA = f"Y {HISTORY} + A1"
PROTOCOL_TERMS = ("[pulse", "[pressure", "[lactate")


def simulate_records(row_count=3000, seed=0):
    """Two of three vital signs raise treatment from 15% to 85% and cost 2; treatment is inert."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((4, row_count))
    data = pd.DataFrame(
        {
            "pulse": np.round(90 + 15 * z[0]),
            "pressure": np.round(110 + 15 * z[1]),
            "lactate": 2 * np.exp(0.4 * z[2]),
            "age": 60 + 10 * z[3],
        }
    )
    data["risk"] = 1 * (1 * (data.pulse > 92) + (data.pressure < 108) + (data.lactate > 2.1) >= 2)
    data["A1"] = 1 * (rng.random(row_count) < 0.15 + 0.7 * data.risk)
    data["known"] = np.where(data.risk == data.A1, 0.85, 0.15)
    return data.assign(Y=0.5 * z[3] - 2 * data.risk + rng.standard_normal(row_count))


@cache
def fit_records(**options):
    return fit_dtr(FORMULA, data=simulate_records(), n_boot=0, n_folds=2, **options)


def estimate_effect(fit):
    return fit.value_of((1,)) - fit.value_of((0,))


def assert_null_effect(fit):
    effect = estimate_effect(fit)
    assert abs(effect.estimate) < 3 * effect.se < 0.35


def test_plain_models_are_confounded():
    assert estimate_effect(fit_records(propensity=HISTORY, outcome_model=HISTORY)).estimate < -0.6


@pytest.mark.parametrize(
    "options",
    [{}, {"propensity": HISTORY}, {"outcome_model": HISTORY}],
    ids=["both", "outcome model", "propensity model"],
)
def test_one_adaptive_model_removes_confounding(options):
    assert_null_effect(fit_records(**options))


def test_adaptive_propensity_serves_user_regressor():
    data = simulate_records()
    assert_null_effect(
        fit_dtr(FORMULA, data=data, n_boot=0, n_folds=2, outcome_model=LinearRegression())
    )


def test_outcome_model_adapts_under_known_propensities():
    data = simulate_records()
    data["Y"] += 2 * data.risk - 4 * ((data.pulse > 92) & (data.pressure < 108))
    # The influence function's standard deviation with the true outcome model and unit noise.
    efficient_se = np.sqrt((1 / 0.15 + 1 / 0.85) / len(data))
    fit = fit_dtr(FORMULA, data=data, n_boot=0, propensity="known")
    assert estimate_effect(fit).se == pytest.approx(efficient_se, rel=0.1)


def test_selected_outcome_model_keeps_required_columns():
    rng = np.random.default_rng(0)
    x, arm, ones = rng.standard_normal((200, 12)), rng.integers(0, 2, 200), np.ones(200)
    target, is_binary = x[:, 0] + 0.1 * rng.standard_normal(200), np.zeros(12, bool)
    sample = OutcomeSample(x, is_binary, arm, 2, target, ones, required_columns=range(8, 12))
    assert {0, 8, 9, 10, 11} <= set(select_basis(sample).linear_columns)


def test_dropout_model_adapts():
    rng, data = np.random.default_rng(1), simulate_records()
    data["A1"], expected = rng.integers(0, 2, len(data)), data.Y.mean()
    data.loc[rng.random(len(data)) < 0.05 + 0.7 * data.risk, "Y"] = np.nan
    fit = fit_dtr(FORMULA, data=data, n_boot=0, n_folds=2, dropout=True, propensity=0.5)
    for estimator in ("dr", "ipw"):
        assert fit.value_of("observed", estimator).estimate == pytest.approx(expected, abs=0.08)
    name = fit.get_propensity_model(1, "loss after").params.index[-1]
    assert all(term in name for term in PROTOCOL_TERMS)


def test_learned_two_stage_regime_shows_no_false_gain():
    simulation = DEVELOPMENT_DESIGNS["two of three"].simulation
    fit = fit_dtr(*simulation.formulas, data=simulation.sample(2500), n_boot=0, n_folds=2)
    assert abs(fit.gain().estimate) < 0.2
    assert not fit.diagnostics().balance["flagged"].any()


def test_bootstrap_update_matches_refit_on_same_basis():
    data = simulate_records()
    data.loc[::10, "age"] = np.nan
    step = fit_dtr(FORMULA, data=data, n_boot=0, missing="impute")._study.fit.steps[0]
    weights = np.random.default_rng(0).standard_exponential(len(data))
    fitted, reweighted = step.fitted_propensity, replace(step, weights=weights)
    expected = LogisticPropensity(basis=fitted.model.basis).fit(reweighted).propensity
    # Missing values make a refit standardise again, which must not move the thresholds.
    actual = fitted.update_weights(replace(reweighted, x=step.x + 0.1)).propensity
    assert np.abs(actual - expected).max() < 0.2 * np.abs(fitted.propensity - expected).max()


def test_chance_finding_is_shrunk_in_propensity_model():
    data = simulate_records(400)
    data["A1"] = np.where(data.age.rank() > 392, 1, np.arange(400) % 2)
    step = fit_dtr(FORMULA, data=data, n_boot=0, propensity=HISTORY)._study.fit.steps[0]
    column = step.raw.column_names.index("age")
    threshold = np.sort(step.x[:, column])[391:393].mean()
    condition = Condition.from_step(IndexTerm(column, "step", threshold))
    fitted = LogisticPropensity(basis=ConditionBasis((condition,), ((0,),))).fit(step)
    assert fitted.propensity[1, data.age.rank() > 392].max() < 0.7


def test_balance_flags_protocol_that_user_formula_misses():
    checks = fit_records(propensity=HISTORY, outcome_model=HISTORY).diagnostics()
    flagged = checks.balance.query("flagged and term.str.startswith('[')")
    assert all(term in flagged["term"].iloc[0] for term in PROTOCOL_TERMS)
    assert any(flagged["term"].iloc[0] in finding.message for finding in checks.findings)
    data, propensity = simulate_records(), fit_records(propensity=HISTORY).get_propensity_model()
    weights = 1 / np.where(data.A1, propensity.predict(), 1 - propensity.predict()).clip(0.01)
    means = [np.average(data.risk, weights=weights * (arm == data.A1)) for arm in (0, 1)]
    expected = (means[1] - means[0]) / np.sqrt(data.groupby("A1").risk.var(ddof=0).mean())
    assert flagged["after"].iloc[0] == pytest.approx(expected, abs=0.02)


def test_balance_lists_default_basis_without_flag():
    checks = fit_records().diagnostics()
    row = checks.balance.iloc[-1]
    assert all(term in row["term"] for term in PROTOCOL_TERMS)
    assert abs(row["before"]) > 1.5 > 0.1 > abs(row["after"])
    assert not checks.findings
    assert checks.convergence["detail"].iloc[0] == "logistic, with 1 adaptive term"


def test_balance_accepts_correct_formula_and_known_propensities():
    for propensity in ("~ risk", "known"):
        assert not fit_records(propensity=propensity).diagnostics().balance["flagged"].any()


def test_saved_propensity_mask_keeps_basis_and_no_patient_value(tmp_path):
    data, path = simulate_records(), tmp_path / "regime.json"
    data["Y"] += 3 * data.A1
    fit = fit_dtr(FORMULA, data=data, n_boot=0, feasible=0.4)
    fit.save(path, estimates=False)
    new = simulate_records(seed=1)
    recommended = dtrstat.load(path).predict(new)
    assert recommended.equals(fit.predict(new))
    assert (recommended == new.risk).mean() > 0.99
    numbers = []
    json.loads(path.read_text(), parse_float=lambda text: numbers.append(float(text)))
    standardized = (data.lactate - data.lactate.mean()) / data.lactate.std(ddof=0)
    assert np.abs(np.subtract.outer(numbers, np.r_[data.lactate, standardized])).min() > 1e-10


def test_propensity_model_matches_statsmodels_logit():
    data = simulate_records()
    actual = fit_records(propensity=HISTORY).get_propensity_model()
    expected = sm.Logit.from_formula(f"A1 {HISTORY}", data).fit(disp=False, cov_type="HC0")
    pd.testing.assert_series_equal(actual.params, expected.params, rtol=1e-4)
    pd.testing.assert_series_equal(actual.bse, expected.bse, rtol=1e-4)
    np.testing.assert_allclose(actual.predict(), expected.predict(), atol=1e-5)
    np.testing.assert_allclose(
        actual.predict(expected.model.exog[:3]), expected.predict()[:3], 1e-4
    )
    assert "lactate" in str(actual.summary())


def test_propensity_model_matches_statsmodels_with_three_arms_and_clusters():
    rng, data = np.random.default_rng(0), simulate_records()
    data["A1"] = np.where(rng.random(len(data)) < 0.3, 2, data.A1)
    data["site"] = rng.integers(0, 200, len(data))
    fit = fit_dtr(FORMULA, data=data, n_boot=0, propensity=HISTORY, cluster="site")
    actual, model = fit.get_propensity_model(), sm.MNLogit.from_formula(f"A1 {HISTORY}", data)
    expected = model.fit(disp=False)
    np.testing.assert_allclose(actual.params, expected.params.T.to_numpy().ravel(), 1e-3)
    scores = pd.DataFrame(model.score_obs(expected.params.to_numpy())).groupby(data.site).sum()
    influence = scores.to_numpy() @ expected.cov_params().to_numpy()
    np.testing.assert_allclose(actual.bse, np.linalg.norm(influence, axis=0), 1e-3)
    assert actual.params.index[-1] == "2: age"
    assert "2: age" in str(actual.summary())


def test_default_propensity_model_shows_protocol():
    model = fit_records().get_propensity_model()
    assert all(term in model.params.index[-1] for term in PROTOCOL_TERMS)
    assert model.params.iloc[-1] == pytest.approx(2 * np.log(0.85 / 0.15), abs=0.4)
    assert np.abs(model.predict() - 0.15 - 0.7 * simulate_records().risk).mean() < 0.02


def test_propensity_model_refuses_missing_models():
    with pytest.raises(DTRError, match="no logistic model"):
        fit_records(propensity="known").get_propensity_model()
    with pytest.raises(DTRError, match="no model 'loss after'"):
        fit_records().get_propensity_model(1, "loss after")
