"""Omitting a covariate by steps with fixed information equals a full refit."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import fit_dtr
from dtrstat.sensitivity.covariates import _LogisticProjection, build_covariate_table


@pytest.mark.parametrize("arm_count", [2, 3])
def test_updates_equal_refits(monkeypatch, arm_count):
    rng, n = np.random.default_rng(0), 1500
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=[*"xzY"]).assign(u=rng.choice([*"abc"], n))
    utilities = np.outer(1.5 * data.x + 0.2 * data.z, np.arange(arm_count))
    data["A1"] = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
    study = fit_dtr("Y ~ x + z + u + A1", data=data, propensity="~ x + z + u")._study
    results, omit_columns = [], _LogisticProjection.omit_columns

    def record_result(*arguments):
        results.append(omit_columns(*arguments))
        return results[-1]

    monkeypatch.setattr(_LogisticProjection, "omit_columns", record_result)
    updated = build_covariate_table(study)
    monkeypatch.setattr(_LogisticProjection, "omit_columns", lambda *arguments: None)
    pd.testing.assert_frame_equal(updated, build_covariate_table(study), rtol=2e-3)
    assert [result is None for result in results] == [True, False, False]
