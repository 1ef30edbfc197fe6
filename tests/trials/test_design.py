"""Sample sizes, simulated power, and outcomes of patients who are not randomised again."""

import pytest
from statsmodels.stats.power import TTestIndPower

from dtrstat import DTRError, compute_sample_size, simulate_power
from dtrstat.datasets import Simulation, Stage

REGIMES = {"first": (1, 1), "second": (0, 0)}


def build_simulation(effect, **overrides):
    def draw_response(n, patients, rng):
        score = rng.random_sample(n)
        return {"score": score, "nonresponder": score > 0.4}

    options = {
        "covariates": draw_response,
        "eligible": "nonresponder",
        "outcome": "Y",
        "mean": lambda p: 5 + effect * p["A1"],
        "ineligible_mean": lambda p: 5 + effect * p["A1"],
    }
    return Simulation("SMART", [Stage("A1", (0, 1)), Stage("A2", (0, 1), **options | overrides)])


@pytest.mark.parametrize(
    ("options", "design_effect"),
    [
        ({"comparison": "first_stage"}, 1),
        ({"design": "all"}, 2),
        ({}, 1.6),
        ({"design": "responders"}, 1.4),
        ({"design": "nonresponders_one_arm"}, 1.3),
        ({"response_rate": (0.2, 0.4)}, 1.7),
        ({"comparison": "second_stage"}, 1 / 0.6),
        ({"dropout_rate": 0.2}, 2),
        ({"baseline_r_squared": 0.5}, 0.8),
        ({"response_r_squared": 0.5}, 1.3),
    ],
)
def test_size_is_that_of_a_t_test_times_the_design_effect(options, design_effect):
    two_arm_size = 2 * TTestIndPower().solve_power(0.1, alpha=0.01, power=0.9)
    size = compute_sample_size(0.1, alpha=0.01, power=0.9, **{"response_rate": 0.4} | options)
    assert size == pytest.approx(design_effect * two_arm_size, rel=0.003)


def test_binary_size_uses_each_groups_variance():
    size = compute_sample_size(risks=(0.3, 0.25), response_rate=(0.5, 0.2))
    assert size == pytest.approx(2 * 7.849 * (1.5 * 0.21 + 1.8 * 0.1875) / 0.05**2, rel=0.003)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect_size": 0}, "effect_size"),
        ({"risks": (0.2, 0.3)}, "not both"),
        ({"effect_size": None, "risks": (0.2, 0.2)}, "must differ"),
        ({"response_rate": None}, "needs `response_rate`"),
        ({"response_rate": 40}, "response_rate"),
        ({"design": "prototypical"}, "design"),
        ({"power": 80}, "power"),
        ({"baseline_r_squared": 0.6, "response_r_squared": 0.5}, "less than 1"),
    ],
)
def test_bad_plans_are_refused_by_name(options, message):
    with pytest.raises(DTRError, match=message):
        compute_sample_size(**{"effect_size": 0.5, "response_rate": 0.4} | options)


def test_simulated_power_agrees_with_the_computed_size():
    n, options = compute_sample_size(0.6, response_rate=0.4), {"formulas": ("~ A1", "Y ~ A2")}
    result = simulate_power(build_simulation(0.6), n, regimes=REGIMES, n_trials=100, **options)
    assert result.power == pytest.approx(0.8, abs=0.1)
    assert (result.se, result.failed_count) == (pytest.approx(0.04, abs=0.01), 0)
    assert simulate_power(build_simulation(0), n, n_trials=30, **options).power < 0.2
    with pytest.raises(DTRError, match="no option 'tailor'"):
        simulate_power(build_simulation(0), n, n_trials=2, tailor="score")


def test_ineligible_patients_get_their_own_outcome_and_keep_their_covariates():
    simulation = build_simulation(1, ineligible_mean=lambda p: 10 * p["score"])
    data = simulation.sample(4000)
    responders = data[~data["nonresponder"]]
    assert responders["A2"].isna().all()
    residual = responders["Y"] - 10 * responders["score"]
    assert (residual.mean(), residual.std()) == pytest.approx((0, 1), abs=0.08)
    assert simulation.value((1, 0)) == pytest.approx(0.4 * 2 + 0.6 * 6, abs=0.05)
    default = build_simulation(1, ineligible_mean=None).sample(4000)
    assert (default.loc[responders.index, "Y"] == 0).all()
    assert default[data["nonresponder"]].equals(data[data["nonresponder"]])
    with pytest.raises(DTRError, match="needs `eligible`"):
        build_simulation(1, eligible=None)
