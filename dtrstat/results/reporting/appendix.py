"""The report's technical tables and plots. They hold no counts of patients."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.report import LinearSummary
from dtrstat.report.document import Column, Heading, Table
from dtrstat.report.page import Callout, PageBlock, Plot
from dtrstat.report.stage_layout import build_linear_blocks
from dtrstat.report.stages import INTERCEPT
from dtrstat.results import drawing
from dtrstat.results.reporting.context import ReportContext


def build_rule_details(context: ReportContext) -> Iterator[PageBlock]:
    """Yield each stage's coefficients with their intervals, and its l1 path."""
    summary = context.summary
    penalised_stages = set(context.store.l1_path["stage"])
    for number, stage in enumerate(summary.stages, 1):
        rule, title = stage.rule, context.get_stage_title(number)
        if isinstance(rule, LinearSummary) or number in penalised_stages:
            yield Heading(title)
        if isinstance(rule, LinearSummary):
            labelled_rule = replace(context.translate_linear_rule(rule), digits=3)
            yield from build_linear_blocks(stage, labelled_rule, summary.level)
            if (rule.coefficients["term"] != INTERCEPT).sum() > 1:
                caption = f"{title}. The coefficients, per standard deviation of each term."
                yield Plot(caption, partial(drawing.draw_coefficients, context, number))
        if number in penalised_stages:
            caption = f"{title}. The size of each term as the l1 penalty grows."
            yield Plot(caption, partial(drawing.draw_path, context, number))
    yield from (Callout(context.translate_note(line), "remark") for line in summary.footer)


def build_checks(context: ReportContext) -> Iterator[PageBlock]:
    """Yield the overlap, balance, weights and convergence of a regime that has its patients."""
    if (study := context.study) is None:
        return
    for step in study.fit.decision_steps:
        if step.propensity.std(axis=1).max() > 1e-9:
            caption = (
                f"{context.get_stage_title(step.stage)}. The probability of treatment (propensity) "
                "in each arm. The arms can be compared where both have patients."
            )
            draw = partial(drawing.draw_overlap, context, step.stage, show_counts=False)
            yield Plot(caption, draw)
    diagnostics = context.store.fit_diagnostics
    balance = diagnostics.balance
    balance = balance[~balance["term"].isin(_find_rare_indicators(study, context.min_cell_size))]
    if len(drawing.select_treatment_rows(balance)):
        caption = "How much the arms differ in each variable, before and after weighting."
        yield Plot(caption, partial(drawing.draw_balance, context, balance, None, max_terms=12))
    weights = diagnostics.weights.drop_duplicates("regime", keep="last")
    yield Heading("Support for each regime")
    sizes = list(map(context.publication.formatter.format_about, weights["effective_n"]))
    yield Table(
        [
            Column("Regime", [context.translate_regime(name) for name in weights["regime"]]),
            Column("Effective number who followed it", sizes, "number"),
            Column("Largest weight", [f"{x:,.1f}" for x in weights["largest"]], "number"),
        ]
    )
    yield Heading("Convergence")
    convergence = diagnostics.convergence
    states = ["" if pd.isna(x) else "yes" if x else "no" for x in convergence["converged"]]
    yield Table(
        [
            Column("Stage", [str(stage) for stage in convergence["stage"]]),
            Column("Model", list(convergence["model"])),
            Column("Converged", states),
            Column("Detail", [context.translate_note(text) for text in convergence["detail"]]),
        ]
    )


def _find_rare_indicators(study: FittedStudy, min_cell_size: int) -> set[str]:
    """Return the two-valued columns of `study` whose rarer value is below `min_cell_size`."""
    names = set()
    for step in study.fit.decision_steps:
        for j in np.flatnonzero(step.scaling.is_binary):
            count = np.count_nonzero(step.x[:, j] > 0)
            if min(count, len(step.x) - count) < min_cell_size:
                names.add(step.raw.column_names[j])
    return names
