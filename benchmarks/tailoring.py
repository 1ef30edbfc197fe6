"""How often a rule splits patients when nothing modifies the effect, and keeps site-level noise."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.ablation_designs import NULL_DESIGNS
from benchmarks.study import fit_simulation, parse_arguments, print_table, run_replicates
from dtrstat import fit_dtr
from dtrstat.datasets import Simulation, no_effect

DESIGNS = {"no effect": no_effect(), **NULL_DESIGNS}
SIZES, CLASS_SIZE, CLUSTERED_SIZE = (250, 2500), 500, 1500
CLASSES = ("auto", "spline", "wavelet", "kernel", "neural", "tree")


def measure_split_rate(seed: int, sim: Simulation, n: int, rule: str) -> dict[str, Any]:
    """Return the share of stages whose rule recommends more than one arm to the `n` patients."""
    data = sim.sample(n, seed)
    result = fit_simulation(sim, data, rule=rule)
    return {"rate": np.mean([result.predict(data, stage).nunique() > 1 for stage in (1, 2)])}


def measure_class_split_rates(seed: int) -> dict[str, Any]:
    """As `measure_split_rate` for each rule class, on the design that `seed` selects in turn."""
    sim = list(DESIGNS.values())[seed % len(DESIGNS)]
    return {rule: measure_split_rate(seed, sim, CLASS_SIZE, rule)["rate"] for rule in CLASSES}


def measure_site_selection(seed: int, site_count: int) -> dict[str, Any]:
    """Sites differ in their effect, for reasons unrelated to the three site-level columns."""
    rng, n, row = np.random.default_rng(seed), CLUSTERED_SIZE, {}
    site = np.arange(n)
    if site_count < n:
        site = rng.choice(site_count, n, p=rng.dirichlet(np.full(site_count, 4)))
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x1", "x2", "x3"])
    data[["s1", "s2", "s3"]] = rng.normal(size=(site_count, 3))[site]
    data["site"], data["A1"] = site, rng.choice([-1, 1], n)
    noise = data["x2"] + data["A1"] * rng.normal(0, 0.4, site_count)[site] + rng.normal(size=n)
    for name, slope in {"no modifier": 0.0, "x1 modifies": 0.3}.items():
        data["Y"] = noise + slope * data["A1"] * data["x1"]
        cluster = "site" if site_count < n else None
        terms = fit_dtr("Y ~ x1 + x2 + x3 + s1 + s2 + s3 + A1", data=data, cluster=cluster).selected
        row[f"{name}: a site term kept"] = any(term.startswith("s") for term in terms[1])
    return row | {"x1 modifies: x1 kept": "x1" in terms[1]}


def main() -> None:
    run = parse_arguments(__doc__, samples=200)
    rates = {
        f"n = {n:,}": {
            name: run_replicates(measure_split_rate, run, sim, n, "linear")["rate"].mean()
            for name, sim in DESIGNS.items()
        }
        for n in SIZES
    }
    print_table(f"Null stages that split patients, {run.samples} samples", pd.DataFrame(rates).T)
    classes = run_replicates(measure_class_split_rates, run).mean().to_frame(f"n = {CLASS_SIZE}")
    print_table(f"The same by rule class, {run.samples} samples in all", classes.T)
    sites = {
        f"{count} sites" if count < CLUSTERED_SIZE else "independent": run_replicates(
            measure_site_selection, run, count
        ).mean()
        for count in (10, 20, 60, CLUSTERED_SIZE)
    }
    print_table(f"Site-level noise terms, {run.samples} samples", pd.DataFrame(sites).T)


if __name__ == "__main__":
    main()
