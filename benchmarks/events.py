"""`build_stages` on simulated event tables, against a pandas merge and groupby."""

import argparse
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import pandas as pd

from benchmarks.study import print_table
from dtrstat import EventFeature, build_stages

EVENTS_PER_PATIENT = 100
FILE_ROW_COUNT = 2_000_000
DECISION_HOURS = (6, 30)
WINDOW_HOURS = {"map": 6, "A": 12}
HOUR = pd.Timedelta(hours=1)


def write_tables(directory: Path, event_count: int, is_shuffled: bool) -> None:
    """Write `patients.parquet`, and `event_count` events in `vitals/` (70%) and `fluids/`.

    Stays last 12 to 96 hours. Rows are in patient order, or in random order if `is_shuffled`.
    """
    rng, patient_count = np.random.default_rng(0), event_count // EVENTS_PER_PATIENT
    identifiers = 10_000_000 + 7 * np.arange(patient_count)
    admitted = np.datetime64("2020-01-01", "us") + rng.integers(10**8, size=patient_count) * 10**6
    stay_seconds = rng.integers(12 * 3600, 96 * 3600, patient_count)
    discharged = admitted + stay_seconds * 10**6
    patients = pd.DataFrame({"id": identifiers, "admitted": admitted, "discharged": discharged})
    patients.to_parquet(directory / "patients.parquet")
    for name, share, mean in (("vitals", 0.7, 80), ("fluids", 0.3, 300)):
        (directory / name).mkdir()
        row_count = round(share * event_count)
        for offset in range(0, row_count, FILE_ROW_COUNT):
            rows = np.arange(offset, min(offset + FILE_ROW_COUNT, row_count))
            patient = rows * patient_count // row_count
            if is_shuffled:
                patient = rng.integers(patient_count, size=len(rows))
            events = {
                "id": identifiers[patient],
                "time": admitted[patient] + rng.integers(stay_seconds[patient]) * 10**6,
                "value": rng.gamma(20, mean / 20, len(rows)).round(),
            }
            file = directory / name / f"{offset:012}.parquet"
            pd.DataFrame(events).to_parquet(file, row_group_size=250_000)


def run_dtrstat(directory: Path) -> pd.DataFrame:
    """Return the last pressure and the fluid total at each stage, from the files in `directory`."""
    windows = {name: hours * HOUR for name, hours in WINDOW_HOURS.items()}
    pressure = EventFeature(directory / "vitals", "time", "value", "last", windows["map"])
    fluid = EventFeature(
        directory / "fluids",
        "time",
        "value",
        "sum",
        windows["A"],
        duplicates="keep",
        on_exit="keep",
    )
    return build_stages(
        directory / "patients.parquet",
        id="id",
        start="admitted",
        end="discharged",
        decision_times=[hours * HOUR for hours in DECISION_HOURS],
        covariates={"map": pressure},
        treatments={"A": fluid},
    )


def run_pandas(directory: Path) -> pd.DataFrame:
    """Return the same columns as `run_dtrstat` for `directory`, with no checks and no counts."""
    patients = pd.read_parquet(directory / "patients.parquet")
    cohort = patients.set_index("id")
    for name, table in (("map", "vitals"), ("A", "fluids")):
        events = pd.read_parquet(directory / table).merge(patients, on="id")
        window = WINDOW_HOURS[name] * HOUR
        for stage, hours in enumerate(DECISION_HOURS, start=1):
            decision = events["admitted"] + hours * HOUR
            lower = decision - window if name == "map" else decision
            in_window = (events["time"] >= lower) & (events["time"] < lower + window)
            rows = events[in_window & (decision < events["discharged"])]
            if name == "map":
                values = rows.sort_values(["time", "value"]).groupby("id")["value"].last()
            else:
                values = rows.groupby("id")["value"].sum()
            cohort[f"{name}_{stage}"] = values
    return cohort


def measure_run(run: Callable[[Path], pd.DataFrame], directory: Path) -> tuple[dict, np.ndarray]:
    """Return the cost of `run(directory)` in this new process, and its feature columns."""
    cpu_start, wall_start = process_time(), perf_counter()
    cohort = run(directory)
    cost = {
        "CPU seconds": process_time() - cpu_start,
        "elapsed seconds": perf_counter() - wall_start,
        "peak memory, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }
    return cost, cohort[["map_1", "map_2", "A_1", "A_2"]].to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compared-events", type=int, default=30_000_000, help="also for pandas")
    parser.add_argument("--large-events", type=int, default=100_000_000, help="0 to skip")
    arguments, _ = parser.parse_known_args()
    both = {"`build_stages`": run_dtrstat, "pandas": run_pandas}
    cases = [(arguments.compared_events, False, both), (arguments.compared_events, True, both)]
    cases.append((arguments.large_events, True, {"`build_stages`": run_dtrstat}))
    costs = {}
    # Each task has a new process, so that the peak memory is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for event_count, is_shuffled, runs in (case for case in cases if case[0]):
            with tempfile.TemporaryDirectory() as directory:
                pool.submit(write_tables, Path(directory), event_count, is_shuffled).result()
                order, results = "random" if is_shuffled else "patient", []
                for name, run in runs.items():
                    cost, values = pool.submit(measure_run, run, Path(directory)).result()
                    costs[f"{event_count:,} events, {order} order: {name}"] = cost
                    results.append(values)
                np.testing.assert_array_equal(results[0], results[-1])
    print_table("From event tables to stages", pd.DataFrame(costs).T, 2)


if __name__ == "__main__":
    main()
