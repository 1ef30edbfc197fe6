"""Validate the learning options of `fit_dtr`, and build a `RegimeEstimator` from them."""

from difflib import get_close_matches
from typing import Any

from dtrstat.data import DTRData, expand_per_stage
from dtrstat.doses.estimator import DoseEstimator
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.methods.base import Method
from dtrstat.methods.catalog import METHODS
from dtrstat.methods.dwsurv import DWSurv
from dtrstat.rules.base import RuleLearner
from dtrstat.rules.catalog import RULE_CLASSES
from dtrstat.solvers.garrote import L1
from dtrstat.utils.errors import DTRError
from dtrstat.utils.parallel import ParallelRunner
from dtrstat.utils.validation import validate_boolean


def build_runner(n_jobs: Any, progress: Any) -> ParallelRunner:
    """Validate the options `n_jobs` and `progress`, and return their runner."""
    if n_jobs is not None and (type(n_jobs) is not int or not n_jobs):
        raise DTRError(f"`n_jobs` must be a count of processes, or -1 for all; got {n_jobs!r}.")
    progress = None if progress is None else validate_boolean("progress", progress)
    return ParallelRunner(n_jobs, progress)


def suggest_name(name: Any, valid_names: list[str]) -> str:
    """Return a question that suggests the closest of `valid_names` to `name`, or empty text."""
    matches = get_close_matches(str(name), valid_names, n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def is_unrestricted(method: Any) -> bool:
    """Return whether the option `method` learns from whole survival times, past the horizon."""
    method = _resolve_option("method", method, METHODS, Method)  # type: ignore[type-abstract]
    return isinstance(method, DWSurv)


def build_estimator(
    dtr_data: DTRData, method: Any, rule: Any, penalty: Any, seed: int
) -> RegimeEstimator:
    """Resolve the options `method`, `rule` and `penalty` for each stage of `dtr_data`."""
    method = _resolve_option("method", method, METHODS, Method)  # type: ignore[type-abstract]
    if isinstance(method, DWSurv) and dtr_data.spec.survival is None:
        raise DTRError("DWSurv needs a `Surv(time, event)` outcome. For others, use 'dwols'.")
    stage_count = len(dtr_data.encoders)
    rules = tuple(
        _resolve_option("rule", value, RULE_CLASSES, RuleLearner)  # type: ignore[type-abstract]
        for value in _expand_option(rule, "linear", stage_count, "rule")
    )
    penalties = tuple(
        _resolve_penalty(value) for value in _expand_option(penalty, "l1", stage_count, "penalty")
    )
    for encoder, learner, l1 in zip(dtr_data.encoders, rules, penalties, strict=True):
        _check_compatibility(encoder.stage, len(encoder.arms), method, learner, l1)
    penalties = tuple(
        l1 if method.supports_l1(rule) else None for rule, l1 in zip(rules, penalties, strict=True)
    )
    has_dose = any(spec.dose_range for spec in dtr_data.spec.stages)
    estimator_type = DoseEstimator if has_dose else RegimeEstimator
    return estimator_type(method, rules, penalties, dtr_data.spec.stages, seed)


def _expand_option(value: Any, default: str, stage_count: int, name: str) -> list[Any]:
    if isinstance(value, dict):
        value = dict.fromkeys(range(1, stage_count + 1), default) | value
    return expand_per_stage(value, stage_count, name)


def _resolve_option[T](option: str, value: Any, catalog: dict[str, type[T]], base: type[T]) -> T:
    """Return the instance of `base` that `value` is, or that it names in `catalog`."""
    if isinstance(value, base):
        return value
    if value in list(catalog.values()):
        return value()
    name = "".join(filter(str.isalnum, value.lower())) if isinstance(value, str) else None
    if name not in catalog:
        raise DTRError(
            f"Unknown {option} {value!r}.{suggest_name(name, list(catalog))} Use one of "
            f"{list(catalog)}, or an object such as `{next(iter(catalog.values())).__name__}()`."
        )
    return catalog[name]()


def _resolve_penalty(value: Any) -> L1 | None:
    if value is None or isinstance(value, L1):
        return value
    if isinstance(value, str) and value.strip().lower() == "l1":
        return L1()
    raise DTRError(f"Unknown penalty {value!r}. Use 'l1', None, or `L1(strength=4)`.")


def _check_compatibility(
    stage: int, arm_count: int, method: Method, rule: RuleLearner, l1: L1 | None
) -> None:
    if not method.supports_rule(rule):
        rules = [name for name, cls in RULE_CLASSES.items() if method.supports_rule(cls())]
        methods = [name for name, cls in METHODS.items() if cls().supports_rule(rule)]
        raise DTRError(
            f"Stage {stage}: {method.label} cannot learn {rule.name} rules. With it, `rule` may be "
            f"one of {rules}; for {rule.name} rules, `method` may be one of {methods}."
        )
    if arm_count > 2 and not method.supports_multiple_arms:
        methods = [name for name, cls in METHODS.items() if cls.supports_multiple_arms]
        raise DTRError(
            f"Stage {stage} has {arm_count} arms, but {method.label} chooses between two. "
            f"Use a `method` among {methods}, or merge arms."
        )
    if l1 and l1.strength is not None and not method.supports_l1(rule):
        raise DTRError(
            f"Stage {stage}: {method.label} with {rule.name} rules has no l1 penalty, so a "
            "strength would do nothing. Leave out `penalty`."
        )
