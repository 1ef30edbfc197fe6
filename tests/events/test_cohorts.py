"""Whole cohorts rebuilt from their event tables: simulated sepsis, and the eICU demo."""

import re
from functools import partial

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from dtrstat import EventFeature, build_stages
from dtrstat.datasets import load_sepsis, load_sepsis_events

ARMS = {"bins": [2000], "labels": ["restrictive", "liberal"]}


def build_sepsis_cohort(available):
    patients, vitals, labs, fluids = load_sepsis_events()
    covariates = {
        item: EventFeature(vitals, "charted", "value", window="6h", where={"item": item})
        for item in vitals["item"].unique()
    }
    for test in labs["test"].unique():
        covariates[test] = EventFeature(
            labs, "sampled", "value", window="6h", where={"test": test}, available=available
        )
    sum_fluids = partial(EventFeature, fluids, "charted", "ml", "sum")
    for item in ("urine", "balance"):
        covariates[item] = sum_fluids({2: "24h"}, where={"item": item})
    return build_stages(
        patients,
        id="patient_id",
        start="admitted",
        end="discharged",
        decision_times=["0h", "24h"],
        covariates=covariates,
        treatments={"fluids": sum_fluids("6h", where={"item": "bolus"}, **ARMS)},
    )


def test_the_sepsis_tables_give_every_column_of_load_sepsis():
    cohort, expected = build_sepsis_cohort("reported"), load_sepsis()
    cohort = cohort.assign(
        fluids_0h=cohort["fluids_1"].astype("str"),
        fluids_24h=cohort["fluids_2"].astype("str"),
        alive_24h=cohort["at_risk_2"],
        fluid_balance_24h=cohort["balance_2"] / 1000,
    )
    for name in expected.columns.difference(cohort.columns):
        cohort[name] = cohort[name.replace("_24h", "_2") if "_24h" in name else f"{name}_1"]
    pd.testing.assert_frame_equal(cohort[expected.columns], expected, check_dtype=False)


def test_ignoring_the_reporting_time_reads_other_results():
    assert (build_sepsis_cohort(None)["lactate_1"] != load_sepsis()["lactate"]).mean() > 0.5


def test_one_call_reproduces_the_eicu_cohort(shared):
    directory = shared / "data" / "eicu-demo"
    expected = pd.read_csv(shared / "data" / "eicu_fluids.csv")
    patients = pd.read_csv(directory / "patient.csv.gz", index_col="patientunitstayid")
    read_fluids = partial(EventFeature, directory / "intakeOutput.csv.gz", "intakeoutputoffset")
    pressure = EventFeature(
        directory / "vitalAperiodic.csv.gz",
        *("observationoffset", "noninvasivemean", "median", [240, 360]),
        duplicates="keep",
    )
    urine_items = {
        "cellpath": re.compile(r"Output \(ml\)"),
        "celllabel": re.compile("(?i)urin(?!e count)|foley|voided|urethral"),
    }
    urine = read_fluids("cellvaluenumeric", "sum", {2: 1320}, where=urine_items, duplicates="keep")
    intake = read_fluids(
        *("intaketotal", "sum", [1320, 1440]),
        valid_range=(1e-9, np.inf),
        duplicates="drop",
        on_exit="keep",
    )
    cohort = build_stages(
        patients.loc[expected["id"]].rename_axis("patientunitstayid"),
        id="patientunitstayid",
        end="unitdischargeoffset",
        # The reference's windows include their last minute and not their first.
        decision_times=[120.5, 1440.5],
        covariates={"map": pressure, "urine": urine},
        treatments={"fluid": intake},
    )
    in_unit = (expected["status24"] == "in_icu").to_numpy()
    assert (cohort["at_risk_2"] == in_unit).all()
    assert_allclose(cohort[["map_1", "map_2"]], expected[["map0", "map1"]])
    assert_allclose(cohort[["fluid_1", "fluid_2"]], expected[["fluid1_ml", "fluid2_ml"]], atol=0.51)
    # The reference also has urine for those who left before the second decision.
    assert_allclose(cohort["urine_2"], expected["urine1_ml"].where(in_unit), atol=0.51)
