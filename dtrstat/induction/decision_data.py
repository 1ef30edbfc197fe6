"""A treatment decision with its nuisance models fitted, and the rules applied to it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtrstat.data.spec import StageSpec
from dtrstat.data.trajectories import DecisionStep
from dtrstat.induction.step_data import StepData
from dtrstat.nuisance.base import select_columns
from dtrstat.nuisance.logistic import LogisticModel
from dtrstat.nuisance.positivity import find_unreceived_arms
from dtrstat.nuisance.propensity import EstimatedPropensity
from dtrstat.nuisance.sklearn_adapter import ClassifierModel
from dtrstat.policy.arm_selection import mask_low_propensity_arms, select_arms
from dtrstat.policy.level_support import find_unsupported_levels
from dtrstat.policy.regions import UnsupportedRegion, collect_region_columns, mask_unsupported_arms
from dtrstat.policy.rule import Rule
from dtrstat.policy.stage_policy import ConstantArmMask, PropensityThresholdMask, StagePolicy
from dtrstat.policy.support.search import DetectedRegion, find_unsupported_regions
from dtrstat.rules.base import RuleFeatures
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.scores.pseudo_outcomes import compute_regret_pseudo_outcome
from dtrstat.utils.arm_arrays import encode_one_hot, take_per_patient
from dtrstat.utils.errors import DTRError
from dtrstat.utils.linalg import make_row_chunks
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class DecisionData(StepData):
    """A decision step.

    Attributes:
        spec: What the user asked for at its stage.
        inherited_regions: The `unsupported_regions` of the training data, for held-out patients
            and bootstrap refits; None if they are to be learned from these patients.
    """

    raw: DecisionStep
    spec: StageSpec
    inherited_regions: tuple[UnsupportedRegion, ...] | None = None

    @cached_property
    def detected_regions(self) -> list[DetectedRegion]:
        """The regions in which these patients give an arm no support."""
        regions = find_unsupported_regions(self.drop_large_factors(), self.propensity)
        return regions + find_unsupported_levels(self, self.propensity)

    @cached_property
    def unsupported_regions(self) -> tuple[UnsupportedRegion, ...]:
        """The regions in which an arm is not recommended; none under `feasible=0`."""
        if self.inherited_regions is not None:
            return self.inherited_regions
        if self.spec.min_propensity == 0:
            return ()
        return tuple(detected.region for detected in self.detected_regions)

    @cached_property
    def _requested_mask(self) -> BoolArray | None:
        """The arms that the user's `feasible` leaves, shape (arms, patients); None for all."""
        mask, threshold = self.raw.feasible_mask, self.spec.min_propensity
        if not threshold:
            return mask
        propensity = self.propensity
        if self.raw.level_tables:  # The mask must be the one that new patients get.
            as_new_patients = replace(self, x=self.scaling(self.raw.design))
            propensity = self.fitted_propensity.predictor.predict_proba(as_new_patients)
        return mask_low_propensity_arms(propensity, threshold, mask)

    @cached_property
    def feasible_mask(self) -> BoolArray | None:
        """The arms that may be recommended, shape (arms, patients); None when all may."""
        if not (regions := self.unsupported_regions):
            return self._requested_mask
        x = select_columns(self.raw.design, collect_region_columns(regions))
        return mask_unsupported_arms(regions, x, self.arm_count, self._requested_mask)

    @cached_property
    def never_received_mask(self) -> BoolArray:
        """The arms of `detected_regions`, and of subgroups that only broke `feasible`."""
        mask = np.zeros(self.propensity.shape, bool)
        for region, members in self.detected_regions:
            mask[region.arm] |= members
        if (feasible := self.raw.feasible_mask) is not None:
            indicators = encode_one_hot(self.arm, self.arm_count)
            mask |= find_unreceived_arms(feasible, indicators)
        return mask

    @cached_property
    def rule_features(self) -> RuleFeatures:
        """The columns that the rule may use."""
        columns, scaling, group_ids = self.raw.rule_columns, self.scaling, dict[str, int]()
        groups = [group_ids.setdefault(self.raw.column_terms[j], len(group_ids)) for j in columns]
        return RuleFeatures(
            select_columns(self.x, columns),
            scaling.center[columns],
            scaling.inverse_scale[columns],
            columns,
            np.array(groups, dtype=np.intp),
            scaling.is_binary[columns],
        )

    def get_imputed_columns(
        self, columns: IntArray, rows: IntArray | slice = slice(None)
    ) -> FloatArray:
        """Return design `columns` for `rows` in their own units, with missing values imputed."""
        values = select_columns(self.raw.design[rows], columns)
        return np.where(np.isnan(values), self.scaling.center[columns], values)

    def compute_rule_scores(self, rule: Rule) -> FloatArray:
        """Return the scores of `rule` for these patients, shape (arms - 1, patients)."""
        chunks = (self.get_imputed_columns(rule.columns, r) for r in make_row_chunks(len(self.x)))
        return np.concatenate([rule.compute_scores(chunk) for chunk in chunks], axis=1)

    def apply_rule(self, rule: Rule) -> tuple[IntArray, FloatArray | None]:
        """Return the arms that `rule` recommends, and any features for the outcome model.

        The features, shape (columns, patients), are a non-linear rule's arms and scores: they
        carry contrasts that the built-in outcome model's basis may lack. A rule with level scores
        has none, since a training patient's score holds their own outcome.
        """
        scores = self.compute_rule_scores(rule)
        arms = select_arms(scores, self.feasible_mask)
        has_level_scores = (rule.columns >= self.raw.ordinary_column_count).any()
        if rule.is_linear or has_level_scores or self.spec.outcome_model.estimator is not None:
            return arms, None
        indicators = encode_one_hot(arms, self.arm_count)[int(self.arm_count == 2) :]
        return arms, np.concatenate([2.0 * indicators - 1, scores])

    def build_arm_scores(self, target: FloatArray, q_values: FloatArray) -> ArmScores:
        """Return the doubly robust scores of `target` for each arm, given its `q_values`."""
        residual = target - take_per_patient(q_values, self.arm)
        propensity, mask = self.clipped_propensity, self.feasible_mask
        return ArmScores(
            q_values, residual, self.arm, propensity, self.weights, mask, self.cluster_ids
        )

    def propagate_modeled_value(
        self, target: FloatArray, q_values: FloatArray, arms: IntArray
    ) -> FloatArray:
        return compute_regret_pseudo_outcome(target, q_values, self.arm, arms)

    def build_policy(self, rule: Rule) -> StagePolicy:
        """Return `rule` with the imputation and the arm mask that new patients need."""
        imputation_values = self.scaling.center[rule.columns]
        policy = StagePolicy(
            rule, imputation_values, self._build_arm_mask(), self.unsupported_regions
        )
        tables = (t for t in self.raw.level_tables if t.column in policy.required_columns)
        return replace(policy, level_tables=tuple(tables))

    def _build_arm_mask(self) -> PropensityThresholdMask | ConstantArmMask | None:
        threshold, mask = self.spec.min_propensity, self._requested_mask
        if not threshold or mask is None:
            return None
        if isinstance(predictor := self.fitted_propensity.predictor, EstimatedPropensity):
            assert isinstance(predictor.classifier, LogisticModel | ClassifierModel)
            columns = self.raw.propensity_columns
            scaling = replace(self.scaling.select_columns(columns), is_complete=False)
            return PropensityThresholdMask(threshold, columns, scaling, predictor.classifier)
        if (mask != mask[:, :1]).any():
            raise DTRError(
                f"Stage {self.stage}: feasible={threshold} excludes different arms for different "
                f"patients ({(~mask.all(axis=0)).sum():,} lose one), by a column of known "
                "probabilities that new patients will not have. Give feasible= the conditions that "
                "exclude each arm, or let the propensities be estimated."
            )
        return None if mask.all() else ConstantArmMask(mask[:, 0].copy())


def get_unsupported_regions(step: StepData) -> tuple[UnsupportedRegion, ...]:
    """Return the regions that restrict the arms of `step`; a censoring step has none."""
    return step.unsupported_regions if isinstance(step, DecisionData) else ()


def inherit_regions(step: StepData, regions: tuple[UnsupportedRegion, ...]) -> StepData:
    """Return `step` restricted by `regions` instead of by regions of its own."""
    return replace(step, inherited_regions=regions) if isinstance(step, DecisionData) else step
