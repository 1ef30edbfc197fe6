"""Describe the regions in which an arm has no support."""

from collections.abc import Iterator

import numpy as np

from dtrstat.data import StageEncoder
from dtrstat.induction.decision_data import DecisionData
from dtrstat.policy.regions import LevelCondition, ThresholdCondition, UnsupportedRegion
from dtrstat.report import Finding
from dtrstat.report.phrases import format_list
from dtrstat.utils.formatting import (
    format_count,
    format_number,
    format_weighted_sum,
    quote_list_item,
)
from dtrstat.utils.typing import FloatArray, IntArray

_MAX_NAMED_LEVELS = 5


def describe_threshold(
    encoder: StageEncoder, column: int, values: FloatArray, threshold: float, below: str = "<="
) -> tuple[str, str]:
    """Return the conditions that the design `column` is above `threshold`, and `below` it.

    Args:
        values: The column's training values; two-valued columns are described by their levels.
    """
    name, distinct_values = encoder.column_names[column], np.unique(values).tolist()
    (variable_index, part), *interactions = encoder.design.column_specs[column]
    variable = encoder.design.variables[variable_index]
    if distinct_values == [0, 1] and not interactions and variable.kind == "factor":
        term, level = encoder.column_terms[column], variable.part_labels[part]
        return f"{term} is {level}", f"{term} is not {level}"
    if distinct_values in ([0, 1], [-1, 1]):
        return f"{name} = 1", f"{name} = {distinct_values[0]:.0f}"
    return f"{name} > {format_number(threshold)}", f"{name} {below} {format_number(threshold)}"


def describe_region(
    encoder: StageEncoder,
    step: DecisionData,
    region: UnsupportedRegion,
    max_level_count: int | None = None,
) -> str:
    """Return the conditions of `region` at `step`, in the column names of `encoder`.

    A condition names at most `max_level_count` levels of a large factor; by default, all.
    """
    return " and ".join(
        _describe_levels(encoder, condition, max_level_count)
        if isinstance(condition, LevelCondition)
        else _describe_condition(encoder, step, condition)
        for condition in region.conditions
    )


def _describe_levels(
    encoder: StageEncoder, condition: LevelCondition, max_count: int | None
) -> str:
    variable = encoder.design.get_first_variable(condition.feature.columns[0])
    names = [quote_list_item(str(variable.level_labels[code])) for code in condition.codes]
    return f"{variable.display_name} is {format_list(names, 'or', max_count or len(names))}"


def _describe_condition(
    encoder: StageEncoder, step: DecisionData, condition: ThresholdCondition
) -> str:
    feature, threshold = condition.feature, condition.threshold
    values = feature.compute_values(step.raw.design[:, feature.columns])
    if len(feature.columns) == 1:
        above, below = describe_threshold(encoder, feature.columns[0], values, threshold, "<")
        return above if condition.is_above else below
    is_sum = (feature.coefficients == 1).all() and np.isin(values, [0, 1]).all()
    if is_sum and (levels := _describe_reference_level(encoder, feature.columns)):
        return levels[0] if condition.is_above else levels[1]
    names = [encoder.column_names[j] for j in feature.columns]
    total = format_weighted_sum(feature.coefficients.tolist(), names)
    return f"{total} {'>' if condition.is_above else '<'} {format_number(threshold)}"


def _describe_reference_level(encoder: StageEncoder, columns: IntArray) -> tuple[str, str] | None:
    """Return the conditions that one of `columns` is 1 and that none is, if they code a factor."""
    specs = [encoder.design.column_specs[j] for j in columns]
    variable = encoder.design.variables[specs[0][0][0]]
    if variable.kind != "factor" or any(len(spec) > 1 for spec in specs):
        return None
    coded = {spec[0][1] for spec in specs}
    levels = " or ".join(str(x) for k, x in enumerate(variable.part_labels) if k not in coded)
    return f"{variable.display_name} is not {levels}", f"{variable.display_name} is {levels}"


def check_support(encoder: StageEncoder, step: DecisionData) -> Iterator[Finding]:
    """Report, for each arm of `step`, the regions in which it has no support."""
    for arm, label in enumerate(encoder.arms):
        if not (detected := [d for d in step.detected_regions if d.region.arm == arm]):
            continue
        members = np.any([d.members for d in detected], axis=0)
        received = np.count_nonzero(members & (step.arm == arm))
        conditions = describe_region(encoder, step, detected[0].region, _MAX_NAMED_LEVELS)
        if len(detected) > 1:
            conditions += f" or in {format_count(len(detected) - 1, 'other region')}"
        effect = "it is not recommended to them"
        if not step.unsupported_regions:
            effect = "recommending it to them has no support"
        yield Finding(
            step.stage,
            "warning",
            f"{f'Only {received}' if received else 'None'} of the {members.sum():,} patients with "
            f"{conditions} received {label!r}, so {effect}.",
            "If a contraindication explains this, state its exact condition with feasible=.",
        )
