"""The examples in the documentation run, each page's in order, and its links lead somewhere."""

import re

import pytest

from docs import reference
from tests.support import ROOT

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", sorted(p for p in PAGES if EXAMPLE.search(p.read_text())), ids=lambda p: p.name
)
def test_examples_run(page):
    names = {"__name__": "example"}
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, page, "exec"), names)


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", EXAMPLE.sub("", page.read_text())):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_is_current_and_every_name_in_it_has_a_docstring():
    written = [DOCS / "api.md", *DOCS.glob("api/*")]
    texts = {page.relative_to(DOCS).as_posix(): page.read_text() for page in written}
    assert texts == reference.pages(), "run `make docs`"
    assert [path for path, value in reference.members() if not reference.text(value)] == []
