"""Large factors, wide tables and oversized formulas: CPU time, peak memory, and bias."""

import resource
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import process_time
from typing import Any

import pandas as pd

from benchmarks.hospitals import HospitalSimulation
from benchmarks.scale import fit_cohort, simulate_cohort
from benchmarks.study import is_covered, parse_arguments, print_table, run_replicates
from dtrstat import DTRError, DTRResults, DTRWarning, load
from dtrstat.formula import design

type Cohort = tuple[list[str], pd.DataFrame]

MEMORY_LIMIT_BYTES = 6 * 2**30


def simulate_hospitals(row_count: int, level_count: int, **parameters: Any) -> Cohort:
    """Return the formulas and patients of a `HospitalSimulation` whose hospitals modify effects."""
    simulation = HospitalSimulation(level_count, effect_sd=0.5, **parameters)
    return [*simulation.formulas], simulation.sample_patients(row_count)


def simulate_terms(row_count: int, terms: str) -> Cohort:
    """Return a one-stage formula of `terms`, and `row_count` patients of 1,000 hospitals."""
    return [f"Y1 ~ {terms} + A1"], simulate_hospitals(row_count, 1000)[1]


def format_polynomial_product(*degrees: int) -> str:
    """Return the product of one polynomial of each of `degrees`."""
    return ":".join(f"poly(x{j}, {degree})" for j, degree in enumerate(degrees))


def save_and_predict(fit: DTRResults, data: pd.DataFrame) -> None:
    """Save `fit`, load it, and predict the first stage of `data`."""
    with tempfile.TemporaryDirectory() as directory:
        fit.save(Path(directory, "regime.json"))
        load(Path(directory, "regime.json")).predict(data, 1)


def write_report(fit: DTRResults, _: pd.DataFrame) -> None:
    """Write the report of `fit` to a temporary file."""
    with tempfile.TemporaryDirectory() as directory:
        fit.report(Path(directory, "report.html"))


CALLS: dict[str, Callable[[DTRResults, pd.DataFrame], object]] = {
    "`value`": lambda fit, _: fit.value,
    "rest of `summary()`": lambda fit, _: str(fit.summary()),
    "`save`, `load`, `predict`": save_and_predict,
    "`report`": write_report,
}

CASES: dict[str, tuple[Callable[[], Cohort], int]] = {
    "25,000 rows, 100 levels": (partial(simulate_hospitals, 25_000, 100), 4),
    "25,000 rows, 1,000 levels": (partial(simulate_hospitals, 25_000, 1000), 4),
    "250,000 rows, 1,000 levels": (partial(simulate_hospitals, 250_000, 1000), 1),
    "250,000 rows, 20,000 levels": (partial(simulate_hospitals, 250_000, 20_000), 1),
    "10,000 rows, 300 levels, 20 arms": (partial(simulate_hospitals, 10_000, 300, arm_count=20), 0),
    "2,500 rows, 500 covariates": (partial(simulate_cohort, 2500, 500, 2), 2),
    "300 rows, 4,000 covariates": (partial(simulate_cohort, 300, 4000, 2), 0),
    "500 rows, a product of 5,000 columns": (
        partial(simulate_terms, 500, format_polynomial_product(10, 10, 10, 5)),
        0,
    ),
    "500 rows, four `poly(x, 10)`": (
        partial(simulate_terms, 500, format_polynomial_product(10, 10, 10, 10)),
        0,
    ),
    "25,000 rows, 1,000 levels times a covariate": (
        partial(simulate_terms, 25_000, "C(hospital)*x0"),
        0,
    ),
}
"""Each case's cohort, and how many of `CALLS` follow its fit."""

SCENARIOS = {
    "1,000 hospitals": (HospitalSimulation(1000, covariate_count=4), 25_000),
    "1,000 that also modify the effect, of unequal size and case mix": (
        HospitalSimulation(1000, effect_sd=0.5, case_mix_sd=0.5, size_skew=0.7, covariate_count=4),
        25_000,
    ),
    "5,000 hospitals": (HospitalSimulation(5000, covariate_count=4), 25_000),
    "5,000 that also modify the effect": (
        HospitalSimulation(5000, effect_sd=0.5, covariate_count=4),
        25_000,
    ),
    "100 hospitals": (HospitalSimulation(100, covariate_count=4), 2500),
    "100 hospitals, as indicators": (HospitalSimulation(100, covariate_count=4), 2500),
}


def measure_case(name: str) -> dict[str, Any]:
    """Return the CPU seconds of each call of case `name`, and the process's peak memory."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    warnings.simplefilter("ignore", DTRWarning)
    fit_cohort(*simulate_cohort(300, 4, 2))  # Warm-up, so that imports are not timed.
    simulate, call_count = CASES[name]
    (formulas, data), row = simulate(), dict.fromkeys(["`fit_dtr`", *CALLS], "")
    start = process_time()
    try:
        fit = fit_cohort(formulas, data)
        row["`fit_dtr`"] = f"{process_time() - start:.2f}"
    except DTRError:
        row["`fit_dtr`"] = f"refused in {process_time() - start:.2f}"
    for label, call in list(CALLS.items())[:call_count]:
        start = process_time()
        call(fit, data)
        row[label] = f"{process_time() - start:.2f}"
    return row | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def measure_bias(seed: int, name: str) -> dict[str, Any]:
    """Return the errors in scenario `name` of the value, and of always 1 against always 0."""
    simulation, row_count = SCENARIOS[name]
    data, max_levels = simulation.sample_patients(row_count, seed), design.MAX_INDICATOR_LEVELS
    vars(design)["MAX_INDICATOR_LEVELS"] = 1000 if name.endswith("indicators") else max_levels
    try:
        fit = fit_cohort([*simulation.formulas], data)
    finally:
        vars(design)["MAX_INDICATOR_LEVELS"] = max_levels
    value, effect = (
        simulation.compute_true_value(fit, data),
        fit.value_of((1, 1)) - fit.value_of((0, 0)),
    )
    true_effect = simulation.compute_static_value(1) - simulation.compute_static_value(0)
    return {
        "value: bias": fit.value.estimate - value,
        "value: coverage": is_covered(fit.value.conf_int(), value),
        "effect: bias": effect.estimate - true_effect,
        "effect: standard error": effect.se,
        "effect: coverage": is_covered(effect.conf_int(), true_effect),
        "hospital in the first rule": "C(hospital)" in fit.selected[1],
    }


def main() -> None:
    run = parse_arguments(__doc__, 30)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = dict(zip(CASES, pool.map(measure_case, CASES), strict=True))
    print_table("CPU seconds", pd.DataFrame(rows).T, 2)
    means = {name: run_replicates(measure_bias, run, name).mean() for name in SCENARIOS}
    print_table("Confounding by hospital", pd.DataFrame(means).T)


if __name__ == "__main__":
    main()
