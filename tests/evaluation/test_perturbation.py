"""The perturbation interval refits everything, and has the width that theory gives."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from dtrstat import DTRESLO, DTRError, DTRWarning
from tests.results import trials

DATA = trials.simulate_trial()
ONE_STAGE = trials.FORMULAS[:1]
DOMINANT_ARM_DATA = DATA.assign(Y1=DATA.x + 10 * (DATA.A1 == "low"))


def test_interval_equals_that_of_mean_with_dominant_arm():
    fit = trials.fit(DOMINANT_ARM_DATA, ["Y1 ~ x + A1"])
    value, se = fit.perturbation_value(200), DATA.x.std() / np.sqrt(len(DATA))
    assert value.estimate == fit.value.estimate == pytest.approx(10 + DATA.x.mean(), abs=0.01)
    assert value.se == pytest.approx(se, rel=0.15)
    assert np.ptp(value.conf_int()) == pytest.approx(2 * 1.96 * se, rel=0.2)


def test_interpolating_outcome_model_does_not_shrink_interval():
    fit = trials.fit(DATA, ONE_STAGE, outcome_model=DecisionTreeRegressor())
    assert 0.75 < fit.perturbation_value(40).se / fit.value.se < 1.6


def test_clusters_are_perturbed_whole():
    copies = (
        DOMINANT_ARM_DATA.head(50).loc[np.repeat(np.arange(50), 9)].assign(ward=lambda d: d.index)
    )
    value = trials.fit(copies, ["Y1 ~ x + A1"], cluster="ward").perturbation_value(100)
    assert value.se == pytest.approx(DATA.x.head(50).std() / np.sqrt(50), rel=0.25)


def test_minimized_outcome_mirrors_interval():
    lower, upper = trials.fit(DATA).perturbation_value(20).conf_int()
    costs = trials.fit(DATA.assign(Y1=-DATA.Y1, Y2=-DATA.Y2), maximize=False)
    assert costs.perturbation_value(20).conf_int() == pytest.approx((-upper, -lower))


def test_refits_have_no_warm_start_and_failures_are_counted():
    perturbed = []

    class FailingMethod(DTRESLO):
        def fit(self, data):
            if np.ptp(data.weights):
                perturbed.append((data.warm_start, data.weights[0] > 1.5))
            if data.weights[0] > 1.5:
                raise DTRError("no")
            return super().fit(data)

    with pytest.warns(DTRWarning) as caught:
        trials.fit(DATA, ONE_STAGE, method=FailingMethod()).perturbation_value(20)
    previous, failed = zip(*perturbed, strict=True)
    assert previous == (None,) * 20 and str(caught[0].message).startswith(f"{sum(failed)} of 20")


@pytest.mark.parametrize("count", [5, 250.0, True, None])
def test_invalid_perturbation_count_raises(count):
    with pytest.raises(DTRError, match="n_perturbations"):
        trials.fit(DATA, ONE_STAGE).perturbation_value(count)
