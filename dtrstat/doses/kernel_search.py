"""The default dose rule: the linear rule that maximises a doubly robust estimate of the value."""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import minimize

from dtrstat.doses.distribution import DoseDistribution, get_doses
from dtrstat.doses.response import (
    DoseResponse,
    ResponseDesign,
    ResponseFeatures,
    build_initial_design,
    fit_dose_intercepts,
    fit_response,
    get_search_rows,
    select_main_effects,
)
from dtrstat.doses.rules import DoseSupport, LinearDoseRule
from dtrstat.doses.selection import Selection, select_modifiers
from dtrstat.induction.decision_data import DecisionData
from dtrstat.rules.base import StageFit
from dtrstat.solvers.garrote import L1
from dtrstat.utils.errors import DTRError
from dtrstat.utils.linalg import add_intercept, solve_symmetric
from dtrstat.utils.typing import FloatArray

_GRID_SIZE = 40
_SLOPE_RIDGE = 1e-4
_MIN_ROWS_PER_MODIFIER = 15


@dataclass(frozen=True, eq=False)
class _RuleObjective:
    """The mean of a table of values at the doses of a linear rule.

    Attributes:
        x: An intercept and the standardised columns, shape (patients, coefficients).
        bounds: Each patient's lowest and highest dose, shape (2, patients). Doses and coefficients
            are in units of the grid's spacing, from its first dose.
        weights: Shape (patients,), summing to 1.
    """

    x: FloatArray
    bounds: FloatArray
    weights: FloatArray

    def interpolate_table(
        self, table: FloatArray, coef: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each patient's value and slope in `table`, shape (doses, patients), at `coef`."""
        unclipped, count = self.x @ coef, len(self.x)
        position = unclipped.clip(*self.bounds)
        cell = np.rint(position).clip(1, len(table) - 2)
        t, index = position - cell, cell.astype(np.intp) * count + np.arange(count)
        left, middle, right = (table.take(index + k) for k in (-count, 0, count))
        slope, curvature = (right - left) / 2, left - 2 * middle + right
        # A quadratic B-spline, which has a continuous slope.
        value = middle + curvature / 8 + t * (slope + t * curvature / 2)
        return value, (slope + t * curvature) * (position == unclipped)

    def list_starts(self, table: FloatArray) -> list[FloatArray]:
        """Return the best constant dose of `table`, and a regression of patients' best doses."""
        grid = np.arange(len(table))[:, None]
        is_feasible = (grid >= self.bounds[0] - 0.5) & (grid <= self.bounds[1] + 0.5)
        best = np.where(is_feasible, table, -np.inf).argmax(axis=0)
        weighted = self.x.T * self.weights
        constant = np.zeros(self.x.shape[1])
        clipped = np.rint(grid.clip(*self.bounds)).astype(np.intp)
        constant[0] = (np.take_along_axis(table, clipped, axis=0) @ self.weights).argmax()
        return [constant, solve_symmetric(weighted @ self.x, weighted @ best)]

    def maximize(self, table: FloatArray, starts: list[FloatArray]) -> FloatArray:
        """Return the coefficients that maximise the mean of `table`, from the best of `starts`."""
        scale = float(table.std(axis=0).mean()) or 1.0
        unit = len(table) / 4
        ridge = _SLOPE_RIDGE * (np.arange(self.x.shape[1]) > 0)

        def compute_loss(scaled: FloatArray) -> tuple[float, FloatArray]:
            value, slope = self.interpolate_table(table, scaled * unit)
            gradient = (slope * self.weights) @ self.x * (unit / scale)
            loss = ridge @ scaled**2 - value @ self.weights / scale
            return float(loss), 2 * ridge * scaled - gradient

        start = min((start / unit for start in starts), key=lambda s: compute_loss(s)[0])
        options = {"maxiter": 60, "gtol": 1e-3, "ftol": 1e-6}
        result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options)
        return result.x * unit

    def estimate_correction_share(self, correction: FloatArray, coef: FloatArray) -> float:
        """Return the James-Stein factor of the gradient of the table `correction` at `coef`.

        It tends to 1 wherever the outcome model misplaces the optimum, which keeps the rule doubly
        robust, and is near 0 where the gradient is only noise.
        """
        terms = self.x.T * (self.interpolate_table(correction, coef)[1] * self.weights)
        gradient = terms.sum(axis=1)
        statistic = gradient @ solve_symmetric(terms @ terms.T, gradient)
        return float(1 - len(coef) / max(statistic, len(coef)))


def select_response_design(
    step: DecisionData, target: FloatArray, distribution: DoseDistribution, penalty: L1 | None
) -> tuple[ResponseDesign, Selection]:
    """Return the outcome model's terms for `target` at `step`, and the rule's among them.

    Without a `penalty`, every term of the rule is kept. The rest of the history is always selected.
    """
    design, rows = build_initial_design(step, distribution), get_search_rows(step)
    design, rule_columns = select_main_effects(step, target, design), step.raw.rule_columns
    dose, main = get_doses(step)[rows], ResponseFeatures(design, step, rows).main
    polynomial = design.dose_basis.evaluate_polynomial(dose)
    coarse = design.dose_basis.coarse.evaluate_functions(dose)
    base = np.concatenate([main, design.dose_basis.evaluate_main(dose)])
    arrays = np.vstack([polynomial, coarse[1:-1]]), target[rows], step.weights[rows], rows
    selection = Selection(rule_columns)
    if penalty is not None:
        selection = select_modifiers(step, rule_columns, penalty, base, *arrays)
    elif len(rule_columns) * _MIN_ROWS_PER_MODIFIER > len(step.x):
        raise DTRError(
            f"Stage {step.stage}: {len(step.x):,} patients are too few for a dose rule with "
            f"{len(rule_columns):,} unpenalised columns. Use `penalty='l1'`, or fewer terms."
        )
    design = replace(design, modifiers=selection.columns)
    if len(others := np.setdiff1d(step.raw.outcome_columns, rule_columns)):
        dose_terms = ResponseFeatures(design, step, rows).build_dose_terms(dose)
        base = np.concatenate([main, dose_terms])
        extra = select_modifiers(step, others, L1(), base, *arrays).columns
        design = replace(design, modifiers=np.append(selection.columns, extra))
    return design, selection


def search_dose_rule(
    step: DecisionData,
    target: FloatArray,
    distribution: DoseDistribution,
    support: DoseSupport | None,
    penalty: L1 | None,
) -> tuple[StageFit, DoseResponse]:
    """Return the rule for `target` at `step`, within `support`, and its outcome model.

    The objective is the outcome model at the rule's dose, plus the model's residuals under the
    kernel weights of `distribution`. A first maximum is the pilot of a second, sharper model.
    """
    assert step.spec.dose_range is not None
    intercepts = fit_dose_intercepts(step, target)
    target = target - intercepts.held_out[0]
    design, selection = select_response_design(step, target, distribution, penalty)
    rows, columns, dose = get_search_rows(step), selection.columns, get_doses(step)
    x, weights = add_intercept(step.x[rows][:, columns]), step.weights[rows]
    bounds = np.array(step.spec.dose_range)[:, None] * np.ones(len(x))
    if support is not None:
        bounds = support.compute_bounds(step.get_imputed_columns(support.columns, rows))
    low = bounds.min()
    spacing = (bounds.max() - low) / (_GRID_SIZE - 1) or 1.0
    grid = low + spacing * np.arange(_GRID_SIZE)
    objective = _RuleObjective(x, (bounds - low) / spacing, weights / weights.sum())
    width = max(distribution.learning_bandwidth, spacing)
    kernel_weights = distribution.compute_weights(step, grid[:, None], width, rows)

    def tabulate_values(response: DoseResponse) -> tuple[FloatArray, FloatArray]:
        features = ResponseFeatures(response.design, step, rows)
        effect = response.dose_coef @ features.build_dose_terms(dose[rows])
        residual = target[rows] - response.main_coef @ features.main - effect
        return response.tabulate_effects(features, grid), kernel_weights * residual

    def build_rule(coef: FloatArray, limits: DoseSupport | None) -> LinearDoseRule:
        in_dose_units = np.append(low, 0 * columns) + coef * spacing
        return LinearDoseRule.from_standardized(step, columns, in_dose_units[None], limits)

    table, correction = tabulate_values(fit_response(step, target, design, rows))
    coef = objective.maximize(table + correction, objective.list_starts(table))
    design = select_main_effects(step, target, design.add_pilot(step, build_rule(coef, None)))
    response = replace(fit_response(step, target, design), intercepts=intercepts)
    table, correction = tabulate_values(response)
    coef = objective.maximize(table, [coef])
    if share := objective.estimate_correction_share(correction, coef):
        coef = objective.maximize(table + share * correction, [coef])
    return StageFit(build_rule(coef, support), compute_path=selection.compute_path), response
