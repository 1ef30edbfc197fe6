"""Parsing of the durations that options give: windows, decision offsets and the time unit."""

import re
from datetime import timedelta
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.events.feature import is_number
from dtrstat.utils.errors import DTRError

_UNIT_NAMES = {
    "weeks": "w wk week weeks",
    "days": "d day days",
    "hours": "h hr hrs hour hours",
    "minutes": "m min mins minute minutes",
    "seconds": "s sec secs second seconds",
    "milliseconds": "ms",
}
_UNITS = {name: unit for unit, names in _UNIT_NAMES.items() for name in names.split()}
_COMPONENT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*")
_MICROSECOND = timedelta(microseconds=1)


def parse_duration(value: Any) -> float | None:
    """Return the microseconds in `value`, such as "1h30min", or None if it is not a duration.

    `pandas.Timedelta` is not used for text, because it reads "6" as nanoseconds.
    """
    if isinstance(value, timedelta | np.timedelta64):
        return None if pd.isna(value) else float(pd.Timedelta(value) // _MICROSECOND)
    if not isinstance(value, str) or not value or _COMPONENT.sub("", value):
        return None
    microseconds = 0.0
    for amount, name in _COMPONENT.findall(value):
        if name == "M" or name.lower() not in _UNITS:  # "M" may mean months or minutes.
            return None
        unit = timedelta(**{_UNITS[name.lower()]: 1})
        microseconds += round(float(amount) * (unit / _MICROSECOND))
    return microseconds


def parse_length(value: Any, is_numeric: bool, option: str) -> float:
    """Return the length of time `value` in the units of the timeline.

    Args:
        value: A number or a duration, at least 0.
        is_numeric: Whether the timeline has numeric offsets; if not, its unit is the microsecond.
        option: The option's name in error messages.
    """
    if is_number(value):
        length = float(value) if is_numeric or value == 0 else None
    else:
        length = None if is_numeric else parse_duration(value)
    if length is None:
        expected = (
            "a number in the same unit, because the times are numeric offsets"
            if is_numeric
            else "a duration such as '30min', '6h', '2d' or '1w', because the times are timestamps "
            "or durations"
        )
        raise DTRError(f"{option} must be {expected}; got {value!r}.")
    if length < 0 or not isfinite(length):
        raise DTRError(f"{option} must be finite and not negative; got {value!r}.")
    return length
