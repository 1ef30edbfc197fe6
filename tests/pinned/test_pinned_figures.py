"""A change that is not meant to alter an estimate leaves the pinned figures as they are."""

import json

import numpy as np
import pytest

from tests.pinned.figures import CASES, PINNED_PATH, compute_figures

# Networks train in single precision, whose rounding differs between processors.
SINGLE_PRECISION_RULES = ("neural", "auto")


@pytest.mark.parametrize("case", CASES)
def test_figures_match_pinned_values(case):
    expected, actual = json.loads(PINNED_PATH.read_text())[case], compute_figures(case)
    tolerance = 0.1 if case.endswith(SINGLE_PRECISION_RULES) else 1e-6
    for name, figures in expected.items():
        np.testing.assert_allclose(actual[name], figures, tolerance, tolerance, err_msg=name)
