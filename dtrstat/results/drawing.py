"""Pass a regime's tables to the plots of `dtrstat.report`, under the user's labels.

Each `draw_*` function takes the `context`, a valid `stage` number where it needs one, and the axes
`ax` (None for new ones), which it returns.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat import report
from dtrstat.persistence.saved_results import SAVED_ALPHA
from dtrstat.report.plots.canvas import set_title
from dtrstat.report.values import GAIN_COLUMNS, INTERVAL_COLUMNS
from dtrstat.results.grid import build_rule_grid, estimate_grid_stability
from dtrstat.results.reporting.context import ReportContext

MIN_STABILITY = 0.9
"""A recommendation is uncertain where a smaller share of the refits make it."""
_MAX_TITLE_VARIABLES = 6


def convert_values(context: ReportContext, values: pd.DataFrame, as_percent: bool) -> pd.DataFrame:
    """Return the table `values` with the labels of `context`; times 100 if `as_percent`."""
    numbers = values[["estimate", *INTERVAL_COLUMNS, *GAIN_COLUMNS]] * (100 if as_percent else 1)
    return values.assign(regime=values["regime"].map(context.translate_regime), **numbers)


def draw_values(
    context: ReportContext, values: pd.DataFrame, as_percent: bool, *, ax: Axes | None
) -> Axes:
    """Draw the regimes' `values`, in percent if `as_percent`."""
    outcome, summary = context.outcome_label + ", %" * as_percent, context.store.get_summary(None)
    table = convert_values(context, values, as_percent)
    return report.plot_values(table, outcome=outcome, maximize=summary.maximize, ax=ax)


def draw_coefficients(
    context: ReportContext, stage: int, alpha: float = SAVED_ALPHA, *, ax: Axes | None
) -> Axes:
    """Draw the selected coefficients, with intervals of level 1 - `alpha`."""
    table, scales = context.store.get_coefficients(alpha), context.store.standard_deviations
    rows = table[(table["stage"] == stage) & table["selected"]]
    sd = scales[scales["stage"] == stage].set_index("term")["sd"]
    names, encoder = _map_terms(context, sd.index), context.store.encoders[stage - 1]
    arms = context.labeler.get_level_labels(encoder.treatment, rows["treatment"])
    rows = rows.assign(term=rows["term"].replace(names), treatment=arms)
    ax = report.plot_coefficients(rows, sd.rename(names), ax=ax)
    return set_title(ax, context.get_stage_title(stage))


def draw_path(context: ReportContext, stage: int, *, ax: Axes | None) -> Axes:
    """Draw the l1 path."""
    path = context.store.l1_path
    path = path[path["stage"] == stage]
    path = path.assign(term=path["term"].map(_map_terms(context, path["term"])))
    return set_title(report.plot_path(path, ax=ax), context.get_stage_title(stage))


def draw_overlap(
    context: ReportContext, stage: int, *, show_counts: bool = True, ax: Axes | None
) -> Axes:
    """Draw the propensities by arm, with the arms' sizes if `show_counts`."""
    step_data = context.store.require_study().fit.decision_steps[stage - 1]
    step, arms = step_data.raw, context.get_arm_labels(stage)
    mask = None if step.observable_mask is None else step.observable_mask.T
    propensity = step_data.propensity.T
    ax = report.plot_overlap(propensity, step.arm, arms, mask, show_counts=show_counts, ax=ax)
    return set_title(ax, context.get_stage_title(stage))


def select_treatment_rows(balance: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the `balance` table that compare arms, without those on censoring."""
    return balance[~balance["is_censoring"]]


def draw_balance(
    context: ReportContext,
    balance: pd.DataFrame,
    stage: int | None,
    *,
    max_terms: int = 25,
    ax: Axes | None,
) -> Axes:
    """Draw the treatment rows of the `balance` table; those of all stages if `stage` is None.

    Only the `max_terms` least balanced are drawn.
    """
    table = select_treatment_rows(balance)
    table = table.assign(term=table["term"].map(_map_terms(context, table["term"])))
    if stage is not None:
        ax = report.plot_balance(table[table["stage"] == stage], max_terms=max_terms, ax=ax)
        return set_title(ax, context.get_stage_title(stage))
    if table["stage"].nunique() > 1:
        table = table.assign(term=[f"{r.term}, stage {r.stage}" for r in table.itertuples()])
    return report.plot_balance(table, max_terms=max_terms, ax=ax)


def draw_rule(
    context: ReportContext,
    stage: int,
    axis_names: tuple[str | None, str | None] = (None, None),
    at: Mapping[str, Any] | None = None,
    *,
    show_uncertainty: bool = True,
    ax: Axes | None,
) -> Axes:
    """Draw the recommendations over `axis_names`, with other variables fixed `at` values."""
    store, labeler = context.store, context.labeler
    study, policy = store.require_study(), store.policies[stage - 1]
    grid = build_rule_grid(study, stage - 1, policy, axis_names, at, context.min_cell_size)
    stability = estimate_grid_stability(study, stage, grid) if show_uncertainty else None
    x, y = (
        labeler.get_level_labels(axis.name, axis.ticks)
        if isinstance(axis.ticks, pd.CategoricalIndex)
        else axis.ticks
        for axis in (grid.x, grid.y)
    )
    ax = report.plot_rule(
        grid.arms,
        x,
        y,
        context.get_arm_labels(stage),
        xlabel=labeler.get_column_label(grid.x.name),
        ylabel=labeler.get_column_label(grid.y.name),
        treatment=context.get_treatment_label(stage),
        uncertain_mask=None if stability is None else stability < MIN_STABILITY,
        patients=np.column_stack([grid.x.positions, grid.y.positions]),
        formatter=context.publication.formatter,
        ax=ax,
    )
    shown = [
        f"{labeler.get_column_label(name)} = {labeler.get_level_label(name, text)}"
        for name, text in list(grid.fixed_texts.items())[:_MAX_TITLE_VARIABLES]
    ]
    if omitted_count := len(grid.fixed_texts) - len(shown):
        shown.append(f"and {omitted_count:,} more")
    return set_title(ax, f"Stage {stage}" + f", at {', '.join(shown)}" * bool(shown))


def draw_tree(
    context: ReportContext,
    stage: int,
    tree: report.TreeNode,
    *,
    show_counts: bool = True,
    ax: Axes | None,
) -> Axes:
    """Draw `tree`, with its leaves' sizes if `show_counts`."""
    tree = context.translate_tree(stage, tree, show_counts=show_counts)
    ax = report.plot_tree(tree, arms=context.get_arm_labels(stage), ax=ax)
    return set_title(ax, context.get_stage_title(stage))


def _map_terms(context: ReportContext, terms: pd.Series | pd.Index) -> dict[str, str]:
    """Return a distinct description for each of `terms`."""
    labels = pd.Series({term: context.labeler.translate_term(term) for term in terms.unique()})
    is_shared = labels.duplicated(keep=False)
    return {str(t): f"{label} ({t})" if is_shared[t] else label for t, label in labels.items()}
