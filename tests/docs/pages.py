"""Finds the code blocks, links and sections in the manual's Markdown, as GitHub reads it."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

PROJECT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(str(path.relative_to(PROJECT)) for path in PROJECT.glob("docs/**/*.md")),
]
WRITTEN_PAGES = [page for page in PAGES if not page.startswith("docs/reference/")]


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    file: str | None  # the reader is to save it under this name: ```yaml title="rota.yaml"
    text: str


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse((PROJECT / page).read_text())


def blocks(page):
    found = []
    for token in _tokens(page):
        if token.type in ("fence", "code_block"):
            title = re.search(r'title="(.*)"', token.info)
            language = token.info.partition(" ")[0]
            place = f"{page}:{token.map[0] + 1}"
            found.append(Block(place, language, title and title[1], token.content))
    return found


def links(page):
    inline = [child for token in _tokens(page) for child in token.children or ()]
    return [
        token.attrs.get("href") or token.attrs["src"]
        for token in inline
        if token.type in ("link_open", "image")
    ]


def sections(page):
    """Maps each heading's anchor to its text, up to the next heading of its level or above."""
    lines, tokens = (PROJECT / page).read_text().splitlines(), _tokens(page)
    headings = [
        (token.map[0], token.tag, tokens[at + 1].content)
        for at, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    found = {}
    for start, level, title in headings:
        ends = (line for line, other, _ in headings if line > start and other <= level)
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        found.setdefault(anchor, "\n".join(lines[start : next(ends, None)]))
    return found
