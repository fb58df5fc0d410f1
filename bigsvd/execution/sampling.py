"""A sample of a source's rows, read from few of its blocks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import stack
from bigsvd.blocks.source import Array, Block, Source, grouped_edges, length
from bigsvd.execution.planner import BLOCK_BYTES, Schedule
from bigsvd.execution.sweep import stream


def sample_rows(
    source: Source, schedule: Schedule, count: int, seed: int, spread: int = 1
) -> tuple[Block, Array]:
    """At most ``count`` random rows, and their positions. It reads ``spread`` times as many."""
    positions = _positions(source, count, seed, spread)
    thinned, parts = _Thinned(source, positions), list[Block]()
    sample = None if source.layout.sparse else np.empty(thinned.shape, source.layout.dtype)

    def keep(rows: slice, block: Block) -> None:
        if sample is None:
            parts.append(block)
        else:
            sample[rows] = block

    edges = np.unique(np.searchsorted(positions, schedule.edges))
    stream(thinned, replace(schedule, edges=edges), lambda x, _: x, keep, title="sampling")
    return stack(parts) if sample is None else sample, positions


def _positions(source: Source, count: int, seed: int, spread: int) -> Array:
    """From evenly spaced bands. No schedule has a say, so threads and clusters pick alike."""
    m, size = source.shape[0], source.nbytes(source.all_rows, source.all_columns)
    height = min(m * BLOCK_BYTES // max(size, 1), count * spread // 8)
    edges = grouped_edges(source.layout.row_edges, m, max(height, 1))
    bands = len(edges) - 1
    wanted = min(max(round(spread * count * bands / m), 2), bands)
    picked = (2 * np.arange(wanted) + 1) * bands // (2 * wanted)
    ends = np.cumsum(np.diff(edges)[picked])
    random = np.random.default_rng(seed)
    chosen = np.sort(random.choice(ends[-1], min(count, ends[-1]), replace=False))
    band = np.searchsorted(ends, chosen, side="right")
    return np.asarray(edges[picked + 1][band] - ends[band] + chosen)


class _Thinned(Source):
    """The rows of ``base`` at ``positions``. A block of them is read as one span of ``base``."""

    def __init__(self, base: Source, positions: Array) -> None:
        self.base, self.positions = base, positions
        self.layout = replace(base.layout, shape=(len(positions), base.shape[1]))

    def read(self, rows: slice, columns: slice) -> Block:
        chosen = self.positions[rows]
        span = slice(int(chosen[0]), int(chosen[-1]) + 1)
        cuts = self.base.layout.row_edges
        if cuts is not None:  # whole chunks are decoded anyway, and may be kept for later sweeps
            first, last = np.searchsorted(cuts, [span.start + 1, span.stop])
            span = slice(int(cuts[first - 1]), int(cuts[last]))
        block = self.base.read(span, columns)
        return block if len(chosen) == length(span) else block[chosen - span.start]
