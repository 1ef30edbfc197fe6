"""The methods of `DTRResults` that ask whether tailoring helps, and for whom."""

from typing import Any

import pandas as pd

from dtrstat.data.extra_columns import read_second_outcome
from dtrstat.evaluation.value_estimate import check_alpha
from dtrstat.results.regime import Regime
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.threads import limit_blas_threads
lazy from dtrstat.evidence.patient_effects import build_effect_table
lazy from dtrstat.evidence.risk_ratio import RiskRatio, check_binary_outcome
lazy from dtrstat.evidence.second_outcome import estimate_outcome_values
lazy from dtrstat.evidence.stability import StagePatients
lazy from dtrstat.evidence.subgroups import build_subgroup_table
lazy from dtrstat.evidence.tailoring import build_tailoring_table, collect_stage_scores


class RegimeEvidence(Regime):
    """A regime with the evidence for its tailoring."""

    def test_tailoring(self) -> pd.DataFrame:
        """For each stage, a test that no term offered to the rule modifies the treatment effect.

        Returns:
            A DataFrame indexed by `stage`, with `p_value` and `statistic`, which is the
            chi-squared value on one degree of freedom that has that p-value.

        Examples:
            >>> fit = fit_dtr("Y1 ~ X3 + A1", data=datasets.setting(3).sample(500), n_boot=0)
            >>> bool(fit.test_tailoring().loc[1, "p_value"] < 0.05)
            True
        """
        study = self._store.require_study()
        stages = collect_stage_scores(study)
        with limit_blas_threads():
            return build_tailoring_table(study, stages)

    def estimate_subgroup_gains(
        self, by: str, over: Any = "observed", *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """`gain(over)` within each baseline subgroup; positive is better.

        Args:
            by: A column of the training data that was recorded before the first treatment, or a
                condition on such columns, such as "age > 65".
            over: A regime, as in `value_of`.
            alpha: All the intervals together have level 1 - `alpha`.

        Returns:
            A DataFrame indexed by level, with `n`, `estimate`, `ci_lower`, `ci_upper` and
            `interaction_p_value`, one test of equal gains that is repeated in each row. Levels of
            fewer than 10 patients are pooled as "(other)", which is left out if it is as small.

        Examples:
            >>> fit = fit_dtr("Y1 ~ X3 + A1", data=datasets.setting(3).sample(500), n_boot=0)
            >>> fit.estimate_subgroup_gains("X3 > 0").index.tolist()
            [False, True]
        """
        check_alpha(alpha)
        return build_subgroup_table(self._store.require_study(), by, over, alpha)

    def predict_effects(
        self, data: Any, stage: int | None = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Each patient's recommendation, with its effect in outcome units and its stability.

        Args:
            data: Patients, with the columns of this stage's formula and conditions.
            stage: From 1; it may be left out of a one-stage regime.
            alpha: Each interval has level 1 - `alpha`.

        Returns:
            A DataFrame on the index of `data`. `effect`, `ci_lower` and `ci_upper` are for
            `recommended` against the best other feasible arm, when later stages follow the regime;
            positive is better. `stability` is the share of the folds' refits that recommend it.
            Values are missing where a patient faces no decision, and effects without a choice.

        Examples:
            >>> data = datasets.setting(3).sample(500)
            >>> fit = fit_dtr("Y1 ~ X3 + A1", data=data, n_boot=0)
            >>> fit.predict_effects(data.head(3)).columns.tolist()
            ['recommended', 'effect', 'ci_lower', 'ci_upper', 'stability']
        """
        check_alpha(alpha)
        index, study = self._get_stage_index(stage), self._store.require_study()
        patients, scores = StagePatients(study, index + 1, data), collect_stage_scores(study)[index]
        with limit_blas_threads():
            return build_effect_table(patients, scores, alpha)

    def estimate_risk_ratio(
        self, over: Any = "observed", *, regime: Any = "learned", outcome: str | None = None
    ) -> RiskRatio:
        """The risk of a binary outcome under `regime` over that under `over`, as a `RiskRatio`.

        Args:
            over, regime: Regimes, as in `value_of`.
            outcome: A column coded 0 and 1, or a condition; by default, the fitted outcome.
        """
        study = self._store.require_study()
        if (data := study.data).spec.survival is not None:
            raise DTRError(
                "A risk ratio needs a binary `outcome`, not Surv(). Use estimate_survival_curve()."
            )
        if outcome is None:
            sign = 1 if data.maximize else -1
            check_binary_outcome(sign * data.trajectories.total_outcome, data.outcome_name)
        else:
            check_binary_outcome(read_second_outcome(data, outcome).total_outcome, outcome)
        ratio = RiskRatio(*estimate_outcome_values(study, [regime, over], "dr", outcome))
        if ratio.low_overlap:
            emit_warning(
                "This ratio is unreliable: too few patients were treated as one of the regimes "
                "recommends, and its interval is widened. See diagnostics()."
            )
        return ratio
