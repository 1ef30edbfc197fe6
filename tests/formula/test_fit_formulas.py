"""Formula features that depend on the table and on the options of `fit_dtr`."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, fit_dtr, load

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(300, 3)), columns=["x", "z", "Y"])
DATA["A1"] = RNG.integers(2, size=300)


def test_dot_omits_outcome_and_option_columns():
    data = DATA.assign(site=np.arange(300) // 3, w=RNG.uniform(1, 2, 300), p=0.5, lost=DATA.z > 2)
    options = {"cluster": "site", "weights": "w", "propensity": "p", "dropout": "lost"}
    actual, expected = (
        fit_dtr(formula, data=data, penalty=None, n_boot=0, **options).params
        for formula in ("Y ~ .", "Y ~ x + z + A1")
    )
    pd.testing.assert_series_equal(actual, expected)


@pytest.mark.parametrize(
    ("formulas", "message"),
    [(["~ . + A1", "Y ~ x + A2"], "last stage"), (["Y ~ . - A2"], "'A2', named like a later")],
)
def test_reject_dot_before_later_stage(formulas, message):
    with pytest.raises(DTRError, match=message):
        fit_dtr(*formulas, data=DATA.assign(A2=DATA.A1[::-1].to_numpy()), n_boot=0)


def test_predict_intervals_and_rare_levels_after_loading(tmp_path):
    data = DATA.assign(A1=pd.cut(DATA.z, [-9, 0, 9]), g=["unique", *["a", "b"] * 149, "a"])
    data["Y"] += 3 * data.x * (data.z > 0)
    fit = fit_dtr("Y ~ x + g + I((x > 0) == T) + A1", data=data, penalty=None, n_boot=0)
    fit.save(tmp_path / "regime.json")
    assert "unique" not in (tmp_path / "regime.json").read_text()
    assert set(fit.predict(data)) == {pd.Interval(-9, 0), pd.Interval(0, 9)}
    pd.testing.assert_series_equal(load(tmp_path / "regime.json").predict(data), fit.predict(data))
