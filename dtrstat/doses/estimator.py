"""The backward induction over stages that have doses, arms or both."""

from dataclasses import dataclass, replace

import numpy as np

from dtrstat.data.trajectories import Trajectories
from dtrstat.doses.distribution import DoseDistribution, fit_dose_distribution, get_doses
from dtrstat.doses.kernel_search import search_dose_rule
from dtrstat.doses.quadratic_blip import fit_quadratic_blip
from dtrstat.doses.response import DoseResponse, compute_rule_doses
from dtrstat.doses.support import fit_dose_support
from dtrstat.evaluation.estimator import RegimeEstimator, RegimeFit
from dtrstat.induction.backward_induction import run_backward_induction
from dtrstat.induction.decision_data import DecisionData, inherit_regions
from dtrstat.induction.nuisance_fitting import StepRegions
from dtrstat.induction.step_data import CensoringData, StepData
from dtrstat.methods.base import MethodFit, TrainingData
from dtrstat.methods.dtreslo import DTRESLO
from dtrstat.methods.dwols import DWOLS
from dtrstat.methods.gest import GEstimation
from dtrstat.rules.base import StageFit
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray


def has_dose(step: StepData) -> bool:
    """Return whether `step` is a decision on a dose."""
    return isinstance(step, DecisionData) and step.raw.dose is not None


@dataclass(frozen=True, kw_only=True)
class DoseRegimeFit(RegimeFit):
    """A regime with a dose stage.

    Attributes:
        distributions: Each dose stage's dose model, by stage number.
        responses: Likewise its outcome model, if the method fitted one.
    """

    distributions: dict[int, DoseDistribution]
    responses: dict[int, DoseResponse]


@dataclass(frozen=True)
class DoseEstimator(RegimeEstimator):
    """Learns one stage at a time; `method` learns each stage that has arms."""

    def __post_init__(self) -> None:
        if self.method != DTRESLO() and type(self.method) not in (DWOLS, GEstimation):
            raise DTRError(
                f"{self.method.label} cannot take doses. Leave out `method` for the doubly robust "
                "default, or use 'dwols' or 'gest'."
            )
        for spec, learner in zip(self.stage_specs, self.rule_learners, strict=True):
            if spec.dose_range and not learner.is_linear:
                raise DTRError(
                    f"Stage {spec.stage}: a dose rule is linear in its terms, not {learner.name}. "
                    "Put terms such as bs(age, df=4) in the formula, and key `rule` by stage for "
                    "the stages that have arms."
                )

    def fit(
        self,
        trajectories: Trajectories,
        warm_start: RegimeFit | None = None,
        regions: StepRegions | None = None,
    ) -> DoseRegimeFit:
        """Learn a regime from `trajectories`; `warm_start` is not used."""
        fitted = self.nuisance_fitter.fit_steps(trajectories, regions=regions)
        steps = tuple(inherit_regions(step, ()) if has_dose(step) else step for step in fitted)
        stage_fits: dict[int, StageFit] = {}
        distributions: dict[int, DoseDistribution] = {}
        responses: dict[int, DoseResponse] = {}

        def solve_censoring(step: CensoringData, value: FloatArray) -> FloatArray:
            target = value[step.rows]
            return step.propagate_value(target, step.fit_outcome(target)[1], step.uncensored_arms)

        def solve_decision(step: DecisionData, value: FloatArray) -> FloatArray:
            stage, target = step.stage, value[step.rows].copy()
            if not has_dose(step):
                stage_fits[stage], target = self._fit_arms(step, value, trajectories.weights)
                return target
            distributions[stage] = distribution = fit_dose_distribution(step)
            is_limited, penalty = step.spec.min_propensity != 0, self.penalties[stage - 1]
            support = fit_dose_support(step, distribution) if is_limited else None
            if self.method.estimates_effects:
                fit, target = fit_quadratic_blip(step, target, self.method, support, penalty)
                stage_fits[stage] = fit
                return target
            fit, responses[stage] = search_dose_rule(step, target, distribution, support, penalty)
            stage_fits[stage] = fit
            if not step.index:  # No step needs the value before the first.
                return target
            dose = compute_rule_doses(step, fit.rule)
            recommended, received = responses[stage].predict(step, dose, get_doses(step))
            weights = distribution.compute_weights(step, dose, distribution.learning_bandwidth)
            return recommended + weights * (target - received)

        run_backward_induction(steps, solve_decision, solve_censoring)
        method_fit = MethodFit(tuple(fit for _, fit in sorted(stage_fits.items())))
        return DoseRegimeFit(
            steps, method_fit, self.method, distributions=distributions, responses=responses
        )

    def _fit_arms(
        self, step: DecisionData, value: FloatArray, weights: FloatArray
    ) -> tuple[StageFit, FloatArray]:
        """Return the rule and the pseudo-outcome of `step`, for the cohort's `value`, `weights`."""
        only_step = replace(
            step, index=0, reward=np.array(value), inherited_regions=step.unsupported_regions
        )
        data = TrainingData((only_step,), weights, self.rule_learners, self.penalties, self.seed)
        fit, target = self.method.fit(data), value[step.rows].copy()
        if (pseudo_outcome := fit.step_warm_starts[0].pseudo_outcome) is not None:
            return fit.stages[0], pseudo_outcome
        if step.index:
            arms, features = step.apply_rule(fit.stages[0].rule)
            target = step.propagate_value(target, step.fit_outcome(target, features)[1], arms)
        return fit.stages[0], target
