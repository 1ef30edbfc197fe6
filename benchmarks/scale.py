"""Every call at the usual size and at ten times the rows, covariates and stages; memory; jobs."""

import resource
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.study import print_table, time_call
from dtrstat import DTRResults, DTRWarning, fit_dtr, load

SIZES = {
    "usual": (2500, 10, 2),
    "25,000 rows": (25_000, 10, 2),
    "100 covariates": (2500, 100, 2),
    "500 covariates": (2500, 500, 2),
    "20 stages": (2500, 10, 20),
}
METHODS = ("entropy", "qlearning", "dwols", "gest", "bowl", "sowl")
RULES = ("spline", "wavelet", "kernel", "neural", "tree", "auto")
FIRST_FIT = """
from dtrstat import datasets, fit_dtr
simulation = datasets.setting(5)
fit_dtr(*simulation.formulas, data=simulation.sample(2500))
"""


def simulate_cohort(n: int, p: int, stages: int) -> tuple[list[str], pd.DataFrame]:
    """Simulated patients whose best treatment at each stage is slightly curved in two columns."""
    rng = np.random.default_rng(0)
    data = {f"x{j}": rng.standard_normal(n) for j in range(p)}
    history = " + ".join(data)
    for t in range(1, stages + 1):
        first, second = data[f"x{t % p}"], data[f"x{(t + 3) % p}"]
        data[f"A{t}"] = arm = rng.binomial(1, expit(0.5 * first))
        data[f"Y{t}"] = first + arm * (second + 0.5 * np.abs(first) - 0.4) + rng.standard_normal(n)
    return [f"Y{t} ~ {history} + A{t}" for t in range(1, stages + 1)], pd.DataFrame(data)


def fit_cohort(formulas: list[str], data: pd.DataFrame, **overrides: Any) -> DTRResults:
    """The call, without a progress bar."""
    return fit_dtr(*formulas, data=data, progress=False, **overrides)


def time_calls(n: int, p: int, stages: int) -> dict[str, float]:
    """The seconds that each call takes."""
    formulas, data = simulate_cohort(n, p, stages)
    fit, times = fit_cohort(formulas, data), {"`fit_dtr`": time_call(fit_cohort, formulas, data)}
    times["`value`"] = time_call(lambda: fit.value)
    times["`summary()`"] = time_call(fit_cohort(formulas, data).summary)
    times["`diagnostics()`"] = time_call(fit.diagnostics)
    times["`predict`, one row"] = time_call(fit.predict, data.head(1), 1)
    with tempfile.TemporaryDirectory() as directory:
        times["`save`, regime alone"] = time_call(fit.save, Path(directory, "a"), estimates=False)
        times["`load`"] = time_call(load, Path(directory, "a"))
    for method in METHODS:
        times[f"`{method}`"] = time_call(fit_cohort, formulas, data, method=method)
    for rule in RULES:
        times[f"`{rule}`"] = time_call(fit_cohort, formulas, data, rule=rule)
    return times


def time_million_rows(rule: str) -> dict[str, float]:
    """Run in a process of its own, so that the peak is this fit's; Linux counts it in KiB."""
    formulas, data = simulate_cohort(1_000_000, 20, 2)
    fit_cohort(formulas, data.head(500), rule=rule)
    start, fit = perf_counter(), fit_cohort(formulas, data, rule=rule)
    return {
        "`fit_dtr`, seconds": perf_counter() - start,
        "peak memory with the table, GB": resource.getrusage(0).ru_maxrss * 1024 / 1e9,
        "`predict`, seconds": time_call(fit.predict, data, 2),
    }


def time_bootstrap(n: int, jobs: int) -> float:
    """The time of 500 refits."""
    return time_call(fit_cohort(*simulate_cohort(n, 10, 2), n_jobs=jobs).conf_int)


def time_parallel_bootstraps(n: int, pool: ProcessPoolExecutor) -> dict[str, Any]:
    """Medians of 5 runs. The machine's own limit is what two separate bootstraps at once get."""
    runs = []
    for _ in range(5):
        separate = list(pool.map(time_bootstrap, [n, n], [1, 1]))
        alone, shared = time_bootstrap(n, 1), time_bootstrap(n, 2)
        runs.append((alone, shared, alone / shared, 2 * alone / max(separate)))
    names = "one job", "two jobs", "speed-up", "the machine's limit"
    return dict(zip(names, np.median(runs, axis=0), strict=True))


def main() -> None:
    warnings.simplefilter("ignore", DTRWarning)  # Nobody follows a regime through 20 stages.
    rules = "linear", "spline", "kernel", "auto"
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        million = dict(zip(rules, pool.map(time_million_rows, rules), strict=True))
    print_table("A million rows and 20 covariates", pd.DataFrame(million), 2)
    command = [sys.executable, "-c", FIRST_FIT]
    seconds = min(time_call(subprocess.check_call, command) for _ in range(3))
    print(f"\nThe import and a first small fit take {seconds:.2f} seconds.")
    time_calls(500, 10, 2)  # Warm-up, so that imports are not timed.
    print_table("Seconds", pd.DataFrame({name: time_calls(*size) for name, size in SIZES.items()}))
    formulas, data = simulate_cohort(*SIZES["usual"])
    overrides = {m: {"method": m} for m in METHODS} | {r: {"rule": r} for r in RULES}
    times = {
        k: time_call(fit_cohort(formulas, data, **override).summary)
        for k, override in overrides.items()
    }
    print_table("`summary()` at the usual size", pd.Series(times).to_frame("seconds").T, 1)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        table = pd.DataFrame(
            {f"n = {n:,}": time_parallel_bootstraps(n, pool) for n in (2500, 25_000)}
        ).T
    print_table("Bootstrap, in seconds, once the workers have started", table, 2)


if __name__ == "__main__":
    main()
