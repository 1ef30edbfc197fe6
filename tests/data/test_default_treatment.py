"""The default treatment column is used only where nothing else could be meant."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, fit_dtr


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "Y"])
    frame[["A0", "A1", "A2", "drug"]] = rng.integers(2, size=(200, 4))
    return frame


@pytest.mark.parametrize("formulas", [("~ x + A0", "Y ~ x + A0 + A1"), ("~ x", "Y ~ x")])
def test_zero_based_names_are_refused(data, formulas):
    with pytest.raises(DTRError, match=r"Stage 1.*'A0' could be meant"):
        fit_dtr(*formulas, data=data)


def test_unnamed_default_is_refused_beside_another_possible_treatment(data):
    with pytest.raises(DTRError, match="'A1', and 'drug' could be meant"):
        fit_dtr("Y ~ x * drug", data=data.drop(columns="A0"))


@pytest.mark.parametrize(
    ("formulas", "unused"), [(("~ x", "Y ~ x + A1"), ["A0"]), (("~ A0 + A1", "Y ~ drug + A2"), [])]
)
def test_unambiguous_default_is_used(data, formulas, unused):
    fit = fit_dtr(*formulas, data=data.drop(columns=unused))
    assert [fit.predict(data, stage).name for stage in (1, 2)] == ["A1", "A2"]
