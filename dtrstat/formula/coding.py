"""Treatment coding: the columns of each term, omitting what lower-order terms already span."""

from collections.abc import Sequence
from itertools import combinations, product
from math import prod

from dtrstat.formula.limits import MAX_COEFFICIENTS
from dtrstat.formula.variable import Variable
from dtrstat.utils.errors import DTRError

ColumnSpec = tuple[tuple[int, int], ...]
"""A design column: the product of these (variable index, part index) pairs."""


def code_terms(terms: Sequence[tuple[int, ...]], variables: Sequence[Variable]) -> list[ColumnSpec]:
    """Return the columns of `terms` (indices in `variables`) beside an intercept, as R does."""
    spanned: set[frozenset[int]] = {frozenset()}
    blocks: list[tuple[list[int], list[range]]] = []
    for term in terms:
        for block in _find_new_blocks(term, variables, spanned):
            members = [v for v in term if v in block]
            parts = [range(block[v], len(variables[v].part_names)) for v in members]
            blocks.append((members, parts))
    if (count := sum(prod(map(len, parts)) for _, parts in blocks)) > MAX_COEFFICIENTS:
        raise DTRError(
            f"the terms make {count:,} columns; the limit is {MAX_COEFFICIENTS:,}. Multiply fewer "
            "factors and splines, lower their degrees, or merge their levels."
        )
    return [
        tuple(zip(members, indices, strict=True))
        for members, parts in blocks
        for indices in product(*parts)
    ]


def _find_new_blocks(
    term: tuple[int, ...], variables: Sequence[Variable], spanned: set[frozenset[int]]
) -> list[dict[int, int]]:
    """Add the subspaces of `term` to `spanned`; return the new ones as {variable: first part}."""
    factors = [v for v in term if variables[v].kind == "factor"]
    numeric = {v: 0 for v in term if v not in factors}
    blocks: list[dict[int, int]] = []
    for size in range(len(factors) + 1):
        for subset in combinations(factors, size):
            block = numeric | dict.fromkeys(subset, 1)
            if frozenset(block) not in spanned:
                spanned.add(frozenset(block))
                blocks.append(block)
    while _merge_one_block(blocks):
        pass
    return blocks


def _merge_one_block(blocks: list[dict[int, int]]) -> bool:
    """Merge one of `blocks` into another that adds a factor, by giving that factor all levels."""
    for smaller, larger in combinations(blocks, 2):
        if len(larger) == len(smaller) + 1 and smaller.items() <= larger.items():
            (factor,) = larger.keys() - smaller.keys()
            larger[factor] = 0
            blocks.remove(smaller)
            return True
    return False
