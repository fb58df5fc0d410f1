"""Everything that the runner stores, as versioned JSON."""

from __future__ import annotations

import json
from datetime import UTC, date, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel

from bigsvd.errors import BigSVDError

VERSION = 1
Status = Literal["running", "published", "unchanged", "trial", "failed", "cancelled", "killed"]


class Versioned(BaseModel):
    version: int = VERSION

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    @classmethod
    def decode(cls, content: bytes, name: str) -> Self:
        try:
            fields = json.loads(content)
            if (version := fields["version"]) <= VERSION:
                return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise BigSVDError(f"{name} is damaged; restore it from a backup") from None
        raise BigSVDError(
            f"{name} is in version {version} of its format, and this bigsvd reads up to version "
            f"{VERSION}; upgrade bigsvd"
        )


class Part(BaseModel, frozen=True):
    """Some rows of one input file, which belong to one day."""

    day: date
    path: str
    signature: str
    """Of the file's listing, when these rows were last seen in it."""
    asked: date
    """The date of the run that found it."""
    dated: bool = False
    """Whether its path says which day it is."""
    start: int = 0
    stop: int = 0
    file_rows: int = 0
    digest: str = ""
    """Of its cells; empty until it has been read."""

    def overlaps(self, other: Part) -> bool:
        whole = not (self.stop and other.stop)
        return self.path == other.path and (
            whole or (self.start < other.stop and other.start < self.stop)
        )


class Tail(BaseModel, frozen=True):
    """Enough about a zarr store to tell an append from a rewrite, without reading old rows."""

    last_chunks: dict[str, int]
    """For each array, the number of its last band of chunks."""
    settled: str
    """The signature of the chunks before those."""
    start: int
    stop: int
    digest: str
    """Of the last band's rows, which an append writes again."""


class Ledger(BaseModel, frozen=True):
    """What the models of a generation have absorbed."""

    parts: list[Part] = []
    tails: dict[str, Tail] = {}
    drift: dict[str, list[dict[str, Any]]] = {}
    """For each stage, a record of each night."""

    @property
    def days(self) -> list[date]:
        return sorted({part.day for part in self.parts})


class Recipe(BaseModel, frozen=True):
    """All that a stage's result depends on."""

    use: str
    parameters: dict[str, Any]
    digest: str
    """Of the parameters' real values, some of which may be secret."""
    code: str
    inputs: dict[str, str]
    """A signature for each file, and for each stage the run that made its result."""
    format: str | None
    partition: date | None


class Result(BaseModel):
    recipe: Recipe
    made_by: str
    kind: str
    files: dict[str, str] = {}
    """The key of each, by its name in a generation."""
    stored: str = ""
    """The names and sizes of all that was written, to notice a loss."""
    summary: dict[str, Any] = {}
    measures: dict[str, float | None] = {}
    accepted: list[str] = []
    """The failed checks that someone chose to publish."""


class Generation(Versioned):
    id: str
    parent: str | None
    day: date
    fresh: bool
    """Whether its models start from nothing, rather than from its parent's."""
    complete: bool = False
    expired: bool = False
    claimed: list[str] = []
    """The names that bigsvd has written, or is about to write, in its folder."""
    results: dict[str, Result] = {}
    inputs: dict[str, str] = {}
    fed: datetime | None = None
    """When a run first saw those inputs."""
    night: list[Part] = []
    ledger: Ledger = Ledger()
    partitions: dict[str, tuple[str | None, str | None]] = {}
    """For each key that it changes, a copy of what was there before, and of what comes after."""


class State(Versioned):
    """What outlasts a rollback."""

    pipeline: str
    settled: str | None = None
    """The generation that the partitions, and the rest of this file, agree with."""
    served: dict[str, tuple[datetime, datetime | None]] = {}
    """When each generation became the latest, and when it was replaced."""
    partitioned: list[str] = []
    held: list[Part] = []
    held_inputs: dict[str, str] = {}
    """What a rollback undid: rows that were absorbed, or all that a plain pipeline read."""
    waiting: list[Part] = []
    """Rows that were found and are not absorbed, so that they keep their day."""
    excluded: list[date] = []


class StageRecord(BaseModel):
    status: Literal["ran", "skipped", "failed"] = "skipped"
    reason: str = "the run stopped before it"
    use: str = ""
    parameters: dict[str, Any] = {}
    seconds: float = 0
    peak_memory: int = 0
    files: list[str] = []
    measures: dict[str, float | None] = {}
    summary: dict[str, Any] = {}


class Failure(BaseModel, frozen=True):
    message: str
    exit_code: int
    next_command: str
    """To type once the cause is mended."""
    other_commands: list[str] = []
    """To go on without mending it."""
    stage: str | None = None
    measure: str | None = None
    value: float | None = None
    limit: float | None = None


class Run(Versioned):
    """The record of one run."""

    id: str
    pipeline: str
    day: date
    status: Status
    started: datetime
    finished: datetime | None = None
    command: str
    host: str
    versions: dict[str, str]
    params: dict[str, Any]
    inputs: dict[str, dict[str, Any]] = {}
    new_days: list[date] = []
    """Those whose rows it absorbed, or would have."""
    stages: dict[str, StageRecord]
    running: str | None = None
    """The stage in progress."""
    accepted: list[str] = []
    notes: list[str] = []
    failure: Failure | None = None
    generation: str | None = None
    results: str | None = None
    """The folder in which to find them."""
    log: str

    def summary(self) -> dict[str, Any]:
        return dict(json.loads(self.encode()))


def now() -> datetime:
    return datetime.now(UTC)
