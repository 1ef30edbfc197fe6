"""Which rows of the table are analysed, with their weights and clusters."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dtrstat.data.messages import prefix_errors
from dtrstat.data.spec import StageSpec
from dtrstat.data.table import Table, as_frame
from dtrstat.formula.labels import is_missing
from dtrstat.formula.numeric_parsing import as_numbers
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_TOTALS_PATTERN = re.compile(r"((grand )?totals?|sum|mean):?", re.IGNORECASE)


def drop_rows(table: Table, mask: BoolArray, reason: str) -> Table:
    """Return `table` without the rows of `mask`, and note their count and `reason`."""
    if not mask.any():
        return table
    if mask.all():
        raise DTRError(
            f"No patient is left: all {format_count(table.row_count, 'row')} have {reason}."
        )
    table.notes.add(f"Dropped {format_count(mask.sum(), 'row')} with {reason}.", dropped=True)
    return table.select_rows(np.flatnonzero(~mask))


def drop_blank_rows(table: Table, candidates: BoolArray) -> Table:
    """Return `table` without the `candidates`, a row mask, that are empty in every column."""
    if not table.row_count:
        raise DTRError("The data have no rows. Check how they were read or filtered.")
    return drop_rows(table, table.find_blank_rows(candidates), "nothing in any column")


def select_usable_rows(table: Table, stages: Sequence[StageSpec], weights: str | None) -> Table:
    """Return `table` without blank rows, and without rows whose `weights` column is 0."""
    with prefix_errors("Stage 1"):
        is_untreated = is_missing(table.get_column(stages[0].treatment))
    table = drop_blank_rows(table, is_untreated)
    row_count = len(is_untreated)
    if is_untreated[last := row_count - 1 if table.rows is None else table.rows[-1]]:
        _check_totals_row(as_frame(table.frame.tail(row_count - last)).iloc[0])
    if weights is None:
        return table
    return drop_rows(table, _read_raw_weights(table, weights) == 0, f"a weight of 0 in {weights!r}")


def _check_totals_row(cells: pd.Series) -> None:
    for cell in (cells.name, *cells):
        if isinstance(cell, str) and _TOTALS_PATTERN.fullmatch(cell.strip()):
            raise DTRError(
                f"The last row is marked {cell!r} and has no treatment, like a row of totals. "
                "Remove it, for example with read_csv's skipfooter=1."
            )


def read_weights(table: Table, name: str | None) -> FloatArray:
    """Return column `name` scaled to mean 1; ones if `name` is None."""
    if name is None:
        return np.ones(table.row_count)
    weights = _read_raw_weights(table, name)
    weights = weights / weights.max()
    return weights / weights.mean()


def read_clusters(table: Table, name: str | None) -> IntArray | None:
    """Number the clusters in column `name` by first appearance; None if all are singletons."""
    if name is None:
        return None
    with prefix_errors("cluster"):
        codes = table.get_group_codes(name)
        if (missing_mask := codes < 0).any():
            raise DTRError(
                f"{name!r} is missing for {table.describe_rows(missing_mask)}. Give every "
                "patient a cluster, one of their own if need be."
            )
        if not codes.any():
            raise DTRError(
                f"{name!r} puts all {format_count(table.row_count, 'patient')} in one cluster. "
                "Name a column with several, or leave cluster= out."
            )
    return None if codes[-1] == table.row_count - 1 else codes


def _read_raw_weights(table: Table, name: str) -> FloatArray:
    with prefix_errors("weights"):
        weights = as_numbers(table.get_column(name), name, table)
        if (is_invalid := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise DTRError(
                f"{name!r} is missing, negative or infinite for {table.describe_rows(is_invalid)}. "
                "Give every patient a weight of 0 or more."
            )
    return weights
