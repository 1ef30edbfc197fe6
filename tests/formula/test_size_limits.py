"""Designs that would exhaust the memory are refused, with their size, before they are built."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, fit_dtr
from dtrstat.formula.size import DesignSize

WIDE = " + ".join(f"x{j}" for j in range(300))


def build_table(row_count, column_count=4, arm_count=2):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    hospital, code = rng.integers(1000, size=(2, row_count))
    arm = pd.Categorical(rng.integers(arm_count, size=row_count))
    return data.assign(A1=arm, Y=rng.normal(size=row_count), hospital=hospital, code=code)


def format_product(*degrees):
    return ":".join(f"poly(x{j}, {degree})" for j, degree in enumerate(degrees))


@pytest.mark.parametrize(
    ("terms", "shape", "options", "message"),
    [
        (format_product(10, 10, 10, 10), (500,), {}, "10,000 columns; the limit is 5,500"),
        ("x0", (500,), {"propensity": f"~ {format_product(10, 10, 10, 10)}"}, "10,000 columns"),
        ("x0", (500,), {"outcome_model": f"~ {format_product(10, 10, 10, 2)}"}, "4,000 coeff"),
        ("C(hospital) * C(code)", (25_000,), {}, "999,999 columns"),
        ("C(hospital) * x0", (25_000,), {}, r"1,999 columns.*1\.0e\+11 operations"),
        (WIDE, (1000, 300, 20), {}, "the rule has 300 columns.* 5,700 coefficients"),
        (f"{WIDE} + x0*A1", (1000, 300, 20), {}, "the propensity model has 300 columns"),
        (WIDE, (1000, 300, 10), {"method": "qlearning"}, "3,010 coefficients; the limit is 2,500"),
    ],
    ids=range(8),
)
def test_an_oversized_design_is_refused_before_it_is_built(terms, shape, options, message):
    data = build_table(*shape)
    tracemalloc.start()
    try:
        with pytest.raises(DTRError, match=message):
            fit_dtr(f"Y ~ {terms} + A1", data=data, **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 30e6


def test_only_an_expanded_design_has_a_limit_on_cells():
    DesignSize(1_000_000, 100, 100).check_design()
    with pytest.raises(DTRError, match=r"4 data columns to 100.*100,000,000 cells \(0.8 GB"):
        DesignSize(1_000_000, 100, 4).check_design()
