"""The adaptive l1 penalty, which keeps or drops each group of coefficients whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from scipy.optimize import nnls

from dtrstat.solvers.forward_selection import select_forward
from dtrstat.solvers.quadratic import ProfiledLoss, QuadraticLoss
from dtrstat.solvers.spike_slab import SpikeSlabPosterior
from dtrstat.utils.errors import DTRError
from dtrstat.utils.linalg import compute_cholesky, invert_cholesky, solve_symmetric
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

STRENGTHS = np.geomspace(0.25, 12, 10)
"""The strengths among which the data choose."""
_MIN_STRENGTH_PER_LOG_GROUP = 0.7
"""The data choose no strength below this times log(1 + groups), so that few null terms enter."""
_WIDE_GROUP_COUNT = 20
"""Nor below 2 log(groups / this), at which about five null terms pass, however many there are."""
_PER_TERM_PENALTY, _MAX_PENALTY_ROWS = 5e-4, 10_000
"""The value that a term must add, in standard deviations of the noise; less in huge cohorts."""


@dataclass(frozen=True)
class L1:
    """An l1 penalty on the terms of a rule.

    Args:
        strength: None to choose it from the data. Otherwise a term is dropped, roughly, when its
            squared z-statistic (per coefficient) is below `strength`: 4 keeps terms with |z| > 2.

    Examples:
        >>> L1(strength=4)
        L1(strength=4)
    """

    strength: float | None = None

    def __post_init__(self) -> None:
        strength = self.strength
        if strength is not None and not (isinstance(strength, Real) and 0 <= strength < np.inf):
            raise DTRError(
                f"The l1 strength must be None or a number, 0 or more; got {strength!r}."
            )


@dataclass(frozen=True)
class PenaltyPath:
    """Each group's size (the standard deviation it adds to the score) at each strength."""

    strengths: FloatArray
    sizes: FloatArray
    chosen: float


class Garrote:
    """The adaptive lasso in which each group is a non-negative multiple of its initial estimate.

    Args:
        groups: Each coefficient's group, from 0; -1 where it is not penalised.
        variance_inflation: Each group's true over its model-based variance; None for 1. It may
            list groups that have no coefficient, because an earlier screen removed them.
        initial_coef: The initial estimate; None to minimise `loss`, after a screen if needed.

    Attributes:
        screened: The coefficients that a screen let into the initial estimate; None for all.
        penalty_weights: The penalty on each group's multiple at strength 1.
    """

    def __init__(
        self,
        loss: QuadraticLoss,
        groups: IntArray,
        variance_inflation: FloatArray | None = None,
        initial_coef: FloatArray | None = None,
    ) -> None:
        self.loss, self.groups = loss, groups
        if variance_inflation is None:
            variance_inflation = np.ones(int(groups.max(initial=-1)) + 1)
        self.inflation, self.group_count = variance_inflation, len(variance_inflation)
        self.unpenalized = np.flatnonzero(groups < 0)
        self.screened = _screen_groups(loss, groups) if initial_coef is None else None
        if initial_coef is None:
            initial_coef = loss.solve_coefficients(self.screened)
        self.initial_coef, used = initial_coef, np.flatnonzero(initial_coef)
        explained = loss.compute_explained(initial_coef)
        self.noise_variance = noise = loss.estimate_noise_variance(
            explained, len(used) if self.screened is None else _count_searched(loss, len(used))
        )
        self.membership = groups == np.arange(self.group_count)[:, None]
        self.group_sizes = np.maximum(self.membership.sum(axis=1), 1)
        self.penalty_weights = self.group_sizes * self.inflation
        parts = self.membership[:, used] * self.initial_coef[used]
        self.profile = profile = ProfiledLoss(loss, self.unpenalized, used, parts.T)
        self.hessian, self.moment = profile.hessian / noise, profile.moment / noise
        self.active = np.flatnonzero(self.hessian.diagonal() > 1e-6)
        if len(self.active):
            hessian = self.hessian[self.active][:, self.active]
            self.upper, self.inverse = compute_cholesky(hessian).T, invert_cholesky(hessian)

    def compute_shrinkage_factors(self, strength: float) -> FloatArray:
        """Return each group's multiple of its initial estimate at `strength`, which may be inf."""
        factors = np.zeros(self.group_count)
        if len(self.active) and strength < np.inf:
            target = self.inverse @ (self.moment - strength * self.penalty_weights)[self.active]
            factors[self.active] = nnls(self.upper, target, maxiter=30 * len(target))[0]
        return factors

    def compute_coefficients(self, factors: FloatArray) -> FloatArray:
        """Return the coefficients for shrinkage `factors`, exactly zero in dropped groups."""
        coef = (factors @ self.membership) * self.initial_coef
        coef[self.unpenalized] = self.profile.solve_unpenalized(factors)
        return coef

    def compute_relaxed_coefficients(self, factors: FloatArray) -> FloatArray:
        """Return the unshrunk coefficients of the groups whose `factors` are not zero."""
        return self.loss.solve_coefficients(np.flatnonzero(np.append(factors, 1)[self.groups]))

    def select_strength(self) -> float:
        """Return the strength whose fit has the largest cosine with the posterior mean effects.

        Only a score's sign matters, so weak evidence keeps its best estimates, while strong
        evidence drops all that is small beside it. Each kept term also has a small penalty.
        """
        if not len(self.active):
            return float(STRENGTHS[-1])
        marginal_statistics = self.moment[self.active] ** 2 / self.hessian.diagonal()[self.active]
        order = self.active[np.argsort(-marginal_statistics)]
        hessian, sample_size = self.hessian[order][:, order], self.loss.effective_sample_size
        z = invert_cholesky(hessian) @ self.moment[order]
        squares = 0.5 * self.group_sizes  # Typical of the groups that the screen excluded.
        squares[order] = z * z / self.inflation[order]
        posterior = SpikeSlabPosterior.from_statistics(squares, self.group_sizes, sample_size)
        posterior_mean = z * posterior.shrinkage[order]
        signal = self.profile.explained / self.noise_variance
        factors = np.array([self.compute_shrinkage_factors(strength) for strength in STRENGTHS])
        fits = factors[:, order] @ compute_cholesky(hessian)
        agreement = fits @ posterior_mean + signal * signal / (signal + 1)
        criterion = agreement / np.sqrt((fits * fits).sum(axis=1) + signal + 1e-12)
        term_penalty = _PER_TERM_PENALTY * np.sqrt(min(sample_size, _MAX_PENALTY_ROWS))
        criterion -= term_penalty * ((factors > 0) @ self.inflation)
        best = float(STRENGTHS[np.flatnonzero(criterion >= criterion.max() - 1e-9)[0]])
        min_strength = _MIN_STRENGTH_PER_LOG_GROUP * float(np.log1p(self.group_count))
        return max(best, min_strength, 2 * float(np.log(self.group_count / _WIDE_GROUP_COUNT)))

    def compute_overall_shrinkage(self, factors: FloatArray) -> float:
        """Return the size of the fit at `factors` relative to its best multiple; 1 if it is 0."""
        if not factors.any():
            return 1.0
        return float(factors @ self.hessian @ factors / (factors @ self.moment))

    def compute_path(self, selected: float, fitted_coef: FloatArray | None = None) -> PenaltyPath:
        """Return the groups' sizes at `selected` and on a grid up to a strength that keeps none.

        Args:
            selected: An infinite strength is reported as the grid's largest.
            fitted_coef: The flat coefficients at `selected`, if a loss that `loss` only
                approximates gave them. The path then has their groups at that strength.
        """
        entry_strengths = self.moment / np.maximum(self.penalty_weights, 1)
        max_strength = 1.05 * float(entry_strengths.max(initial=1))
        selected = selected if selected < np.inf else max_strength
        strengths = np.union1d(np.geomspace(0.1, max_strength, 40), [selected])
        sample_size = max(self.loss.effective_sample_size, 1)
        stds = np.sqrt(np.maximum(self.hessian.diagonal(), 0) / sample_size)
        sizes = np.array([self.compute_shrinkage_factors(s) * stds for s in strengths])
        if fitted_coef is not None:
            squares = self.membership @ (fitted_coef**2 * self.loss.hessian.diagonal())
            fitted_sizes = np.sqrt(squares / self.noise_variance / sample_size)
            row = sizes[int(strengths.searchsorted(selected))]
            np.copyto(row, fitted_sizes, where=(row > 0) != (fitted_sizes > 0))
        return PenaltyPath(strengths, sizes, selected)


def _screen_groups(loss: QuadraticLoss, groups: IntArray) -> IntArray | None:
    """If coefficients are many for the rows of `loss`, return those of `groups` in a search."""
    sample_size = loss.effective_sample_size * loss.design_effect
    if len(groups) <= sample_size / 10 or groups.max(initial=-1) < 3:
        return None
    order, hessian = np.argsort(groups >= 0, kind="stable"), loss.hessian
    if (np.diff(order) < 0).any():
        hessian = hessian[order][:, order]
    max_added, unpenalized_count = int(min(max(sample_size / 10, 3), 60)), int((groups < 0).sum())
    moment, total, thresholds = loss.moment[order], loss.total_sum_of_squares, np.ones(len(order))
    selected = select_forward(
        hessian, moment, unpenalized_count, total, sample_size, thresholds, max_added
    )
    return np.flatnonzero(np.isin(groups, [-1, *groups[order[selected]]]))


def _count_searched(loss: QuadraticLoss, fitted_count: int) -> float:
    """Return the degrees of freedom of `fitted_count` coefficients that a screen of `loss` kept.

    The best k of p null columns explain about 2 log(p / k) each, so a screen uses more than k.
    """
    searched_count = 2 * fitted_count * float(np.log(len(loss.moment) / max(fitted_count, 1)))
    max_count = loss.effective_sample_size * loss.design_effect / 2
    return max(fitted_count, min(searched_count, max_count))


def select_groups(
    losses: Sequence[QuadraticLoss], groups: IntArray, inflation: FloatArray, strength: float
) -> tuple[BoolArray, FloatArray, dict[int, IntArray]]:
    """Run `Garrote` at `strength` on each of `losses`, which share a Hessian.

    Args:
        groups, inflation: As in `Garrote`.

    Returns:
        Which coefficients each loss keeps, and its initial estimate, both of shape (losses,
        coefficients); and `Garrote.screened`, by index, for the losses that needed a screen.
    """
    is_kept, initial = (
        np.zeros((len(losses), len(groups)), bool),
        np.zeros((len(losses), len(groups))),
    )
    screens = {
        index: screened
        for index, loss in enumerate(losses)
        if (screened := _screen_groups(loss, groups)) is not None
    }
    problems = [([index], screened) for index, screened in screens.items()]
    if rest := [index for index in range(len(losses)) if index not in screens]:
        problems.append((rest, np.arange(len(groups))))
    for members, free in problems:
        cells, subset = np.ix_(members, free), [losses[index] for index in members]
        initial[cells], is_kept[cells] = _select_free_groups(
            subset, free, groups[free], strength * inflation, members[0] in screens
        )
    return is_kept, initial, screens


def _select_free_groups(
    losses: Sequence[QuadraticLoss],
    free: IntArray,
    groups: IntArray,
    strengths: FloatArray,
    is_screened: bool,
) -> tuple[FloatArray, BoolArray]:
    """Return each of `losses`' minimum in the coefficients `free`, and which of those it keeps.

    Args:
        groups: Those of the `free` coefficients.
        strengths: The l1 strength of each group.
        is_screened: Whether a screen chose `free`.
    """
    hessian = losses[0].hessian[free[:, None], free]
    moments = np.array([loss.moment[free] for loss in losses])
    initial = solve_symmetric(hessian, moments.T).T
    explained, counts = np.vecdot(initial, 2 * moments - initial @ hessian), (initial != 0).sum(1)
    noise = [
        loss.estimate_noise_variance(fall, _count_searched(loss, count) if is_screened else count)
        for loss, fall, count in zip(losses, explained.tolist(), counts.tolist(), strict=True)
    ]
    penalized, is_kept = np.flatnonzero(groups >= 0), np.ones(initial.shape, bool)
    if not len(penalized):
        return initial, is_kept
    restricted = replace(losses[0], hessian=hessian, moment=moments[0])
    profile = ProfiledLoss(restricted, np.flatnonzero(groups < 0), penalized)
    labels, groups = np.unique(groups[penalized], return_inverse=True)
    membership = groups == np.arange(len(labels))[:, None]
    parts = membership * (initial[:, penalized] / np.sqrt(noise)[:, None])[:, None]
    hessians = parts @ profile.hessian @ parts.mT
    # At the unpenalised minimum, the moment of the shrinkage factors is their Hessian's row sum.
    targets = hessians.sum(axis=2) - strengths[labels] * membership.sum(axis=1)
    is_active = hessians.diagonal(axis1=1, axis2=2) > 1e-6
    hessians *= is_active[:, None] & is_active[:, :, None]
    diagonals = np.einsum("kii->ki", hessians)
    diagonals += 1e-10 * diagonals + ~is_active
    lower = np.linalg.cholesky(hessians)
    targets = np.linalg.solve(lower, np.where(is_active, targets, -1)[..., None])[..., 0]
    pairs = zip(lower.mT, targets, strict=True)
    factors = np.array(
        [nnls(upper, target, maxiter=30 * len(labels))[0] for upper, target in pairs]
    )
    is_kept[:, penalized] = factors[:, groups] > 0
    return initial, is_kept
