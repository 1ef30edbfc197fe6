"""Mean regret on the papers' settings and on designs like health records, and l1 selection."""

import argparse
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import designs, held_out_designs, record_designs
from benchmarks.causal_forest import has_grf, measure_causal_forest
from benchmarks.study import (
    SETTINGS,
    compute_geometric_mean,
    fit_simulation,
    parse_arguments,
    print_table,
    run_replicates,
)
from dtrstat import DTRError
from dtrstat.datasets import Simulation

SIZES = (250, 2500)
CALLS: dict[str, dict[str, Any]] = {
    "default": {},
    "auto": {"rule": "auto"},
    "lasso Q-learning": {"method": "qlearning"},
    "dWOLS": {"method": "dwols", "penalty": None},
    "dWOLS with l1": {"method": "dwols"},
}
FOREST_SAMPLES, FOREST_SCORING_PATIENTS = {250: 5, 2500: 3}, 5000
"""grf takes seconds to fit and to predict, so it gets fewer samples and scoring patients."""
CLASSES = {name: {"rule": name} for name in ("spline", "wavelet", "kernel", "neural", "tree")}


def measure_regrets(seed: int, sim: Simulation, n: int, calls: dict[str, Any]) -> dict[str, Any]:
    """All calls see the same sample. One that refuses it as too small gets NaN."""
    data, row = sim.sample(n, seed), {}
    for name, overrides in calls.items():
        try:
            row[name] = sim.regret(fit_simulation(sim, data, **overrides))
        except DTRError:
            row[name] = np.nan
    return row


def measure_selection(seed: int) -> dict[str, Any]:
    """The true and the false modifiers kept, of 4 and 26 or more a stage."""
    sim, truth = designs.DESIGNS["four_of_thirty"], designs.MODIFIERS["four_of_thirty"]
    selected = fit_simulation(sim, sim.sample(2500, seed)).selected
    return {f"stage {t}, true": len(truth[t] & set(selected[t])) for t in truth} | {
        f"stage {t}, false": len(set(selected[t]) - truth[t]) for t in truth
    }


def measure_against_forest(seed: int, sim: Simulation, n: int) -> dict[str, Any]:
    """Return the regret and the CPU seconds of `rule="auto"` and of grf, on the same patients."""
    data, start = sim.sample(n, seed), process_time()
    result = fit_simulation(sim, data, rule="auto")
    seconds = process_time() - start
    forest_regret, forest_seconds = measure_causal_forest(sim, data, FOREST_SCORING_PATIENTS)
    regrets = {"auto": sim.regret(result, FOREST_SCORING_PATIENTS), "grf": forest_regret}
    return regrets | {"auto, seconds": seconds, "grf, seconds": forest_seconds}


def compare_with_forest(run: argparse.Namespace) -> None:
    """Print the tables against grf, with at most the samples of `run`; skip them without grf."""
    if not has_grf():
        print("\nThe causal forest is skipped: no Rscript with the grf package is on the PATH.")
        return
    for sims in (SETTINGS, held_out_designs.HELD_OUT):
        for n, limit in FOREST_SAMPLES.items():
            subset = argparse.Namespace(**vars(run) | {"samples": min(run.samples, limit)})
            means = {
                name: run_replicates(measure_against_forest, subset, sim, n).mean()
                for name, sim in sims.items()
            }
            table = pd.DataFrame(means).T
            table.loc["geometric mean"] = compute_geometric_mean(table)
            print_table(f"Against grf, n = {n:,}, {subset.samples} samples", table)


def main() -> None:
    run = parse_arguments(__doc__, samples=50)
    linear = {"setting 3", *designs.LINEAR, *record_designs.LINEAR, *held_out_designs.LINEAR}
    groups = {
        "The papers' settings": SETTINGS,
        "Designs used in development": designs.DESIGNS,
        "More designs used in development": record_designs.RECORD_DESIGNS,
        "Designs kept aside": held_out_designs.HELD_OUT,
    }
    for title, sims in groups.items():
        for n in SIZES:
            means = {
                name: run_replicates(measure_regrets, run, s, n, CALLS).mean()
                for name, s in sims.items()
            }
            table = pd.DataFrame(means).T
            table.loc["geometric mean"] = compute_geometric_mean(table)
            table["default / better rival"] = table["default"] / table.iloc[:, 2:4].min(axis=1)
            table["auto / default"] = table["auto"] / table["default"]
            table.index = [name + " (linear)" * (name in linear) for name in table.index]
            print_table(f"{title}, n = {n:,}, {run.samples} samples", table)
    compare_with_forest(run)
    means = {
        name: run_replicates(measure_regrets, run, s, 2500, CLASSES).mean()
        for name, s in SETTINGS.items()
    }
    print_table(f"Rule classes, n = 2,500, {run.samples} samples", pd.DataFrame(means).T)
    selected = run_replicates(measure_selection, run).mean().to_frame("terms kept").T
    print_table(
        f"Four modifiers among 30 covariates, n = 2,500, {run.samples} samples", selected, 2
    )


if __name__ == "__main__":
    main()
