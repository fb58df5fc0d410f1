"""Stores what stages give in a new generation, and makes it ready to publish."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import count
from typing import Any

from bigsvd.errors import InputError
from bigsvd.io.target import SEAL
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.options.reading import ReadOptions
from bigsvd.workflow.inputs.listing import digest_of, listing_of
from bigsvd.workflow.inputs.rows import sliced
from bigsvd.workflow.output.folder import Output, folder_of
from bigsvd.workflow.output.store import Store
from bigsvd.workflow.records import Generation, Result

_BY_DAY = ".partitions/"
"""Holds the days of a result that covers several."""


@dataclass(frozen=True)
class Product:
    """What a stage gave."""

    kind: str
    files: dict[str, Any]
    """Each matrix, model or page to store, by the end of its name: ``.zarr``, ``.model.zarr``."""
    summary: dict[str, Any]
    measures: dict[str, float | None] = field(default_factory=dict)


def stored_signature(store: Store, files: Mapping[str, str]) -> str:
    whole = sorted((name, key) for name, key in files.items() if not name.startswith("."))
    return digest_of([(x, listing_of(store.url_of(key), store.options).sizes) for x, key in whole])


class Draft:
    """A generation that is being made. It is saved at each step, so that a rerun can resume."""

    def __init__(self, output: Output, generation: Generation) -> None:
        self.output, self.store, self.generation = output, output.store, generation
        self.folder = folder_of(generation.id)

    def carry(self, results: Mapping[str, Result]) -> None:
        """Take over results that other runs made."""
        self._claim([name for result in results.values() for name in result.files])
        for stage, result in results.items():
            keys = {
                x: self.store.share(key, f"{self.folder}/{x}") for x, key in result.files.items()
            }
            self.generation.results[stage] = result.model_copy(update={"files": keys}, deep=True)
        self.save()

    def write(
        self, stage: str, product: Product, days: Mapping[date, tuple[int, int]]
    ) -> dict[str, str]:
        """Store ``product``, and also each of ``days`` by itself. Returns the keys, by name."""
        files: dict[str, str] = {}
        for ending, value in product.files.items():
            name = stage + ending
            if (
                isinstance(value, Matrix)
                and (zarr := files.get(f"{stage}.zarr"))
                and ending.count(".") == 1
            ):
                value = self._reopened(zarr)  # rather than compute it again
            files |= self._write(name, _writer(value))
            if len(days) > 1:
                files |= self._write_days(stage, name, value, days)
        return files

    def add(self, stage: str, result: Result) -> None:
        self.generation.results[stage] = result
        self.save()

    def partition(self, stage: str, day: date, earlier_batches: bool) -> None:
        """Note what publishing will put under ``<output>/<stage>``, and keep what it replaces."""
        state, files = self.output.state, self.generation.results[stage].files
        if stage not in state.partitioned:
            if self.store.names(stage):
                place = self.store.url_of(stage)
                raise InputError(f"{place} exists and bigsvd did not write it; move it away")
            state.partitioned.append(stage)
            self.output.save_state()
        after: dict[str, str | None] = {
            name.removeprefix(_BY_DAY): key
            for name, key in files.items()
            if name.startswith(_BY_DAY)
        }
        if not after:
            folder = f"{stage}/date={day}"
            batch = self._next_batch(stage, folder) if earlier_batches else stage
            after = {f"{folder}/{x.replace(stage, batch, 1)}": key for x, key in files.items()}
        for folder in {key.rpartition("/")[0] for key in after}:
            present = {f"{folder}/{name}" for name in self.store.names(folder)}
            if not earlier_batches:  # the day is replaced whole
                after |= dict.fromkeys(x for x in present - after.keys() if self._is_ours(stage, x))
            for key in (x for x in after if x.startswith(f"{folder}/")):
                before = f"{self.folder}/.replaced/{key}" if key in present else None
                if before:
                    self.store.duplicate(key, before)
                self.generation.partitions[key] = before, after[key]

    def save(self) -> None:
        self.output.save(self.generation)

    def _claim(self, names: list[str]) -> None:
        claimed = self.generation.claimed
        if new := [x for x in names if x not in claimed and not x.startswith(_BY_DAY)]:
            claimed += new
            self.save()

    def _write(self, name: str, write: Callable[..., None]) -> dict[str, str]:
        """Formats other than zarr have a receipt beside them, which must go wherever they go."""
        folder, slash, base = name.rpartition("/")
        names = [name, *([] if name.endswith(".zarr") else [f"{folder}{slash}.{base}{SEAL}"])]
        self._claim(names)
        write(self.store.url_of(f"{self.folder}/{name}"), storage_options=self.store.options)
        keys = {x: f"{self.folder}/{x}" for x in names}
        return {x: key for x, key in keys.items() if x == name or self.store.exists(key)}

    def _write_days(
        self, stage: str, name: str, value: Any, days: Mapping[date, tuple[int, int]]
    ) -> dict[str, str]:
        last = list(days)[-1]
        pieces = {last: value}
        if isinstance(value, Matrix):
            if len(value) != days[last][1]:
                raise InputError(
                    f"{stage} gives {len(value):,} rows for {days[last][1]:,} of several days, so "
                    "they cannot be partitioned; fit one day first, with --date"
                )
            whole = self._reopened(f"{self.folder}/{name}") if name.endswith(".zarr") else value
            pieces = {day: sliced(whole, *span) for day, span in days.items()}
        files: dict[str, str] = {}
        for day, piece in pieces.items():
            files |= self._write(f"{_BY_DAY}{stage}/date={day}/{name}", _writer(piece))
        return files

    def _reopened(self, key: str) -> Matrix:
        return as_matrix(self.store.url_of(key), ReadOptions(storage_options=self.store.options))

    def _next_batch(self, stage: str, folder: str) -> str:
        """A day's later rows go beside its first, as ``scores_2`` and so on."""
        taken = {name.partition(".")[0] for name in self.store.names(folder)}
        return next(x for i in count(2) if (x := f"{stage}_{i}") not in taken)

    def _is_ours(self, stage: str, key: str) -> bool:
        folder, _, name = key.rpartition("/")
        if not re.match(rf"\.?{stage}(_\d+)?\.", name):
            return False
        marks = (f"{key}/{SEAL}", f"{folder}/.{name}{SEAL}")
        return name.endswith(SEAL) or any(map(self.store.exists, marks))


def _writer(value: Any) -> Callable[..., None]:
    write: Callable[..., None] = getattr(value, "write", None) or value.save
    return write
