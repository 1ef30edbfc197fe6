"""The diagnostics count correctly, name what is wrong, and are silent on a valid trial."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from dtrstat import DTRESLO, DTRError, DTRWarning
from dtrstat.evaluation.estimator import RegimeEstimator
from tests.results import trials
from tests.results.trials import flatten_text

ONE_STAGE = trials.FORMULAS[:1]


def simulate_assignment(probability, n=2000):
    """One stage, at which `probability(data)` is the propensity of 'low', the best arm if x > 0."""
    data, rng = trials.simulate_trial(n), np.random.default_rng(1)
    low = rng.random(n) < probability(data)
    return data.assign(A1=np.where(low, "low", "high"), Y1=2 * data.x * low + rng.normal(size=n))


@pytest.mark.parametrize("propensity", [None, 0.5])
def test_valid_trial_has_no_findings_and_needs_no_refit(propensity, monkeypatch):
    fits = [
        trials.fit(trials.simulate_trial(150, seed), propensity=propensity) for seed in range(10)
    ]
    monkeypatch.setattr(RegimeEstimator, "fit", None)
    assert [fit.diagnostics().findings for fit in fits] == [()] * 10


def test_disjoint_feasible_sets_are_not_flagged_as_imbalance():
    data = trials.simulate_trial(600)
    other = np.where(data.A1 == "low", "add", "switch")
    data["A1"] = data.A1.where(data.x > 0, other)
    feasible = {"x > 0": ["high", "low"], "x <= 0": ["add", "switch"]}
    assert trials.fit(data, ONE_STAGE, feasible=feasible).diagnostics().findings == ()


def test_flow_and_weights_match_hand_count():
    data = trials.simulate_trial().assign(
        is_lost=lambda d: d.index < 50, due=lambda d: d.index < 370
    )
    data.loc[data.is_lost | ~data.due, "A2"] = data.loc[data.is_lost, "Y2"] = None
    fit = trials.fit(data, dropout={2: "is_lost"}, eligible={2: "due"}, propensity=0.5)
    diagnostics = fit.diagnostics()
    flow = diagnostics.flow[["lost_before", "in_study", "decided", "no_decision"]]
    assert flow.to_numpy().tolist() == [[0, 400, 400, 0], [50, 350, 320, 30]]
    kept = (fit.predict(data, 1) == data.A1) & ~data.is_lost
    kept &= (fit.predict(data, 2) == data.A2) | ~data.due
    assert diagnostics.weights.followed[1] == kept.sum()
    assert "12% of patients were lost" in flatten_text(diagnostics)


def test_balance_and_effective_size_match_hand_calculation():
    data = simulate_assignment(lambda d: expit(d.x))
    low = data.A1 == "low"
    data["p"] = np.where(low, expit(data.x), expit(-data.x))
    diagnostics = trials.fit(data, ONE_STAGE, propensity="p").diagnostics()
    sd = np.sqrt((data.x[low].var(ddof=0) + data.x[~low].var(ddof=0)) / 2)
    row = diagnostics.balance.set_index("term").loc["x"]
    for actual, weights in ((row.before, data.p * 0 + 1), (row.after, 1 / data.p)):
        means = [np.average(data.x[group], weights=weights[group]) for group in (low, ~low)]
        assert actual == pytest.approx((means[0] - means[1]) / sd)
    inverse = 1 / data.p[low]
    always = diagnostics.weights.set_index("regime").loc["Always low"]
    assert always.effective_n == pytest.approx(inverse.sum() ** 2 / (inverse**2).sum())
    assert diagnostics.findings == ()


def test_omitted_confounder_is_named():
    fit = trials.fit(simulate_assignment(lambda d: expit(d.x)), ONE_STAGE, propensity="~ age")
    (finding,) = fit.diagnostics().findings
    assert "'x' unbalanced" in finding.message and "propensity=" in finding.advice


def test_positivity_violation_sets_low_overlap():
    fit = trials.fit(simulate_assignment(lambda d: expit(-6 * d.x)), ONE_STAGE, feasible=0)
    raised = fit.diagnostics().overlap.raised.sum()
    assert raised == pytest.approx(
        (abs(trials.simulate_trial(2000).x) > np.log(99) / 6).sum(), rel=0.15
    )
    text = flatten_text(fit.summary())
    assert f"{raised} propensities were below 0.01" in text and "its value is unreliable" in text
    with pytest.warns(DTRWarning, match="unreliable"):
        assert fit.value.low_overlap


def test_subgroup_without_an_arm_is_named():
    data = simulate_assignment(lambda d: 0.5 * (d.age < 80))
    fit = trials.fit(data.assign(frail=data.age >= 80), ["Y1 ~ x + frail + A1"])
    frail, diagnostics = (data.age >= 80).sum(), fit.diagnostics()
    assert f"None of the {frail} patients with frail = 1 received 'low'" in flatten_text(
        diagnostics
    )


def test_small_arm_fits_with_warnings():
    data = trials.simulate_trial(60).assign(A1=["low"] * 3 + ["high"] * 57)
    with pytest.warns(DTRWarning, match="only 3 patients"):
        fit = trials.fit(data, n_folds=5)
    summary = fit.summary()
    assert flatten_text(summary).count("3 patients received") == 1
    assert summary.values.set_index("regime").low_overlap["Always low, low"]
    assert "Serious, stage 1: Only 3 patients" in flatten_text(fit.diagnostics())
    assert "ridge for many covariates" in fit.diagnostics().convergence.detail[0]


def test_few_clusters_are_reported():
    data = trials.simulate_trial().assign(ward=lambda d: d.index % 8)
    assert "With 8 clusters" in flatten_text(trials.fit(data, cluster="ward").summary())


def test_nonconvergence_is_reported_for_fit_folds_and_refits():
    class UnconvergedMethod(DTRESLO):
        def fit(self, data):
            fitted = super().fit(data)
            return replace(fitted, stages=(replace(fitted.stages[0], converged=False),))

    with pytest.warns(DTRWarning, match="before converging"):
        fit = trials.fit(formulas=ONE_STAGE, method=UnconvergedMethod())
    for text in (flatten_text(fit.summary()), flatten_text(fit.diagnostics())):
        assert "optimiser stopped before converging" in text
        assert "held-out folds" in text and "20 of 20 bootstrap refits" in text
    assert fit.diagnostics().convergence.converged.equals(pd.Series([True, False], dtype="boolean"))


def test_failed_refits_are_counted_in_the_summary():
    class FailingMethod(DTRESLO):
        def fit(self, data):
            if data.weights[0] > 1.5:
                raise DTRError("no")
            return super().fit(data)

    with pytest.warns(DTRWarning, match="refits failed") as caught:
        text = flatten_text(trials.fit(formulas=ONE_STAGE, method=FailingMethod()).summary())
    assert f"! {str(caught[0].message).split()[0]} of 20 bootstrap refits failed" in text
