"""The five two-stage settings of Laha et al., with each first decision's exact consequences."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import RandomState
from scipy.special import expit, ndtr

from dtrstat.datasets.distributions import compute_mean_absolute, draw_bernoulli, draw_normals
from dtrstat.datasets.simulation import Simulation
from dtrstat.datasets.stage import Patients, Stage
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray


def setting(k: int) -> Simulation:
    """Setting 1 (discrete), 2 (curved), 3 (linear), 4 (rough) or 5 (wide).

    Both treatments are -1 or 1 with equal probability.
    """
    if not isinstance(k, int | np.integer) or k not in _STAGE_BUILDERS:
        raise DTRError(f"There is no setting {k!r}. Choose 1, 2, 3, 4 or 5.")
    return _build_setting(int(k))


@cache
def _build_setting(k: int) -> Simulation:
    return Simulation(f"setting {k}", _STAGE_BUILDERS[k]())


def _compute_marker_means(p: Patients) -> tuple[FloatArray, FloatArray]:
    return ndtr(1.25 * p["X1"] * p["A1"]), ndtr(-1.75 * p["X2"] * p["A1"])


def _draw_markers(n: int, p: Patients, rng: RandomState) -> Patients:
    p1, p2 = _compute_marker_means(p)
    return {"Z1": draw_bernoulli(p1, rng), "Z2": draw_bernoulli(p2, rng)}


def _draw_normal_marker(n: int, p: Patients, rng: RandomState) -> Patients:
    return {"Z1": rng.standard_normal(n)}


def _average_over(probability: FloatArray, function: Callable[[int], FloatArray]) -> FloatArray:
    """Return the expectation of `function` at a Bernoulli variable with this `probability`."""
    return probability * function(1) + (1 - probability) * function(0)


def _build_discrete() -> list[Stage]:
    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        x1, x2, x3 = (rng.random_sample((3, n)) < 0.5).astype(np.int64)
        return {"X1": 2 * x1 - 1, "X2": 2 * x2 * x3 - 1, "X3": x3}

    def compute_y1(p: Patients) -> FloatArray:
        return expit(p["A1"] * (p["X3"] - 0.5 * p["X1"]))

    def compute_effect(p: Patients, y1: int | FloatArray, z2: int | FloatArray) -> FloatArray:
        return 0.5 * p["X1"] + p["X2"] - 0.2 * z2 + 0.5 * p["A1"] + y1

    def compute_y2(p: Patients) -> FloatArray:
        return expit(p["A2"] * compute_effect(p, p["Y1"], p["Z2"]))

    def compute_future(p: Patients) -> FloatArray:
        _, probability = _compute_marker_means(p)
        return _average_over(
            compute_y1(p),
            lambda y1: _average_over(
                probability, lambda z2: expit(np.abs(compute_effect(p, y1, z2)))
            ),
        )

    return [
        Stage(
            "A1",
            covariates=draw_baseline,
            outcome="Y1",
            mean=compute_y1,
            noise=draw_bernoulli,
            future=compute_future,
        ),
        Stage("A2", covariates=_draw_markers, outcome="Y2", mean=compute_y2, noise=draw_bernoulli),
    ]


def _build_curved() -> list[Stage]:
    return [
        Stage(
            "A1",
            covariates=lambda n, p, rng: draw_normals(n, 1, rng),
            outcome="Y1",
            mean=lambda p: p["A1"] * (2 * (np.abs(p["X1"]) < 1) - 1),
            future=lambda p: 1.0,
        ),
        Stage(
            "A2",
            covariates=_draw_normal_marker,
            outcome="Y2",
            mean=lambda p: p["A2"] * (2 * (p["Z1"] > p["X1"] ** 2) - 1),
        ),
    ]


def _build_linear() -> list[Stage]:
    def compute_y1(p: Patients) -> FloatArray:
        return 10 + p["A1"] * (1 + 1.5 * p["X3"])

    def compute_y2(p: Patients) -> FloatArray:
        return 10 + 0.5 * p["A2"] * (p["Y1"] + p["A1"] + p["Z1"] - p["Z2"] - 1)

    def compute_future(p: Patients) -> FloatArray:
        p1, p2 = _compute_marker_means(p)
        centre = compute_y1(p) + p["A1"] - 1
        values = {shift: compute_mean_absolute(centre + shift, 1.0) for shift in (-1, 0, 1)}
        return 0.5 * _average_over(p1, lambda z1: _average_over(p2, lambda z2: values[z1 - z2]))

    return [
        Stage(
            "A1",
            covariates=lambda n, p, rng: draw_normals(n, 3, rng),
            outcome="Y1",
            mean=compute_y1,
            future=compute_future,
        ),
        Stage("A2", covariates=_draw_markers, outcome="Y2", mean=compute_y2),
    ]


def _build_nonsmooth_boundary() -> list[Stage]:
    def draw_baseline(n: int, p: Patients, rng: RandomState) -> Patients:
        columns = draw_normals(n, 3, rng)
        return columns | {"X1": 0.1 * columns["X1"]}

    def compute_y1(p: Patients) -> FloatArray:
        return 2 + p["A1"] * (1 + 1.5 * p["X3"] > 0)

    def compute_y2(p: Patients) -> FloatArray:
        return compute_y1(p) + p["Z1"] + 10 * p["A2"] * np.sign(2 * p["X2"] ** 2 - p["X3"] ** 2)

    return [
        Stage("A1", covariates=draw_baseline, outcome="Y1", mean=compute_y1, future=compute_y1),
        Stage("A2", covariates=_draw_normal_marker, outcome="Y2", mean=compute_y2),
    ]


def _build_wide() -> list[Stage]:
    def compute_trend(p: Patients) -> FloatArray:
        return 0.2 * p["X1"] - p["X2"] - p["X3"] + 0.1 * (p["X4"] - p["X5"] + p["X6"])

    def compute_flags(p: Patients) -> FloatArray:
        return np.array([p["X1"] > p["X2"], p["X3"] > p["X6"], np.abs(p["X4"]) < 1], dtype=float)

    def compute_y1(p: Patients) -> FloatArray:
        indicators = [p["X2"] < p["X3"] ** 2, np.abs(p["X4"]) > p["X5"]]
        b1, b2 = np.array(indicators, dtype=float)
        untreated = 3.5 + compute_trend(p) - 20 * b1 - 20 * b2 - b1 * b2
        return untreated + p["A1"] * (10 + b1 - 15 * b2 + 0.1 * b1 * b2)

    def compute_effect(p: Patients, z1: int | FloatArray) -> FloatArray:
        c1, c2, c3 = compute_flags(p)
        return 10 + 2.5 * c1 - 10 * c2 - 5 * c3 + 0.1 * z1 + 0.1 * c1 * c2

    def compute_carryover(
        p: Patients, y1: FloatArray, z1: FloatArray, z2: FloatArray
    ) -> FloatArray:
        return 0.5 * y1 + 0.25 * p["A1"] - z1 - 0.5 * z2

    def compute_y2(p: Patients) -> FloatArray:
        c1, c2, c3 = compute_flags(p)
        carryover = compute_carryover(p, p["Y1"], p["Z1"], p["Z2"])
        untreated = 4 + compute_trend(p) + carryover + c1 - c2 + c3 - c1 * c2
        return untreated + p["A2"] * compute_effect(p, p["Z1"])

    def compute_future(p: Patients) -> FloatArray:
        p1, p2 = _compute_marker_means(p)
        optimal_effect = _average_over(p1, lambda z1: np.abs(compute_effect(p, z1)))
        return compute_carryover(p, compute_y1(p), p1, p2) + optimal_effect

    return [
        Stage(
            "A1",
            covariates=lambda n, p, rng: draw_normals(n, 6, rng, correlation=0.1),
            outcome="Y1",
            mean=compute_y1,
            future=compute_future,
        ),
        Stage("A2", covariates=_draw_markers, outcome="Y2", mean=compute_y2),
    ]


_STAGE_BUILDERS = {
    1: _build_discrete,
    2: _build_curved,
    3: _build_linear,
    4: _build_nonsmooth_boundary,
    5: _build_wide,
}
