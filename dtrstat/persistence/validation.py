"""Check that the decoded parts of a saved regime are valid and consistent with each other."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from dtrstat.data import EncodedFeatures, StageEncoder
from dtrstat.formula.bases import BASES
from dtrstat.formula.condition import parse_condition
from dtrstat.formula.design import Design
from dtrstat.formula.labels import Label, find_level_indices
from dtrstat.formula.limits import MAX_ARMS, MAX_DEGREE, MAX_DF, MAX_ORDER, MAX_STAGES
from dtrstat.formula.variable import Variable, find_scaling_nodes
from dtrstat.persistence.saved_results import (
    PATH_COLUMNS,
    STANDARD_DEVIATION_COLUMNS,
    TIDY_COLUMNS,
    SavedResults,
)
from dtrstat.policy.stage_policy import StagePolicy
from dtrstat.utils.validation import validate_resampling

_MAX_SAVED_COLUMNS = 100_000
"""The widest design that a file of format 1 can hold."""


def validate_results(saved: SavedResults) -> None:
    """Raise a ValueError or DTRError that names the first invalid part of `saved`."""
    if not 0 < len(saved.encoders) == len(saved.policies) == len(saved.summary.stages):
        raise ValueError("its parts disagree on the number of stages")
    for stage, (encoder, policy) in enumerate(zip(saved.encoders, saved.policies, strict=True), 1):
        _validate_encoder(encoder)
        if encoder.stage != stage or not _is_compatible(encoder, policy):
            raise ValueError(f"the rule of stage {stage} does not fit that stage")
    columns = [list(table) for table in (saved.tidy, saved.path, saved.standard_deviations)]
    if columns != [TIDY_COLUMNS, PATH_COLUMNS, STANDARD_DEVIATION_COLUMNS]:
        raise ValueError("a table has the wrong columns")
    saved.summary.as_text()
    validate_resampling(saved.definition.n_folds, saved.definition.n_boot, saved.definition.seed)


def _require_valid(is_valid: bool, key: str) -> None:
    if not is_valid:
        raise ValueError(f"its entry {key!r} is invalid")


def _validate_labels(labels: Sequence[Label], key: str) -> None:
    is_finite = all(isinstance(label, str) or abs(label) < 1.7e308 for label in labels)
    _require_valid(is_finite and len(set(labels)) == len(labels), key)


def _validate_encoder(encoder: StageEncoder) -> None:
    _require_valid(encoder.stage <= MAX_STAGES and 2 <= len(encoder.arms) <= MAX_ARMS, "arms")
    _validate_labels(encoder.arms, "arms")
    conditions = [*encoder.earlier_eligibility.values(), *encoder.censoring_conditions]
    for restriction in encoder.restrictions:
        _validate_labels(restriction.arms, "feasible")
        _require_valid(-2 not in find_level_indices(restriction.arms, encoder.arms), "feasible")
        conditions.append(restriction.condition)
    for condition in filter(None, [encoder.eligibility, *conditions]):
        parse_condition(condition.text)
    _validate_design(encoder.design)


def _validate_design(design: Design) -> None:
    for variable in design.variables:
        _validate_variable(variable)
    _require_valid(len(design.column_specs) <= _MAX_SAVED_COLUMNS, "columns")
    parts = {(i, j) for i, v in enumerate(design.variables) for j in range(len(v.part_names))}
    for spec in design.column_specs:
        _require_valid(1 <= len(spec) <= MAX_ORDER and parts.issuperset(spec), "columns")


def _validate_variable(variable: Variable) -> None:
    node, state, scalings = variable.expression.node, variable.state, variable.scalings
    kinds = (
        ["basis"]
        if node.op in BASES
        else ["factor", "large_factor"] + ["number"] * (node.op != "C")
    )
    _require_valid(variable.kind in kinds, "kind")
    _validate_labels(variable.levels, "levels")
    _require_valid(len(scalings) == len(find_scaling_nodes(node)), "scalings")
    _require_valid(all(abs(mean) < np.inf > sd > 0 for mean, sd in scalings), "scalings")
    _require_valid(bool(np.isfinite(state).all()), "state")
    if state and node.op == "poly":
        _require_valid(len(state) in range(3, 2 * MAX_DEGREE + 2, 2), "state")
        _require_valid(min(state[len(state) // 2 :]) > 0, "state")
    elif state:
        is_increasing = all(left < right for left, right in pairwise(state))
        _require_valid(2 <= len(state) <= MAX_DF + 2 and is_increasing, "state")


def _has_level_tables(design: Design, policy: StagePolicy) -> bool:
    """Return whether `policy` has a table of finite scores for exactly its score columns."""
    expected_shapes = {
        column: (len(variable.level_labels),)
        for column in policy.required_columns.tolist()
        if (variable := design.get_first_variable(column)).is_large_factor
        if design.column_specs[column][0][1] > 0
    }
    tables = policy.level_tables
    is_finite = all(np.isfinite(table.scores).all() for table in tables)
    return is_finite and expected_shapes == {table.column: table.scores.shape for table in tables}


def _is_compatible(encoder: StageEncoder, policy: StagePolicy) -> bool:
    """Return whether `policy` gives a finite score for every arm when all columns are missing."""
    columns, rule_columns = policy.required_columns, policy.rule.columns
    if columns.ndim != 1 or not np.isin(columns, np.arange(len(encoder.column_names))).all():
        return False
    if any(region.arm >= len(encoder.arms) for region in policy.unsupported_regions):
        return False
    if not _has_level_tables(encoder.design, policy):
        return False
    missing_row = np.full((1, len(columns)), np.nan)
    policy.predict_arms(EncodedFeatures(pd.RangeIndex(1), np.arange(1), missing_row, None))
    scores = policy.compute_scores(missing_row[:, : len(rule_columns)])
    return (
        policy.imputation_values.shape == rule_columns.shape
        and scores.shape == (len(encoder.arms) - 1, 1)
        and bool(np.isfinite(scores).all())
    )
