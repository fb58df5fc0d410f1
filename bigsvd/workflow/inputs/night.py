"""The one change that a run makes to the absorbed rows: some parts come, and some may go."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Protocol, TypeVar

from bigsvd.blocks.source import Array
from bigsvd.matrix import Matrix
from bigsvd.workflow.records import Part
from bigsvd.workflow.spec.days import Spans

Key = TypeVar("Key", bound=Hashable)


class KeptRows(Protocol):
    """What the output remembers of the input of the absorbed days."""

    def has_rows(self, day: date) -> bool: ...

    def rows(self, day: date) -> Matrix: ...

    def keys(self, day: date) -> Array: ...


@dataclass(frozen=True)
class Night:
    """The rows that one run works on: one day's, or at a first fit every day's."""

    parts: list[Part]
    replaced: list[Part] = field(default_factory=list)
    """The absorbed parts that they take the place of. These are always all of a day's."""
    new: bool = False
    """Whether they are yet to be absorbed."""
    fresh: bool = False
    """Whether the models start from nothing."""
    more: bool = False
    """Whether another day is waiting."""
    failed_checks: list[str] = field(default_factory=list)
    """Reasons not to absorb them, which ``--accept`` overrules."""
    keys: dict[date, Array] = field(default_factory=dict)
    """For each day that was hashed tonight, the keys of its dated rows."""
    recount: list[Part] = field(default_factory=list)
    """The parts of other days that have an uncounted copy of a row which this night removes."""

    @property
    def spans(self) -> Spans:
        """The start and stop of each day among the rows, once the parts are stacked."""
        return spans_of(self.parts)


def spans_of(parts: Iterable[Part]) -> Spans:
    """Return where each day is among the rows that count of ``parts``, which are in day order."""
    spans: Spans = {}
    stop = 0
    for part in (x for x in parts if x.rows or not x.repeats):
        start = spans[part.day][0] if part.day in spans else stop
        stop += part.rows
        spans[part.day] = start, stop
    return spans


def by_day(parts: Iterable[Part]) -> defaultdict[date, list[Part]]:
    return _grouped(parts, lambda part: part.day)


def by_path(parts: Iterable[Part]) -> defaultdict[str, list[Part]]:
    return _grouped(parts, lambda part: part.path)


def _grouped(parts: Iterable[Part], key: Callable[[Part], Key]) -> defaultdict[Key, list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return groups
