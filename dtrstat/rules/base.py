"""The interface of a rule learner: its inputs and its result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dtrstat.objectives.joint import StageTerm
from dtrstat.objectives.surrogate_value import ScoreFunction
from dtrstat.objectives.surrogates import Surrogate
from dtrstat.policy.rule import Rule
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.garrote import L1, PenaltyPath
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class RuleFeatures:
    """The columns that a stage's rule may use.

    Attributes:
        x: The training values (raw - `center`) * `inverse_scale`, shape (patients, columns),
            column-major.
        center: Each column's mean.
        inverse_scale: One over each standard deviation; 0 for a constant column.
        columns: The columns' indices in the step's design.
        groups: Each column's term, from 0. A term is kept or dropped whole.
        is_binary: Which columns take two values.
    """

    x: FloatArray
    center: FloatArray
    inverse_scale: FloatArray
    columns: IntArray
    groups: IntArray
    is_binary: BoolArray


class RuleWarmStart:
    """Base class of the hyperparameters that a learner reuses in a bootstrap refit."""


@dataclass(frozen=True)
class LearnerOptions:
    """How a rule is to be learned.

    Attributes:
        warm_start: In a bootstrap refit, `StageFit.warm_start` of the fit to the whole cohort.
    """

    surrogate: Surrogate
    penalty: L1 | None
    seed: int
    warm_start: RuleWarmStart | None = None


@dataclass(frozen=True)
class ParametricRule:
    """A fitted rule as parameters that the unaugmented objective can optimise.

    Attributes:
        score_function: Maps the parameters to the training scores.
        build_rule: Maps the parameters to the rule.
        l1_weights: Each parameter's relative l1 penalty, infinite to hold it at 0; None for none.
    """

    score_function: ScoreFunction
    build_rule: Callable[[FloatArray], Rule]
    l1_weights: FloatArray | None = None


@dataclass(frozen=True)
class JointTerm:
    """A linear rule's part of DTRESLO's objective over all stages.

    Attributes:
        tolerance: The gradient, in standard errors, at which this stage has converged.
        build_fit: Maps the coefficients at the maximum, shape (arms - 1, columns), to the fit.
    """

    term: StageTerm
    tolerance: float
    build_fit: Callable[[FloatArray], StageFit]


@dataclass(frozen=True)
class StageFit:
    """A stage's rule, and how it was reached.

    Attributes:
        detail: A description for the diagnostics, such as "sharpness 0.2, l1 strength 3".
        compute_path: Computes the l1 path over `RuleFeatures.groups`; None without a penalty.
        warm_start: The hyperparameters that a bootstrap refit reuses.
        parameterize: Returns the rule as parameters, at the initial scale of the scores.
        joint_term: If set, `rule` is only the start of DTRESLO's maximisation over all stages.
        debiased_coef: In a bootstrap refit of a linear rule, estimates that selection has not
            truncated, for [1, `RuleFeatures.x`] on the scale of `rule`, shape (arms - 1, columns).
            Where an entry is NaN, or there are none, intervals use the coefficients of `rule`.
    """

    rule: Rule
    converged: bool = True
    detail: str = ""
    compute_path: Callable[[], PenaltyPath] | None = None
    warm_start: RuleWarmStart | None = None
    parameterize: Callable[[], ParametricRule] | None = None
    joint_term: JointTerm | None = None
    debiased_coef: FloatArray | None = None


class RuleLearner(ABC):
    """A class of rules, with its hyperparameters."""

    name: ClassVar[str]
    is_linear: ClassVar[bool] = False
    """Whether every rule of the class is linear in the formula's terms."""
    is_differentiable: ClassVar[bool] = True
    """Whether `fit_rule` always sets `StageFit.parameterize`."""

    @abstractmethod
    def fit_rule(
        self, features: RuleFeatures, arm_scores: ArmScores, options: LearnerOptions
    ) -> StageFit:
        """Return the rule in `features` that maximises the smoothed value of `arm_scores`."""


@dataclass(frozen=True)
class BasisExpansion:
    """Features of the training patients, in which a class of rules is linear.

    Attributes:
        features: Column-major; the first column is all ones, the others are centred.
        groups: Each feature's term as in `RuleFeatures.groups`; -1 if it belongs to no one term.
        penalty_weights: The relative ridge penalty on each feature's coefficient.
        build_rule: Coefficients, as (arms - 1, features), to the rule.
    """

    features: FloatArray
    groups: IntArray
    penalty_weights: FloatArray
    build_rule: Callable[[FloatArray], Rule]


class BasisLearner(RuleLearner):
    """A class of rules that are linear in some features, which any method can therefore fit."""

    @abstractmethod
    def expand_basis(
        self, features: RuleFeatures, arm_scores: ArmScores, options: LearnerOptions
    ) -> BasisExpansion:
        """Return the basis expansion of `features`; `arm_scores` may guide its tuning."""


def find_active_columns(groups: IntArray, coef: FloatArray) -> BoolArray:
    """Return which columns' `groups` have a non-zero entry in `coef`, shape (rows, columns)."""
    active = np.zeros(groups.max(initial=-1) + 2, dtype=bool)
    active[groups[coef.any(axis=0)]] = True
    return active[groups]
