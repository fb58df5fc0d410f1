"""Sorts the entries of a sparse matrix, given in any order, into rows, out of core."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from bigsvd.blocks.source import Array, Source, length, regular_edges, spans
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.scratch import Spill
from bigsvd.io.sparse import compressed_source

_BYTES_TO_SORT = 100
"""For each entry of a band: the entry, its key, its place in the order, and the sorted copies."""
_SETTLERS: dict[str, Any] = {"mean": np.add, "min": np.minimum, "max": np.maximum}
Triplets: TypeAlias = list[Array]
"""The rows, the columns and the values of some entries."""
Duplicates: TypeAlias = str | Callable[[int, int], Exception]
"""The rule that settles a repeated pair, or what makes the error for one."""


class Entries:
    def __init__(self, name: str, dtype: Any, budget: Budget) -> None:
        self.name, self.dtype, self.budget = name, np.dtype(dtype), budget
        self._band = int(np.clip(self.budget.memory // _BYTES_TO_SORT, 2**12, 2**23))
        self._given = self._spills(self._band)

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
        """``ranks`` gives the final number of each row and column that ``add`` was told."""
        data, indices, indptr = (
            Spill(self.name, x, self.budget) for x in (self.dtype, np.int32, np.int64)
        )
        indptr.append(np.zeros(1))
        for rows, triplets in self._bands(shape[0], ranks):
            band = _compressed(triplets, rows, shape[1], duplicates)
            indptr.append(band.indptr[1:].astype(np.int64) + data.size)
            data.append(band.data)
            indices.append(band.indices)
        parts = [spill.finish() for spill in (data, indices, indptr)]
        return compressed_source(parts, shape, self.name, False, absent_missing, canonical=True)

    def _bands(self, m: int, ranks: tuple[Array, Array] | None) -> Iterator[tuple[slice, Triplets]]:
        """The entries of each band of rows, in the order in which they came."""
        given, self._given = [spill.finish() for spill in self._given], []

        def read(part: int, span: slice) -> Array:
            values = given[part].read((span,))
            return ranks[part][values].astype(np.int32) if ranks and part < 2 else values

        runs = spans(regular_edges(given[0].shape[0], self._band)) or [slice(0, 0)]
        if len(runs) == 1 and m <= self._band:
            yield slice(0, m), [read(part, runs[0]) for part in range(3)]
            return
        # Entries are counted by groups of rows, so that any number of rows fits in memory.
        shift = (m // (2 * self._band)).bit_length()
        groups = ((m - 1) >> shift) + 1
        counts = sum(np.bincount(read(0, run) >> shift, minlength=groups) for run in runs)
        starts = np.flatnonzero(np.diff(np.cumsum(counts + (1 << shift)) // self._band)) + 1
        firsts = np.unique([0, *starts, groups])
        edges = np.minimum(firsts << shift, m)
        bands = [self._spills(0) for _ in edges[1:]]
        band_of = np.arange(len(bands), dtype=np.min_scalar_type(len(bands))).repeat(
            np.diff(firsts)
        )
        for run in runs:
            homes = band_of[read(0, run) >> shift]
            order = np.argsort(homes, kind="stable")
            ends = homes[order].searchsorted(np.arange(1, len(bands), dtype=homes.dtype))
            for part in range(3):
                for band, share in zip(bands, np.split(read(part, run)[order], ends), strict=True):
                    band[part].append(share)
        given.clear()
        for rows in spans(edges):
            yield rows, [spill.finish().whole() for spill in bands.pop(0)]

    def _spills(self, held: int) -> list[Spill]:
        """Room for triplets, with at most ``held`` of them in memory."""
        dtypes = map(np.dtype, (np.int32, np.int32, self.dtype))
        return [Spill(self.name, x, self.budget, room=held * x.itemsize) for x in dtypes]


def _compressed(triplets: Triplets, rows: slice, width: int, duplicates: Duplicates) -> Any:
    """A CSR array of ``rows``. SciPy sorts in linear time, but can only sum a repeated pair."""
    from scipy.sparse import csr_array

    down, across, values = triplets
    band = csr_array((values, (down - rows.start, across)), (length(rows), width))
    if band.nnz < len(values) and duplicates != "sum":
        band.data = _settled(triplets, width, duplicates)
    return band


def _settled(triplets: Triplets, width: int, duplicates: Duplicates) -> Array:
    """One value for each pair, in order of row and column."""
    down, across, values = triplets
    keys = down.astype(np.int64) * width + across
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sizes = np.diff(firsts, append=len(keys))
    if callable(duplicates):
        repeated = order[firsts[np.argmax(sizes > 1)]]
        raise duplicates(down[repeated], across[repeated])
    if duplicates in ("first", "last"):
        return values[order[firsts if duplicates == "first" else firsts + sizes - 1]]
    settled = _SETTLERS[duplicates].reduceat(values[order], firsts)
    return np.asarray(settled / sizes if duplicates == "mean" else settled, values.dtype)
