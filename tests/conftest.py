"""Fixtures for the data that live outside the project, and the settings of property tests."""

import json
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("ci", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("ci")


@pytest.fixture(scope="session")
def shared():
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the third-party data in ../shared, which is not distributed")
    return directory


@pytest.fixture(scope="session")
def expected(shared):
    """The figures that R's packages give on the reference data."""
    return json.loads((shared / "reference" / "expected.json").read_text())
