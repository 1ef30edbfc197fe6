"""Fit text and tables into a given number of terminal columns without losing a character."""

import re
import textwrap
import unicodedata

from dtrstat.report.document import Column, Table

COLUMN_GAP = 2


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters and line breaks as backslash escapes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda m: ascii(m[0])[1:-1], text)


def measure_width(text: str) -> int:
    """Return the terminal columns of `text`: two for each East Asian character."""
    return sum(
        1 + (unicodedata.east_asian_width(c) in "WF") for c in escape_control_characters(text)
    )


def wrap_text(text: str, max_width: int, prefix: str = "", indent: str = "") -> list[str]:
    """Wrap `text` to `max_width`; the first line has `prefix`, and later ones `indent`."""
    text = escape_control_characters(text)
    lines = [prefix + text]
    for limit in range(max_width, len(indent), -1):
        if all(measure_width(line) <= max_width for line in lines):
            break
        lines = textwrap.wrap(
            text, limit, initial_indent=prefix, subsequent_indent=indent, break_on_hyphens=False
        )
    return lines or [""]


def split_into_panels(table: Table, max_width: int) -> list[list[tuple[Column, int]]]:
    """Split `table` into panels of at most `max_width`, as lists of (column, width)."""
    key_limit = max_width // 2 // table.keys - COLUMN_GAP
    keys = [(c, _compute_min_width(c, key_limit)) for c in table.columns[: table.keys]]
    groups = [keys]
    runs: list[list[tuple[Column, int]]] = []
    for column in table.columns[table.keys :]:
        limit = 20 if column.kind == "text" else max_width // 2
        sized = (column, _compute_min_width(column, limit))
        # An interval stays beside its estimate if the two fit in a panel.
        is_interval = column.kind == "interval"
        if runs and is_interval and _sum_widths([*keys, *runs[-1], sized]) <= max_width:
            runs[-1].append(sized)
        else:
            runs.append([sized])
    for run in runs:
        if _sum_widths([*groups[-1], *run]) > max_width:
            groups.append(keys)
        groups[-1] = [*groups[-1], *run]
    return [_distribute_width(group, max_width) for group in groups]


def _compute_min_width(column: Column, limit: int) -> int:
    return min(limit, max([1, *map(measure_width, [*column.cells, *column.header.split()])]))


def _sum_widths(group: list[tuple[Column, int]]) -> int:
    return sum(width + COLUMN_GAP for _, width in group) - COLUMN_GAP


def _distribute_width(group: list[tuple[Column, int]], max_width: int) -> list[tuple[Column, int]]:
    """Widen the columns of `group` evenly up to `max_width`, for cells and then for headers."""
    columns, widths = [c for c, _ in group], [width for _, width in group]
    for targets in (
        [max(map(measure_width, c.cells), default=0) for c in columns],
        [measure_width(c.header) for c in columns],
    ):
        for _ in range(max_width - _sum_widths(list(zip(columns, widths, strict=True)))):
            if narrow := [i for i, width in enumerate(widths) if width < targets[i]]:
                widths[min(narrow, key=widths.__getitem__)] += 1
    return [(c, _compute_used_width(c, width)) for c, width in zip(columns, widths, strict=True)]


def _compute_used_width(column: Column, width: int) -> int:
    """Return `width` less the space that the wrapped header of `column` leaves empty."""
    lines = [*column.cells, *wrap_text(column.header, width)]
    return min(width, max([1, *map(measure_width, lines)]))
