"""Reads long one-dimensional HDF5 arrays, such as the parts of a sparse matrix, without h5py.

h5py lets only one thread in at a time, so the others would wait while it copies and inflates.
"""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, length
from bigsvd.io.faults import library
from bigsvd.io.raw import read_into

DEFLATE, SHUFFLE = 1, 2
"""HDF5's numbers for the filters that are undone here."""


@dataclass(frozen=True, eq=False)
class ChunkIndex:
    """Where the chunks of an array lie in its file, and how they are encoded."""

    dtype: np.dtype[Any]
    size: int
    """The number of values in a chunk."""
    filters: tuple[int, ...]
    places: Array
    """Each chunk's first byte and its number of bytes, shape (chunks, 2)."""

    @classmethod
    def of(cls, node: Any) -> Self | None:
        """Index an h5py Dataset of one dimension, or return None if only h5py can read it."""
        h5t = library("h5py", "hdf5").h5t
        settings, found = node.id.get_create_plist(), list[Any]()
        filters = tuple(settings.get_filter(i)[0] for i in range(settings.get_nfilters()))
        plain = node.dtype.kind in "iuf" and node.id.get_type() == h5t.py_create(node.dtype)
        known = filters in ((), (DEFLATE,), (SHUFFLE, DEFLATE)) and not node.file.userblock_size
        if not (plain and known and node.chunks and hasattr(node.id, "chunk_iter")):
            return None
        node.id.chunk_iter(found.append)
        if len(found) != -(-len(node) // node.chunks[0]) or any(x.filter_mask for x in found):
            return None
        places = np.array([(x.byte_offset, x.size) for x in sorted(found)])
        return cls(node.dtype, node.chunks[0], filters, places)

    def read(self, file: Any, span: slice) -> Array:
        """Return the values in ``span``, from the open binary ``file``."""
        values = buffers.empty([length(span)], self.dtype)
        for chunk in range(span.start // self.size, -(-span.stop // self.size)):
            first, (start, count) = chunk * self.size, self.places[chunk].tolist()
            skipped = max(span.start - first, 0)
            part = values[first + skipped - span.start : first + self.size - span.start]
            if not self.filters:
                read_into(file, part, start + skipped * self.dtype.itemsize)
                continue
            read_into(file, stored := np.empty(count, np.uint8), start)
            part[:] = self._decoded(stored)[skipped : skipped + len(part)]
        return values

    def _decoded(self, stored: Array) -> Array:
        inflater, size = zlib.decompressobj(), self.size * self.dtype.itemsize
        content = np.frombuffer(inflater.decompress(stored.data, size + 1), np.uint8)
        if len(content) != size or not inflater.eof:
            raise ValueError("a chunk is damaged")
        if SHUFFLE in self.filters:
            content = np.column_stack(np.split(content, self.dtype.itemsize)).ravel()
        return content.view(self.dtype)
