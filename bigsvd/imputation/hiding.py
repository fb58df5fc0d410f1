"""Hides observed cells, so that a model can be tried on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.arithmetic import entries, from_entries
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View
from bigsvd.imputation.profile import only_observed

SCATTERED = 0.1
SHAPED_ROWS = 0.3
"""The share of the rows that take another row's gaps."""
PLENTY = 50_000
"""More hidden cells than this make no score surer, and only slow the fits."""


@dataclass(frozen=True, eq=False)
class Cells:
    rows: Array
    columns: Array
    values: Array

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: Array) -> Cells:
        return Cells(self.rows[chosen], self.columns[chosen], self.values[chosen])

    def within(self, like: Block) -> Block:
        return from_entries(like, self.rows, self.columns, self.values)


@dataclass(frozen=True, eq=False)
class Fold:
    training: Block
    """The sample without any hidden cell."""
    scattered: Cells
    """For choosing among models."""
    context: Block
    """The sample with the scattered cells back."""
    shaped: Cells
    """For scoring the chosen one."""


class Withheld(View):
    """``base``, which must make its blocks anew, without some cells. They are in row order."""

    def __init__(self, base: Source, cells: Cells) -> None:
        super().__init__(base)
        self.rows, self.columns = cells.rows, cells.columns

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns)
        some = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        down, across = self.rows[some] - rows.start, self.columns[some] - columns.start
        inside = (across >= 0) & (across < length(columns))
        if inside.any():
            block[down[inside], across[inside]] = np.nan
        return block if isinstance(block, np.ndarray) else only_observed(block)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(rows, columns)


def hide(sample: Block, random: np.random.Generator, choosing: bool) -> Fold:
    cells = Cells(*entries(sample))
    share = min(SCATTERED, PLENTY / max(len(cells), 1))
    shaped = _shaped(sample, cells, random) if isinstance(sample, np.ndarray) else None
    if shaped is None or not shaped.any():
        shaped = random.random(len(cells)) < share / 2
    shaped = _sparing(cells, shaped, np.zeros(len(cells), bool))
    context = cells[~shaped].within(sample)
    if not choosing:
        return Fold(context, cells[np.zeros(0, int)], context, cells[shaped])
    scattered = _sparing(cells, ~shaped & (random.random(len(cells)) < share), shaped)
    training = cells[~shaped & ~scattered].within(sample)
    return Fold(training, cells[scattered], context, cells[shaped])


def _shaped(sample: Array, cells: Cells, random: np.random.Generator) -> Array:
    """Lay the gaps of some rows over others, since real gaps come in runs and blocks."""
    gaps = np.isnan(sample)
    left = sample.shape[1] - gaps.sum(axis=1)
    live, donors = np.flatnonzero(left > 1), np.flatnonzero(gaps.any(axis=1) & (left > 0))
    if not (len(live) and len(donors)):
        return np.zeros(len(cells), bool)
    enough = max(PLENTY / (sample.shape[1] - left[donors].mean()), 500)
    count = max(int(min(len(live) * SHAPED_ROWS, enough)), 1)
    # Fuller rows take them, so that the two sets of gaps together are little worse than one.
    rivals = np.resize(random.permutation(live), (3, count))
    takers = rivals[left[rivals].argmax(axis=0), np.arange(count)]
    givers = np.resize(random.permutation(donors), count)
    hidden = gaps[givers] & ~gaps[takers]
    # Where gaps are most of a row, it keeps as many cells as its donor has, or half its own.
    allowed = left[takers] - np.minimum(left[givers], (left[takers] + 1) // 2)
    over = hidden.sum(axis=1) > np.where(left[takers] < 2 * left[givers], allowed, left[takers] - 1)
    hidden[over] &= hidden[over].cumsum(axis=1) <= allowed[over, None]
    gaps[:] = False
    gaps[takers] = hidden
    return np.asarray(gaps[cells.rows, cells.columns])


def _sparing(cells: Cells, hidden: Array, gone: Array) -> Array:
    """``hidden``, less the cells of any row or column that it would leave with none."""
    for positions in (cells.rows, cells.columns):
        left = np.bincount(positions, ~(hidden | gone))
        hidden = hidden & (left[positions] > 0)
    return hidden
