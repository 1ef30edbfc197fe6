"""The columns that `.` stands for in the last stage's formula."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pandas as pd

from dtrstat.formula.condition import parse_condition
from dtrstat.formula.labels import format_values
from dtrstat.formula.parsing import parse_formula
from dtrstat.formula.tokens import tokenize_text
from dtrstat.utils.errors import DTRError

_NUMBERED_NAME = re.compile(r"(.*?)[_.]?(\d+)")


def find_dot_columns(
    text: str, stage: int, column_names: Collection[str], options: Mapping[str, Any]
) -> tuple[str, ...] | None:
    """Return the columns for `.` in the formula `text`, or None if it has no `.`.

    Only the last stage may use `.`, since the table does not say when a column was measured.

    Args:
        text: The last stage's formula.
        stage: The number of that stage.
        column_names: The table's columns.
        options: `treatments`, `propensity`, `dropout`, `cluster` and `weights`, as the user gave
            them. The columns that the last four name are omitted.

    Raises:
        DTRError: If a column is numbered as a later stage's, such as `A3` or `Y3` beside `A2`.
    """
    if "." not in text or not any(token.text == "." for token in tokenize_text(text)):
        return None
    reserved = {*_iter_strings([options[name] for name in ("propensity", "cluster", "weights")])}
    for condition in _iter_strings(options["dropout"]):
        reserved.update(parse_condition(condition, column_names).column_names)
    names = tuple(name for name in column_names if name not in reserved)
    outcome = parse_formula(text, names).outcome
    treatments = [*_iter_strings(options["treatments"])] or [f"A{stage}"]
    last_numbers: dict[str, int] = {}
    for stem, number in map(
        _split_number, (*treatments, *(outcome.column_names if outcome else ()))
    ):
        last_numbers[stem] = max(number or stage, last_numbers.get(stem, 0))
    numbered = zip(names, map(_split_number, names), strict=True)
    if later := [name for name, (stem, n) in numbered if n > last_numbers.get(stem, n)]:
        raise DTRError(
            f"'.' would include {format_values(later)}, named like a later stage's treatment or "
            "outcome. Drop every later stage's columns from the data, or list the covariates."
        )
    return names


def _iter_strings(option: Any) -> Iterator[str]:
    """Yield the strings in `option`, which may be given by stage."""
    if isinstance(option, str):
        yield option
    elif pd.api.types.is_list_like(option):
        for item in option.values() if isinstance(option, Mapping) else option:
            yield from _iter_strings(item)


def _split_number(name: str) -> tuple[str, int]:
    """Return the stem and the final number of `name`; 0 if it has no number."""
    match = _NUMBERED_NAME.fullmatch(name)
    return (match[1].casefold(), int(match[2])) if match else (name.casefold(), 0)
