"""The means and deviations of a source's columns, in one pass along either axis."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.source import Block, Source
from bigsvd.errors import CellError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.statistics.census import Census
from bigsvd.statistics.moments import Moments, column_moments


def survey(source: Source, budget: Budget, title: str) -> Moments:
    n = source.shape[1]
    parts: dict[int, Moments] = {}

    def kernel(block: Block, rows: slice, columns: slice) -> Moments:
        try:
            return column_moments(block, rows.start, height=4096, dtype=np.dtype(np.float64))
        except CellError as error:
            raise CellError(error.row, int(error.column) + columns.start, error.infinite) from None

    def add(rows: slice, columns: slice, part: Moments) -> None:
        parts[columns.start] = parts[columns.start] + part if columns.start in parts else part

    stream_tiles(source, Cost(shared=128 * n, copies=4), budget, kernel, add, title=title)
    censuses = [part.census for part in parts.values()]
    fullest = max(censuses, key=lambda census: census.rows)
    shift, rest, empty = (
        np.concatenate([getattr(census, name) for census in censuses])
        for name in ("shift", "rest", "empty")
    )
    census: Census = replace(fullest, shift=shift, rest=rest, empty=empty)
    return Moments(census, np.concatenate([part.squares for part in parts.values()]))
