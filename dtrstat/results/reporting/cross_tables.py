"""Publish several classifications of the same patients by group, with joint suppression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from dtrstat.report.count_formatter import CountFormatter
from dtrstat.report.disclosure import PublishedCount, publish_counts
from dtrstat.utils.typing import IntArray

ABSENT = -1
"""The code of a patient whom a classification does not count."""
OVERALL = -1
"""The index of the group of all patients."""
_MAX_COMPARED_CODES = 14
_MAX_OPERATION_COUNT = 1e9
type CrossTable = dict[tuple[int, int], PublishedCount]
"""The non-zero counts of a classification, by code and group."""


@dataclass(frozen=True)
class Classification:
    """Each patient's index in `labels` or `ABSENT`, as `codes`; under a `title`."""

    title: str
    codes: IntArray
    labels: Sequence[str]


@dataclass(frozen=True)
class CrossTables:
    """The published size of each group, and a table for each classification."""

    group_sizes: list[PublishedCount]
    flow: list[CrossTable]
    baseline: list[CrossTable]

    @property
    def is_suppressed(self) -> bool:
        """Whether any count is suppressed."""
        return has_suppressed_count([*self.flow, *self.baseline]) or any(
            count.value is None for count in self.group_sizes
        )


def has_suppressed_count(tables: Sequence[CrossTable]) -> bool:
    """Return whether any count of `tables` is suppressed."""
    return any(count.value is None for table in tables for count in table.values())


def publish_cross_tables(
    groups: IntArray,
    flow: Sequence[Classification],
    baseline: Sequence[Classification],
    formatter: CountFormatter,
) -> CrossTables:
    """Count the patients of each classification by `groups`, shape (patients,).

    All tables share the groups' sizes. Tables that also share a set of patients, such as a region
    and its hospitals, are suppressed as one.

    Args:
        flow: Consecutive steps of follow-up, which are always suppressed as one.
        baseline: Classifications by covariates.
        formatter: It has the minimum cell size, and approximates tables too large to analyse.
    """
    sizes, codes = np.bincount(groups), [c.codes for c in (*flow, *baseline)]
    order = np.argsort(-sizes, kind="stable")
    ranked = publish_counts(
        list(np.eye(len(sizes), dtype=bool)[order]), sizes, formatter.min_cell_size
    )
    group_sizes = [ranked[rank] for rank in order.argsort()]
    counts = [_count_cells(column, groups, len(sizes)) for column in codes]
    tables = [{key: PublishedCount.from_exact(n) for key, n in c.items()} for c in counts]
    has_small = np.array([any(map(formatter.is_small, c.values())) for c in counts])
    if has_small.any():
        components = _link_classifications(codes, len(flow), formatter.min_cell_size)
        for component in np.unique(components[has_small]):
            members = np.flatnonzero(components == component).tolist()
            cell_counts = {(i, *key): n for i in members for key, n in counts[i].items()}
            patterns = pd.DataFrame({"group": groups} | {i: codes[i] for i in members})
            published = _publish_jointly(patterns, cell_counts, group_sizes, len(flow), formatter)
            for (index, code, group), count in published.items():
                tables[index][code, group] = count
    return CrossTables(group_sizes, tables[: len(flow)], tables[len(flow) :])


def _count_cells(codes: IntArray, groups: IntArray, group_count: int) -> dict[tuple[int, int], int]:
    """Return the non-zero counts by `codes` and `groups`, the `OVERALL` ones among them."""
    is_counted = codes != ABSENT
    cells = codes[is_counted].astype(np.intp) * group_count + groups[is_counted]
    table = np.bincount(cells, minlength=(int(codes.max()) + 1) * group_count)
    return {
        (code, group): int(count)
        for code, row in enumerate(table.reshape(-1, group_count))
        for group, count in enumerate([row.sum(), *row], OVERALL)
        if count
    }


def _link_classifications(
    codes: Sequence[IntArray], flow_count: int, min_cell_size: int
) -> IntArray:
    """Return the connected component of each of `codes`; the first `flow_count` share one.

    Two classifications are linked if a union of one's classes equals a union of the other's, and
    neither it nor its complement is below `min_cell_size`. A set of patients is identified by the
    sum of their random integers, which is exact in floating point.
    """
    patient_count = len(codes[0])
    integers = np.random.default_rng(0).integers(2**53 // patient_count, size=patient_count)
    weights, hashes = integers.astype(float), []
    for column in codes:
        classes = np.minimum(column - ABSENT, _MAX_COMPARED_CODES)
        unions = np.zeros((1, 2))
        for size, total in zip(np.bincount(classes), np.bincount(classes, weights), strict=True):
            unions = np.vstack([unions, unions + np.array([size, total])]) if size else unions
        sizes, totals = unions.T
        hashes.append(totals[np.minimum(sizes, patient_count - sizes) >= min_cell_size])
    hashes[:flow_count] = [np.append(totals, -1) for totals in hashes[:flow_count]]
    owners = np.repeat(np.arange(len(codes)), [len(totals) for totals in hashes])
    _, first, inverse = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
    edges = np.ones(len(owners)), (owners, owners[first][inverse])
    return connected_components(coo_array(edges, (len(codes), len(codes))), directed=False)[1]


def _publish_jointly(
    patterns: pd.DataFrame,
    cell_counts: dict[tuple[int, int, int], int],
    group_sizes: Sequence[PublishedCount],
    flow_count: int,
    formatter: CountFormatter,
) -> dict[tuple[int, int, int], PublishedCount]:
    """Return the printable `cell_counts`, which are keyed by classification, code and group.

    Args:
        patterns: Each patient's `group`, and code in each classification.
        group_sizes: Their exact values are public, and the others must stay hidden.
        flow_count: The number of classifications whose overall counts are not printed.
        formatter: As in `publish_cross_tables`.
    """
    atoms = patterns.value_counts()
    if len(cell_counts) ** 2 * len(atoms) > _MAX_OPERATION_COUNT:
        return {k: PublishedCount(None, formatter.format_about(n)) for k, n in cell_counts.items()}
    columns = {name: values.to_numpy() for name, values in atoms.index.to_frame().items()}
    margins = [columns["group"] == group for group in range(len(group_sizes))]
    keys = sorted(
        cell_counts, key=lambda k: (k[0] < flow_count and k[2] == OVERALL, -cell_counts[k])
    )
    cells = [
        (columns[index] == code) & (group == OVERALL or margins[group])
        for index, code, group in keys
    ]
    public = [mask for mask, size in zip(margins, group_sizes, strict=True) if size.value]
    hidden = [mask for mask, size in zip(margins, group_sizes, strict=True) if not size.value]
    counts = publish_counts([*cells, *hidden], atoms.to_numpy(), formatter.min_cell_size, public)
    return dict(zip(keys, counts, strict=False))
