"""A fitted logistic propensity model as statsmodels results, in the columns' own units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import (
    GenericLikelihoodModelResults,
    LikelihoodModelResults,
    LikelihoodResultsWrapper,
)

from dtrstat.nuisance.adaptive.naming import format_basis
from dtrstat.nuisance.likelihood import WeightedLogit
from dtrstat.nuisance.logistic import FittedLogistic
from dtrstat.utils.arm_arrays import compute_softmax
from dtrstat.utils.typing import FloatArray


class PropensityLogit(WeightedLogit):
    """A `WeightedLogit` with what statsmodels' results ask of their model."""

    @property
    def df_model(self) -> int:
        """The number of parameters less one."""
        return len(self.ridge) - 1

    @property
    def df_resid(self) -> int:
        """The number of patients less that of parameters."""
        return len(self.endog) - len(self.ridge)

    def predict(self, params: FloatArray, exog: Any = None) -> FloatArray:
        """Return the probabilities under `params` for `exog`, by default the training rows.

        With two arms they are the second arm's, shape (rows,); otherwise they have shape
        (rows, arms). Feasibility applies to the training rows alone.
        """
        params = np.asarray(params)
        if exog is None:
            probabilities = self.compute_probabilities(params)
        else:
            logits = params.reshape(len(self.indicators), -1) @ np.asarray(exog, float).T
            probabilities = compute_softmax(logits, None)
        return probabilities[1] if len(probabilities) == 2 else probabilities.T


def build_statsmodels_results(fit: FittedLogistic, name: str, labels: Sequence[object]) -> Any:
    """Return `fit` as statsmodels results, with sandwich standard errors.

    Args:
        fit: The model and its training sample.
        name: The name of the dependent variable.
        labels: Each arm's label, the reference first.
    """
    sample, model = fit.sample, fit.model
    step, columns, other_arm_count = sample.raw, sample.raw.propensity_columns, len(model.coef)
    names = ["Intercept", *(step.column_names[j] for j in columns)]
    names += [f"{labels[arm]} is infeasible" for arm in fit.restricted_arms]
    names += format_basis(model.basis, sample, columns)
    # design = raw design @ to_raw, so raw coefficients are to_raw @ coefficients.
    to_raw, history = np.eye(len(names)), np.arange(1, 1 + len(columns))
    is_constant = sample.scaling.inverse_scale[columns] == 0
    to_raw[history, history] = np.where(is_constant, 1, sample.scaling.inverse_scale[columns])
    to_raw[0, history] = -sample.scaling.center[columns] * to_raw[history, history]
    design = fit.linearization[0]
    exog = pd.DataFrame(design, columns=names, copy=True)
    exog.iloc[:, history] = (design[:, history] - to_raw[0, history]) / to_raw[history, history]
    weights = sample.weights / sample.weights.mean()
    ridge = model.ridge / to_raw.diagonal() ** 2
    endog = pd.Series(step.arm, name=name)
    logit = PropensityLogit(endog, exog, step.arm_count, weights, ridge, step.observable_mask)
    if other_arm_count > 1:
        logit.exog_names[:] = [f"{label}: {term}" for label in labels[1:] for term in names]
    transform = np.kron(np.eye(other_arm_count), to_raw)
    covariance = transform @ compute_sandwich_covariance(fit) @ transform.T
    estimate = LikelihoodModelResults(logit, transform @ model.coef.ravel(), covariance)
    estimate.cov_type = "HC0" if sample.cluster_ids is None else "cluster"
    return LikelihoodResultsWrapper(GenericLikelihoodModelResults(logit, estimate))


def compute_sandwich_covariance(fit: FittedLogistic) -> FloatArray:
    """Return the covariance of the coefficients of `fit`, allowing for weights and clusters."""
    design, residuals, weights, inverse_information = fit.linearization
    scores = np.hstack([design * (row * weights)[:, None] for row in residuals])
    if (cluster_ids := fit.sample.cluster_ids) is not None:
        scores = np.column_stack([np.bincount(cluster_ids, column) for column in scores.T])
    return inverse_information @ (scores.T @ scores) @ inverse_information
