"""The best static regime, selected on each fold's training patients and valued on the others."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import perm, prod

import numpy as np

from dtrstat.data import DecisionStep, DTRData, Trajectories
from dtrstat.evaluation.aipw import AIPWScorer, FoldData, StageRegime
from dtrstat.evaluation.cross_fitting import CrossFitter, FixedRegime, FoldFit, build_fold_scorer
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.evaluation.fixed_regimes import MAX_STATIC_REGIMES, list_static_policies
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.induction.adherence import AdherenceWeights
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray, IntArray

type _Options = Sequence[dict[str, IntArray]]
"""For each stage, its static policies by name."""
type _Key = tuple[str, ...]
"""A static regime, as the name of each stage's policy."""

_BEAM_WIDTH = 2
_MAX_PREFERENCE_ORDERS = 1000
_INFERIORITY_Z = 2.0
"""A learned regime that is static is the best one unless another beats it by this z-statistic."""


@dataclass(frozen=True)
class BestStatic:
    """The procedure that selects a static regime, on the folds of the learned regime.

    Attributes:
        value: Its held-out value; higher is better.
        name: The regime that it selects most often, such as "Always a, b"; the fitted regime, if
            that is the best static one.
        fold_regimes: What it selected in each fold.
        split_regimes: For each split, those regimes' arms for its held-out patients.
        adherence: To `split_regimes`.
        is_learned_static: Whether the fitted regime is itself static in the training patients.
    """

    value: ValueEstimate
    name: str
    fold_regimes: tuple[Sequence[StageRegime], ...]
    split_regimes: Sequence[FixedRegime]
    adherence: Sequence[AdherenceWeights]
    is_learned_static: bool

    def estimate_value(self, cross_fitter: CrossFitter, estimator: str) -> ValueEstimate:
        """Return its value by `estimator`, "dr" or "ipw", on the folds of `cross_fitter`."""
        return self.value if estimator == "dr" else cross_fitter.build_ipw_estimate(self.adherence)


def select_best_static(
    data: DTRData,
    cross_fitter: CrossFitter,
    fitted_arms: IntArray,
    estimate_values: Callable[[Sequence[FixedRegime]], list[ValueEstimate]],
    *,
    is_external: bool = False,
) -> BestStatic:
    """Select a static regime for `data` in each fold of `cross_fitter`.

    Args:
        fitted_arms: The fitted regime's recommendations, shape (stages, patients).
        estimate_values: Returns the cross-fitted values of fixed regimes, from a cache.
        is_external: The regime was fitted to other patients, so the folds learn none.
    """
    stages = zip(data.trajectories.decision_steps, data.encoders, strict=True)
    options = [_list_options(step, encoder.arms) for step, encoder in stages]
    fitted = tuple(fitted_arms) if is_external else None
    folds = cross_fitter.nuisance_folds if fitted else cross_fitter.fitted_folds
    learned = estimate_values([fitted])[0] if fitted else cross_fitter.learned_value
    fold_candidates = _score_candidates(cross_fitter, folds, options, estimate_values)
    keys, regimes, scores, arms = [], list[Sequence[StageRegime]](), [], []
    for index, candidates in enumerate(fold_candidates):
        fold, weights = folds[index], data.trajectories.weights[folds[index].train]
        totals = {key: float(row[fold.train] @ weights) for key, row in candidates.items()}
        key = max(totals, key=totals.__getitem__)
        if learned_key := _find_fold_key(cross_fitter, options, fold):
            baseline = candidates.get(learned_key, learned.scores[index // cross_fitter.n_folds])
            if _compute_z(data.trajectories, fold, candidates[key] - baseline) < _INFERIORITY_Z:
                key = learned_key
        regime = _get_regime(options, key)
        keys.append(key)
        regimes.append(fold.rules if key == learned_key else regime)
        scores.append(fold.scores if key == learned_key else candidates[key][fold.test])
        arms.append(np.array([stage_arms[fold.test] for stage_arms in regime]))
    splits = [tuple(split_arms) for split_arms in cross_fitter.join_folds(arms)]
    adherence = [cross_fitter.compute_adherence(split)[0] for split in splits]
    key, fitted_key = Counter(keys).most_common(1)[0][0], _find_key(options, fitted_arms)
    biases = estimate_values([_get_regime(options, key)])[0].score_biases
    value = cross_fitter.build_estimate(cross_fitter.join_folds(scores), adherence, biases)
    if fitted_key and (loss := value - learned).estimate <= _INFERIORITY_Z * loss.se:
        key, value, regimes = fitted_key, learned, [fitted or fold.rules for fold in folds]
        splits = [fitted] if fitted else [tuple(a) for a in cross_fitter.recommended_arms]
        adherence = cross_fitter.compute_adherence(fitted)
    name = f"Always {', '.join(key)}"
    return BestStatic(value, name, tuple(regimes), splits, adherence, fitted_key is not None)


def _list_options(step: DecisionStep, labels: tuple[object, ...]) -> dict[str, IntArray]:
    """Return the static policies of `step`: the first feasible arm in an order of preference."""
    length = 2
    if step.feasible_mask is not None and step.arm_count > 2:
        pattern_count = len(np.unique(2.0 ** np.arange(step.arm_count) @ step.feasible_mask))
        max_length = min(pattern_count, step.arm_count)
        while length < max_length and perm(step.arm_count, length + 1) <= _MAX_PREFERENCE_ORDERS:
            length += 1
    if policies := list_static_policies(step, labels, length):
        return policies
    raise DTRError(
        f"Stage {step.stage}: `feasible` leaves no {length} arms that cover every patient, so "
        "there is no 'best_static' regime. Give the regime to compare with as a tuple."
    )


def _get_regime(options: _Options, key: _Key) -> tuple[IntArray, ...]:
    """Return the arms of `key`, which names a policy for each of the last stages of `options`."""
    return tuple(stage[name] for stage, name in zip(options[-len(key) :], key, strict=True))


def _find_key(
    options: _Options, arms: IntArray, patients: IntArray | slice = slice(None)
) -> _Key | None:
    """Return the static regime that gives `patients` the `arms`, shape (stages, patients)."""
    names = [
        next((name for name, policy in stage.items() if (policy[patients] == row).all()), None)
        for stage, row in zip(options, arms, strict=True)
    ]
    key = tuple(name for name in names if name is not None)
    return key if len(key) == len(names) else None


def _find_fold_key(cross_fitter: CrossFitter, options: _Options, fold: FoldFit) -> _Key | None:
    """Return the regime learned in `fold` as a static regime; None if it is not one."""
    if not fold.rules or not _find_key(options, np.asarray(fold.recommended_arms), fold.test):
        return None
    cohort = FoldData(np.arange(cross_fitter.trajectories.patient_count), cross_fitter.steps)
    return _find_key(options, cohort.recommend_arms(fold.rules))


def _compute_z(trajectories: Trajectories, fold: FoldFit, differences: FloatArray) -> float:
    """Return the cluster-robust z-statistic of the mean of `differences` in `fold.train`."""
    weighted = (trajectories.weights * differences)[fold.train]
    totals = np.bincount(trajectories.cluster_ids[fold.train], weighted)
    return float(totals.sum() / (np.linalg.norm(totals) or 1))


def _score_candidates(
    cross_fitter: CrossFitter,
    folds: Sequence[FoldFit],
    options: _Options,
    estimate_values: Callable[[Sequence[FixedRegime]], list[ValueEstimate]],
) -> list[dict[_Key, FloatArray]]:
    """Return, for each of `folds`, the candidate regimes with their scores, shape (patients,).

    The candidates are all static regimes or, if there are too many, those that never switch and
    the result of a beam search in the fold's training patients.
    """
    is_exhaustive = prod(map(len, options)) <= MAX_STATIC_REGIMES
    shared_names = (name for name in options[0] if all(name in stage for stage in options))
    keys = [*product(*options)] if is_exhaustive else [(n,) * len(options) for n in shared_names]
    values = dict(zip(keys, estimate_values([_get_regime(options, k) for k in keys]), strict=True))
    candidates = [
        {key: value.scores[index // cross_fitter.n_folds] for key, value in values.items()}
        for index in range(len(folds))
    ]
    if is_exhaustive or len(options) == 1:
        return candidates
    shared = cross_fitter.estimator, cross_fitter.trajectories, options
    searches = cross_fitter.runner.map_items(_search_fold, shared, folds, "Best static regime")
    return [searched | listed for searched, listed in zip(searches, candidates, strict=True)]


def _search_fold(
    shared: tuple[RegimeEstimator, Trajectories, _Options], fold: FoldFit
) -> dict[_Key, FloatArray]:
    """Return the best regime of a beam search from the last stage back, with its scores.

    A regime that never switches is already a candidate, so the result is then empty.
    """
    estimator, trajectories, options = shared
    scorer, weights = (
        build_fold_scorer(estimator, trajectories, fold),
        trajectories.weights[fold.train],
    )
    train_scorer, beam = AIPWScorer(scorer.train, scorer.train), list[_Key]([()])
    for index in reversed(range(len(options))):
        keys = [(name, *suffix) for suffix in beam for name in options[index]]
        train_scores = {
            key: train_scorer.score_regime([*[None] * index, *_get_regime(options, key)])
            for key in keys
        }
        ranking = np.argsort([-train_scores[key] @ weights for key in keys], kind="stable")
        beam = [keys[rank] for rank in ranking[:_BEAM_WIDTH]]
    if len(set(beam[0])) == 1:
        return {}
    scores = np.empty(trajectories.patient_count)
    scores[fold.train] = train_scores[beam[0]]
    scores[fold.test] = scorer.score_regime(_get_regime(options, beam[0]))
    return {beam[0]: scores}
