"""What the fitted rows showed of each column's range, and when a new row may overrule it.

A *wild* cell is far outside the rest of its column, such as a marker of -9999. No model sees it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bigsvd.blocks.source import Array

CONFIRMING = 3
"""A far cell of a new row is believed if another is at least a third as many deviations out."""
NEARBY = 5
"""In a series it is also believed if this many far cells, each unlike the last, lie this near."""
ROUNDING = 1e-4


class Screen(NamedTuple):
    """The limits of each column's cells, in the data's units. Each array has shape (n kept,)."""

    fence_low: Array
    fence_high: Array
    """Cells beyond these are wild."""
    seen_low: Array
    seen_high: Array
    """The least and the greatest cell that was not wild."""
    was_clean: Array
    """Whether no fitted cell was wild."""
    floored: Array
    """Whether the fills' lower bound is a 0 that was inferred, and not one that was given."""

    def take(self, columns: slice | Array) -> Screen:
        return Screen(*(values[columns] for values in self))

    def hide_wild(self, values: Array, standardized: Array, in_order: bool) -> None:
        """Write NaN to ``standardized`` where ``values``, of the same shape, are wild.

        A row that is far out in several columns is news, such as a frost, and keeps its cells.
        So is a far stretch of a column that keeps changing, if the rows are ``in_order``.
        That takes a column that was clean, so it never applies to the fitted rows.
        """
        wild = values < self.fence_low
        wild |= values > self.fence_high
        if not wild.any():
            return
        if len(rows := np.flatnonzero((wild & self.was_clean).any(axis=1))):
            sizes, cells = np.nan_to_num(np.abs(standardized[rows])), values[rows]
            furthest = np.take_along_axis(cells, sizes.argmax(axis=1)[:, None], axis=1)
            # One marker in several columns is a single piece of evidence.
            second = np.where(cells == furthest, 0, sizes).max(axis=1, keepdims=True)
            wild[rows] &= sizes > CONFIRMING * second
        for j in np.flatnonzero(wild.any(axis=0) & self.was_clean) if in_order else ():
            seen = np.flatnonzero(~np.isnan(values[:, j]))
            is_news = wild[seen, j] & (np.diff(values[seen, j], prepend=np.nan) != 0)
            nearby = np.convolve(is_news, np.ones(2 * NEARBY + 1))[NEARBY:-NEARBY]
            wild[seen, j] &= nearby < NEARBY
        standardized[wild] = np.nan

    def lifted(self, block: Array, rows: Array, columns: Array, scale: Array) -> Array:
        """Say whether the floor gives way at these cells of ``block``, in the data's units.

        It does in a row with a negative cell in a column that had none. If the column never came
        near zero, it also does in a row that is well outside the fitted range.
        """
        negative: Array = ((block < -ROUNDING * scale) & self.floored).sum(axis=1) > 0
        outside = (block < self.seen_low - scale) | (block > self.seen_high + scale)
        far_from_zero = (self.seen_low > scale)[columns]
        return np.asarray(
            self.floored[columns]
            & (negative[rows] | (np.asarray(outside.any(axis=1))[rows] & far_from_zero))
        )


def no_limits(n: int) -> Array:
    """Return a lower and an upper limit for each of n columns, shape (2, n), both infinite."""
    return np.repeat([[-np.inf], [np.inf]], n, axis=1)
