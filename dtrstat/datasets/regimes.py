"""Convert each form of a regime to one function that selects arms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.datasets.stage import Stage
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import IntArray
from dtrstat.utils.user_policy import evaluate_user_policy

Policy = Callable[[int, Callable[[], pd.DataFrame], int], IntArray]
"""(stage number, factory of the history table, its row count) to indices in the stage's arms."""


def make_policy(regime: Any, stages: Sequence[Stage]) -> Policy | None:
    """Return the function that follows `regime` through `stages`, or None for observed care."""
    if isinstance(regime, str) and regime == "observed":
        return None
    is_fitted = hasattr(regime, "predict")
    if not is_fitted and not (isinstance(regime, tuple | list) and len(regime) == len(stages)):
        raise DTRError(
            f"Cannot follow the regime {regime!r:.80}. Give a fitted regime, 'observed', or a "
            f"tuple with one label or function for each of the {len(stages)} stages."
        )

    def select_arms(number: int, history: Callable[[], pd.DataFrame], row_count: int) -> IntArray:
        if is_fitted:
            recommendations = regime.predict(history(), number)
        else:
            recommendations = evaluate_user_policy(regime[number - 1], history, row_count, number)
        return _encode_arms(recommendations, stages[number - 1].arms, number, row_count)

    return select_arms


def _encode_arms(
    recommendations: Any, arms: tuple[Any, ...], number: int, row_count: int
) -> IntArray:
    codes, labels = pd.factorize(
        pd.Series(recommendations if np.ndim(recommendations) else [recommendations])
    )
    label_indices = [arms.index(label) if label in arms else -1 for label in labels]
    indices = np.broadcast_to(
        np.array([*label_indices, -1])[codes], row_count
    )  # Missing has code -1.
    if (indices < 0).any():
        unknown = [label for label in labels.tolist() if label not in arms] or "nothing"
        raise DTRError(
            f"Stage {number}: the regime recommended {unknown!s:.60} for "
            f"{(indices < 0).sum():,} of {row_count:,} patients. Recommend one of {list(arms)}."
        )
    return indices
