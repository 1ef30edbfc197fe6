"""Read another cohort as the training data were read, from formulas and options kept as text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from dtrstat.data.builder import Coding
from dtrstat.data.dtr_data import DTRData, read_cohort
from dtrstat.data.encoder import StageEncoder
from dtrstat.data.schema import ColumnSchema, ColumnUsage, record_usage
from dtrstat.data.spec import NuisanceSpec
from dtrstat.data.survival.spec import SurvivalOptions, SurvivalSpec
from dtrstat.data.table import Table
from dtrstat.formula.expression import Expression
from dtrstat.formula.parsing import Term, get_term_columns
from dtrstat.utils.errors import DTRError

COHORT_OPTIONS = (
    "formulas",
    "propensity",
    "outcome_model",
    "dropout",
    "missing",
    "cluster",
    "weights",
    "verified",
)
"""The options of `fit_dtr` that may differ in another cohort."""
_FACTOR_OPERATORS = frozenset({"term", "C", "interaction"})


@dataclass(frozen=True)
class SurvivalDefinition:
    """The values of `SurvivalOptions`, by stage where they may differ, and the event's code."""

    horizon: float
    estimand: str
    decision_times: tuple[str | float, ...]
    censoring_model: tuple[str | None, ...]
    is_unrestricted: bool
    event_code: int | None

    @classmethod
    def from_spec(cls, spec: SurvivalSpec, event_code: int | None) -> SurvivalDefinition:
        """Return the definition of `spec`, in whose data `event_code` means the event."""
        models = tuple(_format_nuisance(NuisanceSpec(terms)) for terms in spec.censoring_terms)
        estimand = "rmst" if spec.is_mean else "survival"
        return cls(
            spec.horizon, estimand, spec.decision_times, models, spec.is_unrestricted, event_code
        )

    @property
    def options(self) -> SurvivalOptions:
        """The options, as `read_cohort` takes them."""
        return SurvivalOptions(**{f.name: getattr(self, f.name) for f in fields(SurvivalOptions)})


@dataclass(frozen=True)
class CohortDefinition:
    """What reading a cohort needs besides the stages' encoders. It holds no patient's data.

    Attributes:
        formulas: One a stage, with `.` expanded.
        propensity, outcome_model: By stage, a formula or a column's name; None for the default
            model, for an estimator, and for known probabilities, which hold only in training.
        dropout, missing, cluster, weights, verified: As in `fit_dtr`.
        schema: What the columns may hold; a factor of the formulas may have any level.
        estimator_options: Those of "propensity" and "outcome_model" that had an estimator.
        survival: None for any other kind of outcome.
    """

    formulas: tuple[str, ...]
    propensity: tuple[str | None, ...]
    outcome_model: tuple[str | None, ...]
    dropout: str | tuple[str | bool, ...]
    missing: str
    cluster: str | None
    weights: str | None
    verified: tuple[str, ...]
    schema: tuple[ColumnSchema, ...]
    estimator_options: tuple[str, ...]
    survival: SurvivalDefinition | None = None

    @classmethod
    def from_data(cls, data: DTRData) -> CohortDefinition:
        """Return the definition by which `data` were read."""
        spec, stages, event_code = data.spec, data.spec.stages, data.coding.event_code
        dropout = tuple(e.text if isinstance(e, Expression) else e for e in spec.dropout.before)
        return cls(
            tuple(_format_formula(stage.formula_terms, stage.outcome) for stage in stages),
            tuple(_format_nuisance(stage.propensity) for stage in stages),
            tuple(_format_nuisance(stage.outcome_model) for stage in stages),
            spec.dropout.any_stage.text if spec.dropout.any_stage else dropout,
            spec.missing,
            spec.cluster,
            spec.weights,
            tuple(sorted(spec.verified)),
            _relax_schema(data),
            tuple(get_estimator_options(data)),
            SurvivalDefinition.from_spec(spec.survival, event_code) if spec.survival else None,
        )

    @property
    def options(self) -> dict[str, Any]:
        """The values of `COHORT_OPTIONS`."""
        return {name: getattr(self, name) for name in COHORT_OPTIONS}


def get_estimator_options(data: DTRData) -> dict[str, list[Any]]:
    """Return, by stage, the options of `data` that have a scikit-learn estimator at any stage."""
    options = {}
    for name in ("propensity", "outcome_model"):
        specs: list[NuisanceSpec] = [getattr(stage, name) for stage in data.spec.stages]
        if any(spec.estimator is not None for spec in specs):
            options[name] = [
                _format_nuisance(spec) if spec.estimator is None else spec.estimator
                for spec in specs
            ]
    return options


def _format_formula(terms: Iterable[Term], outcome: Expression | None = None) -> str:
    right_side = " + ".join(":".join(part.text for part in term) for term in terms) or "1"
    return f"{outcome.text if outcome else ''} ~ {right_side}".strip()


def _format_nuisance(spec: NuisanceSpec) -> str | None:
    if spec.terms is not None:
        return _format_formula(spec.terms)
    return spec.known if isinstance(spec.known, str) else None


def _relax_schema(data: DTRData) -> tuple[ColumnSchema, ...]:
    """Return the schema of `data`, less the levels of columns that are only terms of a model.

    Such a model is refitted to the new cohort. A rule's own columns are checked by its encoder.
    """
    stages, usages = data.spec.stages, dict[str, ColumnUsage]()
    models = [stage.covariate_terms for stage in stages]
    models += filter(None, data.spec.survival.censoring_terms if data.spec.survival else ())
    record_usage(usages, (part for terms in models for term in terms for part in term))
    expressions = [*data.spec.dropout.all_conditions]
    for stage in stages:
        expressions += filter(None, [stage.outcome, *stage.stage_conditions])
    factors = {name for name, usage in usages.items() if usage.operators <= _FACTOR_OPERATORS}
    factors -= {*get_term_columns([tuple(expressions)])}
    schema = []
    for column in data.coding.schema.values():
        if column.name not in factors or column.kind == "number":
            schema.append(replace(column, presence_conditions=()))
        elif usages[column.name].operators == {"term"} and _has_numeric_levels(column):
            schema.append(ColumnSchema(column.name, "number"))  # Sentinel codes are still refused.
    return tuple(schema)


def _has_numeric_levels(column: ColumnSchema) -> bool:
    return bool(column.levels) and not any(isinstance(level, str) for level in column.levels)


def read_external_cohort(
    data: Any,
    encoders: Sequence[StageEncoder],
    schema: Iterable[ColumnSchema],
    maximize: bool,
    options: Mapping[str, Any],
    survival: SurvivalDefinition | None,
) -> DTRData:
    """Read `data` with the arms and conditions of `encoders`, and with designs learned from it.

    Args:
        schema: What its columns may hold.
        options: Values of `COHORT_OPTIONS`, among them `formulas`.
        survival: The options of a survival outcome.
    """
    options = dict(options)
    formulas = options.pop("formulas")
    formulas = [formulas] if isinstance(formulas, str) else formulas
    if not isinstance(formulas, list | tuple) or len(formulas) != len(encoders):
        raise DTRError(
            f"`formulas` must be a list with one formula for each of the regime's {len(encoders)} "
            f"stage(s); got {formulas!r:.80}."
        )
    table = Table.from_data(data)
    for option in ("cluster", "weights"):
        if isinstance(name := options.get(option), str) and name not in table.column_labels:
            raise DTRError(
                f"The data have no column {name!r}, which is the `{option}` column. Add it, name "
                f"another with {option}=, or pass {option}=None."
            )
    columns = {column.name: column for column in schema}
    columns |= {e.treatment: ColumnSchema(e.treatment, "levels", e.arms) for e in encoders}
    arms = {encoder.stage: encoder.arms for encoder in encoders}
    event_code = survival.event_code if survival else None
    return read_cohort(
        formulas,
        table.frame,
        treatments=[encoder.treatment for encoder in encoders],
        maximize=maximize,
        eligible=[encoder.eligibility_text or None for encoder in encoders],
        feasible=[
            {r.condition.text: list(r.arms) for r in encoder.restrictions} or None
            for encoder in encoders
        ],
        survival=survival.options if survival else None,
        coding=Coding(arms=arms, schema=columns, event_code=event_code),
        **options,
    )
