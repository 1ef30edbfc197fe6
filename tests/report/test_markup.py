"""Users' text stays text in HTML and LaTeX."""

import base64
import re
from html.parser import HTMLParser

import pytest

from dtrstat.report.page import Plot, Section, render_page
from tests.report import examples
from tests.report.examples import MARKUP_TEXT

REPORTS = [examples.make_summary, examples.make_diagnostics, examples.make_comparison]


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], {}, ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(attrs)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("report", REPORTS)
def test_names_are_escaped_in_html(report):
    plain, with_markup = (
        PageParser(report(name, name).as_html()) for name in ("NAME", MARKUP_TEXT)
    )
    assert with_markup.tags == plain.tags
    assert with_markup.text == plain.text.replace("NAME", MARKUP_TEXT) != plain.text


@pytest.mark.parametrize("report", REPORTS)
def test_every_rendering_has_the_same_numbers(report):
    shown = report()
    text = set(re.findall(r"\d+\.\d+", shown.as_text()))
    for markup in (shown.as_html(), shown.as_latex()):
        assert text and text <= set(re.findall(r"\d+\.\d+", markup))


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        ("$x_1$", r"\$x\_1\$"),
        ("a<b>c", r"a\textless{}b\textgreater{}c"),
        ("5%&#", r"5\%\&\#"),
        (r"\x{y}", r"\textbackslash{}x\{y\}"),
        ("[a]^~", r"{[}a{]}\textasciicircum{}\textasciitilde{}"),
    ],
)
def test_names_are_escaped_in_latex(report, name, escaped):
    plain = report("N" * len(name), "N" * len(name)).as_latex()
    assert report(name, name).as_latex() == plain.replace("N" * len(name), escaped) != plain


@pytest.mark.parametrize("report", REPORTS)
def test_latex_groups_close_around_long_names(report):
    latex = re.sub(r"\\[\\{}$]", "", report(MARKUP_TEXT * 5, MARKUP_TEXT * 5).as_latex())
    assert latex.count("{") == latex.count("}")
    assert latex.count(r"\begin{") == latex.count(r"\end{") > 0
    assert latex.count("$") % 2 == 0


def test_the_page_is_self_contained_and_its_captions_stay_text():
    caption = f'"{MARKUP_TEXT}"'
    plot = Plot(caption, examples.make_plots()["values"])
    page = PageParser(render_page(caption, "", [Section("Figures", [plot])]))
    assert not {"b", "script", "link"} & set(page.tags)
    assert page.attributes["alt"] == caption and page.text.count(caption) == 3
    png = page.attributes["src"].removeprefix("data:image/png;base64,")
    assert base64.b64decode(png).startswith(b"\x89PNG")
