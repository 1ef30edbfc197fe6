"""A fitted or loaded regime in other patients, with nuisance models fitted to those patients."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dtrstat.data import DTRData, StageEncoder
from dtrstat.data.external import CohortDefinition
from dtrstat.evaluation.best_static import BestStatic, select_best_static
from dtrstat.evaluation.estimator import RegimeEstimator, RegimeFit
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.training_rows import compute_cohort_digest, find_training_rows
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.methods.base import MethodFit
from dtrstat.methods.dtreslo import DTRESLO
from dtrstat.policy.stage_policy import StagePolicy
from dtrstat.rules.base import StageFit
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.parallel import ParallelRunner
from dtrstat.utils.typing import IntArray

_MIN_AMBIGUOUS_RATE = 0.05


@dataclass(frozen=True)
class StudyDefinition:
    """How a study's values were estimated, so that another cohort's can be estimated alike.

    Attributes:
        cohort: Its formulas and data options; None in a file that does not record them.
        n_folds, n_boot, seed: As in `fit_dtr`.
        cohort_digest: One hash of the whole training cohort, by which it is recognised.
    """

    cohort: CohortDefinition | None = None
    n_folds: int = 5
    n_boot: int = 500
    seed: int = 0
    cohort_digest: int | None = None

    @classmethod
    def from_study(cls, study: FittedStudy, policies: Sequence[StagePolicy]) -> StudyDefinition:
        """Return the definition of `study`, whose regime is `policies`."""
        digest = compute_cohort_digest(study.data, list_rule_inputs(study.data.encoders, policies))
        cohort = CohortDefinition.from_data(study.data)
        return cls(cohort, study.n_folds, study.n_boot, study.estimator.seed, digest)


@dataclass(frozen=True, eq=False)
class ExternalStudy(FittedStudy):
    """A study in which the "learned" regime is fixed, since it was learned from other patients.

    `data` and `fit.steps` have their own designs, so the rules of `fit` cannot be applied to them.

    Attributes:
        arms: The regime's recommendations, shape (stages, patients).
    """

    arms: IntArray = field(kw_only=True)

    @cached_property
    def recommended_arms(self) -> IntArray:
        return self.arms

    @cached_property
    def learned_value(self) -> ValueEstimate:
        return self.estimate_fixed_values([tuple(self.arms)])[0]

    @cached_property
    def best_static(self) -> BestStatic:
        return select_best_static(
            self.data, self.cross_fitter, self.arms, self.estimate_fixed_values, is_external=True
        )

    def estimate_value(self, regime: Any, estimator: str) -> ValueEstimate:
        if isinstance(regime, str) and regime == "learned" and estimator == "ipw":
            return self.cross_fitter.estimate_ipw_value(tuple(self.arms))
        return super().estimate_value(regime, estimator)


def list_rule_inputs(
    encoders: Sequence[StageEncoder], policies: Sequence[StagePolicy]
) -> list[list[str]]:
    """Return for each stage the data columns that the rule of `policies` reads."""
    stages = zip(encoders, policies, strict=True)
    return [encoder.design.get_source_columns(policy.rule.columns) for encoder, policy in stages]


def build_external_study(
    cohort: DTRData,
    regime: Sequence[tuple[StageEncoder, StagePolicy]],
    definition: StudyDefinition,
    runner: ParallelRunner,
) -> ExternalStudy:
    """Apply `regime` to `cohort`, and fit its propensities as `definition` says."""
    trajectories, n_folds = cohort.trajectories, definition.n_folds
    arms = np.zeros((len(regime), trajectories.patient_count), np.int16)
    for step, (encoder, policy) in zip(trajectories.decision_steps, regime, strict=True):
        if len(step.rows) < 2 * n_folds:
            raise DTRError(
                f"Stage {step.stage}: only {len(step.rows)} of these patients faced the "
                f"decision. A value needs at least {2 * n_folds}."
            )
        _check_history(cohort.encoders[step.stage - 1], encoder, policy)
        table = cohort.get_stage_table(step.stage)
        features = encoder.encode_eligible_patients(table, policy.required_columns)
        arms[step.stage - 1, step.rows] = policy.predict_arms(features)
    estimator = RegimeEstimator(DTRESLO(), (), (), cohort.spec.stages, definition.seed)
    method_fit = MethodFit(tuple(StageFit(policy.rule) for _, policy in regime))
    fit = RegimeFit(estimator.nuisance_fitter.fit_steps(trajectories), method_fit, estimator.method)
    return ExternalStudy(cohort, estimator, fit, n_folds, definition.n_boot, runner, arms=arms)


def _check_history(new_encoder: StageEncoder, encoder: StageEncoder, policy: StagePolicy) -> None:
    """Raise if `policy` reads a column that `new_encoder`, of the new cohort, lacks."""
    known = {name for v in new_encoder.design.variables for name in v.expression.column_names}
    for name in encoder.design.get_source_columns(policy.rule.columns):
        if name not in known:
            raise DTRError(
                f"Stage {encoder.stage}: the rule uses {name!r}, so the value must be adjusted for "
                "it. Add it to this stage's entry of `formulas`."
            )


def hold_out_training_patients(external: ExternalStudy, training: FittedStudy) -> ExternalStudy:
    """Return `external` with held-out recommendations for any patients of `training` in it."""
    train_indices, ambiguous_count = find_training_rows(training.data, external.data)
    count = len(train_indices)
    if ambiguous_count >= _MIN_AMBIGUOUS_RATE * count:
        emit_warning(
            f"evaluate cannot tell whether {ambiguous_count:,} of these {count:,} patients "
            "were in the training data, because different patients have identical records. They "
            "are valued as new patients; if they were not, the value is optimistically biased."
        )
    if not (is_training := train_indices >= 0).any():
        return external
    emit_warning(
        f"The regime was learned from {is_training.sum():,} of these {count:,} "
        "patients. They are valued under the recommendations of the folds that held them out."
    )
    arms, held_out_arms = external.arms.copy(), training.cross_fitter.recommended_arms[0]
    arms[:, is_training] = held_out_arms.take(train_indices[is_training], axis=1)
    return replace(external, arms=arms)
