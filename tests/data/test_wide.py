"""From one row a patient and stage to one row a patient."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from dtrstat import DTRError, DTRWarning, fit_dtr, to_wide

LONG = pd.DataFrame(
    {
        "id": ["p", "q", "p"],
        "visit": [10, 2, 2],
        "age": [60, 45, 60],
        "sex": [None, "m", "f"],
        "spo2": [95, 99, 90],
        "scan": [3.0, None, None],
        "A": ["hi", "lo", "lo"],
    }
)
WIDE = pd.DataFrame(
    {
        "id": ["p", "q"],
        "age": [60, 45],
        "sex": ["f", "m"],
        "spo2_1": [90, 99],
        "spo2_2": [95, np.nan],
        "scan1": np.nan,
        "scan2": [3, np.nan],
        "A1": ["lo", "lo"],
        "A2": ["hi", np.nan],
    }
)


@pytest.mark.parametrize(
    "visits",
    [
        [10, 2, 2],
        ["week 10", "week 2", "week 2"],
        ["Week-12", "Week-4", "Week-4"],
        ["visit-2", "visit-1", "Visit - 1 "],
        ["Day 1", "Day -1", "Day -1"],
        ["Day -1", "Day -7", "Day \u22127"],
        ["Week 0.5", "Week 0.25", "Week 0.25"],
        ["-1", "-2", "-2"],
        pd.Categorical(["Week 12", "Week 4", "Week 4"]),
        pd.Categorical(["Week 12", "Week 4", "Week 4"], ordered=True),
        pd.Categorical(["end", "base", "base"], ordered=True),
        pd.Categorical([10, 2, 2]),
        pd.cut([10, 2, 2], [0, 5, 20]),
        pd.to_timedelta([10, 2, 2], "D"),
        pd.to_datetime(["2020-10-01", "2020-02-01", "2020-02-01"]).date,
        pd.to_datetime(["2020-10-01", "2020-02-01", "2020-02-01"]),
        pd.Categorical(["end", "start", "start"], ["start", "end"]),
    ],
)
def test_stages_are_pivoted_in_time_order(visits):
    wide = to_wide(LONG.assign(visit=visits), id="id", stage="visit")
    pd.testing.assert_frame_equal(wide, WIDE)


def test_staggered_dates_are_numbered_within_each_patient():
    dates = pd.to_datetime(["2020-03-01", "2020-01-01", "2020-03-01", "2020-05-01"])
    long = pd.DataFrame({"id": [1, 1, 2, 2], "date": dates, "A": list("bacd")})
    wide = to_wide(long, id="id", stage="date")
    assert wide.to_dict("list") == {"id": [1, 2], "A1": ["a", "c"], "A2": ["b", "d"]}


def test_skipped_date_of_a_shared_schedule_stays_empty():
    dates = pd.to_datetime(["2020-01", "2020-02", "2020-03", "2020-01", "2020-03"])
    long = pd.DataFrame({"id": [1, 1, 1, 2, 2], "date": dates, "x": [1, 2, 3, 4, 5]})
    np.testing.assert_array_equal(to_wide(long, id="id", stage="date").iloc[1], [2, 4, np.nan, 5])


def test_study_days_that_differ_by_patient_are_refused():
    long = pd.DataFrame({"id": [1, 1, 2, 2, 3, 3], "day": [0, 27, 0, 29, 0, 31], "x": range(6)})
    with pytest.raises(DTRError, match="differ by patient"):
        to_wide(long, id="id", stage="day")


def test_text_identifiers_stay_distinct():
    ids = ["007", "7", "1.1", "1.10", "1e3", "1000"]
    long = pd.DataFrame({"id": ids * 2, "visit": [1] * 6 + [2] * 6, "x": range(12)})
    wide = to_wide(long, id="id", stage="visit")
    assert wide.to_dict("list") == {"id": ids, "x1": [*range(6)], "x2": [*range(6, 12)]}


def test_polars_is_converted():
    pd.testing.assert_frame_equal(to_wide(pl.from_pandas(LONG), id="id", stage="visit"), WIDE)


@pytest.mark.parametrize(
    ("long", "message"),
    [
        (LONG.reindex(range(4)), "Dropped 1 row"),
        (LONG.assign(id=["p", "q", "p "]), "differing only in case or spaces"),
    ],
)
def test_empty_rows_and_padded_ids_are_reported(long, message):
    with pytest.warns(DTRWarning, match=message):
        wide = to_wide(long, id="id", stage="visit")
    pd.testing.assert_frame_equal(wide, WIDE, check_dtype=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"visit": 1}, "recur in 1 row"),
        ({"visit": [1, None, 2]}, "'visit' is missing in 1 row"),
        ({"id": ["p", "", "p"]}, "'id' is missing in 1 row"),
        ({"visit": ["end", "start", "start"]}, "time order"),
        ({"visit": pd.Categorical(["end", "start", "start"])}, "time order"),
        ({"visit": pd.Categorical(["v 9", "v 2", "v 2"], ["v 9", "v 2"])}, "time order"),
        ({"visit": ["visit-2", "visit 1", "visit 1"]}, "time order"),
        ({"visit": ["1.10", "1.2", "1.2"]}, "time order"),
        ({"visit": pd.to_datetime(["2020-03", "2020-03", "2020-01"])}, "differ by patient"),
        ({"A1": 0}, "two columns would be named 'A1'"),
        ({"A": [[], [], []]}, "lists"),
    ],
)
def test_errors_name_their_cause(change, message):
    with pytest.raises(DTRError, match=message):
        to_wide(LONG.assign(**change), id="id", stage="visit")


def test_a_long_table_gives_the_fit_of_the_wide_one(censored_trial):
    first = (
        censored_trial[["id", "x", "A1", "Y1"]].set_axis(["id", "x", "A", "Y"], axis=1).assign(t=0)
    )
    second = (
        censored_trial[["id", "z", "A2", "Y2"]].set_axis(["id", "x", "A", "Y"], axis=1).assign(t=1)
    )
    wide = to_wide(pd.concat([first, second.dropna()]), id="id", stage="t")
    reshaped = fit_dtr("Y1 ~ x1 + A1", "Y2 ~ x2 + A2", data=wide, dropout=True)
    direct = fit_dtr("Y1 ~ x + A1", "Y2 ~ z + A2", data=censored_trial, dropout=True)
    np.testing.assert_allclose(reshaped.params, direct.params)
