"""The patient-flow figure."""

from collections.abc import Sequence

lazy from matplotlib.axes import Axes
lazy from matplotlib.patches import Rectangle

from dtrstat.report.flow import FlowBox, FlowChart
from dtrstat.report.plots import canvas
from dtrstat.report.plots.canvas import GREY, escape_label

# Lengths are in inches, which are also the data coordinates.
_COLUMN_WIDTH, _TRUNK_WIDTH, _MARGIN = 3.2, 4.6, 0.12
_LINE_HEIGHT, _PADDING, _ROW_GAP, _EXIT_INDENT = 0.16, 0.07, 0.2, 0.55
_CHARACTER_WIDTH = 0.076


def plot_flow(chart: FlowChart, *, ax: Axes | None = None) -> Axes:
    """Draw `chart` from the top down, with exits indented beside each line of follow-up."""
    column_count = len(chart.rows[0])
    width = max(column_count * _COLUMN_WIDTH, _TRUNK_WIDTH)
    rows = [([box], _TRUNK_WIDTH) for box in chart.trunk]
    layout = [*rows, *((row, _COLUMN_WIDTH) for row in chart.rows)]
    heights = [_measure_row(boxes, box_width) for boxes, box_width in layout]
    legend = escape_label(chart.legend, int(width / _CHARACTER_WIDTH))
    height = sum(heights) + _ROW_GAP * len(heights) + _LINE_HEIGHT * len(legend.splitlines())
    ax = canvas.prepare_axes(ax, width + 0.1, height + 0.1)
    top, row_offsets = 0.0, []
    for index, (boxes, box_width) in enumerate(layout):
        top += _ROW_GAP * (index == len(rows)) / 2
        row_offsets.append(top)
        for column, box in enumerate(boxes):
            if box is not None:
                left = (width - len(boxes) * box_width) / 2 + column * box_width
                _draw_box(ax, box, left, top, box_width, heights[index])
        top += heights[index] + _ROW_GAP
    stem_offset, fork = _MARGIN + _EXIT_INDENT / 2, row_offsets[len(rows)] - 0.75 * _ROW_GAP
    trunk_stem = (width - _TRUNK_WIDTH) / 2 + stem_offset
    first_stem = (width - column_count * _COLUMN_WIDTH) / 2 + stem_offset
    stems = [first_stem + column * _COLUMN_WIDTH for column in range(column_count)]
    ax.vlines(trunk_stem, 0, fork, color=GREY, linewidth=1, zorder=0)
    ax.hlines(fork, min(stems[0], trunk_stem), max(stems[-1], trunk_stem), GREY, lw=1, zorder=0)
    ax.vlines(stems, fork, row_offsets[-1], color=GREY, linewidth=1, zorder=0)
    ax.text(_MARGIN, top - _ROW_GAP / 2, legend, size=8, va="top", color="#555555")
    ax.set(xlim=(0, width), ylim=(height, -0.02))
    ax.set_axis_off()
    return ax


def _wrap_box(box: FlowBox, width: float) -> tuple[list[str], list[str]]:
    """Return the lines of the title and of the details of `box`, in a column of `width`."""
    text_width = width - 2 * (_MARGIN + _PADDING) - _EXIT_INDENT * box.is_exit
    limit = int(text_width / _CHARACTER_WIDTH)
    details = [part for line in box.lines for part in escape_label(line, limit).split("\n")]
    return escape_label(box.title, int(0.9 * limit)).split("\n"), details


def _measure_row(boxes: Sequence[FlowBox | None], width: float) -> float:
    line_counts = (sum(map(len, _wrap_box(box, width))) for box in boxes if box)
    return max(line_counts) * _LINE_HEIGHT + 2 * _PADDING


def _draw_box(ax: Axes, box: FlowBox, left: float, top: float, width: float, height: float) -> None:
    title, details = _wrap_box(box, width)
    indent = _EXIT_INDENT * box.is_exit
    x = left + _MARGIN + indent
    face, edge = ("#f4f4f4", GREY) if box.is_exit else ("#e8f1f8", canvas.get_color(0))
    ax.add_patch(Rectangle((x, top), width - 2 * _MARGIN - indent, height, fc=face, ec=edge))
    if box.is_exit:
        ax.hlines(top + height / 2, x - indent / 2, x, color=GREY, linewidth=1, zorder=0)
    for index, line in enumerate([*title, *details]):
        y, weight = top + _PADDING + (index + 0.55) * _LINE_HEIGHT, "normal"
        if index < len(title):
            weight = "bold"
        ax.text(x + _PADDING, y, line, size=9, va="center", weight=weight)
