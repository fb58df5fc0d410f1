"""Fits a sweep into a budget, by choosing the height of its blocks and the number of threads.

A kernel states its ``Cost``, and ``plan_sweep`` returns a ``Schedule``. Nothing here reads data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.narrow import InStrips
from bigsvd.blocks.source import Array, Source, band_bytes, grouped_edges, regular_edges, spans
from bigsvd.errors import BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.execution.resources import format_bytes

BLOCK_BYTES = 16_000_000
"""Blocks this large make a task's fixed costs vanish, and larger ones only take memory."""
SMALLEST_SHARE = 1_000_000
"""Less data than this is not worth another thread."""
SLACK = 0.12
"""The share of a budget left for the allocator and for BLAS's own buffers."""
THREAD_BYTES = 3_000_000
"""A further thread's stack, allocator arena and BLAS buffer."""
MOST_AHEAD = 3
"""The most blocks of a remote source that each task reads ahead of its kernel."""
_PROBES = 256
_PROBE_BYTES = 100_000


@dataclass(frozen=True)
class Cost:
    """The bytes that a kernel and its driver (the code between sweeps) need, beside the block."""

    shared: int = 0
    """Held once by each process during the sweep: the kernel's operands."""
    task: int = 0
    """Held by each running task: its accumulator, and the result being added to it."""
    row: int = 0
    """Working space for each row of the strip that the kernel has in hand."""
    strip: int | None = None
    """The rows of a strip that suit the kernel best; None if it works on whole blocks."""
    copies: float = 0
    """Working space, as a multiple of the block's size."""
    driver: int = 0
    """The driver's peak between sweeps, when no task is running."""
    passes: int = 1
    """The number of sweeps expected. With two or more, spare memory caches blocks."""
    late: int = 0
    """The part of ``shared`` that the first sweep does without. If that sweep caches all of the
    source, this takes the room that reading took. Leave it 0 if a view lies above the cache."""
    share: int = 1
    """The fewest rows that repay a task of their own. BLAS takes the cores that tasks leave."""
    all_threads: bool = False
    """Whether a cluster's worker runs a task on each of its threads, as in Dask's own graphs."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """How a sweep runs: its blocks, threads and cache."""

    edges: Array
    """Block i holds rows ``edges[i]`` to ``edges[i + 1]``, and every column."""
    threads: int
    """Tasks that run at once in one process."""
    strip: int
    """The most rows that a kernel should work on at a time."""
    keep: int
    """Bytes of blocks that each process keeps decoded between sweeps."""
    memory: int
    """The predicted peak, in the terms of the user's budget."""
    budget: Budget
    """What it was planned for, and so where it runs."""
    waiting: int = 0
    """Finished accumulators that a cluster's worker may hold, beside its running tasks'."""
    ahead: int = 0
    """Blocks that each task reads ahead, on further threads, while its kernel works."""


def plan_sweep(
    source: Source,
    cost: Cost,
    budget: Budget,
    what: str = "this job",
    block_rows: int | None = None,
) -> Schedule:
    """Return the fastest schedule that fits, or raise ``BudgetError`` with a budget that would.

    ``what`` names the job in that error. ``block_rows`` fixes the blocks, for a writer whose
    tasks must each fill whole chunks.
    """
    m, usable = source.shape[0], budget.memory * (1 - SLACK)
    if isinstance(source, InStrips):
        row, strip = (
            cost.row + source.row_bytes(cost.copies),
            max(cost.strip or 1, source.best_strip),
        )
        cost = replace(cost, row=row, strip=strip, copies=0)
    peaks = []
    candidates = [(rows, threads, False) for rows, threads in _candidates(source, cost, budget)]
    if cost.all_threads and budget.processes:
        candidates = [x for x in candidates if x[1] == candidates[0][1]]
    if source.layout.divisible and source.layout.row_edges is not None:  # as a last resort
        candidates += [(rows, 1, True) for rows, threads, _ in candidates if threads == 1]
    if max(cost.shared + cost.task, cost.driver) > usable:  # no blocks are small enough
        candidates = candidates[-1:]
    for rows, threads, divide in candidates:
        if block_rows:
            edges = regular_edges(m, block_rows)
        else:
            edges = grouped_edges(source.layout.row_edges, m, rows)
            edges = _divided(edges, rows) if divide else edges
        threads, strip = max(min(threads, len(edges) - 1), 1), min(cost.strip or m, rows)
        sweeping = cost.shared + threads * _task_bytes(source, cost, edges, strip)
        sweeping += (threads - 1) * THREAD_BYTES
        peak = max(sweeping, cost.driver)
        if peak <= usable:
            ahead, held = _read_ahead(source, edges, threads, int(usable - sweeping))
            sweeping += held
            result = max(cost.task // 2, 1)  # the bytes of one finished accumulator
            waiting = min(4 * threads, int(usable - sweeping) // result) if budget.processes else 0
            peak = max(peak, sweeping + waiting * result)
            keep = _cache_bytes(source, cost, budget, int(usable - peak))
            if cost.late and not budget.processes:  # A worker may read a stolen block in any sweep.
                freed = min(cost.late, threads * _task_bytes(source, Cost(), edges, 0))
                lower = max(sweeping - freed, cost.driver)
                more = _cache_bytes(source, cost, budget, int(usable - lower))
                peak, keep = (lower, more) if more > source.total_bytes else (peak, keep)
            memory = budget.taken + peak + keep
            return Schedule(edges, threads, strip, keep, memory, budget, waiting, ahead)
        peaks.append(peak)
    raise refusal(what, min(peaks), budget, _chunk_remedy(source, usable))


def refusal(what: str, peak: int, budget: Budget, remedy: str = "") -> BudgetError:
    """Return the error for a job whose ``peak`` is over the budget."""
    # What a process holds at its start differs a little from run to run.
    needed = int(budget.taken * 1.03 + peak / (1 - SLACK)) + 2  # parsing may round down
    given = format_bytes(budget.memory + budget.taken)
    if budget.processes:
        remedy = f", on workers with 1.5 times that{remedy}"
    return BudgetError(
        f"{what} does not fit in memory={given}; use memory={format_bytes(needed)} or more{remedy}",
        needed,
    )


def _candidates(source: Source, cost: Cost, budget: Budget) -> Iterator[tuple[int, int]]:
    """Yield (rows of a block, threads), best first: small blocks cost less than idle cores."""
    m, size = source.shape[0], source.total_bytes
    row_bytes = max(size / max(m, 1), 1)
    # A sparse block ends in a dense result, which it must be large enough to repay.
    wanted = max(BLOCK_BYTES, cost.task) if source.layout.sparse else BLOCK_BYTES
    best = max(int(wanted / row_bytes), cost.strip or 1)
    worthwhile = int(m * SMALLEST_SHARE / max(size, source.layout.effort, 1))
    # With millions of blocks, the schedule itself would fill the budget.
    fewest = max(m // 10**6, 1)
    for threads in range(max(min(budget.threads, m // cost.share), 1), 0, -1):
        tasks = threads * max(budget.processes, 1)  # that run at once
        share = max(-(-m // tasks), worthwhile, 1)
        rows = min(best, share)
        if m > rows * tasks:  # the same number of blocks for each task
            rows = -(-m // (tasks * -(-m // (rows * tasks))))
        smallest = fewest if threads == 1 else max(min(rows, cost.strip or rows) // 16, fewest)
        yield rows, threads
        while (rows := rows // 2) >= smallest:
            yield rows, threads


def _divided(edges: Array, rows: int) -> Array:
    """Return ``edges`` with every block cut into equal parts of at most ``rows`` rows."""
    heights = np.diff(edges)[:, None]
    parts = -(-int(heights.max(initial=1)) // rows)
    return np.union1d(edges, edges[:-1, None] + heights * np.arange(parts) // parts)


def _task_bytes(source: Source, cost: Cost, edges: Array, strip: int) -> int:
    """Return the peak of one task on the heaviest block. Of many blocks, it weighs a few."""
    heights, columns = np.diff(edges), source.all_columns
    tallest = int(heights.max(initial=0))
    if len(edges) > _PROBES and source.layout.sparse:  # tiny blocks are weighed several at a time
        probes = max(source.total_bytes // _PROBE_BYTES, _PROBES)
        edges = np.append(edges[: -1 : max(len(edges) // probes, 1)], edges[-1])
    elif len(edges) > _PROBES:
        edges = edges[int(heights.argmax()) :][:2]
    sizes = (
        source.footprint(rows, columns) + int(cost.copies * source.nbytes(rows, columns))
        for rows in spans(edges)
    )
    working = cost.row * (min(tallest, strip) if cost.strip else tallest)
    return cost.task + working + max(sizes, default=0)


def _read_ahead(source: Source, edges: Array, threads: int, spare: int) -> tuple[int, int]:
    """Return how many blocks each task can read ahead within ``spare``, and their bytes in all."""
    if not source.layout.remote:
        return 0, 0
    each = threads * (_task_bytes(source, Cost(), edges, 0) + THREAD_BYTES)
    count = min(MOST_AHEAD, spare // each, -(-(len(edges) - 1) // threads) - 1)
    return max(count, 0), max(count, 0) * each


def _cache_bytes(source: Source, cost: Cost, budget: Budget, spare: int) -> int:
    """Return how much of ``spare`` to give a block cache: none unless a tenth of the data fits."""
    size = source.total_bytes // max(budget.processes, 1)
    if cost.passes < 2 or source.layout.resident or spare < size / 10:
        return 0
    # A worker that finishes early takes blocks from the others' shares.
    return min(spare, int(size * (1.5 if budget.processes > 1 else 1.02)))


def _chunk_remedy(source: Source, usable: float) -> str:
    """Return advice to rechunk, if one band of chunks takes over half of the budget."""
    if source.layout.row_edges is None or (band := band_bytes(source)) < usable / 2:
        return ""
    return (
        f". Reading one band of its chunks takes {format_bytes(band)}: "
        "store it in smaller chunks, with `bigsvd convert` and that budget"
    )
