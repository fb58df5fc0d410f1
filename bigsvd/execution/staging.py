"""Stages a temporary copy of a source whose chunks run the wrong way for a sweep.

``orientation.py`` decides when. The copy takes one pass, and as much disk as the dense matrix.
"""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.source import Block, Layout, Source, length
from bigsvd.blocks.views import transposed
from bigsvd.errors import BigSVDError, ClusterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, Schedule, plan_sweep
from bigsvd.execution.resources import format_bytes
from bigsvd.execution.sweep import sweep

log = logging.getLogger("bigsvd")
LARGEST_BAND = 500_000_000


class Staged(Source):
    """A raw file that holds one column after another, so that any block is cheap to read.

    ``file`` is a path for a cluster, a descriptor on threads, or nothing if it is only planned.
    """

    close: Callable[[], object]
    """Removes the file. Only the process that made the copy has it."""

    def __init__(self, like: Layout, file: str | int = "") -> None:
        self.layout = Layout(like.shape, like.dtype)
        self.file = file

    def read(self, rows: slice, columns: slice) -> Block:
        block = buffers.empty((length(columns), length(rows)), self.layout.dtype)
        with self._opened() as descriptor:
            for column, values in enumerate(block, columns.start):
                if (
                    os.preadv(descriptor, [values], self._offset(rows.start, column))
                    < values.nbytes
                ):
                    raise BigSVDError(f"the scratch copy {self.file} was cut short")
        return block.T

    def store(self, block: Block, start: int, absent_missing: bool) -> int:
        """Write the columns from ``start`` on, given with shape (k, m). It is a kernel."""
        left = np.ascontiguousarray(dense(block, absent_missing)).data.cast("B")
        position = self._offset(0, start)
        with self._opened() as descriptor:
            while left:
                written = os.pwrite(descriptor, left, position)
                left, position = left[written:], position + written
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.file, int):
            raise ClusterError("a copy staged on threads cannot go to a cluster; write it first")
        return Staged, (self.layout, self.file)

    def _offset(self, row: int, column: int) -> int:
        return (column * self.shape[0] + row) * self.layout.dtype.itemsize

    @contextmanager
    def _opened(self) -> Iterator[int]:
        if isinstance(self.file, int):
            yield self.file
            return
        try:
            with Path(self.file).open("r+b", buffering=0) as file:
                yield file.fileno()
        except FileNotFoundError:
            raise ClusterError(
                f"a worker cannot see {self.file}; set scratch to a folder that all workers share"
            ) from None


def plan_staging(source: Source, budget: Budget, what: str) -> Schedule:
    """Plan the sweep over blocks of columns that writes the copy."""
    layout = source.layout
    row = layout.shape[0] * layout.dtype.itemsize if layout.sparse else 0
    return plan_sweep(transposed(source), Cost(copies=1, row=row), budget, what)


def staging_bytes(source: Source) -> int:
    return source.shape[0] * source.shape[1] * source.layout.dtype.itemsize


def needs_staging(source: Source, budget: Budget) -> bool:
    """Whether its bands of rows are too large for the budget to sweep well, and columns are not."""
    cuts = source.layout.row_edges
    if cuts is None or source.layout.sparse or len(cuts) < 2:
        return False
    band = source.footprint(slice(0, int(cuts[1])), source.all_columns)
    across = source.layout.column_edges
    strip = source.footprint(source.all_rows, slice(0, 1 if across is None else int(across[1])))
    return band > max(min(budget.memory / 10, LARGEST_BAND), 2 * strip)


def staged(source: Source, budget: Budget) -> Staged:
    """Read ``source`` once by blocks of columns, and return a copy that can be cut anywhere.

    The copy lasts until it is closed, or until nothing uses it.
    """
    folder, size = budget.scratch, staging_bytes(source)
    folder.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(folder).free) < size:
        raise BigSVDError(
            f"the input's chunks call for a rechunked copy of {format_bytes(size)}, but {folder} "
            f"has {format_bytes(free)} free; set scratch to a folder with more room"
        )
    log.info("staging a rechunked copy of %s in %s", format_bytes(size), folder)
    descriptor, name = tempfile.mkstemp(prefix="bigsvd-", dir=folder)
    path = Path(name)
    copy = Staged(source.layout, name if budget.processes else descriptor)
    copy.close = weakref.finalize(copy, _remove, descriptor, path)
    if not budget.processes:
        path.unlink()  # a file with no name is gone even if the process is killed
    kernel = partial(copy.store, absent_missing=source.layout.absent_missing)
    try:
        sweep(transposed(source), plan_staging(source, budget, "staging"), kernel, title="staging")
    except BaseException:
        copy.close()
        raise
    return copy


def _remove(descriptor: int, path: Path) -> None:
    os.close(descriptor)
    path.unlink(missing_ok=True)
