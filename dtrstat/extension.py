"""The one import path for users' own methods and rule classes."""

from dtrstat.induction.backward_induction import run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import CensoringData
from dtrstat.methods.base import Method, MethodFit, StepWarmStart, TrainingData
from dtrstat.methods.owl import OutcomeWeightedLearning
from dtrstat.methods.regression import BackwardRegression, StageRegression
from dtrstat.methods.stagewise import fit_stagewise
from dtrstat.objectives.least_squares import build_least_squares
from dtrstat.objectives.surrogates import SURROGATES
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import BasisLearner, LearnerOptions, RuleFeatures, RuleLearner, StageFit
from dtrstat.rules.nonlinear import NonlinearLearner
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.typing import FloatArray

__all__ = [
    "SURROGATES",
    "ArmScores",
    "BackwardRegression",
    "BasisLearner",
    "CensoringData",
    "DecisionData",
    "FloatArray",
    "LearnerOptions",
    "Method",
    "MethodFit",
    "NonlinearLearner",
    "OutcomeWeightedLearning",
    "Rule",
    "RuleFeatures",
    "RuleLearner",
    "StageFit",
    "StageRegression",
    "StepWarmStart",
    "TrainingData",
    "build_least_squares",
    "fit_stagewise",
    "run_backward_induction",
]
