"""The value from each stage onwards, on simulated trials with a known truth."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, fit_dtr

COUNT = 3000
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"A1": RNG.integers(2, size=COUNT), "alive": RNG.random(COUNT) < 0.6})
DATA["A2"] = np.where(DATA.alive, RNG.integers(2, size=COUNT), np.nan)
DATA["Y1"] = 10 + DATA.A1
DATA["Y2"] = np.where(DATA.alive, 4 * DATA.A1 + DATA.A2 + RNG.normal(0, 0.1, COUNT), 0)


def fit_trial(data=DATA, **options):
    formulas = "Y1 ~ A1", "Y2 ~ A1 + A2"
    return fit_dtr(*formulas, data=data, eligible={2: "alive"}, n_boot=0, **options)


def test_later_stage_keeps_observed_history_and_omits_earlier_outcomes():
    fit, expected = fit_trial(), 4 * DATA.A1[DATA.alive] + 1
    assert fit.stage_value(1).estimate == pytest.approx(fit.value.estimate)
    assert fit.stage_value(2).estimate == pytest.approx(expected.mean(), abs=0.02)
    assert fit.stage_value(2).se == pytest.approx(expected.sem(), rel=0.05)
    perturbed = fit.perturbation_value(80, stage=2)
    assert perturbed.estimate == fit.stage_value(2).estimate
    assert perturbed.se == pytest.approx(expected.sem(), rel=0.25)


def test_minimised_outcome_with_dropout_keeps_its_scale():
    is_lost = DATA.alive & (np.arange(COUNT) % 2 < DATA.A1)
    data = DATA.assign(Y1=-DATA.Y1, Y2=-DATA.Y2.mask(is_lost))
    value = fit_trial(data, maximize=False, dropout=True).stage_value(2)
    assert value.estimate == pytest.approx(-4 * DATA.A1[DATA.alive].mean() - 1, abs=0.03)


def test_unknown_stage_is_refused():
    with pytest.raises(DTRError, match="from 1 to 2"):
        fit_trial().perturbation_value(stage=3)
