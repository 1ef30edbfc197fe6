"""`evaluate` recognises training rows in discrete tables, or says that it cannot."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRWarning, fit_dtr

ROWS = pd.DataFrame(np.random.default_rng(0).integers(2, size=(1000, 4)), columns=[*"xzY", "A1"])
FIT = fit_dtr("Y ~ x + z + A1", data=ROWS[:400], n_boot=0)


def test_training_rows_followed_by_new_rows_are_recognised():
    with pytest.warns(DTRWarning, match="learned from 400 of these 1,000") as caught:
        FIT.evaluate(ROWS)
    assert len(caught) == 1


@pytest.mark.parametrize("data", [ROWS[400:], ROWS[:400].sample(300, random_state=0)])
def test_rows_that_may_match_by_coincidence_are_reported_as_such(data):
    with pytest.warns(DTRWarning, match="cannot tell whether") as caught:
        FIT.evaluate(data)
    assert len(caught) == 1
