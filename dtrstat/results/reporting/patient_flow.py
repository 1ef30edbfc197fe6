"""Count the patients along each path through the stages, by first treatment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data import CENSORED, DecisionStep, DTRData
from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.events.flow import FLOW_KEY
from dtrstat.formula.condition import iter_conjuncts
from dtrstat.formula.evaluation import Evaluator
from dtrstat.report.disclosure import describe_suppression, publish_counts
from dtrstat.report.flow import FlowBox, FlowChart
from dtrstat.results.reporting.cross_tables import (
    ABSENT,
    Classification,
    CrossTables,
    has_suppressed_count,
)
from dtrstat.results.reporting.labels import Labeler
from dtrstat.utils.typing import BoolArray, IntArray

NO_FIRST_DECISION = "No first decision"
_MAX_REASONS = 5
_LOST = "Lost to follow-up"
_OTHER_REASON = "other reasons"
_SKIP_LEGEND = "Patients without a decision stay in the analysis, unless lost to follow-up."


@dataclass(frozen=True)
class FlowRow(Classification):
    """One row of boxes; `is_exit` marks patients who left or faced no decision."""

    is_exit: bool = False


def split_by_first_arm(data: DTRData, labeler: Labeler) -> tuple[IntArray, list[str]]:
    """Return each patient's group and the groups' names: the first arms, then any without one."""
    step, encoder = data.trajectories.decision_steps[0], data.encoders[0]
    names = labeler.get_level_labels(encoder.treatment, encoder.arms)
    groups = np.full(data.trajectories.patient_count, len(names))
    groups[step.rows] = step.arm
    return groups, names + [NO_FIRST_DECISION] * (len(step.rows) < len(groups))


def list_flow_rows(data: DTRData, labeler: Labeler, min_cell_size: int) -> list[FlowRow]:
    """Return the rows that follow the first treatment in `data`, with the names of `labeler`.

    A recorded reason for leaving is named only if `min_cell_size` patients have it.
    """
    return [row for row in _iter_rows(data, labeler, min_cell_size) if (row.codes >= 0).any()]


def build_flow_chart(
    data: DTRData,
    labeler: Labeler,
    rows: Sequence[FlowRow],
    tables: CrossTables,
    min_cell_size: int,
) -> FlowChart:
    """Return the flow of `data` through `rows`, named by `labeler`, with the counts of `tables`."""
    names = split_by_first_arm(data, labeler)[1]
    treatment = labeler.get_column_label(data.encoders[0].treatment)
    names[: len(data.encoders[0].arms)] = labeler.describe_arms(
        data.encoders[0].treatment, data.encoders[0].arms
    )
    titles = [f"Stage 1, {treatment}"] * len(data.encoders[0].arms) + ["Stage 1"]
    first_row = zip(titles, names, tables.group_sizes, strict=False)
    boxes: list[list[FlowBox | None]] = [
        [FlowBox(title, [f"{name}: {size.text}"]) for title, name, size in first_row]
    ]
    for row, table in zip(rows, tables.flow, strict=True):
        boxes.append([])
        for group in range(len(names)):
            counts = ((label, table.get((code, group))) for code, label in enumerate(row.labels))
            lines = [f"{label}: {count.text}" for label, count in counts if count]
            boxes[-1].append(FlowBox(row.title, lines, row.is_exit) if lines else None)
    trunk, is_trunk_suppressed = _build_trunk(data, min_cell_size)
    is_suppressed = is_trunk_suppressed or has_suppressed_count(tables.flow)
    is_suppressed |= any(size.value is None for size in tables.group_sizes)
    has_skips = bool(data.spec.survival) or any(e.eligibility for e in data.encoders)
    remarks = [_SKIP_LEGEND] * has_skips + [describe_suppression(min_cell_size)] * is_suppressed
    return FlowChart(trunk, boxes, " ".join(remarks), is_suppressed)


def _iter_rows(data: DTRData, labeler: Labeler, min_cell_size: int) -> Iterator[FlowRow]:
    """Yield, in time order, the rows that follow the first treatment."""
    trajectories = data.trajectories
    is_active = np.ones(trajectories.patient_count, bool)
    is_lost = np.zeros(len(is_active), bool)
    for step in trajectories.steps:
        if isinstance(step, FollowUpStep):
            codes = np.full(len(is_active), ABSENT)
            codes[step.rows] = np.select([step.is_death, step.arm == CENSORED], [0, 1], ABSENT)
            is_active &= codes == ABSENT
            title = f"After stage {step.stage - 1}, before any later decision"
            title = "Before the horizon" if step is trajectories.steps[-1] else title
            yield FlowRow(title, codes, ["Had the event", "Censored"], is_exit=True)
            continue
        if not isinstance(step, DecisionStep):
            rows = step.rows[step.arm == CENSORED]
            is_lost[rows], is_active[rows] = True, False
            continue
        is_skipped = is_active.copy()
        is_skipped[step.rows] = False
        codes, reasons = _explain_skipping(data, step.stage, is_skipped, labeler, min_cell_size)
        codes[is_lost] = len(reasons)
        lines = [*reasons, _LOST]
        yield FlowRow(f"No decision at stage {step.stage}", codes, lines, is_exit=True)
        is_lost = np.zeros(len(is_active), bool)
        if step.stage > 1:
            encoder, arms = data.encoders[step.stage - 1], np.full(len(is_active), ABSENT)
            arms[step.rows] = step.arm
            title = f"Stage {step.stage}, {labeler.get_column_label(encoder.treatment)}"
            yield FlowRow(title, arms, labeler.describe_arms(encoder.treatment, encoder.arms))
    yield FlowRow("Before the outcome", np.where(is_lost, 0, ABSENT), [_LOST], is_exit=True)
    state = "Event-free at the horizon" if data.spec.survival else "Outcome known"
    yield FlowRow("End of follow-up", np.where(is_active, 0, ABSENT), [state])


def _explain_skipping(
    data: DTRData, stage: int, is_skipped: BoolArray, labeler: Labeler, min_cell_size: int
) -> tuple[IntArray, list[str]]:
    """Return each patient's index in the reasons for skipping `stage`, and those reasons.

    The reason is the exit that `build_stages` recorded, or else the first clause of `eligible` that
    the patient fails. Patients outside `is_skipped` get `ABSENT`.
    """
    codes, condition = np.full(len(is_skipped), ABSENT), data.encoders[stage - 1].eligibility
    if not is_skipped.any():
        return codes, []
    table = data.table.select_rows(np.flatnonzero(is_skipped))
    reasons = np.full(table.row_count, "The decision did not arise", object)
    for clause in reversed(list(iter_conjuncts(condition.node))) if condition else ():
        is_failed = Evaluator(table).evaluate_truth(clause) == 0
        reasons[is_failed] = f"Not eligible ({labeler.describe_condition(clause, is_negated=True)})"
    if {name := f"state_{stage}", f"at_risk_{stage}"} <= table.column_labels.keys():
        states = table.get_series(name).iloc[table.row_selector]
        counts = states[~states.isin(["at_risk", "no_decision"])].value_counts()
        for rank, (state, count) in enumerate(counts.items()):
            is_named = rank < _MAX_REASONS and count >= min_cell_size
            label = labeler.get_level_label(name, state) if is_named else _OTHER_REASON
            reasons[(states == state).to_numpy(bool, na_value=False)] = f"Left ({label})"
    codes[is_skipped], names = pd.factorize(reasons, sort=True)
    return codes, names.tolist()


def _build_trunk(data: DTRData, min_cell_size: int) -> tuple[list[FlowBox], bool]:
    """Return the boxes down to the analysed cohort, and whether any count is suppressed."""
    analysed_count = data.trajectories.patient_count
    exclusions = {
        "Dropped from the analysis (see the notes)": data.input_row_count - analysed_count
    }
    title, flow = "In the data", getattr(data.table.frame, "attrs", {}).get(FLOW_KEY)
    if flow and flow["patients"] >= data.input_row_count:
        title = "In the patient table"
        exclusions = _explain_removal(data, flow, min_cell_size) | exclusions
    exclusions = {reason: count for reason, count in exclusions.items() if count}
    analysed = FlowBox(f"Analysed: {analysed_count:,}")
    if not exclusions:
        return [analysed], False
    sizes = np.array([analysed_count, *exclusions.values()])
    # The last group is a placeholder, so that the public total is not that of this table.
    cells = [
        *np.eye(len(sizes), len(sizes) + 1, dtype=bool),
        np.arange(len(sizes) + 1) < len(sizes),
    ]
    _, *counts, total = publish_counts(cells, np.append(sizes, min_cell_size), min_cell_size)
    lines = [f"{reason}: {count.text}" for reason, count in zip(exclusions, counts, strict=True)]
    boxes = [FlowBox(f"{title}: {total.text}"), FlowBox("Excluded", lines, is_exit=True), analysed]
    return boxes, any(count is None for count, _ in counts)


def _explain_removal(data: DTRData, flow: dict[str, Any], min_cell_size: int) -> dict[str, int]:
    """Count by reason the patients in `flow`, from `build_stages`, who are not rows of `data`."""
    removed_count, reasons = flow["patients"] - data.input_row_count, dict[str, int]()
    if "state_1" in data.table.column_labels:
        kept = data.table.get_series("state_1").value_counts()
        for state, count in flow["stages"][0]["exits"].items():
            label = state if count >= min_cell_size else _OTHER_REASON
            reason = f"Left before stage 1 ({label})"
            reasons[reason] = reasons.get(reason, 0) + count - int(kept.get(state, 0))
    if min(reasons.values(), default=0) < 0 or sum(reasons.values()) > removed_count:
        reasons = {}
    return reasons | {"Not selected for the analysis": removed_count - sum(reasons.values())}
