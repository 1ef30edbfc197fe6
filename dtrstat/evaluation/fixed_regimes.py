"""The fixed regimes against which a learned one is compared, as an arm for each patient."""

from functools import partial
from itertools import permutations, product
from math import prod
from typing import Any

import numpy as np

from dtrstat.data import DecisionStep, DTRData
from dtrstat.evaluation.cross_fitting import FixedRegime
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import IntArray
from dtrstat.utils.user_policy import evaluate_user_policy

MAX_STATIC_REGIMES = 16


def parse_regime(data: DTRData, regime: Any) -> FixedRegime:
    """Read `regime`: "observed", or a tuple of one label or function of the history a stage."""
    stage_count = len(data.encoders)
    if isinstance(regime, str) and regime == "observed":
        return (None,) * stage_count
    if hasattr(regime, "predict"):
        raise DTRError("To compare one fit with another, use `dtrstat.compare`.")
    if stage_count == 1 and not isinstance(regime, tuple | list):
        regime = (regime,)
    if not isinstance(regime, tuple | list) or len(regime) != stage_count:
        example = tuple(encoder.arms[0] for encoder in data.encoders)
        raise DTRError(
            f"Cannot read the regime {regime!r:.80}. Give 'observed', or a tuple with a label or a "
            f"function of the history for each of the {stage_count} stages, such as {example}."
        )
    stages = zip(data.trajectories.decision_steps, regime, strict=True)
    return tuple(encode_cohort_arms(data, step, policy) for step, policy in stages)


def encode_cohort_arms(data: DTRData, step: DecisionStep, policy: Any) -> IntArray:
    """Return the arm of `policy`, a label or a function, at `step` for each patient of `data`."""
    encoder, count = data.encoders[step.stage - 1], len(step.rows)
    labels = evaluate_user_policy(policy, partial(data.get_history, step.stage), count, step.stage)
    arms = np.broadcast_to(encoder.encode_arms(labels if np.ndim(labels) else [labels]), count)
    mask = step.feasible_mask
    if mask is not None and (infeasible_count := int((~mask[arms, np.arange(count)]).sum())):
        raise DTRError(
            f"Stage {step.stage}: the regime gives {infeasible_count:,} of {count:,} patients an "
            "arm that `feasible` excludes. Use a function of the history that picks a feasible arm."
        )
    return _expand_to_cohort(step, arms)


def _expand_to_cohort(step: DecisionStep, arms: IntArray | int) -> IntArray:
    cohort_arms = np.zeros(len(step.reward), np.int16)
    cohort_arms[step.rows] = arms
    return cohort_arms


def list_static_regimes(data: DTRData) -> dict[str, FixedRegime]:
    """Return every sequence of arms of `data` by name or, if too many, those that never switch."""
    stages = zip(data.trajectories.decision_steps, data.encoders, strict=True)
    options = [list_static_policies(step, encoder.arms) for step, encoder in stages]
    if prod(map(len, options)) <= MAX_STATIC_REGIMES:
        sequences = {", ".join(names): names for names in product(*options)}
    else:
        shared = [name for name in options[0] if all(name in stage for stage in options)]
        sequences = {name: (name,) * len(options) for name in shared}
    return {
        f"Always {title}": tuple(stage[name] for stage, name in zip(options, names, strict=True))
        for title, names in sequences.items()
    }


def list_static_policies(
    step: DecisionStep, labels: tuple[Any, ...], length: int = 2
) -> dict[str, IntArray]:
    """Return each arm by its label; one that can be infeasible gets `length` - 1 fallbacks."""
    if step.feasible_mask is None:
        return {str(label): _expand_to_cohort(step, arm) for arm, label in enumerate(labels)}
    policies = {}
    for order in permutations(range(step.arm_count), length):
        preference = np.ones((step.arm_count, 1))
        preference[list(order), 0] = np.arange(length + 1, 1, -1)
        arms = (step.feasible_mask * preference).argmax(axis=0)
        if step.feasible_mask[order[0]].any() and np.isin(arms, order).all():
            name = " or else ".join(str(labels[arm]) for arm in order if arm in arms)
            policies[arms.tobytes()] = name, _expand_to_cohort(step, arms)
    return dict(policies.values())
