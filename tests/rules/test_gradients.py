"""The gradients of the non-linear classes agree with finite differences."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from dtrstat.objectives.pooled import WeightedRegressionProblem
from dtrstat.objectives.preconditioning import precondition_ridge_fit
from dtrstat.objectives.surrogate_value import build_stage_objective
from dtrstat.objectives.surrogates import SURROGATES
from dtrstat.rules.kernel.bandwidth import compute_marginal_deviance
from dtrstat.rules.kernel.functions import KERNELS
from dtrstat.rules.neural.learner import _SquaredLoss, _SurrogateLoss
from dtrstat.rules.neural.network import fit_network, propagate_backward, propagate_forward
from dtrstat.scores.arm_scores import ArmScores

ROW_COUNT = 40


def assert_gradient(function, point, gradient):
    numerical = approx_fprime(point.ravel(), lambda flat: function(flat.reshape(point.shape)), 1e-6)
    assert gradient.ravel() == pytest.approx(numerical, rel=1e-3, abs=1e-4)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[2, 3])
def arm_scores(request, rng):
    arm_count = request.param
    feasible_mask = np.ones((arm_count, ROW_COUNT), bool)
    feasible_mask[1, :5] = False
    probabilities = rng.dirichlet(np.full(arm_count, 5), ROW_COUNT).T.copy()
    q_values, residual = rng.standard_normal((arm_count, ROW_COUNT)), rng.standard_normal(ROW_COUNT)
    return ArmScores(
        q_values,
        residual,
        rng.integers(arm_count, size=ROW_COUNT),
        probabilities,
        1 + rng.random(ROW_COUNT),
        feasible_mask,
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_bandwidth_gradient(kernel, arm_scores, rng):
    arguments = (
        KERNELS[kernel],
        rng.standard_normal((6, 3)),
        rng.standard_normal((ROW_COUNT, 3)),
        WeightedRegressionProblem.from_arm_scores(arm_scores),
    )
    log_parameters = rng.normal(0, 0.3, 4)
    assert_gradient(
        lambda point: compute_marginal_deviance(point, *arguments)[0],
        log_parameters,
        compute_marginal_deviance(log_parameters, *arguments)[1],
    )


def test_preconditioned_surrogate_gradient(arm_scores, rng):
    features, coef = (
        rng.standard_normal((ROW_COUNT, 4)),
        rng.standard_normal((arm_scores.arm_count - 1, 4)),
    )
    score_function, factor = precondition_ridge_fit(arm_scores, features, np.arange(4.0), coef, 3)
    assert score_function(score_function.start)[0] == pytest.approx(factor * coef @ features.T)
    objective = build_stage_objective(arm_scores, score_function, SURROGATES["arctan"])
    assert_gradient(
        lambda theta: objective(theta)[0], score_function.start, objective(score_function.start)[1]
    )


def test_network_loss_gradients(arm_scores, rng):
    output_map = rng.standard_normal((arm_scores.arm_count - 1, 3))
    outputs, rows = rng.standard_normal((3, 10)), np.arange(10)
    for loss in (
        _SquaredLoss(arm_scores, output_map, 2),
        _SurrogateLoss(arm_scores, output_map, SURROGATES["tanh"]),
    ):
        assert_gradient(
            lambda point, f=loss: f(point, rows)[0].sum(), outputs, loss(outputs, rows)[1]
        )


@pytest.mark.parametrize("outputs", [1, 3])
def test_backpropagation(outputs, rng):
    layers = [rng.standard_normal((2, *shape)) for shape in [(5, 4), (4, 6), (outputs, 5)]]
    x, gradient = rng.standard_normal((3, ROW_COUNT)), rng.standard_normal((2, outputs, ROW_COUNT))
    gradients = [np.empty_like(layer) for layer in layers]
    propagate_backward(layers, propagate_forward(layers, x), gradient, gradients)
    for index, layer in enumerate(layers):

        def compute_total(perturbed, index=index):
            return np.vdot(
                propagate_forward([*layers[:index], perturbed, *layers[index + 1 :]], x)[-1],
                gradient,
            )

        assert_gradient(compute_total, layer, gradients[index])


def test_network_fits_weighted_arm_means(rng):
    x, arm = rng.standard_normal((2000, 2)), rng.integers(2, size=2000)
    means, weights = np.array([100 + np.abs(x[:, 0]), 103 - x[:, 1]]), np.arange(2000) % 2.0
    y = means[arm, np.arange(2000)] + 0.2 * rng.standard_normal(2000) + 50 * (weights == 0)
    network, converged = fit_network(x, y, weights, np.eye(2)[:, arm], seed=0)
    assert converged
    assert np.abs(network(x) - means).mean() < 0.08


def test_network_has_not_converged_while_loss_still_falls(rng):
    x = rng.standard_normal((2000, 2))
    y = np.sin(3 * x[:, 0]) * np.sin(3 * x[:, 1])
    arguments = x, y, np.ones(2000), np.ones((1, 2000)), 0
    assert not fit_network(*arguments, steps=200)[1]
    assert fit_network(*arguments, steps=5000)[1]
