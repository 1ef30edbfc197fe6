"""The data with a fitted regime that has a dose stage, and its cross-fitted values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dtrstat.data.trajectories import Trajectories
from dtrstat.doses.estimator import DoseEstimator, DoseRegimeFit
from dtrstat.doses.regimes import StageTreatment, parse_dose_regime
from dtrstat.doses.scoring import DoseScorer
from dtrstat.evaluation.aipw import FoldData
from dtrstat.evaluation.fitted_study import FittedStudy, check_estimator
from dtrstat.evaluation.value_estimate import ValueEstimate, build_value_estimate
from dtrstat.induction.adherence import AdherenceWeights, compute_scarcity
from dtrstat.induction.nuisance_fitting import FittedNuisance
from dtrstat.utils.arm_arrays import compute_effective_sample_size
from dtrstat.utils.errors import DTRError
from dtrstat.utils.threads import limit_blas_threads
from dtrstat.utils.typing import FloatArray, IntArray

type DoseRegime = Sequence[StageTreatment]


@dataclass(frozen=True)
class _Fold:
    """The `nuisances` and the `fit` of the patients `train`, without their arrays."""

    train: IntArray
    test: IntArray
    nuisances: tuple[FittedNuisance, ...] = ()
    fit: DoseRegimeFit | None = None


def _score_fold(
    shared: tuple[DoseEstimator, Trajectories, Sequence[DoseRegime]], fold: _Fold
) -> tuple[_Fold, list[FloatArray]]:
    """Return `fold` with its regime learned, and the scores of the regimes in `shared`."""
    estimator, trajectories, regimes = shared
    if (fit := fold.fit) is None:
        fit = estimator.fit(trajectories.select_patients(fold.train))
        train = FoldData(fold.train, fit.steps)
        stages = tuple(replace(stage, compute_path=None) for stage in fit.stage_fits)
        fit = replace(fit, steps=(), method_fit=replace(fit.method_fit, stages=stages))
        fold = replace(fold, nuisances=FittedNuisance.from_steps(train.steps), fit=fit)
    else:
        train = estimator.build_fold_data(trajectories, fold.train, fold.nuisances)
    test = estimator.build_fold_data(trajectories, fold.test, fold.nuisances)
    scorer = DoseScorer(fit, train, test)
    return fold, [scorer.score_regime(regime) for regime in regimes]


def _round_median(dose: FloatArray) -> float:
    """Return the median of `dose` to two significant digits, within the range of `dose`."""
    rounded = float(f"{np.median(dose):.2g}")
    return min(max(rounded, float(dose.min())), float(dose.max()))


@dataclass(frozen=True, eq=False)
class DoseStudy(FittedStudy):
    """A study whose `cross_fitter` only splits the patients; `DoseScorer` scores the folds."""

    estimator: DoseEstimator
    fit: DoseRegimeFit

    @cached_property
    def _folds(self) -> list[_Fold]:
        return [_Fold(*split) for split in self.cross_fitter.fold_splits]

    @cached_property
    def learned_value(self) -> ValueEstimate:
        """The held-out value of the learned regime."""
        return self.estimate_values(["learned"])[0]

    @cached_property
    def comparator_values(self) -> dict[str, ValueEstimate]:
        """The values of observed care, and of each stage's median dose or most frequent arm."""
        regimes: dict[str, Any] = {"Observed care": "observed"}
        steps = self.data.trajectories.decision_steps
        if all(step.feasible_mask is None for step in steps):
            typical = [
                encoder.arms[np.bincount(step.arm).argmax()]
                if step.dose is None
                else _round_median(step.dose)
                for encoder, step in zip(self.data.encoders, steps, strict=True)
            ]
            names = (f"{x:g}" if isinstance(x, float) else str(x) for x in typical)
            regimes[f"Always {', '.join(names)}"] = typical
        values = self.estimate_values(["learned", *regimes.values()])
        return dict(zip(regimes, values[1:], strict=True))

    def estimate_value(self, regime: Any, estimator: str) -> ValueEstimate:
        """Value `regime`, as in `DoseResults.value_of`; `estimator` must be "dr"."""
        check_estimator(estimator)
        if estimator != "dr":
            raise DTRError("With doses, `estimator` must be 'dr'.")
        return self.estimate_values([regime])[0]

    def estimate_values(self, regimes: Sequence[Any]) -> list[ValueEstimate]:
        """Return the values of `regimes`, each computed once and all on the same folds."""
        parsed = [parse_dose_regime(self.data, regime) for regime in regimes]
        keys = [tuple(p.tobytes() if isinstance(p, np.ndarray) else p for p in r) for r in parsed]
        if new := {k: r for k, r in zip(keys, parsed, strict=True) if k not in self._values}:
            shared = self.estimator, self.data.trajectories, list(new.values())
            with limit_blas_threads():
                results = self.runner.map_items(_score_fold, shared, self._folds, "Held-out value")
            self._folds[:] = [fold for fold, _ in results]
            for index, key in enumerate(new):
                joined = self.cross_fitter.join_folds([rows[index] for _, rows in results])
                self._values[key] = self._build_estimate(joined)
        return [self._values[key] for key in keys]

    def _build_estimate(self, joined: FloatArray) -> ValueEstimate:
        """Return the estimate for `joined`: for each split, the rows of `score_regime`."""
        weights, adherence = self.data.trajectories.weights, []
        for ip_weight, *masses in joined[:, 2:]:
            size = compute_effective_sample_size(weights * ip_weight)
            rates = np.average(masses, axis=1, weights=weights).clip(compute_scarcity(size), 1)
            adherence.append(AdherenceWeights([ip_weight], rates[0], size, rates[1], ()))
        scores = joined[:, 0].copy()
        value = build_value_estimate(scores, self.cross_fitter.resampling_design, adherence)
        smoothing_bias = np.average((joined[:, 1] - scores).mean(axis=0), weights=weights)
        return replace(value, max_bias=value.max_bias + abs(float(smoothing_bias)))
