"""Values against a hand calculation, R's figures and planted truths."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

from dtrstat import DTRWarning, fit_dtr
from dtrstat.datasets import no_effect, setting


def test_value_matches_hand_calculation():
    """With Q fixed at 2 and probabilities of 1/2, under 'always 1' the scores are:

    A1 = 0:           2
    A1 = 1, A2 = 0:   2 + 2 (Y1 + 2 - 2)                = 4
    A1 = 1, A2 = 1:   2 + 2 (Y1 + 2 + 2 (Y2 - 2) - 2)   = 16 for Y2 = 5, and 8 for Y2 = 3
    """
    rows = [(0, 7, 0, 9), (0, 3, 1, 1), (1, 1, 0, 4), (1, 1, 1, 5), (1, 1, 1, 3)]
    data = pd.DataFrame(rows * 10, columns=["A1", "Y1", "A2", "Y2"])
    two = DummyRegressor(strategy="constant", constant=2)
    fit = fit_dtr("Y1 ~ A1", "Y2 ~ A2", data=data, propensity=0.5, outcome_model=two)
    value, scores = fit.value_of((1, 1)), np.tile([2, 2, 4, 16, 8], 10)
    assert value.estimate == pytest.approx(6.4)
    assert value.se == pytest.approx(scores.std(ddof=1) / np.sqrt(50))
    assert fit.value_of((1, 1), "ipw").estimate == pytest.approx((6 + 4) / 2)
    assert fit.value_of("observed").estimate == pytest.approx((16 + 4 + 5 + 6 + 4) / 5)


def test_ipw_values_match_r(shared, expected):
    for name, case in expected["ipw"].items():
        metadata = expected["data"][case["data"]]
        data = pd.read_csv(shared / "reference" / metadata["file"])
        data["outcome"] = data.eval(metadata["outcome"])
        first, second = metadata["treatments"]
        low, high = sorted(data[first].unique())
        stages = expected["propensity"][case["data"]]["stages"]
        models = ["~ " + " + ".join(stage["terms"]) for stage in stages]
        propensity = 0.5 if case["propensity"] == "known" else models
        fit = fit_dtr(f"~ {first}", f"outcome ~ {second}", data=data, propensity=propensity)
        regime = tuple(
            {"always": high, "never": low}.get(rule)
            if rule in ("always", "never")
            else lambda h, rule=rule, low=low, high=high: np.where(h.eval(rule), high, low)
            for rule in case["high_if"]
        )
        value = fit.value_of(regime, "ipw").estimate
        assert value == pytest.approx(case["normalised"], rel=1e-6), name


def simulate_confounding(n, seed=0):
    """Always treating has the value 1 + 1.5 = 2.5; the treated are much better off than that."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    a1 = rng.binomial(1, expit(x))
    z = 0.5 * x + 0.5 * a1 + 0.7 * rng.normal(size=n)
    a2 = rng.binomial(1, expit(z))
    y = x + z + a1 + a2 + rng.normal(size=n)
    return pd.DataFrame({"x": x, "A1": a1, "z": z, "A2": a2, "Y": y, "noise": rng.normal(size=n)})


FORMULAS = ("~ x + A1", "Y ~ z + A2")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"propensity": "~ noise"},
        {"outcome_model": "~ noise"},
        {"propensity": LogisticRegression(), "outcome_model": LinearRegression()},
    ],
    ids=["both right", "propensity wrong", "outcome model wrong", "scikit-learn"],
)
def test_value_is_unbiased_if_either_model_is_right(options):
    value = fit_dtr(*FORMULAS, data=simulate_confounding(20_000), **options).value_of((1, 1))
    assert abs(value.estimate - 2.5) < 3 * value.se < 0.2


def test_value_is_biased_if_both_models_are_wrong():
    fit = fit_dtr(
        *FORMULAS, data=simulate_confounding(5000), propensity="~ noise", outcome_model="~ noise"
    )
    assert fit.value_of((1, 1)).estimate > 3


def test_classifier_propensities_are_out_of_fold():
    forest = RandomForestClassifier(10, min_samples_leaf=1)
    data = setting(3).sample(400)
    step = fit_dtr("Y1 ~ X1 + X3 + A1", data=data, propensity=forest)._study.fit.decision_steps[0]
    assert step.observed_arm_propensity.mean() < 0.56


def test_informative_dropout_is_corrected():
    data = simulate_confounding(20_000)
    data["lost"] = np.random.default_rng(1).random(len(data)) < expit(-1 - 1.2 * data["x"])
    observed = data["Y"].mean()
    data.loc[data["lost"], ["z", "A2", "Y"]] = np.nan
    fit = fit_dtr(*FORMULAS, data=data, dropout={2: "lost"})
    assert data["Y"].mean() > observed + 0.4
    assert fit.value_of("observed").estimate == pytest.approx(observed, abs=0.05)
    assert fit.value.estimate == pytest.approx(2.5, abs=0.1)


def test_duplicates_within_cluster_add_no_precision():
    data = simulate_confounding(400).assign(patient=np.arange(400))
    copies = pd.concat([data] * 5)
    options = {"propensity": "~ x", "outcome_model": "~ x"}
    once = fit_dtr("Y ~ x + A1", data=data, **options).value_of(1)
    clustered = fit_dtr("Y ~ x + A1", data=copies, cluster="patient", **options).value_of(1)
    assert clustered.se == pytest.approx(once.se, rel=0.1)


def test_sampling_weights_recover_the_population():
    data = simulate_confounding(20_000)
    probability = np.where(data["x"] > 0, 1, 0.25)
    sample = data.assign(w=1 / probability)[
        np.random.default_rng(2).random(len(data)) < probability
    ]
    assert fit_dtr(*FORMULAS, data=sample).value.estimate > 3
    assert fit_dtr(*FORMULAS, data=sample, weights="w").value.estimate == pytest.approx(
        2.5, abs=0.1
    )


def test_overfitted_rules_show_no_gain_under_null():
    simulation, gains = no_effect(), []
    for seed in range(12):
        fit = fit_dtr(*simulation.formulas, data=simulation.sample(300, seed), penalty=None)
        gains.append(fit.gain().estimate)
    assert abs(np.mean(gains)) < 0.12


def test_positivity_violation_sets_low_overlap():
    data = simulate_confounding(2000)
    data["A1"] = (data["x"] > 0).astype(int)
    fit = fit_dtr("Y ~ x + A1", data=data)
    with pytest.warns(DTRWarning, match="unreliable"):
        lower, upper = fit.value_of(1).conf_int()
    assert upper - lower > data["Y"].std()


def test_untreated_subgroup_sets_low_overlap():
    data = simulate_confounding(600).assign(frail=lambda d: d["noise"] > 0.8)
    data.loc[data["frail"], "A1"] = 0
    fit = fit_dtr("Y ~ x + frail + A1", data=data)
    assert not fit.value_of(0).low_overlap
    with pytest.warns(DTRWarning, match="unreliable"):
        assert fit.value_of(1).unsupported == pytest.approx(data["frail"].mean())


def test_nonlinear_rule_features_improve_outcome_model():
    """The contrast jumps on a circle, which the outcome model's own basis cannot represent."""
    rng, n = np.random.default_rng(0), 3000
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"])
    data["A1"] = rng.choice([-1, 1], n)
    data["Y"] = 3 * data.A1 * np.sign(data.x**2 + data.z**2 - 1.4) + rng.normal(size=n)
    fit = fit_dtr("Y ~ x + z + A1", data=data, rule="spline", n_boot=0, n_folds=2)
    assert fit.value.se < 0.8 * fit.value_of(lambda history: fit.predict(history)).se
