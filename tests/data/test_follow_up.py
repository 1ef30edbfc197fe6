"""Patients who face no decision, are lost, or lack a covariate."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from dtrstat import DTRError, fit_dtr
from dtrstat.data import read_cohort
from dtrstat.data.trajectories import CensoringStep


def test_missing_treatment_is_refused(censored_trial, formulas):
    message = (
        r"Stage 2: treatment 'A2' is missing for 75 of 300 .*rows 0, 4, 8.*eligible=.*dropout="
    )
    labels = censored_trial.A2.map({0: "no", 1: "yes"})
    for column in (censored_trial.A2, labels.fillna(" "), labels.fillna("nan")):
        with pytest.raises(DTRError, match=message):
            read_cohort(formulas, censored_trial.assign(A2=column), missing="drop")


def test_missing_outcome_error_names_both_remedies(censored_trial, formulas):
    with pytest.raises(DTRError, match=r"'Y2' is missing for 75 .*count as.*dropout="):
        read_cohort(formulas, censored_trial, eligible={2: "not left"})


def test_ineligible_patients_keep_outcomes_and_need_no_covariates(censored_trial, formulas):
    data = censored_trial.fillna({"Y2": -3})
    trajectories = read_cohort(formulas, data, eligible={2: "not left"}).trajectories
    np.testing.assert_array_equal(trajectories.steps[1].rows, np.flatnonzero(~censored_trial.left))
    np.testing.assert_allclose(sum(step.reward for step in trajectories.steps), data.Y1 + data.Y2)


def test_treatment_of_ineligible_patient_is_counted_and_ignored(trial):
    dtr_data = read_cohort(["Y1 ~ A1", "Y2 ~ A1 + A2"], trial, eligible={1: "id >= 40"})
    step = dtr_data.trajectories.steps[1]
    np.testing.assert_array_equal(
        step.design[:, step.column_names.index("A1[(none)]")], trial.id < 40
    )
    assert "recorded for 40 patients who faced no decision" in dtr_data.notes[0]


@pytest.mark.parametrize("dropout", [{2: "left"}, [None, "left"], "left", True, {2: "A2.isna()"}])
def test_dropout_declarations_give_the_same_steps(censored_trial, formulas, dropout):
    _, censoring_step, second = read_cohort(
        formulas, censored_trial, dropout=dropout
    ).trajectories.steps
    assert (type(censoring_step), censoring_step.stage) == (CensoringStep, 2)
    np.testing.assert_array_equal(censoring_step.arm, censored_trial.left)
    assert set(censoring_step.column_names) == {"age", "x", "g[b]", "g[c]", "A1[lo]", "Y1"}
    np.testing.assert_array_equal(second.rows, np.flatnonzero(~censored_trial.left))


def test_censoring_model_excludes_unobserved_outcome(censored_trial, formulas):
    data = censored_trial.assign(Y1=censored_trial.Y1.mask(censored_trial.id % 8 == 0))
    _, early, late, _ = read_cohort(formulas, data, dropout={2: "left"}).trajectories.steps
    assert (early.arm.sum(), late.arm.sum()) == (38, 37)
    assert "Y1" not in early.column_names
    assert "Y1" in late.column_names


@pytest.mark.parametrize("dropout", [{2: "left"}, True])
def test_censoring_model_excludes_ineligible_patients(censored_trial, formulas, dropout):
    dead = censored_trial.id % 4 == 1
    data = censored_trial.assign(dead=dead, A2=censored_trial.A2.mask(dead))
    censoring_step = read_cohort(
        formulas, data, dropout=dropout, eligible={2: "~dead"}
    ).trajectories.steps[1]
    np.testing.assert_array_equal(censoring_step.rows, np.flatnonzero(~dead))


def test_value_is_unbiased_when_interim_covariate_drives_dropout():
    rng, patient_count = np.random.default_rng(0), 6_000
    z, first, second = rng.normal(size=patient_count), *rng.integers(0, 2, (2, patient_count))
    data = pd.DataFrame({"z": z, "A1": first, "A2": 1.0 * second})
    data["Y"] = 2 * z + second + rng.normal(size=patient_count)
    data.loc[rng.random(patient_count) < expit(z - 1), ["A2", "Y"]] = np.nan
    value = fit_dtr("~ A1", "Y ~ z + A2", data=data, dropout=True, n_boot=0).value_of((1, 1))
    assert data.Y[data.A2 == 1].mean() < 0.6
    assert value.estimate == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("kind", ["number", "labels"])
def test_censoring_model_excludes_placeholder_values(censored_trial, formulas, kind):
    reasons = np.where(censored_trial.id % 8, "moved", "refused")
    z = (
        censored_trial.z.fillna(0)
        if kind == "number"
        else np.where(censored_trial.left, reasons, censored_trial.g)
    )
    censoring_step = read_cohort(
        formulas, censored_trial.assign(z=z), dropout={2: "left"}
    ).trajectories.steps[1]
    assert "z" not in censoring_step.column_terms


def test_missing_covariates_are_refused_imputed_or_dropped_with_a_count(trial, formulas):
    data = trial.assign(z=trial.z.mask(trial.id < 7))
    with pytest.raises(DTRError, match=r"Stage 2: 'z' is missing for 7 of 300 .*missing='impute'"):
        read_cohort(formulas, data)
    imputed = read_cohort(formulas, data, missing="impute")
    assert imputed.notes == ("Stage 2: missing values imputed, with an indicator: z (7).",)
    assert "missing(z)" in imputed.encoders[1].column_terms
    dropped = fit_dtr(*formulas, data=data, missing="drop", n_boot=0)
    assert "Dropped 7 rows with a missing covariate ('z')" in dropped.summary().as_text()
    pd.testing.assert_series_equal(dropped.params, fit_dtr(*formulas, data=data.dropna()).params)


PATHS = st.lists(st.tuples(st.sampled_from(["on", "died", "lost"]), st.integers(1, 3)), max_size=20)


@pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")
@given(PATHS, st.randoms(use_true_random=False))
def test_step_rows_match_patient_paths(paths, random):
    paths = [*paths, *[("on", 3)] * 4]
    status, last_stage = (np.array(values) for values in zip(*paths, strict=True))
    rng, patient_count = np.random.default_rng(random.getrandbits(32)), len(paths)
    data = pd.DataFrame(index=rng.integers(0, 5, patient_count))
    eligible_masks = {stage: (status == "on") | (last_stage >= stage) for stage in (1, 2, 3)}
    for stage, is_eligible in eligible_masks.items():
        data[f"x{stage}"] = np.where(is_eligible, rng.normal(size=patient_count), np.nan)
        data[f"A{stage}"] = np.where(is_eligible, np.arange(patient_count) % 2, np.nan)
        data[f"Y{stage}"] = np.where(
            is_eligible | (status == "died"), rng.normal(size=patient_count), np.nan
        )
        data[f"alive{stage}"] = is_eligible | (status == "lost")
    texts, eligible = zip(
        *((f"Y{stage} ~ x{stage} + A{stage}", f"alive{stage}") for stage in eligible_masks),
        strict=True,
    )
    trajectories = read_cohort(texts, data, eligible=eligible, dropout=True).trajectories
    assert trajectories.patient_count == patient_count
    for stage, step in enumerate(trajectories.decision_steps, 1):
        np.testing.assert_array_equal(step.rows, np.flatnonzero(eligible_masks[stage]))
        np.testing.assert_array_equal(step.design[:, 0], data[f"x{stage}"][eligible_masks[stage]])
    censored_rows = [
        i for s in trajectories.steps if isinstance(s, CensoringStep) for i in s.rows[s.arm == 1]
    ]
    assert sorted(censored_rows) == np.flatnonzero((status == "lost") & (last_stage < 3)).tolist()
    total = data[["Y1", "Y2", "Y3"]].sum(axis=1)
    np.testing.assert_allclose(sum(step.reward for step in trajectories.steps), total, atol=1e-12)
