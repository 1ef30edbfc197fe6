"""The parser of formulas, from text to an outcome and a list of terms.

Terms are expanded here because formulaic reads `%in%` differently from R, and cannot stop an
expansion when it passes `MAX_TERMS`.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain

from dtrstat.formula.expression import Expression, make_column_expression, parse_expression
from dtrstat.formula.functions import TERM_FUNCTIONS
from dtrstat.formula.limits import MAX_DEPTH, MAX_ORDER, MAX_TERMS
from dtrstat.formula.tokens import END_TOKEN, Token, format_excerpt, tokenize_text
from dtrstat.utils.errors import DTRError

Term = tuple[Expression, ...]
"""The variables that are multiplied together; the intercept has none."""

_PRECEDENCES = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 5, "**": 5}
_DEPTH_CHANGES = {"(": 1, "{": 1, "[": 1, ")": -1, "}": -1, "]": -1}


@dataclass(frozen=True)
class Formula:
    """`outcome ~ terms`, with main effects before interactions."""

    outcome: Expression | None
    terms: tuple[Term, ...]
    intercept: bool


@lru_cache(maxsize=256)
def parse_formula(text: str, dot_columns: tuple[str, ...] | None = None) -> Formula:
    """Parse the formula `text`, without reading any data.

    `.` stands for those of `dot_columns` that the outcome does not read; None refuses it.
    """
    tokens = tokenize_text(text)
    depths = list(accumulate(_DEPTH_CHANGES.get(token.text, 0) for token in tokens))
    if depths and (depths[-1] or min(depths) < 0):
        raise DTRError(f"the brackets in {format_excerpt(text)} do not match. Close each one once.")
    if max(depths, default=0) > MAX_DEPTH:
        raise DTRError(f"brackets are nested more than {MAX_DEPTH} deep. Simplify the formula.")
    tildes = [i for i, token in enumerate(tokens) if token.text == "~" and depths[i] == 0]
    if len(tildes) != 1 or tildes[0] == len(tokens) - 1:
        raise DTRError(
            f"{format_excerpt(text)} is not a formula. Write it as "
            "'outcome ~ history + treatment', with one ~; the outcome may be left out."
        )
    outcome = (
        parse_expression(text[: tokens[tildes[0]].start], is_outcome=True) if tildes[0] else None
    )
    if outcome and outcome.node.op in TERM_FUNCTIONS:
        raise DTRError(f"the outcome {format_excerpt(outcome.text)} must be one number a patient.")
    dot_terms: list[Term] | None = None
    if dot_columns is not None:
        names = (c for c in dot_columns if not (outcome and c in outcome.column_names))
        dot_terms = [(make_column_expression(name),) for name in names]
    parser = _TermParser(text, deque([*tokens[tildes[0] + 1 :], END_TOKEN]), dot_terms, {})
    terms = parser.parse_sum([()], "")
    if (order := max(map(len, terms), default=0)) > MAX_ORDER:
        raise DTRError(f"a term crosses {order} variables; the limit is {MAX_ORDER}.")
    return Formula(outcome, deduplicate_terms(terms), () in terms)


def deduplicate_terms(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Return each of `terms` once, however its variables are ordered, with lower orders first."""
    unique_terms: dict[frozenset[Expression], Term] = {}
    for term in filter(None, terms):
        unique_terms.setdefault(frozenset(term), term)
    return tuple(sorted(unique_terms.values(), key=len))


def get_term_columns(terms: Iterable[Term]) -> tuple[str, ...]:
    """Return the names of the data columns that `terms` read."""
    return tuple(dict.fromkeys(c for term in terms for part in term for c in part.column_names))


def _add_terms(total: dict[frozenset[Expression], Term], terms: Iterable[Term]) -> None:
    for term in terms:
        total.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        if len(total) - (frozenset() in total) > MAX_TERMS:
            raise DTRError(
                f"the formula expands to more than {MAX_TERMS:,} terms. Cross fewer variables."
            )


def _combine_terms(left: list[Term], operator: str, right: list[Term]) -> list[Term]:
    """Return the terms of `left operator right` as R does, for `*`, `/`, `%in%` and `:`."""
    first = [tuple(dict.fromkeys(chain(*left)))] if operator == "/" else left
    second = [tuple(dict.fromkeys(chain(*right)))] if operator == "%in%" else right
    total: dict[frozenset[Expression], Term] = {}
    _add_terms(total, {"*": left + right, "/": left}.get(operator, []))
    _add_terms(total, (a + b for a in first for b in second))
    return list(total.values())


@dataclass(frozen=True)
class _TermParser:
    """Consumes `tokens`, the right-hand side of the formula `text`."""

    text: str
    tokens: deque[Token]
    dot_terms: list[Term] | None
    spellings: dict[Expression, Expression]
    """The first spelling of each variable."""

    def parse_sum(self, initial_terms: list[Term], closing_token: str) -> list[Term]:
        total = {frozenset(term): term for term in initial_terms}
        while True:
            is_removed = False
            while self.tokens[0].text in ("+", "-"):
                is_removed ^= self.tokens.popleft().text == "-"
            if self.tokens[0].text == "0":
                self.tokens.popleft()
                terms: list[Term] = [()]
                is_removed = not is_removed
            else:
                terms = self.parse_product(1)
            if is_removed:
                for term in terms:
                    total.pop(frozenset(term), None)
            else:
                _add_terms(total, terms)
            if self.tokens[0].text not in ("+", "-"):
                if (token := self.tokens.popleft()).text != closing_token:
                    raise self.make_error(token)
                return list(total.values())

    def parse_product(self, min_precedence: int) -> list[Term]:
        terms = self.parse_operand()
        while (precedence := _PRECEDENCES.get(self.tokens[0].text, 0)) > min_precedence:
            operator = self.tokens.popleft().text
            if operator in ("^", "**"):
                terms = self.parse_power(terms)
            else:
                terms = _combine_terms(terms, operator, self.parse_product(precedence))
        return terms

    def parse_power(self, base: list[Term]) -> list[Term]:
        if (exponent := self.tokens.popleft()).text not in list("123456789"):
            raise self.make_error(exponent)
        if len(base) == 1:
            raise DTRError(
                f"in {format_excerpt(self.text)}, a power outside a function crosses terms, and "
                "does nothing to one variable. For a square, write I(x^2)."
            )
        terms = base
        for _ in range(int(exponent.text) - 1):
            terms = _combine_terms(terms, ":", base)
        return terms

    def parse_operand(self) -> list[Term]:
        token = last = self.tokens.popleft()
        if token.text == "." and self.dot_terms is not None:
            return self.dot_terms
        if token.text in ("(", "1"):
            return self.parse_sum([], ")") if token.text == "(" else [()]
        if token.text == "{" or (token.kind == "name" and self.tokens[0].text == "("):
            depth = int(token.text == "{")
            while depth or last is token:
                last = self.tokens.popleft()
                depth += _DEPTH_CHANGES.get(last.text, 0)
            variable = parse_expression(self.text[token.start : last.start + 1])
        elif token.kind in ("name", "quoted"):
            variable = make_column_expression(token.unquoted_text)
        else:
            raise self.make_error(token)
        return [(self.spellings.setdefault(variable, variable),)]

    def make_error(self, token: Token) -> DTRError:
        if token.text == ".":
            return DTRError(
                "'.' cannot tell which columns were known at the time of the decision, except in "
                "the last stage's formula. List them, for example with ' + '.join(columns)."
            )
        cause = (
            f"{format_excerpt(token.text)} has no meaning there" if token.text else "it is cut off"
        )
        return DTRError(
            f"cannot read the terms of {format_excerpt(self.text)}: {cause}. Put one operator (+, "
            "*, :) between each two terms, wrap arithmetic in I(), and put a column name with "
            "spaces or unusual characters in backticks."
        )
