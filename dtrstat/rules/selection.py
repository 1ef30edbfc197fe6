"""Choose the terms that a non-linear rule may use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.objectives.effect_modification import (
    ConstantEffectModel,
    compute_effect_modification_test,
    compute_tailoring_level,
)
from dtrstat.objectives.pooled import WeightedRegressionProblem
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import LearnerOptions, RuleFeatures
from dtrstat.rules.quantile_transform import QuantileTransform, fit_quantile_transform
from dtrstat.rules.screening import SHAPE_COUNT, ScreeningResult, screen_features
from dtrstat.rules.tuning import assign_tuning_folds
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.garrote import L1, Garrote, PenaltyPath
from dtrstat.utils.arm_arrays import compute_score_rms
from dtrstat.utils.linalg import add_intercept
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MAX_TUNING_ROWS = 10_000
_MAX_SCREENING_CELLS = 2_000_000
_LINEAR_LEVEL_SHARE = 0.64
_NONLINEAR_LEVELS = np.array([0.01, 0.005, 0.005])
"""The family-wise error rates of quadratic curves, of higher-order curves and of products."""


@dataclass(frozen=True)
class FeatureSelection:
    """A stage's decision problem with its selected columns, by descending test statistic.

    Attributes:
        indices: The selected columns' indices in `features`.
        z: Their transformed training values, shape (patients, columns).
        transform: Maps their original units to `z`.
        pairs: Rows of two columns of `z` whose product modifies the treatment effect.
        compute_path: Computes the l1 path; None without a penalty.
    """

    features: RuleFeatures
    arm_scores: ArmScores
    options: LearnerOptions
    indices: IntArray
    z: FloatArray
    transform: QuantileTransform
    pairs: IntArray
    compute_path: Callable[[], PenaltyPath] | None

    @property
    def design_columns(self) -> IntArray:
        """The selected columns' indices in the step's design."""
        return self.features.columns[self.indices]

    @property
    def groups(self) -> IntArray:
        """The selected columns' terms."""
        return self.features.groups[self.indices]

    @property
    def is_binary(self) -> BoolArray:
        """Which selected columns take two values."""
        return self.features.is_binary[self.indices]

    def sample_rows(self, max_count: int) -> IntArray | slice:
        """Return a random subsample of at most `max_count` patients."""
        return sample_rows(self.arm_scores.patient_count, max_count, self.options.seed)

    @cached_property
    def tuning_rows(self) -> IntArray | slice:
        """The patients used for cross-validation."""
        return self.sample_rows(_MAX_TUNING_ROWS)

    @cached_property
    def tuning_scores(self) -> ArmScores:
        """The decision problem for `tuning_rows`."""
        return self.arm_scores.select_rows(self.tuning_rows)

    @cached_property
    def folds(self) -> IntArray:
        """Each patient's fold."""
        return assign_tuning_folds(len(self.z), self.options.seed, self.arm_scores.cluster_ids)

    def apply_rule(self, rule: Rule) -> FloatArray:
        """Return the scores of `rule` for `tuning_rows`, shape (arms - 1, rows)."""
        return rule.compute_scores(self.get_raw_values(self.tuning_rows, rule.columns))

    def compute_rms(self, scores: FloatArray) -> float:
        """Return the weighted root mean square of `scores` for `tuning_rows`; 1 if it is 0."""
        return compute_score_rms(scores, self.tuning_scores.weights) or 1

    def get_raw_values(self, rows: IntArray | slice, columns: IntArray | None = None) -> FloatArray:
        """Return `rows` of the selected columns, or of the design `columns`, in original units."""
        features, indices = self.features, self.indices
        if columns is not None:
            indices = (columns[:, None] == features.columns).argmax(axis=1)
        inverse_scale = features.inverse_scale[indices]
        divisors = np.where(inverse_scale > 0, inverse_scale, 1)
        return features.x[rows][:, indices] / divisors + features.center[indices]


def select_features(
    features: RuleFeatures, arm_scores: ArmScores, options: LearnerOptions
) -> FeatureSelection:
    """Select whole terms of `features` by the adaptive l1 penalty on a pilot fit with curves."""
    transform, p = fit_quantile_transform(features.x, options.seed), len(features.columns)
    is_kept, compute_path, no_pairs = features.inverse_scale > 0, None, np.empty((0, 2), np.intp)
    screening = ScreeningResult(no_pairs, no_pairs, np.zeros(p))
    if p:
        max_rows = max(_MAX_SCREENING_CELLS // max(p, 40), _MAX_TUNING_ROWS)
        rows = sample_rows(arm_scores.patient_count, max_rows, options.seed)
        z, subset = transform(features.x[rows]), arm_scores.select_rows(rows)
        problem = WeightedRegressionProblem.from_arm_scores(subset)
        screening = screen_features(z, features.is_binary, problem)
        if options.penalty is not None:
            is_modified = options.penalty.strength is not None or _is_modified(features, arm_scores)
            terms, compute_path = _select_terms(
                z, subset, features, screening, options.penalty, is_modified
            )
            is_kept &= terms[features.groups]
    order, pairs = np.argsort(-screening.statistics, kind="stable"), screening.pairs
    indices = order[is_kept[order]]
    ranks = np.full(p, -1)
    ranks[indices] = np.arange(len(indices))
    z = transform.select_columns(indices)(features.x[:, indices])
    pairs = np.sort(ranks[pairs[is_kept[pairs].all(axis=1)]], axis=1)
    transform = transform.restore_units(features, indices)
    return FeatureSelection(
        features, arm_scores, options, indices, z, transform, pairs, compute_path
    )


def _is_modified(features: RuleFeatures, arm_scores: ArmScores) -> bool:
    """Return whether a linear rule's test rejects at the level that curves and products leave."""
    contrasts = ArmContrasts.from_arm_scores(arm_scores)
    test = compute_effect_modification_test(contrasts, features.x, features.is_binary)
    return test.p_value < _LINEAR_LEVEL_SHARE * compute_tailoring_level(*features.x.shape)


def _is_nonlinear(screening: ScreeningResult, p_values: FloatArray, column_count: int) -> bool:
    """Return whether any of the curves' and products' `p_values` passes Bonferroni's bound."""
    families = np.append(screening.curves[:, 1] > 1, np.full(len(screening.pairs), 2))
    sizes = column_count * np.array([1, SHAPE_COUNT - 2, (column_count - 1) / 2])
    return bool((p_values * sizes[families] < _NONLINEAR_LEVELS[families]).any())


def _select_terms(
    z: FloatArray,
    arm_scores: ArmScores,
    features: RuleFeatures,
    screening: ScreeningResult,
    penalty: L1,
    is_modified: bool,
) -> tuple[BoolArray, Callable[[], PenaltyPath]]:
    """Return the kept terms and their path. A product is its own group, and keeps both terms.

    Unless `is_modified`, no term is kept without a significant curve or product.
    """
    groups = features.groups
    term_count = groups.max() + 1
    products = term_count + np.arange(len(screening.pairs))
    labels = np.concatenate([[-1], groups, groups[screening.curves[:, 0]], products])
    design = add_intercept(np.concatenate([z.T, screening.build_features(z)]).T)
    design[:, 1:] -= design[:, 1:].mean(axis=0)
    contrasts, column_count = ArmContrasts.from_arm_scores(arm_scores), len(groups)
    model, is_binary = ConstantEffectModel(contrasts), np.zeros(len(labels) - 1, bool)
    is_binary[:column_count] = features.is_binary
    tests = model.test_columns(model.center_columns(design[:, 1:]), is_binary)
    loss, inflation = contrasts.build_quadratic(design), tests.average_inflation(labels[1:])
    garrote = Garrote(loss, np.tile(labels, arm_scores.arm_count - 1), inflation)
    strength = np.inf
    if is_modified or _is_nonlinear(screening, tests.p_values[column_count:], column_count):
        strength = garrote.select_strength() if penalty.strength is None else penalty.strength
    incidence = np.eye(term_count + len(products), term_count)
    incidence[products[:, None], groups[screening.pairs]] = 1
    compute_path = partial(_compute_term_path, garrote, strength, incidence)  # Picklable.
    return garrote.compute_shrinkage_factors(strength) @ incidence > 0, compute_path


def _compute_term_path(garrote: Garrote, strength: float, incidence: FloatArray) -> PenaltyPath:
    """Return the path of `garrote` at `strength` by term; `incidence` is (groups, terms)."""
    path = garrote.compute_path(strength)
    return replace(path, sizes=np.sqrt(path.sizes**2 @ incidence))
