"""Reads an output folder's records, and publishes or rolls back its generations.

Publishing is one atomic switch of ``latest``. The partitions and the state follow afterwards, in
steps that the next holder of the lock repeats if they were cut short.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

from bigsvd.errors import BigSVDError, InputError
from bigsvd.io.target import MARKER
from bigsvd.workflow.output.bucket import Bucket
from bigsvd.workflow.output.disk import Disk
from bigsvd.workflow.output.store import POINTER, Store
from bigsvd.workflow.records import Generation, Part, Run, State, Versioned, now
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.spec.stage import RESERVED_NAMES

V = TypeVar("V", bound=Versioned)
STATE = ".bigsvd.json"
MANIFEST = ".generation.json"
RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z")
_LEDGER = re.compile(rb'\n "ledger": \{.*\n \},(?=\n "partitions")', re.DOTALL)
"""The ledger in the text of a manifest, whose keys are indented by their depth."""


def in_result(path: str) -> bool:
    """Return whether a path relative to a result is the result itself or a file of its store."""
    return path in ("", MARKER) or bool(re.fullmatch(r"zarr\.json|\d+", path.rpartition("/")[2]))


def open_store(url: str, options: dict[str, Any] | None = None) -> Store:
    if "://" not in url:
        return Disk(url)
    if url.startswith(("s3://", "s3a://")):
        return Bucket(url, options)
    raise InputError(f"an output should be a folder or an s3:// URL, not {url.split(':')[0]}://")


class Output:
    """A pipeline's output folder. It caches what it reads, which is safe only under the lock."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.name = pipeline.settings.name
        self.store = open_store(pipeline.settings.output, pipeline.settings.storage_options)
        self.notes: list[str] = []
        """What was mended when the lock was taken, for the next run's record."""

    @cached_property
    def state(self) -> State:
        """The stored state, or a new one. It raises if the folder is someone else's."""
        names = self.store.names("")  # before the state, which a first run writes before the rest
        if (content := self.store.read(STATE)) is None:
            if clash := sorted({POINTER, *RESERVED_NAMES}.intersection(names)):
                url = self.store.url_of(clash[0])
                raise InputError(f"{url} exists and bigsvd did not write it; choose another output")
            return State(pipeline=self.name)
        state = State.decode(content, self.store.url_of(STATE))
        if state.pipeline != self.name:
            raise InputError(
                f"{self.store.url} belongs to the pipeline {state.pipeline!r}, not {self.name!r}; "
                "choose another output"
            )
        return state

    @cached_property
    def generations(self) -> dict[str, Generation]:
        """Every generation by its ID, oldest first, whether it was published or not.

        Ledgers grow with the history, so each is left empty until ``_with_ledger`` is asked.
        """
        ids = filter(RUN_ID.fullmatch, self.store.names("generations"))
        found = {x: self._read(Generation, f"generations/{x}/{MANIFEST}", _LEDGER) for x in ids}
        return {x: generation for x, generation in found.items() if generation}

    @cached_property
    def current(self) -> Generation | None:
        """The generation that ``latest`` names."""
        if (key := self.store.latest()) is None:
            return None
        if (found := self.generations.get(key.rpartition("/")[2])) is None:
            raise BigSVDError(f"{self.store.url_of(key)} has lost its {MANIFEST}; restore it")
        return self._with_ledger(found)

    @property
    def current_id(self) -> str | None:
        return self.current.id if self.current else None

    def lineage(self, generation: Generation | None) -> list[Generation]:
        """Return ``generation`` and those of its ancestors that are kept, newest first."""
        found = []
        while generation and not generation.expired:
            found.append(generation)
            generation = self.generations.get(generation.parent or "")
        return found

    def unpublished(self) -> list[Generation]:
        """Return the generations that failed runs and trials left, newest first."""
        others = (x for x in reversed(self.generations.values()) if x is not self.current)
        return [x for x in others if x.id not in self.state.served and not x.expired]

    def restorable(self) -> list[str]:
        """Return the published IDs that share a kept ancestor with the latest, oldest first."""
        ancestors = {x.id for x in self.lineage(self.current)}
        good = (x for x in self.generations.values() if x.id in self.state.served)
        return [x.id for x in good if any(y.id in ancestors for y in self.lineage(x))]

    def run_ids(self) -> list[str]:
        ids = (x.removesuffix(".json") for x in self.store.names("runs") if x.endswith(".json"))
        return list(filter(RUN_ID.fullmatch, ids))

    def run(self, run_id: str) -> Run | None:
        return self._read(Run, f"runs/{run_id}.json")

    def runs(self, count: int) -> list[Run]:
        """Return the records of the last ``count`` runs, oldest first."""
        return list(filter(None, map(self.run, self.run_ids()[-count:])))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take the lock, and finish whatever a killed run left half done."""
        _ = self.state  # to refuse a foreign folder before the lock is written in it
        with self.store.lock():
            self.reload()
            if not self.store.exists(STATE):
                self.save_state()
            if self.store.unlink_copy():
                self.notes.append("latest was a copy of a generation, and is a link to it again")
            if self.current is None and (lost := self.generations.get(self.state.settled or "")):
                self.notes = self.notes or ["latest had gone, and is restored"]
                self.publish(self._with_ledger(lost))
            self._reconcile()
            yield

    def reload(self) -> None:
        """Forget what was read. A run on another node may have published in spite of the lock."""
        for name in ("state", "generations", "current"):
            vars(self).pop(name, None)

    def require_latest(self) -> None:
        """Raise ``LockedError`` if another run has published since the folder was read."""
        if (self.current and self.current.folder) != self.store.latest():
            raise self.store.overtaken()

    def save_state(self) -> None:
        self.require_latest()
        self.store.write(STATE, self.state.encode())

    def save(self, generation: Generation) -> None:
        self.store.write(f"{generation.folder}/{MANIFEST}", generation.encode())
        self.generations[generation.id] = generation

    def publish(self, generation: Generation) -> None:
        """Make ``generation`` the latest, or raise ``LockedError`` if another run came first."""
        files = {k: v for result in generation.results.values() for k, v in result.files.items()}
        old = self.current.folder if self.current else None
        self.store.switch(old, generation.folder, files)
        self.current = generation
        self._reconcile()

    def rollback(self, to: str | None) -> Generation:
        """Publish the generation ``to`` again, or by default the parent of the latest."""
        if self.current is None:
            raise InputError(f"{self.store.url} has no published generation to roll back")
        lineage, related = self.lineage(self.current), self.restorable()
        if to is None and len(lineage) < 2:
            raise InputError(f"no generation before {self.current.id} is kept")
        if (to := to or self._before_last_change(lineage).id) not in related:
            raise InputError(f"there is no generation {to!r}; choose from {', '.join(related)}")
        self.publish(self._with_ledger(self.generations[to]))
        return self.generations[to]

    def _before_last_change(self, lineage: list[Generation]) -> Generation:
        """Return the latest's parent, but pass over nights that only completed a correction."""
        for child, parent in pairwise(lineage):
            marked = {x.digest for x in self._with_ledger(parent).ledger.parts if x.recount}
            if not marked.intersection(x.digest for x in child.night) or child.fresh:
                break
        return parent

    def _with_ledger(self, generation: Generation) -> Generation:
        """Read the whole manifest of one of ``generations``, and put that in its place."""
        whole = self._read(Generation, f"{generation.folder}/{MANIFEST}") or generation
        self.generations[whole.id] = whole
        return whole

    def _read(self, kind: type[V], key: str, unread: re.Pattern[bytes] | None = None) -> V | None:
        content = self.store.read(key)
        content = unread.sub(b"", content, 1) if unread and content else content
        return kind.decode(content, self.store.url_of(key)) if content else None

    def _reconcile(self) -> None:
        """Bring the partitions and the held rows in line with the latest generation.

        Each step can be repeated, and the state is saved last, so a crash anywhere is harmless.
        """
        state, new = self.state, self.current
        if new is None or state.settled == new.id:
            return
        old = self.generations.get(state.settled or "")
        before, after = self.lineage(old), self.lineage(new)
        shared = {x.id for x in before} & {x.id for x in after}
        undone = [x for x in before if shared and x.id not in shared]
        for generation in undone:
            self._change_partitions({k: v[::-1] for k, v in generation.partitions.items()})
        for generation in reversed([x for x in after if x.id not in shared]):
            self._change_partitions(generation.partitions)
        if undone:
            state.held += self._with_ledger(undone[0]).ledger.parts
        elif old and state.held:  # a day that has come in another form is no longer held
            arrived = _without(new.ledger.parts, self._with_ledger(old).ledger.parts)
            state.held = _superseded_by_none(state.held, arrived)
        state.held = _without(state.held, new.ledger.parts) if state.held else []
        state.held_inputs = undone[0].inputs if undone and undone[0].inputs != new.inputs else {}
        state.waiting = _superseded_by_none(state.waiting, new.ledger.parts)
        if old and old.id in state.served:
            state.served[old.id] = (state.served[old.id][0], now())
        state.served[new.id], state.settled = (now(), None), new.id
        self.save_state()

    def _change_partitions(self, changes: Mapping[str, tuple[str | None, str | None]]) -> None:
        """Change each partition's key from a copy of one result to a copy of another, or none."""
        # A table's receipt names its label columns, so it arrives first and is removed last.
        for key in sorted(changes, key=lambda x: x.endswith(MARKER) == (changes[x][1] is None)):
            before, after = changes[key]
            if after is not None:
                self.store.duplicate(after, key)
            else:
                self.store.withdraw(key, before, in_result)


def _without(parts: list[Part], others: list[Part]) -> list[Part]:
    """Return the ``parts`` whose rows none of ``others`` has, under whatever path."""
    labels = defaultdict(set)
    for x in others:
        labels[x.day, x.start, x.digest].add(x.labels)

    def is_known(part: Part) -> bool:
        known = labels.get((part.day, part.start, part.digest))
        return bool(known and (not part.labels or known & {"", part.labels}))

    return [x for x in dict.fromkeys(parts) if not is_known(x)]


def _superseded_by_none(parts: list[Part], others: list[Part]) -> list[Part]:
    """Return the ``parts`` that share no row, and no dated day, with ``others``."""
    days = {x.day for x in others if x.dated}
    return [x for x in parts if not (x.dated and x.day in days) and not x.overlaps(*others)]
