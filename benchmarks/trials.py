"""The power of computed sample sizes, and the error rates of `evaluate_regimes`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from benchmarks.study import parse_arguments, print_table, run_replicates
from dtrstat import compute_sample_size, evaluate_regimes, simulate_power
from dtrstat.datasets import Simulation, Stage

PAIR = {"first": (1, 1), "second": (0, 0)}


def draw_response(rate, design, n, patients, rng):
    """Draw who responds, with probability `rate`, and who `design` randomises again."""
    responder = rng.random_sample(n) < rate
    rerandomized = {
        "all": np.ones(n, bool),
        "responders": responder,
        "nonresponders": ~responder,
        "nonresponders_one_arm": ~responder & (patients["A1"] == 1),
    }[design]
    return {"responder": responder, "rerandomized": rerandomized}


def build_simulation(plan: dict[str, Any]) -> Simulation:
    """Return a trial that meets the assumptions of `plan`, the arguments of the sample size."""
    rate, risks = plan["response_rate"], plan.get("risks")
    baseline, response = (plan.get(f"{name}_r_squared", 0) for name in ("baseline", "response"))
    treatment = "A2" if plan.get("comparison") == "second_stage" else "A1"

    def compute_mean(patients):
        arm = patients.get(treatment, 0)
        if risks:
            return np.where(arm == 1, *risks)
        centered = (patients["responder"] - rate) / np.sqrt(rate * (1 - rate))
        return plan["effect_size"] * arm + baseline**0.5 * patients["x"] + response**0.5 * centered

    def draw_outcome(mean, rng):
        if risks:
            return rng.binomial(1, mean)
        return rng.normal(mean, np.sqrt(1 - baseline - response))

    first = Stage("A1", (0, 1), covariates=lambda n, _, rng: {"x": rng.normal(size=n)})
    second = Stage(
        "A2",
        (0, 1),
        covariates=partial(draw_response, rate, plan.get("design", "nonresponders")),
        eligible="rerandomized",
        outcome="Y",
        mean=compute_mean,
        ineligible_mean=compute_mean,
        noise=draw_outcome,
    )
    return Simulation("SMART", [first, second])


PLANS: dict[str, dict[str, Any]] = {
    "non-responders, effect 0.5": {"effect_size": 0.5},
    "non-responders, effect 0.8": {"effect_size": 0.8},
    "responders, risks 0.3 and 0.15": {"risks": (0.3, 0.15), "design": "responders"},
    "all, response explains 30%": {"effect_size": 0.5, "design": "all", "response_r_squared": 0.3},
    "one arm, 90% power": {"effect_size": 0.5, "design": "nonresponders_one_arm", "power": 0.9},
    "first stage, effect 0.4": {"effect_size": 0.4, "comparison": "first_stage"},
    "second stage, effect 0.5": {"effect_size": 0.5, "comparison": "second_stage"},
    "baseline explains 40%": {"effect_size": 0.35, "baseline_r_squared": 0.4},
}


def reject_second_stage(seed: int, simulation: Simulation, n: int) -> dict[str, Any]:
    """Compare the second treatments among those of `n` patients who were randomised again."""
    data = simulation.sample(n, seed).query("rerandomized")
    result = evaluate_regimes("Y ~ A2", data=data, treatments=["A2"])
    return {"rejected": result.global_test.p_value < 0.05}


def measure_power(plan: dict[str, Any], run) -> dict[str, Any]:
    """Return the computed size for `plan`, and its simulated power."""
    plan = {"response_rate": 0.4} | plan
    n, simulation = compute_sample_size(**plan), build_simulation(plan)
    options = {"formulas": ("~ A1", "Y ~ A2"), "regimes": PAIR, "tailor_by": {2: "responder"}}
    if "baseline_r_squared" in plan:
        options |= {"formulas": ("~ x + A1", "Y ~ A2"), "propensity": 0.5}
    if plan.get("comparison") == "first_stage":
        options = {"formulas": "Y ~ A1", "eligible": None}
    if plan.get("comparison") == "second_stage":
        power = run_replicates(reject_second_stage, run, simulation, n)["rejected"].mean()
    else:
        settings = {"n_trials": run.samples, "random_state": run.seed, "n_jobs": run.jobs}
        power = simulate_power(simulation, n, **settings, **options).power
    return {"patients": n, "nominal": plan.get("power", 0.8), "power": power}


NULL_DESIGNS: dict[str, dict[str, Any]] = {
    "continuous, n = 120": {"n": 120},
    "continuous, n = 400": {"n": 400},
    "risk 0.2, n = 300": {"n": 300, "risk": 0.2},
    "second randomisation 85:15, n = 120": {"n": 120, "probability": 0.15},
    "60 randomised clusters of 10": {"n": 600, "cluster_size": 10},
    "covariate and dropout, n = 400": {"n": 400, "is_adjusted": True},
}


def analyze_null_trial(seed: int, design: dict[str, Any]) -> dict[str, Any]:
    """Analyse one trial of `design` in which all eight embedded regimes have the same value."""
    rng, n, size = np.random.default_rng(seed), design["n"], design.get("cluster_size", 1)
    site, x, truth = np.arange(n) // size, rng.normal(size=n), design.get("risk", 0.5)
    probabilities = {"A1": 0.5, "responder": 0.5, "A2": design.get("probability", 0.5)}
    data = pd.DataFrame({k: rng.binomial(1, p, n // size)[site] for k, p in probabilities.items()})
    outcome = data["responder"] + x + rng.normal(size=n // size)[site]
    data = data.assign(site=site, x=x, Y=rng.binomial(1, truth, n) if "risk" in design else outcome)
    first, options = "~ A1", {"cluster": "site"} if size > 1 else {}
    if design.get("is_adjusted"):
        data["Y"] = data["Y"].mask(rng.random(n) < 0.1 + 0.2 * (x > 0))
        first, options = "~ x + A1", {"dropout": True}
    result = evaluate_regimes(first, "Y ~ A2", data=data, tailor_by={2: "responder"}, **options)
    values, test = result.values, result.global_test
    return {
        "coverage": ((values["ci_lower"] <= truth) & (truth <= values["ci_upper"])).mean(),
        "bias / se": ((values["estimate"] - truth) / values["se"].mean()).mean(),
        "global test": test.p_value < 0.05,
        "as chi-square": chdtrc(test.df, test.statistic) < 0.05,
        "any pair": (result.differences["p_value"] < 0.05).any(),
        "in best set": len(result.best_set) / len(values),
        "flagged": values["low_overlap"].any(),
    }


def main() -> None:
    """Print the tables."""
    run = parse_arguments(__doc__, 1000)
    rows = {name: measure_power(plan, run) for name, plan in PLANS.items()}
    print_table("Power at the computed size", pd.DataFrame(rows, dtype=object).T)
    rates = {k: run_replicates(analyze_null_trial, run, d).mean() for k, d in NULL_DESIGNS.items()}
    print_table("Equal regimes", pd.DataFrame(rates).T)


if __name__ == "__main__":
    main()
