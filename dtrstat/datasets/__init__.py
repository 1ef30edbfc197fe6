"""Simulated cohorts whose optimal regimes are known."""

from dtrstat.datasets.examples import counter_example, he_example, no_effect, three_arms
from dtrstat.datasets.sepsis_events import load_sepsis_events
from dtrstat.datasets.sepsis_model import sepsis
from dtrstat.datasets.sepsis_records import load_sepsis, sepsis_dictionary
from dtrstat.datasets.settings import setting
from dtrstat.datasets.simulation import Simulation
from dtrstat.datasets.stage import Stage
from dtrstat.datasets.survival import SurvivalSimulation

__all__ = [
    "Simulation",
    "Stage",
    "SurvivalSimulation",
    "counter_example",
    "he_example",
    "load_sepsis",
    "load_sepsis_events",
    "no_effect",
    "sepsis",
    "sepsis_dictionary",
    "setting",
    "three_arms",
]
