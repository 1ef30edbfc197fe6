"""Held-out estimates about constraints: what is attained, what it costs, and the budget curve."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dtrstat.constraints.lagrangian import ConstrainedLearner
from dtrstat.constraints.spec import Constraint, MeanConstraint, ShareConstraint
from dtrstat.data.trajectories import Trajectories
from dtrstat.evaluation.aipw import AIPWScorer, FoldData
from dtrstat.evaluation.cross_fitting import FoldFit, build_fold_scorer
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.evidence.second_outcome import estimate_reward_values
from dtrstat.induction.backward_induction import get_decisions
from dtrstat.policy.rule import Rule
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray, IntArray

type _ScoredRegime = tuple[FloatArray, IntArray]


def estimate_attained_mean(study: FittedStudy, constraint: Constraint) -> ValueEstimate:
    """Return the held-out share or mean that `constraint` limits, under the regime of `study`."""
    cross_fitter, trajectories = study.cross_fitter, study.data.trajectories
    if isinstance(constraint, MeanConstraint):
        assert trajectories.limited_outcomes is not None
        reward = trajectories.limited_outcomes[constraint.outcome_index]
        return estimate_reward_values(
            study, ["learned"], "dr", trajectories.replace_outcome(reward)
        )[0]
    shared, folds = (study.estimator, trajectories, constraint), cross_fitter.fitted_folds
    results = cross_fitter.runner.map_items(_score_share, shared, folds, "Attained share")
    recommended, present = cross_fitter.join_folds(results).swapaxes(0, 1)
    weights = trajectories.weights / trajectories.weights.sum()
    present_share = present.mean(axis=0) @ weights
    share = recommended.mean(axis=0) @ weights / present_share
    scores = share + (recommended - share * present) / present_share  # The linearised ratio.
    design = replace(cross_fitter.resampling_design, outcome=scores.mean(axis=0))
    return ValueEstimate(scores, design, limits=(0.0, 1.0))


def _score_share(
    shared: tuple[RegimeEstimator, Trajectories, ShareConstraint], fold: FoldFit
) -> FloatArray:
    """Return the held-out scores of `fold` for the two rows of `_compute_indicators`."""
    estimator, trajectories, budget = shared
    scorer = build_fold_scorer(estimator, trajectories, fold)
    train, test = (_compute_indicators(d, fold.rules, budget) for d in (scorer.train, scorer.test))
    if budget.stage == 1:
        return test
    index = get_decisions(scorer.train.steps)[budget.stage - 1].index
    for row in np.flatnonzero(np.ptp(train, axis=1)):
        parts = (
            _truncate_steps(scorer.train, index, train[row]),
            _truncate_steps(scorer.test, index, test[row]),
        )
        test[row] = AIPWScorer(*parts).score_regime(fold.rules)
    return test


def _compute_indicators(
    data: FoldData, rules: Sequence[Rule], budget: ShareConstraint
) -> FloatArray:
    """Return who in `data` is recommended the arm of `budget`, and who faces its stage."""
    step = get_decisions(data.steps)[budget.stage - 1]
    indicators = np.zeros((2, len(data.patients)))
    indicators[0, step.rows] = step.apply_rule(rules[budget.stage - 1])[0] == budget.arm
    indicators[1, step.rows] = 1
    return indicators


def _truncate_steps(data: FoldData, step_count: int, reward: FloatArray) -> FoldData:
    """Return the first `step_count` steps of `data`, with `reward` as their only outcome."""
    *earlier, last = data.steps[:step_count]
    steps = [replace(step, reward=np.zeros(len(reward))) for step in earlier]
    return FoldData(data.patients, [*steps, replace(last, reward=reward)])


def estimate_constraint_cost(study: FittedStudy) -> ValueEstimate:
    """Return the held-out value without the constraints of `study`, less that with them."""
    [unconstrained] = _estimate_values(study, [()])
    return unconstrained - study.learned_value


def build_budget_curve(
    study: FittedStudy,
    budgets: Sequence[ShareConstraint],
    baseline: ValueEstimate | None,
    alpha: float,
) -> pd.DataFrame:
    """Return the table of `DTRResults.estimate_budget_curve`.

    Args:
        study: The fit. Its constraints are kept, except for a budget on the same arm.
        budgets: On one arm, by increasing limit. Infeasible ones are left out.
        baseline: The value from which gains are measured; None for that of the least use.
        alpha: One minus the level of each interval.
    """
    fit, trajectories = study.fit, study.data.trajectories
    others = tuple(c for c in study.constraints if c.name != budgets[0].name)
    data = study.estimator.build_training_data(fit.steps, trajectories.weights)
    learner = ConstrainedLearner(data, trajectories, fit.unconstrained_rules)
    feasible = [budget for budget in budgets if not learner.fit((*others, budget)).infeasibility]
    if not feasible:
        raise DTRError(learner.fit((*others, budgets[-1])).infeasibility)
    # With other constraints, a share of 0 could give a regime that violates them.
    least = feasible[0] if others else replace(budgets[0], limit=0.0)
    distinct = list(dict.fromkeys([least, *feasible]))
    estimates = _estimate_values(study, [(*others, budget) for budget in distinct])
    values = dict(zip(distinct, estimates, strict=True))
    gains = [values[b] - (values[least] if baseline is None else baseline) for b in feasible]
    return pd.DataFrame(
        [(gain.estimate, *gain.conf_int(alpha)) for gain in gains],
        pd.Index([budget.limit for budget in feasible], name="share"),
        ["gain", "ci_lower", "ci_upper"],
    )


def _estimate_values(
    study: FittedStudy, constraint_sets: Sequence[Sequence[Constraint]]
) -> list[ValueEstimate]:
    """Return the value of the regime learned in the folds under each of `constraint_sets`."""
    cross_fitter = study.cross_fitter
    shared = study.estimator, study.data.trajectories, constraint_sets
    folds = cross_fitter.fitted_folds
    results = cross_fitter.runner.map_items(_score_constraint_sets, shared, folds, "Constraints")
    values = []
    for regime in zip(*results, strict=True):
        scores, arms = (cross_fitter.join_folds(part) for part in zip(*regime, strict=True))
        adherence = [cross_fitter.compute_adherence(tuple(split))[0] for split in arms]
        values.append(cross_fitter.build_estimate(scores, adherence))
    return values


def _score_constraint_sets(
    shared: tuple[RegimeEstimator, Trajectories, Sequence[Sequence[Constraint]]], fold: FoldFit
) -> list[_ScoredRegime]:
    """Return the held-out scores and arms of `fold` under each set of constraints."""
    estimator, trajectories, constraint_sets = shared
    scorer = build_fold_scorer(estimator, trajectories, fold)
    train = trajectories.select_patients(fold.train)
    data = estimator.build_training_data(tuple(scorer.train.steps), train.weights)
    learner = ConstrainedLearner(data, train, fold.unconstrained_rules)
    regimes = [learner.fit(constraints).rules for constraints in constraint_sets]
    return [(scorer.score_regime(rules), scorer.test.recommend_arms(rules)) for rules in regimes]
