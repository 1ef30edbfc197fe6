"""Which regimes a design embeds, and their labels."""

import numpy as np
import pytest

from dtrstat import DTRError, DTRWarning, evaluate_regimes

FORMULAS = "~ A1", "Y ~ A1 + A2"


def list_labels(trial, **options):
    return list(evaluate_regimes(*FORMULAS, data=trial, **options).values.index)


def test_tailoring_gives_an_arm_for_each_level(trial):
    assert len(list_labels(trial)) == 4
    labels = list_labels(trial, tailor_by={2: "responder"})
    assert len(labels) == 8
    assert labels[:4] == [
        "drug, then stay",
        "drug, then stay if responder, else switch",
        "drug, then switch if responder, else stay",
        "drug, then switch",
    ]


def test_labels_describe_the_regimes_that_were_valued(trial):
    trial["grade"] = np.resize(["high", "low", "mid"], len(trial))
    result = evaluate_regimes(*FORMULAS, data=trial, tailor_by={1: "x > 0", 2: "grade"})
    assert len(result.values) == 32
    label = "drug if x > 0, else therapy; then switch if grade = high, else stay if grade = low, else switch"  # noqa: E501
    regime = (
        lambda h: np.where(h["x"] > 0, "drug", "therapy"),
        lambda h: np.where(h["grade"] == "low", "stay", "switch"),
    )
    custom_result = evaluate_regimes(
        *FORMULAS, data=trial, regimes={"own": regime}, tailor_by={1: "x > 0", 2: "grade"}
    )
    assert result.value_of(label).estimate == pytest.approx(custom_result.value_of("own").estimate)


def test_feasible_conditions_tailor_the_regimes(trial):
    trial.loc[trial["responder"] & (trial["A2"] == "switch"), "A2"] = "taper"
    trial.loc[~trial["responder"] & (trial["A2"] == "stay"), "A2"] = "augment"
    feasible = {2: {"responder": ["stay", "taper"], "not responder": ["switch", "augment"]}}
    result = evaluate_regimes(*FORMULAS, data=trial, feasible=feasible, propensity=0.5)
    assert "drug, then stay if responder, else switch" in result.values.index
    assert (len(result.values), result.global_test.df) == (8, 5)
    assert list_labels(trial, tailor_by={2: "responder"}) == list(result.values.index)


def test_options_may_depend_on_the_first_arm(trial):
    trial["again"] = ~trial["responder"] & (trial["A1"] == "drug")
    trial["A2"] = trial["A2"].where(trial["again"])
    assert list_labels(trial, eligible={2: "again"}) == [
        "drug, then stay if again",
        "drug, then switch if again",
        "therapy",
    ]


def test_a_sequence_that_nobody_received_is_reported_and_left_out(trial):
    trial.loc[trial["responder"], "A2"] = "stay"
    result = evaluate_regimes(*FORMULAS, data=trial, tailor_by={2: "responder"})
    assert (len(result.values), result.global_test.df) == (4, 3)
    assert 'nobody received switch after "drug" where responder' in result.as_text()


def test_typing_variants_of_a_level_are_one_level(trial):
    trial["status"] = np.where(trial["responder"], "better", "worse")
    expected = list_labels(trial, tailor_by={2: "status"})
    trial.loc[:20, "status"] += " "
    with pytest.warns(DTRWarning, match="merged"):
        assert list_labels(trial, tailor_by={2: "status"}) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tailor_by": "responder"}, "must name the stage"),
        ({"tailor_by": {2: "respnder"}}, "tailor_by.*respnder"),
        ({"tailor_by": {2: "x"}}, "600 levels"),
        ({"tailor_by": {2: "Y > 0"}}, "not known when"),
        ({"tailor_by": {2: "A2"}}, "tailor_by.*treatment"),
        ({"tailor_by": {3: "responder"}}, "stage numbers"),
        ({"tailor_by": {2: ["responder", "x > 0", "abs(x) > 0.7"]}}, "more than 128"),
        ({"regimes": [("drug", "stay")]}, "dict"),
        ({"regimes": {"mine": ("drug", "wait")}}, "Regime 'mine'.*wait"),
        ({"feasible": 0.1}, "fitted model"),
        ({"method": "qlearning"}, "no option 'method'"),
        ({"alpha": 5}, "alpha"),
    ],
)
def test_bad_options_are_refused_by_name(trial, options, message):
    with pytest.raises(DTRError, match=message):
        evaluate_regimes(*FORMULAS, data=trial, **options)
