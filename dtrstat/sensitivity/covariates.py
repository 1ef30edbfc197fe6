"""The gamma that omitting each measured covariate from the propensity model would imply."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dtrstat.data import StageEncoder
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import PROPENSITY_CLIP_THRESHOLD
from dtrstat.nuisance.logistic import FittedLogistic
from dtrstat.nuisance.propensity import add_feasibility_indicators, find_restricted_arms
from dtrstat.sensitivity.regime_arrays import is_confoundable
from dtrstat.utils.arm_arrays import compute_multinomial_information, compute_softmax
from dtrstat.utils.linalg import add_intercept, invert_cholesky, solve_symmetric
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

GAMMA_QUANTILE = 0.95
_MAX_ROW_COUNT, _QUADRATURE_POINT_COUNT = 3000, 10
_MAX_ITERATIONS, _LOGIT_TOLERANCE, _MAX_LOGIT_STEP, _RIDGE = 50, 0.003, 2.0, 1e-6
_MAX_FIXED_INFORMATION_STEPS = 6


def build_covariate_table(study: FittedStudy) -> pd.DataFrame:
    """Return `gamma` and `max_gamma` by stage and covariate, the strongest first in each stage."""
    rows = [
        (step.stage, name, *gammas)
        for step, encoder in zip(study.fit.decision_steps, study.data.encoders, strict=True)
        if is_confoundable(step)
        for name, gammas in _compute_implied_gammas(step, encoder).items()
    ]
    dtypes = {"stage": int, "covariate": str, "gamma": float, "max_gamma": float}
    table = pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
    table = table.sort_values(["stage", "gamma"], ascending=[True, False])
    return table.set_index(["stage", "covariate"])


def _compute_implied_gammas(
    step: DecisionData, encoder: StageEncoder
) -> dict[str, tuple[float, float]]:
    """Return, by data column, the `GAMMA_QUANTILE` and the maximum of the patients' odds ratios."""
    rows, columns = (
        sample_rows(len(step.arm), _MAX_ROW_COUNT, step.seed),
        step.raw.propensity_columns,
    )
    x = add_feasibility_indicators(step, find_restricted_arms(step.raw))[rows]
    mask, weights = step.raw.observable_mask, step.weights[rows]
    projection = _LogisticProjection(
        step.propensity[:, rows], weights / weights.sum(), None if mask is None else mask[:, rows]
    )
    sources = [encoder.design.get_source_columns([j]) for j in columns]
    design = _build_design(step, x, [])
    full, gammas = projection.fit_model(design), {}
    full_log_odds = projection.compute_log_odds(full.coef @ design.T)
    for name in dict.fromkeys(name for names in sources for name in names):
        omitted = [j for j, names in enumerate(sources) if name in names]
        logits = None
        if not _is_in_adaptive_term(step, omitted):
            logits = projection.omit_columns(design, full, 1 + np.array(omitted))
        if logits is None:
            reduced = _build_design(step, x, omitted)
            logits = projection.fit_model(reduced).coef @ reduced.T
        ratios = np.exp(np.abs(projection.compute_log_odds(logits) - full_log_odds).max(axis=0))
        quantile = np.quantile(ratios, GAMMA_QUANTILE, weights=weights, method="inverted_cdf")
        gammas[name] = float(quantile), float(ratios.max())
    return gammas


def _is_in_adaptive_term(step: DecisionData, columns: list[int]) -> bool:
    """Return whether an adaptive term of the propensity model of `step` reads any of `columns`."""
    fit = step.fitted_propensity
    conditions = fit.model.basis.conditions if isinstance(fit, FittedLogistic) else ()
    return any(term.column in columns for condition in conditions for term in condition.terms)


def _build_design(step: DecisionData, x: FloatArray, omitted: list[int]) -> FloatArray:
    """Return the design of the propensity model of `step` for `x`, without the `omitted` columns.

    Its adaptive terms are averaged over the distribution of those columns.
    """
    design, fit = add_intercept(np.delete(x, omitted, axis=1)), step.fitted_propensity
    if not (isinstance(fit, FittedLogistic) and fit.model.basis.products):
        return design
    levels = (np.arange(_QUADRATURE_POINT_COUNT) + 0.5) / _QUADRATURE_POINT_COUNT
    modified, terms = x.copy(), []
    ranks = (levels * len(x)).astype(np.intp)
    ordered: FloatArray = np.sort(x[:, omitted], axis=0)
    for values in ordered[ranks]:
        modified[:, omitted] = values
        terms.append(fit.model.basis.evaluate(modified))
    return np.column_stack([design, np.mean(terms, axis=0).T])


@dataclass(frozen=True)
class _LogisticFit:
    """Coefficients, shape (arms - 1, columns), and the `information` in their flattened form."""

    coef: FloatArray
    information: FloatArray

    @cached_property
    def covariance(self) -> FloatArray:
        """The inverse of `information`."""
        root = invert_cholesky(self.information)
        return root.T @ root


@dataclass(frozen=True)
class _LogisticProjection:
    """Logistic regressions of the fitted `propensity`, shape (arms, patients).

    On the model's own columns this equals a refit to the arms received. It has no sampling error
    of its own, so a subsample suffices, and it applies to a scikit-learn classifier too.

    Attributes:
        weights: They sum to 1.
    """

    propensity: FloatArray
    weights: FloatArray
    observable_mask: BoolArray | None

    def _compute_score(
        self, design: FloatArray, coef: FloatArray, fitted: FloatArray
    ) -> FloatArray:
        """Return the flattened gradient at `coef`, whose probabilities are `fitted`."""
        return (((self.propensity - fitted)[1:] * self.weights) @ design - _RIDGE * coef).ravel()

    def _compute_rms(self, logit_change: FloatArray) -> float:
        return float(np.sqrt(np.max(logit_change**2 @ self.weights)))

    def fit_model(self, design: FloatArray) -> _LogisticFit:
        """Return the regression on `design`, by damped Newton steps."""
        coef = np.zeros((len(self.propensity) - 1, design.shape[1]))
        logits = coef @ design.T
        for _ in range(_MAX_ITERATIONS):
            fitted = compute_softmax(logits, self.observable_mask)
            information = compute_multinomial_information(design, fitted, self.weights)
            information[np.diag_indices_from(information)] += _RIDGE
            score = self._compute_score(design, coef, fitted)
            change = solve_symmetric(information, score).reshape(coef.shape)
            logit_change = change @ design.T
            size = self._compute_rms(logit_change)
            damping = _MAX_LOGIT_STEP / max(size, _MAX_LOGIT_STEP)
            coef, logits = coef + damping * change, logits + damping * logit_change
            if size < _LOGIT_TOLERANCE:
                break
        return _LogisticFit(coef, information)

    def omit_columns(
        self, design: FloatArray, full: _LogisticFit, columns: IntArray
    ) -> FloatArray | None:
        """Return the logits of the regression on `design` without `columns`, starting at `full`.

        Every step uses the information of `full`, so its cost is linear in the columns. The result
        is None if those steps converge slowly, as they do without a strong covariate.
        """
        coef, covariance = full.coef, full.covariance
        omitted = np.arange(coef.size).reshape(coef.shape)[:, columns].ravel()
        regression = solve_symmetric(covariance[np.ix_(omitted, omitted)], covariance[omitted])
        logits, change = coef @ design.T, np.zeros(coef.size)
        for iteration in range(_MAX_FIXED_INFORMATION_STEPS):
            change -= (coef.ravel() + change)[omitted] @ regression
            logit_change = change.reshape(coef.shape) @ design.T
            coef, logits = coef + change.reshape(coef.shape), logits + logit_change
            if iteration and self._compute_rms(logit_change) < _LOGIT_TOLERANCE / 10:
                return logits
            fitted = compute_softmax(logits, self.observable_mask)
            change = covariance @ self._compute_score(design, coef, fitted)
        return None

    def compute_log_odds(self, logits: FloatArray) -> FloatArray:
        """Return each arm's clipped log odds against the others, given its `logits`."""
        fitted = compute_softmax(logits, self.observable_mask)
        fitted = fitted.clip(PROPENSITY_CLIP_THRESHOLD, 1 - PROPENSITY_CLIP_THRESHOLD)
        return np.log(fitted / (1 - fitted))
