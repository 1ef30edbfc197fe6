"""What formulas and options mean for each stage."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, DTRWarning, fit_dtr
from dtrstat.data import read_cohort


def get_column_names(step, columns):
    return [step.column_names[j] for j in columns]


@pytest.mark.parametrize(
    ("formula", "rule", "adjusted"),
    [
        ("Y1 ~ age + x + A1", ["age", "x"], ["age", "x"]),
        ("Y1 ~ age + x*A1", ["x"], ["age", "x"]),
        ("Y1 ~ age + factor(A1):g", ["g[b]", "g[c]"], ["age", "g[b]", "g[c]"]),
        ("Y1 ~ A1", [], []),
    ],
)
def test_only_terms_crossed_with_the_treatment_enter_the_rule(trial, formula, rule, adjusted):
    (step,) = read_cohort(formula, trial).trajectories.steps
    assert get_column_names(step, step.rule_columns) == rule
    assert sorted(get_column_names(step, step.propensity_columns)) == adjusted


def test_models_adjust_for_the_whole_history_unless_given_a_formula(trial):
    step = read_cohort(
        ["Y1 ~ x + A1", "Y2 ~ z + A2"], trial, propensity="~ age"
    ).trajectories.steps[1]
    assert get_column_names(step, step.rule_columns) == ["z"]
    assert get_column_names(step, step.propensity_columns) == ["age"]
    assert set(get_column_names(step, step.outcome_columns)) == {"x", "A1[lo]", "Y1", "z"}


@pytest.mark.parametrize("first", ["Y2 ~ x + A1", "~ x + A1"])
def test_final_outcome_counts_once_and_is_excluded_from_history(trial, first):
    one, two = read_cohort([first, "Y2 ~ z + A2"], trial).trajectories.steps
    assert not one.reward.any()
    np.testing.assert_array_equal(two.reward, trial.Y2)
    assert "Y2" not in two.column_names


def test_an_outcome_may_be_a_change_from_the_history(trial):
    steps = read_cohort(
        ["~ x + A1", "I(Y2 - x) ~ x + A2"], trial, maximize=False
    ).trajectories.steps
    np.testing.assert_array_equal(steps[1].reward, trial.x - trial.Y2)


def test_a_minimised_outcome_stays_on_the_users_scale(trial, formulas):
    high = fit_dtr(*formulas, data=trial, n_boot=0)
    flipped = trial.assign(Y1=-trial.Y1, Y2=-trial.Y2)
    low = fit_dtr(*formulas, data=flipped, n_boot=0, maximize=False)
    assert low.value.estimate == pytest.approx(-high.value.estimate)
    assert low.gain().estimate == pytest.approx(high.gain().estimate)


@pytest.mark.parametrize("name", ["A1", "a1", "A_1", "A.1", "A"])
def test_the_treatment_is_found_by_name(trial, name):
    dtr_data = read_cohort(f"Y1 ~ {name} + x", trial.rename(columns={"A1": name}))
    assert dtr_data.encoders[0].treatment == name


def test_unconventional_treatment_name_must_be_given(trial):
    data = trial.rename(columns={"A1": "drug"})
    with pytest.raises(DTRError, match="candidates: 'drug'"):
        read_cohort("Y1 ~ x + drug", data)
    assert read_cohort("Y1 ~ x + drug", data, treatments="drug").encoders[0].arms == ("hi", "lo")


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["Y1 ~ A2 + A1", "Y2 ~ A2"], {}, "Stage 1: 'A2' is the treatment of stage 2"),
        (["Y1 ~ Y2 + A1", "Y2 ~ A2"], {}, "Stage 1: 'Y2' is the outcome of stage 2"),
        (["Y1 ~ I(Y1^2) + A1"], {}, "'Y1' is the outcome of stage 1"),
        (["Y2 ~ A1", "Y2 ~ Y2 + A2"], {}, "Stage 2: 'Y2' is the outcome"),
        (["Y1 ~ A1"], {"eligible": "Y1 > 0"}, "'Y1' is the outcome"),
        (["Y1 ~ A1", "Y2 ~ A2"], {"propensity": "~ Y1"}, "Stage 1: 'Y1' is the outcome"),
        (["~ x + A1"], {}, "No formula has an outcome"),
        (["Y1 ~ A1", "Y2 ~ I(z*A2)"], {}, "Write it by itself"),
        (["Y1 ~ A1"] * 101, {}, "1 to 100 stages"),
        (["Y1 ~ A1", "Y2 ~ A2"], {"treatments": "A1"}, "treatment of 2 stages"),
        (["Y1 ~ A1", "Y2 ~ A2"], {"eligible": {0: "x > 0"}}, "from 1 to 2"),
        (["Y1 ~ A1", "Y2 ~ A2"], {"dropout": ["x > 0"]}, r"1 value\(s\) for 2 stage"),
        (["Y1 ~ A1"], {"missing": "mean"}, "'raise', 'impute' or 'drop'"),
        (["Y1 ~ A1"], {"maximize": "no"}, "True or False"),
        (["Y1 ~ A1"], {"propensity": 1.5}, "between 0 and 1"),
        (["Y1 ~ A1"], {"propensity": "age + x"}, "write '~ age"),
        (["Y1 ~ A1"], {"propensity": "age"}, r"outside \(0, 1\]"),
        (["Y1 ~ A1"], {"propensity": {"hi": 0.5, "lo": 0.7}}, "add up to 1.2"),
        (["Y1 ~ A1"], {"weights": "x"}, "negative"),
        (["Y1 ~ A1"], {"eligible": "g == a"}, "quote it"),
        (["Y1 ~ A1"], {"eligible": "g"}, "neither true nor false"),
        (["Y1 ~ A1"], {"eligible": "g == 'phase2'"}, "its values are 'a', 'b', 'c'"),
        (["Y1 ~ A1"], {"feasible": {"age == 'old'": ["hi"]}}, "never is"),
        (["Y1 ~ A1"], {"feasible": {"g == 1": ["hi"]}}, "never is"),
        (["Y1 ~ A1"], {"feasible": {"x > 0": ["medium"]}}, "nobody received"),
        (["Y1 ~ A1"], {"feasible": {"x > 0": ["hi"], "x > 1": ["lo"]}}, "no arm open"),
    ],
)
def test_invalid_specifications_are_refused(trial, texts, options, message):
    with pytest.raises(DTRError, match=message):
        read_cohort(texts, trial, **options)


def test_formulas_cannot_read_caller_variables(trial):
    weight = trial.x
    with pytest.raises(DTRError, match="no column 'weight'"):
        fit_dtr("Y1 ~ log(weight) + A1", data=trial.iloc[: len(weight)])


def test_known_probabilities_keep_their_rows_under_any_index(trial):
    data = trial.assign(p=np.linspace(0.4, 0.6, len(trial))).sample(frac=1, random_state=0)
    data.index = data.id % 3
    trajectories = read_cohort("Y1 ~ x + A1", data, propensity="p", eligible="x > -1").trajectories
    (step,) = trajectories.select_patients(np.arange(0, len(data), 2)).steps
    received = step.known_propensity[step.arm, np.arange(len(step.arm))]
    np.testing.assert_array_equal(received, data.iloc[::2].query("x > -1").p)


def test_a_known_probability_that_the_data_contradict_gets_a_warning(trial):
    with pytest.warns(DTRWarning, match="not received as often"):
        read_cohort("Y1 ~ A1", trial, propensity=0.9)


def test_infeasible_arm_is_never_recommended_and_violations_are_counted(trial, formulas):
    violation_count = ((trial.age > 80) & (trial.A2 == 1)).sum()
    with pytest.warns(DTRWarning, match=f"Stage 2: {violation_count} of 300 patients"):
        fit = fit_dtr(*formulas, data=trial, feasible={2: {"age > 80": [0]}})
    recommendations = fit.predict(trial, 2)
    assert set(recommendations[trial.age > 80]) == {0}
    assert set(recommendations[trial.age <= 80]) == {0, 1}


def test_known_propensity_is_normalized_over_feasible_arms(trial):
    data = trial.assign(A1=np.where(trial.x > 0, "up-", "down-") + trial.A1)
    feasible = {"x > 0": ["up-hi", "up-lo"], "x <= 0": ["down-hi", "down-lo"]}
    (step,) = read_cohort("Y1 ~ A1", data, feasible=feasible, propensity=0.5).trajectories.steps
    expected = np.where((data.x > 0).to_numpy()[:, None], [0, 0, 0.5, 0.5], [0.5, 0.5, 0, 0])
    np.testing.assert_array_equal(step.known_propensity, expected.T)


def test_no_op_options_leave_the_fit_unchanged(trial, formulas):
    data = trial.assign(status="ok", w=2.0)
    no_op_options = {
        "dropout": {2: "status == 'lost'"},
        "eligible": {2: "status == 'ok'"},
        "feasible": {2: {"x > 0": [0, 1]}},
        "missing": "impute",
        "cluster": "id",
        "weights": "w",
    }
    default_fit, no_op_fit = (
        fit_dtr(*formulas, data=data, n_boot=0, **options) for options in ({}, no_op_options)
    )
    pd.testing.assert_series_equal(default_fit.params, no_op_fit.params)
    assert default_fit.value.estimate == no_op_fit.value.estimate


def test_absent_condition_label_warns_and_typo_raises(trial):
    with pytest.warns(DTRWarning, match="never is"):
        dtr_data = read_cohort("Y1 ~ A1", trial.assign(s="alive"), eligible="s != 'died'")
    assert len(dtr_data.trajectories.steps[0].rows) == 300
    with pytest.raises(DTRError, match="Did you mean 'alive'"):
        read_cohort("Y1 ~ A1", trial.assign(s="alive"), eligible="s != 'alivve'")


@pytest.mark.parametrize("sites", [[2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)], ["b", "a"]])
def test_clusters_are_distinguished_for_any_label_type(trial, sites):
    trajectories = read_cohort(
        "Y1 ~ A1", trial.assign(site=sites * 150), cluster="site"
    ).trajectories
    assert trajectories.cluster_codes.tolist() == [0, 1] * 150


def test_zero_weight_rows_are_dropped_and_counted(trial):
    dtr_data = read_cohort("Y1 ~ A1", trial.assign(w=trial.id % 3), weights="w")
    np.testing.assert_allclose(dtr_data.trajectories.weights, [2 / 3, 4 / 3] * 100)
    assert dtr_data.notes == ("Dropped 100 rows with a weight of 0 in 'w'.",)
