"""Timestamps as text and as objects, time zones and daylight saving."""

import pandas as pd
import pytest

from dtrstat import DTRError, EventFeature, build_stages

ZONE = "America/New_York"
START = pd.Timestamp("2024-01-12 10:00")
TIMES = pd.to_datetime(["2024-01-12 13:00", "2024-01-13 09:59", "2024-01-13 10:00"])


def read_last_value(times, start=START, decision="24h", window="1d", **options):
    events = pd.DataFrame({"id": 1, "time": times, "value": range(len(times))})
    cohort = build_stages(
        pd.DataFrame({"id": [1], "start": [start]}),
        id="id",
        start="start",
        decision_times=[decision],
        covariates={"x": EventFeature(events, "time", "value", window=window)},
        **options,
    )
    return cohort["x_1"][0]


@pytest.mark.parametrize(
    "time_format",
    [
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f", " %Y-%m-%d %H:%M ", "%Y/%m/%d %H:%M"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%m-%d-%Y %I:%M:%S %p"),
    ],
)
def test_unambiguous_text_needs_no_format(time_format):
    assert read_last_value([*TIMES.strftime(time_format), "NULL", ""]) == 1


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_the_resolution_does_not_matter(unit):
    assert read_last_value(TIMES.as_unit(unit)) == 1


def test_a_decision_at_zero_needs_no_unit():
    assert read_last_value(TIMES, TIMES[1], decision=0) == 0


def test_ambiguous_day_and_month_need_a_format():
    times, start = ["01/02/2024 12:00", "02/02/2024 12:00"], "2024-02-01 10:00"
    with pytest.raises(DTRError, match="ambiguous day and month order"):
        read_last_value(times, start)
    assert read_last_value(times, start, time_format="%d/%m/%Y %H:%M") == 0


def test_different_zones_are_compared_as_instants():
    start = START.tz_localize(ZONE)
    instants = TIMES.tz_localize(ZONE).tz_convert("Asia/Kolkata")
    assert read_last_value(instants, start) == 1
    assert read_last_value(instants.astype(str), start) == 1
    assert read_last_value(pd.to_datetime(instants.astype(str)), start) == 1
    assert read_last_value(instants.tz_convert("UTC").strftime("%Y-%m-%dT%H:%MZ"), start) == 1
    assert read_last_value(TIMES, start, time_zone=ZONE) == 1


def test_a_duration_is_elapsed_time_across_daylight_saving():
    times, start = ["2024-03-10 09:30", "2024-03-10 10:30", "2024-03-10 11:00"], "2024-03-09 10:00"
    assert read_last_value(times, start) == 0
    assert read_last_value(times, start, time_zone=ZONE) == 1


def test_the_repeated_hour_needs_a_choice():
    arguments = ["2024-11-03 00:10", "2024-11-03 01:30"], "2024-11-03 00:00", "2h"
    with pytest.raises(DTRError, match="1 ambiguous time"):
        read_last_value(*arguments, time_zone=ZONE)
    assert read_last_value(*arguments, time_zone=ZONE, ambiguous_times="earliest") == 1
    assert read_last_value(*arguments, time_zone=ZONE, ambiguous_times="latest") == 0


def test_dates_can_be_ordered_only_against_midnight():
    dates = ["2024-01-12", "2024-01-13"]
    assert read_last_value(dates, "2024-01-12") == 0
    assert read_last_value(dates, "2024-01-12", time_zone=ZONE) == 0
    with pytest.raises(DTRError, match="dates without a time of day"):  # The decision is at 01:00.
        read_last_value(["2024-03-11"], "2024-03-10", time_zone=ZONE)
    for times in (dates, pd.to_datetime(dates).date):
        with pytest.raises(DTRError, match="dates without a time of day"):
            read_last_value(times)


def test_durations_from_a_start_of_zero():
    events = pd.DataFrame({"id": 1, "time": TIMES - START, "value": range(3)})
    cohort = build_stages(
        pd.DataFrame({"id": [1], "stay": [pd.Timedelta(days=4)]}),
        id="id",
        end="stay",
        decision_times=["23h60min"],
        covariates={"x": EventFeature(events, "time", "value")},
        time_unit="1d",
    )
    assert (cohort["x_1"][0], cohort["elapsed_end"][0]) == (1, 3)


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (TIMES.tz_localize("UTC"), {}, "with a time zone, but `start` gives timestamps without"),
        ([1, 2], {}, "holds numeric offsets"),
        (["2024-01-12 13:00Z", "2024-01-12 13:00"], {}, "with and without a time zone"),
        (["13/01/2024 10:00", "01/13/2024 10:00"], {}, "in one format"),
        (["13/01/24 10:00"], {}, "pass `time_format`"),
        (["13/01/2024 10:00"], {"time_format": "%m/%d/%Y %H:%M"}, "do not match time_format"),
        (["2024-02-30 10:00:00"], {}, "'2024-02-30 10:00:00'"),
        (["2024-03-10 02:30"], {"time_zone": ZONE}, "daylight saving skips"),
        (TIMES, {"time_zone": "Eastern"}, "IANA name"),
        (TIMES, {"window": 6}, "must be a duration"),
        (TIMES, {"window": "6"}, "must be a duration"),
        (TIMES, {"window": "1M"}, "must be a duration"),
        (TIMES, {"decision": "day_two"}, "neither a column"),
        (TIMES, {"start": pd.NaT}, "`start` is missing"),
    ],
)
def test_mismatched_times_name_their_cause(times, options, message):
    with pytest.raises(DTRError, match=message):
        read_last_value(times, **options)
