"""He, Xu and Wang's example: the kernel rule's true value, and its intervals' coverage.

Run `python -m benchmarks.he --samples 100`.
"""

from typing import Any

import pandas as pd

from benchmarks.study import (
    fit_simulation,
    is_covered,
    parse_arguments,
    print_table,
    run_replicates,
)
from dtrstat.datasets import he_example

SIM = he_example()
METHODS = ("dtreslo", "entropy")
N_VALUE, N_INTERVAL, PERTURBATIONS = 400, 500, 250


def measure_values(seed: int, method: str) -> dict[str, Any]:
    """The true values of the two rules of their Table 1."""
    data = SIM.sample(N_VALUE, seed)
    rules = ("linear", "kernel")
    return {rule: SIM.value(fit_simulation(SIM, data, method=method, rule=rule)) for rule in rules}


def measure_intervals(seed: int, method: str) -> dict[str, Any]:
    """Whether each interval holds the true value of the regime that was fitted."""
    fitted = fit_simulation(SIM, SIM.sample(N_INTERVAL, seed), method=method, rule="kernel")
    truth, row = SIM.value(fitted), {}
    estimates = {"perturbation": fitted.perturbation_value(PERTURBATIONS), "default": fitted.value}
    for name, estimate in estimates.items():
        lower, upper = estimate.conf_int()
        row |= {
            f"{name}: coverage": is_covered((lower, upper), truth),
            f"{name}: width": upper - lower,
        }
    return row


def format_means(rows: pd.DataFrame) -> pd.Series:
    """Each column's mean, with its standard error."""
    return rows.astype(float).apply(lambda column: f"{column.mean():.3f} ({column.sem():.3f})")


def main() -> None:
    run = parse_arguments(__doc__, samples=100)
    titles = (
        f"True value, n = {N_VALUE} (target 2.25; theirs 1.568 and 1.629; optimum 2.40)",
        f"95% intervals for the kernel rule, n = {N_INTERVAL} (their coverage: 0.94)",
    )
    for trial, title in zip((measure_values, measure_intervals), titles, strict=True):
        table = pd.DataFrame(
            {method: format_means(run_replicates(trial, run, method)) for method in METHODS}
        )
        print_table(f"{title}; means of {run.samples} samples, with standard errors", table.T)


if __name__ == "__main__":
    main()
