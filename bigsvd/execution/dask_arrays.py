"""Runs a function of ``dask.array`` on a matrix, on the threads or the cluster of a schedule."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, Block, Source, grouped_edges
from bigsvd.execution.job import Job, T, blas_threads
from bigsvd.execution.planner import Schedule
from bigsvd.execution.progress import track


def on_dask_array(
    function: Callable[[Any], T],
    source: Source,
    schedule: Schedule,
    make_chunk: Callable[[list[Block]], Any],
    *,
    dtype: np.dtype[Any],
    height: int,
    passes: int,
    title: str,
) -> T:
    """Return ``function(array)``, where the Dask array has the shape of ``source``.

    Each of its chunks is ``make_chunk`` of the neighbouring blocks that have up to ``height`` rows
    together. A taller block is read once, and cut into chunks of one to two times ``height``.
    ``function`` is expected to read the matrix ``passes`` times.
    """
    import dask
    import dask.array as da

    (m, n), cluster = source.shape, schedule.budget.cluster
    job = Job(source, _listed, schedule.threads, title=title, ahead=schedule.ahead)
    edges = grouped_edges(schedule.edges, m, height)
    name, read_name = job.task_name("chunk"), job.task_name("read")

    def call(read: Callable[[Array], Any]) -> T:
        graph: dict[Any, Any] = {}
        heights: list[int] = []
        for i, (first, last) in enumerate(pairwise(np.searchsorted(schedule.edges, edges))):
            blocks, rows = read(schedule.edges[first : last + 1]), int(edges[i + 1] - edges[i])
            if (count := max(rows // height, 1)) > 1:
                graph[read_name, i], blocks = blocks, (read_name, i)
            for top, end in pairwise(rows * j // count for j in range(count + 1)):
                part = (partial(_rows_of, slice(top, end)), blocks) if count > 1 else blocks
                graph[name, len(heights), 0] = (make_chunk, part)
                heights.append(end - top)
        chunks = (tuple(heights), (n,))
        return function(da.Array(graph, name, chunks, meta=np.empty((0, 0), dtype)))

    with track(title, m * passes) as advance, buffers.reusing():
        if cluster and cluster.accepts(source, schedule.memory):
            return cluster.compute(job, call)
        # Dask's functions call ``persist`` themselves, so only the config can say where.
        settings = dask.config.set(scheduler="threads", num_workers=schedule.threads)
        with settings, blas_threads(max(schedule.budget.threads // schedule.threads, 1)):
            return call(lambda run: (partial(job.fold, run, advance),))


def _listed(block: Block, start: int) -> list[Block]:
    return [block]


def _rows_of(rows: slice, blocks: list[Block]) -> list[Block]:
    (block,) = blocks
    return [block[rows]]
