"""The tables behind a `DTRResults`, computed on first use or read from a saved file."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pandas as pd

from dtrstat.data import StageEncoder
from dtrstat.evaluation.external_validation import StudyDefinition
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.perturbation import estimate_perturbation_value
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.induction.decision_data import DecisionData
from dtrstat.policy.stage_policy import StagePolicy
from dtrstat.utils.errors import DTRError
lazy from dtrstat.diagnostics.collection import complete_diagnostics, compute_diagnostics
lazy from dtrstat.doses.rules import DoseRule
lazy from dtrstat.persistence.saved_results import (
    SAVED_ALPHA,
    SavedResults,
    SavedValue,
    check_saved_alpha,
)
lazy from dtrstat.report import Diagnostics, Summary
lazy from dtrstat.results import tables
lazy from dtrstat.results.definitions import list_definitions
lazy from dtrstat.results.summarize import build_summary, describe_method


@dataclass(eq=False)
class ResultStore:
    """A regime and a cache of its tables. With `alpha=None`, no folds or refits are run.

    Attributes:
        encoders, policies: One of each for every stage.
        study: The training data and their fit; None after `load`.
        saved: The contents of the file; None unless loaded.
    """

    encoders: tuple[StageEncoder, ...]
    policies: tuple[StagePolicy, ...]
    study: FittedStudy | None = None
    saved: SavedResults | None = None
    _summaries: dict[float | None, Summary] = field(default_factory=dict)
    _coefficients: dict[float | None, pd.DataFrame] = field(default_factory=dict)
    _perturbation_values: dict[str, ValueEstimate] = field(default_factory=dict)

    @classmethod
    def from_origin(cls, origin: FittedStudy | SavedResults) -> Self:
        """Return the store for `origin`, a new fit or the contents of a file."""
        if isinstance(origin, SavedResults):
            return cls(origin.encoders, origin.policies, saved=origin)
        policies = map(
            DecisionData.build_policy,
            origin.fit.decision_steps,
            origin.fit.stage_rules,
            strict=True,
        )
        return cls(origin.data.encoders, tuple(policies), origin)

    @property
    def has_dose(self) -> bool:
        """Whether any stage has a dose."""
        return any(isinstance(policy.rule, DoseRule) for policy in self.policies)

    def require_arms(self) -> None:
        """Raise a DTRError if a stage has a dose; every call that assumes arms passes here."""
        if self.has_dose:
            raise DTRError(
                "This is not available for a regime with a dose stage. On its training patients it "
                "has predict, summary, params, value, value_of, gain, diagnostics, "
                "estimate_dose_response, plot_dose_response, plot_overlap, report and save. "
                "For anything else, group the dose into arms."
            )

    def require_study(self) -> FittedStudy:
        """Return `require_patients()`, for a caller that assumes arms."""
        self.require_arms()
        return self.require_patients()

    def require_patients(self) -> FittedStudy:
        """Return `study`, or raise a DTRError if the regime was loaded from a file."""
        if self.study is None:
            raise DTRError(
                "This needs the patients, and a saved regime holds none. summary() has the values "
                "and gains that were saved; without doses, evaluate, gain and diagnostics take "
                "other patients as data=. For anything else, call fit_dtr on the data again."
            )
        return self.study

    @cached_property
    def definition(self) -> StudyDefinition:
        """The formulas and options, as a file holds them."""
        if self.saved:
            return self.saved.definition
        return StudyDefinition.from_study(self.require_study(), self.policies)

    @cached_property
    def fit_diagnostics(self) -> Diagnostics:
        """The diagnostics that need neither folds nor refits."""
        return compute_diagnostics(self.require_study())

    @cached_property
    def learned_value(self) -> ValueEstimate | SavedValue:
        """The learned regime's held-out value, on the outcome's own scale."""
        if self.saved is None:
            study = self.require_patients()
            return study.restore_sign(study.learned_value)
        if self.saved.value is None:
            raise DTRError(
                "This regime was saved with estimates=False, so it has no value or intervals. "
                "Call fit_dtr on the data again."
            )
        return self.saved.value

    @cached_property
    def l1_path(self) -> pd.DataFrame:
        """The l1 paths of all penalised stages."""
        return self.saved.path if self.saved else tables.build_path_table(self.require_patients())

    @cached_property
    def standard_deviations(self) -> pd.DataFrame:
        """The standard deviation of each column that a rule may use."""
        if self.saved:
            return self.saved.standard_deviations
        return tables.build_standard_deviation_table(self.require_patients())

    @cached_property
    def _saved_summary(self) -> Summary:
        """The file's summary, with any `definitions` that a format 1 file lacks."""
        assert self.saved is not None
        summary = self.saved.summary
        stages = tuple(
            replace(
                stage, definitions=stage.definitions or list_definitions(e.design, p.rule.columns)
            )
            for stage, e, p in zip(summary.stages, self.encoders, self.policies, strict=True)
        )
        return replace(summary, stages=stages)

    def describe_method(self) -> str:
        """Return the method, the rule classes and the penalty as one line."""
        return self.saved.summary.method if self.saved else describe_method(self.require_study())

    def get_diagnostics(self) -> Diagnostics:
        """Return `fit_diagnostics` with the findings of any folds and refits run so far."""
        return complete_diagnostics(self.require_study(), self.fit_diagnostics)

    def get_perturbation_value(self, n_perturbations: int, stage: int | None) -> ValueEstimate:
        """Return the value, from any `stage` on, with the interval of `n_perturbations` refits."""
        study = self.require_study()
        if (key := repr((n_perturbations, stage))) not in self._perturbation_values:
            value = estimate_perturbation_value(study, n_perturbations, stage)
            self._perturbation_values[key] = study.restore_sign(value)
        return self._perturbation_values[key]

    def get_summary(self, alpha: float | None) -> Summary:
        """Return the summary, with intervals of level 1 - `alpha`."""
        coefficients = self.get_coefficients(alpha)
        if self.saved:
            return self._saved_summary
        if alpha not in self._summaries:
            study, diagnostics = self.require_study(), self.fit_diagnostics
            self._summaries[alpha] = build_summary(study, coefficients, diagnostics, alpha)
        return self._summaries[alpha]

    def get_values(self, alpha: float) -> pd.DataFrame:
        """Return the summary's table of values, without running the coefficient bootstrap."""
        if self.saved:
            self.learned_value.conf_int(alpha)  # Raises unless the file has these intervals.
            return self.saved.summary.values
        return tables.build_gain_table(self.require_patients(), alpha)

    def get_coefficients(self, alpha: float | None) -> pd.DataFrame:
        """Return the table of `DTRResults.tidy`, with intervals of level 1 - `alpha`."""
        if self.saved:
            check_saved_alpha(alpha)
            return self.saved.tidy
        if alpha not in self._coefficients:
            self._coefficients[alpha] = tables.build_coefficient_table(self.require_study(), alpha)
        return self._coefficients[alpha]

    def to_saved(self, estimates: bool) -> SavedResults:
        """Return what a file holds; a fit's values and intervals only if `estimates` is True."""
        if self.saved:
            return self.saved
        alpha, saved_value = SAVED_ALPHA if estimates else None, None
        if estimates:
            value = self.learned_value
            overlap = (value.unsupported, value.low_overlap)
            saved_value = SavedValue(
                value.estimate, value.se, value.conf_int(), *overlap, repr(value)
            )
        return SavedResults(
            self.encoders,
            self.policies,
            self.get_summary(alpha),
            self.get_coefficients(alpha),
            self.l1_path,
            self.standard_deviations,
            saved_value,
            self.definition,
        )
