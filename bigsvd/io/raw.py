"""Reads parts of an array that lies in a file as plain bytes, in C order."""

from collections.abc import Sequence
from io import SEEK_END, BytesIO, RawIOBase
from itertools import product
from math import prod
from operator import mul
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.flattened import Box, Stored, edges_of_chunks
from bigsvd.blocks.source import Array, length
from bigsvd.errors import InputError
from bigsvd.execution.job import ordered_map
from bigsvd.io.stamps import FileStamp
from bigsvd.paths import REQUESTS, DataPath

_SHORTEST_READ = 32_000
"""Fewer bytes than this are not worth a seek: their neighbours are read too."""


class RawArray(Stored):
    """The array at byte ``offset`` of a file."""

    def __init__(
        self, path: DataPath, shape: Sequence[int], dtype: np.dtype[Any], offset: int = 0
    ) -> None:
        self.path, self.offset, self.shape, self.dtype = path, offset, tuple(shape), dtype
        self.file_stamp = FileStamp.of(path.name, path)
        self.strides = [prod(shape[dim + 1 :]) * dtype.itemsize for dim in range(len(shape))]
        self.remote = path.remote
        shortest = _SHORTEST_READ * (32 if path.remote else 1)
        self.seekable = next(dim for dim, x in enumerate(self.strides) if x <= shortest) + 1
        """How many leading dimensions can be read in part."""
        self.chunk_edges = edges_of_chunks(shape, [*[1] * self.seekable, *shape[self.seekable :]])
        if path.size() < offset + prod(shape) * dtype.itemsize:
            raise InputError(f"{path.name} is cut short: it is too small for its shape {shape}")

    def read(self, box: Box) -> Array:
        covering = (*box[: self.seekable], *(slice(0, x) for x in self.shape[self.seekable :]))
        out = buffers.empty([length(span) for span in covering], self.dtype)
        # From the dimension ``last`` on, the cells that are wanted make one run of bytes.
        last = max((d for d, x in enumerate(out.shape) if x != self.shape[d]), default=0)
        corner = self.offset + sum(x.start * s for x, s in zip(covering, self.strides, strict=True))
        indices = product(*map(range, out.shape[:last]))
        runs = ((out[x], corner + sum(map(mul, x, self.strides))) for x in indices)
        with self.file_stamp.reading():
            if self.remote:  # an open file would fetch far more than is wanted
                list(ordered_map(lambda run: self._fetch(*run), runs, REQUESTS))
            else:
                with self.path.open() as file:
                    for cells, start in runs:
                        read_into(file, cells, start)
        return out[(slice(None),) * self.seekable + box[self.seekable :]]

    def _fetch(self, cells: Array, start: int) -> None:
        if cells.size:
            read_into(BytesIO(self.path.read(start, start + cells.nbytes)), cells)

    def footprint(self, box: Box) -> int:
        return self.covered(box) * (1 if self.path.local else 3)


class Fetched(RawIOBase):
    """A remote file whose ``ranges`` of bytes are fetched together, for a library to read."""

    def __init__(self, path: DataPath, ranges: list[tuple[int, int]], size: int = 2**62) -> None:
        """The file's ``size`` is only needed by a library that seeks from its end."""
        self.path, self.size, self.position, joined = path, size, 0, list[list[int]]()
        for start, stop in sorted(ranges):
            if joined and start - joined[-1][1] < _SHORTEST_READ:
                start, before = joined.pop()
                stop = max(stop, before)
            joined.append([start, stop])
        contents = ordered_map(lambda span: path.read(*span), joined, REQUESTS)
        self.pieces = dict(zip((start for start, _ in joined), contents, strict=True))

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = self.size + offset if whence == SEEK_END else offset
        return self.position

    def tell(self) -> int:
        return self.position

    def read(self, size: int = -1) -> bytes:
        start, self.position = self.position, self.position + size
        for first, content in self.pieces.items():
            if first <= start and start + size <= first + len(content):
                return content[start - first : start - first + size]
        return self.path.read(start, start + size)


def count_bytes(content: bytes, letter: str) -> int:
    """Count as ``bytes.count`` does, but several times as fast, and without the GIL."""
    if not letter or letter.encode() not in content:
        return 0
    cells = np.frombuffer(content, np.uint8)
    strips = (cells[start : start + 2**20] for start in range(0, len(cells), 2**20))
    return sum(int(np.count_nonzero(strip == ord(letter))) for strip in strips)


def read_into(file: Any, buffer: Array, start: int = 0) -> None:
    """Fill the contiguous array ``buffer`` from ``file``."""
    rest = buffer.reshape(-1).view(np.uint8).data
    file.seek(start)
    while rest:
        if not (count := file.readinto(rest)):
            raise ValueError("it is cut short")
        rest = rest[count:]
