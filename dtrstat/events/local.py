"""Execution of the query on this machine, in memory that does not grow with the events."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from dtrstat.events.aggregation import aggregate_events
from dtrstat.events.selection import EventCounts, select_events
from dtrstat.events.sources import iterate_batches
from dtrstat.events.timeline import Timeline
from dtrstat.events.windows import FeaturePlan

MAX_BUFFERED_ROW_COUNT = 8_000_000
_MAX_UNPARTITIONED_ROW_COUNT = 500_000
_PARTITION_COUNT = 61  # A prime, so that cells spread evenly whatever the number of stages.


class PartitionedBuffer:
    """One feature's selected events, which spill to `directory` in partitions of whole windows."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.frames: list[pl.DataFrame] = []
        self.files: defaultdict[int, list[Path]] = defaultdict(list)

    def count_buffered_rows(self) -> int:
        """Return the number of rows held in memory."""
        return sum(frame.height for frame in self.frames)

    def spill_rows(self) -> None:
        """Move the rows in memory to one new file for each partition."""
        self.directory.mkdir(exist_ok=True)
        for index, frame in self._pop_partitions().items():
            file = self.directory / f"{index}-{len(self.files[index])}.arrow"
            frame.write_ipc(file)
            self.files[index].append(file)

    def iterate_partitions(self) -> Iterator[pl.DataFrame]:
        """Yield all rows, such that no window is split between two frames."""
        if not self.files and self.count_buffered_rows() <= _MAX_UNPARTITIONED_ROW_COUNT:
            if self.frames:
                yield pl.concat(self.frames, how="diagonal")
            return
        buffered = self._pop_partitions()
        for index in sorted(buffered.keys() | self.files.keys()):
            frames = [pl.read_ipc(file.read_bytes()) for file in self.files[index]]
            frames += [buffered.pop(index)] if index in buffered else []
            yield pl.concat(frames, how="diagonal", rechunk=True)

    def _pop_partitions(self) -> dict[int, pl.DataFrame]:
        """Remove the rows from memory, and return them by partition index."""
        if not self.frames:
            return {}
        rows, self.frames = pl.concat(self.frames, how="diagonal", rechunk=True), []
        # numpy's radix sort of one byte a row takes half the time of `DataFrame.partition_by`.
        keys = (rows["cell"] % _PARTITION_COUNT).cast(pl.UInt8).to_numpy()
        rows, sizes = rows[np.argsort(keys, kind="stable")], np.bincount(keys)
        bounds = pairwise([0, *np.cumsum(sizes).tolist()])
        return {index: rows[start:end] for index, (start, end) in enumerate(bounds) if end > start}


def run_locally(
    source: Any, plans: list[FeaturePlan], columns: list[str], timeline: Timeline
) -> list[tuple[list[pl.DataFrame], EventCounts]]:
    """Return the aggregated windows and the counts of each of `plans`, in one pass over `source`.

    `columns` names the source's columns that they read, and `timeline` has the patients' times.
    """
    counts = [EventCounts() for _ in plans]
    windows: list[list[pl.DataFrame]] = [[] for _ in plans]
    with TemporaryDirectory(prefix="dtrstat-") as directory:
        buffers = [PartitionedBuffer(Path(directory, str(index))) for index in range(len(plans))]
        for batch in iterate_batches(source, columns, f"The source of {plans[0].name!r}"):
            for index, (events, batch_counts) in enumerate(select_events(batch, plans, timeline)):
                buffers[index].frames.append(events)
                counts[index].add_counts(batch_counts)
            while sum(map(PartitionedBuffer.count_buffered_rows, buffers)) > MAX_BUFFERED_ROW_COUNT:
                max(buffers, key=PartitionedBuffer.count_buffered_rows).spill_rows()
        for index, plan in enumerate(plans):
            for events in buffers[index].iterate_partitions():
                aggregated, duplicate_count = aggregate_events(events, plan.feature)
                windows[index].append(aggregated)
                counts[index].totals["duplicates"] += duplicate_count
    return list(zip(windows, counts, strict=True))
