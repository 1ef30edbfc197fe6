"""Fit a user's scikit-learn estimator with sampling weights, a seed and clusters."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
lazy from sklearn import config_context
lazy from sklearn.base import BaseEstimator, clone, is_classifier
lazy from sklearn.metrics import get_scorer
lazy from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.utils.validation import has_fit_parameter

from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray, IntArray

_DEFAULT_SPLIT_COUNT = 5


def fit_estimator(
    estimator: Any,
    x: FloatArray,
    y: FloatArray | IntArray,
    weights: FloatArray,
    seed: int,
    cluster_ids: IntArray | None = None,
) -> Any:
    """Return a copy of `estimator` fitted to `x` and `y`, with `seed` wherever it has none.

    Args:
        weights: Shape (rows,). They reach the steps of a pipeline and the scorer of a search. An
            estimator that takes none gets a subsample, drawn in proportion to them.
        cluster_ids: Shape (rows,); the estimator's own cross-validation keeps clusters whole.
    """
    model, is_kept = clone(estimator), weights > 0
    is_weighted = bool(np.ptp(weights[is_kept]) > 0)
    if is_weighted and not _accepts_weights(model):
        thresholds = np.random.default_rng([seed, 5]).random(len(weights)) * weights.max()
        is_kept, is_weighted = weights > thresholds, False
    x, y, weights = pad_empty_features(x)[is_kept], y[is_kept], weights[is_kept]
    try:
        _seed_estimators(model, seed)
        if cluster_ids is not None:
            _split_by_cluster(_get_final_step(model), y, cluster_ids[is_kept], seed)
        return (
            _fit_weighted(model, x, y, weights / weights.mean()) if is_weighted else model.fit(x, y)
        )
    except (ValueError, TypeError) as error:
        raise DTRError(
            f"{type(estimator).__name__} could not be fitted to {len(y):,} patients: {error} "
            "Change its settings, or leave it out to use the built-in model."
        ) from error


def pad_empty_features(x: FloatArray) -> FloatArray:
    """Return `x`, or a column of zeros if it has no column: scikit-learn needs one."""
    return x if x.shape[1] else np.zeros((len(x), 1))


def _iter_estimators(value: Any) -> Iterator[Any]:
    """Yield the estimators in `value` and its parameters, the candidates of a search included."""
    if isinstance(value, BaseEstimator):
        yield value
        value = value.get_params(deep=False)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_estimators(item)


def _get_final_step(model: Any) -> Any:
    return _get_final_step(model[-1]) if isinstance(model, Pipeline) else model


def _accepts_weights(model: Any) -> bool:
    """Return whether every estimator that predicts within `model` can be given sample weights."""
    for member in _iter_estimators(model):
        is_wrapper = any(hasattr(m, "predict") for m in list(_iter_estimators(member))[1:])
        takes_weights = has_fit_parameter(member, "sample_weight")
        if hasattr(member, "predict") and not (takes_weights or is_wrapper):
            return False
    return True


def _seed_estimators(model: Any, seed: int) -> None:
    """Give `seed` to every estimator and splitter in `model` that lacks one, in place."""
    for member in _iter_estimators(model):
        parameters = member.get_params(deep=False)
        if parameters.get("random_state", seed) is None:
            member.set_params(random_state=seed)
        splitter = parameters.get("cv")
        if getattr(splitter, "random_state", seed) is None and getattr(splitter, "shuffle", True):
            member.cv = copy(splitter)
            member.cv.random_state = seed
        elif isinstance(splitter, int) and hasattr(member, "predict"):
            # An integer means consecutive rows, which in a sorted table are not a random fold.
            cls = StratifiedKFold if is_classifier(member) else KFold
            member.set_params(cv=cls(splitter, shuffle=True, random_state=seed))


def _split_by_cluster(
    model: Any, y: FloatArray | IntArray, cluster_ids: IntArray, seed: int
) -> None:
    """Replace the `cv` of `model`, if it has one, by as many folds of whole clusters, in place."""
    splitter = model.get_params(deep=False).get("cv", False)
    if splitter is None or hasattr(splitter, "get_n_splits"):
        count = getattr(splitter, "n_splits", _DEFAULT_SPLIT_COUNT)
        if (count := min(count, len(np.unique(cluster_ids)))) > 1:
            cls = StratifiedGroupKFold if is_classifier(model) else GroupKFold
            splits = cls(count, shuffle=True, random_state=seed).split(y, y, cluster_ids)
            model.set_params(cv=list(splits))


def _fit_weighted(model: Any, x: FloatArray, y: FloatArray | IntArray, weights: FloatArray) -> Any:
    """Fit `model` under `weights`, by scikit-learn's metadata routing if it is a composite."""
    if has_fit_parameter(model, "sample_weight"):
        return model.fit(x, y, sample_weight=weights)
    # Routing raises NotImplementedError for a few estimators, such as AdaBoost.
    with suppress(NotImplementedError), config_context(enable_metadata_routing=True):
        for member in _iter_estimators(model):
            _request_weights(member)
        return model.fit(x, y, sample_weight=weights)
    return model.fit(x, y, **{_get_weight_keyword(model): weights})


def _get_weight_keyword(model: Any) -> str:
    """Return the keyword by which weights reach the last step of `model` without routing."""
    if isinstance(model, Pipeline):
        return f"{model.steps[-1][0]}__{_get_weight_keyword(model[-1])}"
    inner = None if has_fit_parameter(model, "sample_weight") else getattr(model, "estimator", None)
    return "sample_weight" if inner is None else _get_weight_keyword(inner)


def _request_weights(member: Any) -> None:
    """Make the `fit`, `score` and `scoring` of the estimator `member` request sample weights."""
    if has_fit_parameter(member, "sample_weight") and hasattr(member, "set_fit_request"):
        member.set_fit_request(sample_weight=True)
    if hasattr(member, "set_score_request"):
        member.set_score_request(sample_weight=True)
    if scoring := member.get_params(deep=False).get("scoring") if hasattr(member, "cv") else None:
        member.set_params(scoring=_build_weighted_scorer(scoring))


def _build_weighted_scorer(scoring: Any) -> Any:
    """Return `scoring`, in any form that a search takes, as scorers that request sample weights."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _build_weighted_scorer(scorer) for name, scorer in scoring.items()}
    scorer = get_scorer(scoring)
    if hasattr(scorer, "set_score_request"):
        scorer.set_score_request(sample_weight=True)
    return scorer
