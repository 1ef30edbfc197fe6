"""Pictures of a rule: a map over two variables, or a tree."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_any_real_numeric_dtype
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import Axis
lazy from matplotlib.colors import ListedColormap, to_hex, to_rgb
lazy from matplotlib.patches import Patch

from dtrstat.report.count_formatter import CountFormatter
from dtrstat.report.disclosure import MIN_CELL_SIZE
from dtrstat.report.plots import canvas
from dtrstat.report.plots.canvas import GREY, add_legend, escape_label, get_color
from dtrstat.report.plots.distribution import draw_distribution
from dtrstat.report.stages import TreeNode
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


def plot_rule(
    codes: IntArray,
    x: ArrayLike,
    y: ArrayLike,
    arms: Sequence[object],
    *,
    xlabel: str = "",
    ylabel: str = "",
    treatment: str = "Recommended",
    uncertain_mask: BoolArray | None = None,
    patients: FloatArray | None = None,
    formatter: CountFormatter | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour a grid by the arm recommended.

    `codes[i, j]` is the index in `arms` of the recommendation at `y[i]` and `x[j]`, or -1 for
    no decision. An axis of increasing numbers is continuous; text, bools, a `pd.Categorical` or
    at most two numbers are levels. `uncertain_mask`, shaped as `codes`, is hatched. `patients`
    and `formatter` are as in `draw_distribution`.
    """
    codes, xs, ys = np.asarray(codes), pd.Index(x), pd.Index(y)
    if codes.shape != (len(ys), len(xs)):
        raise DTRError("codes needs a row for each value of y and a column for each value of x.")
    ax = canvas.prepare_axes(ax, 7.5, 4.4 if _is_continuous(ys) else min(1.7 + 0.7 * len(ys), 4.8))
    colors = ["#e5e5e5", *(_lighten_color(get_color(i)) for i in range(len(arms)))]
    grid = (
        _compute_cell_edges(ax.xaxis, xs, max(6, 48 // len(xs))),
        _compute_cell_edges(ax.yaxis, ys, 20),
    )
    ax.pcolormesh(*grid, codes, cmap=ListedColormap(colors), vmin=-1.5, vmax=len(arms) - 0.5)
    if not ylabel and len(ys) == 1:
        ax.set_yticks([])
    ax.set(xlim=grid[0][[0, -1]], ylim=grid[1][[0, -1]])  # Later drawing keeps to the map.
    ax.set(xlabel=escape_label(xlabel), ylabel=escape_label(ylabel, 45))
    entries: list[tuple[Any, object]] = [
        (Patch(color=color), arm) for color, arm in zip(colors[1:], arms, strict=True)
    ]
    if (codes < 0).any():
        entries.append((Patch(color=colors[0]), "No decision"))
    if uncertain_mask is not None and uncertain_mask.any():
        entries.append((_draw_hatching(ax, grid, uncertain_mask), "Uncertain"))
    if patients is not None:
        is_continuous = _is_continuous(xs), _is_continuous(ys)
        formatter = formatter or CountFormatter(MIN_CELL_SIZE)
        entries += draw_distribution(ax, patients, grid, is_continuous, formatter)
    add_legend(ax, entries, treatment)
    return ax


def _lighten_color(color: str) -> str:
    """Return `color` mixed with white, so that black lines show on it."""
    red, green, blue = (0.4 + 0.6 * channel for channel in to_rgb(color))
    return to_hex((red, green, blue))


def _is_continuous(values: pd.Index) -> bool:
    return is_any_real_numeric_dtype(values) and len(values) > 2


def _draw_hatching(ax: Axes, edges: tuple[FloatArray, FloatArray], mask: BoolArray) -> Patch:
    """Hatch the cells of `mask` between `edges`, and return the legend's handle."""
    # Each cell is sampled at both of its edges, so that the outline follows the cells.
    x, y = (np.repeat(axis, 2)[1:-1] for axis in edges)
    samples = mask.repeat(2, axis=0).repeat(2, axis=1)
    hatched = ax.contourf(x, y, samples, [0.5, 1.5], colors=["#ffffff70"], hatches=["///"])
    hatched.set(hatchcolor=GREY, hatch_linewidth=0.6)
    return Patch(facecolor="white", edgecolor=GREY, hatch="///", linewidth=0)


def _compute_cell_edges(axis: Axis, values: pd.Index, max_width: int) -> FloatArray:
    """Return the cells' edges along `axis`, and label it if `values` are levels."""
    if _is_continuous(values):
        centres = values.to_numpy(float)
        return np.r_[centres[0], (centres[1:] + centres[:-1]) / 2, centres[-1]]
    edges = np.arange(len(values) + 1) - 0.5
    axis.set_ticks(
        range(len(values)), [escape_label(level, max_width) for level in values], fontsize=9
    )
    draw_line = axis.axes.axvline if axis is axis.axes.xaxis else axis.axes.axhline
    for edge in edges[1:-1]:
        draw_line(edge, color="white", linewidth=2)
    return edges


def plot_tree(tree: TreeNode, *, arms: Sequence[object] = (), ax: Axes | None = None) -> Axes:
    """Draw a tree from left to right; `arms` gives its leaves the colours of the other plots."""
    nodes = list(_iter_nodes(tree, "", 0))
    leaves = [node for node, _, _ in nodes if not node.get_branches()]
    order = list(dict.fromkeys(map(str, [*arms, *(leaf.label for leaf in leaves)])))
    depth = max(level for _, _, level in nodes)
    texts = [text for _, text, _ in nodes] + [_format_leaf(leaf) for leaf in leaves]
    lines = max(text.count("\n") + 1 for text in texts)
    ax = canvas.prepare_axes(ax, 1.9 * (depth + 1) + 0.3, 0.4 + len(leaves) * (0.16 * lines + 0.28))
    rows = count()

    def draw_subtree(node: TreeNode, level: int) -> float:
        """Draw what follows `node`, and return its height."""
        if not node.get_branches():
            row, color = next(rows), get_color(order.index(str(node.label)))
            box = {"boxstyle": "round,pad=0.4", "facecolor": color + "40", "edgecolor": color}
            style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "size": 9}
            ax.annotate(_format_leaf(node), (level, row), (4, 0), bbox=box, **style)
            return row
        heights = [draw_subtree(branch, level + 1) for _, branch in node.get_branches()]
        ax.plot([level + 1, level, level, level + 1], np.repeat(heights, 2), color=GREY, lw=1)
        for (condition, _), height in zip(node.get_branches(), heights, strict=True):
            label = ax.text(level + 0.5, height, _format_condition(condition), size=9)
            label.set(ha="center", va="center", bbox={"fc": "white", "ec": "none", "pad": 2})
        return sum(heights) / 2

    draw_subtree(tree, 0)
    ax.set(xlim=(-0.05, depth + 1), ylim=(len(leaves) - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _iter_nodes(node: TreeNode, text: str, level: int) -> Iterator[tuple[TreeNode, str, int]]:
    yield node, text, level
    for condition, branch in node.get_branches():
        yield from _iter_nodes(branch, _format_condition(condition), level + 1)


def _format_condition(text: str) -> str:
    return escape_label(text, 21)


def _format_leaf(leaf: TreeNode) -> str:
    return escape_label(f"Give {leaf.label}", 22) + f"\n{format_count(leaf.n, 'patient')}" * bool(
        leaf.n
    )
