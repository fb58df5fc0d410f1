"""Where the gaps are, and the units in which the models see each column."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, entries, first_cell, from_entries
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View
from bigsvd.errors import CellError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost

_UNSEEN = np.full(2, np.nan)


@dataclass(frozen=True, eq=False)
class Profile:
    """Of the observed cells: each column's count, mean and squares about it; each row's count."""

    counts: Array
    mean: Array
    squares: Array
    row_counts: Array
    extremes: Array
    """The least value and the greatest; for ratings only."""

    @property
    def deviation(self) -> Array:
        return np.asarray(np.sqrt(self.squares / (self.counts - 1).clip(1)))


@dataclass(frozen=True, eq=False)
class Units:
    """The models see ``(x - mean) / unit``, of the columns that are ``live``."""

    live: Array
    """Positions."""
    mean: Array
    unit: Array
    """For the live columns, in the data's type."""


def profile(source: Source, budget: Budget) -> Profile:
    """One pass along either axis. It refuses infinities."""
    m, n = source.shape
    whole = Profile(
        np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(m, np.min_scalar_type(n)), _UNSEEN.copy()
    )

    def add(rows: slice, columns: slice, part: Profile) -> None:
        total = whole.counts[columns] + part.counts
        step, share = part.mean - whole.mean[columns], part.counts / total.clip(1)
        whole.squares[columns] += part.squares + step**2 * whole.counts[columns] * share
        whole.mean[columns] += step * share
        whole.counts[columns] = total
        whole.row_counts[rows] += part.row_counts.astype(whole.row_counts.dtype)
        whole.extremes[:] = _range(np.append(whole.extremes, part.extremes))

    layout = source.layout
    made_dense = 12 * n * (layout.sparse and not layout.absent_missing)
    cost = Cost(
        shared=64 * n + whole.row_counts.nbytes, copies=2 + 4 * layout.sparse, row=made_dense
    )
    kernel = partial(_profile_of, ratings=layout.absent_missing)
    stream_tiles(source, cost, budget, kernel, add, title="finding gaps")
    return whole


def _profile_of(block: Block, rows: slice, columns: slice, *, ratings: bool) -> Profile:
    refuse_infinities(block, rows, columns)
    n = length(columns)
    if ratings:
        row, column, values = entries(only_observed(block))
        counts = np.bincount(column, minlength=n)
        mean = np.bincount(column, values, n) / counts.clip(1)
        squares = np.bincount(column, (values - mean[column]) ** 2, n)
        return Profile(
            counts, mean, squares, np.bincount(row, minlength=length(rows)), _range(values)
        )
    block = dense(block)
    gaps = np.isnan(block)
    counts = len(block) - gaps.sum(axis=0)
    # About a value of the column itself, so that a constant column has exactly no spread.
    shift = np.nan_to_num(block[gaps.argmin(axis=0), np.arange(n)])
    centred = np.subtract(block, shift, out=buffers.empty_like(block, block.dtype))
    np.copyto(centred, 0, where=gaps)
    rest = centred.sum(axis=0, dtype=np.float64) / counts.clip(1)
    centred -= rest.astype(block.dtype)
    np.copyto(centred, 0, where=gaps)
    squares = np.einsum("ij,ij->j", centred, centred, dtype=np.float64)
    return Profile(counts, shift + rest, squares, n - gaps.sum(axis=1), _UNSEEN)


def _range(values: Array) -> Array:
    return np.array([f.reduce(values, initial=np.nan) for f in (np.fmin, np.fmax)], float)


def refuse_infinities(block: Block, rows: slice, columns: slice, name: str = "the input") -> None:
    if cell := first_cell(block, np.isinf):
        raise CellError(rows.start + cell[0], columns.start + cell[1], True, name)


def only_observed(block: Block) -> Block:
    """A sparse block without the NaN that it stores, which are gaps like its absent cells."""
    if first_cell(block, np.isnan) is None:
        return block
    rows, columns, values = entries(block)
    seen = ~np.isnan(values)
    return from_entries(block, rows[seen], columns[seen], values[seen])


def standardized(block: Block, units: Units, columns: slice) -> Block:
    """A block of the live ``columns``, in the models' units."""
    mean, unit = units.mean[columns], units.unit[columns]
    if isinstance(block, np.ndarray):
        values = np.subtract(block, mean, out=buffers.empty_like(block, block.dtype))
        values /= unit
        return np.asarray(values)
    block = only_observed(block)
    rows, column, values = entries(block)
    return from_entries(block, rows, column, (values - mean[column]) / unit[column])


class Standardized(View):
    """``base``, which has only the live columns, as the models see it. Other rows are all gaps."""

    def __init__(self, base: Source, units: Units, live_rows: Array | None, sparse: bool) -> None:
        super().__init__(base)
        self.units, self.live_rows = units, live_rows
        nnz = base.layout.nnz if sparse else None
        self.layout = replace(base.layout, nnz=nnz, absent_missing=sparse, resident=False)

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns)
        if not self.layout.sparse:
            block = dense(block, self.base.layout.absent_missing)
        block = standardized(block, self.units, columns)
        return block if self.live_rows is None else without_rows(block, ~self.live_rows[rows])

    def footprint(self, rows: slice, columns: slice) -> int:
        more = 3 * self.layout.sparse + self.base.layout.sparse
        return super().footprint(rows, columns) + more * self.nbytes(rows, columns)


def with_columns(source: Source, live: Array) -> Source:
    return source if len(live) == source.shape[1] else Selected(source, None, live)


def without_rows(block: Block, dropped: Array) -> Block:
    """``block``, which this may change, with the ``dropped`` rows all gaps."""
    if isinstance(block, np.ndarray):
        block[dropped] = np.nan
        return block
    rows, columns, values = entries(block)
    kept = ~dropped[rows]
    return from_entries(block, rows[kept], columns[kept], values[kept])
