"""The design of a follow-up step."""

from collections.abc import Sequence

import numpy as np

from dtrstat.data.follow_up import Event
from dtrstat.data.layout import Layout
from dtrstat.data.rank import find_varying_columns
from dtrstat.data.spec import StageSpec
from dtrstat.data.survival.spec import SurvivalSpec
from dtrstat.data.table import Table
from dtrstat.data.temporal_order import collect_history_terms, find_first_stages
from dtrstat.formula.design import MissingValueHandler, learn_design
from dtrstat.formula.expression import make_column_expression
from dtrstat.formula.parsing import deduplicate_terms, get_term_columns
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray


def learn_follow_up_layout(
    survival: SurvivalSpec,
    stages: Sequence[StageSpec],
    event: Event,
    table: Table,
    on_missing: MissingValueHandler,
) -> tuple[Layout, FloatArray]:
    """Return the layout of the follow-up `event`, and its matrix for the patients of `table`.

    The propensity columns are the censoring hazard's, the outcome columns the event hazards', and
    the rule columns those of the treatment just given.
    """
    spec = stages[event.stage - 2]
    history = collect_history_terms(stages, spec.stage, 0)
    censoring, outcome = survival.censoring_terms[spec.stage - 1], spec.outcome_model.terms
    treatment = ((make_column_expression(spec.treatment),),)
    is_treated, first_stages = ~table.find_missing(spec.treatment), find_first_stages(stages)
    for name in get_term_columns(censoring or ()):
        if name not in first_stages and (mask := table.find_missing(name) & is_treated).any():
            raise DTRError(
                f"{name!r}, in censoring_model=, is missing for {table.describe_rows(mask)}. Fill "
                "it in or, if it is measured later, name it in that stage's formula."
            )
    models = [
        treatment,
        history if censoring is None else censoring,
        history if outcome is None else deduplicate_terms((*outcome, *treatment)),
    ]
    treatments = [earlier.treatment for earlier in stages[: spec.stage]]
    design, matrix, model_columns = learn_design(models, table, on_missing, treatments)
    is_varying = find_varying_columns(matrix)
    arms, propensity, hazard = (np.unique(j[is_varying[j]]) for j in model_columns)
    return Layout(design, arms, arms, propensity, hazard), matrix
