"""Values on a second outcome, and risk ratios."""

import pickle

import numpy as np
import pytest
from scipy.special import expit

from dtrstat import DTRError, fit_dtr
from dtrstat.datasets import setting
from tests.evidence.studies import fit_trial, simulate_trial


@pytest.fixture(scope="module")
def data():
    data, rng = simulate_trial(lambda d: 2 * d.x1, n=4000), np.random.default_rng(5)
    data["toxicity"] = rng.random(len(data)) < expit(-2 + 1.5 * data.x2 + data.A)
    data["rare"] = (data.index < 40) & (data.A == 1)
    data["incomplete"] = data.x3.where(data.index > 5)
    is_lost = rng.random(len(data)) < expit(-2 + data.x2)
    data["toxicity"] = data.toxicity.astype(float).mask(is_lost)
    return data.assign(Y=data.Y.mask(is_lost), constant=1, label="a")


@pytest.fixture(scope="module")
def fit(data):
    return fit_trial(data, dropout=True, n_folds=2)


def test_values_remove_confounding_and_dropout_bias(data, fit):
    risks = {}
    for regime, arms in [
        ((0,), 0),
        ((1,), 1),
        ("learned", fit.predict(data)),
        ("observed", data.A),
    ]:
        value = fit.value_of(regime, outcome="toxicity")
        risks[regime] = expit(-2 + 1.5 * data.x2 + arms).mean()
        assert abs(value.estimate - risks[regime]) < 3 * value.se < 0.05
    assert data.toxicity.mean() < risks["observed"] - 0.02
    ratio = fit.estimate_risk_ratio((0,), regime=(1,), outcome="toxicity")
    lower, upper = ratio.conf_int()
    assert lower < risks[(1,)] / risks[(0,)] < upper
    first, second = (v.scores / v.estimate for v in (ratio.risk, ratio.reference_risk))
    half_width = 1.96 * (first - second).std() / np.sqrt(len(data))
    assert np.log(upper / lower) / 2 == pytest.approx(half_width, rel=0.1)


@pytest.mark.parametrize("estimator", ["dr", "ipw"])
@pytest.mark.parametrize("regime", ["learned", "best_static", (1, -1)])
def test_a_copy_of_the_outcome_has_the_same_value(regime, estimator):
    data = setting(3).sample(400).eval("copy = Y2")
    formulas = "~ X3 + A1", "Y2 ~ X3 + Y1 + A1 + A2"
    fit = fit_dtr(*formulas, data=data, maximize=False, n_boot=0, n_folds=2)
    value, expected = (fit.value_of(regime, estimator, outcome=name) for name in ("copy", None))
    assert value.conf_int() == pytest.approx(expected.conf_int())


def test_an_arm_without_events_leaves_the_ratio_unbounded_on_one_side(fit):
    ratio = fit.estimate_risk_ratio((1,), regime=(0,), outcome="rare")
    lower, upper = ratio.conf_int()
    assert lower == 0 <= ratio.estimate < upper < 1
    inverse = fit.estimate_risk_ratio((0,), regime=(1,), outcome="rare")
    assert inverse.conf_int() == pytest.approx((1 / upper, np.inf))


def test_a_minimised_binary_outcome_is_the_default():
    data = simulate_trial(lambda d: 2 * d.x1).eval("Y = Y > 1")
    fit = fit_trial(data, maximize=False)
    ratio = fit.estimate_risk_ratio()
    assert ratio.estimate == pytest.approx(fit.value.estimate / data.Y.mean())
    assert ratio.conf_int()[1] < 1
    assert fit.estimate_risk_ratio("learned").conf_int() == (1, 1)


@pytest.mark.parametrize("outcome", ["toxicty", "incomplete", "constant", "label", 1])
def test_unusable_outcomes_are_refused(fit, outcome):
    with pytest.raises(DTRError, match="`outcome`"):
        fit.value_of("learned", outcome=outcome)


def test_a_ratio_needs_a_binary_outcome_that_the_fit_still_holds(fit):
    with pytest.raises(DTRError, match="coded 0 and 1"):
        fit.estimate_risk_ratio()
    with pytest.raises(DTRError, match="pickled"):
        pickle.loads(pickle.dumps(fit)).estimate_risk_ratio(outcome="toxicity")
