"""Writes the results of stages into a new generation, and prepares its daily partitions."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from datetime import date
from itertools import count
from typing import Any

from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.target import MARKER
from bigsvd.io.writing import write
from bigsvd.matrix import Matrix
from bigsvd.options.writing import WriteOptions
from bigsvd.workflow.inputs.files import row_range
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.output.kept import HIDDEN, folder_of, open_stored
from bigsvd.workflow.records import Generation, Result
from bigsvd.workflow.spec.days import Spans, day_in, spans_for
from bigsvd.workflow.spec.stage import Stage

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
        self,
        stage: Stage,
        values: Mapping[str, Any],
        days: Spans,
        settled: Container[date],
        budget: Budget | None,
    ) -> dict[str, str]:
        """Store each value as the stage's name + its ending, and return the keys by name.

        What is kept by day is also stored for each of several ``days``, but for ``settled`` ones.
        A value that is a ``str`` is the key of an earlier result, which is shared.
        """
        files: dict[str, str] = {}
        for ending, value in values.items():
            name, first = stage.name + ending, files.get(f"{stage.name}.zarr")
            is_main = isinstance(value, Matrix) and ending.count(".") == 1  # not .outliers.zarr
            # Convert the zarr store and compute nothing again, unless a table's form would be lost.
            if is_main and first and not value.data.originals:
                value = open_stored(self.store, first)
            asked = (f".{stage.settings.format or 'zarr'}", *stage.settings.further_files)
            form = stage.settings.form if ending in asked else WriteOptions()
            files |= self._write(name, value, budget, form)
            by_day = stage.settings.partition or (
                isinstance(value, Matrix) and spans_for(days, len(value))
            )
            if len(days) > 1 and by_day and (folder := folder_of(stage, name)):
                for day, piece in self._split_by_day(stage.name, name, value, days).items():
                    if day not in settled:
                        path = f"{_BY_DAY}{folder}/date={day}/{name}"
                        files |= self._write(path, piece, budget, form)
        return files

    def write_hidden(self, name: str, content: bytes) -> None:
        """Store a small file that belongs to the generation, and to no stage."""
        self._claim([name])
        self.store.write(f"{self.folder}/{name}", content)

    def write_days(
        self, folder: str, name: str, days: Iterable[tuple[date, bytes]]
    ) -> dict[str, str]:
        """Store a small file for each of some days, and return the keys by name."""
        files = {}
        for day, content in days:
            path = f"{_BY_DAY}{folder}/date={day}/{name}"
            files[path] = f"{self.folder}/{path}"
            self.store.write(files[path], content)
        return files

    def partition(
        self, files: Mapping[str, str], whole: Mapping[str, str], adds: set[date]
    ) -> None:
        """Note what publishing will put in the days' folders, and copy what it replaces.

        That is those of ``files`` that were stored by day, and ``whole``, which maps further places
        to keys. On the days in ``adds``, they go beside the earlier rows and replace nothing.
        """
        places = {x.removeprefix(_BY_DAY): key for x, key in files.items() if x.startswith(_BY_DAY)}
        by_folder: dict[str, dict[str, str]] = defaultdict(dict)
        for place, key in {**places, **whole}.items():
            folder, _, name = place.rpartition("/")
            by_folder[folder][name] = key
        for folder, new in by_folder.items():
            top, _, day = folder.rpartition("/date=")
            self._own(top)
            present, stem = self.store.names(folder), next(iter(new)).strip(".").partition(".")[0]
            after: dict[str, str | None] = dict(new)
            if date.fromisoformat(day) in adds:
                taken = {name.partition(".")[0] for name in present}
                batch = next(x for i in count(2) if (x := f"{stem}_{i}") not in taken)
                after = {name.replace(stem, batch, 1): key for name, key in new.items()}
            else:  # the day is replaced whole
                old = (x for x in present if x not in new and self._is_ours(stem, f"{folder}/{x}"))
                after |= dict.fromkeys(old)
            for name, source in after.items():
                self._change(f"{folder}/{name}", source, name in present)

    def set_aside(self, days: Container[date]) -> None:
        """Move the partitions of all but these ``days`` to ``_excluded``, which ``read`` skips."""
        for top in (x for x in self.output.state.partitioned if not x.startswith(HIDDEN)):
            for folder in self.store.names(top):
                day = day_in(folder) if folder.startswith("date=") else None
                names = self.store.names(f"{top}/{folder}") if day and day not in days else []
                for name in names:
                    key, aside = f"{top}/{folder}/{name}", f"{top}/_excluded/{folder}/{name}"
                    if self._is_ours(top.partition(".")[0], key):
                        self._change(key, None, present=True)
                        self._change(
                            aside, f"{self.folder}/.replaced/{key}", self.store.exists(aside)
                        )

    def _change(self, key: str, source: str | None, present: bool) -> None:
        """Note that publishing makes ``key`` a copy of ``source``, or removes it."""
        before = f"{self.folder}/.replaced/{key}" if present else None
        if before:
            self.store.duplicate(key, before)
        self.generation.partitions[key] = before, source

    def _own(self, top: str) -> None:
        """Note that the folder ``top`` holds partitions, unless it is someone else's."""
        if top not in (state := self.output.state).partitioned:
            if self.store.names(top):
                url = self.store.url_of(top)
                raise InputError(f"{url} exists and bigsvd did not write it; move it away")
            state.partitioned.append(top)
            self.output.save_state()

    def _claim(self, names: list[str]) -> None:
        """Put names in the manifest before they are written, so that pruning may remove them."""
        claimed = self.generation.claimed
        if new := [x for x in names if x not in claimed and not x.startswith(_BY_DAY)]:
            claimed += new
            self.output.save(self.generation)

    def _write(
        self, name: str, value: Any, budget: Budget | None, form: WriteOptions
    ) -> dict[str, str]:
        """Store ``value``. Return its key and, for a format other than zarr, its receipt's."""
        folder, slash, base = name.rpartition("/")
        names = [name, *([] if name.endswith(".zarr") else [f"{folder}{slash}.{base}{MARKER}"])]
        self._claim(names)
        keys = {x: f"{self.folder}/{x}" for x in names}
        if isinstance(value, str):
            return {name: self.store.share(value, keys[name])}
        if budget and isinstance(value, Matrix):
            write(value.data, self.store.path / keys[name], None, False, value.attrs, budget, form)
        else:
            save = getattr(value, "write", None) or value.save
            stated = vars(form) if isinstance(value, Matrix) else {}
            save(self.store.url_of(keys[name]), **stated, storage_options=self.store.options)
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

    def _is_ours(self, stage: str, key: str) -> bool:
        """Return whether bigsvd wrote ``key``, in a day's folder, as a result of ``stage``."""
        folder, _, name = key.rpartition("/")
        if not re.match(rf"\.?{stage}(_\d+)?\.", name):
            return False
        markers = (f"{key}/{MARKER}", f"{folder}/.{name}{MARKER}")
        return (
            name.endswith(MARKER) or key.startswith(HIDDEN) or any(map(self.store.exists, markers))
        )
