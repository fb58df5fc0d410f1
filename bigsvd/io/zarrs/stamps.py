"""Remembers which version of each chunk file an open zarr array has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import zarr

from bigsvd.errors import InputError
from bigsvd.io.limits import check_shape, chunk_counts
from bigsvd.io.paths import DataPath
from bigsvd.io.stamps import ABSENT, changed, stamp_and_size, stamp_from

MOST_LISTED = 20_000
"""The most chunks of an array on S3 that are listed, a thousand for each request."""
_CHUNK_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)")
_UNSEEN = 0


class ChunkStamps:
    """Four bytes for each chunk file, which must be the same whenever the chunk is read.

    If the files are ``listed``, the stamps are taken when the array is opened. Otherwise a chunk's
    stamp is that of its first read: a web server has no listings, and long ones on S3 are slow.
    """

    def __init__(self, array: zarr.Array[Any], path: DataPath) -> None:
        self.array, self.name, self.chunks = array, path.name, array.shards or array.chunks
        grid = chunk_counts(array.shape, self.chunks)
        count = max([prod(grid), *chunk_counts(array.shape, array.chunks)])
        check_shape(self.name, array.shape, chunks=count)
        self.stamps, stored = np.full(grid, _UNSEEN, np.uint32), 0
        self.listed = path.local or path.fs.protocol == "zip"
        self.listed |= "s3" in path.fs.protocol and prod(grid) <= MOST_LISTED
        if not self.listed or not grid:
            return
        try:
            self.stamps[...] = ABSENT
            for name, stamp, size in _files(path):
                key = _CHUNK_KEY.fullmatch(name)
                index = tuple(map(int, key[1].replace(".", "/").split("/"))) if key else ()
                if len(index) == len(grid) and all(map(int.__lt__, index, grid)):
                    self.stamps[index], stored = stamp, stored + size
        except PermissionError:  # one may be allowed to read files, and not to list them
            self.stamps[...], self.listed = _UNSEEN, False
        check_shape(self.name, array.shape, stored if self.listed else None, count)

    def check(self, index: tuple[int, ...], stamp: int) -> None:
        """Raise an ``InputError`` if the chunk had another stamp before."""
        before = self.stamps[index]
        if before not in (_UNSEEN, stamp) and not self._extended(index):
            raise changed(self.name, stamp)
        self.stamps[index] = stamp

    def _extended(self, index: tuple[int, ...]) -> bool:
        """Return whether an append has rewritten this chunk, to fill the room at its end."""
        shape = self.array.shape
        open_ends = [d for d, at in enumerate(index) if (at + 1) * self.chunks[d] > shape[d]]
        if not open_ends:
            return False
        now = zarr.open_array(self.array.store_path, mode="r").shape
        return any(now[dim] > shape[dim] for dim in open_ends)


def _files(root: DataPath) -> Iterator[tuple[str, int, int]]:
    """Yield the relative path, the stamp and the size of each file under the folder ``root``."""
    start = len(root.fs_path) + 1
    if not root.local:
        for file, info in root.attempt(root.fs.find, root.fs_path, detail=True).items():
            if not info["size"] and _CHUNK_KEY.fullmatch(file, start):
                raise InputError(f"the chunk {file[start:]} of {root.name} is empty")
            yield file[start:], stamp_from(info), info["size"]
        return
    folders = [root.fs_path]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir():
                    folders.append(entry.path)
                else:
                    yield entry.path[start:], *stamp_and_size(entry.path)
