"""The second step of the query: reduce the events of each window to one value."""

import numpy as np
import polars as pl

from dtrstat.events.feature import SELECTING_AGGREGATES, EventFeature


def aggregate_events(events: pl.DataFrame, feature: EventFeature) -> tuple[pl.DataFrame, int]:
    """Aggregate whole windows. The result does not depend on the order of the rows.

    Args:
        events: Rows from `select_events`; every row of each `cell` that occurs must be present.
        feature: The aggregate, and the handling of ties and duplicates.

    Returns:
        One row a window (`cell`, `value` or `label`, and `is_tied`), and the number of events that
        repeat another's cell, time and value.
    """
    has_labels = "label" in events.columns and events["label"].count() > 0
    columns = ["cell", "time", "value", *(["label"] if has_labels else [])]
    events = events.select(columns)
    if feature.duplicates == "drop":
        distinct = events.unique()
        duplicate_count, events = events.height - distinct.height, distinct
    else:
        # Counting 64-bit hashes is several times faster than comparing rows, and changes no value.
        hashes = np.sort(events.hash_rows().to_numpy())
        duplicate_count = int(np.count_nonzero(hashes[1:] == hashes[:-1]))
    query, is_tied = events.lazy(), pl.lit(False)
    reduction, name = feature.aggregate, "value"
    if feature.aggregate in SELECTING_AGGREGATES:
        time = pl.col("time")
        extreme = time.max() if feature.aggregate == "last" else time.min()
        query = query.filter(time == extreme.over("cell"))
        reduction, name = feature.ties, "label" if has_labels else "value"
        is_tied = pl.col(name).min() != pl.col(name).max()
    result = _get_reduction(pl.col(name), reduction).alias(name)
    windows = query.group_by("cell").agg(result, is_tied=is_tied).collect(engine="streaming")
    return windows, duplicate_count


def _get_reduction(values: pl.Expr, reduction: str) -> pl.Expr:
    """Return the expression that reduces `values` with the aggregate named `reduction`."""
    # Floating-point addition is not associative, so values are added in sorted order. They are
    # sorted as a list, because the query optimiser removes a plain sort before a sum.
    total = values.implode().list.sort().list.sum()
    return {
        "mean": total / pl.len(),
        "median": values.median(),
        "min": values.min(),
        "max": values.max(),
        "sum": total,
        "count": pl.len().cast(pl.Float64),
        "any": (values != 0).any().cast(pl.Float64),
    }[reduction]
