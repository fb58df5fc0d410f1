"""Finds how far each gap is from its column's observed cells, and fills it linearly in time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.profiling.units import Units


class Gaps(NamedTuple):
    """The gaps of a window, column by column. Each array has one entry for each gap."""

    shape: tuple[int, ...]
    rows: Array
    columns: Array
    behind: Array
    ahead: Array
    """The distances in rows to the last observed cell and to the next, or infinity if none."""

    @classmethod
    def of(cls, window: Window) -> Gaps:
        m = len(window.values)
        columns, rows = np.divmod(np.flatnonzero(np.isnan(window.values).T), m)
        breaks = np.zeros(m + 1, bool)
        breaks[window.starts] = breaks[m] = True
        begins = breaks[rows] | (np.diff(rows + m * columns, prepend=-1) != 1)
        firsts = np.flatnonzero(begins)
        lengths = np.diff(firsts, append=len(rows))
        before = np.where(breaks[rows[firsts]], -np.inf, rows[firsts] - 1)
        after = np.where(breaks[rows[firsts] + lengths], np.inf, rows[firsts] + lengths)
        behind, ahead = rows - np.repeat(before, lengths), np.repeat(after, lengths) - rows
        return cls(window.values.shape, rows, columns, behind, ahead)

    @property
    def cells(self) -> tuple[Array, Array]:
        return self.rows, self.columns

    def interpolated(self, values: Array) -> Array:
        """Return the gaps' linear fills: level beyond a series' last cell, and 0 with no cell."""
        n, has_behind, has_ahead = self.shape[1], self.behind < np.inf, self.ahead < np.inf
        behind = np.where(has_behind, self.behind, -self.ahead)
        ahead = np.where(has_ahead, self.ahead, -self.behind)
        has_cell = has_behind | has_ahead
        behind, ahead = (np.where(has_cell, x, 0).astype(int) for x in (behind, ahead))
        here = self.rows * n + self.columns
        left, right = values.take(here - behind * n), values.take(here + ahead * n)
        fills = left + behind * (right - left) / np.maximum(behind + ahead, 1)
        return np.asarray(np.nan_to_num(fills))


def interpolated(window: Window) -> Array:
    """Return the window with its gaps filled linearly in time."""
    filled, gaps = window.values.copy(), Gaps.of(window)
    filled[gaps.cells] = gaps.interpolated(window.values)
    return filled


def shown_around(window: Window, units: Units, by_cell: bool = True) -> Array:
    """Return the cells that decide whether an inferred floor gives way in each row.

    In new rows they include the line between a gap's neighbours, since an empty row in a frost
    shows nothing itself. Fitted rows never lift a floor. Unless ``by_cell``, which takes too much
    memory for maps, an empty row only takes the cells of the last row that has any, or the first.
    """
    may_lift = window.new and units.screen is not None and units.screen.floored.any()
    if by_cell or not may_lift:
        return interpolated(window) if may_lift else window.values
    seen = np.flatnonzero([not np.isnan(row).all() for row in window.values])
    if len(seen) in (0, len(window.values)):
        return window.values
    before = np.searchsorted(seen, np.arange(len(window.values)), side="right") - 1
    return np.asarray(window.values[seen[before.clip(0)]])
