"""Takes the cells out of a matrix within the budget: block by block, or as one array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Flattened
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import Transformed
from bigsvd.errors import BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.execution.planner import SLACK, Cost, plan_sweep
from bigsvd.execution.resources import format_bytes, memory_limit
from bigsvd.execution.sweep import stream


def densified(source: Source) -> Source:
    """Return ``source`` with dense blocks, in which an absent cell is 0, or NaN if it is a gap."""
    if not source.layout.sparse:
        return source
    return Transformed(source, unchanged, absent_missing=False, resident=False)


def unchanged(block: Block, *position: object) -> Block:
    return block


def drain(
    source: Source,
    consume: Callable[[slice, Any], None],
    budget: Budget,
    title: str,
    kernel: Callable[[Block, int], Any] = unchanged,
    copies: float = 0,
) -> None:
    """Call ``consume(rows, kernel(block, first_row))`` for each block, in row order.

    ``kernel`` runs in parallel, and ``consume`` in this process. ``copies`` is the working space
    of both, as a multiple of a block.
    """
    budget = budget.local() if source.layout.resident else budget
    # One more block waits for the consumer, and another is in its hands.
    schedule = plan_sweep(source, Cost(copies=copies + 2), budget, title)
    stream(source, schedule, kernel, consume, title=title)


def gathered(source: Source, name: str, budget: Budget) -> Array:
    """Return all the cells, shape (m, n). The budget covers the reading, but not the result."""
    source = densified(source)
    size = source.total_bytes
    if size > memory_limit():
        raise BudgetError(
            f"{name} takes {format_bytes(size)} as an array, more than this machine's "
            f"{format_bytes(memory_limit())}; use write() or to_dask()",
            size,
        )
    if size and _is_one_read(source, budget):
        return np.ascontiguousarray(source.read(source.all_rows, source.all_columns))
    values = np.empty(source.shape, source.layout.dtype)
    if values.size:
        orientation = orient(source, budget, "prefer rows")
        target = values.T if orientation.by_columns else values
        drain(orientation.direct, target.__setitem__, budget, f"reading {name}")
    return values


def _is_one_read(source: Source, budget: Budget) -> bool:
    """Return whether it is stored, has no chunks for threads to share, and fits the budget."""
    layout = source.layout
    if not isinstance(source, Flattened) or layout.resident or layout.row_edges is not None:
        return False
    room = budget.local().memory * (1 - SLACK)
    return source.footprint(source.all_rows, source.all_columns) <= room
