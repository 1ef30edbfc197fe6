"""The axes, colours and literal labels that all plots share; matplotlib loads on first use."""

from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from typing import Any

import numpy as np
lazy from matplotlib import pyplot, rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure
lazy from PIL import Image

from dtrstat.report.wrapping import wrap_text

# Okabe and Ito's palette, which is distinguishable under common kinds of colour blindness.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
MARKERS = "osD^vPX"
GREY = "#777777"
_RESIZABLE, _ROW_AXES = "dtrstat-resizable", "dtrstat-rows"
_DPI = 128
_MARGINS = (3.6, 1.6, 2.8, 1.2)
"""Inches at the left, bottom, right and top, which hold the longest wrapped labels."""


def render_png(draw: Callable[..., Axes]) -> tuple[bytes, float]:
    """Return the PNG of `draw(ax=...)` and its width in inches, without touching pyplot.

    The plot is drawn once inside wide margins and then cropped, since a layout engine would
    measure every label several times.
    """
    figure = Figure(dpi=_DPI, facecolor="white")
    figure.set_layout_engine("none")
    agg = FigureCanvasAgg(figure)
    figure.set_gid(_RESIZABLE)
    ax = draw(ax=figure.add_subplot())
    width, height = figure.get_size_inches()
    if ax.axison:
        has_row_labels = ax.get_gid() == _ROW_AXES
        width, height = (
            width - 1.1 - 1.5 * has_row_labels - 1.2 * bool(ax.get_legend()),
            height - 0.9,
        )
    left, bottom, right, top = _MARGINS
    size = np.array([left + width + right, bottom + height + top])
    figure.set_size_inches(*size)
    ax.set_position((left / size[0], bottom / size[1], width / size[0], height / size[1]))
    with rc_context({"text.hinting": "no_hinting"}):  # Hinting is slow, and the image is scaled.
        agg.draw()
    pixels = np.asarray(agg.buffer_rgba())
    is_ink = pixels.view(np.uint32)[..., 0] != 0xFFFFFFFF
    rows, columns = (np.flatnonzero(is_ink.any(axis=axis)) for axis in (1, 0))
    cropped = pixels[max(rows[0] - 4, 0) : rows[-1] + 5, max(columns[0] - 4, 0) : columns[-1] + 5]
    png = BytesIO()
    Image.fromarray(cropped).convert("RGB").save(png, "png", compress_level=2)
    return png.getvalue(), cropped.shape[1] / _DPI


def prepare_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return `ax`, or if it is None new axes of `width` by `height` inches."""
    if ax is None:
        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    elif ax.figure.get_gid() == _RESIZABLE:
        ax.figure.set(size_inches=(width, height))
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def prepare_row_axes(ax: Axes | None, names: Iterable[object], row_height: float = 0.26) -> Axes:
    """Return `ax` with a labelled row of `row_height` inches for each of `names`, top down."""
    labels = [escape_label(name, 36) for name in names]
    line_count = max((label.count("\n") + 1 for label in labels), default=1)
    ax = prepare_axes(
        ax, 7.5, 1.3 + max(len(labels), 2) * max(row_height, 0.15 * line_count + 0.06)
    )
    ax.set_gid(_ROW_AXES)
    ax.set_yticks(range(len(labels)), labels, fontsize=9)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0, pad=7)  # Clear of a marker on the axis.
    ax.grid(axis="y", color="#eeeeee")
    return ax


def get_color(i: int) -> str:
    """Return the colour of the `i`th arm or line."""
    return COLORS[i % len(COLORS)]


def escape_label(text: object, max_width: int = 60) -> str:
    """Return `text` wrapped to `max_width`, and escaped against matplotlib's mathtext."""
    return "\n".join(wrap_text(str(text), max_width)).replace("$", r"\$")


def add_legend(ax: Axes, entries: Sequence[tuple[Any, object]], title: str = "") -> None:
    """Add a legend of `entries`, (artist, label) pairs, under `title` to the right of `ax`."""
    # Labels go in afterwards, as matplotlib may skip those that begin with an underscore.
    legend = ax.legend(
        [artist for artist, _ in entries],
        ["-"] * len(entries),
        title=escape_label(title, 24),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize=9,
        title_fontsize=9,
        alignment="left",
    )
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(escape_label(label, 24))


def set_title(ax: Axes, title: str) -> Axes:
    """Return `ax`, with `title` at the left."""
    ax.set_title(escape_label(title, 70), loc="left", fontsize=10, y=1)  # A fixed y skips layout.
    return ax


def draw_empty_message(ax: Axes, message: str) -> Axes:
    """Replace the contents of `ax` by `message`."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color=GREY, transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def note_truncation(ax: Axes, shown_count: int, total_count: int, description: str) -> None:
    """Note on `ax` that only `shown_count` of `total_count` rows are drawn, if so."""
    if shown_count < total_count:
        title = f"The {shown_count} {description} of {total_count:,}"
        ax.set_title(title, loc="right", y=1, fontsize=9, color=GREY)
