"""The public function that turns event tables into stages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from dtrstat.events.feature import EventFeature, validate_choice
from dtrstat.events.flow import FLOW_KEY
from dtrstat.utils.errors import DTRError
lazy from dtrstat.events.columns import build_risk_columns
lazy from dtrstat.events.durations import parse_length
lazy from dtrstat.events.execution import compute_features
lazy from dtrstat.events.sources import convert_pandas, read_patients
lazy from dtrstat.events.timeline import MAX_STAGE_COUNT, build_timeline
lazy from dtrstat.events.times import TimeKind, TimeOptions
lazy from dtrstat.events.windows import FeaturePlan, build_plan


def build_stages(
    patients: Any,
    *,
    id: str,
    start: str | float = 0,
    end: str | float | None = None,
    decision_times: Sequence[Any],
    covariates: Mapping[str, EventFeature] | None = None,
    treatments: Mapping[str, EventFeature] | None = None,
    exit_reason: str | None = None,
    time_unit: Any = None,
    time_zone: str | None = None,
    ambiguous_times: Literal["raise", "earliest", "latest"] = "raise",
    time_format: str | None = None,
) -> pd.DataFrame:
    """Turn event tables into one row a patient, with covariates and treatments for each stage.

    For a decision at time t, a covariate reads events in [t - window, t) and a treatment those in
    [t, t + window). A patient is at risk while t < `end`, and events after `end` are never read.

    Args:
        patients: One row a patient: a DataFrame, or the path of a CSV or Parquet file.
        id: The column of identifiers, in `patients` and in the event tables.
        start: The column with the start of each stay, or 0 where times are already offsets.
        end: The column with the end of each stay, or a number. An empty end is a stay in progress.
        decision_times: One entry a stage: a duration after `start` such as `"24h"`, a number after
            `start` for numeric offsets, or a column of times, empty where no decision arose.
        covariates, treatments: `EventFeature` objects by name.
        exit_reason: The column that says why each stay ended.
        time_unit: The unit of the `elapsed` columns: by default `"1h"`, or 1 for numeric offsets.
        time_zone: The zone of timestamps that have none, such as `"Europe/Paris"`. Without it they
            are compared as they stand, with no daylight saving.
        ambiguous_times: How to read a time in the hour that repeats when daylight saving ends:
            `"raise"`, `"earliest"` or `"latest"`.
        time_format: The `strftime` format of text times that are not in ISO 8601.

    Returns:
        The rows, index and columns of `patients`, with `name_k` for each feature and stage k,
        `name_k_truncated` for treatments (the patient left during the window), `at_risk_k`,
        `state_k` (`"at_risk"`, the exit reason or `"no_decision"`), and the times from the first
        decision, `elapsed_k` and `elapsed_end`. `format_event_flow` prints its counts.
    """
    features = _merge_features(covariates, treatments)
    _validate_options(id, decision_times, exit_reason, time_zone, time_format)
    validate_choice("ambiguous_times", ambiguous_times, ("raise", "earliest", "latest"))
    rows = read_patients(patients, id)
    table = rows if id in rows.index.names else rows.dropna(how="all")
    if not len(table):
        raise DTRError("`patients` has no rows.")
    options = TimeOptions(time_format, time_zone, ambiguous_times)
    timeline = build_timeline(table, id, start, end, list(decision_times), options)
    plans = [
        build_plan(name, feature, name in (treatments or {}), id, timeline)
        for name, feature in features.items()
    ]
    is_numeric = timeline.time_kind is TimeKind.NUMBER
    if time_unit is None:
        time_unit = 1 if is_numeric else "1h"
    unit_length = parse_length(time_unit, is_numeric, "`time_unit`")
    if unit_length == 0:
        raise DTRError("`time_unit` must be longer than 0.")
    reasons = None
    if exit_reason is not None:
        reasons = convert_pandas(table, [exit_reason], "`patients`").to_series()
    risk_columns, stage_counts = build_risk_columns(timeline, reasons, unit_length)
    _validate_output_names(table, list(risk_columns), plans)
    sources = {name: feature.source for name, feature in features.items()}
    feature_columns, feature_counts = compute_features(plans, sources, timeline)
    added = pd.DataFrame(feature_columns | risk_columns, index=table.index, copy=False)
    cohort = pd.concat([table, added], axis=1)
    cohort.attrs = dict(rows.attrs) | {
        FLOW_KEY: {
            "patients": len(table),
            "empty_rows": len(rows) - len(table),
            "stages": stage_counts,
            "features": feature_counts,
        }
    }
    return cohort


def _merge_features(covariates: Any, treatments: Any) -> dict[str, EventFeature]:
    """Return the checked entries of `covariates` and `treatments` as one dict."""
    features: dict[str, EventFeature] = {}
    for option, entries in (("covariates", covariates), ("treatments", treatments)):
        if entries is not None and not isinstance(entries, Mapping):
            raise DTRError(f"`{option}` must be a dict of EventFeature objects by name.")
        for name, feature in (entries or {}).items():
            if not isinstance(name, str) or not isinstance(feature, EventFeature):
                raise DTRError(
                    f"`{option}` must map strings to EventFeature objects; see {name!r}."
                )
            if name in features:
                raise DTRError(f"{name!r} is in both `covariates` and `treatments`. Rename one.")
            features[name] = feature
    return features


def _validate_options(
    id_column: Any, decision_times: Any, exit_reason: Any, time_zone: Any, time_format: Any
) -> None:
    """Check the types of the like-named options of `build_stages`."""
    is_sequence = isinstance(decision_times, list | tuple | range | np.ndarray | pd.Index)
    if not is_sequence or not 1 <= len(decision_times) <= MAX_STAGE_COUNT:
        raise DTRError(f"`decision_times` must list from 1 to {MAX_STAGE_COUNT} times.")
    optional = {"exit_reason": exit_reason, "time_zone": time_zone, "time_format": time_format}
    for option, text in {"id": id_column, **optional}.items():
        if not isinstance(text, str) and (text is not None or option == "id"):
            raise DTRError(f"`{option}` must be a string, not {type(text).__name__}.")
    if time_zone is not None:
        try:
            ZoneInfo(time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise DTRError(
                f"`time_zone` must be an IANA name such as 'America/New_York'; got {time_zone!r}."
            ) from error


def _validate_output_names(
    table: pd.DataFrame, risk_names: list[str], plans: list[FeaturePlan]
) -> None:
    """Check that the columns of `plans` and `risk_names` repeat no name, and none of `table`."""
    names = Counter([*set(table.columns), *risk_names])
    for plan in plans:
        suffixes = ["", "_truncated"] if plan.is_treatment else [""]
        names.update(f"{plan.name}_{i + 1}{suffix}" for i in plan.windows for suffix in suffixes)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise DTRError(
            f"The result would have two columns named {repeated[0]!r}. Rename that column of "
            "`patients`, or the feature."
        )
