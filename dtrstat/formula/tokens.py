"""The tokenizer of formulas and conditions."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from dtrstat.formula.limits import MAX_LENGTH
from dtrstat.utils.errors import DTRError

BOOLEAN_LITERALS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
KEYWORDS = ("and", "or", "not", "in")

_BOOLEAN_CONTEXTS = {"==", "!=", ",", "%in%", "&", "|", "&&", "||"}
_NAME = r"\.?[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<name>{_NAME})
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w))
    |(?P<quoted>`[^`]+`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%in%|%/%|%%|//|\*\*|&&|\|\||[=!<>]=|[-+*/^%:~&|!<>=,.(){{}}\[\]])""",
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    """A token's kind (a group name of `_TOKEN`), its text and its offset in the source."""

    kind: str
    text: str
    start: int

    @property
    def unquoted_text(self) -> str:
        """The name or string without its quotes."""
        if self.kind == "string":
            return re.sub(r"\\(.)", r"\1", self.text[1:-1], flags=re.DOTALL)
        return self.text[1:-1] if self.kind == "quoted" else self.text


END_TOKEN = Token("end", "", -1)


def tokenize_text(text: str) -> list[Token]:
    """Split `text` into tokens, refusing any character that has no meaning."""
    if len(text) > MAX_LENGTH:
        raise DTRError(f"the text has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    tokens, offset = [], 0
    while offset < len(text):
        match = _TOKEN.match(text, offset)
        if match is None:
            raise DTRError(
                f"cannot read {format_excerpt(text)} from {format_excerpt(text[offset:], 20)} on. "
                "Close every quote, and put a column name with unusual characters in backticks: "
                "`30-day`."
            )
        if match.lastgroup != "space":
            tokens.append(Token(str(match.lastgroup), match.group(), offset))
        offset = match.end()
    return tokens


def replace_tokens(text: str, get_replacement: Callable[[str, str, str], str]) -> str:
    """Return `text` with each token replaced by `get_replacement(previous, token, following)`."""
    tokens = tokenize_text(text)
    texts = ["", *(token.text for token in tokens), ""]
    pieces, offset = [], 0
    for index, token in enumerate(tokens):
        pieces += [text[offset : token.start], get_replacement(*texts[index : index + 3])]
        offset = token.start + len(token.text)
    return "".join(pieces) + text[offset:]


def quote_column(name: str) -> str:
    """Return the column `name` as it is written in a formula."""
    if re.fullmatch(_NAME, name) and name not in BOOLEAN_LITERALS and name not in KEYWORDS:
        return name
    if name and "`" not in name:
        return f"`{name}`"
    return 'Q("' + re.sub(r'(["\\])', r"\\\1", name) + '")'


def format_excerpt(text: str, max_length: int = 70) -> str:
    """Return at most `max_length` characters of `text`, quoted for a message."""
    return repr(text if len(text) <= max_length else text[: max_length - 3] + "...")


def expand_booleans(text: str, column_names: Collection[str]) -> str:
    """Return `text` with the operands `T` and `F` spelled out, unless they are `column_names`."""

    def get_replacement(previous: str, token: str, following: str) -> str:
        if token in column_names or not {previous, following} & _BOOLEAN_CONTEXTS:
            return token
        return {"T": "TRUE", "F": "FALSE"}.get(token, token)

    return replace_tokens(text, get_replacement) if re.search(r"\b[TF]\b", text) else text
