"""The concave surrogates of section 3.1 of Laha et al. (2024), which are not Fisher consistent."""

from dataclasses import dataclass

from dtrstat.methods.base import MethodFit, TrainingData
from dtrstat.methods.classification import Classification
from dtrstat.methods.ipw_owl import fit_ipw_simultaneous
from dtrstat.objectives.margins import (
    MarginLoss,
    Softmin,
    compute_exponential_loss,
    compute_quadratic_loss,
)
from dtrstat.rules.base import RuleLearner
from dtrstat.utils.errors import DTRError

_LOSSES: dict[str, MarginLoss] = {
    "exponential": compute_exponential_loss,
    "logistic": Softmin(),
    "quadratic": compute_quadratic_loss,
}


@dataclass(frozen=True)
class Concave(Classification):
    """All stages at once, by a smooth concave surrogate; `method="concave"`.

    It is here to show a failure: with two or more stages it can miss the best first treatment
    however many patients there are.

    Args:
        surrogate: "exponential" for -exp(-x - y), "logistic" for -log(1 + exp(-x) + exp(-y)), or
            "quadratic" for -((1 - x)^2 + (1 - y)^2) / 2, where x and y are the stages' margins.
            More stages add more margins.
        ridge: The strength of the ridge penalty; None to choose it from the data.

    Examples:
        >>> Concave(surrogate="logistic").label
        'Concave surrogate (logistic)'
    """

    surrogate: str = "exponential"
    name = "concave"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.surrogate, str) or self.surrogate not in _LOSSES:
            raise DTRError(
                f"Unknown concave surrogate {self.surrogate!r}. Use one of {list(_LOSSES)}. "
                "The sigmoid surrogates belong to `DTRESLO`."
            )

    @property
    def label(self) -> str:
        return f"Concave surrogate ({self.surrogate})"

    @property
    def margin_loss(self) -> MarginLoss:
        return _LOSSES[self.surrogate]

    def supports_l1(self, learner: RuleLearner) -> bool:
        return not learner.is_linear

    def fit(self, data: TrainingData) -> MethodFit:
        return fit_ipw_simultaneous(self, data)
