"""Counts a matrix's observed cells, and takes their means, deviations and ranges.

*Ratings* are any sparse matrix whose absent cells are gaps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.arithmetic import (
    dense,
    observed_counts,
    stored_values,
)
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.imputation.profiling.units import with_columns, without_stored_gaps
from bigsvd.statistics.columns import TileMoments, observed_moments
from bigsvd.statistics.gaps import refuse_infinities
from bigsvd.statistics.moments import Moments


@dataclass(frozen=True, eq=False)
class Profile:
    """The statistics of the observed cells of an m x n matrix."""

    columns: Moments
    row_counts: Array
    """The number of observed cells in each row, shape (m,)."""
    extremes: tuple[float, float] | None
    """For ratings, the lowest value and the highest. It is None for other data."""
    ranges: Array
    """Each column's lowest and highest cell, shape (2, n). For ratings, they are ``extremes``."""
    screened: Profile | None = None
    """The profile without the wild cells, if there are any."""

    @property
    def without_wild(self) -> Profile:
        """The profile of the cells that a model sees."""
        return self.screened or self

    @property
    def wild_counts(self) -> Array:
        """The number of wild cells in each column, shape (n,)."""
        return np.asarray(self.counts - self.without_wild.counts, int)

    @property
    def counts(self) -> Array:
        """The number of observed cells in each column, shape (n,)."""
        return np.asarray(self.columns.cells)

    def of_columns(self, source: Source, kept: Array, budget: Budget) -> Profile:
        """Return the profile of the ``kept`` columns. It takes a pass only if others had cells."""
        if self.counts.sum() > self.counts[kept].sum() and len(kept):
            return find_profile(with_columns(source, kept), budget)
        whole, counts = self.columns, self.counts[kept]
        some = Moments.of(whole.rows, whole.mean[kept], whole.squares[kept], counts=counts)
        return replace(self, columns=some, ranges=self.ranges[:, kept])


def find_profile(source: Source, budget: Budget) -> Profile:
    """Profile ``source`` in one pass along either axis. An infinity is an error."""
    (m, n), ratings = source.shape, source.layout.absent_missing
    tiles, row_counts = TileMoments(), np.zeros(m, np.min_scalar_type(n))
    ranges = np.full((2, 1 if ratings else n), np.nan, source.layout.dtype)

    def kernel(block: Block, rows: slice, columns: slice) -> Profile:
        refuse_infinities(block, rows.start, columns.start)
        block = without_stored_gaps(block) if ratings else dense(block)
        values = stored_values(block).reshape(-1, 1) if ratings else block
        span = np.array([x.reduce(values, axis=0, initial=np.nan) for x in (np.fmin, np.fmax)])
        return Profile(observed_moments(block), observed_counts(block, axis=1), None, span)

    def add(rows: slice, columns: slice, tile: Profile) -> None:
        tiles.add(rows, columns, tile.columns)
        row_counts[rows] += tile.row_counts.astype(row_counts.dtype)
        low, high = ranges[:, slice(None) if ratings else columns]
        np.fmin(low, tile.ranges[0], out=low)
        np.fmax(high, tile.ranges[1], out=high)

    cost = Cost(shared=98 * n + row_counts.nbytes, copies=2)
    if source.layout.sparse:
        cost = replace(cost, copies=6, row=0 if ratings else 12 * n)
    stream_tiles(source, cost, budget, kernel, add, title="finding gaps")
    extremes = (ranges[0, 0], ranges[1, 0]) if ratings and row_counts.any() else None
    return Profile(tiles.total(), row_counts, extremes, np.broadcast_to(ranges, (2, n)))


def profile_bytes(source: Source) -> int:
    """Return the memory for the counts and statistics of every row and every column."""
    m, n = source.shape
    return m * (1 + np.min_scalar_type(n).itemsize) + n * 160
