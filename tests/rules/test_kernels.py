"""Each kernel, against scikit-learn's and on a planted rule."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics.pairwise import polynomial_kernel

from dtrstat import Kernel, load
from dtrstat.rules.kernel.functions import KERNELS
from tests.rules.cohorts import (
    compute_quadratic_effect,
    compute_relative_regret,
    fit_one_stage,
    simulate_cohort,
)

REFERENCES = {
    "gaussian": RBF(),
    "laplacian": Matern(nu=0.5),
    "matern": Matern(nu=1.5),
    "polynomial": lambda x, y: polynomial_kernel(x, y, degree=3, gamma=1 / 3),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_matches_scikit_learn(name):
    landmarks, z = np.random.default_rng(0).normal(size=(2, 20, 2))
    bandwidths = np.array([0.5, 3])
    expected = REFERENCES[name](landmarks / bandwidths, z / bandwidths)
    assert KERNELS[name](landmarks, z, bandwidths) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", ["laplacian", "matern", "polynomial"])
def test_kernel_rule_is_recovered_named_and_saved(name, tmp_path):
    data = simulate_cohort()
    result = fit_one_stage(data, Kernel(kernel=name), n_folds=2, n_boot=0)
    assert compute_relative_regret(result, compute_quadratic_effect) < 0.02
    assert f"{name} kernel" in str(result.summary()).lower()
    result.save(tmp_path / "regime.json")
    loaded = load(tmp_path / "regime.json")
    assert loaded.decision_function(data).equals(result.decision_function(data))
