"""The records that a pipeline keeps in its output. Field names are stored, as JSON keys."""

import json
from datetime import UTC, date, datetime
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel

from bigsvd.errors import BigSVDError

RunStatus = Literal["running", "published", "unchanged", "trial", "failed", "cancelled", "killed"]


class _Version(BaseModel):
    version: int


class Versioned(BaseModel):
    """A record that is a file of its own."""

    version: int = 1
    newest: ClassVar[int] = 1
    """The highest version that this bigsvd reads."""

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    @classmethod
    def decode(cls, content: bytes, name: str) -> Self:
        try:
            if (version := _Version.model_validate_json(content).version) <= cls.newest:
                return cls.model_validate_json(content)
        except ValueError:
            raise BigSVDError(f"{name} is damaged; restore it from a backup") from None
        raise BigSVDError(
            f"{name} is in version {version} of its format, and this bigsvd reads up to version "
            f"{cls.newest}; upgrade bigsvd"
        )


class Part(BaseModel, frozen=True):
    """The rows ``start:stop`` of one input file, all of one day. A stop of 0 means all rows."""

    day: date
    path: str
    signature: str
    """The signature of the file's listing when these rows were last seen in it."""
    asked: date
    """The date of the run that found it."""
    dated: bool = False
    """Whether its path says which day it is."""
    start: int = 0
    stop: int = 0
    file_rows: int = 0
    digest: str = ""
    """A hash of its cells, in any order of the rows, or "" until they have been read."""
    labels: str = ""
    """A hash of its labels and its columns' names. Parts from 0.2.0 lack it, and what follows."""
    cells: int = 0
    """The number of observed cells in the rows that count."""
    times: tuple[float, float] | None = None
    """The earliest and the latest time in its labels, if they give one."""
    repeats: tuple[tuple[int, int], ...] = ()
    """The ranges of its rows, from ``start``, that do not count because they repeat other rows."""
    recount: bool = False
    """Whether some of those other rows have been removed since, so that its day must be redone."""

    @property
    def rows(self) -> int:
        """The number of its rows that count."""
        return self.stop - self.start - sum(stop - start for start, stop in self.repeats)

    @property
    def name(self) -> str:
        whole = self.start == 0 and self.stop == self.file_rows
        return self.path if whole else f"{self.path} (rows {self.start}-{self.stop - 1})"

    def overlaps(self, *others: Self) -> bool:
        """Return whether it shares a row with any of ``others``."""
        return any(
            not (self.stop and x.stop) or (self.start < x.stop and x.start < self.stop)
            for x in others
            if x.path == self.path
        )

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Tail(BaseModel, frozen=True):
    """Enough about a zarr store to tell an append from a rewrite, without reading old rows."""

    last_chunks: dict[str, int]
    """For each array, the number of its last band of chunks."""
    settled: str
    """The signature of the chunks before those."""
    start: int
    stop: int
    digest: str
    """A hash of the rows ``start:stop`` of the last band, which an append writes again."""


class Ledger(BaseModel, frozen=True):
    """The rows that the models of a generation have absorbed."""

    parts: list[Part] = []
    tails: dict[str, Tail] = {}
    drift: dict[str, list[dict[str, Any]]] = {}
    """For each stage, the drift that was measured on each night."""
    keyed: bool = False
    """Whether folders such as ``station=a`` label the rows, which they did not in 0.2.0."""

    @property
    def days(self) -> list[date]:
        return sorted({part.day for part in self.parts if part.rows})


class Recipe(BaseModel, frozen=True):
    """All that a stage's result depends on."""

    use: str
    parameters: dict[str, Any]
    digest: str
    """A hash of the real values of ``parameters``, in which secrets are masked."""
    code: str
    inputs: dict[str, str]
    """The signature of each input file, and for each input stage the run that made its result."""
    format: str | None
    partition: date | None


class Result(BaseModel):
    """What one stage gave, in the run whose ID is ``made_by``."""

    recipe: Recipe
    made_by: str
    kind: str
    files: dict[str, str] = {}
    """The key of each file in the output's store, by its name in a generation."""
    stored: str = ""
    """A hash of the names and sizes of all that was written, to notice a loss."""
    summary: dict[str, Any] = {}
    measures: dict[str, float | None] = {}
    accepted: list[str] = []
    """The failed checks that someone chose to publish."""
    notes: list[str] = []
    """What the run that publishes it should record."""


class Generation(Versioned):
    """The manifest of the results of one run, which has the same ID.

    It has version 2 if it has a ledger, from which 0.2.0 would go on wrongly.
    """

    newest: ClassVar[int] = 2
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
    """When a run first saw the input files with the signatures in ``inputs``."""
    night: list[Part] = []
    ledger: Ledger = Ledger()
    partitions: dict[str, tuple[str | None, str | None]] = {}
    """For each partition's key that it changes, the keys of copies from before and after."""

    @property
    def folder(self) -> str:
        return f"generations/{self.id}"


class State(Versioned):
    """The facts about an output that belong to no generation, and so outlast a rollback."""

    pipeline: str
    settled: str | None = None
    """The generation that the partitions, and the rest of this file, agree with."""
    served: dict[str, tuple[datetime, datetime | None]] = {}
    """When each generation became the latest, and when it was replaced."""
    partitioned: list[str] = []
    held: list[Part] = []
    held_inputs: dict[str, str] = {}
    """What is held back: the parts in ``held`` or, with no ``update`` stage, these signatures."""
    waiting: list[Part] = []
    """Rows that were found and are not absorbed, so that they keep their day."""
    excluded: list[date] = []


class StageRecord(BaseModel):
    """What became of one stage in one run."""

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
    """Why a run stopped. The last three fields are set only for a failed ``expect`` check."""

    message: str
    exit_code: int
    next_command: str
    """What to type once the cause is mended."""
    other_commands: list[str] = []
    """What to type to go on without mending it."""
    stage: str | None = None
    measure: str | None = None
    value: float | None = None
    limit: float | None = None


class Fault(BaseModel, frozen=True):
    """What the checks found wrong with a day: it is short, or some sensors fail in one way."""

    day: date
    kind: str
    sensors: list[str] = []
    stops: bool
    """Whether it stops a run that lacks ``--accept``. If not, it is a warning."""
    slight: bool = False
    """Whether it is of a sort that comes and goes in this feed, and so is only noted."""
    message: str


class Run(Versioned):
    """The record of one run."""

    id: str
    pipeline: str
    day: date
    status: RunStatus
    started: datetime
    finished: datetime | None = None
    command: str
    host: str
    versions: dict[str, str]
    params: dict[str, Any]
    inputs: dict[str, dict[str, Any]] = {}
    new_days: list[date] = []
    """The days whose rows it absorbed, or would have."""
    stages: dict[str, StageRecord]
    running: str | None = None
    """The stage in progress."""
    accepted: list[str] = []
    notes: list[str] = []
    warnings: list[str] = []
    """The failed checks that do not stop a run. Each is in ``notes`` too."""
    faults: list[Fault] = []
    failure: Failure | None = None
    generation: str | None = None
    results: str | None = None
    """The folder that holds the results."""
    log: str

    def summary(self) -> dict[str, Any]:
        return dict(json.loads(self.encode()))

    def as_killed(self) -> Self:
        """Return the record to show for a run that says it is running, but holds no lock."""
        text = "it ended without a word: killed, out of memory or disk, or its machine went down"
        failure = Failure(message=text, exit_code=1, next_command=self.command, stage=self.running)
        return self.model_copy(update={"status": "killed", "failure": failure, "running": None})


def now() -> datetime:
    return datetime.now(UTC)
