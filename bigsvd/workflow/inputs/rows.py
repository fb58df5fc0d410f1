"""Recognises rows by their cells, to tell an append from a rewrite and new data from a copy."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.select import Selected, selected_axis
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.context import budget_for
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.io.paths import DataPath
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.workflow.inputs.files import File
from bigsvd.workflow.records import Part, Tail


class Rows:
    """The rows of one file. It is opened only when they are needed."""

    def __init__(self, file: File) -> None:
        self.file = file

    @cached_property
    def matrix(self) -> Matrix:
        return as_matrix(self.file.url, self.file.stage.read_options)

    def count(self, known: list[Part]) -> int:
        """How many there are; from one of ``known`` if the file is still as that saw it."""
        same = (x.file_rows for x in known if x.signature == self.file.listing.signature)
        return max(same, default=0) or len(self.matrix)

    def digest(self, start: int, stop: int) -> str:
        """A hash of these rows, whatever their order and however they are stored."""
        source = sliced(self.matrix, start, stop).data.source
        budget = budget_for()
        source = by_rows(source, budget)
        if not source.shape[0]:
            return "empty"
        title = f"recognising the rows of {self.file.label}"
        cost = Cost(shared=8 * source.shape[1], copies=4)
        schedule = plan_sweep(
            source, cost, budget.local() if source.layout.resident else budget, title
        )
        kernel = partial(_hash, _mixed(np.arange(1, source.shape[1] + 1, dtype=np.uint64)) | 1)
        return f"{sweep(source, schedule, kernel, title=title) % 2**64:016x}"

    def still_hold(self, parts: list[Part], tail: Tail | None = None) -> bool:
        """Whether the file still has these rows as they were."""
        listing = self.file.listing
        stale = [x for x in parts if x.signature != listing.signature]
        if not stale:
            return True
        if any(not x.digest or x.stop > len(self.matrix) for x in stale):
            return False
        return self._only_grew(tail) or all(self.digest(x.start, x.stop) == x.digest for x in stale)

    def tail(self) -> Tail:
        cuts, stop = self.matrix.data.source.layout.row_edges, len(self.matrix)
        start = 0 if cuts is None else int(cuts[cuts < stop].max(initial=0))
        last = self.file.listing.last_chunks()
        settled, digest = self.file.listing.before(last).signature, self.digest(start, stop)
        return Tail(last_chunks=last, settled=settled, start=start, stop=stop, digest=digest)

    def is_fill(self, row: int) -> bool:
        """Whether a row of a zarr store is what the store gives where nothing is written yet."""
        if not self.file.listing.is_store or self.matrix.data.source.layout.sparse:
            return False
        import zarr

        from bigsvd.io.zarrs.group import find_node

        node = find_node(DataPath.at(self.file.url, self.file.stage.storage_options))
        if node is None or "bigsvd" in node.attrs:  # it marks its own stores as finished
            return False
        arrays = [node] if isinstance(node, zarr.Array) else [x for _, x in node.arrays()]
        fills = [x.fill_value or 0 for x in arrays if x.ndim > 1 and x.dtype.kind in "biuf"]
        source = self.matrix.data.source
        cells = dense(source.read(slice(row, row + 1), source.all_columns))
        return bool((np.isnan(cells) | np.isin(cells, fills)).all())

    def _only_grew(self, tail: Tail | None) -> bool:
        return (
            tail is not None
            and tail.stop <= len(self.matrix)
            and self.file.listing.before(tail.last_chunks).signature == tail.settled
            and self.digest(tail.start, tail.stop) == tail.digest
        )


def sliced(matrix: Matrix, start: int, stop: int) -> Matrix:
    data, span = matrix.data, range(start, stop)
    if len(span) == len(matrix):
        return matrix
    part = replace(
        data, source=Selected(data.source, span, None), rows=selected_axis(data.rows, span)
    )
    return Matrix(part, matrix.attrs)


def _hash(keys: Array, block: Block, first_row: int) -> int:
    """The sum of a hash of each row: its cells' bits, each times an odd key for its column."""
    values = block if isinstance(block, np.ndarray) else block.data
    bits = values.astype(np.float64).view(np.uint64)
    bits ^= bits >> 32  # a product forgets its factors' high bits
    cells = (
        bits
        if isinstance(block, np.ndarray)
        else type(block)((bits, block.indices, block.indptr), block.shape)
    )
    return int(_mixed(cells @ keys + 1).sum())


def _mixed(x: Array) -> Array:
    """The finalizer of SplitMix64."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return np.asarray(x ^ (x >> 31))
