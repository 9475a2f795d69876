"""The manual is held to the code: its Python runs, and its links lead somewhere."""

import re
import sys
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def name_of(page):
    return str(page.relative_to(ROOT))


def python_blocks(page):
    return [token for token in tokens(page) if token.type == "fence" and token.info.strip() == "python"]


def with_python():
    for page in PAGES:
        if blocks := python_blocks(page):
            starts_kafka = any(re.search(r"with (LocalKafka|real_broker)\(", block.content) for block in blocks)
            yield pytest.param(page, id=name_of(page), marks=[pytest.mark.broker] if starts_kafka else [])


@pytest.mark.parametrize("page", list(with_python()))
def test_python_blocks_run_and_their_tests_pass(page, tmp_path, monkeypatch):
    module = ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # Annotations are looked up there.
    monkeypatch.chdir(tmp_path)
    for block in python_blocks(page):
        # The padding makes a traceback name the page's own line.
        exec(compile("\n" * (block.map[0] + 1) + block.content, str(page), "exec"), vars(module))
    for name, test in list(vars(module).items()):
        if name.startswith("test_") and test.__code__.co_argcount == 0:
            test()


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[at + 1].content for at, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_lead_somewhere(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    links = [link for child in inline if (link := child.attrs.get("href") or child.attrs.get("src"))]
    broken = []
    for link in links:
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                broken.append(link)
    assert broken == []
