"""Bring the DataFrames handed to a report into a fixed shape."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dtrstat.utils.errors import DTRError

Label = str | int | float | bool


def to_json_label(label: object) -> Label:
    """Return `label` as a finite number, a bool or, failing that, text."""
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if isinstance(label, int) or (isinstance(label, float) and np.isfinite(label)):
        return label
    return str(label)


def conform_frame(
    frame: pd.DataFrame,
    labels: Sequence[str],
    numbers: Sequence[str] = (),
    optional: Sequence[str] = (),
    flags: Sequence[str] = (),
) -> pd.DataFrame:
    """Return a copy of `frame` with exactly the listed columns.

    `labels` and `numbers` are required. Missing `optional` columns are NaN, and `flags` False.
    """
    if len(frame) and (missing := [name for name in (*labels, *numbers) if name not in frame]):
        raise DTRError(f"The table needs the columns {missing}; it has {list(frame.columns)}.")
    result = frame.reset_index(drop=True).reindex(columns=[*labels, *numbers, *optional, *flags])
    for name in labels:
        result[name] = pd.Series([to_json_label(label) for label in result[name]], dtype=object)
    for name in flags:
        result[name] = result[name].astype("boolean").fillna(False).astype(bool)
    return result.astype(dict.fromkeys([*numbers, *optional], float))
