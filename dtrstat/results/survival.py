"""The survival curves of `DTRResults`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.evaluation.best_static import BestStatic
from dtrstat.evaluation.cross_fitting import FixedRegime
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.fixed_regimes import parse_regime
from dtrstat.evaluation.survival_curve import estimate_survival_curves, parse_curve_times
from dtrstat.results.regime import Regime
from dtrstat.utils.errors import DTRError
lazy from dtrstat.report.plots.survival import plot_survival

_REGIME_NAMES = {
    "learned": "Learned regime",
    "observed": "Observed care",
    "best_static": "Best static regime",
}


class SurvivalCurves(Regime):
    """The curves of a regime that was fitted to a `Surv(time, event)` outcome."""

    def estimate_survival_curve(
        self, regime: Any = "learned", times: Any = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The probability of being event-free at each time if everyone followed `regime`.

        Args:
            regime: As in `value_of`.
            times: From 0 to the horizon; by default, 13 evenly spaced.
            alpha: One minus the level of the pointwise intervals.

        Returns:
            A DataFrame indexed by time, with `survival`, `ci_lower` and `ci_upper`. Each column is
            non-increasing and lies within [0, 1].
        """
        return self._estimate_curves([regime], times, alpha)[0]

    def plot_survival(
        self,
        regimes: Any = ("learned", "observed"),
        times: Any = None,
        *,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Axes:
        """Survival curves with their pointwise bands.

        Args:
            regimes: A list of regimes as in `value_of`, or a dict of them by name.
            times, alpha: As in `estimate_survival_curve`.
        """
        if not isinstance(regimes, Mapping):
            is_single = not isinstance(regimes, list | tuple) or (
                isinstance(regimes, tuple) and not any(map(_is_whole_regime, regimes))
            )
            listed = enumerate([regimes] if is_single else regimes, 1)
            regimes = {_name_regime(regime, number): regime for number, regime in listed}
        if not regimes:
            raise DTRError("`regimes` is empty. Give at least one, such as 'learned'.")
        curves = self._estimate_curves(list(regimes.values()), times, alpha)
        survival = self._store.require_study().data.spec.survival
        assert survival is not None
        label = f"Time since the first decision ({', '.join(survival.time.column_names)})"
        return plot_survival(dict(zip(regimes, curves, strict=True)), time_label=label, ax=ax)

    def _estimate_curves(self, regimes: list[Any], times: Any, alpha: float) -> list[pd.DataFrame]:
        study = self._store.require_study()
        grid = parse_curve_times(study.data.trajectories, times)
        parsed = [_resolve_regime(study, regime) for regime in regimes]
        return estimate_survival_curves(study.cross_fitter, parsed, grid, alpha)


def _resolve_regime(study: FittedStudy, regime: Any) -> FixedRegime | BestStatic | None:
    """Return `regime` of `study` as `estimate_survival_curves` takes it."""
    name = regime if isinstance(regime, str) else None
    if name == "best_static":
        return study.best_static
    return None if name == "learned" else parse_regime(study.data, regime)


def _is_whole_regime(item: Any) -> bool:
    """Return whether `item` is a regime, and not one stage's label or function."""
    return isinstance(item, tuple | list) or (isinstance(item, str) and item in _REGIME_NAMES)


def _name_regime(regime: Any, number: int) -> str:
    """Return the legend entry of `regime`, which has the position `number` in its list."""
    if isinstance(regime, str) and regime in _REGIME_NAMES:
        return _REGIME_NAMES[regime]
    policies = regime if isinstance(regime, tuple | list) else [regime]
    if any(map(callable, policies)):
        return f"Regime {number}"
    return f"Always {', '.join(map(str, policies))}"
