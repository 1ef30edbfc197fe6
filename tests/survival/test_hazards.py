"""Cox fits and the censoring transformation, against statsmodels and planted truth."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from dtrstat import fit_dtr
from dtrstat.datasets import SurvivalSimulation
from dtrstat.nuisance.hazard.cox import fit_cox
from dtrstat.nuisance.hazard.risk_sets import RiskSets


def test_cox_matches_phreg_with_ties_delayed_entry_and_weights():
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=(600, 2)), rng.integers(1, 4, 600)
    start = rng.integers(0, 3, 600) + 0.5
    stop = np.ceil(start + rng.exponential(6, 600) * np.exp(-x @ [0.7, -0.3]))
    is_event = rng.random(600) < 0.7
    risk_sets = RiskSets.from_times(stop, is_event, counts.astype(float), start)
    model = fit_cox(x, risk_sets, np.zeros(2, bool), None)
    rows = np.repeat(np.arange(600), counts)
    expected = PHReg(stop[rows], x[rows], is_event[rows], start[rows]).fit().params
    np.testing.assert_allclose(model.coef, expected, atol=1e-3)


def test_cox_finds_a_treatment_interaction():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 4))
    x[:, 3] = np.sign(x[:, 3])
    stop = rng.exponential(size=2000) * np.exp(-0.5 * x[:, 0] - 0.6 * x[:, 1] * x[:, 3])
    risk_sets = RiskSets.from_times(stop, np.ones(2000, bool), np.ones(2000))
    model = fit_cox(x, risk_sets, np.arange(4) == 3, np.array([3]))
    assert model.terms[0] == (1, 3)
    np.testing.assert_allclose(model.coef[:5], [0.5, 0, 0, 0, 0.6], atol=0.08)
    np.testing.assert_allclose(model.coef[5:], 0, atol=0.05)


@pytest.mark.parametrize("estimand", ["rmst", "survival"])
def test_null_censoring_model_is_kaplan_meier_with_tied_times(estimand):
    rng = np.random.default_rng(2)
    death, limit = np.ceil(rng.exponential([[8], [10]], (2, 400)))
    data = pd.DataFrame({"time": np.minimum(death, limit), "event": death <= limit})
    data["A1"] = rng.integers(0, 2, 400)
    fit = fit_dtr(
        "Surv(time, event) ~ A1",
        data=data,
        horizon=10,
        estimand=estimand,
        censoring_model="~ 1",
        n_boot=0,
    )
    curve = SurvfuncRight(data["time"], data["event"])
    assert curve.surv_times[:10].tolist() == list(range(1, 11))
    expected = 1 + curve.surv_prob[:9].sum() if estimand == "rmst" else curve.surv_prob[9]
    assert fit.value_of("observed", "ipw").estimate == pytest.approx(expected, rel=1e-9)
    assert fit.value_of("observed").estimate == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    "simulation",
    [
        SurvivalSimulation(censoring_rate=0.025, censoring_effect=0.8, horizon=24),
        SurvivalSimulation(
            decision_month=6, censoring_rate=0.025, censoring_effect=0.8, horizon=24,
            estimand="survival",
        ),
    ],
)  # fmt: skip
def test_value_is_unbiased_unless_both_models_are_wrong(simulation):
    data, truth = simulation.sample(30_000), simulation.true_value("observed", 500_000)

    def compute_z(**models):
        options = simulation.options | models | {"method": "qlearning", "n_folds": 2}
        value = fit_dtr(*simulation.formulas, data=data, n_boot=0, **options).value_of("observed")
        return abs(value.estimate - truth) / value.se

    assert compute_z(censoring_model="~ 1") < 3
    assert compute_z(outcome_model="~ 1") < 3
    assert compute_z(censoring_model="~ 1", outcome_model="~ 1") > 6
