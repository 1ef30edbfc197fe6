"""The held-out arrays by step reproduce the value's scores."""

import numpy as np
import pytest

from dtrstat import fit_dtr
from dtrstat.datasets import setting
from dtrstat.evaluation.cross_fit_result import collect_learned_result, cross_fit_regimes
from dtrstat.evaluation.fixed_regimes import parse_regime


@pytest.mark.parametrize("regime", ["learned", (1, -1)])
def test_the_recursion_over_held_out_steps_gives_the_scores(regime):
    data = setting(3).sample(400)
    data.loc[data.index % 9 == 0, "Y2"] = np.nan
    formulas = "Y1 ~ X3 + A1", "Y2 ~ X3 + Y1 + A1 + A2"
    fit = fit_dtr(*formulas, data=data, eligible={2: "X3 > -1"}, dropout=True, n_boot=0)
    study = fit._study
    result, folds = collect_learned_result(study.cross_fitter), study.cross_fitter.fitted_folds
    if regime != "learned":
        regimes = [parse_regime(study.data, regime)] * len(folds)
        result = cross_fit_regimes(study.cross_fitter, folds, regimes)
    value = np.zeros(len(data))
    for step in reversed(study.fit.steps):
        held = result.splits[1][step.index]
        value += step.reward
        assert np.array_equal(held.rows, step.raw.rows)
        assert np.allclose(held.target, value[held.rows])
        patients = np.arange(len(held.rows))
        weight = (held.arm == held.regime_arms) / held.propensity[held.arm, patients]
        value[held.rows] = held.q_values[held.regime_arms, patients] + weight * held.residual
    assert np.allclose(value, result.scores[1])
    assert np.allclose(value, fit.value_of(regime).scores[1])
