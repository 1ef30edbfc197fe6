"""Wording that errors and reports share."""

from collections.abc import Sequence
from typing import SupportsInt


def format_count(number: SupportsInt, noun: str) -> str:
    """Return `number` and `noun`, pluralised: '1 patient', '1,200 patients'."""
    return f"{int(number):,} {noun}{'s' * (int(number) != 1)}"


def format_number(number: float) -> str:
    """Return the shortest text that reads back as `number`, without a trailing ".0"."""
    return repr(float(number)).removesuffix(".0")


def quote_list_item(text: str) -> str:
    """Return `text` for a comma-separated list: in double quotes if it has a comma itself."""
    return f'"{text}"' if "," in text else text


def format_weighted_sum(coefficients: Sequence[float], names: Sequence[str]) -> str:
    """Return the sum of `coefficients` times `names` as text; an empty name is the constant 1."""
    text = ""
    for coefficient, name in zip(coefficients, names, strict=True):
        factors = [format_number(abs(coefficient))] * (abs(coefficient) != 1 or not name)
        if coefficient:
            text += f" {'-' if coefficient < 0 else '+'} {'*'.join(filter(None, [*factors, name]))}"
    return "-" * text.startswith(" -") + text[3:] or "0"
