"""Follow-up times and event indicators, and the horizons that they support."""

import numpy as np

from dtrstat.data.survival.spec import SurvivalSpec
from dtrstat.data.table import Table
from dtrstat.formula.evaluation import Evaluator
from dtrstat.formula.labels import Labels, as_labels, format_values, is_missing, normalize_label
from dtrstat.formula.numeric_parsing import as_numbers, is_extreme
from dtrstat.formula.syntax_tree import Node
from dtrstat.formula.tokens import quote_column
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray

_MIN_AT_RISK, _MIN_UNCENSORED_PROBABILITY = 5, 0.02
_MAX_TAIL_SURVIVAL, _MAX_UNRESTRICTED_TAIL_SURVIVAL = 0.02, 0.1
"""The survival probability that may remain where follow-up stops being supported."""


def read_times(node: Node, table: Table, *, allow_missing: bool = False) -> FloatArray:
    """Return the times `node` of `table`: finite, not negative, and NaN if `allow_missing`."""
    times, name = Evaluator(table).evaluate_numbers(node), ", ".join(node.column_names)
    if not allow_missing and (is_empty := np.isnan(times)).any():
        raise DTRError(
            f"the follow-up time {name!r} is missing for {table.describe_rows(is_empty)}. Give "
            "the time of the event or of the last contact."
        )
    if (is_invalid := (times < 0) | is_extreme(times)).any():
        raise DTRError(
            f"the time {name!r} is negative or infinite for {table.describe_rows(is_invalid)}. "
            "Times run from the first decision; correct those values."
        )
    return times


def read_events(node: Node, table: Table, event_code: int | None) -> tuple[BoolArray, int]:
    """Return who had the event `node` of `table`, and the code that means the event.

    Args:
        node: Booleans, 0 and 1, or R's 1 (censored) and 2.
        table: The patients.
        event_code: The training data's, which settles a later table whose codes are all 1.
    """
    values, name = Evaluator(table).evaluate_values(node), ", ".join(node.column_names)
    if (is_empty := is_missing(values)).any():
        raise DTRError(
            f"the event indicator {name!r} is missing for {table.describe_rows(is_empty)}. Give 1 "
            "for the event, and 0 for censoring."
        )
    remedy = f"Say which value is the event, as in Surv(time, {quote_column(name)} == value)."
    if isinstance(values, Labels):
        levels = values.get_observed_levels()
        if any(isinstance(normalize_label(level), str) for level in levels):
            raise DTRError(
                f"the event indicator {name!r} has the values {format_values(levels)}, not 0 and "
                f"1. {remedy}"
            )
    codes = as_numbers(values, name, table)
    distinct = set(np.unique(codes).tolist())
    if distinct <= {1, 2} and (2 in distinct or event_code == 2):
        if event_code == 1:
            raise DTRError(
                f"the event indicator {name!r} has the code 2, but was coded 0 and 1 in the "
                "training data. Recode it so; a competing risk is not supported."
            )
        return codes == 2, 2
    if not distinct <= {0, 1}:
        raise DTRError(
            f"the event indicator {name!r} has the codes "
            f"{format_values(as_labels(codes).get_observed_levels())}, not 0 and 1 (or R's 1 and "
            "2). A further code usually marks a competing risk, and competing risks are not "
            f"supported. For the first event of any cause, write Surv(time, {quote_column(name)} "
            "> 0)."
        )
    return codes == 1, 1


def find_supported_horizon(
    spec: SurvivalSpec, time: FloatArray, has_event: BoolArray, table: Table
) -> float:
    """Return the horizon of `spec`, or raise if censoring leaves survival up to it unknown.

    Follow-up is supported while Kaplan-Meier's probability of being uncensored is at least
    `_MIN_UNCENSORED_PROBABILITY` and, once it is below a half, `_MIN_AT_RISK` patients remain.
    A method that does not use the horizon may have one past the last time, which replaces it.
    """
    if not has_event[time <= spec.horizon].any():
        raise DTRError(
            f"nobody has an event by horizon={spec.horizon:g}, so no regime is better than "
            "another. Check the units of the horizon and the coding of the event."
        )
    if has_event[time < spec.horizon].all():
        return spec.horizon
    times, index = np.unique(np.minimum(time, spec.horizon), return_inverse=True)
    exits, deaths = np.bincount(index), np.bincount(index, has_event)
    at_risk = exits[::-1].cumsum()[::-1]
    survival = np.append(1, np.cumprod(1 - deaths / at_risk)[:-1])  # Just before each time.
    uncensored = at_risk / len(time) / survival
    is_supported = (at_risk >= _MIN_AT_RISK) | (uncensored >= 0.5)
    last = np.flatnonzero(is_supported & (uncensored >= _MIN_UNCENSORED_PROBABILITY))[-1]
    max_tail = _MAX_UNRESTRICTED_TAIL_SURVIVAL if spec.is_unrestricted else _MAX_TAIL_SURVIVAL
    if times[last] == spec.horizon or (times[-1] == spec.horizon and survival[last] <= max_tail):
        return spec.horizon
    if spec.is_unrestricted and spec.is_mean and survival[last] <= max_tail:
        table.notes.add(
            f"The horizon, {spec.horizon:g}, is past all follow-up, so values count survival up "
            "to the last observed time.",
            warn=True,
        )
        return float(times[-1])
    raise DTRError(
        f"horizon={spec.horizon:g} is beyond the supported follow-up: "
        f"{np.count_nonzero(time >= spec.horizon):,} of {len(time):,} patients were followed "
        f"that long, and censoring hides the rest. Use a horizon of at most {times[last]:g}."
    )
