"""Gains by baseline subgroup."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

from dtrstat import DTRError, DTRWarning, fit_dtr
from dtrstat.datasets import setting
from tests.evidence.studies import fit_trial, simulate_trial


@pytest.fixture(scope="module")
def data():
    data = simulate_trial(lambda d: 2 * d.x1, n=1500)
    data["band"] = pd.cut(data.x1, [-9, -0.5, 0.5, 9], labels=["low", "middle", "high"])
    data["ward"] = np.array(["north", " North", "south", None])[data.index % 4]
    data["unit"] = np.where(data.index < 12, "unit" + data.index.astype(str), "main")
    data["clinic"] = np.where(data.index == 0, "Smith", data.index % 2)
    return data.assign(w=1 + data.index % 3, site=data.index % 30)


@pytest.fixture(scope="module")
def fit(data):
    return fit_trial(data)


def test_gains_match_the_planted_ones_with_simultaneous_intervals(data, fit):
    table = fit.estimate_subgroup_gains("band", over=(0,))
    assert (table.index.name, table.index.tolist()) == ("band", ["low", "middle", "high"])
    assert table.n.tolist() == data.groupby("band").size().tolist()
    truth = (2 * data.x1 * fit.predict(data)).groupby(data.band).mean()
    assert ((table.ci_lower <= truth) & (truth <= table.ci_upper)).all()
    assert (table.interaction_p_value < 1e-10).all()
    scores = fit.gain((0,)).scores[:, data.band == "high"]
    critical = stats.t.ppf(0.5 + 0.95 ** (1 / 3) / 2, scores.shape[1] - 1)
    half_width = table.ci_upper["high"] - table.estimate["high"]
    assert half_width == pytest.approx(critical * stats.sem(scores, axis=1).mean(), rel=0.02)


def test_the_interaction_test_is_welchs(data, fit):
    with pytest.warns(DTRWarning, match="ward"):
        table = fit.estimate_subgroup_gains("ward")
    assert table.n.tolist() == [750, 375, 375]
    assert table.index[-1] == "(missing)"
    groups = np.array([0, 0, 1, 2])[data.index % 4]
    expected = anova_oneway(fit.gain().scores.mean(axis=0), groups).pvalue
    assert table.interaction_p_value.iloc[0] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("over", ["observed", "best_static"])
def test_weighted_subgroups_average_to_the_gain(data, over):
    fit = fit_trial(data, weights="w", cluster="site", maximize=False, n_folds=2)
    table = fit.estimate_subgroup_gains("x3 > 0", over)
    totals = data.w.groupby(data.x3 > 0).sum()
    assert np.average(table.estimate, weights=totals) == pytest.approx(fit.gain(over).estimate)
    with pytest.raises(DTRError, match="within one cluster"):
        fit.estimate_subgroup_gains("site")


def test_small_levels_are_not_named(fit):
    with pytest.warns(DTRWarning, match="unreliable where 'unit' is '.other.'"):
        table = fit.estimate_subgroup_gains("unit")
    assert table.n.to_dict() == {"main": 1488, "(other)": 12}
    with pytest.warns(DTRWarning, match="leaves out 1 patient"):
        table = fit.estimate_subgroup_gains("clinic")
    assert table.n.tolist() == [749, 750]
    assert "Smith" not in table.to_string()


@pytest.mark.parametrize("by", ["x1", "A", "Y", "Y > 0", "bnad", "bnad > 1", 3, ["band"], None])
def test_unusable_columns_are_refused(fit, by):
    with pytest.raises(DTRError, match="`by`"):
        fit.estimate_subgroup_gains(by)


def test_interim_columns_are_refused():
    data = setting(3).sample(300).eval("interim = Y1 > 10\nalive = X3 > -1")
    formulas = "Y1 ~ X3 + A1", "Y2 ~ interim + A2"
    fit = fit_dtr(*formulas, data=data, eligible={2: "alive"}, n_boot=0)
    for by in ("interim", "alive"):
        with pytest.raises(DTRError, match="not known at the first decision"):
            fit.estimate_subgroup_gains(by)


def test_intervals_span_those_of_an_unstable_fitted_rule():
    data = simulate_trial(lambda d: 2 * (d.x1**2 - 1), n=1000)
    fit = fit_trial(data, penalty=None)
    table = fit.estimate_subgroup_gains("x1 > 1", over=(0,))
    scores = (fit.value_of((fit.predict,)) - fit.value_of((0,))).scores.mean(axis=0)
    groups = pd.Series(scores).groupby(data.x1 > 1)
    margins = stats.norm.ppf(0.5 + 0.95**0.5 / 2) * groups.sem() - 1e-3
    assert (table.ci_lower <= groups.mean() - margins).all()
    assert (table.ci_upper >= groups.mean() + margins).all()
