"""Each patient's effect, interval and stability, against planted effects."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, DTRWarning, fit_dtr
from tests.evidence.studies import fit_trial, simulate_trial

EFFECTS = {
    "linear": lambda d: 0.5 + d.x1,
    "step": lambda d: 1.5 * np.sign(d.x1),
    "product": lambda d: 1.5 * d.x1 * d.x3,
    "wave": lambda d: 1.5 * np.sin(2.5 * d.x1),
}


def measure_coverage(table, truth):
    return ((table.ci_lower <= truth) & (truth <= table.ci_upper)).mean()


@pytest.mark.parametrize("name", EFFECTS)
def test_intervals_cover_the_planted_effect_and_are_informative(name):
    effect = EFFECTS[name]
    fit = fit_trial(simulate_trial(effect, n=2500), n_folds=2)
    new = simulate_trial(effect, seed=1).rename(index=str)
    table = fit.predict_effects(new)
    truth = effect(new) * (2 * table.recommended - 1)
    assert table.recommended.equals(fit.predict(new))
    assert measure_coverage(table, truth) >= 0.88
    assert (table.effect - truth).abs().median() < 0.25
    assert (table.ci_upper - table.ci_lower).median() < 2


def test_effects_are_in_outcome_units_and_positive_is_better():
    data = simulate_trial(EFFECTS["linear"])
    table = fit_trial(data).predict_effects(data)
    scaled = fit_trial(data.assign(Y=7 - 1000 * data.Y), maximize=False).predict_effects(data)
    limits = ["effect", "ci_lower", "ci_upper"]
    assert np.allclose(scaled[limits], 1000 * table[limits], rtol=1e-3, atol=1)
    narrow = fit_trial(data).predict_effects(data, alpha=0.5)
    assert (narrow.ci_lower > table.ci_lower).all()


@pytest.mark.parametrize("rule", ["linear", "spline"])
def test_stability_falls_at_the_boundary(rule):
    data = simulate_trial(lambda d: 1.5 * d.x1)
    stability = fit_trial(data, rule=rule).predict_effects(data).stability
    assert stability[data.x1.abs() > 1].mean() > 0.98
    assert 0.4 < stability[data.x1.abs() < 0.05].mean() < 0.9


def test_the_comparator_is_the_best_other_feasible_arm_of_eligible_patients():
    rng, n = np.random.default_rng(0), 2400
    data = pd.DataFrame({"x": rng.normal(size=n), "group": rng.choice(4, n)})
    data["A1"] = rng.choice(2, n)
    data["A2"] = (rng.random(n) * np.array([1, 1, 2, 3])[data.group]).astype(int)
    means = np.array([0 * data.x, 1 + data.x, 1 - data.x])
    data["Y"] = means[data.A2, np.arange(n)] + 0.5 * rng.normal(size=n)
    data["A2"] = data.A2.where(data.group > 0)
    options = {
        "eligible": {2: "group > 0"},
        "feasible": {2: {"group == 1": [0], "group == 2": [0, 1]}},
    }
    fit = fit_dtr("~ x + A1", "Y ~ x + A2", data=data, n_boot=0, n_folds=2, **options)
    table = fit.predict_effects(data, 2)
    assert table[data.group == 0].isna().all(axis=None)
    assert table.effect[data.group == 1].isna().all()
    assert (table.stability[data.group == 1] == 1).all()
    for group in (2, 3):
        rows = np.flatnonzero(data.group == group)
        arms, options = table.recommended[rows].astype(int), means[:group, rows]
        others = np.where(np.arange(group)[:, None] == arms.to_numpy(), -np.inf, options)
        truth = means[arms, rows] - others.max(axis=0)
        assert np.abs(table.effect[rows] - truth).mean() < 0.12


def test_weights_define_the_population_that_is_averaged_over():
    data = simulate_trial(lambda d: 1.0 + 2 * (d.index % 2), n=3000)
    fit = fit_trial(data.assign(w=1 + 8 * (data.index % 2)), weights="w", n_folds=2)
    assert fit.predict_effects(data).effect.mean() == pytest.approx(2.8, abs=0.15)


def test_clusters_widen_the_intervals():
    site = np.arange(1500) % 15
    site_effects = np.random.default_rng(0).normal(size=15)
    data = simulate_trial(lambda d: 2 + 1.5 * site_effects[site], n=1500).assign(site=site)
    tables = (fit_trial(data, cluster=name).predict_effects(data) for name in (None, "site"))
    independent, clustered = ((table.ci_upper - table.ci_lower).mean() for table in tables)
    assert clustered > 1.5 * independent


def test_columns_and_arguments_are_checked():
    data = simulate_trial(lambda d: 3 * d.x1)
    fit = fit_trial(data)
    absent = next(name for name in ("x2", "x3") if name not in fit.selected[1])
    with pytest.warns(DTRWarning, match=f"has no '{absent}'"):
        table = fit.predict_effects(data.drop(columns=absent))
    assert (table.effect - 3 * data.x1.abs()).abs().median() < 0.3
    assert fit.predict_effects(data.head(0)).empty
    for arguments, name in [({"stage": 2}, "stage"), ({"alpha": 5}, "alpha")]:
        with pytest.raises(DTRError, match=name):
            fit.predict_effects(data, **arguments)
    with pytest.raises(DTRError, match="x1"):
        fit.predict_effects(data.drop(columns="x1"))


def test_an_arm_without_support_has_no_effect_estimate():
    data = simulate_trial(lambda d: 1.0, n=1500)
    data.loc[data.x3 > 0.8, "A"] = 0
    fit = fit_trial(data, n_folds=2)
    table = fit.predict_effects(data)
    assert table.recommended.equals(fit.predict(data))
    assert table.effect[data.x3 > 1].isna().all()
    assert table.effect[data.x3 < 0.5].notna().all()


def test_stability_spreads_the_folds_rules_by_the_jackknife_factor():
    fit = fit_dtr("Y ~ x1 + A", data=simulate_trial(lambda d: d.x1), n_boot=0)
    grid = pd.DataFrame({"x1": np.linspace(-0.5, 0.5, 41)})
    folds = fit._study.cross_fitter.fitted_folds
    coef = np.array([fold.rules[0].linear_coefficients[0] for fold in folds])
    intercepts, slopes = (2 * coef - coef.mean(axis=0)).T  # The root of 5 folds less 1 is 2.
    arms = intercepts[:, None] + np.outer(slopes, grid.x1) > 0
    expected = (arms == fit.predict(grid).to_numpy()).mean(axis=0)
    assert np.allclose(fit.predict_effects(grid).stability, expected)
