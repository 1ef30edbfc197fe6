"""From trajectories to a regime: imputation, propensities, tuning, and the method itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtrstat.constraints.effects import supports_learner
from dtrstat.constraints.lagrangian import (
    METHOD_LABEL,
    ConstrainedLearner,
    ConstrainedRegime,
    count_constrained_stages,
)
from dtrstat.constraints.spec import Constraint
from dtrstat.data.spec import StageSpec
from dtrstat.data.splitter import split_trajectories
from dtrstat.data.trajectories import Trajectories
from dtrstat.evaluation.aipw import AIPWScorer, FoldData
from dtrstat.induction.backward_induction import get_decisions
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.nuisance_fitting import FittedNuisance, NuisanceFitter, StepRegions
from dtrstat.induction.step_data import StepData
from dtrstat.methods.base import Method, MethodFit, TrainingData
from dtrstat.methods.dtreslo import DTRESLO
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import RuleLearner, StageFit
from dtrstat.solvers.garrote import L1
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray, IntArray

_TUNING_FOLD_COUNT = 3


@dataclass(frozen=True)
class RegimeFit:
    """A regime, the `steps` that it was learned from, and the variant of the `method` that ran.

    `method_fit` ignores any constraints; `constrained` is the regime under them, if one binds.
    """

    steps: tuple[StepData, ...]
    method_fit: MethodFit
    method: Method
    constrained: ConstrainedRegime | None = None

    @property
    def stage_fits(self) -> tuple[StageFit, ...]:
        """One a stage."""
        if (regime := self.constrained) is None:
            return self.method_fit.stages
        count = regime.relearned_count
        relearned = (StageFit(rule, detail=METHOD_LABEL) for rule in regime.rules[:count])
        return (*relearned, *self.method_fit.stages[count:])

    @property
    def unconstrained_rules(self) -> tuple[Rule, ...]:
        """One a stage."""
        return tuple(stage.rule for stage in self.method_fit.stages)

    @property
    def method_label(self) -> str:
        """What learned `stage_rules`."""
        if (regime := self.constrained) is None:
            return self.method.label
        return METHOD_LABEL + f" then {self.method.label}" * (
            regime.relearned_count < len(regime.rules)
        )

    @property
    def stage_rules(self) -> tuple[Rule, ...]:
        """One a stage."""
        return tuple(stage.rule for stage in self.stage_fits)

    @property
    def decision_steps(self) -> tuple[DecisionData, ...]:
        """One a stage."""
        return get_decisions(self.steps)

    @property
    def has_converged(self) -> bool:
        """Whether every stage's optimiser converged."""
        return all(stage.converged for stage in self.stage_fits)


@dataclass(frozen=True)
class RegimeEstimator:
    """Everything that the user chose about how to learn; the tuples have one entry a stage."""

    method: Method
    rule_learners: tuple[RuleLearner, ...]
    penalties: tuple[L1 | None, ...]
    stage_specs: tuple[StageSpec, ...]
    seed: int
    constraints: tuple[Constraint, ...] = ()

    @property
    def nuisance_fitter(self) -> NuisanceFitter:
        """Fits the imputation and the propensities."""
        return NuisanceFitter(self.stage_specs, self.seed)

    def fit(
        self,
        trajectories: Trajectories,
        warm_start: RegimeFit | None = None,
        regions: StepRegions | None = None,
    ) -> RegimeFit:
        """Learn a regime from `trajectories`, reusing the hyperparameters of any `warm_start`.

        `regions` are each step's unsupported regions; None to search for them.
        """
        steps = self.nuisance_fitter.fit_steps(
            trajectories, warm_start.steps if warm_start else None, regions
        )
        method = warm_start.method if warm_start else self._select_method(trajectories)
        start, weights = warm_start.method_fit if warm_start else None, trajectories.weights
        data = self.build_training_data(steps, weights, start)
        fit = RegimeFit(steps, method.fit(data), method)
        if not self.constraints:
            return fit
        starts = fit.method_fit.step_warm_starts
        regime = ConstrainedLearner(data, trajectories, fit.stage_rules, starts).fit(
            self.constraints
        )
        return replace(fit, constrained=regime if regime.binding else None)

    def build_training_data(
        self, steps: tuple[StepData, ...], weights: FloatArray, warm_start: MethodFit | None = None
    ) -> TrainingData:
        """Return `steps`, `weights` and `warm_start` with this estimator's choices."""
        return TrainingData(
            steps, weights, self.rule_learners, self.penalties, self.seed, warm_start
        )

    def check_constraints(self, constraints: Sequence[Constraint]) -> None:
        """Raise a DTRError unless the method and the rule classes can take `constraints`."""
        count = count_constrained_stages(constraints, len(self.rule_learners))
        if count and not isinstance(self.method, DTRESLO):
            raise DTRError(
                f"Budgets and limits need the default `method`, not {self.method.label}."
            )
        for stage, learner in enumerate(self.rule_learners[:count], 1):
            if not supports_learner(learner):
                raise DTRError(
                    f"Stage {stage}: constraints need `rule` 'linear', 'spline', 'wavelet' or "
                    f"'kernel', not {learner.name!r}."
                )

    def build_fold_data(
        self,
        trajectories: Trajectories,
        patients: IntArray,
        nuisances: tuple[FittedNuisance, ...],
        regions: StepRegions | None = None,
    ) -> FoldData:
        """Return `patients` of `trajectories` under `nuisances`; with none, these are fitted.

        `regions` apply in that case, as in `fit`.
        """
        subset, fitter = trajectories.select_patients(patients), self.nuisance_fitter
        steps = (
            fitter.apply_fitted(subset, nuisances)
            if nuisances
            else fitter.fit_steps(subset, regions=regions)
        )
        return FoldData(patients, steps)

    def _select_method(self, trajectories: Trajectories) -> Method:
        """Return the candidate with the best held-out value; the first, if they tie."""
        candidates = self.method.tuning_candidates
        if len(candidates) == 1:
            return candidates[0]
        values, rng = np.zeros(len(candidates)), np.random.default_rng([self.seed, 0])
        for train, test in split_trajectories(trajectories, _TUNING_FOLD_COUNT, rng):
            subset = trajectories.select_patients(train)
            fits = [
                replace(self, method=method, constraints=()).fit(subset) for method in candidates
            ]
            test_data = self.build_fold_data(
                trajectories, test, FittedNuisance.from_steps(fits[0].steps)
            )
            scorer = AIPWScorer(FoldData(train, fits[0].steps), test_data)
            values += [
                scorer.score_regime(fit.stage_rules) @ trajectories.weights[test] for fit in fits
            ]
        return candidates[int(values.argmax())]
