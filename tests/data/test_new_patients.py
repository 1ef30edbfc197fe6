"""Coding new patients for `predict`."""

import json

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, fit_dtr
from dtrstat.data import StageEncoder, read_cohort
from dtrstat.persistence.codec import decode_value, encode_value


def test_predict_is_independent_of_rows_and_column_order(trial):
    fit = fit_dtr("Y1 ~ g + bs(x, 4) + scale(age) + A1", data=trial, penalty=None)
    new = trial[["x", "g", "age"]].set_axis(trial.id % 5)
    recommendations = fit.predict(new, 1)
    assert recommendations.index.equals(new.index)
    assert (recommendations == np.where(new.x > 0, "hi", "lo")).mean() > 0.8
    assert [
        fit.predict(new.iloc[[i], ::-1], 1).item() for i in range(9)
    ] == recommendations.tolist()[:9]


@pytest.mark.parametrize("arms", [(0, 1), (-1, 1), (2, 1), (False, True), ("0", "1"), (0.5, 2.5)])
def test_predict_returns_original_labels(trial, arms):
    fit = fit_dtr("Y1 ~ x + A1", data=trial.assign(A1=np.where(trial.A1 == "hi", *arms[::-1])))
    recommendations = fit.predict(pd.DataFrame({"x": [-2, 2]}), 1).tolist()
    assert [(label, type(label)) for label in recommendations] == [(arm, type(arm)) for arm in arms]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "d"}, "'g' is 'd' .* Recode it as one of 'a', 'b', 'c'"),
        ({"g": 1}, "'g' is 1 "),
        ({"A1": 0}, "'A1' is 0 .* one of -1, 1"),
        ({"z": np.nan}, "Stage 2: 'z' is missing"),
        ({"z": "high"}, "'z' should hold numbers"),
    ],
)
def test_predict_refuses_invalid_values(trial, change, message):
    data = trial.assign(A1=np.where(trial.A1 == "hi", 1, -1))
    fit = fit_dtr("Y1 ~ A1", "Y2 ~ z + g + A1 + A2", data=data, penalty=None)
    with pytest.raises(DTRError, match=message):
        fit.predict(data.assign(**change), 2)


@pytest.mark.parametrize(
    "options",
    [
        {"eligible": {2: "not left"}},
        {"eligible": {2: "A2.notna()"}},
        {"dropout": {2: "left"}},
        {"dropout": True},
    ],
)
def test_predict_is_missing_for_ineligible_and_censored_patients(censored_trial, options):
    fit = fit_dtr("Y1 ~ x + A1", "Y2 ~ z + A2", data=censored_trial.fillna({"Y2": 0}), **options)
    np.testing.assert_array_equal(fit.predict(censored_trial, 2).isna(), censored_trial.left)
    assert fit.predict(pd.DataFrame({"z": [-2, 2], "left": False}), 2).tolist() == [0, 1]


def test_untreated_new_patient_is_not_censored(censored_trial):
    fit = fit_dtr("Y1 ~ x + A1", "Y2 ~ z + A2", data=censored_trial, dropout=True)
    assert fit.predict(pd.DataFrame({"z": [-2, 2], "A2": np.nan}), 2).tolist() == [0, 1]


def test_predict_is_missing_for_blank_rows(trial):
    fit = fit_dtr("Y1 ~ x + A1", data=trial)
    assert fit.predict(trial.reindex([0, -1]), 1).isna().tolist() == [False, True]


def test_encoder_survives_serialization(censored_trial, formulas):
    options = {"dropout": {2: "left"}, "eligible": {1: "age > 25"}, "missing": "impute"}
    dtr_data = read_cohort(formulas, censored_trial, feasible={2: {"x > 9": [0]}}, **options)
    for encoder in dtr_data.encoders:
        assert (
            decode_value(json.loads(json.dumps(encode_value(encoder))), StageEncoder, "") == encoder
        )
