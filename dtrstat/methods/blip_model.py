"""One stage's linear model: main effects, plus each arm's effect, linear in the rule's terms."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dtrstat.formula.limits import MAX_REGRESSION_COEFFICIENTS
from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.regression import StageRegression
from dtrstat.nuisance.base import select_columns
from dtrstat.policy.arm_selection import select_arms
from dtrstat.rules.base import LearnerOptions, RuleWarmStart, StageFit
from dtrstat.rules.linear import build_linear_rule
from dtrstat.solvers.lasso import Lasso
from dtrstat.solvers.quadratic import QuadraticLoss
from dtrstat.utils.arm_arrays import (
    compute_effective_sample_size,
    encode_one_hot,
    prepend_reference_arm,
    take_per_patient,
)
from dtrstat.utils.errors import DTRError
from dtrstat.utils.linalg import add_intercept, invert_cholesky, make_row_chunks
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_ROWS_PER_UNPENALIZED_COLUMN = 20
_TIE_THRESHOLD = 10.83
"""The 0.999 quantile of chi-squared, below which a squared z-statistic counts as a tie."""
_MAX_TIE_TEST_ROWS = 5_000


def get_main_effect_columns(step: DecisionData, whole_history: bool) -> IntArray:
    """Return the design columns of `step` with a main effect: its formula's, or `whole_history`."""
    if whole_history or step.spec.outcome_model.terms is not None:
        return np.union1d(step.raw.outcome_columns, step.raw.rule_columns).astype(np.intp)
    return step.raw.formula_columns


def build_interactions(main: FloatArray, tailoring: FloatArray, codes: FloatArray) -> FloatArray:
    """Return [`main`, code x (1, `tailoring`) for each row of `codes`], as (columns, patients)."""
    effects = codes[:, None, :] * add_intercept(tailoring).T
    return np.concatenate([main.T, effects.reshape(-1, len(main))])


def estimate_level_intercepts(
    step: DecisionData, target: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return each patient's held-out intercept for the large factors of `step`; 0 if it has none.

    They are those of a linear model of `target` under `weights`, with the rule's interactions.
    """

    def build_treatment_terms() -> FloatArray:
        x, indicators = step.rule_features.x, encode_one_hot(step.arm, step.arm_count)[1:]
        return build_interactions(x[:, :0], x, 2.0 * indicators)

    return step.fit_level_intercepts(target, weights, build_treatment_terms).held_out[0]


@dataclass(frozen=True)
class _LassoWarmStart(RuleWarmStart):
    """The lasso's `strength`, and the `noise_variance` that it is measured against."""

    strength: float
    noise_variance: float


@dataclass(frozen=True)
class BlipModel:
    """The regression of `target` on [1, main effects, arm x (1, the rule's columns)].

    Attributes:
        weights: The regression's own, shape (patients,).
        options: The penalty and, in a bootstrap refit, its warm start.
        is_instrumented: Whether each arm's indicator, less its propensity, is the instrument for
            that indicator.
        prognostic_score: One more main effect, which is never penalised.
    """

    step: DecisionData
    target: FloatArray
    weights: FloatArray
    options: LearnerOptions
    is_instrumented: bool = False
    prognostic_score: FloatArray | None = None

    @cached_property
    def main_columns(self) -> IntArray:
        """With no penalty, the formula is the model; the lasso also has the earlier history."""
        return get_main_effect_columns(self.step, whole_history=self.options.penalty is not None)

    @cached_property
    def main_effects(self) -> FloatArray:
        """The intercept, `main_columns` and any prognostic score, shape (patients, columns)."""
        x, score = select_columns(self.step.x, self.main_columns), self.prognostic_score
        return add_intercept(x if score is None else np.column_stack([x, score]))

    @cached_property
    def target_mean(self) -> float:
        """Subtracted from the target, so that its level costs no precision."""
        return float(np.average(self.target, weights=self.step.weights))

    @cached_property
    def baseline_offset(self) -> FloatArray:
        """`target_mean` plus the intercepts of any large factors, shape (patients,)."""
        return self.target_mean + estimate_level_intercepts(self.step, self.target, self.weights)

    @cached_property
    def arm_indicators(self) -> FloatArray:
        """Shape (arms - 1, patients), without the reference arm."""
        return encode_one_hot(self.step.arm, self.step.arm_count)[1:].astype(float)

    @cached_property
    def arm_rates(self) -> FloatArray:
        """Indicators are centred on these, so that the lasso treats every arm alike."""
        return (self.arm_indicators @ self.weights)[:, None] / (self.weights.sum() or 1)

    @cached_property
    def quadratic_loss(self) -> QuadraticLoss:
        """The weighted squared error; if instrumented, that of two-stage least squares."""
        weights = self.weights / (self.weights.mean() or 1)
        x, indicators, width = (
            self.step.rule_features.x,
            self.arm_indicators,
            self.main_effects.shape[1],
        )
        effect_count = len(indicators) * (x.shape[1] + 1)
        if width + effect_count > MAX_REGRESSION_COEFFICIENTS:
            raise DTRError(
                f"Stage {self.step.stage}: this method's regression has {width + effect_count:,} "
                f"coefficients; the limit is {MAX_REGRESSION_COEFFICIENTS:,}. Use fewer terms, or "
                "the default method."
            )
        gram = np.zeros((1 + width + effect_count * (1 + self.is_instrumented),) * 2)
        for rows in make_row_chunks(len(x)):
            codes = indicators[:, rows] - self.arm_rates
            if self.is_instrumented:
                codes = np.concatenate(
                    [codes, indicators[:, rows] - self.step.propensity[1:, rows]]
                )
            design = build_interactions(self.main_effects[rows], x[rows], codes)
            table = np.concatenate([(self.target[rows] - self.baseline_offset[rows])[None], design])
            table *= np.sqrt(weights[rows])
            gram += table @ table.T
        regressors, total = slice(1, 1 + width + effect_count), float(gram[0, 0])
        size = max(compute_effective_sample_size(weights), 1)
        loss = QuadraticLoss(
            gram[regressors, regressors], gram[0, regressors], total, size, len(x) / size
        )
        if not self.is_instrumented:
            return loss
        instruments = np.r_[1 : 1 + width, regressors.stop : len(gram)]
        projection = invert_cholesky(gram[instruments][:, instruments]) @ gram[instruments]
        fitted, moment = projection[:, regressors], projection[:, 0] @ projection[:, regressors]
        projected = replace(loss, hessian=fitted.T @ fitted, moment=moment)
        coef = projected.solve_coefficients()
        residual_sum = total - coef @ (2 * loss.moment - loss.hessian @ coef)
        return replace(projected, total_sum_of_squares=float(residual_sum + coef @ moment))

    def fit(self, *, keep_residual: bool) -> StageRegression:
        """Return the rule and the pseudo-outcome.

        Args:
            keep_residual: The pseudo-outcome is the target plus the estimated regret, rather than
                the fitted value under the best arm.
        """
        step, width = self.step, self.main_effects.shape[1]
        coef, stage_fit = self._estimate_coefficients()
        effects = coef[width:].reshape(step.arm_count - 1, -1)
        scores = effects[:, :1] + effects[:, 1:] @ step.rule_features.x.T
        blips, arms = prepend_reference_arm(scores), select_arms(scores, step.feasible_mask)
        if keep_residual:
            baseline = self.target - take_per_patient(blips, step.arm)
        else:
            baseline = (
                self.baseline_offset
                + self.main_effects @ coef[:width]
                - self.arm_rates[:, 0] @ scores
            )
        needs_ties = step.stage > 1 and self.options.warm_start is None
        tie_rate = self._compute_tie_rate(coef, blips, arms) if needs_ties else 0.0
        return StageRegression(stage_fit, baseline + take_per_patient(blips, arms), tie_rate)

    def _build_stage_fit(self, coef: FloatArray, detail: str) -> StageFit:
        effects = coef[self.main_effects.shape[1] :].reshape(self.step.arm_count - 1, -1)
        rule = build_linear_rule(self.step.rule_features, effects)
        return StageFit(rule, detail=detail, warm_start=RuleWarmStart())

    def _estimate_coefficients(self) -> tuple[FloatArray, StageFit]:
        loss, groups, penalty = self.quadratic_loss, self._assign_groups(), self.options.penalty
        if penalty is None or groups.max() < 0:
            if len(groups) > len(self.target):
                raise DTRError(
                    f"Stage {self.step.stage}: least squares cannot estimate {len(groups):,} "
                    f"coefficients from {len(self.target):,} patients. Use `penalty='l1'`, or "
                    "fewer terms."
                )
            coef = loss.solve_coefficients()
            return coef, self._build_stage_fit(coef, "least squares")
        start = s if isinstance(s := self.options.warm_start, _LassoWarmStart) else None
        lasso, strength = (
            Lasso(loss, groups, start.noise_variance if start else None),
            (start or penalty).strength,
        )
        strength = lasso.select_strength() if strength is None else strength
        solutions, converged = lasso.solve_path(np.array([strength]), 1e-3 if start else 1e-7)
        coef = lasso.compute_coefficients(solutions[0])
        debiased_coef = None
        if start:  # Refits undo the shrinkage, or the intervals would share its bias.
            is_selected = (coef != 0) | (groups < 0)
            debiased = loss.solve_debiased_coefficients(np.flatnonzero(is_selected))
            coef, width = debiased * is_selected, self.main_effects.shape[1]
            debiased_coef = debiased[width:].reshape(self.step.arm_count - 1, -1)
        term_count = int(self.step.rule_features.groups.max(initial=-1)) + 1
        return coef, replace(
            self._build_stage_fit(coef, f"lasso, strength {strength:.2g}"),
            converged=converged,
            compute_path=partial(lasso.compute_path, strength, term_count) if term_count else None,
            warm_start=_LassoWarmStart(strength, lasso.noise_variance),
            debiased_coef=debiased_coef,
        )

    def _assign_groups(self) -> IntArray:
        """Return each coefficient's group: the rule's terms, then the main effects if many."""
        rule_groups, columns = self.step.rule_features.groups, self.main_columns
        main_groups = np.full(self.main_effects.shape[1], -1)
        if len(columns) * _ROWS_PER_UNPENALIZED_COLUMN > len(self.target):
            terms = np.unique([self.step.raw.column_terms[j] for j in columns], return_inverse=True)
            main_groups[1 : 1 + len(columns)] = rule_groups.max(initial=-1) + 1 + terms[1]
        effect_groups = np.tile(np.append(-1, rule_groups), self.step.arm_count - 1)
        return np.concatenate([main_groups, effect_groups])

    def _compute_tie_rate(self, coef: FloatArray, blips: FloatArray, arms: IntArray) -> float:
        """Return the share of patients whose `arms` do not significantly beat every other."""
        step, loss, active = self.step, self.quadratic_loss, np.flatnonzero(coef)
        if not len(active):
            return 1.0
        inverse_root = np.zeros((len(active), len(coef)))
        inverse_root[:, active] = invert_cholesky(loss.hessian[active][:, active])
        inverse_root = inverse_root[:, self.main_effects.shape[1] :]
        explained = float(coef @ (2 * loss.moment - loss.hessian @ coef))
        noise_variance = loss.estimate_noise_variance(explained, len(active))
        rows = sample_rows(len(arms), _MAX_TIE_TEST_ROWS, step.seed)
        x, arms, blips = (
            step.rule_features.x[rows],
            arms[rows],
            np.ascontiguousarray(blips[:, rows]),
        )
        contrasts, is_tied = np.arange(1, len(blips))[:, None], np.zeros(len(x), bool)
        for arm, blip in enumerate(blips):
            design = build_interactions(x[:, :0], x, 1.0 * (arms == contrasts) - (arm == contrasts))
            variance = noise_variance * ((inverse_root @ design) ** 2).sum(axis=0)
            is_feasible = True if step.feasible_mask is None else step.feasible_mask[arm, rows]
            is_close = (take_per_patient(blips, arms) - blip) ** 2 <= _TIE_THRESHOLD * variance
            is_tied |= (arms != arm) & is_feasible & is_close
        return float(np.average(is_tied, weights=step.weights[rows]))
