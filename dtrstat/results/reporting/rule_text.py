"""Each stage's rule in words, with the conditions under which it applies."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import partial

import numpy as np
import pandas as pd

from dtrstat.report import LinearSummary, NonlinearSummary, TreeNode
from dtrstat.report.document import Column, Heading, Lines, Paragraph, Table
from dtrstat.report.numbers import format_significant
from dtrstat.report.page import Bullets, Callout, PageBlock
from dtrstat.report.phrases import format_list
from dtrstat.report.stage_layout import build_importance_blocks, build_linear_blocks
from dtrstat.report.stages import INTERCEPT, ROUNDING_TOLERANCE, DoseSummary
from dtrstat.results.definitions import define_scores
from dtrstat.results.reporting.context import ReportContext
from dtrstat.results.reporting.labels import is_truth_operation

_MAX_DESCRIBED_TERMS = 6


def build_rule_blocks(context: ReportContext, stage: int) -> Iterator[PageBlock]:
    """Yield the description of the rule of `stage` (from 1) in `context`."""
    summary, encoder = context.summary.stages[stage - 1], context.store.encoders[stage - 1]
    labeler, arms = context.labeler, context.describe_arms(stage)
    yield Heading(context.get_stage_title(stage), _describe_recommendations(context, stage))
    if encoder.eligibility:
        condition = labeler.describe_condition(encoder.eligibility.node)
        yield Paragraph(f"This decision is made only if {condition}.")
    if stage > 1 and context.is_survival:
        yield Paragraph("This decision is made only for patients who reach it without the event.")
    restrictions = [
        f"If {labeler.describe_condition(r.condition.node)}, give only "
        f"{format_list(labeler.describe_arms(encoder.treatment, r.arms), 'or')}."
        for r in encoder.restrictions
    ]
    other_lines = summary.feasible[len(restrictions) :]
    restrictions += [f"Permitted options: {labeler.translate_text(x)}." for x in other_lines]
    if restrictions:
        yield Paragraph("These restrictions override the rule:")
        yield Bullets(restrictions)
    match summary.rule:
        case DoseSummary() as rule:
            yield from _describe_dose_rule(context, stage, rule)
        case LinearSummary() as rule:
            yield from _describe_linear_rule(context, stage, rule)
        case NonlinearSummary(name, importance):
            yield Paragraph(
                f"A {name} rule chooses {format_list(arms, 'or')}. It cannot be worked out by "
                "hand; the table shows how much it relies on each variable."
            )
            variables = importance["variable"].map(labeler.translate_term)
            yield from build_importance_blocks(importance.assign(variable=variables))
        case TreeNode() as root if root.get_branches():
            yield Lines(list(_iter_tree_lines(context.translate_tree(stage, root), 0)))
        case TreeNode() as leaf:
            exception = " for whom it is permitted" * bool(restrictions)
            label = context.translate_tree(stage, leaf).label
            yield Paragraph(f"Give {label} to everyone{exception}.")
    level_lines = _translate_level_scores(context, stage)
    for line in summary.definitions:
        yield Callout(level_lines.get(line) or labeler.translate_text(line), "remark")
    if len(summary.filled):
        digits = max(getattr(summary.rule, "digits", 7), 4)
        values = (
            f"{value if isinstance(value, str) else format_significant(value, digits)} for "
            + labeler.translate_term(name)
            for name, value in summary.filled.itertuples(index=False)
        )
        yield Paragraph(f"If a value is missing, use {format_list(values)}.")


def _translate_level_scores(context: ReportContext, stage: int) -> dict[str, str]:
    """Return the labelled form of each line that defines a level score of `stage`.

    `Labeler.translate_text` would replace a level such as "A1" with the label of the column `A1`.
    """
    design, labeler = context.store.encoders[stage - 1].design, context.labeler
    lines: dict[str, str] = {}
    for table in context.store.policies[stage - 1].level_tables:
        column_name = design.get_source_columns([table.column])[0]
        format_level = partial(labeler.get_level_label, column_name)
        labelled = define_scores(design, table, labeler.translate_term, format_level)
        lines.update(zip(define_scores(design, table), labelled, strict=True))
    return lines


def _describe_recommendations(context: ReportContext, stage: int) -> str:
    """Return what `stage` recommends to the training patients; nothing if they all get one arm."""
    summary = context.summary.stages[stage - 1]
    if isinstance(summary.rule, DoseSummary):
        quartiles = format_list(map(format_significant, summary.rule.quartiles))
        return f"The recommended doses have quartiles {quartiles}"
    format_share = context.publication.formatter.format_share
    counts = [round(share * summary.n) for share in summary.shares]
    recommended = format_list(
        f"{arm} for {format_share(count, summary.n)}"
        for arm, count in zip(context.describe_arms(stage), counts, strict=True)
        if count
    )
    return f"Recommends {recommended} of patients" * (max(summary.shares) < 1)


def _describe_dose_rule(
    context: ReportContext, stage: int, rule: DoseSummary
) -> Iterator[PageBlock]:
    if rule.is_quadratic:
        yield Paragraph(
            "Give the dose d that maximises L \u00d7 d + Q \u00d7 d\u00b2, where L and Q are sums "
            "of coefficients times terms."
        )
    else:
        yield Paragraph("The dose is the sum of coefficients times terms.")
    summary = context.summary
    yield from build_linear_blocks(
        summary.stages[stage - 1], context.translate_linear_rule(rule), summary.level
    )
    yield Paragraph(context.labeler.translate_text(rule.limits))


def _iter_tree_lines(node: TreeNode, depth: int) -> Iterator[tuple[int, str]]:
    for condition, branch in node.get_branches():
        yield (
            depth,
            f"If {condition.replace(' <= ', ' ≤ ')}:"
            + ("" if branch.yes else f" give {branch.label}"),
        )
        yield from _iter_tree_lines(branch, depth + 1)


def _describe_linear_rule(
    context: ReportContext, stage: int, rule: LinearSummary
) -> Iterator[PageBlock]:
    summary, arms = context.summary.stages[stage - 1], context.describe_arms(stage)
    terms = list(dict.fromkeys([INTERCEPT, *rule.coefficients["term"]]))
    points = pd.DataFrame(0.0, terms, range(len(arms)))
    for row in rule.coefficients.itertuples():
        points.loc[row.term, summary.arms.index(row.treatment)] = row.estimate
    points = points[points.any(axis=1) | (points.index == INTERCEPT)]
    if len(points) == 1:
        ranked = [arms[i] for i in np.argsort(-points.iloc[0].to_numpy(), kind="stable")]
        if summary.feasible:
            yield Paragraph(f"Give the first permitted option of {format_list(ranked)}.")
        else:
            yield Paragraph(f"Give {ranked[0]} to everyone.")
        return
    indicators, digits = _find_indicator_terms(context, stage), rule.report_digits or rule.digits
    if len(arms) == 2:
        yield Paragraph(_describe_binary_rule(context, stage, points[1], digits, indicators))
    else:
        yield Paragraph(
            f"Add up each option's points, and give the {'permitted ' * bool(summary.feasible)}"
            f"option with the highest score. The score of {arms[0]} is 0, and a tie goes to the "
            "option named first."
        )
    names = [indicators.get(t) or context.labeler.translate_term(t) for t in points.index[1:]]
    units = ["if so" if term in indicators else "for each unit" for term in points.index[1:]]
    columns = [Column("Item", ["Start with", *names]), Column("Add the points", ["", *units])]
    for index, arm in enumerate(arms[1:], 1):
        cells = [f"{'+' * (x > 0)}{format_significant(x, digits)}" for x in points[index]]
        columns.append(Column(f"Points for {arm}", cells, "number"))
    yield Table(columns)
    if digits < rule.digits:
        remark = (
            "The points are rounded, which changes the recommendation for at most "
            f"{ROUNDING_TOLERANCE:.1%} of these patients: those with nearly tied scores."
        )
        yield Callout(remark, "remark")


def _describe_binary_rule(
    context: ReportContext, stage: int, points: pd.Series, digits: int, indicators: dict[str, str]
) -> str:
    """Return the sentences on a two-arm rule; `points` has the intercept, then the terms."""
    (first, second), translate = context.describe_arms(stage), context.labeler.translate_term
    intercept, slopes = points.iloc[0], points.iloc[1:]
    if len(slopes) == 1 and slopes.index[0] not in indicators:
        slope = slopes.iloc[0]
        # Rounded towards the first arm's side, a value of that precision keeps its arm.
        rounding = Context(digits + 1, ROUND_FLOOR if slope > 0 else ROUND_CEILING)
        threshold = rounding.create_decimal(repr(float(0 - intercept / slope))).normalize()
        return (
            f"Give {second} if {translate(slopes.index[0])} is {'above' if slope > 0 else 'below'} "
            f"{threshold:f}, and otherwise {first}. That is where the score below exceeds 0."
        )
    text = f"Add up the points below. Give {second} if the score is above 0, and otherwise {first}."
    encoder = context.store.encoders[stage - 1]
    columns = [encoder.column_names.index(term) for term in slopes.index]
    # The direction of a term is that of its variable only if no other term reads the variable.
    sources = [
        encoder.get_source_columns([j])
        for j in columns
        if encoder.column_names[j] not in indicators
    ]
    is_additive = all(len(encoder.design.column_specs[j]) == 1 for j in columns)
    if (
        is_additive
        and len({*map(tuple, sources)}) == len(sources)
        and len(columns) <= _MAX_DESCRIBED_TERMS
    ):
        for arm, sign in ((second, 1), (first, -1)):
            clauses = [
                indicators.get(term) or f"{translate(term)} is higher"
                for term in slopes.index[sign * slopes > 0]
            ]
            if clauses:
                text += f" The score moves towards {arm} when {format_list(clauses, 'or')}."
    return text


def _find_indicator_terms(context: ReportContext, stage: int) -> dict[str, str]:
    """Return, for each design column of `stage` that is 0 or 1, the condition that makes it 1."""
    design = context.store.encoders[stage - 1].design
    is_condition = [
        variable.kind == "factor" or is_truth_operation(variable.expression.node)
        for variable in design.variables
    ]
    columns = zip(design.column_names, design.column_specs, strict=True)
    labeler = context.labeler
    conditions = {
        name: labeler.translate_term(name)
        for name, spec in columns
        if all(is_condition[v] for v, _ in spec)
    }
    if context.study:
        matrix = context.study.fit.decision_steps[stage - 1].raw.design
        for j in context.store.policies[stage - 1].rule.columns:
            (index, _), *others = design.column_specs[j]
            node = design.variables[index].expression.node
            if node.op == "column" and not others and np.isin(matrix[:, j], (0, 1)).all():
                level = labeler.get_level_label(node.value, 1)
                condition = (
                    f"{labeler.get_column_label(node.value)} is {'true' if level == '1' else level}"
                )
                conditions.setdefault(design.column_names[j], condition)
    return conditions
