"""A saved regime predicts identically, holds no patient, and is never misread."""

import json
import os
from copy import deepcopy
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge

from dtrstat import DTRError, DTRWarning
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.methods.qlearning import QLearning
from dtrstat.persistence.checksum import compute_checksum
from dtrstat.persistence.file_format import deserialize_results
from dtrstat.results.results import DTRResults
from dtrstat.results.saving import load
from dtrstat.rules.catalog import RULE_CLASSES
from tests.results import trials

DATA, NEW_DATA = trials.simulate_trial(), trials.simulate_trial(60, seed=1)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def fit():
    return trials.fit(DATA, feasible={2: 0.05})


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "regime.json"
    fit.save(path)
    return path


def predict_all_stages(regime, data=NEW_DATA):
    """Every stage's scores and arms."""
    stages = regime.selected
    return pd.concat(
        [f(data, t) for f in (regime.decision_function, regime.predict) for t in stages], axis=1
    )


def iter_json_paths(value, path=()):
    keys = range(min(len(value), 3)) if isinstance(value, list) else value
    for key in keys if isinstance(value, list | dict) else ():
        yield (*path, key)
        yield from iter_json_paths(value[key], (*path, key))


@pytest.mark.parametrize("rule", RULE_CLASSES)
def test_every_rule_class_round_trips_without_patient_rows(rule, tmp_path):
    data = DATA.assign(Y1=DATA.Y1 + 3 * (DATA.A1 == "low") * np.cos(2 * DATA.x))
    fit = trials.fit(data, rule=rule)
    fit.save(tmp_path / "regime.json", estimates=False)
    assert predict_all_stages(load(tmp_path / "regime.json")).equals(predict_all_stages(fit))
    text = (tmp_path / "regime.json").read_text()
    leak_counts = [
        sum(repr(x) in text for x in data[name]) for name in ("age", "x", "z", "Y1", "Y2")
    ]
    assert max(leak_counts) <= 4, leak_counts


def test_labels_conditions_imputation_and_masks_round_trip(tmp_path):
    data = trials.simulate_trial(arms=(0.5, 1, 2)).assign(alive=lambda d: d.age < 75)
    data["x"] = data.x.mask(data.age < 45)
    data.loc[~data.alive, "A2"] = np.nan
    formulas = ["Y1 ~ bs(age, 4) + x + site + A1", "Y2 ~ x + z + A2"]
    options = {"eligible": {2: "alive"}, "missing": "impute", "feasible": [0.3, 0.3]}
    fit = trials.fit(data, formulas, penalty=None, propensity={2: 1 / 3}, **options)
    fit.save(tmp_path / "regime.json", estimates=False)
    assert predict_all_stages(load(tmp_path / "regime.json"), data).equals(
        predict_all_stages(fit, data)
    )


def test_loaded_regime_has_the_same_tables(fit, saved, tmp_path):
    regime = load(saved)
    assert regime.summary().as_text() == fit.summary().as_text() and repr(regime) == repr(fit)
    for table in ("tidy", "conf_int", "l1_path"):
        pd.testing.assert_frame_equal(getattr(regime, table)(), getattr(fit, table)())
    assert regime.params.equals(fit.params) and regime.selected == fit.selected
    actual, expected = (
        (v.estimate, v.se, v.conf_int(), repr(v)) for v in (regime.value, fit.value)
    )
    assert actual == expected
    for plot in (regime.plot_values, regime.plot_coefficients, regime.plot_path):
        assert plot(ax=Figure().add_subplot()).has_data()
    regime.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == saved.read_bytes()


@pytest.mark.parametrize(
    "member", ["diagnostics", "gain", "perturbation_value", "plot_overlap", "plot_rule"]
)
def test_methods_that_need_training_data_raise_after_load(saved, member):
    with pytest.raises(DTRError, match="needs the patients"):
        getattr(load(saved), member)()


def test_loaded_regime_refuses_other_alpha(saved):
    regime = load(saved)
    for method in (regime.summary, regime.tidy, regime.conf_int, regime.value.conf_int):
        with pytest.raises(DTRError, match=r"only for alpha=0\.05"):
            method(alpha=0.1)


def test_without_estimates_nothing_is_refitted(tmp_path, monkeypatch):
    fit = trials.fit(DATA)
    monkeypatch.setattr(RegimeEstimator, "fit", None)
    fit.save(tmp_path / "regime.json", estimates=False)
    regime = load(tmp_path / "regime.json")
    assert "A1 = low if score > 0" in regime.summary().as_text()
    with pytest.raises(DTRError, match="estimates=False"):
        _ = regime.value


def test_no_index_label_reaches_the_file(tmp_path):
    data = DATA.set_axis([f"O'Neil (MRN, {k})" for k in range(len(DATA))])
    data.iloc[:5, 0] = np.nan
    with pytest.warns(DTRWarning, match="MRN"):
        fit = trials.fit(data, missing="drop", feasible={1: {"site == 'b'": ["high"]}})
    fit.save(tmp_path / "regime.json", estimates=False)
    text = (tmp_path / "regime.json").read_text()
    assert "MRN" not in text and "Dropped 5" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"propensity": LogisticRegression(), "feasible": {2: 0.05}},
            "2 cannot.*LogisticRegression",
        ),
        ({"method": QLearning(regressor=Ridge())}, "1 cannot be saved: its rule.*Ridge"),
    ],
)
def test_a_users_estimator_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(DTRError, match=f"Stage {message}"):
        trials.fit(DATA, **options).save(tmp_path / "regime.json")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(fit, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "regime.json").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(DTRError, match="No space"):
        fit.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda raw: raw[: len(raw) // 2], "damaged: it is not valid JSON"),
        (lambda raw: raw.replace(b'"low"', b'"high"', 1), "changed since it was saved"),
        (lambda raw: raw.replace(b'"format":2', b'"format":3'), "newer release.*Upgrade"),
        (lambda raw: raw.replace(b'"format":2', b'"format":true'), "no format number"),
        (lambda raw: raw.replace(b'"regime":', b'"regime":' + b"[" * 10**5, 1), "too deeply"),
        (lambda raw: b"", "not a regime"),
        (lambda raw: b"\x80\x04cos\nsystem\n", "not a regime"),
        (lambda raw: b'{"format": 1}', "not a regime"),
    ],
)
def test_corrupt_file_error_names_the_cause(saved, tmp_path, change, message):
    (tmp_path / "faulty.json").write_bytes(change(saved.read_bytes()))
    with pytest.raises(DTRError, match=message):
        load(tmp_path / "faulty.json")


def test_a_path_that_is_no_file_is_refused(fit, tmp_path):
    for call, path in ((load, tmp_path / "absent.json"), (load, tmp_path), (fit.save, tmp_path)):
        with pytest.raises(DTRError, match=tmp_path.name):
            call(path)


def test_reformatted_file_loads(fit, saved):
    text = json.dumps(json.loads(saved.read_text()), indent=2, sort_keys=True)
    assert predict_all_stages(
        DTRResults(deserialize_results(text.encode("utf-8-sig"), "it"))
    ).equals(predict_all_stages(fit))


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 40), st.binary(max_size=3))
def test_changed_bytes_never_give_another_regime(fit, saved, share, deleted_count, inserted):
    raw = saved.read_bytes()
    offset = int(share * len(raw))
    try:
        regime = DTRResults(
            deserialize_results(raw[:offset] + inserted + raw[offset + deleted_count :], "it")
        )
    except DTRError:
        return
    assert predict_all_stages(regime).equals(predict_all_stages(fit))


@given(st.data(), st.sampled_from(["readers", "decisions", "printed"]), JSON, st.booleans())
def test_edit_with_valid_checksum_raises_only_dtr_error(saved, data, part, value, delete):
    file = json.loads(saved.read_text())
    tree = file["regime"]["fields"][part]
    *path, last = data.draw(st.sampled_from(list(iter_json_paths(tree))))
    parent = reduce(getitem, path, tree)
    if delete:
        del parent[last]
    else:
        parent[last] = deepcopy(value)
    file["sha256"] = compute_checksum(file["regime"])
    try:
        regime = DTRResults(deserialize_results(json.dumps(file).encode(), "it"))
        assert len(predict_all_stages(regime)) == len(NEW_DATA) and regime.summary().as_text()
    except DTRError as error:
        assert "damaged" in str(error) or "Stage" in str(error)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["arms"], ["high", "high"], "'arms'"),
        (["arms"], ["high"], "'arms'"),
        (["eligible"], "scale(x) > 0", "other patients"),
        (["design", "fields", "names", 0], "height", "names does not match"),
        (["design", "fields", "columns", 0, 0, 0], -3, "'columns'"),
        (["design", "fields", "variables", 0, "fields", "kind"], "basis", "damaged"),
        (["design", "fields", "variables", 0, "fields", "state"], [2.5, 1.5], "'state'"),
        (["design", "fields", "variables", 0, "fields", "scalings"], [[0, 1]], "'scalings'"),
    ],
)
def test_invalid_encoder_is_refused_despite_valid_checksum(saved, path, value, message):
    file = json.loads(saved.read_text())
    encoder = file["regime"]["fields"]["readers"][0]["fields"]
    reduce(getitem, path[:-1], encoder)[path[-1]] = value
    file["sha256"] = compute_checksum(file["regime"])
    with pytest.raises(DTRError, match=message):
        deserialize_results(json.dumps(file).encode(), "it")


def test_a_formula_in_the_file_is_not_run(saved, tmp_path):
    file, marker = json.loads(saved.read_text()), tmp_path / "ran"
    variable = file["regime"]["fields"]["readers"][0]["fields"]["design"]["fields"]["variables"][0]
    variable["fields"]["text"] = f"open({str(marker)!r}, 'w')"
    file["sha256"] = compute_checksum(file["regime"])
    with pytest.raises(DTRError, match="damaged"):
        deserialize_results(json.dumps(file).encode(), "it")
    assert not marker.exists()
