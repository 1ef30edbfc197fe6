"""When each column becomes known, so that no decision depends on its own future."""

from collections.abc import Sequence

from dtrstat.data.spec import StageSpec
from dtrstat.formula.expression import make_column_expression
from dtrstat.formula.parsing import Term, deduplicate_terms, get_term_columns
from dtrstat.utils.errors import DTRError


def find_first_stages(stages: Sequence[StageSpec]) -> dict[str, int]:
    """Map each treatment and covariate to the number of the first of `stages` that names it."""
    first_stages: dict[str, int] = {}
    for spec in stages:
        for name in (spec.treatment, *get_term_columns(spec.covariate_terms)):
            first_stages.setdefault(name, spec.stage)
    return first_stages


def describe_future_columns(stages: Sequence[StageSpec], stage: int) -> dict[str, str]:
    """Describe each treatment and outcome that is unknown at the decision of `stage` (from 1)."""
    past = {
        name for spec in stages[: stage - 1] for name in (spec.treatment, *spec.outcome_columns)
    }
    covariates = {
        name for spec in stages[:stage] for name in get_term_columns(spec.covariate_terms)
    }
    future = {
        spec.treatment: f"the treatment of stage {spec.stage}" for spec in stages[stage - 1 :]
    }
    for spec in stages[stage - 1 :]:
        names = [name for name in spec.outcome_columns if name not in past and name not in future]
        # An outcome such as I(after - before) may share some columns with the history, not all.
        for name in [name for name in names if name not in covariates] or names:
            future[name] = f"the outcome of stage {spec.stage}"
    return future


def check_order(stages: Sequence[StageSpec]) -> None:
    """Raise if a formula or condition of `stages` reads a column from after its decision."""
    for spec in stages:
        future = describe_future_columns(stages, spec.stage)
        conditions = tuple(restriction.condition for restriction in spec.restrictions)
        names = [*get_term_columns((*spec.covariate_terms, conditions))]
        if spec.eligible:
            names += [name for name in spec.eligible.column_names if name != spec.treatment]
        for name in names:
            if name in future:
                raise DTRError(
                    f"Stage {spec.stage}: {name!r} is {future[name]}, so it is not known when this "
                    "decision is made. Take it out of this stage's formulas and conditions, and "
                    "list the formulas in time order; for an unrecorded outcome, use dropout=."
                )
        outcomes = spec.outcome_columns
        for later in stages[spec.stage - 1 :]:
            if later.treatment in outcomes and (later is not spec or len(outcomes) == 1):
                raise DTRError(
                    f"Stage {spec.stage}: the outcome uses {later.treatment!r}, the treatment of "
                    f"stage {later.stage}. Put what resulted from the treatment to the left of ~."
                )


def collect_history_terms(
    stages: Sequence[StageSpec], decision_count: int, outcome_count: int
) -> tuple[Term, ...]:
    """Return the history after `decision_count` decisions and `outcome_count` stages' outcomes."""
    terms: list[Term] = []
    for spec in stages[:decision_count]:
        terms += [*spec.terms, *spec.formula_terms]
        main_effects = (term[0].column_names for term in spec.formula_terms if len(term) == 1)
        if (spec.treatment,) not in main_effects:
            terms.append((make_column_expression(spec.treatment),))
        if spec.outcome and spec.stage <= outcome_count:
            terms.append((spec.outcome,))
    return deduplicate_terms(terms)
