"""Remembers which version of each chunk file an open zarr array has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import zarr

from bigsvd.io.limits import check_shape, chunk_counts
from bigsvd.io.places import Place
from bigsvd.io.witness import ABSENT, changed, stamp_and_size

_CHUNK_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)")
_UNSEEN = 0


class ChunkStamps:
    """Four bytes for each chunk file, which must be the same whenever the chunk is read.

    On a disk the stamps are taken when the array is opened. In a remote store that would take a
    request for each chunk, so a chunk's stamp is that of its first read.
    """

    def __init__(self, array: zarr.Array[Any], place: Place) -> None:
        self.array, self.name, self.chunks = array, place.name, array.shards or array.chunks
        grid = chunk_counts(array.shape, self.chunks)
        inner = chunk_counts(array.shape, array.chunks)
        check_shape(self.name, array.shape, chunks=max([prod(grid), *inner]))
        self.stamps = np.full(grid, ABSENT if place.local and grid else _UNSEEN, np.uint32)
        if not place.local:
            return
        stored = 0
        for index, path in _chunk_files(place.path):
            if len(index) == len(grid) and all(map(int.__lt__, index, grid)):
                self.stamps[index], size = stamp_and_size(path)
                stored += size
        check_shape(self.name, array.shape, stored)

    def check(self, index: tuple[int, ...], stamp: int) -> None:
        """Raise an ``InputError`` if the chunk had another stamp before."""
        before = self.stamps[index]
        if before not in (_UNSEEN, stamp) and not self._extended(index):
            raise changed(self.name, stamp)
        self.stamps[index] = stamp

    def _extended(self, index: tuple[int, ...]) -> bool:
        """Whether an append has rewritten this chunk, to fill the room at its end."""
        shape = self.array.shape
        open_ends = [d for d, at in enumerate(index) if (at + 1) * self.chunks[d] > shape[d]]
        if not open_ends:
            return False
        now = zarr.open_array(self.array.store_path, mode="r").shape
        return any(now[dim] > shape[dim] for dim in open_ends)


def _chunk_files(root: str) -> Iterator[tuple[tuple[int, ...], str]]:
    """The index and the path of each chunk file under the folder ``root``."""
    for folder, _, names in os.walk(root, followlinks=True):
        for name in names:
            if key := _CHUNK_KEY.fullmatch(path := f"{folder}/{name}", len(root) + 1):
                yield tuple(map(int, key[1].replace(".", "/").split("/"))), path
