"""Takes stretches of neighbouring rows from a matrix, and hides cells in them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import stream
from bigsvd.imputation.ordered.hiding import hidden_like_gaps
from bigsvd.imputation.ordered.interpolation import interpolated
from bigsvd.imputation.ordered.order import Order, Window

SAMPLE_CELLS, MOST_ROWS = 600_000, 50_000
ROWS_PER_COLUMN = 25
BYTES_PER_CELL = 280
"""The memory for each cell of a sample, while two trials run on it at once."""
MOST_STRETCHES = 7
"""A prime, so that the stretches seldom all fall in the same season."""
FEWEST_CELLS, EXTRA_STRETCHES = 30, 3
"""Up to this many stretches are added for the columns that have fewer cells in the others."""
FOLD_CELLS, MOST_FOLDS = 450_000, 5
"""A small sample has cells hidden several times over, until it has this many cells in all."""
LUCK, MOMENTS, MOST_WORK = 0.12, 100, 75_000_000
"""It has further folds while the mean square error is uncertain by this share, as judged from this
many spans of time, and while its cells times the cost of each, 40 more than n, stay under this."""


@dataclass(frozen=True, eq=False)
class Series:
    """A standardised matrix in order, with the number of observed cells in each row."""

    source: Source
    order: Order
    row_counts: Array

    @property
    def has_rows_to_fill(self) -> bool:
        """Whether the user has rows with no observed cell, and wants them filled."""
        rows = np.flatnonzero((self.row_counts == 0) & self.order.is_present(slice(None)))
        return bool(self.order.may_fill(rows).any())

    def sample_rows(self, budget: Budget) -> int:
        """Return the number of rows that trials need, and that the budget allows."""
        m, n = self.source.shape
        rows = min(max(SAMPLE_CELLS // n, ROWS_PER_COLUMN * n), MOST_ROWS)
        rows = m if rows > 0.8 * m else rows
        # Shrink by halves, so that similar budgets give the same sample, and so the same answer.
        while rows > 1 and rows * n * BYTES_PER_CELL > 0.6 * budget.memory:
            rows //= 2
        return rows

    def stretches(self, count: int, height: int) -> Array:
        """Return the first rows of up to ``count`` stretches, spread over cells and gaps."""
        n, firsts = self.source.shape[1], self._grid(height)
        if count >= len(firsts):
            return firsts
        seen = np.array([self.row_counts[x : x + height].sum(dtype=float) for x in firsts])
        gaps = np.minimum(n * height - seen, seen)
        weights = np.cumsum(seen / max(seen.sum(), 1) + gaps / max(gaps.sum(), 1))
        marks = (np.arange(count) + 0.5) / count * weights[-1]
        return np.unique(firsts[np.searchsorted(weights, marks)])

    def sample(self, rows: int, shortest: int, budget: Budget) -> Sample:
        """Read about ``rows`` rows, in stretches of at least ``shortest``."""
        count = self._count(rows, shortest)
        return self._read(self.stretches(count, rows // count), rows // count, budget)

    def sample_of_every_column(self, rows: int, shortest: int, budget: Budget) -> Sample:
        """Read a ``sample``. If it misses some columns, spend a pass to find where they ran."""
        sample, count = self.sample(rows, shortest, budget), self._count(rows, shortest)
        seen = np.count_nonzero(~np.isnan(sample.window.values), axis=0)
        lacking = np.flatnonzero(seen < FEWEST_CELLS)
        if rows == self.source.shape[0] or not len(lacking):
            return sample
        height = max(rows // (count + EXTRA_STRETCHES), 1)
        firsts, grid = self.stretches(count, height), self._grid(height)
        counts = _counts_by_stretch(Selected(self.source, None, lacking), grid, height, budget)
        for _ in range(EXTRA_STRETCHES):  # A column counts for less once it has cells.
            held = counts[np.isin(grid, firsts)].sum(axis=0)
            firsts = np.union1d(firsts, grid[np.log1p(held + counts).sum(axis=1).argmax()])
        return self._read(firsts, height, budget)

    def _count(self, rows: int, shortest: int) -> int:
        return 1 if rows == self.source.shape[0] else min(max(rows // shortest, 1), MOST_STRETCHES)

    def _grid(self, height: int) -> Array:
        """Return the first rows of as many stretches as fit, evenly spaced."""
        m = self.source.shape[0]
        return np.arange(m // height) * m // (m // height)

    def _read(self, firsts: Array, height: int, budget: Budget) -> Sample:
        positions = (firsts[:, None] + np.arange(height)).ravel()
        whole = len(positions) == self.source.shape[0]
        source = self.source if whole else Selected(self.source, positions, None)
        values = np.empty(source.shape, np.float32)
        schedule = plan_sweep(source, Cost(shared=values.nbytes, copies=1), budget, "sampling")
        stream(source, schedule, lambda x, _: x, values.__setitem__, title="sampling")
        gaps = np.isnan(values)
        gaps &= self.order.may_fill(positions)[:, None] | ~gaps.all(axis=1, keepdims=True)
        present = np.ones(len(values), bool) & self.order.is_present(positions)
        return Sample(self.order.window(values, positions), gaps & present[:, None], present)


def _counts_by_stretch(source: Source, firsts: Array, height: int, budget: Budget) -> Array:
    """Count each column's observed cells in each stretch, in one pass."""
    counts = np.zeros((len(firsts), source.shape[1]), np.int32)

    def add(rows: slice, seen: Array) -> None:
        positions = np.arange(rows.start, rows.stop)
        stretch = np.searchsorted(firsts, positions, side="right") - 1
        cells = seen & (positions < firsts[stretch] + height)[:, None]
        tops = np.flatnonzero(np.diff(stretch, prepend=-1))
        counts[stretch[tops]] += np.add.reduceat(cells, tops, dtype=np.int32)

    schedule = plan_sweep(source, Cost(shared=counts.nbytes, copies=2, row=40), budget, "sampling")
    stream(source, schedule, lambda x, _: ~np.isnan(x), add, title="sampling")
    return counts


@dataclass(frozen=True, eq=False)
class Sample:
    """Some stretches of rows, end to end in one window that breaks between them."""

    window: Window
    gaps: Array
    """A mask of the gaps that the user wants filled."""
    present: Array
    """Flags of the rows that are the user's own."""

    def hidden_masks(self, period: int, seed: int, groups: Array | None) -> list[Array]:
        """Return a mask of cells to hide for each fold. A category's columns go together."""
        random, masks = np.random.default_rng(seed), []
        values = np.where(self.present[:, None], self.window.values, np.nan)
        own, firsts = replace(self.window, values=values), np.arange(values.shape[1])
        if groups is not None:
            firsts = np.where(groups < 0, firsts, (groups[:, None] == groups).argmax(axis=1))
        cells, n, squares, counts = values.size, values.shape[1], np.zeros(0), np.zeros(0)
        for folds in range(1, MOST_FOLDS + 1):
            hidden = hidden_like_gaps(own, random, max(period, 1), self.gaps)
            masks.append(hidden := hidden[:, firsts] & ~np.isnan(values))
            # Interpolation shows how much the error depends on where the outages happened to land.
            misses = (interpolated(own.without(hidden)) - values)[hidden]
            moments = np.nonzero(hidden)[0] * MOMENTS // len(values)
            squares = np.append(squares, np.bincount(moments, misses**2))
            counts = np.append(counts, np.bincount(moments))
            spread = np.linalg.norm(squares - counts * squares.sum() / max(counts.sum(), 1))
            unsure = spread > LUCK * squares.sum() and (folds + 1) * cells * (n + 40) <= MOST_WORK
            if (folds + 1) * cells > FOLD_CELLS and not unsure:
                break
        return masks
