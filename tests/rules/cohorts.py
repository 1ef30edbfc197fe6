"""One-stage cohorts with a planted effect, shared by the tests of the non-linear classes."""

import numpy as np
import pandas as pd
from scipy.special import expit

from dtrstat import fit_dtr

NONLINEAR_RULES = ["spline", "wavelet", "kernel", "neural", "tree", "auto"]


def compute_quadratic_effect(data):
    return 1 - data["x0"] ** 2


def simulate_cohort(
    effect=compute_quadratic_effect, row_count=600, column_count=3, seed=0, noise=0.5
):
    """Confounded by x1; arm 1 adds twice `effect` to the outcome."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        rng.standard_normal((row_count, column_count)),
        columns=[f"x{j}" for j in range(column_count)],
    )
    data["A"] = (rng.random(row_count) < expit(0.5 * data["x1"])).astype(int)
    data["Y"] = (
        data["x1"] + (2 * data["A"] - 1) * effect(data) + noise * rng.standard_normal(row_count)
    )
    return data


def fit_one_stage(data, rule, **options):
    terms = [name for name in data if name not in ("Y", "w")]
    return fit_dtr("Y ~ " + " + ".join(terms), data=data, rule=rule, **options)


def get_rule(result):
    return result._study.fit.stage_rules[0]


def compute_relative_regret(result, effect, column_count=3):
    """The regret on new patients, as a share of that of the worst rule."""
    new_data = simulate_cohort(row_count=3000, column_count=column_count, seed=99)
    effects = effect(new_data)
    return (effects.abs() * (result.predict(new_data) != (effects > 0))).sum() / effects.abs().sum()
