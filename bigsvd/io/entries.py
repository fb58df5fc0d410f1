"""Sorts the entries of a sparse matrix, given in any order, into rows, out of core."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array, Source, regular_cuts, spans
from bigsvd.errors import InputError
from bigsvd.execution.context import computing
from bigsvd.io.scratch import ScratchFile, Spill
from bigsvd.io.sparse import compressed_source

_BYTES_TO_SORT = 100
"""For each entry of a band: the entry, its key, its place in the order, and the sorted copies."""
_SETTLERS: dict[str, Any] = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}


class Entries:
    def __init__(self, name: str, dtype: Any) -> None:
        self.name, self.dtype = name, np.dtype(dtype)
        self._record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
        self._spill = Spill(name, self._record)
        self._counts: Array = np.zeros(0, np.int64)
        with computing(local=True) as backend:
            self._band = int(np.clip(backend.resources.memory // _BYTES_TO_SORT, 2**12, 2**21))

    def add(self, rows: Array, columns: Array, values: Array) -> None:
        if max(rows.max(initial=0), columns.max(initial=0)) >= 2**31:
            raise InputError(f"{self.name} has over 2**31 rows or columns; split it into files")
        records = np.empty(len(values), self._record)
        records["row"], records["column"], records["value"] = rows, columns, values
        self._spill.append(records)
        counts = np.bincount(rows, minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts

    def finish(
        self,
        shape: tuple[int, int],
        absent_missing: bool,
        duplicates: str | Callable[[int, int], Exception],
        ranks: tuple[Array, Array] | None = None,
    ) -> Source:
        """``duplicates`` settles a repeated pair, or makes the error for one.

        ``ranks`` gives the final number of each row and column that ``add`` was told.
        """
        counts = np.pad(self._counts, (0, shape[0] - len(self._counts)))
        counts = counts[np.argsort(ranks[0])] if ranks else counts
        starts = np.flatnonzero(np.diff(np.cumsum(counts) // self._band)) + 1
        edges = np.unique([0, *starts, shape[0]])
        data, indices, indptr = (Spill(self.name, x) for x in (self.dtype, np.int32, np.int64))
        indptr.append(np.zeros(1))
        for rows, records in zip(spans(edges), self._bands(edges, ranks), strict=False):
            records = _settled(records, shape[1], duplicates)
            sizes = np.bincount(records["row"] - rows.start, minlength=rows.stop - rows.start)
            indptr.append(data.size + np.cumsum(sizes))
            data.append(records["value"])
            indices.append(records["column"])
        parts = [spill.finish() for spill in (data, indices, indptr)]
        return compressed_source(parts, shape, self.name, False, absent_missing, canonical=True)

    def _bands(self, edges: Array, ranks: tuple[Array, Array] | None) -> Iterator[Array]:
        """The entries of each band of rows, in the order in which they came."""
        stored = self._spill.finish()
        if len(edges) <= 2:
            yield _renumbered(stored.whole(), ranks)
            return
        files = [ScratchFile(self.name) for _ in edges[1:]]
        band_of = np.repeat(np.arange(len(files)), np.diff(edges)).astype(
            np.min_scalar_type(len(files))
        )
        for span in spans(regular_cuts(stored.shape[0], self._band)):
            records = _renumbered(stored.read((span,)), ranks)
            bands = band_of[records["row"]]
            ends = np.cumsum(np.bincount(bands, minlength=len(files)))[:-1]
            parts = np.split(records.take(np.argsort(bands, kind="stable")), ends)
            for file, part in zip(files, parts, strict=True):
                with file.appending() as opened:
                    opened.write(part.view(np.uint8).data)
        while files:
            file = files.pop(0)
            yield np.fromfile(file.path, self._record)


def _renumbered(records: Array, ranks: tuple[Array, Array] | None) -> Array:
    for key, rank in zip(("row", "column"), ranks or (), strict=False):
        records[key] = rank[records[key]]
    return records


def _settled(
    records: Array, width: int, duplicates: str | Callable[[int, int], Exception]
) -> Array:
    """Sorted by row and column, with one entry for each pair."""
    keys = records["row"].astype(np.int64) * width + records["column"]
    order = np.argsort(keys, kind="stable" if duplicates in ("first", "last") else None)
    records, repeats = records.take(order), np.diff(keys[order]) == 0
    if not repeats.any():
        return np.asarray(records)
    if callable(duplicates):
        row, column, _ = records[repeats.argmax()]
        raise duplicates(row, column)
    firsts = np.flatnonzero(np.r_[True, ~repeats])
    sizes, settled = np.diff(firsts, append=len(records)), records[firsts]
    if duplicates == "last":
        return np.asarray(records[firsts + sizes - 1])
    if duplicates != "first":
        values = _SETTLERS[duplicates].reduceat(records["value"], firsts)
        settled["value"] = values / sizes if duplicates == "mean" else values
    return np.asarray(settled)
