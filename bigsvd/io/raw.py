"""Reads parts of an array that lies in a file as plain bytes, in C order."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.flattened import Box, Stored, edges_of_chunks
from bigsvd.blocks.source import Array, length
from bigsvd.errors import InputError
from bigsvd.io.paths import DataPath
from bigsvd.io.stamps import FileStamp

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
        shortest = _SHORTEST_READ * (1000 if path.remote else 1)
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
        with self.file_stamp.reading(), self.path.open() as file:
            for index in product(*map(range, out.shape[:last])):
                start = corner + sum(i * s for i, s in zip(index, self.strides, strict=False))
                self.path.attempt(read_into, file, out[index], start)
        return out[(slice(None),) * self.seekable + box[self.seekable :]]

    def footprint(self, box: Box) -> int:
        return self.covered(box) * (1 if self.path.local else 3)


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
