"""Rules that are sums of linear terms, curves in one variable, and surfaces in two."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise, product

import numpy as np

from dtrstat.objectives.pooled import WeightedRegressionProblem
from dtrstat.policy.rule import Rule
from dtrstat.rules.checks import check_indices, check_shape
from dtrstat.rules.penalized_basis import GroupedBasis, PenalizedBasisLearner, build_centered_basis
from dtrstat.rules.quantile_transform import QuantileTransform
from dtrstat.rules.selection import FeatureSelection
from dtrstat.utils.linalg import add_intercept, compute_gram, invert_cholesky, make_row_chunks
from dtrstat.utils.typing import FloatArray, IntArray

_MAX_CURVED_COLUMNS, _MAX_PAIRED_COLUMNS = 10, 4
_MAX_FEATURES = 140
_MAX_SCREENING_ROWS = 5000
_MIN_STATISTIC = 2.0
_CONSTANT, _LINEAR = 0, 1


class AdditiveBasisLearner(PenalizedBasisLearner):
    """A class whose basis functions come in levels, from coarse to fine.

    Functions are numbered: 0 is the constant, 1 the identity, and the levels follow in order.
    """

    @property
    @abstractmethod
    def level_sizes(self) -> list[int]:
        """The number of functions in each level."""

    @property
    @abstractmethod
    def surface_level(self) -> int:
        """The level, from 0, whose products make surfaces."""

    @abstractmethod
    def evaluate_curves(self, z: FloatArray) -> FloatArray:
        """Evaluate all levels at a transformed column `z`, with shape (functions, patients)."""

    @abstractmethod
    def build_rule(
        self, columns: IntArray, transform: QuantileTransform, factors: IntArray, coef: FloatArray
    ) -> Rule:
        """Return the fitted rule with these `columns`, `transform`, `factors` and `coef`."""

    def evaluate_products(self, z: FloatArray, factors: IntArray) -> FloatArray:
        """Evaluate at `z` each product in `factors`: rows (column, function, column, function)."""
        columns, indices = np.unique(factors[:, ::2], return_inverse=True)
        table = np.empty((len(columns), 2 + sum(self.level_sizes), len(z)))
        table[:, _CONSTANT], table[:, _LINEAR] = 1, z.T[columns]
        for index in np.unique(indices[factors[:, 1::2] > _LINEAR]):
            table[index, _LINEAR + 1 :] = self.evaluate_curves(z[:, columns[index]])
        products = table[indices[:, 0], factors[:, 1]]
        paired = np.flatnonzero(factors[:, 3] != _CONSTANT)
        products[paired] *= table[indices[paired, 1], factors[paired, 3]]
        return products

    def build_basis(self, selection: FeatureSelection) -> GroupedBasis:
        z, factor_blocks = selection.z, self._screen_blocks(selection)
        factors = np.concatenate([np.empty((0, 4), np.intp), *factor_blocks])
        products = [self.evaluate_products(z[rows], factors) for rows in make_row_chunks(len(z))]
        terms = selection.groups[factors[:, ::2]]
        groups = np.append(selection.groups, np.where(terms[:, 0] == terms[:, 1], terms[:, 0], -1))
        linear_blocks = np.unique(selection.groups, return_inverse=True)[1]
        curve_blocks = _label_blocks(factor_blocks)
        width, columns, transform = 1 + z.shape[1], selection.design_columns, selection.transform

        def build_rule(coef: FloatArray) -> Rule:
            active = np.append(np.ones(width, bool), coef[:, width:].any(axis=0))
            return self.build_rule(columns, transform, factors[active[width:]], coef[:, active])

        blocks = np.append(linear_blocks, linear_blocks.max(initial=-1) + 1 + curve_blocks)
        return build_centered_basis(
            selection, [z.T, np.hstack(products)], groups, blocks, build_rule
        )

    def _generate_blocks(self, selection: FeatureSelection) -> Iterator[tuple[bool, IntArray]]:
        """Yield whether each block of factors is required, and the block."""
        levels = [range(*ends) for ends in pairwise(np.cumsum([_LINEAR + 1, *self.level_sizes]))]
        is_continuous, groups = ~selection.is_binary, selection.groups
        for j in np.flatnonzero(is_continuous)[:_MAX_CURVED_COLUMNS].tolist():
            for level in levels:
                yield level is levels[0], np.array([(j, k, j, _CONSTANT) for k in level])
        screened_pairs = {(i, j) for i, j in selection.pairs.tolist()}
        leading = combinations(range(min(len(is_continuous), _MAX_PAIRED_COLUMNS)), 2)
        factor_sets = [linear := range(_LINEAR, _LINEAR + 1), levels[self.surface_level]]
        pairs = screened_pairs | {(i, j) for i, j in leading if groups[i] != groups[j]}
        for i, j in sorted(pairs):
            for first, second in product(*(factor_sets[: 1 + is_continuous[k]] for k in (i, j))):
                is_required = first is linear and second is linear and (i, j) in screened_pairs
                yield is_required, np.array([(i, a, j, b) for a, b in product(first, second)])

    def _screen_blocks(self, selection: FeatureSelection) -> list[IntArray]:
        """Return the required blocks, and the optional ones that best explain their residual."""
        candidates = list(self._generate_blocks(selection))
        required = [block for is_required, block in candidates if is_required]
        optional = [block for is_required, block in candidates if not is_required]
        if not optional:
            return required
        rows = selection.sample_rows(_MAX_SCREENING_ROWS)
        z, subset = selection.z[rows], selection.arm_scores.select_rows(rows)
        problem = WeightedRegressionProblem.from_arm_scores(subset)
        values = self.evaluate_products(z, np.concatenate(required + optional))
        required_values, values = np.split(values, [sum(map(len, required))])
        base = add_intercept(np.concatenate([z.T, required_values]).T)
        residual, weights = problem.compute_residual(base), problem.weights
        root = invert_cholesky(compute_gram(base, weights) + 1e-3 * np.eye(base.shape[1]))
        information = np.einsum("kn,kn,n->k", values, values, weights)
        information -= 0.999 * ((values @ (base * weights[:, None]) @ root.T) ** 2).sum(axis=1)
        labels = _label_blocks(optional)
        expected = np.bincount(labels, information) * (residual * residual).mean() + 1e-6
        statistics = np.bincount(labels, ((values @ residual.T) ** 2).mean(axis=1)) / expected
        order = np.argsort(-statistics, kind="stable")
        is_within_limit = np.bincount(labels)[order].cumsum() <= min(_MAX_FEATURES, len(z) / 2)
        order = order[is_within_limit & (statistics[order] > _MIN_STATISTIC)]
        return required + [optional[index] for index in order]


def _label_blocks(blocks: list[IntArray]) -> IntArray:
    """Return the index of its block for each row of the concatenated `blocks`."""
    return np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])


@dataclass(frozen=True, eq=False)
class AdditiveRule(Rule):
    """Scores that are linear in 1, the transformed columns, and products of their functions.

    Attributes:
        factors: Rows of (column, function, column, function), as in `evaluate_products`.
    """

    transform: QuantileTransform
    factors: IntArray
    coef: FloatArray

    @property
    @abstractmethod
    def basis_learner(self) -> AdditiveBasisLearner:
        """The class that defines the functions."""

    def __post_init__(self) -> None:
        self.transform.check_columns(self.columns)
        count = self.factors.size // 4
        check_shape("factors", self.factors, count, 4)
        check_indices("factors' columns", self.factors[:, ::2], 0, len(self.columns))
        check_indices(
            "functions", self.factors[:, 1::2], 0, 2 + sum(self.basis_learner.level_sizes)
        )
        check_shape("coefficients", self.coef, None, 1 + len(self.columns) + count)

    def compute_scores(self, x: FloatArray) -> FloatArray:
        z = self.transform(x)
        intercept, slopes, basis_coef = np.split(self.coef, [1, 1 + z.shape[1]], axis=1)
        return (
            intercept
            + slopes @ z.T
            + basis_coef @ self.basis_learner.evaluate_products(z, self.factors)
        )
