"""One stage of a regime that the user wrote: a label, or a function of the history."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.utils.errors import DTRError


def evaluate_user_policy(
    policy: Any, history: Callable[[], pd.DataFrame], patient_count: int, stage: int
) -> Any:
    """Return `policy` at `stage`: one label, or one for each of the rows of `history()`."""
    labels = _apply_policy(policy, history(), stage) if callable(policy) else policy
    if np.shape(labels) not in ((), (patient_count,)):
        raise DTRError(
            f"Stage {stage}: the regime returned shape {np.shape(labels)} for {patient_count:,} "
            "patients. Return one label, or one for each patient."
        )
    return labels


def _apply_policy(function: Any, history: pd.DataFrame, stage: int) -> Any:
    """Apply `function` to `history`, whether it was written for a table or for one patient."""
    try:
        try:
            labels = function(history)
        except ValueError, TypeError, AttributeError:
            labels = None
        # One label for a whole table may be an accident, as with `"ICU" in patient["site"]`.
        if np.ndim(labels) == 0:
            return [function(patient) for _, patient in history.iterrows()]
    except Exception as error:
        raise DTRError(
            f"Stage {stage}: the regime's function failed with {error!r}. It is given the history, "
            f"whose columns are {list(history.columns)}."
        ) from error
    if isinstance(labels, pd.Series) and not labels.index.equals(history.index):
        raise DTRError(f"Stage {stage}: the regime's function must keep its input's rows in order.")
    return labels
