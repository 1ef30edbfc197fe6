"""Dose rules and their values, against planted truths and DTRreg."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dtrstat
from dtrstat import DWOLS, DoseShift, DTRError, DTRWarning, fit_dtr, load
from dtrstat.doses.rules import maximize_quadratic

SAVED_DIRECTORY = Path(__file__).parent / "saved"
FORMULA = "Y ~ X1 + X2 + X3 + A1"


def compute_effect(dose, data):
    return 3 * np.exp(-((dose - 3 - 0.5 * data["X2"]) ** 2) / 1.5)


def simulate(count=1500, seed=0, transform=lambda dose, data: dose):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(count, 3)), columns=["X1", "X2", "X3"])
    dose = (3 + 0.5 * data["X1"] + 1.2 * rng.normal(size=count)).clip(0, 6)
    data["A1"] = transform(dose, data)
    return data.assign(Y=2 * data["X1"] + compute_effect(data["A1"], data) + rng.normal(size=count))


def assert_close(value, expected, max_se=0.2):
    assert value.se < max_se
    assert abs(value.estimate - expected) < 3.5 * value.se


@pytest.fixture(scope="module")
def data():
    return simulate()


@pytest.fixture(scope="module")
def fit(data):
    return fit_dtr(FORMULA, data=data, doses={1: (0, 6)}, n_folds=2)


def test_rule_recovers_planted_dose(fit):
    assert fit.selected == {1: ["X2"]}
    np.testing.assert_allclose(fit.params[1, "A1"], [3, 0, 0.5, 0], atol=0.1)


def test_printed_coefficients_give_the_prediction(fit, data):
    expected = fit.params[1, "A1", "Intercept"] + fit.params[1, "A1", "X2"] * data["X2"]
    assert np.isclose(fit.predict(data), expected).mean() > 0.98
    text = " ".join(str(fit.summary()).split())
    assert "Doubly robust kernel search" in text and "Gaussian kernel" in text


def test_values_match_planted_truth(fit, data):
    baseline = 2 * data["X1"].mean()
    for regime, dose in [
        ("learned", fit.predict(data)),
        (2, 2),
        (lambda history: 2.5 + 0.1 * history["X1"], 2.5 + 0.1 * data["X1"]),
        (DoseShift(-1), (data["A1"] - 1).clip(0, 6)),
    ]:
        assert_close(fit.value_of(regime), baseline + compute_effect(dose, data).mean())
    assert fit.value_of(DoseShift(0)).estimate == pytest.approx(data["Y"].mean())


def test_weights_correct_a_wrong_outcome_model(monkeypatch, data):
    def predict_zero(self, step, *doses):
        return np.zeros((len(doses), len(step.x)))

    monkeypatch.setattr("dtrstat.doses.response.DoseResponse.predict", predict_zero)
    data = data.assign(Y=2 * data["X1"] + data["A1"])
    fit = fit_dtr(FORMULA, data=data, doses=(0, 6), n_folds=2, n_boot=0)
    baseline = 2 * data["X1"].mean()
    assert_close(fit.value_of(4), baseline + 4, 0.3)
    assert_close(fit.value_of(DoseShift(0.5)), baseline + data["A1"].mean() + 0.5)


def test_weights_correct_the_rule_under_a_wrong_outcome_model(monkeypatch):
    def fit_zero(step, target, design, rows=None):
        response = fit_response(step, target, design, rows)
        return type(response)(design, response.main_coef, 0 * response.dose_coef, response.limits)

    fit_response = dtrstat.doses.response.fit_response
    monkeypatch.setattr("dtrstat.doses.kernel_search.fit_response", fit_zero)
    fit = fit_dtr("Y ~ X1 + X2 * A1", data=simulate(10_000), doses=(0, 6), penalty=None)
    # Bandwidth h pulls the dose towards its mean by h^2 / (h^2 + sd^2); the rule offsets it.
    width = 4 * fit.diagnostics().doses["bandwidth"].item()
    np.testing.assert_allclose(fit.params, [3, 0.5 * (1 + width**2 / 1.2**2)], atol=0.1)


def test_units_and_direction_do_not_change_the_rule(fit, data):
    changed = data.assign(A1=1000 * data["A1"], Y=-50 * data["Y"])
    other = fit_dtr(FORMULA, data=changed, doses=(0, 6000), maximize=False, n_folds=2)
    np.testing.assert_allclose(other.predict(data) / 1000, fit.predict(data), atol=0.02)
    assert other.value.estimate == pytest.approx(-50 * fit.value.estimate, rel=0.01)


def test_recommendations_stay_within_the_support():
    data = simulate(transform=lambda dose, d: dose.where(d["X3"] < 0.8, dose / 4))
    doses = fit_dtr(FORMULA, data=data, doses=(0, 6)).predict(data)
    assert doses[data["X3"] > 0.82].max() <= 1.5
    assert doses[data["X3"] < 0.7].median() > 2.7


def test_one_gross_dose_does_not_change_the_rule(fit, data):
    changed = data.assign(A1=np.append(1e6, data["A1"][1:]))
    other = fit_dtr(FORMULA, data=changed, doses=(0, 1e6))
    np.testing.assert_allclose(other.params, fit.params, atol=0.05)


def test_no_dose_is_recommended_in_a_gap():
    data = simulate(transform=lambda dose, _: (dose.round(1)).where(dose > 3, 0))
    fit = fit_dtr(FORMULA, data=data, doses=(0, 6), n_folds=2)
    doses = fit.predict(data)
    assert ((doses == 0) | (doses >= 3)).all()
    assert_close(fit.value_of(0), (2 * data["X1"] + compute_effect(0, data)).mean())
    with pytest.warns(DTRWarning, match="unreliable"):
        assert fit.value_of(1.5).low_overlap


@pytest.mark.parametrize("method", ["dtreslo", "dwols"])
@pytest.mark.parametrize("dose_stage", [1, 2])
def test_doses_mix_with_arms_eligibility_and_dropout(method, dose_stage, tmp_path):
    data, rng = simulate(1200), np.random.default_rng(1)
    data["B"] = rng.choice(["no", "yes"], len(data))
    data["Y"] += (data["B"] == "yes") * 2 * data["X3"]
    data.loc[rng.random(len(data)) < 0.1, "Y"] = np.nan
    names = ["A1", "B"] if dose_stage == 1 else ["B", "A1"]
    fit = fit_dtr(
        f"~ X1 + X2 + X3 + {names[0]}",
        f"Y ~ X1 + X2 + X3 + {names[1]}",
        data=data,
        treatments=names,
        doses={dose_stage: (0, 6)},
        eligible={2: "X1 > -1.5"},
        dropout=True,
        method=method,
        n_folds=2,
    )
    doses, arms = fit.predict(data, dose_stage), fit.predict(data, 3 - dose_stage)
    assert fit.predict(data, 2).isna().equals(data["X1"] <= -1.5)
    assert (doses - 3 - 0.5 * data["X2"]).abs().mean() < 0.35
    assert ((arms == "yes") == (data["X3"] > 0))[arms.notna()].mean() > 0.9
    effect = compute_effect(doses.fillna(data["A1"]), data)
    truth = 2 * data["X1"] + effect + (arms.fillna(data["B"]) == "yes") * 2 * data["X3"]
    assert_close(fit.value, truth.mean(), 0.3)
    overlap = fit.diagnostics().overlap.set_index("arm")
    assert overlap.loc["yes", "advised"] == (arms == "yes").sum()
    assert fit.diagnostics().doses["stage"].tolist() == [dose_stage]
    fit.save(tmp_path / "regime.json", estimates=False)
    assert load(tmp_path / "regime.json").predict(data, dose_stage).equals(doses)


@pytest.mark.parametrize("weight", ["overlap", "qpom", "ipw", "cipw", "none", "gest"])
@pytest.mark.parametrize(
    ("name", "formulas", "propensity"),
    [
        ("dose_one_stage", ["Y ~ Z1 + X1 * A1"], ["~ X1 + Z1"]),
        ("dose_two_stage", ["~ X1 * A1", "Y ~ X1 + A1 + X2 * A2"], ["~ X1", "~ X2"]),
    ],
)
def test_quadratic_methods_match_dtrreg(shared, name, formulas, propensity, weight):
    expected = json.loads((shared / "reference/expected_survival_dose.json").read_text())[name]
    data = pd.read_csv(shared / "reference" / expected["file"])
    method = "gest" if weight == "gest" else DWOLS(weight=weight)
    options = {"method": method, "propensity": propensity, "penalty": None, "feasible": 0}
    fit = fit_dtr(*formulas, data=data, doses=(0, 6), **options)
    tolerance = 1e-5 if weight in ("overlap", "qpom") else 1e-6
    for stage, figures in enumerate(expected["figures"][weight].values(), 1):
        for term, coefficient in figures["psi"].items():
            power, _, column = term.partition(":")
            estimate = fit.params[stage, power, column or "Intercept"]
            assert estimate == pytest.approx(coefficient, rel=tolerance, abs=tolerance)
        doses = fit.predict(data, stage)[:5]
        np.testing.assert_allclose(doses, figures["optimal_dose_rows_1_to_5"], rtol=tolerance)


def test_convex_effect_is_maximised_at_an_end():
    sums = np.array([[4.0, -1, -7, -6], [-1, 1, 1, 1]])
    assert maximize_quadratic(sums, np.array([[0.0], [6]])).tolist() == [2, 6, 0, 0]


def test_saved_regime_and_report(fit, data, tmp_path):
    fit.save(tmp_path / "regime.json")
    regime = load(tmp_path / "regime.json")
    assert regime.predict(data).equals(fit.predict(data))
    assert str(regime.summary()) == str(fit.summary())
    for results, image_count in ((fit, 3), (regime, 1)):
        results.report(tmp_path / "report.html", labels={"A1": "Fluid <L>"})
        page = (tmp_path / "report.html").read_text()
        assert page.count("<img") == image_count and "Fluid &lt;L&gt;" in page
        assert "over the static regime of median doses" in page
        assert "A1" not in page.split("<img")[0]


@pytest.mark.parametrize("method", ["dtreslo", "dwols"])
def test_committed_file_predicts_as_when_saved(method):
    expected = pd.read_csv(SAVED_DIRECTORY / "predictions.csv")
    doses = load(SAVED_DIRECTORY / f"{method}.json").predict(expected)
    np.testing.assert_allclose(doses, expected[method], rtol=1e-10)


def test_dose_response_curve(fit, data):
    curve = fit.estimate_dose_response(doses=[2, 3])
    assert curve.loc[2, "estimate"] == fit.value_of(2).estimate < curve.loc[3, "ci_lower"]
    assert fit.diagnostics().doses["mean"].item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"doses": None}, "doses="),
        ({"doses": (0, 5)}, "outside its range"),
        ({"doses": {1: (6, 0)}}, "in that order"),
        ({"doses": {2: (0, 6)}}, "key 2"),
        ({"method": "bowl"}, "cannot take doses"),
        ({"constraints": [dtrstat.MeanLimit("X3", max_mean=1)]}, "cannot be combined"),
        ({"rule": "tree"}, "linear in its terms"),
        ({"propensity": 0.5}, "only a formula"),
        ({"feasible": 0.1}, "only 0"),
    ],
)
def test_invalid_options_are_refused(data, options, message):
    with pytest.raises(DTRError, match=message):
        fit_dtr(FORMULA, data=data, **({"doses": (0, 6)} | options))


@pytest.mark.parametrize(
    "call",
    [
        lambda fit, data: fit.test_tailoring(),
        lambda fit, data: fit.estimate_subgroup_gains("X1 > 0"),
        lambda fit, data: fit.predict_effects(data),
        lambda fit, data: fit.analyze_sensitivity(),
        lambda fit, data: fit.evaluate(data),
        lambda fit, data: fit.gain(data=data),
        lambda fit, data: fit.diagnostics(data),
        lambda fit, data: fit.value_of(2, outcome="X1"),
        lambda fit, data: fit.describe_cohort(),
        lambda fit, data: fit.plot_flow(),
        lambda fit, data: fit.plot_balance(),
        lambda fit, data: fit.plot_coefficients(),
        lambda fit, data: fit.stage_value(1),
        lambda fit, data: fit.plot_rule(),
        lambda fit, data: fit.conf_int(),
        lambda fit, data: fit.estimate_budget_curve(1, 6.0),
        lambda fit, data: fit.value_of("best_static"),
        lambda fit, data: fit.value_of(7),
        lambda fit, data: dtrstat.compare({"a": fit, "b": fit}),
    ],
)
def test_calls_that_assume_arms_are_refused(fit, data, call):
    with pytest.raises(DTRError, match="dose"):
        call(fit, data)
