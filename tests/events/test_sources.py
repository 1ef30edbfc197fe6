"""Every kind of source gives the result of a pandas frame."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from dtrstat import DTRError, EventFeature, build_stages

RNG = np.random.default_rng(0)
START = pd.Timestamp("2024-01-01")
PATIENTS = pd.DataFrame({"id": range(30), "start": START})
EVENTS = pd.DataFrame(
    {
        "id": RNG.integers(32, size=600),
        "time": START + pd.to_timedelta(RNG.integers(12, size=600), unit="h"),
        "item": RNG.choice(["bp", "pulse"], 600),
        "value": RNG.choice([1.5, 2, 40, np.nan], 600),
    }
)


def build_cohort(source, patients=PATIENTS):
    total = EventFeature(
        source, "time", "value", "sum", "4h", where={"item": "bp"}, duplicates="drop"
    )
    return build_stages(
        patients,
        id="id",
        start="start",
        decision_times=["4h", "8h"],
        covariates={"x": EventFeature(source, "time", "item")},
        treatments={"a": total},
    )


def assert_same_result(source, patients=PATIENTS):
    actual, expected = build_cohort(source, patients), build_cohort(EVENTS)
    pd.testing.assert_frame_equal(actual.iloc[:, 2:], expected.iloc[:, 2:], check_exact=True)
    assert actual.attrs == expected.attrs


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda events: pl.from_pandas(events).lazy().cast({"item": pl.Categorical}),
        lambda events: events.astype(object),
        lambda events: events.astype(str),
        lambda events: events.astype({"value": "Sparse"}),
        lambda events: events.astype("category"),
        lambda events: events.astype({"id": float}).astype({"id": str}),
        lambda events: events.convert_dtypes(dtype_backend="pyarrow"),
        lambda events: events.set_index(["id", "time"]),
        lambda events: events.rename(columns=" {} ".format),
    ],
)
def test_frames(convert):
    assert_same_result(convert(EVENTS))


@pytest.mark.parametrize(
    "name", ["a[1].csv", "a.CSV.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zip", "a.tsv"]
)
def test_text_files(tmp_path, name):
    EVENTS.to_csv(tmp_path / name, index=False, sep="\t" if "tsv" in name else ",", na_rep="NA")
    PATIENTS.to_csv(tmp_path / "patients.csv", index=False)
    assert_same_result(str(tmp_path / name), tmp_path / "patients.csv")


def test_parquet_files_and_directories(tmp_path):
    EVENTS.to_parquet(tmp_path / "events.parquet")
    PATIENTS.to_parquet(tmp_path / "patients.parquet")
    assert_same_result(tmp_path / "events.parquet", tmp_path / "patients.parquet")
    EVENTS.to_parquet(tmp_path / "events", partition_cols=["item"])
    (tmp_path / "events" / "_SUCCESS").touch()
    assert_same_result(tmp_path / "events", pl.from_pandas(PATIENTS))


def test_carriage_returns_are_read_as_the_error_message_says(tmp_path):
    EVENTS.to_csv(tmp_path / "events.csv", lineterminator="\r")
    assert_same_result(pl.scan_csv(tmp_path / "events.csv", eol_char="\r"))


def test_a_directory_of_csv_files(tmp_path):
    EVENTS[:100].to_csv(tmp_path / "1.csv")
    EVENTS.iloc[100:, ::-1].to_csv(tmp_path / "2.csv.gz")
    assert_same_result(tmp_path)


def test_text_identifiers_match_whatever_their_case_and_spaces():
    assert_same_result(
        EVENTS.assign(id=EVENTS["id"].map(" p{}".format)),
        PATIENTS.assign(id=PATIENTS["id"].map("P{}".format)),
    )


@pytest.mark.parametrize("identifiers", [["7", "007"], ["a", "A"], [2**60, 2**60 + 1]])
def test_similar_identifiers_of_two_patients_stay_apart(identifiers):
    events = pd.DataFrame({"id": identifiers, "time": 0, "value": [1, 2]})
    covariates = {"x": EventFeature(events, "time", "value")}
    cohort = build_stages(events[["id"]], id="id", decision_times=[1], covariates=covariates)
    assert list(cohort["x_1"]) == [1, 2]


@pytest.mark.filterwarnings("ignore:.*no event lies in any window")
@pytest.mark.parametrize("source", [EVENTS.head(0), pl.from_pandas(EVENTS).head(0)])
def test_an_empty_table_gives_missing_values(source):
    assert build_cohort(source)[["x_1", "a_2"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id;time;item;value\n1;2;3;4\n", "separator=';'"),
        ("a.csv", b"Export\nid,time,item,value\n", "skip_lines"),
        ("a.csv", b"id,time,item,value,value\n", "more than one column named 'value'"),
        ("a.csv", b"id,time,item,value\r1,2024-01-01,bp,4\r", "carriage return"),
        ("a.csv", b"id,time,item,value,unit\r1,2024-01-01,bp,4,mmHg\r", "carriage return"),
        ("a.csv", b'"id","time","item","value"\r1,"2024-01-01","bp",4\r', "eol_char"),
        ("a.csv", b"", "cannot be read"),
        ("a.csv.gz", b"\x1f\x8b\x08broken", "cannot be read"),
        ("a.parquet", b"id,time,item,value\n", "cannot be read"),
    ],
)
def test_an_unreadable_file_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DTRError, match=message):
        build_cohort(tmp_path / name)


def test_a_missing_file_or_another_object_is_refused(tmp_path):
    with pytest.raises(DTRError, match="no file or directory"):
        build_cohort(tmp_path / "absent.csv")
    with pytest.raises(DTRError, match="got list"):
        build_cohort([])


def test_a_dask_frame_runs_on_its_cluster():
    distributed, dd = pytest.importorskip("distributed"), pytest.importorskip("dask.dataframe")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.Client(n_workers=2, **options), distributed.get_task_stream() as stream:
        assert_same_result(dd.from_pandas(EVENTS, npartitions=5))
        with pytest.raises(DTRError, match="not numbers"):
            build_cohort(dd.from_pandas(EVENTS.assign(value="1,5"), npartitions=2))
    task_names = " ".join(str(task["key"]) for task in stream.data)
    assert "select_partition" in task_names and "aggregate_partition" in task_names
