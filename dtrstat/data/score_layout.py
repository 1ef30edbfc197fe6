"""Add the score columns of large factors to a step's layout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dtrstat.data.layout import Layout
from dtrstat.data.level_scores import LargeFactor
from dtrstat.formula.design import Design
from dtrstat.formula.labels import Label
from dtrstat.utils.typing import FloatArray, IntArray


class ScoreLabels(NamedTuple):
    """The names of a large factor's scores in the `propensity` model, `hazard` model and `rule`."""

    propensity: Sequence[str]
    hazard: Sequence[str] = ()
    rule: Sequence[str] = ()


DROPOUT_LABELS = ScoreLabels(["log odds of dropout"])
FOLLOW_UP_LABELS = ScoreLabels(["log censoring rate"], ["log event rate"])
DOSE_LABELS = ScoreLabels(["mean dose"], rule=["benefit of a higher dose"])


def build_arm_labels(arms: Sequence[Label]) -> ScoreLabels:
    """Return the labels of a decision among `arms`, the reference first."""
    return ScoreLabels(
        [f"log odds of {arm}" for arm in arms[1:]], rule=[f"benefit of {arm}" for arm in arms[1:]]
    )


def add_score_columns(
    layout: Layout, matrix: FloatArray, labels: ScoreLabels
) -> tuple[Layout, FloatArray]:
    """Return `layout` and its `matrix` with each model's level codes replaced by its scores."""
    variables, specs = list(layout.design.variables), list(layout.design.column_specs)
    code_columns = range(layout.design.ordinary_column_count, len(specs))
    if not code_columns:
        return layout, matrix

    def append_columns(code_column: int, model_columns: IntArray, names: Sequence[str]) -> IntArray:
        names, index = names if code_column in model_columns else (), specs[code_column][0][0]
        known = variables[index].score_labels
        variables[index] = replace(variables[index], score_labels=(*known, *names))
        specs.extend(((index, 1 + len(known) + k),) for k in range(len(names)))
        sources.extend([code_column] * len(names))
        return np.arange(len(specs) - len(names), len(specs))

    sources = list(range(len(specs)))
    factors = tuple(
        LargeFactor(
            column,
            len(variables[specs[column][0][0]].level_labels),
            append_columns(column, layout.propensity_columns, labels.propensity),
            append_columns(column, layout.outcome_columns, labels.hazard),
            append_columns(column, layout.rule_columns, labels.rule),
            column in layout.outcome_columns,
        )
        for column in code_columns
    )

    def substitute_scores(columns: IntArray, scores: list[IntArray]) -> IntArray:
        return np.concatenate([columns[columns < code_columns[0]], *scores])

    rule_scores = [factor.rule_columns for factor in factors]
    layout = Layout(
        Design(tuple(variables), tuple(specs)),
        substitute_scores(layout.rule_columns, rule_scores),
        substitute_scores(layout.formula_columns, rule_scores),
        substitute_scores(layout.propensity_columns, [f.propensity_columns for f in factors]),
        substitute_scores(layout.outcome_columns, [f.hazard_columns for f in factors]),
        factors,
    )
    return layout, matrix.T[sources].T
