"""The sensitivity analysis of `DTRResults`."""

from typing import Any

from dtrstat.evaluation.value_estimate import check_alpha
from dtrstat.results.regime import Regime
from dtrstat.utils.errors import emit_warning
from dtrstat.utils.threads import limit_blas_threads
lazy from dtrstat.report import SensitivityAnalysis
lazy from dtrstat.sensitivity.analysis import DEFAULT_GAMMAS, analyze_study, parse_gammas


class RegimeSensitivity(Regime):
    """A regime with its bounds under unmeasured confounding."""

    def analyze_sensitivity(
        self,
        gammas: Any = DEFAULT_GAMMAS,
        regime: Any = "learned",
        over: Any = "observed",
        *,
        alpha: float = 0.05,
    ) -> SensitivityAnalysis:
        """Bounds on the value of `regime` and its gain over `over`, if a confounder is missing.

        Args:
            gammas: One or more numbers from 1 to 100: the largest factor by which the confounder
                changes the odds of treatment, at each stage without known probabilities.
            regime, over: Regimes, as in `value_of`.
            alpha: One minus the level of the intervals.

        Examples:
            >>> fit = fit_dtr("Y1 ~ X3 + A1", data=datasets.setting(3).sample(500), n_boot=0)
            >>> analysis = fit.analyze_sensitivity(gammas=[1, 1.5, 2])
            >>> analysis.bounds["gain_lower"].is_monotonic_decreasing
            True
        """
        check_alpha(alpha)
        gammas = parse_gammas(gammas)
        with limit_blas_threads():
            analysis = analyze_study(self._store.require_study(), gammas, regime, over, alpha)
        if analysis.low_overlap:
            emit_warning(
                "These bounds are unreliable: too few patients were treated as the regime "
                "recommends. See diagnostics()."
            )
        return analysis
