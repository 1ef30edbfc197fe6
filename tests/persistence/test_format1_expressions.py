"""Format 1 files whose predictions rely on that format's precedence and label matching."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dtrstat import load
from dtrstat.persistence.format1_expressions import convert_expression

FIXTURE_DIRECTORY = Path(__file__).parent / "format1_expressions"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(a*b%in%c(1, 2))", "I(a*b in c(1, 2))"),
        ("a * b %% 2 == `%%`", "a * b % 2 == `%%`"),
        ("a %% 2 == 1 & site %in% c('%in%')", "a %% 2 == 1 & site %in% c('%in%')"),
    ],
)
def test_convert_only_expressions_whose_meaning_changed(text, expected):
    assert convert_expression(text) == expected


@pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")
@pytest.mark.parametrize("name", ["precedence", "missing_membership", "labels", "types"])
def test_keep_format1_predictions(name, tmp_path):
    patients = pd.DataFrame(**json.loads((FIXTURE_DIRECTORY / "patients.json").read_text()))
    patients = patients.astype({"creatinine": "float32", "drug": "category"})
    patients["rank"] = pd.Categorical(patients["rank"], [3, 2, 1], ordered=True)
    expected = pd.read_csv(FIXTURE_DIRECTORY / "predictions.csv")[name]
    regime = load(FIXTURE_DIRECTORY / f"{name}.json")
    regime.save(tmp_path / "resaved.json")
    for candidate in (regime, load(tmp_path / "resaved.json")):
        np.testing.assert_array_equal(candidate.predict(patients), expected)
