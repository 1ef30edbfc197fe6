"""The summary and the tables of a regime that has a dose stage."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.diagnostics.findings import check_sample
from dtrstat.doses.distribution import get_doses
from dtrstat.doses.response import compute_rule_doses
from dtrstat.doses.rules import DoseRule, QuadraticDoseRule
from dtrstat.doses.study import DoseStudy
from dtrstat.evaluation.external_validation import StudyDefinition
from dtrstat.persistence.saved_results import TIDY_COLUMNS
from dtrstat.report import Diagnostics, StageSummary, Summary
from dtrstat.report.numbers import format_significant
from dtrstat.report.stages import INTERCEPT, DoseSummary
from dtrstat.results import tables
from dtrstat.results.definitions import list_definitions
from dtrstat.results.describe import describe_stage, tabulate_imputed_values
from dtrstat.results.doses.diagnostics import diagnose_doses
from dtrstat.results.store import ResultStore
from dtrstat.results.summarize import assemble_summary
from dtrstat.utils.errors import DTRError

_CURVE_POINT_COUNT, _MAX_CURVE_POINTS = 9, 100
_SEARCH_NAME = "Doubly robust kernel search"


class DoseStore(ResultStore):
    """The store of a regime with a dose stage."""

    @property
    def dose_study(self) -> DoseStudy:
        """`study`; a DTRError if the regime was loaded from a file."""
        study = self.require_patients()
        assert isinstance(study, DoseStudy)
        return study

    @property
    def dose_stages(self) -> list[int]:
        """The numbers of the stages with a dose."""
        return [stage for stage, p in enumerate(self.policies, 1) if isinstance(p.rule, DoseRule)]

    @cached_property
    def definition(self) -> StudyDefinition:
        """Empty, since a regime with doses is not evaluated in other patients."""
        return StudyDefinition()

    @cached_property
    def fit_diagnostics(self) -> Diagnostics:
        """The diagnostics that need no folds."""
        return diagnose_doses(self.dose_study)

    def get_diagnostics(self) -> Diagnostics:
        """Return `fit_diagnostics` with the notes on the sample."""
        diagnostics = self.fit_diagnostics
        notes = check_sample(self.dose_study.data, diagnostics.flow)
        return replace(diagnostics, findings=(*diagnostics.findings, *notes))

    def get_coefficients(self, alpha: float | None) -> pd.DataFrame:
        """Return the table of `DTRResults.tidy`, which has no intervals at any `alpha`."""
        if self.saved:
            return super().get_coefficients(alpha)
        arm_table, parts = tables.build_coefficient_table(self.dose_study, None), []
        for stage, policy in enumerate(self.policies, 1):
            is_dose = isinstance(policy.rule, DoseRule)
            arm_rows = arm_table[arm_table["stage"] == stage]
            parts.append(self._tabulate_dose_rule(stage) if is_dose else arm_rows)
        return pd.concat(parts, ignore_index=True)

    def get_summary(self, alpha: float | None) -> Summary:
        """Return the summary, with intervals of level 1 - `alpha`; None leaves out the values."""
        if self.saved:
            return super().get_summary(alpha)
        if alpha not in self._summaries:
            study, coefficients = self.dose_study, self.get_coefficients(alpha)
            values = pd.DataFrame() if alpha is None else self.get_values(alpha)
            stages = tuple(self._describe_stage(i, coefficients) for i in range(len(self.policies)))
            findings = self.fit_diagnostics.findings
            self._summaries[alpha] = replace(
                assemble_summary(study, values, stages, findings, alpha),
                method=self.describe_method(),
                value_legend=self._describe_smoothing(),
            )
        return self._summaries[alpha]

    def estimate_response(self, stage: int, doses: Any, alpha: float) -> pd.DataFrame:
        """Return `DoseResults.estimate_dose_response` for a valid `stage` and `alpha`."""
        study = self.dose_study
        if doses is None:
            ends = np.quantile(get_doses(study.fit.decision_steps[stage - 1]), [0.1, 0.9])
            doses = np.linspace(ends[0], ends[1], _CURVE_POINT_COUNT)
        grid = np.unique(doses) if np.asarray(doses).dtype.kind in "fiu" else np.empty(0)
        if not 1 <= len(grid) <= _MAX_CURVE_POINTS:
            raise DTRError(f"`doses` takes 1 to {_MAX_CURVE_POINTS} numbers, not {doses!r:.60}.")
        numbers = range(1, len(self.encoders) + 1)
        regimes = [[dose if k == stage else "learned" for k in numbers] for dose in grid]
        values = map(study.restore_sign, study.estimate_values(regimes))
        table = tables.build_value_table({str(k): value for k, value in enumerate(values)}, alpha)
        return table.drop(columns="regime").set_axis(pd.Index(grid, name="dose"))

    def describe_method(self) -> str:
        """Return the estimator of each kind of stage, and the penalty, as one line."""
        if self.saved:
            return self.saved.summary.method
        estimator = self.dose_study.estimator
        method, stages = estimator.method, zip(self.policies, estimator.rule_learners, strict=True)
        text = f"{_SEARCH_NAME}, linear dose rules"
        if method.estimates_effects:
            text = f"{method.label}, effects quadratic in the dose"
        names = [learner.name for p, learner in stages if not isinstance(p.rule, DoseRule)]
        if names:
            text += f"; for arms, {method.label}, {' then '.join(dict.fromkeys(names))} rules"
        return text + ", l1" * any(estimator.penalties)

    def _describe_smoothing(self) -> str:
        distributions = sorted(self.dose_study.fit.distributions.items())
        widths = ", ".join(
            f"about {d.bandwidth:g} in {self.encoders[stage - 1].treatment}"
            for stage, d in distributions
        )
        return (
            "Values are of the exact doses; that of the learned regime is of the procedure, "
            "relearned without each fold. An outcome model predicts at the dose, and is corrected "
            f"by its errors in patients dosed nearby (Gaussian kernel, standard deviation {widths}"
            "). Intervals allow for the estimated bias of that smoothing."
        )

    def _tabulate_dose_rule(self, stage: int) -> pd.DataFrame:
        encoder, rule = self.encoders[stage - 1], self.policies[stage - 1].rule
        assert isinstance(rule, DoseRule)
        columns = self.dose_study.fit.decision_steps[stage - 1].raw.rule_columns
        names = [encoder.treatment, f"{encoder.treatment}^2"][: len(rule.coef)]
        rows = []
        for name, coef in zip(names, rule.coef, strict=True):
            slopes = dict(zip(rule.term_columns, coef[1:], strict=True))
            entries = [(INTERCEPT, coef[0], True)]
            entries += [(encoder.column_names[j], slopes.get(j, 0.0), j in slopes) for j in columns]
            rows += [(stage, name, t, x, np.nan, np.nan, kept, np.nan) for t, x, kept in entries]
        return pd.DataFrame(rows, columns=TIDY_COLUMNS).astype({"treatment": object})

    def _describe_stage(self, index: int, coefficients: pd.DataFrame) -> StageSummary:
        study, encoder, rule = self.dose_study, self.encoders[index], self.policies[index].rule
        if not isinstance(rule, DoseRule):
            return describe_stage(study, index, coefficients)
        step, rows = study.fit.decision_steps[index], coefficients[coefficients.stage == index + 1]
        dropped = [
            encoder.column_terms[j] for j in step.raw.rule_columns if j not in rule.term_columns
        ]
        quartiles = np.quantile(compute_rule_doses(step, rule), [0.25, 0.5, 0.75])
        description = DoseSummary(
            rows[rows["selected"]],
            pd.DataFrame({"term": list(dict.fromkeys(dropped))}),
            digits=4,
            is_quadratic=isinstance(rule, QuadraticDoseRule),
            quartiles=tuple(quartiles.tolist()),
            limits=self._describe_limits(index, rule),
        )
        return StageSummary(
            treatment=encoder.treatment,
            arms=(),
            n=len(step.x),
            shares=(),
            rule=description,
            eligible=encoder.eligibility_text,
            filled=tabulate_imputed_values(encoder, step, rule.term_columns),
            definitions=list_definitions(encoder.design, rule.term_columns, step.raw.level_tables),
        )

    def _describe_limits(self, index: int, rule: DoseRule) -> str:
        if (support := rule.support) is None:
            return "The dose is kept within {:g} to {:g}.".format(*rule.dose_range)
        low, high = map(format_significant, support.limits)
        text = (
            f"The dose is kept within {low} to {high}, and within the middle 98% of the doses that "
            "patients with the same history received"
        )
        for cap in support.caps:
            name = self.encoders[index].column_names[support.columns[cap.position]]
            bound = f"at {'most' if cap.is_upper else 'least'} {format_significant(cap.dose)}"
            text += f"; {bound} if {name} {'>' if cap.is_above else '<='} {cap.threshold:.4g}"
        for interval in support.empty_intervals:
            text += "; never between {} and {}".format(*map(format_significant, interval))
        return text + "."
