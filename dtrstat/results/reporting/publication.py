"""Every count of patients that a report prints, suppressed together."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from dtrstat.data import DTRData
from dtrstat.report.count_formatter import CountFormatter, parse_counts
from dtrstat.report.flow import FlowChart
from dtrstat.results.reporting.cohort import Covariate, build_cohort_table, list_covariates
from dtrstat.results.reporting.cross_tables import CrossTables, publish_cross_tables
from dtrstat.results.reporting.labels import Labeler
from dtrstat.results.reporting.patient_flow import (
    FlowRow,
    build_flow_chart,
    list_flow_rows,
    split_by_first_arm,
)
from dtrstat.results.store import ResultStore


@dataclass(frozen=True)
class Publication:
    """The counts of `store`, named by `labeler`, of which none reveals one below `min_cell_size`.

    The flow and the baseline table agree on what they hide, even when they are drawn apart.
    """

    store: ResultStore
    labeler: Labeler
    min_cell_size: int

    @cached_property
    def flow_chart(self) -> FlowChart:
        """The flow of the training patients."""
        rows, tables = self._flow_rows, self._tables
        return build_flow_chart(self._data, self.labeler, rows, tables, self.min_cell_size)

    @cached_property
    def cohort_table(self) -> pd.DataFrame:
        """The table of `DTRResults.describe_cohort`."""
        covariates, tables = self._covariates, self._tables
        return build_cohort_table(self._data, self.labeler, covariates, tables, self.min_cell_size)

    @cached_property
    def formatter(self) -> CountFormatter:
        """The formatter of all other counts; they are approximate if any count is suppressed."""
        summary, study = self.store.get_summary(None), self.store.study
        findings = self.store.get_diagnostics().findings if study else ()
        notes = (*summary.notes, *summary.footer, *(finding.message for finding in findings))
        counts = [count for note in notes for count in parse_counts(note)]
        counts += [round(stage.n * share) for stage in summary.stages for share in stage.shares]
        is_suppressed = any(map(self._noisy_formatter.is_small, counts))
        if study and not self.store.has_dose:
            is_suppressed |= self._tables.is_suppressed or self.flow_chart.is_suppressed
        formatter = self._noisy_formatter
        return formatter if is_suppressed else replace(formatter, noise_seed=None)

    @cached_property
    def _noisy_formatter(self) -> CountFormatter:
        """A formatter whose noise is seeded by numbers that the report does not print in full."""
        if saved := self.store.saved:
            patient_count = saved.summary.n_patients
            secret = (saved.tidy.to_csv() + saved.summary.values.to_csv()).encode()
        else:
            outcome = self.store.require_patients().data.trajectories.total_outcome
            patient_count, secret = len(outcome), outcome.tobytes()
        seed = int.from_bytes(hashlib.sha256(secret).digest())
        return CountFormatter(self.min_cell_size, patient_count, seed)

    @property
    def _data(self) -> DTRData:
        return self.store.require_study().data

    @cached_property
    def _flow_rows(self) -> list[FlowRow]:
        return list_flow_rows(self._data, self.labeler, self.min_cell_size)

    @cached_property
    def _covariates(self) -> list[Covariate]:
        return list_covariates(self._data, self.labeler, self.min_cell_size)

    @cached_property
    def _tables(self) -> CrossTables:
        groups = split_by_first_arm(self._data, self.labeler)[0]
        formatter = self._noisy_formatter
        return publish_cross_tables(groups, self._flow_rows, self._covariates, formatter)
