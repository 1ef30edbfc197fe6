"""dWOLS (Schulz and Moodie, 2021) and G-estimation for an effect that is quadratic in the dose."""

import numpy as np
from scipy.special import expit
lazy from scipy.optimize import minimize

from dtrstat.doses.distribution import get_doses
from dtrstat.doses.response import fit_dose_intercepts
from dtrstat.doses.rules import DoseSupport, QuadraticDoseRule, maximize_quadratic
from dtrstat.doses.selection import Selection, select_modifiers
from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.base import Method
from dtrstat.methods.blip_model import build_interactions, get_main_effect_columns
from dtrstat.methods.dwols import DWOLS
from dtrstat.rules.base import StageFit
from dtrstat.solvers.garrote import L1
from dtrstat.utils.errors import DTRError
from dtrstat.utils.linalg import add_intercept
from dtrstat.utils.typing import FloatArray, IntArray

_BIN_COUNT = 3
_WEIGHT_CAP_LEVEL = 0.99


def fit_quadratic_blip(
    step: DecisionData,
    target: FloatArray,
    method: Method,
    support: DoseSupport | None,
    penalty: L1 | None,
) -> tuple[StageFit, FloatArray]:
    """Return the rule of `method` for `target` at `step`, and `target` plus the estimated regret.

    The regret is against the best dose in the whole range; only the rule is limited to `support`.
    With a `penalty`, the terms that a group lasso selects are refitted without it.
    """
    dose, weights, columns = get_doses(step), step.weights, step.raw.rule_columns
    unit = float(np.abs(dose).max())
    main = add_intercept(step.x[:, get_main_effect_columns(step, penalty is not None)])
    powers = instruments = np.array([dose / unit, (dose / unit) ** 2])
    if isinstance(method, DWOLS):
        weights = weights * _compute_balancing_weights(step, method.weight)
    else:
        mean, variance = _fit_normal_model(step)
        instruments = powers - np.array([mean / unit, (mean**2 + variance) / unit**2])
    selection, adjusted = Selection(columns), target - fit_dose_intercepts(step, target).held_out[0]
    if penalty is not None:
        base = np.concatenate([main.T, powers, instruments])
        arrays = base, instruments, adjusted, weights, slice(None)
        selection = select_modifiers(step, columns, penalty, *arrays)
    x = step.x[:, selection.columns]
    design = build_interactions(main, x, powers)
    if len(design) >= len(dose):
        raise DTRError(
            f"Stage {step.stage}: {method.label} cannot estimate {len(design):,} coefficients from "
            f"{len(dose):,} patients. Use fewer terms, or the default method."
        )
    weighted = build_interactions(main, x, instruments) * weights
    coef = np.linalg.lstsq(weighted @ design.T, weighted @ (adjusted - adjusted.mean()), 1e-13)[0]
    effects = coef[main.shape[1] :].reshape(2, -1) / np.array([[unit], [unit**2]])
    sums = effects @ add_intercept(x).T
    best = maximize_quadratic(sums, np.array(step.spec.dose_range)[:, None])
    regret = sums[0] * (best - dose) + sums[1] * (best**2 - dose**2)
    rule = QuadraticDoseRule.from_standardized(step, selection.columns, effects, support)
    return StageFit(rule, compute_path=selection.compute_path), target + regret


def _fit_normal_model(step: DecisionData) -> tuple[FloatArray, float]:
    """Return the least-squares mean of each dose of `step`, and the residual variance."""
    x, dose = add_intercept(step.propensity_features), get_doses(step)
    root = np.sqrt(step.weights / step.weights.mean())
    coef, _, rank, _ = np.linalg.lstsq(x * root[:, None], dose * root)
    residual = (dose - x @ coef) * root
    return x @ coef, float(residual @ residual / max(len(dose) - rank, 1))


def _compute_balancing_weights(step: DecisionData, weighting: str) -> FloatArray:
    """Return the weight of each patient of `step` under the `DWOLS.weight` `weighting`."""
    dose = get_doses(step)
    if weighting == "none":
        return np.ones(len(dose))
    if weighting in ("ipw", "cipw"):
        mean, variance = _fit_normal_model(step)
        log_weights = (dose - mean) ** 2 / (2 * variance)
        weights = np.exp(log_weights - log_weights.max())
        cap = np.quantile(weights, _WEIGHT_CAP_LEVEL) if weighting == "cipw" else np.inf
        return np.minimum(weights, cap)
    bins = np.empty(len(dose), np.intp)
    for index, rows in enumerate(np.array_split(np.argsort(dose, kind="stable"), _BIN_COUNT)):
        bins[rows] = index
    inverse = 1 / _fit_proportional_odds(step.propensity_features, bins, step.weights)
    own = inverse[bins, np.arange(len(dose))]
    return own / (_BIN_COUNT if weighting == "qpom" else inverse.sum(axis=0))


def _fit_proportional_odds(x: FloatArray, bins: IntArray, weights: FloatArray) -> FloatArray:
    """Return the probabilities of three `bins` given `x` under `weights`, shape (3, patients)."""
    shares = (bins == np.arange(_BIN_COUNT)[:, None]) * (weights / weights.sum())

    def compute_probabilities(theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        cuts = np.array([[theta[0]], [theta[0] + np.exp(theta[1])]])
        cumulative = expit(cuts - x @ theta[2:])
        return np.maximum(np.diff(cumulative, axis=0, prepend=0, append=1), 1e-12), cumulative

    def compute_loss(theta: FloatArray) -> tuple[float, FloatArray]:
        probabilities, cumulative = compute_probabilities(theta)
        slopes = np.diff(shares / probabilities, axis=0) * cumulative * (1 - cumulative)
        cut_gradient = [slopes.sum(), slopes[1].sum() * np.exp(theta[1])]
        gradient = np.append(cut_gradient, -slopes.sum(axis=0) @ x)
        return -float((shares * np.log(probabilities)).sum()), gradient

    start = np.append([-0.7, 0.3], np.zeros(x.shape[1]))
    options = {"gtol": 1e-9, "ftol": 1e-15}
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options)
    return compute_probabilities(result.x)[0]
