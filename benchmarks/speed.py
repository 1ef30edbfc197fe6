"""The whole public call against the training loop of the paper's recipe, on one thread."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.designs import DESIGNS
from benchmarks.recipe import train
from benchmarks.study import fit_simulation, parse_arguments, print_table, time_call
from dtrstat.datasets import Simulation, setting

SIMS = {"setting 5": setting(5), "confounded": DESIGNS["confounded"]}
"""Six and eight baseline covariates, and two more at the second stage."""

CASES: list[tuple[str, int, str, Callable[[Simulation, pd.DataFrame], Any]]] = [
    *(("`fit_dtr`", n, "linear", fit_simulation) for n in (250, 2500, 5000, 200_000)),
    ("with `summary()`", 2500, "linear", lambda sim, data: fit_simulation(sim, data).summary()),
    *(
        (
            f"`{rule}`",
            2500,
            "network",
            lambda sim, data, rule=rule: fit_simulation(sim, data, rule=rule),
        )
        for rule in ("spline", "wavelet", "kernel", "neural", "tree", "auto")
    ),
]


@cache
def time_recipe(label: str, n: int, kind: str, seed: int) -> float:
    """Return the seconds of the `kind` of training loop on `n` patients of the design `label`."""
    return train(SIMS[label], SIMS[label].sample(n, seed), kind, seed).seconds


def main() -> None:
    run, rows = parse_arguments(__doc__, samples=7), {}
    for name, n, kind, call in CASES:
        row = rows[f"{name}, n = {n:,}"] = {"recipe": kind}
        for label, sim in SIMS.items():
            small = sim.sample(500)
            call(sim, small), time_recipe(label, 500, kind, 0)  # Warm-up: imports are not timed.
            times = []
            for seed in range(run.seed, run.seed + (run.samples if n < 100_000 else 1)):
                data = sim.sample(n, seed)
                with threadpool_limits(1):
                    times.append((time_call(call, sim, data), time_recipe(label, n, kind, seed)))
            package_seconds, recipe_seconds = np.median(times, axis=0)
            row |= {
                f"{label}: ms": f"{1000 * package_seconds:,.0f}",
                f"{label}: speed-up": recipe_seconds / package_seconds,
            }
    print_table("Median time, and the recipe's over it", pd.DataFrame(rows).T, 2)


if __name__ == "__main__":
    main()
