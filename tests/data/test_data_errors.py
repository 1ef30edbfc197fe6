"""Sentinel codes, gross errors, duplicated rows and cumulative outcomes; and their look-alikes."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, DTRWarning
from dtrstat.data import read_cohort

SAMPLERS = {
    "normal": lambda rng, size: rng.normal(1.2, 0.3, size),
    "laboratory": lambda rng, size: rng.lognormal(0, 0.5, size).round(1),
    "age": lambda rng, size: rng.integers(20, 90, size),
    "score": lambda rng, size: rng.integers(1, 6, size),
    "binary": lambda rng, size: rng.random(size) < 0.3,
}
HEAVY_SAMPLERS = {
    "lognormal": lambda rng, size: rng.lognormal(7, 2, size).round(),
    "pareto": lambda rng, size: 100 * (1 + rng.pareto(1.1, size)),
    "student": lambda rng, size: rng.standard_t(2, size),
    "zero-inflated": lambda rng, size: (rng.random(size) < 0.2) * rng.lognormal(3, 1.5, size),
    "rare": lambda rng, size: np.arange(size) < 2,
    "counts": lambda rng, size: rng.negative_binomial(0.3, 0.1, size),
}


def make_cohort(sampler, size=500, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"v": sampler(rng, size), "x": rng.normal(size=size), "Y": rng.normal(size=size)}
    return pd.DataFrame(columns, dtype=float).assign(A1=rng.integers(2, size=size))


@pytest.mark.parametrize("formula", ["Y ~ v + A1", "v ~ x + A1"])
@pytest.mark.parametrize("count", [1, 30, 300])
@pytest.mark.parametrize("code", [999, 9999, -999])
@pytest.mark.parametrize("distribution", SAMPLERS)
def test_sentinel_is_refused_unless_verified(distribution, code, count, formula):
    data = make_cohort(SAMPLERS[distribution])
    data.loc[7 : 6 + count, "v"] = code
    with pytest.raises(DTRError, match=rf"'v' is {code} for {count} of 500 .*rows? 7.*verified="):
        read_cohort(formula, data)
    assert read_cohort(formula, data, verified="v").trajectories.patient_count == 500


@pytest.mark.parametrize(
    ("distribution", "value", "count"),
    [("score", 9, 20), ("binary", 9, 10), ("age", -9, 5), ("normal", 120, 1), ("normal", 106, 40)],
)
def test_short_codes_and_unit_errors_are_refused(distribution, value, count):
    data = make_cohort(SAMPLERS[distribution])
    data.loc[: count - 1, "v"] = value
    with pytest.raises(DTRError, match=f"'v' is {value} for {count} of 500"):
        read_cohort("Y ~ v + A1", data)


def test_sentinel_spike_inside_a_skewed_range_is_refused():
    data = make_cohort(HEAVY_SAMPLERS["lognormal"])
    data.loc[:19, "v"] = 9999
    with pytest.raises(DTRError, match="'v' is 9999 for 20 of"):
        read_cohort("v ~ x + A1", data)


def test_value_that_is_recoded_or_never_read_is_accepted():
    data = make_cohort(SAMPLERS["normal"])
    data.loc[0, "v"] = 999
    assert not read_cohort("Y ~ I(ifelse(v == 999, 1.2, v)) + A1", data).notes
    assert (
        len(read_cohort("Y ~ v + A1", data, eligible="v < 900").trajectories.steps[0].rows) == 499
    )
    with pytest.raises(DTRError, match="'v' is 999"):
        read_cohort("Y ~ log(v) + A1", data)


@pytest.mark.parametrize("value", [0.5, 350])
def test_lesser_outlier_gets_a_warning_and_an_anonymous_note(value):
    data = make_cohort(lambda rng, size: rng.normal(80, 15, size))
    data.loc[7, "v"] = value
    with pytest.warns(DTRWarning, match=rf"'v' is {value} for 1 of 500 patients \(row 7\)"):
        notes = read_cohort("Y ~ v + A1", data).notes
    assert notes == ("'v' has 1 extreme value, used as recorded.",)


@pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")
@pytest.mark.parametrize("size", [40, 2500])
@pytest.mark.parametrize("distribution", HEAVY_SAMPLERS)
def test_heavy_tails_are_accepted(distribution, size):
    for seed in range(15):
        data = make_cohort(HEAVY_SAMPLERS[distribution], size, seed)
        np.testing.assert_array_equal(
            read_cohort("v ~ x + A1", data).trajectories.total_outcome, data.v
        )


@pytest.mark.parametrize("formula", ["Y1 ~ x + A1", "Y1 ~ g + A1", "I(b) ~ x + A1", "b ~ g + A1"])
@pytest.mark.parametrize("repeats", [3, [1, 1, 1, 4] * 75])
def test_rows_duplicated_by_a_join_are_refused(trial, formula, repeats):
    data = trial.assign(b=trial.Y1 > 0).loc[trial.index.repeat(repeats)].reset_index(drop=True)
    data["laboratory"] = np.arange(len(data))
    with pytest.raises(DTRError, match=rf"of {len(data)} rows duplicate .*rows \d+, .*verified="):
        read_cohort(formula, data)
    for options in ({"cluster": "id"}, {"verified": ["duplicates"]}):
        assert read_cohort(formula, data, **options).trajectories.patient_count == len(data)


@pytest.mark.parametrize("event_rate", [0.01, 0.5])
@pytest.mark.parametrize("size", [200, 5000])
def test_natural_ties_are_accepted(size, event_rate):
    data = make_cohort(SAMPLERS["age"], size)
    data["Y"] = np.random.default_rng(1).random(size) < event_rate
    for treatment in (data.A1, data.v > 50):
        trajectories = read_cohort("Y ~ v + A1", data.assign(A1=treatment)).trajectories
        assert trajectories.patient_count == size


def test_expanded_frequency_table_is_accepted():
    cells = pd.MultiIndex.from_product([[0, 1]] * 3, names=["x", "A1", "Y"]).to_frame(index=False)
    data = cells.loc[cells.index.repeat([30, 10, 20, 20, 10, 30, 40, 10])]
    assert read_cohort("Y ~ x + A1", data).trajectories.patient_count == 170


def test_cumulative_indicator_is_refused_unless_verified(trial):
    data = trial.assign(dead1=trial.x > 1, dead2=(trial.x > 1) | (trial.z > 1))
    formulas = "dead1 ~ age + A1", "dead2 ~ age + A2"
    with pytest.raises(DTRError, match=rf"'dead2'.*'dead1' does, {data.dead1.sum()} of .*twice"):
        read_cohort(formulas, data)
    assert read_cohort(formulas, data, verified="dead2").trajectories.total_outcome.max() == 2
    incident = data.assign(dead2=data.dead2 & ~data.dead1)
    assert read_cohort(formulas, incident).trajectories.total_outcome.max() == 1
    survival = data.assign(dead1=~data.dead1, dead2=~data.dead2)
    assert read_cohort(formulas, survival).trajectories.total_outcome.max() == 2


@pytest.mark.parametrize("labelled_value", [20, 999])
def test_number_with_stata_value_labels_is_refused(trial, tmp_path, labelled_value):
    path, value_labels = tmp_path / "trial.dta", {"age": {labelled_value: "refused"}}
    trial.to_stata(path, value_labels=value_labels)
    with pytest.raises(DTRError, match=r"'age' has \d+ categories .*convert_categoricals=False"):
        read_cohort("Y1 ~ age + A1", pd.read_stata(path))


@pytest.mark.parametrize(("verified", "message"), [("agee", "Did you mean"), (True, "a list")])
def test_invalid_verified_option_is_refused(trial, verified, message):
    with pytest.raises(DTRError, match=message):
        read_cohort("Y1 ~ x + A1", trial, verified=verified)
