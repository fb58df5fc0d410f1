"""Sparse matrices that stay in storage, as the three arrays of CSR or CSC.

``compressed_source`` reads blocks from such arrays. ``Entries`` builds them, out of core, from
(row, column, value) triplets that come in any order.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.memory import SparseSource, as_floats, float_dtype
from bigsvd.blocks.source import Array, Block, Layout, Source, length, regular_edges, spans
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.io.limits import check_shape
from bigsvd.io.output import drain
from bigsvd.io.scratch import Spill
from bigsvd.options.reading import ReadOptions

PARTS = ("data", "indices", "indptr")
_LEAST_STEP = 2**12
"""The fewest entries between two row edges, and the most edges if the data has no chunks."""
_BYTES_TO_SORT = 100
"""For each entry of a band: the entry, its key, its position in the order, and sorted copies."""
Triplets: TypeAlias = list[Array]
"""The rows, the columns and the values of some entries."""
Duplicates: TypeAlias = str | Callable[[int, int], Exception]
"""The rule that combines the values of a repeated pair, or what makes the error for one."""


class CompressedRows(Source):
    """A CSR matrix whose arrays are in storage. Memory holds only a sample of ``indptr``."""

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
        self._require(self.indptr.shape == (shape[0] + 1,))
        self._require(self.data.shape == self.indices.shape)
        row_edges, entries_before = self._find_edges(shape[0])
        self._sampled_indptr = row_edges.astype(float), entries_before.astype(float)
        self.layout = Layout(
            shape,
            float_dtype(self.data.dtype, name),
            row_edges,
            np.array([0, shape[1]]),
            nnz=int(entries_before[-1]),
            absent_missing=absent_missing,
            resident=self.data.resident,
            remote=self.data.remote,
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
        for stored, dtype in ((self.data, self.layout.dtype), (self.indices, np.dtype(np.int32))):
            size += 0 if stored.dtype == dtype else length(entries) * dtype.itemsize
        return size if columns == self.all_columns else size + self.nbytes(rows, columns)

    def _entries(self, rows: slice) -> slice:
        """Return the span of entries in ``rows``: exact at row edges, and estimated between."""
        start, stop = np.interp([rows.start, rows.stop], *self._sampled_indptr)
        return slice(int(start), int(stop))

    def _find_edges(self, m: int) -> tuple[Array, Array]:
        """Return the first row to start in each chunk of entries, and the entries before it."""
        chunks, total = self.data.chunk_edges[0], self.data.shape[0]
        step = total // _LEAST_STEP if chunks is None or len(chunks) < 2 else chunks[1]
        edges, before = [0], [0]
        for rows in spans(regular_edges(m, 2**18)):
            starts = self.indptr.read((slice(rows.start, rows.stop + 1),)).astype(np.int64)
            self._require(starts[0] == before[-1] and (np.diff(starts) >= 0).all())
            chunk_of_row = starts // max(step, _LEAST_STEP)
            chosen = np.union1d(np.flatnonzero(np.diff(chunk_of_row)) + 1, [length(rows)])
            edges += (rows.start + chosen).tolist()
            before += starts[chosen].tolist()
        self._require(before[-1] <= total)
        return np.array(edges), np.array(before)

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
    """Read the arrays ``PARTS`` as CSR or CSC. ``canonical`` ones are sorted, with no repeats."""
    m, n = map(int, shape[::-1] if by_columns else shape)
    check_shape(name, shape, sum(x.shape[0] * x.dtype.itemsize for x in parts), sparse=True)
    source = CompressedRows(parts, (m, n), name, absent_missing, canonical)
    return transposed(source) if by_columns else source


def sparse_source(matrix: Any, options: ReadOptions) -> Source:
    """Wrap a SciPy matrix in memory. CSC is the transpose of CSR, so it needs no copy."""
    if matrix.ndim != 2:
        raise InputError(f"the sparse matrix has the shape {matrix.shape}, not two dimensions")
    missing = options.absent == "missing"
    if getattr(matrix, "format", None) == "csc":
        return transposed(SparseSource(matrix.T, missing))
    return SparseSource(matrix.tocsr(), missing)


class SparseSpill:
    """A CSR matrix that grows by rows: in memory while it is small, and then in scratch files."""

    def __init__(self, name: str, dtype: Any, budget: Budget) -> None:
        self.name, self.parts = name, [Spill(name, x, budget) for x in (dtype, np.int32, np.int64)]
        self.parts[-1].append(np.zeros(1))

    def append(self, rows: Any) -> None:
        """Add a CSR block, which must not change afterwards."""
        data, indices, indptr = self.parts
        indptr.append(rows.indptr[1:].astype(np.int64) + data.size)
        data.append(rows.data)
        indices.append(rows.indices)

    def finish(
        self, shape: Sequence[int], absent_missing: bool = False, canonical: bool = True
    ) -> Source:
        """Return the matrix. It is ``canonical`` if all indices were sorted, with no repeats."""
        parts = [spill.finish() for spill in self.parts]
        return compressed_source(parts, shape, self.name, False, absent_missing, canonical)


def sparse_copy(source: Source, name: str, budget: Budget) -> Source:
    """Return a copy of a sparse source, made in one pass, which is quick to read again."""
    way, spill = orient(source, budget, "either"), SparseSpill(name, source.layout.dtype, budget)
    drain(way.direct, lambda _, block: spill.append(block.tocsr()), budget, "copying", copies=1)
    copy = spill.finish(way.direct.shape, source.layout.absent_missing)
    return transposed(copy) if way.by_columns else copy


class Entries:
    """Collects triplets, and sorts them into a CSR matrix in scratch space.

    If they do not fit in memory, one pass counts the entries of each row, a second deals them into
    files for bands of rows that do fit, and each band is then sorted on its own.
    """

    def __init__(self, name: str, dtype: Any, budget: Budget) -> None:
        self.name, self.dtype, self.budget = name, np.dtype(dtype), budget
        self._capacity = int(np.clip(budget.memory // _BYTES_TO_SORT, 2**12, 2**23))
        self._given = self._spills(self._capacity)

    def add(self, rows: Array, columns: Array, values: Array) -> None:
        if max(rows.max(initial=0), columns.max(initial=0)) >= 2**31:
            raise InputError(f"{self.name} has over 2**31 rows or columns; split it into files")
        for spill, part in zip(self._given, (rows, columns, values), strict=True):
            spill.append(part)

    def finish(
        self,
        shape: tuple[int, int],
        absent_missing: bool,
        duplicates: Duplicates,
        ranks: tuple[Array, Array] | None = None,
    ) -> Source:
        """Return the matrix. ``ranks`` maps the rows and columns given to ``add`` to final ones."""
        spill = SparseSpill(self.name, self.dtype, self.budget)
        for rows, triplets in self._bands(shape[0], ranks):
            spill.append(_as_csr(triplets, rows, shape[1], duplicates))
        return spill.finish(shape, absent_missing)

    def _bands(self, m: int, ranks: tuple[Array, Array] | None) -> Iterator[tuple[slice, Triplets]]:
        """Yield each band of rows with its entries, which keep the order in which they came."""
        given, self._given = [spill.finish(for_workers=False) for spill in self._given], []

        def read(part: int, span: slice) -> Array:  # 0 is the rows, 1 the columns, 2 the values
            values = given[part].read((span,))
            return ranks[part][values].astype(np.int32) if ranks and part < 2 else values

        runs = spans(regular_edges(given[0].shape[0], self._capacity)) or [slice(0, 0)]
        if len(runs) == 1 and m <= self._capacity:
            yield slice(0, m), [read(part, runs[0]) for part in range(3)]
            return
        # Entries are counted by groups of 2**shift rows, so that any number of rows fits in memory.
        shift = (m // (2 * self._capacity)).bit_length()
        groups = ((m - 1) >> shift) + 1
        counts = sum(np.bincount(read(0, run) >> shift, minlength=groups) for run in runs)
        # A band ends where its entries and rows, added up, fill the capacity.
        starts = np.flatnonzero(np.diff(np.cumsum(counts + (1 << shift)) // self._capacity)) + 1
        firsts = np.unique([0, *starts, groups])
        edges = np.minimum(firsts << shift, m)
        bands = [self._spills(0) for _ in edges[1:]]
        numbers = np.arange(len(bands), dtype=np.min_scalar_type(len(bands)))  # sorts faster
        band_of = numbers.repeat(np.diff(firsts))
        for run in runs:
            targets = band_of[read(0, run) >> shift]
            order = np.argsort(targets, kind="stable")
            ends = targets[order].searchsorted(np.arange(1, len(bands), dtype=targets.dtype))
            for part in range(3):
                for band, share in zip(bands, np.split(read(part, run)[order], ends), strict=True):
                    band[part].append(share)
        given.clear()
        for rows in spans(edges):
            yield rows, [spill.finish(for_workers=False).whole() for spill in bands.pop(0)]

    def _spills(self, held: int) -> list[Spill]:
        """Return room for triplets, with at most ``held`` of them in memory."""
        dtypes = map(np.dtype, (np.int32, np.int32, self.dtype))
        return [Spill(self.name, x, self.budget, room=held * x.itemsize) for x in dtypes]


def _as_csr(triplets: Triplets, rows: slice, width: int, duplicates: Duplicates) -> Any:
    """Return the CSR array of ``rows``. SciPy sorts in linear time, but can only sum repeats."""
    from scipy.sparse import csr_array

    i, j, values = triplets
    band = csr_array((values, (i - rows.start, j)), (length(rows), width))
    if band.nnz == len(values) or duplicates == "sum":
        return band
    keys = i.astype(np.int64) * width + j
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    counts = np.diff(firsts, append=len(keys))
    if callable(duplicates):
        repeated = order[firsts[np.argmax(counts > 1)]]
        raise duplicates(i[repeated], j[repeated])
    if duplicates in ("first", "last"):
        band.data = values[order[firsts if duplicates == "first" else firsts + counts - 1]]
    elif duplicates == "mean":
        band.data = (np.add.reduceat(values[order], firsts) / counts).astype(values.dtype)
    else:
        extreme = np.minimum if duplicates == "min" else np.maximum
        band.data = extreme.reduceat(values[order], firsts)
    return band
