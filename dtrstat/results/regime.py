"""The prediction methods of `DTRResults`."""

from typing import Any

import numpy as np
import pandas as pd

from dtrstat.results.store import ResultStore
from dtrstat.utils.errors import DTRError


class Regime:
    """One fitted rule for each stage."""

    _store: ResultStore

    @property
    def selected(self) -> dict[int, list[str]]:
        """The terms that each stage's rule uses; a factor or spline is kept or dropped whole."""
        return {
            encoder.stage: list(dict.fromkeys(encoder.column_terms[j] for j in policy.rule.columns))
            for encoder, policy in zip(self._store.encoders, self._store.policies, strict=True)
        }

    def predict(self, data: Any, stage: int | None = None) -> pd.Series:
        """The recommended treatment, in the data's own labels and on its index.

        Args:
            data: Patients, with the columns of this stage's rule and conditions.
            stage: From 1; it may be left out of a one-stage regime.

        Returns:
            A Series that is missing where a patient faces no decision.
        """
        index = self._get_stage_index(stage)
        encoder, policy = self._store.encoders[index], self._store.policies[index]
        features = encoder.encode_patients(data, policy.required_columns)
        return encoder.decode_arms(policy.predict_arms(features), features)

    def decision_function(self, data: Any, stage: int | None = None) -> pd.Series | pd.DataFrame:
        """The scores behind `predict`: each arm's against the reference arm, which scores 0.

        Args:
            data, stage: As for `predict`.

        Returns:
            With two arms, a Series that is positive where the second is better. With more, a
            DataFrame with a column for each arm; the best feasible arm is recommended.
        """
        index = self._get_stage_index(stage)
        encoder, policy = self._store.encoders[index], self._store.policies[index]
        features = encoder.encode_patients(data, policy.rule.columns)
        scores = np.full((len(encoder.arms), len(features.index)), np.nan)
        scores[0, features.rows] = 0
        scores[1:, features.rows] = policy.compute_scores(features.values)
        if len(encoder.arms) == 2:
            return pd.Series(scores[1], index=features.index, name=encoder.arms[1])
        return pd.DataFrame(scores.T, index=features.index, columns=list(encoder.arms))

    def _get_stage_index(self, stage: int | None) -> int:
        """Validate the stage number `stage`, and return its index from 0."""
        stage_count = len(self._store.encoders)
        if stage is None and stage_count == 1:
            return 0
        if isinstance(stage, int | np.integer) and stage is not True and 1 <= stage <= stage_count:
            return int(stage) - 1
        raise DTRError(f"`stage` must be a number from 1 to {stage_count}; got {stage!r}.")
