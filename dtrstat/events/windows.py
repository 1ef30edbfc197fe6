"""A feature with its role and its window at each stage, apart from its source."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from dtrstat.events.durations import parse_length
from dtrstat.events.feature import EventFeature
from dtrstat.events.timeline import Timeline
from dtrstat.events.times import TimeKind
from dtrstat.utils.errors import DTRError

_COVARIATE_OPTIONS = ("available", "since_start")
_TREATMENT_OPTIONS = ("on_exit", "stop_at_next_decision")


@dataclass(frozen=True)
class FeaturePlan:
    """What a worker needs to compute one feature.

    Attributes:
        name: The prefix of the feature's output columns.
        feature: Its options, without the source.
        is_treatment: Whether its windows follow the decisions; if not, they precede them.
        id_column: The source's column of identifiers.
        windows: The window's length by stage index, or None where it has no fixed length.
    """

    name: str
    feature: EventFeature
    is_treatment: bool
    id_column: str
    windows: dict[int, float | None]

    def list_columns(self) -> list[str]:
        """Return the names of the source's columns that the feature reads."""
        return [self.id_column, *self.list_measured_columns(), *(self.feature.where or {})]

    def list_measured_columns(self) -> list[str]:
        """Return the names of the source's columns with the feature's times and values."""
        names = self.feature.time, self.feature.value, self.feature.available
        return [name for name in names if name is not None]

    def describe_column(self, column: str | None) -> str:
        """Return the name of the source's `column` for error messages."""
        return f"Column {column!r} of the source of {self.name!r}"

    def get_bounds(self, timeline: Timeline, stage_index: int) -> tuple[pl.Expr, pl.Expr]:
        """Return the inclusive start and exclusive end of the window at `stage_index`."""
        decision, length = timeline.get_boundary(stage_index), self.windows[stage_index]
        if not self.is_treatment:
            lower = (
                pl.lit(-np.inf) if length is None else timeline.get_boundary(stage_index, -length)
            )
            if self.feature.since_start:
                lower = pl.max_horizontal(lower, pl.col("start"))
            return lower, decision
        if length is None:
            return decision, timeline.get_next_boundary(stage_index)
        upper = timeline.get_boundary(stage_index, length)
        if self.feature.stop_at_next_decision:
            upper = pl.min_horizontal(upper, timeline.get_next_boundary(stage_index))
        return decision, upper


def build_plan(
    name: str, feature: EventFeature, is_treatment: bool, id_column: str, timeline: Timeline
) -> FeaturePlan:
    """Resolve `feature` against `timeline`; `id_column` is the default identifier column."""
    for option in _COVARIATE_OPTIONS if is_treatment else _TREATMENT_OPTIONS:
        if getattr(feature, option):
            role = "treatment" if is_treatment else "covariate"
            raise DTRError(f"`{option}` does not apply to {name!r}, which is a {role}.")
    description, windows = f"`window` of {name!r}", {}
    is_numeric = timeline.time_kind is TimeKind.NUMBER
    for index, window in _index_windows(feature.window, timeline.stage_count, description).items():
        windows[index] = None if window is None else parse_length(window, is_numeric, description)
        if windows[index] == 0:
            raise DTRError(f"{description} must be longer than 0.")
    if feature.on_exit == "extrapolate" and windows.get(timeline.stage_count - 1, 0) is None:
        raise DTRError(f"on_exit='extrapolate' needs a {description} at the last stage.")
    without_source = replace(feature, source=None)
    return FeaturePlan(name, without_source, is_treatment, feature.id or id_column, windows)


def _index_windows(window: Any, stage_count: int, description: str) -> dict[int, Any]:
    """Return the option `window`, called `description`, as a dict keyed by stage index."""
    if isinstance(window, Mapping):
        if not window or not set(window) <= set(range(1, stage_count + 1)):
            raise DTRError(
                f"{description} has the keys {list(window)}. Use stage numbers from 1 to "
                f"{stage_count}."
            )
        return {int(stage) - 1: window[stage] for stage in sorted(window)}
    if not isinstance(window, list | tuple):
        return dict.fromkeys(range(stage_count), window)
    if len(window) != stage_count:
        raise DTRError(
            f"{description} lists {len(window)} value(s) for {stage_count} stage(s). Give one for "
            "each stage, one for all, or a dict keyed by stage number."
        )
    return dict(enumerate(window))
