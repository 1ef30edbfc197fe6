"""Intervals allow for clipping and scarce followers; risks stay in [0, 1]. Data are simulated."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import fit_dtr

pytestmark = pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")


def test_ipw_interval_covers_when_clipping_removes_most_of_a_group():
    rng, n = np.random.default_rng(0), 100_000
    frail = np.arange(n) < 0.04 * n
    data = pd.DataFrame({"frail": frail, "A1": rng.binomial(1, np.where(frail, 0.002, 0.5))})
    data["Y"] = data.A1 * np.where(frail, -10, 1) + rng.normal(0, 0.3, n)
    value = fit_dtr("Y ~ frail + A1", data=data, n_boot=0).value_of(1, "ipw")
    lower, upper = value.conf_int()
    assert value.estimate > 0.8 and lower < 0.56 < upper


def test_patients_without_a_decision_are_not_followers():
    rng, n = np.random.default_rng(0), 2000
    data = pd.DataFrame({"A1": rng.integers(2, size=n), "relapsed": np.arange(n) < 60})
    data["A2"] = np.where(data.relapsed, np.arange(n) < 4, np.nan)
    data["Y"] = rng.standard_normal(n)
    fit = fit_dtr("~ A1", "Y ~ A2", data=data, eligible={2: "relapsed"}, n_boot=0)
    assert fit.value_of((0, 1)).low_overlap and not fit.value_of((0, 0)).low_overlap


@pytest.mark.parametrize("maximize", [True, False])
def test_risk_and_its_interval_stay_within_zero_and_one(maximize):
    rng, n = np.random.default_rng(1), 150
    data = pd.DataFrame({"x": rng.standard_normal(n)})
    data["A1"] = (data.x + rng.standard_normal(n) > 0).astype(int)
    data["Y"] = ((data.A1 == 1) & (data.x < 1.5) | (data.x < -0.5)).astype(int)
    data["Y"] = data.Y if maximize else 1 - data.Y
    fit = fit_dtr("Y ~ x + A1", data=data, maximize=maximize, n_boot=20)
    assert fit.summary().values[["estimate", "ci_lower", "ci_upper"]].stack().between(0, 1).all()
    assert all(0 <= end <= 1 for end in fit.perturbation_value(20).conf_int())
    value = type(fit.value)(fit.value.scores * 0 + 1.023, fit.value.sampling, limits=(0, 1))
    observed = fit.value_of("observed")
    assert value.estimate == value.conf_int()[1] == 1
    assert (value - observed).estimate == pytest.approx(1 - data.Y.mean())
