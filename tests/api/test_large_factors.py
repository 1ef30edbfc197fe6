"""Factors with over 50 levels, in simulated hospitals whose effects are planted."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from benchmarks.hospitals import HospitalSimulation
from dtrstat import Budget, DTRError, QLearning, fit_dtr, load

pytestmark = pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")

MODIFIER = HospitalSimulation(120, effect_sd=1, covariate_count=4)
CONFOUNDER = HospitalSimulation(400, preference_sd=1, outcome_sd=1, covariate_count=4)
FIRST_STAGE = MODIFIER.formulas[0]
BENEFIT = "C(hospital)[benefit of 1]"


def fit_quickly(*formulas, data, **options):
    return fit_dtr(*formulas, data=data, n_boot=20, n_folds=3, progress=False, **options)


@pytest.fixture(scope="module")
def data():
    return MODIFIER.sample_patients(3000)


@pytest.fixture(scope="module")
def fit(data):
    return fit_quickly(*MODIFIER.formulas, data=data)


@pytest.fixture(scope="module")
def confounded():
    """Arm 1 has no average effect on Y1, but hospitals with good outcomes prefer it."""
    data = CONFOUNDER.sample_patients(20_000)
    return data.assign(trait=CONFOUNDER.traits[data["hospital"]].to_numpy())


def test_the_value_is_adjusted_for_a_confounding_hospital(confounded):
    adjusted = fit_quickly(*CONFOUNDER.formulas, data=confounded)
    unadjusted = fit_quickly("Y1 ~ x0 + x1 + A1", "Y2 ~ x2 + x3 + A2", data=confounded)
    contrasts = [f.value_of((1, 1)) - f.value_of((0, 0)) for f in (adjusted, unadjusted)]
    assert contrasts[0].estimate == pytest.approx(-0.3, abs=2.5 * contrasts[0].se)
    assert contrasts[1].estimate > 1
    truth = CONFOUNDER.compute_true_value(adjusted, confounded)
    assert adjusted.value.estimate == pytest.approx(truth, abs=2.5 * adjusted.value.se)
    assert adjusted.selected == {1: ["x1"], 2: ["x3"]}


@pytest.mark.parametrize("wrong", [{"propensity": "~ 1"}, {"outcome_model": "~ 1"}])
def test_either_model_alone_removes_most_confounding(confounded, wrong):
    fit = fit_quickly(FIRST_STAGE, data=confounded, **wrong)
    crude = confounded.groupby("A1")["Y1"].mean().diff()[1]
    tolerance = 0.04 if "propensity" in wrong else 0.15 * crude  # Propensities are shrunk.
    assert crude > 1
    assert abs((fit.value_of((1,)) - fit.value_of((0,))).estimate) < tolerance


@pytest.mark.parametrize("method", ["dwols", "gest", "qlearning"])
def test_regression_methods_estimate_the_unconfounded_effect(confounded, method):
    fit = fit_quickly(FIRST_STAGE, data=confounded, method=method)
    scores = fit.decision_function(confounded)
    assert np.sqrt(np.mean((scores - confounded["x1"]) ** 2)) < 0.05


def test_the_propensity_model_is_a_logistic_regression_on_the_level_score(confounded):
    model = fit_quickly(FIRST_STAGE, data=confounded).get_propensity_model(1)
    assert model.params["x0"] == pytest.approx(0.5, abs=0.05)
    assert model.params["C(hospital)[log odds of 1]"] == pytest.approx(1, abs=0.15)
    truth = 1 / (1 + np.exp(-confounded["trait"] - 0.5 * confounded["x0"]))
    assert np.abs(model.predict() - truth).mean() < 0.06


def test_a_dose_is_adjusted_for_a_confounding_hospital(confounded):
    rng, data = np.random.default_rng(0), confounded.head(8000)
    dose = (3 + 0.7 * data["trait"] + rng.normal(size=8000)).clip(0, 6)
    outcome = 2 * data["trait"] - (dose - 3) ** 2 / 2 + rng.normal(size=8000)
    for method in ("dtreslo", "dwols"):
        options = {"data": data.assign(A1=dose, Y1=outcome), "doses": {1: (0, 6)}, "method": method}
        fit = fit_quickly(FIRST_STAGE, **options)
        assert fit.predict(data).median() == pytest.approx(3, abs=0.1)
        assert fit.value.estimate == pytest.approx(2 * data["trait"].mean(), abs=0.1)


def test_survival_is_adjusted_for_censoring_that_depends_on_the_hospital(confounded):
    rng, trait = np.random.default_rng(0), confounded["trait"]
    time, censoring = rng.exponential(8 * np.exp(trait)), rng.exponential(12 * np.exp(0.7 * trait))
    data = confounded.assign(time=np.minimum(time, censoring), died=time < censoring)
    truth = np.minimum(time, 8).mean()
    errors = [
        fit_quickly(f"Surv(time, died) ~ {terms} + A1", data=data, horizon=8)
        .value_of((1,))
        .estimate
        - truth
        for terms in ("x0 + C(hospital)", "x0")
    ]
    assert abs(errors[0]) < 0.07
    assert errors[1] > 0.5


def test_a_modifying_hospital_enters_the_rule_and_adds_value(fit, data):
    assert "C(hospital)" in fit.selected[1]
    assert "C(hospital)" not in fit.selected[2]
    scores = fit.decision_function(data.assign(x0=0, x1=0, x2=0, x3=0), 1)
    assert np.corrcoef(scores, MODIFIER.traits[data["hospital"]])[0, 1] > 0.8
    truth = MODIFIER.compute_true_value(fit, data)
    assert fit.value.estimate == pytest.approx(truth, abs=2.5 * fit.value.se)


def test_the_printed_rule_can_be_applied_by_hand(fit, data):
    text = " ".join(str(fit.summary()).split())
    pattern = re.escape(BENEFIT) + r" = (\S+) for (every other level|(?:H\d+,? )+)"
    *listed, (default, _) = re.findall(pattern, text)
    table = {name: float(x) for x, names in listed for name in re.findall(r"H\d+", names)}
    terms = data.assign(
        Intercept=1, **{BENEFIT: data["hospital"].map(table).fillna(float(default))}
    )
    coefficients = fit.tidy().query("stage == 1 and selected").set_index("term")["estimate"]
    by_hand = terms[coefficients.index] @ coefficients
    np.testing.assert_allclose(by_hand, fit.decision_function(data, 1), atol=1e-9)
    assert fit.summary().stages[0].shares[1] == pytest.approx(fit.predict(data, 1).mean())


@pytest.mark.parametrize(
    "options",
    [
        {"method": "bowl"},
        {"method": "dwols", "penalty": None},
        {"rule": "spline"},
        {"rule": "tree"},
        {"feasible": 0.2},
        {"constraints": [Budget(stage=1, arm=1, max_share=0.3)]},
    ],
    ids=str,
)
def test_a_saved_rule_predicts_identically(data, options, tmp_path):
    fit = fit_quickly(FIRST_STAGE, data=data, **options)
    fit.save(tmp_path / "regime.json", estimates=False)
    arms = load(tmp_path / "regime.json").predict(data)
    assert "C(hospital)" in fit.selected[1]
    assert arms.equals(fit.predict(data))
    assert arms.mean() == pytest.approx(fit.summary().stages[0].shares[1])


def test_a_users_regressor_gets_the_level_intercepts(confounded):
    fit = fit_quickly(FIRST_STAGE, data=confounded, method=QLearning(regressor=LinearRegression()))
    assert abs(fit.decision_function(confounded).mean()) < 0.05


def test_a_short_level_table_is_refused(fit, tmp_path, monkeypatch):
    policy = fit._store.policies[0]
    monkeypatch.setitem(vars(policy.level_tables[0]), "scores", np.zeros(3))
    with pytest.raises(DTRError, match="does not fit that stage"):
        fit.save(tmp_path / "regime.json", estimates=False)  # It validates what it would write.


def test_a_noise_factor_is_dropped(data):
    for seed in range(10):
        codes = np.random.default_rng(seed).integers(600, size=len(data))
        fit = fit_quickly("Y1 ~ x0 + x1 + C(code) + A1", data=data.assign(code=codes))
        assert "C(code)" not in fit.selected[1]
    assert re.search(r"Dropped by l1:.*C\(code\)", str(fit.summary()), re.DOTALL)
    assert fit.predict(data).notna().all()


def test_an_unseen_level_is_refused_only_where_the_rule_reads_it(fit, data):
    new = data.head(3).assign(hospital="elsewhere")
    with pytest.raises(DTRError, match=r"'elsewhere'.*never had"):
        fit.predict(new, 1)
    assert fit.predict(new, 2).equals(fit.predict(data.head(3), 2))


def test_levels_of_one_patient_are_pooled_and_never_named(data, tmp_path):
    names = data["hospital"].mask(data.index < 40, "single" + data.index.astype(str))
    pooled = data.assign(hospital=names)
    fit = fit_quickly(FIRST_STAGE, data=pooled)
    assert fit.decision_function(pooled.head(40).assign(x0=0, x1=0, x2=0, x3=0)).nunique() == 1
    fit.save(tmp_path / "regime.json")
    fit.report(tmp_path / "report.html")
    texts = [json.dumps(json.loads((tmp_path / "regime.json").read_text())), str(fit.summary())]
    texts += [(tmp_path / "report.html").read_text(), str(fit.diagnostics())]
    assert not any(re.search(r"single\d", text) for text in texts)


def test_listed_levels_are_unambiguous_and_take_only_their_own_labels(data, tmp_path):
    extremes = MODIFIER.traits.abs().nlargest(3).index
    names = dict(zip(extremes, ["A1", "Leeds, North", "RI"], strict=True))
    fit = fit_quickly(FIRST_STAGE, data=data.replace({"hospital": names}))
    assert '"Leeds, North"' in " ".join(fit.summary().stages[0].definitions)
    labels = {"A1": "Fluids", "hospital": "Site", ("hospital", "RI"): "Royal Infirmary"}
    fit.report(tmp_path / "report.html", labels=labels)
    pattern = r"Site, benefit of 1 = \S+ for ([^<]*)"
    listed = ", ".join(re.findall(pattern, (tmp_path / "report.html").read_text())).split(", ")
    assert {"A1", "Royal Infirmary"} <= set(listed)
    assert not {"Fluids", "RI"} & set(listed)


def test_a_missing_level_is_a_level(data):
    incomplete = data.assign(hospital=data["hospital"].mask(data["hospital"] < "H00010"))
    fit = fit_quickly(FIRST_STAGE, data=incomplete, missing="impute")
    assert fit.predict(incomplete).notna().all()


def test_a_level_that_never_gave_an_arm_is_not_recommended_it(data, tmp_path):
    is_burns = data.index < 150
    burns = data.assign(hospital=data["hospital"].mask(is_burns, "burns"))
    burns["A1"] = burns["A1"].mask(is_burns, 0)
    fit = fit_quickly(FIRST_STAGE, data=burns)
    fit.save(tmp_path / "regime.json", estimates=False)
    arms = load(tmp_path / "regime.json").predict(burns.assign(x1=5))
    assert not arms[is_burns].any()
    assert arms[~is_burns].mean() > 0.95
    assert re.search(r"not 1 if C\(hospital\) is [^(]*burns", str(fit.summary()))


def test_patients_effects_use_the_level_scores(fit, data):
    patients = data.head(200).assign(x1=0)
    table = fit.predict_effects(patients, 1)
    effects = table["effect"] * (2 * table["recommended"] - 1)
    assert np.corrcoef(effects, MODIFIER.traits[patients["hospital"]])[0, 1] > 0.7
    assert table["stability"].mean() > 0.7


def test_levels_nested_in_clusters_are_refused(data):
    with pytest.raises(DTRError, match="has a level of its own"):
        fit_quickly(FIRST_STAGE, data=data, cluster="hospital")


def test_a_product_with_a_covariate_keeps_the_indicators(data):
    fit = fit_quickly("Y1 ~ C(hospital)*x0 + x1*A1", data=data, propensity=0.5)
    assert len(fit._store.encoders[0].column_names) == 2 * 119 + 2


def test_an_earlier_product_with_the_treatment_adds_no_indicators(data):
    fit = fit_quickly("Y1 ~ (x1 + C(hospital))*A1", "Y2 ~ x3 + A2", data=data)
    assert "C(hospital)" in fit.selected[1]
    assert len(fit._store.encoders[1].column_names) < 10


def test_ten_thousand_levels_are_accepted():
    simulation = HospitalSimulation(10_000, covariate_count=4)
    data = simulation.sample_patients(60_000)
    fit = fit_quickly(FIRST_STAGE, data=data)
    assert data["hospital"].value_counts().gt(1).sum() > 9500
    assert pd.Series.equals(fit.predict(data) == 1, fit.decision_function(data) > 0)


@pytest.mark.parametrize(
    ("hospital_count", "preference_sd", "is_expected"),
    [(800, 1.5, True), (800, 0, False), (100, 1.5, False)],
)
def test_small_levels_are_reported_if_they_predict_the_arm(
    hospital_count, preference_sd, is_expected
):
    simulation = HospitalSimulation(hospital_count, preference_sd=preference_sd, covariate_count=4)
    fit = fit_quickly(simulation.formulas[0], data=simulation.sample_patients(4000))
    messages = [finding.message for finding in fit.diagnostics().findings]
    assert any("levels of under 10" in message for message in messages) == is_expected
