"""The distribution of the dose given the history, and the kernel weights that follow from it."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.ndimage import gaussian_filter1d

from dtrstat.data.doses import has_dose_atom
from dtrstat.doses.rules import MeanDoseModel
from dtrstat.induction.decision_data import DecisionData
from dtrstat.nuisance.adaptive.conditions import EMPTY_BASIS
from dtrstat.nuisance.base import OutcomeSample
from dtrstat.nuisance.outcome import RidgeOutcome
from dtrstat.utils.linalg import make_row_chunks
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_ROWS_PER_STRATUM, _MAX_STRATA = 250, 12
_MAX_MODEL_ROWS = 50_000
_NODE_LEVELS = (np.arange(64) + 0.5) / 64
_CELLS_PER_BANDWIDTH, _MAX_CELLS = 12, 2048
_BANDWIDTH_FACTOR = 0.75
"""Narrow, so that the outcome model's uncorrected error is small beside the standard error."""
_LEARNING_BANDWIDTH_FACTOR = 3.0
_MIN_RELATIVE_DENSITY = 0.03
"""Weights are clipped where the dose's density is below this share of a normal one's peak."""
_NORMAL_INTERDECILE_RANGE = 2.56


def get_doses(step: DecisionData) -> FloatArray:
    """Return the doses received at `step`, shape (patients,)."""
    assert step.raw.dose is not None
    return step.raw.dose


def winsorize_doses(dose: FloatArray) -> FloatArray:
    """Return `dose` with gross outliers pulled in, so that they do not set a model's scale."""
    low, high = np.quantile(dose, [0.01, 0.99])
    return dose.clip(2 * low - high, 2 * high - low) if low < high else dose


def compute_kernel(distance: FloatArray, bandwidth: float) -> FloatArray:
    """Return the Gaussian kernel of `distance`, which is 1 at 0."""
    return np.exp(np.maximum(distance * distance * (-0.5 / bandwidth**2), -60))


@dataclass(frozen=True, eq=False)
class LocationModel:
    """A dose as its mean plus a residual, whose distribution differs by stratum of the mean.

    Attributes:
        edges, knots: The mean doses between the strata, and each stratum's median.
        residuals, weights: Each stratum's out-of-sample residuals and their shares of it.
    """

    mean_model: MeanDoseModel
    edges: FloatArray
    knots: FloatArray
    residuals: list[FloatArray]
    weights: list[FloatArray]

    def locate_patients(self, step: DecisionData) -> tuple[FloatArray, IntArray]:
        """Return the mean dose and the stratum of each patient of `step`."""
        mean = self.mean_model.predict(step.propensity_features)
        return mean, np.searchsorted(self.edges, mean)

    def compute_quantiles(self, levels: FloatArray) -> FloatArray:
        """Return the residuals' quantiles at `levels`, shape (strata, levels)."""
        pairs = zip(self.residuals, self.weights, strict=True)
        return np.array([np.interp(levels, w.cumsum() - w / 2, r) for r, w in pairs])

    def smooth_residuals(self, offsets: FloatArray, strata: IntArray, width: float) -> FloatArray:
        """Return E[kernel(residual - offset)] for `offsets`, shape (points, patients).

        `strata` are the patients', and `width` is the kernel's bandwidth.
        """
        low = min(r[0] for r in self.residuals) - 6 * width
        span = max(r[-1] for r in self.residuals) + 6 * width - low
        cell = max(width / _CELLS_PER_BANDWIDTH, min(span / _MAX_CELLS, width / 2))
        count = int(span / cell) + 2
        pairs = zip(self.residuals, self.weights, strict=True)
        table = np.array([np.bincount(((r - low) / cell).astype(int), w, count) for r, w in pairs])
        table = gaussian_filter1d(table, width / cell) * (np.sqrt(2 * np.pi) * width / cell)
        cells = ((offsets - low) / cell).clip(0, count - 1).astype(np.intp)
        return table.ravel().take(cells + strata * count)


def fit_location_model(step: DecisionData, rows: IntArray) -> LocationModel:
    """Fit the doses of the patients `rows` of `step` on its propensity columns."""
    rows, raw = rows[sample_rows(len(rows), _MAX_MODEL_ROWS, step.seed)], step.raw
    has_formula = step.spec.propensity.terms is not None
    ordinary_columns = raw.select_ordinary_columns(raw.propensity_columns)
    is_shared = not has_formula and np.array_equal(ordinary_columns, raw.outcome_columns)
    conditions, count = (
        step.outcome_basis if is_shared else EMPTY_BASIS,
        len(raw.propensity_columns),
    )
    x = conditions.append_to(step.propensity_features[rows])
    is_binary = np.ones(x.shape[1], bool)
    is_binary[:count] = step.scaling.is_binary[raw.propensity_columns]
    dose, weights = winsorize_doses(get_doses(step)[rows]), step.weights[rows]
    arm = np.zeros(len(rows), np.intp)
    required = range(count, x.shape[1])
    sample = OutcomeSample(x, is_binary, arm, 1, dose, weights, None, step.seed, required)
    ridge = RidgeOutcome(has_formula).fit(sample)
    mean_model = MeanDoseModel(conditions, ridge.basis, ridge.coef[0])
    mean, residual = ridge.coef[0] @ ridge.basis.evaluate_functions(x), dose - ridge.q_values[0]
    stratum_count = min(max(len(rows) // _ROWS_PER_STRATUM, 1), _MAX_STRATA)
    # Edges lie between distinct means, so that no stratum is empty and ties stay together.
    distinct = np.unique(mean.round(12 - int(np.log10(np.abs(mean).max() + 1e-300))))
    upper = np.searchsorted(
        distinct, np.quantile(mean, np.arange(1, stratum_count) / stratum_count)
    )
    upper = np.unique(upper[(upper > 0) & (upper < len(distinct))])
    edges = (distinct[upper - 1] + distinct[upper]) / 2
    order = np.argsort(residual)
    strata = np.searchsorted(edges, mean[order])
    members = [order[strata == k] for k in range(len(edges) + 1)]
    return LocationModel(
        mean_model,
        edges,
        np.array([np.median(mean[m]) for m in members]),
        [residual[m] for m in members],
        [weights[m] / weights[m].sum() for m in members],
    )


@dataclass(frozen=True, eq=False)
class DoseDistribution:
    """The dose given the history: any point mass at the lowest dose, and a `LocationModel`.

    Attributes:
        atom: The dose of the point mass, whose probability is the step's propensity; or None.
        location: The model of the other doses.
        bandwidth: The standard deviation of the kernel for values, in the dose's units.
        learning_bandwidth: That for rules, which need the response's slope and so a wider kernel.
        spread: A robust standard deviation of the dose given the history.
    """

    atom: float | None
    location: LocationModel
    bandwidth: float
    learning_bandwidth: float
    spread: float

    def compute_min_mass(self, width: float) -> float:
        """Return the value to which the mean of a kernel of bandwidth `width` is raised."""
        return _MIN_RELATIVE_DENSITY * width / float(np.hypot(width, self.spread))

    def compute_kernel_mass(
        self,
        step: DecisionData,
        targets: FloatArray,
        width: float,
        rows: IntArray | slice = slice(None),
    ) -> FloatArray:
        """Return E[kernel(dose - target) | history], the counterpart of an arm's propensity.

        Args:
            step, rows: The patients.
            targets: Doses that broadcast to shape (points, patients).
            width: The kernel's bandwidth.
        """
        mean = self.location.mean_model.predict(step.propensity_features[rows])
        strata = np.searchsorted(self.location.edges, mean)
        mass = self.location.smooth_residuals(targets - mean, strata, width)
        if self.atom is None:
            return mass
        atom_rate = step.propensity[0, rows]
        return atom_rate * compute_kernel(targets - self.atom, width) + (1 - atom_rate) * mass

    def compute_weights(
        self,
        step: DecisionData,
        targets: FloatArray,
        width: float,
        rows: IntArray | slice = slice(None),
    ) -> FloatArray:
        """Return kernel(dose - target) over its clipped mean; see `compute_kernel_mass`."""
        mass = self.compute_kernel_mass(step, targets, width, rows)
        kernel = compute_kernel(get_doses(step)[rows] - targets, width)
        return kernel / np.maximum(mass, self.compute_min_mass(width))

    def compute_shift_weights(self, step: DecisionData, shift: float, width: float) -> FloatArray:
        """Return `compute_weights`, averaged over the distribution of the dose plus `shift`."""
        assert step.spec.dose_range is not None
        (mean, strata), limits = self.location.locate_patients(step), step.spec.dose_range
        nodes, weights = self.location.compute_quantiles(_NODE_LEVELS).T, np.empty(len(mean))
        for rows in make_row_chunks(len(mean)):
            doses = (mean[rows] + nodes[:, strata[rows]]).clip(*limits)
            targets = (doses + shift).clip(*limits)
            weights[rows] = self.compute_weights(step, targets, width, rows).mean(axis=0)
        if self.atom is None:
            return weights
        target = np.full(len(mean), self.atom + shift).clip(*limits)
        atom_rate = step.propensity[0]
        return atom_rate * self.compute_weights(step, target, width) + (1 - atom_rate) * weights


def fit_dose_distribution(step: DecisionData) -> DoseDistribution:
    """Fit the distribution of the doses of `step`."""
    dose = get_doses(step)
    atom = float(dose.min()) if _is_atom_modeled(step) else None
    rows = np.arange(len(dose)) if atom is None else np.flatnonzero(dose > atom)
    location = fit_location_model(step, rows)
    low, high = np.quantile(np.concatenate(location.residuals), [0.1, 0.9])
    spread = max((high - low) / _NORMAL_INTERDECILE_RANGE, 0.05 * winsorize_doses(dose).std())
    distinct = np.unique(dose[sample_rows(len(dose), _MAX_MODEL_ROWS, step.seed)])
    spacing = np.median(np.diff(distinct)) if len(distinct) > 1 else 1.0
    bandwidth = max(_BANDWIDTH_FACTOR * spread * len(dose) ** -0.2, 0.5 * spacing)
    learning_bandwidth = max(_LEARNING_BANDWIDTH_FACTOR * spread * len(dose) ** -0.2, spacing)
    return DoseDistribution(
        atom, location, float(f"{bandwidth:.2g}"), float(learning_bandwidth), float(spread)
    )


def _is_atom_modeled(step: DecisionData) -> bool:
    """Return whether the reference arm of `step` is a point mass at its lowest dose."""
    dose = get_doses(step)
    return has_dose_atom(dose) and np.array_equal(step.arm == 0, dose == dose.min())
