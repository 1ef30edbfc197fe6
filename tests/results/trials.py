"""Simulated trials with a planted regime, for the tests of what a fit offers."""

import numpy as np
import pandas as pd

from dtrstat import fit_dtr

FORMULAS = ("Y1 ~ age + x + site + A1", "Y2 ~ x + z + A2")


def simulate_trial(n=400, seed=0, arms=("high", "low")):
    """The best regime gives `arms[1]` where x > 0, then where z > 0; each is worth 2|x| or 2|z|."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"age": rng.normal(60, 10, n), "site": rng.choice(["a", "b", "c"], n)})
    for stage, name in enumerate("xz", 1):
        data[name], data[f"A{stage}"] = rng.normal(size=n), rng.choice(arms, n)
        effect = 2 * data[name] * (data[f"A{stage}"] == arms[1])
        data[f"Y{stage}"] = 5 + effect + rng.normal(size=n)
    return data


def fit(data=None, formulas=FORMULAS, **options):
    data = simulate_trial() if data is None else data
    return fit_dtr(
        *formulas, data=data, **{"n_boot": 20, "n_folds": 3, "progress": False} | options
    )


def flatten_text(report):
    """A report's text with its line breaks undone."""
    return " ".join(report.as_text().split())
