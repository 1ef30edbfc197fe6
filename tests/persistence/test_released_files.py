"""Files that earlier releases saved load whole and predict identically, even once rewritten."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, load
from dtrstat.persistence.checksum import hash_json
from dtrstat.persistence.codec import encode_value
from dtrstat.persistence.file_format import deserialize_results
from dtrstat.policy.rule import Rule
from dtrstat.utils.typing import FloatArray
from tests.persistence.rewriting import rewrite_numbers
from tests.results.saved.write import CASES, FIXTURE_DIRECTORY

NAMES = sorted({*CASES, *(path.stem for path in FIXTURE_DIRECTORY.glob("*.json"))})


@dataclass(frozen=True, eq=False)
class QuadraticRule(Rule):
    """The user-defined rule class of custom.json."""

    center: FloatArray
    precision: FloatArray
    coef: FloatArray
    factor: float
    name = "quadratic"

    def compute_scores(self, x):
        z = (x - self.center) * self.precision
        return self.factor * self.coef @ np.column_stack([np.ones(len(z)), z, z**2]).T


def read_document(name):
    return json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())


def reencode_document(document):
    """Return the content that results from loading `document` and saving it again."""
    return encode_value(deserialize_results(json.dumps(document).encode(), "The file"))


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, except for additional keys."""
    if isinstance(expected, dict | list):
        assert isinstance(expected, dict) or len(actual) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_contains(actual[key], expected[key])
    else:
        assert actual == expected


@pytest.mark.parametrize("name", NAMES)
def test_released_file_predicts_identically_before_and_after_resaving(name, tmp_path):
    regime = load(FIXTURE_DIRECTORY / f"{name}.json")
    regime.save(tmp_path / "resaved.json")
    data = pd.read_csv(FIXTURE_DIRECTORY / f"{name}.csv")
    for loaded in (regime, load(tmp_path / "resaved.json")):
        for stage in (1, 2):
            scores = pd.DataFrame(loaded.decision_function(data, stage)).iloc[:, -1]
            np.testing.assert_allclose(scores, data[f"score{stage}"], rtol=1e-5, atol=1e-6)
            arms = loaded.predict(data, stage).fillna("none")
            assert list(arms) == list(data[f"advice{stage}"].fillna("none"))
        assert "Stage 2" in loaded.summary().as_text()


@pytest.mark.parametrize("name", NAMES)
def test_released_file_keeps_its_tables(name):
    document = read_document(name)
    actual, expected = reencode_document(document)["fields"], document["regime"]["fields"]
    for key in ("printed", "tidy", "path", "spreads", "held_out"):
        assert_contains(actual[key], expected[key])


@pytest.mark.parametrize("name", NAMES)
def test_rewritten_file_loads_in_both_formats(name, tmp_path):
    document = read_document(name)
    load(FIXTURE_DIRECTORY / f"{name}.json").save(tmp_path / "resaved.json")
    expected = json.dumps(reencode_document(document))
    for original in (document, json.loads((tmp_path / "resaved.json").read_text())):
        rewritten = rewrite_numbers(original)
        assert json.dumps(reencode_document(rewritten)) == expected
        rewritten["regime"]["fields"]["spreads"]["columns"][2]["values"][0] *= 1 + 1e-15
        with pytest.raises(DTRError, match="changed since it was saved"):
            reencode_document(rewritten)


def test_format1_negative_zeros_and_whole_imputed_value_are_restored():
    document = read_document("guards")
    members = document["regime"]["fields"]
    members["decisions"][1]["fields"]["rule"]["fields"]["coef"]["values"] = [-0.0]
    stage = members["printed"]["fields"]["stages"][0]["fields"]
    stage["filled"]["columns"][1]["values"] = [3.0]
    members["tidy"]["columns"][3]["values"][:3] = [0.0, -0.0, 0.0]
    document["sha256"] = hash_json(document["regime"])
    assert repr(reencode_document(rewrite_numbers(document))) == repr(reencode_document(document))


@pytest.mark.parametrize("level", [2**53 + 1, 2**60, 1e18, 1e22])
def test_format1_large_level_is_restored(level):
    document = read_document("three_arms")
    design = document["regime"]["fields"]["readers"][0]["design"]
    design["variables"][2]["levels"][-1] = level
    design["names"] = [name.replace("[6]", f"[{level}]") for name in design["names"]]
    document["sha256"] = hash_json(document["regime"])
    assert repr(reencode_document(rewrite_numbers(document))) == repr(reencode_document(document))
