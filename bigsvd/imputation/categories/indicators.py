"""The matrix that a model sees for a table: its numbers, and then its categories as 0 and 1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.source import Array, Block, Layout, Source, length
from bigsvd.imputation.categories.category import Category, indicator_columns

GAP, UNKNOWN = -1, -2
"""The codes of a gap, and of a level that the model has not seen. Others count from 0."""


class Indicators(Source):
    """The n columns of ``numbers``, and then the indicators of the categories that are labels.

    ``codes`` has a column for each of those. ``fills`` has one for every category, booleans first,
    with a code for each gap that has been given a level. In a row of fewer than ``fewest`` cells
    the indicators are gaps, so that a model leaves the row out however many they are.
    """

    def __init__(
        self,
        numbers: Source,
        categories: Sequence[Category],
        codes: Stored,
        fewest: int = 1,
        fills: Stored | None = None,
    ) -> None:
        self.numbers, self.categories, self.codes = numbers, categories, codes
        self.fewest, self.fills = fewest, fills
        (m, n), layout = numbers.shape, numbers.layout
        self.booleans = np.array([x.column for x in categories if x.column is not None], int)
        self.columns = indicator_columns(categories, n)
        width = n + sum(map(len, self.columns[len(self.booleans) :]))
        edges = layout.row_edges, np.array([0, width])
        self.layout = Layout((m, width), layout.dtype, *edges, divisible=layout.divisible)

    def with_fills(self, fills: Stored | None) -> Indicators:
        return Indicators(self.numbers, self.categories, self.codes, self.fewest, fills)

    def read(self, rows: slice, columns: slice) -> Block:
        n, first_label = self.numbers.shape[1], len(self.booleans)
        block = np.zeros((length(rows), self.shape[1]), self.layout.dtype)
        if n:
            block[:, :n] = dense(
                self.numbers.read(rows, slice(0, n)), self.numbers.layout.absent_missing
            )
        codes = whole_rows(self.codes, rows)
        if self.fewest > 1:
            cells = np.isfinite(block[:, :n]).sum(axis=1) + (codes >= 0).sum(axis=1)
            codes = np.where(cells[:, None] < self.fewest, GAP, codes)
        if self.fills is not None:
            fills = whole_rows(self.fills, rows)
            put_booleans(block, self.booleans, fills[:, :first_label])
            codes = np.where(fills[:, first_label:] >= 0, fills[:, first_label:], codes)
        for own, indicators in zip(codes.T, self.columns[first_label:], strict=True):
            if width := len(indicators):  # Row k of the table is level k; the last two are gaps.
                table = np.eye(width + 3, width, -1, block.dtype)
                table[-2:] = np.nan
                block[:, indicators[0] : indicators[0] + width] = table.take(own, axis=0)
        return block if columns == self.all_columns else block[:, columns]

    def footprint(self, rows: slice, columns: slice) -> int:
        numbers = self.numbers.footprint(rows, self.numbers.all_columns)
        whole = self.nbytes(rows, self.all_columns)
        widest = max(map(len, self.columns), default=0) * self.layout.dtype.itemsize
        return whole + max(numbers, length(rows) * (widest + 8 + 4 * len(self.categories)))

    def known(self, rows: slice) -> Array:
        """Return the code of every category's cells, ``fills`` apart, shape (rows, categories)."""
        codes = whole_rows(self.codes, rows)
        if not len(self.booleans):
            return codes
        first, last = self.booleans.min(), self.booleans.max()
        cells = self.numbers.read(rows, slice(first, last + 1))[:, self.booleans - first]
        return np.hstack([np.where(np.isnan(cells), GAP, cells != 0).astype(np.int8), codes])


def whole_rows(stored: Stored, rows: slice) -> Array:
    return stored.read((rows, slice(0, stored.shape[1])))


def put_booleans(block: Array, columns: Array, fills: Array) -> None:
    """Write the codes of ``fills``, shape (rows, columns), into those ``columns`` of a block."""
    down, across = np.nonzero(fills >= 0)
    block[down, columns[across]] = fills[down, across]
