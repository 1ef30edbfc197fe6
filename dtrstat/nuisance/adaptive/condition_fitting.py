"""Fit one condition of a basis: its thresholds, its coefficients and its choice of terms."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtrstat.nuisance.adaptive.conditions import Condition, IndexTerm
from dtrstat.nuisance.adaptive.joint_regression import JointFit
from dtrstat.nuisance.adaptive.term_grid import TermGrid, select_best_per_group
from dtrstat.utils.linalg import solve_symmetric
from dtrstat.utils.typing import FloatArray

MAX_TERMS = 20
MIN_STAIRCASE_STEPS = 3
BOUNDARY_WEIGHT_FLOOR = 1e-4
MAX_ITERATIONS = 25
MAX_TERM_CHANGES = 3
"""The most terms that enter, and the most that leave, in one Gauss-Newton step."""
SHORTLIST_SIZE = 5
DEVIANCE_TOLERANCE = 1.0

COEFFICIENT_PENALTY = 2.0
"""Akaike's penalty for an estimated coefficient. The choice of its column costs more."""
THRESHOLD_PENALTY = 4.0

STEP_RIDGE = 0.03
"""Keeps the coefficients of steps finite where they separate the rows."""
SMOOTH_RIDGE = 2000.0
"""Divided by n squared, so that a sharp boundary is smoothed over a fixed number of rows."""
GATE_SCALE = 3.0
"""A step that overrides a boundary needs about this many times the boundary's slope."""
DAMPING_FACTORS = (0.2, 10.0, 200.0)
"""Levenberg-Marquardt damping, relative to the inverse mean square of the coefficients."""
MAX_POINTS = (1, 1.45, 2, 3)
"""The values to which the largest coefficient is scaled before all are rounded to whole points."""


@dataclass(frozen=True)
class ConditionFitter:
    """Minimises the deviance plus a penalty for each term and product.

    Attributes:
        grid: The candidate terms.
        column_penalties: The penalty for choosing each column of `grid.x`.
        has_smooth_terms: Whether a condition may gain terms other than steps.
        has_sigmoids: Whether a new threshold may grow into a sigmoid of several terms.
    """

    grid: TermGrid
    column_penalties: Sequence[float]
    has_smooth_terms: bool = True
    has_sigmoids: bool = True

    def compute_term_penalty(self, fit: JointFit, term: IndexTerm) -> float:
        """Return the penalty in `fit` for the choice of the column and threshold of `term`."""
        penalty = self.column_penalties[term.column] + THRESHOLD_PENALTY * (term.kind == "step")
        return penalty * fit.regression.column_design_effects[term.column]

    def compute_criterion(self, fit: JointFit) -> float:
        """Return the penalised deviance of `fit`; lower is better."""
        conditions, products = fit.basis.conditions, fit.basis.products
        coef_count = len(products) * (fit.regression.degrees_of_freedom + 1)
        coef_count += sum(len(c.coef) + 1 for c in conditions if not c.is_indicator)
        terms = sum(self.compute_term_penalty(fit, term) for c in conditions for term in c.terms)
        return fit.deviance + COEFFICIENT_PENALTY * coef_count + terms + sum(map(len, products))

    def refine_condition(self, fit: JointFit, index: int) -> JointFit:
        """Update condition `index`; a sigmoid is also pruned and, if that pays, rounded."""
        if fit.basis.conditions[index].is_indicator:
            return self.refine_thresholds(fit, index)
        fit = self._prune_terms(self.fit_sigmoid(fit, index), index)
        if self.has_smooth_terms:
            fit = self._merge_terms(fit, index)
        return self._round_to_points(fit, index)

    def refine_thresholds(self, fit: JointFit, index: int) -> JointFit:
        """Move each threshold of condition `index` to its best value, one at a time."""
        condition, x = fit.basis.conditions[index], self.grid.x
        terms = list(condition.terms)
        if all(term.kind != "step" for term in terms):
            return fit
        curvature, moment = fit.compute_row_losses(index)
        total = condition.compute_index(x)
        for position, coef in enumerate(condition.coef[1:]):
            if (term := terms[position]).kind == "step":
                total -= coef * term.evaluate(x)
                below, above = condition.apply_link(total), condition.apply_link(total + coef)
                gains = (above - below) * (2 * moment - curvature * (above + below))
                threshold = self.grid.find_best_threshold(term.column, gains)
                terms[position] = IndexTerm(term.column, "step", threshold)
                total += coef * terms[position].evaluate(x)
        if tuple(terms) == condition.terms:
            return fit
        return fit.replace_condition(index, replace(condition, terms=tuple(terms)))

    def fit_sigmoid(
        self, fit: JointFit, index: int, max_iterations: int = MAX_ITERATIONS
    ) -> JointFit:
        """Alternate stepwise Gauss-Newton updates of condition `index` with threshold updates."""
        for _ in range(max_iterations):
            updated = self.refine_thresholds(self._update_terms(fit, index, may_add=True), index)
            improvement = self.compute_criterion(fit) - self.compute_criterion(updated)
            if improvement > 0:
                fit = updated
            if improvement < DEVIANCE_TOLERANCE:
                break
        return fit

    def _prune_terms(self, fit: JointFit, index: int) -> JointFit:
        """Remove terms from condition `index`, weakest first, while the criterion falls.

        Each removal is refitted, because Wald statistics are unreliable in a saturated sigmoid.
        """
        while len((condition := fit.basis.conditions[index]).terms) > 1:
            values, (curvature, moment) = fit.condition_values[index], fit.compute_row_losses(index)
            design = np.array([term.evaluate(self.grid.x) for term in condition.terms])
            boundary_weights = curvature * values * (1 - values) + 1e-300
            means = design @ boundary_weights / boundary_weights.sum()
            total = condition.coef[0] + condition.coef[1:] @ design
            reduced = condition.apply_link(
                total - condition.coef[1:, None] * (design - means[:, None])
            )
            weakest = int((reduced**2 @ curvature - 2 * reduced @ moment).argmin())
            coef = np.delete(condition.coef, 1 + weakest)
            coef[0] += condition.coef[1 + weakest] * means[weakest]
            terms = condition.terms[:weakest] + condition.terms[weakest + 1 :]
            trial = self.refine_thresholds(
                fit.replace_condition(index, Condition(terms, coef)), index
            )
            trial = self._update_terms(trial, index, may_add=False)
            if self.compute_criterion(trial) >= self.compute_criterion(fit):
                break
            fit = trial
        return fit

    def _merge_terms(self, fit: JointFit, index: int) -> JointFit:
        """Try one linear or log term for each column that has several in condition `index`.

        Single additions and removals cannot leave a staircase, or a parabola that imitates a log.
        """
        condition, grid = fit.basis.conditions[index], self.grid
        counts = Counter(term.column for term in condition.terms)
        columns = {t.column for t in condition.terms if t.kind != "step"}
        if max(counts.values()) < (2 if columns else MIN_STAIRCASE_STEPS):
            return fit
        columns |= {column for column, count in counts.items() if count > 1}
        kept = [term for term in condition.terms if term.column not in columns]
        linear = {
            t.column: t for t in grid.smooth_terms if t.column in columns and t.kind == "linear"
        }
        logs = {t.column: t for t in grid.smooth_terms if t.column in columns and t.kind == "log"}
        values, fits = fit.condition_values[index], [fit]
        weights = values * (1 - values) + BOUNDARY_WEIGHT_FLOOR
        for merged in (linear, linear | logs)[: 1 + bool(logs)] if linear else ():
            terms = (*kept, *merged.values())
            design = np.vstack([np.ones(len(values)), *(term.evaluate(grid.x) for term in terms)])
            weighted = design * weights
            coef = solve_symmetric(weighted @ design.T, weighted @ condition.compute_index(grid.x))
            trial = self.fit_sigmoid(
                fit.replace_condition(index, Condition(terms, coef / 2)), index
            )
            fits.append(self._prune_terms(trial, index))
        return min(fits, key=self.compute_criterion)

    def _round_to_points(self, fit: JointFit, index: int) -> JointFit:
        """Replace condition `index` by a cutoff on whole points, if the criterion falls."""
        condition = fit.basis.conditions[index]
        steps = [term for term in condition.terms if term.kind == "step"]
        if not steps:
            return fit
        coef = condition.coef[1:][[term.kind == "step" for term in condition.terms]]
        design = np.array([term.evaluate(self.grid.x) for term in steps])
        curvature, moment = fit.compute_row_losses(index)
        roundings = np.round(np.outer(MAX_POINTS, coef / (np.abs(coef).max() + 1e-300))).astype(
            np.intp
        )
        fits = [fit]
        for points in np.unique(
            roundings // np.gcd.reduce(roundings, axis=1)[:, None].clip(1), axis=0
        ):
            totals = (points @ design).astype(np.intp)
            gains = np.bincount(totals - totals.min(), 2 * moment - curvature)
            if len(gains) > 1:
                cutoff = totals.min() + gains[:-1].cumsum().argmin() + 0.5
                terms = tuple(term for term, point in zip(steps, points, strict=True) if point)
                rounded = Condition(
                    terms, np.append(-cutoff, points[points != 0]), is_indicator=True
                )
                fits.append(self.refine_thresholds(fit.replace_condition(index, rounded), index))
        return min(fits, key=self.compute_criterion)

    def _update_terms(self, fit: JointFit, index: int, *, may_add: bool) -> JointFit:
        """Take one damped Gauss-Newton step in condition `index`, in which its terms may change."""
        condition, x = fit.basis.conditions[index], self.grid.x
        values, scale = fit.condition_values[index], np.sqrt(fit.precisions)[:, None]
        slopes = fit.compute_slopes(index) * (values * (1 - values)) * scale
        gradient, curvature = (slopes * fit.residuals * scale).sum(axis=0), (slopes**2).sum(axis=0)
        terms = list(condition.terms)
        if may_add:
            terms += self._shortlist_terms(condition, gradient, curvature)
        design = np.array([np.ones(len(x)), *(term.evaluate(x) for term in terms)])
        hessian = compute_profile_hessian(fit, design, slopes)
        # Beside smooth terms, a step must be free to grow with them.
        is_score = all(term.kind == "step" for term in condition.terms)
        smooth_ridge = SMOOTH_RIDGE / len(x) ** 2
        step_ridge = STEP_RIDGE if is_score else min(STEP_RIDGE, smooth_ridge / GATE_SCALE**2)
        ridge = [step_ridge if term.kind == "step" else smooth_ridge for term in terms]
        penalties = COEFFICIENT_PENALTY + np.array(
            [0, *(self.compute_term_penalty(fit, t) for t in terms)]
        )
        size = len(condition.coef)
        start = np.append(condition.coef, np.zeros(len(design) - size))
        for factor in DAMPING_FACTORS:
            damped = hessian + np.eye(len(start)) * factor / (1 + np.mean(condition.coef[1:] ** 2))
            system, moment = damped + np.diag([1e-6, *ridge]), design @ gradient + damped @ start
            selections = [select_forward(system, moment, size, penalties)]
            if factor == DAMPING_FACTORS[0]:
                reduced = eliminate_backward(system, moment, selections[0], penalties)
                selections = [reduced] * (reduced != selections[0]) + selections
            for active in selections:
                coef = np.linalg.solve(system[active][:, active], moment[active])
                trial = fit.replace_condition(
                    index, Condition(tuple(terms[k - 1] for k in active[1:]), coef)
                )
                if self.compute_criterion(trial) < self.compute_criterion(fit):
                    return trial
        return fit

    def _shortlist_terms(
        self, condition: Condition, gradient: FloatArray, curvature: FloatArray
    ) -> list[IndexTerm]:
        """Return the terms not in `condition` with the highest unadjusted score statistics."""
        grid, total = self.grid, curvature.sum() + 1e-12
        centered = gradient - curvature * (gradient.sum() / total)
        scores, masses = (np.array([centered, curvature], np.float32) @ grid.step_values.T).astype(
            float
        )
        statistics = scores**2 / (np.abs(masses * (1 - masses / total)) + 1e-4 * total)
        terms = [
            *map(
                grid.get_step, select_best_per_group(statistics, grid.step_columns, SHORTLIST_SIZE)
            )
        ]
        if self.has_smooth_terms:
            smooth = grid.smooth_values
            variances = smooth**2 @ curvature - (smooth @ curvature) ** 2 / total
            order = np.argsort(-((smooth @ centered) ** 2) / (variances + 1e-4 * total))
            terms += [grid.smooth_terms[k] for k in order[:SHORTLIST_SIZE]]
            columns = {term.column for term in condition.terms if term.kind != "step"}
            terms += [term for term in grid.smooth_terms if term.column in columns]
        return [term for term in dict.fromkeys(terms) if term not in condition.terms]


def compute_profile_hessian(fit: JointFit, design: FloatArray, slopes: FloatArray) -> FloatArray:
    """Return the Gauss-Newton Hessian with the other coefficients of `fit` profiled out.

    This is the variable projection of Golub and Pereyra (1973).

    Args:
        fit: The current fit.
        design: The terms of an index, shape (n_terms, n_samples).
        slopes: Derivatives of the scaled fitted values by the index, (n_responses, n_samples).
    """
    hessian = (design * (slopes**2).sum(axis=0)) @ design.T
    for row, projector, basis, inverse_gram in zip(
        slopes, fit.regression.projectors, fit.design, fit.inverse_gram, strict=True
    ):
        jacobian = design * row
        on_covariates, on_basis = jacobian @ projector.T, jacobian @ basis.T
        hessian -= on_covariates @ on_covariates.T + on_basis @ inverse_gram @ on_basis.T
    return hessian


def select_forward(
    hessian: FloatArray, moment: FloatArray, size: int, penalties: FloatArray
) -> list[int]:
    """Extend the first `size` coefficients b by those that lower b'Hb - 2 b'm by their `penalties`.

    H is `hessian` and m is `moment`.
    """
    active = list(range(size))
    for _ in range(min(MAX_TERM_CHANGES, MAX_TERMS + 1 - size, len(moment) - size)):
        regressed = np.linalg.solve(hessian[active][:, active], hessian[active])
        variances = hessian.diagonal() - (regressed * hessian[active]).sum(axis=0)
        gains = (moment - moment[active] @ regressed) ** 2 / np.maximum(variances, 1e-9) - penalties
        gains[active] = 0
        if gains.max() <= 0:
            break
        active.append(int(gains.argmax()))
    return active


def eliminate_backward(
    hessian: FloatArray, moment: FloatArray, active: list[int], penalties: FloatArray
) -> list[int]:
    """Return `active` without the coefficients whose Wald statistic is below their `penalties`.

    The loss is as in `select_forward`. The intercept and one term always stay.
    """
    active = active.copy()
    for _ in range(min(MAX_TERM_CHANGES, len(active) - 2)):
        inverse = np.linalg.inv(hessian[active][:, active])
        margins = ((inverse @ moment[active]) ** 2 / inverse.diagonal() - penalties[active])[1:]
        if margins.min() >= 0:
            break
        del active[1 + int(margins.argmin())]
    return active
