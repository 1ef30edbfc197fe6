"""The first step of the query: assign one batch of events to windows, and count the others."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from dtrstat.events.feature import accepts_labels
from dtrstat.events.identifiers import compute_keys
from dtrstat.events.timeline import Timeline
from dtrstat.events.times import parse_times, validate_kind
from dtrstat.events.values import format_examples, match_items, parse_values
from dtrstat.events.windows import FeaturePlan
from dtrstat.utils.errors import DTRError


@dataclass
class EventCounts:
    """The counts of one feature's events, which add up over batches.

    Attributes:
        totals: Counts by name: the keys of `flow.EVENT_OUTCOMES`, and those used for checks.
        label_examples: Some of the values that are not numbers, quoted.
    """

    totals: Counter[str] = field(default_factory=Counter)
    label_examples: str = ""

    def add_counts(self, other: Self) -> None:
        """Add `other` to these counts."""
        self.totals.update(other.totals)
        self.label_examples = self.label_examples or other.label_examples


def select_events(
    batch: pl.DataFrame, plans: list[FeaturePlan], timeline: Timeline
) -> list[tuple[pl.DataFrame, EventCounts]]:
    """Return, for each of `plans`, the events of `batch` in its windows and the counts.

    An event has one row for each window that holds it, with the columns `cell` (patient index
    times the stage count, plus the stage index), `time`, `value` and, for text values, `label`.
    """
    unfiltered: dict[str, pl.DataFrame] = {}  # Features without `where` share one join.
    shared_columns = [name for plan in plans for name in plan.list_measured_columns()]
    results = []
    for plan in plans:
        where = plan.feature.where or {}
        if where:
            rows = batch.filter(*(match_items(batch[name], item) for name, item in where.items()))
            joined = _join_patients(rows, plan.list_measured_columns(), plan, timeline)
        else:
            if plan.id_column not in unfiltered:
                unfiltered[plan.id_column] = _join_patients(batch, shared_columns, plan, timeline)
            rows, joined = batch, unfiltered[plan.id_column]
        counts = EventCounts(Counter(rows=batch.height, other_item=batch.height - rows.height))
        counts.totals["no_patient"] = rows.height - joined.height
        events = _parse_events(joined, plan, timeline, counts)
        results.append((_assign_windows(events, plan, timeline, counts), counts))
    return results


def validate_value_types(plan: FeaturePlan, counts: EventCounts) -> None:
    """Raise a `DTRError` if `counts` shows text among the values that `plan` cannot use."""
    feature, totals = plan.feature, counts.totals
    if not totals["labels"] or (feature.aggregate == "count" and feature.valid_range is None):
        return
    if totals["numbers"] or not accepts_labels(feature):
        alternative = ", or as_text=True if all are labels" if accepts_labels(feature) else ""
        raise DTRError(
            f"{plan.describe_column(feature.value)} has values that are not numbers: "
            f"{counts.label_examples}. Pass `recode`, such as {{'<0.1': 0.05, 'refused': None}}"
            f"{alternative}. Numbers must have a decimal point and no separators or units."
        )


def _join_patients(
    rows: pl.DataFrame, columns: list[str], plan: FeaturePlan, timeline: Timeline
) -> pl.DataFrame:
    """Return `columns`, prefixed "source.", and the patient's times, for `rows` that have one."""
    description = plan.describe_column(plan.id_column)
    keys = compute_keys(rows[plan.id_column], timeline.key_kind, description)
    query = pl.DataFrame({"key": keys, **{f"source.{name}": rows[name] for name in columns}}).lazy()
    query = query.join(timeline.table.lazy(), on="key", build_side="force_right")
    return query.drop("key").collect(engine="streaming")


def _parse_events(
    events: pl.DataFrame, plan: FeaturePlan, timeline: Timeline, counts: EventCounts
) -> pl.DataFrame:
    """Return the joined `events` with the times and values of `plan` parsed; update `counts`."""
    feature = plan.feature
    columns = {"time": _parse_event_times(events, feature.time, plan, timeline)}
    if feature.available is not None:
        columns["available"] = _parse_event_times(events, feature.available, plan, timeline)
    if feature.value is None:
        return events.with_columns(**columns, value=pl.lit(1.0))
    description = plan.describe_column(feature.value)
    numbers, labels = parse_values(
        events[f"source.{feature.value}"], feature.recode, feature.as_text, description
    )
    counts.totals.update(numbers=numbers.count(), labels=labels.count())
    if labels.count():
        columns["label"], counts.label_examples = labels, format_examples(labels)
    validate_value_types(plan, counts)
    if feature.valid_range is None and numbers.is_infinite().any():
        raise DTRError(f"{description} has infinite values. Exclude them with `valid_range`.")
    return events.with_columns(**columns, value=numbers)


def _parse_event_times(
    events: pl.DataFrame, column: str, plan: FeaturePlan, timeline: Timeline
) -> pl.Series:
    """Return the source column `column` of `events` on the clock of `timeline`."""
    description = plan.describe_column(column)
    time_format = plan.feature.time_format or timeline.options.time_format
    options = replace(timeline.options, time_format=time_format)
    times = parse_times(events[f"source.{column}"], options, description)
    validate_kind(times, timeline.time_kind, description)
    if times.is_date and not timeline.is_midnight:
        raise DTRError(
            f"{description} holds dates without a time of day, so an event on the day of a "
            "decision may have followed it. Add a time of day (23:59 never leaks into a "
            "covariate), or put the decisions at midnight."
        )
    return times.values


def _assign_windows(
    events: pl.DataFrame, plan: FeaturePlan, timeline: Timeline, counts: EventCounts
) -> pl.DataFrame:
    """Return the parsed `events` that lie in a window of `plan`, and update `counts`."""
    feature, time = plan.feature, pl.col("time")
    value_columns = [name for name in ("value", "label") if name in events.columns]
    minimum, maximum = feature.valid_range or (None, None)
    is_valid = pl.col("value").is_between(minimum, maximum) & pl.col("value").is_finite()
    exclusions = {
        "missing_time": time.is_null() | time.is_infinite(),
        "missing_value": pl.all_horizontal(pl.col(value_columns).is_null()),
        "out_of_range": pl.lit(False) if feature.valid_range is None else ~is_valid,
        "after_end": time > pl.col("end"),
    }
    in_window, is_read = [], {}
    for index in plan.windows:
        lower, upper = plan.get_bounds(timeline, index)
        mask = (time >= lower) & (time < upper) & timeline.get_at_risk_mask(index)
        in_window.append(mask)
        if feature.available is not None:
            mask &= pl.col("available") < upper
        is_read[f"stage_{index}"] = mask
    outcomes = exclusions | {
        "used": pl.any_horizontal(*is_read.values()),
        "not_available": pl.any_horizontal(*in_window) if feature.available else pl.lit(False),
        "before_start": time < pl.col("start"),
        "outside_windows": pl.lit(True),
    }
    named_masks = {name: mask.fill_null(False) for name, mask in (outcomes | is_read).items()}
    masks = (
        events.lazy().with_columns(**named_masks).select(*named_masks).collect(engine="streaming")
    )
    # Each event is counted under the first outcome that applies to it.
    remaining = pl.repeat(True, events.height, eager=True)
    for name in outcomes:
        if name == "used":
            is_used = remaining & masks[name]
        counts.totals[name] = int((remaining & masks[name]).sum())
        remaining &= ~masks[name]
    counts.totals["used_before_start"] = int((is_used & masks["before_start"]).sum())
    selected = []
    for index in plan.windows:
        cell = (pl.col("patient") * timeline.stage_count + index).cast(pl.UInt32).alias("cell")
        rows = events.lazy().filter(is_used & masks[f"stage_{index}"])
        selected.append(rows.select(cell, "time", *value_columns).collect(engine="in-memory"))
    return pl.concat(selected)
