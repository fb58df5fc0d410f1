"""A sample of a source's rows, read from few of its blocks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import stack
from bigsvd.blocks.source import Array, Block, Source, length, spans
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import stream


def sample_rows(
    source: Source, schedule: Schedule, count: int, seed: int, spread: int = 1
) -> tuple[Block, Array]:
    """At most ``count`` random rows, of blocks that are evenly spaced; and their positions.

    It reads about ``spread`` times as many rows as it keeps, and a block for each thread at least.
    """
    blocks, m = spans(schedule.edges), source.shape[0]
    wanted = min(max(round(spread * count * len(blocks) / m), schedule.threads), len(blocks))
    picked = [blocks[(2 * i + 1) * len(blocks) // (2 * wanted)] for i in range(wanted)]
    available = np.cumsum([0, *map(length, picked)])
    edges, random = (
        available * min(count, available[-1]) // available[-1],
        np.random.default_rng(seed),
    )
    origins = {
        part.start: (rows, np.sort(random.choice(length(rows), length(part), replace=False)))
        for part, rows in zip(spans(edges), picked, strict=True)
        if length(part)
    }
    thinned, parts = _Thinned(source, origins, int(edges[-1])), []
    sample = None if source.layout.sparse else np.empty(thinned.shape, source.layout.dtype)

    def keep(rows: slice, block: Block) -> None:
        parts.append(block) if sample is None else sample.__setitem__(rows, block)

    stream(
        thinned,
        replace(schedule, edges=np.unique(edges)),
        lambda block, _: block,
        keep,
        title="sampling",
    )
    positions = np.concatenate([rows.start + chosen for rows, chosen in origins.values()])
    return stack(parts) if sample is None else sample, positions


class _Thinned(Source):
    """Each of its blocks is some of the rows of one block of ``base``."""

    def __init__(self, base: Source, origins: dict[int, tuple[slice, Array]], count: int) -> None:
        self.base, self.origins = base, origins
        self.layout = replace(base.layout, shape=(count, base.shape[1]))

    def read(self, rows: slice, columns: slice) -> Block:
        origin, chosen = self.origins[rows.start]
        block = self.base.read(origin, columns)
        return block if len(chosen) == length(origin) else block[chosen]
