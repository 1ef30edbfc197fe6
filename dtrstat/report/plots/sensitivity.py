"""The plot of a gain's bounds against gamma."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.report.plots.canvas import GREY, add_legend, escape_label, get_color, prepare_axes


def plot_bounds(
    bounds: pd.DataFrame, markers: Mapping[str, float], label: str, level: float, ax: Axes | None
) -> Axes:
    """Draw `SensitivityAnalysis.bounds`, whose intervals have `level`, with `label` on the y axis.

    `markers` are gammas by name; those within the range of `bounds` get a vertical line.
    """
    ax, gammas, color = prepare_axes(ax, 7.5, 4), bounds.index.to_numpy(), get_color(0)
    entries: list[tuple[Any, object]] = []
    for prefix, name, opacity in (
        ("gain", "Bounds", 0.45),
        ("ci", f"{100 * level:g}% interval", 0.2),
    ):
        ends = bounds[f"{prefix}_lower"], bounds[f"{prefix}_upper"]
        if len(gammas) == 1:
            entries.append((ax.vlines(gammas, *ends, color=color, alpha=opacity, lw=12), name))
        else:
            entries.append((ax.fill_between(gammas, *ends, color=color, alpha=opacity, lw=0), name))
    ax.axhline(0, color=GREY, linewidth=0.8)
    for (name, gamma), style, index in zip(markers.items(), ("--", ":"), (5, 7), strict=False):
        if gammas[0] < gamma <= gammas[-1]:
            entries.append((ax.axvline(gamma, color=get_color(index), linestyle=style), name))
    ax.margins(x=0)
    ax.set_xlabel("Gamma (odds ratio of unmeasured confounding)")
    ax.set_ylabel(escape_label(label, 36))
    add_legend(ax, entries)
    return ax
