import os
import re
from urllib.parse import urlsplit

import pytest

from tests.docs.pages import PAGES, PROJECT, links, sections


def broken_links(page):
    for link in links(page):
        if (url := urlsplit(link)).scheme:
            continue
        target = os.path.join(os.path.dirname(page), url.path) if url.path else page
        if not (PROJECT / target).exists() or url.fragment not in ("", *_anchors(target)):
            yield link


def _anchors(target):
    return sections(target) if target.endswith(".md") else ()


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_anchor_leads_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_found_even_in_a_table(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`.c\n\n[1](#a-bc) [2](#a)\n\n| x |\n|---|\n| [3](gone.md) [4](page.md) |"
    )
    assert list(broken_links(str(page))) == ["#a", "gone.md"]


@pytest.mark.parametrize("page", PAGES)
def test_every_file_of_the_project_that_a_page_names_is_there(page):
    folders = "actors|benchmarks|docs|examples|policies|rota|scripts|tests"
    named = re.findall(rf"`((?:{folders})/[\w./-]*)[` :]", (PROJECT / page).read_text())
    assert [path for path in named if not (PROJECT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {link.partition("#")[0] for link in links("README.md")} == {"README.md"}


def test_every_test_that_is_cited_for_a_guarantee_exists():
    cited = set(re.findall(r"`(test_\w+)`", (PROJECT / "docs/reliability.md").read_text()))
    sources = (path.read_text() for path in (PROJECT / "tests").rglob("test_*.py"))
    assert cited
    assert cited <= {name for text in sources for name in re.findall(r"def (test_\w+)", text)}
