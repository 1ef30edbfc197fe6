"""The options of a feature, the exits and the counts, against hand calculations."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dtrstat import DTRError, DTRWarning, EventFeature, build_stages, fit_dtr, format_event_flow

NAN = np.nan
PATIENTS = pd.DataFrame(
    {"id": [1, 2, 3], "end": [100, 15, 5], "reason": ["home", "died", None]}, index=list("abc")
)


def build_cohort(rows, role="covariates", patients=PATIENTS, **options):
    events = pd.DataFrame(rows, columns=["id", "time", "value", "extra"][: len(rows[0])])
    feature = EventFeature(events, **{"time": "time", "value": "value", "window": 10} | options)
    return build_stages(
        patients, id="id", end="end", decision_times=[10, 20], **{role: {"x": feature}}
    )


def get_counts(cohort):
    return cohort.attrs["dtrstat_flow"]["features"]["x"]


def test_an_empty_window_is_filled_only_for_patients_at_risk():
    rows = [(1, 5, 3.0), (3, 4, 9.0)]
    assert_array_equal(build_cohort(rows, aggregate="count")["x_1"], [1, NAN, NAN])
    cohort = build_cohort(rows, aggregate="sum", fill_value=0)
    assert_array_equal(cohort[["x_1", "x_2"]], [[3, 0], [0, NAN], [NAN, NAN]])
    assert list(cohort.index) == list("abc") and list(PATIENTS) == ["id", "end", "reason"]


def test_every_event_has_one_outcome():
    rows = [
        *[(1, 5, 1.0, "a"), (1, 5, 1.0, "A "), (1, 5, 2.0, "a"), (1, -1, 1.0, "a")],
        *[(1, 5, 1.0, "b"), (9, 5, 1.0, "a"), (None, 5, 1.0, "a"), (1, None, 1.0, "a")],
        *[(1, 5, None, "a"), (1, 5, 99.0, "a"), (2, 16, 1.0, "a"), (1, -9, 1.0, "a")],
        (1, 50, 1.0, "a"),
    ]
    cohort = build_cohort(rows, where={"extra": "a"}, valid_range=(0, 9), window={1: 12})
    assert get_counts(cohort) == {
        "role": "covariate",
        "events": {
            **{"rows": 13, "other_item": 1, "no_patient": 2, "missing_time": 1},
            **{"missing_value": 1, "out_of_range": 1, "after_end": 1, "not_available": 0},
            **{"before_start": 1, "outside_windows": 1, "used": 4},
            **{"used_before_start": 1, "duplicates": 1},
        },
        "stages": [{"stage": 1, "observed": 1, "empty": 1, "tied": 1}],
    }
    assert "x_2" not in cohort
    assert json.loads(json.dumps(cohort.attrs)) == cohort.attrs
    text = format_event_flow(cohort)
    assert "Stage 2: 1 at risk; new exits: 1 left" in text and re.search(r"no patient +2", text)


def test_a_result_is_read_once_it_is_available():
    rows = [(1, 5, 1.0, 6), (1, 8, 2.0, 10), (2, 5, 3.0, None)]
    cohort = build_cohort(rows, available="extra", window=None)
    assert_array_equal(cohort[["x_1", "x_2"]].iloc[:2], [[1, 2], [NAN, NAN]])
    assert get_counts(cohort)["events"]["not_available"] == 1


def test_since_start_ignores_earlier_events():
    rows = [(1, -1, 1.0), (1, 0, 2.0)]
    assert build_cohort(rows, aggregate="sum", window=None)["x_1"]["a"] == 3
    assert build_cohort(rows, aggregate="sum", window=None, since_start=True)["x_1"]["a"] == 2


@pytest.mark.parametrize(("ties", "expected"), [("max", 4), ("min", 2), ("mean", 3)])
def test_ties_follow_the_option(ties, expected):
    assert build_cohort([(1, 5, 4), (1, 5, 2), (1, 4, 9)], ties=ties)["x_1"]["a"] == expected


def test_duplicates_are_kept_with_a_warning_or_dropped():
    rows = [(1, 5, 4), (1, 5, 4), (1, 5, 1)]
    with pytest.warns(DTRWarning, match="1 duplicate"):
        assert build_cohort(rows, aggregate="sum")["x_1"]["a"] == 9
    cohort = build_cohort(rows, aggregate="sum", duplicates="drop")
    assert cohort["x_1"]["a"] == 5 and get_counts(cohort)["events"]["duplicates"] == 1


@pytest.mark.parametrize(
    ("on_exit", "expected"), [("keep", 7), ("extrapolate", 14), ("missing", NAN)]
)
def test_an_exit_during_the_treatment_window(on_exit, expected):
    rows = [(1, 12, 5), (2, 12, 3), (2, 15, 4), (2, 16, 100)]
    cohort = build_cohort(rows, "treatments", aggregate="sum", on_exit=on_exit)
    assert_allclose(cohort["x_1"], [5, expected, NAN])
    assert list(cohort["x_1_truncated"]) == [False, True, False]


def test_an_unhandled_exit_warns_of_immortal_time():
    with pytest.warns(DTRWarning, match="1 treatment window.*immortal-time"):
        build_cohort([(2, 12, 3)], "treatments", aggregate="sum")


def test_a_treatment_window_that_spans_the_next_decision():
    rows, options = [(1, 12, 1), (1, 20, 2)], {"aggregate": "max", "window": 15}
    with pytest.warns(DTRWarning, match="next decision falls inside 1 window"):
        assert build_cohort(rows, "treatments", **options)["x_1"]["a"] == 2
    assert build_cohort(rows, "treatments", stop_at_next_decision=True, **options)["x_1"]["a"] == 1


def test_a_sum_at_a_threshold_is_in_the_upper_bin():
    rows = [(1, 1, 0.7), (1, 2, 0.1), (2, 1, 0.79)]
    column = build_cohort(rows, aggregate="sum", bins=[0.8], labels=["low", "high"])["x_1"]
    assert list(column.cat.categories) == ["low", "high"] and list(column.cat.codes) == [1, 0, -1]
    column = build_cohort(rows, bins=[0.5, 2])["x_1"]
    assert list(column.cat.categories) == ["under 0.5", "0.5 to 2", "2 or more"]


def test_treatments_as_labels():
    rows = [(1, 11, " NS"), (1, 12, "albumin"), (2, 11, "NA")]
    options = {"aggregate": "first", "recode": {"ns": "saline"}, "fill_value": "none"}
    assert list(build_cohort(rows, "treatments", **options)["x_1"].dropna()) == ["saline", "none"]
    cohort = build_cohort([(1, 1, "1"), (2, 1, "3+")], as_text=True)
    assert list(cohort["x_1"].dropna()) == ["1", "3+"]


def test_text_among_numbers_is_refused_until_recoded():
    rows = [(1, 1, "2.5"), (1, 2, "<0.1"), (2, 1, " 3 "), (2, 2, "refused")]
    with pytest.raises(DTRError, match=r"not numbers: '<0\.1', 'refused'"):
        build_cohort(rows)
    cohort = build_cohort(rows, recode={"<0.1": 0.05, "Refused": None})
    assert_array_equal(cohort["x_1"], [0.05, 3, NAN])


@pytest.mark.parametrize(
    ("codes", "item", "expected"),
    [
        ([7, 8, 9], [7, "9"], 5),
        ([7.0, None, 9.0], 7, 1),
        (["007", "8", "x"], 7, 1),
        (["250.0", "250", "250.00"], "250", 2),
        (["Urine", "foley cath", "stool"], re.compile("(?i)urine|foley"), 3),
        ([2**60, 2**60 + 1, 2**60], 2**60, 5),
        ([True, False, True], True, 5),
    ],
)
def test_where_selects_item_codes(codes, item, expected):
    rows = [(1, 1, 2**index, code) for index, code in enumerate(codes)]
    assert build_cohort(rows, aggregate="sum", where={"extra": item})["x_1"]["a"] == expected


def test_exits_keep_their_reasons_and_times():
    patients = pd.DataFrame(
        {
            "id": range(6),
            "response": [30, None, None, 50, 30, 20],
            "end": [90, 40, None, 50, 1, 15],
            "reason": ["lost", "died", None, "died", None, "Died "],
        }
    )
    cohort = build_stages(
        patients, id="id", end="end", decision_times=[10, "response"], exit_reason="reason"
    )
    assert list(cohort["state_2"]) == ["at_risk", "died", "no_decision", "died", "unknown", "died"]
    assert_array_equal(cohort["elapsed_2"], [20, NAN, NAN, NAN, NAN, NAN])
    assert_array_equal(cohort["elapsed_end"], [80, 30, NAN, 40, NAN, 5])
    assert cohort.attrs["dtrstat_flow"]["stages"] == [
        {"stage": 1, "at_risk": 5, "exits": {"unknown": 1}, "no_decision": 0},
        {"stage": 2, "at_risk": 1, "exits": {"died": 3}, "no_decision": 1},
    ]


def test_the_states_give_eligibility_and_dropout():
    rng = np.random.default_rng(0)
    reasons = rng.choice(["home", "died", "transferred"], 300, p=[0.7, 0.15, 0.15])
    patients = pd.DataFrame({"id": range(300), "age": rng.normal(size=300), "reason": reasons})
    patients["end"] = np.where(reasons == "home", 50, 5)
    patients["y"] = np.where(reasons == "transferred", NAN, rng.normal(size=300))
    orders = pd.DataFrame({"id": np.repeat(range(300), 2), "time": [0, 10] * 300})
    orders["drug"] = rng.choice(["a", "b"], 600)
    treatments = {"A": EventFeature(orders, "time", "drug", "first", 1)}
    cohort = build_stages(
        patients,
        id="id",
        end="end",
        decision_times=[0, 10],
        exit_reason="reason",
        treatments=treatments,
    )
    fit = fit_dtr(
        "~ age + A_1",
        "y ~ age + A_2",
        data=cohort,
        eligible={2: "at_risk_2 or state_2 == 'transferred'"},
        dropout={2: "state_2 == 'transferred'"},
    )
    assert_array_equal(fit.predict(cohort, stage=2).notna(), reasons == "home")


def test_rounding_puts_no_event_before_a_simultaneous_decision():
    events = pd.DataFrame({"id": 1, "time": [0.29, 0.3], "value": [1, 2]})
    feature = EventFeature(events, "time", "value")
    patients = pd.DataFrame({"id": [1], "start": [0.1]})
    options = {"covariates": {"x": feature}, "treatments": {"a": feature}}
    cohort = build_stages(patients, id="id", start="start", decision_times=[0.2], **options)
    assert (cohort["x_1"][0], cohort["a_1"][0]) == (1, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregate": "average"}, "`aggregate` must be one of"),
        ({"value": None}, "needs `value`"),
        ({"value": "Value"}, "Did you mean 'value'"),
        ({"window": "6h"}, "must be a number"),
        ({"window": 0}, "longer than 0"),
        ({"window": -1}, "not negative"),
        ({"window": [1]}, "1 value.* for 2 stage"),
        ({"window": {3: 1}}, "stage numbers from 1 to 2"),
        ({"bins": [2, 1]}, "increasing thresholds"),
        ({"bins": [1], "labels": ["low"]}, "2 different labels"),
        ({"bins": [1], "fill_value": "low"}, "finite number"),
        ({"fill_value": "none"}, "its values are numbers"),
        ({"on_exit": "keep"}, "does not apply to 'x', which is a covariate"),
        ({"where": {"value": 2}}, "matches none"),
        ({"patients": PATIENTS.assign(id=1)}, "repeats an identifier in 2 rows"),
        ({"patients": PATIENTS.assign(id=[1, 2, None])}, "is empty in 1 row"),
        ({"patients": PATIENTS.assign(id=["P1", "P2", "P3"])}, "matches no identifier"),
        ({"patients": PATIENTS.assign(id=[1, 2, 1e17])}, "rounded their last digits"),
        ({"patients": PATIENTS.assign(end=-1)}, "`end` is before `start` for 3 patients"),
        ({"patients": PATIENTS.assign(x_2=0)}, "two columns named 'x_2'"),
        ({"patients": PATIENTS.head(0)}, "no rows"),
    ],
)
def test_invalid_input_names_its_cause(options, message):
    with pytest.raises(DTRError, match=message):
        build_cohort([(1, 5, 1.0)], **options)


def test_decisions_must_ascend():
    with pytest.raises(DTRError, match="Decision 2 is not after the earlier decisions for 2"):
        build_stages(PATIENTS, id="id", decision_times=[15, "end"])


def test_importing_the_package_does_not_import_polars():
    code = "import sys, dtrstat; print({'polars', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
