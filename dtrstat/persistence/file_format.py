"""The saved file: `SavedResults` as versioned, checksummed JSON."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dtrstat.persistence.checksum import compute_checksum
from dtrstat.persistence.codec import decode_value, encode_value
from dtrstat.persistence.format1 import migrate_format1
from dtrstat.persistence.format1_checksum import restore_numbers
from dtrstat.persistence.saved_results import SavedResults
from dtrstat.persistence.schema import SCHEMA
from dtrstat.persistence.validation import validate_results
from dtrstat.policy.rule import Rule
from dtrstat.policy.stage_policy import StagePolicy
from dtrstat.utils.errors import DTRError
from dtrstat.utils.version import VERSION

FORMAT = 2
MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: migrate_format1}
"""By format number, the function that converts a file's `regime` entry to the next format."""

_FILE_KIND = "dtrstat regime"
_REMEDY = "Restore it from a copy, or save the regime again."


def check_savable(policies: Sequence[StagePolicy]) -> None:
    """Raise a DTRError if one of `policies` could not be rebuilt from JSON."""
    builtin_names = {saved.name for cls, saved in SCHEMA.items() if issubclass(cls, Rule)}
    for stage, policy in enumerate(policies, 1):
        if (cls := type(policy.rule)) not in SCHEMA and cls.__name__ in builtin_names:
            raise DTRError(
                f"Stage {stage} cannot be saved: its rule class {cls.__name__} has the name of a "
                "built-in one, as which it would be loaded. Rename the class."
            )
        for part, cause, remedy in (
            (policy.rule, "its rule", "Fit with a built-in rule class"),
            (policy.arm_mask, "feasible=", "Fit with the built-in propensity model"),
        ):
            try:
                encode_value(part)
            except TypeError as error:
                raise DTRError(
                    f"Stage {stage} cannot be saved: {cause} needs a fitted {error}, and a saved "
                    f"regime holds no code. {remedy}, or pickle the fit, which keeps the patients."
                ) from None


def serialize_results(saved: SavedResults) -> str:
    """Return the text of the file for `saved`, after checking that it loads."""
    content = encode_value(saved)
    header = {"kind": _FILE_KIND, "format": FORMAT, "release": VERSION}
    document = {**header, "sha256": compute_checksum(content), "regime": content}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    deserialize_results(text.encode(), "The regime to be saved")
    return text + "\n"


def deserialize_results(file_bytes: bytes, file_name: str) -> SavedResults:
    """Decode `file_bytes` of any format up to `FORMAT`; a DTRError calls the file `file_name`."""
    document = _parse_document(file_bytes, file_name)
    version, release = document.get("format"), f"{document.get('release')!s:.20}"
    if type(version) is not int or version < 1:
        raise DTRError(f"{file_name} is damaged: it has no format number. {_REMEDY}")
    if version > FORMAT:
        raise DTRError(
            f"{file_name} has format {version!s:.20}, from a newer release of dtrstat ({release}); "
            f"this release, {VERSION}, reads formats up to {FORMAT}. Upgrade dtrstat."
        )
    if not _verify_checksum(document):
        raise DTRError(f"{file_name} is damaged: it has changed since it was saved. {_REMEDY}")
    try:
        content = document["regime"]
        for source_format in range(version, FORMAT):
            content = MIGRATIONS[source_format](content)
        with np.errstate(all="ignore"):
            saved: SavedResults = decode_value(content, SavedResults, "regime")
            validate_results(saved)
    except Exception as error:  # The caller gets one exception type for any invalid content.
        hint = f" It is from release {release}; if that is newer, upgrade." * (release != VERSION)
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else str(error)
        message = f"{file_name} is damaged or unreadable: {cause[:300].rstrip('.')}.{hint}"
        raise DTRError(message) from error
    return saved


def _parse_document(file_bytes: bytes, file_name: str) -> dict[str, Any]:
    document = None
    try:
        # jq writes -0.0 as -0.
        document = json.loads(
            file_bytes, parse_int=lambda text: -0.0 if text == "-0" else int(text)
        )
    except (ValueError, RecursionError) as error:
        if _FILE_KIND.encode() in file_bytes:
            cause = "nested too deeply" if isinstance(error, RecursionError) else "not valid JSON"
            raise DTRError(f"{file_name} is damaged: it is {cause}. {_REMEDY}") from None
    if type(document) is not dict or document.get("kind") != _FILE_KIND:
        raise DTRError(
            f"{file_name} is not a regime that dtrstat saved. Write one with fit.save(path)."
        )
    return document


def _verify_checksum(document: dict[str, Any]) -> bool:
    try:
        if document["format"] == 1:
            return restore_numbers(document["regime"], document["sha256"])
        return bool(compute_checksum(document["regime"]) == document["sha256"])
    except KeyError, TypeError, ValueError, OverflowError, RecursionError:
        return False
