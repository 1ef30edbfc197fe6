"""The dose-response curve, and the overlap of recommended and received doses."""

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.report.plots.canvas import GREY, add_legend, escape_label, get_color, prepare_axes


def plot_dose_response(
    curve: pd.DataFrame, learned: float, dose_label: str, outcome_label: str, ax: Axes | None
) -> Axes:
    """Draw `curve`, as from `estimate_dose_response`, with a line at the `learned` value."""
    ax, color = prepare_axes(ax, 7.5, 4.2), get_color(0)
    band = curve["ci_lower"], curve["ci_upper"]
    ax.fill_between(curve.index, *band, color=color, alpha=0.15, linewidth=0)
    [line] = ax.plot(curve.index, curve["estimate"], color=color, marker=".")
    entries = [(line, "One dose for everyone")]
    entries.append((ax.axhline(learned, color=get_color(1), linestyle="--"), "Learned regime"))
    if len(unreliable := curve[curve["low_overlap"]]):
        [marks] = ax.plot(unreliable.index, unreliable["estimate"], "x", color=GREY, markersize=9)
        entries.append((marks, "Too little overlap"))
    ax.set(xlabel=escape_label(dose_label), ylabel=escape_label(f"Mean {outcome_label}", 40))
    add_legend(ax, entries)
    return ax


def plot_dose_overlap(table: pd.DataFrame, dose_label: str, ax: Axes | None) -> Axes:
    """Draw the doses received in groups of patients against those recommended.

    `table` has a row a group: `recommended`, and the quantiles `p5`, `p25`, `p50`, `p75`, `p95`.
    """
    ax, color, x = prepare_axes(ax, 7.5, 4.2), get_color(0), table["recommended"]
    outer = ax.vlines(x, table["p5"], table["p95"], color=color, linewidth=1)
    inner = ax.vlines(x, table["p25"], table["p75"], color=color, linewidth=5, alpha=0.5)
    [median] = ax.plot(x, table["p50"], "o", color=color)
    ends = np.array([x.min(), x.max()])
    [diagonal] = ax.plot(ends, ends, color=get_color(1), linestyle="--", marker="_")
    ax.set_xlabel(escape_label(f"Recommended {dose_label} (groups of patients)"))
    ax.set_ylabel(escape_label(f"Received {dose_label}", 40))
    entries = [(median, "Median"), (inner, "Middle 50%"), (outer, "Middle 90%")]
    add_legend(ax, [*entries, (diagonal, "As recommended")])
    return ax
