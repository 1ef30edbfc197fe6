"""Render a document as a LaTeX fragment that needs the booktabs and longtable packages."""

import re
import unicodedata

from dtrstat.report import document as doc
from dtrstat.report.wrapping import escape_control_characters, measure_width, split_into_panels

_LINE_WIDTH = 72  # characters of \small type on a line of the article class
_MAX_TABULAR_ROWS = 20  # kept on one page, since a longtable aligns only on a second run
_GREEK = "alpha beta gamma delta epsilon eta theta kappa mu pi rho sigma tau phi chi omega"
_ESCAPES = str.maketrans(
    {
        **{c: "\\" + c for c in "&%$#_{}"},
        # Bare, these would be read as arguments of the preceding \\ or joined into dashes.
        **{c: "{" + c + "}" for c in "[]*-"},
        **{
            unicodedata.lookup(f"GREEK SMALL LETTER {name}"): f"$\\{name}$"
            for name in _GREEK.split()
        },
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "≠": r"$\neq$",
    }
)


def render_latex(document: doc.Document) -> str:
    """Return `document` as a group to `\\input`; non-Latin scripts need a Unicode engine."""
    parts = [
        "% Needs \\usepackage{booktabs,longtable}\n\\begingroup\\small\\raggedright"
        r"\setlength{\parskip}{3pt}\setlength{\tabcolsep}{4pt}"
        "\n\\setlength{\\LTleft}{0pt}\\setlength{\\LTpre}{3pt}\\setlength{\\LTpost}{3pt}",
        rf"{{\large\bfseries {_escape_latex(document.title)}\par}}\smallskip\hrule",
        *map(_render_block, document.blocks),
        r"\medskip\hrule",
        *(rf"{{\footnotesize {_escape_latex(line)}\par}}" for line in document.footer),
        r"\endgroup",
    ]
    return "\n\n".join(parts) + "\n"


def _escape_latex(text: str) -> str:
    """Make `text` literal, and let very long words break."""
    text = escape_control_characters(text)
    pieces = re.sub(r"\S{20,}", lambda m: "\n".join(re.findall(".{1,6}", m[0])), text)
    return pieces.translate(_ESCAPES).replace("\n", r"\allowbreak{}")


def _render_block(block: doc.Block) -> str:
    match block:
        case doc.Heading(text, subtitle):
            remark = subtitle and rf"\\*{{}}{_escape_latex(subtitle)}"
            return rf"\medskip\textbf{{{_escape_latex(text)}}}{remark}\par\nopagebreak"
        case doc.Fields(pairs):
            return "\n".join(
                rf"\hangindent=2em \textbf{{{_escape_latex(key)}:}} {_escape_latex(value)}\par"
                for key, value in pairs
            )
        case doc.Table():
            return "\n".join(map(_render_panel, split_into_panels(block, _LINE_WIDTH)))
        case doc.Lines(lines):
            return "\n".join(
                rf"{{\ttfamily\parskip=0pt\leftskip={min(1 + 2 * depth, 17)}em\hangindent=1em "
                rf"{_escape_latex(text)}\par}}"
                for depth, text in lines
            )
        case doc.Paragraph(text):
            return _escape_latex(text)
        case doc.Lead(text):
            return rf"\textbf{{{_escape_latex(text)}}}\par\smallskip"
        case doc.Notes(items):
            return "\\medskip\n" + "\n".join(
                rf"\hangindent=1em \makebox[1em][l]{{\textbf{{!}}}}{_escape_latex(item)}\par"
                for item in items
            )


def _render_panel(panel: list[tuple[doc.Column, int]]) -> str:
    parts = [(part, width) for column, width in panel for part in column.split_subcolumns()]
    columns = [[_render_cell(cell, part, width) for cell in part.cells] for part, width in parts]
    rows = [[_render_header(*sized) for sized in panel], *zip(*columns, strict=True)]
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    spec = "".join({"text": "l", "estimate": "rl"}.get(column.kind, "r") for column, _ in panel)
    kind, repeat = ("tabular", "") if len(body) <= _MAX_TABULAR_ROWS else ("longtable", r"\endhead")
    opening, closing = rf"\begin{{{kind}}}{{@{{}}{spec}@{{}}}}", rf"\end{{{kind}}}\par"
    return "\n".join(
        [opening, r"\toprule", head, rf"\midrule{repeat}", *body, r"\bottomrule", closing]
    )


def _render_header(column: doc.Column, width: int) -> str:
    if (span := len(column.split_subcolumns())) > 1:
        return rf"\multicolumn{{{span}}}{{l}}{{{_escape_latex(column.header)}}}"
    return _render_cell(column.header, column, width, header=True)


def _render_cell(text: str, column: doc.Column, width: int, header: bool = False) -> str:
    cell = _escape_latex(text)
    if column.kind != "text" and not header:
        cell = cell.replace("{-}", "$-$")
    if measure_width(text) <= width:
        return cell
    alignment = "raggedright" if column.kind == "text" else "raggedleft"
    box = rf"\parbox[{'b' if header else 't'}]{{{width / _LINE_WIDTH:.3f}\linewidth}}"
    return rf"{box}{{\{alignment}\strut {cell}\strut}}"
