"""Conversion of timestamped event tables to one row a patient, with columns by stage.

Only `builder`, `feature` and `flow` load with the package. The other modules import polars, and
load on the first call of `build_stages`.
"""

from dtrstat.events.builder import build_stages
from dtrstat.events.feature import EventFeature
from dtrstat.events.flow import format_event_flow

__all__ = ["EventFeature", "build_stages", "format_event_flow"]
