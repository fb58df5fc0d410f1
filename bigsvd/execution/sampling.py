"""A sample of a source's rows, read from few of its blocks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.source import Array, Block, Source, length, spans
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import stream


def sample_rows(source: Source, schedule: Schedule, count: int, spread: int = 1) -> Array:
    """About ``count`` rows, evenly spaced in blocks that are evenly spaced in the source.

    It reads ``spread`` times as many rows as it keeps, and at least a block for each thread.
    """
    blocks = spans(schedule.edges)
    wanted = max(round(spread * count * len(blocks) / source.shape[0]), schedule.threads)
    wanted = min(wanted, len(blocks))
    picked = [blocks[(2 * i + 1) * len(blocks) // (2 * wanted)] for i in range(wanted)]
    available = np.cumsum([0, *map(length, picked)])
    edges = available * min(count, available[-1]) // available[-1]
    thinned = _Thinned(
        source, {int(at): rows for at, rows in zip(edges, picked, strict=False)}, edges[-1]
    )
    sample = np.empty(thinned.shape, source.layout.dtype)
    stream(
        thinned,
        replace(schedule, edges=np.unique(edges)),
        lambda block, start: block,
        sample.__setitem__,
        title="sample",
    )
    return sample


class _Thinned(Source):
    """Each of its blocks is some of the rows of one block of ``base``."""

    def __init__(self, base: Source, origins: dict[int, slice], count: int) -> None:
        self.base, self.origins = base, origins
        self.layout = replace(base.layout, shape=(int(count), base.shape[1]), nnz=None)

    def read(self, rows: slice, columns: slice) -> Block:
        origin = self.origins[rows.start]
        chosen = np.arange(length(rows)) * length(origin) // length(rows)
        return dense(self.base.read(origin, columns)[chosen], self.layout.absent_missing)
