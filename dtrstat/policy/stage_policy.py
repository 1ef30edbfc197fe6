"""One stage's rule, with all that is needed to apply it to a new patient."""

from dataclasses import dataclass

import numpy as np

from dtrstat.data import EncodedFeatures
from dtrstat.data.level_scores import LevelTable, replace_level_codes
from dtrstat.nuisance.logistic import LogisticModel
from dtrstat.nuisance.scaling import Scaling
from dtrstat.nuisance.sklearn_adapter import ClassifierModel
from dtrstat.policy.arm_selection import mask_low_propensity_arms, select_arms
from dtrstat.policy.regions import UnsupportedRegion, collect_region_columns, mask_unsupported_arms
from dtrstat.policy.rule import Rule
from dtrstat.utils.linalg import make_row_chunks
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class PropensityThresholdMask:
    """Makes the arms whose propensity under `model` is below `min_propensity` infeasible.

    Attributes:
        columns, scaling: The design columns that `model` reads, and their scaling.
    """

    min_propensity: float
    columns: IntArray
    scaling: Scaling
    model: LogisticModel | ClassifierModel

    def __call__(self, x: FloatArray, feasible_mask: BoolArray | None) -> BoolArray:
        """Narrow `feasible_mask` for `x`, which holds `columns` in their own units."""
        propensity = self.model(self.scaling(x), feasible_mask)
        return mask_low_propensity_arms(propensity, self.min_propensity, feasible_mask)


@dataclass(frozen=True, eq=False)
class ConstantArmMask:
    """The `feasible_arms`, shape (arms,), that known probabilities leave for every patient."""

    feasible_arms: BoolArray

    @property
    def columns(self) -> IntArray:
        """The design columns that it reads: none."""
        return np.empty(0, np.intp)

    def __call__(self, x: FloatArray, feasible_mask: BoolArray | None) -> BoolArray:
        return np.broadcast_to(self.feasible_arms[:, None], (len(self.feasible_arms), len(x)))


@dataclass(frozen=True, eq=False)
class StagePolicy:
    """A `rule`, the `imputation_values` of its columns, and the restrictions on its arms.

    Attributes:
        arm_mask: What a minimum propensity leaves of the feasible arms.
        unsupported_regions: Where an arm is not recommended because it has no support.
        level_tables: The scores of the large factors that the rule and the mask read.
    """

    rule: Rule
    imputation_values: FloatArray
    arm_mask: PropensityThresholdMask | ConstantArmMask | None = None
    unsupported_regions: tuple[UnsupportedRegion, ...] = ()
    level_tables: tuple[LevelTable, ...] = ()

    @property
    def required_columns(self) -> IntArray:
        """The design columns that the rule reads, then those of the regions and of the mask."""
        columns = np.append(self.rule.columns, collect_region_columns(self.unsupported_regions))
        return columns if self.arm_mask is None else np.append(columns, self.arm_mask.columns)

    def compute_scores(self, x: FloatArray) -> FloatArray:
        """Return scores, shape (arms - 1, patients), for the rule's columns `x`; NaN is imputed."""
        x = replace_level_codes(self.level_tables, self.rule.columns, x)
        chunks = (x[rows] for rows in make_row_chunks(len(x)))
        imputed = (np.where(np.isnan(chunk), self.imputation_values, chunk) for chunk in chunks)
        return np.concatenate([self.rule.compute_scores(chunk) for chunk in imputed], axis=1)

    def compute_feasible_mask(self, encoded: EncodedFeatures, arm_count: int) -> BoolArray | None:
        """Return which of `arm_count` arms the patients of `predict_arms` may be recommended."""
        regions, mask = self.unsupported_regions, encoded.feasible_mask
        widths = len(self.rule.columns), len(collect_region_columns(regions))
        _, region_x, mask_x = np.split(encoded.values, np.cumsum(widths), axis=1)
        if self.arm_mask is not None:
            mask_x = replace_level_codes(self.level_tables, self.arm_mask.columns, mask_x)
            mask = self.arm_mask(mask_x, mask)
        return mask_unsupported_arms(regions, region_x, arm_count, mask)

    def predict_arms(self, encoded: EncodedFeatures) -> IntArray:
        """Return the best feasible arm of each patient, `encoded` on `required_columns`."""
        scores = self.compute_scores(encoded.values[:, : len(self.rule.columns)])
        return select_arms(scores, self.compute_feasible_mask(encoded, len(scores) + 1))
