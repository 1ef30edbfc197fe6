"""Train small ReLU networks by Adam, one without each fold, stopping on the held-out loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dtrstat.rules.tuning import TUNING_FOLD_COUNT, assign_tuning_folds
from dtrstat.utils.linalg import make_row_chunks
from dtrstat.utils.typing import FloatArray, IntArray

DEFAULT_HIDDEN = (24, 24)
_BATCH_SIZE, _LEARNING_RATE = 128, 0.02
_CHECK_INTERVAL, _N_ITER_NO_CHANGE, _MAX_VALIDATION_ROWS = 25, 3, 1000
_PLATEAU_SHARE, _PLATEAU_LIMITS = 0.15, (0.02, 0.06)
"""A negligible fall in held-out loss: a share of its total fall, within shares of its start."""

Loss = Callable[[FloatArray, IntArray], tuple[FloatArray, FloatArray]]
"""Outputs as (outputs, rows), and those rows, to each row's loss and its gradient in them."""


@dataclass(frozen=True, eq=False)
class Network:
    """The mean of a few ReLU networks of one shape.

    Attributes:
        layers: Each as (members, outputs, inputs + 1), with the biases last.
    """

    layers: tuple[FloatArray, ...]

    def __post_init__(self) -> None:
        layers = self.layers
        if not layers or not all(a.ndim == 3 and a.size and np.isfinite(a).all() for a in layers):
            raise ValueError("a network needs layers of finite weights, one table a member")
        if any(b.shape[::2] != (len(a), a.shape[1] + 1) for a, b in pairwise(layers)):
            raise ValueError("each layer of a network must read the outputs of the one before")

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return the outputs for `x`, shape (rows, inputs), as (outputs, rows)."""
        parts = (propagate_forward(self.layers, x[rows].T)[-1] for rows in make_row_chunks(len(x)))
        return np.concatenate([part.mean(axis=0) for part in parts], axis=1)

    def predict_out_of_fold(self, x: FloatArray, folds: IntArray) -> FloatArray:
        """Return the outputs for each row of `x` from the member that excluded its `folds`."""
        outputs = np.empty((self.layers[-1].shape[1], len(x)))
        for fold in range(TUNING_FOLD_COUNT):
            member = Network(tuple(layer[fold : fold + 1] for layer in self.layers))
            outputs[:, folds == fold] = member(x[folds == fold])
        return outputs

    def transform_outputs(self, matrix: FloatArray, shift: FloatArray | float = 0.0) -> Network:
        """The network whose outputs are `matrix` times these, plus `shift`."""
        last = matrix @ self.layers[-1]
        last[:, :, -1] += shift
        return Network((*self.layers[:-1], last))


def propagate_forward(layers: Sequence[FloatArray], x: FloatArray) -> list[FloatArray]:
    """Return `x`, shape ([members,] inputs, rows), then the output of each of `layers`."""
    states = [x]
    for index, layer in enumerate(layers, 1):
        state = layer[:, :, :-1] @ states[-1]
        state += layer[:, :, -1:]
        if index < len(layers):
            state *= state > 0
        states.append(state)
    return states


def propagate_backward(
    layers: Sequence[FloatArray],
    states: list[FloatArray],
    delta: FloatArray,
    gradients: Sequence[FloatArray],
) -> None:
    """Write each layer's gradient to `gradients`, given that in the last of `states`."""
    ones = np.ones(delta.shape[-1], delta.dtype)
    for index in reversed(range(len(layers))):
        gradients[index][:, :, :-1] = delta @ states[index].mT
        gradients[index][:, :, -1] = delta @ ones
        if index:
            weights = layers[index][:, :, :-1].mT
            delta = weights * delta if weights.shape[2] == 1 else weights @ delta
            delta *= states[index] > 0


def initialize_network(
    input_count: int, hidden: Sequence[int], output_count: int, seed: int
) -> Network:
    """Return random `hidden` layers and a zero output layer, so that no output is favoured."""
    rng, sizes = np.random.default_rng([seed, 5]), [input_count, *hidden]
    shapes = [(TUNING_FOLD_COUNT, b, a + 1) for a, b in pairwise(sizes)]
    layers = [rng.normal(0, shape[2] ** -0.5, shape) for shape in shapes]
    return Network((*layers, np.zeros((TUNING_FOLD_COUNT, output_count, sizes[-1] + 1))))


def compute_default_steps(row_count: int) -> int:
    """Return the default maximum number of training steps for `row_count` rows."""
    return int(np.clip(4 * np.sqrt(row_count), 200, 1500))


def train_network(
    start: Network,
    x: FloatArray,
    folds: IntArray,
    compute_loss: Loss,
    steps: int,
    seed: int,
    learning_rate: float = _LEARNING_RATE,
) -> tuple[Network, bool]:
    """Return the running mean of Adam's iterates at its least held-out loss, and convergence.

    Training has converged if it stopped early, or if the held-out loss had levelled off at the
    limit of `steps`.

    Args:
        start: The initial network. Member k is not trained on fold k of `folds`.
        x: The inputs, shape (rows, inputs).
        compute_loss: A loss whose mean and gradient are of order 1.
    """
    rng, row_count = np.random.default_rng([seed, 6]), len(x)
    columns = np.ascontiguousarray(x.T, np.float32)
    theta = np.concatenate([layer.ravel() for layer in start.layers], dtype=np.float32)
    mean, best = theta.copy(), theta.copy()
    gradient, momentum, second_moment = np.zeros((3, len(theta)), np.float32)
    layers, averaged, gradients = (_split_layers(flat, start) for flat in (theta, mean, gradient))
    batch_size = min(_BATCH_SIZE, row_count)
    in_fold = folds == np.arange(TUNING_FOLD_COUNT)[:, None]
    in_training = ~in_fold | (row_count < TUNING_FOLD_COUNT)
    train_rows = [rng.permutation(np.flatnonzero(mask)) for mask in in_training]
    batches = np.array([np.resize(rows, (steps, batch_size)) for rows in train_rows])
    width = min(-(-row_count // TUNING_FOLD_COUNT), _MAX_VALIDATION_ROWS)
    test_rows = np.array([np.resize(rng.permutation(np.flatnonzero(m)), width) for m in in_fold])

    def evaluate_loss(
        weights: list[FloatArray], rows: IntArray
    ) -> tuple[list[FloatArray], FloatArray, FloatArray]:
        states = propagate_forward(weights, columns.take(rows, axis=1).swapaxes(0, 1))
        losses, delta = compute_loss(states[-1].swapaxes(0, 1).reshape(-1, rows.size), rows.ravel())
        return states, losses, delta.reshape(-1, *rows.shape).swapaxes(0, 1)

    best_losses, stale_checks = [evaluate_loss(averaged, test_rows)[1].mean()], 0
    for step in range(1, steps + 1):
        states, _, delta = evaluate_loss(layers, batches[:, step - 1])
        propagate_backward(layers, states, (delta / batch_size).astype(np.float32), gradients)
        gradient += theta / row_count
        momentum += 0.1 * (gradient - momentum)
        second_moment += 0.01 * (gradient * gradient - second_moment)
        step_size = learning_rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        theta -= step_size * momentum / (np.sqrt(second_moment) + 1e-6)
        theta += np.float32(1e-12)  # Unused weights must not decay into slow subnormal numbers.
        mean += max(1 / step, 3.3 / (step + 30)) * (theta - mean)
        if step % _CHECK_INTERVAL == 0 or step == steps:
            stale_checks += 1
            best_losses.append(min(evaluate_loss(averaged, test_rows)[1].mean(), best_losses[-1]))
            if best_losses[-1] < best_losses[-2]:
                best, stale_checks = mean.copy(), 0
            elif stale_checks >= max(_N_ITER_NO_CHANGE, step / _CHECK_INTERVAL / 3):
                break
    converged = steps >= _N_ITER_NO_CHANGE * _CHECK_INTERVAL and _has_levelled_off(best_losses)
    return Network(tuple(_split_layers(best.astype(float), start))), converged


def _has_levelled_off(best_losses: list[np.floating]) -> bool:
    """Return whether the last quarter of the checks gave little of the fall in `best_losses`."""
    first, last = best_losses[0], best_losses[-1]
    recent_decrease = best_losses[3 * (len(best_losses) - 1) // 4] - last
    lower, upper = (limit * abs(first) for limit in _PLATEAU_LIMITS)
    return bool(recent_decrease <= np.clip(_PLATEAU_SHARE * (first - last), lower, upper))


def _split_layers(flat: FloatArray, template: Network) -> list[FloatArray]:
    parts = np.split(flat, np.cumsum([layer.size for layer in template.layers])[:-1])
    return [part.reshape(layer.shape) for part, layer in zip(parts, template.layers, strict=True)]


def fit_network(
    x: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    codes: FloatArray,
    seed: int,
    hidden: Sequence[int] = DEFAULT_HIDDEN,
    steps: int | None = None,
    cluster_ids: IntArray | None = None,
) -> tuple[Network, bool]:
    """Fit `y` by weighted least squares on the sum of the outputs times `codes`.

    Args:
        x: The inputs, shape (rows, inputs), of order 1.
        codes: Shape (outputs, rows). If they indicate the arm, each output is an arm's mean.
        cluster_ids: The clusters that the early-stopping folds keep whole.

    Returns:
        The network, and whether its training converged.
    """
    weights = weights / weights.mean()
    base = np.linalg.lstsq((codes * weights) @ codes.T, codes @ (weights * y))[0]
    residual = y - base @ codes
    scale = float(np.sqrt(weights @ residual**2 / len(y))) or 1.0

    def compute_loss(outputs: FloatArray, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        code = codes[:, rows]
        error = (outputs * code).sum(axis=0) - residual[rows] / scale
        weighted_error = weights[rows] * error
        return weighted_error * error / 2, weighted_error * code

    start = initialize_network(x.shape[1], hidden, len(codes), seed)
    folds = assign_tuning_folds(len(y), seed, cluster_ids)
    steps = steps or compute_default_steps(len(y))
    fitted, converged = train_network(start, x, folds, compute_loss, steps, seed)
    return fitted.transform_outputs(scale * np.eye(len(codes)), base), converged
