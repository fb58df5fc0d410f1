"""Lazy views that move rows: into another order, onto equal steps of time, and back."""

from dataclasses import replace

import numpy as np
import scipy

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.select import Positions, Selected
from bigsvd.blocks.source import Array, Block, Layout, Source, length
from bigsvd.blocks.views import View
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import stream
from bigsvd.imputation.noise import uniform_at
from bigsvd.io.scratch import Spill
from bigsvd.statistics.gaps import refuse_infinities


def reordered(source: Source, rows: Positions, budget: Budget) -> Source:
    """Return the ``rows`` of a dense source, in that order.

    Rows that lie near their neighbours are read in place. Scattered ones would have every block
    read the whole source, so they are copied in one pass, to scratch space if they are many.
    """
    m, n = source.shape
    if isinstance(rows, range) and rows == range(m):
        return source
    if isinstance(rows, range) or np.abs(np.diff(rows)).sum(dtype=np.int64) <= 4 * m:
        return Selected(source, rows, None)
    source = by_rows(source, budget)
    room = min(len(rows) * n * source.layout.dtype.itemsize, budget.memory // 32)
    cost = Cost(shared=16 * len(rows) + 2 * room, copies=3)
    schedule = plan_sweep(source, cost, budget, "putting rows in order")
    # The copy has the rows of each block of the source together, in the order that is wanted.
    blocks = np.searchsorted(schedule.edges, rows, side="right")
    counts = iter(np.bincount(blocks, minlength=len(schedule.edges))[1:])
    blocks = blocks.astype(np.min_scalar_type(len(schedule.edges)))
    wanted = np.argsort(blocks, kind="stable").astype(rows.dtype)
    copy = Spill("the rows", source.layout.dtype, budget, (n,), room)

    def keep(span: slice, block: Block) -> None:
        copy.append(block[rows[wanted[copy.size : copy.size + next(counts)]] - span.start])

    stream(source, schedule, _copied, keep, title="putting rows in order")
    places = np.empty_like(rows)
    places[wanted] = np.arange(len(rows), dtype=rows.dtype)
    return _Merged(copy.finish(), places)


def _copied(block: Block, start: int) -> Array:
    return np.array(block)  # The block's own memory is lent again once its task ends.


class _Merged(Source):
    """Row i is row ``places[i]`` of ``stored``. A block's rows lie there in a few runs."""

    def __init__(self, stored: Stored, places: Array) -> None:
        self.stored, self.places = stored, places
        self.layout = Layout((len(places), stored.shape[1]), stored.dtype, resident=stored.resident)

    def read(self, rows: slice, columns: slice) -> Block:
        block = buffers.empty((length(rows), length(columns)), self.layout.dtype)
        places = self.places[rows]
        order = np.argsort(places, kind="stable")
        for run in np.split(order, np.flatnonzero(np.diff(places[order]) > 1) + 1):
            if len(run):
                span = slice(int(places[run[0]]), int(places[run[-1]]) + 1)
                block[run] = self.stored.read((span, columns))
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        return (
            self.stored.footprint((rows, columns))
            + 2 * self.nbytes(rows, columns)
            + 24 * length(rows)
        )


class Checked(View):
    """Makes blocks dense, and refuses an infinity while its row still has the user's number."""

    def __init__(self, base: Source, name: str) -> None:
        super().__init__(base, nnz=None, absent_missing=False)
        self.name, self.copies = name, 1 if base.layout.sparse else 0.25

    def read(self, rows: slice, columns: slice) -> Block:
        block = dense(self.base.read(rows, columns), self.base.layout.absent_missing)
        refuse_infinities(block, rows.start, columns.start, self.name)
        return block


class OnSteps(Source):
    """Has row i of ``base`` at ``steps[i]``, which must not fall, and gaps at the other steps.

    Rows that share a step are merged into the mean of their observed cells.
    """

    def __init__(self, base: Source, steps: Array) -> None:
        self.base, self.steps, size = base, steps, int(steps[-1]) + 1
        edges = base.layout.row_edges
        edges = None if edges is None else np.unique([*steps[edges[:-1]].tolist(), size])
        self.layout = replace(base.layout, shape=(size, base.shape[1]), row_edges=edges)

    def read(self, rows: slice, columns: slice) -> Block:
        block = np.full((length(rows), length(columns)), np.nan, self.layout.dtype)
        if length(span := self._rows_at(rows)):
            values, steps = self.base.read(span, columns), self.steps[span] - rows.start
            block[steps] = values
            shared = np.isin(steps, steps[1:][np.diff(steps) == 0])
            steps, firsts = np.unique(steps[shared], return_index=True)
            if len(steps):
                values = values[shared]
                counts = np.add.reduceat(~np.isnan(values), firsts, dtype=int)
                sums = np.add.reduceat(np.nan_to_num(values), firsts, dtype=float)
                block[steps] = sums / np.where(counts, counts, np.nan)
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        span = self._rows_at(rows)
        reading = self.base.footprint(span, columns) + self.base.nbytes(span, columns) // 2
        return reading + self.nbytes(rows, columns) + 16 * length(span)

    def _rows_at(self, steps: slice) -> slice:
        ends = np.array([steps.start, steps.stop], self.steps.dtype)  # Or all steps are converted.
        return slice(*self.steps.searchsorted(ends).tolist())


class WithOwnCells(View):
    """Corrects a result that was made from merged rows, so that each row keeps its own cells.

    A gap that another row of the same time has observed takes that value. Its standard error is
    the column's ``typical`` one, which is NaN for a column that is not filled.
    """

    def __init__(
        self, result: Source, own: Source, merged: Source, kind: str, typical: Array, seed: int
    ) -> None:
        super().__init__(result)
        self.own, self.merged, self.kind, self.typical, self.seed = own, merged, kind, typical, seed

    def read(self, rows: slice, columns: slice) -> Block:
        own, typical = self.own.read(rows, columns), self.typical[columns]
        block, observed = np.array(self.base.read(rows, columns)), ~np.isnan(own)
        down, across = np.nonzero(~observed & ~np.isnan(self.merged.read(rows, columns)))
        errors = typical[across]
        if self.kind in ("mask", "std"):
            block[down, across] = errors if self.kind == "std" else ~np.isnan(errors)
            return block
        if self.kind == "draw":
            cells = (down + rows.start) * self.shape[1] + across + columns.start
            errors = errors * scipy.special.ndtri(uniform_at([self.seed, 1], cells))
        block[down, across] += errors * (self.kind == "draw")  # This keeps a NaN.
        np.copyto(block, own, where=observed)
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        others = self.own.footprint(rows, columns) + self.merged.footprint(rows, columns)
        return super().footprint(rows, columns) + others + self.nbytes(rows, columns)
