"""The `doses` option, and the treatment column of a stage that has a dose."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from dtrstat.data.messages import prefix_errors
from dtrstat.data.options import expand_per_stage
from dtrstat.data.spec import StageSpec
from dtrstat.data.table import Table
from dtrstat.formula.numeric_parsing import as_numbers
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray

MIN_ATOM_SHARE = 0.05
"""The lowest dose is a point mass, with a model of its own, if this share of patients has it."""
_MIN_DISTINCT_DOSES = 4
_MIN_PATIENT_COUNT = 50


def attach_dose_ranges(stages: Sequence[StageSpec], doses: Any) -> tuple[StageSpec, ...]:
    """Return `stages` with the ranges of the option `doses`."""
    values = [doses] * len(stages) if _is_range(doses) else None
    result = []
    for spec, value in zip(
        stages, values or expand_per_stage(doses, len(stages), "doses"), strict=True
    ):
        with prefix_errors(f"Stage {spec.stage}"):
            result.append(spec if value is None else _attach_dose_range(spec, value))
    return tuple(result)


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    return is_pair and all(isinstance(x, Real) and not isinstance(x, bool) for x in value)


def _attach_dose_range(spec: StageSpec, value: Any) -> StageSpec:
    if not (_is_range(value) and -np.inf < value[0] < value[1] < np.inf):
        raise DTRError(
            "doses= takes the lowest and the highest dose, finite and in that order, as in "
            f"doses={{{spec.stage}: (0, 6)}}; not {value!r:.60}."
        )
    if spec.propensity.known is not None or spec.propensity.estimator is not None:
        raise DTRError("for a dose, propensity= takes only a formula, such as '~ age' or '~ 1'.")
    if spec.outcome_model.estimator is not None:
        raise DTRError("for a dose, outcome_model= takes only a formula.")
    if spec.restrictions or spec.min_propensity:
        raise DTRError(
            "for a dose, feasible= takes only 0, which allows doses outside a patient's support. "
            "Key feasible= by stage to restrict the stages that have arms."
        )
    return replace(spec, dose_range=(float(value[0]), float(value[1])))


def has_dose_atom(dose: FloatArray) -> bool:
    """Return whether the lowest value of `dose`, shape (patients,), is a point mass."""
    return bool(np.mean(dose == dose.min()) >= MIN_ATOM_SHARE)


def read_doses(spec: StageSpec, table: Table) -> dict[str, Any]:
    """Return the `DecisionStep` fields for the doses of `spec` in `table`.

    The step's two arms say whether the dose exceeds its point mass or, without one, its median.
    """
    assert spec.dose_range is not None
    name, (low, high) = spec.treatment, spec.dose_range
    dose = np.asarray(as_numbers(table.get_column(name), name, table), float)
    if (is_outside := ~((dose >= low) & (dose <= high))).any():
        raise DTRError(
            f"the dose {name!r} is outside its range, {low:g} to {high:g}, for "
            f"{table.describe_rows(is_outside)}; it runs from {dose.min():g} to {dose.max():g}. "
            "Correct those values, or widen the range in doses=."
        )
    if (count := len(np.unique(dose))) < _MIN_DISTINCT_DOSES:
        raise DTRError(
            f"the dose {name!r} takes only {count} value(s), and a dose-response needs "
            f"{_MIN_DISTINCT_DOSES}. Leave this stage out of doses= to compare them as arms."
        )
    if (count := int((dose > dose.min()).sum())) < _MIN_PATIENT_COUNT:
        raise DTRError(
            f"only {count} patients have {name!r} above its lowest value, and a dose-response "
            f"needs {_MIN_PATIENT_COUNT}. Group the dose into arms, or add data."
        )
    threshold = dose.min() if has_dose_atom(dose) else np.median(dose)
    is_higher = dose > threshold if threshold < dose.max() else dose == threshold
    return {"arm": is_higher.astype(np.intp), "arm_count": 2, "dose": dose}
