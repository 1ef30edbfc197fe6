"""Each stage's treatment column and its arms."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dtrstat.data.table import Table
from dtrstat.formula.labels import (
    Label,
    Labels,
    as_labels,
    find_near_duplicates,
    format_values,
    normalize_label,
)
from dtrstat.formula.limits import MAX_ARMS
from dtrstat.formula.numeric_parsing import spells_numbers
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import BoolArray, IntArray

_DOSE_LEVEL_THRESHOLD = 6
_MAX_CANDIDATE_LEVELS = 5
_DEFAULT_NAME = re.compile(r"[Aa][_.]?(\d+)")
_ZERO_BASED_NAME = re.compile(r"[Aa][_.]?0")


def find_treatment(stage: int, n_stages: int, formula_columns: Sequence[str], table: Table) -> str:
    """Return the default treatment column of `stage` (from 1 to `n_stages`): A<stage>.

    It is sought in `formula_columns` first. One that is only in `table` is accepted if nothing
    else could be meant: the data have no A0, and the formula has no other possible treatment.
    """
    pattern = re.compile(rf"[Aa]([_.]?{stage}){'?' * (n_stages == 1)}")
    in_formula = list(filter(pattern.fullmatch, formula_columns))
    matches = in_formula or list(filter(pattern.fullmatch, table.column_labels))
    if len(matches) > 1:
        raise DTRError(
            f"any of {format_values(matches)} could be the treatment. Say which with treatments=."
        )
    if in_formula:
        return in_formula[0]
    candidates = [name for name in formula_columns if _could_be_treatment(name, stage, table)]
    if not matches:
        raise DTRError(
            f"no column is named 'A{stage}', so the treatment is not known. Name each stage's "
            "treatment column with treatments=[...]; candidates: "
            f"{format_values(candidates or formula_columns, 12)}."
        )
    if zero_based := list(filter(_ZERO_BASED_NAME.fullmatch, table.column_labels)):
        candidates = [*dict.fromkeys([*zero_based, *candidates])]
    if candidates:
        raise DTRError(
            f"the formula does not name the default treatment {matches[0]!r}, and "
            f"{format_values(candidates, 12)} could be meant instead. Add {matches[0]!r} to the "
            "formula, or name each stage's treatment column with treatments=[...]."
        )
    return matches[0]


def _could_be_treatment(name: str, stage: int, table: Table) -> bool:
    """Return whether column `name` has few levels and is not the default of another stage."""
    if (match := _DEFAULT_NAME.fullmatch(name)) and 0 < int(match[1]) != stage:
        return False
    if table.get_series(name).dtype.kind in "mM":
        return False
    level_count = len(as_labels(table.get_column(name)).get_observed_levels())
    return 2 <= level_count <= _MAX_CANDIDATE_LEVELS


def learn_arms(name: str, received: Labels, table: Table) -> tuple[Label, ...]:
    """Return the arms in `received`, the treatment column `name` of `table`, reference first."""
    arms, patients = received.get_observed_levels(), format_count(table.row_count, "patient")
    if len(arms) > MAX_ARMS or len(arms) > max(_DOSE_LEVEL_THRESHOLD, table.row_count / 4):
        raise DTRError(
            f"treatment {name!r} takes {len(arms):,} values among {patients} "
            f"({format_values(arms, 4)}), like a dose. Give its range with "
            f"doses={{stage: (lowest, highest)}}. Or group it into at most {MAX_ARMS} arms, "
            "for example with pandas.cut(dose, bins, labels=[...])."
        )
    if variants := find_near_duplicates(arms):
        raise DTRError(
            f"treatment {name!r} has the categories {format_values(variants)}, which differ only "
            "in case or spaces. Give each arm one spelling, and different arms different names."
        )
    if len(arms) < 2:
        raise DTRError(
            f"treatment {name!r} is {arms[0]!r} for all {patients} who faced the decision, so "
            "there is nothing to compare. Check eligible=, or drop this stage."
        )
    if len(arms) > 2 and (singletons := np.bincount(received.codes)[received.codes] == 1).any():
        raise DTRError(
            f"treatment {name!r} is {_format_labels(received, singletons)} for only "
            f"{table.describe_rows(singletons)}, and one patient cannot make an arm. Correct any "
            f"data-entry error, or merge arms; the labels are {format_values(arms, 20)}."
        )
    if len(arms) > _DOSE_LEVEL_THRESHOLD and not received.declared and spells_numbers(received):
        table.notes.add(
            f"Treatment {name!r} takes {len(arms)} numbers, like a dose, and each is an arm "
            "unrelated to its neighbours.",
            remedy="Declare it with doses=, or group them; if this is meant, make it categorical.",
            warn=True,
        )
    if pd.api.types.infer_dtype(table.get_series(name)) == "boolean":
        return tuple(bool(normalize_label(arm)) for arm in arms)
    return tuple(arms)


def encode_treatments(name: str, received: Labels, arms: Sequence[Label], table: Table) -> IntArray:
    """Return the index in `arms` of each label in `received`, the column `name` of `table`."""
    codes = received.encode_with_levels(arms)
    if (unknown := codes == -2).any():
        raise DTRError(
            f"treatment {name!r} is {_format_labels(received, unknown)} for "
            f"{table.describe_rows(unknown)}. Use the arms that the regime knows: "
            f"{format_values(arms, 20)}."
        )
    if (missing := codes == -1).any():
        raise DTRError(
            f"treatment {name!r} is missing for {table.describe_rows(missing)}. Give each one of "
            f"{format_values(arms, 20)}."
        )
    return codes


def _format_labels(labels: Labels, mask: BoolArray) -> str:
    return format_values(labels[np.flatnonzero(mask)].get_observed_levels())
