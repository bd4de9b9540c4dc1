"""Every relative link in the manual leads to a file, and to a heading that the file has."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """GitHub's anchor for a heading is its text in lower case, without punctuation."""
    tokens = tokens_of(page)
    headings = [tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", each.content.lower()).replace(" ", "-") for each in headings}


def links_of(page):
    for block in tokens_of(page):
        for token in block.children or []:
            if link := token.attrGet("href") or token.attrGet("src"):
                yield link


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or url.fragment in anchors_of(target))


def broken_links(page):
    return [link for link in links_of(page) if not resolves(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in links_of(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_a_missing_file_image_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `outbox`'s cap\n\n"
        "[a](#the-outboxs-cap) [b](page.md#the-outboxs-cap) [c](https://example.com/x.md)\n"
        "[d](#the-cap) [e](gone.md) ![f](gone.png)\n"
    )
    assert broken_links(page) == ["#the-cap", "gone.md", "gone.png"]
