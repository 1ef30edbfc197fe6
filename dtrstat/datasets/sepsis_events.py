"""The simulated sepsis cohort as timestamped tables, as a hospital's database would hold it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import RandomState

from dtrstat.datasets.sepsis_records import load_sepsis

_MINUTES_PER_DAY = 24 * 60
_FIRST_ADMISSION = pd.Timestamp("2024-01-01", tz="UTC")
_LIBERAL_THRESHOLD_ML = 2000
_BAG_VOLUME_ML = 250
_VITAL_SIGNS = ("mean_bp", "heart_rate", "temperature")
_LAB_TESTS = ("lactate", "creatinine", "white_cells", "platelets", "bilirubin", "albumin")
_PATIENT_COLUMNS = (
    *("patient_id", "age", "sex", "weight", "admitted_from", "infection_site"),
    *("heart_failure", "kidney_disease", "sofa", "ventilated", "icu_free_days"),
)


class SepsisTables(NamedTuple):
    """The tables of `load_sepsis_events`."""

    patients: pd.DataFrame
    vitals: pd.DataFrame
    labs: pd.DataFrame
    fluids: pd.DataFrame


def load_sepsis_events() -> SepsisTables:
    """The simulated patients of `load_sepsis()` as four tables with UTC timestamps.

    With decisions 0 and 24 hours after admission, `build_stages` recovers every column of
    `load_sepsis()`. The tables also hold earlier and later measurements, and laboratory results
    that were reported after the decision, which a careless window would read.

    Returns:
        `patients` (admission details, `icu_free_days`, `admitted`, `discharged`, `exit_reason`),
        `vitals` (`charted`, `item`, `value`), `labs` (`sampled`, `reported`, `test`, `value`) and
        `fluids` (`charted`, `item`, `ml`), each with `patient_id`.
    """
    records, rng = load_sepsis(), RandomState(1)
    patient_count = len(records)
    admission = rng.randint(365 * _MINUTES_PER_DAY, size=patient_count)
    icu_days = np.maximum(28 - records["icu_free_days"], 2)
    icu_days = icu_days.where(records["icu_free_days"] > 0, rng.randint(2, 15, patient_count))
    stay_minutes = np.where(
        records["alive_24h"],
        icu_days * _MINUTES_PER_DAY + rng.randint(600, size=patient_count),
        rng.randint(7 * 60, _MINUTES_PER_DAY, patient_count),
    )
    patients = records[list(_PATIENT_COLUMNS)].assign(
        admitted=_FIRST_ADMISSION + pd.to_timedelta(admission, unit="min"),
        discharged=_FIRST_ADMISSION + pd.to_timedelta(admission + stay_minutes, unit="min"),
        exit_reason=np.where(records["icu_free_days"] > 0, "discharged", "died"),
    )
    vitals = _simulate_measurements(records, _VITAL_SIGNS, rng).drop(columns="delay")
    labs = _simulate_measurements(records, _LAB_TESTS, rng, has_delay=True)
    labs = _add_timestamps(labs, patients).rename(columns={"charted": "sampled", "item": "test"})
    labs.insert(2, "reported", labs["sampled"] + pd.to_timedelta(labs.pop("delay"), unit="min"))
    fluids = _add_timestamps(_simulate_fluids(records, rng), patients)
    return SepsisTables(patients, _add_timestamps(vitals, patients), labs, fluids)


def _simulate_measurements(
    records: pd.DataFrame, items: tuple[str, ...], rng: RandomState, has_delay: bool = False
) -> pd.DataFrame:
    """Return events of `items` whose last known value at each decision is that in `records`.

    `minute` counts from admission, and `delay` is the minutes until the result is reported. With
    `has_delay`, one more sample precedes each decision and is reported after it.
    """
    # Each entry has a range of minutes from the decision, and the log-scale noise of its value.
    schedule = [((-330, -200), 0.1), ((-180, -90), 0.0), ((0, 300), 0.1)]
    schedule += [((-30, 0), 0.1)] if has_delay else []
    frames, patient_count = [], len(records)
    for item in items:
        for day, column in enumerate([item, f"{item}_24h"]):
            for minute_range, noise in schedule if column in records else []:
                factor = np.exp(noise * rng.standard_normal(patient_count))
                scale = 0.1 if item == "temperature" else 1.0
                events = {
                    "minute": day * _MINUTES_PER_DAY + rng.randint(*minute_range, patient_count),
                    "item": item,
                    "value": (records[column] * factor**scale).round(2),
                    "delay": rng.randint(30, 90, patient_count),
                }
                frames.append(pd.DataFrame(events).dropna())
    return pd.concat(frames)


def _simulate_fluids(records: pd.DataFrame, rng: RandomState) -> pd.DataFrame:
    """Return boluses, urine output and net balance that add up to the columns of `records`."""
    frames, patient_count = [], len(records)
    threshold = _LIBERAL_THRESHOLD_ML // _BAG_VOLUME_ML
    for day, column in enumerate(["fluids_0h", "fluids_24h"]):
        bag_count = np.where(
            records[column] == "liberal",
            rng.randint(threshold, 2 * threshold, patient_count),
            rng.randint(1, threshold, patient_count),
        )
        total = pd.Series(bag_count * float(_BAG_VOLUME_ML)).where(records[column].notna())
        frames.append(_split_total(total, "bolus", day * _MINUTES_PER_DAY, 120, rng))
    frames.append(_split_total(records["urine_24h"], "urine", 0, 480, rng))
    balance = (1000 * records["fluid_balance_24h"]).round()
    frames.append(_split_total(balance, "balance", 0, 480, rng))
    return pd.concat(frames)


def _split_total(
    total: pd.Series, item: str, first_minute: int, interval: int, rng: RandomState
) -> pd.DataFrame:
    """Return up to three events of `item` a patient that add up to `total`, in mL.

    They fall in consecutive periods of `interval` minutes from `first_minute`.
    """
    shares = rng.dirichlet([4, 4, 4], len(total))
    amounts = np.round(shares * total.to_numpy()[:, None], -1)
    amounts[:, -1] = total - amounts[:, :-1].sum(axis=1)
    minutes = first_minute + interval * np.arange(3) + rng.randint(interval, size=shares.shape)
    events = {"minute": minutes.ravel(), "item": item, "ml": amounts.ravel()}
    return pd.DataFrame(events, index=total.index.repeat(3)).dropna()


def _add_timestamps(events: pd.DataFrame, patients: pd.DataFrame) -> pd.DataFrame:
    """Return `events`, indexed by the row of `patients`, with `patient_id` and `charted`."""
    stays, events = patients.loc[events.index].reset_index(), events.reset_index(drop=True)
    events.insert(0, "patient_id", stays["patient_id"])
    events.insert(
        1, "charted", stays["admitted"] + pd.to_timedelta(events.pop("minute"), unit="min")
    )
    return events.sort_values(["patient_id", "charted", "item"], ignore_index=True)
