"""The result of a sensitivity analysis, with its printed form and its plot."""

import math
from dataclasses import dataclass

import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.report.document import (
    Block,
    Column,
    Document,
    Fields,
    Heading,
    Notes,
    Paragraph,
    Table,
)
from dtrstat.report.numbers import format_intervals, make_interval_formatter
from dtrstat.report.plots.sensitivity import plot_bounds
from dtrstat.report.renderable import Renderable
from dtrstat.report.values import LOW_OVERLAP_LEGEND, format_outcome_field

_PRINTED_COVARIATES_PER_STAGE = 5


@dataclass(frozen=True, eq=False, repr=False)
class SensitivityAnalysis(Renderable):
    """How far unmeasured confounding could move a regime's value and its gain.

    Gamma is the largest factor by which an unmeasured confounder multiplies or divides the odds of
    receiving the regime's arm, at each stage. Gamma 1 is no confounding.

    Attributes:
        bounds: Indexed by gamma. `gain_lower` and `gain_upper` bound the gain, for which positive
            is better, and `ci_lower` and `ci_upper` add sampling error. `value_lower`,
            `value_upper`, `value_ci_lower` and `value_ci_upper` do so for the value.
        tipping_gamma: The smallest gamma at which the gain's interval includes 0. It is 1 if the
            usual interval does, and infinite if no gamma up to 100 does.
        estimate_tipping_gamma: The same for the bounds without sampling error.
        benchmarks: Indexed by stage and covariate. Omitting the covariate would change the odds of
            treatment by at most `gamma` for 95% of patients, and by at most `max_gamma` for any.
        gain: The usual estimate of the gain.
        regime, over: The names of the two regimes.
        outcome, maximize, level: As in `Summary`.
        confounded_stages, exempt_stages: Those with estimated and with known probabilities.
        has_dropout: Whether patients were lost to follow-up.
        low_overlap: As in `ValueEstimate`, for the gain.
    """

    bounds: pd.DataFrame
    tipping_gamma: float
    estimate_tipping_gamma: float
    benchmarks: pd.DataFrame
    gain: float
    regime: str
    over: str
    outcome: str
    maximize: bool
    level: float
    confounded_stages: tuple[int, ...]
    exempt_stages: tuple[int, ...]
    has_dropout: bool
    low_overlap: bool

    @property
    def conclusion(self) -> str:
        """What the tipping gamma means, in a sentence or two."""
        if not self.confounded_stages:
            return "All treatment probabilities are known, so no confounder can bias the gain."
        if self.tipping_gamma == 1:
            return (
                f"Even without unmeasured confounding, the data do not show that {self.regime} "
                f"differs from {self.over}."
            )
        claim = f"{self.regime} is {'better' if self.gain > 0 else 'worse'} than {self.over}"
        if math.isinf(self.tipping_gamma):
            return f"The conclusion that {claim} holds at every gamma up to 100."
        text = (
            f"The conclusion that {claim} holds unless an unmeasured confounder changes the odds "
            f"of treatment by a factor of {self.tipping_gamma:.2f} or more."
        )
        if math.isfinite(self.estimate_tipping_gamma):
            text += f" The estimated gain itself could be 0 at {self.estimate_tipping_gamma:.2f}."
        return text

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """The gain's bounds and interval against gamma, with the strongest measured covariate."""
        markers = {f"Tipping gamma, {self.tipping_gamma:.2f}": self.tipping_gamma}
        if len(strongest := self.benchmarks.nlargest(1, "gamma").reset_index()):
            stage, name, gamma, _ = strongest.iloc[0]
            markers[f"Omitting {name} at stage {stage}, {gamma:.2f}"] = gamma
        label = f"Gain of {self.regime} over {self.over}"
        return plot_bounds(self.bounds, markers, label, self.level, ax)

    def _build_document(self) -> Document:
        fields = [
            ("Gain", f"{self.regime} over {self.over}; positive is better"),
            format_outcome_field(self.outcome, self.maximize),
        ]
        if self.exempt_stages:
            stages = ", ".join(f"stage {stage}" for stage in self.exempt_stages)
            fields.append(("Exempt", f"{stages} (known probabilities)"))
        blocks: list[Block] = [Fields(fields), Paragraph(self.conclusion)]
        if self.low_overlap:
            blocks.append(Notes([LOW_OVERLAP_LEGEND]))
        footer = [
            "Gamma is the largest factor by which an unmeasured confounder changes the odds of "
            "treatment at each stage. Bounds are the worst cases; intervals add sampling error."
        ]
        if self.has_dropout:
            footer.append("Dropout is still assumed to depend on the recorded history alone.")
        blocks += [Heading(f"Bounds ({100 * self.level:g}% intervals)"), self._build_bound_table()]
        return Document(
            "Sensitivity to unmeasured confounding", blocks + self._build_covariate_blocks(), footer
        )

    def _build_bound_table(self) -> Table:
        bounds = self.bounds
        formatter = make_interval_formatter(
            bounds["gain_lower"][:1], bounds["ci_lower"][:1], bounds["ci_upper"][:1]
        )
        prefixes = {
            "Gain": "gain",
            "Interval": "ci",
            "Value": "value",
            "Value interval": "value_ci",
        }
        columns = [Column("Gamma", [f"{gamma:.4g}" for gamma in bounds.index], "number")]
        for header, prefix in prefixes.items():
            cells = format_intervals(
                bounds[f"{prefix}_lower"], bounds[f"{prefix}_upper"], formatter
            )
            columns.append(Column(header, cells, "interval"))
        return Table(columns)

    def _build_covariate_blocks(self) -> list[Block]:
        if self.benchmarks.empty:
            return []
        rows = self.benchmarks.groupby("stage").head(_PRINTED_COVARIATES_PER_STAGE).reset_index()
        columns = [
            Column("Stage", list(map(str, rows["stage"])), "number"),
            Column("Covariate", list(rows["covariate"])),
            Column("Gamma for 95% of patients", [f"{x:.2f}" for x in rows["gamma"]], "number"),
            Column("Largest", [f"{x:.2f}" for x in rows["max_gamma"]], "number"),
        ]
        subtitle = f"{len(rows)} of {len(self.benchmarks):,}" * (len(rows) < len(self.benchmarks))
        return [
            Heading("For scale: omitting a measured covariate", subtitle),
            Table(columns, keys=2),
        ]
