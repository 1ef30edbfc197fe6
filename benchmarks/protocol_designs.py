"""Simulated two-stage designs in which a clinical protocol confounds treatment and outcome.

At each stage a protocol maps the current vital signs to a risk in [0, 1]. The risk raises the
probability of treatment and worsens the outcome. Every confounder is in the formulas.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import RandomState
from scipy.special import expit

from dtrstat.datasets import Simulation, Stage

type Columns = dict[str, Any]
type ColumnFunction = Callable[[Columns], Any]

VITAL_SIGNS = ("pulse", "pressure", "breathing", "lactate", "temperature", "creatinine")
HOSPITALS = np.array(list("ABCDEF"))


@dataclass(frozen=True)
class ProtocolDesign:
    """A `simulation`, whether treatment has an effect, and the probability of dropout."""

    simulation: Simulation
    has_effect: bool
    dropout_probability: ColumnFunction | None = None

    def draw_sample(self, row_count: int, seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Return `row_count` records and the further options that `fit_dtr` needs for them."""
        data = self.simulation.sample(row_count, seed)
        if self.dropout_probability is None:
            return data, {}
        probability = self.dropout_probability(select_stage(data, 1))
        is_lost = np.random.default_rng(seed).random(row_count) < probability
        data.loc[is_lost, data.columns[data.columns.get_loc("Y1") + 1 :]] = np.nan
        return data.assign(lost=is_lost), {"dropout": {2: "lost"}}


def select_stage(patients: Any, stage: int) -> Columns:
    """Return the columns of `patients`, with the vital signs of `stage` under their plain names."""
    return {**patients, **{name: patients[f"{name}{stage}"] for name in VITAL_SIGNS}}


def draw_covariates(
    row_count: int, patients: Any, rng: RandomState, *, stage: int, has_hospital: bool
) -> Columns:
    """Draw correlated vital signs for `stage`, rounded as charted and related to the last."""
    z = 0.45 * rng.standard_normal(row_count) + 0.89 * rng.standard_normal((6, row_count))
    if stage == 2:
        z = 0.8 * z + 0.6 * np.array(standardize_vital_signs(select_stage(patients, 1)))
    values = (
        np.round(92 + 16 * z[0].clip(-4, 4)),
        np.round(112 - 18 * z[1].clip(-4, 4)),
        np.round(20 + 4 * z[2].clip(-4, 4)),
        np.round(1.8 * np.exp(0.5 * z[3]), 2),
        37.3 + 0.9 * z[4],
        90 * np.exp(0.4 * z[5]),
    )
    columns = {f"{name}{stage}": value for name, value in zip(VITAL_SIGNS, values, strict=True)}
    if stage == 1:
        columns["age"] = np.round(rng.uniform(35, 90, row_count))
        if has_hospital:
            columns["hospital"] = rng.choice(HOSPITALS, row_count)
    return columns


def standardize_vital_signs(v: Columns) -> list[Any]:
    """Return the standard normal scores of the vital signs in `v`; higher is more abnormal."""
    return [
        (v["pulse"] - 92) / 16,
        (112 - v["pressure"]) / 18,
        (v["breathing"] - 20) / 4,
        np.log(v["lactate"] / 1.8) / 0.5,
        (v["temperature"] - 37.3) / 0.9,
        np.log(v["creatinine"] / 90) / 0.4,
    ]


def build_design(
    name: str,
    risk: ColumnFunction,
    *,
    propensity: ColumnFunction | None = None,
    mean: ColumnFunction | None = None,
    effect: ColumnFunction | None = None,
    dropout_probability: ColumnFunction | None = None,
    has_hospital: bool = False,
    maximize: bool = True,
    **stage_options: Any,
) -> ProtocolDesign:
    """Build a design whose two stages follow the same protocol.

    Args:
        name: The label in tables.
        risk: The protocol. The other functions read its result as the column "risk".
        propensity: The probability of treatment; by default 0.15 + 0.7 risk.
        mean: The mean outcome without treatment; by default -1.5 risk plus linear terms.
        effect: What the column "arm" adds to the mean; by default nothing.
        dropout_probability: The probability of loss before stage 2, from stage 1's columns.
        has_hospital: Whether the baseline includes a hospital.
        maximize: False if a lower outcome is better.
        stage_options: Further arguments of `Stage`.
    """

    def read_columns(patients: Any, stage: int) -> Columns:
        columns = select_stage(patients, stage)
        return columns | {"risk": 1.0 * risk(columns), "arm": patients.get(f"A{stage}")}

    def compute_propensity(patients: Any, stage: int) -> Any:
        v = read_columns(patients, stage)
        return propensity(v) if propensity else 0.15 + 0.7 * v["risk"]

    def compute_mean(patients: Any, stage: int) -> Any:
        v = read_columns(patients, stage)
        untreated = mean(v) if mean else compute_linear_prognosis(v) - 1.5 * v["risk"]
        return untreated + (effect(v) if effect else 0)

    stages = [
        Stage(
            f"A{stage}",
            covariates=partial(draw_covariates, stage=stage, has_hospital=has_hospital),
            propensity=partial(compute_propensity, stage=stage),
            outcome=f"Y{stage}",
            mean=partial(compute_mean, stage=stage),
            future=lambda patients: 0.0,
            **{"arms": (0, 1)} | stage_options,
        )
        for stage in (1, 2)
    ]
    simulation = Simulation(name, stages, maximize=maximize)
    return ProtocolDesign(simulation, effect is not None, dropout_probability)


def compute_linear_prognosis(v: Columns) -> Any:
    """Return the part of the mean outcome that is linear in the columns `v`."""
    return -0.025 * (v["age"] - 62) + 0.012 * (v["pressure"] - 112) - 0.005 * (v["creatinine"] - 90)


def count_criteria(v: Columns) -> Any:
    """Count how many of three vital signs in `v` are past their thresholds."""
    return 1 * (v["pulse"] > 98) + (v["pressure"] < 104) + (v["lactate"] > 2)


def compute_severity_score(v: Columns) -> Any:
    """Return a score of 0 to 8 points from five vital signs in `v`."""
    graded = np.digitize(v["pulse"], [90.5, 110.5]) + np.digitize(v["breathing"], [20.5, 24.5])
    pressure = np.digitize(v["pressure"], [110.5, 90.5])
    return graded + pressure + (v["temperature"] > 38) + (v["creatinine"] > 110)


def look_up_hospital(v: Columns, values: list[float]) -> Any:
    """Return the element of `values` that belongs to each patient's hospital in `v`."""
    return np.array(values)[HOSPITALS.searchsorted(np.asarray(v["hospital"], str))]


def index_designs(*designs: ProtocolDesign) -> dict[str, ProtocolDesign]:
    """Return `designs` by name."""
    return {design.simulation.name: design for design in designs}


DEVELOPMENT_DESIGNS = index_designs(
    build_design("two of three", lambda v: count_criteria(v) >= 2),
    build_design(
        "AND rule",
        lambda v: (v["pressure"] < 110) & (v["lactate"] > 1.7),
        propensity=lambda v: expit(-1.3 + 2.6 * v["risk"] + 0.02 * (v["age"] - 62)),
        effect=lambda v: v["arm"] * (0.1 + 0.02 * (v["pulse"] - 92)),
    ),
    build_design(
        "OR of ANDs",
        lambda v: (
            ((v["pulse"] > 95) & (v["temperature"] > 37.6))
            | ((v["pressure"] < 105) & (v["creatinine"] > 95))
        ),
    ),
    build_design("ratio", lambda v: v["pulse"] / v["pressure"] > 0.9),
    build_design(
        "severity score",
        lambda v: compute_severity_score(v) >= 4,
        effect=lambda v: v["arm"] * (0.8 * v["risk"] - 0.3),
    ),
    build_design(
        "graded score",
        lambda v: compute_severity_score(v) >= 4,
        mean=lambda v: compute_linear_prognosis(v) - 0.5 * compute_severity_score(v),
    ),
    build_design(
        "U-shaped, counts",
        lambda v: (v["temperature"] < 36.4) | (v["temperature"] > 38.1),
        mean=lambda v: np.exp(0.2 + 0.9 * v["risk"] - 0.4 * compute_linear_prognosis(v)),
        noise=lambda mean, rng: rng.poisson(mean),
        maximize=False,
    ),
    build_design(
        "hospital habits",
        lambda v: v["lactate"] > 2,
        propensity=lambda v: expit(
            look_up_hospital(v, [-1.5, -1, -0.5, -1.5, 0, -1])
            + look_up_hospital(v, [3, 2.5, 0, 3, 0, 1.5]) * v["risk"]
        ),
        mean=lambda v: (
            compute_linear_prognosis(v)
            + look_up_hospital(v, [0.3, 0, -0.3, 0.2, 0, -0.2])
            - look_up_hospital(v, [2, 1.5, 0.7, 2, 0.7, 1]) * v["risk"]
        ),
        effect=lambda v: v["arm"] * 0.015 * (62 - v["age"]),
        has_hospital=True,
    ),
    build_design(
        "dropout by protocol",
        lambda v: (v["breathing"] > 23) | (v["creatinine"] > 130),
        mean=lambda v: -1.2 * v["risk"] - 1.5 * ((v["age"] > 65) & (v["pulse1"] > 90)),
        dropout_probability=lambda v: 0.08 + 0.5 * ((v["age"] > 65) & (v["pulse"] > 90)),
    ),
    build_design(
        "three-arm escalation",
        lambda v: 0.5 * (v["pressure"] < 115) * (1 + (v["lactate"] > 2.2)),
        propensity=lambda v: 0.15 + 0.55 * np.eye(3)[np.asarray(2 * v["risk"], int)],
        mean=lambda v: compute_linear_prognosis(v) - 2 * v["risk"],
        effect=lambda v: v["arm"] * 0.015 * (v["pulse"] - 95),
        arms=(0, 1, 2),
    ),
    build_design(
        "ratio OR threshold, events",
        lambda v: (v["breathing"] / v["pressure"] > 0.22) | (v["lactate"] > 3),
        mean=lambda v: expit(-1.8 + 2 * v["risk"] - compute_linear_prognosis(v)),
        noise=lambda mean, rng: rng.binomial(1, mean),
        maximize=False,
    ),
    build_design(
        "product with age limit",
        lambda v: (v["lactate"] * v["creatinine"] > 170) & (v["age"] < 78),
        propensity=lambda v: 0.2 + 0.55 * v["risk"],
        noise=lambda mean, rng: mean + 0.8 * rng.standard_t(5, len(mean)),
    ),
    build_design(
        "ratio AND either sign",
        lambda v: (
            (v["creatinine"] / v["pressure"] > 0.7) & ((v["pulse"] > 100) | (v["breathing"] > 22))
        ),
        effect=lambda v: v["arm"] * 0.3 * (v["temperature"] - 37.3),
    ),
)
"""The designs on which the nuisance models were developed."""

HELD_OUT_DESIGNS = index_designs(
    build_design(
        "weighted score with ratio",
        lambda v: (
            2 * (v["pulse"] / v["pressure"] > 0.9) + (v["lactate"] > 2) + (v["age"] > 65) >= 2
        ),
        propensity=lambda v: 0.2 + 0.6 * v["risk"],
    ),
    build_design(
        "two of four, events",
        lambda v: (
            1 * (np.abs(v["temperature"] - 37.2) > 1)
            + (v["pulse"] > 100)
            + (v["breathing"] > 22)
            + (v["age"] > 70)
            >= 2
        ),
        propensity=lambda v: 0.25 + 0.5 * v["risk"],
        mean=lambda v: expit(-1.5 + 1.8 * v["risk"] - compute_linear_prognosis(v)),
        noise=lambda mean, rng: rng.binomial(1, mean),
        maximize=False,
    ),
    build_design(
        "threshold by age group",
        lambda v: v["pressure"] < np.where(v["age"] > 65, 120, 98),
        dropout_probability=lambda v: 0.05 + 0.35 * (v["pulse"] / v["pressure"] > 1),
    ),
)
"""Designs on which nothing was tuned."""
