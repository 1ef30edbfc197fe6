"""Permutation importance of the terms of a non-linear rule."""

import numpy as np

from dtrstat.induction.decision_data import DecisionData
from dtrstat.policy.rule import Rule
from dtrstat.utils.sampling import sample_rows

_MAX_ROW_COUNT = 1000


def compute_importance(step: DecisionData, rule: Rule) -> dict[str, float]:
    """Return each term's share of the mean squared change in the scores of `rule` when permuted."""
    rows = sample_rows(len(step.x), _MAX_ROW_COUNT, step.seed)
    x, weights = step.get_imputed_columns(rule.columns, rows), step.weights[rows]
    terms = np.array([step.raw.column_terms[j] for j in rule.columns])
    scores, order = rule.compute_scores(x), np.random.default_rng(step.seed).permutation(len(x))
    changes = {}
    for term in dict.fromkeys(terms.tolist()):
        permuted = np.where(terms == term, x[order], x)
        changes[term] = float((((rule.compute_scores(permuted) - scores) ** 2) @ weights).sum())
    return {term: change / (sum(changes.values()) or 1) for term, change in changes.items()}
