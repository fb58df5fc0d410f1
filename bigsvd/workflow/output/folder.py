"""A pipeline's output folder: its generations, and the switch from one to another."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from bigsvd.errors import BigSVDError, InputError
from bigsvd.io.target import SEAL
from bigsvd.workflow.output.bucket import Bucket
from bigsvd.workflow.output.disk import Disk
from bigsvd.workflow.output.store import POINTER, Store
from bigsvd.workflow.records import Generation, Part, Run, State, now
from bigsvd.workflow.spec.pipeline import Pipeline

log = logging.getLogger("bigsvd")

STATE = ".bigsvd.json"
MANIFEST = ".generation.json"
RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z")
_OURS = {POINTER, "latest", "generations", "runs", "work"}


def folder_of(generation: str) -> str:
    return f"generations/{generation}"


def in_result(path: str) -> bool:
    """Whether this path below a result is the result itself, or one of a zarr store's files."""
    return path in ("", SEAL) or bool(re.fullmatch(r"zarr\.json|\d+", path.rpartition("/")[2]))


def open_store(url: str, options: dict[str, Any] | None = None) -> Store:
    if "://" not in url:
        return Disk(url)
    if url.startswith(("s3://", "s3a://")):
        return Bucket(url, options)
    raise InputError(f"an output should be a folder or an s3:// URL, not {url.split(':')[0]}://")


class Output:
    """What it has read of the folder stays true only while it holds the lock."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.name = pipeline.settings.name
        self.store = open_store(pipeline.settings.output, pipeline.settings.storage_options)

    @cached_property
    def state(self) -> State:
        return self._owned_state()

    @cached_property
    def generations(self) -> dict[str, Generation]:
        """Oldest first, published or not."""
        keys = {x: f"{folder_of(x)}/{MANIFEST}" for x in self._ids("generations")}
        contents = {x: self.store.read(key) for x, key in keys.items()}
        names = {x: self.store.url_of(key) for x, key in keys.items()}
        return {x: Generation.decode(data, names[x]) for x, data in contents.items() if data}

    @cached_property
    def current(self) -> Generation | None:
        if (key := self.store.latest()) is None:
            return None
        if (found := self.generations.get(key.rpartition("/")[2])) is None:
            raise BigSVDError(f"{self.store.url_of(key)} has lost its {MANIFEST}; restore it")
        return found

    @property
    def current_id(self) -> str | None:
        return self.current.id if self.current else None

    def lineage(self, generation: Generation | None) -> list[Generation]:
        """``generation`` and those of its ancestors that are kept, newest first."""
        found = []
        while generation and not generation.expired:
            found.append(generation)
            generation = self.generations.get(generation.parent or "")
        return found

    def unpublished(self) -> list[Generation]:
        """What failed runs and trials left, newest first."""
        others = (x for x in reversed(self.generations.values()) if x is not self.current)
        return [x for x in others if x.id not in self.state.served and not x.expired]

    def restorable(self) -> list[str]:
        """The published generations that share a kept ancestor with the latest, oldest first."""
        ancestors = {x.id for x in self.lineage(self.current)}
        good = (x for x in self.generations.values() if x.id in self.state.served)
        return [x.id for x in good if any(y.id in ancestors for y in self.lineage(x))]

    def run_ids(self) -> list[str]:
        return self._ids("runs", ".json")

    def run(self, run_id: str) -> Run | None:
        """The record of one run, if it is still kept."""
        content = self.store.read(key := f"runs/{run_id}.json")
        return Run.decode(content, self.store.url_of(key)) if content else None

    def runs(self, count: int) -> list[Run]:
        """The newest records, oldest first."""
        return list(filter(None, map(self.run, self.run_ids()[-count:])))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take the lock, and finish whatever a killed run left half done."""
        self._owned_state()
        with self.store.lock():
            if not self.store.exists(STATE):
                self.save_state()
            if self.current is None and (lost := self.generations.get(self.state.settled or "")):
                log.warning("%s had gone, and is restored", self.store.url_of("latest"))
                self.publish(lost)
            self._settle()
            yield

    def reload(self) -> None:
        """Forget what was read. A run on another node may have published in spite of the lock."""
        for name in ("state", "generations", "current"):
            vars(self).pop(name, None)

    def require_latest(self) -> None:
        """Raise ``LockedError`` if another run has published since the folder was read."""
        if (self.current and folder_of(self.current.id)) != self.store.latest():
            raise self.store.overtaken()

    def save_state(self) -> None:
        self.require_latest()
        self.store.write(STATE, self.state.encode())

    def save(self, generation: Generation) -> None:
        self.store.write(f"{folder_of(generation.id)}/{MANIFEST}", generation.encode())
        self.generations[generation.id] = generation

    def publish(self, generation: Generation) -> None:
        files = {k: v for result in generation.results.values() for k, v in result.files.items()}
        old = folder_of(self.current.id) if self.current else None
        self.store.switch(old, folder_of(generation.id), files)
        self.current = generation
        self._settle()

    def rollback(self, to: str | None) -> Generation:
        if self.current is None:
            raise InputError(f"{self.store.url} has no published generation to roll back")
        lineage, related = self.lineage(self.current), self.restorable()
        if to is None and len(lineage) < 2:
            raise InputError(f"no generation before {self.current.id} is kept")
        if (to := to or lineage[1].id) not in related:
            raise InputError(f"there is no generation {to!r}; choose from {', '.join(related)}")
        self.publish(self.generations[to])
        return self.generations[to]

    def _owned_state(self) -> State:
        names = self.store.names("")  # before the state, which a first run writes before the rest
        if (content := self.store.read(STATE)) is None:
            if clash := sorted(_OURS.intersection(names)):
                place = self.store.url_of(clash[0])
                raise InputError(
                    f"{place} exists and bigsvd did not write it; choose another output"
                )
            return State(pipeline=self.name)
        state = State.decode(content, self.store.url_of(STATE))
        if state.pipeline != self.name:
            raise InputError(
                f"{self.store.url} belongs to the pipeline {state.pipeline!r}, not {self.name!r}; "
                "choose another output"
            )
        return state

    def _ids(self, folder: str, suffix: str = "") -> list[str]:
        names = (x.removesuffix(suffix) for x in self.store.names(folder) if x.endswith(suffix))
        return [name for name in names if RUN_ID.fullmatch(name)]

    def _settle(self) -> None:
        """Bring the partitions and the holds in line with the latest generation.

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
            self._show({key: (b, a) for key, (a, b) in generation.partitions.items()})
        for generation in reversed([x for x in after if x.id not in shared]):
            self._show(generation.partitions)
        state.held = _outside([*state.held, *(undone[0].ledger.parts if undone else [])], new)
        state.held_inputs = undone[0].inputs if undone and undone[0].inputs != new.inputs else {}
        state.waiting = _outside(state.waiting, new)
        if old and old.id in state.served:
            state.served[old.id] = (state.served[old.id][0], now())
        state.served[new.id], state.settled = (now(), None), new.id
        self.save_state()

    def _show(self, changes: Mapping[str, tuple[str | None, str | None]]) -> None:
        """Change each partition's key from a copy of one result to a copy of another, or none."""
        # A table's receipt names its label columns, so it comes before the table and goes after.
        for key in sorted(changes, key=lambda x: x.endswith(SEAL) == (changes[x][1] is None)):
            before, after = changes[key]
            if after is not None:
                self.store.duplicate(after, key)
            else:
                self.store.withdraw(key, before, in_result)


def _outside(parts: list[Part], generation: Generation) -> list[Part]:
    """Those of ``parts`` that ``generation`` has not absorbed, in this or in a later form."""
    absorbed = set(generation.ledger.parts)
    days = {x.day for x in absorbed if x.dated}
    rest = (x for x in dict.fromkeys(parts) if x not in absorbed)
    return [
        x for x in rest if not (x.dated and x.day in days) and not any(map(x.overlaps, absorbed))
    ]
