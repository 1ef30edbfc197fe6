"""Multinomial logistic regression in statsmodels, with the weights and ridge that it lacks."""

import numpy as np
lazy from statsmodels.base.model import LikelihoodModel

from dtrstat.utils.arm_arrays import (
    compute_multinomial_information,
    compute_softmax,
    encode_one_hot,
    take_per_patient,
)
from dtrstat.utils.imports import import_with_lazy_dependencies
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MAX_NEWTON_STEPS, _MAX_QUASI_NEWTON_STEPS = 12, 2000
_FIT_OPTIONS = {"disp": False, "skip_hessian": True, "warn_convergence": False}
_INFERENCE_MODULES = (
    "scipy",
    "statsmodels.formula",
    "statsmodels.formula._manager",
    "statsmodels.stats.contrast",
    "statsmodels.tools.rng_qrng",
)
"""A fit uses none of these, which are slow to import: they load scipy.stats and formulaic."""

import_with_lazy_dependencies("statsmodels.base.model", _INFERENCE_MODULES)


class NewtonModel(LikelihoodModel):
    """A concave log-likelihood that has a score and a Hessian."""

    def fit_newton(self, start: FloatArray, tolerance: float) -> FloatArray | None:
        """Return the maximum from `start`, or None if no step falls below `tolerance`."""
        with np.errstate(all="ignore"):
            try:
                result = self.fit(start, maxiter=_MAX_NEWTON_STEPS, tol=tolerance, **_FIT_OPTIONS)
            except np.linalg.LinAlgError:
                return None
        converged = result.mle_retvals["converged"] and np.isfinite(result.params).all()
        return result.params if converged else None

    def fit_quasi_newton(self, start: FloatArray) -> FloatArray | None:
        """Return the maximum from `start` by L-BFGS, or None if that does not converge."""
        result = self.fit(
            start, method="lbfgs", maxiter=_MAX_QUASI_NEWTON_STEPS, pgtol=1e-6, **_FIT_OPTIONS
        )
        return result.params if result.mle_retvals["converged"] else None

    def fit_trust_region(self, start: FloatArray) -> FloatArray:
        """Return the maximum from `start`, by a slower method that cannot diverge."""
        return self.fit(start, method="minimize", min_method="trust-ncg", **_FIT_OPTIONS).params


class WeightedLogit(NewtonModel):
    """The parameters are one row of coefficients for each arm but the reference, flattened.

    Args:
        arm: The arm received, from 0 to `arm_count - 1`.
        x: An intercept and standardised columns, shape (patients, columns).
        weights: Sampling weights with mean 1.
        ridge: The precision of a normal prior on each column's coefficient.
        observable_mask: The arms that each patient could have received; None if all.
    """

    def __init__(
        self,
        arm: IntArray,
        x: FloatArray,
        arm_count: int,
        weights: FloatArray,
        ridge: FloatArray,
        observable_mask: BoolArray | None,
    ) -> None:
        super().__init__(arm, x, hasconst=True)
        self.weights, self.observable_mask = weights, observable_mask
        self.ridge = np.tile(ridge, arm_count - 1)
        self.indicators = encode_one_hot(self.endog, arm_count)[1:]
        self._cache: tuple[bytes, FloatArray] = (b"", np.empty(0))

    def compute_probabilities(self, params: FloatArray) -> FloatArray:
        """Return each arm's probability under `params`, shape (arms, patients)."""
        if params.tobytes() != self._cache[0]:
            logits = params.reshape(len(self.indicators), -1) @ self.exog.T
            self._cache = params.tobytes(), compute_softmax(logits, self.observable_mask)
        return self._cache[1]

    def loglike(self, params: FloatArray) -> float:
        likelihoods = take_per_patient(self.compute_probabilities(params), self.endog)
        return float(self.weights @ np.log(likelihoods + 1e-300) - 0.5 * self.ridge @ params**2)

    def score(self, params: FloatArray) -> FloatArray:
        residual = (self.indicators - self.compute_probabilities(params)[1:]) * self.weights
        return (residual @ self.exog).ravel() - self.ridge * params

    def hessian(self, params: FloatArray) -> FloatArray:
        probabilities = self.compute_probabilities(params)
        information = compute_multinomial_information(self.exog, probabilities, self.weights)
        return -information - np.diag(self.ridge)
