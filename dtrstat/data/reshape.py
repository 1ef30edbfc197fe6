"""From one row a patient and stage to one row a patient."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data.cleaning import factorize_column
from dtrstat.data.messages import prefix_errors
from dtrstat.data.row_filter import drop_blank_rows
from dtrstat.data.table import Table, as_frame
from dtrstat.data.visit_order import compute_stage_indices
from dtrstat.formula.labels import format_values
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import IntArray


def to_wide(long: Any, *, id: str, stage: str) -> pd.DataFrame:
    """Reshape a table with a row for each patient and stage into one with a row for each patient.

    The values of `stage` are numbered from 1 in ascending order. A column that changes within some
    patient is repeated for each stage (`A` becomes `A1`, `A2`; `spo2` becomes `spo2_1`), and is
    empty at the stages that a patient lacks. So is one first recorded after a patient's first
    stage. Any other column is kept once.

    Args:
        long: A pandas or polars DataFrame. It is never modified.
        id: The column that identifies patients.
        stage: The column of stages: numbers, numbered text such as "visit 2", ordered
            categories, or dates. Dates that differ by patient are numbered within each patient,
            provided that all patients have the same number of visits.

    Examples:
        >>> import pandas as pd
        >>> long = pd.DataFrame({"id": [7, 7, 8], "t": [1, 2, 1], "age": [60, 60, 45]})
        >>> to_wide(long.assign(A=["low", "high", "low"]), id="id", stage="t").columns.tolist()
        ['id', 'age', 'A1', 'A2']
    """
    table = Table.from_data(as_frame(long))
    with prefix_errors("to_wide"):
        if not isinstance(id, str) or not isinstance(stage, str) or id == stage:
            raise DTRError("give the names of two different columns as id= and stage=.")
        table.require_columns([id, stage, *table.column_labels])
        filled = drop_blank_rows(table, table.get_group_codes(id) < 0)
        if filled.rows is not None:
            table = replace(table, frame=table.frame.iloc[filled.rows], cleaned={})
        patient = table.get_group_codes(id)
        for name, missing_mask in (
            (id, patient < 0),
            (stage, table.get_series(stage).isna().to_numpy()),
        ):
            if missing_mask.any():
                rows = format_values(table.row_index[missing_mask].tolist(), 3)
                raise DTRError(
                    f"{name!r} is missing in {format_count(missing_mask.sum(), 'row')} (first: "
                    f"{rows}). Fill it in or drop those rows."
                )
        ids = table.get_series(id).array.take(np.unique(patient, return_index=True)[1])
        visit = compute_stage_indices(table.get_series(stage), patient, stage)
        source_rows = np.full((visit.max() + 1, len(ids)), -1)
        source_rows[visit, patient] = np.arange(table.row_count)
        if (repeated := source_rows[visit, patient] != np.arange(table.row_count)).any():
            raise DTRError(
                f"the same {id!r} and {stage!r} recur in {format_count(repeated.sum(), 'row')} "
                f"(first: rows {format_values(table.row_index[repeated].tolist(), 3)}). Keep one "
                "row for each."
            )
        columns: list[tuple[str, Any]] = [(id, pd.Series(ids))]
        for name in (name for name in table.column_labels if name not in (id, stage)):
            columns += _pivot_column(name, table.get_series(name), patient, source_rows)
        names = pd.Index([name for name, _ in columns])
        if names.has_duplicates:
            raise DTRError(
                f"two columns would be named {names[names.duplicated()][0]!r}. Rename one first."
            )
    table.notes.emit_warnings(summarised=False)
    return pd.DataFrame(dict(columns))


def _pivot_column(
    name: str, series: pd.Series, patient: IntArray, source_rows: IntArray
) -> list[tuple[str, pd.Series]]:
    """Return one column a stage for `series`, or a single one if no patient's value changes.

    `patient` holds each row's patient code, and `source_rows`, shape (stages, patients), the row of
    each visit or -1.
    """
    codes = factorize_column(series, name)[0]
    filled = np.flatnonzero(codes >= 0)
    last_recorded = np.full(source_rows.shape[1], -1)
    last_recorded[patient[filled]] = filled
    example_rows = last_recorded[patient[filled]]
    is_constant = np.array_equal(codes[filled], codes[example_rows])
    # A value recorded only once, at a later stage, must not pass for a baseline covariate.
    first_rows = source_rows[(source_rows >= 0).argmax(axis=0), np.arange(len(last_recorded))]
    if is_constant and ((codes[first_rows] >= 0) | (last_recorded < 0)).all():
        return [(name, pd.Series(series.array.take(first_rows)))]
    if series.dtype == bool:
        series = series.astype("boolean")
    stem = name + "_" * name[-1:].isdigit()
    return [
        (f"{stem}{t}", pd.Series(series.array.take(rows, allow_fill=True)))
        for t, rows in enumerate(source_rows, 1)
    ]
