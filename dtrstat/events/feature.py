"""The specification of one covariate or treatment that is read from an event table."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise
from math import isfinite, isnan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.utils.errors import DTRError

AGGREGATES = ("last", "first", "mean", "median", "min", "max", "sum", "count", "any")
SELECTING_AGGREGATES = ("last", "first")


@dataclass(frozen=True, eq=False)
class EventFeature:
    """A covariate or treatment: one aggregate of a patient's events in a window of each stage.

    Args:
        source: The event table: a pandas, polars or Dask DataFrame, a polars LazyFrame, or the
            path of a CSV file (compressed or not), a Parquet file or a directory of either.
        time: The column with the time of each event.
        value: The column to aggregate. Optional for `"count"` and `"any"`.
        aggregate: `"last"`, `"first"`, `"mean"`, `"median"`, `"min"`, `"max"`, `"sum"`, `"count"`
            or `"any"` (1 if any value is not zero).
        window: The window's length: a duration such as `"6h"`, or a number for numeric offsets.
            `None` is all earlier events for a covariate, and up to the next decision for a
            treatment. A list has one entry a stage; a dict builds only the stages that it lists.
        where: The rows to read, as `{column: item}`. An item is a value, a list of values, or a
            compiled regular expression. Values match whatever their case and outer spaces.
        available: The column with the time at which a result became known. A covariate reads an
            event only if this too is before the decision.
        bins: Increasing thresholds that turn the aggregate into categories. A value at a threshold
            belongs to the category above it.
        labels: The categories' names, one more than `bins`.
        fill_value: The aggregate of an empty window, before `bins`. By default it is missing.
        valid_range: `(minimum, maximum)`, inclusive. Other values are counted and not read.
        recode: Replacements for text values, such as `{"<0.1": 0.05, "refused": None}`.
        as_text: Whether `"last"` and `"first"` read labels even where they look like numbers.
        duplicates: `"keep"` or `"drop"` events that repeat a patient, time and value. By default
            they are kept, with a warning if the aggregate depends on them.
        ties: Which of several values at the same time `"last"` and `"first"` take: `"max"`,
            `"min"` or `"mean"`.
        on_exit: The treatment of a patient who leaves during its window: `"keep"` what was
            recorded, `"extrapolate"` a sum or count to the whole window, or `"missing"`. By default
            it is kept, with a warning if the aggregate grows with time.
        stop_at_next_decision: Whether a treatment's window ends early at the next decision.
        since_start: Whether a covariate ignores events before the patient's `start`.
        id: The column of patient identifiers, if its name differs from that in `patients`.
        time_format: The `strftime` format of text times, if it differs from that of `build_stages`.
    """

    source: Any = field(repr=False)
    time: str
    value: str | None = None
    aggregate: str = "last"
    window: Any = None
    _: KW_ONLY
    where: Mapping[str, Any] | None = None
    available: str | None = None
    bins: Sequence[float] | None = None
    labels: Sequence[Any] | None = None
    fill_value: Any = None
    valid_range: tuple[float, float] | None = None
    recode: Mapping[str, Any] | None = None
    as_text: bool = False
    duplicates: str | None = None
    ties: str = "max"
    on_exit: str | None = None
    stop_at_next_decision: bool = False
    since_start: bool = False
    id: str | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        validate_choice("aggregate", self.aggregate, AGGREGATES)
        validate_choice("duplicates", self.duplicates, (None, "keep", "drop"))
        validate_choice("ties", self.ties, ("max", "min", "mean"))
        validate_choice("on_exit", self.on_exit, (None, "keep", "extrapolate", "missing"))
        for option in ("as_text", "stop_at_next_decision", "since_start"):
            validate_choice(option, getattr(self, option), (False, True))
        _validate_columns(self)
        _validate_value_options(self)
        _validate_bins(self.bins, self.labels)


def validate_choice(option: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise a `DTRError` that names `option` unless `value` is one of `choices`."""
    if not pd.api.types.is_scalar(value) or value not in choices:
        raise DTRError(f"`{option}` must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def is_number(value: Any) -> bool:
    """Return whether `value` is a real number, and not NaN, a boolean or a numpy duration."""
    is_real = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    return is_real and not isnan(value)


def _is_increasing(values: Any) -> bool:
    """Return whether `values` is a non-empty sequence of strictly increasing numbers."""
    return (
        isinstance(values, Sequence | np.ndarray)
        and len(values) > 0
        and all(map(is_number, values))
        and all(lower < upper for lower, upper in pairwise(values))
    )


def _validate_columns(feature: EventFeature) -> None:
    """Check the options of `feature` that name columns or formats."""
    for option in ("time", "value", "available", "id", "time_format"):
        text = getattr(feature, option)
        if not isinstance(text, str) and (text is not None or option == "time"):
            raise DTRError(f"`{option}` must be a string, not {type(text).__name__}.")
    for option in ("where", "recode"):
        mapping = getattr(feature, option)
        has_text_keys = isinstance(mapping, Mapping) and all(isinstance(k, str) for k in mapping)
        if mapping is not None and not has_text_keys:
            raise DTRError(f"`{option}` must be a dict whose keys are strings.")


def _validate_value_options(feature: EventFeature) -> None:
    """Check that the options of `feature` suit its `value` and `aggregate`."""
    aggregate, valid_range = feature.aggregate, feature.valid_range
    if feature.value is None and aggregate not in ("count", "any"):
        raise DTRError(f"aggregate={aggregate!r} needs `value`, the column to aggregate.")
    if feature.value is None and (valid_range is not None or feature.recode):
        raise DTRError("`valid_range` and `recode` need `value`, the column that they apply to.")
    if valid_range is not None and not (_is_increasing(valid_range) and len(valid_range) == 2):
        raise DTRError(f"`valid_range` must be (minimum, maximum); got {valid_range!r}.")
    if feature.on_exit == "extrapolate" and aggregate not in ("sum", "count"):
        raise DTRError(
            f"on_exit='extrapolate' needs aggregate 'sum' or 'count', not {aggregate!r}."
        )
    if feature.as_text and not accepts_labels(feature):
        raise DTRError(
            "as_text=True needs aggregate 'last' or 'first', without `bins`, `valid_range` or "
            "ties='mean'."
        )
    fill_value = feature.fill_value
    is_label = isinstance(fill_value, str) and accepts_labels(feature)
    is_finite = isinstance(fill_value, Real) and isfinite(fill_value)
    if not (fill_value is None or is_label or is_finite):
        raise DTRError(
            f"`fill_value` replaces the aggregate before `bins`, so it must be a finite number; "
            f"got {fill_value!r}."
        )


def accepts_labels(feature: EventFeature) -> bool:
    """Return whether the options of `feature` allow its result to be a text value of the source."""
    needs_numbers = feature.bins is not None or feature.valid_range is not None
    return (
        feature.aggregate in SELECTING_AGGREGATES and not needs_numbers and feature.ties != "mean"
    )


def _validate_bins(bins: Any, labels: Any) -> None:
    """Check that `bins` are thresholds and that `labels` names each category once."""
    if bins is None:
        if labels is not None:
            raise DTRError(
                "`labels` names the categories of `bins`. To rename values use `recode`."
            )
        return
    if not _is_increasing(bins) or not all(map(isfinite, bins)):
        raise DTRError(
            f"`bins` must list finite, increasing thresholds without the outer edges; got {bins!r}."
        )
    if labels is not None and not (
        isinstance(labels, list | tuple | np.ndarray)
        and len(labels) == len(set(labels)) == len(bins) + 1
        and not any(map(pd.isna, labels))
    ):
        raise DTRError(
            f"`labels` must list {len(bins) + 1} different labels, one more than `bins` has "
            f"thresholds; got {labels!r}."
        )
