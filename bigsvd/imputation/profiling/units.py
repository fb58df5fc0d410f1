"""Converts cells to the standardised units that the models work in, and fills back again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import (
    dense,
    entries,
    from_entries,
    is_sparse,
    stored_values,
)
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import View
from bigsvd.imputation.profiling.screen import Screen
from bigsvd.statistics.standardize import Standardizer

_STORED = ("live", "origin", "unit", "low", "high", "spread", "informed_rows")
"""The names under which the arrays of ``Units`` are saved, in the order of the fields."""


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
    in_order: bool = False
    """Whether the rows are new steps of a series, and so vouch for each other's cells."""

    def take(self, columns: Array) -> Units:
        """Return the units of some of the kept columns."""
        counts = None if self.counts is None else self.counts[columns]
        kept, mean, scale, low, high, deviation = (x[columns] for x in self[:6])
        screen = self.screen and self.screen.take(columns)
        return Units(kept, mean, scale, low, high, deviation, counts, screen, self.in_order)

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
                self.screen.take(columns).hide_wild(block, result, self.in_order)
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
