"""Write docs/reference.md from the docstrings of the public objects."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from textwrap import dedent
from typing import Any

import dtrstat
from dtrstat import datasets, report
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.evidence.risk_ratio import RiskRatio
from dtrstat.methods.catalog import METHODS
from dtrstat.persistence.saved_results import SavedValue
from dtrstat.rules.catalog import RULE_CLASSES

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
INTRODUCTION = """# Reference

Generated from the docstrings by `make reference`: edit those, not this page. Import the names from
`dtrstat`, or those under Simulated data from `dtrstat.datasets`. Results are returned, never built
by hand. `dtrstat.__version__` is the release."""

SETTINGS = [*METHODS.values(), *RULE_CLASSES.values()]
"""Their members are the interface that docs/architecture.md describes, so they are not listed."""
RESULTS = [
    dtrstat.DTRResults,
    dtrstat.DoseResults,
    ValueEstimate,
    RiskRatio,
    SavedValue,
    report.Summary,
    report.StageSummary,
    report.Diagnostics,
    report.Finding,
    report.Comparison,
    report.SensitivityAnalysis,
    dtrstat.RegimeEvaluation,
    dtrstat.GlobalTest,
    dtrstat.PowerEstimate,
]
SECTIONS = {
    "Functions": [dtrstat.fit_dtr, dtrstat.compare, dtrstat.load, dtrstat.to_wide],
    "Event tables": [dtrstat.build_stages, dtrstat.EventFeature, dtrstat.format_event_flow],
    "Trials": [dtrstat.evaluate_regimes, dtrstat.compute_sample_size, dtrstat.simulate_power],
    "Doses": [dtrstat.DoseShift],
    "Constraints": [dtrstat.Budget, dtrstat.MeanLimit],
    "Results": RESULTS,
    "Methods": list(METHODS.values()),
    "Rule classes and penalty": [*RULE_CLASSES.values(), dtrstat.L1],
    "Errors": [dtrstat.DTRError, dtrstat.DTRWarning],
    "Simulated data": [getattr(datasets, name) for name in datasets.__all__],
}


def format_signature(name: str, function: Any) -> str:
    """The signature without its annotations, which print differently from version to version."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and parameter.kind != parameter.VAR_KEYWORD
    ]
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))


def convert_docstring(documented: Any) -> Iterator[str]:
    """The blocks of a docstring in Google's style."""
    prose, *parts = re.split(r"^(\w+):\n", inspect.cleandoc(documented.__doc__), flags=re.M)
    yield prose.strip()
    for title, indented in zip(parts[::2], parts[1::2], strict=True):
        body = dedent(indented).strip()
        if title == "Examples":
            yield f"```pycon\n{body}\n```"
        elif title in ("Args", "Attributes"):
            rows = [f"| {'Argument' if title == 'Args' else 'Attribute'} | Meaning |", "|---|---|"]
            for line in re.sub(r"\n +", " ", body).replace("|", r"\|").splitlines():
                names, meaning = line.split(": ", 1)
                rows.append(f"| `{names.replace(', ', '`, `')}` | {meaning} |")
            yield "\n".join(rows)
        else:
            yield f"{title}: {body}"


def get_public_members(cls: type) -> dict[str, Any]:
    """The public methods and properties, the class's own first, each in the order of the source."""
    return {
        name: inspect.getattr_static(cls, name)
        for base in cls.__mro__
        for name, member in list(vars(base).items())  # Reading annotations adds an entry.
        if not name.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, property | cached_property))
        and name not in inspect.get_annotations(cls)
    }


def render_entry(public: Any) -> Iterator[str]:
    """The blocks for one function or class."""
    name, is_class = public.__name__, inspect.isclass(public)
    yield f"### {name}"
    if public not in RESULTS and not (is_class and issubclass(public, Exception)):
        yield f"`{format_signature(name, public)}`"
    yield from convert_docstring(public)
    if is_class and public not in SETTINGS:
        for attribute, member in get_public_members(public).items():
            heading = (
                format_signature(attribute, member) if inspect.isfunction(member) else attribute
            )
            yield f"#### `{name}.{heading}`"
            yield from convert_docstring(member)


def render_page() -> str:
    """The whole page."""
    contents, blocks = ["| Section | Names |", "|---|---|"], []
    for title, objects in SECTIONS.items():
        links = (f"[{public.__name__}](#{public.__name__.lower()})" for public in objects)
        contents.append(f"| {title} | {', '.join(links)} |")
        blocks += [f"## {title}", *(block for public in objects for block in render_entry(public))]
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8", newline="\n")
