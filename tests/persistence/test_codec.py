"""Dataclasses survive strict JSON exactly, and errors name the invalid location."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pytest

from dtrstat.persistence.codec import decode_value, encode_value
from dtrstat.report import Summary
from dtrstat.utils.typing import FloatArray, IntArray
from tests.persistence.rewriting import rewrite_numbers
from tests.report import examples


@dataclass(frozen=True)
class Part:
    values: FloatArray
    pair: tuple[float, IntArray | None] = (0.5, None)
    kind: Literal["a", "b"] = "a"


@dataclass(frozen=True)
class Branch(Part):
    parts: tuple[Part, ...] = ()


def round_trip(value, annotation):
    return decode_value(rewrite_numbers(encode_value(value, annotation)), annotation, "it")


@pytest.mark.parametrize("arm", [examples.MARKUP_TEXT, np.int64(1), 2.5, True, "inf"])
def test_summary_round_trip_preserves_text_and_tables(arm):
    summary = examples.make_summary(examples.MARKUP_TEXT, arm)
    decoded = round_trip(summary, Summary)
    assert decoded.as_text() == summary.as_text()
    for name, table in decoded.tables.items():
        pd.testing.assert_frame_equal(table, summary.tables[name], check_exact=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_arrays_keep_their_type_layout_and_special_values(dtype, order):
    values = np.array([[0.1, np.inf, -0.0], [np.nan, -np.inf, 1e-30]], dtype, order=order)
    decoded = round_trip(Part(values), Part).values
    assert (decoded.tobytes(), decoded.dtype, decoded.strides) == (
        values.tobytes(),
        dtype,
        values.strides,
    )


def test_subclasses_nest_and_empty_arrays_keep_their_shape():
    leaf = Part(np.empty((2, 0)), (-np.inf, np.array([3], np.int16)), "b")
    decoded = round_trip(Branch(np.ones(1), parts=(leaf,)), Part).parts[0]
    assert (decoded.values.shape, decoded.pair, decoded.kind) == ((2, 0), (-np.inf, [3]), "b")


@pytest.mark.parametrize("label", [1, 1.0, -0.0, 0, True, "1", 2**53 + 1, -(10**30), 1e22, 1e-7])
def test_labels_keep_their_type_and_value(label):
    annotation = Mapping[str, tuple[str | int | float | bool, ...]]
    labels = {"b": (label,), "1": ()}
    assert repr(round_trip(labels, annotation)) == repr(labels)


def test_integer_arrays_keep_every_digit():
    assert round_trip(np.array([2**62 + 1, 3]), IntArray).tolist() == [2**62 + 1, 3]


def test_absent_field_takes_its_default():
    data = encode_value(Part(np.ones(1), kind="b"))
    del data["fields"]["kind"]
    assert decode_value(data, Part, "it").kind == "a"


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("kind", "c", r"it\.kind"),
        ("pair", [1.0], "should have 2 items"),
        ("pair", [1.0, encode_value(np.ones(1))], r"it\.pair\[1\]"),
        ("values", encode_value(np.ones(2)) | {"shape": [10**9]}, "count of numbers"),
        ("values", encode_value(np.ones(2)) | {"dtype": "object"}, "kind of number"),
        ("values", {"type": "Summary", "fields": {}}, "unknown 'Summary'"),
        ("other", 1, "should not have"),
    ],
)
def test_error_names_invalid_location(field, value, message):
    data = encode_value(Part(np.ones(1)))
    data["fields"][field] = value
    with pytest.raises(ValueError, match=message):
        decode_value(data, Part, "it")
