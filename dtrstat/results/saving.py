"""Open a regime that `DTRResults.save` wrote."""

from os import PathLike

from dtrstat.doses.rules import DoseRule
from dtrstat.persistence.file_format import deserialize_results
from dtrstat.results.doses.results import DoseResults
from dtrstat.results.results import DTRResults
from dtrstat.utils.files import read_bytes


def load(path: str | PathLike[str]) -> DTRResults:
    """The saved regime, which predicts exactly as the fit did. No code from the file is run.

    It also has its summary, coefficients, l1 path and value, with their plots. `evaluate`, `gain`
    and `diagnostics` take other patients. Whatever needs the training patients raises a
    `DTRError`, as does a file that is corrupt or from a newer release.

    Args:
        path: A file written by `fit.save(path)`.

    Examples:
        >>> import tempfile
        >>> from dtrstat import fit_dtr
        >>> from dtrstat.datasets import setting
        >>> data = setting(3).sample(500)
        >>> fit = fit_dtr("Y1 ~ X3 + A1", data=data, n_boot=0)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     fit.save(f"{directory}/regime.json")
        ...     regime = load(f"{directory}/regime.json")
        >>> regime.predict(data).equals(fit.predict(data))
        True
    """
    saved = deserialize_results(read_bytes(path), repr(str(path)))
    has_dose = any(isinstance(policy.rule, DoseRule) for policy in saved.policies)
    return DoseResults(saved) if has_dose else DTRResults(saved)
