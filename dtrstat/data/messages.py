"""Error prefixes, and the notes that record what reading did to the data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from dtrstat.report.diagnostics import Finding
from dtrstat.utils.errors import DTRError, emit_warning


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix`, such as 'Stage 2', to any `DTRError` raised in the block."""
    try:
        yield
    except DTRError as error:
        raise DTRError(f"{prefix}: {error}") from None


@dataclass
class Notes:
    """What reading did to the data, in order and once each.

    Attributes:
        lines: The notes. They reach the summary, the report and the saved file.
        warnings: The warning message of each note that has one.
        drops: The notes that report dropped rows.
        findings: Each note with its severity, and with its remedy apart.
    """

    lines: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    drops: set[str] = field(default_factory=set)
    findings: dict[str, Finding] = field(default_factory=dict)

    def add(
        self,
        text: str,
        *,
        remedy: str = "",
        warn: bool = False,
        dropped: bool = False,
        detail: str = "",
    ) -> None:
        """Record a note.

        Args:
            text: The note. It must hold no row label, and no label or value from the data.
            remedy: What the analyst should do. It follows `text`, except in the report.
            warn: Whether to issue it as a warning too.
            dropped: Whether it reports dropped rows.
            detail: Rows or values, which are appended to the warning only.
        """
        finding = Finding(None, "warning" if warn else "note", text, remedy)
        text = f"{text} {remedy}".rstrip()
        if warn or text not in self.findings:
            self.findings[text] = finding
        if text not in self.lines:
            self.lines.append(text)
        if warn:
            self.warnings[text] = f"{text} {detail}".rstrip()
        if dropped:
            self.drops.add(text)

    def emit_warnings(self, *, summarised: bool) -> None:
        """Issue the warnings; unless `summarised`, dropped rows are among them."""
        for text in self.lines:
            if text in self.warnings or (text in self.drops and not summarised):
                emit_warning(self.warnings.get(text, text))
