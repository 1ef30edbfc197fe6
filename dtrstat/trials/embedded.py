"""Enumerate the regimes that a trial's randomisations embed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product

import numpy as np

from dtrstat.data import DecisionStep, DTRData
from dtrstat.evaluation.cross_fitting import FixedRegime
from dtrstat.trials.tailoring import Subgroups
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, IntArray

MAX_REGIMES = 128

type _Path = tuple[tuple[str, IntArray], ...]
"""For each stage so far, the text of its policy and an arm for each patient of the cohort."""


def list_embedded_regimes(
    data: DTRData, subgroups: Sequence[Subgroups]
) -> tuple[dict[str, FixedRegime], list[str]]:
    """Return the embedded regimes of `data` by label, and notes on the arms that are left out.

    At each stage a regime names an arm for each of the `subgroups` that its followers reach, among
    the feasible arms that those followers received.
    """
    enumerator = _Enumerator(data, subgroups)
    cohort_mask = np.ones(data.trajectories.patient_count, bool)
    paths = list(islice(enumerator.iter_paths((), cohort_mask), MAX_REGIMES + 1))
    if len(paths) > MAX_REGIMES:
        raise DTRError(
            f"The design embeds more than {MAX_REGIMES} regimes. Name those to compare in "
            "regimes=, or shorten tailor_by=."
        )
    regimes: dict[str, FixedRegime] = {
        _format_path(path): tuple(arms for _, arms in path) for path in paths
    }
    return regimes, list(enumerator.notes)


def _format_path(path: _Path) -> str:
    texts = [text for text, _ in path if text]
    has_inner_condition = any(" if " in text for text in texts[:-1])
    return ("; then " if has_inner_condition else ", then ").join(texts)


@dataclass
class _Enumerator:
    """A depth-first search of the stages. Equal policies share an array, and so outcome models."""

    data: DTRData
    subgroups: Sequence[Subgroups]
    notes: dict[str, None] = field(default_factory=dict)
    _arrays: dict[tuple[int, bytes], IntArray] = field(default_factory=dict)

    def iter_paths(self, path: _Path, is_follower: BoolArray) -> Iterator[_Path]:
        """Yield the completions of `path`, whose followers have `is_follower`, shape (cohort,)."""
        if len(path) == len(self.subgroups):
            yield path
            return
        step, subgroups = (
            self.data.trajectories.decision_steps[len(path)],
            self.subgroups[len(path)],
        )
        feasible = np.ones((subgroups.membership.shape[1], step.arm_count), bool)
        if step.feasible_mask is not None:
            feasible[subgroups.codes] = step.feasible_mask.T
        options = self._list_options(step, path, is_follower[step.rows], feasible)
        for choice in product(*options.values()):
            policy = feasible.argmax(axis=1)
            policy[list(options)] = choice
            arms = self._expand_policy(step, policy)
            is_consistent = is_follower.copy()
            is_consistent[step.rows] &= step.arm == arms[step.rows]
            text = self._format_policy(step.stage, dict(zip(options, choice, strict=True)))
            yield from self.iter_paths((*path, (text, arms)), is_consistent)

    def _list_options(
        self, step: DecisionStep, path: _Path, is_follower: BoolArray, feasible: BoolArray
    ) -> dict[int, list[int]]:
        """Return each subgroup's candidate arms; `feasible` has shape (subgroups, arms)."""
        subgroups, options = self.subgroups[step.stage - 1], {}
        is_received = np.zeros_like(feasible)
        is_received[subgroups.codes[is_follower], step.arm[is_follower]] = True
        for subgroup in np.flatnonzero(is_received.any(axis=1)).tolist():
            is_candidate = feasible[subgroup] & is_received[subgroup]
            is_candidate = is_candidate if is_candidate.any() else feasible[subgroup]
            options[subgroup] = np.flatnonzero(is_candidate).tolist()
            if omitted := np.flatnonzero(feasible[subgroup] & ~is_candidate).tolist():
                condition = subgroups.describe_subgroup(subgroup)
                context = f' after "{_format_path(path)}"' * bool(path)
                context += f" where {condition}" * bool(condition)
                labels = " or ".join(self._format_arm(step.stage, arm) for arm in omitted)
                self.notes[
                    f"Stage {step.stage}: nobody received {labels}{context}, so no regime does."
                ] = None
        return options

    def _expand_policy(self, step: DecisionStep, policy: IntArray) -> IntArray:
        key = step.stage, policy.tobytes()
        if key not in self._arrays:
            self._arrays[key] = np.zeros(len(step.reward), np.int16)
            self._arrays[key][step.rows] = policy[self.subgroups[step.stage - 1].codes]
        return self._arrays[key]

    def _format_arm(self, stage: int, arm: int) -> str:
        encoder = self.data.encoders[stage - 1]
        label = encoder.arms[arm]
        return label if isinstance(label, str) else f"{encoder.treatment} = {label}"

    def _format_policy(self, stage: int, arms: dict[int, int]) -> str:
        """Return the text of `arms`, by subgroup; empty if no follower faces `stage`."""
        if not arms:
            return ""
        labels = {subgroup: self._format_arm(stage, arm) for subgroup, arm in arms.items()}
        text, spec = (
            self.subgroups[stage - 1].format_policy(labels),
            self.data.spec.stages[stage - 1],
        )
        if spec.eligible is None or spec.treatment in spec.eligible.column_names:
            return text
        return f"{text if len(set(arms.values())) == 1 else f'({text})'} if {spec.eligible.text}"
