"""Five simulated designs for the final measurement, on which nothing is to be tuned.

With treatments of -1 or 1, an arm's advantage is twice the term that multiplies it.
"""

from functools import partial

import numpy as np
from numpy.random import RandomState
from scipy.special import expit, softmax

from benchmarks.designs import draw_chained_normals, sum_columns
from dtrstat.datasets import Simulation, Stage
from dtrstat.datasets.distributions import (
    compute_mean_absolute,
    draw_bernoulli,
    draw_normals,
    normal_noise,
)
from dtrstat.datasets.stage import Patients
from dtrstat.utils.typing import FloatArray


def _build_glycaemia() -> Simulation:
    """HbA1c in clinical units, to be minimised; one drug helps most patients at stage 1."""

    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        x = draw_normals(n, 9, rng, correlation=0.15)
        return {
            "age": np.round(61 + 10 * x["X1"]),
            "bmi": np.round(31 * np.exp(0.17 * x["X2"]), 1),
            "egfr": np.round(np.clip(82 - 18 * x["X3"], 20, 130)),
            "hba1c": np.round(7 + 1.5 * np.exp(0.45 * x["X4"]), 1),
            "duration": np.round(6 * np.exp(0.6 * x["X5"]), 1),
            "alt": np.round(28 * np.exp(0.45 * x["X6"])),
            "female": 1 * (x["X7"] > 0.1),
            "smoker": 1 * (x["X8"] > 0.9),
            "heart_failure": 1 * (x["X9"] > 1.2),
        }

    def compute_y1(p: Patients) -> FloatArray:
        prognosis = 7.4 + 0.55 * (p["hba1c"] - 8.6) + 0.2 * np.log(p["duration"] / 6)
        effect = -0.008 * (p["egfr"] - 82) + 0.2 * p["female"] - 0.22
        return prognosis + 0.15 * p["smoker"] + p["A1"] * effect

    def compute_y2(p: Patients) -> FloatArray:
        prognosis = 7.2 + 0.6 * (p["Y1"] - 7.4) - 0.01 * (p["age"] - 61)
        return prognosis + p["A2"] * (0.03 * (p["bmi"] - 32) - 0.012 * (p["age"] - 61))

    return Simulation(
        "glycaemia",
        [
            Stage(
                "A1",
                covariates=draw_baseline,
                propensity=lambda p: expit(
                    0.5 * (p["hba1c"] - 8.6) + 0.9 * p["heart_failure"] - 1.2 * (p["egfr"] < 60)
                ),
                outcome="Y1",
                mean=compute_y1,
                noise=partial(normal_noise, sd=0.8),
                future=lambda p: 0.6 * compute_y1(p),
            ),
            Stage(
                "A2",
                propensity=lambda p: expit(0.8 * (p["Y1"] > 7.5) - 0.06 * (p["bmi"] - 31) - 0.3),
                outcome="Y2",
                mean=compute_y2,
                noise=partial(normal_noise, sd=0.8),
            ),
        ],
        maximize=False,
    )


def _build_shock_index() -> Simulation:
    """Fluids help only past a ratio of two vital signs, and a pressor only if two signs agree."""

    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        x = draw_normals(n, 8, rng, correlation=0.2)
        return {
            "pulse": np.round(98 + 17 * x["X1"]),
            "systolic": np.round(112 * np.exp(-0.17 * x["X2"])),
            "lactate": np.round(2.1 * np.exp(0.55 * x["X3"]), 1),
            "age": np.round(np.clip(65 + 15 * x["X4"], 18, 95)),
            "temperature": np.round(37.8 + 0.9 * x["X5"], 1),
            "sodium": np.round(138 + 4 * x["X6"]),
            "bilirubin": np.round(14 * np.exp(0.7 * x["X7"])),
            "ventilated": 1 * (x["X8"] > 0.5),
        }

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        pressure, lactate = rng.standard_normal((2, n))
        return {
            "map_2": np.round(69 + 0.2 * (p["systolic"] - 112) + 8 * pressure),
            "lactate_2": np.round(p["lactate"] ** 0.6 * 1.3 * np.exp(0.4 * lactate), 1),
        }

    def compute_y1(p: Patients) -> FloatArray:
        ratio = p["pulse"] / p["systolic"]
        prognosis = 10 - 2 * ratio - 1.2 * np.log(p["lactate"]) - 0.03 * (p["age"] - 65)
        return prognosis + p["A1"] * (1.5 * expit(30 * (ratio - 0.95)) - 0.6)

    def compute_y2(p: Patients) -> FloatArray:
        is_in_shock = (p["map_2"] < 70) & (p["lactate_2"] > 1.8)
        prognosis = 10 - 1.5 * is_in_shock - 1.1 * p["ventilated"] - 0.5 * np.log(p["bilirubin"])
        return prognosis + p["A2"] * (1.3 * is_in_shock - 0.45)

    return Simulation(
        "shock_index",
        [
            Stage(
                "A1",
                covariates=draw_baseline,
                propensity=lambda p: expit(-0.03 * (p["systolic"] - 112) + 0.5 * p["ventilated"]),
                outcome="Y1",
                mean=compute_y1,
                noise=partial(normal_noise, sd=2.0),
                future=lambda p: 0.0,
            ),
            Stage(
                "A2",
                covariates=draw_interim,
                propensity=lambda p: expit(1.3 * (p["map_2"] < 65) + 0.3 * p["A1"] - 0.6),
                outcome="Y2",
                mean=compute_y2,
                noise=partial(normal_noise, sd=2.0),
            ),
        ],
    )


def _build_exacerbations() -> Simulation:
    """Overdispersed counts to be minimised, with a U-shaped effect at the second stage."""

    def predict_rate(p: Patients) -> FloatArray:
        return 2 * np.exp(sum_columns(p, X1=0.35, X6=0.2, X9=-0.15))

    def compute_y2(p: Patients) -> FloatArray:
        effect = 0.22 * np.minimum(p["Z1"] ** 2, 4) - 0.2 + 0.1 * p["X4"]
        return predict_rate(p) * np.exp(0.15 * p["Z2"] + p["A2"] * effect)

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        return {"Z1": 0.5 * p["X2"] + 0.85 * rng.standard_normal(n), "Z2": rng.standard_normal(n)}

    def draw_counts(mean: FloatArray, rng: RandomState) -> FloatArray:
        return 1.0 * rng.poisson(mean * rng.gamma(6, 1 / 6, len(mean)))

    return Simulation(
        "exacerbations",
        [
            Stage(
                "A1",
                covariates=lambda n, p, rng: draw_chained_normals(n, 12, rng, 0.3),
                propensity=lambda p: expit(sum_columns(p, X1=0.7, X3=0.3)),
                outcome="Y1",
                mean=lambda p: (
                    predict_rate(p) * np.exp(p["A1"] * (sum_columns(p, X3=-0.2, X8=0.12) - 0.05))
                ),
                noise=draw_counts,
                future=lambda p: 0.0,
            ),
            Stage(
                "A2",
                covariates=draw_interim,
                propensity=lambda p: expit(0.8 * (p["Y1"] >= 2) + 0.3 * p["Z2"] - 0.4),
                outcome="Y2",
                mean=compute_y2,
                noise=draw_counts,
            ),
        ],
        maximize=False,
    )


def _build_antidepressants() -> Simulation:
    """Three drugs, then augmentation or not; twenty correlated questionnaire scores."""

    def compute_propensity(p: Patients) -> FloatArray:
        logits = [0 * p["X1"], 0.5 * p["X1"] - 0.2, sum_columns(p, X1=0.3, X12=-0.5) - 0.3]
        return softmax(np.column_stack(logits), axis=1)

    def compute_y1(p: Patients) -> FloatArray:
        prognosis = 8 + sum_columns(p, X1=-1.5, X7=-0.8, X15=0.7) - 0.4 * p["X12"] ** 2
        second = (p["A1"] == 1) * (sum_columns(p, X3=1.6, X18=-0.9) + 0.3)
        return prognosis + second + (p["A1"] == 2) * (sum_columns(p, X10=1.5, X3=-0.6) - 0.2)

    def predict_side_effects(p: Patients) -> FloatArray:
        return 0.4 * p["X5"] + 0.5 * (p["A1"] == 2)

    def compute_effect(p: Patients, side_effects: FloatArray) -> FloatArray:
        return 0.3 - 0.8 * side_effects + 0.5 * p["X14"]

    def compute_y2(p: Patients) -> FloatArray:
        return 4 + sum_columns(p, X1=-0.9, X20=0.6) + p["A2"] * compute_effect(p, p["Z1"])

    return Simulation(
        "antidepressants",
        [
            Stage(
                "A1",
                (0, 1, 2),
                covariates=lambda n, p, rng: draw_normals(n, 20, rng, correlation=0.3),
                propensity=compute_propensity,
                outcome="Y1",
                mean=compute_y1,
                noise=partial(normal_noise, sd=2.5),
                future=lambda p: compute_mean_absolute(
                    compute_effect(p, predict_side_effects(p)), 0.8 * 0.9
                ),
            ),
            Stage(
                "A2",
                covariates=lambda n, p, rng: {
                    "Z1": predict_side_effects(p) + 0.9 * rng.standard_normal(n)
                },
                propensity=lambda p: expit(-0.15 * (p["Y1"] - 8) - 0.4 * p["Z1"]),
                outcome="Y2",
                mean=compute_y2,
                noise=partial(normal_noise, sd=2.5),
            ),
        ],
    )


def _build_anticoagulation() -> Simulation:
    """Binary events to be minimised; prescribing and risk follow points scores."""

    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        x = draw_normals(n, 15, rng, correlation=0.2)
        flags = {f"D{j}": 1 * (x[f"X{j + 5}"] > 0.1 * j) for j in range(1, 11)}
        return {f"X{j}": x[f"X{j}"] for j in range(1, 6)} | flags

    def score_stroke(p: Patients) -> FloatArray:
        return sum_columns(p, D1=1, D3=1, D6=2) + (p["X1"] > 0) + (p["X1"] > 0.8)

    def compute_y1(p: Patients) -> FloatArray:
        is_treated = p["A1"] > 0
        stroke = expit(0.55 * score_stroke(p) - 2.2 - 1.3 * is_treated)
        bleeding = expit(sum_columns(p, X2=0.7, D8=0.8) - 3 + 1.4 * is_treated)
        return 1 - (1 - stroke) * (1 - bleeding)

    def compute_y2(p: Patients) -> FloatArray:
        effect = 0.45 * p["Z1"] * (2 * p["D2"] - 1) + 0.25 * p["X4"] - 0.1
        return expit(0.3 * score_stroke(p) + 0.4 * p["X2"] - 1.5 + p["A2"] * effect)

    return Simulation(
        "anticoagulation",
        [
            Stage(
                "A1",
                covariates=draw_baseline,
                propensity=lambda p: expit(1.4 * (score_stroke(p) >= 2) - 0.4 * p["X2"] - 0.7),
                outcome="Y1",
                mean=compute_y1,
                noise=draw_bernoulli,
                future=lambda p: 0.0,
            ),
            Stage(
                "A2",
                covariates=lambda n, p, rng: {"Z1": 0.4 * p["X3"] + rng.standard_normal(n)},
                propensity=lambda p: expit(sum_columns(p, A1=0.6, Y1=0.5, X2=-0.3)),
                outcome="Y2",
                mean=compute_y2,
                noise=draw_bernoulli,
            ),
        ],
        maximize=False,
    )


HELD_OUT: dict[str, Simulation] = {
    design.name: design
    for design in (
        _build_glycaemia(),
        _build_shock_index(),
        _build_exacerbations(),
        _build_antidepressants(),
        _build_anticoagulation(),
    )
}

LINEAR = {"glycaemia"}
"""The designs whose optimal rules are linear in the columns at every stage."""
