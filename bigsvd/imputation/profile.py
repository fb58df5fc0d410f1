"""Measures a matrix's observed cells, and converts them to the units that the models work in.

*Ratings* are any sparse matrix whose absent cells are gaps.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import (
    dense,
    entries,
    from_entries,
    is_sparse,
    observed_counts,
    stored_values,
)
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import View
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.imputation.screen import Screen
from bigsvd.statistics.columns import TileMoments, observed_moments
from bigsvd.statistics.gaps import refuse_infinities
from bigsvd.statistics.moments import Moments
from bigsvd.statistics.standardize import Standardizer

_STORED = ("live", "origin", "unit", "low", "high", "spread", "informed_rows")
"""The names under which the arrays of ``Units`` are saved, in the order of the fields."""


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


class Units(NamedTuple):
    """Which columns a model sees, and how they are standardised. Arrays have shape (n kept,)."""

    kept: Array
    """The positions in the input of the columns that have enough observed cells."""
    mean: Array
    scale: Array
    """A model sees ``(x - mean) / scale``."""
    low: Array
    high: Array
    """The bounds on each column's fills, in the data's units."""
    deviation: Array
    """Each column's standard deviation. Unlike ``scale``, it is 0 for a constant column."""
    counts: Array | None = None
    """How many rows inform each column's parameters, which sets their uncertainty in draws."""
    screen: Screen | None = None
    """A model saved by 0.2.0 has neither of these. Nor do ``svd`` and ratings have a screen."""

    def take(self, columns: Array) -> Units:
        """Return the units of some of the kept columns."""
        counts = None if self.counts is None else self.counts[columns]
        kept, mean, scale, low, high, deviation = (x[columns] for x in self[:6])
        screen = self.screen and self.screen.take(columns)
        return Units(kept, mean, scale, low, high, deviation, counts, screen)

    def arrays(self) -> dict[str, Array]:
        """Return the fields under the names that they are saved by."""
        arrays = dict(zip(_STORED, self[:7], strict=True))
        arrays |= self.screen._asdict() if self.screen else {}
        return {name: x for name, x in arrays.items() if x is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Units:
        units = cls(*(arrays[name] for name in _STORED if name in arrays))  # type: ignore[arg-type]
        if "floored" not in arrays:
            return units
        return units._replace(screen=Screen(*(arrays[name] for name in Screen._fields)))

    @property
    def standardizer(self) -> Standardizer:
        return Standardizer(self.mean, self.scale)

    @property
    def limits(self) -> tuple[Array, Array]:
        """``low`` and ``high``, standardised."""
        return self.standardizer.apply(self.low), self.standardizer.apply(self.high)

    def standardize(self, block: Block, columns: slice) -> Block:
        """Return a standardised copy of a block, which holds the given range of kept columns.

        Wild cells become gaps.
        """
        standardizer = self.standardizer.take(columns)
        if not is_sparse(block):
            with np.errstate(over="ignore"):  # Only a wild cell can overflow.
                result = standardizer.apply(block, out=buffers.empty_like(block, block.dtype))
            if self.screen:
                self.screen.take(columns).hide_wild(block, result)
            return result
        down, across, values = entries(without_stored_gaps(block))
        return from_entries(block, down, across, standardizer.take(across).apply(values))

    def to_values(
        self, fills: Array, columns: Array, given: tuple[Array, Array] | None = None
    ) -> Array:
        """Convert a model's fills, each in its own kept column, to bounded values of the data.

        ``given`` holds the standardised whole rows, and each fill's row among them. With it, an
        inferred floor gives way in the rows that speak against it.
        """
        values, low = self.standardizer.take(columns).invert(fills), self.low[columns]
        if given and self.screen and len(under := np.flatnonzero(values < low)):
            rows, each = np.unique(given[1][under], return_inverse=True)
            shown = self.standardizer.invert(given[0][rows])
            low[under[self.screen.lifted(shown, each, columns[under], self.scale)]] = -np.inf
        return np.asarray(values.clip(low, self.high[columns]))

    def to_std(self, variance: Array, columns: Array, calibration: float) -> Array:
        """Convert a model's variances to standard errors of the data, times ``calibration``."""
        scale = self.scale[columns] * calibration
        return np.where(self.deviation[columns] > 0, np.sqrt(variance) * scale, 0)


class Standardized(View):
    """The input as a model sees it: only the kept columns, standardised.

    Rows that are False in ``kept_rows`` become all gaps. Ratings stay sparse only if the model
    ``takes_sparse`` blocks; any other sparse input is made dense.
    """

    def __init__(
        self, source: Source, units: Units, takes_sparse: bool, kept_rows: Array | None = None
    ) -> None:
        base = with_columns(source, units.kept)
        sparse = takes_sparse and source.layout.absent_missing
        nnz = base.layout.nnz if sparse else None
        super().__init__(base, nnz=nnz, absent_missing=sparse, resident=False)
        self.units, self.kept_rows = units, kept_rows
        self.copies = 5 if sparse else 2 if source.layout.sparse else 1

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns)
        if not self.layout.sparse:
            block = dense(block, self.base.layout.absent_missing)
        block = self.units.standardize(block, columns)
        if self.kept_rows is None:
            return block
        if self.layout.sparse:
            cells = entries(block)
            return from_entries(block, *(x[self.kept_rows[rows][cells[0]]] for x in cells))
        block[~self.kept_rows[rows]] = np.nan
        return block


def without_stored_gaps(block: Block) -> Block:
    """Drop the NaN that a sparse block stores, which are gaps just as its absent cells are."""
    if not np.isnan(stored_values(block)).any():
        return block
    cells = entries(block)
    return from_entries(block, *(x[~np.isnan(cells[2])] for x in cells))


def with_columns(source: Source, kept: Array) -> Source:
    return source if len(kept) == source.shape[1] else Selected(source, None, kept)
