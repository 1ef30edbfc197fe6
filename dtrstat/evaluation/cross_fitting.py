"""Value regimes on patients whom no part of the fitting has seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dtrstat.data.splitter import split_trajectories
from dtrstat.data.survival.steps import get_follow_up_steps
from dtrstat.data.trajectories import Trajectories
from dtrstat.evaluation.aipw import AIPWScorer, FoldData, FoldQValues, HeldOutStep
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.evaluation.nuisance_bias import estimate_score_biases
from dtrstat.evaluation.resampling import ResamplingDesign
from dtrstat.evaluation.value_estimate import ValueEstimate, build_value_estimate
from dtrstat.induction.adherence import AdherenceWeights, compute_adherence
from dtrstat.induction.decision_data import get_unsupported_regions
from dtrstat.induction.nuisance_fitting import FittedNuisance, StepRegions
from dtrstat.induction.step_data import StepData
from dtrstat.policy.rule import Rule
from dtrstat.scores.pseudo_outcomes import compute_ipw_scores
from dtrstat.utils.errors import DTRError
from dtrstat.utils.parallel import ParallelRunner
from dtrstat.utils.typing import FloatArray, IntArray

type FixedRegime = tuple[IntArray | None, ...]
"""For each stage, an arm for every patient of the cohort, or None for the arm they received."""

_SPLIT_COUNT = 3
_SINGLE_SPLIT_PATIENT_COUNT = 20_000


@dataclass(frozen=True)
class FoldFit:
    """What was fitted to the patients `train`, without the patients `test`.

    Attributes:
        rules: The learned regime, if one was asked for.
        scores, recommended_arms: That regime's score and arms for each held-out patient.
        held_out_steps: The predictions behind `scores`, by step index.
        unconstrained_rules: `rules` before any constraints were imposed.
        final_q_values: As in `AIPWScorer`.
        regions: The cohort's unsupported regions, until there are `nuisances`, which hold them.
    """

    train: IntArray
    test: IntArray
    nuisances: tuple[FittedNuisance, ...] = ()
    rules: tuple[Rule, ...] = ()
    scores: FloatArray | None = None
    recommended_arms: IntArray | None = None
    converged: bool = True
    held_out_steps: dict[int, HeldOutStep] = field(default_factory=dict)
    unconstrained_rules: tuple[Rule, ...] = ()
    final_q_values: FoldQValues | None = None
    regions: StepRegions | None = None


def _fit_fold(
    shared: tuple[RegimeEstimator, Trajectories, StepRegions],
    split: tuple[IntArray, IntArray],
) -> FoldFit:
    """Learn a regime on the training patients of `split`, and score it on the others.

    The fold has the whole cohort's unsupported regions, which depend on no later outcome: the
    value is that of a regime which obeys them.
    """
    (estimator, trajectories, regions), (train, test) = shared, split
    fit = estimator.fit(trajectories.select_patients(train), regions=regions)
    rules, nuisances = fit.stage_rules, FittedNuisance.from_steps(fit.steps)
    test_data = estimator.build_fold_data(trajectories, test, nuisances)
    scorer = AIPWScorer(FoldData(train, fit.steps), test_data)
    scores, steps = scorer.score_steps(rules)
    arms = test_data.recommend_arms(rules)
    return FoldFit(
        train,
        test,
        nuisances,
        rules,
        scores,
        arms,
        fit.has_converged,
        steps,
        fit.unconstrained_rules,
        scorer.final_q_values,
    )


def build_fold_scorer(
    estimator: RegimeEstimator,
    trajectories: Trajectories,
    fold: FoldFit,
    final_q_values: FoldQValues | None = None,
) -> AIPWScorer:
    """Return the scorer of `fold` of `trajectories`; `estimator` fits any nuisances it lacks.

    `final_q_values` are those of `fold`, if `trajectories` have the outcome that it was fitted to.
    """
    train = estimator.build_fold_data(trajectories, fold.train, fold.nuisances, fold.regions)
    nuisances = FittedNuisance.from_steps(train.steps)
    return AIPWScorer(
        train,
        estimator.build_fold_data(trajectories, fold.test, nuisances),
        final_q_values=final_q_values,
    )


def _score_fold(
    shared: tuple[RegimeEstimator, Trajectories, Sequence[FixedRegime], bool], fold: FoldFit
) -> tuple[FoldFit, list[tuple[FloatArray, dict[int, HeldOutStep]]]]:
    estimator, trajectories, regimes, keeps_steps = shared
    scorer = build_fold_scorer(estimator, trajectories, fold, fold.final_q_values)
    fold = replace(fold, nuisances=FittedNuisance.from_steps(scorer.train.steps))
    results = map(scorer.score_steps, regimes)
    return fold, [(scores, steps if keeps_steps else {}) for scores, steps in results]


@dataclass(eq=False)
class CrossFitter:
    """Cross-fitted values, all on the same folds. Higher is better throughout.

    Attributes:
        steps: Fitted to the whole cohort; they give the support for a regime and its IPW value.
    """

    estimator: RegimeEstimator
    trajectories: Trajectories
    steps: Sequence[StepData]
    n_folds: int
    n_boot: int
    runner: ParallelRunner
    _folds: list[FoldFit] = field(default_factory=list, init=False)

    @cached_property
    def fold_splits(self) -> list[tuple[IntArray, IntArray]]:
        """The training and held-out patients of every fold of every split."""
        trajectories, rng = self.trajectories, np.random.default_rng([self.estimator.seed, 1])
        count = _SPLIT_COUNT if trajectories.patient_count < _SINGLE_SPLIT_PATIENT_COUNT else 1
        return [
            f for _ in range(count) for f in split_trajectories(trajectories, self.n_folds, rng)
        ]

    @cached_property
    def resampling_design(self) -> ResamplingDesign:
        """What the estimates need for their intervals."""
        data, seed = self.trajectories, self.estimator.seed
        limits = next((step.estimand.limits for step in get_follow_up_steps(data)), None)
        return ResamplingDesign(
            data.weights, data.cluster_ids, data.total_outcome, self.n_boot, seed, limits
        )

    @property
    def _regions(self) -> StepRegions:
        return [get_unsupported_regions(step) for step in self.steps]

    @cached_property
    def fitted_folds(self) -> list[FoldFit]:
        """The folds, each with its own learned regime."""
        shared = self.estimator, self.trajectories, self._regions
        self._folds = self.runner.map_items(_fit_fold, shared, self.fold_splits, "Held-out value")
        return self._folds

    @property
    def nuisance_folds(self) -> list[FoldFit]:
        """The folds, with whatever has been fitted to them so far."""
        return self._folds or [FoldFit(*split, regions=self._regions) for split in self.fold_splits]

    @cached_property
    def recommended_arms(self) -> IntArray:
        """Each patient's arms from a fit without them, shape (splits, stages, patients)."""
        return self.join_folds([fold.recommended_arms for fold in self.fitted_folds])

    @cached_property
    def learned_value(self) -> ValueEstimate:
        """The value of the learning procedure."""
        scores = self.join_folds([fold.scores for fold in self.fitted_folds])
        biases = self.estimate_learned_biases(self.steps)
        return self.build_estimate(scores, self.compute_adherence(None), biases)

    def estimate_learned_biases(self, steps: Sequence[StepData]) -> FloatArray:
        """Return the bias that the nuisance models of `steps` leave in each learned score."""
        fold_steps = [fold.held_out_steps for fold in self.fitted_folds]
        regimes = [tuple(arms) for arms in self.recommended_arms]
        return estimate_score_biases(steps, fold_steps, self.n_folds, regimes)

    def estimate_fixed_values(self, regimes: Sequence[FixedRegime]) -> list[ValueEstimate]:
        """Return the values of `regimes`, which were not learned from these patients."""
        folds = self.nuisance_folds
        shared = self.estimator, self.trajectories, regimes, len(folds) > self.n_folds
        results = self.runner.map_items(_score_fold, shared, folds, "Fixed regimes")
        self._folds = [fold for fold, _ in results]
        values = []
        for index, regime in enumerate(regimes):
            scores, fold_steps = zip(*(row[index] for _, row in results), strict=True)
            biases = estimate_score_biases(self.steps, fold_steps, self.n_folds, [regime])
            adherence = self.compute_adherence(regime)
            values.append(self.build_estimate(self.join_folds(scores), adherence, biases))
        return values

    def estimate_ipw_value(self, regime: FixedRegime | None) -> ValueEstimate:
        """Return the normalised IPW value of `regime`, or of the learned regime for None."""
        return self.build_ipw_estimate(self.compute_adherence(regime))

    def build_ipw_estimate(self, adherence: Sequence[AdherenceWeights]) -> ValueEstimate:
        """Return the normalised IPW value, given each split's `adherence` to a regime."""
        weights = self.trajectories.weights
        if not all(split.ip_weights[-1].any() for split in adherence):
            raise DTRError("No patient followed this regime throughout, so it has no IPW value.")
        outcome = np.nan_to_num(self.trajectories.total_outcome)
        scores = [compute_ipw_scores(outcome, weights, split.ip_weights[-1]) for split in adherence]
        return build_value_estimate(
            np.array(scores), self.resampling_design, adherence, has_outcome_model=False
        )

    def compute_adherence(self, regime: FixedRegime | None) -> list[AdherenceWeights]:
        """Return the adherence to `regime` or, for None, to each split's learned regimes."""
        regimes = [tuple(arms) for arms in self.recommended_arms] if regime is None else [regime]
        return [compute_adherence(self.steps, self.trajectories.weights, r) for r in regimes]

    def build_estimate(
        self,
        scores: FloatArray,
        adherence: Sequence[AdherenceWeights],
        score_biases: FloatArray | float = 0.0,
    ) -> ValueEstimate:
        """Return the estimate for `scores`, shape (splits, patients), given their `adherence`."""
        return build_value_estimate(
            scores, self.resampling_design, adherence, score_biases=score_biases
        )

    def join_folds(self, fold_arrays: Sequence[np.ndarray | None]) -> np.ndarray:
        """Join `fold_arrays`, shape (..., held-out patients), as (splits, ..., patients)."""
        arrays = [np.asarray(array) for array in fold_arrays]
        shape = len(arrays) // self.n_folds, *arrays[0].shape[:-1], self.trajectories.patient_count
        joined = np.empty(shape, arrays[0].dtype)
        for k, (array, (_, test)) in enumerate(zip(arrays, self.fold_splits, strict=True)):
            joined[k // self.n_folds][..., test] = array
        return joined
