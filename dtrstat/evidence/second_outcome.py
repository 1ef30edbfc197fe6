"""The value of a regime on a column other than the outcome that it was learned for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dtrstat.data.extra_columns import read_second_outcome
from dtrstat.data.trajectories import Trajectories
from dtrstat.evaluation.aipw import HeldOutStep, StageRegime
from dtrstat.evaluation.cross_fitting import FoldFit, build_fold_scorer
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.evaluation.fitted_study import FittedStudy, check_estimator
from dtrstat.evaluation.nuisance_bias import estimate_score_biases
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.evidence.regimes import resolve_regime
from dtrstat.utils.typing import FloatArray


def estimate_outcome_values(
    study: FittedStudy, regimes: Sequence[Any], estimator: str, outcome: str | None
) -> list[ValueEstimate]:
    """Return the means of `outcome` under `regimes`, on its own scale; None is the fitted outcome.

    The folds, their rules and their propensities are those of `study`. For `estimator` "dr", the
    outcome models are fitted to `outcome`.
    """
    if outcome is None:
        return [study.restore_sign(study.estimate_value(regime, estimator)) for regime in regimes]
    check_estimator(estimator)
    return estimate_reward_values(
        study, regimes, estimator, read_second_outcome(study.data, outcome)
    )


def estimate_reward_values(
    study: FittedStudy, regimes: Sequence[Any], estimator: str, trajectories: Trajectories
) -> list[ValueEstimate]:
    """As `estimate_outcome_values`, for the rewards of `trajectories`: the patients of `study`."""
    resolved = [resolve_regime(study, regime) for regime in regimes]
    fitter = replace(study.cross_fitter, trajectories=trajectories)
    adherence = [[fitter.compute_adherence(arms)[0] for arms in r.split_regimes] for r in resolved]
    if estimator == "ipw":
        return [fitter.build_ipw_estimate(splits) for splits in adherence]
    folds = study.cross_fitter.nuisance_folds
    items = [(fold, [r.fold_regimes[k] for r in resolved]) for k, fold in enumerate(folds)]
    results = study.runner.map_items(
        _score_fold, (study.estimator, trajectories), items, "Second outcome"
    )
    values = []
    for index, regime in enumerate(resolved):
        scores, fold_steps = zip(*(row[index] for row in results), strict=True)
        biases = estimate_score_biases(
            fitter.steps, fold_steps, study.n_folds, regime.split_regimes
        )
        values.append(fitter.build_estimate(fitter.join_folds(scores), adherence[index], biases))
    return values


def _score_fold(
    shared: tuple[RegimeEstimator, Trajectories],
    item: tuple[FoldFit, list[Sequence[StageRegime]]],
) -> list[tuple[FloatArray, dict[int, HeldOutStep]]]:
    fold, regimes = item
    scorer = build_fold_scorer(*shared, fold)
    return [scorer.score_steps(regime) for regime in regimes]
