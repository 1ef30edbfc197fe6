"""Basis functions that express clinical protocols: conditions on the history, and their products.

A condition is a cutoff on a weighted sum of terms, or its sigmoid. With one step term it is a
threshold; with several it is an AND, an OR or a points score; with linear or log terms it is a
ratio or a product. All functions read standardised columns.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from dtrstat.utils.typing import BoolArray, FloatArray

MIN_LOG_ARGUMENT = 1e-3
MAX_SQUARED_SCORE = 4.0


@dataclass(frozen=True)
class IndexTerm:
    """A function of one standardised column.

    Attributes:
        column: Index of the column.
        kind: The function.
        location: For "step", the threshold. For "log", the standardised value of a raw 0.
    """

    column: int
    kind: Literal["step", "linear", "log", "square"]
    location: float = 0.0

    def evaluate(self, x: FloatArray) -> FloatArray:
        """Return the term for each row of `x`, which has shape (n_samples, n_columns)."""
        values = x[:, self.column]
        match self.kind:
            case "step":
                return (values > self.location).astype(float)
            case "linear":
                return values
            case "log":  # Scaled to a slope of 1 at the column's mean.
                ratio = np.maximum(1 - values / self.location, MIN_LOG_ARGUMENT)
                return -self.location * np.log(ratio)
            case "square":
                return np.minimum(np.abs(values), MAX_SQUARED_SCORE) ** 2


@dataclass(frozen=True, eq=False)
class Condition:
    """A function of the index `coef[0] + coef[1:] @ terms`.

    Attributes:
        is_indicator: True for 1[index > 0], where the terms are steps and `coef[1:]` are whole
            points. False for the sigmoid of the index.
    """

    terms: tuple[IndexTerm, ...]
    coef: FloatArray
    is_indicator: bool = False

    @classmethod
    def from_step(cls, term: IndexTerm) -> Self:
        """Return the condition that equals the step `term`."""
        return cls((term,), np.array([-0.5, 1]), is_indicator=True)

    def negate_columns(self, is_negated: BoolArray) -> Self:
        """Return the same function of columns whose signs are reversed where `is_negated`."""
        terms, coef = list(self.terms), self.coef.copy()
        for position, term in enumerate(self.terms, start=1):
            if is_negated[term.column] and term.kind != "square":
                terms[position - 1] = replace(term, location=-term.location)
                coef[0] += coef[position] * (term.kind == "step")
                coef[position] *= -1
        return replace(self, terms=tuple(terms), coef=coef)

    def compute_index(self, x: FloatArray) -> FloatArray:
        """Return the weighted sum of the terms for each row of `x`."""
        index = np.full(len(x), self.coef[0])
        for term, coef in zip(self.terms, self.coef[1:], strict=True):
            index += coef * term.evaluate(x)
        return index

    def apply_link(self, index: FloatArray) -> FloatArray:
        """Map values of the `index` to [0, 1]."""
        if self.is_indicator:
            return (index > 0).astype(float)
        return 0.5 + 0.5 * np.tanh(0.5 * index)  # The logistic function; faster than expit.

    def evaluate(self, x: FloatArray) -> FloatArray:
        """Return a value in [0, 1] for each row of `x`."""
        return self.apply_link(self.compute_index(x))


type Product = tuple[int, ...]
"""Sorted literals: k stands for condition k, and ~k for one minus condition k."""


def multiply_literals(product: Sequence[int], condition_values: FloatArray) -> FloatArray:
    """Return the product of the literals, given `condition_values` of shape (n_conditions, n)."""
    values = np.ones(condition_values.shape[1])
    for literal in product:
        values *= condition_values[literal] if literal >= 0 else 1 - condition_values[~literal]
    return values


@dataclass(frozen=True, eq=False)
class ConditionBasis:
    """One basis function for each element of `products`, whose literals index `conditions`."""

    conditions: tuple[Condition, ...] = ()
    products: tuple[tuple[int, ...], ...] = ()

    def evaluate(self, x: FloatArray) -> FloatArray:
        """Return the basis at the rows of `x`, with shape (n_products, n_samples)."""
        values = np.array([condition.evaluate(x) for condition in self.conditions])
        rows = [multiply_literals(product, values) for product in self.products]
        return np.array(rows).reshape(len(rows), len(x))

    def append_to(self, x: FloatArray) -> FloatArray:
        """Return the columns of `x` and then the basis; `x` itself if the basis is empty."""
        return np.concatenate([x.T, self.evaluate(x)]).T if self.products else x

    def negate_columns(self, is_negated: BoolArray) -> Self:
        """Return the same functions of columns whose signs are reversed where `is_negated`."""
        return replace(
            self, conditions=tuple(c.negate_columns(is_negated) for c in self.conditions)
        )

    def count_own_terms(self) -> list[int]:
        """Return, for each product, the number of terms in conditions that no other one uses."""
        uses = Counter(max(k, ~k) for product in self.products for k in product)
        sizes = [len(c.terms) * (uses[k] == 1) for k, c in enumerate(self.conditions)]
        return [sum(sizes[max(k, ~k)] for k in product) for product in self.products]

    def select_products(self, products: Sequence[Product]) -> Self:
        """Return the basis of `products`, without the conditions that they do not use."""
        used = sorted({max(literal, ~literal) for product in products for literal in product})
        renumbered = {old: new for new, old in enumerate(used)}
        renumbered |= {~old: ~new for old, new in renumbered.items()}
        return type(self)(
            tuple(self.conditions[index] for index in used),
            tuple(tuple(renumbered[literal] for literal in product) for product in products),
        )


EMPTY_BASIS = ConditionBasis()
