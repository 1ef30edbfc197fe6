"""One fixed sample of the sepsis model, as an extract from health records would look."""

import numpy as np
import pandas as pd
from numpy.random import RandomState
from scipy.special import expit

from dtrstat.datasets.sepsis_model import sepsis

_PATIENT_COUNT = 4000
_UNMEASURED_LOG_ODDS = {"platelets": -3.6, "bilirubin": -2.2, "albumin": -1.6}
_DICTIONARY = {
    "patient_id": ("identifier", "", "Number of the simulated patient"),
    "age": ("admission", "years", "Age"),
    "sex": ("admission", "", "female or male"),
    "weight": ("admission", "kg", "Body weight"),
    "admitted_from": ("admission", "", "emergency, ward or transfer"),
    "infection_site": ("admission", "", "lung, urinary, abdomen, skin or other"),
    "heart_failure": ("admission", "", "1 if there is a history of heart failure"),
    "kidney_disease": ("admission", "", "1 if there is chronic kidney disease"),
    "sofa": ("admission", "points", "Sequential organ failure assessment; higher is sicker"),
    "ventilated": ("admission", "", "1 if mechanically ventilated"),
    "mean_bp": ("admission", "mmHg", "Mean arterial pressure"),
    "heart_rate": ("admission", "beats/min", "Heart rate"),
    "temperature": ("admission", "degrees C", "Body temperature"),
    "lactate": ("admission", "mmol/L", "Serum lactate"),
    "creatinine": ("admission", "mg/dL", "Serum creatinine"),
    "white_cells": ("admission", "10^9/L", "White cell count"),
    "platelets": ("admission", "10^9/L", "Platelet count; empty if not measured"),
    "bilirubin": ("admission", "mg/dL", "Total bilirubin; empty if not measured"),
    "albumin": ("admission", "g/dL", "Serum albumin; empty if not measured"),
    "fluids_0h": ("first decision", "", "Fluids on day 1: restrictive or liberal"),
    "alive_24h": ("24 hours", "", "If False, later measurements and fluids_24h are empty"),
    "lactate_24h": ("24 hours", "mmol/L", "Serum lactate"),
    "mean_bp_24h": ("24 hours", "mmHg", "Mean arterial pressure"),
    "fluid_balance_24h": ("24 hours", "L", "Fluid in less fluid out on day 1"),
    "urine_24h": ("24 hours", "mL", "Urine output on day 1"),
    "fluids_24h": ("second decision", "", "Fluids on day 2: restrictive or liberal"),
    "icu_free_days": ("outcome", "days", "Days out of intensive care by day 28; 0 for any death"),
}


def load_sepsis() -> pd.DataFrame:
    """The same 4,000 simulated patients on every call; `sepsis()` holds the truth about them.

    Platelets, bilirubin and albumin are sometimes missing, more often for the less sick.
    `sepsis_dictionary()` describes the columns.
    """
    records, rng = sepsis().sample(_PATIENT_COUNT), RandomState(0)
    for name, log_odds in _UNMEASURED_LOG_ODDS.items():
        probability = expit(log_odds - 0.15 * (records["sofa"] - 7))
        records[name] = records[name].mask(rng.random_sample(_PATIENT_COUNT) < probability)
    records.insert(0, "patient_id", np.arange(1, _PATIENT_COUNT + 1))
    return records


def sepsis_dictionary() -> pd.DataFrame:
    """A row for each column of `load_sepsis()`: `column`, `when`, `unit` and `description`."""
    rows = [(name, *entry) for name, entry in _DICTIONARY.items()]
    return pd.DataFrame(rows, columns=["column", "when", "unit", "description"])
