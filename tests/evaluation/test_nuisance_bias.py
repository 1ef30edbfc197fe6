"""The jackknife estimate of the nuisance models' bias, and its effect on intervals."""

from dataclasses import replace

import numpy as np
import pytest

from dtrstat import fit_dtr
from dtrstat.datasets import Simulation, Stage, setting
from dtrstat.evaluation.aipw import HeldOutStep
from dtrstat.evaluation.nuisance_bias import estimate_score_biases


def compute_risk(patients):
    return (patients["x1"] * patients["x2"] > 0.3) & (patients["x3"] < 0.7)


PROTOCOL = Simulation(
    "protocol",
    [
        Stage(
            "A1",
            covariates=lambda n, _, rng: {f"x{j}": rng.standard_normal(n) for j in range(1, 5)},
            propensity=lambda patients: 0.15 + 0.7 * compute_risk(patients),
            outcome="Y1",
            mean=lambda patients: -2.0 * compute_risk(patients),
            arms=(0, 1),
        )
    ],
)


@pytest.fixture(scope="module")
def fit():
    return fit_dtr(*PROTOCOL.formulas, data=PROTOCOL.sample(400, 0), n_boot=0)


def test_estimate_matches_hand_calculation(fit):
    rows = np.arange(400)

    def build_fold(fold_rows, propensity, q_value):
        ones = np.ones(len(fold_rows))
        arrays = np.outer([1 - propensity, propensity], ones), np.outer([0, q_value], ones)
        return {0: HeldOutStep(fold_rows, ones, ones, *arrays, ones)}

    folds = [
        build_fold(r, *pair) for pair in [(0.2, 1), (0.6, -1)] for r in (rows[::2], rows[1::2])
    ]
    biases = estimate_score_biases(fit._study.fit.steps, folds, 2, [(rows % 2,)])
    # Under arm 1: 2 * 2 folds * [(0.4 / 0.2 - 1) (0 - 1) + (0.4 / 0.6 - 1) (0 + 1)] / 1.
    np.testing.assert_allclose(biases, np.where(rows % 2, -16 / 3, 0))


def test_interval_extends_towards_the_truth_under_a_protocol(fit):
    """Treated patients are sicker, so residual confounding understates the value of treating."""
    treated, untreated = fit.value_of(1), fit.value_of(0)
    assert treated.score_biases.mean() < -0.01 and untreated.score_biases.mean() > 0.01
    difference = treated - untreated
    lower, upper = replace(difference, score_biases=0.0).conf_int()
    extension = untreated.score_biases.mean() - treated.score_biases.mean()
    assert difference.conf_int() == pytest.approx((lower, upper + extension))
    assert (-difference).conf_int() == pytest.approx((-upper - extension, -lower))


def test_learned_and_stage_values_have_the_same_allowance(fit):
    assert np.abs(fit.value.score_biases).mean() > 0.01
    assert fit.stage_value(1).conf_int() == pytest.approx(fit.value.conf_int())


def test_known_propensities_give_no_allowance():
    simulation = setting(3)
    trial = fit_dtr(*simulation.formulas, data=simulation.sample(200), propensity=0.5, n_boot=0)
    assert not trial.value.score_biases.any()
