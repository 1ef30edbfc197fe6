"""The conversion of expressions saved in format 1 to text with the same meaning today.

Format 1 gave `%in%` and `%%` the precedence of Python's `in` and `%`, and let a brace pair with a
parenthesis. Its other differences (label matching, and membership of a missing value) depend on the
data; see `ColumnSource.is_format1`.
"""

from contextlib import suppress

from dtrstat.formula.expression import parse_expression
from dtrstat.formula.tokens import replace_tokens
from dtrstat.utils.errors import DTRError

_PYTHON_OPERATORS = {"%in%": " in ", "%%": "%", "{": "(", "}": ")"}


def convert_expression(text: str) -> str:
    """Return `text`, with Python's operators in place of R's if its meaning has changed."""
    converted = replace_tokens(text, lambda _, token, __: _PYTHON_OPERATORS.get(token, token))
    with suppress(DTRError):
        if converted == text or parse_expression(converted) == parse_expression(text):
            return text
    return converted
