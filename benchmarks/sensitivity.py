"""Sensitivity bounds: coverage under a planted confounder at each stage, sharpness, and cost."""

from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import norm

from benchmarks.study import is_covered, parse_arguments, print_table, run_replicates
from dtrstat import DTRResults, fit_dtr

GAMMA = 2.0
FORMULAS = ("~ x1 + z + A1", "Y ~ x1 + z + x2 + A1 + A2")
DESIGNS = ("worst case", "worst case, skewed", "worst case, binary", "moderate, three arms")


def assign_confounded(
    rank: np.ndarray, probability: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Treat with mean `probability`; the odds fall by `GAMMA` if `rank` is low, and else rise.

    `rank` is uniform given the history. The result is the treatment, and `rank` made uniform given
    that too.
    """
    low, high = (expit(logit(probability) + sign * np.log(GAMMA)) for sign in (-1, 1))
    share = (high - probability) / (high - low)
    is_treated = rng.random(len(rank)) < np.where(rank < share, low, high)
    treated_mass = low * np.minimum(rank, share) + high * np.maximum(rank - share, 0)
    untreated_rank = (rank - treated_mass) / (1 - probability)
    return is_treated, np.where(is_treated, treated_mass / probability, untreated_rank)


def simulate_cohort(
    design: str, patient_count: int, seed: int, regime: DTRResults | None = None
) -> pd.DataFrame:
    """Simulate two stages, each with a hidden confounder whose odds ratio is exactly `GAMMA`.

    In the worst cases both confounders mark the patients with the highest noise in the outcome, who
    tend to be denied the better arm: the true value is then near the upper bound. In the moderate
    design, each is a third of the noise's variance.

    Args:
        regime: If given, it assigns the treatments, and nobody is lost.
    """
    rng = np.random.default_rng(seed)
    x1, z, x2, noise, *hidden = rng.normal(size=(6, patient_count))
    is_moderate = design.startswith("moderate")
    data = pd.DataFrame({"x1": x1, "z": z, "site": np.arange(patient_count) // 10})
    data["weight"] = rng.uniform(0.5, 1.5, patient_count)
    if is_moderate:
        noise = (noise + hidden[0] + hidden[1]) / np.sqrt(3)
    mean, rank = 0.5 * z, norm.sf(noise)
    for stage, x in enumerate([x1, x2], 1):
        if stage == 2:
            data["x2"] = x = x2 + 0.5 * (data["A1"] == 1).to_numpy()
        better = (x > 0).astype(int)
        probability = expit(0.3 * z * (2 * better - 1))
        is_better, rank = assign_confounded(
            norm.sf(hidden[stage - 1]) if is_moderate else rank, probability, rng
        )
        arm = np.where(is_better, better, 1 - better)
        if is_moderate:
            arm = np.where(~is_better & (rng.random(patient_count) < 0.3), 2, arm)
        data[f"A{stage}"] = arm = arm if regime is None else regime.predict(data, stage).to_numpy()
        mean = mean + ((arm == 1) * x - (arm == 2) if is_moderate else 2 * (arm == better))
    if design.endswith("skewed"):
        noise = np.exp(0.6 * noise + 0.4 * x1)
    data["Y"] = (mean + noise > 3.5).astype(float) if design.endswith("binary") else mean + noise
    if is_moderate and regime is None:
        data.loc[rng.random(patient_count) < 0.1 + 0.1 * (z > 0), "Y"] = np.nan
    return data


def fit_cohort(design: str, data: pd.DataFrame, n_boot: int = 0) -> DTRResults:
    """Fit `data` of `design`; the moderate design has weights, clusters and dropout."""
    options: dict[str, Any] = {"n_boot": n_boot, "progress": False, "verified": ["Y"]}
    if design.startswith("moderate"):
        options |= {"weights": "weight", "cluster": "site", "dropout": True}
    return fit_dtr(*FORMULAS, data=data, **options)


def measure_coverage(seed: int, design: str, patient_count: int) -> dict[str, float]:
    """Return whether the intervals of one sample cover the printed regime's true value and gain."""
    fit = fit_cohort(design, simulate_cohort(design, patient_count, seed))
    value = simulate_cohort(design, 50_000, 0, fit)["Y"].mean()
    observed = simulate_cohort(design, 50_000, 0)
    # The dropout probability is known here.
    retention = 0.9 - 0.1 * (observed["z"] > 0) if design.startswith("moderate") else 1
    gain = value - (observed["Y"] / retention).sum() / (observed["Y"].notna() / retention).sum()
    usual, bounded = fit.analyze_sensitivity([1, GAMMA]).bounds.itertuples()
    return {
        "usual interval covers": is_covered((usual.ci_lower, usual.ci_upper), gain),
        "gain covered": is_covered((bounded.ci_lower, bounded.ci_upper), gain),
        "value covered": is_covered((bounded.value_ci_lower, bounded.value_ci_upper), value),
        "bounds alone cover": is_covered((bounded.gain_lower, bounded.gain_upper), gain),
        "true bias": gain - usual.gain_upper,
        "bound on bias": bounded.gain_upper - usual.gain_upper,
    }


def measure_sharpness(seed: int, patient_count: int) -> dict[str, float]:
    """Return the errors of one-stage upper bounds against the closed form for a normal outcome."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, patient_count))
    arm = rng.random(patient_count) < 1 / (1 + np.exp(-0.7 * x))
    data = pd.DataFrame({"x": x, "A1": arm.astype(int), "Y": x + arm + noise})
    fit = fit_dtr("Y ~ x + A1", data=data, n_boot=0, progress=False)
    bounds, results = fit.analyze_sensitivity([1.5, 2, 5], regime=(1,)).bounds, {}
    for gamma, row in bounds.iterrows():
        truth = 1 + 0.5 * (gamma - 1 / gamma) * norm.pdf(norm.ppf(gamma / (1 + gamma)))
        results[f"{gamma:g}:closed form"] = truth
        results[f"{gamma:g}:error"] = row["value_upper"] - truth
        results[f"{gamma:g}:se"] = (row["value_ci_upper"] - row["value_upper"]) / 1.96
    return results


def measure_cost(patient_count: int) -> dict[str, float]:
    """Return the CPU seconds of `summary` and of `analyze_sensitivity`, each on a new fit."""
    data, seconds = simulate_cohort(DESIGNS[0], patient_count, 0), {}
    for name in ("summary", "analyze_sensitivity"):
        fit, start = fit_cohort(DESIGNS[0], data, n_boot=500), process_time()
        getattr(fit, name)()
        seconds[name] = process_time() - start
    start = process_time()
    fit.analyze_sensitivity()
    return seconds | {"once the folds have run": process_time() - start}


if __name__ == "__main__":
    run = parse_arguments(__doc__, samples=52)
    coverage = {name: run_replicates(measure_coverage, run, name, 1000).mean() for name in DESIGNS}
    print_table(f"Two stages, gamma {GAMMA:g}, n = 1,000", pd.DataFrame(coverage).T)
    errors = run_replicates(measure_sharpness, run, 2000)
    sharpness = {
        f"gamma {gamma}": {
            "closed form": errors[f"{gamma}:closed form"].mean(),
            "bias": errors[f"{gamma}:error"].mean(),
            "standard deviation": errors[f"{gamma}:error"].std(),
            "mean standard error": errors[f"{gamma}:se"].mean(),
        }
        for gamma in ("1.5", "2", "5")
    }
    print_table("One stage, upper bound, n = 2,000", pd.DataFrame(sharpness).T)
    print_table("CPU seconds", pd.DataFrame({n: measure_cost(n) for n in (2500, 25_000)}).T, 2)
