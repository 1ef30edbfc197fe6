"""The results as a user meets them."""

import pickle

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRESLO, DTRError, DTRWarning
from dtrstat.evaluation.cross_fitting import CrossFitter
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.induction.step_data import StepData
from tests.results import trials

DATA = trials.simulate_trial()
OPTIMAL_VALUE = 10 + 4 / np.sqrt(2 * np.pi)


@pytest.fixture(scope="module")
def fit():
    return trials.fit(DATA)


def covers_truth(value, truth):
    lower, upper = value.conf_int(0.001)
    return lower < truth < upper < lower + 2


def test_value_and_gain_intervals_cover_the_true_values(fit):
    assert covers_truth(fit.value, OPTIMAL_VALUE)
    assert covers_truth(fit.value_of(("high", "low")), 10)
    assert covers_truth(fit.gain(("high", "low")), OPTIMAL_VALUE - 10)
    assert fit.value_of("observed").estimate == pytest.approx((DATA.Y1 + DATA.Y2).mean())


def test_a_minimised_outcome_keeps_its_sign_and_a_gain_stays_positive(fit):
    costs = trials.fit(DATA.assign(Y1=20 - DATA.Y1, Y2=-DATA.Y2), maximize=False)
    assert costs.value.estimate == pytest.approx(20 - fit.value.estimate)
    assert costs.gain().conf_int() == pytest.approx(fit.gain().conf_int())
    assert costs.gain().conf_int()[0] > 0
    learned, observed = (row for _, row in costs.summary().values.head(2).iterrows())
    assert observed.gain == pytest.approx(observed.estimate - learned.estimate)
    assert "lower is better" in costs.summary().as_text()


def test_value_of_accepts_table_and_row_functions(fit):
    by_table = fit.value_of((lambda h: np.where(h["x"] > 0, "low", "high"), "high"))
    by_row = fit.value_of((lambda patient: "low" if patient["x"] > 0 else "high", "high"))
    assert by_row.estimate == by_table.estimate
    assert covers_truth(by_table, (OPTIMAL_VALUE + 10) / 2)


@pytest.mark.parametrize(
    ("regime", "message"),
    [
        (("high",), "each of the 2 stages"),
        (("high", "none"), "Stage 2.*'none'"),
        ((lambda h: h["Y2"], "low"), "Stage 1.*Y2"),
        ((lambda h: ["low"] * 3, "low"), "one for each patient"),
    ],
)
def test_an_unusable_regime_is_refused(fit, regime, message):
    with pytest.raises(DTRError, match=message):
        fit.value_of(regime)


def test_evaluate_uses_external_data_and_detects_training_data(fit):
    external_data = trials.simulate_trial(seed=1)
    assert covers_truth(
        fit.evaluate(external_data.assign(Y2=external_data.Y2 + 3)), OPTIMAL_VALUE + 3
    )
    with pytest.warns(DTRWarning, match="learned from"):
        assert fit.evaluate(DATA[::-1]).estimate == fit.value.estimate


def test_the_tables_agree(fit):
    tidy = fit.tidy()
    statistics = "estimate ci_lower ci_upper selected selection_frequency"
    assert " ".join(tidy.columns) == f"stage treatment term {statistics}"
    assert list(fit.params) == list(tidy.estimate)
    assert fit.conf_int().index.equals(fit.params.index)
    assert (tidy.selected == (tidy.estimate != 0)).all()
    assert fit.conf_int().loc[(1, "low", "x"), "ci_lower"] > 0
    assert set(fit.l1_path(2).term) == {"x", "z"}


def test_the_value_table_has_one_line_of_headers(fit):
    lines = fit.summary(alpha=0.1).as_text().split("\n")
    index = lines.index("Value (doubly robust, held-out patients; 90% bootstrap intervals)")
    assert " ".join(lines[index + 1].split()) == "Regime Value Gain of learned regime"
    assert lines[index + 2].startswith("Learned regime")


def test_estimates_are_cached(fit, monkeypatch):
    summary = fit.summary()
    for owner, name in (
        (RegimeEstimator, "fit"),
        (CrossFitter, "estimate_fixed_values"),
        (StepData, "fit_outcome"),
    ):
        monkeypatch.setattr(owner, name, None)
    assert fit.summary().as_text() == summary.as_text()
    assert fit.summary(0.2).values.estimate.equals(summary.values.estimate)
    gains = summary.values.set_index("regime").gain
    assert fit.gain(("low", "high")).estimate == gains["Always low, high"]


def test_returned_tables_are_copies(fit):
    before = fit.summary().as_text(), list(fit.params)
    for table in (fit.summary().values, fit.tidy()):
        table["estimate"] = 0.0
    assert (fit.summary().as_text(), list(fit.tidy().estimate)) == before


def test_pickled_fit_computes_the_same_estimates(fit):
    restored = pickle.loads(pickle.dumps(trials.fit(DATA)))
    assert restored.summary().as_text() == fit.summary().as_text()
    pd.testing.assert_frame_equal(restored.l1_path(), fit.l1_path())


@pytest.mark.parametrize(
    "options",
    [
        {"rule": "tree"},
        {"rule": "spline"},
        {"method": DTRESLO(augment=False)},
        {"method": DTRESLO(augment=False), "rule": ["linear", "neural"]},
    ],
    ids=str,
)
def test_pickled_fit_keeps_its_rules_and_l1_path(options):
    original = trials.fit(DATA, **options)
    restored = pickle.loads(pickle.dumps(original))
    assert restored.predict(DATA, 2).equals(original.predict(DATA, 2))
    pd.testing.assert_frame_equal(restored.l1_path(), original.l1_path())


def test_arm_below_min_known_propensity_is_never_recommended():
    data = trials.simulate_trial(arms=("high", "low", *["high"] * 8))
    known = {"high": 0.9, "low": 0.1}
    restricted = trials.fit(data, propensity=known, feasible={1: 0.2, 2: 0.1})
    assert set(restricted.predict(data, 1)) == {"high"}
    assert set(restricted.predict(data, 2)) == {"high", "low"}


def test_min_propensity_refuses_patient_specific_known_propensities():
    is_old = DATA.age > 80
    data = DATA.assign(p=np.where(is_old, 0.95, 0.5))
    data.loc[is_old, ["A1", "A2"]] = "high"
    with pytest.raises(DTRError, match=r"Stage 1.*column of known probabilities"):
        trials.fit(data, propensity="p", feasible=0.1)
    inactive, unrestricted = (
        trials.fit(data, propensity="p", feasible=threshold) for threshold in (0.01, None)
    )
    assert inactive.predict(data, 1).equals(unrestricted.predict(data, 1))
