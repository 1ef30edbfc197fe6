"""A simulation samples reproducibly, follows any regime, and explains bad input."""

import numpy as np
import pandas as pd
import pytest

from dtrstat.datasets import Simulation, Stage, sepsis, setting, three_arms
from dtrstat.utils.errors import DTRError

SIM = setting(3)
LAST = {"outcome": "Y", "mean": lambda p: 1.0 * p["A1"]}


def make_one_stage(**parts):
    return Simulation("mine", [Stage("A1", **LAST, **parts)])


def test_a_seed_fixes_the_sample_even_after_the_caller_edits_it():
    edited, original = SIM.sample(20, 1), SIM.sample(20, 1)
    edited.loc[:, "X1"] = 0.0
    pd.testing.assert_frame_equal(SIM.sample(20, 1), original)
    assert not SIM.sample(20, 2).equals(original)


def test_formulas_hold_the_whole_history():
    assert setting(2).formulas == ("Y1 ~ X1 + A1", "Y2 ~ X1 + A1 + Y1 + Z1 + A2")
    assert setting(2).options == {}


def test_observed_care_follows_the_propensities():
    stage, data = three_arms().stages[0], three_arms().sample(20_000)
    data = data[data["X1"] > 0.5]
    probabilities = stage.probabilities({name: data[name].to_numpy() for name in data}, len(data))
    shares = [(data["A1"] == arm).mean() for arm in stage.arms]
    assert shares == pytest.approx(probabilities.mean(axis=0), abs=0.025)


def test_regime_receives_only_the_history_of_eligible_patients():
    recorded = {}

    class RecordingRegime:
        def predict(self, history, stage):
            recorded[stage] = history
            return pd.Series("liberal", index=history.index)

    assert sepsis().regret(RecordingRegime(), 500) == sepsis().regret(("liberal", "liberal"), 500)
    assert (recorded[1].columns[-1], recorded[2].columns[-1]) == ("albumin", "urine_24h")
    assert len(recorded[2]) < len(recorded[1]) == 500
    assert recorded[2]["alive_24h"].all() and (recorded[2]["fluids_0h"] == "liberal").all()


def test_a_minimised_outcome_keeps_its_sign():
    sim = Simulation("cost", [Stage("A1", **LAST)], maximize=False)
    assert (sim.optimal_value, sim.value((1,)), sim.regret((1,))) == (-1, 1, 2)
    assert sim.options == {"maximize": False}


def test_regret_requires_future_but_value_does_not():
    sim = Simulation("unknown", [Stage("A1"), Stage("A2", **LAST)])
    assert sim.value((1, -1)) == 1
    with pytest.raises(DTRError, match=r"optimum .* is unknown"):
        sim.regret((1, -1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: setting(6), "no setting 6"),
        (lambda: setting("1"), "no setting '1'"),
        (lambda: SIM.sample(0), "`n` must be"),
        (lambda: SIM.sample(10.5), "`n` must be"),
        (lambda: SIM.sample(10, None), "`random_state` must be"),
        (lambda: SIM.regret("best"), "Cannot follow"),
        (lambda: SIM.regret((1,)), "each of the 2 stages"),
        (lambda: SIM.regret((1, 0)), r"Stage 2: the regime recommended \[0\]"),
        (lambda: SIM.regret((1, lambda h: h["X1"] * np.nan)), "recommended nothing"),
        (lambda: SIM.regret((lambda h: [1, 1], 1)), "Stage 1: .* shape"),
        (lambda: SIM.optimal_regime[1](SIM.sample(5).drop(columns="Y1")), "column 'Y1'"),
        (lambda: Stage("A1", arms=(1, 1)), "different arms"),
        (lambda: Stage("A1", outcome="Y"), "both `outcome` and `mean`"),
        (lambda: Simulation("mine", Stage("A1")), "list of Stage"),
        (lambda: Simulation("mine", [Stage("A1")]), "No stage has an outcome"),
        (lambda: make_one_stage(propensity=lambda p: 1.5).sample(5), "propensity of 'A1'"),
        (
            lambda: make_one_stage(covariates=lambda n, p, rng: {"X": [1]}).sample(5),
            "'X' has shape",
        ),
        (lambda: make_one_stage(eligible="alive").sample(5), "'alive' is not a column"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(DTRError, match=message):
        call()
