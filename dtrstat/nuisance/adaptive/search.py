"""Find the conditions that confound a step: those that predict its treatment or its outcomes.

One basis serves the propensity and the outcome model (double selection; Belloni, Chernozhukov and
Hansen, 2014), so a confounder that is evident in either response is adjusted for in both.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtri

from dtrstat.nuisance.adaptive.candidates import compute_critical_value, rank_candidates
from dtrstat.nuisance.adaptive.condition_fitting import ConditionFitter
from dtrstat.nuisance.adaptive.conditions import EMPTY_BASIS, ConditionBasis
from dtrstat.nuisance.adaptive.greedy import (
    ENTRY_LEVEL,
    SMALL_SAMPLE_SIZE,
    extend_basis,
    factor_condition,
    refine_basis,
    select_candidates,
    smooth_staircase,
)
from dtrstat.nuisance.adaptive.joint_regression import JointFit
from dtrstat.nuisance.adaptive.problem import SearchProblem
from dtrstat.utils.typing import FloatArray

MIN_ROWS = 50
PILOT_ROWS = 4000
"""A larger problem starts from the basis of a subsample of this size."""
SEARCH_ROW_LIMITS, SEARCH_ROW_SHARE = (25_000, 150_000), 0.1
LEVEL_SCALE_ROWS, LEVEL_LIMITS = 600, (0.01, 0.1)
"""The test against every candidate has level (LEVEL_SCALE_ROWS / n)^3, within LEVEL_LIMITS."""
SCORE_LEVEL = 0.01
"""The nominal level of the test of a fitted score; a term counts as a threshold and a weight."""
OUTCOME_LEVEL, DIRECTED_LEVEL = 0.1, 0.05
"""The lowest levels of the tests of the outcome's lack of fit, and of its relation to the arms."""
MAX_ROUNDS = 16
UNCONDITIONAL_ROUNDS = 3
"""Later rounds run only while confounding remains, since they would buy nothing but precision."""
THRESHOLD_ROUNDS = 6
NO_DIRECTIONS = np.empty((0, 0))


def find_confounding_basis(problem: SearchProblem, seed: int) -> ConditionBasis:
    """Return the basis for `problem`; empty if its plain propensity model shows no misfit.

    `seed` draws the subsamples of a large cohort.
    """
    problem = limit_rows(problem, seed)
    if not is_searchable(problem):
        return EMPTY_BASIS
    if not has_confounding(problem, EMPTY_BASIS) and not has_points_score(problem):
        return EMPTY_BASIS
    problem, is_negated = problem.orient_columns()
    pilot, start = problem.draw_subsample(PILOT_ROWS, seed), EMPTY_BASIS
    if len(problem.x) > 2 * PILOT_ROWS and is_searchable(pilot):
        start = search_basis(pilot, start)
    basis = search_basis(problem, start)
    if not predicts_treatment(problem, basis):
        return EMPTY_BASIS
    return orient_literals(basis, problem.x).negate_columns(is_negated)


def predicts_treatment(problem: SearchProblem, basis: ConditionBasis) -> bool:
    """Return whether `basis` improves the plain propensity model of `problem` significantly.

    Otherwise the search began on a false positive, and the plain models are kept.
    """
    if not basis.products:
        return False
    fit = problem.adjusted_treatments.fit_basis(basis)
    degrees_of_freedom = len(basis.products) * fit.regression.degrees_of_freedom
    return bool(-fit.deviance > chdtri(degrees_of_freedom, DIRECTED_LEVEL))


def find_outcome_basis(problem: SearchProblem, seed: int) -> ConditionBasis:
    """Return products of thresholds that predict the outcomes of a randomised `problem`."""
    problem, is_negated = limit_rows(problem, seed).orient_columns()
    if not is_searchable(problem):
        return EMPTY_BASIS
    grid, basis = problem.grid, EMPTY_BASIS
    # The linear model is tested first, because it is quicker to fit.
    for list_outcomes in (problem.list_linear_outcomes, problem.list_smooth_outcomes):
        regression = problem.build_regression(list_outcomes())
        if not regression.projectors:
            return basis
        fit = regression.fit_basis(basis)
        statistics = rank_candidates(fit, grid, NO_DIRECTIONS)[1]
        if statistics[0] <= compute_critical_value(fit, grid, ENTRY_LEVEL):
            return basis
    fitter = ConditionFitter(grid, problem.column_penalties, has_sigmoids=False)
    basis = extend_basis(fit, fitter, NO_DIRECTIONS, UNCONDITIONAL_ROUNDS).basis
    return basis.negate_columns(is_negated)


def orient_literals(basis: ConditionBasis, x: FloatArray) -> ConditionBasis:
    """Negate each one-literal product of `basis` that holds for most rows of `x`.

    The span is unchanged, and a protocol is then named by the side that triggers it.
    """
    products = [
        (~product[0],) if len(product) == 1 and values.mean() > 0.5 else product
        for product, values in zip(basis.products, basis.evaluate(x), strict=True)
    ]
    return basis.select_products(products)


def limit_rows(problem: SearchProblem, seed: int) -> SearchProblem:
    """Return `problem` on as many rows as are searched, drawn from `seed`."""
    row_count = int(np.clip(SEARCH_ROW_SHARE * len(problem.x), *SEARCH_ROW_LIMITS))
    return problem.draw_subsample(row_count, seed)


def is_searchable(problem: SearchProblem) -> bool:
    """Return whether `problem` has enough rows, and a column that can be split."""
    return len(problem.x) >= MIN_ROWS and len(problem.grid.columns) > 0


def has_confounding(problem: SearchProblem, basis: ConditionBasis) -> bool:
    """Test the plain propensity model of `problem`, with `basis` added, in two ways.

    The first test is against every candidate. The second is against the one function that matters
    for bias, the misfit of a linear outcome model, and so needs no correction for multiplicity.
    Levels are higher in small samples, where power is low and a search is quick.
    """
    grid, regression = problem.grid, problem.adjusted_treatments
    if not regression.projectors:
        return False
    treatment = regression.fit_basis(basis)
    level = float(np.clip((LEVEL_SCALE_ROWS / len(problem.x)) ** 3, *LEVEL_LIMITS))
    statistics = rank_candidates(treatment, grid, problem.treatment_directions)[1]
    if statistics[0] > compute_critical_value(treatment, grid, level):
        return True
    regression = problem.build_regression(problem.list_linear_outcomes())
    if not regression.projectors:
        return False
    outcome = regression.fit_basis(basis)
    candidates, statistics = rank_candidates(outcome, grid, problem.directions)
    if statistics[0] <= compute_critical_value(outcome, grid, max(level, OUTCOME_LEVEL)):
        return False
    functions = np.array(
        [c.values for c in candidates[: np.count_nonzero(statistics > statistics[0] / 10)]]
    )
    design = regression.project_out(functions)
    moments = np.matvec(design, outcome.residuals)
    coef = np.linalg.solve(design @ design.mT + np.eye(len(functions)), moments[..., None])[..., 0]
    misfit = coef[np.vecdot(coef, moments).argmax()] @ functions
    statistic = treatment.compute_score_statistics(misfit[None] / (misfit.std() + 1e-300))[0]
    return bool(
        statistic > chdtri(treatment.regression.degrees_of_freedom, max(level, DIRECTED_LEVEL))
    )


def has_points_score(problem: SearchProblem) -> bool:
    """Return whether a score of several thresholds improves the plain model of a small `problem`.

    Linear terms absorb so much of such a score that no single candidate is significant. The score
    is fitted only if they are significant themselves.
    """
    if len(problem.x) >= SMALL_SAMPLE_SIZE or not problem.adjusted_treatments.projectors:
        return False
    if problem.linear_statistics.max() <= chdtri(1, DIRECTED_LEVEL / problem.x.shape[1]):
        return False
    problem = problem.orient_columns()[0]
    basis = find_marginal_basis(problem, has_sigmoids=True)
    fit, term_count = problem.adjusted_treatments.fit_basis(basis), sum(basis.count_own_terms())
    degrees_of_freedom = fit.regression.degrees_of_freedom + 2 * term_count
    return bool(-fit.deviance > chdtri(degrees_of_freedom, SCORE_LEVEL))


def find_marginal_basis(problem: SearchProblem, *, has_sigmoids: bool) -> ConditionBasis:
    """Return a points score if `has_sigmoids`, and otherwise a tree of thresholds.

    Linear terms absorb most of a threshold's effect, so the model of the treatment has none.
    """
    responses = [*problem.list_treatments(is_adjusted=False), *problem.list_linear_outcomes()]
    regression = problem.build_regression(responses)
    if not regression.projectors:
        return EMPTY_BASIS
    fitter = ConditionFitter(
        problem.grid, problem.column_penalties, has_smooth_terms=False, has_sigmoids=has_sigmoids
    )
    rounds = 1 if has_sigmoids else THRESHOLD_ROUNDS
    return extend_basis(regression.fit_basis(EMPTY_BASIS), fitter, NO_DIRECTIONS, rounds).basis


def search_basis(problem: SearchProblem, start: ConditionBasis) -> ConditionBasis:
    """Minimise the criterion of `problem` from `start` or, if that is empty, several starts."""
    responses = [*problem.list_treatments(is_adjusted=True), *problem.list_smooth_outcomes()]
    regression, fitter = (
        problem.build_regression(responses),
        ConditionFitter(problem.grid, problem.column_penalties),
    )
    if not regression.projectors:
        return start
    fit = regression.fit_basis(EMPTY_BASIS)
    if start.products:
        fit = min(
            fit, refine_basis(regression.fit_basis(start), fitter), key=fitter.compute_criterion
        )
    elif not select_candidates(fit, problem.grid, problem.directions):
        return start
    else:
        for trial in generate_starts(problem, fit, fitter):
            if fitter.compute_criterion(trial) < fitter.compute_criterion(fit):
                fit = smooth_staircase(trial, fitter)
            if is_complete(problem, fit):
                return factor_condition(fit, fitter).basis
        fit = factor_condition(fit, fitter)
    for round_index in range(MAX_ROUNDS):
        if round_index >= UNCONDITIONAL_ROUNDS and not has_confounding(problem, fit.basis):
            break
        previous, fit = fit, extend_basis(fit, fitter, problem.directions, 1)
        if fit is previous:
            break
    return fit.basis


def generate_starts(
    problem: SearchProblem, empty: JointFit, fitter: ConditionFitter
) -> Iterator[JointFit]:
    """Yield fits that extend `empty`: a points score, a tree of thresholds, and any condition."""
    for has_sigmoids in (True, False):
        basis = find_marginal_basis(problem, has_sigmoids=has_sigmoids)
        yield refine_basis(empty.regression.fit_basis(basis), fitter)
    yield extend_basis(empty, fitter, problem.directions, 1)


def is_complete(problem: SearchProblem, fit: JointFit) -> bool:
    """Return whether `fit` has only indicators and leaves no misfit in a large `problem`."""
    return (
        len(problem.x) >= SMALL_SAMPLE_SIZE
        and all(condition.is_indicator for condition in fit.basis.conditions)
        and not select_candidates(fit, problem.grid, problem.directions)
    )
