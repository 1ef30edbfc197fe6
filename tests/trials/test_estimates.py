"""Values, covariances and tests, against hand calculations and published figures."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dtrstat import DTRError, evaluate_regimes, fit_dtr
from dtrstat.datasets import SurvivalSimulation
from dtrstat.evaluation.simultaneous import MaxT

PLAIN, ADJUSTED = ("~ A1", "Y ~ A1 + A2"), ("~ x + A1", "Y ~ x + A1 + responder + A2")
BEST = "drug, then stay if responder, else switch"
BEST_REGIME = "drug", lambda history: np.where(history["responder"], "stay", "switch")


def evaluate(data, formulas=PLAIN, **options):
    return evaluate_regimes(*formulas, data=data, tailor_by={2: "responder"}, **options)


def test_stratified_value_and_variance_match_the_cell_formula(trial):
    arm = trial[trial["A1"] == "drug"]
    cells = arm[arm["responder"] == (arm["A2"] == "stay")].groupby("responder")["Y"]
    shares = arm["responder"].value_counts(normalize=True)
    variance = (shares**2 * cells.var() / cells.size()).sum()
    variance += shares.prod() * np.ptp(cells.mean()) ** 2 / len(arm)
    result = evaluate(trial)
    assert result.estimator == "stratified"
    assert result.values.loc[BEST, "n"] == cells.size().sum()
    assert result.values.loc[BEST, "estimate"] == pytest.approx((shares * cells.mean()).sum())
    assert result.covariance.loc[BEST, BEST] == pytest.approx(variance)
    assert result.covariance.loc[BEST, "therapy, then stay"] == pytest.approx(0, abs=1e-12)


def test_adjusted_values_are_those_of_a_fit_and_keep_the_degrees_of_freedom(trial):
    result, fit = evaluate(trial, ADJUSTED), fit_dtr(*ADJUSTED, data=trial, n_boot=0)
    assert (result.estimator, result.global_test.df) == ("dr", 5)
    expected = fit.value_of(BEST_REGIME)
    assert result.values.loc[BEST, "estimate"] == pytest.approx(expected.estimate)
    assert np.diag(result.covariance) == pytest.approx(result.values["se"] ** 2)
    pair = result.differences.iloc[0]
    difference = result.value_of(pair["regime"]) - result.value_of(pair["versus"])
    assert (pair["gain"], pair["se"]) == pytest.approx((difference.estimate, difference.se))
    assert result.best_set == [BEST]
    assert expected.se < 0.9 * evaluate(trial).values.loc[BEST, "se"]


def test_minimising_keeps_the_scale_and_reverses_the_gains(trial):
    higher, lower = evaluate(trial), evaluate(trial, maximize=False)
    pd.testing.assert_frame_equal(higher.values, lower.values)
    assert lower.differences["gain"].to_numpy() == pytest.approx(-higher.differences["gain"])
    assert lower.best_set == ["therapy, then switch if responder, else stay"]


def test_two_arms_give_welchs_test(trial):
    result = evaluate_regimes("x ~ A1", data=trial)
    welch = stats.ttest_ind(*(x for _, x in trial.groupby("A1")["x"]), equal_var=False)
    assert result.global_test.statistic == pytest.approx(welch.statistic**2)
    assert result.global_test.p_value == pytest.approx(welch.pvalue, abs=1e-3)
    assert result.differences["p_value"][0] == pytest.approx(result.global_test.p_value)
    assert len(result.best_set) == 2


def test_duplicate_regimes_add_no_degrees_of_freedom(trial):
    regimes = {"a": BEST_REGIME, "copy": BEST_REGIME, "b": ("therapy", "stay")}
    result = evaluate(trial, regimes=regimes)
    assert (result.global_test.df, result.best_set) == (1, ["a", "copy"])
    assert result.differences["p_value"][0] == 1
    single = evaluate(trial, regimes={"care": "observed"})
    assert single.values["estimate"].item() == pytest.approx(trial["Y"].mean())
    assert (single.global_test.df, single.best_set) == (0, ["care"])
    assert "1 regime," in single.as_text()


def test_weights_act_as_repeated_rows_and_clusters_undo_the_repetition(trial):
    trial["w"], trial["id"] = 1 + 2 * (trial["Y"] > 2), trial.index
    repeated = trial.loc[trial.index.repeat(trial["w"])].reset_index(drop=True)
    weighted = evaluate(trial, weights="w").values
    clustered = evaluate(repeated, cluster="id", verified=["duplicates"]).values
    assert clustered["estimate"].to_numpy() == pytest.approx(weighted["estimate"])
    assert clustered["se"].to_numpy() == pytest.approx(weighted["se"], rel=0.002)
    assert not np.allclose(weighted["estimate"], evaluate(trial).values["estimate"], atol=0.1)


def test_dropout_is_reweighted_within_cells(trial):
    trial["Y"] = trial["Y"].mask(trial["responder"] & (trial.index % 2 == 0))
    arm = trial[trial["A1"] == "drug"]
    means = arm[arm["A2"] == "stay"].groupby("responder")["Y"].mean()
    estimate = evaluate(trial, dropout=True).value_of("drug, then stay").estimate
    assert estimate == pytest.approx(arm["responder"].map(means).mean())


def test_binary_intervals_stay_within_the_unit_interval_and_are_never_empty(trial):
    values = evaluate(trial.assign(Y=(trial["Y"] > 5).astype(int))).values
    assert values["estimate"].min() == pytest.approx(0)
    assert values["ci_lower"].min() >= 0
    assert (values["ci_upper"] - values["ci_lower"]).min() > 0.01


def test_a_cell_of_one_patient_needs_models_and_is_flagged(trial):
    cell = trial.query("A1 == 'therapy' and responder and A2 == 'switch'").index
    result = evaluate(trial.drop(cell[1:]))
    assert result.estimator == "dr"
    assert result.values.loc["therapy, then switch", "low_overlap"]
    assert "therapy, then switch" in result.best_set


def test_max_t_matches_tukeys_distribution():
    first, second = np.triu_indices(5, 1)
    max_t, df = MaxT.from_covariance(np.eye(5), np.eye(5)[first] - np.eye(5)[second], 0), 1e9
    expected = stats.studentized_range.ppf(0.95, 5, np.inf) / np.sqrt(2)
    assert max_t.compute_critical_values(0.05, df) == pytest.approx(expected, abs=0.02)
    assert max_t.adjust_p_values(np.array([expected]), df) == pytest.approx(0.05, abs=0.004)


def test_pairwise_intervals_are_simultaneous(trial):
    pairs = evaluate(trial).differences
    critical = (pairs["gain_upper"] - pairs["gain"]) / pairs["se"]
    assert critical.between(2.7, 3.3).all()
    assert ((pairs["p_value"] < 0.05) == (pairs["gain_lower"] * pairs["gain_upper"] > 0)).all()


def test_censored_survival_matches_the_simulated_truth():
    simulation = SurvivalSimulation(censoring_rate=0.03)
    result = evaluate_regimes(
        *simulation.formulas, data=simulation.sample(1500), **simulation.options
    )
    name, value = "A1 = 1, then A2 = 0", result.value_of("A1 = 1, then A2 = 0")
    assert (result.estimator, result.global_test.df) == ("dr", 3)
    assert abs(value.estimate - simulation.true_value((1, 0))) < 3 * value.se
    curve = result.estimate_survival_curve(name, [12, 24])["survival"].to_numpy()
    assert curve == pytest.approx(simulation.true_survival((1, 0), [12, 24]), abs=0.07)


def test_curves_need_a_survival_outcome_and_a_known_name(trial):
    with pytest.raises(DTRError, match="Surv"):
        evaluate(trial).estimate_survival_curve()
    with pytest.raises(DTRError, match="must be one of"):
        evaluate(trial).value_of("drug")


def test_codiacs_matches_its_published_test(shared):
    data = pd.read_csv(shared / "data" / "codiacs.csv")
    result = evaluate_regimes(*PLAIN, data=data, tailor_by={2: "O2"})
    assert (round(result.global_test.statistic, 2), result.global_test.df) == (36.03, 5)


def test_calgb_matches_the_weighted_kaplan_meier_curves(shared):
    reference = json.loads((shared / "reference" / "expected_survival_dose.json").read_text())
    result = evaluate_regimes(
        "~ induction",
        "Surv(months, died) ~ induction + maintenance",
        data=pd.read_csv(shared / "data" / "calgb8923.csv"),
        treatments=["induction", "maintenance"],
        decision_times={2: "response_months"},
        horizon=60,
    )
    curves = result.estimate_survival_curve(times=[6, 12, 24, 36, 60])["survival"]
    for key, expected in reference["calgb8923_consent_weighted"]["figures"].items():
        name = f"{key[:2]}, then {key[2:]}"
        assert curves[name].to_numpy() == pytest.approx([*expected["survival"].values()])
        assert result.value_of(name).estimate == pytest.approx(expected["restricted_mean"]["60"])
