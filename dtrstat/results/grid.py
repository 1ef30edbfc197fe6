"""A stage's recommendations over a grid of two variables, with the others fixed.

Plots get shared, so no axis limit, axis level or fixed value is taken from a single patient.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_any_real_numeric_dtype
lazy from scipy.ndimage import zoom

from dtrstat.data import StageEncoder
from dtrstat.diagnostics.importance import compute_importance
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evidence.stability import estimate_stability
from dtrstat.formula.labels import format_values
from dtrstat.policy.stage_policy import StagePolicy
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray, IntArray

_POINT_COUNT, _STABILITY_POINT_COUNT = 200, 60
_MAX_AXIS_LEVELS = 12


@dataclass(frozen=True)
class GridAxis:
    """One variable of the grid.

    Attributes:
        name: Its column; empty if the axis has no variable.
        ticks: Its points or levels, as they are drawn.
        values: The column's value at each of them.
        positions: Each patient's value or index of a level; NaN if it has none on this axis.
    """

    name: str
    ticks: pd.Index
    values: pd.Index
    positions: FloatArray


@dataclass(frozen=True)
class RuleGrid:
    """Recommended arms on a grid.

    Attributes:
        arms: Arm indices, shape (len(y.ticks), len(x.ticks)).
        fixed_values: The value of every other variable of the stage.
        fixed_texts: The printed values of those that affect the recommendation, or were given.
    """

    arms: IntArray
    x: GridAxis
    y: GridAxis
    fixed_values: dict[str, Any]
    fixed_texts: dict[str, str]


def build_rule_grid(
    study: FittedStudy,
    stage_index: int,
    policy: StagePolicy,
    axis_names: tuple[str | None, str | None],
    fixed_values: Mapping[str, Any] | None,
    min_cell_size: int,
) -> RuleGrid:
    """Apply a stage's policy to a grid of patients.

    Args:
        study, stage_index, policy: The fit, the stage's index from 0, and its policy.
        axis_names: The x and y variables; None selects the rule's most important remaining one.
        fixed_values: Values of other variables, in place of their typical values.
        min_cell_size: The fewest patients who must share a level for it to be named.
    """
    encoder, step_data = study.data.encoders[stage_index], study.fit.decision_steps[stage_index]
    history = study.data.get_history(stage_index + 1).rename(columns=str)
    importance = compute_importance(step_data, policy.rule)
    ranked = sorted(policy.rule.columns, key=lambda j: -importance.get(encoder.column_terms[j], 0))
    used = encoder.design.get_source_columns(ranked)
    used += [name for r in encoder.restrictions for name in r.condition.column_names]
    required = [*used, *encoder.get_source_columns(policy.required_columns)]
    rule_variables = encoder.get_source_columns(step_data.raw.rule_columns)
    available = list(dict.fromkeys([*required, *rule_variables]))
    fixed_values = {} if fixed_values is None else fixed_values
    if not isinstance(fixed_values, Mapping):
        raise DTRError("`at` must be a dict from variables to the values at which to fix them.")
    requested = [name for name in (*axis_names, *fixed_values) if name is not None]
    for name in requested:
        if name not in available or requested.count(name) > 1:
            raise DTRError(
                f"Stage {encoder.stage}: `x`, `y` and `at` take different variables of the rule, "
                f"not {name!r}. Choose among {format_values(available, 20)}."
            )
    indicator_names = _find_indicator_only_variables(encoder, policy) - {*requested}

    def build_axis(name: str) -> GridAxis:
        if not name:
            return GridAxis("", pd.Index([""]), pd.Index([""]), np.zeros(len(history)))
        if name in indicator_names:
            return _build_missingness_axis(encoder, history[name], min_cell_size)
        return _build_axis(encoder, history[name], min_cell_size)

    candidates = (build_axis(name) for name in dict.fromkeys(used) if name not in requested)
    defaults = (axis for axis in candidates if len(axis.ticks))
    x, y = (build_axis(name) if name else next(defaults, build_axis("")) for name in axis_names)
    for axis in (x, y):
        if axis.ticks.empty:
            raise DTRError(
                f"{axis.name!r} has no value that {min_cell_size} patients share. "
                "Plot another variable."
            )
    others = (name for name in available if name not in (x.name, y.name))
    fixed = {name: _find_typical(encoder, history[name], min_cell_size) for name in others}
    fixed |= {name: (value, _format_value(value)) for name, value in fixed_values.items()}
    values = {name: value for name, (value, _) in fixed.items()}
    patients = _build_patients(values, (y.name, y.values), (x.name, x.values))
    features = replace(encoder, eligibility=None).encode_patients(patients, policy.required_columns)
    arms = policy.predict_arms(features).reshape(len(y.ticks), len(x.ticks))
    texts = {name: text for name, (_, text) in fixed.items() if name in (*required, *fixed_values)}
    return RuleGrid(arms, x, y, values, texts)


def estimate_grid_stability(study: FittedStudy, stage: int, grid: RuleGrid) -> FloatArray:
    """Return the stability of `grid.arms` at `stage` (from 1), interpolated from a coarser grid."""
    y, x = (
        pd.Index(np.linspace(axis.values[0], axis.values[-1], _STABILITY_POINT_COUNT))
        if len(axis.values) == _POINT_COUNT
        else axis.values
        for axis in (grid.y, grid.x)
    )
    patients = _build_patients(grid.fixed_values, (grid.y.name, y), (grid.x.name, x))
    stability = estimate_stability(study, stage, patients, check_eligibility=False).to_numpy()
    factors = np.divide(grid.arms.shape, (len(y), len(x)))
    return zoom(stability.reshape(len(y), len(x)), factors, order=1, mode="nearest")


def _build_patients(
    fixed_values: dict[str, Any], y: tuple[str, pd.Index], x: tuple[str, pd.Index]
) -> pd.DataFrame:
    """Return a patient with `fixed_values` for each pair of values of the named `y` and `x`."""
    (y_name, y_values), (x_name, x_values) = y, x
    patients = pd.DataFrame(fixed_values, range(len(x_values) * len(y_values)))
    patients[x_name] = np.tile(x_values, len(y_values))
    patients[y_name] = np.repeat(y_values, len(x_values))
    return patients


def _find_indicator_only_variables(encoder: StageEncoder, policy: StagePolicy) -> set[str]:
    """Return the variables of which `policy` reads only whether they are missing."""
    specs = (encoder.design.column_specs[j] for j in policy.required_columns)
    nodes = [encoder.design.variables[v].expression.node for spec in specs for v, _ in spec]
    nodes += [restriction.condition.node for restriction in encoder.restrictions]
    read_names = {name for node in nodes if node.op != "isna" for name in node.column_names}
    return {name for node in nodes for name in node.column_names} - read_names


def _build_missingness_axis(
    encoder: StageEncoder, values: pd.Series, min_cell_size: int
) -> GridAxis:
    typical, _ = _find_typical(encoder, values, min_cell_size)
    ticks, positions = pd.Index(["recorded", "missing"]), values.isna().to_numpy(float)
    return GridAxis(str(values.name), ticks, pd.Index([typical, np.nan]), positions)


def _is_continuous(encoder: StageEncoder, values: pd.Series) -> bool:
    """Return whether `values` are more than two numbers that no term reads as a factor."""
    nodes = (v.expression.node for v in encoder.design.variables if v.levels or v.rare_digests)
    arguments = (node.args[0] if node.op == "C" else node for node in nodes)
    is_factor = any(node.op == "column" and node.value == values.name for node in arguments)
    return is_any_real_numeric_dtype(values) and values.nunique() > 2 and not is_factor


def _build_axis(encoder: StageEncoder, values: pd.Series, min_cell_size: int) -> GridAxis:
    """Return an axis of the central 98% of continuous `values`, or of their frequent levels."""
    if not _is_continuous(encoder, values):
        counts = values.value_counts()
        common = counts[counts >= min_cell_size].index[:_MAX_AXIS_LEVELS]
        levels = pd.CategoricalIndex(common).sort_values()
        indices = pd.Index(list(levels), object).get_indexer(pd.Index(values, object))
        return GridAxis(str(values.name), levels, levels, np.where(indices < 0, np.nan, indices))
    numbers = values.dropna().to_numpy(float)
    tail = min(max(0.01, 2 / (len(numbers) - 1)), 0.25)
    low, high = np.quantile(numbers, [tail, 1 - tail])
    if low == high:
        deviations = numbers[numbers != low] - low
        low, high = sorted([low, low + (deviations.mean() or deviations.std())])
    # Rounding inwards keeps the limits inside the domain of terms such as log(x).
    unit = 10.0 ** math.floor(math.log10((high - low) / 10))
    low, high = math.ceil(low / unit) * unit, math.floor(high / unit) * unit
    points = pd.Index(np.linspace(low, high, _POINT_COUNT))
    return GridAxis(str(values.name), points, points, values.to_numpy(float, na_value=np.nan))


def _find_typical(encoder: StageEncoder, values: pd.Series, min_cell_size: int) -> tuple[Any, str]:
    """Return the rounded median or the modal level of `values`, and its text for a title."""
    if values.isna().all():
        return np.nan, "missing"
    if not _is_continuous(encoder, values):
        level = values.mode().iloc[0]
        return level, _format_value(level) if (values == level).sum() >= min_cell_size else "(rare)"
    lower, median, upper = np.quantile(values.dropna().to_numpy(float), [0.25, 0.5, 0.75])
    if (values == median).sum() < 2 and (scale := min(upper - lower, abs(median))):
        median = round(float(median), 1 - math.floor(math.log10(scale)))
    return median, _format_value(median)


def _format_value(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
