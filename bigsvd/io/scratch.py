"""Keeps input that is parsed once and read many times, in memory or in temporary files."""

from __future__ import annotations

import io
import os
import pickle
import weakref
from dataclasses import replace
from math import prod
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import InMemory, Stored
from bigsvd.blocks.source import Array
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import SLACK, refusal
from bigsvd.execution.temporary import RemoteScratch, temporary_beside
from bigsvd.io.faults import writing
from bigsvd.io.raw import RawArray
from bigsvd.paths import DataPath

Files = dict[str, tuple[bytes, int]]
"""The content and the time of modification of some scratch files, by path."""
MOST_HELD = 64_000_000
"""The most bytes of parsed input that stay in memory, whatever the budget."""
_held, _held_lock = 0, RLock()
"""The bytes of parsed arrays in memory. They share one allowance, however many files there are."""
_files: weakref.WeakValueDictionary[str, ScratchFile] = weakref.WeakValueDictionary()
"""The scratch files of this process, by path."""


class ScratchFile:
    """An empty file that is removed when this object is, or when the process ends.

    It pickles as a plain string, so that a worker's copy does not remove the file.
    """

    def __init__(self, name: str, budget: Budget) -> None:
        self.name, self.path, self._url = name, temporary_path(budget), budget.scratch_url
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(0o600, exist_ok=False)
        weakref.finalize(self, _remove, self.path, os.getpid())
        _files[str(self.path)] = self

    @property
    def data_path(self) -> DataPath:
        """The file as a ``DataPath``, which keeps it from being removed."""
        name = f"the copy of {self.name} in {self.path.parent}"
        return replace(DataPath.at(self.path), name=name, owner=self)

    def shared(self) -> DataPath:
        """Return the finished file as workers can read it: uploaded, if scratch is a URL."""
        if not self._url:
            return self.data_path
        path = (upload := RemoteScratch(self.name, self._url)).path
        with writing(path.name):
            path.upload(self.path)
        return replace(path, owner=upload)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.path,)


class Spill:
    """An array that grows by rows: in memory while it is small, and then in a scratch file."""

    def __init__(
        self,
        name: str,
        dtype: Any,
        budget: Budget,
        row: tuple[int, ...] = (),
        room: int | None = None,
    ) -> None:
        """``row`` is the shape of one row, and ``name`` the input's name in messages.

        A caller that has planned for it may give ``room``, the most bytes to keep in memory.
        """
        self.name, self.dtype, self.row, self.size = name, np.dtype(dtype), row, 0
        self._budget = budget
        self._shared = room is None  # whether it draws on the allowance that ``_held`` shares
        self._room = _spare_room(budget) if room is None else room
        self._pieces: list[Array] = []
        self._file: ScratchFile | None = None

    def append(self, rows: Array) -> None:
        self._pieces.append(np.ascontiguousarray(rows, self.dtype))
        self.size += len(rows)
        if self._nbytes() > self._room:
            self._flush()

    def finish(self, for_workers: bool = True) -> Stored:
        """Return all the rows that were appended, shape (size, *row)."""
        if self._shared and self._pieces and self._nbytes() > _spare_room(self._budget):
            self._flush()  # others have taken the room meanwhile
        if self._file:
            path = self._file.shared() if for_workers else self._file.data_path
            self._file = None
            return RawArray(path, (self.size, *self.row), self.dtype)
        values = np.concatenate([np.empty((0, *self.row), self.dtype), *self._pieces])
        self._pieces.clear()
        if self._shared:
            _count_held(values.nbytes)
            weakref.finalize(values, _count_held, -values.nbytes)
        return InMemory(values)

    def _nbytes(self) -> int:
        return int(self.size * prod(self.row) * self.dtype.itemsize)

    def _flush(self) -> None:
        self._file = self._file or ScratchFile(self.name, self._budget)
        with self._file.path.open("ab") as file:
            file.writelines(piece.reshape(-1).view(np.uint8).data for piece in self._pieces)
        self._pieces.clear()


def pickled_with_files(value: Any) -> tuple[bytes, Files]:
    """Pickle ``value`` together with the content and time of each scratch file that it reads.

    A plain pickle holds only their paths, which suits a cluster's tasks but dies with ``value``.
    """
    import cloudpickle

    files, output = Files(), io.BytesIO()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: Any) -> tuple[bytes, bool | None] | None:
            if isinstance(item, DataPath) and isinstance(item.owner, RemoteScratch):
                files[item.fs_path] = files.get(item.fs_path) or (item.read(), 0)
                return os.fsencode(item.fs_path), None
            path = str(item.path) if isinstance(item, ScratchFile) else item
            if not isinstance(path, str) or path not in _files:
                return None
            if path not in files:
                files[path] = Path(path).read_bytes(), Path(path).stat().st_mtime_ns
            return os.fsencode(path), isinstance(item, ScratchFile)

    Pickler(output).dump(value)
    return output.getvalue(), files


def unpickled_with_files(content: bytes, files: Files, budget: Budget) -> Any:
    """Undo ``pickled_with_files``. The value gets scratch files of its own."""
    copies = {path: ScratchFile("a pickled matrix", budget) for path in files}
    for path, (cells, time) in files.items():
        copies[path].path.write_bytes(cells)
        os.utime(copies[path].path, ns=(time, time))

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: tuple[bytes, bool | None]) -> Any:
            copy, is_owner = copies[os.fsdecode(reference[0])], reference[1]
            if is_owner is None:  # it was in an object store
                return copy.data_path
            return copy if is_owner else str(copy.path)

    return Unpickler(io.BytesIO(content)).load()


def require_room(size: int, name: str, budget: Budget) -> None:
    """Refuse a file that its library can only handle whole, if that is over the budget."""
    if size > (budget := budget.remeasured()).memory * (1 - SLACK):
        raise refusal(f"{name}, which cannot be streamed,", size, budget)


def temporary_path(budget: Budget) -> Path:
    """Return a new name for a file in scratch space."""
    return Path(temporary_beside(DataPath.at(budget.scratch / "bigsvd")).fs_path)


def _spare_room(budget: Budget) -> int:
    """Return how many more bytes of parsed input may stay in memory."""
    return min(budget.memory // 32, MOST_HELD) - _held


def _count_held(size: int) -> None:
    global _held
    with _held_lock:
        _held += size


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a child that was forked from it
        path.unlink(missing_ok=True)
