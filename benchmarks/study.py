"""What the benchmarks share: their options, replication over samples, and Markdown tables."""

import argparse
import warnings
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from dtrstat import DTRResults, DTRWarning, fit_dtr
from dtrstat.datasets import Simulation, setting
from dtrstat.utils.parallel import ParallelRunner

SETTINGS = {f"setting {k}": setting(k) for k in range(1, 6)}


def parse_arguments(description: str | None, samples: int) -> argparse.Namespace:
    """Parse the command line of a simulation study; `samples` is the default sample count."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--samples", type=int, default=samples, help="for each cell of a table")
    parser.add_argument("--seed", type=int, default=100_000, help="that of the first sample")
    parser.add_argument("--jobs", type=int, default=-1, help="as joblib's n_jobs")
    return parser.parse_args()


def fit_simulation(sim: Simulation, data: pd.DataFrame, **overrides: Any) -> DTRResults:
    """Fit the formulas and options of `sim` to `data`, with any `overrides`."""
    return fit_dtr(*sim.formulas, data=data, **sim.options | {"progress": False} | overrides)


def run_replicates(
    trial: Callable[..., dict[str, Any]], run: argparse.Namespace, *arguments: Any
) -> pd.DataFrame:
    """One row of `trial(seed, *arguments)` for each sample."""
    runner = ParallelRunner(run.jobs)
    seeds = range(run.seed, run.seed + run.samples)
    return pd.DataFrame(
        runner.map_items(_run_without_warnings, (trial, arguments), seeds, trial.__name__)
    )


def _run_without_warnings(
    shared: tuple[Callable[..., dict[str, Any]], tuple], seed: int
) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DTRWarning)
        return shared[0](seed, *shared[1])


def time_call(call: Callable[..., Any], *arguments: Any, **overrides: Any) -> float:
    """Return the wall time in seconds of `call(*arguments, **overrides)`."""
    start = perf_counter()
    call(*arguments, **overrides)
    return perf_counter() - start


def is_covered(interval: tuple[float, float], truth: float) -> bool:
    """Return whether `interval` contains `truth`."""
    return interval[0] <= truth <= interval[1]


def compute_geometric_mean(regrets: pd.DataFrame) -> pd.Series:
    """Return the geometric mean of `regrets` + 0.002, so that one near zero does not dominate."""
    return np.exp(np.log(regrets + 0.002).mean())


def print_table(title: str, table: pd.DataFrame, digits: int = 3) -> None:
    """Print `table` in Markdown under `title`, with `digits` decimal places."""

    def format_cell(cell: Any) -> str:
        return f"{cell:,.{digits}f}" if isinstance(cell, float) else str(cell)

    rows = [["", *table.columns], ["---"] * (1 + table.shape[1])]
    rows += [[name, *row] for name, row in zip(table.index, table.to_numpy(object), strict=True)]
    lines = ("| " + " | ".join(map(format_cell, row)) + " |" for row in rows)
    print(f"\n**{title}**\n", *lines, sep="\n", flush=True)
