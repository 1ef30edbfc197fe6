"""Text, HTML, LaTeX and plots from plain tables; nothing here estimates anything."""

lazy from dtrstat.report.comparison import Comparison
lazy from dtrstat.report.conclusion import Conclusion
lazy from dtrstat.report.diagnostics import Diagnostics, Finding
lazy from dtrstat.report.plots.checks import plot_balance, plot_overlap
lazy from dtrstat.report.plots.estimates import plot_coefficients, plot_path, plot_values
lazy from dtrstat.report.plots.flow import plot_flow
lazy from dtrstat.report.plots.rules import plot_rule, plot_tree
lazy from dtrstat.report.sensitivity import SensitivityAnalysis
lazy from dtrstat.report.stages import LinearSummary, NonlinearSummary, StageSummary, TreeNode
lazy from dtrstat.report.summary import Summary

__all__ = [
    "Comparison",
    "Conclusion",
    "Diagnostics",
    "Finding",
    "LinearSummary",
    "NonlinearSummary",
    "SensitivityAnalysis",
    "StageSummary",
    "Summary",
    "TreeNode",
    "plot_balance",
    "plot_coefficients",
    "plot_flow",
    "plot_overlap",
    "plot_path",
    "plot_rule",
    "plot_tree",
    "plot_values",
]
