"""A simulated SMART in which everyone is randomised twice."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def trial():
    rng, n = np.random.default_rng(0), 600
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "A1": rng.choice(["drug", "therapy"], n),
            "responder": rng.random(n) < 0.4,
            "A2": rng.choice(["stay", "switch"], n),
        }
    )
    is_matched = data["responder"] == (data["A2"] == "stay")
    return data.assign(Y=rng.normal(data["x"] + 2 * (data["A1"] == "drug") + 3 * is_matched))
