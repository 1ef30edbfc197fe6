"""The column schema that training learns and later tables must follow."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from dtrstat import DTRError, DTRWarning, fit_dtr, load
from dtrstat.data import read_cohort

ALLERGY_OPTIONS = {"feasible": {"allergy == 'yes'": ["lo"]}, "n_boot": 0}


@pytest.fixture
def clinic(trial):
    allergy = np.where((trial.A1 == "lo") & (trial.id % 2 == 0), "yes", "no")
    status = np.where(trial.id % 5 == 0, "died", "alive")
    return trial.assign(allergy=allergy, status=status, male=trial.id % 3 == 0)


def reload_fit(fit, directory):
    fit.save(directory / "regime.json")
    return load(directory / "regime.json")


@pytest.mark.parametrize("coding", [("Y", "N"), (1, 0), (True, False), ("ja", "nein")])
def test_recoded_condition_column_is_refused(clinic, coding, tmp_path):
    fit = fit_dtr("Y1 ~ x + A1", data=clinic, **ALLERGY_OPTIONS)
    recoded = clinic.assign(allergy=np.where(clinic.allergy == "yes", *coding))
    for method in (fit.predict, fit.evaluate, reload_fit(fit, tmp_path).predict):
        with pytest.raises(DTRError, match=r"'allergy' is .* one of 'no', 'yes'"):
            method(recoded)


def test_typing_variants_match_the_training_level(clinic):
    fit = fit_dtr("Y1 ~ x + A1", data=clinic, **ALLERGY_OPTIONS)
    new = pd.DataFrame({"x": 2.0, "allergy": ["YES", "yes ", "Yes", "No", "no"]})
    assert fit.predict(new).tolist() == ["lo", "lo", "lo", "hi", "hi"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Y1 ~ x + I(status == 'died') + A1", {}),
        ("Y1 ~ x + A1", {"eligible": "status != 'died'"}),
        ("Y1 ~ x + A1", {"dropout": {1: "status == 'died'"}}),
    ],
)
def test_unseen_level_is_refused_in_terms_and_conditions(clinic, formula, options):
    fit = fit_dtr(formula, data=clinic, penalty=None, n_boot=0, **options)
    for method in (fit.predict, fit.decision_function, fit.evaluate):
        with pytest.raises(DTRError, match="'status' is 'dead' for 60 of 300"):
            method(clinic.replace({"status": {"died": "dead"}}))


def test_evaluate_refuses_recoded_outcome(clinic):
    fit = fit_dtr("I(status == 'alive') ~ x + A1", data=clinic, n_boot=0)
    with pytest.raises(DTRError, match="'status' is 'well'"):
        fit.evaluate(clinic.replace({"status": {"alive": "well"}}))


def test_boolean_accepts_zero_and_one_only(clinic):
    fit = fit_dtr("Y1 ~ x + male + A1", data=clinic, penalty=None)
    assert fit.predict(clinic.astype({"male": int})).equals(fit.predict(clinic))
    with pytest.raises(DTRError, match="'male' is 2 for 100 of 300"):
        fit.predict(clinic.assign(male=clinic.male + 1))


def test_counts_accept_unseen_values(trial):
    data = trial.assign(visits=np.minimum(trial.id % 4, 2) + 2 * (trial.id == 7))
    fit = fit_dtr("Y1 ~ x + visits + A1", data=data, eligible="visits != 1", penalty=None)
    assert fit.predict(pd.DataFrame({"x": 2.0, "visits": [1, 6]})).isna().tolist() == [True, False]


def test_single_patient_level_is_accepted_but_not_saved(clinic, tmp_path):
    clinic.loc[3, "allergy"] = "anaphylaxis in 2019"
    fit = fit_dtr("Y1 ~ x + A1", data=clinic, **ALLERGY_OPTIONS)
    assert reload_fit(fit, tmp_path).predict(clinic).equals(fit.predict(clinic))
    assert "anaphylaxis" not in (tmp_path / "regime.json").read_text()


def test_ordered_condition_uses_the_training_order(trial):
    levels = ["none", "mild", "severe"]
    data = trial.assign(pain=pd.Categorical(levels * 100, levels, ordered=True))
    fit = fit_dtr("Y1 ~ x + A1", data=data, eligible="pain >= 'mild'")
    for pain in (levels, pd.Categorical(levels, sorted(levels), ordered=True)):
        new = pd.DataFrame({"x": 1.0, "pain": pain})
        assert fit.predict(new).notna().tolist() == [False, True, True]


def test_membership_test_does_not_read_missing_as_false(clinic):
    fit = fit_dtr("Y1 ~ x + A1", data=clinic, feasible={"allergy %in% c('yes')": ["lo"]})
    with pytest.raises(DTRError, match="'allergy' is missing"):
        fit.predict(pd.DataFrame({"x": 2.0, "allergy": ["no", None]}))


def test_missing_value_is_accepted_only_for_a_skipped_stage(censored_trial):
    data = censored_trial.assign(A3=censored_trial.id // 4 % 2, Y2=censored_trial.Y1)
    formulas = "~ x + A1", "~ z + A2", "Y2 ~ z + A3"
    fit = fit_dtr(*formulas, data=data, eligible={2: "not left"}, penalty=None)
    expected = fit.predict(data, 3)
    assert expected.notna().all()
    assert fit.predict(data[["z", "A2"]], 3).equals(expected)
    for table in (data.assign(z=np.nan), data.assign(left=False), data[["z"]]):
        with pytest.raises(DTRError, match="'z' is missing"):
            fit.predict(table, 3)


@pytest.mark.parametrize("empty", [np.nan, None, ""])
@pytest.mark.parametrize("dropout", [None, True])
def test_empty_treatment_column_gets_recommendations(censored_trial, empty, dropout):
    data, eligible = censored_trial.fillna({"Y2": 0}), {2: "A2.notna() & age > 25"}
    fit = fit_dtr("Y1 ~ A1", "Y2 ~ z + A2", data=data, eligible=eligible, dropout=dropout)
    new = pd.DataFrame({"z": [-2, 2, 2], "age": [50, 50, 20], "A2": empty})
    np.testing.assert_array_equal(fit.predict(new, 2), [0, 1, np.nan])


def test_patient_without_a_stage_record_gets_no_recommendation(censored_trial):
    data, options = censored_trial.fillna({"Y2": 0}), {"eligible": {2: "A2.notna()"}}
    fit = fit_dtr("Y1 ~ x + A1", "Y2 ~ z + A2", data=data, missing="impute", **options)
    np.testing.assert_array_equal(fit.predict(data, 2).isna(), data.left)


def test_sentinel_in_a_new_row_is_refused(trial, tmp_path):
    regime = reload_fit(fit_dtr("Y1 ~ x + age + A1", data=trial, penalty=None, n_boot=0), tmp_path)
    for name, code in (("x", 99), ("age", 999), ("age", -99)):
        with pytest.raises(DTRError, match=rf"'{name}' is {code} for 1 of 1 .*verified="):
            regime.predict(trial.head(1).assign(**{name: code}))
    with pytest.warns(DTRWarning, match="'x' is 1234 "):
        regime.predict(trial.head(1).assign(x=1234))
    assert regime.predict(pd.DataFrame({"x": [9], "age": [99]})).item() == "hi"


@pytest.mark.parametrize("coding", [("Y", "N"), (1, 0), ("1", "0"), (True, False)])
def test_encoder_without_schema_refuses_another_coding(clinic, coding):
    encoder = read_cohort("Y1 ~ x + A1", clinic, feasible=ALLERGY_OPTIONS["feasible"]).encoders[0]
    encoder, is_allergic = replace(encoder, schema=None), clinic.allergy == "yes"
    encoded = encoder.encode_patients(clinic.replace({"allergy": {"no": "unknown"}}), [0])
    np.testing.assert_array_equal(encoded.feasible_mask[0], ~is_allergic)
    with pytest.raises(DTRError, match="'allergy'"):
        encoder.encode_patients(clinic.assign(allergy=np.where(is_allergic, *coding)), [0])


def test_unused_polars_columns_are_not_converted(trial):
    data = pl.from_pandas(trial).with_columns(key=pl.col("id").cast(pl.Int128) * 2**70)
    fit = fit_dtr("Y1 ~ x + A1", data=data, cluster="key", n_boot=0)
    assert fit.predict(data).equals(fit_dtr("Y1 ~ x + A1", data=trial).predict(trial))


def test_pickle_omits_unused_columns_and_index_labels(trial):
    labels = [f"MRN{number}" for number in trial.id]
    data = trial.assign(surname="Unused", ward="WARD" + trial.g + trial.A2.astype(str))
    with pytest.warns(DTRWarning, match="MRN"):
        fit = fit_dtr(
            "Y1 ~ x + A1",
            data=data.set_axis(labels),
            cluster="ward",
            feasible={"x > 2": ["lo"]},
            n_boot=0,
        )
    assert "MRN" not in " ".join(fit.summary().notes)
    content = pickle.dumps(fit)
    assert not [text for text in (b"MRN", b"Unused", b"surname", b"WARD") if text in content]

    def treat_positive(history):
        return np.where(history.x.between(0, 2), "hi", "lo")

    expected = fit.value_of((treat_positive,)).estimate
    assert pickle.loads(content).value_of((treat_positive,)).estimate == expected
    assert fit.value_of((lambda h: np.where(h.surname == "Unused", "lo", "hi"),)).se > 0


def test_numeric_factor_in_a_condition_keeps_its_coding(clinic):
    data = clinic.assign(allergy=(clinic.allergy == "yes").astype(int), site=clinic.id % 3 * 999)
    options = {"feasible": {"allergy == 1": ["lo"]}}
    fit = fit_dtr("Y1 ~ C(allergy) + C(site) + x*A1", data=data, **options)
    with pytest.raises(DTRError, match="'allergy' is 2"):
        fit.predict(data.assign(allergy=2 - data.allergy))
