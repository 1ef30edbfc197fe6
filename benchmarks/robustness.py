"""Bias and coverage of the value under wrong models, dropout, clusters and three arms."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.study import (
    fit_simulation,
    is_covered,
    parse_arguments,
    print_table,
    run_replicates,
)
from dtrstat.datasets import Simulation, Stage, three_arms
from dtrstat.datasets.distributions import draw_normals

N = 2000
CONFOUNDED = Simulation(
    "confounded",
    [
        Stage(
            "A1",
            covariates=lambda n, p, rng: draw_normals(n, 3, rng),
            propensity=lambda p: expit(0.7 * p["X1"]),
            outcome="Y1",
            mean=lambda p: p["X1"] + p["A1"] * (0.3 + 0.5 * p["X2"]),
            future=lambda p: 0.0,
        ),
        Stage(
            "A2",
            covariates=lambda n, p, rng: {"Z1": 0.6 * p["X1"] + 0.8 * rng.standard_normal(n)},
            propensity=lambda p: expit(0.7 * p["Z1"]),
            outcome="Y2",
            mean=lambda p: p["Z1"] + p["X1"] + p["A2"] * (0.3 - 0.5 * p["X2"]),
        ),
    ],
)

Transform = Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame]


def add_informative_dropout(data: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """A quarter are lost before stage 2, mostly those with low outcomes."""
    data["lost"] = rng.random(len(data)) < expit(-1.3 - 0.4 * data["Y1"] - 0.5 * data["X1"])
    data.loc[data["lost"], ["Z1", "A2", "Y2"]] = np.nan
    return data


def make_cluster_transform(count: int) -> Transform:
    """Sites of unequal size, which differ in their outcomes and in the first treatment's effect."""

    def add_clusters(data: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        site = rng.choice(count, len(data), p=rng.dirichlet(np.full(count, 4)))
        level, effect = rng.normal(0, [[0.7], [0.3]], (2, count))[:, site]
        return data.assign(site=site, Y2=data["Y2"] + level + effect * data["A1"])

    return add_clusters


CASES: dict[str, tuple[Simulation, Transform | None, dict[str, Any]]] = {
    "both models right": (CONFOUNDED, None, {}),
    "propensity model wrong": (CONFOUNDED, None, {"propensity": "~ X3"}),
    "outcome model wrong": (CONFOUNDED, None, {"outcome_model": "~ X3"}),
    "both wrong": (CONFOUNDED, None, {"propensity": "~ X3", "outcome_model": "~ X3"}),
    "informative dropout": (CONFOUNDED, add_informative_dropout, {"dropout": {2: "lost"}}),
    "20 clusters": (CONFOUNDED, make_cluster_transform(20), {"cluster": "site"}),
    "60 clusters": (CONFOUNDED, make_cluster_transform(60), {"cluster": "site"}),
    "60 clusters, not declared": (CONFOUNDED, make_cluster_transform(60), {}),
    "three arms": (three_arms(), None, {}),
}


def measure_case(seed: int, case: str) -> dict[str, Any]:
    """The held-out value against the true value of the fitted regime."""
    sim, transform, overrides = CASES[case]
    data = sim.sample(N, seed)
    result = fit_simulation(
        sim, transform(data, np.random.default_rng(seed)) if transform else data, **overrides
    )
    truth = sim.value(result)
    return {
        "bias": result.value.estimate - truth,
        "standard error": result.value.se,
        "covered": is_covered(result.value.conf_int(), truth),
        "regret": sim.optimal_value - truth,
    }


def main() -> None:
    run = parse_arguments(__doc__, samples=300)
    table = pd.DataFrame({case: run_replicates(measure_case, run, case).mean() for case in CASES}).T
    print_table(f"Value of the learned regime, n = {N:,}, {run.samples} samples", table)


if __name__ == "__main__":
    main()
