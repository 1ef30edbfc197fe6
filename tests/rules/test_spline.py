"""The spline basis, against SciPy's B-splines."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

from dtrstat import Spline


def test_first_level_matches_scipy():
    z = np.linspace(-3, 3, 50)
    expected = BSpline.design_matrix(z, 1.5 * np.arange(-5, 6), 3).toarray().T[1:-1]
    assert Spline(levels=1).evaluate_curves(z)[1:] == pytest.approx(expected, abs=1e-14)
