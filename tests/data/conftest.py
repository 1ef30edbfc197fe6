"""A small simulated two-stage trial."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def trial():
    """The best first arm is 'hi' where x > 0, and the best second one is 1 where z > 0."""
    rng, patient_count = np.random.default_rng(0), 300
    data = pd.DataFrame(
        {
            "id": np.arange(patient_count),
            "age": rng.integers(20, 95, patient_count),
            "x": rng.normal(size=patient_count).round(3),
            "g": rng.choice(["a", "b", "c"], patient_count),
            "A1": rng.choice(["hi", "lo"], patient_count),
            "z": rng.normal(size=patient_count).round(3),
            "A2": rng.integers(0, 2, patient_count),
        }
    )
    data["Y1"] = ((data.A1 == "hi") * 2 * data.x + rng.normal(size=patient_count)).round(3)
    data["Y2"] = (data.A2 * 2 * data.z + rng.normal(size=patient_count)).round(3)
    return data


@pytest.fixture
def formulas():
    return "Y1 ~ age + x + g + A1", "Y2 ~ z + Y1 + A1 + A2"


@pytest.fixture
def censored_trial(trial):
    """The trial, in which every fourth patient has no record of the second stage."""
    is_censored = trial.id % 4 == 0
    return trial.assign(
        left=is_censored, **{name: trial[name].mask(is_censored) for name in ("z", "A2", "Y2")}
    )
