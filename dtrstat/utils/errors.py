"""The one error and the one warning that users see."""

import functools
import os
import warnings
from pathlib import Path

# Frames of `functools` lie between a caller and the package's cached properties.
_INTERNAL_PREFIXES = (f"{Path(__file__).parents[1]}{os.sep}", functools.__file__)


class DTRError(ValueError):
    """The input cannot be analysed as given; the message says what to change."""


class DTRWarning(UserWarning):
    """The analysis ran, but something about it needs the analyst's attention."""


def emit_warning(message: str) -> None:
    """Issue `message` as a `DTRWarning`, attributed to the first caller outside the package."""
    warnings.warn(message, DTRWarning, skip_file_prefixes=_INTERNAL_PREFIXES)
