"""What every method promises, whatever it optimises."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import L1, DTRError, fit_dtr
from dtrstat.datasets import three_arms
from dtrstat.methods.bowl import BOWL
from dtrstat.methods.concave import Concave
from dtrstat.methods.dwols import DWOLS
from dtrstat.methods.entropy import Entropy
from dtrstat.methods.qlearning import QLearning
from dtrstat.methods.sowl import SOWL

DEFAULTS = ["qlearning", "dwols", "gest", "entropy", "bowl", "sowl"]
UNAUGMENTED = [Entropy(augment=False), BOWL(augment=False), SOWL(augment=False), Concave()]
every_method = pytest.mark.parametrize("method", DEFAULTS + UNAUGMENTED, ids=str)
default_methods = pytest.mark.parametrize("method", DEFAULTS)


def simulate_cohort(n, stages=2, seed=0):
    """Treatment t is right where Xt > 0; W is noise."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"W": rng.normal(size=n)})
    for t in range(1, stages + 1):
        x, a = rng.normal(size=n), rng.integers(2, size=n)
        data[f"X{t}"], data[f"A{t}"] = x, a
        data[f"Y{t}"] = (2 * a - 1) * x + 0.3 * rng.normal(size=n)
    return data, [f"Y{t} ~ W + X{t} + A{t}" for t in range(1, stages + 1)]


def compute_accuracy(fit, data, stage):
    return np.mean(fit.predict(data, stage) == (data[f"X{stage}"] > 0))


def compute_scores(fit, data):
    return np.array([fit.decision_function(data, stage) for stage in (1, 2)])


@every_method
@pytest.mark.parametrize("stages", [1, 2, 4])
def test_planted_rules_are_recovered(method, stages):
    is_unaugmented = method in UNAUGMENTED
    data, formulas = simulate_cohort(6000 if is_unaugmented and stages == 4 else 1500, stages)
    fit = fit_dtr(*formulas, data=data, method=method)
    assert min(compute_accuracy(fit, data, t + 1) for t in range(stages)) > (
        0.75 if is_unaugmented else 0.93
    )


@every_method
def test_recommendations_are_invariant_to_units_direction_and_labels(method):
    data, formulas = simulate_cohort(300)
    other = data.assign(
        Y1=50 - 7 * data.Y1, Y2=-7 * data.Y2 - 900, X1=1e3 * data.X1 + 5, A2=1 - data.A2
    )
    one = fit_dtr(*formulas, data=data, method=method)
    two = fit_dtr(*formulas, data=other, method=method, maximize=False)
    assert one.predict(data, 1).equals(two.predict(other, 1))
    assert (one.predict(data, 2) != two.predict(other, 2)).all()


@every_method
def test_weights_determine_target_population(method):
    data, formulas = simulate_cohort(1600)
    contrary = np.arange(len(data)) % 2 == 0
    data.loc[contrary, ["Y1", "Y2"]] *= -1
    data["w"] = np.where(contrary, 0.02, 1)
    fit = fit_dtr(*formulas, data=data, method=method, weights="w")
    assert min(compute_accuracy(fit, data, 1), compute_accuracy(fit, data, 2)) > 0.75


@pytest.mark.parametrize(
    "method",
    [
        *DEFAULTS[:3],
        *(method_class(augment=False, ridge=0.01) for method_class in (Entropy, BOWL, SOWL)),
        Concave("logistic", ridge=0.01),
    ],
    ids=str,
)
def test_integer_weights_equal_repeated_rows(method):
    data, formulas = simulate_cohort(200)
    data["w"] = np.random.default_rng(1).integers(1, 4, len(data))
    options = {"method": method, "penalty": None, "propensity": "~ W"}
    weighted = fit_dtr(*formulas, data=data, weights="w", **options)
    repeated = fit_dtr(
        *formulas, data=data.loc[data.index.repeat(data.w)], verified="duplicates", **options
    )
    assert compute_scores(weighted, data) == pytest.approx(compute_scores(repeated, data), abs=2e-3)


@every_method
def test_eligibility_dropout_and_feasibility_run_to_summary(method):
    data, formulas = simulate_cohort(1200)
    rng = np.random.default_rng(2)
    data["asked"], data["frail"] = data.W < 1, rng.random(len(data)) < 0.15
    data["lost"] = data.asked & (rng.logistic(size=len(data)) < data.Y1 - 2)
    data.loc[data.frail, "A1"] = 0
    data["Y1"] = (2 * data.A1 - 1) * data.X1
    data.loc[~data.asked, "Y2"] = 0
    recommended = data.copy()
    data.loc[~data.asked | data.lost, ["X2", "A2"]] = np.nan
    data.loc[data.lost, "Y2"] = np.nan
    fit = fit_dtr(
        *formulas,
        data=data,
        method=method,
        eligible={2: "asked"},
        dropout={2: "lost"},
        feasible={1: {"frail": [0]}},
        n_folds=2,
        n_boot=8,
    )
    assert (fit.predict(data[data.frail], 1) == 0).all()
    assert compute_accuracy(fit, data[~data.frail], 1) > 0.75
    assert compute_accuracy(fit, recommended[recommended.asked], 2) > 0.75
    assert "Stage 2" in fit.summary().as_text()
    assert fit.gain().estimate > 0.5
    assert (fit.conf_int().droplevel("treatment").loc[[(1, "X1"), (2, "X2")]] > 0).all(axis=None)


@every_method
def test_without_covariates_the_best_single_treatments_are_found(method):
    data, _ = simulate_cohort(400)
    data["Y"] = 3 * data.A1 - 3 * data.A2 + 0.3 * data.W
    fit = fit_dtr("~ A1", "Y ~ A2", data=data, method=method)
    assert (set(fit.predict(data, 1)), set(fit.predict(data, 2))) == ({1}, {0})


@every_method
def test_constant_stage_outcome_gives_finite_scores(method):
    data, formulas = simulate_cohort(100)
    fit = fit_dtr(*formulas, data=data.assign(Y2=3.0), method=method)
    assert np.isfinite(compute_scores(fit, data)).all()


@default_methods
def test_l1_drops_null_factor_and_keeps_modifier(method):
    data, _ = simulate_cohort(800, stages=1)
    rng = np.random.default_rng(3)
    data["useful"], data["useless"] = rng.choice(list("abcd"), (2, len(data)))
    data["Y1"] += 2 * data.A1 * (data.useful == "b")
    fit = fit_dtr("Y1 ~ X1 + useful + useless + A1", data=data, method=method, penalty=L1(6))
    estimates = fit.params.droplevel([0, 1])
    assert fit.selected[1] == ["X1", "useful"]
    assert (estimates.filter(like="useless") == 0).all()
    assert (estimates.filter(like="useful") != 0).all()


@pytest.mark.parametrize("method", [*DEFAULTS[1:], "concave"])
def test_two_arm_methods_refuse_three_arms(method):
    simulation = three_arms()
    with pytest.raises(DTRError, match="chooses between two"):
        fit_dtr(*simulation.formulas, data=simulation.sample(100), method=method)


@pytest.mark.parametrize(
    ("method", "rule"),
    [("dwols", "kernel"), ("gest", "neural"), ("qlearning", "tree"), ("bowl", "neural")],
)
def test_unsupported_rule_class_raises(method, rule):
    data, formulas = simulate_cohort(100)
    with pytest.raises(DTRError, match="cannot learn"):
        fit_dtr(*formulas, data=data, method=method, rule=rule)


@pytest.mark.parametrize(
    ("method_class", "settings"),
    [
        (DWOLS, {"weight": "abs"}),
        (BOWL, {"ridge": 0}),
        (Entropy, {"augment": "no"}),
        (Concave, {"surrogate": "arctan"}),
        (QLearning, {"regressor": "forest"}),
    ],
)
def test_invalid_setting_is_named(method_class, settings):
    with pytest.raises(DTRError, match=next(iter(settings))):
        method_class(**settings)
