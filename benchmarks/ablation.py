"""The regret of the default estimator with each of its parts disabled, relative to all of them."""

import argparse
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.ablation_designs import ABLATION_DESIGNS
from benchmarks.study import fit_simulation, parse_arguments, print_table, run_replicates
from dtrstat.datasets import Simulation
from dtrstat.objectives.smoothed_stage import MIN_SHARPNESS

type Replacements = dict[str, Any]
"""Module attributes, by their path below `dtrstat`, and their values in a variant."""

SIZES, AUTO_SIZE, SCORING_PATIENTS = (250, 2500), 1000, 5000
LINEAR_VARIANTS: dict[str, Replacements] = {
    "test of effect modification": {"rules.linear_start.compute_tailoring_level": lambda *_: 2.0},
    "sharpness from the J test": {"rules.linear_start.select_sharpness": lambda *_: MIN_SHARPNESS},
    "stump start": {"rules.linear_start.find_best_stump": lambda *_: None},
    "adherence weights": {"objectives.joint._ADHERENCE_SHARE": 0.0},
    "l1 strength from the posterior": {
        "solvers.garrote.Garrote.select_strength": lambda self: np.log1p(self.group_count)
    },
    "minimum l1 strength": {"solvers.garrote._MIN_STRENGTH_PER_LOG_GROUP": 0.0},
    "cost of a term": {"solvers.garrote._PER_TERM_PENALTY": 0.0},
    "forward screen": {"solvers.garrote._screen_groups": lambda *_: None},
    "intercept ridge": {"rules.linear_start.shrink_intercepts": lambda term, _: term},
    "shrinkage of later residuals": {
        "induction.shrinkage.ResidualTerms.estimate_shrinkage": lambda *_: np.array([1.0, 0])
    },
    "test of later residuals": {"induction.shrinkage._PRIOR_ODDS": np.array([1e-300, 0.1])},
    "inverse-propensity correction": {"induction.shrinkage._PRIOR_ODDS": np.array([2, 1e-300])},
    "shrinkage of heavy tails": {"induction.shrinkage._MIN_VARIANCE_RATIO": np.inf},
}
AUTO_VARIANTS: dict[str, Replacements] = {
    "auto: preference for linear rules": {
        "rules.auto.learner._MIN_Z": -np.inf,
        "rules.auto.learner._CONCLUSIVE_Z": -np.inf,
        "rules.auto.learner._has_higher_value": lambda *_: True,
    },
    "auto: nested confirmation": {"rules.auto.learner._CONCLUSIVE_Z": -np.inf},
    "auto: a screening rate for each shape": {"rules.screening._FALSE_POSITIVES": np.full(7, 0.25)},
}


def build_linear_outcome_models(sim: Simulation) -> list[str]:
    """Return each stage's outcome model with the terms of its formula, so with no search."""
    formulas = ["~" + formula.split("~")[1].rsplit("+", 1)[0] for formula in sim.formulas]
    given = sim.options.get("outcome_model", {})
    return [given.get(stage, formula) for stage, formula in enumerate(formulas, start=1)]


def measure_regrets(seed: int, sim: Simulation, n: int, rule: str) -> dict[str, Any]:
    """Return the regret of each variant of `rule`, all on the same `n` patients."""
    data = sim.sample(n, seed)

    def measure_regret(replacements: Replacements, **overrides: Any) -> float:
        with ExitStack() as stack:
            for path, value in replacements.items():
                stack.enter_context(patch(f"dtrstat.{path}", value))
            return sim.regret(fit_simulation(sim, data, rule=rule, **overrides), SCORING_PATIENTS)

    variants = {"default": {}} | (LINEAR_VARIANTS if rule == "linear" else AUTO_VARIANTS)
    row = {name: measure_regret(replacements) for name, replacements in variants.items()}
    if rule == "linear":
        outcome_models = build_linear_outcome_models(sim)
        row["outcome model's search"] = measure_regret({}, outcome_model=outcome_models)
    return row


def compare_variants(run: argparse.Namespace, n: int, rule: str) -> pd.DataFrame:
    """Return each variant's geometric mean and largest ratio of regret + 0.002 to the default's."""
    means = {
        name: run_replicates(measure_regrets, run, sim, n, rule).mean() + 0.002
        for name, sim in ABLATION_DESIGNS.items()
    }
    table = pd.DataFrame(means)
    ratios = (table / table.loc["default"]).drop("default")
    return pd.DataFrame(
        {
            "geometric mean": np.exp(np.log(ratios).mean(axis=1)),
            "largest": ratios.max(axis=1),
            "on": ratios.idxmax(axis=1),
        }
    )


def main() -> None:
    run = parse_arguments(__doc__, samples=40)
    for n, rule, divisor in [
        (SIZES[0], "linear", 1),
        (SIZES[1], "linear", 2),
        (AUTO_SIZE, "auto", 5),
    ]:
        subset = argparse.Namespace(**vars(run) | {"samples": -(-run.samples // divisor)})
        title = f"Regret without each part, n = {n:,}, {subset.samples} samples"
        print_table(title, compare_variants(subset, n, rule), 2)


if __name__ == "__main__":
    main()
