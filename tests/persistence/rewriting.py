"""Imitate a program that parses JSON and writes it again, as JavaScript does."""

import json
from decimal import Decimal


def rewrite_numbers(content):
    """Return `content` with reversed keys, and every number read as a double and respelled."""

    def parse_number(text):
        number = float(text)
        return int(Decimal(repr(number))) if number.is_integer() and abs(number) < 1e21 else number

    return json.loads(
        json.dumps(content, allow_nan=False),
        parse_int=parse_number,
        parse_float=parse_number,
        object_pairs_hook=lambda pairs: dict(reversed(pairs)),
    )
