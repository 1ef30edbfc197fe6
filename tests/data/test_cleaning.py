"""Which labels are merged, kept apart or read as numbers."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError
from dtrstat.data.cleaning import clean_column, has_intervals
from dtrstat.data.messages import Notes
from dtrstat.data.table import Table
from dtrstat.formula.expression import parse_expression
from dtrstat.formula.labels import find_level_indices, parse_interval
from dtrstat.formula.variable import learn_variable


def read_labels(values, levels=None):
    labels = clean_column(pd.Series(values), "x", Notes(), levels)
    return [None if code < 0 else labels.levels[code] for code in labels.codes]


@pytest.mark.parametrize(
    "values",
    [
        ["042", "0042", "42"],
        ["1.1", "1.10", "V08"],
        ["AA", "Aa", "aa", "unknown"],
        ["AaBb", "AABB"],
        ["CcDEe", "ccDEe", "other"],
        ["A", "a"],
        ["1 23", "12 3"],
        pd.Categorical(["NA", "null", "Low", "low"]),
    ],
)
def test_keep_distinct_labels(values):
    assert read_labels(values) == list(values)


def test_merge_typing_variants():
    values = ["Male", "Male", "male ", "MALE", "II", "II", "ii", "NA"]
    assert read_labels(values) == ["Male"] * 4 + ["II"] * 3 + [None]


def test_keep_distinct_identifiers_beyond_level_limit():
    table = Table.from_data(pd.DataFrame({"id": ["007", *map(str, range(2000))]}))
    assert table.get_group_codes("id").max() == 2000


def test_match_later_labels_independently():
    levels = ("Low", "low", "NA", "high")
    values = ["Low", "Low", "low", "NA", "HIGH ", "n/a", "LOW"]
    expected = ["Low", "Low", "low", "NA", "high", None, "LOW"]
    assert read_labels(values, levels) == expected
    assert [read_labels([value], levels)[0] for value in values] == expected


def test_match_number_only_to_unique_code():
    assert find_level_indices([42, "42", 7, "1.0"], ["042", "07", "007", 1]) == [0, -2, -2, 3]


@pytest.mark.parametrize(
    ("term", "values", "kind"),
    [
        ("x", ["1", "1.0", "2.5", " 3"], "number"),
        ("x", ["042", "0042", "250"], "factor"),
        ("as.numeric(x)", ["1.1", "1.10", "2"], "number"),
        ("C(x)", ["1.1", "1.10", "2"], "factor"),
    ],
)
def test_infer_kind_of_numeric_text(term, values, kind):
    table = Table.from_data(pd.DataFrame({"x": values * 2}))
    variable = learn_variable(parse_expression(term), table)[0]
    assert (variable.kind, len(variable.levels)) == (kind, 3 * (kind == "factor"))


def test_reject_ambiguous_numeric_text():
    table = Table.from_data(pd.DataFrame({"x": ["1.1", "1.10", "2"]}))
    with pytest.raises(DTRError, match=r"C\(x\) for codes"):
        learn_variable(parse_expression("x"), table)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_reject_bytes_with_encoding_option(dtype):
    with pytest.raises(DTRError, match="encoding="):
        read_labels(pd.Series([b"F", b"M"], dtype=dtype))


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_read_float32_as_typed_decimals(dtype):
    values = [1.3, 0.00098, -1234.567, 0, 16777216, np.nan]
    np.testing.assert_array_equal(
        clean_column(pd.Series(values, dtype=dtype), "x", Notes()), values
    )


@pytest.mark.parametrize("is_right_closed", [True, False])
def test_parse_interval_labels(is_right_closed):
    series = pd.Series(pd.cut([-1, 1, 7], [-np.inf, 0.1, 5, np.inf], right=is_right_closed))
    assert has_intervals(series)
    assert not has_intervals(series.astype(str))
    assert list(map(parse_interval, read_labels(series))) == series.tolist()
