"""The data with their fitted regime, and the estimates about it, each computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from dtrstat.constraints.spec import Constraint
from dtrstat.data import DTRData
from dtrstat.evaluation.aipw import FoldData
from dtrstat.evaluation.best_static import BestStatic, select_best_static
from dtrstat.evaluation.bootstrap import CoefficientBootstrap, run_bootstrap
from dtrstat.evaluation.cross_fitting import CrossFitter, FixedRegime
from dtrstat.evaluation.estimator import RegimeEstimator, RegimeFit
from dtrstat.evaluation.fixed_regimes import list_static_regimes, parse_regime
from dtrstat.evaluation.stage_value import estimate_stage_value
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.parallel import ParallelRunner
from dtrstat.utils.typing import IntArray


def check_estimator(estimator: str) -> None:
    """Refuse an `estimator` other than "dr" or "ipw"."""
    if estimator not in ("dr", "ipw"):
        raise DTRError(f"`estimator` must be 'dr' or 'ipw'; got {estimator!r}.")


@dataclass(frozen=True, eq=False)
class FittedStudy:
    """Values here are signed so that higher is better; `restore_sign` undoes that."""

    data: DTRData
    estimator: RegimeEstimator
    fit: RegimeFit
    n_folds: int
    n_boot: int
    runner: ParallelRunner
    constraints: tuple[Constraint, ...] = field(default=(), kw_only=True)
    _values: dict[Any, ValueEstimate] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def cross_fitter(self) -> CrossFitter:
        """The folds."""
        trajectories, steps = self.data.trajectories, self.fit.steps
        return CrossFitter(
            self.estimator, trajectories, steps, self.n_folds, self.n_boot, self.runner
        )

    @cached_property
    def learned_value(self) -> ValueEstimate:
        """The held-out value of the learned regime."""
        return self.cross_fitter.learned_value

    @cached_property
    def coefficient_bootstrap(self) -> CoefficientBootstrap:
        """The refits."""
        refits = run_bootstrap(
            self.estimator, self.data.trajectories, self.fit, self.n_boot, self.runner
        )
        if count := refits.failed_count:
            emit_warning(f"{count} of {self.n_boot} bootstrap refits failed and are left out.")
        return refits

    @cached_property
    def recommended_arms(self) -> IntArray:
        """The fitted regime's arms for its own patients, shape (stages, patients)."""
        patients = np.arange(self.data.trajectories.patient_count)
        return FoldData(patients, self.fit.steps).recommend_arms(self.fit.stage_rules)

    @cached_property
    def comparator_values(self) -> dict[str, ValueEstimate]:
        """The values of observed care and of the static regimes, by name."""
        _ = self.cross_fitter.fitted_folds  # Their propensities serve the fixed regimes too.
        regimes = {"Observed care": parse_regime(self.data, "observed")}
        regimes |= list_static_regimes(self.data)
        return dict(zip(regimes, self.estimate_fixed_values(list(regimes.values())), strict=True))

    @cached_property
    def best_static(self) -> BestStatic:
        """The best static regime of each training fold, with its held-out value."""
        return select_best_static(
            self.data, self.cross_fitter, self.recommended_arms, self.estimate_fixed_values
        )

    def has_run(self, estimate: Literal["learned_value", "coefficient_bootstrap"]) -> bool:
        """Return whether the property named `estimate` has been computed."""
        return estimate in vars(self)

    def restore_sign(self, value: ValueEstimate) -> ValueEstimate:
        """Return `value` in the outcome's own direction."""
        return value if self.data.maximize else -value

    def estimate_value(self, regime: Any, estimator: str) -> ValueEstimate:
        """Value `regime`, as in `DTRResults.value_of`, by `estimator`, "dr" or "ipw"."""
        check_estimator(estimator)
        if isinstance(regime, str) and regime == "best_static":
            return self.best_static.estimate_value(self.cross_fitter, estimator)
        is_learned = isinstance(regime, str) and regime == "learned"
        fixed = None if is_learned else parse_regime(self.data, regime)
        if estimator == "ipw":
            return self.cross_fitter.estimate_ipw_value(fixed)
        return self.learned_value if fixed is None else self.estimate_fixed_values([fixed])[0]

    def estimate_stage_value(self, stage: int) -> ValueEstimate:
        """Return the held-out value of the learned regime from `stage` (from 1) onwards."""
        if stage not in self._values:
            self._values[stage] = estimate_stage_value(self.cross_fitter, stage)
        return self._values[stage]

    def estimate_fixed_values(self, regimes: Sequence[FixedRegime]) -> list[ValueEstimate]:
        """Return the values of `regimes`; those that recommend the same arms are valued once."""
        keys = [tuple(a if a is None else a.tobytes() for a in regime) for regime in regimes]
        if new := {k: r for k, r in zip(keys, regimes, strict=True) if k not in self._values}:
            values = self.cross_fitter.estimate_fixed_values(list(new.values()))
            self._values.update(zip(new, values, strict=True))
        return [self._values[key] for key in keys]
