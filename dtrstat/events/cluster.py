"""Execution of the query on the partitions of a Dask DataFrame."""

from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import polars as pl

from dtrstat.events.aggregation import aggregate_events
from dtrstat.events.selection import EventCounts, select_events
from dtrstat.events.sources import convert_pandas, resolve_columns
from dtrstat.events.timeline import Timeline
from dtrstat.events.windows import FeaturePlan

_SHUFFLE_SCHEMA = pl.Schema(
    {
        "cell": pl.UInt32,
        "time": pl.Float64,
        "value": pl.Float64,
        "label": pl.String,
        "plan_index": pl.Int32,
    }
)


def run_on_cluster(
    source: Any, plans: list[FeaturePlan], columns: list[str], timeline: Timeline
) -> list[tuple[list[pl.DataFrame], EventCounts]]:
    """Do what `run_locally` does for the Dask DataFrame `source`, on its scheduler.

    Workers select events, shuffle them by window and aggregate them. Only the aggregates and the
    counts return to the client.
    """
    description = f"The source of {plans[0].name!r}"
    if source.index.name in columns and source.index.name not in source.columns:
        source = source.reset_index()
    source = source[list(resolve_columns(list(source.columns), columns, description))]
    # One task each holds the plans and the timeline, so that the graph has one copy of them.
    shared = [dask.delayed(value, traverse=False) for value in (plans, timeline)]
    selections = [
        dask.delayed(_select_partition, nout=2)(partition, columns, description, *shared)
        for partition in source.to_delayed()
    ]
    events = dd.from_delayed(
        [selection[0] for selection in selections],
        meta=_SHUFFLE_SCHEMA.to_frame().to_pandas(),
        verify_meta=False,
    )
    aggregations = [
        dask.delayed(_aggregate_partition)(partition, shared[0])
        for partition in events.shuffle(on="cell", ignore_index=True).to_delayed()
    ]
    partition_counts, partition_windows = dask.compute(
        [selection[1] for selection in selections], aggregations
    )
    results = []
    for index in range(len(plans)):
        counts = EventCounts()
        for partition in partition_counts:
            counts.add_counts(partition[index])
        counts.totals["duplicates"] = sum(partition[index][1] for partition in partition_windows)
        results.append(([partition[index][0] for partition in partition_windows], counts))
    return results


def _select_partition(
    partition: pd.DataFrame,
    columns: list[str],
    description: str,
    plans: list[FeaturePlan],
    timeline: Timeline,
) -> tuple[pd.DataFrame, list[EventCounts]]:
    """Return the events of `partition` in the windows of all `plans`, and each plan's counts."""
    selections = select_events(convert_pandas(partition, columns, description), plans, timeline)
    frames = [
        events.with_columns(plan_index=pl.lit(index, pl.Int32))
        for index, (events, _) in enumerate(selections)
    ]
    rows = pl.concat([_SHUFFLE_SCHEMA.to_frame(), *frames], how="diagonal")
    return rows.to_pandas(), [counts for _, counts in selections]


def _aggregate_partition(
    partition: pd.DataFrame, plans: list[FeaturePlan]
) -> list[tuple[pl.DataFrame, int]]:
    """Return the result of `aggregate_events` on the shuffled `partition` for each of `plans`."""
    rows = pl.from_pandas(partition).cast(_SHUFFLE_SCHEMA)
    return [
        aggregate_events(rows.filter(plan_index=index), plan.feature)
        for index, plan in enumerate(plans)
    ]
