"""A simulated study with a known effect."""

import numpy as np
import pandas as pd

from dtrstat import fit_dtr


def simulate_trial(effect, n=800, seed=0):
    """A confounded one-stage study in which arm 1 adds `effect(data)` to the outcome."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x1", "x2", "x3"])
    data["A"] = rng.binomial(1, 1 / (1 + np.exp(-0.5 * data.x2)))
    return data.assign(Y=data.x2 + data.A * effect(data) + rng.normal(size=n))


def fit_trial(data, **options):
    return fit_dtr("Y ~ x1 + x2 + x3 + A", data=data, **{"n_boot": 0} | options)
