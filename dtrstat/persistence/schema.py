"""The names under which classes and their fields are saved.

The saved names are part of the file format and never change. After renaming a Python attribute,
change only its keyword here. A new field takes one keyword and needs a default that preserves the
behaviour of older files; a new class takes one `define_type` call. Any other change needs a new
format number and a migration in `file_format`.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from dtrstat.data.encoder import StageEncoder
from dtrstat.data.external import CohortDefinition, SurvivalDefinition
from dtrstat.data.feasibility import Restriction
from dtrstat.data.level_scores import LevelTable
from dtrstat.data.schema import ColumnSchema
from dtrstat.doses.rules import (
    DoseCap,
    DoseRule,
    DoseSupport,
    LinearDoseRule,
    MeanDoseModel,
    QuadraticDoseRule,
)
from dtrstat.evaluation.external_validation import StudyDefinition
from dtrstat.formula.design import Design
from dtrstat.formula.variable import Variable
from dtrstat.nuisance.adaptive.conditions import Condition, ConditionBasis, IndexTerm
from dtrstat.nuisance.basis_selection import OutcomeBasis
from dtrstat.nuisance.logistic import LogisticModel
from dtrstat.nuisance.scaling import Scaling
from dtrstat.persistence.saved_results import SavedResults, SavedValue
from dtrstat.policy.regions import (
    LevelCondition,
    LinearFeature,
    ThresholdCondition,
    UnsupportedRegion,
)
from dtrstat.policy.rule import Rule
from dtrstat.policy.stage_policy import ConstantArmMask, PropensityThresholdMask, StagePolicy
from dtrstat.report import (
    Conclusion,
    Finding,
    LinearSummary,
    NonlinearSummary,
    StageSummary,
    Summary,
    TreeNode,
)
from dtrstat.report.constraints import ConstraintSummary
from dtrstat.report.stages import DoseSummary
from dtrstat.rules.additive import AdditiveRule
from dtrstat.rules.auto.stack import StackedRule
from dtrstat.rules.boosted.learner import BoostedRule
from dtrstat.rules.boundary.learner import BoundaryRule
from dtrstat.rules.boundary.sigmoid import Sigmoid
from dtrstat.rules.kernel.learner import KernelRule
from dtrstat.rules.linear import LinearRule
from dtrstat.rules.neural.learner import NeuralRule
from dtrstat.rules.neural.network import Network
from dtrstat.rules.quantile_transform import QuantileTransform
from dtrstat.rules.spline import SplineRule
from dtrstat.rules.tree.learner import TreeRule
from dtrstat.rules.tree.search import Splits
from dtrstat.rules.wavelet import WaveletRule


class SavedType(NamedTuple):
    """The saved name of a class, and the saved key of each Python attribute."""

    name: str
    keys: Mapping[str, str]


SCHEMA: dict[type, SavedType] = {}


def define_type(cls: type, name: str, keys: str = "", /, **renamed_keys: str) -> None:
    """Add `cls` to `SCHEMA`. It inherits the keys of its base classes.

    Args:
        cls: A dataclass.
        name: Its saved type name.
        keys: Space-separated saved keys whose Python attributes have the same names.
        **renamed_keys: The other saved keys, by Python attribute. A property that is listed is
            written too, and on loading must equal its recomputed value.
    """
    own_keys = {key: key for key in keys.split()} | renamed_keys
    SCHEMA[cls] = SavedType(name, _collect_inherited_keys(cls) | own_keys)


def get_saved_type(cls: Any) -> SavedType:
    """Return the saved names of the dataclass `cls`.

    What `SCHEMA` does not list, such as a user's rule class, is saved under its Python name.
    """
    name, keys = SCHEMA.get(cls) or (cls.__name__, _collect_inherited_keys(cls))
    return SavedType(name, {f.name: f.name for f in fields(cls) if f.init} | dict(keys))


def _collect_inherited_keys(cls: type) -> dict[str, str]:
    bases = [SCHEMA[base] for base in reversed(cls.__mro__) if base in SCHEMA]
    return {attribute: key for base in bases for attribute, key in base.keys.items()}


define_type(
    SavedResults,
    "Record",
    "tidy path definition",
    encoders="readers",
    policies="decisions",
    summary="printed",
    standard_deviations="spreads",
    value="held_out",
)
define_type(StudyDefinition, "StudyDefinition", "cohort n_folds n_boot seed cohort_digest")
define_type(
    CohortDefinition,
    "CohortDefinition",
    "formulas propensity outcome_model dropout missing cluster weights verified schema "
    "estimator_options survival",
)
define_type(
    SurvivalDefinition,
    "SurvivalDefinition",
    "horizon estimand decision_times censoring_model is_unrestricted event_code",
)
define_type(SavedValue, "SavedValue", "estimate se interval unsupported low_overlap text")

define_type(
    StageEncoder,
    "StageEncoder",
    "stage treatment arms design impute schema has_interval_arms",
    eligibility="eligible",
    restrictions="feasible",
    earlier_eligibility="earlier",
    censoring_conditions="lost",
)
define_type(
    ColumnSchema,
    "ColumnSchema",
    "name kind levels rare_level_digests is_ordered is_required typical_range plausible_range "
    "presence_conditions",
)
define_type(Restriction, "Restriction", "condition arms")
define_type(Design, "Design", "variables", column_specs="columns", column_names="names")
define_type(
    Variable,
    "Variable",
    "kind levels state scalings rare_digests saved_name score_labels",
    expression="text",
    missing_level="gap",
)

define_type(
    StagePolicy,
    "Decision",
    "rule unsupported_regions level_tables",
    imputation_values="fill",
    arm_mask="guard",
)
define_type(UnsupportedRegion, "UnsupportedRegion", "arm conditions")
define_type(ThresholdCondition, "ThresholdCondition", "feature threshold is_above")
define_type(LevelCondition, "LevelCondition", "feature codes")
define_type(LevelTable, "LevelTable", "column scores")
define_type(LinearFeature, "LinearFeature", "columns coefficients imputation_values")
define_type(PropensityThresholdMask, "Guard", "columns scaling model", min_propensity="least")
define_type(ConstantArmMask, "Shortlist", feasible_arms="open_arms")
define_type(LogisticModel, "LogisticModel", "coef ridge reason basis")
define_type(ConditionBasis, "ConditionBasis", "conditions products")
define_type(Condition, "Condition", "terms coef is_indicator")
define_type(IndexTerm, "IndexTerm", "column kind location")
define_type(
    Scaling,
    "Scaling",
    "center",
    inverse_scale="precision",
    is_binary="binary",
    is_complete="complete",
)

define_type(Rule, "Rule", "columns")
define_type(LinearRule, "LinearRule", "coef")
define_type(AdditiveRule, "AdditiveRule", "factors coef", transform="warp")
define_type(SplineRule, "SplineRule", "levels")
define_type(WaveletRule, "WaveletRule", "wavelet levels")
define_type(KernelRule, "KernelRule", "landmarks bandwidths coef kernel", transform="warp")
define_type(NeuralRule, "NeuralRule", "network", transform="warp")
define_type(TreeRule, "TreeRule", "splits leaves")
define_type(BoostedRule, "BoostedRule", "features leaves", thresholds="cuts")
define_type(Sigmoid, "Sigmoid", "coef knots")
define_type(BoundaryRule, "BoundaryRule", "transform sigmoids coef")
define_type(StackedRule, "StackedRule", "members weights intercept", score_scales="sharpness")
define_type(DoseRule, "DoseRule", "coef dose_range support")
define_type(LinearDoseRule, "LinearDoseRule")
define_type(QuadraticDoseRule, "QuadraticDoseRule")
define_type(
    DoseSupport,
    "DoseSupport",
    "columns scaling mean_model knots offsets limits caps",
    empty_intervals="gaps",
)
define_type(DoseCap, "DoseCap", "position threshold is_above dose is_upper")
define_type(MeanDoseModel, "MeanDoseModel", "conditions basis coef")
define_type(
    OutcomeBasis,
    "OutcomeBasis",
    "linear_columns knot_columns knots column_pairs term_functions term_codes",
)
define_type(QuantileTransform, "Warp", "knots levels")
define_type(Network, "Network", "layers")
define_type(Splits, "Splits", "features", thresholds="cuts")

define_type(
    Summary,
    "Summary",
    "n_patients outcome maximize method values stages value_method resampled level n_clusters "
    "weights notes findings footer evidence is_proportion value_legend constraints constraint_cost",
)
define_type(
    ConstraintSummary, "ConstraintSummary", "name limit is_share is_binding is_tied attained"
)
define_type(
    Conclusion,
    "Conclusion",
    "verdict static_regime gain gain_lower gain_upper is_learned_static p_values modified_stages "
    "nonlinear_stages",
)
define_type(Finding, "Finding", "stage severity message advice")
define_type(
    StageSummary,
    "StageSummary",
    "treatment arms n shares rule eligible feasible filled definitions",
)
define_type(LinearSummary, "LinearSummary", "coefficients dropped digits report_digits")
define_type(DoseSummary, "DoseSummary", "is_quadratic quartiles limits")
define_type(NonlinearSummary, "NonlinearSummary", "name importance")
define_type(TreeNode, "TreeNode", "label n yes_if no_if yes no")
