"""The comparison of Laha et al.'s Figures 1 and 2 and Table 2: five settings, every method."""

from pathlib import Path
from time import process_time
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.study import SETTINGS, fit_simulation, parse_arguments, print_table, run_replicates
from dtrstat import BOWL, DTRESLO, SOWL
from dtrstat.datasets import Simulation

SIZES = (250, 2500, 5000)
FIGURE = Path(__file__).resolve().parents[1] / "docs" / "figures" / "paper.png"
UNAUGMENTED = DTRESLO(augment=False)
CALLS: dict[str, dict[str, Any]] = {
    "DTRESLO, linear*": {"method": UNAUGMENTED, "penalty": None},
    "DTRESLO, wavelet*": {"method": UNAUGMENTED, "rule": "wavelet"},
    "DTRESLO, spline*": {"method": UNAUGMENTED, "rule": "spline"},
    "DTRESLO, neural*": {"method": UNAUGMENTED, "rule": "neural"},
    "BOWL, linear*": {"method": BOWL(augment=False)},
    "BOWL, kernel*": {"method": BOWL(augment=False), "rule": "kernel"},
    "SOWL, linear*": {"method": SOWL(augment=False)},
    "SOWL, kernel*": {"method": SOWL(augment=False), "rule": "kernel"},
    "Q-learning, linear*": {"method": "qlearning", "penalty": None},
    "Q-learning, neural*": {"method": "qlearning", "rule": "neural"},
    "DTRESLO, linear": {},
    "DTRESLO, auto": {"rule": "auto"},
    "BOWL, linear": {"method": "bowl"},
    "BOWL, kernel": {"method": "bowl", "rule": "kernel"},
    "SOWL, linear": {"method": "sowl"},
    "SOWL, kernel": {"method": "sowl", "rule": "kernel"},
    "Entropy, linear": {"method": "entropy"},
    "Entropy, kernel": {"method": "entropy", "rule": "kernel"},
    "dWOLS": {"method": "dwols"},
    "G-estimation": {"method": "gest"},
}
"""A star marks the methods as the paper compares them; the others are our defaults."""


def measure_methods(seed: int, sim: Simulation, n: int) -> dict[str, Any]:
    """Each method's regret and processor time on one sample."""
    data, row = sim.sample(n, seed), {}
    for name, overrides in CALLS.items():
        start, result = process_time(), fit_simulation(sim, data, **overrides)
        row |= {f"time {name}": process_time() - start, name: sim.regret(result)}
    return row


def plot_results(results: dict[tuple[str, int], pd.DataFrame]) -> None:
    """Mean values with two standard errors, one panel a setting."""
    figure = Figure(figsize=(14, 7), layout="constrained")
    for ax, (name, sim) in zip(figure.subplots(1, 5, sharey=True), SETTINGS.items(), strict=True):
        for shift, n in enumerate(SIZES, -1):
            values = sim.optimal_value - results[name, n][list(CALLS)]
            heights = [row + shift / 4 for row in range(len(CALLS))]
            ax.errorbar(values.mean(), heights, xerr=2 * values.sem(), fmt=".", label=f"n = {n:,}")
        ax.axvline(sim.optimal_value, color="black", linestyle="--", linewidth=1, label="optimum")
        ax.axhline(sum(call.endswith("*") for call in CALLS) - 0.5, color="grey", linewidth=1)
        ax.set(title=name.capitalize(), xlabel="True value", ylim=(len(CALLS) - 0.4, -0.6))
        ax.set_yticks(range(len(CALLS)), list(CALLS))
        ax.grid(axis="y", alpha=0.3)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    FIGURE.parent.mkdir(exist_ok=True)
    figure.savefig(FIGURE, dpi=90)


def main() -> None:
    run = parse_arguments(__doc__, samples=10)
    results = {
        (name, n): run_replicates(measure_methods, run, sim, n)
        for name, sim in SETTINGS.items()
        for n in SIZES
    }
    plot_results(results)
    for n in SIZES:
        cells = {
            name: {
                call: f"{r.mean():.3f} ({r.sem():.3f})"
                for call, r in results[name, n][list(CALLS)].items()
            }
            for name in SETTINGS
        }
        table = pd.DataFrame(cells)
        times = pd.DataFrame({name: results[name, n].median() for name in SETTINGS})
        table["seconds, slowest setting"] = (
            times.filter(like="time ", axis=0).max(axis=1).to_numpy()
        )
        print_table(f"Regret (standard error), n = {n:,}, {run.samples} samples", table, 2)


if __name__ == "__main__":
    main()
