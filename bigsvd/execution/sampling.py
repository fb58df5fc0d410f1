"""Samples a source's rows from few of its blocks, to start or tune a model cheaply."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import stack
from bigsvd.blocks.packed import Packed
from bigsvd.blocks.source import Array, Block, Source, grouped_edges, whole_chunks
from bigsvd.execution.planner import BLOCK_BYTES, Schedule
from bigsvd.execution.sweep import stream


def sample_rows(
    source: Source, schedule: Schedule, count: int, seed: int, spread: int = 1
) -> tuple[Block, Array]:
    """Return k <= ``count`` random rows, shape (k, n), and their sorted positions, shape (k,).

    They are drawn from about ``spread * count`` rows, which is all that it reads.
    """
    positions = _positions(source, count, seed, spread)
    thinned, parts = _Thinned(source, positions, schedule.strip), list[Block]()
    schedule = replace(schedule, edges=np.unique(np.searchsorted(positions, schedule.edges)))
    if source.layout.sparse:
        stream(thinned, schedule, lambda x, _: x, lambda _, x: parts.append(x), title="sampling")
        return stack(parts), positions
    sample = np.empty(thinned.shape, source.layout.dtype)
    stream(thinned, schedule, lambda x, _: x, sample.__setitem__, title="sampling")
    return sample, positions


def _positions(source: Source, count: int, seed: int, spread: int) -> Array:
    """Draw rows from evenly spaced bands, whatever the schedule, so every backend picks alike."""
    m, size = source.shape[0], source.total_bytes
    height = min(m * BLOCK_BYTES // max(size, 1), count * spread // 8)
    edges = grouped_edges(source.layout.row_edges, m, max(height, 1))
    bands = len(edges) - 1
    wanted = min(max(round(spread * count * bands / m), 2), bands)
    picked = (2 * np.arange(wanted) + 1) * bands // (2 * wanted)
    # Rows are drawn as if the picked bands lay end to end, and then moved back to their bands.
    ends = np.cumsum(np.diff(edges)[picked])
    random = np.random.default_rng(seed)
    chosen = np.sort(random.choice(ends[-1], min(count, ends[-1]), replace=False))
    band = np.searchsorted(ends, chosen, side="right")
    return np.asarray(edges[picked + 1][band] - ends[band] + chosen)


class _Thinned(Source):
    """The rows of ``base`` at ``positions``. A block of them is read as one span of ``base``."""

    def __init__(self, base: Source, positions: Array, strip: int) -> None:
        self.base, self.positions, self.strip = base, positions, strip
        self.layout = replace(base.layout, shape=(len(positions), base.shape[1]))

    def read(self, rows: slice, columns: slice) -> Block:
        chosen = self.positions[rows]
        # Whole chunks are decoded anyway, and may be cached for later sweeps.
        span = whole_chunks(self.base.layout.row_edges, slice(int(chosen[0]), int(chosen[-1]) + 1))
        picked = []
        for block, top in self.base.parts(span, self.strip):
            own = chosen[(top <= chosen) & (chosen < top + block.shape[0])] - top
            if isinstance(block, Packed):
                picked.append(block.lines(own).toarray())
            else:
                picked.append(block if len(own) == block.shape[0] else block[own])
        return stack(picked) if picked[1:] else picked[0]
