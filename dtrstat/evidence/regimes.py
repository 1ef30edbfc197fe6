"""A regime as the user names it, resolved for each fold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dtrstat.evaluation.aipw import StageRegime
from dtrstat.evaluation.cross_fitting import FixedRegime
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.fixed_regimes import parse_regime


class FoldRegimes(NamedTuple):
    """What each fold follows, and the arms that each split gives its held-out patients."""

    fold_regimes: Sequence[Sequence[StageRegime]]
    split_regimes: Sequence[FixedRegime]


def resolve_regime(study: FittedStudy, regime: Any) -> FoldRegimes:
    """Resolve `regime`, as in `DTRResults.value_of`, on the folds of `study`."""
    cross_fitter, name = study.cross_fitter, regime if isinstance(regime, str) else None
    if name == "best_static":
        return FoldRegimes(study.best_static.fold_regimes, study.best_static.split_regimes)
    if name == "learned":
        rules = [fold.rules for fold in cross_fitter.fitted_folds]
        return FoldRegimes(rules, [tuple(arms) for arms in cross_fitter.recommended_arms])
    fixed = parse_regime(study.data, regime)
    return FoldRegimes([fixed] * len(cross_fitter.fold_splits), [fixed])
