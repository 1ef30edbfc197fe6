"""The output columns and their counts: each stage's risk set, and each feature's values."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from dtrstat.events.feature import EventFeature
from dtrstat.events.timeline import Timeline
from dtrstat.events.values import clean_text
from dtrstat.events.windows import FeaturePlan
from dtrstat.utils.errors import DTRError

type Columns = dict[str, Any]
type StageCounts = list[dict[str, Any]]

# A sum such as 0.7 + 0.1 falls this far short of its threshold, in relative terms, at most.
_THRESHOLD_TOLERANCE = 1e-13


def build_risk_columns(
    timeline: Timeline, exit_reasons: pl.Series | None, time_unit: float
) -> tuple[Columns, StageCounts]:
    """Return the columns `at_risk_k`, `state_k`, `elapsed_k` and `elapsed_end`, and the counts.

    Args:
        timeline: The patients' times.
        exit_reasons: Why each patient's stay ended, if that is known.
        time_unit: The unit of the elapsed times, on the clock of `timeline`.
    """
    evaluate, stages = timeline.evaluate_expression, range(timeline.stage_count)
    at_risk = [evaluate(timeline.get_at_risk_mask(index)) for index in stages]
    origin, end = evaluate(timeline.get_decision_time(0)), evaluate(pl.col("end"))
    reasons = pl.lit("left")
    if exit_reasons is not None:
        reasons = pl.lit(_merge_spellings(exit_reasons).fill_null("unknown"))
    columns: Columns = {}
    counts = []
    was_present = np.ones(len(end), dtype=bool)
    for index in stages:
        times = evaluate(timeline.get_decision_time(index))
        # Without a decision time, only a recorded reason shows that an exit forestalled it.
        may_have_left = ~np.isnan(times) | (np.isfinite(end) & (exit_reasons is not None))
        has_left = (may_have_left | ~was_present) & ~np.any(at_risk[index:], axis=0)
        other_state = pl.when(pl.Series(has_left)).then(reasons).otherwise(pl.lit("no_decision"))
        state = pl.when(pl.Series(at_risk[index])).then(pl.lit("at_risk")).otherwise(other_state)
        states = pl.select(state.alias("state")).to_series()
        columns[f"at_risk_{index + 1}"] = at_risk[index].copy()
        columns[f"state_{index + 1}"] = states.to_pandas().array
        elapsed = np.where(at_risk[index], (times - origin) / time_unit, np.nan)
        columns[f"elapsed_{index + 1}"] = elapsed
        exits = states.filter(has_left & was_present).value_counts().sort("state")
        counts.append(
            {
                "stage": index + 1,
                "at_risk": int(at_risk[index].sum()),
                "exits": dict(exits.iter_rows()),
                "no_decision": int((~at_risk[index] & ~has_left).sum()),
            }
        )
        was_present &= ~has_left
    is_followed = at_risk[0] & np.isfinite(end)
    columns["elapsed_end"] = np.where(is_followed, (end - origin) / time_unit, np.nan)
    return columns, counts


def _merge_spellings(labels: pl.Series) -> pl.Series:
    """Return `labels` as text, where those that differ only in case take the modal form."""
    label = pl.col("label")
    modal_label = label.mode().max().over(label.str.to_lowercase())
    return clean_text(labels.cast(pl.String)).to_frame("label").select(modal_label).to_series()


def build_feature_columns(
    plan: FeaturePlan, partitions: list[pl.DataFrame], timeline: Timeline
) -> tuple[Columns, StageCounts]:
    """Return the columns of `plan` and their counts, from its aggregated windows `partitions`."""
    feature, shape = plan.feature, (timeline.table.height, timeline.stage_count)
    has_labels = any("label" in windows.columns for windows in partitions)
    has_numbers = any("value" in windows.columns and windows.height for windows in partitions)
    if isinstance(feature.fill_value, str) and has_numbers:
        raise DTRError(f"`fill_value` of {plan.name!r} is text, but its values are numbers.")
    has_labels |= feature.as_text or isinstance(feature.fill_value, str)
    values = np.full(shape, np.nan, dtype=object if has_labels else float)
    is_observed, is_tied = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=bool)
    for windows in partitions:
        cells = windows["cell"].to_numpy()
        values.put(cells, windows.to_series(1).to_numpy())
        is_observed.put(cells, True)
        is_tied.put(cells, windows["is_tied"].to_numpy())
    columns: Columns = {}
    counts = []
    for index in plan.windows:
        name, stage_values = f"{plan.name}_{index + 1}", values[:, index].copy()
        at_risk = timeline.evaluate_expression(timeline.get_at_risk_mask(index))
        is_empty = at_risk & ~is_observed[:, index]
        stage_counts = {
            "stage": index + 1,
            "observed": int(is_observed[:, index].sum()),
            "empty": int(is_empty.sum()),
            "tied": int(is_tied[:, index].sum()),
        }
        if feature.fill_value is not None:
            stage_values[is_empty] = feature.fill_value
        flags = {}
        if plan.is_treatment:
            coverage, is_overlapping = _measure_treatment_windows(plan, timeline, index)
            is_truncated = at_risk & (coverage < 1)
            if feature.on_exit == "missing":
                stage_values[is_truncated] = np.nan
            elif feature.on_exit == "extrapolate":
                is_scaled = is_truncated & ~is_empty
                stage_values[is_scaled] /= coverage[is_scaled]
            flags[f"{name}_truncated"] = is_truncated
            stage_counts["truncated"] = int(is_truncated.sum())
            stage_counts["overlapping"] = int((at_risk & is_overlapping).sum())
        columns |= {name: _convert_values(stage_values, feature), **flags}
        counts.append(stage_counts)
    return columns, counts


def _measure_treatment_windows(
    plan: FeaturePlan, timeline: Timeline, stage_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of each window before the end, and whether it spans a later decision."""
    lower, upper = plan.get_bounds(timeline, stage_index)
    end, next_decision = pl.col("end"), timeline.get_next_boundary(stage_index)
    is_truncated = (end < upper) & upper.is_finite()
    coverage = pl.when(is_truncated).then((end - lower) / (upper - lower)).otherwise(1.0)
    is_overlapping = ((next_decision < upper) & (next_decision < end)).fill_null(False)
    return timeline.evaluate_expression(coverage), timeline.evaluate_expression(is_overlapping)


def _convert_values(values: np.ndarray, feature: EventFeature) -> Any:
    """Return one stage's `values` as numbers, as text, or as the categories of `feature.bins`."""
    if values.dtype == object:
        return pd.array(values, dtype="str")
    if feature.bins is None:
        return values
    bins = np.asarray(feature.bins, dtype=float)
    edges = [f"{edge:.15g}" for edge in bins]
    default_labels = [
        f"under {edges[0]}",
        *map(" to ".join, pairwise(edges)),
        f"{edges[-1]} or more",
    ]
    codes = np.digitize(values, bins - _THRESHOLD_TOLERANCE * np.abs(bins))
    labels = default_labels if feature.labels is None else feature.labels
    return pd.Categorical.from_codes(np.where(np.isnan(values), -1, codes), list(labels))
