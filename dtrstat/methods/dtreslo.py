"""DTRESLO: maximise a sigmoid surrogate of the value over all stages (Laha et al., 2024)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from dtrstat.methods.base import Method, MethodFit, TrainingData
from dtrstat.methods.stagewise import StagewiseFit, fit_stagewise
from dtrstat.methods.unaugmented import maximize_unaugmented_objective
from dtrstat.objectives.joint import JointObjective
from dtrstat.objectives.surrogates import SURROGATES, Surrogate, build_surrogate
from dtrstat.rules.base import RuleLearner
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray
from dtrstat.utils.validation import validate_boolean


@dataclass(frozen=True)
class DTRESLO(Method):
    """Surrogate-loss learning of all stages (Laha et al., 2024); `method="dtreslo"`.

    Args:
        surrogate: "arctan", "softsign" (x / (1 + |x|)), "algebraic" (x / sqrt(1 + x^2)) or "tanh";
            "cv" to choose among these by cross-validation; or a function φ of a NumPy array,
            which is checked against the paper's Condition 2.
        augment: True for the doubly robust objective. False for the paper's objective (16),
            which weights outcomes that are shifted to be positive and is much noisier.

    Examples:
        >>> DTRESLO(surrogate="tanh", augment=False).label
        'DTRESLO (tanh, unaugmented)'
    """

    surrogate: str | Callable[[FloatArray], FloatArray] = "arctan"
    augment: bool = True
    name = "dtreslo"
    supports_multiple_arms = True

    def __post_init__(self) -> None:
        validate_boolean("augment", self.augment)
        if callable(self.surrogate):
            _ = self._surrogate_function
        elif self.surrogate not in (*SURROGATES, "cv"):
            raise DTRError(
                f"Unknown surrogate {self.surrogate!r}. Use one of {[*SURROGATES, 'cv']} or a "
                "function. The exponential and logistic surrogates belong to `Concave`."
            )

    @cached_property
    def _surrogate_function(self) -> Surrogate:
        surrogate = self.surrogate
        return build_surrogate(surrogate) if callable(surrogate) else SURROGATES[surrogate]

    @property
    def label(self) -> str:
        name = (
            "cross-validated surrogate" if self.surrogate == "cv" else self._surrogate_function.name
        )
        changes = [name] * (name != "arctan") + ["unaugmented"] * (not self.augment)
        return f"DTRESLO ({', '.join(changes)})" if changes else "DTRESLO"

    @property
    def tuning_candidates(self) -> tuple[Method, ...]:
        if self.surrogate != "cv":
            return (self,)
        return tuple(replace(self, surrogate=name) for name in SURROGATES)

    def supports_rule(self, learner: RuleLearner) -> bool:
        return self.augment or learner.is_differentiable

    def fit(self, data: TrainingData) -> MethodFit:
        result = fit_stagewise(data, self._surrogate_function)
        if self.augment:
            _maximize_joint_objective(data, result)
        else:
            maximize_unaugmented_objective(data, result, self._surrogate_function)
        return result.build_method_fit()


def _maximize_joint_objective(data: TrainingData, result: StagewiseFit) -> None:
    """Move the linear rules of `result`, in place, from their start to the joint maximum."""
    stages = {i: fit.joint_term for i, fit in sorted(result.stage_fits.items()) if fit.joint_term}
    if not stages:
        return
    terms, rows = [stage.term for stage in stages.values()], [data.steps[i].rows for i in stages]
    tolerance = max(stage.tolerance for stage in stages.values())
    solution, converged = JointObjective(terms, rows, len(data.weights)).maximize(tolerance)
    for (index, stage), coef in zip(stages.items(), solution, strict=True):
        result.stage_fits[index] = replace(stage.build_fit(coef), converged=converged)
