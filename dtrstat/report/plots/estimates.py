"""Plots of what was estimated: values, coefficients and the l1 path."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.report.frames import conform_frame
from dtrstat.report.plots import canvas
from dtrstat.report.plots.canvas import GREY, MARKERS, add_legend, escape_label, get_color
from dtrstat.report.stages import INTERCEPT
from dtrstat.report.values import INTERVAL_COLUMNS, conform_values
from dtrstat.utils.errors import DTRError


def plot_values(
    values: pd.DataFrame, *, outcome: str = "outcome", maximize: bool = True, ax: Axes | None = None
) -> Axes:
    """Draw `Summary.values` or `Comparison.values`, with a guide at the first row's value."""
    values = conform_values(values)
    ax = canvas.prepare_row_axes(ax, values["regime"], row_height=0.36)
    if values.empty:
        return canvas.draw_empty_message(ax, "No values")
    ax.axvline(values["estimate"].iloc[0], color=GREY, linewidth=0.8, linestyle=":")
    for flagged, rows in values.groupby("low_overlap"):
        color, style = (get_color(5), "--") if flagged else (get_color(0), "-")
        ax.hlines(rows.index, rows["ci_lower"], rows["ci_upper"], color=color, linestyle=style)
        face = "white" if flagged else color
        (points,) = ax.plot(rows["estimate"], rows.index, "o", color=color, markerfacecolor=face)
        if flagged:
            add_legend(ax, [(points, "Too little overlap")])
    direction = "higher" if maximize else "lower"
    ax.set_xlabel(escape_label(f"Mean {outcome} ({direction} is better)", 45))
    return ax


def plot_coefficients(
    coefficients: pd.DataFrame,
    sd: Mapping[str, float] | pd.Series,
    *,
    max_terms: int = 25,
    ax: Axes | None = None,
) -> Axes:
    """Draw one stage's coefficients per standard deviation, largest first, without the intercept.

    `coefficients` is as in `LinearSummary`; `sd` gives each term's standard deviation.
    """
    rows = conform_frame(coefficients, ["treatment", "term"], ["estimate"], INTERVAL_COLUMNS)
    rows = rows[rows["term"] != INTERCEPT].copy()
    if missing := [term for term in rows["term"].unique() if term not in sd]:
        raise DTRError(f"No standard deviation was given for the terms {missing}.")
    if rows.duplicated(["treatment", "term"]).any():
        raise DTRError("A term appears twice for one treatment. Plot one stage at a time.")
    columns = ["estimate", *INTERVAL_COLUMNS]
    rows[columns] = rows[columns].mul([float(sd[term]) for term in rows["term"]], axis=0)
    sizes = rows["estimate"].abs().groupby(rows["term"], sort=False).max()
    terms = sizes.nlargest(max_terms).index
    arms = rows["treatment"].unique()
    ax = canvas.prepare_row_axes(ax, terms, row_height=0.14 + 0.12 * len(arms))
    if rows.empty:
        return canvas.draw_empty_message(ax, "The rule uses no covariate")
    ax.axvline(0, color=GREY, linewidth=0.8)
    entries = []
    for i, arm in enumerate(arms):
        arm_rows = rows[rows["treatment"] == arm].set_index("term").reindex(terms)
        y = np.arange(len(terms)) + 0.6 * (i - (len(arms) - 1) / 2) / len(arms)
        color = get_color(i + 1)  # the reference arm has the first colour in the other plots
        ax.hlines(y, arm_rows["ci_lower"], arm_rows["ci_upper"], color=color)
        (points,) = ax.plot(arm_rows["estimate"], y, MARKERS[i % len(MARKERS)], color=color, ms=5)
        entries.append((points, arm))
    add_legend(ax, entries, "Positive favours")
    ax.set_xlabel("Change in score per standard deviation")
    canvas.note_truncation(ax, len(terms), len(sizes), "largest terms")
    return ax


def plot_path(path: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw one stage's l1 path, naming up to eight terms: those largest at the chosen strength.

    `path` has a row for each `strength` and `term`, with the term's `size` there (on a scale common
    to all terms; an absent row is zero) and `chosen`, True in the rows of the chosen strength.
    """
    path = conform_frame(path, ["term"], ["strength", "size"], flags=["chosen"])
    ax = canvas.prepare_axes(ax, 7.5, 4.4)
    if path.empty:
        return canvas.draw_empty_message(ax, "No terms were penalised")
    if path.duplicated(["strength", "term"]).any():
        raise DTRError("A term appears twice at one strength. Plot one stage at a time.")
    sizes = path.pivot(index="strength", columns="term", values="size").fillna(0)
    chosen = path.loc[path["chosen"], "strength"].unique()
    rank = pd.DataFrame({"chosen": sizes.loc[chosen].abs().sum(), "overall": sizes.abs().sum()})
    terms = rank.sort_values(["chosen", "overall"], ascending=False).index
    named, others = terms[: len(canvas.COLORS)], terms[len(canvas.COLORS) :]
    entries = []
    for i, term in enumerate(named):
        marker = MARKERS[i % len(MARKERS)]
        entries.append((ax.plot(sizes[term], color=get_color(i), marker=marker, ms=3.5)[0], term))
    if len(others):
        lines = ax.plot(sizes.index, sizes[others].to_numpy(), color="#cccccc", lw=0.7, zorder=1)
        entries.append((lines[0], f"{len(others):,} more"))
    entries += [(ax.axvline(x, color=GREY, linestyle="--"), "Chosen strength") for x in chosen]
    positive = sizes.index[sizes.index > 0]
    if len(positive) == len(sizes):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.4)
    ax.xaxis.set_major_formatter("{x:g}")  # The default needs mathtext, which is slow to load.
    ax.minorticks_off()
    ax.set(xlabel="Strength of the l1 penalty", ylabel="Size of the term")
    add_legend(ax, entries)
    return ax
