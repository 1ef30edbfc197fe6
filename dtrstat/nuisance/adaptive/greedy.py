"""Forward selection and backward elimination of the products of a basis."""

from collections import Counter
from itertools import compress

import numpy as np

from dtrstat.nuisance.adaptive.candidates import (
    START_SLOPE,
    Candidate,
    compute_critical_value,
    rank_candidates,
)
from dtrstat.nuisance.adaptive.condition_fitting import (
    DEVIANCE_TOLERANCE,
    MIN_STAIRCASE_STEPS,
    ConditionFitter,
)
from dtrstat.nuisance.adaptive.conditions import Condition, ConditionBasis, IndexTerm
from dtrstat.nuisance.adaptive.joint_regression import JointFit
from dtrstat.nuisance.adaptive.term_grid import TermGrid
from dtrstat.utils.linalg import solve_symmetric
from dtrstat.utils.typing import FloatArray

FACTOR_QUANTILE = 0.05
"""Each factor of a condition starts with its cutoff at this quantile of the rows that meet it."""
MAX_PRODUCTS = 24
MIN_ROWS_PER_PRODUCT = 25
SMALL_SAMPLE_SIZE = 1000
"""Below this, a condition is often significant although its first term is not."""
ENTRY_LEVEL, SMALL_SAMPLE_ENTRY_LEVEL = 0.02, 2.0
"""The expected number of null candidates that are fitted, at most."""


def select_candidates(fit: JointFit, grid: TermGrid, directions: FloatArray) -> list[Candidate]:
    """Return the best significant candidate of each kind that has half the top statistic."""
    if len(fit.basis.products) >= min(MAX_PRODUCTS, len(grid.x) // MIN_ROWS_PER_PRODUCT):
        return []
    candidates, statistics = rank_candidates(fit, grid, directions)
    level = SMALL_SAMPLE_ENTRY_LEVEL if len(grid.x) < SMALL_SAMPLE_SIZE else ENTRY_LEVEL
    threshold = max(compute_critical_value(fit, grid, level), statistics[0] / 2)
    significant = candidates[: np.count_nonzero(statistics > threshold)]
    return list({candidate.kind: candidate for candidate in reversed(significant)}.values())


def extend_basis(
    fit: JointFit, fitter: ConditionFitter, directions: FloatArray, max_rounds: int
) -> JointFit:
    """Add up to `max_rounds` candidates to `fit`; return `fit` itself if none improves it."""
    for _ in range(max_rounds):
        fits = [
            add_candidate(fit, c, fitter) for c in select_candidates(fit, fitter.grid, directions)
        ]
        if not fits:
            break
        for index, condition in enumerate(fit.basis.conditions):
            if condition.is_indicator and len(condition.terms) > 1:  # A score may lack a term.
                softened = Condition(condition.terms, START_SLOPE * condition.coef)
                fits.append(fitter.refine_condition(fit.replace_condition(index, softened), index))
        best = refine_basis(min(fits, key=fitter.compute_criterion), fitter)
        if fitter.compute_criterion(best) > fitter.compute_criterion(fit) - DEVIANCE_TOLERANCE:
            break
        fit = best
    return fit


def add_candidate(fit: JointFit, candidate: Candidate, fitter: ConditionFitter) -> JointFit:
    """Return the best of `fit` plus `candidate` and of the sigmoids that start from it."""
    first = len(fit.basis.conditions)
    fit = fit.add_products(candidate.conditions, candidate.products)
    for index in range(first, len(fit.basis.conditions)):
        fit = fitter.refine_thresholds(fit, index)
    if len(candidate.conditions) != 1 or not fitter.has_sigmoids:
        return fit
    condition = fit.basis.conditions[first]
    if not condition.is_indicator:
        return fitter.fit_sigmoid(fit, first)
    step = condition.terms[0]
    starts = [Condition((step,), 2 * condition.coef)]
    linear = IndexTerm(step.column, "linear")
    if fitter.has_smooth_terms and linear in fitter.grid.smooth_terms:
        starts.append(Condition((linear,), START_SLOPE * np.array([-step.location, 1])))
    fits = [fit]
    for start in starts:
        trial = fitter.fit_sigmoid(fit.replace_condition(first, start), first, max_iterations=1)
        if len(trial.basis.conditions[first].terms) > 1:
            fits.append(fitter.fit_sigmoid(trial, first))
    return min(fits, key=fitter.compute_criterion)


def smooth_staircase(fit: JointFit, fitter: ConditionFitter) -> JointFit:
    """Return the better of `fit` and one smooth boundary in the columns that it splits repeatedly.

    Many thresholds on the same columns approximate an oblique or curved boundary.
    """
    terms = [term for condition in fit.basis.conditions for term in condition.terms]
    step_counts = Counter(term.column for term in terms if term.kind == "step")
    if max(step_counts.values(), default=0) < MIN_STAIRCASE_STEPS:
        return fit
    grid, columns = fitter.grid, {t.column for t in terms if step_counts[t.column] != 1}
    smooth = [t for t in grid.smooth_terms if t.column in columns and t.kind != "log"]
    if not smooth:
        return fit
    design = np.array([np.ones(len(grid.x)), *(term.evaluate(grid.x) for term in smooth)])
    response = fit.unexplained_shares.argmin()
    fitted = fit.coef[response] @ fit.basis.evaluate(grid.x)
    coef = solve_symmetric(
        design @ design.T, design @ (fitted - np.quantile(fitted, [0.05, 0.95]).mean())
    )
    condition = Condition(tuple(smooth), coef * START_SLOPE / ((coef @ design).std() + 1e-12))
    trial = fit.regression.fit_basis(ConditionBasis((condition,), ((0,),)))
    return min(fit, fitter.refine_condition(trial, 0), key=fitter.compute_criterion)


def factor_condition(fit: JointFit, fitter: ConditionFitter) -> JointFit:
    """Return the best of `fit` and of the AND and the OR of its first condition's two parts.

    The parts are the columns that have one step, and a line in the others. One sigmoid of both can
    only approximate a protocol such as a ratio AND either of two thresholds.
    """
    if not fit.basis.conditions:
        return fit
    condition, x = fit.basis.conditions[0], fitter.grid.x
    counts = Counter(term.column for term in condition.terms)
    is_step = np.array([t.kind == "step" and counts[t.column] == 1 for t in condition.terms])
    if min(is_step.sum(), (~is_step).sum()) < 2:
        return fit
    steps = tuple(compress(condition.terms, is_step))
    step_part = Condition(steps, np.append(0, condition.coef[1:][is_step]))
    columns = sorted({term.column for term in compress(condition.terms, ~is_step)})
    total, design = condition.compute_index(x), x.T[columns]
    remainder = total - step_part.compute_index(x)
    slopes = solve_symmetric(design @ design.T, design @ (remainder - remainder.mean()))
    linear_part = Condition(tuple(IndexTerm(j, "linear") for j in columns), np.append(0, slopes))
    fits = [fit]
    for sign in (1, -1):  # An OR is the negated AND of the negated parts.
        is_inside, parts = sign * total > 0, []
        if not is_inside.any():
            continue
        for part in (linear_part, step_part):
            index = sign * part.compute_index(x)
            coef = np.append(-np.quantile(index[is_inside], FACTOR_QUANTILE), sign * part.coef[1:])
            coef *= START_SLOPE / (index.std() + 1e-12)
            coef[0] += 1
            parts.append(Condition(part.terms, coef))
        trial = fit.regression.fit_basis(ConditionBasis(tuple(parts), ((0, 1),)))
        fits.append(refine_basis(refine_basis(trial, fitter), fitter))
    return min(fits, key=fitter.compute_criterion)


def refine_basis(fit: JointFit, fitter: ConditionFitter) -> JointFit:
    """Update every condition of `fit`, and drop the products that do not pay their penalty."""
    fit = prune_products(fit, fitter)
    for index in range(len(fit.basis.conditions)):
        fit = fitter.refine_condition(fit, index)
    return prune_products(fit, fitter)


def prune_products(fit: JointFit, fitter: ConditionFitter) -> JointFit:
    """Remove products from `fit`, weakest first, while the criterion of `fitter` falls."""
    while len(fit.basis.products) > 1:
        wald = fit.precisions @ (fit.coef**2 / fit.inverse_gram.diagonal(axis1=1, axis2=2))
        trial = min((fit.drop_product(k) for k in wald.argsort()[:2]), key=fitter.compute_criterion)
        if fitter.compute_criterion(trial) >= fitter.compute_criterion(fit):
            break
        fit = trial
    return fit
