"""Runs the manual's Python examples: each page in order, in a folder like a fresh clone's."""

import re
import shutil

import pytest

from tests.known import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(<!-- not run: .+ -->\n+)?^```python\n((?s:.*?))^```", re.MULTILINE)


def examples(page):
    """Each is padded to its place, so that a traceback gives the page's own line."""
    text = page.read_text("utf-8")
    found = [x for x in EXAMPLE.finditer(text) if not x[1]]
    return ["\n" * text.count("\n", 0, x.start(2)) + x[2] for x in found]


@pytest.mark.parametrize("page", [x for x in PAGES if examples(x)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    for folder in ("pipelines", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```(?s:.*?)```|`.*?`", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [x for x in targets if not (page.parent / x).exists()] == []
