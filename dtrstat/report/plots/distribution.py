"""Where patients lie on a rule's map, drawn without any patient's own point."""

from typing import Any, Literal

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D
lazy from scipy.ndimage import gaussian_filter

from dtrstat.report.count_formatter import CountFormatter
from dtrstat.report.disclosure import publish_counts
from dtrstat.utils.typing import FloatArray

_LINE_STYLES: tuple[Literal["dashed", "solid"], ...] = ("dashed", "solid")
_COLOR = "#1a1a1a"
_SHARES = (0.9, 0.5)
_BIN_COUNT = 60
type LegendEntries = list[tuple[Any, object]]


def draw_distribution(
    ax: Axes,
    patients: FloatArray,
    edges: tuple[FloatArray, FloatArray],
    is_continuous: tuple[bool, bool],
    formatter: CountFormatter,
) -> LegendEntries:
    """Draw the distribution of `patients` on `ax`, and return its legend entries.

    Args:
        patients: Their x and y, shape (patients, 2): a value, or the index of a level; else NaN.
        edges: The edges of the map's cells along x and y.
        is_continuous: For x and y, whether the axis is a quantity.
        formatter: No outline, tail or share describes fewer patients than its `min_cell_size`.
    """
    min_cell_size = formatter.min_cell_size
    patients = patients[np.isfinite(patients).all(axis=1)]
    if len(patients) < 2 * min_cell_size:
        return []
    if all(is_continuous):
        return _draw_contours(ax, patients, edges, min_cell_size)
    if any(is_continuous):
        return _draw_ranges(ax, patients, is_continuous.index(True), min_cell_size)
    cells, sizes = np.unique(patients, axis=0, return_counts=True)
    counts = publish_counts(list(np.eye(len(sizes), dtype=bool)), sizes, min_cell_size)
    for (x, y), (count, _) in zip(cells, counts, strict=True):
        if count:
            share = formatter.format_share(count, len(patients)).replace("about ", "~")
            text = share + " of patients" * (len(edges[0]) <= 5)
            ax.text(x, y, text, ha="center", va="center", size=9, color=_COLOR)
    return []


def _draw_contours(
    ax: Axes, patients: FloatArray, edges: tuple[FloatArray, FloatArray], min_cell_size: int
) -> LegendEntries:
    """Outline the highest-density regions of a Gaussian kernel estimate."""
    # The bins extend beyond the map, so that patients outside it are counted.
    limits = [(1.25 * e[0] - 0.25 * e[-1], 1.25 * e[-1] - 0.25 * e[0]) for e in edges]
    counts, *bin_edges = np.histogram2d(patients[:, 0], patients[:, 1], 3 * _BIN_COUNT // 2, limits)
    bandwidth = max(_BIN_COUNT / 5 * len(patients) ** (-1 / 6), 1.5)  # Scott's rule, in bins.
    density = gaussian_filter(counts, bandwidth, mode="constant")
    min_level = (min_cell_size - 0.5) / (2 * np.pi * bandwidth**2)
    order = np.argsort(-density, axis=None)
    shares = counts.ravel()[order].cumsum() / len(patients)
    levels = density.ravel()[order]
    x, y = ((e[1:] + e[:-1]) / 2 for e in bin_edges)
    entries: LegendEntries = []
    last_rank = min(int(np.count_nonzero(levels >= min_level)), len(levels)) - 1
    ranks = [min(int(shares.searchsorted(share)), last_rank) for share in _SHARES]
    for rank, style in zip(dict.fromkeys(ranks), _LINE_STYLES, strict=False):
        if rank > 0:
            ax.contour(
                x, y, density.T, [levels[rank]], colors=_COLOR, linestyles=style, linewidths=1
            )
            label = f"{round(20 * shares[rank]) / 20:.0%} of patients"
            entries.insert(0, (Line2D([], [], color=_COLOR, linestyle=style, linewidth=1), label))
    return entries


def _draw_ranges(
    ax: Axes, patients: FloatArray, value_axis: int, min_cell_size: int
) -> LegendEntries:
    """Draw the central ranges of the quantity on `value_axis`, at each level of the other axis."""
    values, levels = patients[:, value_axis], patients[:, 1 - value_axis]
    draw_lines = ax.vlines if value_axis else ax.hlines
    handles = {}
    for level in np.unique(levels):
        ordered = np.sort(values[levels == level])
        for share, width in zip(_SHARES, (1, 5), strict=True):
            tail_count = round(len(ordered) * (1 - share) / 2)
            if tail_count >= min_cell_size:
                # Each end is the mean of the order statistics around its quantile.
                start = tail_count - min_cell_size // 2
                low, high = (
                    x[start : start + min_cell_size].mean() for x in (ordered, ordered[::-1])
                )
                handles[share] = draw_lines(level, low, high, color=_COLOR, linewidth=width)
    return [(handles[share], f"Middle {share:.0%} of patients") for share in sorted(handles)]
