"""The budget curve of `DTRResults`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from dtrstat.constraints.spec import Budget, resolve_budget
from dtrstat.evaluation.value_estimate import check_alpha
from dtrstat.results.regime import Regime
from dtrstat.utils.errors import DTRError
from dtrstat.utils.threads import limit_blas_threads
lazy from dtrstat.evidence.constraint_estimates import build_budget_curve
lazy from dtrstat.report.conclusion import name_gain
lazy from dtrstat.report.plots.budget import plot_budget_curve

_MAX_SHARE_COUNT = 101


class BudgetCurves(Regime):
    """A regime with the gain from each size of a budget."""

    def estimate_budget_curve(
        self, stage: int, arm: Any, *, shares: Any = None, over: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The held-out gain of the regime learned under each `Budget(stage, arm, share)`.

        The curve is flat where the budget does not bind. The fit's other constraints are kept.

        Args:
            stage, arm: As in `Budget`.
            shares: The values of `max_share`; by default 0, 0.1 and so on to 1.
            over: A regime, as in `value_of`; by default, the one that gives `arm` to the fewest.
            alpha: Each paired interval has level 1 - `alpha`.

        Returns:
            A DataFrame indexed by `share`, with `gain`, `ci_lower` and `ci_upper`; positive is
            better. Infeasible shares are left out.

        Examples:
            >>> fit = fit_dtr("Y1 ~ X3 + A1", data=datasets.setting(3).sample(500), n_boot=0)
            >>> fit.estimate_budget_curve(1, 1, shares=[0, 0.3])["gain"].gt(0).tolist()
            [False, True]
        """
        check_alpha(alpha)
        stage, study = self._get_stage_index(stage) + 1, self._store.require_study()
        shares = np.arange(11) / 10 if shares is None else shares
        shares = list(shares) if isinstance(shares, Iterable) else [shares]
        if not 1 <= len(shares) <= _MAX_SHARE_COUNT:
            raise DTRError(f"`shares` must have 1 to {_MAX_SHARE_COUNT} values; got {len(shares)}.")
        distinct = {resolve_budget(study.data, Budget(stage, arm, share)) for share in shares}
        budgets = sorted(distinct, key=lambda budget: budget.limit)
        study.estimator.check_constraints(budgets)
        baseline = None if over is None else study.estimate_value(over, "dr")
        with limit_blas_threads():
            return build_budget_curve(study, budgets, baseline, alpha)

    def plot_budget_curve(
        self, stage: int, arm: Any, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """`estimate_budget_curve(stage, arm, **options)`, with its pointwise intervals."""
        curve = self.estimate_budget_curve(stage, arm, **options)
        data = self._store.require_study().data
        name = resolve_budget(data, Budget(self._get_stage_index(stage) + 1, arm, 0)).name
        y_label = f"{name_gain(data.maximize).capitalize()} in {data.outcome_name}"
        return plot_budget_curve(curve, x_label=f"Limit on the {name}", y_label=y_label, ax=ax)
