"""A precedence-climbing parser of expressions in R or Python notation; it evaluates nothing."""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from dtrstat.formula.functions import (
    METHODS,
    SURVIVAL_FUNCTION,
    TERM_FUNCTIONS,
    make_call,
    make_list,
    make_operation,
)
from dtrstat.formula.limits import MAX_DEPTH, MAX_RANGE_LENGTH
from dtrstat.formula.syntax_tree import Node
from dtrstat.formula.tokens import (
    BOOLEAN_LITERALS,
    END_TOKEN,
    KEYWORDS,
    Token,
    format_excerpt,
    quote_column,
    tokenize_text,
)
from dtrstat.utils.errors import DTRError

_NOT, _COMPARISON, _SIGN = 3, 4, 9
_BINARY_OPERATORS = {
    **dict.fromkeys(("|", "||", "or"), (1, "or")),
    **dict.fromkeys(("&", "&&", "and"), (2, "and")),
    **{symbol: (_COMPARISON, symbol) for symbol in ("==", "!=", "<", "<=", ">", ">=")},
    **dict.fromkeys(("in", "not", "!", "~"), (_COMPARISON, "isin")),
    **{symbol: (5, symbol) for symbol in ("+", "-")},
    **{symbol: (6, symbol) for symbol in ("*", "/", "%", "//")},
    **{"%in%": (7, "isin"), "%%": (7, "%"), "%/%": (7, "//"), ":": (8, ":")},
    **dict.fromkeys(("^", "**"), (10, "^")),
}
"""Each symbol's precedence and operation: R's, and Python's for the symbols that R lacks."""
_CLOSING_BRACKETS = {"(": ")", "{": "}", "[": "]"}


@dataclass(frozen=True)
class Expression:
    """A syntax tree with its source text; two spellings of one tree are equal."""

    node: Node
    text: str = field(compare=False)

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.node.column_names

    @cached_property
    def display_name(self) -> str:
        """Its name in output; backticks distinguish a column from a generated name."""
        if self.node.op != "column":
            return self.text
        name = self.node.value
        return f"`{name}`" if name == "Intercept" or set(name) & set(":[]()`") else name


@lru_cache(maxsize=1024)
def make_column_expression(name: str) -> Expression:
    """Return the expression that is the column `name`."""
    return Expression(Node("column", value=name), quote_column(name))


def parse_expression(text: str, *, is_outcome: bool = False) -> Expression:
    """Parse `text`, which must read a column; it may be a `Surv()` call only if `is_outcome`."""
    parser = _Parser(deque([*tokenize_text(text), END_TOKEN]))
    try:
        node = parser.parse_binary(0)
        parser.expect_token("")
        _check_tree(node, text, 0)
    except SyntaxError, RecursionError:
        raise DTRError(
            f"cannot read {format_excerpt(text)}. Check the brackets and commas, test equality "
            "with ==, quote text labels, and put a column name with spaces in backticks."
        ) from None
    if any(n.op == SURVIVAL_FUNCTION and not (is_outcome and n is node) for n in node.iter_nodes()):
        raise DTRError(f"in {format_excerpt(text)}, Surv() must stand alone to the left of ~.")
    if not node.column_names:
        raise DTRError(f"{format_excerpt(text)} uses no column of the data. Name at least one.")
    if node.op == "column":
        return make_column_expression(node.value)
    return Expression(node, text.strip())


def _check_tree(node: Node, text: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise DTRError(
            f"an expression chains more than {MAX_DEPTH} operations. Compute it as a column."
        )
    if depth and node.op in TERM_FUNCTIONS:
        raise DTRError(
            f"in {format_excerpt(text)}, {node.op}() is inside another expression. "
            "It makes several columns, so write it as a term of its own."
        )
    if node.op == "contrast":
        raise SyntaxError
    for child in node.args:
        _check_tree(child, text, depth + 1)


def _make_range(start: Node, stop: Node) -> Node:
    """Return the list that R's `start:stop` gives."""
    if {type(start.value), type(stop.value)} != {float} or abs(
        stop.value - start.value
    ) > MAX_RANGE_LENGTH:
        raise DTRError(f"a range takes two numbers at most {MAX_RANGE_LENGTH:,} apart, as in 1:3.")
    step, count = math.copysign(1, stop.value - start.value), int(abs(stop.value - start.value)) + 1
    return Node("list", value=tuple(start.value + step * index for index in range(count)))


@dataclass(frozen=True)
class _Parser:
    """Consumes `tokens`, which end with `END_TOKEN`; raises SyntaxError on any other grammar."""

    tokens: deque[Token]

    def accept_token(self, *texts: str) -> bool:
        """Consume the next token if it is one of `texts`."""
        return self.tokens[0].text in texts and bool(self.tokens.popleft())

    def expect_token(self, text: str) -> None:
        if not self.accept_token(text):
            raise SyntaxError

    def parse_binary(self, min_precedence: int) -> Node:
        """Parse operands joined by operators whose precedence is above `min_precedence`."""
        node, compared = self.parse_unary(), None
        while True:
            precedence, op = _BINARY_OPERATORS.get(self.tokens[0].text, (0, ""))
            if precedence <= min_precedence:
                return node
            is_negated = self.tokens.popleft().text in ("not", "!", "~")
            if is_negated and not self.accept_token("in", "%in%"):
                raise SyntaxError
            right = self.parse_binary(precedence - (op == "^"))
            if op == ":":
                node = _make_range(node, right)
            elif precedence == _COMPARISON:
                # As in Python, 1 < x < 3 means 1 < x and x < 3.
                test = make_operation(op, compared or node, right)
                test = Node("not", (test,)) if is_negated else test
                node, compared = Node("and", (node, test)) if compared else test, right
            else:
                operands = node.args if op == node.op and op in ("and", "or") else (node,)
                node = make_operation(op, *operands, right)

    def parse_unary(self) -> Node:
        if self.accept_token("!", "~", "not"):
            return make_operation("not", self.parse_binary(_NOT))
        if self.accept_token("+"):
            return self.parse_binary(_SIGN)
        if self.accept_token("-"):
            node = self.parse_binary(_SIGN)
            if node.op == "constant" and isinstance(node.value, float):
                return Node("constant", value=-node.value)
            return make_operation("negate", node)
        node = self.parse_primary()
        while self.tokens[0].text.startswith("."):
            method = self.tokens.popleft().text[1:]
            if method not in METHODS:
                raise SyntaxError
            node = self.parse_call(method, node)
        return node

    def parse_primary(self) -> Node:
        token = self.tokens.popleft()
        if token.text in _CLOSING_BRACKETS:
            items, keywords = self.parse_arguments(_CLOSING_BRACKETS[token.text])
            if keywords:
                raise SyntaxError
            return items[0] if len(items) == 1 and token.text != "[" else make_list(items)
        if token.kind == "number":
            if not math.isfinite(float(token.text)):
                raise DTRError(f"the number {format_excerpt(token.text)} is too large.")
            return Node("constant", value=float(token.text))
        if token.kind == "string" or token.text in BOOLEAN_LITERALS:
            return Node("constant", value=BOOLEAN_LITERALS.get(token.text, token.unquoted_text))
        if token.kind not in ("name", "quoted") or token.text in KEYWORDS:
            raise SyntaxError
        if token.kind == "quoted" or self.tokens[0].text != "(":
            return Node("column", value=token.unquoted_text)
        owner, _, method = token.text.rpartition(".")
        if method in METHODS and owner not in ("", "pd", "np"):
            return self.parse_call(method, Node("column", value=owner))
        return self.parse_call(token.text)

    def parse_call(self, name: str, *owner: Node) -> Node:
        self.expect_token("(")
        args, keywords = self.parse_arguments(")")
        return make_call(name, (*owner, *args), keywords)

    def parse_arguments(self, closing_bracket: str) -> tuple[tuple[Node, ...], dict[str, Node]]:
        args, keywords = [], {}
        while not self.accept_token(closing_bracket):
            if self.tokens[0].kind == "name" and self.tokens[1].text == "=":
                keyword, _ = self.tokens.popleft().text, self.tokens.popleft()
                keywords[keyword] = self.parse_binary(0)
            else:
                args.append(self.parse_binary(0))
            if self.tokens[0].text != closing_bracket:
                self.expect_token(",")
        return tuple(args), keywords
