"""Render a document as an HTML fragment that carries its own style."""

from html import escape

from dtrstat.report import document as doc
from dtrstat.report.wrapping import escape_control_characters

# Colours are inherited or translucent, so that a notebook's dark theme works too.
_STYLE = """<style>
.dtrstat { max-width: 56em; line-height: 1.45; overflow-wrap: break-word; }
.dtrstat h2 { font-size: 1.35em; border-bottom: 2px solid; padding-bottom: .25em; }
.dtrstat h3 { font-size: 1.05em; margin: 1.5em 0 .4em; }
.dtrstat h3 small { display: block; font-weight: normal; opacity: .75; }
.dtrstat p { margin: .4em 0; }
.dtrstat .conclusion { border-left: 4px solid #0072b2; background: #0072b218; padding: .5em .7em; }
.dtrstat dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .1em 1em; }
.dtrstat dt, .dtrstat dd { float: none; width: auto; margin: 0; padding: 0; }
.dtrstat dt { font-weight: bold; }
.dtrstat .scroll { overflow-x: auto; }
.dtrstat table { border-collapse: collapse; margin: .4em 0; table-layout: auto; }
.dtrstat th, .dtrstat td { padding: .2em .7em; text-align: right; }
.dtrstat th { border-bottom: 1px solid; vertical-align: bottom; }
.dtrstat td { border-bottom: 1px solid #8883; font-variant-numeric: tabular-nums; }
.dtrstat .text { text-align: left; max-width: 24em; }
.dtrstat th.estimate { text-align: left; }
.dtrstat td.number, .dtrstat td.interval { white-space: nowrap; }
.dtrstat pre { white-space: pre-wrap; background: #8881; padding: .6em .9em; }
.dtrstat .notes { margin-top: 1em; }
.dtrstat .notes p { border-left: 4px solid #e69f00; background: #e69f0018; padding: .3em .7em; }
.dtrstat footer { border-top: 1px solid; margin-top: 1.2em; font-size: .9em; opacity: .75; }
</style>"""


def render_html(document: doc.Document) -> str:
    """Return `document` as one `<div>`, marked so that a notebook's MathJax ignores it."""
    parts = [
        '<div class="dtrstat tex2jax_ignore mathjax_ignore">',
        _STYLE,
        render_tag("h2", document.title),
        *map(render_block, document.blocks),
    ]
    if document.footer:
        parts += ["<footer>", *(render_tag("p", line) for line in document.footer), "</footer>"]
    return "\n".join([*parts, "</div>"])


def escape_html(text: str) -> str:
    """Return `text` as literal HTML, for an element or an attribute."""
    return escape(escape_control_characters(text))


def render_tag(name: str, text: str, css_class: str = "", span: int = 1) -> str:
    """Return the element `name` around `text`, with `css_class` and the column `span`."""
    opening = name + f' class="{css_class}"' * bool(css_class) + f' colspan="{span}"' * (span > 1)
    return f"<{opening}>{escape_html(text)}</{name}>"


def render_block(block: doc.Block) -> str:
    """Return `block` as HTML, without a style."""
    match block:
        case doc.Heading(text, subtitle):
            return f"<h3>{escape_html(text)}{subtitle and ' ' + render_tag('small', subtitle)}</h3>"
        case doc.Fields(pairs):
            entries = (render_tag("dt", key) + render_tag("dd", value) for key, value in pairs)
            return f"<dl>{''.join(entries)}</dl>"
        case doc.Table(columns):
            headers = ((c.header, c.kind, len(c.split_subcolumns())) for c in columns)
            head = "".join(render_tag("th", *header) for header in headers)
            parts = [part for column in columns for part in column.split_subcolumns()]
            cells = [[render_tag("td", cell, c.kind) for cell in c.cells] for c in parts]
            body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*cells, strict=True))
            return (
                f'<div class="scroll"><table>\n<thead><tr>{head}</tr></thead>\n'
                f"<tbody>\n{body}\n</tbody></table></div>"
            )
        case doc.Lines(lines):
            body = "\n".join("    " * depth + escape_html(text) for depth, text in lines)
            return f"<pre>{body}</pre>"
        case doc.Paragraph(text):
            return render_tag("p", text)
        case doc.Lead(text):
            return render_tag("p", text, "conclusion")
        case doc.Notes(items):
            body = "".join(render_tag("p", f"! {item}") for item in items)
            return f'<div class="notes">{body}</div>'
