"""How often the 95% intervals hold their targets, at n = 500."""

from typing import Any

import pandas as pd

from benchmarks.ablation_designs import ABLATION_DESIGNS
from benchmarks.study import (
    fit_simulation,
    is_covered,
    parse_arguments,
    print_table,
    run_replicates,
)
from dtrstat.datasets import Simulation, no_effect, sepsis, setting, three_arms

N, LARGE_N, REFITS = 500, 200_000, 200
DESIGNS = {
    "setting 1": setting(1),
    "setting 3": setting(3),
    "sepsis": sepsis(),
    "no effect": no_effect(),
}
COEFFICIENT_DESIGNS = {
    "setting 1": setting(1),
    "setting 3": setting(3),
    "setting 5": setting(5),
    "sepsis": sepsis(),
    "dense": ABLATION_DESIGNS["dense"],
    "three arms": three_arms(),
}


def measure_value_coverage(seed: int, sim: Simulation, observed: float) -> dict[str, Any]:
    """The target is the true value of the regime that was fitted to the whole sample."""
    result = fit_simulation(sim, sim.sample(N, seed))
    truth, gain = sim.value(result), result.gain().conf_int()
    return {
        "value covered": is_covered(result.value.conf_int(), truth),
        "gain covered": is_covered(gain, truth - observed),
        "gain declared": gain[0] > 0,
        "bias": result.value.estimate - truth,
        "width": result.value.conf_int()[1] - result.value.conf_int()[0],
    }


def measure_coefficient_coverage(seed: int, sim: Simulation, limit: pd.Series) -> dict[str, Any]:
    """The target is the rule that the same call learns from a very large sample."""
    result = fit_simulation(sim, sim.sample(N, seed), n_boot=REFITS)
    bounds, selected = (
        result.conf_int().reindex(limit.index),
        result.params.reindex(limit.index) != 0,
    )
    has_interval = bounds["ci_lower"].notna()  # A rule with no terms has none.
    covered = (bounds["ci_lower"] <= limit) & (limit <= bounds["ci_upper"])
    return {
        "limit not zero": covered[has_interval & (limit != 0)].mean(),
        "limit zero": covered[has_interval & (limit == 0)].mean(),
        "printed in the summary": covered[has_interval & selected].mean(),
        "no interval": 1 - has_interval.mean(),
    }


def main() -> None:
    run = parse_arguments(__doc__, samples=500)
    table = {
        name: run_replicates(measure_value_coverage, run, sim, sim.value("observed")).mean()
        for name, sim in DESIGNS.items()
    }
    print_table(f"Value and gain over observed care, {run.samples} samples", pd.DataFrame(table).T)
    run.samples = -(-run.samples // 5)
    table = {
        name: run_replicates(
            measure_coefficient_coverage, run, sim, fit_simulation(sim, sim.sample(LARGE_N)).params
        ).mean()
        for name, sim in COEFFICIENT_DESIGNS.items()
    }
    print_table(
        f"Coefficients covered, by their limit, {run.samples} samples", pd.DataFrame(table).T
    )


if __name__ == "__main__":
    main()
