"""Choose or stack rule classes on held-out patients, staying linear unless they do better."""

from dataclasses import dataclass, replace

import numpy as np

from dtrstat.policy.arm_selection import select_arms
from dtrstat.policy.rule import Rule
from dtrstat.rules.auto.stack import compute_stacking_weights, stack_candidates
from dtrstat.rules.base import LearnerOptions, RuleFeatures, RuleLearner, StageFit
from dtrstat.rules.boosted.learner import Boosted
from dtrstat.rules.boundary.learner import SigmoidBoundaries
from dtrstat.rules.kernel.learner import Kernel
from dtrstat.rules.linear import Linear, build_linear_rule
from dtrstat.rules.neural.learner import Neural
from dtrstat.rules.nonlinear import (
    CandidateFit,
    NonlinearLearner,
    select_candidate,
    subsample_problem,
)
from dtrstat.rules.penalized_basis import build_centered_basis, generate_ridge_candidates
from dtrstat.rules.selection import FeatureSelection, select_features
from dtrstat.rules.spline import Spline
from dtrstat.rules.tree.learner import Tree
from dtrstat.rules.tuning import TUNING_FOLD_COUNT, compare_losses_z
from dtrstat.rules.wavelet import Wavelet
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.arm_arrays import prepend_reference_arm, take_per_patient
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray

_LEARNERS: dict[str, type[NonlinearLearner]] = {
    learner.name: learner
    for learner in (Spline, Wavelet, Kernel, Neural, Tree, Boosted, SigmoidBoundaries)
}
_MIN_Z, _CONCLUSIVE_Z = 1.5, 5.5
_MIN_RELATIVE_GAIN = 0.002
_MIN_PATIENTS = 30


@dataclass(frozen=True)
class Auto(RuleLearner):
    """The best of several classes, or a stack of them, stage by stage; `rule="auto"`.

    A stage gets the rule of `Linear` unless the others clearly do better on held-out patients.

    Args:
        classes: The classes to try besides the linear one: any of "spline", "wavelet", "kernel",
            "neural", "tree", "boosted" and "boundary", or objects such as `Kernel(rank=200)`.

    Examples:
        >>> Auto(classes=("spline", "boosted"))
        Auto(classes=('spline', 'boosted'))
    """

    classes: tuple[str | NonlinearLearner, ...] = (
        "spline",
        "kernel",
        "neural",
        "boosted",
        "boundary",
    )
    name = "auto"
    is_differentiable = False

    def __post_init__(self) -> None:
        classes = self.classes
        is_sequence = isinstance(classes, tuple | list) and len(classes) > 0
        if not (is_sequence and all(map(_is_learner, classes))):
            raise DTRError(
                f"`classes` must list some of {list(_LEARNERS)}, or objects such as "
                f"`Kernel(rank=200)`; got {classes!r}. Linear rules are always tried."
            )
        vars(self).update(classes=tuple(classes))

    def fit_rule(
        self, features: RuleFeatures, arm_scores: ArmScores, options: LearnerOptions
    ) -> StageFit:
        linear = Linear().fit_rule(features, arm_scores, options)
        # Only a linear rule has a warm start, so this is a refit of a stage that stayed linear.
        if options.warm_start is not None:
            return linear
        selection = select_features(*subsample_problem(features, arm_scores, options.seed), options)
        if not len(selection.indices) or arm_scores.patient_count < _MIN_PATIENTS:
            return linear
        learners = [_LEARNERS[item]() if isinstance(item, str) else item for item in self.classes]
        candidates = [fit for learner in learners for fit in learner.generate_candidates(selection)]
        tuning = selection.tuning_scores
        linear_fits = _fit_linear_candidates(selection, linear.rule)
        stacked = stack_candidates(selection, [linear_fits[0], *candidates])
        best = select_candidate(tuning, [stacked, *candidates])
        effects = stacked.held_out_scores
        linear_effects = stack_candidates(selection, linear_fits[:1]).held_out_scores
        z = compare_losses_z(tuning, effects, linear_effects)
        baseline = select_candidate(tuning, linear_fits).held_out_scores
        if z < _MIN_Z or not _has_higher_value(tuning, best.held_out_scores, baseline, effects):
            return linear
        # The threshold rises with n, as in BIC: real curvature's z grows, and noise's does not.
        threshold = min(0.44 * np.log(tuning.patient_count), 3.5)
        if z < _CONCLUSIVE_Z and z + _compute_nested_z(selection) < threshold:
            return linear
        stage_fit = best.refit()
        if stage_fit.rule.is_linear:
            return linear
        return replace(stage_fit, compute_path=selection.compute_path, parameterize=None)


def _is_learner(value: object) -> bool:
    return isinstance(value, NonlinearLearner) or value in tuple(_LEARNERS)


def _has_higher_value(
    arm_scores: ArmScores, scores: FloatArray, baseline: FloatArray, effects: FloatArray
) -> bool:
    """Return whether `scores` recommend better arms than `baseline`, beyond fitting better.

    The held-out value is noisy, so it only has to be no worse if the modelled `effects` agree.
    """
    arm_effects = prepend_reference_arm(effects)
    arms = (select_arms(s, arm_scores.feasible_mask) for s in (scores, baseline))
    gains = np.subtract(*(take_per_patient(arm_effects, arm) for arm in arms))
    min_gains = _MIN_RELATIVE_GAIN * np.ptp(arm_effects, axis=0)
    is_material = gains @ arm_scores.weights > min_gains @ arm_scores.weights
    return arm_scores.compare_values_z(scores, baseline) > (-0.5 if is_material else 2)


def _compute_nested_z(selection: FeatureSelection) -> float:
    """Return the z-statistic of splines against a linear fit, with tuning nested in each fold.

    The candidates share their terms and ridges across folds, so they are optimistically biased.
    """
    features, arm_scores, options = selection.features, selection.tuning_scores, selection.options
    x, folds = features.x[selection.tuning_rows], selection.folds[selection.tuning_rows]
    held_out = np.empty((2, arm_scores.arm_count - 1, arm_scores.patient_count))
    for fold in range(TUNING_FOLD_COUNT):
        train, test = np.flatnonzero(folds != fold), folds == fold
        problem = replace(features, x=np.asfortranarray(x[train])), arm_scores.select_rows(train)
        spline_fit = next(Spline().generate_candidates(select_features(*problem, options))).refit()
        for index, rule in enumerate([spline_fit.rule, Linear().fit_rule(*problem, options).rule]):
            scores = selection.apply_rule(rule)
            weight, intercept = compute_stacking_weights(problem[1], scores[None, :, train])
            held_out[index][:, test] = intercept[:, None] + weight * scores[:, test]
    return compare_losses_z(arm_scores, *held_out)


def _fit_linear_candidates(selection: FeatureSelection, linear: Rule) -> list[CandidateFit]:
    """Return linear fits on the columns of `selection` and `linear`, tuned as the others are."""
    features = selection.features
    is_kept = np.isin(features.columns, np.append(linear.columns, selection.design_columns))
    groups = features.groups[is_kept]

    def build_rule(coef: FloatArray) -> Rule:
        full_coef = np.zeros((len(coef), 1 + len(is_kept)))
        full_coef[:, np.append(True, is_kept)] = coef
        return build_linear_rule(features, full_coef)

    blocks = np.unique(groups, return_inverse=True)[1]
    basis = build_centered_basis(selection, [features.x.T[is_kept]], groups, blocks, build_rule)
    return list(generate_ridge_candidates(selection, basis))
