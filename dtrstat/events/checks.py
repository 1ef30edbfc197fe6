"""Errors and warnings that follow from a feature's counts over its whole source."""

from dtrstat.events.columns import StageCounts
from dtrstat.events.identifiers import KeyKind
from dtrstat.events.selection import EventCounts, validate_value_types
from dtrstat.events.windows import FeaturePlan
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.formatting import format_count

_DUPLICATE_SENSITIVE_AGGREGATES = ("sum", "count", "mean", "median")
_CUMULATIVE_AGGREGATES = ("sum", "count", "any")


def validate_matches(plan: FeaturePlan, counts: EventCounts, key_kind: KeyKind) -> None:
    """Raise a `DTRError` if `counts` shows that `plan` matched no item or no key of `key_kind`."""
    totals = counts.totals
    item_count = totals["rows"] - totals["other_item"]
    if totals["rows"] and not item_count:
        raise DTRError(
            f"where={plan.feature.where!r} matches none of the "
            f"{format_count(totals['rows'], 'row')} in the source of {plan.name!r}. Check the "
            "item codes."
        )
    if item_count and totals["no_patient"] == item_count:
        form = "integers" if key_kind is KeyKind.INTEGER else "text"
        raise DTRError(
            f"{plan.describe_column(plan.id_column)} matches no identifier in `patients`, whose "
            f"identifiers are {form}, in any of {format_count(item_count, 'row')}. Check that both "
            "tables use the same identifier (patient or stay), with the same prefix and padding."
        )
    validate_value_types(plan, counts)


def warn_about_feature(plan: FeaturePlan, counts: EventCounts, stages: StageCounts) -> None:
    """Warn about what `plan` left to a default, given its event `counts` and those of `stages`."""
    feature, totals = plan.feature, counts.totals
    truncated, overlapping, tied = (
        sum(stage.get(key, 0) for stage in stages) for key in ("truncated", "overlapping", "tied")
    )
    if not totals["used"]:
        emit_warning(
            f"{plan.name!r}: no event lies in any window. Check that the source, `start`, "
            "`decision_times` and `window` use the same clock and unit."
        )
    is_sensitive = feature.aggregate in _DUPLICATE_SENSITIVE_AGGREGATES
    if totals["duplicates"] and feature.duplicates is None and is_sensitive:
        emit_warning(
            f"{plan.name!r}: the {feature.aggregate} includes "
            f"{format_count(totals['duplicates'], 'duplicate')} of a patient, time and value. Pass "
            "duplicates='drop' if they are copies, or duplicates='keep' if they are distinct."
        )
    if truncated and feature.on_exit is None and feature.aggregate in _CUMULATIVE_AGGREGATES:
        emit_warning(
            f"{plan.name!r}: the patient left during "
            f"{format_count(truncated, 'treatment window')}, and so had less time to be treated, "
            "which can make more treatment look protective (immortal-time bias). Shorten "
            "`window`, or pass on_exit='keep', 'extrapolate' or 'missing'."
        )
    if overlapping:
        emit_warning(
            f"{plan.name!r}: the next decision falls inside "
            f"{format_count(overlapping, 'window')}, so the treatment includes later events and is "
            "not known at that decision. Shorten `window`, "
            "or pass stop_at_next_decision=True."
        )
    if tied and plan.is_treatment:
        emit_warning(
            f"{plan.name!r}: different treatments share the {feature.aggregate} time in "
            f"{format_count(tied, 'window')}; ties={feature.ties!r} chose between them."
        )
