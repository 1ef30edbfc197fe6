"""The gain from each size of a budget."""

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import PercentFormatter

from dtrstat.report.plots.canvas import GREY, escape_label, get_color, prepare_axes


def plot_budget_curve(
    curve: pd.DataFrame, *, x_label: str, y_label: str, ax: Axes | None = None
) -> Axes:
    """Draw `curve`, with `gain`, `ci_lower` and `ci_upper` by share, on `ax`."""
    ax, color = prepare_axes(ax, 7.5, 4.2), get_color(0)
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
    ax.fill_between(
        curve.index, curve["ci_lower"], curve["ci_upper"], color=color, alpha=0.15, linewidth=0
    )
    ax.plot(curve.index, curve["gain"], color=color, marker="o")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=escape_label(x_label, 70), ylabel=escape_label(y_label, 45))
    return ax
