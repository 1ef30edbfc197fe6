"""Small designs that each illustrate one property."""

from functools import cache

import numpy as np
from numpy.random import RandomState
from scipy.special import expit, softmax

from dtrstat.datasets.distributions import draw_normals
from dtrstat.datasets.simulation import Simulation
from dtrstat.datasets.stage import Patients, Stage
from dtrstat.utils.typing import FloatArray


@cache
def counter_example() -> Simulation:
    """Equation 12 of Laha et al., on which concave surrogates miss the best first treatment.

    There are no covariates and no noise. The optimum is (-1, 1), with value 6.
    """

    def compute_second_mean(p: Patients) -> FloatArray:
        return np.where(p["A1"] > 0, 3.5 + 0.5 * p["A2"], 3 + 2 * p["A2"])

    first_stage = Stage(
        "A1",
        outcome="Y1",
        mean=lambda p: 1.0,
        noise=lambda mean, rng: mean,
        future=lambda p: compute_second_mean({**p, "A2": np.ones(1)}),
    )
    second_stage = Stage("A2", outcome="Y2", mean=compute_second_mean, noise=lambda mean, rng: mean)
    simulation = Simulation("counter-example", [first_stage, second_stage])
    simulation.formulas = ("Y1 ~ A1", "Y2 ~ A1 + A2")  # Y1 is constant, so it is no covariate.
    return simulation


@cache
def he_example() -> Simulation:
    """The one-stage example of He, Xu and Wang: treat inside a circle in X1 and X2."""

    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        return {f"X{j}": rng.uniform(-1, 1, n) for j in range(1, 11)}

    def compute_mean(p: Patients) -> FloatArray:
        untreated = 1 + p["X1"] + p["X2"] + 2 * p["X3"] + 0.5 * p["X4"]
        return untreated + 3.8 * (0.8 - p["X1"] ** 2 - p["X2"] ** 2) * p["A1"]

    return Simulation(
        "He, Xu and Wang", [Stage("A1", covariates=draw_baseline, outcome="Y1", mean=compute_mean)]
    )


@cache
def no_effect() -> Simulation:
    """Two confounded treatments that do nothing, so that every regime has the same value."""
    first_stage = Stage(
        "A1",
        covariates=lambda n, p, rng: draw_normals(n, 4, rng, correlation=0.2),
        propensity=lambda p: expit(0.5 * p["X1"] - 0.3 * p["X2"]),
        outcome="Y1",
        mean=lambda p: 1 + p["X1"] + 0.5 * p["X2"],
        future=lambda p: 0.0,
    )
    second_stage = Stage(
        "A2",
        covariates=lambda n, p, rng: {"Z1": 0.6 * p["X1"] + 0.8 * rng.standard_normal(n)},
        propensity=lambda p: expit(0.5 * p["Z1"] + 0.3 * p["A1"]),
        outcome="Y2",
        mean=lambda p: 1 + 0.5 * p["Y1"] + p["Z1"] - 0.5 * p["X3"],
    )
    return Simulation("no effect", [first_stage, second_stage])


@cache
def three_arms() -> Simulation:
    """Two stages with a confounded choice among three arms, and linear optimal rules."""
    arms = ("drug", "therapy", "usual")

    def select_effect(received: FloatArray, drug: FloatArray, therapy: FloatArray) -> FloatArray:
        return (received == "drug") * drug + (received == "therapy") * therapy

    def compute_propensity(drug: FloatArray, therapy: FloatArray) -> FloatArray:
        return softmax(np.column_stack([drug, therapy, np.zeros(len(drug))]), axis=1)

    def compute_marker_mean(p: Patients) -> FloatArray:
        return 0.5 * p["X1"] + 0.4 * (p["A1"] == "therapy")

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        return {"Z1": compute_marker_mean(p) + rng.standard_normal(n), "Z2": rng.standard_normal(n)}

    def compute_first_mean(p: Patients) -> FloatArray:
        effect = select_effect(p["A1"], 1.2 * p["X1"] - 0.2, 1.2 * p["X2"] - 0.5)
        return 1 + p["X1"] + 0.5 * p["X4"] + effect

    def compute_second_mean(p: Patients) -> FloatArray:
        effect = select_effect(p["A2"], 1.2 * p["Z2"] - 0.2, -0.3 - 1.2 * p["X3"])
        return 1 + p["Z1"] + 0.5 * p["X3"] + effect

    first_stage = Stage(
        "A1",
        arms,
        covariates=lambda n, p, rng: draw_normals(n, 5, rng),
        propensity=lambda p: compute_propensity(0.4 * p["X1"], -0.4 * p["X4"]),
        outcome="Y1",
        mean=compute_first_mean,
        future=compute_marker_mean,
    )
    second_stage = Stage(
        "A2",
        arms,
        covariates=draw_interim,
        propensity=lambda p: compute_propensity(-0.3 * p["Z1"], 0.3 * p["X3"]),
        outcome="Y2",
        mean=compute_second_mean,
    )
    return Simulation("three arms", [first_stage, second_stage])
