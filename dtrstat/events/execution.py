"""Computation of all features, with one pass over each distinct source."""

import os
from collections.abc import Mapping
from typing import Any

from dtrstat.events.checks import validate_matches, warn_about_feature
from dtrstat.events.columns import Columns, build_feature_columns
from dtrstat.events.flow import EVENT_OUTCOMES
from dtrstat.events.local import run_locally
from dtrstat.events.sources import is_dask_frame, is_path
from dtrstat.events.timeline import Timeline
from dtrstat.events.windows import FeaturePlan
lazy from dtrstat.events.cluster import run_on_cluster

_REPORTED_COUNTS = ("rows", *EVENT_OUTCOMES, "used_before_start", "duplicates")


def compute_features(
    plans: list[FeaturePlan], sources: Mapping[str, Any], timeline: Timeline
) -> tuple[Columns, dict[str, Any]]:
    """Return the columns of `plans` and their counts; `sources` has their tables by name."""
    groups: dict[Any, list[FeaturePlan]] = {}
    for plan in plans:
        source = sources[plan.name]
        groups.setdefault(os.fspath(source) if is_path(source) else id(source), []).append(plan)
    columns, flow = {}, {}
    for group in groups.values():
        source = sources[group[0].name]
        names = list(dict.fromkeys(name for plan in group for name in plan.list_columns()))
        run_query = run_on_cluster if is_dask_frame(source) else run_locally
        results = run_query(source, group, names, timeline)
        for plan, (partitions, counts) in zip(group, results, strict=True):
            validate_matches(plan, counts, timeline.key_kind)
            columns[plan.name], stages = build_feature_columns(plan, partitions, timeline)
            warn_about_feature(plan, counts, stages)
            flow[plan.name] = {
                "role": "treatment" if plan.is_treatment else "covariate",
                "events": {key: counts.totals[key] for key in _REPORTED_COUNTS},
                "stages": stages,
            }
    return (
        {name: column for plan in plans for name, column in columns[plan.name].items()},
        {plan.name: flow[plan.name] for plan in plans},
    )
