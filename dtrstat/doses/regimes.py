"""The regimes that a user can value when a stage has a dose."""

from dataclasses import dataclass
from functools import partial
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from dtrstat.data import DecisionStep, DTRData
from dtrstat.evaluation.fixed_regimes import encode_cohort_arms
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray
from dtrstat.utils.user_policy import evaluate_user_policy


@dataclass(frozen=True)
class DoseShift:
    """A stage of a regime, for `value_of`: the dose that observed care would give, plus `amount`.

    Args:
        amount: In the dose's units; negative to lower it. The sum is clipped to the dose's range.

    Examples:
        >>> DoseShift(0.5)
        DoseShift(amount=0.5)
    """

    amount: float

    def __post_init__(self) -> None:
        if isinstance(self.amount, bool) or not (
            isinstance(self.amount, Real) and isfinite(self.amount)
        ):
            raise DTRError(f"DoseShift takes a finite number, not {self.amount!r:.60}.")


type StageTreatment = np.ndarray | DoseShift | str
"""A dose or an arm for each patient of the cohort; a shift; or "learned" or "observed"."""


def parse_dose_regime(data: DTRData, regime: Any) -> tuple[StageTreatment, ...]:
    """Read `regime`, as in `DoseResults.value_of`, for the stages of `data`."""
    steps = data.trajectories.decision_steps
    if isinstance(regime, str) and regime == "best_static":
        raise DTRError(
            "'best_static' is not available with doses. Compare fixed doses with value_of, or "
            "with estimate_dose_response."
        )
    if isinstance(regime, str) and regime in ("learned", "observed"):
        return (regime,) * len(steps)
    if len(steps) == 1 and not isinstance(regime, tuple | list):
        regime = (regime,)
    if not isinstance(regime, tuple | list) or len(regime) != len(steps):
        raise DTRError(
            f"Cannot read the regime {regime!r:.80}. Give 'observed', or a tuple with a dose, a "
            f"DoseShift, an arm or a function of the history for each of the {len(steps)} stages."
        )
    return tuple(_parse_stage(data, step, item) for step, item in zip(steps, regime, strict=True))


def _parse_stage(data: DTRData, step: DecisionStep, policy: Any) -> StageTreatment:
    is_keyword = isinstance(policy, str) and policy in ("learned", "observed")
    if is_keyword and policy not in data.encoders[step.stage - 1].arms:
        return policy
    if isinstance(policy, DoseShift):
        if step.dose is None:
            raise DTRError(f"Stage {step.stage} has arms, so DoseShift does not apply to it.")
        return policy if policy.amount else "observed"
    if step.dose is None:
        return encode_cohort_arms(data, step, policy)
    history = partial(data.get_history, step.stage)
    doses = np.asarray(evaluate_user_policy(policy, history, len(step.rows), step.stage))
    dose_range = data.spec.stages[step.stage - 1].dose_range
    assert dose_range is not None
    low, high = dose_range
    if doses.dtype.kind not in "fiu" or not ((doses >= low) & (doses <= high)).all():
        raise DTRError(
            f"Stage {step.stage}: the regime must give every patient a dose from {low:g} to "
            f"{high:g}, the range in doses=."
        )
    cohort_doses: FloatArray = np.zeros(len(step.reward))
    cohort_doses[step.rows] = doses
    return cohort_doses
