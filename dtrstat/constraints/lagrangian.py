"""Learn the regime that maximises the outcome less a multiplier times each constraint's cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from dtrstat.constraints.effects import Effect, build_effect_regression
from dtrstat.constraints.multipliers import MAX_MULTIPLIER, solve_multipliers
from dtrstat.constraints.outcomes import ConstraintCost, OutcomeModels, RegimeArms
from dtrstat.constraints.spec import Constraint, ShareConstraint
from dtrstat.data.trajectories import Trajectories
from dtrstat.methods.base import StepWarmStart, TrainingData
from dtrstat.policy.arm_selection import select_arms
from dtrstat.policy.rule import Rule
from dtrstat.utils.arm_arrays import compute_score_rms
from dtrstat.utils.typing import FloatArray, IntArray

METHOD_LABEL = "Lagrangian effect regression"
_MAX_TIED_SLACK = 0.02
"""The slack of a binding constraint, in its `unit`, that shows tied scores: 1 point of a budget."""
_MAX_ITERATIONS = 4


@dataclass(frozen=True)
class ConstrainedRegime:
    """The `rules` under constraints, one a stage.

    Attributes:
        relearned_count: How many stages, from the first, differ from the unconstrained regime.
        binding: The constraints that changed the regime.
        tied: Those of `binding` that tied scores keep from being used in full.
        unselected_stages: The stages that break ties by terms that l1 dropped.
        infeasibility: Why `rules` violate a constraint; empty if they do not.
    """

    rules: tuple[Rule, ...]
    relearned_count: int = 0
    binding: tuple[Constraint, ...] = ()
    tied: tuple[Constraint, ...] = ()
    unselected_stages: tuple[int, ...] = ()
    infeasibility: str = ""


def count_constrained_stages(constraints: Sequence[Constraint], stage_count: int) -> int:
    """Return how many of `stage_count` stages, from the first, can affect `constraints`."""
    stages = (c.stage if isinstance(c, ShareConstraint) else stage_count for c in constraints)
    return max(stages, default=0)


class ConstrainedLearner:
    """Imposes constraints on `rules`, the unconstrained regime of `data` and its `trajectories`.

    Policy iteration alternates two steps: estimate each stage's effects on the outcome and on
    every cost under the later rules; then, with those effects fixed, solve for the multipliers.
    `warm_starts`, one a step, are those of the unconstrained fit.
    """

    def __init__(
        self,
        data: TrainingData,
        trajectories: Trajectories,
        rules: tuple[Rule, ...],
        warm_starts: Sequence[StepWarmStart] = (),
    ) -> None:
        self.data, self.trajectories, self.rules = data, trajectories, rules
        steps = data.decision_steps
        self.unconstrained_arms = [
            step.apply_rule(rule)[0] for step, rule in zip(steps, rules, strict=True)
        ]
        self.regressions = [
            build_effect_regression(step, data.build_learner_options(step), learner)
            for step, learner in zip(steps, data.rule_learners, strict=True)
        ]
        starts = {index: start.outcome for index, start in enumerate(warm_starts)}
        self.outcome_models = OutcomeModels(data.steps, starts)

    def fit(self, constraints: Sequence[Constraint]) -> ConstrainedRegime:
        """Return the best regime under `constraints`; each is ignored until it is violated."""
        inactive = [ConstraintCost(c, self.data.steps, self.trajectories) for c in constraints]
        active: list[ConstraintCost] = []
        regime, arms = ConstrainedRegime(self.rules), self.unconstrained_arms
        while not regime.infeasibility:
            for cost in inactive:
                cost.fit(arms)
            if not (violated := [cost for cost in inactive if cost.estimate_excess(arms) > 0]):
                break
            active += violated
            inactive = [cost for cost in inactive if cost not in violated]
            regime, arms = self._solve_multipliers(active, arms)
        return regime

    def _solve_multipliers(
        self, costs: Sequence[ConstraintCost], arms: list[IntArray]
    ) -> tuple[ConstrainedRegime, list[IntArray]]:
        """Return the regime that meets `costs`, and its arms, by iterating from `arms`."""
        count = count_constrained_stages([cost.constraint for cost in costs], len(arms))
        multipliers: FloatArray = np.zeros(len(costs))
        constraints, unselected = [cost.constraint for cost in costs], set[tuple[int, int]]()
        for _ in range(min(count, _MAX_ITERATIONS)):
            self.outcome_models.fit(arms)
            for cost in costs:
                cost.fit(arms)
            while True:
                lagrangian = _Lagrangian(self, costs, count, unselected)
                multipliers = solve_multipliers(lagrangian.compute_excess, multipliers)
                arms = lagrangian.select_regime_arms(multipliers)
                excesses = np.array([cost.estimate_excess(arms) for cost in costs])
                is_tied = (multipliers > 0) & (excesses < -_MAX_TIED_SLACK)
                tied = list(compress(constraints, is_tied))
                # Budgets on several arms of a stage are violated in turn if its scores are tied.
                violated = list(compress(constraints, excesses > 0))
                ranked = {pair for c in tied + violated for pair in self._list_ranked_arms(c)}
                if ranked <= unselected:
                    break
                unselected |= ranked
        binding = list(compress(constraints, multipliers > 0))
        regime = ConstrainedRegime(
            (*lagrangian.build_rules(multipliers), *self.rules[count:]),
            count,
            tuple(binding or constraints),
            tuple(tied),
            tuple(lagrangian.unselected_stages),
            self._describe_infeasibility(costs, arms, count) if violated else "",
        )
        return regime, arms

    def _describe_infeasibility(
        self, costs: Sequence[ConstraintCost], arms: RegimeArms, count: int
    ) -> str:
        """Return the error message for `costs`, with the attainable range of each."""
        ranges, is_joint = [], len(costs) > 1
        for cost in costs:
            lowest, highest = (self._estimate_extreme(cost, arms, count, s) for s in (1, -1))
            name, limit = cost.constraint.name, cost.constraint.limit
            ranges.append(
                f"the {name} is limited to {limit:g}, and its attainable range is estimated as "
                f"{lowest:z.4g} to {highest:z.4g}"
            )
        subject = "all of `constraints` together" if is_joint else "`constraints`"
        return f"No regime was found that meets {subject}: {'; '.join(ranges)}. Raise the limit."

    def _estimate_extreme(
        self, cost: ConstraintCost, arms: RegimeArms, count: int, sign: int
    ) -> float:
        """Return the lowest (`sign` 1) or highest (-1) mean of `cost`, iterating from `arms`."""
        for _ in range(min(count, _MAX_ITERATIONS)):
            cost.fit(arms)
            lagrangian = _Lagrangian(self, [cost], count, self._list_ranked_arms(cost.constraint))
            arms = lagrangian.select_regime_arms(np.array([sign * MAX_MULTIPLIER]))
        return cost.estimate_mean(arms)

    def _list_ranked_arms(self, constraint: Constraint) -> set[tuple[int, int]]:
        """Return each (stage, arm) for which `constraint` ranks the patients."""
        if isinstance(constraint, ShareConstraint):
            return {(constraint.stage, constraint.arm)}
        return {(s.stage, arm) for s in self.data.decision_steps for arm in range(s.arm_count)}


class _Lagrangian:
    """The scores of the first `count` stages of `learner`, as a function of the multipliers.

    `costs` has one entry a multiplier. Each (stage, arm) in `unselected` keeps all its terms.
    """

    def __init__(
        self,
        learner: ConstrainedLearner,
        costs: Sequence[ConstraintCost],
        count: int,
        unselected: set[tuple[int, int]],
    ) -> None:
        self.learner, self.costs = learner, costs
        self.regressions = learner.regressions[:count]
        self.effects: list[list[Effect]] = []  # At each stage, on the outcome and on each cost.
        self.scores: list[FloatArray] = []  # Each is (1 + costs, arms - 1, patients).
        self.unselected_stages: list[int] = []
        models = [learner.outcome_models, *(cost.models for cost in costs)]
        for stage, regression in enumerate(self.regressions, 1):
            ranked = sorted(arm for t, arm in unselected if t == stage)
            arm_scores = [model.arm_scores.get(stage) for model in models]
            effects = [regression.estimate_effect(scores, ranked) for scores in arm_scores]
            selected = {j for s in arm_scores for j in regression.estimate_effect(s).columns}
            if not all(selected.issuperset(effect.columns) for effect in effects):
                self.unselected_stages.append(stage)
            for index, budget in self._list_budgets(stage):
                indicator = np.eye(regression.step.arm_count)[budget.arm]
                effects[1 + index] = regression.build_constant_effect(indicator)
            self.effects.append(effects)
            self.scores.append(np.array([effect.scores for effect in effects]))
        sizes = np.zeros(1 + len(costs))
        for regression, scores in zip(self.regressions, self.scores, strict=True):
            sizes += [compute_score_rms(part, regression.step.weights) for part in scores]
        self.factors = np.append(1, -np.ones(len(costs))) / np.where(sizes > 0, sizes, 1)

    def _list_budgets(self, stage: int) -> list[tuple[int, ShareConstraint]]:
        constraints = enumerate(cost.constraint for cost in self.costs)
        return [
            (k, c) for k, c in constraints if isinstance(c, ShareConstraint) and c.stage == stage
        ]

    def _compute_weights(self, multipliers: FloatArray, stage: int) -> FloatArray:
        """Return the weight of each of the `effects` of `stage` at `multipliers`."""
        weights = self.factors * np.append(1, multipliers)
        for index, budget in self._list_budgets(stage):
            if budget.limit == 0 and multipliers[index] > 0:  # New patients may score higher.
                weights[1 + index] = self.factors[1 + index] * MAX_MULTIPLIER
                weights[0] *= self.regressions[stage - 1].step.arm_count > 2
        return weights

    def select_regime_arms(self, multipliers: FloatArray) -> list[IntArray]:
        """Return every stage's recommendations at `multipliers`."""
        arms = list(self.learner.unconstrained_arms)
        for index, regression in enumerate(self.regressions):
            weights, parts = self._compute_weights(multipliers, index + 1), self.scores[index]
            scores = (weights @ parts.reshape(len(parts), -1)).reshape(parts.shape[1:])
            arms[index] = select_arms(scores, regression.step.feasible_mask)
        return arms

    def compute_excess(self, multipliers: FloatArray, index: int) -> float:
        """Return the excess of the cost at `index` under `multipliers`."""
        return self.costs[index].estimate_excess(self.select_regime_arms(multipliers))

    def build_rules(self, multipliers: FloatArray) -> list[Rule]:
        """Return the rules at `multipliers`."""
        return [
            regression.build_rule(
                self.effects[index], self._compute_weights(multipliers, index + 1)
            )
            for index, regression in enumerate(self.regressions)
        ]
