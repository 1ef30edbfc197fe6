"""The manual is current: its reference is complete, its examples run and its links resolve."""

import doctest
import inspect
import re
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

import pytest
from matplotlib import pyplot

import dtrstat
from scripts import write_readme, write_reference

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)


def read_text(path):
    return path.read_text(encoding="utf-8")


def read_prose(page):
    return re.sub(r"^```.*?^```", "", read_text(page), flags=re.M | re.S)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def get_relative_path(path):
    return path.relative_to(ROOT).as_posix()


def test_reference_is_current():
    assert read_text(write_reference.PAGE) == write_reference.render_page(), "run `make reference`"


def test_readme_shows_the_output_of_its_example():
    text = read_text(write_readme.README)
    assert text == write_readme.update_output(text), "run `make readme`"


@pytest.mark.parametrize("package", [dtrstat, dtrstat.datasets])
def test_reference_has_every_export(package):
    page = read_text(write_reference.PAGE)
    for export in set(package.__all__) - {"__version__", "datasets"}:
        assert f"### {export}\n" in page


def test_reference_explains_every_option_of_fit_dtr():
    entry = read_text(write_reference.PAGE).split("### fit_dtr\n")[1].split("\n##")[0]
    options = list(inspect.signature(dtrstat.fit_dtr).parameters)[:-1]
    assert re.findall(r"^\| `\*?(\w+)` \|", entry, re.M) == options


@pytest.mark.parametrize("cls", write_reference.RESULTS)
def test_reference_has_every_member_of_a_result(cls):
    entry = read_text(write_reference.PAGE).split(f"### {cls.__name__}\n")[1].split("\n### ")[0]
    members = {*dir(cls), *(field.name for field in (fields(cls) if is_dataclass(cls) else ()))}
    public = {member for member in members if not member.startswith("_")}
    assert public <= set(re.findall(rf"`(?:{cls.__name__}\.)?(\w+)[`(]", entry))


@pytest.mark.parametrize(
    "source",
    [path for path in sorted(ROOT.glob("dtrstat/**/*.py")) if ">>>" in read_text(path)],
    ids=get_relative_path,
)
def test_examples_in_docstrings_hold(source):
    module = import_module(get_relative_path(source).removesuffix(".py").replace("/", "."))
    # A reader copies an example without the names that its module happens to have imported.
    names = {key: value for key, value in inspect.getmembers(dtrstat) if key in dtrstat.__all__}
    names |= {key: getattr(dtrstat.datasets, key) for key in dtrstat.datasets.__all__}
    failed, attempted = doctest.testmod(module, globs=names, verbose=False)
    assert attempted and not failed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(read_text(page))], ids=get_relative_path
)
def test_code_of_a_page_runs_in_order(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    text, names = read_text(page), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), names)
    pyplot.close("all")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken.append(link)
    assert not broken
