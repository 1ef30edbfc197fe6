"""From a table of patients to checked arrays: the only place that validates data."""

from dtrstat.data.dtr_data import DTRData, read_cohort
from dtrstat.data.encoder import EncodedFeatures, StageEncoder
from dtrstat.data.options import expand_per_stage
from dtrstat.data.reshape import to_wide
from dtrstat.data.trajectories import (
    CENSORED,
    UNCENSORED,
    CensoringStep,
    DecisionStep,
    Step,
    Trajectories,
)

__all__ = [
    "CENSORED",
    "UNCENSORED",
    "CensoringStep",
    "DTRData",
    "DecisionStep",
    "EncodedFeatures",
    "StageEncoder",
    "Step",
    "Trajectories",
    "expand_per_stage",
    "read_cohort",
    "to_wide",
]
