"""Select a bandwidth for each column by marginal likelihood."""

import numpy as np
from scipy.optimize import minimize

from dtrstat.objectives.pooled import WeightedRegressionProblem
from dtrstat.rules.kernel.functions import KernelFunction
from dtrstat.utils.linalg import add_intercept, invert_cholesky
from dtrstat.utils.typing import FloatArray

JITTER = 1e-4
_MAX_EVALUATIONS = 11
_PRIOR_WEIGHT = 0.5
_MIN_BANDWIDTH, _MAX_BANDWIDTH = 0.25, 50.0


def compute_marginal_deviance(
    log_parameters: FloatArray,
    function: KernelFunction,
    landmarks: FloatArray,
    z: FloatArray,
    problem: WeightedRegressionProblem,
) -> tuple[float, FloatArray]:
    """Return minus twice the log marginal likelihood, and its gradient in `log_parameters`.

    The model of `problem` is linear in `z` plus a Gaussian process of low rank at `landmarks`,
    with covariance `function`. `log_parameters` holds the log bandwidths and then the log ridge.
    """
    bandwidths, ridge = np.exp(log_parameters[:-1]), np.exp(log_parameters[-1])
    response, weights, start = problem.weighted_response, problem.weights, 1 + z.shape[1]
    contrast_count, sample_size = len(response), weights.sum() ** 2 / (weights @ weights)
    kernel, gram = (function(landmarks, points, bandwidths) for points in (z, landmarks))
    features = np.concatenate([add_intercept(z).T, kernel])
    prior = ridge * (gram + JITTER * np.eye(len(gram)))
    weighted = features * weights
    hessian = weighted @ features.T
    hessian[start:, start:] += prior
    hessian[:start, :start] += 10 * np.eye(start)
    root, prior_root = invert_cholesky(hessian), invert_cholesky(prior)
    inverse, moment = root.T @ root, features @ response.T
    coef = inverse @ moment
    total = (response * response / weights).sum()
    residual_sum = max(total - np.vdot(coef, moment), 1e-9 * total) + 1e-12
    log_determinant = 2 * (np.log(prior_root.diagonal()).sum() - np.log(root.diagonal()).sum())

    precision, kernel_coef = sample_size / residual_sum, coef[start:]
    residual = response - coef.T @ weighted
    kernel_gradient = 2 * (inverse[start:] @ weighted - precision * kernel_coef @ residual)
    prior_gradient = precision * kernel_coef @ kernel_coef.T + inverse[start:, start:]
    prior_gradient -= prior_root.T @ prior_root
    gradient = function.compute_gradient(kernel_gradient, landmarks, z, bandwidths)
    gradient += ridge * function.compute_gradient(prior_gradient, landmarks, landmarks, bandwidths)
    gradient = np.append(gradient, np.vdot(prior_gradient, prior))
    deviance = sample_size * np.log(residual_sum) + log_determinant
    return contrast_count * deviance, contrast_count * gradient


def select_bandwidths(
    function: KernelFunction,
    landmarks: FloatArray,
    z: FloatArray,
    problem: WeightedRegressionProblem,
) -> FloatArray:
    """Return a bandwidth for each column of `z`, by marginal likelihood with a weak prior."""
    column_count = z.shape[1]
    start = np.append(np.full(column_count, np.log(0.5 + 0.7 * np.sqrt(column_count))), 0.5)

    def compute_loss(log_parameters: FloatArray, norm: float = 1.0) -> tuple[float, FloatArray]:
        value, gradient = compute_marginal_deviance(log_parameters, function, landmarks, z, problem)
        offset = log_parameters - start
        value += _PRIOR_WEIGHT * offset @ offset
        return value / norm, (gradient + 2 * _PRIOR_WEIGHT * offset) / norm

    bounds = [np.log([_MIN_BANDWIDTH, _MAX_BANDWIDTH])] * column_count + [(-8, 8)]
    # With bounds the first step is the gradient itself, so it is scaled to length 1.
    norm = max(float(np.linalg.norm(compute_loss(start)[1])), 1)
    options = {"maxfun": _MAX_EVALUATIONS, "gtol": 0.5 / norm}
    result = minimize(
        compute_loss, start, (norm,), "L-BFGS-B", jac=True, bounds=bounds, options=options
    )
    return np.exp(result.x[:-1])
