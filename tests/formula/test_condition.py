"""Conditions, against pandas and against R's rules for missing values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrstat import DTRError
from dtrstat.data.table import Table
from dtrstat.formula.condition import evaluate_condition, parse_condition

GRADES = ["mild", "moderate", "critical"]
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "k": RNG.integers(-3, 6, 80),
        "f": RNG.choice([0.00098, 0.1, 1.2, 1.3, 9.7], 80).astype("float32"),
        "code": RNG.choice(["042", "0042", "1.1", "1.10", "V08"], 80),
        "grade": pd.Categorical(RNG.choice(GRADES, 80), GRADES, ordered=True),
        "date": pd.to_datetime(RNG.choice([None, "2020-01-01"], 80)),
        "x": RNG.choice([np.nan, 1, 2], 80),
    }
)


def evaluate_text(text, data=DATA):
    table = Table.from_data(data)
    return evaluate_condition(parse_condition(text, table.column_labels), table)


def make_comparisons(operands, constants, operators=("==", "!=", "<", "<=", ">", ">=")):
    parts = st.tuples(*map(st.sampled_from, (operands, operators, constants)))
    return parts.map(lambda part: " ".join([*part[:2], repr(part[2])]))


ATOMS = st.one_of(
    make_comparisons(["k", "k * 2 % 3", "-k ** 2 + 4", "k // 2 - 1"], range(-2, 4)),
    make_comparisons(["f"], [0.00098, 0.1, 1.2, 1.3, 9.7]),
    make_comparisons(["grade"], GRADES),
    make_comparisons(["code"], ["042", "0042", "42", "1.1", "1.10"], ["==", "!="]),
    make_comparisons(["x", "k"], [[1], [1, 2]], ["in", "not in"]),
    st.sampled_from(["date.isna()", "x.notna()", "code.isin(['042', 'V08'])", "-1 < k <= 3"]),
)
CONDITIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.tuples(inner, st.sampled_from([" & ", " | ", " and ", " or "]), inner).map("".join)
        | inner.map("~({})".format)
    ),
    max_leaves=4,
)


@given(CONDITIONS)
def test_condition_matches_pandas(text):
    np.testing.assert_array_equal(evaluate_text(text), DATA.eval(text, engine="python"))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("s == 'yes'", [1, 0, np.nan]),
        ("s", [1, 0, np.nan]),
        ("s != 'YES' | x > 2", [0, 1, 1]),
        ("s == 'yes' and x < 2", [1, 0, 0]),
        ("!x %in% c(1, 3)", [0, 1, 0]),
        ("s %in% c('yes')", [1, 0, 0]),
        ("!(s %in% 'yes')", [0, 1, 1]),
        ("x %in% c(0:1, 3)", [1, 0, 1]),
        ("x * x %in% 2:3 == 2", [0, 1, 0]),
        ("2 * x %% 2 == 2", [1, 0, 1]),
        ("s.notna() & 1 < x <= 3", [0, 1, 0]),
        ("is.na(s) == T", [0, 0, 1]),
        ("F == 2", [0, 1, 0]),
    ],
)
def test_condition_matches_r(condition, expected):
    data = pd.DataFrame({"s": ["yes", "no", None], "x": [1, 2, 3], "F": [1, 2, 3]})
    np.testing.assert_array_equal(evaluate_text(condition, data), expected)


def test_reject_ordered_comparison_with_unknown_level():
    with pytest.raises(DTRError, match="one of its levels"):
        evaluate_text("grade > 'severe'")
