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
    together, or of one taller block. ``function`` is expected to read them ``passes`` times.
    """
    import dask
    import dask.array as da

    (m, n), cluster = source.shape, schedule.budget.cluster
    job = Job(source, _listed, schedule.threads, title=title, ahead=schedule.ahead)
    edges, name = grouped_edges(schedule.edges, m, height), job.task_name("chunk")

    def call(read: Callable[[Array], Any]) -> T:
        graph = {
            (name, i, 0): (make_chunk, read(schedule.edges[first : last + 1]))
            for i, (first, last) in enumerate(pairwise(np.searchsorted(schedule.edges, edges)))
        }
        chunks = (tuple(np.diff(edges).tolist()), (n,))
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
