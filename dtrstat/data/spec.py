"""What the formulas and options ask for at each stage, checked before any value is read."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data.dot_columns import find_dot_columns
from dtrstat.data.feasibility import Restriction, parse_feasible
from dtrstat.data.messages import prefix_errors
from dtrstat.data.options import expand_per_stage, is_stage
from dtrstat.data.table import Table
from dtrstat.data.treatments import find_treatment
from dtrstat.formula.condition import parse_condition
from dtrstat.formula.expression import Expression
from dtrstat.formula.limits import MAX_STAGES
from dtrstat.formula.parsing import (
    Formula,
    Term,
    deduplicate_terms,
    get_term_columns,
    parse_formula,
)
from dtrstat.formula.tokens import expand_booleans, quote_column
from dtrstat.utils.errors import DTRError


@dataclass(frozen=True)
class NuisanceSpec:
    """The user's choice of propensity or outcome model; all None for the built-in one."""

    terms: tuple[Term, ...] | None = None
    estimator: Any = None
    known: float | str | Mapping[Any, float] | None = None


@dataclass(frozen=True)
class StageSpec:
    """One stage's parsed formula and options."""

    stage: int
    treatment: str
    outcome: Expression | None
    formula_terms: tuple[Term, ...]
    """The formula's terms as they are, for the history of later stages."""
    terms: tuple[Term, ...]
    """The same with the treatment taken out."""
    rule_terms: tuple[Term, ...]
    propensity: NuisanceSpec
    outcome_model: NuisanceSpec
    eligible: Expression | None
    restrictions: tuple[Restriction, ...]
    min_propensity: float | None
    dose_range: tuple[float, float] | None = None
    """The lowest and the highest dose; None if the stage has arms."""

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """The data columns that the outcome reads."""
        return self.outcome.column_names if self.outcome else ()

    @property
    def covariate_terms(self) -> tuple[Term, ...]:
        """The terms of all the stage's formulas."""
        return (*self.terms, *(self.propensity.terms or ()), *(self.outcome_model.terms or ()))

    @property
    def stage_conditions(self) -> Iterator[Expression]:
        """The conditions of `eligible` and `feasible`."""
        if self.eligible:
            yield self.eligible
        yield from (restriction.condition for restriction in self.restrictions)


def parse_stage_specs(
    formulas: Sequence[str] | str,
    table: Table,
    *,
    treatments: Any,
    propensity: Any,
    outcome_model: Any,
    eligible: Any,
    feasible: Any,
    **row_options: Any,
) -> tuple[StageSpec, ...]:
    """Parse `formulas` and the per-stage options of `fit_dtr` against the columns of `table`.

    `row_options` are `dropout`, `cluster` and `weights`, whose columns `.` omits.
    """
    dot_options = {"treatments": treatments, "propensity": propensity, **row_options}
    parsed = _parse_formulas(formulas, table, dot_options)
    stage_count = len(parsed)
    if isinstance(treatments, np.ndarray | pd.Index):
        treatments = treatments.tolist()
    if isinstance(feasible, Mapping) and all(isinstance(key, str) for key in feasible):
        feasible = [feasible] * stage_count
    if _is_keyed_by_arm(propensity, stage_count):
        propensity = [propensity] * stage_count
    options = zip(
        expand_per_stage(treatments, stage_count, "treatments"),
        expand_per_stage(propensity, stage_count, "propensity"),
        expand_per_stage(outcome_model, stage_count, "outcome_model"),
        expand_per_stage(eligible, stage_count, "eligible"),
        expand_per_stage(feasible, stage_count, "feasible"),
        strict=True,
    )
    stages = []
    for number, (formula, stage_options) in enumerate(zip(parsed, options, strict=True), 1):
        with prefix_errors(f"Stage {number}"):
            stage = _build_stage_spec(number, stage_count, formula, table, *stage_options)
            if any(later.outcome == formula.outcome for later in parsed[number:]):
                stage = replace(stage, outcome=None)
            table.require_columns(
                get_term_columns((*stage.covariate_terms, tuple(stage.stage_conditions)))
            )
            stages.append(stage)
    _check_outcome_sums([stage.outcome for stage in stages])
    name, use_count = Counter(stage.treatment for stage in stages).most_common(1)[0]
    if use_count > 1:
        raise DTRError(
            f"{name!r} is the treatment of {use_count} stages. Give each stage its own column in "
            "treatments=; to_wide() makes them from one row per patient and stage."
        )
    return tuple(stages)


def _check_outcome_sums(outcomes: Sequence[Expression | None]) -> None:
    """Raise if `outcomes` hold a running total beside its parts, which would count twice."""
    first_stages: dict[str, int] = {}
    for number, outcome in enumerate(outcomes, 1):
        if outcome and all(node.op in ("+", "I", "column") for node in outcome.node.iter_nodes()):
            for name in outcome.column_names:
                if first_stages.setdefault(name, number) < number:
                    raise DTRError(
                        f"Stage {number}: {name!r} is already an outcome of stage "
                        f"{first_stages[name]}, and the left-hand sides are added up, so it would "
                        "count twice. Name it once; if twice is meant, write "
                        f"I(2 * {quote_column(name)}) there."
                    )


def _parse_formulas(
    formulas: Sequence[str] | str, table: Table, options: Mapping[str, Any]
) -> list[Formula]:
    texts = [formulas] if isinstance(formulas, str) else formulas
    if len(texts) == 1 and isinstance(texts[0], list | tuple):
        texts = texts[0]
    if not all(isinstance(text, str) for text in texts):
        raise DTRError("Give each stage's formula as text, such as 'Y1 ~ age + A1'.")
    if not 1 <= len(texts) <= MAX_STAGES:
        raise DTRError(f"Give one formula a stage, for 1 to {MAX_STAGES} stages, not {len(texts)}.")
    parsed = []
    for number, text in enumerate(texts, 1):
        with prefix_errors(f"Stage {number}"):
            text, dot_columns = expand_booleans(text, table.column_labels), None
            if number == len(texts):
                dot_columns = find_dot_columns(text, number, table.column_labels, options)
            formula = parse_formula(text, dot_columns)
            table.require_columns(formula.outcome.column_names if formula.outcome else ())
            table.require_columns(get_term_columns(formula.terms))
        if not formula.intercept:
            table.notes.add(
                f"Stage {number}: a rule always has an intercept, so the formula's 0 or -1 is "
                "ignored.",
                warn=True,
            )
        parsed.append(formula)
    if not any(formula.outcome for formula in parsed):
        raise DTRError("No formula has an outcome. Put one to the left of ~ in at least one stage.")
    return parsed


def _is_keyed_by_arm(propensity: Any, stage_count: int) -> bool:
    """Return whether `propensity` maps arms to probabilities, rather than stages to options."""
    return (
        isinstance(propensity, Mapping)
        and not all(is_stage(key, stage_count) for key in propensity)
        and all(isinstance(value, Real) for value in propensity.values())
    )


def _build_stage_spec(
    stage: int,
    stage_count: int,
    formula: Formula,
    table: Table,
    treatment: Any,
    propensity: Any,
    outcome_model: Any,
    eligible: Any,
    feasible: Any,
) -> StageSpec:
    if treatment is None:
        treatment = find_treatment(stage, stage_count, get_term_columns(formula.terms), table)
    if not isinstance(treatment, str):
        raise DTRError(f"treatments= takes column names, not {type(treatment).__name__}.")
    table.require_columns([treatment])
    stripped = [_remove_treatment(term, treatment) for term in formula.terms]
    crossed = deduplicate_terms(
        stripped_term
        for stripped_term, term in zip(stripped, formula.terms, strict=True)
        if stripped_term != term
    )
    terms = deduplicate_terms(stripped)
    all_eligible = eligible is None or eligible is True
    return StageSpec(
        stage,
        treatment,
        formula.outcome,
        formula.terms,
        terms,
        crossed or terms,
        _parse_propensity(propensity, treatment, table),
        _parse_outcome_model(outcome_model, treatment),
        None if all_eligible else parse_condition(eligible, table.column_labels),
        *parse_feasible(feasible, table),
    )


def _remove_treatment(term: Term, treatment: str) -> Term:
    for part in term:
        node = part.node.args[0] if part.node.op == "C" else part.node
        if treatment in part.column_names and node.op != "column":
            raise DTRError(
                f"the treatment {treatment!r} is inside {part.text}. Write it by itself, and "
                f"cross it with what should enter the rule: x*{treatment}."
            )
    return tuple(part for part in term if treatment not in part.column_names)


def _parse_propensity(value: Any, treatment: str, table: Table) -> NuisanceSpec:
    if value is None:
        return NuisanceSpec()
    if isinstance(value, str) and "~" in value and value not in table.column_labels:
        formula = parse_formula(value)
        if formula.outcome and formula.outcome.column_names != (treatment,):
            raise DTRError(
                f"the propensity formula models {formula.outcome.text}, but the treatment is "
                f"{treatment!r}. Leave its left side empty, or give one formula a stage."
            )
        return NuisanceSpec(terms=formula.terms)
    if isinstance(value, str):
        if value not in table.column_labels and "+" in value:
            raise DTRError(f"propensity= is not a column. As a formula, write {'~ ' + value!r}.")
        table.require_columns([value])
        return NuisanceSpec(known=value)
    if isinstance(value, Mapping):
        return NuisanceSpec(known=dict(value))
    if isinstance(value, Real) and not isinstance(value, bool):
        return NuisanceSpec(known=float(value))
    if _is_estimator(value, "predict_proba"):
        return NuisanceSpec(estimator=value)
    raise DTRError(
        "propensity= takes a formula ('~ age'), a probability, a dict of each arm's probability, "
        "the name of a column, or a scikit-learn classifier with predict_proba, such as "
        f"LogisticRegression(); not this {type(value).__name__}."
    )


def _parse_outcome_model(value: Any, treatment: str) -> NuisanceSpec:
    if value is None:
        return NuisanceSpec()
    if isinstance(value, str):
        terms = parse_formula(value).terms
        return NuisanceSpec(
            terms=deduplicate_terms(_remove_treatment(term, treatment) for term in terms)
        )
    if _is_estimator(value, "predict") and not hasattr(value, "predict_proba"):
        return NuisanceSpec(estimator=value)
    raise DTRError(
        "outcome_model= takes a formula ('~ age') or a scikit-learn regressor, such as Ridge(), "
        f"even for a binary outcome; not this {type(value).__name__}."
    )


def _is_estimator(value: Any, method: str) -> bool:
    return not isinstance(value, type) and hasattr(value, "fit") and hasattr(value, method)
