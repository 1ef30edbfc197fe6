"""The user's table, as cleaned columns addressed by position."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data.cleaning import clean_column, has_dates
from dtrstat.data.messages import Notes
from dtrstat.data.validation.column_hints import explain_missing_column
from dtrstat.formula.labels import Labels, Values, as_labels, is_missing, to_builtin
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import BoolArray, IntArray


def copy_frame(data: Any) -> Any:
    """Return a copy-on-write copy of `data`, a pandas or polars DataFrame or a LazyFrame."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    library, type_name = type(data).__module__.partition(".")[0], type(data).__name__
    if library == "polars" and type_name in ("DataFrame", "LazyFrame"):
        return data.lazy().collect()
    raise DTRError(
        f"data must be a pandas or polars DataFrame with one row a patient, not {type_name}. Read "
        "a file with pandas.read_csv; for one patient, use data.iloc[[i]] or "
        "pd.DataFrame([record])."
    )


def as_frame(data: Any) -> pd.DataFrame:
    """Return all columns of `data`, a pandas or polars DataFrame, as a pandas DataFrame."""
    frame = copy_frame(data)
    if isinstance(frame, pd.DataFrame):
        return frame
    return pd.DataFrame({column.name: _convert_polars(column) for column in frame.get_columns()})


def _convert_polars(column: Any) -> pd.Series:
    """Convert a polars `column` without pyarrow, which polars' own conversion requires."""
    dtype_name = type(column.dtype).__name__
    if dtype_name == "Enum":
        return pd.Series(pd.Categorical(column.to_list(), column.dtype.categories.to_list()))
    if dtype_name.endswith("Int128"):
        return pd.Series(column.to_list(), dtype=object)
    return pd.Series(column.to_numpy() if column.dtype.is_numeric() else column.to_list())


@dataclass(frozen=True)
class Table:
    """Rows of a frame. A column is converted and cleaned on first use, once for all selections.

    Attributes:
        frame: A pandas or polars DataFrame.
        column_labels: The frame's column labels under each name; several if the name is repeated.
        rows: The ascending frame positions of the selected rows; None for all.
        hidden: For some columns, a mask over the frame of the values that count as missing.
        cleaned: The cache of cleaned columns, each over the whole frame.
        known_levels: For columns of a later table, the training levels and their order.
        is_format1: Columns are read with the semantics of saved format 1.
    """

    frame: Any
    column_labels: Mapping[str, list[Any]]
    rows: IntArray | None = None
    hidden: Mapping[str, BoolArray] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)
    cleaned: dict[str, Values] = field(default_factory=dict)
    known_levels: Mapping[str, Labels] = field(default_factory=dict)
    is_format1: bool = False

    @classmethod
    def from_data(cls, data: Any) -> Table:
        """Return all rows of `data`, isolated from the caller's later edits."""
        frame = copy_frame(data)
        labels: dict[str, list[Any]] = {}
        for label in list(frame.columns):
            labels.setdefault(str(label), []).append(label)
        return cls(frame, labels)

    @property
    def row_count(self) -> int:
        """The number of selected rows."""
        return len(self.frame) if self.rows is None else len(self.rows)

    @property
    def row_selector(self) -> IntArray | slice:
        """The indexer of the selected rows in an array over the whole frame."""
        return slice(None) if self.rows is None else self.rows

    @property
    def row_index(self) -> pd.Index:
        """The selected rows' labels in the user's frame."""
        is_pandas = isinstance(self.frame, pd.DataFrame)
        index = self.frame.index if is_pandas else pd.RangeIndex(len(self.frame))
        return index if self.rows is None else index[self.rows]

    def select_rows(self, rows: IntArray) -> Table:
        """Return the table of `rows`, which are ascending, distinct positions."""
        if len(rows) == self.row_count:
            return self
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def mask_values(self, name: str, mask: BoolArray) -> Table:
        """Return the table with column `name` missing where `mask`, shape (rows,), is true."""
        frame_mask = np.zeros(len(self.frame), bool)
        frame_mask[self.row_selector] = mask
        return replace(self, hidden={**self.hidden, name: frame_mask})

    def get_series(self, name: str) -> pd.Series:
        """Return column `name` over the whole frame, uncleaned."""
        self.require_columns([name])
        column = self.frame[self.column_labels[name][0]]
        return column if isinstance(column, pd.Series) else _convert_polars(column)

    def get_column(self, name: str) -> Values:
        """Return the cleaned column `name`, which the caller must not change."""
        if name not in self.cleaned:
            series, known = self.get_series(name), self.known_levels.get(name)
            levels = known.levels if known else None
            values = clean_column(series, name, self.notes, levels, is_format1=self.is_format1)
            if known and isinstance(values, Labels):
                values = replace(values, is_ordered=known.is_ordered)
            self.cleaned[name] = values
        values = self.cleaned[name]
        if name in self.hidden:
            if isinstance(values, Labels):
                values = replace(values, codes=np.where(self.hidden[name], -1, values.codes))
            else:
                values = np.where(self.hidden[name], np.nan, values)
        return values if self.rows is None else values[self.rows]

    def find_missing(self, name: str) -> BoolArray:
        """Return the mask of the rows where column `name`, which may hold dates, is missing."""
        if name in self.cleaned or not has_dates(series := self.get_series(name)):
            return is_missing(self.get_column(name))
        return series.isna().to_numpy()[self.row_selector]

    def get_group_codes(self, name: str) -> IntArray:
        """Number the identifiers in column `name` by first appearance; -1 where missing."""
        series = self.get_series(name)
        if series.dtype.kind in "fiuM" or pd.api.types.infer_dtype(series) == "integer":
            # Read as stored, because long integer identifiers are not distinct as floats.
            keys = pd.factorize(series)[0][self.row_selector]
        else:
            keys = as_labels(self.get_column(name)).codes
        codes = np.full(self.row_count, -1)
        codes[keys >= 0] = pd.factorize(keys[keys >= 0])[0]
        return codes

    def find_blank_rows(self, candidates: BoolArray) -> BoolArray:
        """Return the mask of the `candidates`, shape (rows,), that are empty in every column."""
        is_blank = candidates.copy()
        for position in range(self.frame.shape[1]):
            if not is_blank.any():
                break
            rows = np.arange(len(self.frame))[self.row_selector][is_blank]
            if isinstance(self.frame, pd.DataFrame):
                cells = self.frame.iloc[rows, position]
            else:
                cells = _convert_polars(self.frame[rows, position])
            is_empty = cells.isna()
            if cells.dtype.kind not in "fiub":
                is_empty |= cells.astype(str).str.strip() == ""
            is_blank[is_blank] = is_empty.to_numpy(dtype=bool)
        return is_blank

    def format_row_labels(self, mask: BoolArray) -> str:
        """List the first rows of `mask` for an error or a warning: 'rows 3, 17'."""
        rows = np.flatnonzero(mask)
        labels = ", ".join(repr(to_builtin(label)) for label in self.row_index[rows[:3]])
        return f"{'first: rows' if len(rows) > 3 else 'rows' if len(rows) > 1 else 'row'} {labels}"

    def describe_rows(self, mask: BoolArray) -> str:
        """Describe `mask` for an error or a warning: '2 of 90 patients (rows 3, 17)'."""
        total = format_count(self.row_count, "patient")
        return f"{mask.sum():,} of {total} ({self.format_row_labels(mask)})"

    def require_columns(self, names: Iterable[str]) -> None:
        """Raise unless each of `names` is exactly one column."""
        for name in names:
            if name not in self.column_labels:
                hint = explain_missing_column(name, as_frame(self.frame.head(20)))
                raise DTRError(f"the data have no column {name!r}. {hint}")
            if len(self.column_labels[name]) > 1:
                raise DTRError(
                    f"the data have {len(self.column_labels[name])} columns named {name!r}. "
                    "Drop or rename all but one."
                )
