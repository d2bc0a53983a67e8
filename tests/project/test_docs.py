"""The examples in the documentation run, each page's in order, and its links lead somewhere."""

import re
import textwrap

import pytest

from docs import reference
from tests.support import ROOT

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXCERPT = re.compile(r"^```\w+ (\S+)\n(.*?)^```", re.DOTALL | re.MULTILINE)  # of a dump's file


@pytest.mark.parametrize(
    "page", sorted(p for p in PAGES if EXAMPLE.search(p.read_text())), ids=lambda p: p.name
)
def test_examples_run(page):
    names = {"__name__": "example"}
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, page, "exec"), names)


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        prose = EXAMPLE.sub("", page.read_text())
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in _anchors(target), f"{page.name} links to {path}#{anchor}"


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def _has_lines(text, wanted):
    """Whether they follow one another in `text`, however far they are indented."""
    lines, count = text.splitlines(keepends=True), wanted.count("\n")
    windows = ("".join(lines[start : start + count]) for start in range(len(lines)))
    return textwrap.dedent(wanted) in map(textwrap.dedent, windows)


def test_the_architecture_page_quotes_a_real_dump(tmp_path, monkeypatch):
    page = (DOCS / "architecture.md").read_text()
    monkeypatch.setenv("HEADRACE_DUMP", str(tmp_path))
    exec(EXAMPLE.search(page)[1], {})
    files = {x.name.partition("-")[2]: x.read_text() for x in sorted(tmp_path.glob("*/*"))}
    excerpts = EXCERPT.findall(page)
    assert excerpts
    for name, excerpt in excerpts:
        for part in excerpt.split("...\n"):
            assert _has_lines(files[name], part), f"{name} is now:\n{files[name]}"
    passes = [name.removesuffix(".txt") for name in files.keys() - {"program.txt", "source.c"}]
    assert [name for name in passes if f"`{name}`" not in page] == []


def test_the_reference_is_current_and_every_name_in_it_has_a_docstring():
    written = [DOCS / "api.md", *DOCS.glob("api/*")]
    texts = {page.relative_to(DOCS).as_posix(): page.read_text() for page in written}
    assert texts == reference.pages(), "run `make docs`"
    assert [path for path, value in reference.members() if not reference.text(value)] == []
