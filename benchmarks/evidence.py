"""Level, power, coverage and CPU time of the evidence calls, in studies with known truths."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.evidence_designs import EFFECTS, Design
from benchmarks.study import is_covered, parse_arguments, print_table, run_replicates
from dtrstat import DTRResults
from dtrstat.evidence.conclusion import collect_tailoring_evidence

NULL_DESIGNS = {
    "n = 200": Design(n=200),
    "no effect": Design(scale=0),
    "two stages": Design(has_two_stages=True),
    "three arms, weights": Design(has_three_arms=True, is_weighted=True),
    "20 sites": Design(site_count=20),
    "binary outcome": Design(is_binary=True),
}
MODIFIED_DESIGNS = {
    **{f"{name}, weak": Design(name, scale=0.2) for name in ("linear", "quadratic", "step")},
    **{name: Design(name) for name in list(EFFECTS)[1:]},
    "step, n = 250": Design("step", n=250),
    "linear, 30 columns": Design("linear", column_count=30),
    "step, two stages": Design("step", has_two_stages=True),
    "step, three arms, weights": Design("step", has_three_arms=True, is_weighted=True),
    "linear, 20 sites": Design("linear", site_count=20),
    "linear, binary outcome": Design("linear", is_binary=True),
    "quadratic, spline rule": Design("quadratic", rule="spline"),
}
LARGE_DESIGNS = {name: Design(name, n=25_000) for name in ("step", "checkerboard", "ball")}
_POPULATION_SIZE, _PATIENT_COUNT = 20_000, 500


def measure_sample(seed: int, design: Design) -> dict[str, Any]:
    """Fit one sample of `design`, and compare the estimates with the fitted regime's truth."""
    fit, stage = design.fit(design.sample(seed)), 1 + design.has_two_stages
    population = design.draw_baseline(_POPULATION_SIZE, np.random.default_rng([seed, 1]))
    first_gain, is_eligible = 0.0, np.ones(len(population), bool)
    if design.has_two_stages:
        population["A1"], is_eligible = fit.predict(population, 1), (population.x3 > -1).to_numpy()
        first_gain = 0.3 * (population.A1 - expit(0.5 * population.x3))
    means = design.compute_means(population)
    means = np.where(is_eligible, means, means[0])
    arms = fit.predict(population, stage).fillna(0).to_numpy(int)
    learned = means[arms, np.arange(len(arms))]
    observed = (means * design.compute_propensity(population)).sum(axis=0)
    gains = pd.Series(learned - observed + first_gain)

    evidence = collect_tailoring_evidence(fit._study, 0.05)
    row = {
        "test rejects": evidence.p_values[-1] < 0.05,
        "benefit concluded": evidence.verdict == "benefit",
        "non-linear advised": bool(evidence.nonlinear_gains),
    }
    table = fit.estimate_subgroup_gains("group")
    truth = gains.groupby(population.group).mean()
    row["subgroups cover"] = ((table.ci_lower <= truth) & (truth <= table.ci_upper)).all()
    row["false interaction"] = fit.estimate_subgroup_gains("noise").iloc[0, -1] < 0.05

    rows = np.flatnonzero(is_eligible)[:_PATIENT_COUNT]
    table = fit.predict_effects(population.iloc[rows], stage)
    others = np.where(np.arange(len(means))[:, None] == arms, -np.inf, means).max(axis=0)
    effects = (learned - others)[rows]
    row["patients cover"] = ((table.ci_lower <= effects) & (effects <= table.ci_upper)).mean()
    row["interval width"] = (table.ci_upper - table.ci_lower).median()
    if design.is_binary:
        ratio = learned.mean() / observed.mean()
        row["risk ratio covers"] = is_covered(fit.estimate_risk_ratio().conf_int(), ratio)
    if design.has_two_stages and design.effect == "constant":
        row["stage 1 test rejects"] = evidence.p_values[0] < 0.05
    return row


def measure_times(design: Design) -> dict[str, float]:
    """Return the CPU time of each call on a new fit of `design`, over that of `summary()`."""
    data = design.sample(0).eval("event = Y > 1")
    calls: Mapping[str, Callable[[DTRResults], object]] = {
        "summary, seconds": lambda fit: fit.summary(),
        "best static": lambda fit: fit.gain("best_static").conf_int(),
        "test": lambda fit: fit.test_tailoring(),
        "subgroups": lambda fit: fit.estimate_subgroup_gains("group"),
        "effects": lambda fit: fit.predict_effects(data, 2),
        "second outcome": lambda fit: fit.value_of("learned", outcome="event").conf_int(),
        "risk ratio": lambda fit: fit.estimate_risk_ratio(outcome="event").conf_int(),
    }
    times = {name: _time_call(call, design.fit(data, n_boot=200)) for name, call in calls.items()}
    study = design.fit(data, n_boot=200)._study
    _ = study.comparator_values
    times["conclusion's share"] = _time_call(collect_tailoring_evidence, study, 0.05)
    summary_time = times.pop("summary, seconds")
    return {"summary, seconds": summary_time} | {k: t / summary_time for k, t in times.items()}


def _time_call(call: Callable[..., object], *arguments: Any) -> float:
    start = process_time()
    call(*arguments)
    return process_time() - start


def main() -> None:
    run = parse_arguments(__doc__, samples=200)
    sample_count = run.samples
    groups = [
        ("No modification", NULL_DESIGNS, 1),
        ("Modification", MODIFIED_DESIGNS, 4),
        ("n = 25,000", LARGE_DESIGNS, 20),
    ]
    for title, designs, divisor in groups:
        run.samples, rows = max(sample_count // divisor, 1), {}
        for name, design in designs.items():
            rows[name] = run_replicates(measure_sample, run, design).astype(float).mean()
            run.seed += 10_000
        print_table(f"{title}, {run.samples} samples", pd.DataFrame(rows).T)
    design = Design("quadratic", column_count=10, has_two_stages=True)
    times = {
        f"{rule}, n = {n:,}": measure_times(replace(design, n=n, rule=rule))
        for rule, n in product(("linear", "spline"), (2500, 25_000))
    }
    print_table("CPU time over that of summary()", pd.DataFrame(times).T, 2)


if __name__ == "__main__":
    main()
