"""The simulated sepsis cohort matches its files and has the features that it is there to show."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dtrstat.datasets import load_sepsis, sepsis, sepsis_dictionary

DATA = Path(__file__).parents[2] / "data"


@pytest.mark.parametrize(
    ("name", "load"), [("sepsis", load_sepsis), ("sepsis_dictionary", sepsis_dictionary)]
)
def test_files_agree_with_the_package(name, load):
    written = load().to_csv(index=False).splitlines()
    agree = (DATA / f"{name}.csv").read_text().splitlines() == written
    assert agree, "run `python data/write.py`"


def test_dictionary_describes_every_column():
    assert list(sepsis_dictionary()["column"]) == list(load_sepsis())


def test_early_deaths_have_no_second_stage_and_zero_outcome():
    dead = load_sepsis().query("not alive_24h")
    assert 200 < len(dead) < 500
    assert dead.loc[:, "lactate_24h":"fluids_24h"].isna().all(axis=None)
    assert (dead["icu_free_days"] == 0).all()


def test_survivors_miss_only_three_laboratory_values():
    survivors = load_sepsis().query("alive_24h")
    assert list(survivors.columns[survivors.isna().any()]) == ["platelets", "bilirubin", "albumin"]


def test_confounding_reverses_the_first_treatments_effect():
    means = load_sepsis().groupby("fluids_0h")["icu_free_days"].mean()
    assert means["liberal"] < means["restrictive"] - 1
    second = sepsis().optimal_regime[1]
    regrets = {arm: sepsis().regret((arm, second)) for arm in means.index}
    assert regrets["liberal"] < regrets["restrictive"]


def test_a_linear_regime_is_nearly_optimal_and_clearly_beats_the_alternatives():
    def select_arm(score):
        return np.where(score > 0, "liberal", "restrictive")

    linear = (
        lambda h: select_arm(49.7 + 10.5 * h.lactate - h.mean_bp - 42 * h.heart_failure),
        lambda h: select_arm(85.5 - h.mean_bp_24h - 6.5 * h.fluid_balance_24h),
    )
    others = ["observed", *product(["liberal", "restrictive"], repeat=2)]
    assert sepsis().regret(linear) < 0.02
    assert min(map(sepsis().regret, others)) > 1.5


def test_editing_the_table_does_not_change_the_next_one():
    edited = load_sepsis()
    original = edited.copy()
    edited.loc[:, "age"] = 0
    pd.testing.assert_frame_equal(load_sepsis(), original)
