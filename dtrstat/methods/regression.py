"""What Q-learning, dWOLS and G-estimation share: a regression on each stage's history."""

from abc import abstractmethod
from dataclasses import dataclass

from dtrstat.induction.backward_induction import run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import CensoringData
from dtrstat.methods.base import Method, MethodFit, StepWarmStart, TrainingData
from dtrstat.nuisance.base import FittedOutcome
from dtrstat.rules.base import StageFit
from dtrstat.utils.typing import FloatArray

_RESAMPLE_EXPONENT = 0.1
"""The alpha of Chakraborty, Laber and Zhao (2013): m is never below n^(1 / (1 + alpha))."""


@dataclass(frozen=True)
class StageRegression:
    """The result of one stage's regression.

    Attributes:
        pseudo_outcome: Each patient's outcome from this stage on under the learned rules.
        tie_rate: The share of patients whose best arm is not significantly better than another.
        outcome: The user's outcome model, if the stage used it.
    """

    stage_fit: StageFit
    pseudo_outcome: FloatArray
    tie_rate: float = 1.0
    outcome: FittedOutcome | None = None


class BackwardRegression(Method):
    """A method that regresses each stage's pseudo-outcome on its history, last stage first."""

    estimates_effects = True

    @abstractmethod
    def fit_stage(
        self, data: TrainingData, step: DecisionData, target: FloatArray
    ) -> StageRegression:
        """Regress `target`, shape (patients,), at `step` of `data`."""

    def fit(self, data: TrainingData) -> MethodFit:
        stages: list[StageFit] = []
        starts: list[StepWarmStart] = []
        tie_rates = [0.0]

        def solve_censoring(step: CensoringData, value: FloatArray) -> FloatArray:
            target = value[step.rows]
            outcome, q_values = step.fit_outcome(
                target, None, data.get_step_warm_start(step).outcome
            )
            starts.append(StepWarmStart(outcome))
            return step.propagate_value(target, q_values, step.uncensored_arms)

        def solve_decision(step: DecisionData, value: FloatArray) -> FloatArray:
            result = self.fit_stage(data, step, value[step.rows].copy())
            stages.append(result.stage_fit)
            starts.append(StepWarmStart(result.outcome, pseudo_outcome=result.pseudo_outcome))
            if step.stage > 1:
                tie_rates.append(float(result.tie_rate * step.weights.sum() / data.weights.sum()))
            return result.pseudo_outcome

        run_backward_induction(data.steps, solve_decision, solve_censoring)
        fraction = compute_resample_fraction(len(data.weights), max(tie_rates))
        return MethodFit(tuple(stages[::-1]), tuple(starts[::-1]), fraction)


def compute_resample_fraction(patient_count: int, tie_rate: float) -> float:
    """Return m / n for `patient_count`: a later stage's `tie_rate` makes estimates non-regular."""
    return patient_count ** (-tie_rate * _RESAMPLE_EXPONENT / (1 + _RESAMPLE_EXPONENT))
