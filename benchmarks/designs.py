"""Seven simulated designs with the difficulties of health records.

Treatments are -1 or 1, so an arm's advantage is twice the term that multiplies it.
"""

from functools import partial

import numpy as np
from numpy.random import RandomState
from scipy.special import expit

from dtrstat.datasets import Simulation, Stage
from dtrstat.datasets.distributions import (
    compute_mean_absolute,
    draw_bernoulli,
    draw_normals,
    normal_noise,
)
from dtrstat.datasets.stage import Patients
from dtrstat.utils.typing import FloatArray


def draw_chained_normals(
    n: int, count: int, rng: RandomState, correlation: float
) -> dict[str, FloatArray]:
    """Standard normal columns X1, X2, ..., each correlated with the one before."""
    draws = rng.standard_normal((count, n))
    for j in range(1, count):
        draws[j] = correlation * draws[j - 1] + np.sqrt(1 - correlation**2) * draws[j]
    return {f"X{j}": column for j, column in enumerate(draws, start=1)}


def sum_columns(p: Patients, **weights: float) -> FloatArray:
    """A weighted sum of columns."""
    return np.asarray(sum(weight * p[name] for name, weight in weights.items()))


def _build_confounded() -> Simulation:
    """Sicker patients are nearly always treated, and prognosis is curved in their severity."""

    def predict_severity(p: Patients) -> FloatArray:
        return 0.6 * p["X1"] - 0.3 * p["A1"]

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        severity, marker = 0.8 * rng.standard_normal((2, n))
        return {"Z1": predict_severity(p) + severity, "Z2": 0.6 * p["X3"] + marker}

    def compute_y1(p: Patients) -> FloatArray:
        prognosis = -np.exp(0.6 * p["X1"]) - 0.8 * p["X2"] + 0.4 * p["X2"] * p["X4"]
        return prognosis + p["A1"] * (sum_columns(p, X1=0.3, X3=-0.4) - 0.2)

    def compute_y2(p: Patients) -> FloatArray:
        prognosis = -p["Z1"] - 0.4 * p["X2"] ** 2 + 0.5 * p["X5"]
        return prognosis + p["A2"] * (sum_columns(p, Z2=0.4, X2=0.3) + 0.1)

    return Simulation(
        "confounded",
        [
            Stage(
                "A1",
                covariates=lambda n, p, rng: draw_normals(n, 8, rng, correlation=0.2),
                propensity=lambda p: expit(sum_columns(p, X1=1.3, X2=0.8)),
                outcome="Y1",
                mean=compute_y1,
                future=lambda p: -predict_severity(p),
            ),
            Stage(
                "A2",
                covariates=draw_interim,
                propensity=lambda p: expit(sum_columns(p, Z1=1.2, X2=0.7, A1=0.4)),
                outcome="Y2",
                mean=compute_y2,
            ),
        ],
    )


def _build_four_of_thirty() -> Simulation:
    """At each stage four of thirty covariates modify the effect; others are only prognostic."""

    def compute_y1(p: Patients) -> FloatArray:
        prognosis = sum_columns(p, X1=0.5, X3=0.8, X10=-0.6, X20=0.5) + 0.5 * np.abs(p["X15"])
        return prognosis + p["A1"] * (0.1 + sum_columns(p, X1=0.4, X7=-0.35, X13=0.3, X22=-0.25))

    def compute_y2(p: Patients) -> FloatArray:
        prognosis = sum_columns(p, Y1=0.3, X3=0.6, X18=-0.7, X28=0.4) + 0.4 * p["X5"] * p["X10"]
        return prognosis + p["A2"] * (sum_columns(p, X4=0.4, X7=0.3, X16=-0.35, X26=0.25) - 0.1)

    return Simulation(
        "four_of_thirty",
        [
            Stage(
                "A1",
                covariates=lambda n, p, rng: draw_chained_normals(n, 30, rng, 0.3),
                propensity=lambda p: expit(sum_columns(p, X1=0.3, X3=0.5, X10=-0.3)),
                outcome="Y1",
                mean=compute_y1,
                future=lambda p: 0.3 * compute_y1(p),
            ),
            Stage(
                "A2",
                propensity=lambda p: expit(sum_columns(p, X3=0.4, X18=0.4, A1=0.3)),
                outcome="Y2",
                mean=compute_y2,
            ),
        ],
    )


def _build_sparse_200() -> Simulation:
    """Three modifiers a stage among 200 correlated covariates, and a final outcome only."""

    def compute_first_effect(p: Patients) -> FloatArray:
        return p["A1"] * (0.15 + sum_columns(p, X10=0.6, X75=-0.45, X140=0.3))

    def compute_final_mean(p: Patients) -> FloatArray:
        prognosis = sum_columns(p, X5=1.0, X10=0.5, X50=-0.7, X120=0.5, X180=0.4, Z1=0.7)
        second_effect = p["A2"] * (sum_columns(p, Z1=0.55, X30=-0.45, X160=0.3) - 0.1)
        return prognosis + compute_first_effect(p) + second_effect

    return Simulation(
        "sparse_200",
        [
            Stage(
                "A1",
                covariates=lambda n, p, rng: draw_chained_normals(n, 200, rng, 0.5),
                propensity=lambda p: expit(sum_columns(p, X5=0.5, X50=-0.4)),
                future=compute_first_effect,
            ),
            Stage(
                "A2",
                covariates=lambda n, p, rng: {"Z1": 0.6 * p["X5"] + 0.8 * rng.standard_normal(n)},
                propensity=lambda p: expit(sum_columns(p, Z1=0.5, X120=0.3)),
                outcome="Y",
                mean=compute_final_mean,
                noise=partial(normal_noise, sd=1.5),
            ),
        ],
    )


def _build_skewed_units() -> Simulation:
    """Skewed laboratory values that act on the log scale, and outcomes with heavy tails."""

    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        x = draw_normals(n, 8, rng, correlation=0.25)
        return {
            "age": np.round(np.clip(64 + 14 * x["X1"], 18, 95)),
            "creatinine": np.round(95 * np.exp(0.55 * x["X2"])),
            "crp": np.round(40 * np.exp(x["X3"]), 1),
            "ferritin": np.round(300 * np.exp(1.1 * x["X4"])),
            "platelets": np.round(220_000 * np.exp(-0.4 * x["X5"]), -3),
            "troponin": np.round(0.03 * np.exp(1.3 * x["X6"]), 4),
            "ph": np.round(7.38 - 0.06 * x["X7"], 2),
            "diabetes": (x["X8"] > 0.7).astype(np.int64),
        }

    def score_kidney(p: Patients) -> FloatArray:
        return np.log(p["creatinine"] / 95)

    def predict_crp(p: Patients) -> FloatArray:
        return 0.6 * np.log(p["crp"] / 40) - 0.2 * p["A1"]

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        return {"crp_2": 30 * np.exp(predict_crp(p) + 0.7 * rng.standard_normal(n))}

    def compute_y1(p: Patients) -> FloatArray:
        prognosis = 60 - 0.3 * (p["age"] - 64) - 6 * score_kidney(p) - 3 * p["diabetes"]
        return prognosis + p["A1"] * (2.5 * np.log(p["crp"] / 40) - 4 * score_kidney(p) - 0.5)

    def compute_second_effect(p: Patients, log_crp: FloatArray) -> FloatArray:
        return 0.5 + 3 * log_crp - 0.15 * (p["age"] - 64)

    def compute_y2(p: Patients) -> FloatArray:
        log_crp = np.log(p["crp_2"] / 30)
        prognosis = 60 - 4 * log_crp - 2 * np.log(p["ferritin"] / 300) + 30 * (p["ph"] - 7.38)
        return prognosis + p["A2"] * compute_second_effect(p, log_crp)

    def compute_future(p: Patients) -> FloatArray:
        return -4 * predict_crp(p) + compute_mean_absolute(
            compute_second_effect(p, predict_crp(p)), 3 * 0.7
        )

    def add_heavy_tailed_noise(mean: FloatArray, rng: RandomState) -> FloatArray:
        return mean + 5 * rng.standard_t(2.5, len(mean))

    return Simulation(
        "skewed_units",
        [
            Stage(
                "A1",
                covariates=draw_baseline,
                propensity=lambda p: expit(0.5 * np.log(p["crp"] / 40) - 0.03 * (p["age"] - 64)),
                outcome="Y1",
                mean=compute_y1,
                noise=add_heavy_tailed_noise,
                future=compute_future,
            ),
            Stage(
                "A2",
                covariates=draw_interim,
                propensity=lambda p: expit(0.6 * np.log(p["crp_2"] / 30) + 0.4 * p["A1"]),
                outcome="Y2",
                mean=compute_y2,
                noise=add_heavy_tailed_noise,
            ),
        ],
    )


def _build_binary() -> Simulation:
    """Death, recorded only at the end, with an early response that guides the second choice."""

    def predict_response(p: Patients) -> FloatArray:
        return expit(-0.5 * p["X1"] + p["A1"] * (0.2 + 0.6 * p["X2"]))

    def predict_risk(p: Patients) -> FloatArray:
        prognosis = sum_columns(p, X1=0.8, X5=0.5, responded=-0.9) + 0.2 * p["X6"] ** 2 - 0.5
        first = p["A1"] * sum_columns(p, X2=-0.3, X3=0.4)
        second = p["A2"] * (sum_columns(p, responded=0.8, X4=-0.5) - 0.4)
        return expit(prognosis + first + second)

    def compute_future(p: Patients) -> FloatArray:
        def compute_min_effect(responded: int) -> FloatArray:
            later = [{**p, "responded": np.array(responded), "A2": np.array(a)} for a in (-1, 1)]
            return np.minimum(predict_risk(later[0]), predict_risk(later[1]))

        return predict_response(p) * compute_min_effect(1) + (
            1 - predict_response(p)
        ) * compute_min_effect(0)

    return Simulation(
        "binary",
        [
            Stage(
                "A1",
                covariates=lambda n, p, rng: draw_normals(n, 10, rng, correlation=0.15),
                propensity=lambda p: expit(sum_columns(p, X1=0.6, X5=0.3)),
                future=compute_future,
            ),
            Stage(
                "A2",
                covariates=lambda n, p, rng: {
                    "responded": draw_bernoulli(predict_response(p), rng)
                },
                propensity=lambda p: expit(0.4 + sum_columns(p, X1=0.4, responded=-0.8)),
                outcome="died",
                mean=predict_risk,
                noise=draw_bernoulli,
            ),
        ],
        maximize=False,
    )


def _build_delayed() -> Simulation:
    """The first treatment only costs, but makes some patients more responsive to the second."""

    def compute_priming(p: Patients) -> FloatArray:
        return (p["A1"] > 0) * (0.8 + sum_columns(p, X1=0.7, X2=-0.4)) - 0.4

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        primed, other = rng.standard_normal((2, n))
        return {"Z1": compute_priming(p) + 0.7 * primed, "Z2": 0.5 * p["X4"] + other}

    def compute_y2(p: Patients) -> FloatArray:
        prognosis = sum_columns(p, X3=0.6, Z2=0.6) + 0.5 * np.sin(2 * p["X5"])
        return prognosis + (p["A2"] > 0) * (1.5 * p["Z1"] + 0.4 * p["X6"])

    def compute_future(p: Patients) -> FloatArray:
        effect = 1.5 * compute_priming(p) + 0.4 * p["X6"]
        return (effect + compute_mean_absolute(effect, 1.5 * 0.7)) / 2

    return Simulation(
        "delayed",
        [
            Stage(
                "A1",
                covariates=lambda n, p, rng: draw_normals(n, 6, rng),
                propensity=lambda p: expit(sum_columns(p, X1=0.3, X3=-0.5)),
                outcome="Y1",
                mean=lambda p: sum_columns(p, X3=0.8, X4=0.4) - 0.6 * (p["A1"] > 0),
                future=compute_future,
            ),
            Stage(
                "A2",
                covariates=draw_interim,
                propensity=lambda p: expit(sum_columns(p, Z1=0.4, Z2=-0.5)),
                outcome="Y2",
                mean=compute_y2,
            ),
        ],
    )


def _build_three_stages() -> Simulation:
    """Weak effects of all twelve covariates, and a state that carries each treatment forward."""

    def build_stage(t: int) -> Stage:
        weights = {f"X{j}": 0.16 * np.cos(1.1 * t * j + t) for j in range(1, 13)}

        def draw_covariates(n: int, p: Patients, rng: RandomState) -> Patients:
            if t == 1:
                return draw_normals(n, 12, rng, correlation=0.2) | {"S1": rng.standard_normal(n)}
            carried = 0.6 * p[f"S{t - 1}"] + 0.25 * p[f"A{t - 1}"]
            return {f"S{t}": carried + 0.8 * rng.standard_normal(n)}

        def compute_mean(p: Patients) -> FloatArray:
            prognosis = 0.8 * p[f"S{t}"] + 0.5 * p[f"X{t}"] + 0.5 * np.tanh(2 * p["X12"])
            return prognosis + p[f"A{t}"] * (sum_columns(p, **weights) - 0.1)

        carry_over = 0.25 * 0.8 * sum(0.6**lag for lag in range(3 - t))
        return Stage(
            f"A{t}",
            covariates=draw_covariates,
            propensity=lambda p: expit(-0.5 * p[f"S{t}"] + 0.3 * p[f"X{t}"]),
            outcome=f"Y{t}",
            mean=compute_mean,
            future=lambda p: carry_over * p[f"A{t}"],
        )

    return Simulation("three_stages", [build_stage(t) for t in (1, 2, 3)])


DESIGNS: dict[str, Simulation] = {
    design.name: design
    for design in (
        _build_confounded(),
        _build_four_of_thirty(),
        _build_sparse_200(),
        _build_skewed_units(),
        _build_binary(),
        _build_delayed(),
        _build_three_stages(),
    )
}

LINEAR = {"confounded", "four_of_thirty", "sparse_200", "three_stages"}
"""The designs whose optimal rules are linear in the columns at every stage."""

MODIFIERS = {
    "four_of_thirty": {1: {"X1", "X7", "X13", "X22"}, 2: {"X4", "X7", "X16", "X26"}},
    "sparse_200": {1: {"X10", "X75", "X140"}, 2: {"Z1", "X30", "X160"}},
}
"""For the sparse designs, the columns that each stage's optimal rule uses."""
