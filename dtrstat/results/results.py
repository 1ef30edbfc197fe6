"""What `fit_dtr` and `load` return."""

from copy import deepcopy
from os import PathLike
from typing import Any

import pandas as pd

from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.value_estimate import ValueEstimate, check_alpha
from dtrstat.results.constraints import BudgetCurves
from dtrstat.results.evidence import RegimeEvidence
from dtrstat.results.plots import RegimePlots
from dtrstat.results.sensitivity import RegimeSensitivity
from dtrstat.results.store import ResultStore
from dtrstat.results.survival import SurvivalCurves
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.files import resolve_output_path, write_atomically
lazy from dtrstat.diagnostics.propensity_models import get_logistic_results
lazy from dtrstat.evidence.second_outcome import estimate_outcome_values
lazy from dtrstat.persistence.file_format import check_savable, serialize_results
lazy from dtrstat.persistence.saved_results import TIDY_INDEX, SavedResults, SavedValue
lazy from dtrstat.report import Diagnostics, Summary
lazy from dtrstat.report.numbers import format_percent
lazy from dtrstat.results.external import (
    TRAINING_COHORT_WARNING,
    diagnose_cohort,
    reject_options,
    select_study,
)


class DTRResults(BudgetCurves, SurvivalCurves, RegimeEvidence, RegimeSensitivity, RegimePlots):
    """A learned regime and its estimates. Each estimate is computed on first use and cached.

    `fit_dtr` makes one; so does `load`, without the patients. Every `plot_*` method takes
    matplotlib axes as `ax`, makes its own if there are none, and returns them.

    Examples:
        >>> import pandas as pd
        >>> from dtrstat import fit_dtr
        >>> from dtrstat.datasets import setting
        >>> fit = fit_dtr("Y1 ~ X3 + A1", data=setting(3).sample(500), n_boot=0)
        >>> fit.predict(pd.DataFrame({"X3": [-2.0, 2.0]})).tolist()
        [-1, 1]
        >>> fit.gain("observed").conf_int()[0] > 0
        True
    """

    def __init__(self, origin: FittedStudy | SavedResults) -> None:
        self._store = ResultStore.from_origin(origin)

    def __repr__(self) -> str:
        store = self._store
        if store.saved:
            patient_count = store.saved.summary.n_patients
        else:
            patient_count = store.require_patients().data.trajectories.patient_count
        size = f"{len(store.encoders)}-stage regime from {patient_count:,} patients"
        name, method = type(self).__name__, store.describe_method()
        return f"<{name}: {size}; {method}. Print summary() for more.>"

    def summary(self, alpha: float = 0.05) -> Summary:
        """The values, the rules and any warnings, as a `Summary`; intervals have level 1 - `alpha`.

        The first call runs the held-out folds and the bootstrap.
        """
        check_alpha(alpha)
        return deepcopy(self._store.get_summary(alpha))

    def diagnostics(self, data: Any = None, **options: Any) -> Diagnostics:
        """Patient flow, overlap, weights, balance and convergence with remedies, as `Diagnostics`.

        Nothing is refitted. Problems in the folds or the bootstrap are listed once they have run.

        Args:
            data: Other patients, as for `evaluate`, to diagnose the regime in them instead.
            **options: As for `evaluate`.
        """
        if data is not None:
            return diagnose_cohort(self._store, data, options)
        reject_options(options, has_data=False)
        return deepcopy(self._store.get_diagnostics())

    def get_propensity_model(self, stage: int = 1, model: str = "propensity") -> Any:
        """The logistic regression of a stage's treatment or dropout, as statsmodels results.

        It has `params`, `bse`, `conf_int()`, `predict()` and `summary()`. Coefficients are log
        odds against the first arm, in the columns' own units; adaptive terms come last. Standard
        errors allow for weights and clusters, but not for the choice of the adaptive terms.

        Args:
            stage: The stage, from 1.
            model: "propensity" or, with `dropout`, "loss before" or "loss after" the decision.

        Examples:
            >>> fit = fit_dtr("Y1 ~ X3 + A1", data=datasets.setting(3).sample(500), n_boot=0)
            >>> fit.get_propensity_model(stage=1).params.index.tolist()
            ['Intercept', 'X3']
        """
        return get_logistic_results(self._study, self._get_stage_index(stage) + 1, model)

    @property
    def params(self) -> pd.Series:
        """The linear stages' coefficients by (stage, treatment, term), in the columns' own units.

        Their sum over a patient's terms is that treatment's score against the reference arm.
        A term that the l1 penalty dropped has exactly 0.
        """
        return _select_linear_rows(self._store.get_coefficients(None))["estimate"]

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Bootstrap intervals of level 1 - `alpha` for `params`, as `ci_lower` and `ci_upper`."""
        self._store.require_arms()
        if self._has_binding_constraint():
            raise DTRError(
                "Under a binding constraint, coefficients have no intervals. "
                "predict_effects() gives the stability of each recommendation."
            )
        return _select_linear_rows(self.tidy(alpha))[["ci_lower", "ci_upper"]]

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """`params` as a flat table, with intervals and how often the refits selected each term.

        The columns are `stage`, `treatment`, `term`, `estimate`, `ci_lower`, `ci_upper`, `selected`
        and `selection_frequency`. A stage that is not linear has a row for each term, with
        `selected` but no estimates.
        """
        check_alpha(alpha)
        return self._store.get_coefficients(alpha).copy()

    def l1_path(self, stage: int | None = None) -> pd.DataFrame:
        """Each term's `size` at each `strength` of the penalty, with the `chosen` one marked.

        A size is the term's z-statistic over root n, times its shrinkage; 0 means dropped.
        Without `stage`, all the penalised stages are stacked.
        """
        path = self._store.l1_path
        if stage is not None:
            path = path[path["stage"] == self._get_stage_index(stage) + 1]
        if path.empty:
            subject = "The regime" if stage is None else f"Stage {stage}"
            cause = (
                "no term was penalised" + ", or a constraint binds" * self._has_binding_constraint()
            )
            raise DTRError(f"{subject} has no l1 path: {cause}.")
        return path.reset_index(drop=True)

    @property
    def value(self) -> ValueEstimate | SavedValue:
        """The mean outcome if everyone followed the regime, estimated on held-out patients.

        It is a `ValueEstimate` or, after `load`, a `SavedValue`.
        """
        return _warn_low_overlap(self._store.learned_value)

    def value_of(
        self, regime: Any, estimator: str = "dr", *, outcome: str | None = None
    ) -> ValueEstimate:
        """The value of another regime, on the same folds.

        Args:
            regime: "observed", "learned", "best_static" (selected inside each training fold), or a
                tuple with one label or one function a stage. A function takes the history, as a
                DataFrame or as one patient's row. With doses, a stage may also be a `DoseShift`,
                "learned" or "observed".
            estimator: "dr" (doubly robust) or "ipw" (normalised inverse-probability weighting).
            outcome: Another column of the training data, or a condition, to average instead.

        Examples:
            >>> data = datasets.setting(3).sample(500)
            >>> fit = fit_dtr("Y1 ~ X3 + A1", data=data, n_boot=0)
            >>> guideline = (lambda patient: 1 if patient["X3"] > 0 else -1,)
            >>> fit.value_of(guideline).estimate > fit.value_of((1,)).estimate
            True
        """
        study = self._store.require_patients() if outcome is None else self._study
        [value] = estimate_outcome_values(study, [regime], estimator, outcome)
        return _warn_low_overlap(value)

    def gain(
        self, over: Any = "observed", estimator: str = "dr", *, data: Any = None, **options: Any
    ) -> ValueEstimate:
        """The paired difference from `over`, a regime as in `value_of`; positive is better.

        Args:
            over, estimator: As `regime` and `estimator` in `value_of`.
            data: Other patients, as for `evaluate`, to estimate the gain in them instead.
            **options: As for `evaluate`.
        """
        reject_options(options, has_data=data is not None)
        store = self._store
        study = store.require_patients() if data is None else select_study(store, data, options)
        if study is None:
            raise DTRError(
                "`data` holds the patients that this regime was learned from, so the gain would be "
                "optimistically biased. summary() has their held-out gains."
            )
        estimate = study.estimate_value
        return _warn_low_overlap(estimate("learned", estimator) - estimate(over, estimator))

    def evaluate(self, data: Any, **options: Any) -> ValueEstimate | SavedValue:
        """The regime's value in the patients of `data`, which has the training data's columns.

        Propensity and outcome models are cross-fitted to these patients; the rules stay fixed.
        A loaded regime gives the same result as its fit. Given the training patients themselves,
        it warns and returns `value`.

        Args:
            data: A pandas or polars DataFrame with one row a patient.
            **options: `formulas` (a list), `propensity`, `outcome_model`, `dropout`, `missing`,
                `cluster`, `weights` or `verified`, as for `fit_dtr`, where these patients need
                other values. Known probabilities carry over only as a column of `data`. A file of
                format 1 needs `formulas`.
        """
        if (study := select_study(self._store, data, options)) is None:
            emit_warning(TRAINING_COHORT_WARNING)
            return self.value
        return _warn_low_overlap(study.restore_sign(study.learned_value))

    def stage_value(self, stage: int) -> ValueEstimate:
        """The held-out mean outcome from `stage` onwards, if the regime is followed from there.

        It is for the patients who faced that decision, after the treatments that they actually
        received, and it leaves out the outcomes of earlier stages.

        Examples:
            >>> data = datasets.setting(3).sample(500)
            >>> fit = fit_dtr("Y1 ~ X3 + A1", "Y2 ~ X3 + Y1 + A1 + A2", data=data, n_boot=0)
            >>> fit.stage_value(2).estimate < fit.stage_value(1).estimate
            True
        """
        value = self._study.estimate_stage_value(self._get_stage_index(stage) + 1)
        return _warn_low_overlap(self._study.restore_sign(value))

    def perturbation_value(
        self, n_perturbations: int = 250, *, stage: int | None = None
    ) -> ValueEstimate:
        """`value`, with the `se` and `conf_int()` of He, Xu and Wang's (2019) perturbations.

        Args:
            n_perturbations: How often to relearn the regime, tuning included, under Exp(1)
                weights. Each time takes about as long as the fit did.
            stage: From 1, for `stage_value(stage)` instead of `value`.
        """
        stage = None if stage is None else self._get_stage_index(stage) + 1
        return _warn_low_overlap(self._store.get_perturbation_value(n_perturbations, stage))

    def save(self, path: str | PathLike[str], *, estimates: bool = True) -> None:
        """Write the regime and its summary as JSON for `dtrstat.load`; no patient is in the file.

        Args:
            path: The file, which is replaced whole or not at all.
            estimates: False to leave out the values and intervals, and so not compute them.
        """
        output_path = resolve_output_path(path)
        check_savable(self._store.policies)
        write_atomically(output_path, serialize_results(self._store.to_saved(estimates)))

    def _has_binding_constraint(self) -> bool:
        if saved := self._store.saved:
            return any(constraint.is_binding for constraint in saved.summary.constraints)
        return self._store.require_patients().fit.constrained is not None

    @property
    def _study(self) -> FittedStudy:
        return self._store.require_study()


def _select_linear_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(subset="estimate").set_index(TIDY_INDEX)


def _warn_low_overlap[T: ValueEstimate | SavedValue](value: T) -> T:
    """Return `value`, after a warning if it has low overlap."""
    if value.low_overlap:
        emit_warning(
            "This value is unreliable: the data say little about "
            f"{format_percent(value.unsupported)} of patients under the regime, and its interval "
            "is widened for them. See diagnostics()."
        )
    return value
