"""The outcome model of a dose stage: a smooth dose-response that varies with the history."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtrstat.doses.distribution import DoseDistribution, get_doses, winsorize_doses
from dtrstat.induction.decision_data import DecisionData
from dtrstat.nuisance.base import OutcomeSample
from dtrstat.nuisance.basis_selection import OutcomeBasis, build_linear_basis, select_basis
from dtrstat.nuisance.levels.regression import LevelOffsets
from dtrstat.policy.rule import Rule
from dtrstat.utils.linalg import invert_cholesky, make_row_chunks, solve_symmetric
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

type Rows = IntArray | slice

MAX_SEARCH_ROWS = 20_000
"""Terms are selected, and rules searched for, on a random sample of at most this many patients."""
_FINE_KNOT_COUNT, _COARSE_KNOT_COUNT = 10, 4
_OFFSET_KNOT_COUNTS = (6, 13)
_VARIANCE_ITERATIONS = 10
_PRIOR_DF = 0.5
"""Added to each block's degrees of freedom, so that a block with little evidence vanishes."""
_MODIFIER_LIMIT = 4.0


@dataclass(frozen=True, eq=False)
class RadialBasis:
    """Gaussian functions of one variable, with `centers` and `widths` of shape (functions, 1)."""

    centers: FloatArray
    widths: FloatArray

    @classmethod
    def from_values(cls, values: FloatArray, count: int) -> RadialBasis:
        """Return `count` functions, between evenly spaced and at the quantiles of `values`."""
        quantiles = np.quantile(values, np.linspace(0.01, 0.99, count))
        centers = 0.7 * quantiles + 0.3 * np.linspace(quantiles[0], quantiles[-1], count)
        return cls(centers[:, None], np.maximum(np.gradient(centers), 1e-12)[:, None])

    def evaluate_functions(self, values: FloatArray) -> FloatArray:
        """Return the functions of `values`, shape (functions, values)."""
        z = (values - self.centers) / self.widths
        return np.exp(np.maximum(-0.5 * z * z, -60))


@dataclass(frozen=True, eq=False)
class DoseBasis:
    """Functions of the dose: a quadratic, any point mass's indicator, and radial functions."""

    center: float
    scale: float
    limits: tuple[float, float]
    atom: float | None
    coarse: RadialBasis
    fine: RadialBasis

    @classmethod
    def from_doses(cls, dose: FloatArray, atom: float | None) -> DoseBasis:
        """Return the basis for `dose`, shape (patients,), with a point mass at any `atom`."""
        low, high = np.quantile(dose, [0.001, 0.999]).tolist()
        spread = dose if atom is None else dose[dose > atom]
        bases = (RadialBasis.from_values(spread, k) for k in (_COARSE_KNOT_COUNT, _FINE_KNOT_COUNT))
        return cls(float(dose.mean()), float(dose.std()) or 1.0, (low, high), atom, *bases)

    def evaluate_polynomial(self, dose: FloatArray) -> FloatArray:
        """Return the standardised `dose` and its centred square, shape (2, doses)."""
        z = (dose.clip(*self.limits) - self.center) / self.scale
        return np.array([z, z * z - 1])

    def evaluate_main(self, dose: FloatArray) -> FloatArray:
        """Return the functions of `dose` that all patients share, shape (functions, doses)."""
        atom = np.zeros(len(dose)) if self.atom is None else dose <= self.atom
        return np.vstack([self.evaluate_polynomial(dose), atom, self.fine.evaluate_functions(dose)])

    def evaluate_crossed(self, dose: FloatArray) -> FloatArray:
        """Return the functions of `dose` that multiply a modifier, shape (functions, doses)."""
        return np.vstack([self.evaluate_polynomial(dose), self.coarse.evaluate_functions(dose)])


@dataclass(frozen=True, eq=False)
class OffsetBasis:
    """Functions of the dose less a rule's: its square in units of `scale`, then each of `bases`."""

    scale: float
    bases: tuple[RadialBasis, ...]

    def evaluate_functions(self, offset: FloatArray) -> FloatArray:
        """Return the functions of `offset`, shape (functions, offsets)."""
        square = (offset / self.scale).clip(-_MODIFIER_LIMIT, _MODIFIER_LIMIT)[None] ** 2
        return np.concatenate([square, *(b.evaluate_functions(offset) for b in self.bases)])


@dataclass(frozen=True, eq=False)
class ResponseDesign:
    """The terms of a dose stage's outcome model.

    Attributes:
        distribution: Its mean dose is a main effect, which guards against confounding.
        main_basis: The main effects, of the step's outcome features.
        modifiers: The design columns with which the dose-response varies.
        pilot, offset_basis: A rule, and functions of the dose less that rule's; or None. They fit
            a response of any shape that moves with the best dose.
    """

    distribution: DoseDistribution
    dose_basis: DoseBasis
    main_basis: OutcomeBasis
    modifiers: IntArray
    pilot: Rule | None = None
    offset_basis: OffsetBasis | None = None

    @property
    def penalty_blocks(self) -> IntArray:
        """For each function of the dose, its block of a common prior variance."""
        crossed = np.repeat([0, 1, 2], [1, 1, _COARSE_KNOT_COUNT])
        blocks = [np.repeat([0, 1, 2], [2, 1, _FINE_KNOT_COUNT])]
        if self.pilot is not None:
            blocks.append(np.repeat([3, 4, 5], [1, *_OFFSET_KNOT_COUNTS]))
        return np.concatenate(blocks + [6 + 3 * k + crossed for k in range(len(self.modifiers))])

    def add_pilot(self, step: DecisionData, pilot: Rule) -> ResponseDesign:
        """Return the design with functions of the distance to the dose of `pilot` at `step`."""
        rows = get_search_rows(step)
        offset = winsorize_doses(get_doses(step)[rows]) - compute_rule_doses(step, pilot, rows)
        bases = tuple(RadialBasis.from_values(offset, count) for count in _OFFSET_KNOT_COUNTS)
        basis = OffsetBasis(float(np.sqrt(np.mean(offset**2))) or 1.0, bases)
        return replace(self, pilot=pilot, offset_basis=basis)


@dataclass(frozen=True, eq=False)
class ResponseFeatures:
    """The parts of `design` that do not depend on the dose, for the patients `rows` of `step`."""

    design: ResponseDesign
    step: DecisionData
    rows: Rows

    @cached_property
    def main(self) -> FloatArray:
        """The main effects, shape (functions, patients)."""
        design, step, rows = self.design, self.step, self.rows
        main = design.main_basis.evaluate_functions(step.outcome_history[rows])
        mean = design.distribution.location.mean_model.predict(step.propensity_features[rows])
        scores = [*design.dose_basis.evaluate_polynomial(mean), step.propensity[0, rows]]
        return np.vstack([main, *scores])

    @cached_property
    def modifiers(self) -> FloatArray:
        """The winsorised modifiers, shape (modifiers, patients)."""
        values = self.step.x[self.rows].T[self.design.modifiers]
        return values.clip(-_MODIFIER_LIMIT, _MODIFIER_LIMIT)

    @cached_property
    def pilot_dose(self) -> FloatArray:
        """The dose of the design's pilot rule, shape (patients,)."""
        assert self.design.pilot is not None
        return compute_rule_doses(self.step, self.design.pilot, self.rows)

    def build_dose_terms(self, dose: FloatArray) -> FloatArray:
        """Return the functions of `dose`, in the order of `ResponseDesign.penalty_blocks`."""
        design = self.design
        parts = [design.dose_basis.evaluate_main(dose)]
        if design.offset_basis is not None:
            parts.append(design.offset_basis.evaluate_functions(dose - self.pilot_dose))
        crossed = design.dose_basis.evaluate_crossed(dose)
        return np.concatenate(parts + [crossed * modifier for modifier in self.modifiers])


@dataclass(frozen=True, eq=False)
class DoseResponse:
    """A fitted outcome model: `main_coef` and `dose_coef` of `design`, kept within `limits`.

    `intercepts` are those of large factors, which were removed from the target before the fit.
    """

    design: ResponseDesign
    main_coef: FloatArray
    dose_coef: FloatArray
    limits: tuple[float, float]
    intercepts: LevelOffsets | None = None

    def predict(self, step: DecisionData, *doses: FloatArray) -> FloatArray:
        """Return predictions for `step` at each array of `doses`, shape (arrays, patients)."""
        values = np.empty((len(doses), len(step.x)))
        for rows in make_row_chunks(len(step.x)):
            features = ResponseFeatures(self.design, step, rows)
            effects = [self.dose_coef @ features.build_dose_terms(dose[rows]) for dose in doses]
            values[:, rows] = self.main_coef @ features.main + np.array(effects)
        offsets = self.intercepts.predict(step.level_codes) if self.intercepts else 0
        return values.clip(*self.limits) + offsets

    def tabulate_effects(self, features: ResponseFeatures, grid: FloatArray) -> FloatArray:
        """Return the dose terms' sum at each dose of `grid`, shape (doses, patients)."""
        design, main = self.design, self.design.dose_basis.evaluate_main(grid)
        crossed = design.dose_basis.evaluate_crossed(grid)
        start = len(self.dose_coef) - len(crossed) * len(design.modifiers)
        slopes = self.dose_coef[start:].reshape(-1, len(crossed)) @ crossed
        table = (self.dose_coef[: len(main)] @ main)[:, None] + slopes.T @ features.modifiers
        if design.offset_basis is not None:
            offsets = grid[:, None] - features.pilot_dose
            points = np.linspace(offsets.min(), offsets.max() + 1e-12, 512)
            functions = design.offset_basis.evaluate_functions(points)
            table += np.interp(offsets, points, self.dose_coef[len(main) : start] @ functions)
        return table


def get_search_rows(step: DecisionData) -> Rows:
    """Return at most `MAX_SEARCH_ROWS` random patients of `step`."""
    return sample_rows(len(step.x), MAX_SEARCH_ROWS, step.seed)


def compute_rule_doses(step: DecisionData, rule: Rule, rows: Rows = slice(None)) -> FloatArray:
    """Return the doses of `rule` for the patients `rows` of `step`."""
    if isinstance(rows, slice) and rows == slice(None):
        return step.compute_rule_scores(rule)[0]
    return rule.compute_scores(step.get_imputed_columns(rule.columns, rows))[0]


def fit_dose_intercepts(step: DecisionData, target: FloatArray) -> LevelOffsets:
    """Return the large factors' intercepts for `target` at `step`, given a quadratic response."""

    def build_treatment_terms() -> FloatArray:
        dose = winsorize_doses(get_doses(step))
        dose = (dose - dose.mean()) / (dose.std() or 1)
        return np.vstack([dose, dose**2, dose * step.rule_features.x.T])

    return step.fit_level_intercepts(target, step.weights, build_treatment_terms)


def select_main_effects(
    step: DecisionData, target: FloatArray, design: ResponseDesign
) -> ResponseDesign:
    """Return `design` with main effects selected for `target`, less the effect of the dose."""
    x, rows = step.outcome_history, get_search_rows(step)
    if step.spec.outcome_model.terms is not None:
        return replace(design, main_basis=build_linear_basis(x.shape[1], 1))
    features, weights = ResponseFeatures(design, step, rows), step.weights[rows]
    dose_terms = features.build_dose_terms(get_doses(step)[rows])
    terms = np.concatenate([dose_terms, features.main])
    gram, centered = (terms * weights) @ terms.T, target[rows] - target[rows].mean()
    coef = solve_symmetric(gram + 0.1 * np.eye(len(gram)), terms @ (weights * centered))
    residual, count = centered - coef[: len(dose_terms)] @ dose_terms, len(step.raw.outcome_columns)
    is_binary = np.ones(x.shape[1], bool)
    is_binary[:count] = step.scaling.is_binary[step.raw.outcome_columns]
    arm, required = np.zeros(len(residual), np.intp), range(count, x.shape[1])
    sample = OutcomeSample(x[rows], is_binary, arm, 1, residual, weights, None, step.seed, required)
    return replace(design, main_basis=select_basis(sample))


def build_initial_design(step: DecisionData, distribution: DoseDistribution) -> ResponseDesign:
    """Return the design of `step` with no modifiers, and linear main effects if they are few."""
    dose = winsorize_doses(get_doses(step)[get_search_rows(step)])
    basis = DoseBasis.from_doses(dose, distribution.atom)
    count = step.outcome_history.shape[1]
    main_basis = build_linear_basis(count * (10 * count <= len(step.x)), 1)
    return ResponseDesign(distribution, basis, main_basis, np.empty(0, np.intp))


def fit_response(
    step: DecisionData, target: FloatArray, design: ResponseDesign, rows: Rows | None = None
) -> DoseResponse:
    """Regress `target` on `design` for the patients `rows` of `step`; by default, all.

    Each block of dose terms has a ridge penalty that maximises the marginal likelihood (MacKay,
    1992), so the response is as close to a quadratic as the data allow.
    """
    dose, blocks, mean = get_doses(step), design.penalty_blocks, float(target.mean())
    scale, row_count = float(target.std()) or 1.0, 0
    product: FloatArray = np.zeros(())
    for chunk in make_row_chunks(len(dose)) if rows is None else [rows]:
        features = ResponseFeatures(design, step, chunk)
        response = (target[None, chunk] - mean) / scale
        table = np.concatenate([features.build_dose_terms(dose[chunk]), features.main, response])
        table *= np.sqrt(step.weights[chunk] / step.weights.mean())
        product = product + table @ table.T
        row_count += table.shape[1]
    count = len(blocks)
    gram, moment, total = product[:-1, :-1], product[-1, :-1], product[-1, -1]
    penalty = np.append(np.ones(count), np.full(len(gram) - count, 1e-2))
    for _ in range(_VARIANCE_ITERATIONS):
        root = invert_cholesky(gram + np.diag(penalty))
        coef, df = root.T @ (root @ moment), 1 - penalty * (root * root).sum(axis=0)
        residual_sum = max(total - coef @ (2 * moment - gram @ coef), 1e-10 * total, 1e-300)
        noise = residual_sum / max(row_count - df.sum(), 1)
        block_df, sizes = np.bincount(blocks, df[:count]), np.bincount(blocks, coef[:count] ** 2)
        penalty[:count] = (noise * (block_df + _PRIOR_DF) / (sizes + 1e-30)).clip(1e-6, 1e8)[blocks]
    main_coef = coef[count:] * scale
    main_coef[0] += mean
    limits = float(target.min()), float(target.max())
    return DoseResponse(design, main_coef, coef[:count] * scale, limits)
