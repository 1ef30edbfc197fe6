"""What a method is given, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from dtrstat.induction.backward_induction import get_decisions
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import StepData
from dtrstat.nuisance.base import FittedOutcome
from dtrstat.objectives.surrogates import SURROGATES, Surrogate
from dtrstat.rules.base import LearnerOptions, RuleLearner, StageFit
from dtrstat.solvers.garrote import L1
from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True)
class StepWarmStart:
    """What a bootstrap refit reuses of one step; a method fills in what it needs.

    Attributes:
        outcome: The outcome model.
        residual_shrinkage, tail_shrinkage: As estimated in `dtrstat.induction.shrinkage`.
        pseudo_outcome: The value before the step, if the refit leaves the step as it is.
        l1_strength: The strength at which the stage's rule was fitted.
        pilot: A preliminary fit from which the stage's rule was started.
    """

    outcome: FittedOutcome | None = None
    residual_shrinkage: FloatArray | None = None
    tail_shrinkage: float | None = None
    pseudo_outcome: FloatArray | None = None
    l1_strength: float | None = None
    pilot: StageFit | None = None


@dataclass(frozen=True)
class MethodFit:
    """A learned regime.

    Attributes:
        stages: One for each decision.
        step_warm_starts: One for each step, or none if refits need none.
        resample_fraction: m / n, if coefficient intervals need an m-out-of-n bootstrap.
    """

    stages: tuple[StageFit, ...]
    step_warm_starts: tuple[StepWarmStart, ...] = ()
    resample_fraction: float = 1.0


@dataclass(frozen=True)
class TrainingData:
    """A cohort with its propensities fitted.

    Attributes:
        steps: Decision and censoring steps in time order. Rewards are signed: higher is better.
        weights: For the whole cohort; each step holds those of its own patients.
        rule_learners, penalties: One for each stage.
        warm_start: In a bootstrap refit, the fit to the same patients under their own weights.
            Its hyperparameters are kept, and so is the rule of any stage that is not linear.
    """

    steps: tuple[StepData, ...]
    weights: FloatArray
    rule_learners: tuple[RuleLearner, ...]
    penalties: tuple[L1 | None, ...]
    seed: int
    warm_start: MethodFit | None = None

    @property
    def decision_steps(self) -> tuple[DecisionData, ...]:
        """The decisions, one a stage."""
        return get_decisions(self.steps)

    def get_previous_fit(self, step: DecisionData) -> StageFit | None:
        """Return the original fit of `step` in a bootstrap refit, and otherwise None."""
        return self.warm_start.stages[step.stage - 1] if self.warm_start else None

    def get_step_warm_start(self, step: StepData) -> StepWarmStart:
        """Return what a bootstrap refit reuses of `step`; it is empty in an ordinary fit."""
        return self.warm_start.step_warm_starts[step.index] if self.warm_start else StepWarmStart()

    def build_learner_options(
        self, step: DecisionData, surrogate: Surrogate = SURROGATES["arctan"]
    ) -> LearnerOptions:
        """Return the penalty, seed and warm start with which `step` is learned by `surrogate`."""
        previous = self.get_previous_fit(step)
        warm_start = previous.warm_start if previous else None
        return LearnerOptions(surrogate, self.penalties[step.stage - 1], self.seed, warm_start)


class Method(ABC):
    """A way to learn a regime, with its own settings."""

    name: ClassVar[str]
    supports_multiple_arms: ClassVar[bool] = False
    """Whether it can choose among three or more arms."""
    estimates_effects: ClassVar[bool] = False
    """Whether linear coefficients estimate effects in the outcome's units. If not, they are scaled
    so that the scores have root mean square 1."""

    @property
    def label(self) -> str:
        """The method's name in a summary."""
        return self.name

    @property
    def tuning_candidates(self) -> tuple[Method, ...]:
        """Variants among which cross-validation is to choose; usually just this method."""
        return (self,)

    @abstractmethod
    def supports_rule(self, learner: RuleLearner) -> bool:
        """Return whether the method can learn the rules of `learner`."""

    def supports_l1(self, learner: RuleLearner) -> bool:
        """Return whether an l1 penalty drops terms from the rules of `learner`."""
        return True

    @abstractmethod
    def fit(self, data: TrainingData) -> MethodFit:
        """Learn the regime from `data`."""
