"""Coefficient intervals cover planted coefficients, and exist only where there is a target."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRESLO, fit_dtr

FORMULA = "Y ~ x0 + x1 + x2 + x3 + birth_year + A1"
SLOPES = np.array([0.5, -0.3, 0.1, 0.0])


def simulate_trial(seed, slopes=SLOPES, intercept=0.2):
    rng, n = np.random.default_rng(seed), 400
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x0", "x1", "x2", "x3"])
    effect, arm = intercept + data @ slopes, rng.choice([-1, 1], n)
    outcome = data["x3"] + arm * effect + rng.normal(size=n)
    return data.assign(birth_year=rng.normal(1960, 12, n), A1=arm, Y=outcome)


def test_intervals_cover_the_normalized_effect():
    truth = np.array([0.2, *SLOPES, 0])
    truth /= np.linalg.norm(truth)
    tables = [fit_dtr(FORMULA, data=simulate_trial(s), n_boot=80).conf_int() for s in range(25)]
    lower, upper = np.array([table[["ci_lower", "ci_upper"]] for table in tables]).T
    is_covered = (truth >= lower.T) & (truth <= upper.T)
    assert is_covered.mean() > 0.93
    assert is_covered.mean(axis=0).min() >= 0.8
    # Least squares has a standard error of 0.05 for each slope, or 0.08 after normalisation.
    assert np.median(upper[1:5] - lower[1:5]) < 1.5 * 2 * 1.96 * 0.08


@pytest.mark.parametrize(
    "method", ["dtreslo", DTRESLO(augment=False), "qlearning", "dwols", "entropy", "sowl"]
)
def test_no_interval_ends_at_zero(method):
    table = fit_dtr(FORMULA, data=simulate_trial(1), method=method, n_boot=30).tidy()
    assert (table[["ci_lower", "ci_upper"]].abs() > 1e-6).all(axis=None)
    assert table["selection_frequency"].min() < 0.9


def test_dropped_column_far_from_zero_does_not_stretch_the_intercept():
    fit = fit_dtr(FORMULA, data=simulate_trial(1), n_boot=100)
    intercept = fit.tidy().set_index("term").loc["Intercept"]
    assert "birth_year" not in fit.selected[1]
    assert 0 < intercept["ci_lower"] < intercept["ci_upper"] < 0.7


def test_rule_with_no_terms_has_no_intervals():
    fit = fit_dtr(FORMULA, data=simulate_trial(1, 0 * SLOPES, 0.5), n_boot=30)
    assert fit.selected == {1: []}
    assert fit.tidy()[["ci_lower", "ci_upper", "selection_frequency"]].isna().all(axis=None)
    assert "interval" not in str(fit.summary()).split("Stage 1:")[1].split("Coefficients")[0]


def test_average_effect_keeps_its_interval():
    data = simulate_trial(1, 0 * SLOPES, 0.5)
    table = fit_dtr("Y ~ A1", data=data, method="dwols", n_boot=100).tidy()
    outcomes = data.groupby("A1")["Y"]
    difference, error = outcomes.mean().diff().iloc[1], np.hypot(*outcomes.sem())
    expected = [difference - 1.96 * error, difference + 1.96 * error]
    assert table.loc[0, ["ci_lower", "ci_upper"]].tolist() == pytest.approx(expected, abs=error)
