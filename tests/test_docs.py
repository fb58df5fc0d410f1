"""Runs the manual's examples, compares what they print with what it shows, and checks its links.

Each page runs in order, in a folder like a fresh clone's. An example is a ``python`` block, whose
output is the ``text`` block just after it, or a ``console`` block of ``$ commands`` and their
output. ``sh`` blocks are not run, and nor is a block after ``<!-- not run: reason -->``.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import pytest

from tests.known import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?P<skip><!-- not run: .+ -->\n+)?^```(?P<language>python|console)\n(?P<body>(?s:.*?))^```"
    r"(?:\n\n```text\n(?P<output>(?s:.*?))^```)?",
    re.MULTILINE,
)
COMMAND = re.compile(r"^\$ (.*\n)", re.MULTILINE)
NUMBER = re.compile(r"(\d+\.\d+)")
VARYING = re.compile(
    r"""[\d.]+\ s\b(,\ [\d.]+[kMG]?B)?  # a time, and the peak memory after it
    | within\ [\d.e+-]+                 # an estimate of rounding error
    | run\ \d{8}T[\d.]+Z                # a run's ID
    | /\S+/(?=results/)                 # the current folder
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Example:
    line: int
    language: str
    code: str
    output: str


def examples(page):
    text = page.read_text("utf-8")
    found = []
    for block in BLOCK.finditer(text):
        code, output = block["body"], block["output"] or ""
        if block["language"] == "console":
            code, output = "".join(COMMAND.findall(code)), COMMAND.sub("", code)
        if not block["skip"]:
            line = text.count("\n", 0, block.start("body"))
            found.append(Example(line, block["language"], code, output))
    return found


def run(example, page, namespace):
    """Run an example in the current folder, and return its standard output."""
    if example.language == "console":
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        command, environment = ["bash", "-ec", example.code], os.environ | {"PATH": path}
        return subprocess.check_output(command, env=environment, encoding="utf-8")
    with redirect_stdout(StringIO()) as output:
        # The padding makes a traceback give the page's own line number.
        exec(compile("\n" * example.line + example.code, page, "exec"), namespace)
    return output.getvalue()


def install_plugins(page, folder):
    """Install the page's modules (blocks that start ``# name.py``) and entry points in a folder."""
    text = page.read_text("utf-8")
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(code, "utf-8")
    lines = []
    for block in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        for group, entries in tomllib.loads(block)["project"]["entry-points"].items():
            lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    metadata = folder / "examples-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: examples\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def comparable(output):
    """Split an output into words and decimal numbers, without what varies from run to run."""
    words = NUMBER.sub(r" \1 ", VARYING.sub("", output)).split()
    return [float(x) if NUMBER.fullmatch(x) else x for x in words]


@pytest.mark.parametrize("page", [x for x in PAGES if examples(x)], ids=lambda page: page.name)
def test_the_examples_print_what_is_shown(page, tmp_path, monkeypatch):
    for folder in ("pipelines", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    install_plugins(page, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        printed = run(example, page, namespace)
        # The last digits depend on the machine's BLAS.
        shown = [
            pytest.approx(x, rel=0.01) if isinstance(x, float) else x
            for x in comparable(example.output)
        ]
        assert comparable(printed) == shown, f"{page.name}:{example.line} printed:\n{printed}"


def prose(page):
    return re.sub(r"```(?s:.*?)```", "", page.read_text("utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    text = re.sub(r"`.*?`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [x.name for x in PAGES[1:] if f"(docs/{x.name})" not in readme] == []
