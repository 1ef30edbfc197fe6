"""Each part of the default estimator, on a planted design that it alone gets right."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from dtrstat import DTRESLO, L1, DTRWarning, fit_dtr
from dtrstat.datasets import no_effect, sepsis, setting, three_arms
from dtrstat.objectives import joint
from dtrstat.objectives.surrogates import SURROGATES


def simulate_trial(seed, row_count, column_count=4):
    """Return normal columns x0, x1, ..., noise `Y1` and `Y2`, and treatments of -1 or 1."""
    rng = np.random.default_rng(seed)
    columns = [f"x{j}" for j in range(column_count)] + ["Y1", "Y2"]
    data = pd.DataFrame(rng.normal(size=(row_count, len(columns))), columns=columns)
    return data.assign(A1=rng.choice([-1, 1], row_count), A2=rng.choice([-1, 1], row_count))


def fit_first_stage(data, effect, **options):
    formula = "Y1 ~ A1 + " + " + ".join(data.filter(regex="^x"))
    return fit_dtr(formula, data=data.assign(Y1=data["Y1"] + data["A1"] * effect), **options)


@pytest.mark.parametrize(
    "simulation", [setting(3), setting(5), sepsis(), three_arms(), no_effect()]
)
@pytest.mark.parametrize("penalty", ["l1", L1(4), None])
def test_scipy_maximizes_one_objective_over_all_stages(monkeypatch, simulation, penalty):
    calls = []

    def record_call(function, start, **options):
        calls.append(start)
        return minimize(function, start, **options)

    stage_counts, maximize = [], joint.JointObjective.maximize
    monkeypatch.setattr(joint, "minimize", record_call)
    monkeypatch.setattr(
        joint.JointObjective,
        "maximize",
        lambda self, tolerance: stage_counts.append(len(self.terms)) or maximize(self, tolerance),
    )
    fit_dtr(
        *simulation.formulas, data=simulation.sample(400), **simulation.options, penalty=penalty
    )
    assert stage_counts[-1] == 2
    assert len(calls) == len(stage_counts)


def test_surrogate_changes_the_coefficients():
    data = simulate_trial(0, 1000)
    effect = 0.5 * data["x0"] - 0.3 * data["x1"] + 0.1
    fits = [fit_first_stage(data, effect, method=DTRESLO(name)).params for name in SURROGATES]
    differences = [(one - other).abs().max() for one in fits for other in fits if one is not other]
    assert 1e-5 < min(differences) <= max(differences) < 0.02


def test_iteration_limit_is_reported(monkeypatch):
    monkeypatch.setattr(joint, "MAX_ITERATIONS", 1)
    with pytest.warns(DTRWarning, match="stopped before converging"):
        fit_dtr(*setting(5).formulas, data=setting(5).sample(2000))


@pytest.mark.parametrize("rule", ["linear", "auto", "spline", "tree"])
def test_null_stages_are_rarely_tailored(rule):
    fits = [fit_first_stage(simulate_trial(seed, 200), 0.0, rule=rule) for seed in range(40)]
    assert sum(bool(fit.selected[1]) for fit in fits) <= 6


def test_fixed_strength_is_not_overridden_by_the_test():
    data = simulate_trial(0, 300, 10)
    assert fit_first_stage(data, 0.0).selected == {1: []}
    assert len(fit_first_stage(data, 0.0, penalty=L1(0.5)).selected[1]) >= 2


def test_product_alone_is_effect_modification():
    data = simulate_trial(0, 1500)
    fit = fit_first_stage(data, 0.4 * np.sign(data["x0"] * data["x1"]), rule="spline")
    assert np.mean(fit.predict(data) == np.sign(data["x0"] * data["x1"])) > 0.85


def test_site_level_noise_is_dropped_only_if_clusters_are_declared():
    kept = []
    for seed in range(20):
        data, rng = simulate_trial(seed, 1000), np.random.default_rng([seed, 1])
        data["site"] = site = rng.integers(20, size=1000)
        data[["x1", "x2", "x3"]] = rng.normal(size=(20, 3))[site]
        effect = 0.3 * data["x0"] + rng.normal(0, 0.4, 20)[site]
        kept.append([fit_first_stage(data, effect, cluster=c).selected[1] for c in ("site", None)])
    assert all("x0" in declared for declared, _ in kept)
    assert sum(len(declared) > 1 for declared, _ in kept) <= 4
    assert sum(len(ignored) > 1 for _, ignored in kept) >= 12


def test_sharpness_finds_the_boundary_of_a_skewed_effect():
    """The effect is linear in the logarithm of x0, so least squares misplaces the boundary."""
    data = simulate_trial(0, 4000, 2)
    effect = data["x0"] + 0.5 * data["x1"]
    fit = fit_first_stage(data.assign(x0=np.exp(data["x0"])), effect)
    assert np.mean(fit.predict(data.assign(x0=np.exp(data["x0"]))) == np.sign(effect)) > 0.93


def test_strength_adapts_to_dense_and_sparse_effects():
    dense_counts, false_counts = [], []
    for seed in range(10):
        data = simulate_trial(seed, 1000, 20)
        dense = fit_first_stage(data, 0.06 * data.filter(regex="^x").sum(axis=1))
        dense_counts.append(len(dense.selected[1]))
        false_counts.append(len(fit_first_stage(data, 0.5 * data["x0"]).selected[1]) - 1)
    assert np.mean(dense_counts) > 13
    assert np.mean(false_counts) < 0.3


def test_modifier_is_found_among_more_columns_than_patients():
    agreement = []
    for seed in range(5):
        data = simulate_trial(seed, 200, 250)
        fit = fit_first_stage(data, data["x7"], propensity="~ 1")
        agreement.append(np.mean(fit.predict(data) == np.sign(data["x7"])))
    assert np.mean(agreement) > 0.9


def test_noisy_average_effect_is_shrunk():
    """The true boundary is x0 = 0; the intercept's shrinkage moves the fitted one towards it."""
    ratios = []
    for seed in range(20):
        data = simulate_trial(seed, 300, 1)
        data["x0"] -= data["x0"].mean()
        fits = (fit_first_stage(data, data["x0"], penalty=p) for p in ("l1", None))
        ratios.append([fit.params.iloc[0] / fit.params.iloc[1] for fit in fits])
    shrunk, unshrunk = np.abs(ratios).mean(axis=0)
    assert shrunk < 0.8 * unshrunk


def test_l1_penalty_does_not_move_the_boundary_towards_one_arm():
    """The slope has a z of 3 and the intercept of 2, so only the prior's 4 / 5 should remain."""
    data = pd.DataFrame(
        [(x, arm, noise) for x in (-1, 1) for arm in (-1, 1) for noise in (-1, 1)] * 50,
        columns=["x0", "A1", "Y1"],
    )
    coef = fit_first_stage(data, 0.15 * data["x0"] + 0.1, propensity=0.5).params
    assert coef.iloc[0] / coef.iloc[1] == pytest.approx(0.1 / 0.15 * 4 / 5, abs=0.02)


def fit_two_stages(data, **options):
    return fit_dtr("Y1 ~ x0 + x1 + x2 + A1", "Y2 ~ x0 + x1 + x3 + A2", data=data, **options)


def test_later_noise_does_not_hide_a_first_stage_modifier():
    agreement = []
    for seed in range(10):
        data = simulate_trial(seed, 400)
        data = data.assign(Y1=data["Y1"] + 0.3 * data["A1"] * data["x0"], Y2=5 * data["Y2"])
        fit = fit_two_stages(data, outcome_model={2: "~ x3"})
        agreement.append(np.mean(fit.predict(data, 1) == np.sign(data["x0"])))
    assert np.mean(agreement) > 0.85


def test_correction_recovers_a_benefit_that_the_later_model_misses():
    """A1 = 1 costs 0.4, but raises the second treatment's effect, A2 x3, from nothing."""
    data = simulate_trial(0, 3000)
    data["Y1"] -= 0.2 * data["A1"]
    data["x3"] *= data["A1"] > 0
    data["Y2"] += 1.5 * data["A2"] * data["x3"]
    assert (fit_two_stages(data, outcome_model={2: "~ x1"}).predict(data, 1) == 1).all()


def test_delayed_product_effect_is_kept_for_nonlinear_rules():
    data = simulate_trial(0, 2000)
    best = np.sign(data["x0"] * data["x1"])
    data["Y2"] += 0.4 * data["A1"] * best
    fit = fit_two_stages(data, rule=["spline", "linear"], outcome_model={2: "~ x3"})
    assert np.mean(fit.predict(data, 1) == best) > 0.85


def test_undetected_delayed_effect_is_kept_in_large_samples():
    """No line, absolute value or product is related to a wave of this frequency."""
    data = simulate_trial(0, 20_000)
    wave = np.sin(5 * data["x0"])
    data["Y2"] += 0.15 * data["A1"] * wave
    fit = fit_two_stages(data, rule=["spline", "linear"], outcome_model={2: "~ x3"})
    assert np.mean(fit.predict(data, 1) == np.sign(wave)) > 0.7


def test_unaugmented_l1_solution_satisfies_the_optimality_conditions_of_equation_16():
    """The kept columns' gradients all equal the l1 weight, and no dropped column's exceeds it."""
    data = simulate_trial(0, 2000, 8)
    data[data.columns[:8]] = (x := data.iloc[:, :8]).sub(x.mean()).div(x.std(ddof=0))
    effect = data["x0"] - 0.7 * data["x1"] + 0.5 * data["x2"]
    options = {"method": DTRESLO(augment=False), "propensity": 0.5}
    fit = fit_first_stage(data, effect, penalty=L1(4), **options)
    path = fit.l1_path(1).query("chosen")
    direction = fit.params.to_numpy()
    coef = direction * path["size"].iloc[0] / direction[1]
    design = np.column_stack([np.ones(2000), data.iloc[:, :8]])
    outcome, arm, scores = data["Y1"] + data["A1"] * effect, data["A1"], design @ coef
    outcome -= outcome.min()
    slopes = outcome / 0.5 * arm * 0.5 / (1 + (np.pi / 2 * scores) ** 2)
    gradient = design.T @ (slopes - 2 * 3e-4 * outcome.mean() * scores) / 2000
    is_kept = coef[1:] != 0
    l1_weights = gradient[1:][is_kept] * np.sign(coef[1:][is_kept])
    assert 2 <= is_kept.sum() < 8
    np.testing.assert_allclose(l1_weights, l1_weights.mean(), rtol=0.05)
    assert np.abs(gradient[1:][~is_kept]).max() < 1.05 * l1_weights.mean()
    assert abs(gradient[0]) < 0.05 * l1_weights.mean()


def test_unaugmented_strength_controls_term_count():
    data, method = simulate_trial(0, 1000, 8), DTRESLO(augment=False)
    fits = [fit_first_stage(data, data["x0"], method=method, penalty=p) for p in (None, L1(1e4))]
    assert [len(fit.selected[1]) for fit in fits] == [8, 0]
    default = fit_first_stage(data, data["x0"], method=method)
    path = default.l1_path(1)
    assert path.query("chosen and size > 0")["term"].tolist() == default.selected[1]
    assert not path.loc[path["strength"] == path["strength"].max(), "size"].any()
    assert np.mean(default.predict(data) == np.sign(data["x0"])) > 0.85
    assert fit_first_stage(data, 0.0, method=method).selected == {1: []}
