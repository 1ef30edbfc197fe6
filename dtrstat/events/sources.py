"""Reading of frames, files and directories as batches of polars rows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from lzma import LZMAError
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import polars as pl

from dtrstat.utils.errors import DTRError

BATCH_ROW_COUNT = 2_000_000
_PARQUET_SUFFIXES = {".parquet", ".pq", ".parq"}
_CSV_SUFFIXES = {".csv", ".tsv", ".txt"}
_PANDAS_COMPRESSION_SUFFIXES = {".bz2", ".xz", ".zip"}
_COMPRESSION_SUFFIXES = {".gz", ".zst", *_PANDAS_COMPRESSION_SUFFIXES}
_READ_ERRORS = (pl.exceptions.PolarsError, OSError, ValueError, EOFError, BadZipFile, LZMAError)


def is_path(source: Any) -> bool:
    """Return whether `source` names a file or directory."""
    return isinstance(source, str | os.PathLike)


def is_dask_frame(source: Any) -> bool:
    """Return whether `source` is a Dask DataFrame, without importing Dask."""
    return hasattr(source, "__dask_graph__") and hasattr(source, "columns")


def resolve_columns(header: Sequence[Any], names: list[str], description: str) -> dict[str, str]:
    """Map the entry of `header` that has each of `names`, outer spaces apart, to that name.

    Raises:
        DTRError: If the table called `description` lacks a column or has it twice.
    """
    resolved = {}
    for name in names:
        matches = [entry for entry in header if str(entry).strip() == name.strip()]
        # polars and pandas rename the second of two equal CSV headers.
        if len(matches) > 1 or (matches and {f"{name}_duplicated_0", f"{name}.1"} & set(header)):
            raise DTRError(f"{description} has more than one column named {name!r}.")
        if not matches:
            raise DTRError(f"{description} has no column {name!r}. {_suggest_fix(header, name)}")
        resolved[matches[0]] = name
    return resolved


def _suggest_fix(header: Sequence[Any], name: str) -> str:
    """Return the most probable reason that `header` lacks the column `name`, with its remedy."""
    entries = {str(entry).lower(): str(entry) for entry in header}
    for separator in ";\t|":
        if any(separator in entry for entry in entries):
            return (
                f"Its separator seems to be {separator!r}. Pass polars.scan_csv(path, "
                f"separator={separator!r}), with decimal_comma=True if numbers are written 1,5."
            )
    if suggestions := get_close_matches(name.lower(), entries, n=1):
        return f"Did you mean {entries[suggestions[0]]!r}?"
    return (
        "Check the name. If a title precedes a file's header, pass polars.scan_csv(path, "
        "skip_lines=...)."
    )


def convert_pandas(frame: pd.DataFrame, names: list[str], description: str) -> pl.DataFrame:
    """Return the columns or index levels `names` of `frame`, called `description`, in polars."""
    levels = [level for level in frame.index.names if level in names and level not in frame.columns]
    resolved = resolve_columns([*frame.columns, *levels], names, description)
    columns = {}
    for entry, name in resolved.items():
        column = pd.Series(frame.index.get_level_values(entry)) if entry in levels else frame[entry]
        if isinstance(column.dtype, pd.CategoricalDtype):
            categories = column.cat.categories.array
            column = pd.Series(categories.take(column.cat.codes.to_numpy(), allow_fill=True))
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        if isinstance(column.dtype, pd.DatetimeTZDtype):  # polars rejects offsets such as +05:30.
            column = column.dt.tz_convert("UTC")
        if column.dtype == object:
            column = column.astype("string")
        columns[name] = pl.from_pandas(column)
    return _cast_categories(pl.DataFrame(columns))


def _cast_categories(batch: pl.DataFrame) -> pl.DataFrame:
    """Return `batch` with its categorical and wholly null columns as strings."""
    textual = pl.selectors.categorical() | pl.selectors.enum() | pl.selectors.by_dtype(pl.Null)
    return batch.with_columns(textual.cast(pl.String))


def iterate_batches(source: Any, names: list[str], description: str) -> Iterator[pl.DataFrame]:
    """Yield the columns `names` of the event table `source`, which errors call `description`."""
    if isinstance(source, pd.DataFrame):
        for offset in range(0, max(len(source), 1), BATCH_ROW_COUNT):
            yield convert_pandas(source.iloc[offset : offset + BATCH_ROW_COUNT], names, description)
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        with _translate_read_errors(description):
            yield from _iterate_query(source.lazy(), names, description)
    elif is_path(source):
        path = _resolve_path(source, description)
        with _translate_read_errors(f"{description} ({path.name})"):
            yield from _iterate_files(path, names, description)
    else:
        raise DTRError(
            f"{description} must be a pandas, polars or Dask DataFrame, or the path of a CSV or "
            f"Parquet file or directory; got {type(source).__name__}."
        )


def read_patients(source: Any, id_column: str) -> pd.DataFrame:
    """Return the patient table `source` in pandas; a CSV's `id_column` keeps leading zeros."""
    if isinstance(source, pd.DataFrame):
        return source
    if is_dask_frame(source):
        return source.compute()
    with _translate_read_errors("`patients`"):
        if isinstance(source, pl.DataFrame | pl.LazyFrame):
            return source.lazy().collect().to_pandas()
        if not is_path(source):
            raise DTRError(
                f"`patients` must be a DataFrame or a path; got {type(source).__name__}."
            )
        files = _list_files(_resolve_path(source, "`patients`"), "`patients`")
        if _is_parquet(files[0]):
            return pd.read_parquet(source)
        tables = [
            pd.read_csv(file, sep=_get_separator(file), dtype={id_column: str}, low_memory=False)
            for file in files
        ]
    table = pd.concat(tables, ignore_index=True).rename(columns=str.strip)
    if (
        id_column in table
        and table[id_column].dropna().astype(str).str.fullmatch(r"0|[1-9]\d{0,17}").all()
    ):
        table[id_column] = table[id_column].astype("Int64" if table[id_column].hasnans else "int64")
    return table


@contextmanager
def _translate_read_errors(description: str) -> Iterator[None]:
    """Raise a reader's errors as a `DTRError` that names the table `description`."""
    try:
        yield
    except DTRError:
        raise
    except _READ_ERRORS as error:
        reason = str(error).strip().partition("\n")[0]
        raise DTRError(
            f"{description} cannot be read: {reason}. A CSV file must be UTF-8, with commas and "
            "one header row; for other forms pass polars.scan_csv(path, ...) or "
            "pandas.read_csv(path, ...) with `separator`, `skip_lines`, `eol_char` or `encoding`."
        ) from error


def _resolve_path(source: Any, description: str) -> Path:
    """Return `source`, called `description`, as the absolute path of an existing local entry."""
    path = Path(source).expanduser().absolute()
    if not (path.is_file() or path.is_dir()):
        raise DTRError(f"{description}: there is no file or directory {str(source)!r}.")
    return path


def _get_format_suffix(file: Path) -> str:
    """Return the lowercase suffix of `file`, ignoring one that names a compression."""
    name = Path(file.name.lower())
    return (name.with_suffix("") if name.suffix in _COMPRESSION_SUFFIXES else name).suffix


def _is_parquet(file: Path) -> bool:
    """Return whether the name of `file` says that it is a Parquet file."""
    return _get_format_suffix(file) in _PARQUET_SUFFIXES


def _get_separator(file: Path) -> str:
    """Return the field separator that the name of the text file `file` implies."""
    return "\t" if _get_format_suffix(file) == ".tsv" else ","


def _list_files(path: Path, description: str) -> list[Path]:
    """Return the data files at or below `path`, apart from hidden and marker files."""
    if path.is_file():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    ]
    suffixes = {_get_format_suffix(file) for file in files}
    if not files or not (suffixes <= _PARQUET_SUFFIXES or suffixes <= _CSV_SUFFIXES):
        raise DTRError(
            f"{description}: the directory {path.name!r} must hold only Parquet files or only CSV "
            f"files; its suffixes are {sorted(suffixes)}."
        )
    return files


def _iterate_files(path: Path, names: list[str], description: str) -> Iterator[pl.DataFrame]:
    """Yield the columns `names` of the files at `path`; CSV columns are strings."""
    files = _list_files(path, description)
    if _is_parquet(files[0]):
        query = pl.scan_parquet(files, glob=False, hive_partitioning=path.is_dir())
        yield from _iterate_query(query, names, description)
        return
    for file in files:
        separator = _get_separator(file)
        if file.suffix.lower() in _PANDAS_COMPRESSION_SUFFIXES:  # polars reads only gzip and zstd.
            with pd.read_csv(
                file, sep=separator, dtype=str, na_filter=False, chunksize=BATCH_ROW_COUNT // 8
            ) as chunks:
                yield from (convert_pandas(chunk, names, description) for chunk in chunks)
        else:
            query = pl.scan_csv(file, separator=separator, infer_schema=False, glob=False)
            if any("\r" in name.replace("\r\n", "") for name in query.collect_schema().names()):
                raise DTRError(
                    f"{description} has lines that end in a carriage return alone, as in Excel's "
                    "'CSV (Macintosh)'. Save it as 'CSV UTF-8', or pass "
                    "polars.scan_csv(path, eol_char='\\r')."
                )
            yield from _iterate_query(query, names, description)


def _iterate_query(
    query: pl.LazyFrame, names: list[str], description: str
) -> Iterator[pl.DataFrame]:
    """Yield the columns `names` of `query` from polars' streaming engine."""
    resolved = resolve_columns(query.collect_schema().names(), names, description)
    query = query.select(
        pl.selectors.by_name(entry).alias(name) for entry, name in resolved.items()
    )
    for batch in query.collect_batches(chunk_size=BATCH_ROW_COUNT, engine="streaming"):
        yield _cast_categories(batch)
