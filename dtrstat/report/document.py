"""The document model that every report is laid out in, once, for all renderers.

Every string is plain text: escaping and wrapping are left to the renderers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Heading:
    """The start of a section, with its `text` and an optional `subtitle`."""

    text: str
    subtitle: str = ""


@dataclass(frozen=True)
class Fields:
    """Key-value lines."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Column:
    """Formatted cells under a header, any of which may be empty.

    An interval's cells read "[a, b]", and an estimate's "x [a, b]" or just "x".
    """

    header: str
    cells: Sequence[str]
    kind: Literal["text", "number", "interval", "estimate"] = "text"

    def split_subcolumns(self) -> list[Column]:
        """Return the columns under the header: two for an estimate and its interval, else one."""
        if self.kind != "estimate":
            return [self]
        pairs = [cell.partition(" ") for cell in self.cells]
        return [
            Column("", [number for number, _, _ in pairs], "number"),
            Column("", [interval for _, _, interval in pairs], "interval"),
        ]


@dataclass(frozen=True)
class Table:
    """Columns of equal length; the first `keys` are repeated if the table has to be split."""

    columns: Sequence[Column]
    keys: int = 1


@dataclass(frozen=True)
class Lines:
    """Preformatted lines, each with its depth of indentation."""

    lines: Sequence[tuple[int, str]]


@dataclass(frozen=True)
class Paragraph:
    """Running text."""

    text: str


@dataclass(frozen=True)
class Lead:
    """The opening sentence, set apart from what follows."""

    text: str


@dataclass(frozen=True)
class Notes:
    """Remarks that the reader must not miss, each marked with "!"."""

    items: Sequence[str]


Block = Heading | Fields | Table | Lines | Paragraph | Lead | Notes


@dataclass(frozen=True)
class Document:
    """A title, a body and footer lines."""

    title: str
    blocks: Sequence[Block]
    footer: Sequence[str] = ()
