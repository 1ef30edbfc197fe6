"""A propensity column holds the probability of the treatment received."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, fit_dtr
from dtrstat.data.known_propensity import compute_known_propensity
from dtrstat.data.table import Table

DESIGNS = {
    "continuous": lambda rng, size: rng.uniform(0.3, 0.8, size),
    "symmetric": lambda rng, size: rng.uniform(0.1, 0.9, size),
    "constant": lambda rng, size: np.full(size, 2 / 3),
    "stratified": lambda rng, size: rng.choice([0.25, 0.5, 0.75], size),
    "rare": lambda rng, size: rng.beta(2, 12, size),
}


def read_column(values, arm, clusters=None):
    table = Table.from_data(pd.DataFrame({"p": values}))
    return compute_known_propensity("p", (0, 1), arm, None, None, table, clusters)


def draw_arms(rng, probability):
    return (rng.random(len(probability)) < probability).astype(int)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("fixed_arm", [0, 1])
def test_probability_of_a_fixed_arm_is_refused(design, fixed_arm):
    rng = np.random.default_rng(0)
    probability = DESIGNS[design](rng, 400)
    with pytest.raises(DTRError, match=r"'p'.*P\(A = 1\)"):
        read_column(probability if fixed_arm else 1 - probability, draw_arms(rng, probability))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("unit_count", "cluster_size"), [(12, 1), (40, 1), (400, 1), (8, 50)])
def test_correct_column_is_accepted(design, unit_count, cluster_size):
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(unit_count), cluster_size)
    for _ in range(20):
        probability = DESIGNS[design](rng, unit_count)
        arm, probability = draw_arms(rng, probability)[clusters], probability[clusters]
        propensity = read_column(np.where(arm, probability, 1 - probability), arm, clusters)
        np.testing.assert_allclose(propensity, [1 - probability, probability])


def test_miscalibrated_column_is_accepted():
    rng = np.random.default_rng(0)
    probability = rng.uniform(0.05, 0.7, 20_000)
    arm, shrunk = draw_arms(rng, probability), 0.25 + probability / 2
    np.testing.assert_allclose(read_column(np.where(arm, shrunk, 1 - shrunk), arm)[1], shrunk)


def test_fit_refuses_propensity_score_in_a_multicentre_study():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"p": rng.uniform(0.3, 0.8, 900), "Y": rng.normal(size=900)})
    data["A1"], data["site"] = draw_arms(rng, data.p), rng.integers(30, size=900)
    with pytest.raises(DTRError, match="fixed arm"):
        fit_dtr("Y ~ A1", data=data, propensity="p", cluster="site")
