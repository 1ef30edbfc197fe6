"""Render a document as plain text of at most 80 columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from dtrstat.report import document as doc
from dtrstat.report.wrapping import COLUMN_GAP, measure_width, split_into_panels, wrap_text

WIDTH = 80


def render_text(document: doc.Document) -> str:
    """Return `document` as text, with no final newline."""
    lines = [*wrap_text(document.title, WIDTH), "=" * WIDTH]
    for i, block in enumerate(document.blocks):
        if i and _needs_blank_line(document.blocks[i - 1], block):
            lines.append("")
        lines += _render_block(block)
    lines.append("=" * WIDTH)
    lines += [*wrap_text(remark, WIDTH) for remark in document.footer]
    return "\n".join(line.rstrip() for line in lines)


def _needs_blank_line(previous: doc.Block, block: doc.Block) -> bool:
    if isinstance(previous, doc.Lead):
        return True
    if isinstance(block, doc.Table):
        return isinstance(previous, doc.Table)
    return isinstance(block, doc.Heading | doc.Notes) and not isinstance(previous, doc.Heading)


def _render_block(block: doc.Block) -> list[str]:
    match block:
        case doc.Heading(text, subtitle):
            padding = WIDTH - measure_width(text) - measure_width(subtitle)
            if padding >= COLUMN_GAP:
                return wrap_text(text + " " * padding + subtitle, WIDTH)
            return wrap_text(text, WIDTH, indent="  ") + (
                wrap_text(subtitle, WIDTH) if subtitle else []
            )
        case doc.Fields(pairs):
            indent = max((len(key) for key, _ in pairs), default=0) + COLUMN_GAP
            return [*wrap_text(text, WIDTH, key.ljust(indent), " " * indent) for key, text in pairs]
        case doc.Table():
            aligned = replace(block, columns=[_align_column(column) for column in block.columns])
            panels = map(_render_panel, split_into_panels(aligned, WIDTH))
            return [*["", *panel] for panel in panels][1:]
        case doc.Lines(lines):
            indented = ((" " * min(2 + 4 * depth, WIDTH // 2), text) for depth, text in lines)
            return [*wrap_text(text, WIDTH, indent, indent + "  ") for indent, text in indented]
        case doc.Paragraph(text):
            return wrap_text(text, WIDTH, indent="  ")
        case doc.Lead(text):
            return wrap_text(text, WIDTH)
        case doc.Notes(items):
            return [*wrap_text(item, WIDTH, "! ", "  ") for item in items]


def _align_column(column: doc.Column) -> doc.Column:
    if column.kind == "text":
        return column
    if column.kind == "number":
        return replace(column, cells=_align_decimal_points(column.cells))
    if column.kind == "estimate":
        return replace(column, cells=_join_subcolumns(column))
    bounds = [cell[1:-1].partition(", ") for cell in column.cells]
    lower, upper = (max((len(end[i]) for end in bounds), default=0) for i in (0, 2))
    return replace(column, cells=[a and f"[{a:>{lower}}, {b:>{upper}}]" for a, _, b in bounds])


def _join_subcolumns(column: doc.Column) -> list[str]:
    numbers, bounds = (_align_column(part).cells for part in column.split_subcolumns())
    number_width = max(map(len, numbers), default=0)
    pairs = zip(numbers, bounds, strict=True)
    return [f"{x:>{number_width}}{' ' * COLUMN_GAP}{end}".rstrip() for x, end in pairs]


def _align_decimal_points(cells: Sequence[str]) -> list[str]:
    """Pad `cells` on the right so that their decimal points align."""
    lengths = [len(re.sub(r"^[-\d,]*", "", cell)) if "%" not in cell else 0 for cell in cells]
    max_length = max(lengths, default=0)
    return [cell + " " * (max_length - n) for cell, n in zip(cells, lengths, strict=True)]


def _render_panel(panel: list[tuple[doc.Column, int]]) -> list[str]:
    headers = [wrap_text(column.header, width) for column, width in panel]
    height = max(map(len, headers))
    rows = [[[""] * (height - len(header)) + header for header in headers]]
    cells = [[wrap_text(cell, width, indent=" ") for cell in c.cells] for c, width in panel]
    rows += map(list, zip(*cells, strict=True))
    return [
        (" " * COLUMN_GAP).join(
            _pad_cell(part, *sized) for part, sized in zip(parts, panel, strict=True)
        )
        for row in rows
        for parts in zip_longest(*row, fillvalue="")
    ]


def _pad_cell(text: str, column: doc.Column, width: int) -> str:
    padding = " " * (width - measure_width(text))
    return text + padding if column.kind in ("text", "estimate") else padding + text
