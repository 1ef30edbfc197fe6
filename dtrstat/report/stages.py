"""Plain descriptions of a stage and of its rule."""

from dataclasses import dataclass, field

import pandas as pd

from dtrstat.report.frames import Label, conform_frame, to_json_label
from dtrstat.utils.errors import DTRError

INTERCEPT = "Intercept"
ROUNDING_TOLERANCE = 0.005
"""The share of recommendations that rounding the coefficients in the report may change."""


@dataclass(frozen=True, eq=False)
class LinearSummary:
    """A rule whose scores are sums of coefficients times terms.

    Attributes:
        coefficients: One row for each non-reference arm and kept term, printed in full and in
            order. Columns `treatment` (the arm's label), `term` ("Intercept" for the constant),
            `estimate`; optionally `ci_lower`, `ci_upper` and `selection_frequency` (0 to 1),
            absent or NaN where unknown. The highest score wins, and a tie goes to the earlier arm.
        dropped: Terms that l1 removed: `term`, and optionally `selection_frequency`.
        digits: Significant digits (1 to 17) at which the coefficients reproduce the
            recommendations. Each estimate `x` is printed as `float(f"{x:.{digits}g}")`.
        report_digits: Those at which they reproduce all but `ROUNDING_TOLERANCE` of them; None if
            unknown.
    """

    coefficients: pd.DataFrame
    dropped: pd.DataFrame = field(default_factory=pd.DataFrame)
    digits: int = 3
    report_digits: int | None = None

    def __post_init__(self) -> None:
        optional = ["ci_lower", "ci_upper", "selection_frequency"]
        vars(self).update(
            coefficients=conform_frame(
                self.coefficients, ["treatment", "term"], ["estimate"], optional
            ),
            dropped=conform_frame(self.dropped, ["term"], optional=["selection_frequency"]),
        )
        for digits in (self.digits, self.report_digits):
            if digits is not None and not 1 <= digits <= 17:
                raise DTRError(f"digits must be between 1 and 17, not {digits}.")


@dataclass(frozen=True, eq=False)
class DoseSummary(LinearSummary):
    """A dose rule, whose stage has no arms. A coefficient's `treatment` names the dose.

    Attributes:
        is_quadratic: Whether the coefficients are those of the dose and of its square in the
            effect, rather than those of the recommended dose.
        quartiles: The three quartiles of the recommended doses.
        limits: A sentence on the range and the support within which the dose is kept.
    """

    is_quadratic: bool = False
    quartiles: tuple[float, ...] = ()
    limits: str = ""


@dataclass(frozen=True, eq=False)
class NonlinearSummary:
    """A rule whose coefficients are not interpretable.

    Attributes:
        name: The rule class, as in "a <name> rule": "spline", "Gaussian kernel".
        importance: Columns `variable` and `share` (0 to 1), in any order of rows.
    """

    name: str
    importance: pd.DataFrame

    def __post_init__(self) -> None:
        vars(self).update(importance=conform_frame(self.importance, ["variable"], ["share"]))


@dataclass(frozen=True)
class TreeNode:
    """A leaf, `TreeNode(label, n)`, or a split, `TreeNode(yes_if=, no_if=, yes=, no=)`.

    Attributes:
        label: The arm that a leaf recommends.
        n: The patients in a leaf.
        yes_if, no_if: The condition that leads to each branch: "age > 65", "age <= 65".
        yes, no: The branches.
    """

    label: Label | None = None
    n: int = 0
    yes_if: str = ""
    no_if: str = ""
    yes: TreeNode | None = None
    no: TreeNode | None = None

    def __post_init__(self) -> None:
        is_set = [bool(part) for part in (self.yes_if, self.no_if, self.yes, self.no)]
        if is_set != [self.label is None] * 4:
            raise DTRError("A tree node needs either a label, or two conditions and two branches.")
        if self.label is not None:
            vars(self).update(label=to_json_label(self.label))

    def get_branches(self) -> list[tuple[str, TreeNode]]:
        """Return each branch with its condition; none for a leaf."""
        return [(self.yes_if, self.yes), (self.no_if, self.no)] if self.yes and self.no else []


@dataclass(frozen=True, eq=False)
class StageSummary:
    """One decision of a regime.

    Attributes:
        treatment: The treatment column's name.
        arms: Two or more labels, the reference arm first; none for a dose.
        n: The patients who faced this decision.
        shares: The share of them (0 to 1) recommended each arm, in the order of `arms`.
        rule: The learned rule.
        eligible: Who faces the decision, such as "status == 'phase2'"; empty for everyone.
        feasible: One line for each restriction of the arms, such as "stay or taper if
            responder == 1". Leave it empty only if all arms are always feasible: the wording of the
            rule depends on it.
        filled: What replaces a missing covariate: columns `variable` and `value` (a number,
            printed in full, or a level).
        definitions: One line for each column that is computed from constants of the training
            data, such as "scale(age) = (age - 63.2) / 11.5".
    """

    treatment: str
    arms: tuple[Label, ...]
    n: int
    shares: tuple[float, ...]
    rule: LinearSummary | NonlinearSummary | TreeNode
    eligible: str = ""
    feasible: tuple[str, ...] = ()
    filled: pd.DataFrame = field(default_factory=pd.DataFrame)
    definitions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            arms=tuple(map(to_json_label, self.arms)),
            shares=tuple(map(float, self.shares)),
            filled=conform_frame(self.filled, ["variable", "value"]),
        )
        if isinstance(self.rule, DoseSummary):
            return
        if not 2 <= len(self.arms) == len(self.shares):
            raise DTRError(f"'{self.treatment}' needs two or more arms, and a share for each.")
        if isinstance(self.rule, LinearSummary):
            for arm in self.rule.coefficients["treatment"]:
                if arm not in self.arms[1:]:
                    raise DTRError(f"{arm!r} is not a non-reference arm of '{self.treatment}'.")
