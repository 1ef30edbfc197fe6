"""The renderings that every report object offers."""

from abc import ABC, abstractmethod

from dtrstat.report.document import Document
from dtrstat.report.html import render_html
from dtrstat.report.latex import render_latex
from dtrstat.report.text import render_text


class Renderable(ABC):
    """Prints as text, shows as HTML in a notebook, and exports to LaTeX."""

    @abstractmethod
    def _build_document(self) -> Document: ...

    def as_text(self) -> str:
        """Plain text of at most 80 columns."""
        return render_text(self._build_document())

    def as_html(self) -> str:
        """An HTML fragment with its own style and no scripts."""
        return render_html(self._build_document())

    def as_latex(self) -> str:
        """A LaTeX fragment; the preamble needs the booktabs and longtable packages."""
        return render_latex(self._build_document())

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()
