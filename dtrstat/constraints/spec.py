"""The constraints that users give, and their resolution against a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from dtrstat.data import DTRData
from dtrstat.data.extra_columns import read_second_outcome
from dtrstat.data.messages import prefix_errors
from dtrstat.formula.labels import Label, find_level_indices
from dtrstat.formula.limits import MAX_STAGES
from dtrstat.utils.errors import DTRError
from dtrstat.utils.validation import validate_integer

_MAX_CONSTRAINTS = 20


@dataclass(frozen=True)
class Budget:
    """An upper limit on the share of a stage's patients who are recommended an arm.

    Args:
        stage: From 1. Its patients are those who face its decision when the regime is followed.
        arm: A label of that stage's treatment.
        max_share: From 0 to 1.

    Examples:
        >>> data, budget = datasets.setting(3).sample(500), Budget(stage=1, arm=1, max_share=0.2)
        >>> fit = fit_dtr("Y1 ~ X3 + A1", data=data, constraints=[budget])
        >>> float((fit.predict(data) == 1).mean())
        0.2
    """

    stage: int
    arm: Label
    max_share: float

    def __post_init__(self) -> None:
        validate_integer("stage", self.stage, 1, MAX_STAGES)
        if not isinstance(self.arm, str | Real | np.bool_):
            raise DTRError(f"`arm` must be one treatment label; got {self.arm!r:.80}.")
        if not (_is_finite_number(self.max_share) and 0 <= self.max_share <= 1):
            raise DTRError(
                f"`max_share` must be a number from 0 to 1, such as 0.3; got {self.max_share!r}."
            )


@dataclass(frozen=True)
class MeanLimit:
    """An upper limit on the mean of another outcome when the regime is followed.

    Args:
        outcome: A column of the data, or a condition such as "creatinine > 2". It must be
            recorded for everyone who was not lost to follow-up.
        max_mean: In the units of `outcome`; a risk if `outcome` is 0 or 1.
    """

    outcome: str
    max_mean: float

    def __post_init__(self) -> None:
        if not isinstance(self.outcome, str):
            raise DTRError(
                f"`outcome` must be a column name or a condition; got {self.outcome!r:.80}."
            )
        if not _is_finite_number(self.max_mean):
            raise DTRError(f"`max_mean` must be a finite number; got {self.max_mean!r}.")


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)


@dataclass(frozen=True)
class ShareConstraint:
    """A `Budget` on the arm index `arm`, with a `name` for the share that it limits."""

    name: str
    limit: float
    stage: int
    arm: int


@dataclass(frozen=True)
class MeanConstraint:
    """A `MeanLimit` on row `outcome_index` of `Trajectories.limited_outcomes`."""

    name: str
    limit: float
    outcome_index: int


type Constraint = ShareConstraint | MeanConstraint


def resolve_constraints(data: DTRData, constraints: Any) -> tuple[DTRData, tuple[Constraint, ...]]:
    """Check the option `constraints`, and return `data` with the outcomes that they limit."""
    if constraints is None:
        return data, ()
    items = [constraints] if isinstance(constraints, Budget | MeanLimit) else constraints
    if not isinstance(items, list | tuple) or not all(
        isinstance(item, Budget | MeanLimit) for item in items
    ):
        raise DTRError(
            "`constraints` must be a list of `Budget` and `MeanLimit` objects; "
            f"got {constraints!r:.80}."
        )
    if len(items) > _MAX_CONSTRAINTS:
        raise DTRError(f"`constraints` may have {_MAX_CONSTRAINTS} entries; got {len(items)}.")
    resolved: list[Constraint] = []
    outcomes = []
    for item in items:
        if isinstance(item, Budget):
            resolved.append(resolve_budget(data, item))
            continue
        with prefix_errors("`MeanLimit`"):
            outcomes.append(read_second_outcome(data, item.outcome).steps[-1].reward)
        name = f"mean of {item.outcome}"
        resolved.append(MeanConstraint(name, float(item.max_mean), len(outcomes) - 1))
    _check_consistency(data, resolved)
    if outcomes:
        trajectories = replace(data.trajectories, limited_outcomes=np.array(outcomes))
        data = replace(data, trajectories=trajectories)
    return data, tuple(resolved)


def resolve_budget(data: DTRData, budget: Budget) -> ShareConstraint:
    """Return `budget` with the index of its arm in `data`."""
    stage = validate_integer("stage", budget.stage, 1, len(data.encoders))
    encoder = data.encoders[stage - 1]
    [arm] = find_level_indices([budget.arm], encoder.arms)
    if arm < 0:
        raise DTRError(
            f"Stage {stage} has no arm {budget.arm!r}. `arm` must be one of {list(encoder.arms)}."
        )
    if stage > 1 and data.spec.survival is not None:
        raise DTRError(f"With a Surv() outcome, a budget must have `stage` 1; got {stage}.")
    name = f"share given {encoder.treatment} = {encoder.arms[arm]} at stage {stage}"
    return ShareConstraint(name, float(budget.max_share), stage, arm)


def _check_consistency(data: DTRData, constraints: Sequence[Constraint]) -> None:
    """Refuse repeated `constraints`, and budgets that leave patients of `data` without an arm."""
    names = [constraint.name for constraint in constraints]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DTRError(f"`constraints` limits the {repeated[0]} twice. Keep the lower limit.")
    budgets = [c for c in constraints if isinstance(c, ShareConstraint)]
    for encoder in data.encoders:
        shares = [budget.limit for budget in budgets if budget.stage == encoder.stage]
        if len(shares) == len(encoder.arms) and sum(shares) < 1 - 1e-9:
            raise DTRError(
                f"Stage {encoder.stage}: every arm has a budget, so their `max_share` must sum to "
                f"at least 1; got {sum(shares):g}."
            )
