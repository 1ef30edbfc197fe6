"""Any combination of options gives a usable fit or a DTRError, and no other exception."""

import os
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

from dtrstat import DTRESLO, L1, Auto, DTRError, Kernel, Neural, fit_dtr, load
from dtrstat.methods.catalog import METHODS
from tests.results import trials

pytestmark = pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")

EXAMPLE_COUNT = int(os.environ.get("DTRSTAT_OPTION_EXAMPLES", "30"))
FORMULAS = [
    ["Y1 ~ age + x + site + A1", "Y2 ~ x + z + A1 + Y1 + A2"],
    ["Y1 ~ A1", "Y2 ~ A2"],
    ["~ bs(age, 4) + x*A1", "Y2 ~ site:x + I(z^2) + z*A2"],
    [f"Y1 ~ x + {' + '.join(f'noise{i}' for i in range(30))} + A1", "Y2 ~ z + site + A2"],
]
RULES = ["linear", "spline", "wavelet", "tree", Kernel(rank=20), Neural(steps=10), Auto(("tree",))]
LEARNERS = st.one_of(
    st.fixed_dictionaries({"method": st.sampled_from([*METHODS, DTRESLO(augment=False)])}),
    st.fixed_dictionaries(
        {"rule": st.sampled_from([*RULES, ["linear", "tree"]])},
        optional={"method": st.sampled_from(["dtreslo", "qlearning", "bowl", "sowl", "concave"])},
    ),
)
OPTION_VALUES = {
    "maximize": [False],
    "penalty": [None, L1(2.0), {2: None}],
    "propensity": ["~ 1", "~ x", {1: "probability"}, LogisticRegression()],
    "outcome_model": ["~ 1", "~ age", Ridge()],
    "eligible": [{2: "age < 70"}, {1: "age > 45"}, {2: "A1 == 'low'"}],
    "feasible": [0.3, {1: {"age > 72": ["high"]}}, {2: {"site == 'b'": ["low", "high"]}}],
    "dropout": [{2: "lost"}, True],
    "missing": ["impute", "drop"],
    "cluster": ["ward", "site"],
    "weights": ["weight"],
    "n_boot": [3],
}
OPTIONS = st.fixed_dictionaries(
    {}, optional={name: st.sampled_from(values) for name, values in OPTION_VALUES.items()}
)


def simulate_data(row_count, arm_count, is_binary, options):
    """Return a trial with the missing values and losses that `options` provide for."""
    rng = np.random.default_rng(row_count)
    data = trials.simulate_trial(row_count, row_count, ("high", "low", "none")[:arm_count])
    data = data.join(pd.DataFrame(rng.normal(size=(row_count, 30))).add_prefix("noise"))
    data = data.assign(ward=data.index % 12, weight=rng.uniform(0.5, 2, row_count))
    data = data.assign(probability=1 / arm_count, lost=rng.random(row_count) < 0.15)
    if is_binary:
        data[["Y1", "Y2"]] = (data[["Y1", "Y2"]] > 5.5).astype(float)
    if "missing" in options:
        data.loc[rng.random(row_count) < 0.1, ["x", "site"]] = np.nan
    if "dropout" in options:
        data.loc[data.lost, ["z", "A2", "Y2"]] = np.nan
    return data


@settings(max_examples=EXAMPLE_COUNT)
@given(
    formulas=st.sampled_from(FORMULAS),
    shape=st.tuples(st.sampled_from([150, 60, 25]), st.sampled_from([2, 2, 3]), st.booleans()),
    learner=LEARNERS,
    options=OPTIONS,
)
def test_only_dtr_error_is_raised(formulas, shape, learner, options, tmp_path_factory):
    data, path = simulate_data(*shape, options), tmp_path_factory.getbasetemp() / "options.json"
    try:
        fit = fit_dtr(*formulas, data=data, **{"n_folds": 2, "n_boot": 0} | learner | options)
    except DTRError as error:
        event(f"refused: {error!s:.60}")
        return
    with suppress(DTRError):
        assert np.isfinite(fit.summary().values["estimate"]).all()
        assert fit.summary().as_text() and fit.diagnostics().as_text()
        event("summarised")
    with suppress(DTRError):
        fit.gain(("high", "low"), "ipw")
    try:
        fit.save(path, estimates=False)
    except DTRError as error:
        assert "holds no code" in str(error)
        return
    for stage in (1, 2):
        with suppress(DTRError):
            arms = fit.predict(data, stage)
            assert arms.equals(load(path).predict(data, stage))
            event("predicted")
