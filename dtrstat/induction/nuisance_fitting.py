"""Fit each step's scaling and propensity model, or apply fitted ones to other patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dtrstat.data.level_scores import LevelTable
from dtrstat.data.spec import StageSpec
from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.data.trajectories import DecisionStep, Step, Trajectories
from dtrstat.induction.decision_data import DecisionData, get_unsupported_regions, inherit_regions
from dtrstat.induction.follow_up_data import FollowUpData
from dtrstat.induction.step_data import CensoringData, StepData
from dtrstat.nuisance.adaptive.conditions import EMPTY_BASIS, ConditionBasis
from dtrstat.nuisance.adaptive.search import find_confounding_basis, find_outcome_basis
from dtrstat.nuisance.adaptive.step_problem import build_search_problem, list_future_outcomes
from dtrstat.nuisance.base import (
    FittedPropensity,
    OutcomeModel,
    PropensityModel,
    PropensityPredictor,
    StepSample,
)
from dtrstat.nuisance.hazard.follow_up_model import CensoringHazard
from dtrstat.nuisance.levels.scores import fit_level_scores
from dtrstat.nuisance.logistic import LogisticPropensity
from dtrstat.nuisance.outcome import RidgeOutcome
from dtrstat.nuisance.propensity import KnownPropensity
from dtrstat.nuisance.scaling import Scaling, fit_scaling
from dtrstat.nuisance.sklearn_adapter import SklearnOutcome, SklearnPropensity
from dtrstat.policy.regions import UnsupportedRegion
from dtrstat.utils.typing import FloatArray

type StepRegions = Sequence[tuple[UnsupportedRegion, ...]]
"""The unsupported regions of each step."""


@dataclass(frozen=True)
class FittedNuisance:
    """What held-out patients need of a fitted step; the names are those of `StepData`."""

    scaling: Scaling
    predictor: PropensityPredictor
    outcome_basis: ConditionBasis
    unsupported_regions: tuple[UnsupportedRegion, ...]
    level_tables: tuple[LevelTable, ...]

    @classmethod
    def from_steps(cls, steps: Sequence[StepData]) -> tuple[FittedNuisance, ...]:
        """Return what was fitted at each of `steps`."""
        return tuple(
            cls(
                step.scaling,
                step.fitted_propensity.predictor,
                step.outcome_basis,
                get_unsupported_regions(step),
                step.raw.level_tables,
            )
            for step in steps
        )


@dataclass(frozen=True)
class NuisanceFitter:
    """Turns trajectories into `StepData`, under each stage's `specs` and the `seed`."""

    specs: Sequence[StageSpec]
    seed: int

    def fit_steps(
        self,
        trajectories: Trajectories,
        warm_start: Sequence[StepData] | None = None,
        regions: StepRegions | None = None,
    ) -> tuple[StepData, ...]:
        """Fit to `trajectories`, or update `warm_start`: the same patients under other weights.

        Without `regions` or `warm_start`, each decision searches for its own unsupported regions.
        """
        steps = []
        for index, step in enumerate(trajectories.steps):
            previous = warm_start[index] if warm_start else None
            if previous and (previous.scaling.is_complete or step.large_factors):
                scaling, x = previous.scaling, previous.x
            else:
                scaling, x = fit_scaling(step.design, trajectories.weights[step.rows])
            sample = self._build_sample(trajectories, step, scaling, x)
            if previous:
                sample = replace(sample, raw=step.apply_level_tables(previous.raw.level_tables))
                propensity = previous.fitted_propensity.update_weights(sample)
                basis = previous.outcome_basis
            else:
                if step.large_factors:
                    sample = fit_level_scores(sample, list_future_outcomes(trajectories, index))
                propensity, basis = self._fit_adaptive(trajectories, index, sample)
            steps.append(self._build_step_data(sample, index, propensity, basis))
        if warm_start:
            regions = [get_unsupported_regions(step) for step in warm_start]
        return tuple(
            steps if regions is None else map(inherit_regions, steps, regions, strict=True)
        )

    def apply_fitted(
        self, trajectories: Trajectories, nuisances: Sequence[FittedNuisance]
    ) -> tuple[StepData, ...]:
        """Apply `nuisances`, one for each step of `trajectories`."""
        steps = []
        for index, (step, fitted) in enumerate(zip(trajectories.steps, nuisances, strict=True)):
            scored = step.apply_level_tables(fitted.level_tables)
            x = fitted.scaling(scored.design)
            sample = self._build_sample(trajectories, scored, fitted.scaling, x)
            propensity = FittedPropensity(fitted.predictor, fitted.predictor.predict_proba(sample))
            steps.append(self._build_step_data(sample, index, propensity, fitted.outcome_basis))
        regions = (fitted.unsupported_regions for fitted in nuisances)
        return tuple(map(inherit_regions, steps, regions, strict=True))

    def _fit_adaptive(
        self, trajectories: Trajectories, index: int, sample: StepSample
    ) -> tuple[FittedPropensity, ConditionBasis]:
        """Return the propensities and the outcome basis of `sample`, which is step `index`.

        The default models share one basis. A model that the user specified gets none.
        """
        step, model = sample.raw, self._get_propensity_model(sample)
        propensity = model.fit(sample)
        adapts_propensity = isinstance(model, LogisticPropensity) and not model.has_formula
        outcome_model = self._get_outcome_model(step)
        adapts_outcome = isinstance(outcome_model, RidgeOutcome) and not outcome_model.has_formula
        if isinstance(step, FollowUpStep) or not (adapts_propensity or adapts_outcome):
            return propensity, EMPTY_BASIS
        # Two default models have the same ordinary columns, and those come first.
        columns = step.propensity_columns if adapts_propensity else step.outcome_columns
        columns = step.select_ordinary_columns(columns)
        outcomes = list_future_outcomes(trajectories, index)
        problem = build_search_problem(sample, columns, propensity.propensity, outcomes)
        search = find_confounding_basis if step.known_propensity is None else find_outcome_basis
        basis = search(problem, self.seed)
        if adapts_propensity and basis.products:
            propensity = LogisticPropensity(basis=basis).fit(sample)
        return propensity, basis if adapts_outcome else EMPTY_BASIS

    def _build_sample(
        self, trajectories: Trajectories, step: Step, scaling: Scaling, x: FloatArray
    ) -> StepSample:
        clusters = trajectories.cluster_codes
        cluster_ids = None if clusters is None else clusters[step.rows]
        return StepSample(step, scaling, x, trajectories.weights[step.rows], cluster_ids, self.seed)

    def _get_propensity_model(self, sample: StepSample) -> PropensityModel:
        if sample.raw.known_propensity is not None:
            return KnownPropensity()
        if isinstance(sample.raw, FollowUpStep):
            return CensoringHazard()
        if not isinstance(sample.raw, DecisionStep):
            return LogisticPropensity()
        spec = self.specs[sample.raw.stage - 1].propensity
        if spec.estimator is not None:
            return SklearnPropensity(spec.estimator)
        return LogisticPropensity(has_formula=spec.terms is not None)

    def _get_outcome_model(self, step: Step) -> OutcomeModel:
        if not isinstance(step, DecisionStep):
            return RidgeOutcome()
        spec = self.specs[step.stage - 1].outcome_model
        if spec.estimator is not None:
            return SklearnOutcome(spec.estimator)
        return RidgeOutcome(has_formula=spec.terms is not None)

    def _build_step_data(
        self, sample: StepSample, index: int, propensity: FittedPropensity, basis: ConditionBasis
    ) -> StepData:
        step = sample.raw
        rows = slice(None) if len(step.rows) == len(step.reward) else step.rows
        fitted = (
            sample.scaling,
            sample.x,
            sample.weights,
            sample.cluster_ids,
            self.seed,
            index,
            propensity,
            basis,
            self._get_outcome_model(step),
        )
        observed = (step.stage, step.arm, step.arm_count, step.reward, rows)
        if isinstance(step, FollowUpStep):
            return FollowUpData(step, *fitted, *observed)
        if not isinstance(step, DecisionStep):
            return CensoringData(step, *fitted, *observed)
        return DecisionData(step, *fitted, *observed, self.specs[step.stage - 1])
