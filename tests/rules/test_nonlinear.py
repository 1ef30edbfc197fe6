"""Every non-linear class finds a planted rule, whatever form the table takes."""

from dataclasses import fields, is_dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRESLO, L1, DTRError, DTRWarning, fit_dtr
from dtrstat.datasets import he_example, setting
from dtrstat.persistence.codec import decode_value, encode_value
from dtrstat.policy.rule import Rule
from dtrstat.rules.auto.learner import Auto
from dtrstat.rules.boosted.learner import Boosted
from dtrstat.rules.boundary.learner import SigmoidBoundaries
from dtrstat.rules.kernel.learner import Kernel
from dtrstat.rules.neural.learner import Neural
from dtrstat.rules.spline import Spline
from dtrstat.rules.tree.learner import Tree
from dtrstat.rules.wavelet import Wavelet
from tests.rules.cohorts import (
    NONLINEAR_RULES,
    compute_quadratic_effect,
    compute_relative_regret,
    fit_one_stage,
    get_rule,
    simulate_cohort,
)

NEW_DATA = simulate_cohort(row_count=1000, seed=5)
parametrize_rules = pytest.mark.parametrize("rule", NONLINEAR_RULES)


@cache
def fit_cached(rule):
    return fit_one_stage(simulate_cohort(), rule)


@parametrize_rules
def test_fit_recovers_quadratic_rule(rule):
    assert compute_relative_regret(fit_cached(rule), compute_quadratic_effect) < 0.02
    assert fit_cached(rule)._study.fit.stage_fits[0].converged
    scores = fit_cached(rule).decision_function(simulate_cohort())
    assert np.sqrt((scores**2).mean()) == pytest.approx(1, abs=0.01)


@parametrize_rules
def test_fit_recovers_both_stages_of_setting_2(rule):
    simulation = setting(2)
    assert (
        simulation.regret(
            fit_dtr(*simulation.formulas, data=simulation.sample(2500), rule=rule), n=3000
        )
        < 0.2
    )


@parametrize_rules
def test_selection_finds_pure_interaction(rule):
    def compute_interaction_effect(data):
        return np.sign(data["x4"] * data["x7"])

    result = fit_one_stage(
        simulate_cohort(compute_interaction_effect, row_count=800, column_count=120), rule
    )
    assert {"x4", "x7"} <= set(result.selected[1])
    assert len(result.selected[1]) <= 5
    assert compute_relative_regret(result, compute_interaction_effect, column_count=120) < 0.1


@parametrize_rules
def test_recommendations_are_invariant_to_recoding(rule):
    def recode_data(data):
        data = data.assign(x0=7 - 1e4 * data["x0"], x1=data["x1"] / 1e3, Y=50 + 1e-3 * data["Y"])
        return data.assign(A=1 - data["A"])[["x2", "x1", "x0", "A", "Y"]]

    recommended = fit_one_stage(recode_data(simulate_cohort()), rule).predict(recode_data(NEW_DATA))
    # A tree's thresholds are rounded in the columns' own units.
    assert (recommended == 1 - fit_cached(rule).predict(NEW_DATA)).mean() > (
        0.96 if rule == "tree" else 0.995
    )


@parametrize_rules
def test_the_same_seed_gives_the_same_scores(rule):
    repeated = fit_one_stage(simulate_cohort(), rule).decision_function(NEW_DATA)
    assert repeated.equals(fit_cached(rule).decision_function(NEW_DATA))


@parametrize_rules
def test_scores_are_flat_beyond_the_training_range(rule):
    extreme_data = pd.DataFrame({"x0": [10, 1e12, -10, -1e12], "x1": 0.0, "x2": 0.0})
    with pytest.warns(DTRWarning, match="far outside"):
        scores = fit_cached(rule).decision_function(extreme_data).to_numpy()
    assert scores[::2] == pytest.approx(scores[1::2])
    assert ((scores < 0) & (scores > -15)).all()


@parametrize_rules
def test_fit_handles_log_normal_column(rule):
    def skew_data(data):
        return data.assign(x0=300 * np.exp(1.5 * data["x0"]))

    recommended = fit_one_stage(skew_data(simulate_cohort()), rule).predict(skew_data(NEW_DATA))
    assert (recommended == (compute_quadratic_effect(NEW_DATA) > 0)).mean() > 0.92


@parametrize_rules
def test_fit_respects_sample_weights(rule):
    data = pd.concat(
        [
            simulate_cohort().assign(w=1.0),
            simulate_cohort(lambda d: -compute_quadratic_effect(d), seed=1).assign(w=0.02),
        ]
    )
    assert (
        compute_relative_regret(fit_one_stage(data, rule, weights="w"), compute_quadratic_effect)
        < 0.03
    )


def simulate_three_arms(row_count, seed):
    rng = np.random.default_rng(seed)
    data = simulate_cohort(row_count=row_count, seed=seed).assign(
        open=rng.integers(2, size=row_count)
    )
    means = np.array([0 * data["x0"], compute_quadratic_effect(data), 1.5 * data["x2"].abs() - 1.5])
    means[1, data["open"] == 0] = -np.inf
    arm = np.where(
        data["open"], rng.integers(3, size=row_count), 2 * rng.integers(2, size=row_count)
    )
    outcome = means[arm, np.arange(row_count)] + 0.4 * rng.standard_normal(row_count)
    return data.assign(A=np.array(list("abc"))[arm], Y=outcome), means


@parametrize_rules
def test_three_arm_rule_respects_feasibility(rule):
    data, (new_data, means) = simulate_three_arms(1200, 0)[0], simulate_three_arms(2000, 1)
    feasible_mask = {1: {"open == 0": ["a", "c"]}}
    result = fit_dtr("Y ~ x0 + x1 + x2 + A", data=data, rule=rule, feasible=feasible_mask)
    arm = result.predict(new_data).map("abc".index).to_numpy(int)
    assert (means.max(axis=0) - means[arm, np.arange(len(new_data))]).mean() < 0.04


@parametrize_rules
def test_fit_without_covariates_recommends_best_arm(rule):
    result = fit_one_stage(simulate_cohort(lambda d: 0.5, row_count=100)[["A", "Y"]], rule)
    assert (result.predict(NEW_DATA) == 1).all()


@parametrize_rules
def test_binary_covariates_may_interact(rule):
    def compute_xor_effect(data):
        return 2.0 * ((data["x0"] > 0) != (data["x2"] > 0)) - 1

    data = simulate_cohort(compute_xor_effect, row_count=300)
    data[["x0", "x1", "x2"]] = (data[["x0", "x1", "x2"]] > 0).astype(int)
    assert (fit_one_stage(data, rule).predict(data) == (compute_xor_effect(data) > 0)).all()


@pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")
@parametrize_rules
@pytest.mark.parametrize("penalty", ["l1", None])
def test_scores_are_finite_with_12_patients(rule, penalty):
    result = fit_one_stage(simulate_cohort(row_count=12, column_count=15), rule, penalty=penalty)
    assert np.isfinite(
        result.decision_function(simulate_cohort(row_count=20, column_count=15))
    ).all()


@pytest.mark.parametrize("rule", ["spline", "wavelet", "kernel", "neural"])
def test_l1_keeps_or_drops_each_variable_whole(rule):
    def compute_effect(data):
        return compute_quadratic_effect(data) + (data["x2"] > 0.5)

    data = simulate_cohort(compute_effect, column_count=8)
    data["x2"] = pd.cut(data["x2"], [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]).astype(str)
    result = fit_one_stage(data, rule)
    assert set(result.selected[1]) == {"x0", "x2"}
    assert len(get_rule(result).columns) == 3
    assert result.predict(data[["x0", "x2"]]).equals(result.predict(data))
    assert len(fit_one_stage(data, rule, penalty=None).selected[1]) == 8
    assert fit_one_stage(data, rule, penalty=L1(strength=1e6)).selected[1] == []


def test_the_l1_path_agrees_with_the_selection():
    result = fit_one_stage(
        simulate_cohort(lambda d: d["x0"] * d["x3"] + d["x1"] ** 2 - 1, column_count=6), "spline"
    )
    path = result._study.fit.stage_fits[0].compute_path()
    kept = np.flatnonzero(path.sizes[path.strengths == path.chosen][0])
    assert {f"x{j}" for j in kept} == set(result.selected[1]) >= {"x0", "x1", "x3"}


@pytest.mark.parametrize("rule", ["spline", "wavelet", "kernel", "neural"])
def test_unaugmented_objective_changes_rule(rule):
    result = fit_one_stage(simulate_cohort(), rule, method=DTRESLO(augment=False))
    assert not np.allclose(
        result.decision_function(NEW_DATA), fit_cached(rule).decision_function(NEW_DATA)
    )
    assert compute_relative_regret(result, compute_quadratic_effect) < 0.2


def test_discontinuous_effect_selects_surrogate_fit():
    def compute_step_effect(data):
        return np.sign(data["x0"] ** 2 + data["x2"] - 1)

    result = fit_one_stage(
        simulate_cohort(compute_step_effect, row_count=1000, noise=0.3), "spline"
    )
    assert result._study.fit.stage_fits[0].detail == "smoothed value"
    assert compute_relative_regret(result, compute_step_effect) < 0.02


def test_kernel_recovers_he_example():
    simulation = he_example()
    assert (
        simulation.value(
            fit_dtr(*simulation.formulas, data=simulation.sample(400), rule="kernel"), n=5000
        )
        > 2.25
    )


@pytest.mark.parametrize("row_count", [40, 600])
def test_no_landmark_is_a_patient(row_count):
    data = simulate_cohort(row_count=row_count)
    rule = get_rule(fit_one_stage(data, "kernel", penalty=None))
    patients = rule.transform(data[[f"x{j}" for j in rule.columns]].to_numpy())
    assert np.abs(patients[:, None] - rule.landmarks).max(axis=2).min() > 1e-3


def generate_corruptions(value):
    """Copies of `value` with one array cut short, or with one position far out of range."""
    if isinstance(value, np.ndarray) and value.size:
        yield lambda: value[..., :-1]
        yield lambda: value + (10**6 if value.dtype.kind == "i" else np.nan)
    elif isinstance(value, tuple):
        for corrupt in generate_corruptions(value[0]):
            yield lambda corrupt=corrupt: (corrupt(), *value[1:])
    elif is_dataclass(value):
        # Only the stage knows how many design columns there are.
        for name in (field.name for field in fields(value) if field.name != "columns"):
            for corrupt in generate_corruptions(getattr(value, name)):
                yield lambda name=name, corrupt=corrupt: replace(value, **{name: corrupt()})


@pytest.mark.parametrize("rule", [*NONLINEAR_RULES, Boosted(), SigmoidBoundaries()])
def test_rule_round_trips_and_rejects_corruption(rule):
    fitted_rule = get_rule(fit_cached(rule))
    x = NEW_DATA.to_numpy()[:, fitted_rule.columns]
    assert np.array_equal(
        decode_value(encode_value(fitted_rule), Rule, "rule").compute_scores(x),
        fitted_rule.compute_scores(x),
    )
    for corrupt in [
        *generate_corruptions(fitted_rule),
        lambda: replace(fitted_rule, columns=fitted_rule.columns[:0]),
    ]:
        with pytest.raises(ValueError, match=r"rule|network"):
            corrupt()


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        (Spline, "levels", 0),
        (Wavelet, "wavelet", "morl"),
        (Wavelet, "levels", 2.5),
        (Kernel, "bandwidth", -1),
        (Kernel, "kernel", "sigmoid"),
        (Kernel, "rank", 10**6),
        (Neural, "hidden", 64),
        (Neural, "hidden", (8, 0)),
        (Neural, "steps", True),
        (Tree, "depth", 7),
        (Tree, "leaf_size", "5"),
        (Auto, "classes", "kernel"),
        (Auto, "classes", ["forest"]),
    ],
)
def test_invalid_option_error_names_parameter(cls, name, value):
    with pytest.raises(DTRError, match=name):
        cls(**{name: value})


@pytest.mark.parametrize(
    "rule", [Spline(levels=1), Wavelet("haar", 6), Kernel(1.0, 20), Neural([16], 150)]
)
def test_fit_accepts_explicit_hyperparameters(rule):
    assert (
        compute_relative_regret(fit_one_stage(simulate_cohort(), rule), compute_quadratic_effect)
        < 0.03
    )


@pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")
@pytest.mark.parametrize("method", ["dtreslo", "qlearning"])
@pytest.mark.parametrize(("steps", "expected"), [(1, False), (30, False), (None, True)])
def test_network_reports_convergence(method, steps, expected):
    result = fit_one_stage(
        simulate_cohort(), Neural(steps=steps), method=method, n_folds=2, n_boot=0
    )
    assert result.diagnostics().convergence["converged"].all() == expected


@pytest.mark.parametrize(("rule", "augment"), [("spline", True), ("spline", False), ("auto", True)])
def test_subsample_of_large_cohort_recovers_effect(monkeypatch, rule, augment):
    monkeypatch.setattr("dtrstat.rules.nonlinear._MAX_ROWS", 500)
    result = fit_one_stage(simulate_cohort(row_count=1500), rule, method=DTRESLO(augment=augment))
    assert compute_relative_regret(result, compute_quadratic_effect) < 0.03
