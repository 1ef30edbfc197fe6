"""Describe a stage's rule in text and tables."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from dtrstat.report.document import Block, Column, Heading, Lines, Paragraph, Table
from dtrstat.report.numbers import format_intervals, format_percent, format_significant
from dtrstat.report.stages import (
    INTERCEPT,
    DoseSummary,
    LinearSummary,
    NonlinearSummary,
    StageSummary,
    TreeNode,
)
from dtrstat.utils.formatting import format_count

_MAX_LISTED_TERMS = 12


def build_stage_blocks(stage_number: int, stage: StageSummary, level: float) -> Iterator[Block]:
    """Yield the section for `stage`, numbered `stage_number`, with intervals at `level`."""
    match stage.rule:
        case DoseSummary() as rule:
            description = f"{stage.treatment} = the sum of coefficients times terms"
            if rule.is_quadratic:
                description = f"{stage.treatment} = the dose d that maximises L * d + Q * d^2"
            body = [*build_linear_blocks(stage, rule, level), Paragraph(rule.limits)]
        case LinearSummary() as rule:
            description, body = (
                _describe_linear_rule(stage, rule),
                list(build_linear_blocks(stage, rule, level)),
            )
        case NonlinearSummary(name, importance):
            description = f"{stage.treatment} = {_format_arms(stage)}, by the {name} rule"
            body = list(build_importance_blocks(importance))
        case TreeNode() as root if root.get_branches():
            description = f"{stage.treatment} = {_format_arms(stage)}, by this tree"
            body = [Lines(list(_iter_tree_lines(root, 0)))]
        case TreeNode(label):
            description = f"{stage.treatment} = {label} for everyone"
            description += " for whom it is feasible" * bool(stage.feasible)
            body = []
    recommended = [pair for pair in zip(stage.arms, stage.shares, strict=True) if pair[1] > 0]
    displayed = recommended[-1:] if len(stage.arms) == 2 else recommended
    shares = ", ".join(f"{format_percent(share)} get {arm}" for arm, share in displayed)
    if isinstance(stage.rule, DoseSummary):
        shares = f"dose quartiles {', '.join(map(format_significant, stage.rule.quartiles))}"
    yield Heading(
        f"Stage {stage_number}: {description}", f"n = {stage.n:,}{shares and '; ' + shares}"
    )
    if stage.eligible:
        yield Paragraph(f"Decided only for: {stage.eligible}")
    yield from (Paragraph(f"Feasible arms: {line}") for line in stage.feasible)
    yield from body
    yield from map(Paragraph, stage.definitions)
    if len(stage.filled):
        imputations = (f"{row.variable} = {row.value}" for row in stage.filled.itertuples())
        yield Paragraph(f"If missing, use: {', '.join(imputations)}")


def _format_arms(stage: StageSummary) -> str:
    return f"{', '.join(map(str, stage.arms[:-1]))} or {stage.arms[-1]}"


def _describe_linear_rule(stage: StageSummary, rule: LinearSummary) -> str:
    name, arms = stage.treatment, stage.arms
    active = rule.coefficients[rule.coefficients["estimate"] != 0]
    if (active["term"] == INTERCEPT).all():
        scores = dict(zip(active["treatment"], active["estimate"], strict=True))
        ranked = [str(arm) for arm in sorted(arms, key=lambda arm: -scores.get(arm, 0))]
        if stage.feasible:
            return f"{name} = the first feasible arm of {', '.join(ranked)}"
        return f"{name} = {ranked[0]} for everyone"
    if len(arms) == 2:
        qualifier = ", where both are feasible" if stage.feasible else ""
        return f"{name} = {arms[1]} if score > 0, else {arms[0]}{qualifier}"
    arm = "feasible arm" if stage.feasible else "arm"
    return f"for {name}, give the {arm} with the highest score (score of {arms[0]} = 0)"


def build_linear_blocks(stage: StageSummary, rule: LinearSummary, level: float) -> Iterator[Block]:
    """Yield the coefficients of `rule` at `stage`, with intervals at `level`."""
    formatter = partial(format_significant, digits=rule.digits)
    titles = {arm: "Term" if len(stage.arms) == 2 else f"Score of {arm}" for arm in stage.arms[1:]}
    if isinstance(rule, DoseSummary):
        names = ["Term of L", "Term of Q"] if rule.is_quadratic else ["Term"]
        titles = dict(zip(rule.coefficients["treatment"].unique(), names, strict=True))
    for arm, title in titles.items():
        rows = rule.coefficients[rule.coefficients["treatment"] == arm]
        frequencies = rows["selection_frequency"].mask(rows["term"] == INTERCEPT)
        intervals = format_intervals(rows["ci_lower"], rows["ci_upper"], format_significant)
        columns = [
            Column("Coef", [formatter(x) for x in rows["estimate"]], "number"),
            Column(f"{100 * level:g}% interval", intervals, "interval"),
            Column("Selected in resamples", [format_percent(x) for x in frequencies], "number"),
        ]
        if len(rows):
            terms = Column(title, [str(term) for term in rows["term"]])
            yield Table([terms, *(column for column in columns if any(column.cells))])
        elif len(stage.arms) > 2:
            yield Paragraph(f"{title}: 0")
    if len(rule.dropped):
        dropped = rule.dropped.sort_values("selection_frequency", ascending=False, kind="stable")
        listed = [
            f"{term} ({format_percent(frequency)})" if format_percent(frequency) else str(term)
            for term, frequency in dropped.head(_MAX_LISTED_TERMS).itertuples(index=False)
        ]
        suffix = f" and {len(dropped) - len(listed):,} more" * (len(dropped) > len(listed))
        yield Paragraph(f"Dropped by l1: {', '.join(listed)}{suffix}")


def build_importance_blocks(importance: pd.DataFrame) -> Iterator[Block]:
    """Yield the table of the largest shares in `importance`."""
    if not (importance["share"] > 0).any():
        yield Paragraph("No variable changes the recommendation.")
        return
    ranked = importance.sort_values("share", ascending=False, kind="stable")
    top, omitted = ranked.iloc[:_MAX_LISTED_TERMS], ranked.iloc[_MAX_LISTED_TERMS:]
    shares = Column("Share of importance", [format_percent(x) for x in top["share"]], "number")
    yield Table([Column("Variable", [str(name) for name in top["variable"]]), shares])
    if len(omitted):
        variables = format_count(len(omitted), "more variable")
        yield Paragraph(f"{variables}: {format_percent(omitted['share'].sum())} in all")


def _iter_tree_lines(node: TreeNode, depth: int) -> Iterator[tuple[int, str]]:
    for condition, branch in node.get_branches():
        if branch.get_branches():
            yield depth, f"if {condition}:"
            yield from _iter_tree_lines(branch, depth + 1)
        else:
            patients = format_count(branch.n, "patient")
            yield depth, f"if {condition}: give {branch.label} ({patients})"
