"""`build_stages` against a plain loop, and its invariance to later events and to row order."""

import statistics

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrstat import EventFeature, build_stages
from dtrstat.events import local, sources
from dtrstat.events.feature import AGGREGATES
from dtrstat.events.flow import EVENT_OUTCOMES

pytestmark = pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")

EVENT_COLUMNS = ["id", "time", "known", "value"]
TIMES = st.integers(-2, 12)
EVENT = st.tuples(
    st.integers(0, 3), TIMES | TIMES | st.none(), TIMES, st.sampled_from([0, 0.1, 2, -7.3, None])
)
EVENTS = st.lists(EVENT, min_size=15, max_size=50).map(lambda rows: [(0, -50, 0, 1), *rows])
STAYS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 12) | st.none()), min_size=1, max_size=3
)
OFFSETS = st.lists(st.integers(0, 7), min_size=1, max_size=3, unique=True).map(sorted)
WINDOWS = st.integers(1, 6) | st.none()
REDUCERS = {
    "last": lambda rows: max(rows)[1],
    "first": lambda rows: min(rows, key=lambda row: (row[0], -row[1]))[1],
    "mean": lambda rows: statistics.fmean(value for _, value in rows),
    "median": lambda rows: statistics.median(value for _, value in rows),
    "min": lambda rows: min(value for _, value in rows),
    "max": lambda rows: max(value for _, value in rows),
    "sum": lambda rows: sum(value for _, value in rows),
    "count": len,
    "any": lambda rows: any(value for _, value in rows),
}


def build_cohort(stays, events, offsets, window, aggregates=AGGREGATES, as_timestamps=False):
    patients = pd.DataFrame(
        [
            (index, start, None if n is None else start + n)
            for index, (start, n) in enumerate(stays)
        ],
        columns=["id", "start", "end"],
        dtype=float,
    )
    table = pd.DataFrame(events, columns=EVENT_COLUMNS, dtype=float)
    if as_timestamps:  # Daylight saving starts four hours after the origin.
        origin = pd.Timestamp("2024-03-09 22:00", tz="America/New_York")
        for frame, names in ((patients, ["start", "end"]), (table, ["time", "known"])):
            for name in names:
                frame[name] = origin + pd.to_timedelta(frame[name], unit="h")
        offsets, window = [f"{offset}h" for offset in offsets], window and f"{window}h"
    return build_stages(
        patients,
        id="id",
        start="start",
        end="end",
        decision_times=offsets,
        covariates={
            f"x_{name}": EventFeature(table, "time", "value", name, window, available="known")
            for name in aggregates
        },
        treatments={
            f"a_{name}": EventFeature(table, "time", "value", name, window) for name in aggregates
        },
    )


@given(STAYS, EVENTS, OFFSETS, WINDOWS, st.booleans())
def test_every_aggregate_matches_a_plain_loop(stays, events, offsets, window, as_timestamps):
    cohort = build_cohort(stays, events, offsets, window, as_timestamps=as_timestamps)
    used = {"x": set(), "a": set()}
    for patient, (start, length) in enumerate(stays):
        end = np.inf if length is None else start + length
        for stage, offset in enumerate(offsets, start=1):
            decision = start + offset
            assert cohort[f"at_risk_{stage}"][patient] == (decision < end)
            upper = decision + window if window else start + [*offsets, np.inf][stage]
            selected = {"x": [], "a": []}
            for row, (identifier, time, known, value) in enumerate(events):
                if identifier != patient or None in (time, value) or decision >= end or time > end:
                    continue
                if decision - (window or np.inf) <= time < decision and known < decision:
                    selected["x"].append((time, value))
                    used["x"].add(row)
                if decision <= time < upper:
                    selected["a"].append((time, value))
                    used["a"].add(row)
            for role, rows in selected.items():
                for name, reduce in REDUCERS.items():
                    expected = float(reduce(rows)) if rows else np.nan
                    actual = cohort[f"{role}_{name}_{stage}"][patient]
                    assert actual == pytest.approx(expected, nan_ok=True, abs=1e-9)
    for role, rows in used.items():
        counts = cohort.attrs["dtrstat_flow"]["features"][f"{role}_sum"]["events"]
        assert counts["used"] == len(rows)
        assert sum(counts[outcome] for outcome in EVENT_OUTCOMES) == counts["rows"] == len(events)


@given(STAYS, EVENTS, EVENTS, OFFSETS, WINDOWS, st.data())
def test_later_events_change_no_earlier_covariate(stays, events, others, offsets, window, data):
    stage = data.draw(st.integers(1, len(offsets)))

    def is_later(event):
        patient, time, known, _ = event
        if patient >= len(stays) or time is None:
            return False
        return max(time, known) >= stays[patient][0] + offsets[stage - 1]

    earlier = [(0, -50, -50, 1), *(event for event in events if not is_later(event))]
    aggregate = data.draw(st.sampled_from(AGGREGATES))
    names = [f"x_{name}_{k}" for name in (aggregate, "count") for k in range(1, stage + 1)]
    options = offsets, window, (aggregate, "count")
    original, changed = (
        build_cohort(stays, [*earlier, *filter(is_later, later)], *options)[names]
        for later in (events, others)
    )
    pd.testing.assert_frame_equal(original, changed, check_exact=True)


def test_row_order_batches_and_spilling_change_no_bit(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.choice(rng.normal(size=20) * 10.0 ** rng.integers(-8, 8, 20), 3000)
    events = np.column_stack([rng.integers(11, size=(3000, 3)), values])
    arguments = [3, 6], 3, ("last", "mean", "sum")
    expected = build_cohort([(0, 8)] * 10, events, *arguments)
    monkeypatch.setattr(sources, "BATCH_ROW_COUNT", 700)
    monkeypatch.setattr(local, "MAX_BUFFERED_ROW_COUNT", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    spilled, spill_rows = [], local.PartitionedBuffer.spill_rows
    monkeypatch.setattr(
        local.PartitionedBuffer, "spill_rows", lambda self: spilled.append(spill_rows(self))
    )
    actual = build_cohort([(0, 8)] * 10, rng.permutation(events), *arguments)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    assert actual.attrs == expected.attrs
    assert spilled and not list(tmp_path.iterdir())
