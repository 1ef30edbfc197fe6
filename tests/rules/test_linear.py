"""Linear rules and their l1 selection."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dtrstat import L1, fit_dtr
from dtrstat.datasets import load_sepsis
from dtrstat.objectives.effect_modification import compute_effect_modification_test
from tests.rules.cohorts import fit_one_stage, simulate_cohort


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 2000
    frame = pd.DataFrame(rng.normal(size=(n, 12)), columns=[f"x{j}" for j in range(12)])
    frame = frame.assign(ward=rng.choice(list("abcd"), n), shift=rng.choice(list("efg"), n))
    effect = frame["x0"] - 0.7 * frame["x1"] + (frame["ward"] == "c")
    arm = rng.integers(2, size=n)
    return frame.assign(A1=arm, Y=2 * frame["x2"] + arm * effect + rng.normal(size=n))


FORMULA = "Y ~ ward + shift + bs(x11, df=4) + A1 + " + " + ".join(f"x{j}" for j in range(11))


def test_modifiers_are_kept_and_prognostic_terms_are_exact_zeros(data):
    fit = fit_dtr(FORMULA, data=data)
    params = fit.params.droplevel([0, 1])
    assert fit.selected == {1: ["ward", "x0", "x1"]}
    assert (params.filter(like="ward") != 0).sum() == 3
    assert (params != 0).sum() == 6
    assert params["x1"] / params["x0"] == pytest.approx(-0.7, abs=0.1)


def test_l1_strength_controls_term_count(data):
    def count_selected(penalty):
        return len(fit_dtr(FORMULA, data=data, penalty=penalty).selected[1])

    assert [
        count_selected(None),
        count_selected(L1(0)),
        count_selected(L1(10)),
        count_selected(L1(1e6)),
    ] == [14, 14, 3, 0]


def test_the_path_marks_the_terms_that_were_kept(data):
    fit = fit_dtr(FORMULA, data=data)
    path = fit.l1_path(1)
    assert path.query("chosen and size > 0")["term"].tolist() == fit.selected[1]
    assert not path.loc[path["strength"] == path["strength"].max(), "size"].any()


def test_bootstrap_covers_coefficients_and_ranks_terms(data):
    table = fit_dtr(FORMULA, data=data, n_boot=100).tidy().set_index("term")
    scale = np.sqrt(1 + 0.7**2 + 0.25)  # The root mean square of the true effect.
    for term, truth in {"x0": 1 / scale, "x1": -0.7 / scale, "x2": 0}.items():
        assert table.loc[term, "ci_lower"] <= truth <= table.loc[term, "ci_upper"]
    assert table.loc[["x0", "x1"], "selection_frequency"].min() == 1
    assert table.loc[~table["selected"], "selection_frequency"].mean() < 0.3


def test_printed_rule_matches_predict():
    cohort = load_sepsis()
    formula = "icu_free_days ~ age + sofa + lactate + mean_bp + heart_failure + fluids_0h"
    fit = fit_dtr(formula, data=cohort, treatments=["fluids_0h"], n_boot=0)
    rule = str(fit.summary()).split("Stage 1:")[1]
    positive, otherwise = re.search(r"= (\w+) if score > 0, else (\w+)", rule).groups()
    printed = re.findall(r"^(\w+) +(-?[\d.]+)", rule, re.MULTILINE)
    score = sum(float(coef) * cohort.assign(Intercept=1)[term] for term, coef in printed)
    assert len(printed) > 2
    assert (fit.predict(cohort) == np.where(score > 0, positive, otherwise)).all()


def test_single_patient_level_is_not_selected(data):
    outlier_data = data.assign(rare=data.index == 0)
    outlier_data.loc[0, "Y"] += 5
    assert fit_dtr("Y ~ x0 + x1 + x2 + rare + A1", data=outlier_data).selected == {1: ["x0", "x1"]}


def test_auto_has_the_linear_intervals_where_it_stays_linear(data):
    auto, linear = (
        fit_dtr("Y ~ x0 + x1 + A1", data=data, rule=r, n_boot=20) for r in ("auto", "linear")
    )
    pd.testing.assert_frame_equal(auto.tidy(), linear.tidy())


def test_screen_of_wide_table_keeps_modifier_and_its_coefficient(monkeypatch):
    data = simulate_cohort(lambda d: d["x37"] - 0.3, row_count=400, column_count=50)
    expected = fit_one_stage(data, "linear").predict(data)
    monkeypatch.setattr("dtrstat.rules.linear.MAX_JOINT_COLUMNS", 10)
    result = fit_one_stage(data, "linear", n_boot=20, n_folds=2)
    assert result.selected[1] == ["x37"]
    assert (result.predict(data) == expected).mean() > 0.98
    assert result.l1_path()["term"].nunique() == 50
    assert result.conf_int().notna().all(axis=None)


@pytest.mark.parametrize(("column_count", "expected"), [(5, True), (40, False)])
def test_wide_table_needs_smaller_p_value_to_tailor(monkeypatch, column_count, expected):
    monkeypatch.setattr(
        "dtrstat.rules.linear_start.compute_effect_modification_test",
        lambda *arguments: replace(compute_effect_modification_test(*arguments), p_value=0.04),
    )
    data = simulate_cohort(lambda d: d["x0"], row_count=200, column_count=column_count)
    assert bool(fit_one_stage(data, "linear").selected[1]) == expected
