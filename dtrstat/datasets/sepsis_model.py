"""A simulated course of sepsis in intensive care, with two decisions about fluids."""

from functools import cache

import numpy as np
from numpy.random import RandomState
from scipy.special import expit, ndtr

from dtrstat.datasets.distributions import draw_bernoulli
from dtrstat.datasets.simulation import Simulation
from dtrstat.datasets.stage import Patients, Stage
from dtrstat.utils.typing import FloatArray, IntArray

_ARMS = ("restrictive", "liberal")
_DAYS = 28
# Standard deviations of the measurements at 24 hours, given the history.
_LOG_LACTATE_SD, _PRESSURE_SD, _BALANCE_SD = 0.35, 8.0, 1.0
# Their weights on the outcome's probit scale.
_PER_LOG_LACTATE, _PER_MMHG, _PER_LITRE = -0.35, -0.02, -0.13


@cache
def sepsis() -> Simulation:
    """Simulated intensive-care patients given restrictive or liberal fluids at 0 and 24 hours.

    Clinicians give more fluid to sicker patients, and some patients die before the second
    decision. Liberal fluids help at first when lactate is high and blood pressure low, and harm
    in heart failure; at 24 hours they help when pressure and fluid balance are both low.
    The equations are invented and are no evidence about real care.
    """
    first = Stage(
        "fluids_0h",
        _ARMS,
        covariates=_draw_admission,
        propensity=_compute_first_propensity,
        future=_predict_optimal_days,
    )
    second = Stage(
        "fluids_24h",
        _ARMS,
        covariates=_draw_day_two,
        propensity=_compute_second_propensity,
        outcome="icu_free_days",
        mean=_predict_days,
        noise=_draw_days,
        eligible="alive_24h",
    )
    return Simulation("sepsis", [first, second])


def _draw_admission(n: int, p: Patients, rng: RandomState) -> Patients:
    severity, frailty = rng.standard_normal((2, n))

    def draw_score(loading: float, latent: FloatArray = severity) -> FloatArray:
        return loading * latent + np.sqrt(1 - loading**2) * rng.standard_normal(n)

    male = rng.random_sample(n) < 0.56
    kidney_disease = draw_bernoulli(expit(-1.8 + 0.6 * frailty), rng)
    sites = ["lung", "urinary", "abdomen", "skin", "other"]
    return {
        "age": _round_clip(65 + 15 * draw_score(0.7, frailty), 18, 95),
        "sex": np.where(male, "male", "female"),
        "weight": np.round((72 + 12 * male) * np.exp(0.2 * draw_score(-0.2, frailty)), 1),
        "admitted_from": rng.choice(["emergency", "ward", "transfer"], n, p=[0.6, 0.28, 0.12]),
        "infection_site": rng.choice(sites, n, p=[0.4, 0.22, 0.19, 0.08, 0.11]),
        "heart_failure": draw_bernoulli(expit(-1.3 + 0.6 * frailty), rng),
        "kidney_disease": kidney_disease,
        "sofa": _round_clip(7 + 3 * draw_score(0.8), 2, 20),
        "ventilated": draw_bernoulli(expit(-0.6 + 0.9 * severity), rng),
        "mean_bp": _round_clip(68 + 11 * draw_score(-0.45), 35, 120),
        "heart_rate": _round_clip(104 + 18 * draw_score(0.35), 40, 190),
        "temperature": np.round(37.9 + draw_score(-0.1), 1),
        "lactate": np.round(np.clip(2.7 * np.exp(0.5 * draw_score(0.6)), 0.4, 18), 1),
        "creatinine": np.round(1.2 * np.exp(0.5 * kidney_disease + 0.45 * draw_score(0.5)), 2),
        "white_cells": np.round(13 * np.exp(0.45 * draw_score(0.2)), 1),
        "platelets": _round_clip(190 * np.exp(0.45 * draw_score(-0.4)), 5, 900),
        "bilirubin": np.round(np.maximum(0.9 * np.exp(0.75 * draw_score(0.4)), 0.1), 1),
        "albumin": np.round(np.clip(2.9 + 0.55 * draw_score(-0.35), 1, 5), 1),
    }


def _draw_day_two(n: int, p: Patients, rng: RandomState) -> Patients:
    lactate, pressure, balance, urine = rng.standard_normal((4, n))
    balance = _predict_balance(p) + _BALANCE_SD * balance
    urine_trend = 0.2 * _code_fluids(p, "fluids_0h") - 0.5 * np.log(p["creatinine"] / 1.3)
    return {
        "alive_24h": draw_bernoulli(_predict_survival(p), rng).astype(bool),
        "lactate_24h": np.round(np.exp(_predict_log_lactate(p) + _LOG_LACTATE_SD * lactate), 1),
        "mean_bp_24h": np.round(_predict_pressure(p) + _PRESSURE_SD * pressure),
        "fluid_balance_24h": np.round(balance, 1) + 0.0,  # No -0.0.
        "urine_24h": np.round(1100 * np.exp(urine_trend + 0.45 * urine), -1),
    }


def _round_clip(x: FloatArray, minimum: int, maximum: int) -> IntArray:
    return np.clip(np.round(x), minimum, maximum).astype(np.int64)


def _code_fluids(p: Patients, treatment: str) -> FloatArray:
    """One half for liberal fluids, minus one half for restrictive."""
    return (p[treatment] == "liberal") - 0.5


def _score_illness(p: Patients) -> FloatArray:
    chronic = 0.012 * (p["age"] - 65) + 0.12 * p["heart_failure"]
    return chronic + 0.07 * (p["sofa"] - 7) + 0.15 * np.log(p["lactate"] / 2.7)


def _compute_first_propensity(p: Patients) -> FloatArray:
    shock = 0.3 * np.log(p["lactate"] / 2.7) - 0.015 * (p["mean_bp"] - 68)
    return expit(0.15 + shock + 0.16 * (p["sofa"] - 7) - 0.015 * (p["age"] - 65))


def _compute_second_propensity(p: Patients) -> FloatArray:
    shock = 0.7 * np.log(p["lactate_24h"] / 2) - 0.015 * (p["mean_bp_24h"] - 74)
    return expit(-0.2 + shock + 0.06 * (p["sofa"] - 7) + 0.7 * _code_fluids(p, "fluids_0h"))


def _compute_first_effect(p: Patients) -> FloatArray:
    """Return the first decision's direct effect on the probit scale."""
    lactate = 6 * np.tanh((p["lactate"] - 3) / 6)
    effect = 0.15 + 0.14 * lactate - 0.018 * (p["mean_bp"] - 68) - 0.55 * p["heart_failure"]
    return _code_fluids(p, "fluids_0h") * effect


def _compute_second_effect(pressure: FloatArray, balance: FloatArray) -> FloatArray:
    return _PER_MMHG * (pressure - 74) + _PER_LITRE * (balance - 2) - 0.03


def _predict_survival(p: Patients) -> FloatArray:
    return ndtr(1.55 - 1.1 * _score_illness(p) + 0.6 * _compute_first_effect(p))


def _predict_log_lactate(p: Patients) -> FloatArray:
    untreated = 0.7 + 0.6 * np.log(p["lactate"] / 2.7) + 0.02 * (p["sofa"] - 7)
    return untreated - 0.4 * _compute_first_effect(p)


def _predict_pressure(p: Patients) -> FloatArray:
    return 74 + 0.4 * (p["mean_bp"] - 68) + 3 * _code_fluids(p, "fluids_0h")


def _predict_balance(p: Patients) -> FloatArray:
    intake = 1.9 + 1.5 * _code_fluids(p, "fluids_0h")
    return intake + 0.08 * (p["sofa"] - 7) + 0.4 * p["kidney_disease"]


def _score_prognosis(p: Patients, log_lactate: FloatArray) -> FloatArray:
    lungs = 0.2 * p["ventilated"] + 0.1 * (p["infection_site"] == "lung")
    untreated = 0.25 - _score_illness(p) - lungs + _PER_LOG_LACTATE * (log_lactate - 0.7)
    return untreated + _compute_first_effect(p)


def _predict_days(p: Patients) -> FloatArray:
    effect = _compute_second_effect(p["mean_bp_24h"], p["fluid_balance_24h"])
    prognosis = _score_prognosis(p, np.log(p["lactate_24h"]))
    return _DAYS * ndtr(prognosis + 2 * _code_fluids(p, "fluids_24h") * effect)


def _predict_optimal_days(p: Patients) -> FloatArray:
    """Expected days if the second decision is optimal, ignoring the rounding of measurements.

    Lactate at 24 hours integrates out exactly; the effect of more fluid is summed over a grid.
    """
    prognosis = _score_prognosis(p, _predict_log_lactate(p))
    effect = _compute_second_effect(_predict_pressure(p), _predict_balance(p))
    effect_sd = np.hypot(_PER_MMHG * _PRESSURE_SD, _PER_LITRE * _BALANCE_SD)
    scale = np.hypot(1, _PER_LOG_LACTATE * _LOG_LACTATE_SD)
    grid = np.linspace(-4, 4, 25)
    shares = [ndtr((prognosis + np.abs(effect + effect_sd * z)) / scale) for z in grid]
    return _DAYS * _predict_survival(p) * np.average(shares, axis=0, weights=np.exp(-(grid**2) / 2))


def _draw_days(mean: FloatArray, rng: RandomState) -> IntArray:
    """Zero for a later death; otherwise a beta-binomial count that keeps the overall mean."""
    share = mean / _DAYS
    survives, if_alive = draw_bernoulli(share**0.25, rng), share**0.75
    return survives * rng.binomial(_DAYS, rng.beta(20 * if_alive, 20 * (1 - if_alive)))
