"""Survival curves with their bands."""

from collections.abc import Mapping

import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.report.plots.canvas import add_legend, escape_label, get_color, prepare_axes


def plot_survival(
    curves: Mapping[str, pd.DataFrame], *, time_label: str = "Time", ax: Axes | None = None
) -> Axes:
    """Draw the named `curves`, each with `survival`, `ci_lower` and `ci_upper` by time, on `ax`."""
    ax, entries = prepare_axes(ax, 7.5, 4.2), []
    for index, (name, curve) in enumerate(curves.items()):
        color = get_color(index)
        ax.fill_between(
            curve.index, curve["ci_lower"], curve["ci_upper"], color=color, alpha=0.15, linewidth=0
        )
        [line] = ax.plot(curve.index, curve["survival"], color=color, marker=".")
        entries.append((line, name))
    ax.set(xlabel=escape_label(time_label), ylabel="Survival probability", ylim=(0, 1.02))
    ax.set_xlim(left=0)
    add_legend(ax, entries)
    return ax
