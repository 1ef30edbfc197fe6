"""Parsing of time columns to Float64: offsets as they are, anything else in microseconds."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

import polars as pl

from dtrstat.events.values import clean_text, format_examples, parse_numbers
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count

_CLOCK_FORMATS = [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""]
_OFFSET_FORMATS = [" %H:%M:%S%.f%#z", " %H:%M%#z"]
_OFFSET_PATTERN = r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_ISO_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.\d+)?")
_ISO_LENGTH = len("2024-01-31 00:00:00")


class TimeKind(StrEnum):
    """What a time column holds. Only columns of one kind can be compared."""

    NUMBER = "numeric offsets"
    DURATION = "durations"
    NAIVE = "timestamps without a time zone"
    AWARE = "timestamps with a time zone"


@dataclass(frozen=True)
class TimeOptions:
    """The `time_format`, `time_zone` and `ambiguous_times` options of `build_stages`."""

    time_format: str | None
    time_zone: str | None
    ambiguous_times: Literal["raise", "earliest", "latest"]


@dataclass(frozen=True)
class ParsedTimes:
    """A time column.

    Attributes:
        values: Float64 times, null where missing.
        kind: What the column held, or None if it was empty.
        is_date: Whether it held dates without a time of day.
    """

    values: pl.Series
    kind: TimeKind | None
    is_date: bool = False


def parse_times(column: pl.Series, options: TimeOptions, description: str) -> ParsedTimes:
    """Parse the time column `column`, which error messages call `description`."""
    if column.dtype == pl.String:
        column = _parse_text(column, options.time_format, description)
    if column.dtype.is_numeric() or not column.count():
        values = parse_numbers(column)[0]
        return ParsedTimes(values, TimeKind.NUMBER if values.count() else None)
    if column.dtype == pl.Duration:
        return ParsedTimes(column.dt.total_microseconds().cast(pl.Float64), TimeKind.DURATION)
    if column.dtype not in (pl.Date, pl.Datetime):
        raise DTRError(
            f"{description} has type {column.dtype}. It must hold timestamps or numbers."
        )
    is_date = column.dtype == pl.Date
    timestamps = column.cast(pl.Datetime("us")) if is_date else column
    is_aware = getattr(timestamps.dtype, "time_zone", None) is not None
    if options.time_zone and not is_aware:
        timestamps, is_aware = _localize_timestamps(timestamps, options, description), True
    kind = TimeKind.AWARE if is_aware else TimeKind.NAIVE
    return ParsedTimes(timestamps.dt.epoch("us").cast(pl.Float64), kind, is_date)


def validate_kind(times: ParsedTimes, expected: TimeKind, description: str) -> None:
    """Raise a `DTRError` unless `times`, called `description`, is of the kind `expected`."""
    if times.kind in (None, expected):
        return
    remedy = "Use timestamps in every table, or offsets in one unit in every table."
    if {times.kind, expected} == {TimeKind.NAIVE, TimeKind.AWARE}:
        remedy = "Pass `time_zone`, such as 'America/New_York', for the timestamps that lack one."
    raise DTRError(f"{description} holds {times.kind}, but `start` gives {expected}. {remedy}")


def _localize_timestamps(
    timestamps: pl.Series, options: TimeOptions, description: str
) -> pl.Series:
    """Return the wall-clock `timestamps` as instants in `options.time_zone`."""
    zone, choice = options.time_zone, options.ambiguous_times
    localized = timestamps.dt.replace_time_zone(
        zone, ambiguous="null" if choice == "raise" else choice, non_existent="null"
    )
    invalid = timestamps.filter(localized.is_null()).drop_nulls()
    if invalid.is_empty():
        return localized
    existing = invalid.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    if existing.has_nulls():
        raise DTRError(
            f"{description} has {format_count(existing.null_count(), 'time')} in the hour that "
            f"daylight saving skips in {zone}. Check `time_zone`, or correct those times."
        )
    raise DTRError(
        f"{description} has {format_count(len(invalid), 'ambiguous time')} in the hour that "
        f"repeats when daylight saving ends in {zone}. Pass ambiguous_times='earliest' "
        "or 'latest'."
    )


def _parse_text(text: pl.Series, time_format: str | None, description: str) -> pl.Series:
    """Return the strings `text` as numbers, dates or timestamps; all of them must parse."""
    if time_format is not None:
        cleaned = clean_text(text)
        parsed = _apply_time_format(cleaned, time_format)
        if parsed.count() == cleaned.count():
            return parsed
        # A table in ISO 8601 or with offsets needs no format, and may accompany one that does.
        if parsed.count() or not cleaned.str.contains(r"^\d{4}-|^-?[\d.]+$").all():
            raise DTRError(
                f"{description} has entries that do not match time_format={time_format!r}: "
                f"{format_examples(cleaned.filter(parsed.is_null()))}."
            )
    # The most frequent form is tried first, without the string operations that the others need.
    if match := _ISO_PATTERN.fullmatch(str(text.first(ignore_nulls=True))):
        parsed = _parse_formats(text, [f"%Y-%m-%d{match[1]}%H:%M:%S{'%.f' if match[2] else ''}"])
        if parsed.count() == text.count() and (text.str.len_bytes() >= _ISO_LENGTH).all():
            return parsed
    numbers, labels = parse_numbers(text)
    if numbers.count() and labels.count():
        minority = (
            text.filter(numbers.is_not_null()) if numbers.count() < labels.count() else labels
        )
        raise DTRError(
            f"{description} mixes numbers with other text: {format_examples(minority)}. Write "
            "every time in the same form, and numbers without separators or units."
        )
    return _parse_timestamps(labels, description) if labels.count() else numbers


def _apply_time_format(text: pl.Series, time_format: str) -> pl.Series:
    """Return `text` parsed with the user's `time_format`, null where it does not match."""
    has_clock = any(f"%{code}" in time_format.replace("%-", "%") for code in "HIklTRXrcs+")
    try:
        if has_clock:
            return text.str.to_datetime(time_format, time_unit="us", strict=False)
        return text.str.to_date(time_format, strict=False)
    except pl.exceptions.PolarsError as error:
        raise DTRError(f"time_format={time_format!r} is not a valid format: {error}") from error


def _parse_formats(text: pl.Series, formats: list[str]) -> pl.Series:
    """Return `text` as timestamps, each entry parsed with the first of `formats` that fits."""
    parsed = text.str.to_datetime(formats[0], time_unit="us", strict=False, cache=False)
    if parsed.count() == text.count() or len(formats) == 1:
        return parsed
    return parsed.fill_null(_parse_formats(text.set(parsed.is_not_null(), None), formats[1:]))


def _parse_timestamps(text: pl.Series, description: str) -> pl.Series:
    """Return `text` as timestamps, with the only order of day, month and year that fits."""
    has_offset = text.str.contains(_OFFSET_PATTERN)
    if has_offset.any() and not has_offset.all():
        raise DTRError(
            f"{description} mixes timestamps with and without a time zone. Give all of them one."
        )
    normalized = text.str.replace(r"^(\d+)[./-](\d+)[./-](\d+)(?:T|,? +|$)", "$1-$2-$3 ")
    normalized = normalized.str.replace(r" ?(Z|UTC)$", "+00:00").str.strip_chars_end()
    # Without this check the year 24 would be accepted for 2024.
    normalized = normalized.set(~normalized.str.contains(r"^\d{4}-|^\d+-\d+-\d{4}"), None)
    is_year_first = normalized.str.contains(r"^\d{4}-").any()
    clocks = _OFFSET_FORMATS if has_offset.any() else _CLOCK_FORMATS
    candidates = [
        _parse_formats(normalized, [date_format + clock for clock in clocks])
        for date_format in (["%Y-%m-%d"] if is_year_first else ["%d-%m-%Y", "%m-%d-%Y"])
    ]
    complete = [parsed for parsed in candidates if parsed.count() == text.count()]
    if not complete:
        invalid = text.filter(max(candidates, key=pl.Series.count).is_null())
        raise DTRError(
            f"{description} has entries that are not numbers or timestamps in one format: "
            f"{format_examples(invalid)}. Correct them, or pass `time_format`, such as "
            "'%d/%m/%y %H:%M'."
        )
    if not complete[0].equals(complete[-1]):
        raise DTRError(
            f"{description} has an ambiguous day and month order, as in "
            f"{format_examples(text.filter(complete[0] != complete[1]).head(1))}. Pass "
            "`time_format`, such as '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'."
        )
    return complete[0] if text.str.contains(":", literal=True).any() else complete[0].dt.date()
