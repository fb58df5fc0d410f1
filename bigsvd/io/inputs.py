"""Finds the files and stores that a path, a glob or a list stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bigsvd.errors import InputError
from bigsvd.io.faults import reading
from bigsvd.io.formats import ZARR_METADATA, tenx_samples
from bigsvd.io.paths import DataPath

_TABLE_LOGS = (
    ({"_delta_log"}, "a Delta"),
    ({".hoodie"}, "a Hudi"),
    ({".hoodie_partition_metadata"}, "part of a Hudi"),
    ({".hoodie_partition_metadata.parquet"}, "part of a Hudi"),
    ({"manifest", "schema", "snapshot"}, "a Paimon"),
)
"""The names that mark a folder as a table whose log decides which of its files count."""
_GDAL_SIDECARS = (".aux.xml", ".msk", ".ovr", ".tfw")
_WILDCARD = re.compile(r"[*?\[]")


def expand(paths: Any, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """The files or stores that ``read`` would open, in order.

    A list keeps its order. The matches of a glob, and the contents of a folder that is not a
    store, come in natural order, without names that start with ``_`` or ``.``.
    """
    if isinstance(paths, list | tuple):
        if not paths:
            raise InputError("the list of inputs is empty")
        return [url for path in paths for url in expand(path, storage_options)]
    given = os.fspath(paths)
    if not given:
        raise InputError("the path of the input is empty")
    finder = _Finder(storage_options)
    with reading(finder.place(given).name):
        url = resolve_latest(given, storage_options)
        if url.startswith(("http://", "https://")):  # web servers have no listings
            return [url]
        matches = [url] if finder.place(url).exists() else list(finder.matches(url))
        found = [member for match in matches for member in finder.members(match)]
    if not found:
        fault = "holds no data files" if matches else "does not exist"
        fault = "matches no file" if _WILDCARD.search(given) else fault
        raise InputError(f"{finder.place(given).name} {fault}")
    return list(dict.fromkeys(found))


def resolve_latest(url: str, storage_options: Mapping[str, Any] | None = None) -> str:
    """``url`` with a ``latest`` in it replaced by the generation that it stands for just now."""
    for step in reversed(list(re.finditer(r"(?:^|(?<=/))latest(?=/|$)", url))):
        output, rest = url[: step.start()], url[step.end() :]
        pointer = DataPath.at(f"{output}LATEST", storage_options)
        try:
            points = pointer.exists() and not pointer.is_folder()
        except PermissionError:  # some servers say this of any file that they lack
            continue
        if points:
            generation, *lines = pointer.read().decode().splitlines()
            # A result that a run skipped stays in the generation that made it.
            earlier = dict(line.split("\t", 1) for line in lines if "\t" in line)
            name, slash, inner = rest.lstrip("/").partition("/")
            if name in earlier:
                return output + earlier[name] + slash + inner
            return output + generation.strip() + rest
        if pointer.local and (link := Path(output, "latest").expanduser()).is_symlink():
            return f"{link.resolve()}{rest}"
    return url


def natural_order(name: str) -> list[Any]:
    """A sort key that puts 2 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


class _Finder:
    def __init__(self, storage_options: Mapping[str, Any] | None) -> None:
        self.storage_options = storage_options

    def place(self, url: str) -> DataPath:
        return DataPath.at(url or ".", self.storage_options)

    def matches(self, pattern: str) -> Iterator[str]:
        wildcard = _WILDCARD.search(pattern)
        if wildcard is None:
            yield from [pattern] if self.place(pattern).exists() else []
            return
        start = pattern.rfind("/", 0, wildcard.start()) + 1
        yield from self._walk(pattern[:start], pattern[start:].rstrip("/").split("/"))

    def members(self, url: str) -> Iterator[str]:
        """A file, a store or a 10x folder stands for itself, and other folders for their files."""
        place = self.place(url)
        names = place.children() if place.is_folder() else None
        store = ZARR_METADATA.intersection(names or ()) or place.fs_path.lower().endswith(".zarr")
        if names is None or store or tenx_samples(names):
            yield url
        else:
            for name in self._visible(url, names):
                yield from self.members(f"{url.rstrip('/')}/{name}")

    def _walk(self, folder: str, steps: list[str]) -> Iterator[str]:
        """The paths below ``folder``, which is empty or ends in a slash, that match ``steps``."""
        if not steps:
            yield folder.rstrip("/")
            return
        step, names = steps[0], self.place(folder).children()
        if step == "**":
            if ZARR_METADATA.intersection(names):
                return
            yield from self._walk(folder, steps[1:] or ["*"])
            if len(steps) == 1:
                return
        for name in [step] if step in names else self._visible(folder, names):
            if step == "**" and not Path(folder, name).is_symlink():
                yield from self._walk(f"{folder}{name}/", steps)
            elif step != "**" and (name == step or fnmatchcase(name, step)):
                yield from self._walk(f"{folder}{name}/", steps[1:])

    def _visible(self, folder: str, names: list[str]) -> list[str]:
        self._refuse_table_formats(folder.rstrip("/"), names)
        shown = (x for x in names if x[0] not in "_." and not x.endswith(_GDAL_SIDECARS))
        return sorted(shown, key=natural_order)

    def _refuse_table_formats(self, folder: str, names: list[str]) -> None:
        """Their folders hold superseded files, whose rows would count twice."""
        parent, _, last = folder.rpartition("/")
        if last == "data" or "=" in last or last.startswith("bucket-"):
            self._refuse_table_formats(parent, self.place(parent).children())
        logs = (self.place(folder) / "metadata").children() if "metadata" in names else []
        iceberg = any(name.endswith(".metadata.json") for name in logs)
        kinds = [kind for marks, kind in _TABLE_LOGS if marks.issubset(names)]
        if iceberg or kinds:
            raise InputError(
                f"{self.place(folder).name} is {'an Iceberg' if iceberg else kinds[0]} table, "
                "whose folder also holds superseded files; export it to plain Parquet, or pass "
                "the list of its current files"
            )
