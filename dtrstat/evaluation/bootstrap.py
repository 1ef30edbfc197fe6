"""Refit the regime under random weights, for the intervals of linear coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, chain

import numpy as np

from dtrstat.data.trajectories import Trajectories
from dtrstat.evaluation.estimator import RegimeEstimator, RegimeFit
from dtrstat.evaluation.stacked_refits import refit_stacked, supports_stacking
from dtrstat.rules.base import RuleFeatures, find_active_columns
from dtrstat.utils.errors import DTRError
from dtrstat.utils.parallel import ParallelRunner
from dtrstat.utils.typing import BoolArray, FloatArray

_BATCH_ROW_COUNT = 2**15
"""Patients times refits in a batch; larger arrays leave the processor's cache."""
_COLUMNS_PER_REFIT, _MAX_BATCH_ROW_COUNT = 8, 2**18
"""A wide design is read once a batch, which is worth larger batches, up to this many rows."""


def extract_coefficients(fit: RegimeFit) -> dict[int, FloatArray]:
    """Return, by stage index, each linear rule of `fit` as (arms - 1, 1 + all its rule columns)."""
    tables = {}
    for index, (step, rule) in enumerate(zip(fit.decision_steps, fit.stage_rules, strict=True)):
        if (coef := rule.linear_coefficients) is not None:
            slopes = np.zeros((len(coef), step.x.shape[1]))
            slopes[:, rule.columns] = coef[:, 1:]
            tables[index] = np.concatenate([coef[:, :1], slopes[:, step.raw.rule_columns]], axis=1)
    return tables


def resample_trajectories(
    trajectories: Trajectories, seed: tuple[int, ...], fraction: float = 1.0
) -> Trajectories:
    """Reweight each cluster by an Exp(1) draw; by a Gamma draw if `fraction`, m / n, is below 1."""
    return trajectories.scale_weights(_draw_factors(trajectories, seed, fraction))


def _draw_factors(trajectories: Trajectories, seed: tuple[int, ...], fraction: float) -> FloatArray:
    cluster_ids = trajectories.cluster_ids
    draws = np.random.default_rng(seed).standard_gamma(fraction, int(cluster_ids.max()) + 1) + 1e-12
    return (draws / draws.mean())[cluster_ids]


@dataclass(frozen=True)
class CoefficientBootstrap:
    """The refits' coefficients.

    Attributes:
        draws: By stage index, shape (successful refits, arms - 1, columns). Only stages whose
            coefficients have a target are keys: a rule with no terms has none, unless its
            intercept is an effect in outcome units.
        selections: Likewise, whether each refit selected each column, (successful refits, columns).
        failed_count: Refits that raised an error or were not finite; they are left out.
        unconverged_count: Refits whose optimiser stopped early; they are kept.
    """

    draws: dict[int, FloatArray]
    selections: dict[int, BoolArray]
    attempted_count: int
    failed_count: int
    unconverged_count: int

    def compute_interval(self, stage_index: int, estimate: FloatArray, alpha: float) -> FloatArray:
        """Return the percentile interval at level 1 - `alpha`, and its reflection in `estimate`.

        The reflection undoes the bias towards zero of scaling a noisy rule. Under m-out-of-n
        resampling it is the interval of Chakraborty, Laber and Zhao (2013).
        """
        draws = self.draws[stage_index]
        if 2 * len(draws) <= self.attempted_count:
            return np.full((2, *estimate.shape), np.nan)
        ends = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0, method="weibull")
        points = np.concatenate([ends, 2 * estimate - ends])
        return np.array([points.min(axis=0), points.max(axis=0)])


def run_bootstrap(
    estimator: RegimeEstimator,
    trajectories: Trajectories,
    fit: RegimeFit,
    n_boot: int,
    runner: ParallelRunner,
) -> CoefficientBootstrap:
    """Refit `fit` `n_boot` times, updating the nuisance models and redoing each selection.

    What was found by iteration is updated by one Newton step, which agrees with a full refit to
    first order. A regime under a binding constraint is not refitted, and so has no intervals.
    """
    if fit.constrained:
        return CoefficientBootstrap({}, {}, 0, 0, 0)
    references = {
        index: _compute_reference_point(fit.decision_steps[index].rule_features, table)
        for index, table in extract_coefficients(fit).items()
        if fit.method.estimates_effects or table[:, 1:].any()
    }
    shared, seeds = (estimator, trajectories, fit, references), range(n_boot if references else 0)
    if not seeds:
        refits = []
    elif supports_stacking(fit):
        patient_count, width = trajectories.patient_count, max(s.x.shape[1] for s in fit.steps)
        wide_size = min(width // _COLUMNS_PER_REFIT, _MAX_BATCH_ROW_COUNT // patient_count)
        batch_size = max(_BATCH_ROW_COUNT // patient_count + 1, wide_size)
        batches = list(batched(seeds, batch_size, strict=False))
        refits = list(chain(*runner.map_items(_refit_batch, shared, batches, "Bootstrap")))
    else:
        refits = runner.map_items(_refit_regime, shared, seeds, "Bootstrap")
    successes = [refit for refit in refits if refit is not None]
    draws = {i: np.array([refit.draws[i] for refit in successes]) for i in references}
    selections = {i: np.array([refit.selections[i] for refit in successes]) for i in references}
    counts = len(refits) - len(successes), sum(not refit.converged for refit in successes)
    return CoefficientBootstrap(draws, selections, len(refits), *counts)


@dataclass(frozen=True)
class _Refit:
    draws: dict[int, FloatArray]
    selections: dict[int, BoolArray]
    converged: bool


def _compute_reference_point(features: RuleFeatures, table: FloatArray) -> FloatArray:
    """Return the columns' values at which the intercept of the coefficient `table` is the score.

    They are 0, except for a dropped column whose range excludes 0, which is at its mean: the error
    in its slope, extrapolated to 0, says nothing about the rule.
    """
    zero = -features.center * features.inverse_scale
    is_outside = (zero < features.x.min(axis=0) - 1e-9) | (zero > features.x.max(axis=0) + 1e-9)
    return features.center * (is_outside & ~find_active_columns(features.groups, table[:, 1:]))


def _build_draw(
    features: RuleFeatures, table: FloatArray, debiased: FloatArray | None, reference: FloatArray
) -> FloatArray:
    """Return a refit's `table` with its `debiased` entries, and its intercept at `reference`."""
    draw = table.copy()
    draw[:, 0] += table[:, 1:] @ features.center
    if debiased is not None:
        draw = np.where(np.isnan(debiased), draw, debiased * np.append(1, features.inverse_scale))
    draw[:, 0] += draw[:, 1:] @ (reference - features.center)
    return draw


type _Shared = tuple[RegimeEstimator, Trajectories, RegimeFit, dict[int, FloatArray]]


def _refit_batch(shared: _Shared, seeds: Sequence[int]) -> list[_Refit | None]:
    """Return the result of `_refit_regime` for each of `seeds`, computed together."""
    estimator, trajectories, fit, references = shared
    factors = [_draw_factors(trajectories, (estimator.seed, 2, seed), 1.0) for seed in seeds]
    try:
        refits = refit_stacked(estimator, fit, trajectories.weights * np.array(factors))
    except np.linalg.LinAlgError:  # Find which of the refits failed.
        return [_refit_regime(shared, seed) for seed in seeds]
    draws, selections, is_finite = {}, {}, np.ones(len(seeds), bool)
    for index, reference in references.items():
        features, refit = fit.decision_steps[index].rule_features, refits[index]
        draws[index] = draw = refit.debiased_coef * np.append(1, features.inverse_scale)
        draw[..., 0] += draw[..., 1:] @ (reference - features.center)
        selections[index] = _find_selected(features, refit.coef[..., 1:] * features.inverse_scale)
        is_finite &= np.isfinite(draw).all(axis=(1, 2))
    return [
        _Refit({i: draws[i][k] for i in draws}, {i: selections[i][k] for i in draws}, True)
        if is_finite[k]
        else None
        for k in range(len(seeds))
    ]


def _find_selected(features: RuleFeatures, slopes: FloatArray) -> BoolArray:
    """Return which of [1, `features.x`] the `slopes`, (refits, arms - 1, columns), select."""
    is_active = np.zeros((len(slopes), features.groups.max(initial=-1) + 2), bool)
    refit_indices, columns = slopes.any(axis=1).nonzero()
    is_active[refit_indices, features.groups[columns]] = is_active[:, -1] = True
    return is_active[:, np.append(-1, features.groups)]


def _refit_regime(shared: _Shared, seed: int) -> _Refit | None:
    estimator, trajectories, fit, references = shared
    fraction = fit.method_fit.resample_fraction
    try:
        refit = estimator.fit(
            resample_trajectories(trajectories, (estimator.seed, 2, seed), fraction), fit
        )
    except np.linalg.LinAlgError, DTRError:
        return None
    tables, draws, selections = extract_coefficients(refit), {}, {}
    for index, reference in references.items():
        features, table = refit.decision_steps[index].rule_features, tables[index]
        draws[index] = _build_draw(
            features, table, refit.stage_fits[index].debiased_coef, reference
        )
        selections[index] = _find_selected(features, table[None, :, 1:])[0]
    is_finite = all(np.isfinite(draw).all() for draw in draws.values())
    return _Refit(draws, selections, refit.has_converged) if is_finite else None
