"""Survival outcomes: coverage, double robustness, regret against DWSurv, and cost."""

import argparse
from functools import cache
from time import process_time

import numpy as np
import pandas as pd

from benchmarks.study import (
    fit_simulation,
    is_covered,
    parse_arguments,
    print_table,
    run_replicates,
)
from dtrstat import fit_dtr
from dtrstat.datasets.survival import SurvivalSimulation, draw_log_normal, draw_with_cure

DESIGNS = {
    "log-normal": SurvivalSimulation(draw_log_normal, None, 0.5, 0.015, 0),
    "Weibull": SurvivalSimulation(decision_month=6, confounding=0.5, censoring_rate=0.02),
    "tied": SurvivalSimulation(censoring_rate=0.03, horizon=24, estimand="survival", resolution=3),
    "cure": SurvivalSimulation(draw_with_cure, 6, 0.5, 0.025, 0.5),
}
"""DWSurv's model of the treatment effects is right in the log-normal and tied designs."""
MODELS = {
    "censoring model wrong": {"censoring_model": "~ 1"},
    "outcome model wrong": {"outcome_model": "~ 1"},
    "both wrong": {"censoring_model": "~ 1", "outcome_model": "~ 1"},
}
STATIC_REGIME = (1, 0)
REGRET_ROW_COUNT = 20_000


@cache
def compute_truth(design: str, regime: str | tuple[int, int], n: int = 2_000_000) -> float:
    """Return the true value of `regime` in `design`, from `n` patients."""
    return DESIGNS[design].true_value(regime, n)


def measure_fit(seed: int, design: str, n: int) -> dict[str, float]:
    """Return the errors, coverage and regrets of one sample of `n` patients from `design`."""
    simulation = DESIGNS[design]
    data = simulation.sample(n, seed)
    fit = fit_simulation(simulation, data, n_boot=0)
    dwsurv = fit_simulation(simulation, data, n_boot=0, method="dwsurv")
    optimum = compute_truth(design, "optimal", REGRET_ROW_COUNT)
    regrets = [optimum - simulation.true_value(f, REGRET_ROW_COUNT) for f in (fit, dwsurv)]
    learned, static = compute_truth(design, "optimal") - regrets[0], fit.value_of(STATIC_REGIME)
    truth = compute_truth(design, STATIC_REGIME)
    return {
        "censored": ((data["died"] == 0) & (data["months"] < simulation.horizon)).mean(),
        "learned: covered": is_covered(fit.value.conf_int(), learned),
        "learned: bias / se": (fit.value.estimate - learned) / fit.value.se,
        "static: covered": is_covered(static.conf_int(), truth),
        "static: bias / se": (static.estimate - truth) / static.se,
        "regret": regrets[0],
        "DWSurv's regret": regrets[1],
    }


def measure_bias(seed: int, design: str) -> dict[str, float]:
    """Return the error of a static regime's value in 50,000 patients, under each of `MODELS`.

    Errors are in units of the standard error that 2,500 patients would give.
    """
    simulation, errors = DESIGNS[design], {}
    data = simulation.sample(50_000, seed)
    for name, options in MODELS.items():
        fit = fit_simulation(simulation, data, n_boot=0, n_folds=2, method="qlearning", **options)
        value = fit.value_of(STATIC_REGIME)
        errors[name] = (value.estimate - compute_truth(design, STATIC_REGIME)) / value.se / 20**0.5
    return errors


def measure_cost(n: int) -> dict[str, float]:
    """Return the CPU seconds of a survival fit and of a plain one, on `n` patients."""
    simulation = SurvivalSimulation()
    data, (first, second) = simulation.sample(n), simulation.formulas
    plain = data.assign(Y=data["months"].clip(upper=36), decided=data["A2"].notna())
    calls = {
        "survival": lambda: fit_simulation(simulation, data),
        "plain": lambda: fit_dtr(
            first, "Y ~" + second.partition("~")[2], data=plain, eligible={2: "decided"}
        ),
    }
    seconds = {}
    for name, call in calls.items():
        timings = []
        for _ in range(3):
            start, fit, middle = process_time(), call(), process_time()
            _ = fit.value
            timings.append((middle - start, process_time() - start))
        seconds[f"{name} fit"], seconds[f"{name} fit and value"] = np.min(timings, axis=0)
    return seconds


def main() -> None:
    """Print the tables."""
    run = parse_arguments(__doc__, 200)
    for n in (500, 2_500):
        rows = {name: run_replicates(measure_fit, run, name, n).mean() for name in DESIGNS}
        print_table(f"n = {n:,}", pd.DataFrame(rows).T)
    few = argparse.Namespace(**vars(run) | {"samples": 4})
    rows = {name: run_replicates(measure_bias, few, name).mean() for name in DESIGNS}
    print_table("Bias over the standard error at n = 2,500", pd.DataFrame(rows).T, 2)
    costs = {f"{n:,}": measure_cost(n) for n in (500, 2_500, 25_000, 250_000)}
    print_table("CPU seconds", pd.DataFrame(costs).T)


if __name__ == "__main__":
    main()
