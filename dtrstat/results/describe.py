"""Describe one stage's rule so that a reader can apply it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dtrstat.data import StageEncoder
from dtrstat.diagnostics.importance import compute_importance
from dtrstat.diagnostics.support import describe_region, describe_threshold
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.formula.labels import Label
from dtrstat.induction.decision_data import DecisionData
from dtrstat.policy.arm_selection import select_arms
from dtrstat.policy.regions import collect_region_columns
from dtrstat.policy.rule import TreeLeaf, TreeSplit
from dtrstat.report import LinearSummary, NonlinearSummary, StageSummary, TreeNode
from dtrstat.report.stages import ROUNDING_TOLERANCE
from dtrstat.results.definitions import list_definitions
from dtrstat.rules.linear import LinearRule
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_MAX_CHECKED_ROWS = 100_000


def describe_stage(study: FittedStudy, index: int, coefficients: pd.DataFrame) -> StageSummary:
    """Summarise the stage at `index`; `coefficients` is the coefficient table of `study`."""
    encoder, rule = study.data.encoders[index], study.fit.stage_rules[index]
    step_data = study.fit.decision_steps[index]
    step, arms = step_data.raw, study.recommended_arms[index, step_data.rows]
    description: LinearSummary | NonlinearSummary | TreeNode
    if (coef := rule.linear_coefficients) is not None:
        rows = coefficients[coefficients["stage"] == encoder.stage]
        terms = {encoder.column_names[j]: encoder.column_terms[j] for j in step.rule_columns}
        dropped = rows[~rows["selected"]]
        dropped = dropped.assign(term=dropped["term"].map(terms)).drop_duplicates("term")
        digits, report_digits = _count_required_digits(step_data, rule.columns, coef, arms)
        description = LinearSummary(rows[rows["selected"]], dropped, digits, report_digits)
    elif not len(rule.columns):
        # With two arms, the heading already says that the arm must be feasible.
        list_all = step_data.feasible_mask is not None and len(encoder.arms) > 2
        scores = rule.compute_scores(np.empty((1, 0)))[:, 0]
        description = TreeNode(_describe_leaf(encoder, scores, list_all), len(arms))
    elif tree := rule.export_tree(step_data.get_imputed_columns(rule.columns)):
        description = _describe_tree(encoder, step_data, rule.columns, tree)
    else:
        shares = compute_importance(step_data, rule).items()
        importance = pd.DataFrame(shares, columns=["variable", "share"])
        description = NonlinearSummary(rule.display_name, importance)
    columns = [*rule.columns, *collect_region_columns(step_data.unsupported_regions)]
    feasible = encoder.feasibility_texts
    if min_propensity := step_data.spec.min_propensity:
        feasible += (f"those with a propensity of at least {min_propensity}",)
    return StageSummary(
        treatment=encoder.treatment,
        arms=encoder.arms,
        n=len(arms),
        shares=tuple(np.bincount(arms, minlength=len(encoder.arms)) / len(arms)),
        rule=description,
        eligible=encoder.eligibility_text,
        feasible=feasible + _describe_regions(encoder, step_data),
        filled=tabulate_imputed_values(encoder, step_data, columns),
        definitions=list_definitions(encoder.design, columns, step_data.raw.level_tables),
    )


def tabulate_imputed_values(
    encoder: StageEncoder, step_data: DecisionData, columns: Iterable[int]
) -> pd.DataFrame:
    """Return the imputed value of each of the design `columns` that is missing in `step_data`."""
    rows = [
        (encoder.column_names[j], float(f"{step_data.scaling.center[j]:.7g}"))
        for j in dict.fromkeys(columns)
        if np.isnan(step_data.raw.design[:, j]).any()
    ]
    return pd.DataFrame(rows, columns=["variable", "value"])


def _describe_regions(encoder: StageEncoder, step_data: DecisionData) -> tuple[str, ...]:
    """Return a line for each region in which `step_data` does not recommend an arm."""
    regions = step_data.unsupported_regions
    lines = tuple(
        f"not {encoder.arms[region.arm]} if {describe_region(encoder, step_data, region)} "
        "(no support in the data)"
        for region in regions
    )
    excludes_all = len({region.arm for region in regions}) == len(encoder.arms)
    if excludes_all or (regions and (encoder.restrictions or step_data.spec.min_propensity)):
        lines += ("if no supported arm remains, the rule chooses among the unsupported",)
    return lines


def _describe_tree(
    encoder: StageEncoder, step_data: DecisionData, columns: IntArray, node: TreeSplit | TreeLeaf
) -> TreeNode:
    """Return `node`, a tree over the design `columns`, as conditions on the user's columns."""
    if isinstance(node, TreeLeaf):
        label = _describe_leaf(encoder, node.scores, step_data.feasible_mask is not None)
        return TreeNode(label, node.patient_count)
    column = columns[node.feature_index]
    values = step_data.get_imputed_columns(np.array([column]))
    above, below = describe_threshold(encoder, column, values, node.threshold)
    yes, no = (_describe_tree(encoder, step_data, columns, n) for n in (node.below, node.above))
    return TreeNode(yes_if=below, no_if=above, yes=yes, no=no)


def _describe_leaf(encoder: StageEncoder, scores: FloatArray, list_all: bool) -> Label:
    """Return the arm with the best of `scores` and, if `list_all`, the others in order."""
    best, *others = (encoder.arms[i] for i in np.argsort(-np.append(0, scores), kind="stable"))
    return ", else ".join([f"{best} if open", *map(str, others)]) if list_all else best


def _count_required_digits(
    step_data: DecisionData, columns: IntArray, coef: FloatArray, arms: IntArray
) -> tuple[int, int]:
    """Return the fewest significant digits of `coef` that recommend all `arms`, and nearly all."""
    rows = sample_rows(len(arms), _MAX_CHECKED_ROWS, step_data.seed)
    x = step_data.get_imputed_columns(columns, rows)
    feasible_mask = None if step_data.feasible_mask is None else step_data.feasible_mask[:, rows]
    report_digits = 17
    for digits in range(3, 17):
        rounded = np.array([[float(f"{value:.{digits}g}") for value in row] for row in coef])
        scores = LinearRule(columns, rounded).compute_scores(x)
        error_rate = np.mean(select_arms(scores, feasible_mask) != arms[rows])
        if error_rate <= ROUNDING_TOLERANCE:
            report_digits = min(report_digits, digits)
        if not error_rate:
            return digits, report_digits
    return 17, report_digits
