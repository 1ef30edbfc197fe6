"""Coverage of the value and the gain when a clinical protocol confounds treatment and outcome."""

import argparse
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.protocol_designs import (
    DEVELOPMENT_DESIGNS,
    HELD_OUT_DESIGNS,
    ProtocolDesign,
    select_stage,
)
from benchmarks.study import (
    fit_simulation,
    is_covered,
    parse_arguments,
    print_table,
    run_replicates,
)

DESIGNS = DEVELOPMENT_DESIGNS | HELD_OUT_DESIGNS
SAMPLE_SHARES = {500: 1.0, 2500: 0.8, 25_000: 0.2}
"""For each number of patients, the share of `--samples` that is drawn."""
SCORING_PATIENT_COUNT = 100_000


@cache
def compute_observed_value(name: str) -> float:
    """Return the true value of observed care in the design `name`."""
    return DESIGNS[name].simulation.value("observed", SCORING_PATIENT_COUNT)


def estimate_oracle_value(design: ProtocolDesign, data: pd.DataFrame, arm: int) -> float:
    """Estimate the value of always giving `arm` from `data`, with the true models of `design`.

    It is unbiased and shares most of a fit's sampling error, so the fit's bias is the mean
    difference from it, which few samples estimate well.
    """
    first, second = design.simulation.stages
    assert first.mean and second.mean
    is_present = data["A2"].notna().to_numpy()
    baseline = {str(name): column.to_numpy() for name, column in data.items()}
    later = {name: values[is_present] for name, values in baseline.items()}
    scores = []
    for stage, mean, patients in ((first, first.mean, baseline), (second, second.mean, later)):
        row_count = len(patients["age"])
        q_values = mean(patients | {stage.treatment: np.full(row_count, arm)})
        weights = (patients[stage.treatment] == arm) / stage.probabilities(patients, row_count)[
            :, arm
        ]
        scores.append((q_values + weights * (patients[str(stage.outcome)] - q_values), weights))
    (first_scores, weights), (second_scores, _) = scores
    # The first treatment changes no later covariate, so the second stage's Q-values need no weight.
    q_values = second.mean(later | {"A2": np.full(is_present.sum(), arm)})
    second_scores = q_values + weights[is_present] * (second_scores - q_values)
    retention = np.ones(len(data))
    if design.dropout_probability:
        retention -= design.dropout_probability(select_stage(baseline, 1))
    return float(first_scores.mean() + np.average(second_scores, weights=1 / retention[is_present]))


def run_trial(seed: int, name: str, row_count: int) -> dict[str, Any]:
    """Fit the default call to `row_count` patients of the design `name`, drawn with `seed`."""
    design = DESIGNS[name]
    simulation, (data, overrides) = design.simulation, design.draw_sample(row_count, seed)
    result = fit_simulation(simulation, data, n_boot=0, **overrides)
    observed = compute_observed_value(name)
    truth = simulation.value(result, SCORING_PATIENT_COUNT) if design.has_effect else observed
    true_gain = truth - observed if simulation.maximize else observed - truth
    gain, treated = result.gain().conf_int(), result.value_of((1, 1))
    return {
        "value covered": is_covered(result.value.conf_int(), truth),
        "gain covered": is_covered(gain, true_gain),
        "gain declared": np.nan if design.has_effect else gain[0] > 0,
        "standard error": result.value.se,
        "bias / standard error": (treated.estimate - estimate_oracle_value(design, data, 1))
        / treated.se,
    }


def main() -> None:
    run = parse_arguments(__doc__, samples=500)
    for row_count, share in SAMPLE_SHARES.items():
        cell = argparse.Namespace(**vars(run) | {"samples": max(round(share * run.samples), 1)})
        trials = {name: run_replicates(run_trial, cell, name, row_count) for name in DESIGNS}
        trials["all"] = pd.concat(trials.values())
        table = pd.DataFrame({name: rows.astype(float).mean() for name, rows in trials.items()}).T
        print_table(f"Confounding by protocol, n = {row_count:,}, {cell.samples} samples", table)


if __name__ == "__main__":
    main()
