"""A report: what it is made of, and how it becomes one HTML file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from os import PathLike
from typing import Any, ClassVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from bigsvd.errors import ParameterError
from bigsvd.execution.context import current_budget
from bigsvd.io.paths import DataPath
from bigsvd.io.target import replacing_file


@dataclass(frozen=True)
class Fact:
    """A figure at the top of the page."""

    name: str
    value: str
    note: str
    alarming: bool = False


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """This many columns hold text, and the others numbers."""


@dataclass(frozen=True)
class Card:
    title: str
    note: str = ""
    image: str = ""
    """A data URL."""
    table: Table | None = None
    alt: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    cards: Sequence[Card]
    across: int = 2


@dataclass(frozen=True)
class Findings:
    """What one model has to say."""

    sentences: Sequence[str]
    facts: Sequence[Fact]
    sections: Sequence[Section]


@dataclass(frozen=True, repr=False)
class Report:
    """One HTML page that needs no other file, no script and no network."""

    suffix: ClassVar[str] = ".html"

    title: str
    subtitle: str
    findings: Findings

    @cached_property
    def html(self) -> str:
        loader = PackageLoader(__package__, ".")
        templates = Environment(
            loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined
        )
        return templates.get_template("page.html").render(report=self)

    def write(
        self,
        path: str | PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """An earlier report is replaced; any other file, only with ``overwrite``."""
        target = DataPath.at(path, storage_options)
        if not target.basename.lower().endswith((".html", ".htm")):
            raise ParameterError(f"a report is a web page; end {target.name} in .html", "output")
        with replacing_file(target, overwrite, {}, current_budget()) as draft:
            draft.write_text(self.html, "utf-8")

    def summary(self) -> dict[str, Any]:
        return {
            "kind": "report",
            "title": self.title,
            "findings": list(self.findings.sentences),
            "facts": {fact.name: fact.value for fact in self.findings.facts},
            "sections": [section.title for section in self.findings.sections if section.cards],
        }

    def __repr__(self) -> str:
        return "\n".join([f"Report: {self.title}", *self.findings.sentences])

    def _repr_html_(self) -> str:
        style = "width:100%;height:80vh;border:0"
        return (
            f'<iframe sandbox title="report" style="{style}" srcdoc="{escape(self.html)}"></iframe>'
        )
