"""Basis functions for a treatment effect, with a prior variance for each kind of shape."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, erfc

from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_QUANTILE_LEVELS = np.linspace(0, 1, 33)
_MAX_QUANTILE_ROWS = 5000
_SCREENING_FREQUENCY, _SCREENING_LEVEL = 4, 0.05
_MAX_CURVES, _MAX_SURFACES, _MAX_SURFACE_COLUMNS, _MAX_OWN_SLOPES = 5, 4, 4, 12
_MAX_POOLED_CURVES, _MAX_POOLED_PRODUCTS = 30, 45
_TRIPLE_FREQUENCY = 3
_MAX_PAIRED_COLUMNS = 500

type _Factor = tuple[int, int]
"""A column and a frequency; frequency 0 is the standardised column itself."""


class Resolution(NamedTuple):
    """The highest frequency of curves and of surfaces, and the number of three-column terms."""

    curve: int
    surface: int
    triple_count: int


@dataclass(frozen=True)
class RankTransform:
    """Maps each column to its mid-rank in [0, 1], by interpolation between its `knots`."""

    knots: tuple[FloatArray, ...]
    ranks: tuple[FloatArray, ...]

    @classmethod
    def from_sample(cls, x: FloatArray) -> RankTransform:
        """Fit the transform to `x`, shape (patients, columns)."""
        knots, ranks = [], []
        for values in np.sort(x[sample_rows(len(x), _MAX_QUANTILE_ROWS, 0)].T, axis=1):
            positions = np.rint(_QUANTILE_LEVELS * (len(values) - 1)).astype(np.intp)
            knots.append(np.unique(values[positions]))
            bounds = values.searchsorted(knots[-1]) + values.searchsorted(knots[-1], "right")
            ranks.append(bounds / (2 * len(values)))
        return cls(tuple(knots), tuple(ranks))

    @property
    def max_frequencies(self) -> IntArray:
        """How many cosines each column's distinct values can distinguish."""
        return np.array([len(knots) - 1 for knots in self.knots], np.intp)

    def compute_angles(self, x: FloatArray) -> FloatArray:
        """Return pi times the ranks of `x`, shape (patients, columns), as (columns, patients)."""
        angles = np.empty(x.T.shape, np.float32)
        for j, (knots, ranks) in enumerate(zip(self.knots, self.ranks, strict=True)):
            angles[j] = np.interp(x[:, j], knots, np.pi * ranks)
        return angles


@dataclass(frozen=True)
class EffectScreening:
    """Marginal score tests of a response against each column and each pair of columns.

    Attributes:
        column_p_values: Of any dependence on the column, shape (columns,).
        pair_p_values: Of an interaction, shape (columns, columns); 1 on and below the diagonal.
        curved_column_count: How many columns have a significant curvature.
        nonlinearity_p_value: Of any curvature or interaction, with Bonferroni's correction.
    """

    column_p_values: FloatArray
    pair_p_values: FloatArray
    curved_column_count: int
    nonlinearity_p_value: float

    @property
    def significant_columns(self) -> IntArray:
        """The columns that matter alone or in a pair, after Bonferroni's correction."""
        count = len(self.column_p_values)
        in_pair = self.pair_p_values * (count * (count - 1) / 2) < _SCREENING_LEVEL
        is_alone = self.column_p_values * count < _SCREENING_LEVEL
        return np.flatnonzero(is_alone | in_pair.any(axis=0) | in_pair.any(axis=1))


def screen_effects(
    x: FloatArray, transform: RankTransform, response: FloatArray, weights: FloatArray
) -> EffectScreening:
    """Test `response`, shape (patients,), against standardised `x`, shape (patients, columns)."""
    shares, column_count = weights / weights.sum(), x.shape[1]
    residual = shares * (response - shares @ response)
    squares, angles = residual * residual, transform.compute_angles(x)
    basis = [x.T, *(np.cos(k * angles) for k in range(1, _SCREENING_FREQUENCY + 1))]
    statistics = np.zeros((len(basis), column_count))
    for k, functions in enumerate(basis):
        functions = functions - (functions @ shares)[:, None]
        for earlier in basis[:k]:
            functions -= earlier * ((functions * earlier) @ shares)[:, None]
        variances = (functions * functions) @ shares
        basis[k] = functions * ((variances > 1e-9) / np.sqrt(variances + 1e-9))[:, None]
        statistics[k] = (basis[k] @ residual) ** 2 / (basis[k] ** 2 @ squares + 1e-300)
    column_p_values = np.minimum(
        chdtrc(1, statistics[0]), chdtrc(len(statistics), statistics.sum(axis=0))
    )
    curve_p_values = chdtrc(_SCREENING_FREQUENCY, statistics[1:].sum(axis=0))
    paired = np.sort(column_p_values.argsort(kind="stable")[:_MAX_PAIRED_COLUMNS])
    pair_p_values = np.ones((column_count, column_count))
    first, second = np.triu_indices(len(paired), 1)
    pair_p_values[paired[first], paired[second]] = _test_pairs(
        basis[0][paired], basis[2][paired], residual
    )[first, second]
    p_value = column_count * min(
        2 * curve_p_values.min(initial=1), 2 * column_count * pair_p_values.min(initial=1)
    )
    curved_count = int((curve_p_values * column_count < _SCREENING_LEVEL).sum())
    return EffectScreening(
        column_p_values, pair_p_values, curved_count, p_value if column_count else 1.0
    )


def _test_pairs(slopes: FloatArray, curves: FloatArray, residual: FloatArray) -> FloatArray:
    """Return the p-values, shape (columns, columns), of `residual` against products of shapes.

    `slopes` and `curves` are each column's two shapes, (columns, patients). The lesser p-value of
    two tests is taken: of the product of the slopes, and of all four products.
    """
    # Single precision halves the cost of the two products of wide tables.
    shapes = np.concatenate([slopes, curves], dtype=np.float32).clip(-2.5, 2.5)
    residual = (residual / (np.abs(residual).max() or 1)).astype(np.float32)
    scores, squares = (shapes * residual) @ shapes.T, shapes * shapes * residual
    ratios = scores.astype(float) ** 2 / (squares @ squares.T + 1e-30)
    ratios = ratios.reshape(2, len(slopes), 2, len(slopes))
    halves = ratios.sum(axis=(0, 2)) / 2
    # The chi-squared tails on 1 and 4 degrees of freedom; `chdtrc` takes ten times as long.
    return np.minimum(erfc(np.sqrt(ratios[0, :, 0] / 2)), np.exp(-halves) * (1 + halves))


@dataclass(frozen=True)
class EffectBasis:
    """Products of standardised columns and of cosines of their ranks; the first is constant.

    Attributes:
        functions: The factors of each basis function.
        loadings: Maps the variance components to the prior variance of each function's
            coefficient, shape (functions, components). Component 0 is the constant's.
        tail_variances: The variance of the frequencies that are left out, per unit of each
            component.
    """

    transform: RankTransform
    functions: tuple[tuple[_Factor, ...], ...]
    loadings: FloatArray
    tail_variances: FloatArray

    def evaluate_functions(self, x: FloatArray) -> FloatArray:
        """Return the functions of standardised `x` as (functions, patients)."""
        angles = self.transform.compute_angles(x)
        distinct = {factor for function in self.functions for factor in function}
        factors = {(j, k): np.cos(k * angles[j]) if k else x[:, j] for j, k in distinct}
        values = np.ones((len(self.functions), len(x)))
        for row, function in zip(values, self.functions, strict=True):
            for factor in function:
                row *= factors[factor]
        return values


def build_effect_basis(
    transform: RankTransform, screening: EffectScreening, resolution: Resolution
) -> EffectBasis:
    """Give the columns and pairs that pass `screening` their own variances, and pool the rest.

    The variance of a cosine falls with its frequency as in Brownian motion, which can follow a
    step, or as in its integral, which is smooth.
    """
    limits, column_count = transform.max_frequencies.tolist(), len(transform.knots)
    active = _select_significant(screening.column_p_values, column_count, _MAX_OWN_SLOPES)
    pair_count = column_count * (column_count - 1) // 2
    indices = _select_significant(screening.pair_p_values.ravel(), pair_count, _MAX_SURFACES)
    pairs = [divmod(index, column_count) for index in indices]
    active = list(dict.fromkeys([*active, *(j for pair in pairs for j in pair)]))
    pairs += combinations(sorted(active[:_MAX_SURFACE_COLUMNS]), 2)
    pairs = list(dict.fromkeys(pairs))[:_MAX_SURFACES]
    curves = [j for j in active if limits[j] > 1][:_MAX_CURVES]

    components: list[tuple[dict[tuple[_Factor, ...], float], float]] = [({(): 1.0}, 0.0)]
    components += [({((j, 0),): 1.0}, 0.0) for j in active]
    for j in curves:
        frequencies = range(1, min(limits[j], resolution.curve) + 1)
        tail = 0.5 / resolution.curve if limits[j] > resolution.curve else 0.0
        components.append(({((j, 0), (j, 0)): 1.0}, 0.0))
        components.append(({((j, k),): min(16 / k**4, 1) for k in frequencies}, 0.0))
        components.append(({((j, k),): k**-2.0 for k in frequencies}, tail))
    for i, j in pairs:
        grid = product(*(range(1, min(limits[c], resolution.surface) + 1) for c in (i, j)))
        tail = 0.4 / resolution.surface if min(limits[i], limits[j]) > resolution.surface else 0.0
        components.append(({((i, 0), (j, 0)): 1.0}, 0.0))
        components.append(
            ({((i, a), (j, b)): max(a * a + b * b, 8) ** -1.5 for a, b in grid}, tail)
        )
    triples = [
        tuple(zip(columns, orders, strict=True))
        for columns in combinations(active[:_MAX_SURFACE_COLUMNS], 3)
        for orders in product(*(range(1, min(limits[j], _TRIPLE_FREQUENCY) + 1) for j in columns))
    ]
    variances = {triple: max(sum(k * k for _, k in triple), 12) ** -2.0 for triple in triples}
    kept = sorted(variances, key=variances.__getitem__, reverse=True)[: resolution.triple_count]
    components.append(({f: variances[f] for f in kept}, sum(variances.values()) / 8))

    ranking = screening.column_p_values.argsort(kind="stable").tolist()
    components.append(({((j, 0),): 1.0 for j in ranking if j not in active}, 0.0))
    pooled = [j for j in ranking if j not in curves and limits[j] > 1][:_MAX_POOLED_CURVES]
    components.append(({((j, k),): k**-2.0 for j in pooled for k in (1, 2, 3)}, 0.0))
    products = [(i, j) for n, j in enumerate(ranking[:20]) for i in ranking[:n]]
    products = [(i, j) for i, j in products if (min(i, j), max(i, j)) not in pairs]
    components.append(({((i, 1), (j, 1)): 1.0 for i, j in products[:_MAX_POOLED_PRODUCTS]}, 0.0))

    components = [component for component in components if component[0]]
    functions = tuple(dict.fromkeys(f for members, _ in components for f in members))
    loadings = np.array([[members.get(f, 0.0) for members, _ in components] for f in functions])
    return EffectBasis(transform, functions, loadings, np.array([tail for _, tail in components]))


def _select_significant(p_values: FloatArray, test_count: int, max_count: int) -> list[int]:
    """Return the indices of up to `max_count` significant `p_values`, smallest first."""
    order = p_values.argsort(kind="stable")[:max_count]
    return order[p_values[order] * max(test_count, 1) < _SCREENING_LEVEL].tolist()
