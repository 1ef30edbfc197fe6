"""Five more simulated designs like health records, also used in development.

Treatments are -1 or 1, so an arm's advantage is twice the term that multiplies it.
"""

from functools import partial

import numpy as np
from numpy.random import RandomState
from scipy.special import expit, ndtr

from benchmarks.designs import draw_chained_normals, sum_columns
from dtrstat.datasets import Simulation, Stage
from dtrstat.datasets.distributions import draw_bernoulli, draw_normals, normal_noise
from dtrstat.datasets.stage import Patients
from dtrstat.utils.typing import FloatArray


def _build_by_indication() -> Simulation:
    """Care follows thresholds that also drive prognosis, and the second treatment is sticky."""

    def is_above_threshold(p: Patients) -> FloatArray:
        return 1.0 * (p["X1"] + 0.5 * p["X2"] > 0.4)

    def predict_marker(p: Patients) -> FloatArray:
        return sum_columns(p, X2=0.5, X6=0.4, A1=0.25)

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        marker, other = rng.standard_normal((2, n))
        return {"Z1": predict_marker(p) + 0.8 * marker, "Z2": 0.5 * p["X1"] + other}

    def compute_y1(p: Patients) -> FloatArray:
        prognosis = -1.5 * is_above_threshold(p) - np.logaddexp(0, 1.5 * p["X3"]) + 0.5 * p["X9"]
        return prognosis + p["A1"] * (sum_columns(p, X2=0.35, X4=-0.3, X7=0.15) - 0.05)

    def compute_y2(p: Patients) -> FloatArray:
        prognosis = sum_columns(p, Z1=0.6, Z2=-0.9) - 0.8 * np.abs(p["X3"])
        return prognosis + p["A2"] * (sum_columns(p, Z2=0.3, X5=-0.35) - 0.1)

    return Simulation(
        "by_indication",
        [
            Stage(
                "A1",
                covariates=lambda n, p, rng: draw_chained_normals(n, 10, rng, 0.4),
                propensity=lambda p: expit(2 * is_above_threshold(p) + 0.8 * p["X3"] - 0.9),
                outcome="Y1",
                mean=compute_y1,
                future=lambda p: 0.6 * predict_marker(p),
            ),
            Stage(
                "A2",
                covariates=draw_interim,
                propensity=lambda p: expit(sum_columns(p, A1=0.9, Z2=0.9, Z1=-0.4)),
                outcome="Y2",
                mean=compute_y2,
            ),
        ],
    )


def _build_claims() -> Simulation:
    """Sixty diagnosis flags and forty measurements, of which a few matter; noise is uneven."""

    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        latent = draw_normals(n, 100, rng, correlation=0.15)
        thresholds = np.linspace(0, 1.3, 60)
        flags = {
            f"X{j}": 1 * (latent[f"X{j}"] > threshold)
            for j, threshold in enumerate(thresholds, start=1)
        }
        return {**latent, **flags}

    def compute_y1(p: Patients) -> FloatArray:
        burden = 0.12 * sum(p[f"X{j}"] for j in range(2, 60, 4))
        prognosis = sum_columns(p, X70=0.8, X88=-0.5, X9=-0.8) - burden
        return prognosis + p["A1"] * (sum_columns(p, X4=0.8, X21=-0.9, X64=0.35) - 0.1)

    def compute_y2(p: Patients) -> FloatArray:
        prognosis = sum_columns(p, Y1=0.4, X77=0.6, X30=-0.7) + 0.3 * p["X70"] * p["X9"]
        return prognosis + p["A2"] * (sum_columns(p, X12=-0.8, X81=0.45, X95=-0.2) + 0.3)

    def add_heteroscedastic_noise(mean: FloatArray, rng: RandomState) -> FloatArray:
        return mean + (0.8 + expit(-mean)) * rng.standard_normal(len(mean))

    return Simulation(
        "claims",
        [
            Stage(
                "A1",
                covariates=draw_baseline,
                propensity=lambda p: expit(sum_columns(p, X9=0.9, X70=-0.5, X4=0.4) - 0.6),
                outcome="Y1",
                mean=compute_y1,
                noise=add_heteroscedastic_noise,
                future=lambda p: 0.4 * compute_y1(p),
            ),
            Stage(
                "A2",
                propensity=lambda p: expit(sum_columns(p, Y1=-0.25, X77=-0.4, A1=0.3)),
                outcome="Y2",
                mean=compute_y2,
                noise=add_heteroscedastic_noise,
            ),
        ],
    )


def _build_costs() -> Simulation:
    """Log-normal costs to be minimised, with multiplicative effects of skewed covariates."""

    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        x = draw_normals(n, 6, rng, correlation=0.2)
        return {
            "age": np.round(np.clip(58 + 16 * x["X1"], 18, 99)),
            "past_cost": np.round(3000 * np.exp(x["X2"])) + 1,
            "bnp": np.round(180 * np.exp(0.9 * x["X3"]), 1),
            "visits": rng.poisson(2 * np.exp(0.6 * x["X4"])),
            "hba1c": np.round(4.5 + 2 * np.exp(0.5 * x["X5"]), 1),
            "distance": np.round(12 * np.exp(x["X6"]), 1),
        }

    def score_strain(p: Patients) -> FloatArray:
        return np.log(p["bnp"] / 180)

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        return {"bnp_2": 150 * np.exp(0.7 * score_strain(p) + 0.6 * rng.standard_normal(n))}

    def predict_level(p: Patients) -> FloatArray:
        return 4000 * (p["past_cost"] / 3000) ** 0.3 * np.exp(0.008 * (p["age"] - 58))

    def compute_y1(p: Patients) -> FloatArray:
        effect = 0.04 - 0.16 * score_strain(p) + 0.14 * (np.sqrt(p["visits"]) - 1.4)
        return predict_level(p) * np.exp(0.15 * score_strain(p) + p["A1"] * effect)

    def compute_y2(p: Patients) -> FloatArray:
        later = np.log(p["bnp_2"] / 150)
        effect = 0.12 * later - 0.2 * np.tanh((p["hba1c"] - 6.6) / 1.5)
        return predict_level(p) * np.exp(0.2 * later + 0.04 * p["A1"] + p["A2"] * effect)

    def compute_future(p: Patients) -> FloatArray:
        grid = np.linspace(-4, 4, 33)
        min_cost = [
            np.minimum(*(compute_y2({**p, "bnp_2": bnp, "A2": np.array(a)}) for a in (-1, 1)))
            for bnp in (150 * np.exp(0.7 * score_strain(p) + 0.6 * z) for z in grid)
        ]
        return np.average(min_cost, axis=0, weights=np.exp(-(grid**2) / 2))

    def add_log_normal_noise(mean: FloatArray, rng: RandomState) -> FloatArray:
        return mean * rng.lognormal(-(0.7**2) / 2, 0.7, len(mean))

    return Simulation(
        "costs",
        [
            Stage(
                "A1",
                covariates=draw_baseline,
                propensity=lambda p: expit(
                    0.5 * np.log(p["past_cost"] / 3000) + 0.3 * score_strain(p)
                ),
                outcome="Y1",
                mean=compute_y1,
                noise=add_log_normal_noise,
                future=compute_future,
            ),
            Stage(
                "A2",
                covariates=draw_interim,
                propensity=lambda p: expit(0.5 * np.log(p["bnp_2"] / 150) - 0.3 * p["A1"]),
                outcome="Y2",
                mean=compute_y2,
                noise=add_log_normal_noise,
            ),
        ],
        maximize=False,
    )


def _build_induction() -> Simulation:
    """Binary outcomes; induction is toxic at once, and pays only if maintenance follows it."""

    def predict_remission(p: Patients) -> FloatArray:
        synergy = (p["A1"] > 0) * (0.8 + sum_columns(p, X3=0.6, X8=-0.4))
        maintenance = (p["A2"] > 0) * (synergy + 0.5 * p["Z1"] - 0.4)
        return ndtr(sum_columns(p, X1=-0.5, X11=0.3) + maintenance - 0.4)

    def draw_interim(n: int, p: Patients, rng: RandomState) -> Patients:
        return {"Z1": 2 * draw_bernoulli(expit(p["X5"]), rng) - 1, "Z2": rng.gamma(2, 1, n)}

    def compute_future(p: Patients) -> FloatArray:
        def compute_optimal_value(marker: int) -> FloatArray:
            later = [{**p, "Z1": np.array(marker), "A2": np.array(a)} for a in (-1, 1)]
            return np.maximum(predict_remission(later[0]), predict_remission(later[1]))

        return expit(p["X5"]) * compute_optimal_value(1) + expit(-p["X5"]) * compute_optimal_value(
            -1
        )

    return Simulation(
        "induction",
        [
            Stage(
                "A1",
                covariates=lambda n, p, rng: draw_chained_normals(n, 14, rng, 0.25),
                propensity=lambda p: expit(sum_columns(p, X1=0.5, X2=-0.5)),
                outcome="Y1",
                mean=lambda p: expit(1.2 - 0.5 * p["X2"] - 0.8 * (p["A1"] > 0) * expit(p["X2"])),
                noise=draw_bernoulli,
                future=compute_future,
            ),
            Stage(
                "A2",
                covariates=draw_interim,
                propensity=lambda p: expit(sum_columns(p, Y1=0.6, X1=0.4, A1=0.3) - 0.4),
                outcome="Y2",
                mean=predict_remission,
                noise=draw_bernoulli,
            ),
        ],
    )


def _build_four_visits() -> Simulation:
    """Four visits with a final outcome only; each treatment leaves a lasting side effect."""

    def compute_effect(p: Patients, t: int) -> FloatArray:
        return 0.45 * p[f"S{t}"] + (-1) ** t * 0.25 * p[f"X{t}"] - 0.05 * t

    def compute_final_mean(p: Patients) -> FloatArray:
        prognosis = sum_columns(p, X5=0.8, S1=-0.5, S3=-0.5) + 0.4 * p["X1"] * p["X6"]
        return prognosis + sum(
            p[f"A{t}"] * compute_effect(p, t) - 0.3 * p[f"T{t}"] for t in (1, 2, 3, 4)
        )

    def build_stage(t: int) -> Stage:
        def draw_covariates(n: int, p: Patients, rng: RandomState) -> Patients:
            symptom, toxicity = rng.standard_normal((2, n))
            if t == 1:
                return draw_normals(n, 6, rng, correlation=0.1) | {"S1": symptom, "T1": toxicity}
            carried = 0.5 * p[f"T{t - 1}"] + 0.3 * p[f"A{t - 1}"]
            return {f"S{t}": 0.6 * p[f"S{t - 1}"] + 0.8 * symptom, f"T{t}": carried + toxicity}

        def compute_propensity(p: Patients) -> FloatArray:
            return expit(0.3 * p[f"S{t}"] - 0.4 * p[f"T{t}"] + 0.3 * p["X5"])

        if t == 4:
            noise = partial(normal_noise, sd=1.5)
            return Stage(
                "A4",
                (-1, 1),
                draw_covariates,
                compute_propensity,
                outcome="Y",
                mean=compute_final_mean,
                noise=noise,
            )
        harm = 0.3 * 0.3 * sum(0.5**lag for lag in range(4 - t))
        return Stage(
            f"A{t}",
            (-1, 1),
            draw_covariates,
            compute_propensity,
            future=lambda p: p[f"A{t}"] * (compute_effect(p, t) - harm),
        )

    return Simulation("four_visits", [build_stage(t) for t in (1, 2, 3, 4)])


RECORD_DESIGNS: dict[str, Simulation] = {
    design.name: design
    for design in (
        _build_by_indication(),
        _build_claims(),
        _build_costs(),
        _build_induction(),
        _build_four_visits(),
    )
}

LINEAR = {"by_indication", "claims", "four_visits"}
"""The designs whose optimal rules are linear in the columns at every stage."""
