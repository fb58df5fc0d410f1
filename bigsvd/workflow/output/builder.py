"""Writes the results of stages into a new generation, and prepares its daily partitions."""

import re
from collections.abc import Mapping
from datetime import date
from itertools import count
from typing import Any

from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.target import MARKER
from bigsvd.io.writing import write
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.options.reading import ReadOptions
from bigsvd.workflow.inputs.files import row_range
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.output.store import Store
from bigsvd.workflow.records import Generation, Result
from bigsvd.workflow.spec.days import Spans

_BY_DAY = ".partitions/"
"""The folder, in a generation, for the single days of a result that covers several."""


class GenerationBuilder:
    """Fills a generation, whose manifest is saved at each step so that a rerun can resume."""

    def __init__(self, output: Output, generation: Generation) -> None:
        self.output, self.generation = output, generation
        self.store, self.folder = output.store, generation.folder

    def reuse(self, results: Mapping[str, Result]) -> None:
        """Add results that other runs made, without copying their files."""
        self._claim([name for result in results.values() for name in result.files])
        for stage, result in results.items():
            keys = {k: self.store.share(v, f"{self.folder}/{k}") for k, v in result.files.items()}
            self.generation.results[stage] = result.model_copy(update={"files": keys}, deep=True)
        self.output.save(self.generation)

    def write(
        self, stage: str, values: Mapping[str, Any], days: Spans, budget: Budget | None
    ) -> dict[str, str]:
        """Store each value as ``stage`` + its ending, and also by day. Return the keys by name."""
        files: dict[str, str] = {}
        for ending, value in values.items():
            name = stage + ending
            is_main = isinstance(value, Matrix) and ending.count(".") == 1  # not .outliers.zarr
            # Convert the zarr store and compute nothing again, unless a table's form would be lost.
            if is_main and f"{stage}.zarr" in files and not value.data.originals:
                value = open_stored(self.store, files[f"{stage}.zarr"])
            files |= self._write(name, value, budget)
            if len(days) > 1:
                for day, piece in self._split_by_day(stage, name, value, days).items():
                    files |= self._write(f"{_BY_DAY}{stage}/date={day}/{name}", piece, budget)
        return files

    def partition(self, stage: str, day: date, add_to_day: bool) -> None:
        """Note what publishing will put under ``<output>/<stage>``, and copy what it replaces.

        With ``add_to_day``, the result goes beside that day's earlier rows and replaces nothing.
        """
        state, files = self.output.state, self.generation.results[stage].files
        if stage not in state.partitioned:
            if self.store.names(stage):
                url = self.store.url_of(stage)
                raise InputError(f"{url} exists and bigsvd did not write it; move it away")
            state.partitioned.append(stage)
            self.output.save_state()
        by_day = [name for name in files if name.startswith(_BY_DAY)]
        after: dict[str, str | None] = {x.removeprefix(_BY_DAY): files[x] for x in by_day}
        if not after:
            folder = f"{stage}/date={day}"
            batch = self._next_batch(stage, folder) if add_to_day else stage
            after = {f"{folder}/{x.replace(stage, batch, 1)}": key for x, key in files.items()}
        for folder in {key.rpartition("/")[0] for key in after}:
            present = {f"{folder}/{name}" for name in self.store.names(folder)}
            if not add_to_day:  # the day is replaced whole
                after |= dict.fromkeys(x for x in present - after.keys() if self._is_ours(stage, x))
            for key in (x for x in after if x.startswith(f"{folder}/")):
                before = f"{self.folder}/.replaced/{key}" if key in present else None
                if before:
                    self.store.duplicate(key, before)
                self.generation.partitions[key] = before, after[key]

    def _claim(self, names: list[str]) -> None:
        """Put names in the manifest before they are written, so that pruning may remove them."""
        claimed = self.generation.claimed
        if new := [x for x in names if x not in claimed and not x.startswith(_BY_DAY)]:
            claimed += new
            self.output.save(self.generation)

    def _write(self, name: str, value: Any, budget: Budget | None) -> dict[str, str]:
        """Store ``value``. Return its key and, for a format other than zarr, its receipt's."""
        folder, slash, base = name.rpartition("/")
        names = [name, *([] if name.endswith(".zarr") else [f"{folder}{slash}.{base}{MARKER}"])]
        self._claim(names)
        keys = {x: f"{self.folder}/{x}" for x in names}
        if budget and isinstance(value, Matrix):
            write(value.data, self.store.path / keys[name], None, False, value.attrs, budget)
        else:
            save = getattr(value, "write", None) or value.save
            save(self.store.url_of(keys[name]), storage_options=self.store.options)
        return {x: key for x, key in keys.items() if x == name or self.store.exists(key)}

    def _split_by_day(self, stage: str, name: str, value: Any, days: Spans) -> dict[date, Any]:
        """Return a stored matrix's rows day by day, or any other value under the last day."""
        last = list(days)[-1]
        if not isinstance(value, Matrix):
            return {last: value}
        if len(value) != days[last][1]:
            raise InputError(
                f"{stage} gives {len(value):,} rows for {days[last][1]:,} of several days, so "
                "they cannot be partitioned; fit one day first, with --date"
            )
        if name.endswith(".zarr"):
            value = open_stored(self.store, f"{self.folder}/{name}")
        return {day: row_range(value, *span) for day, span in days.items()}

    def _next_batch(self, stage: str, folder: str) -> str:
        """Return a free name for a day's later rows: ``scores_2``, ``scores_3`` and so on."""
        taken = {name.partition(".")[0] for name in self.store.names(folder)}
        return next(x for i in count(2) if (x := f"{stage}_{i}") not in taken)

    def _is_ours(self, stage: str, key: str) -> bool:
        """Return whether bigsvd wrote ``key``, in a day's folder, as a result of ``stage``."""
        folder, _, name = key.rpartition("/")
        if not re.match(rf"\.?{stage}(_\d+)?\.", name):
            return False
        markers = (f"{key}/{MARKER}", f"{folder}/.{name}{MARKER}")
        return name.endswith(MARKER) or any(map(self.store.exists, markers))


def open_stored(store: Store, key: str) -> Matrix:
    return as_matrix(store.url_of(key), ReadOptions(storage_options=store.options))
