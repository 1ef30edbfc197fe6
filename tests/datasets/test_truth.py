"""Optimal values, regrets and `future` functions agree with independent calculations."""

import numpy as np
import pytest

from benchmarks import designs, held_out_designs, record_designs
from dtrstat import datasets

EXAMPLES = (datasets.counter_example, datasets.no_effect, datasets.three_arms, datasets.sepsis)
LINEAR = designs.LINEAR | record_designs.LINEAR | held_out_designs.LINEAR
MULTI_STAGE = [
    *map(datasets.setting, range(1, 6)),
    *(example() for example in EXAMPLES),
    *designs.DESIGNS.values(),
    *record_designs.RECORD_DESIGNS.values(),
    *held_out_designs.HELD_OUT.values(),
]


def get_name(sim):
    return sim.name


def sum_outcomes(sim, data):
    return data[[stage.outcome for stage in sim.stages if stage.outcome]].sum(axis=1).to_numpy()


def to_arrays(data):
    return {column: data[column].to_numpy() for column in data}


@pytest.mark.parametrize(
    ("k", "value", "tolerance"),
    [(1, 1.35, 0.01), (2, 2.0, 0.01), (3, 26.98, 0.02), (4, 15.49, 0.02), (5, -21.96, 0.15)],
)
def test_settings_have_their_known_optimal_values(k, value, tolerance):
    assert datasets.setting(k).optimal_value == pytest.approx(value, abs=tolerance)


def test_counter_example_has_the_values_of_equation_12():
    values = {(1, 1): 5, (1, -1): 4, (-1, 1): 6, (-1, -1): 2}
    assert {regime: datasets.counter_example().value(regime) for regime in values} == values


def test_he_example_has_its_known_values():
    sim = datasets.he_example()
    assert (sim.optimal_value, sim.value((1,))) == pytest.approx((2.40, 1.51), abs=0.03)


def test_no_regime_matters_without_an_effect():
    assert datasets.no_effect().regret((1, -1)) == datasets.no_effect().regret("observed") == 0


def test_value_matches_a_plain_transcription_of_setting_3():
    x1, x2, x3, e1, e2, e3 = np.random.default_rng(0).standard_normal((6, 200_000))
    a1 = np.where(x1 + x3 > 0, 1, -1)
    y1 = 10 + a1 * (1 + 1.5 * x3) + e1
    z1, z2 = 1 * (1.25 * x1 * a1 + e2 > 0), 1 * (-1.75 * x2 * a1 + e3 > 0)
    y2 = 10 + 0.5 * np.where(y1 > 9, 1, -1) * (y1 + a1 + z1 - z2 - 1)
    regime = (lambda h: np.sign(h.X1 + h.X3), lambda h: np.where(h.Y1 > 9, 1, -1))
    assert datasets.setting(3).value(regime) == pytest.approx((y1 + y2).mean(), abs=0.06)


@pytest.mark.parametrize("sim", MULTI_STAGE, ids=get_name)
def test_regret_matches_plain_roll_outs(sim):
    n = 8000
    best, observed = (
        sum_outcomes(sim, sim.sample(n, regime=r)) for r in (sim.optimal_regime, "observed")
    )
    loss = (best - observed) * (1 if sim.maximize else -1)
    assert sim.regret("observed", n) == pytest.approx(loss.mean(), abs=4.5 * loss.std() / n**0.5)
    assert sim.regret(sim.optimal_regime, 500) == 0


@pytest.mark.parametrize("sim", MULTI_STAGE, ids=get_name)
def test_future_predicts_what_switching_an_arm_does_to_each_patient(sim):
    n = 20_000
    earlier = [np.random.default_rng(t).choice(s.arms, n) for t, s in enumerate(sim.stages)]
    for t, stage in enumerate(sim.stages[:-1]):
        rollouts = [
            sim.sample(n, regime=(*earlier[:t], arm, *sim.optimal_regime[t + 1 :]))
            for arm in stage.arms
        ]
        history = rollouts[0].iloc[:, : list(rollouts[0]).index(stage.treatment)]
        values = stage.arm_values(to_arrays(history), n)
        numbers = history.select_dtypes("number").rank(pct=True).to_numpy().T - 0.5
        for rollout, value in zip(rollouts[1:], values[1:], strict=True):
            predicted = value - values[0]
            error = sum_outcomes(sim, rollout) - sum_outcomes(sim, rollouts[0]) - predicted
            moments = error * np.vstack([np.ones(n), predicted, predicted > 0, numbers])
            limit = 4.5 * moments.std(axis=1) / n**0.5 + 1e-9
            assert (np.abs(moments.mean(axis=1)) < limit).all(), stage.treatment


@pytest.mark.parametrize(
    "sim",
    [s for s in MULTI_STAGE if s.name in LINEAR],
    ids=get_name,
)
def test_designs_called_linear_have_linear_advantages(sim):
    data = sim.sample(300)
    for stage in sim.stages:
        history = data.iloc[:, : list(data).index(stage.treatment)]
        low, high = stage.arm_values(to_arrays(history), len(data))
        x = history.assign(intercept=1).to_numpy(float)
        assert x @ np.linalg.lstsq(x, high - low)[0] == pytest.approx(high - low, abs=1e-8)
