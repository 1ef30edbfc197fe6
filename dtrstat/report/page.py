"""A whole report as one self-contained HTML page, for the screen and for print."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

lazy from matplotlib.axes import Axes

from dtrstat.report.document import Block
from dtrstat.report.flow import FlowBox, FlowChart
from dtrstat.report.html import escape_html, render_block, render_tag
from dtrstat.report.plots.canvas import render_png

_STYLE = """<style>
@page { margin: 16mm 17mm;
        @bottom-right { content: counter(page); font: 9pt sans-serif; color: #555; } }
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 48em; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word;
       print-color-adjust: exact; }
h1 { font-size: 1.7em; line-height: 1.2; margin: 0 0 .2em; }
h2 { font-size: 1.25em; border-bottom: 2px solid #0072b2; padding-bottom: .15em;
     margin: 1.7em 0 .6em; }
h3 { font-size: 1.05em; margin: 1.4em 0 .3em; }
h2, h3 { break-after: avoid; break-inside: avoid; }
h3 small { display: block; font-weight: normal; color: #555; }
header p, .remark, figcaption { color: #555; }
.remark, figcaption { font-size: .875em; }
p, ul { margin: .55em 0; }
ul { padding-left: 1.3em; }
.conclusion, .serious, .warning { border-left: 5px solid; padding: .45em .9em;
                                  break-inside: avoid; }
.conclusion { border-color: #0072b2; background: #e8f1f8; font-size: 1.12em; padding: .7em .9em; }
.serious { border-color: #c0392b; background: #fbeae8; }
.warning { border-color: #e69f00; background: #fdf5e3; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; margin: .6em 0; font-size: .92em; }
th, td { padding: .2em .7em; text-align: right; vertical-align: top; }
th { border-bottom: 1px solid; vertical-align: bottom; }
td { border-bottom: 1px solid #ddd; font-variant-numeric: tabular-nums; }
tr, table:not(:has(tr:nth-child(12))) { break-inside: avoid; }
.text, th.estimate { text-align: left; }
td.text { white-space: pre-wrap; }
td.number, td.interval { white-space: nowrap; }
pre { font: inherit; white-space: pre-wrap; background: #f4f4f4; padding: .6em .9em; }
figure { margin: 1.2em 0; break-inside: avoid; }
img { display: block; max-width: 100%; margin-bottom: .6em; }
.flow { font-size: .875em; line-height: 1.35; margin: 0 2px .6em 0; }
.flow .row { display: grid; grid-auto-flow: column; grid-auto-columns: minmax(9em, 1fr);
             gap: 0 1em; }
.flow .cell { padding-top: .9em; display: grid;
              background: linear-gradient(#777, #777) 1.2em 0 / 1px 100% no-repeat; }
.flow .row:first-child .cell { padding-top: 0; }
.flow .box { border: 1px solid #0072b2; background: #e8f1f8; padding: .35em .6em; min-width: 0; }
.flow .exit { border-color: #777; background: #f4f4f4; margin-left: 2.4em; position: relative; }
.flow .exit::before { content: ""; position: absolute; right: 100%; top: 1em; width: 1.2em;
                      border-top: 1px solid #777; }
.flow strong, .flow span { display: block; }
@media print {
  body { font-size: 10pt; max-width: none; margin: 0; padding: 0; }
  img { zoom: .82; }
  .scroll { overflow: visible; }
  .appendix { break-before: page; }
  .appendix ~ .appendix { break-before: auto; }
}
</style>"""


@dataclass(frozen=True)
class Callout:
    """A paragraph in a style of its own."""

    text: str
    kind: Literal["serious", "warning", "remark"]


@dataclass(frozen=True)
class Bullets:
    """An unordered list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Plot:
    """A figure; `draw` takes the axes as its keyword `ax`."""

    caption: str
    draw: Callable[..., Axes]


type PageBlock = Block | Callout | Bullets | Plot | FlowChart


@dataclass(frozen=True)
class Section:
    """A titled part of the page; the appendices start a new sheet in print."""

    title: str
    blocks: Sequence[PageBlock]
    is_appendix: bool = False


def render_page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """Return a page of `sections` under `title` and `subtitle`, with no scripts or links."""
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{render_tag('title', title)}\n{_STYLE}\n</head>\n<body>",
        f"<header>{render_tag('h1', title)}\n{render_tag('p', subtitle)}</header>",
    ]
    for section in sections:
        parts.append('<section class="appendix">' if section.is_appendix else "<section>")
        parts += [render_tag("h2", section.title), *map(_render_page_block, section.blocks)]
        parts.append("</section>")
    return "\n".join([*parts, "</body>\n</html>\n"])


def _render_page_block(block: PageBlock) -> str:
    match block:
        case Callout(text, kind):
            return render_tag("p", text, kind)
        case Bullets(items):
            return "\n".join(["<ul>", *(render_tag("li", item) for item in items), "</ul>"])
        case Plot(caption, draw):
            png, width = render_png(draw)
            source = f"data:image/png;base64,{b64encode(png).decode()}"
            image = f'<img alt="{escape_html(caption)}" width="{96 * width:.0f}" src="{source}">'
            return f"<figure>{image}{render_tag('figcaption', caption)}</figure>"
        case FlowChart():
            return _render_flow_chart(block)
        case _:
            return render_block(block)


def _render_flow_chart(chart: FlowChart) -> str:
    rows = [*([box] for box in chart.trunk), *chart.rows]
    body = "\n".join(f'<div class="row">{"".join(map(_render_box, row))}</div>' for row in rows)
    caption = chart.legend and render_tag("figcaption", chart.legend)
    return f'<figure><div class="flow scroll">\n{body}\n</div>{caption}</figure>'


def _render_box(box: FlowBox | None) -> str:
    if box is None:
        return '<div class="cell"></div>'
    lines = "\n".join(
        [render_tag("strong", box.title), *(render_tag("span", x) for x in box.lines)]
    )
    return f'<div class="cell"><div class="box{" exit" * box.is_exit}">{lines}</div></div>\n'
