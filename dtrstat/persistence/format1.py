"""Migrate the content of a format 1 file to format 2.

Format 1 wrote a stage's encoder as untagged objects. Everything else is already valid format 2.
"""

from typing import Any

from dtrstat.persistence.format1_expressions import convert_expression


def migrate_format1(content: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 equivalent of `content`, the `regime` entry of a format 1 file."""
    encoders = list(map(_migrate_encoder, content["fields"]["readers"]))
    return content | {"fields": content["fields"] | {"readers": encoders}}


def _migrate_encoder(encoder: dict[str, Any]) -> dict[str, Any]:
    earlier = [[name, convert_expression(text)] for name, text in encoder["earlier"].items()]
    changes = {
        "design": _migrate_design(encoder["design"]),
        "eligible": None if encoder["eligible"] == "" else convert_expression(encoder["eligible"]),
        "feasible": [
            _tag_object("Restriction", {"condition": convert_expression(text), "arms": arms})
            for text, arms in encoder["feasible"]
        ],
        "earlier": {"type": "mapping", "items": earlier},
        "lost": list(map(convert_expression, encoder.get("lost", []))),
    }
    return _tag_object("StageEncoder", encoder | changes)


def _migrate_design(design: dict[str, Any]) -> dict[str, Any]:
    variables = list(map(_migrate_variable, design["variables"]))
    return _tag_object("Design", design | {"variables": variables})


def _migrate_variable(variable: dict[str, Any]) -> dict[str, Any]:
    text = convert_expression(variable["text"])
    saved_name = None if text == variable["text"] else variable["text"]
    changes = {"text": text, "saved_name": saved_name, "gap": variable["gap"] or None}
    return _tag_object("Variable", variable | changes)


def _tag_object(type_name: str, members: dict[str, Any]) -> dict[str, Any]:
    return {"type": type_name, "fields": members}
