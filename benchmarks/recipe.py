"""The training recipe of Laha et al. in PyTorch, as the baseline for speed and regret.

It maximises the unaugmented objective (their equation 16) with the arctan surrogate, by RMSprop for
20 epochs in batches of 128, on raw covariates. It is given the true propensities. Outcomes are not
shifted to be positive: the objective does not need it, and the shift only adds variance.
"""

import math
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from dtrstat.datasets import Simulation, Stage
from dtrstat.utils.typing import FloatArray

EPOCHS, BATCH_SIZE = 20, 128
LEARNING_RATES = {"linear": 0.01, "network": 0.001}


@dataclass(frozen=True)
class Rule:
    """One stage's decision function, with the layout of its inputs."""

    arms: tuple[object, ...]
    history: list[str]
    features: pd.Index
    model: nn.Module

    def encode_inputs(self, data: pd.DataFrame) -> Tensor:
        """Raw numbers, an indicator for each level of text, and zero where nothing is recorded."""
        table = pd.get_dummies(data[self.history]).reindex(columns=self.features, fill_value=0)
        return torch.tensor(np.ascontiguousarray(table.fillna(0).to_numpy(np.float32)))


@dataclass(frozen=True)
class TrainedRegime:
    """A learned regime; `seconds` is the time that the training loop alone took on one thread."""

    rules: list[Rule]
    seconds: float

    def predict(self, data: pd.DataFrame, stage: int) -> pd.Series:
        """The arm recommended for each row at `stage`, counted from 1."""
        rule = self.rules[stage - 1]
        with torch.no_grad():
            second = (rule.model(rule.encode_inputs(data)) > 0).numpy().ravel()
        return pd.Series(np.array(rule.arms)[second.astype(int)], index=data.index)


def train(sim: Simulation, data: pd.DataFrame, kind: str, seed: int) -> TrainedRegime:
    """Learn "linear" or "network" rules from `data`, a sample of the two-armed design `sim`."""
    if kind not in LEARNING_RATES:
        raise ValueError(f"kind must be one of {list(LEARNING_RATES)}, not {kind!r}.")
    if any(len(stage.arms) != 2 for stage in sim.stages):
        raise ValueError(f"The recipe needs two arms at every stage; {sim.name!r} has more.")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            rules = [_build_rule(stage, data, kind) for stage in sim.stages]
            signs = [_to_column_tensor(_encode_signs(stage, data)) for stage in sim.stages]
            inputs = [rule.encode_inputs(data) for rule in rules]
            models = nn.ModuleList(rule.model for rule in rules)
            seconds = _run_training_loop(
                models, inputs, signs, _to_column_tensor(_compute_rewards(sim, data)), kind
            )
    finally:
        torch.set_num_threads(thread_count)
    return TrainedRegime(rules, seconds)


def _run_training_loop(
    models: nn.ModuleList, inputs: list[Tensor], signs: list[Tensor], rewards: Tensor, kind: str
) -> float:
    optimiser = torch.optim.RMSprop(models.parameters(), lr=LEARNING_RATES[kind])
    start = perf_counter()
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(rewards)).split(BATCH_SIZE):
            gain = rewards[rows]
            for model, history, sign in zip(models, inputs, signs, strict=True):
                margin = sign[rows] * model(history[rows])
                gain = gain * (1 + 2 / math.pi * torch.atan(math.pi / 2 * margin))
            optimiser.zero_grad()
            (-gain.mean()).backward()
            optimiser.step()
    seconds = perf_counter() - start
    models.eval()
    return seconds


def _build_rule(stage: Stage, data: pd.DataFrame, kind: str) -> Rule:
    history = list(data.columns[: list(data).index(stage.treatment)])
    if not history:
        raise ValueError(f"The recipe needs a covariate before {stage.treatment!r}.")
    features = pd.get_dummies(data[history]).columns
    if kind == "linear":
        return Rule(stage.arms, history, features, nn.Linear(len(features), 1))
    hidden = [
        layer
        for width in (len(features), 64)
        for layer in (nn.Linear(width, 64), nn.ReLU(), nn.Dropout(0.5))
    ]
    return Rule(stage.arms, history, features, nn.Sequential(*hidden, nn.Linear(64, 1)))


def _encode_signs(stage: Stage, data: pd.DataFrame) -> FloatArray:
    """-1 or 1 for the arm received; 0 without a decision, which makes the surrogate one."""
    first, second = (data[stage.treatment].eq(arm).to_numpy(float) for arm in stage.arms)
    return second - first


def _compute_rewards(sim: Simulation, data: pd.DataFrame) -> FloatArray:
    """The total outcome over the true propensities."""
    total = data[[stage.outcome for stage in sim.stages if stage.outcome]].sum(axis=1).to_numpy()
    rewards = total if sim.maximize else -total
    for stage in sim.stages:
        signs = _encode_signs(stage, data)
        eligible = signs != 0
        patients = {str(name): column.to_numpy() for name, column in data[eligible].items()}
        probabilities = stage.probabilities(patients, int(eligible.sum()))
        received = np.ones(len(data))
        # The surrogate reaches 2 for a patient who follows the rule, but stays 1 for the rest.
        received[eligible] = 2 * np.where(
            signs[eligible] > 0, probabilities[:, 1], probabilities[:, 0]
        )
        rewards = rewards / received
    return rewards


def _to_column_tensor(values: FloatArray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).unsqueeze(1)
