"""The sections of the report. To add one, list a function of the context in `SECTIONS`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dtrstat.evaluation.fixed_regimes import parse_regime
from dtrstat.evaluation.survival_curve import estimate_survival_curves
from dtrstat.report import Finding, TreeNode
from dtrstat.report.conclusion import LEARNED_REGIME_LEGEND, format_gain, name_gain
from dtrstat.report.document import Column, Heading, Lead, Paragraph, Table
from dtrstat.report.numbers import make_interval_formatter
from dtrstat.report.page import Bullets, Callout, PageBlock, Plot, Section, render_page
from dtrstat.report.phrases import format_list, format_p_value
from dtrstat.report.plots.survival import plot_survival
from dtrstat.report.summary import format_conclusion, format_constraints
from dtrstat.report.values import (
    GAIN_COLUMNS,
    INTERVAL_COLUMNS,
    LOW_OVERLAP_LEGEND,
    build_estimate_column,
)
from dtrstat.results import drawing
from dtrstat.results.reporting import appendix
from dtrstat.results.reporting.cohort import MEAN, MEDIAN
from dtrstat.results.reporting.context import ReportContext
from dtrstat.results.reporting.methods_text import build_methods_paragraphs
from dtrstat.results.reporting.rule_text import build_rule_blocks
from dtrstat.results.summarize import SEE_DIAGNOSTICS, format_finding
from dtrstat.utils.formatting import format_count

_OBSERVED_CARE = "Observed care"
type Blocks = Iterator[PageBlock]


class SectionSpec(NamedTuple):
    """A section's title and the function that yields its blocks; an empty section is left out."""

    title: str
    build_blocks: Callable[[ReportContext], Blocks]
    is_appendix: bool = False
    assumes_arms: bool = False


def render_report(context: ReportContext, specs: Iterable[SectionSpec], title: str) -> str:
    """Return the HTML page of `context`, with the sections `specs` under `title`."""
    summary = context.summary
    subtitle = (
        f"{format_count(summary.n_patients, 'patient')}, "
        f"{format_count(len(summary.stages), 'decision')}. Outcome: {context.outcome_label}, "
        f"{'higher' if summary.maximize else 'lower'} is better."
    )
    sections = (Section(s.title, list(s.build_blocks(context)), s.is_appendix) for s in specs)
    return render_page(title, subtitle, [section for section in sections if section.blocks])


def _build_conclusion(context: ReportContext) -> Blocks:
    summary, outcome = context.summary, context.outcome_label
    if summary.evidence:
        text = format_conclusion(summary, outcome)
    elif summary.constraint_cost:
        text = 'This regime was learned under limits: see "Limits" for what it attains and costs.'
    elif len(summary.values):
        text = _compare_with_static_regimes(context)
    else:
        text = "This regime was saved without estimates, so nothing here shows whether it helps."
    yield Lead(text)
    sentences = []
    for row in summary.values.to_dict("records"):
        if row["regime"] == _OBSERVED_CARE:
            numbers = row["gain"], row["gain_lower"], row["gain_upper"]
            gain = format_gain(*numbers, summary.level, summary.is_proportion)
            sentences.append(
                f"Compared with the care that patients received, the "
                f"{name_gain(summary.maximize)} is {gain}."
            )
            if summary.values["low_overlap"].iloc[0]:
                sentences.append("It is unreliable: few patients were treated as recommended.")
    if summary.evidence and (name := summary.evidence.static_regime):
        name = context.translate_regime(name)
        if summary.evidence.is_learned_static and summary.evidence.gain == 0:
            sentences.append(f'No other sequence of treatments is clearly better than "{name}".')
        else:
            sentences.append(
                f'A static regime gives everyone the same treatments; the best here is "{name}". '
                "The comparison chooses it anew in each part of the data, so its gain can differ "
                "from that in the table of outcomes."
            )
    if sentences:
        yield Paragraph(" ".join(sentences))
        yield Paragraph(_describe_assumptions(context))


def _compare_with_static_regimes(context: ReportContext) -> str:
    """Return the conclusion of a summary that has values but no test of tailoring."""
    summary, text = context.summary, "Tailoring was not tested for this regime"
    static = summary.values.iloc[1:].query("regime != @_OBSERVED_CARE").dropna(subset="gain")
    if static.empty:
        return f"{text}."
    best = static.sort_values("gain").iloc[0]
    estimate, lower, upper = best[list(GAIN_COLUMNS)]
    gain = format_gain(estimate, lower, upper, summary.level, summary.is_proportion)
    is_unreliable = bool(best["low_overlap"] or summary.values["low_overlap"][0])
    comparator = "of median doses" if context.store.has_dose else "with the best estimate"
    return (
        f"{text}: its {name_gain(summary.maximize)} in {context.outcome_label} over the static "
        f'regime {comparator}, "{context.translate_regime(best["regime"])}", '
        f"is {gain}{', which is unreliable' * is_unreliable}."
    )


def _describe_assumptions(context: ReportContext) -> str:
    study = context.study
    if study and all(spec.propensity.known is not None for spec in study.data.spec.stages):
        text = "The probabilities of treatment were known, as in a randomised trial."
    else:
        text = (
            "Unless treatment was randomised, these estimates hold only if everything that "
            "affected both the treatment and the outcome was recorded and adjusted for."
        )
    return f"{text} The regime was learned from these patients, and needs confirming in others."


def _collect_findings(context: ReportContext) -> list[Finding]:
    """Return the summary's findings and, given the patients, the notes on the sample as a whole."""
    findings = list(context.summary.findings)
    if context.study:
        others = context.store.get_diagnostics().findings
        findings += [f for f in others if f.severity == "note" and f not in findings]
    return findings


def _build_warnings(context: ReportContext) -> Blocks:
    findings, summary = _collect_findings(context), context.summary
    for finding in sorted(findings, key=lambda finding: finding.severity != "serious"):
        if finding.severity != "note":
            text = context.translate_note(format_finding(finding))
            yield Callout("Serious: " * (finding.severity == "serious") + text, finding.severity)
    if summary.notes and not summary.findings:
        yield Callout(
            "The saved file does not record which of these remarks are routine.", "remark"
        )
        # Format 1 saved only the printed notes, some of which name a method or an option.
        notes = (
            note.removesuffix(SEE_DIAGNOSTICS).replace(" feasible= ", " the feasibility rule ")
            for note in summary.notes
        )
        yield Bullets([context.translate_note(note) for note in notes])


def _build_rules(context: ReportContext) -> Blocks:
    if (evidence := context.summary.evidence) and not (
        evidence.verdict == "benefit" or evidence.is_learned_static
    ):
        yield Paragraph(
            "These rules are the best estimates from the data. They have not been shown to do "
            "better than giving everyone the same treatments."
        )
    has_rule_plots = context.study is not None and not context.store.has_dose
    for number, stage in enumerate(context.summary.stages, 1):
        yield from build_rule_blocks(context, number)
        title = context.get_stage_title(number)
        if isinstance(stage.rule, TreeNode) and stage.rule.get_branches():
            draw = partial(drawing.draw_tree, context, number, stage.rule, show_counts=False)
            yield Plot(f"{title}. The tree.", draw)
        if has_rule_plots and len(context.store.policies[number - 1].rule.columns):
            caption = (
                f"{title}. Colour is the recommendation. Black marks show where the patients lie, "
                "whatever their other variables. Hatching, if any, shows where it is uncertain: "
                f"fewer than {drawing.MIN_STABILITY:.0%} of refits to other samples agree."
            )
            yield Plot(caption, partial(drawing.draw_rule, context, number))


def _has_few_events(context: ReportContext) -> bool:
    """Return whether the risk under observed care, times the cohort's size, is a small count."""
    summary = context.summary
    risks = summary.values.query("regime == @_OBSERVED_CARE")["estimate"]
    counts = (round(min(risk, 1 - risk) * summary.n_patients) for risk in risks)
    return summary.is_proportion and any(map(context.publication.formatter.is_small, counts))


def _build_outcomes(context: ReportContext) -> Blocks:
    summary = context.summary
    if not len(summary.values):
        return
    if _has_few_events(context):
        yield Paragraph(
            f"The means are not shown, because fewer than {context.min_cell_size} patients had "
            "the rarer outcome."
        )
        return
    values = drawing.convert_values(context, summary.values, summary.is_proportion)
    formatter = make_interval_formatter(values["estimate"], values["ci_lower"], values["ci_upper"])
    interval, unit = f"[{100 * summary.level:g}% interval]", summary.is_proportion
    names = [f"{row.regime}{' (*)' * row.low_overlap}" for row in values.itertuples()]
    means, gains = values[["estimate", *INTERVAL_COLUMNS]], values[list(GAIN_COLUMNS)]
    yield Paragraph(
        f"The mean of {context.outcome_label} if every patient were treated by each regime. "
        "A positive gain favours the learned regime."
    )
    yield Table(
        [
            Column("Regime", names),
            build_estimate_column(f"Mean{', %' * unit} {interval}", means, formatter),
            build_estimate_column(f"Gain{', points' * unit} {interval}", gains, formatter),
        ]
    )
    if values["low_overlap"].any():
        yield Callout(f"(*) {LOW_OVERLAP_LEGEND}", "remark")
    yield Callout(LEARNED_REGIME_LEGEND.replace("below", "in this report"), "remark")
    draw = partial(drawing.draw_values, context, summary.values, summary.is_proportion)
    yield Plot("The mean outcome under each regime, with its interval.", draw)
    if summary.evidence and (p_values := summary.evidence.p_values):
        tests = (f"{format_p_value(p)} at stage {stage}" for stage, p in enumerate(p_values, 1))
        yield Paragraph(
            f"The test that the treatment effect is the same for all patients gives "
            f"{format_list(tests)}."
        )


def _build_constraints(context: ReportContext) -> Blocks:
    summary, translate = context.summary, context.labeler.translate_text
    constraints = tuple(replace(c, name=translate(c.name)) for c in summary.constraints)
    yield from map(
        Paragraph,
        format_constraints(replace(summary, constraints=constraints), context.outcome_label),
    )


def _build_survival(context: ReportContext) -> Blocks:
    if (study := context.study) is None or (survival := study.data.spec.survival) is None:
        return
    regimes = {"Learned regime": None, _OBSERVED_CARE: parse_regime(study.data, "observed")}
    curves = estimate_survival_curves(study.cross_fitter, list(regimes.values()))
    label = context.labeler.describe_value(survival.time)
    draw = partial(plot_survival, dict(zip(regimes, curves, strict=True)), time_label=label)
    yield Plot("Survival from the first decision, with pointwise 95% intervals.", draw)
    columns = [
        Column(f"{time:.3g}", [context.publication.formatter.format_about(count)], "number")
        for time, count in context.store.fit_diagnostics.at_risk[["time", "at_risk"]].to_numpy()
    ]
    yield Table([Column(label, ["Patients at risk"]), *columns])


def _build_patients(context: ReportContext) -> Blocks:
    if context.study is None:
        return
    yield context.publication.flow_chart
    table = context.publication.cohort_table
    names, cells, previous = [], [], None
    for (variable, statistic), *row in table.itertuples():
        if statistic != MEAN:
            text = statistic.removesuffix(", n (%)")
            if variable != previous and statistic not in (MEDIAN, "n") and text != "yes":
                names.append(variable)
                cells.append([""] * len(row))
                previous = variable
            names.append(f"    {text}" if variable == previous else variable)
            cells.append(row)
            previous = variable
    yield Heading(f"Baseline characteristics, by {table.columns.name}")
    columns = zip(table.columns, zip(*cells, strict=True), strict=True)
    yield Table([Column("", names), *(Column(name, x, "number") for name, x in columns)])
    legend = "Median [quartiles], or number of patients (%), without weights."
    yield Callout(f"{legend} {table.attrs['legend']}".strip(), "remark")


def _build_methods(context: ReportContext) -> Blocks:
    yield from map(Paragraph, build_methods_paragraphs(context))


def _build_notes(context: ReportContext) -> Blocks:
    if notes := [f for f in _collect_findings(context) if f.severity == "note"]:
        yield Bullets([context.translate_note(format_finding(note)) for note in notes])


SECTIONS = (
    SectionSpec("Conclusion", _build_conclusion),
    SectionSpec("Warnings", _build_warnings),
    SectionSpec("Limits", _build_constraints),
    SectionSpec("The regime", _build_rules),
    SectionSpec("Expected outcomes", _build_outcomes),
    SectionSpec("Survival", _build_survival),
    SectionSpec("Patients", _build_patients, assumes_arms=True),
    SectionSpec("Methods", _build_methods, assumes_arms=True),
    SectionSpec("Routine notes", _build_notes),
    SectionSpec(
        "Appendix: the fitted rules",
        appendix.build_rule_details,
        is_appendix=True,
        assumes_arms=True,
    ),
    SectionSpec(
        "Appendix: checks on the models", appendix.build_checks, is_appendix=True, assumes_arms=True
    ),
)
