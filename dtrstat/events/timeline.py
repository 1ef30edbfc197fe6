"""Each patient's start, decision times and end, on one numeric clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from dtrstat.events.durations import parse_duration, parse_length
from dtrstat.events.feature import is_number
from dtrstat.events.identifiers import KeyKind, choose_key_kind, compute_keys
from dtrstat.events.sources import convert_pandas
from dtrstat.events.times import ParsedTimes, TimeKind, TimeOptions, parse_times, validate_kind
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count

MAX_STAGE_COUNT = 100
_MAX_CELL_COUNT = 2**32
_RELATIVE_ROUNDING_ERROR = 2.0**-50


@dataclass(frozen=True)
class Timeline:
    """The patients' times, as a table that events are joined to.

    Attributes:
        table: One row a patient: `key`, `patient` (the row index), `start`, `end` (infinite while
            the stay is open), and `decision_k` for each decision that a column gives.
        decisions: For each stage, the column of `table` and the offset whose sum is its time.
        key_kind: How identifiers become keys.
        time_kind: The kind of every time column.
        options: How text and wall-clock times are read.
        magnitude: The largest absolute start or decision column value.
        is_integral: Whether all of those values are whole numbers.
    """

    table: pl.DataFrame
    decisions: tuple[tuple[str, float], ...]
    key_kind: KeyKind
    time_kind: TimeKind
    options: TimeOptions
    magnitude: float
    is_integral: bool

    @property
    def stage_count(self) -> int:
        """The number of decisions."""
        return len(self.decisions)

    @cached_property
    def is_midnight(self) -> bool:
        """Whether every decision is at local midnight, so that dates can be ordered against it."""
        zone = self.options.time_zone or "UTC"
        for index in range(self.stage_count):
            instants = self.get_decision_time(index).cast(pl.Int64).cast(pl.Datetime("us", zone))
            if not self.table.select((instants.dt.time().to_physical() == 0).all()).item():
                return False
        return True

    def get_decision_time(self, stage_index: int) -> pl.Expr:
        """Return the time of decision `stage_index`, null where it never arose."""
        column, offset = self.decisions[stage_index]
        return pl.col(column) + offset

    def get_boundary(self, stage_index: int, shift: float = 0.0, side: int = -1) -> pl.Expr:
        """Return the time `shift` after decision `stage_index`, moved past its rounding error.

        In floating point 0.3 < 0.1 + 0.2, which would put an event at 0.3 before a decision 0.2
        after a start of 0.1. `side` is -1 to move the boundary earlier, and 1 to move it later.
        """
        column, offset = self.decisions[stage_index]
        is_exact = self.is_integral and offset.is_integer() and shift.is_integer()
        error = 0 if is_exact else _RELATIVE_ROUNDING_ERROR * (self.magnitude + offset + abs(shift))
        return pl.col(column) + (offset + shift + side * error)

    def get_at_risk_mask(self, stage_index: int) -> pl.Expr:
        """Return whether decision `stage_index` arose before the patient's end."""
        return (self.get_boundary(stage_index, side=1) < pl.col("end")).fill_null(False)

    def get_next_boundary(self, stage_index: int) -> pl.Expr:
        """Return the time of the first decision after `stage_index`; infinite if there is none."""
        later = [self.get_boundary(index) for index in range(stage_index + 1, self.stage_count)]
        return pl.coalesce(*later, pl.lit(np.inf))

    def evaluate_expression(self, expression: pl.Expr) -> np.ndarray:
        """Return `expression` for every patient, with null as NaN."""
        return self.table.with_columns(result=expression)["result"].to_numpy()


def build_timeline(
    patients: pd.DataFrame,
    id_column: str,
    start: Any,
    end: Any,
    decision_times: Sequence[Any],
    options: TimeOptions,
) -> Timeline:
    """Check and parse the times of `patients`; the other arguments are those of `build_stages`."""
    if len(patients) * len(decision_times) >= _MAX_CELL_COUNT:
        raise DTRError(f"Patients times stages must be under {_MAX_CELL_COUNT:,}.")
    description = f"Column {id_column!r} of `patients`"
    identifiers = convert_pandas(patients, [id_column], "`patients`").to_series()
    key_kind = choose_key_kind(identifiers, description)
    start_times = _read_times(patients, start, "start", options)
    if start_times.values.has_nulls() or not start_times.values.is_finite().all():
        invalid_count = len(patients) - int(start_times.values.is_finite().sum())
        raise DTRError(
            f"`start` is missing or infinite for {format_count(invalid_count, 'patient')}. "
            "Correct or remove those rows."
        )
    end_times = _read_times(patients, np.inf if end is None else end, "end", options)
    time_kind = start_times.kind or TimeKind.NUMBER
    if is_number(start) and start == 0 and _has_durations(patients, end, decision_times):
        time_kind = TimeKind.DURATION
    if end is not None:
        validate_kind(end_times, time_kind, f"end={end!r}")
    columns = {"start": start_times.values, "end": end_times.values.fill_null(np.inf)}
    decisions = []
    for stage, entry in enumerate(decision_times, start=1):
        if isinstance(entry, str) and (entry in patients or parse_duration(entry) is None):
            times = _read_times(patients, entry, "decision_times", options)
            values = times.values
            if times.kind is TimeKind.DURATION and time_kind in (TimeKind.NAIVE, TimeKind.AWARE):
                values = start_times.values + values
            else:
                validate_kind(times, time_kind, f"The decision time {entry!r}")
            columns[f"decision_{stage}"] = values.set(values.is_infinite(), None)
            decisions.append((f"decision_{stage}", 0.0))
        else:
            offset = parse_length(entry, time_kind is TimeKind.NUMBER, f"Decision time {stage}")
            decisions.append(("start", offset))
    anchors = pl.concat([values for name, values in columns.items() if name != "end"]).drop_nulls()
    magnitude = float(np.abs(anchors.to_numpy()).max())
    if time_kind is TimeKind.NUMBER and magnitude >= 2**53:
        raise DTRError("Numeric times must be under 2**53. Use a larger unit, or timestamps.")
    table = pl.DataFrame({"key": compute_keys(identifiers, key_kind, description), **columns})
    timeline = Timeline(
        table.with_row_index("patient"),
        tuple(decisions),
        key_kind,
        time_kind,
        options,
        magnitude,
        is_integral=bool((anchors == anchors.floor()).all()),
    )
    _validate_order(timeline)
    if end_times.is_date and not timeline.is_midnight:
        raise DTRError(
            f"end={end!r} holds dates without a time of day, so it cannot be ordered against a "
            "decision on the same day. Add the time of day, or put the decisions at midnight."
        )
    return timeline


def _has_durations(patients: pd.DataFrame, end: Any, decision_times: Sequence[Any]) -> bool:
    """Return whether offsets from a start of 0 are durations, judging by `end` if it is given."""
    entry = decision_times[0] if end is None else end
    if isinstance(entry, str) and entry in patients:
        return patients[entry].dtype.kind == "m"
    return parse_duration(entry) is not None


def _read_times(
    patients: pd.DataFrame, entry: Any, option: str, options: TimeOptions
) -> ParsedTimes:
    """Return the times that `entry`, a column of `patients` or a number, gives for `option`."""
    if is_number(entry):
        return ParsedTimes(pl.Series(np.full(len(patients), float(entry))), TimeKind.NUMBER)
    if not isinstance(entry, str):
        raise DTRError(f"`{option}` must be a column name or a number; got {type(entry).__name__}.")
    if option == "decision_times" and entry.strip() not in map(str.strip, map(str, patients)):
        raise DTRError(
            f"The decision time {entry!r} is neither a column of `patients` nor a duration such as "
            "'30min', '6h', '2d' or '1w'. Write numeric offsets as numbers."
        )
    column = convert_pandas(patients, [entry], "`patients`").to_series()
    return parse_times(column, options, f"Column {entry!r} of `patients`")


def _validate_order(timeline: Timeline) -> None:
    """Check that no end or decision of `timeline` precedes the start, and that decisions ascend."""
    start = timeline.evaluate_expression(pl.col("start"))
    violations = {"`end` is before `start`": timeline.evaluate_expression(pl.col("end")) < start}
    previous = np.full(len(start), -np.inf)
    for index in range(timeline.stage_count):
        times = timeline.evaluate_expression(timeline.get_decision_time(index))
        violations[f"Decision {index + 1} is before `start`"] = times < start
        violations[f"Decision {index + 1} is not after the earlier decisions"] = times <= previous
        previous = np.fmax(previous, times)
    for problem, mask in violations.items():
        if mask.any():
            raise DTRError(
                f"{problem} for {format_count(mask.sum(), 'patient')}, first at position "
                f"{mask.argmax()} of `patients`. Check those times and `decision_times`."
            )
