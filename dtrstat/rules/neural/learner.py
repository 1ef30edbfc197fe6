"""Rules whose scores are the outputs of small ReLU networks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dtrstat.objectives.least_squares import build_least_squares
from dtrstat.objectives.surrogate_value import INITIAL_SCORE_SCALE
from dtrstat.objectives.surrogates import Surrogate
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import ParametricRule, StageFit
from dtrstat.rules.neural.network import (
    DEFAULT_HIDDEN,
    Network,
    compute_default_steps,
    initialize_network,
    propagate_forward,
    train_network,
)
from dtrstat.rules.nonlinear import MAX_SURROGATE_ARMS, CandidateFit, NonlinearLearner
from dtrstat.rules.penalized_basis import parameterize_ridge_fit
from dtrstat.rules.quantile_transform import QuantileTransform
from dtrstat.rules.selection import FeatureSelection
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.arm_arrays import compute_score_rms, prepend_reference_arm
from dtrstat.utils.errors import DTRError
from dtrstat.utils.linalg import add_intercept
from dtrstat.utils.typing import FloatArray, IntArray
from dtrstat.utils.validation import validate_integer

_FINE_TUNING_RATE = 0.005


@dataclass(frozen=True, eq=False)
class NeuralRule(Rule):
    """Scores that are a network's outputs for the transformed columns."""

    transform: QuantileTransform
    network: Network
    name = "neural"

    @property
    def display_name(self) -> str:
        return "network"

    def __post_init__(self) -> None:
        self.transform.check_columns(self.columns)
        if self.network.layers[0].shape[2] != len(self.columns) + 1:
            raise ValueError("a neural rule's network needs one input a column")

    def compute_scores(self, x: FloatArray) -> FloatArray:
        return self.network(self.transform(x))


@dataclass(frozen=True)
class Neural(NonlinearLearner):
    """Rules given by the mean of four small ReLU networks; `rule="neural"`.

    Args:
        hidden: The width of each hidden layer.
        steps: The maximum number of training steps; training stops sooner once the held-out loss
            no longer falls. None for 200 to 1,500, rising with the number of patients.

    Examples:
        >>> Neural(hidden=(64,))
        Neural(hidden=(64,), steps=None)
    """

    hidden: tuple[int, ...] = DEFAULT_HIDDEN
    steps: int | None = None
    name = "neural"

    def __post_init__(self) -> None:
        if not (isinstance(self.hidden, tuple | list) and 1 <= len(self.hidden) <= 6):
            raise DTRError(
                f"`hidden` must list one to six widths, as in (24, 24); got {self.hidden!r}."
            )
        vars(self).update(hidden=tuple(self.hidden))
        for width in self.hidden:
            validate_integer("hidden", width, 1, 512)
        if self.steps is not None:
            validate_integer("steps", self.steps, 1, 50_000)

    def generate_candidates(self, selection: FeatureSelection) -> Iterator[CandidateFit]:
        arm_scores, z, folds = selection.arm_scores, selection.z, selection.folds
        rows, seed, arm_count = selection.tuning_rows, selection.options.seed, arm_scores.arm_count
        steps = self.steps or compute_default_steps(len(z))
        # Two arms need one output. More get one each, so that training is symmetric in the arms.
        output_map = np.eye(1) if arm_count == 2 else np.eye(arm_count)[1:] - np.eye(arm_count)[0]
        identity = np.eye(output_map.shape[1])
        constant = build_least_squares(arm_scores, np.ones((len(z), 1))).solve_coefficients()
        variances = (arm_scores.feasible_propensity * arm_scores.aipw_scores**2).sum(axis=0)
        unit = 2 * float(np.sqrt(variances.mean())) or 1.0
        network = initialize_network(z.shape[1], self.hidden, len(identity), seed)
        network = network.transform_outputs(identity, np.linalg.pinv(output_map) @ constant / unit)

        def build_candidate(network: Network, is_surrogate: bool, converged: bool) -> CandidateFit:
            network = network.transform_outputs(output_map * (1 if is_surrogate else unit))
            detail = "smoothed value" if is_surrogate else "least-squares limit"
            held_out = network.predict_out_of_fold(z[rows], folds[rows])
            refit = partial(_build_stage_fit, selection, network, converged, detail)
            return CandidateFit(held_out, is_surrogate, refit)

        if not z.shape[1]:
            yield build_candidate(network, False, True)
            return
        squared_loss = _SquaredLoss(arm_scores, output_map, unit)
        network, converged = train_network(network, z, folds, squared_loss, steps, seed)
        yield (limit := build_candidate(network, False, converged))
        if arm_count > MAX_SURROGATE_ARMS:
            return
        rms = compute_score_rms(limit.held_out_scores, selection.tuning_scores.weights)
        factor = INITIAL_SCORE_SCALE * unit / (rms or unit)
        # The surrogate only fine-tunes the network, so convergence is that of least squares.
        loss = _SurrogateLoss(arm_scores, output_map * factor, selection.options.surrogate)
        network, _ = train_network(
            network, z, folds, loss, -(-steps // 3), seed + 1, _FINE_TUNING_RATE
        )
        yield build_candidate(network.transform_outputs(factor * identity), True, converged)


class _SquaredLoss:
    """The least-squares loss of the AIPW scores, in multiples of `unit`."""

    def __init__(self, arm_scores: ArmScores, output_map: FloatArray, unit: float) -> None:
        self.arm_map = prepend_reference_arm(output_map)
        self.targets = arm_scores.aipw_scores / unit
        self.propensity = arm_scores.feasible_propensity
        self.weights = 4 * arm_scores.weights / arm_scores.weights.mean()

    def __call__(self, outputs: FloatArray, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        propensity = self.propensity.take(rows, axis=1)
        error = np.dot(self.arm_map, outputs) - self.targets.take(rows, axis=1)
        error -= (propensity * error).sum(axis=0)
        gradient = self.weights[rows] * propensity * error
        return (gradient * error).sum(axis=0) / 2, self.arm_map.T @ gradient


class _SurrogateLoss:
    """Minus the smoothed value, in multiples of `ArmScores.mean_score_range`."""

    def __init__(self, arm_scores: ArmScores, output_map: FloatArray, surrogate: Surrogate) -> None:
        self.output_map, self.surrogate = output_map, surrogate
        self.feasible_mask = arm_scores.feasible_mask
        unit = arm_scores.weights.mean() * arm_scores.mean_score_range
        self.losses = arm_scores.aipw_scores * arm_scores.weights / -unit

    def __call__(self, outputs: FloatArray, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        mask = None if self.feasible_mask is None else self.feasible_mask[:, rows]
        scores = np.dot(self.output_map, outputs)
        probabilities, differentiate = self.surrogate.compute_arm_probabilities(scores, mask)
        losses = self.losses.take(rows, axis=1)
        return (probabilities * losses).sum(axis=0), np.dot(
            self.output_map.T, differentiate(losses)
        )


def _build_rule(selection: FeatureSelection, network: Network) -> NeuralRule:
    rms = selection.compute_rms(network(selection.z[selection.tuning_rows]))
    network = network.transform_outputs(np.eye(selection.arm_scores.arm_count - 1) / rms)
    return NeuralRule(selection.design_columns, selection.transform, network)


def _build_stage_fit(
    selection: FeatureSelection, network: Network, converged: bool, detail: str
) -> StageFit:
    parameterize = partial(_parameterize_output_layer, selection, network)
    return StageFit(_build_rule(selection, network), converged, detail, parameterize=parameterize)


def _parameterize_output_layer(selection: FeatureSelection, network: Network) -> ParametricRule:
    """Return the output layer of `network` as parameters, with the hidden layers fixed."""
    *hidden, last = network.layers
    members, contrast_count, width = last[:, :, :-1].shape
    activations = propagate_forward(network.layers, selection.z.T)[-2] / members
    activations = activations.reshape(members * width, -1)
    slopes = last[:, :, :-1].swapaxes(0, 1).reshape(contrast_count, -1)
    coef = np.column_stack([last[:, :, -1].mean(axis=0), slopes])
    arm_scores, features = selection.arm_scores, add_intercept(activations.T)
    noise = build_least_squares(arm_scores, features[:, :1]).estimate_noise_variance(0, 1)
    prior_variance = max(float((slopes**2).mean()), 1e-6 * noise)
    ridge = np.append(0, np.full(len(activations), noise / prior_variance))

    def build_rule(coef: FloatArray) -> Rule:
        layer = np.empty_like(last)
        layer[:, :, :-1] = coef[:, 1:].reshape(contrast_count, members, width).swapaxes(0, 1)
        layer[:, :, -1] = coef[:, 0]
        return _build_rule(selection, Network((*hidden, layer)))

    return parameterize_ridge_fit(arm_scores, features, ridge, coef, build_rule)
