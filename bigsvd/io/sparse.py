"""A sparse matrix that stays in storage, as the three arrays of CSR or CSC."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array, Block, Layout, Source, length, regular_edges, spans
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError
from bigsvd.io.limits import check_shape

PARTS = ("data", "indices", "indptr")
_PIECE = 2**12
"""The fewest entries between two cuts, and the most cuts in an array that has no chunks."""


class CompressedRows(Source):
    """Holds only the rows at which it can be cut, and the number of entries before each."""

    def __init__(
        self,
        parts: Sequence[Stored],
        shape: tuple[int, int],
        name: str,
        absent_missing: bool,
        canonical: bool,
    ) -> None:
        self.data, self.indices, self.indptr = parts
        self.name, self.canonical = name, canonical
        self._require(
            self.indptr.shape == (shape[0] + 1,) and self.data.shape == self.indices.shape
        )
        self.chunk_edges, self.before = self._survey(shape[0])
        self._curve = self.chunk_edges.astype(float), self.before.astype(float)
        self.layout = Layout(
            shape,
            float_dtype(self.data.dtype, name),
            self.chunk_edges,
            np.array([0, shape[1]]),
            nnz=int(self.before[-1]),
            absent_missing=absent_missing,
            resident=self.data.resident,
            stored_dtype=self.data.dtype,
        )

    def read(self, rows: slice, columns: slice) -> Block:
        from scipy.sparse import csr_array

        starts, n = self.indptr.read((slice(rows.start, rows.stop + 1),)), self.shape[1]
        entries = (slice(int(starts[0]), int(starts[-1])),)
        indices = self.indices.read(entries)
        # SciPy's kernels trust these, and would write outside their arrays.
        self._require(not len(indices) or (indices.min() >= 0 and indices.max() < n))
        index = np.int32 if max(n, len(indices)) < 2**31 else np.int64
        values = as_floats(self.data.read(entries), self.layout.dtype, self.name)
        arrays = (values, indices.astype(index, copy=False), (starts - starts[0]).astype(index))
        block = csr_array(arrays, shape=(length(rows), n))
        if not self.canonical and not block.has_canonical_format:
            block = block.copy() if self.layout.resident else block
            block.sum_duplicates()
        return block if columns == self.all_columns else block[:, columns]

    def nbytes(self, rows: slice, columns: slice) -> int:
        entries = length(self._entries(rows)) * length(columns) // max(self.shape[1], 1)
        return entries * (self.layout.dtype.itemsize + 4) + 4 * length(rows)

    def footprint(self, rows: slice, columns: slice) -> int:
        entries = self._entries(rows)
        size = self.data.footprint((entries,)) + self.indices.footprint((entries,))
        size += self.indptr.footprint((slice(rows.start, rows.stop + 1),)) + 12 * length(rows)
        converted = (self.data.dtype != self.layout.dtype) * self.layout.dtype.itemsize
        size += length(entries) * (converted + 4 * (self.indices.dtype != np.int32))
        return size + (columns != self.all_columns) * self.nbytes(rows, columns)

    def _entries(self, rows: slice) -> slice:
        """Exact at the cuts, and estimated between them."""
        start, stop = np.interp([rows.start, rows.stop], *self._curve)
        return slice(int(start), int(stop))

    def _survey(self, m: int) -> tuple[Array, Array]:
        """Cut at the first row to start in each chunk of entries."""
        chunks, total = self.data.chunk_edges[0], self.data.shape[0]
        step = max(total // _PIECE if chunks is None or len(chunks) < 2 else chunks[1], _PIECE)
        cuts, before = [0], [0]
        for rows in spans(regular_edges(m, 2**18)):
            starts = self.indptr.read((slice(rows.start, rows.stop + 1),)).astype(np.int64)
            self._require(starts[0] == before[-1] and (np.diff(starts) >= 0).all())
            chosen = np.union1d(np.flatnonzero(np.diff(starts // step)) + 1, [length(rows)])
            cuts += (rows.start + chosen).tolist()
            before += starts[chosen].tolist()
        self._require(before[-1] <= total)
        return np.array(cuts), np.array(before)

    def _require(self, sound: bool | np.bool_) -> None:
        if not sound:
            raise InputError(f"{self.name} is damaged: its sparse indices do not fit its shape")


def compressed_source(
    parts: Sequence[Stored],
    shape: Sequence[int],
    name: str,
    by_columns: bool = False,
    absent_missing: bool = False,
    canonical: bool = False,
) -> Source:
    """``parts`` are data, indices and indptr. ``canonical``: known sorted, without repeats."""
    m, n = map(int, shape[::-1] if by_columns else shape)
    check_shape(name, shape, sum(x.shape[0] * x.dtype.itemsize for x in parts), sparse=True)
    source = CompressedRows(parts, (m, n), name, absent_missing, canonical)
    return transposed(source) if by_columns else source
