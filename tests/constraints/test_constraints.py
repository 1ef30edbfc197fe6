"""Budgets and limits, against planted optima and direct counts."""

import pickle

import numpy as np
import pandas as pd
import pytest

from benchmarks.constraints import DESIGNS, FORMULAS, Design, compute_optimal_gain
from dtrstat import Budget, DTRError, MeanLimit, datasets, fit_dtr, load

BUDGET = Budget(stage=1, arm=1, max_share=0.3)


@pytest.fixture(scope="module")
def data():
    return DESIGNS["budget"].simulate_cohort(2000, 1)


def fit_stage(data, *constraints, formula=FORMULAS[0], **options):
    return fit_dtr(formula, data=data, constraints=constraints, **{"n_boot": 0} | options)


@pytest.fixture(scope="module")
def fit(data):
    return fit_stage(data, BUDGET, MeanLimit("toxicity", 0.9))


@pytest.mark.parametrize("name", DESIGNS)
def test_regime_is_near_the_constrained_optimum(name):
    design = DESIGNS[name]
    regime = design.fit_regime(design.simulate_cohort(20_000, 2))
    new = design.simulate_cohort(100_000, 0, regime)
    assert new.gain.mean() > 0.93 * compute_optimal_gain(design)
    for mean, limit in design.list_uses(new):
        assert mean < limit + 0.012


def test_earlier_stage_accounts_for_a_later_budget():
    """A1 costs 0.5 and raises the effect of A2 from 1 to 2, so it pays only if A2 follows."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=4000), **{a: rng.integers(2, size=4000) for a in ("A1", "A2")}}
    )
    data["Y"] = -0.5 * data.A1 + data.A2 * (1 + data.A1 + 0.2 * data.x) + rng.normal(0, 0.3, 4000)
    formulas = "~ x + A1", "Y ~ x + A1 + A2"
    assert fit_dtr(*formulas, data=data).predict(data, 1).mean() > 0.95
    regime = fit_dtr(*formulas, data=data, constraints=Budget(2, 1, 0))
    assert regime.predict(data, 1).mean() == regime.predict(data, 2).mean() == 0


def test_later_share_is_estimated_under_the_regime():
    design = DESIGNS["later budget, demand raised"]
    data = design.simulate_cohort(2000, 1)
    regime = design.fit_regime(data)
    _, lower, upper = regime.summary().constraints[0].attained
    assert regime.predict(data, 2).mean() < lower
    assert lower < design.simulate_cohort(50_000, 0, regime).A2.mean() < upper


def test_slack_constraints_change_nothing(data, fit):
    plain = fit_stage(data, n_boot=10)
    slack = fit_stage(data, Budget(1, 1, 0.95), MeanLimit("toxicity", 0.9), n_boot=10)
    pd.testing.assert_frame_equal(slack.tidy(), plain.tidy())
    assert slack.value.conf_int() == plain.value.conf_int()
    assert slack.summary().constraint_cost is None
    assert fit.params.equals(fit_stage(data, BUDGET).params)


def test_summary_has_attained_means_and_cost(data, fit, tmp_path):
    summary = fit.summary()
    share, risk = summary.constraints
    assert (share.is_binding, risk.is_binding) == (True, False)
    half_width = 1.96 * np.sqrt(0.3 * 0.7 / len(data))
    assert share.attained == pytest.approx((0.3, 0.3 - half_width, 0.3 + half_width), abs=0.005)
    assert risk.attained[0] == pytest.approx(fit.value_of("learned", outcome="toxicity").estimate)
    assert summary.constraint_cost[0] == pytest.approx((fit_stage(data).value - fit.value).estimate)
    assert "Lagrangian" in summary.method
    fit.report(tmp_path / "report.html")
    for text in (str(summary), (tmp_path / "report.html").read_text()):
        assert "limited to 30%" in text
        assert "Cost in" in text


def test_printed_and_saved_rules_are_the_applied_rule(data, fit, tmp_path):
    fit.save(tmp_path / "regime.json")
    loaded, expected = load(tmp_path / "regime.json"), fit.predict(data)
    assert 0.299 <= expected.mean() <= 0.3
    assert loaded.predict(data).equals(expected)
    assert str(loaded.summary()) == str(fit.summary())
    assert [loaded.predict(data[i : i + 1]).item() for i in range(10)] == expected[:10].tolist()
    rule = fit.summary().stages[0].rule
    columns = data.assign(Intercept=1)
    rows = rule.coefficients.itertuples()
    scores = sum(float(f"{row.estimate:.{rule.digits}g}") * columns[row.term] for row in rows)
    assert ((scores > 0) == expected).all()


def test_pickled_fit_keeps_its_limited_outcome(data):
    copy = pickle.loads(pickle.dumps(fit_stage(data, MeanLimit("toxicity", 0.12))))
    assert copy.summary().constraints[0].attained[0] == pytest.approx(0.12, abs=0.015)


@pytest.mark.parametrize("max_share", [0, 0.1, 0.3, 0.6])
def test_ties_never_break_the_budget(data, max_share):
    grouped = data.assign(u=data.x1 > 0, v=data.x2 > 0)
    regime = fit_stage(grouped, Budget(1, 1, max_share), formula="Y1 ~ u + v + A1")
    sizes = grouped.groupby(["u", "v"]).size()[::-1].cumsum() / len(data)
    assert regime.predict(grouped).mean() == max([0, *sizes[sizes <= max_share]])


@pytest.mark.parametrize("rule", ["linear", "spline"])
def test_constant_effect_still_uses_the_budget(data, rule):
    constant = data.assign(Y1=data.Y1 - data.gain + data.A1)
    assert not fit_stage(constant).selected[1]
    assert 0.295 < fit_stage(constant, BUDGET, rule=rule).predict(data).mean() <= 0.3


def test_budget_follows_weights_direction_and_reference_arm(data):
    weighted = data.assign(weight=np.where(data.x1 > 0, 3, 1))
    regime = fit_stage(weighted, Budget(1, 0, 0.9 / 3), weights="weight")
    assert regime.summary().constraints[0].is_binding is False
    regime = fit_stage(weighted, Budget(1, 0, 0.3), weights="weight", maximize=False)
    is_untreated = regime.predict(data) == 0
    assert 0.298 < np.average(is_untreated, weights=weighted.weight) <= 0.3
    assert data.x1[is_untreated].mean() > 0.5


def test_budgets_on_two_of_three_arms(data):
    arms = np.random.default_rng(0).choice(["a", "b", "c"], len(data))
    outcome = data.x5 + (arms == "b") * (2 + data.x1) + (arms == "c") * (2 + data.x2)
    trial = data.assign(A1=arms, Y1=outcome + data.Y1 - data.gain)
    regime = fit_stage(trial, Budget(1, "b", 0.2), Budget(1, "C ", 0.3))
    shares = regime.predict(trial).value_counts(normalize=True)
    assert 0.19 < shares["b"] <= 0.2
    assert 0.29 < shares["c"] <= 0.3


def test_mean_limit_allows_for_dropout(data):
    design, rng = DESIGNS["mean limit"], np.random.default_rng(0)
    cohort = design.simulate_cohort(20_000, 2)
    cohort.loc[rng.random(len(cohort)) < 0.1 + 0.5 * (cohort.x3 > 0), ["Y1", "toxicity"]] = np.nan
    regime = fit_stage(cohort, *design.constraints, dropout=True)
    assert design.simulate_cohort(50_000, 0, regime).risk.mean() == pytest.approx(0.12, abs=0.01)


def test_infeasible_limits_give_the_attainable_range(data):
    with pytest.raises(DTRError, match=r"range is estimated as 0\.0[3-6]\d* to 0\.2[3-7]"):
        fit_stage(data, MeanLimit("toxicity", 0.01))
    forced = data.assign(A1=data.A1.mask(data.x4 > 0, 1))
    with pytest.raises(DTRError, match=f"as {(data.x4 > 0).mean():.4g} to 1"):
        fit_stage(forced, BUDGET, feasible={1: {"x4 > 0": [1]}})


def test_budget_curve_matches_the_planted_gains(data):
    plain = fit_stage(data)
    curve = plain.estimate_budget_curve(1, 1, shares=[1, 0, 0.3])
    effects = np.sort(DESIGNS["budget"].effect(data))[::-1].clip(0)
    expected = [effects[: int(share * len(data))].sum() / len(data) for share in curve.index]
    assert curve.index.tolist() == [0, 0.3, 1]
    assert (curve.ci_lower <= expected).all()
    assert (curve.ci_upper >= expected).all()
    row = plain.estimate_budget_curve(1, 1, shares=0.3, over="observed").iloc[0]
    assert row.gain == pytest.approx(fit_stage(data, BUDGET).gain().estimate, abs=0.01)
    ax = plain.plot_budget_curve(1, 1, shares=[0, 0.3, 1])
    assert ax.lines[-1].get_ydata().tolist() == curve.gain.tolist()


def test_survival_takes_only_first_stage_budgets():
    simulation = datasets.SurvivalSimulation()
    cohort = simulation.sample(600)
    options = {"data": cohort, **simulation.options}
    arm = fit_dtr(*simulation.formulas, **options).predict(cohort, 1).mode()[0]
    regime = fit_dtr(*simulation.formulas, **options, constraints=Budget(1, arm, 0.2))
    assert 0.18 < (regime.predict(cohort, 1) == arm).mean() <= 0.2
    with pytest.raises(DTRError, match="must have `stage` 1"):
        fit_dtr(*simulation.formulas, **options, constraints=Budget(2, arm, 0.2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: Budget(1, 1, 30), "max_share"),
        (lambda data: Budget(0, 1, 0.3), "stage"),
        (lambda data: MeanLimit("toxicity", np.nan), "max_mean"),
        (lambda data: fit_stage(data, Budget(2, 1, 0.3)), "stage"),
        (lambda data: fit_stage(data, Budget(1, "drug", 0.3)), "no arm 'drug'"),
        (lambda data: fit_stage(data, MeanLimit("toxic", 0.3)), "toxic"),
        (lambda data: fit_stage(data, 0.3), "list of `Budget`"),
        (lambda data: fit_stage(data, BUDGET, BUDGET), "twice"),
        (lambda data: fit_stage(data, BUDGET, Budget(1, 0, 0.3)), "sum to at least 1"),
        (lambda data: fit_stage(data, BUDGET, method="dwols"), "default `method`"),
        (lambda data: fit_stage(data, BUDGET, rule="tree"), "need `rule`"),
        (lambda data: fit_stage(data, BUDGET).conf_int(), "no intervals"),
    ],
)
def test_invalid_calls_are_refused(data, call, message):
    with pytest.raises(DTRError, match=message):
        call(data)


@pytest.mark.parametrize(
    ("rule", "constraint"),
    [("spline", BUDGET), ("wavelet", BUDGET), ("kernel", MeanLimit("toxicity", 0.12))],
)
def test_nonlinear_rules_rank_by_a_curved_effect(rule, constraint, tmp_path):
    design = Design((constraint,), effect=lambda data: 0.5 + 2 * data.x1.abs())
    cohort = design.simulate_cohort(4000, 2)
    regime = fit_stage(cohort, constraint, rule=rule)
    regime.save(tmp_path / "regime.json", estimates=False)
    new = design.simulate_cohort(20_000, 0, load(tmp_path / "regime.json"))
    [(mean, limit)] = design.list_uses(new)
    assert mean == pytest.approx(limit, abs=0.02)
    assert new.gain.mean() > 0.9 * compute_optimal_gain(design)
    if constraint is BUDGET:
        assert 0.299 < regime.predict(cohort).mean() <= 0.3
