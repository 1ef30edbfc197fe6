"""Dynamic weighted survival modelling (Simoneau et al., 2020), as R's DTRreg computes it."""

from dataclasses import dataclass

import numpy as np

from dtrstat.data.trajectories import UNCENSORED
from dtrstat.induction.backward_induction import run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.follow_up_data import FollowUpData
from dtrstat.methods.base import Method, MethodFit, TrainingData
from dtrstat.methods.blip_model import BlipModel
from dtrstat.methods.dwols import DWOLS
from dtrstat.methods.regression import compute_resample_fraction
from dtrstat.nuisance.base import select_columns
from dtrstat.nuisance.logistic import fit_logistic
from dtrstat.rules.base import RuleLearner, StageFit
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_WEIGHTINGS = ("overlap", "ipw", "cipw", "none")
_CAP_QUANTILE = 0.99


@dataclass(frozen=True)
class DWSurv(Method):
    """Weighted least squares of log survival time; `method="dwsurv"`.

    Coefficients are log ratios of the remaining survival time. The rules use whole survival
    times, whatever `horizon` is. Each event is weighted by a logistic regression of the event
    indicator on the terms of `censoring_model`. That ignores time, so it is biased when long
    survivors are censored more often. Values are estimated as for any other method.

    Args:
        weight: As for `DWOLS`; or "cipw", which is "ipw" capped at its 0.99 quantile.

    Examples:
        >>> DWSurv(weight="ipw").label
        'DWSurv (weight: ipw)'
    """

    weight: str = "overlap"
    name = "dwsurv"
    estimates_effects = True

    def __post_init__(self) -> None:
        if not isinstance(self.weight, str) or self.weight not in _WEIGHTINGS:
            raise DTRError(f"Unknown DWSurv weight {self.weight!r}. Use one of {[*_WEIGHTINGS]}.")

    @property
    def label(self) -> str:
        return "DWSurv" if self.weight == "overlap" else f"DWSurv (weight: {self.weight})"

    def supports_rule(self, learner: RuleLearner) -> bool:
        return learner.is_linear

    def fit(self, data: TrainingData) -> MethodFit:
        follow_ups = [step for step in data.steps if isinstance(step, FollowUpData)]
        time, has_event = follow_ups[0].raw.time, follow_ups[0].raw.has_event.copy()
        for step in data.steps:
            if not isinstance(step, DecisionData | FollowUpData):
                has_event[step.rows] &= step.arm == UNCENSORED  # Dropout is censoring.
        stages: list[StageFit] = []
        tie_rates = [0.0]

        def solve_decision(step: DecisionData, gain: FloatArray) -> FloatArray:
            """Fit `step`; `gain` is the survival time that the later rules would add."""
            follow_up, is_observed = follow_ups[step.stage - 1], has_event[step.rows]
            rows = follow_up.raw.rows.searchsorted(step.raw.rows)
            elapsed = time[step.rows] - follow_up.raw.start[rows]
            if (count := np.count_nonzero(is_observed & (elapsed <= 0))) or is_observed.sum() < 2:
                raise DTRError(
                    f"Stage {step.stage}: DWSurv regresses the log time from the decision to the "
                    f"event, but of {is_observed.sum():,} events, {count:,} are at the time of the "
                    "decision. It needs several, all later; otherwise use another `method`."
                )
            sign = follow_up.raw.estimand.sign
            target = sign * np.log(np.where(is_observed, elapsed + gain[step.rows], 1))
            weights = self._compute_treatment_weights(step) * step.weights
            weights *= _compute_event_weights(follow_up, rows, is_observed)
            model = BlipModel(step, target, weights, data.build_learner_options(step))
            result = model.fit(keep_residual=True)
            stages.append(result.stage_fit)
            tie_rates.append(float(result.tie_rate * step.weights.sum() / data.weights.sum()))
            return np.exp(sign * result.pseudo_outcome) - elapsed

        run_backward_induction(
            data.steps, solve_decision, lambda step, gain: gain[step.rows], add_rewards=False
        )
        fraction = compute_resample_fraction(len(time), max(tie_rates))
        return MethodFit(tuple(stages[::-1]), (), fraction)

    def _compute_treatment_weights(self, step: DecisionData) -> FloatArray:
        if self.weight != "cipw":
            return DWOLS(self.weight).compute_treatment_weights(step)
        weights = DWOLS("ipw").compute_treatment_weights(step)
        return np.minimum(weights, np.quantile(weights, _CAP_QUANTILE))


def _compute_event_weights(step: FollowUpData, rows: IntArray, has_event: BoolArray) -> FloatArray:
    """Return `has_event`, for `rows` of `step`, over its probability given the censoring terms."""
    if has_event.all():
        return np.ones(len(rows))
    columns, arm = step.raw.propensity_columns, has_event.astype(int)
    x, is_binary = select_columns(step.x[rows], columns), step.scaling.is_binary[columns]
    model = fit_logistic(x, is_binary, arm, 2, step.weights[rows], None, step.raw.has_formula)
    return has_event / model(x, None)[1]
