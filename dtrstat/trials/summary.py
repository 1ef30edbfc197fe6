"""The layout of a trial's printed summary."""

import pandas as pd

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
from dtrstat.report.numbers import make_interval_formatter
from dtrstat.report.values import (
    GAIN_COLUMNS,
    INTERVAL_COLUMNS,
    LOW_OVERLAP_LEGEND,
    build_estimate_column,
    format_outcome_field,
)
from dtrstat.trials.global_test import GlobalTest
from dtrstat.trials.study import TrialStudy
from dtrstat.utils.formatting import format_count

_MAX_PRINTED_PAIRS = 15


def build_trial_document(
    study: TrialStudy,
    values: pd.DataFrame,
    test: GlobalTest,
    differences: pd.DataFrame,
    best_set: list[str],
    alpha: float,
) -> Document:
    """Return the summary of `study`; the other arguments are as in `RegimeEvaluation`."""
    numbers = {str(name): str(number) for number, name in enumerate(values.index, 1)}
    level, is_flagged = f"{100 * (1 - alpha):g}%", values["low_overlap"]
    estimator = f"doubly robust, cross-fitted in {study.cross_fitter.n_folds} folds"
    if study.stratified:
        estimator = "stratified means, with the observed arm shares"
    outcome = format_outcome_field(study.data.outcome_name, study.data.maximize)
    estimates = values[["estimate", *INTERVAL_COLUMNS]]
    formatter = make_interval_formatter(*(estimates[name] for name in estimates))
    flags = zip(numbers.values(), is_flagged, strict=True)
    columns = [
        Column("Regime", [number + " (*)" * flag for number, flag in flags]),
        Column("Followers", [f"{count:,}" for count in values["n"]], "number"),
        build_estimate_column("Value", estimates, formatter),
    ]
    blocks: list[Block] = [
        Fields([outcome, ("Estimator", estimator)]),
        Heading("Regimes"),
        Fields([(number, name) for name, number in numbers.items()]),
        Heading(f"Value ({level} intervals)"),
        Table(columns),
    ]
    if is_flagged.any():
        legend = "So are the tests that involve it, and it stays in the best set."
        blocks.append(Paragraph(f"(*) {LOW_OVERLAP_LEGEND} {legend}"))
    if len(differences):
        best = ", ".join(numbers[name] for name in best_set)
        fields = [
            ("All equal", _format_test(test) + " (*)" * bool(is_flagged.any())),
            ("Best set", f"{best} (contains the best regime with {level} confidence)"),
        ]
        blocks += [Heading("Tests"), Fields(fields)]
        blocks += _build_pair_blocks(differences, numbers, best_set[0], level)
    if study.notes:
        blocks.append(Notes(study.notes))
    patients = format_count(study.data.trajectories.patient_count, "patient")
    return Document(
        f"Prespecified regimes: {format_count(len(values), 'regime')}, {patients}", blocks
    )


def _format_p_value(p_value: float) -> str:
    return "<0.0001" if p_value < 1e-4 else f"{p_value:.4f}"


def _format_test(test: GlobalTest) -> str:
    if not test.df:
        return "not tested: no difference has a sampling variance"
    return (
        f"Wald {test.statistic:.2f} on {test.df} df, p-value {_format_p_value(test.p_value)} "
        f"(F, {test.denominator_df:,.0f} denominator df)"
    )


def _build_pair_blocks(
    pairs: pd.DataFrame, numbers: dict[str, str], best: str, level: str
) -> list[Block]:
    """Return the table of `pairs` or, if they are many, of those with the `best` estimate."""
    legend = f"Intervals and p-values are adjusted for {format_count(len(pairs), 'pair')}."
    if len(pairs) > _MAX_PRINTED_PAIRS:
        pairs = pairs[(pairs["regime"] == best) | (pairs["versus"] == best)]
        legend += f" Those of regime {numbers[best]} are shown; `differences` has all."
    formatter = make_interval_formatter(*(pairs[name] for name in GAIN_COLUMNS))
    columns = [
        Column("Regime", [numbers[name] for name in pairs["regime"]]),
        Column("Versus", [numbers[name] for name in pairs["versus"]]),
        build_estimate_column("Gain", pairs[list(GAIN_COLUMNS)], formatter),
        Column("p-value", [*map(_format_p_value, pairs["p_value"])]),
        Column("", ["(*)" * flag for flag in pairs["low_overlap"]]),
    ]
    heading = Heading(f"Differences (simultaneous {level} intervals; a gain favours the first)")
    shown = columns if pairs["low_overlap"].any() else columns[:-1]
    return [heading, Table(shown, keys=2), Paragraph(legend)]
