"""The plots of a regime that has a dose stage, and the sections of its report."""

from functools import partial

import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.persistence.saved_results import SAVED_ALPHA
from dtrstat.report.document import Paragraph
from dtrstat.report.page import Plot
from dtrstat.report.plots.canvas import set_title
from dtrstat.report.plots.doses import plot_dose_overlap, plot_dose_response
from dtrstat.results.doses.diagnostics import tabulate_received_doses
from dtrstat.results.doses.store import DoseStore
from dtrstat.results.reporting.context import ReportContext
from dtrstat.results.reporting.sections import SECTIONS, Blocks, SectionSpec


def list_dose_sections(store: DoseStore) -> list[SectionSpec]:
    """Return the report's sections that do not assume arms, then those on the doses of `store`."""
    return [
        *(section for section in SECTIONS if not section.assumes_arms),
        SectionSpec("Doses and outcomes", partial(_build_dose_plots, store)),
        SectionSpec("Methods", _build_methods),
    ]


def draw_dose_response(
    context: ReportContext, stage: int, curve: pd.DataFrame, *, ax: Axes | None
) -> Axes:
    """Draw the dose-response `curve` of `stage` on `ax`, with the labels of `context`."""
    learned, name = context.store.learned_value.estimate, context.get_treatment_label(stage)
    ax = plot_dose_response(curve, learned, name, context.outcome_label, ax)
    return set_title(ax, f"Stage {stage}")


def draw_dose_overlap(
    context: ReportContext, store: DoseStore, stage: int, *, ax: Axes | None
) -> Axes:
    """Draw the doses of `store` at `stage` on `ax`, with the labels of `context`."""
    table = tabulate_received_doses(store.dose_study, stage)
    ax = plot_dose_overlap(table, context.get_treatment_label(stage), ax)
    return set_title(ax, f"Stage {stage}")


def _build_dose_plots(store: DoseStore, context: ReportContext) -> Blocks:
    for stage in store.dose_stages if store.study else ():
        curve = store.estimate_response(stage, None, SAVED_ALPHA)
        yield Plot(
            "The mean outcome if everyone had the same dose, with pointwise 95% intervals. "
            "Any other stage follows the regime.",
            partial(draw_dose_response, context, stage, curve),
        )
        yield Plot(
            "The doses that patients received, against those recommended. "
            "The data say most where the dashed line crosses the bars.",
            partial(draw_dose_overlap, context, store, stage),
        )


def _build_methods(context: ReportContext) -> Blocks:
    summary = context.summary
    yield Paragraph(f"The regime was learned by this method: {summary.method}.")
    if len(summary.values):
        yield Paragraph(context.labeler.translate_text(summary.value_legend))
