"""The manual's examples run as they stand, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from markdown_it import MarkdownIt

import dmlc
from dmlc.builder import LAYERS
from tests.support import GRAPHS, ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Installing, testing and timing are CI's and the benchmarks' own jobs.
NOT_RUN = re.compile(r"(python -m )?(pip|pytest|\.ci/run|dmlc bench|(python )?benchmarks)\b")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    """Each block's language, code and first line, but for those that are marked as fragments."""
    blocks = [token for token in tokens(page) if token.type == "fence" and 'title="fragment"' not in token.info]
    return [(block.info.partition(" ")[0], block.content, block.map[0] + 1) for block in blocks]


def commands(language, code):
    lines = code.replace("\\\n", " ").splitlines()
    if language == "console":
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    parts = (part.strip() for line in lines for part in line.split(" && "))
    return [words for part in parts if not NOT_RUN.match(part) and (words := shlex.split(part, comments=True))]


def run_command(program, *arguments):
    if program == "dmlc":
        result = cli(*arguments)
        assert result.exit_code == 0, f"dmlc {shlex.join(arguments)}\n{result.output}"
    else:
        program = sys.executable if program == "python" else program
        subprocess.run([program, *arguments], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of what examples read, as the current folder. Operators that they register are forgotten afterwards."""
    for folder in (GRAPHS, ROOT / "examples"):
        shutil.copytree(folder, tmp_path / folder.name)
    monkeypatch.chdir(tmp_path)
    yield
    for name in [name for name, function in LAYERS.items() if function.__module__ == "__main__"]:
        del LAYERS[name]


@every_page
@pytest.mark.filterwarnings("error::dmlc.errors.ModelWarning")
def test_examples_run_in_order(page, checkout):
    names = {"__name__": "__main__"}
    for language, code, line in examples(page):
        if language == "python":
            # The padding makes a traceback point at the page's own line.
            exec(compile("\n" * line + code, page, "exec"), names)
        elif language in ("sh", "console"):
            for command in commands(language, code):
                run_command(*command)
        elif language == "yaml" and "dmlc" in (yaml.safe_load(code) or {}):
            dmlc.compile(code.encode(), seed=0)


def anchors(page):
    """As GitHub makes them from headings."""
    titles = [after.content for token, after in pairwise(tokens(page)) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@every_page
def test_relative_links_resolve(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = {urlsplit(address) for x in inline if (address := x.attrGet("href") or x.attrGet("src"))}
    targets = {link: page.parent / unquote(link.path or page.name) for link in links if not link.scheme}
    known = {path: anchors(path) for path in set(targets.values()) if path.suffix == ".md" and path.exists()}
    broken = [
        link.geturl()
        for link, path in targets.items()
        if not path.exists() or (link.fragment and path in known and unquote(link.fragment) not in known[path])
    ]
    assert not broken
