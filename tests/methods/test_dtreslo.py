"""DTRESLO finds planted regimes, whatever the units, labels and order of the data."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from dtrstat import DTRESLO, DTRWarning, fit_dtr
from dtrstat.datasets import counter_example, sepsis, setting, three_arms
from dtrstat.objectives.surrogate_value import SurrogateObjective


def fit_simulation(simulation, data, **options):
    return fit_dtr(*simulation.formulas, data=data, **simulation.options | options)


@pytest.mark.parametrize("augment", [True, False])
@pytest.mark.parametrize("surrogate", ["arctan", "softsign", "algebraic", "tanh"])
def test_counter_example_optimum_is_recovered(surrogate, augment):
    simulation = counter_example()
    data = simulation.sample(1000)
    fit = fit_simulation(simulation, data, method=DTRESLO(surrogate, augment))
    assert (fit.predict(data, 1) == -1).all()
    assert simulation.value(fit) == pytest.approx(6)
    assert fit.value.estimate == pytest.approx(6, abs=1e-3)


@pytest.mark.parametrize(
    ("simulation", "method", "max_regret"),
    [
        (setting(3), "dtreslo", 0.01),
        (setting(3), DTRESLO("cv"), 0.01),
        (setting(3), DTRESLO(lambda x: expit(x)), 0.01),
        (setting(3), DTRESLO(augment=False), 0.4),
        (three_arms(), "dtreslo", 0.03),
        (sepsis(), "dtreslo", 0.3),
    ],
)
def test_linear_optimum_is_recovered(simulation, method, max_regret):
    assert (
        simulation.regret(fit_simulation(simulation, simulation.sample(3000), method=method))
        < max_regret
    )


def test_best_linear_rule_is_found_where_least_squares_fails():
    """Treatment helps by 1 inside |x| < 1 and harms by 1 outside: a flat regression line."""
    data = setting(2).sample(3000)
    recommended = fit_dtr("Y1 ~ X1 + A1", data=data).predict(data)
    assert np.mean(recommended * np.where(data["X1"].abs() < 1, 1, -1)) > 0.6  # Treating all: 0.37.


def test_four_stages_with_final_outcome_only():
    rng, n = np.random.default_rng(0), 3000
    data = pd.DataFrame({f"x{t}": rng.normal(size=n) for t in range(1, 5)})
    data["Y"] = rng.normal(size=n)
    for t in range(1, 5):
        data[f"A{t}"] = rng.binomial(1, expit(0.5 * data[f"x{t}"]))
        data["Y"] += data[f"A{t}"] * (data[f"x{t}"] * (-1) ** t)
    fit = fit_dtr(*(f"Y ~ x{t} + A{t}" for t in range(1, 5)), data=data)
    for t in range(1, 5):
        assert (fit.predict(data, t) == (data[f"x{t}"] * (-1) ** t > 0)).mean() > 0.95
    assert fit.value.estimate == pytest.approx(4 / np.sqrt(2 * np.pi), abs=3 * fit.value.se)


CHANGES = {
    "outcomes shifted": lambda d: d.assign(Y1=d["Y1"] + 1e4, Y2=d["Y2"] - 500),
    "outcomes rescaled": lambda d: d.assign(Y1=d["Y1"] * 1e-6, Y2=d["Y2"] * 1e-6),
    "covariate in other units": lambda d: d.assign(X1=5e6 - 3e4 * d["X1"]),
    "columns reversed": lambda d: d[d.columns[::-1]],
    "rows reversed": lambda d: d.iloc[::-1],
}


@pytest.mark.parametrize("number", [1, 2, 3, 5])
@pytest.mark.parametrize("change", CHANGES)
def test_recommendations_are_invariant_to_units_and_order(number, change):
    simulation = setting(number)
    data = simulation.sample(600)
    changed = CHANGES[change](data)
    one, other = fit_simulation(simulation, data), fit_simulation(simulation, changed)
    for stage in (1, 2):
        assert one.predict(data, stage).equals(other.predict(changed, stage).sort_index())


@pytest.mark.parametrize("simulation", [setting(2), setting(5), three_arms()])
def test_recommendations_are_invariant_to_labels(simulation):
    data = simulation.sample(600)
    labels = dict(zip(simulation.stages[0].arms, "zyx", strict=False))
    renamed = data.assign(A1=data["A1"].map(labels), A2=data["A2"].map(labels))
    one, other = fit_simulation(simulation, data), fit_simulation(simulation, renamed)
    for stage in (1, 2):
        agree = one.predict(data, stage).map(labels) == other.predict(renamed, stage)
        assert agree.all()


def test_minimizing_equals_maximizing_negated_outcome():
    data = setting(3).sample(500)
    high = fit_dtr("Y1 ~ X3 + A1", data=data)
    low = fit_dtr("loss ~ X3 + A1", data=data.assign(loss=-data["Y1"]), maximize=False)
    pd.testing.assert_series_equal(high.params, low.params)
    assert low.value.estimate == pytest.approx(-high.value.estimate)
    assert low.gain().estimate == pytest.approx(high.gain().estimate)


def test_best_feasible_arm_is_recommended():
    data = three_arms().sample(3000)
    data = data[(data["X5"] < 0) | (data["A1"] != "drug")]
    feasible = {"X5 >= 0": ["therapy", "usual"]}
    recommended = fit_dtr("Y1 ~ X1 + X2 + X4 + A1", data=data, feasible={1: feasible}).predict(data)
    is_restricted = data["X5"] >= 0
    best = np.where(1.2 * data["X2"] > 0.5, "therapy", "usual")
    assert not (recommended[is_restricted] == "drug").any()
    assert (recommended == best)[is_restricted].mean() > 0.9


def test_iteration_limit_is_reported(monkeypatch):
    maximize = SurrogateObjective.maximize
    monkeypatch.setattr(
        SurrogateObjective,
        "maximize",
        lambda self, **options: maximize(self, iterations=1, **options),
    )
    with pytest.warns(DTRWarning, match="stopped before converging"):
        fit_simulation(setting(3), setting(3).sample(300), method=DTRESLO(augment=False))


def test_delayed_effect_is_not_shrunk():
    rng, n = np.random.default_rng(0), 1000
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "z", "Y1", "Y2"])
    data[["A1", "A2"]] = rng.integers(2, size=(n, 2))
    data["Y2"] += data["A1"] * data["x"]
    data["Y1"] += data["A1"] * data["z"]
    fit = fit_dtr("Y1 ~ x + z + A1", "Y2 ~ A2", data=data, outcome_model={2: "~ z"})
    assert fit.params[1, 1, "x"] / fit.params[1, 1, "z"] == pytest.approx(1, abs=0.25)


def test_rare_harm_outweighs_small_benefit():
    """Treatment adds 1 for most, and costs 60 for one in twenty."""
    rng, n, recommended = np.random.default_rng(0), 300, []
    for _ in range(20):
        x, arm = rng.normal(size=n), rng.integers(2, size=n)
        y = x + arm * (1 - 60 * (rng.random(n) < 0.05)) + rng.normal(size=n)
        data = pd.DataFrame({"x": x, "A1": arm, "Y": y})
        recommended.append(fit_dtr("Y ~ x + A1", data=data, verified="Y").predict(data).mean())
    assert np.mean(recommended) < 0.1


def test_fit_selects_modifier_with_heavy_tailed_noise():
    rng, n, right = np.random.default_rng(0), 400, []
    for _ in range(20):
        data = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("vwxyz"))
        data["A1"] = rng.choice([-1, 1], n)
        data["Y"] = 0.6 * data["A1"] * data["x"] + rng.standard_t(2, n)
        fit = fit_dtr("Y ~ v + w + x + y + z + A1", data=data, verified="Y")
        right.append((fit.predict(data) == np.sign(data["x"])).mean())
    assert np.mean(right) > 0.9
