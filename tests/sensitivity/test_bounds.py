"""Sensitivity bounds against closed forms, linear programming and planted confounders."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.optimize import linprog
from scipy.special import expit
from scipy.stats import norm

from dtrstat import DTRError, fit_dtr, load
from dtrstat.sensitivity.bias_scores import transform_outcome
from tests.results import trials

GAMMAS = [1, 1.5, 2, 4]


def simulate_one_stage(row_count=12_000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x", "unrelated", "noise"])
    data["sick"] = (rng.random(row_count) < 0.5).astype(int)
    data["propensity"] = np.where(data.sick, 0.75, 0.25)
    data["A1"] = (rng.random(row_count) < data.propensity).astype(int)
    return data.assign(uniform=rng.random(row_count))


def fit_one_stage(data, **options):
    return fit_dtr("Y ~ x + sick + unrelated + A1", data=data, n_boot=0, n_folds=2, **options)


def compute_normal_bias(gamma):
    """Return the largest bias for a standard normal outcome, divided by 1 - propensity."""
    return (gamma - 1 / gamma) * norm.pdf(norm.ppf(gamma / (1 + gamma)))


def compute_half_widths(bounds, prefix="value"):
    return ((bounds[f"{prefix}_upper"] - bounds[f"{prefix}_lower"]) / 2).to_numpy()


def maximize_mean(values, probabilities, propensity, gamma):
    """Return the law with the largest mean of `values` under one stage's model."""
    bounds = np.outer(probabilities, [1 / gamma, gamma])
    law = linprog(-values, A_eq=np.ones((1, len(values))), b_eq=[1], bounds=bounds).x
    return propensity * probabilities + (1 - propensity) * law


@pytest.fixture(scope="module")
def fit():
    return trials.fit(trials.simulate_trial(600, arms=("high", "low", "none")))


def test_one_stage_bounds_match_the_closed_form_with_unequal_variances_and_weights():
    data = simulate_one_stage()
    scale, data["weight"] = np.where(data.sick, 0.5, 2), 1.0 + data.sick
    data["Y"] = 3 * data.x + data.A1 + scale * data.noise
    analysis = fit_one_stage(data, weights="weight").analyze_sensitivity(GAMMAS, regime=(1,))
    factor = np.average((1 - data.propensity) * scale, weights=data.weight)
    expected = factor * compute_normal_bias(np.array(GAMMAS))
    assert compute_half_widths(analysis.bounds) == pytest.approx(expected, rel=0.04)
    # The odds are 3 and 1 / 3 with `sick`; without it they are 7 / 5 under these weights.
    implied = analysis.benchmarks.loc[1, "gamma"]
    assert implied.index[0] == "sick"
    assert implied["sick"] == pytest.approx(3 * 7 / 5, rel=0.08)
    assert implied["unrelated"] < 1.1


@pytest.mark.parametrize("maximize", [True, False])
def test_binary_bounds_match_the_closed_form(maximize):
    data = simulate_one_stage()
    risk = np.where(data.sick, 0.6, 0.1)
    data["Y"] = (data.uniform < risk).astype(int)
    fit = fit_one_stage(data, maximize=maximize)
    bounds = fit.analyze_sensitivity([2, 4, 100], regime=(1,)).bounds
    usual, deviation = fit.value_of((1,)).estimate, 1 - data.propensity
    for gamma in (2, 4):
        up = np.mean(deviation * (np.minimum(gamma * risk, 1 - (1 - risk) / gamma) - risk))
        down = np.mean(deviation * (risk - np.maximum(risk / gamma, 1 - (1 - risk) * gamma)))
        row = bounds.loc[gamma]
        assert [row.value_upper - usual, usual - row.value_lower] == pytest.approx([up, down], 0.12)
        gains = np.array([row.value_lower, row.value_upper]) - data.Y.mean()
        assert [row.gain_lower, row.gain_upper] == pytest.approx(
            gains if maximize else -gains[::-1]
        )
    assert 0 <= bounds.value_ci_lower.min() < bounds.value_ci_upper.max() <= 1


def test_two_stage_map_attains_the_linear_program_and_exceeds_it_elsewhere():
    values, gamma = np.array([-1.0, 0, 0.5, 4]), 2.5
    laws, propensities = np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]]), [0.3, 0.8]
    later = sum(maximize_mean(values, laws[i], propensities[i], gamma) for i in (0, 1)) / 2
    sharp = maximize_mean(values, later, 0.4, gamma) @ values
    deviation = 1 - np.array([np.full(8, 0.4), np.repeat(propensities, 4)])
    bounds = []
    for first, *second in product(values, repeat=3):
        quantiles = np.array([np.full(8, first), np.repeat(second, 4)])
        transformed = transform_outcome(np.tile(values, 2), quantiles, deviation, gamma)
        bounds.append(transformed @ laws.ravel() / 2)
    assert min(bounds) == pytest.approx(sharp)


@pytest.mark.parametrize("known", [None, {1: 0.5}, {2: 0.5}])
def test_two_stage_bounds_are_sharp_with_eligibility_and_dropout(known):
    rng, count, gamma = np.random.default_rng(1), 12_000, 2.0 if known else 5.0
    data = pd.DataFrame({"x": rng.normal(size=count), "stayed": rng.random(count) < 0.6})
    data["A1"], second = rng.integers(2, size=(2, count))
    data["A2"] = np.where(data.stayed, second, np.nan)
    data["Y"] = (data.x + rng.normal(size=count)).mask(rng.random(count) < expit(data.x - 2))
    options = {"eligible": {2: "stayed"}, "dropout": True, "n_boot": 0, "n_folds": 2}
    fit = fit_dtr("~ x + A1", "Y ~ x + A2", data=data, propensity=known, **options)
    noise, law = norm.ppf((np.arange(200) + 0.5) / 200), np.full(200, 1 / 200)
    if 2 not in (known or {}):
        law = 0.4 * law + 0.6 * maximize_mean(noise, law, 0.5, gamma)
    if 1 not in (known or {}):
        law = maximize_mean(noise, law, 0.5, gamma)
    analysis = fit.analyze_sensitivity(gamma, regime=(1, 0))
    assert compute_half_widths(analysis.bounds) == pytest.approx(law @ noise, rel=0.06)
    assert analysis.exempt_stages == tuple(known or ())


def test_restricted_mean_bounds_allow_for_censoring():
    data, rng = simulate_one_stage(6000), np.random.default_rng(2)
    time, censoring = -np.log(data.uniform), rng.exponential(np.where(data.sick, 1.5, 4))
    data["time"], data["died"] = np.minimum(time, censoring), time < censoring
    fit = fit_dtr("Surv(time, died) ~ sick + A1", data=data, horizon=1.5, n_boot=0, n_folds=2)
    values, law = np.minimum(-np.log((np.arange(200) + 0.5) / 200), 1.5), np.full(200, 1 / 200)
    upper, lower = (maximize_mean(sign * values, law, 0.5, 2) @ values for sign in (1, -1))
    bounds = fit.analyze_sensitivity(2, regime=(1,)).bounds
    assert compute_half_widths(bounds) == pytest.approx((upper - lower) / 2, rel=0.06)


def test_patients_on_whom_two_regimes_agree_add_no_width():
    data = simulate_one_stage()
    data["Y"] = data.x + 5 * data.sick + data.noise
    fit, regime = fit_one_stage(data), (lambda history: (history["x"] > 1).astype(int),)
    bounds = fit.analyze_sensitivity(2, regime, over=(0,)).bounds
    # Where they differ, the two arms' values of 1 - propensity sum to 1.
    expected = norm.sf(1) * compute_normal_bias(2)
    assert compute_half_widths(bounds, "gain") == pytest.approx(expected, rel=0.08)
    assert not fit.analyze_sensitivity(2, regime, over=regime).bounds.iloc[0, :4].any()


def test_bounds_are_doubly_robust_to_a_wrong_propensity_model():
    data = simulate_one_stage()
    data["A1"] = (data.uniform < np.where(data.sick, 0.9, 0.5)).astype(int)
    data["Y"] = np.where(data.sick, 0.2, 2) * data.noise
    bounds = fit_one_stage(data, propensity="~ 1").analyze_sensitivity(2, regime=(1,)).bounds
    expected = (0.1 * 0.2 + 0.5 * 2) / 2 * compute_normal_bias(2)
    assert compute_half_widths(bounds) == pytest.approx(expected, rel=0.12)


def test_implied_gamma_of_a_protocol_condition():
    data = simulate_one_stage(5000)
    data["A1"] = (data.uniform < np.where((data.x > 0) & data.sick, 0.8, 0.2)).astype(int)
    data["Y"] = data.noise + 2 * (data.x > 0) * data.sick
    implied = fit_one_stage(data).analyze_sensitivity(1).benchmarks.loc[1, "gamma"]
    # Without either condition, those who meet the other have a propensity of 0.5.
    assert list(implied[["x", "sick", "unrelated"]]) == pytest.approx([4, 4, 1], rel=0.25)


def test_wrong_quantile_model_is_conservative():
    data = simulate_one_stage()
    data["Y"] = 2 * data.x + data.noise
    bounds = fit_one_stage(data, outcome_model="~ 1").analyze_sensitivity(2, regime=(1,)).bounds
    assert compute_half_widths(bounds) > 1.5 * 0.5 * compute_normal_bias(2)


@pytest.mark.parametrize("over", ["observed", "best_static", ("low", "none")])
def test_bounds_start_at_the_usual_estimate_and_are_nested(fit, over):
    bounds = fit.analyze_sensitivity([3, 1, 1.2, 10, 2, 2], over=over, alpha=0.1).bounds
    gain, value = fit.gain(over), fit.value
    expected = [x for e in (gain, value) for x in (e.estimate, e.estimate, *e.conf_int(0.1))]
    assert list(bounds.index) == [1, 1.2, 2, 3, 10]
    assert list(bounds.loc[1]) == pytest.approx(expected, abs=1e-12)
    assert (bounds.diff()[1:] * ([-1, 1] * 4) > 0).all(axis=None)


@pytest.mark.parametrize(
    ("regimes", "side"), [(("learned", "observed"), "lower"), (("observed", "learned"), "upper")]
)
def test_tipping_gammas_are_the_roots(fit, regimes, side):
    analysis = fit.analyze_sensitivity(1, *regimes)
    roots = [analysis.tipping_gamma, analysis.estimate_tipping_gamma]
    bounds = fit.analyze_sensitivity(roots, *regimes).bounds
    assert 1 < roots[0] < roots[1]
    assert np.diag(bounds[[f"ci_{side}", f"gain_{side}"]]) == pytest.approx([0, 0], abs=0.01)
    claim = "better" if side == "lower" else "worse"
    assert f"is {claim} than" in analysis.conclusion
    assert f"factor of {roots[0]:.2f}" in trials.flatten_text(analysis)


def test_randomised_trial_is_exempt_and_a_null_gain_tips_at_one():
    fit = trials.fit(propensity=0.5)
    analysis = fit.analyze_sensitivity()
    assert (analysis.bounds.gain_lower == fit.gain().estimate).all()
    assert analysis.tipping_gamma == np.inf
    assert analysis.benchmarks.empty
    assert "probabilities are known" in trials.flatten_text(analysis)
    assert fit.analyze_sensitivity(regime=("low", "low")).tipping_gamma == 1


def test_bounds_scale_with_the_outcome(fit):
    data = trials.simulate_trial(600, arms=("high", "low", "none"))
    scaled = trials.fit(data.assign(Y1=1e4 * data.Y1 + 1e6, Y2=1e4 * data.Y2))
    actual, expected = (f.analyze_sensitivity(2).bounds.iloc[0, :4] for f in (scaled, fit))
    assert list(actual) == pytest.approx(list(1e4 * expected), rel=1e-4)


def test_plot_draws_the_bounds_and_the_tipping_gamma(fit):
    analysis = fit.analyze_sensitivity([1, 2, 20])
    ax = analysis.plot(ax=Figure().add_subplot())
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert heights.min() == analysis.bounds.gain_lower.min()
    assert analysis.tipping_gamma in [line.get_xdata()[0] for line in ax.lines]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("gammas", value) for value in (0.5, [], [1, np.nan], "2", None, [True], 101, [[2]])],
        ("regime", "best"),
        ("over", ("low",)),
        ("alpha", 5),
    ],
)
def test_invalid_argument_is_named(fit, name, value):
    with pytest.raises(DTRError, match=f"`{name}`"):
        fit.analyze_sensitivity(**{name: value})


def test_regime_without_followers_and_loaded_regime_are_refused(fit, tmp_path):
    data = trials.simulate_trial()
    data.loc[data.A1 == "low", "A2"] = "high"
    with pytest.raises(DTRError, match="only 0 of the patients followed"):
        trials.fit(data).analyze_sensitivity(regime=("low", "low"))
    fit.save(tmp_path / "regime.json", estimates=False)
    with pytest.raises(DTRError, match="needs the patients"):
        load(tmp_path / "regime.json").analyze_sensitivity()
