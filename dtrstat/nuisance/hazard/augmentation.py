"""The augmentation term of inverse-probability-of-censoring weighting.

With w(t) one over the probability of being uncensored just before t, and m(t) the expected
outcome of a patient who is still in the step at t, a patient who leaves at U scores

    m(0) + integral from 0 to U of w(t) dm(t) + 1[uncensored] w(U) (outcome - m(U)).

Here m is constant within each of a few bins. The score is unbiased for any such m if w is right,
so the bins matter only when w is wrong, and then to second order in their width.

Outcomes are held as losses: the share of a survivor's outcome that is not obtained. A patient who
reaches the next decision with a share r of the horizon remaining is expected to lose
r g(history) + r^2 c, where g and c depend on the later rules and are fitted by the caller.
"""

import numpy as np

from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.data.trajectories import CENSORED
from dtrstat.nuisance.base import StepSample, select_columns
from dtrstat.nuisance.hazard.follow_up_model import FollowUpHazards
from dtrstat.utils.linalg import make_row_chunks
from dtrstat.utils.typing import FloatArray


def compute_augmentation(
    hazards: FollowUpHazards, sample: StepSample, exit_weights: FloatArray, min_probability: float
) -> FloatArray:
    """Return each score's terms in m as multiples of 1, g and c, shape (3, patients).

    Args:
        hazards: Fitted to `sample` or to other patients.
        exit_weights: w(U) for the uncensored, and 0 for the censored.
        min_probability: The probability of being uncensored is raised to this.
    """
    chunks = make_row_chunks(len(exit_weights))
    parts = [_integrate_bins(hazards, sample, r, exit_weights[r], min_probability) for r in chunks]
    return np.concatenate(parts, axis=1)


def _integrate_bins(
    hazards: FollowUpHazards,
    sample: StepSample,
    rows: slice,
    exit_weights: FloatArray,
    min_probability: float,
) -> FloatArray:
    """Return `compute_augmentation` for `rows`; arrays here have shape (bins, patients)."""
    step, death, transition = sample.raw, hazards.death, hazards.transition
    assert isinstance(step, FollowUpStep)
    start, horizon = step.start[rows], step.estimand.horizon
    edges = hazards.edges[:, None] + (start if np.ptp(start) else start[:1])
    drops = _compute_weight_drops(hazards, sample, rows, edges, exit_weights, min_probability)
    lengths = np.diff(np.minimum(edges, step.end), axis=0)
    shares = lengths / np.diff(hazards.edges)[:, None]
    x = select_columns(sample.x[rows], step.outcome_columns)
    avoids_death = np.exp(-death.increments[:, None] * shares * death.model.predict_risk(x))
    stays, dies = avoids_death, 1 - avoids_death
    if transition:
        risk = transition.model.predict_risk(x)
        moves = -np.expm1(-transition.increments[:, None] * shares * risk)
        moves_first = (0.5 + death.positions - transition.positions).clip(0, 1)
        stays, dies = stays * (1 - moves), dies * (1 - moves_first[:, None] * moves)

    # A bin's m interpolates between its edges, and m at an edge is a sum over the later exits.
    # So the coefficient of each edge's m is carried forward by the probability of staying.
    masses, carried = np.empty_like(drops), np.zeros(len(start))
    for index, position in enumerate(hazards.censoring_positions):
        masses[index] = carried + (1 - position) * drops[index]
        carried = masses[index] * stays[index] + position * drops[index]

    def compute_remaining(positions: FloatArray) -> FloatArray:
        return 1 - (edges[:-1] + positions[:, None] * lengths) / horizon

    losses = dies * compute_remaining(death.positions) if step.estimand.is_mean else dies
    final = 1 - step.end / horizon
    terms = np.array([(masses * losses).sum(axis=0), carried * final, carried * final**2])
    if transition:
        remaining = compute_remaining(transition.positions)
        linear = masses * (1 - stays - dies) * remaining
        terms[1] += linear.sum(axis=0)
        terms[2] += (linear * remaining).sum(axis=0)
    return terms


def _compute_weight_drops(
    hazards: FollowUpHazards,
    sample: StepSample,
    rows: slice,
    edges: FloatArray,
    exit_weights: FloatArray,
    min_probability: float,
) -> FloatArray:
    """Return w at the start of each bin less w at its end; after the exit, w is `exit_weights`."""
    step, model = sample.raw, hazards.censoring
    assert isinstance(step, FollowUpStep)
    stop, is_censored = step.stop[rows], step.arm[rows] == CENSORED
    order = edges[0].argsort()  # Sorted times are looked up several times faster.
    hazard = np.empty_like(edges)
    hazard[:, order] = model.get_hazard_before(edges[:, order])
    hazard[0] = hazards.get_entry_hazard(edges[0])
    exponent = (hazard - hazard[0]) * model.predict_risk(sample.propensity_features[rows])
    weights = np.exp(np.minimum(exponent, -np.log(min_probability)))
    is_present = (stop > edges) | ((stop == edges) & is_censored)
    is_present[0], is_present[-1] = True, False
    return -np.diff(np.where(is_present, weights, exit_weights), axis=0)


def estimate_unobservable_rate(
    hazards: FollowUpHazards, sample: StepSample, min_probability: float
) -> FloatArray:
    """Return each patient's probability of still being in the step when censoring is near certain.

    That is when their probability of being uncensored falls below `min_probability`.
    """
    step, model = sample.raw, hazards.censoring
    assert isinstance(step, FollowUpStep)
    budget = -np.log(min_probability) / model.predict_risk(sample.propensity_features)
    index = model.cumulative_hazard[1:].searchsorted(hazards.get_entry_hazard(step.start) + budget)
    time = np.append(model.times, np.inf)[index]
    x, hazard = select_columns(sample.x, step.outcome_columns), np.zeros(len(time))
    for cause in filter(None, (hazards.death, hazards.transition)):
        hazard += cause.model.get_hazard_through(time - step.start) * cause.model.predict_risk(x)
    return np.exp(-hazard) * (time < step.end)
