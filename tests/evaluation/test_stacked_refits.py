"""Bootstrap refits in batches equal those made one at a time."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from dtrstat import L1, fit_dtr
from dtrstat.datasets import SurvivalSimulation
from dtrstat.evaluation import bootstrap
from dtrstat.evaluation.stacked_refits import supports_stacking

HISTORY = "x0 + x1 + x2 + unit"
WIDE_HISTORY = " + ".join(f"x{j}" for j in range(60))


def simulate_cohort(arm_count=2):
    rng, n = np.random.default_rng(0), 700
    data = pd.DataFrame(rng.normal(3, 1, (n, 60))).add_prefix("x")
    data["unit"], data["site"] = rng.choice([*"abc"], n), rng.integers(60, size=n)
    data["w"], data["lost"] = rng.uniform(0.5, 2, n), (rng.random(n) < 0.1).astype(int)
    data["A1"], data["A2"] = rng.integers(arm_count, size=(2, n))
    data["Y1"] = data.A1 * (data.x0 - 3) + data.x2 + rng.normal(size=n)
    data["Y2"] = data.A2 * (data.x1 + 0.2 * data.Y1 - 3.5) + rng.normal(size=n)
    return data


def run_bootstraps(monkeypatch, data, history=HISTORY, formulas=None, **options):
    formulas = formulas or (f"Y1 ~ {history} + A1", f"Y2 ~ {history} + A1 + Y1 + A2")
    study = fit_dtr(*formulas, data=data, **{"n_boot": 12} | options)._study
    assert supports_stacking(study.fit)
    stacked = study.coefficient_bootstrap
    monkeypatch.setattr(bootstrap, "supports_stacking", lambda fit: False)
    arguments = study.estimator, study.data.trajectories, study.fit, study.n_boot, study.runner
    return stacked, bootstrap.run_bootstrap(*arguments)


@pytest.mark.parametrize(
    ("arm_count", "options"),
    [
        (2, {}),
        (3, {"cluster": "site", "weights": "w"}),
        (2, {"penalty": None, "propensity": 0.5}),
        (2, {"penalty": L1(3), "dropout": {2: "lost"}}),
        (3, {"eligible": {2: "x3 > 2"}, "feasible": {2: {"x4 > 4": [0, 2]}}}),
        (2, {"rule": ["linear", "tree"]}),
        (2, {"history": WIDE_HISTORY}),
        (2, {"outcome_model": Ridge()}),
        (2, {"history": "x0 + x1 + C(site)", "penalty": None}),
    ],
)
@pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")
def test_batch_equals_separate_refits(monkeypatch, arm_count, options):
    data = simulate_cohort(arm_count)
    if "dropout" in options:
        data.loc[data.lost == 1, ["A2", "Y2"]] = np.nan
    assert_equal_draws(*run_bootstraps(monkeypatch, data, **options))


def test_batch_equals_separate_refits_with_heavy_tails(monkeypatch):
    data = simulate_cohort()
    data["Y2"] += np.random.default_rng(1).standard_t(1.5, len(data))
    assert_equal_draws(*run_bootstraps(monkeypatch, data, penalty=None))


def test_batch_equals_separate_refits_of_survival(monkeypatch):
    simulation = SurvivalSimulation(censoring_rate=0.03)
    options = {"formulas": simulation.formulas, "penalty": None} | simulation.options
    assert_equal_draws(*run_bootstraps(monkeypatch, simulation.sample(600), **options))


def assert_equal_draws(stacked, separate):
    assert stacked.draws and stacked.draws.keys() == separate.draws.keys()
    for index, draws in separate.draws.items():
        np.testing.assert_allclose(stacked.draws[index], draws, rtol=1e-6, atol=1e-8)
        np.testing.assert_array_equal(stacked.selections[index], separate.selections[index])


def test_fixed_imputation_leaves_the_spread_of_the_draws(monkeypatch):
    data = simulate_cohort()
    data.loc[data.x5 > 3.7, ["x0", "x1"]] = np.nan
    stacked, separate = run_bootstraps(monkeypatch, data, n_boot=100, missing="impute")
    for index, draws in separate.draws.items():
        np.testing.assert_allclose(stacked.draws[index].std(axis=0), draws.std(axis=0), rtol=0.05)
