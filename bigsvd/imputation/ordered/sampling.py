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
from bigsvd.imputation.ordered.order import Order, Window

SAMPLE_CELLS, MOST_ROWS = 600_000, 50_000
ROWS_PER_COLUMN = 25
BYTES_PER_CELL = 280
"""The memory for each cell of a sample, while two trials run on it at once."""
MOST_STRETCHES = 7
"""A prime, so that the stretches seldom all fall in the same season."""
FOLD_CELLS, MOST_FOLDS = 450_000, 5
"""A small sample has cells hidden several times over, until it has this many cells in all."""


@dataclass(frozen=True, eq=False)
class Series:
    """A standardised matrix in order, with the number of observed cells in each row."""

    source: Source
    order: Order
    row_counts: Array

    @property
    def has_rows_to_fill(self) -> bool:
        """Whether the user has rows with no observed cell, and wants them filled."""
        empty, absent = self.row_counts == 0, self.order.absent
        rows = np.flatnonzero(empty if absent is None else empty & ~absent)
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
        m, n = self.source.shape
        firsts = np.arange(m // height) * m // (m // height)
        if count >= len(firsts):
            return firsts
        seen = np.array([self.row_counts[x : x + height].sum(dtype=float) for x in firsts])
        gaps = np.minimum(n * height - seen, seen)
        weights = np.cumsum(seen / max(seen.sum(), 1) + gaps / max(gaps.sum(), 1))
        marks = (np.arange(count) + 0.5) / count * weights[-1]
        return np.unique(firsts[np.searchsorted(weights, marks)])

    def sample(self, rows: int, shortest: int, budget: Budget) -> Sample:
        """Read about ``rows`` rows, in stretches of at least ``shortest``."""
        whole = rows == self.source.shape[0]
        count = 1 if whole else int(np.clip(rows // shortest, 1, MOST_STRETCHES))
        firsts = self.stretches(count, rows // count)
        positions = (firsts[:, None] + np.arange(rows // count)).ravel()
        source = self.source if whole else Selected(self.source, positions, None)
        values = np.empty(source.shape, np.float32)
        schedule = plan_sweep(source, Cost(shared=values.nbytes, copies=1), budget, "sampling")
        stream(source, schedule, lambda x, _: x, values.__setitem__, title="sampling")
        gaps = np.isnan(values)
        gaps &= self.order.may_fill(positions)[:, None] | ~gaps.all(axis=1, keepdims=True)
        present = (
            np.ones(len(values), bool)
            if self.order.absent is None
            else ~self.order.absent[positions]
        )
        return Sample(self.order.window(values, positions), gaps & present[:, None], present)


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
        own = replace(
            self.window, values=np.where(self.present[:, None], self.window.values, np.nan)
        )
        for _ in range(np.clip(FOLD_CELLS // self.gaps.size, 1, MOST_FOLDS)):
            hidden = hidden_like_gaps(own, random, max(period, 1), self.gaps)
            if groups is not None:
                leaders = np.where(
                    groups < 0, np.arange(len(groups)), (groups[:, None] == groups).argmax(1)
                )
                hidden = hidden[:, leaders] & ~np.isnan(own.values)
            masks.append(hidden)
        return masks
