"""The number of patients for a two-stage sequentially randomised trial."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri

from dtrstat.utils.errors import DTRError

_DESIGNS = ("nonresponders", "responders", "all", "nonresponders_one_arm")
_COMPARISONS = ("regimes", "first_stage", "second_stage")


def compute_sample_size(
    effect_size: float | None = None,
    *,
    risks: tuple[float, float] | None = None,
    response_rate: float | tuple[float, float] | None = None,
    design: str = "nonresponders",
    comparison: str = "regimes",
    power: float = 0.8,
    alpha: float = 0.05,
    response_r_squared: float = 0.0,
    baseline_r_squared: float = 0.0,
    dropout_rate: float = 0.0,
) -> int:
    """The patients to enrol in a two-stage SMART whose randomisations are all 1:1.

    It assumes that the outcome's residual variance is the same in responders and non-responders.
    For other designs, and for the global test, use `simulate_power`.

    Args:
        effect_size: The difference in means divided by the outcome's standard deviation.
        risks: For a binary outcome, instead: the two probabilities of the event.
        response_rate: The probability of response, or one for each first treatment.
        design: Who is randomised again: "nonresponders", "responders", "all", or
            "nonresponders_one_arm" (to the first of the two first treatments only).
        comparison: "regimes", two embedded regimes with different first treatments;
            "first_stage", the first treatments; or "second_stage", the second treatments among
            those randomised again, pooled.
        power: The probability of rejecting equality.
        alpha: The level of the two-sided test.
        response_r_squared: For "regimes", the share of the outcome's variance that response
            explains beyond the baseline covariates. The default gives the largest size.
        baseline_r_squared: The share that the analysis's baseline covariates explain.
        dropout_rate: The share of patients who are lost, completely at random.

    Returns:
        The total number of patients.

    Examples:
        >>> compute_sample_size(0.5, response_rate=0.4)
        208
    """
    _validate_choice("design", design, _DESIGNS)
    _validate_choice("comparison", comparison, _COMPARISONS)
    power, alpha = _validate_probability("power", power), _validate_probability("alpha", alpha)
    if power <= alpha:
        raise DTRError(f"`power` must exceed `alpha`, {alpha:g}; got {power:g}.")
    response_share = _validate_probability("response_r_squared", response_r_squared, True)
    baseline_share = _validate_probability("baseline_r_squared", baseline_r_squared, True)
    retention = 1 - _validate_probability("dropout_rate", dropout_rate, True)
    if (residual_share := 1 - baseline_share - response_share) <= 0:
        raise DTRError("`baseline_r_squared` and `response_r_squared` must add up to less than 1.")
    if response_share and comparison != "regimes":
        raise DTRError("`response_r_squared` applies only to comparison='regimes'.")
    difference, variances = _parse_effect(effect_size, risks)
    # Each group's variance inflation, relative to an arm of a two-arm trial.
    design_effects = [1.0, 1.0]
    if comparison != "first_stage":
        shares = _compute_rerandomized_shares(design, response_rate)
        design_effects = [1 + s if comparison == "regimes" else 2 / sum(shares) for s in shares]
    variance = sum(
        2 * group_variance * (response_share + residual_share * design_effect)
        for group_variance, design_effect in zip(variances, design_effects, strict=True)
    )
    critical = -ndtri(alpha / 2)
    size = variance * (critical + ndtri(power)) ** 2 / difference**2
    # Guenther's correction for a t test, and as much again for the randomness of the cell sizes.
    size += sum(design_effects) / 2 * critical**2
    return math.ceil(size / retention)


def _compute_rerandomized_shares(design: str, response_rate: Any) -> tuple[float, float]:
    """Return the share of each first treatment's patients who are randomised again."""
    if response_rate is None:
        if design == "all":
            return 1.0, 1.0
        raise DTRError(f"design={design!r} needs `response_rate`, the probability of response.")
    rates = [response_rate] * 2 if np.ndim(response_rate) == 0 else response_rate
    first, second = _validate_pair("response_rate", rates, design != "responders")
    return {
        "nonresponders": (1 - first, 1 - second),
        "responders": (first, second),
        "all": (1.0, 1.0),
        "nonresponders_one_arm": (1 - first, 0.0),
    }[design]


def _parse_effect(effect_size: Any, risks: Any) -> tuple[float, list[float]]:
    """Return the difference in means, and the outcome's variance in each group."""
    if (effect_size is None) == (risks is None):
        raise DTRError("Give `effect_size` or, for a binary outcome, `risks`; not both.")
    if risks is None:
        if not (_is_number(effect_size) and 1e-6 < abs(effect_size) < 1e6):
            raise DTRError(f"`effect_size` must be a non-zero number; got {effect_size!r}.")
        return float(effect_size), [1.0, 1.0]
    first, second = _validate_pair("risks", risks, False)
    if math.isclose(first, second):
        raise DTRError(f"`risks` must differ; got {risks!r}.")
    return first - second, [risk * (1 - risk) for risk in (first, second)]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _validate_probability(name: str, value: Any, allow_zero: bool = False) -> float:
    if not (_is_number(value) and (0 < value < 1 or (allow_zero and value == 0))):
        raise DTRError(f"`{name}` must lie between 0 and 1; got {value!r}.")
    return float(value)


def _validate_pair(name: str, values: Any, allow_zero: bool) -> list[float]:
    if np.shape(values) != (2,):
        raise DTRError(f"`{name}` must hold two probabilities; got {values!r:.80}.")
    return [_validate_probability(name, value, allow_zero) for value in values]


def _validate_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DTRError(f"`{name}` must be one of {list(choices)}; got {value!r}.")
