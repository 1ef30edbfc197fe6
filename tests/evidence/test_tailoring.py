"""The best static regime, the test of effect modification, and the conclusion's numbers."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, datasets, fit_dtr
from dtrstat.evidence.conclusion import collect_tailoring_evidence
from tests.evidence.studies import fit_trial, simulate_trial


def collect_evidence(fit):
    return collect_tailoring_evidence(fit._study, 0.05)


def test_gain_over_best_static_matches_the_planted_gain():
    fit = fit_trial(simulate_trial(lambda d: 0.5 + 2 * d.x1, n=3000))
    gain = fit.gain("best_static")
    assert abs(gain.estimate - 0.5727) < 3 * gain.se  # The mean of max(-0.5 - 2 x, 0).
    assert np.array_equal(gain.scores, fit.gain((1,)).scores)
    assert fit.gain("best_static", "ipw").estimate == pytest.approx(fit.gain((1,), "ipw").estimate)
    evidence = collect_evidence(fit)
    assert (evidence.verdict, evidence.modified_stages) == ("benefit", (1,))
    assert (evidence.comparison.name, evidence.nonlinear_gains) == ("Always 1", ())


def test_best_static_is_selected_without_the_held_out_patients():
    fit = fit_trial(simulate_trial(lambda d: 2 * (d.x1 - d.x1.mean()), seed=3))
    static = np.array([fit.value_of((arm,)).scores for arm in (0, 1)])
    best, selected = fit.value_of("best_static").scores, set()
    for index, (train, test) in enumerate(fit._study.cross_fitter.fold_splits):
        scores = static[:, index // 5]
        selected.add(arm := scores[:, train].mean(axis=1).argmax())
        assert np.array_equal(best[index // 5, test], scores[arm, test])
    assert selected == {0, 1}


@pytest.mark.parametrize("effect", [0.0, 1.0])
def test_a_static_regime_has_no_gain_over_itself(effect):
    data = simulate_trial(lambda d: effect)
    fit = fit_dtr("Y ~ A", data=data, propensity="~ x2", n_boot=0)
    assert fit.gain("best_static").conf_int() == (0, 0)
    assert fit.test_tailoring().loc[1].tolist() == [0, 1]
    assert collect_evidence(fit).verdict == "no_evidence"


def test_minimising_selects_the_lowest_static_value():
    fit = fit_trial(simulate_trial(lambda d: 1 + 2 * d.x1), maximize=False)
    assert fit.value_of("best_static").estimate == pytest.approx(fit.value_of((0,)).estimate)
    assert fit.gain("best_static").conf_int()[0] > 0


def test_the_search_finds_a_switching_regime_among_too_many_to_list():
    rng, n = np.random.default_rng(0), 1500
    data = pd.DataFrame({"x": rng.normal(size=n)} | {f"A{t}": rng.choice(3, n) for t in (1, 2, 3)})
    data["Y"] = 2.0 * ((data.A1 == 0) & (data.A2 == 2)) + (data.A3 == 1) * (1 + 2 * data.x)
    data["Y"] += rng.normal(size=n)
    fit = fit_dtr("~ x + A1", "~ x + A1 + A2", "Y ~ x + A3", data=data, n_boot=0, n_folds=2)
    assert collect_evidence(fit).comparison.name == "Always 0, 2, 1"
    assert fit.value_of("best_static").estimate == pytest.approx(fit.value_of((0, 2, 1)).estimate)


def test_best_static_has_an_arm_for_each_disjoint_feasible_set():
    rng, n = np.random.default_rng(0), 900
    data = pd.DataFrame({"group": rng.choice(3, n), "x": rng.normal(size=n)})
    data["A"] = 2 * data.group + rng.choice(2, n)
    data["Y"] = data.A.isin([1, 2, 5]) * (1 + 2 * data.x) + rng.normal(size=n)
    feasible = {f"group == {g}": [2 * g, 2 * g + 1] for g in range(3)}
    fit = fit_dtr("Y ~ x + C(group) + A", data=data, feasible={1: feasible}, n_boot=0, n_folds=2)
    values = [
        fit.value_of((lambda h, arms=arms: np.array(arms)[h["group"]],)).estimate
        for arms in product((0, 1), (2, 3), (4, 5))
    ]
    assert fit.value_of("best_static").estimate == pytest.approx(max(values))
    assert fit.test_tailoring().loc[1, "p_value"] < 1e-6


def test_each_stage_is_tested_separately_under_dropout_and_eligibility():
    data = simulate_trial(lambda d: 1.0, n=1500).rename(columns={"A": "A1"})
    rng = np.random.default_rng(1)
    data["A2"] = np.where(data.x3 > -0.5, rng.choice(2, len(data)), np.nan)
    data["Y"] += np.nan_to_num((data.A2 - 0.5) * data.x1)
    data.loc[rng.random(len(data)) < 0.1, "Y"] = np.nan
    formulas = "~ x1 + x2 + x3 + A1", "Y ~ x1 + x2 + A2"
    fit = fit_dtr(*formulas, data=data, eligible={2: "x3 > -0.5"}, dropout=True, n_boot=0)
    table = fit.test_tailoring()
    assert (table.index.name, table.index.tolist()) == ("stage", [1, 2])
    assert table.loc[2, "p_value"] < 1e-6 < 0.01 < table.loc[1, "p_value"]


def test_site_effects_are_not_evidence_for_a_site_level_term():
    rng, site = np.random.default_rng(2), np.arange(2000) % 20
    effects, sizes = rng.normal(size=(2, 20))
    data = simulate_trial(lambda d: 2 * effects[site], n=2000).assign(site=site, x3=sizes[site])
    assert fit_trial(data).test_tailoring().loc[1, "p_value"] < 0.01
    assert fit_trial(data, cluster="site").test_tailoring().loc[1, "p_value"] > 0.05


@pytest.mark.parametrize("effect", [lambda d: 2 * d.x1 * d.x3, lambda d: 2 * np.cos(2 * d.x1)])
def test_a_nonlinear_boundary_is_reported_for_linear_rules(effect):
    data = simulate_trial(effect, n=1500)
    [found] = collect_evidence(fit := fit_trial(data)).nonlinear_gains
    regret = np.mean(effect(data).clip(0) - effect(data) * fit.predict(data))
    assert found.stage == 1
    assert fit.test_tailoring().loc[1, "p_value"] < 1e-6
    assert abs(found.gain - regret) < 4 * found.se


def test_a_curved_effect_with_a_linear_boundary_is_not_reported():
    fit = fit_trial(simulate_trial(lambda d: 2 * np.sign(d.x1), n=1500))
    assert collect_evidence(fit).nonlinear_gains == ()


@pytest.mark.parametrize("seed", [0, 1])
def test_poats_gives_no_evidence_for_tailoring(shared, seed):
    data = pd.read_csv(shared / "data" / "poats.csv").fillna({"Y2": 0})
    base = "age + male + pain + ever_heroin + major_depression"
    formulas = f"Y1 ~ {base} + withdrawal0 + A1", f"Y2 ~ {base} + Y1 + withdrawal1 + A1 + A2"
    options = {"eligible": {2: "status == 'phase2'"}, "missing": "impute", "random_state": seed}
    evidence = collect_evidence(fit_dtr(*formulas, data=data, n_boot=0, **options))
    assert evidence.verdict == "no_evidence"
    assert min(evidence.p_values) > 0.1


def test_survival_fits_have_all_evidence_but_second_outcomes():
    simulation = datasets.SurvivalSimulation()
    data = simulation.sample(500)
    fit = fit_dtr(*simulation.formulas, data=data, n_boot=0, n_folds=2, **simulation.options)
    evidence = collect_evidence(fit)
    assert evidence.comparison.gain == fit.gain("best_static").estimate
    assert fit.predict_effects(data, 2).effect.notna().equals(fit.predict(data, 2).notna())
    spec = fit._study.data.spec.survival
    for name in (*spec.time.column_names, *spec.event.column_names, spec.decision_times[1]):
        with pytest.raises(DTRError, match="not known at the first decision"):
            fit.estimate_subgroup_gains(f"{name} > 0.5")
    for call in (lambda: fit.value_of("learned", outcome="age"), fit.estimate_risk_ratio):
        with pytest.raises(DTRError, match="Surv"):
            call()
