"""Frozen files of format 2, one for each kind of regime that it added, load whole."""

import json

import pandas as pd
import pytest

from dtrstat import load
from tests.persistence.format2.write import CASES, FIXTURE_DIRECTORY
from tests.persistence.test_released_files import assert_contains, reencode_document


@pytest.mark.parametrize("name", CASES)
def test_file_gives_the_recorded_recommendations(name):
    regime = load(FIXTURE_DIRECTORY / f"{name}.json")
    patients = pd.read_csv(FIXTURE_DIRECTORY / f"{name}.csv")
    for stage in range(1, len(CASES[name][0]) + 1):
        expected = patients[f"recommendation{stage}"]
        assert regime.predict(patients, stage).tolist() == pytest.approx(expected.tolist())
    assert "Stage 1" in regime.summary().as_text()


@pytest.mark.parametrize("name", CASES)
def test_file_keeps_every_field(name):
    document = json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())
    assert_contains(reencode_document(document), document["regime"])
