"""Learn dynamic treatment regimes from trials and health records."""

from dtrstat.utils.errors import DTRError, DTRWarning
from dtrstat.utils.version import VERSION as __version__
lazy from dtrstat import datasets
lazy from dtrstat.api.compare import compare
lazy from dtrstat.api.evaluate import evaluate_regimes
lazy from dtrstat.api.fit import fit_dtr
lazy from dtrstat.api.power import PowerEstimate, simulate_power
lazy from dtrstat.constraints.spec import Budget, MeanLimit
lazy from dtrstat.data import to_wide
lazy from dtrstat.doses.regimes import DoseShift
lazy from dtrstat.evaluation.value_estimate import ValueEstimate
lazy from dtrstat.events import EventFeature, build_stages, format_event_flow
lazy from dtrstat.evidence.risk_ratio import RiskRatio
lazy from dtrstat.methods.bowl import BOWL
lazy from dtrstat.methods.concave import Concave
lazy from dtrstat.methods.dtreslo import DTRESLO
lazy from dtrstat.methods.dwols import DWOLS
lazy from dtrstat.methods.dwsurv import DWSurv
lazy from dtrstat.methods.entropy import Entropy
lazy from dtrstat.methods.gest import GEstimation
lazy from dtrstat.methods.qlearning import QLearning
lazy from dtrstat.methods.sowl import SOWL
lazy from dtrstat.persistence.saved_results import SavedValue
lazy from dtrstat.report import (
    Comparison,
    Diagnostics,
    Finding,
    SensitivityAnalysis,
    StageSummary,
    Summary,
)
lazy from dtrstat.results.doses.results import DoseResults
lazy from dtrstat.results.results import DTRResults
lazy from dtrstat.results.saving import load
lazy from dtrstat.rules.auto.learner import Auto
lazy from dtrstat.rules.kernel.learner import Kernel
lazy from dtrstat.rules.linear import Linear
lazy from dtrstat.rules.neural.learner import Neural
lazy from dtrstat.rules.spline import Spline
lazy from dtrstat.rules.tree.learner import Tree
lazy from dtrstat.rules.wavelet import Wavelet
lazy from dtrstat.solvers.garrote import L1
lazy from dtrstat.trials.evaluation import RegimeEvaluation
lazy from dtrstat.trials.global_test import GlobalTest
lazy from dtrstat.trials.sample_size import compute_sample_size

__all__ = [
    "BOWL",
    "DTRESLO",
    "DWOLS",
    "L1",
    "SOWL",
    "Auto",
    "Budget",
    "Comparison",
    "Concave",
    "DTRError",
    "DTRResults",
    "DTRWarning",
    "DWSurv",
    "Diagnostics",
    "DoseResults",
    "DoseShift",
    "Entropy",
    "EventFeature",
    "Finding",
    "GEstimation",
    "GlobalTest",
    "Kernel",
    "Linear",
    "MeanLimit",
    "Neural",
    "PowerEstimate",
    "QLearning",
    "RegimeEvaluation",
    "RiskRatio",
    "SavedValue",
    "SensitivityAnalysis",
    "Spline",
    "StageSummary",
    "Summary",
    "Tree",
    "ValueEstimate",
    "Wavelet",
    "__version__",
    "build_stages",
    "compare",
    "compute_sample_size",
    "datasets",
    "evaluate_regimes",
    "fit_dtr",
    "format_event_flow",
    "load",
    "simulate_power",
    "to_wide",
]
