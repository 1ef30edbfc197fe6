"""DWSurv and CALGB 8923's curves, against R's figures."""

import json

import numpy as np
import pandas as pd
import pytest

from dtrstat import DWSurv, fit_dtr


@pytest.fixture
def expected(shared):
    return json.loads((shared / "reference/expected_survival_dose.json").read_text())


@pytest.mark.parametrize(
    ("weight", "horizon"), [("overlap", 300), ("ipw", 1000), ("cipw", 2024), ("none", 500)]
)
@pytest.mark.filterwarnings("ignore:.*past all follow-up")
def test_dwsurv_matches_dtrreg_at_any_horizon(shared, expected, weight, horizon):
    data = pd.read_csv(shared / "reference/dwsurv.csv")
    data = data.assign(time=data["T1"] + data["T2"].fillna(0))
    data["start"] = data["T1"].where(data["A2"].notna())
    fit = fit_dtr(
        "~ X1 * A1 + Z1",
        "Surv(time, delta) ~ X2 * A2 + Z2 + X1",
        data=data,
        decision_times={2: "start"},
        horizon=horizon,
        method=DWSurv(weight),
        penalty=None,
        propensity=["~ X1", "~ X2"],
        censoring_model=["~ Z1", "~ Z1 + X2"],
    )
    stages = expected["dwsurv"]["figures"][weight].values()
    coefficients = [value for stage in stages for value in stage["psi"].values()]
    np.testing.assert_allclose(fit.params, coefficients, rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"dropout": {2: "rerandomised == 0"}}, {"eligible": {2: "rerandomised"}}]
)
def test_calgb_regimes_match_the_consent_weighted_curves(shared, expected, options):
    fit = fit_dtr(
        "~ induction",
        "Surv(months, died) ~ induction + maintenance",
        data=pd.read_csv(shared / "data/calgb8923.csv"),
        treatments=["induction", "maintenance"],
        decision_times={2: "response_months"},
        horizon=60,
        n_boot=0,
        **options,
    )
    figures = expected["calgb8923_consent_weighted"]["figures"]
    for name, regime in figures.items():
        value = fit.value_of((name[:2], name[2:]), "ipw")
        assert value.estimate == pytest.approx(regime["restricted_mean"]["60"], rel=1e-6)
    survival = figures["A1B2"]["survival"]
    curve = fit.estimate_survival_curve(("A1", "B2"), map(int, survival))
    np.testing.assert_allclose(curve["survival"], [*survival.values()], atol=0.002)
