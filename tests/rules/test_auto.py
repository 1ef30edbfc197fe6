"""Auto stays linear unless another class recommends better arms."""

import numpy as np
import pytest

from dtrstat.rules.auto.learner import Auto
from dtrstat.rules.auto.stack import StackedRule, compute_stacking_weights
from dtrstat.rules.linear import LinearRule
from dtrstat.scores.arm_scores import ArmScores
from tests.rules.cohorts import compute_relative_regret, fit_one_stage, get_rule, simulate_cohort


@pytest.mark.parametrize("seed", range(4))
def test_auto_returns_linear_fit_for_linear_effect(seed):
    data = simulate_cohort(
        lambda d: 0.3 + d["x0"] - 0.5 * d["x2"], column_count=6, seed=seed, noise=1
    )
    assert fit_one_stage(data, "auto").params.equals(fit_one_stage(data, "linear").params)


def test_auto_stays_linear_when_effect_sign_is_constant():
    assert isinstance(
        get_rule(fit_one_stage(simulate_cohort(lambda d: 1 + d["x0"] ** 2), "auto")), LinearRule
    )


def test_boosted_trees_recover_box_region():
    def compute_box_effect(data):
        return 2.0 * ((data["x0"].abs() < 1) & (data["x2"] > -0.5)) - 1

    result = fit_one_stage(
        simulate_cohort(compute_box_effect, row_count=1500), Auto(classes=["boosted"])
    )
    assert compute_relative_regret(result, compute_box_effect) < 0.04


def test_summary_reports_variable_importance():
    data = simulate_cohort(lambda d: np.sin(2 * d["x0"]) + 0.3 * d["x2"])
    summary = fit_one_stage(data, Auto(classes=["spline"]), n_folds=2, n_boot=0).summary()
    shares = summary.stages[0].rule.importance.set_index("variable")["share"]
    # The variances of the two parts are 0.5 and 0.09.
    assert shares["x0"] == pytest.approx(0.85, abs=0.07)
    assert shares["x2"] == pytest.approx(0.15, abs=0.07)


def test_stacking_recovers_nonnegative_weights():
    parts = np.random.default_rng(0).standard_normal((3, 2, 4000))
    scores = 2 * parts[0] + 0.5 * parts[1] - parts[2] / 10 + [[1], [-3]]
    q_values, ones = np.vstack([np.zeros(4000), scores]), np.ones(4000)
    arm_scores = ArmScores(q_values, 0 * ones, np.zeros(4000, int), np.full((3, 4000), 1 / 3), ones)
    weights, intercept = compute_stacking_weights(arm_scores, parts)
    assert weights == pytest.approx([2, 0.5, 0], abs=0.01)
    assert intercept == pytest.approx([1, -3], abs=0.01)


def test_stack_passes_each_member_its_columns():
    first = LinearRule(np.array([5, 2]), np.array([[0.0, 1, 10]]))
    second = LinearRule(np.array([3]), np.array([[0.0, 1]]))
    weights, score_scale = np.array([1.0, 4]), np.array([0, 2 / np.pi])
    rule = StackedRule(np.array([2, 3, 5]), (first, second), weights, score_scale, np.array([0.5]))
    assert rule.compute_scores(np.array([[2.0, 1, 3]])).item() == pytest.approx(0.5 + 23 + 4 * 0.5)
