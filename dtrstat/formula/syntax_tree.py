"""The syntax tree of an expression."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Node(NamedTuple):
    """A column, a constant, a list of constants, or an operation on other nodes.

    Attributes:
        op: "column", "constant", "list", an operator or a function name.
        args: The operands.
        value: A column's name, a constant, a list's items, or a call's (setting, value) pairs.
    """

    op: str
    args: tuple[Node, ...] = ()
    value: Any = None

    def iter_nodes(self) -> Iterator[Node]:
        """Yield this node and its descendants, in preorder."""
        yield self
        for child in self.args:
            yield from child.iter_nodes()

    @property
    def column_names(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return tuple(dict.fromkeys(node.value for node in self.iter_nodes() if node.op == "column"))
