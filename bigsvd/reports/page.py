"""A report: what it is made of, and how it becomes one HTML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from os import PathLike
from typing import Any, ClassVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from bigsvd.errors import ParameterError
from bigsvd.execution.context import budget_for
from bigsvd.io.target import replacing_file
from bigsvd.paths import DataPath


@dataclass(frozen=True)
class Fact:
    """A figure at the top of the page."""

    name: str
    value: str
    note: str
    alarming: bool = False


@dataclass(frozen=True)
class Card:
    """A box in a section, with an image or a table."""

    title: str
    note: str = ""
    image: str = ""
    """The image, as a data URL."""
    alt: str = ""
    table: Sequence[Sequence[str]] = ()
    """The header, and then the rows."""
    text_columns: int = 1
    """The number of the table's columns, from the left, that hold text and not numbers."""


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    cards: Sequence[Card]
    across: int = 2
    """The number of cards side by side on a wide screen."""


@dataclass(repr=False)
class Report:
    """One HTML page that needs no other file, no script and no network."""

    suffix: ClassVar[str] = ".html"

    title: str
    subtitle: str
    sentences: list[str] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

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
        """Write the page. It replaces an earlier report, and with ``overwrite`` any other file."""
        target = DataPath.at(path, storage_options)
        if not target.basename.lower().endswith((".html", ".htm")):
            raise ParameterError(f"a report is a web page; end {target.name} in .html", "output")
        with replacing_file(target, overwrite, {}, budget_for(local=True)) as file:
            file.write_text(self.html, "utf-8")

    def summary(self) -> dict[str, Any]:
        return {
            "kind": "report",
            "title": self.title,
            "findings": list(self.sentences),
            "facts": {fact.name: fact.value for fact in self.facts},
            "sections": [section.title for section in self.sections if section.cards],
        }

    def __repr__(self) -> str:
        return "\n".join([f"Report: {self.title}", *self.sentences])

    def _repr_html_(self) -> str:
        style = "width:100%;height:80vh;border:0"
        return (
            f'<iframe sandbox title="report" style="{style}" srcdoc="{escape(self.html)}"></iframe>'
        )
