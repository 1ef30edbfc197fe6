"""Assemble the sensitivity analysis of a fitted study."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data.messages import prefix_errors
from dtrstat.evaluation.cross_fit_result import collect_learned_result, cross_fit_regimes
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evidence.regimes import resolve_regime
from dtrstat.induction.adherence import MIN_EFFECTIVE_SAMPLE_SIZE
from dtrstat.report import SensitivityAnalysis
from dtrstat.sensitivity.bounds import MAX_GAMMA, BoundEstimator
from dtrstat.sensitivity.covariates import build_covariate_table
from dtrstat.sensitivity.regime_arrays import RegimeArrays, build_regime_arrays, is_confoundable
from dtrstat.utils.errors import DTRError

DEFAULT_GAMMAS = (1, 1.1, 1.25, 1.5, 2, 3, 5)
_MAX_GAMMA_COUNT = 200
_GAIN_COLUMNS = ["gain_lower", "gain_upper", "ci_lower", "ci_upper"]
_VALUE_COLUMNS = ["value_lower", "value_upper", "value_ci_lower", "value_ci_upper"]
_REGIME_NAMES = {
    "learned": "the learned regime",
    "observed": "observed care",
    "best_static": "the best static regime",
}


def parse_gammas(gammas: Any) -> list[float]:
    """Return `gammas`, one number or several, in ascending order and without repeats."""
    values = np.atleast_1d(gammas).tolist() if isinstance(gammas, np.ndarray) else gammas
    values = list(values) if pd.api.types.is_list_like(values) else [values]
    is_valid = all(
        isinstance(value, Real) and not isinstance(value, bool) and 1 <= float(value) <= MAX_GAMMA
        for value in values
    )
    if not is_valid or not 1 <= len(values) <= _MAX_GAMMA_COUNT:
        raise DTRError(
            f"`gammas` must be 1 to {_MAX_GAMMA_COUNT} odds ratios from 1 to {MAX_GAMMA}, such as "
            f"[1, 1.5, 2]; got {gammas!r:.80}."
        )
    return sorted(set(map(float, values)))


def analyze_study(
    study: FittedStudy, gammas: list[float], regime: Any, over: Any, alpha: float
) -> SensitivityAnalysis:
    """Bound the value of `regime` and its gain over `over`, at each of the ascending `gammas`."""
    values, arrays = [], []
    for name, argument in (("regime", regime), ("over", over)):
        with prefix_errors(f"`{name}`"):
            values.append(study.estimate_value(argument, "dr"))
            arrays.append(_build_arrays(study, argument))
    first, second = arrays
    value = BoundEstimator(values[0], [(1, first)] if first else [], alpha)
    if first and second:
        first, second = _pair_splits(first, second), _pair_splits(second, first)
    terms = [(sign, splits) for sign, splits in ((1, first), (-1, second)) if splits]
    gain = BoundEstimator(values[0] - values[1], terms, alpha)
    value_table = value.compute_table(gammas)
    if not study.data.maximize:
        value_table = 0 - value_table[:, [1, 0, 3, 2]]
    table = np.hstack([gain.compute_table(gammas), value_table])
    steps = study.fit.decision_steps
    return SensitivityAnalysis(
        bounds=pd.DataFrame(table, pd.Index(gammas, name="gamma"), _GAIN_COLUMNS + _VALUE_COLUMNS),
        tipping_gamma=gain.find_tipping_gamma("limit", gammas),
        estimate_tipping_gamma=gain.find_tipping_gamma("bound", gammas),
        benchmarks=build_covariate_table(study),
        gain=gain.estimate.estimate,
        regime=_describe_regime(regime),
        over=_describe_regime(over),
        outcome=study.data.outcome_name,
        maximize=study.data.maximize,
        level=1 - alpha,
        confounded_stages=tuple(step.stage for step in steps if is_confoundable(step)),
        exempt_stages=tuple(step.stage for step in steps if not is_confoundable(step)),
        has_dropout=bool(study.data.trajectories.censoring_steps),
        low_overlap=gain.estimate.low_overlap,
    )


def _build_arrays(study: FittedStudy, regime: Any) -> list[RegimeArrays]:
    """Return the arrays of `regime` by split; none if no confounder can bias its value."""
    name, cross_fitter = regime if isinstance(regime, str) else None, study.cross_fitter
    if name == "observed" or not any(map(is_confoundable, study.fit.steps)):
        return []
    if name == "learned":
        result = collect_learned_result(cross_fitter)
    else:
        regimes = resolve_regime(study, regime).fold_regimes
        result = cross_fit_regimes(cross_fitter, cross_fitter.fitted_folds, regimes)
    splits = build_regime_arrays(cross_fitter, result)
    follower_count = min(np.count_nonzero(split.ip_weights[-1]) for split in splits)
    if follower_count < MIN_EFFECTIVE_SAMPLE_SIZE:
        raise DTRError(
            f"only {follower_count} of the patients followed this regime throughout; bounds need "
            f"at least {MIN_EFFECTIVE_SAMPLE_SIZE}. Use fewer stages or arms, or more patients."
        )
    return splits


def _pair_splits(
    first: Iterable[RegimeArrays], second: Iterable[RegimeArrays]
) -> list[RegimeArrays]:
    return list(map(RegimeArrays.pair_with, first, second, strict=True))


def _describe_regime(regime: Any) -> str:
    if isinstance(regime, str) and regime in _REGIME_NAMES:
        return _REGIME_NAMES[regime]
    policies = regime if isinstance(regime, tuple | list) else [regime]
    if any(callable(policy) or np.ndim(policy) for policy in policies):
        return "the given regime"
    return f"always {', '.join(map(str, policies))}"
