"""Hints for a requested column that is not in the table."""

import re
from difflib import get_close_matches

import pandas as pd

from dtrstat.formula.labels import Label, format_values, normalize_label


def explain_missing_column(name: str, frame: pd.DataFrame) -> str:
    """Return the most probable reason why `frame` has no column `name`, with the remedy."""
    labels = [str(label) for label in frame.columns]
    labels_by_key = {"".join(label.split()).casefold(): label for label in labels}
    key = "".join(name.split()).casefold()
    if key in labels_by_key:
        return f"Did you mean {labels_by_key[key]!r}? Case and spaces count."
    for separator in ";\t,| ":
        for label in labels:
            cells = [cell.strip('"') for cell in label.split(separator)]
            if len(cells) > len(labels) and name in cells:
                return (
                    f"The header was read as one name, {label[:40]!r}: "
                    f"read the file with sep={separator!r}."
                )
    for row in frame.head(20).itertuples():
        cells = [*(row[0] if isinstance(row[0], tuple) else row[:1]), *row[1:]]
        texts = (cell for cell in cells if isinstance(cell, str))
        if not any(name in re.split("[,;\t]", text) for text in texts):
            continue
        values = (cell for cell in row[1:] if isinstance(cell, Label) and pd.notna(cell))
        if any(isinstance(normalize_label(cell), float) for cell in values):
            return f"It is a value in the data; in a condition, quote it: {name!r}."
        return (
            "That name is in a row of the data, so the file has lines above its header: "
            "skip them with read_csv's skiprows=."
        )
    if name in frame.index.names:
        return "It is in the index: call data.reset_index() first."
    if matches := get_close_matches(key, labels_by_key, n=3):
        return f"Did you mean {' or '.join(repr(labels_by_key[match]) for match in matches)}?"
    return f"Use one of its columns ({format_values(labels, 12)})."
