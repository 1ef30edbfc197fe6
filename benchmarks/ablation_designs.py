"""Simulated two-stage designs for the ablation, and designs with no effect modifier.

Treatments are -1 or 1, so an arm's advantage is twice the term that multiplies it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState
from scipy.special import expit

from benchmarks.designs import draw_chained_normals, sum_columns
from dtrstat.datasets import Simulation, Stage
from dtrstat.datasets.distributions import compute_mean_absolute, draw_bernoulli, normal_noise
from dtrstat.datasets.stage import Patients
from dtrstat.utils.typing import FloatArray

type Effect = Callable[[Patients], Any]


def build_design(
    name: str,
    effects: tuple[Effect, Effect],
    *,
    column_count: int = 8,
    transform: Callable[[dict[str, FloatArray]], dict[str, FloatArray]] = dict,
    noise: Callable[[FloatArray, RandomState], FloatArray] = normal_noise,
    confounding: float = 0.5,
    delayed_effect: Effect = lambda p: 0.0,
    has_interim_outcome: bool = True,
    options: dict[str, Any] | None = None,
) -> Simulation:
    """Return a confounded design in which `effects[t]` multiplies the treatment of stage t + 1.

    Args:
        column_count: The number of baseline covariates, which `transform` maps from normals.
        confounding: The scale of the propensity's log odds.
        delayed_effect: Multiplies the first treatment in the second outcome.
        has_interim_outcome: False to record the sum of both outcomes at the end.
        options: Further arguments of `fit_dtr`.
    """

    def compute_first_mean(p: Patients) -> FloatArray:
        return sum_columns(p, X1=0.6, X4=-0.4) + 0.3 * np.abs(p["X2"]) + p["A1"] * effects[0](p)

    def compute_second_mean(p: Patients) -> FloatArray:
        mean = (
            sum_columns(p, Z1=0.7, X3=0.4) + p["A1"] * delayed_effect(p) + p["A2"] * effects[1](p)
        )
        return mean if has_interim_outcome else mean + compute_first_mean(p)

    def compute_future(p: Patients) -> FloatArray:
        return p["A1"] * (delayed_effect(p) + (0 if has_interim_outcome else effects[0](p)))

    first_stage = Stage(
        "A1",
        covariates=lambda n, p, rng: transform(draw_chained_normals(n, column_count, rng, 0.35)),
        propensity=lambda p: expit(confounding * sum_columns(p, X1=1, X4=-0.6)),
        outcome="Y1" if has_interim_outcome else None,
        mean=compute_first_mean if has_interim_outcome else None,
        noise=noise,
        future=compute_future,
    )
    second_stage = Stage(
        "A2",
        covariates=lambda n, p, rng: {"Z1": 0.5 * p["X1"] + rng.standard_normal(n)},
        propensity=lambda p: expit(confounding * sum_columns(p, Z1=0.8, A1=0.5)),
        outcome="Y2",
        mean=compute_second_mean,
        noise=noise,
    )
    return Simulation(name, [first_stage, second_stage], options=options)


def _skew_columns(columns: dict[str, FloatArray]) -> dict[str, FloatArray]:
    return columns | {name: np.exp(0.8 * columns[name]) for name in ("X5", "X6", "X7")}


def _dichotomize_columns(columns: dict[str, FloatArray]) -> dict[str, FloatArray]:
    cutoffs = np.linspace(0, 2.3, len(columns) - 4)
    names = list(columns)[4:]
    return columns | {k: 1.0 * (columns[k] > c) for k, c in zip(names, cutoffs, strict=True)}


def _add_student_noise(mean: FloatArray, rng: RandomState) -> FloatArray:
    return mean + rng.standard_t(3, len(mean))


def _add_lognormal_noise(mean: FloatArray, rng: RandomState) -> FloatArray:
    return mean + rng.lognormal(0, 0.9, len(mean)) - np.exp(0.9**2 / 2)


def _build_mediated_design() -> Simulation:
    """The first treatment moves a marker that modifies the second treatment's effect."""

    def compute_marker_mean(p: Patients) -> FloatArray:
        return p["A1"] * (0.3 + 0.5 * p["X2"]) + 0.4 * p["X3"]

    def sample_marker(n: int, p: Patients, rng: RandomState) -> Patients:
        return {"Z1": compute_marker_mean(p) + rng.standard_normal(n)}

    def compute_future(p: Patients) -> FloatArray:
        return 0.3 * compute_marker_mean(p) + 0.6 * compute_mean_absolute(
            compute_marker_mean(p), 1.0
        )

    first_stage = Stage(
        "A1",
        covariates=lambda n, p, rng: draw_chained_normals(n, 6, rng, 0.2),
        propensity=lambda p: expit(0.5 * p["X1"]),
        outcome="Y1",
        mean=lambda p: p["X1"] + p["A1"] * (0.2 * p["X5"] - 0.1),
        future=compute_future,
    )
    second_stage = Stage(
        "A2",
        covariates=sample_marker,
        propensity=lambda p: expit(0.6 * p["Z1"]),
        outcome="Y2",
        mean=lambda p: sum_columns(p, Z1=0.3, X4=0.6) + 0.6 * p["A2"] * p["Z1"],
    )
    return Simulation("mediated", [first_stage, second_stage])


def _build_primed_design() -> Simulation:
    """The first treatment has a cost, and enables a second effect that the outcome model omits."""

    def compute_effect(p: Patients) -> FloatArray:
        return (p["A1"] > 0) * p["X4"]

    first_stage = Stage(
        "A1",
        covariates=lambda n, p, rng: draw_chained_normals(n, 6, rng, 0.2),
        outcome="Y1",
        mean=lambda p: p["X1"] + p["A1"] * (0.3 * p["X2"] - 0.3),
        future=lambda p: np.abs(compute_effect(p)),
    )
    second_stage = Stage("A2", outcome="Y2", mean=lambda p: p["X3"] + p["A2"] * compute_effect(p))
    options = {"outcome_model": {2: "~ X3"}}
    return Simulation("primed, wrong outcome model", [first_stage, second_stage], options=options)


def _build_rare_event_design() -> Simulation:
    """An event in about one patient in eight, whose risk no treatment changes."""
    first_stage = Stage(
        "A1",
        covariates=lambda n, p, rng: _dichotomize_columns(draw_chained_normals(n, 10, rng, 0.3)),
        propensity=lambda p: expit(0.5 * p["X1"]),
        future=lambda p: 0.0,
    )
    second_stage = Stage(
        "A2",
        covariates=lambda n, p, rng: {"Z1": 0.5 * p["X1"] + rng.standard_normal(n)},
        propensity=lambda p: expit(0.5 * p["Z1"] - 0.5),
        outcome="died",
        mean=lambda p: expit(sum_columns(p, X1=0.5, Z1=0.5) - 2.3),
        noise=draw_bernoulli,
    )
    return Simulation("rare event", [first_stage, second_stage], maximize=False)


_SPARSE_EFFECTS: tuple[Effect, Effect] = (
    lambda p: sum_columns(p, X2=0.4, X3=-0.25) + 0.1,
    lambda p: sum_columns(p, Z1=0.3, X4=0.3) - 0.1,
)
_ZERO_EFFECTS: tuple[Effect, Effect] = (lambda p: 0.0, lambda p: 0.0)

ABLATION_DESIGNS = {
    design.name: design
    for design in (
        build_design("wide", _SPARSE_EFFECTS, column_count=150),
        build_design(
            "dense",
            (
                lambda p: 0.13 * sum((-1) ** (j // 3) * p[f"X{j}"] for j in range(1, 9)),
                lambda p: sum_columns(p, Z1=0.2, X2=0.15, X5=-0.15, X6=-0.1, X8=0.1) + 0.1,
            ),
            has_interim_outcome=False,
        ),
        build_design("heavy tails", _SPARSE_EFFECTS, noise=_add_student_noise),
        build_design(
            "skewed",
            (lambda p: 0.5 * np.log(p["X5"]) + 0.15, lambda p: 0.6 * np.tanh(p["X6"] - p["X7"])),
            transform=_skew_columns,
            noise=_add_lognormal_noise,
        ),
        build_design(
            "thresholds",
            (
                lambda p: 0.9 * (p["X2"] > 0.6) - 0.2,
                lambda p: 0.8 * ((p["Z1"] > 0) & (p["X5"] < 0.5)) - 0.25,
            ),
        ),
        build_design(
            "curved",
            (
                lambda p: 0.45 - 0.4 * p["X3"] ** 2,
                lambda p: 0.4 * np.exp(0.7 * p["Z1"]) - 0.5 + 0.2 * p["X2"],
            ),
        ),
        build_design(
            "flags",
            (
                lambda p: sum_columns(p, X5=0.6, X8=-0.5, X2=0.2) - 0.2,
                lambda p: sum_columns(p, X6=-0.7, Z1=0.2) + 0.25,
            ),
            column_count=20,
            transform=_dichotomize_columns,
        ),
        build_design(
            "delayed, poor overlap",
            (lambda p: 0.25 * p["X2"] - 0.1, _SPARSE_EFFECTS[1]),
            confounding=1.3,
            delayed_effect=lambda p: 0.35 * p["X6"] + 0.15,
        ),
        build_design("one null stage", (lambda p: 0.15, _SPARSE_EFFECTS[1])),
        _build_mediated_design(),
        _build_primed_design(),
        build_design(
            "delayed, wrong outcome model",
            (lambda p: 0.25 * p["X2"], _SPARSE_EFFECTS[1]),
            delayed_effect=lambda p: 0.5 * p["X6"],
            options={"outcome_model": {2: "~ Z1 + X3 + X4"}},
        ),
    )
}

NULL_DESIGNS = {
    design.name: design
    for design in (
        build_design("constant effects", (lambda p: 0.1, lambda p: -0.05)),
        build_design("60 covariates", _ZERO_EFFECTS, column_count=60),
        build_design("skewed", _ZERO_EFFECTS, transform=_skew_columns, noise=_add_lognormal_noise),
        build_design("poor overlap", _ZERO_EFFECTS, confounding=1.3, has_interim_outcome=False),
        _build_rare_event_design(),
    )
}
"""The designs in which no covariate modifies the effect of either treatment."""
