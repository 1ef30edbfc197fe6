"""The objective (16) of Laha et al. (2024), with an l1 penalty on linear rules' coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dtrstat.data.trajectories import UNCENSORED, Trajectories
from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.base import TrainingData
from dtrstat.methods.stagewise import StagewiseFit
from dtrstat.objectives.surrogate_value import (
    ScoreFunction,
    Solution,
    StageObjective,
    SurrogateObjective,
)
from dtrstat.objectives.surrogates import Surrogate
from dtrstat.solvers.garrote import PenaltyPath
from dtrstat.utils.arm_arrays import encode_one_hot
from dtrstat.utils.typing import FloatArray

_SCALE_PENALTY = 3e-4
"""On the mean squared score, in units of the mean shifted outcome: (16) has no finite maximum."""
_STRENGTHS = (16.0, 4.0, 1.0, 0.25)
"""The l1 strengths among which the data choose; a tie goes to the first."""
_PATH_STRENGTHS = 2.0 ** np.arange(-3, 30)


def maximize_unaugmented_objective(
    data: TrainingData, result: StagewiseFit, surrogate: Surrogate
) -> None:
    """Move the rules of `result`, in place, from their doubly robust start to the maximum."""
    fits = sorted(result.stage_fits.items())
    rules = {index: fit.parameterize() for index, fit in fits if fit.parameterize}
    if not rules:
        return
    parameters = {i: _RuleParameters(r.score_function, r.l1_weights) for i, r in rules.items()}
    problem = _PenalizedProblem(data, result, parameters, surrogate)
    strengths, solution = problem.select_strengths()
    for (index, rule), theta in zip(rules.items(), solution.parameters, strict=True):
        fit, detail = result.stage_fits[index], "unaugmented objective"
        if index in strengths:
            detail += f", l1 strength {strengths[index]:.2g}"
            fit = replace(fit, compute_path=partial(problem.compute_path, index, strengths))
            start = replace(result.warm_starts[index], l1_strength=strengths[index])
            result.warm_starts[index] = start
        if fit.debiased_coef is not None:
            is_kept = theta.reshape(fit.debiased_coef.shape) != 0
            fit = replace(fit, debiased_coef=np.where(is_kept, np.nan, fit.debiased_coef))
        result.stage_fits[index] = replace(
            fit, rule=rule.build_rule(theta), converged=solution.converged, detail=detail
        )


@dataclass(frozen=True)
class _StandardErrorFunction:
    """`function`, with the standard error of a standardised column's gradient as its gradient."""

    function: ScoreFunction
    start: FloatArray
    ridge: float = 0.0

    def __call__(self, theta: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        def compute_standard_error(gradient: FloatArray) -> FloatArray:
            return np.full(len(theta), np.sqrt(np.vdot(gradient, gradient) / len(gradient)))

        return self.function(theta)[0], compute_standard_error


@dataclass(frozen=True)
class _RuleParameters:
    """A `ParametricRule` without `build_rule`, a closure that would make the fit unpicklable."""

    score_function: ScoreFunction
    l1_weights: FloatArray | None


class _PenalizedProblem:
    """The objective (16) over 2^K in the differentiable rules of `start`, on a shifted outcome.

    At strength s, a coefficient's l1 weight is the root of s times the standard error of its
    gradient at `start`, so it stays 0 while that gradient's squared z-statistic is below s.

    Attributes:
        rules: By step index, in time order.
    """

    def __init__(
        self,
        data: TrainingData,
        start: StagewiseFit,
        rules: dict[int, _RuleParameters],
        surrogate: Surrogate,
    ) -> None:
        self.data, self.arm_scores, fits = data, start.arm_scores, start.stage_fits
        self.rules = rules
        outcome = Trajectories(tuple(step.raw for step in data.steps), data.weights).total_outcome
        is_observed = ~np.isnan(outcome)
        outcome = np.nan_to_num(outcome - outcome[is_observed].min())
        unit = float(np.average(outcome[is_observed], weights=data.weights[is_observed])) or 1.0
        stages = []
        for step in data.steps:
            policy: ScoreFunction | FloatArray
            mask = step.feasible_mask if isinstance(step, DecisionData) else None
            if step.index in self.rules:
                policy = self.rules[step.index].score_function
            else:
                arms = np.full(len(step.arm), UNCENSORED)
                if isinstance(step, DecisionData):
                    arms = step.apply_rule(fits[step.index].rule)[0]
                policy = encode_one_hot(arms, step.arm_count).astype(float)
            zeros, inverse = np.zeros_like(step.propensity), 1 / step.observed_arm_propensity
            stages.append(
                StageObjective(
                    step.rows, zeros, step.arm, inverse, mask, policy, _SCALE_PENALTY, unit
                )
            )
        self.objective = SurrogateObjective(tuple(stages), data.weights, surrogate, outcome)
        for index, rule in self.rules.items():
            function = _StandardErrorFunction(rule.score_function, rule.score_function.start)
            stages[index] = replace(stages[index], policy=function)
        errors = SurrogateObjective(stages, data.weights, surrogate, outcome)(self.objective.start)
        self._standard_errors = errors[1] + 1e-300

    def maximize(self, strengths: dict[int, float]) -> Solution:
        """Return the maximum under the l1 `strengths`, by step index."""
        weights = [
            np.zeros(len(rule.score_function.start))
            if rule.l1_weights is None
            else rule.l1_weights * np.sqrt(strengths[index])
            for index, rule in self.rules.items()
        ]
        return self.objective.maximize(l1_weights=np.concatenate(weights) * self._standard_errors)

    def select_strengths(self) -> tuple[dict[int, float], Solution]:
        """Return the l1 strengths with the highest doubly robust value, and their maximum.

        That value is far less noisy than (16), so it can judge the fits on their own patients.
        """
        fixed = {}
        for step in self.data.decision_steps:
            rule, penalty = self.rules.get(step.index), self.data.penalties[step.stage - 1]
            if rule and rule.l1_weights is not None and penalty:
                previous = self.data.get_step_warm_start(step).l1_strength
                fixed[step.index] = penalty.strength if previous is None else previous
        candidates = [
            {index: default if strength is None else strength for index, strength in fixed.items()}
            for default in (_STRENGTHS if None in fixed.values() else _STRENGTHS[:1])
        ]
        fits = [(strengths, self.maximize(strengths)) for strengths in candidates]
        return max(fits, key=lambda fit: self._compute_value(fit[1]))

    def _compute_value(self, solution: Solution) -> float:
        return sum(
            self.arm_scores[index].compute_total_value(rule.score_function(theta)[0])
            for (index, rule), theta in zip(self.rules.items(), solution.parameters, strict=True)
        )

    def compute_path(self, index: int, strengths: dict[int, float]) -> PenaltyPath:
        """Return the terms' sizes as the entry of step `index` in `strengths` varies."""
        step, position = self.data.steps[index], list(self.rules).index(index)
        assert isinstance(step, DecisionData)
        x, groups = step.rule_features.x, step.rule_features.groups
        masks = groups == np.arange(groups.max() + 1)[:, None]
        grid, sizes = np.union1d(_PATH_STRENGTHS, [strengths[index]]), []
        for strength in grid:
            theta = self.maximize(strengths | {index: strength}).parameters[position]
            slopes = theta.reshape(step.arm_count - 1, -1)[:, 1:]
            sizes.append([np.std(slopes[:, mask] @ x[:, mask].T) for mask in masks])
            if strength >= strengths[index] and not slopes.any():
                break
        return PenaltyPath(grid[: len(sizes)], np.array(sizes), strengths[index])
