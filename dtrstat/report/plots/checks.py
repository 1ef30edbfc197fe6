"""Plots that check for confounding: overlap and balance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.report.frames import conform_frame
from dtrstat.report.plots import canvas
from dtrstat.report.plots.canvas import GREY, add_legend, escape_label, get_color
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


def plot_overlap(
    propensities: FloatArray,
    received: IntArray,
    arms: Sequence[object],
    possible: BoolArray | None = None,
    *,
    show_counts: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """For each arm, mirror its propensity among patients given it (up) and the others (down).

    `propensities` is patients by arms; `received` holds each patient's index in `arms`.
    `possible`, also patients by arms, leaves out those who could not have had an arm.
    With two arms only the second is drawn, as the first is its reflection.
    With `show_counts`, each group's label has its size.
    """
    propensities, received = np.asarray(propensities, float), np.asarray(received)
    if propensities.shape != (len(received), len(arms)):
        raise DTRError("propensities needs a row for each patient and a column for each arm.")
    plotted_arms = [1] if len(arms) == 2 else list(range(len(arms)))
    ax = canvas.prepare_axes(ax, 7.5, 2.4 + 1.1 * len(plotted_arms))
    edges = np.linspace(0, 1, 41)
    ticks, labels = [], []
    for row, arm in enumerate(plotted_arms):
        eligible = True if possible is None else possible[:, arm]
        groups = [propensities[mask & eligible, arm] for mask in (received == arm, received != arm)]
        shares = [np.histogram(p, edges)[0] / max(len(p), 1) for p in groups]
        scale = 0.45 / (np.max(shares) or 1)
        other = (arms[0], get_color(0)) if len(arms) == 2 else ("another arm", "#bbbbbb")
        sides = [(1, arms[arm], get_color(arm)), (-1, *other)]
        for (sign, name, color), group, share in zip(sides, groups, shares, strict=True):
            ax.stairs(sign * scale * share - row, edges, baseline=-row, fill=True, color=color)
            ticks.append(sign * 0.22 - row)
            count = f"\n(n = {len(group):,})" * show_counts
            labels.append(escape_label(f"Given {name}", 30) + count)
        ax.axhline(-row, color="black", linewidth=0.6)
    ax.set_yticks(ticks, labels, fontsize=9)
    ax.tick_params(axis="y", length=0)
    target = arms[1] if len(arms) == 2 else "the arm named above each line"
    ax.set(xlim=(0, 1), ylim=(0.5 - len(plotted_arms), 0.5))
    ax.set_xlabel(escape_label(f"Propensity for {target}"))
    ax.set_ylabel("Share of each group")
    return ax


def plot_balance(
    balance: pd.DataFrame, *, threshold: float = 0.1, max_terms: int = 25, ax: Axes | None = None
) -> Axes:
    """Draw absolute standardised differences, the worst after weighting first.

    `balance` has the columns `term`, `before` and `after`. A term with several rows (one an arm,
    say) is drawn at its worst.
    """
    rows = conform_frame(balance, ["term"], ["before", "after"]).set_index("term").abs()
    rows = rows.groupby("term", sort=False).max()
    top = rows.sort_values("after", ascending=False, kind="stable").head(max_terms)
    ax = canvas.prepare_row_axes(ax, top.index)
    if top.empty:
        return canvas.draw_empty_message(ax, "No covariates to balance")
    y = np.arange(len(top))
    ax.hlines(y, top["before"], top["after"], color="#cccccc", zorder=1)
    (before,) = ax.plot(top["before"], y, "o", color=get_color(5), mfc="white", ms=8, clip_on=False)
    (after,) = ax.plot(top["after"], y, "o", color=get_color(0), ms=5, clip_on=False)
    limit = ax.axvline(threshold, color=GREY, linestyle="--", linewidth=0.9)
    ax.set(xlim=(0, None), xlabel="Absolute standardised difference")
    entries = [(before, "Before weighting"), (after, "After weighting")]
    add_legend(ax, [*entries, (limit, f"Threshold, {threshold:g}")])
    canvas.note_truncation(ax, len(top), len(rows), "least balanced terms")
    return ax
