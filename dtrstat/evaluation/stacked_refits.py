"""Bootstrap refits of DTRESLO in batches, as one cohort that holds a copy of each patient a refit.

Most of a refit treats each patient separately, so it runs on the copies unchanged. The Newton
steps sum over each copy, which turns their matrix-vector products into matrix products.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from dtrstat.evaluation.estimator import RegimeEstimator, RegimeFit
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import StepData
from dtrstat.methods.dtreslo import DTRESLO
from dtrstat.methods.stagewise import fit_stagewise
from dtrstat.nuisance.base import FittedPropensity, select_columns
from dtrstat.nuisance.logistic import FittedLogistic
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import LearnerOptions, StageFit
from dtrstat.rules.linear_refit import LinearRefits, LinearWarmStart
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.linalg import add_intercept
from dtrstat.utils.typing import BoolArray, FloatArray


def supports_stacking(fit: RegimeFit) -> bool:
    """Return whether `fit` is of the default method, with feasible arms that no refit changes."""
    return (
        type(fit.method) is DTRESLO
        and fit.method.augment
        and not any(step.spec.min_propensity for step in fit.decision_steps)
        and all(
            isinstance(stage.warm_start, LinearWarmStart)
            for stage in fit.stage_fits
            if stage.rule.is_linear
        )
    )


def refit_stacked(
    estimator: RegimeEstimator, fit: RegimeFit, weights: FloatArray
) -> dict[int, LinearRefits]:
    """Refit `fit` under each row of `weights`, shape (refits, patients).

    Returns:
        The refits of each linear rule, by stage index. The imputed values stay as fitted.
    """
    refits: dict[int, LinearRefits] = {}

    def fit_rule(step: DecisionData, arm_scores: ArmScores, options: LearnerOptions) -> StageFit:
        start = options.warm_start
        assert isinstance(start, LinearWarmStart)
        refits[step.stage - 1] = start.update_coefficients(arm_scores, start.features)
        return fit.stage_fits[step.stage - 1]

    steps = tuple(_stack_step(step, weights, refits) for step in fit.steps)
    data = estimator.build_training_data(steps, weights.ravel(), fit.method_fit)
    fit_stagewise(data, fit_rule=fit_rule)
    return refits


@dataclass(frozen=True, kw_only=True)
class _StackedDecision(DecisionData):
    """`copy_count` copies of the patients of `original`, whose design is not copied.

    Attributes:
        refits: By stage index, the linear rules refitted so far. Each stands for its stage's rule.
    """

    original: DecisionData
    copy_count: int
    refits: dict[int, LinearRefits]

    @cached_property
    def feasible_mask(self) -> BoolArray | None:
        mask = self.original.feasible_mask
        return None if mask is None else np.tile(mask, self.copy_count)

    def compute_rule_scores(self, rule: Rule) -> FloatArray:
        step = self.original
        if (refit := self.refits.get(self.stage - 1)) is None:
            return np.tile(step.compute_rule_scores(rule), self.copy_count)
        x = step.rule_features.x
        if step.raw.level_tables:  # A rule reads the cohort's level scores, not the held-out ones.
            x = select_columns(step.scaling(step.raw.design), step.raw.rule_columns)
        return (refit.coef.swapaxes(0, 1) @ add_intercept(x).T).reshape(self.arm_count - 1, -1)


def _stack_step(
    step: StepData, cohort_weights: FloatArray, refits: dict[int, LinearRefits]
) -> StepData:
    """Return a copy of the patients of `step` for each row of `cohort_weights`, end to end."""
    (count, patient_count), rows = cohort_weights.shape, step.rows
    weights, fitted = cohort_weights[:, rows], step.fitted_propensity
    if isinstance(fitted, FittedLogistic):
        propensity = fitted.compute_reweighted_propensity(weights)
    else:
        propensity = np.tile(fitted.propensity, count)
    if not isinstance(rows, slice):
        rows = (patient_count * np.arange(count)[:, None] + rows).ravel()
    stacked = replace(
        step,
        weights=weights.ravel(),
        cluster_ids=None,
        fitted_propensity=FittedPropensity(fitted.predictor, propensity),
        arm=np.tile(step.arm, count),
        reward=np.tile(step.reward, count),
        rows=rows,
    )
    if not isinstance(step, DecisionData):
        return stacked
    values = {field.name: getattr(stacked, field.name) for field in fields(stacked)}
    return _StackedDecision(**values, original=step, copy_count=count, refits=refits)
