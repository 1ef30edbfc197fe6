"""The result of `evaluate_regimes`."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.report.document import Document
from dtrstat.report.plots.survival import plot_survival
from dtrstat.report.renderable import Renderable
from dtrstat.trials.comparisons import PairwiseComparisons
from dtrstat.trials.global_test import GlobalTest, compute_global_test, find_estimable_contrasts
from dtrstat.trials.joint import JointEstimate
from dtrstat.trials.study import TrialStudy
from dtrstat.trials.summary import build_trial_document
from dtrstat.utils.errors import DTRError


class RegimeEvaluation(Renderable):
    """Prespecified regimes' values and their comparisons. It prints as a summary."""

    def __init__(self, study: TrialStudy, alpha: float) -> None:
        self._study, self._alpha, self._names = study, alpha, list(study.regimes)
        self._joint = JointEstimate(study.values)
        seed = study.cross_fitter.estimator.seed
        self._comparisons = PairwiseComparisons(self._joint, alpha, seed)

    @property
    def estimator(self) -> str:
        """The estimator that ran: "stratified" means, or cross-fitted doubly robust ones, "dr"."""
        return "dr" if self._study.stratified is None else "stratified"

    @cached_property
    def values(self) -> pd.DataFrame:
        """Indexed by regime: `n`, `estimate`, `se`, `ci_lower`, `ci_upper`, `low_overlap`.

        `n` counts the patients who followed the regime to their outcome. Intervals are pointwise.
        """
        rows = []
        for name, regime in self._study.regimes.items():
            value, count = (
                self.value_of(name),
                np.count_nonzero(self._study.compute_ip_weights(regime)),
            )
            rows.append(
                (count, value.estimate, value.se, *value.conf_int(self._alpha), value.low_overlap)
            )
        columns = ["n", "estimate", "se", "ci_lower", "ci_upper", "low_overlap"]
        return pd.DataFrame(rows, pd.Index(self._names, name="regime"), columns)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates, with the regimes as its index and its columns."""
        return pd.DataFrame(self._joint.covariance, self._names, self._names, copy=True)

    @cached_property
    def global_test(self) -> GlobalTest:
        """The test that all regimes have the same value; NaN if there is only one."""
        weights = map(self._study.compute_ip_weights, self._study.regimes.values())
        return compute_global_test(self._joint, find_estimable_contrasts(weights))

    @cached_property
    def differences(self) -> pd.DataFrame:
        """One row a pair, with simultaneous intervals and adjusted p-values.

        The columns are `regime`, `versus`, `gain` (positive if `regime` is the better, whatever the
        outcome's direction), `se`, `gain_lower`, `gain_upper`, `p_value` and `low_overlap`.
        """
        return self._comparisons.build_table(self._names)

    @cached_property
    def best_set(self) -> list[str]:
        """The regimes that cannot be told from the best, best estimate first.

        The set contains the best regime with probability at least 1 - `alpha`.
        """
        is_kept, order = self._comparisons.find_best_set(), np.argsort(-self._joint.estimates)
        return [self._names[index] for index in order if is_kept[index]]

    def value_of(self, regime: str) -> ValueEstimate:
        """The value of the regime named `regime`. Subtracting two gives an unadjusted contrast."""
        value = self._study.values[self._find_index(regime)]
        return value if self._study.data.maximize else -value

    def summary(self) -> RegimeEvaluation:
        """This object, which prints as text and has `as_text`, `as_html` and `as_latex`."""
        return self

    def estimate_survival_curve(self, regime: str | None = None, times: Any = None) -> pd.DataFrame:
        """The probability of being event-free at each time, for a `Surv(time, event)` outcome.

        Args:
            regime: A regime's name; by default all of them.
            times: From 0 to the horizon; by default, 13 evenly spaced.

        Returns:
            `survival`, `ci_lower` and `ci_upper`, indexed by time or, for all regimes, by regime
            and time. Intervals are pointwise.
        """
        names = self._names if regime is None else [self._names[self._find_index(regime)]]
        curves = self._study.estimate_curves(names, times, self._alpha)
        return pd.concat(curves, keys=names, names=["regime"]) if regime is None else curves[0]

    def plot_survival(
        self, regimes: list[str] | None = None, times: Any = None, *, ax: Axes | None = None
    ) -> Axes:
        """Survival curves with their pointwise bands.

        Args:
            regimes: The regimes' names; by default all of them.
            times: As in `estimate_survival_curve`.
        """
        requested = [regimes] if isinstance(regimes, str) else regimes or self._names
        names = [self._names[self._find_index(name)] for name in requested]
        curves = dict(
            zip(names, self._study.estimate_curves(names, times, self._alpha), strict=True)
        )
        return plot_survival(curves, time_label="Time since the first decision", ax=ax)

    def _find_index(self, regime: Any) -> int:
        if not isinstance(regime, str) or regime not in self._names:
            raise DTRError(f"`regime` must be one of {self._names}; got {regime!r:.80}.")
        return self._names.index(regime)

    def _build_document(self) -> Document:
        results = self.values, self.global_test, self.differences, self.best_set
        return build_trial_document(self._study, *results, self._alpha)
