"""The counts that `build_stages` stores with its result, and their text form."""

from typing import Any

import pandas as pd

from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count

FLOW_KEY = "dtrstat_flow"
EVENT_OUTCOMES = {
    "other_item": "not selected by `where`",
    "no_patient": "no patient",
    "missing_time": "no time",
    "missing_value": "no value",
    "out_of_range": "outside `valid_range`",
    "after_end": "after the end",
    "not_available": "not yet available",
    "before_start": "before the start, in no window",
    "outside_windows": "during the stay, in no window",
    "used": "used",
}
"""The mutually exclusive outcomes of a row of an event table, with their printed names."""
_EVENT_ROWS = {
    "rows": "rows",
    **EVENT_OUTCOMES,
    "used_before_start": "  from before the start",
    "duplicates": "  duplicates",
}


def format_event_flow(cohort: pd.DataFrame) -> str:
    """Return the account of every patient and event behind `cohort`, as text tables.

    Args:
        cohort: A result of `build_stages`. The counts are in `cohort.attrs["dtrstat_flow"]`, and
            describe the table as it was built, whatever rows were removed since.
    """
    flow = getattr(cohort, "attrs", {}).get(FLOW_KEY)
    if flow is None:
        raise DTRError(
            f"`cohort` has no attrs[{FLOW_KEY!r}]. Pass the result of `build_stages`; merging it "
            "or saving it as CSV discards the counts."
        )
    lines = [format_count(flow["patients"], "patient")]
    if flow["empty_rows"]:
        lines[0] += f" ({format_count(flow['empty_rows'], 'empty row')} dropped)"
    lines += map(_format_stage, flow["stages"])
    features = flow["features"]
    if not features:
        return "\n".join(lines)
    events = pd.DataFrame({name: feature["events"] for name, feature in features.items()})
    events = events.loc[list(_EVENT_ROWS)].rename(index=_EVENT_ROWS)
    events = events[events.any(axis=1) | events.index.isin(["rows", "used"])]
    windows = pd.DataFrame.from_dict(
        {
            f"{name}_{stage['stage']}": stage
            for name, feature in features.items()
            for stage in feature["stages"]
        },
        orient="index",
    ).drop(columns="stage")
    tables = [_format_table(events, "Events"), _format_table(windows, "Windows")]
    return "\n\n".join(["\n".join(lines), *tables])


def _format_stage(stage: dict[str, Any]) -> str:
    """Return one line with the counts of patients in `stage`."""
    parts = [f"Stage {stage['stage']}: {stage['at_risk']:,} at risk"]
    if stage["exits"]:
        exits = ", ".join(f"{count:,} {reason}" for reason, count in stage["exits"].items())
        parts.append(f"new exits: {exits}")
    if stage["no_decision"]:
        parts.append(f"{stage['no_decision']:,} with no decision")
    return "; ".join(parts)


def _format_table(counts: pd.DataFrame, title: str) -> str:
    """Return the table `counts` as text, with `title` in its corner."""
    cells = counts.map(lambda count: "" if pd.isna(count) else f"{int(count):,}")
    return "\n".join(map(str.rstrip, cells.rename_axis(columns=title).to_string().splitlines()))
