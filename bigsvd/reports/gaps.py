"""One sweep that finds where a matrix's gaps are, on a coarse grid."""

from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.arithmetic import entries, is_sparse
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block, grouped_edges
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost

BINS = 250


@dataclass(frozen=True, eq=False)
class GapMap:
    """Where the gaps of ``data`` are."""

    data: Labelled
    shares: Array
    """The share of gaps in each patch of a grid of at most ``BINS`` by ``BINS``."""
    by_column: Array
    """The number of gaps in each column."""

    @property
    def total(self) -> int:
        return int(self.by_column.sum())

    @property
    def share(self) -> float:
        return self.total / (self.data.rows.size * self.data.columns.size)

    @property
    def mostly_gaps(self) -> bool:
        """Whether, as in ratings, the observed cells are the ones worth pointing out."""
        return self.share > 0.9


def survey_gaps(data: Labelled, budget: Budget) -> GapMap:
    """Count the gaps of each patch and each column, in one pass along either axis."""
    (m, n), absent_missing = data.source.shape, data.source.layout.absent_missing
    if not (m and n):
        raise InputError(f"{data.name} has no cells")
    down, across = (grouped_edges(None, size, -(-size // BINS)) for size in (m, n))
    areas = np.outer(np.diff(down), np.diff(across))
    patches, by_column = np.zeros(areas.shape), np.zeros(n, np.int64)

    def count(block: Block, rows: slice, columns: slice) -> tuple[Array, Array]:
        """Count the gaps by patch and by column; with ``absent_missing``, the observed cells."""
        if not is_sparse(block):
            marked, found = np.isnan(block), np.zeros(areas.shape)
            (i, tops), (j, lefts) = _bins(down, rows), _bins(across, columns)
            bands = np.array([band.sum(axis=0) for band in np.split(marked, tops[1:])])
            found[i, j] = np.add.reduceat(bands, lefts, axis=1)
            return found, bands.sum(axis=0)
        row, column, values = entries(block)
        marked = ~np.isnan(values) if absent_missing else np.isnan(values)
        cells = row[marked] + rows.start, column[marked] + columns.start
        counts = np.bincount(column[marked], minlength=block.shape[1])
        return np.histogram2d(*cells, (down, across))[0], counts

    def add(rows: slice, columns: slice, part: tuple[Array, Array]) -> None:
        patches[:] += part[0]
        by_column[columns] += part[1]

    cost = Cost(shared=by_column.nbytes, copies=8 if data.source.layout.sparse else 1.5)
    budget = budget.local() if data.source.layout.resident else budget
    stream_tiles(data.source, cost, budget, count, add, title="finding gaps")
    if absent_missing:
        return GapMap(data, 1 - patches / areas, m - by_column)
    return GapMap(data, patches / areas, by_column)


def _bins(edges: Array, span: slice) -> tuple[slice, Array]:
    """Return the bins that ``span`` meets, and where each starts within it."""
    first, last = np.searchsorted(edges, [span.start, span.stop - 1], side="right") - 1
    return slice(first, last + 1), (edges[first : last + 1] - span.start).clip(0)
