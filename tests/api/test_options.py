"""The options about learning, given well and badly."""

import pytest

from dtrstat import DTRESLO, L1, DTRError, fit_dtr
from dtrstat.datasets import setting, three_arms

SIM = setting(3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_boots": 10}, "Did you mean 'n_boot'"),
        ({"method": "dtrelso"}, "Did you mean 'dtreslo'"),
        ({"rule": "linaer"}, "Did you mean 'linear'"),
        ({"rule": ["linear"] * 3}, "rule"),
        ({"penalty": "l2"}, "Unknown penalty"),
        ({"n_folds": 1}, "n_folds"),
        ({"n_boot": 2.5}, "n_boot"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"random_state": -1}, "random_state"),
        ({"method": "dwols", "rule": "tree"}, "cannot learn tree rules.*'linear'"),
        ({"method": DTRESLO(augment=False), "rule": "tree"}, "cannot learn tree"),
    ],
)
def test_invalid_option_error_names_the_option(options, message):
    with pytest.raises(DTRError, match=message):
        fit_dtr(*SIM.formulas, data=SIM.sample(100), **options)


def test_two_arm_method_error_lists_multi_arm_methods():
    with pytest.raises(DTRError, match=r"3 arms.*dtreslo.*qlearning"):
        fit_dtr(*three_arms().formulas, data=three_arms().sample(200), method="bowl")


def test_option_names_ignore_case_and_hyphens():
    data = SIM.sample(200)
    typed = fit_dtr(*SIM.formulas, data=data, method="Q-learning", rule="Linear", penalty="L1")
    assert typed.params.equals(fit_dtr(*SIM.formulas, data=data, method="qlearning").params)


def test_a_penalty_can_differ_by_stage():
    fit = fit_dtr(*SIM.formulas, data=SIM.sample(500), penalty={1: None, 2: L1(1e6)})
    assert fit.selected == {1: ["X1", "X2", "X3"], 2: []}
