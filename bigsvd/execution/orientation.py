"""Chooses which way a sweep runs: over blocks of rows or of columns, and whether from a copy.

A *band* is the thinnest block that can be read without decoding a chunk twice. A matrix that is
stored in tall chunks has heavy bands of rows. A sweep avoids them by taking blocks of columns, or,
if it must have rows, by first staging a rechunked copy in scratch space.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.narrow import Narrow, in_strips, narrowed
from bigsvd.blocks.source import Block, Layout, Source, band_bytes, band_count, length
from bigsvd.blocks.views import transposed
from bigsvd.errors import BigSVDError, ClusterError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.job import T
from bigsvd.execution.planner import BLOCK_BYTES, Cost, Schedule, plan_sweep
from bigsvd.execution.resources import format_bytes
from bigsvd.execution.staged import RemoteStaged
from bigsvd.execution.sweep import stream, sweep
from bigsvd.execution.temporary import RemoteScratch

Need = Literal["rows", "columns", "prefer rows", "either"]
LARGEST_BAND = 500_000_000
"""Bands of more bytes than this are staged, whatever the budget."""
FEW_BANDS = 32
"""With more bands than this, threads have enough blocks to share, and a copy gains nothing."""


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
                count = os.preadv(descriptor, [values], self._offset(rows.start, column))
                if count < values.nbytes:
                    raise BigSVDError(f"the scratch copy {self.file} was cut short")
        return block.T

    def store(self, block: Block, start: int) -> int:
        """Write k columns from ``start`` on, given with shape (k, m), as a sweep's kernel."""
        unwritten = np.ascontiguousarray(block).data.cast("B")
        position = self._offset(0, start)
        with self._opened() as descriptor:
            while unwritten:
                written = os.pwrite(descriptor, unwritten, position)
                unwritten, position = unwritten[written:], position + written
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.file, int):
            raise ClusterError("a copy staged on threads cannot go to a cluster; write it first")
        return Staged, (self.layout, self.file)

    def _offset(self, row: int, column: int) -> int:
        return (column * self.shape[0] + row) * self.layout.dtype.itemsize

    @contextmanager
    def _opened(self) -> Iterator[int]:
        try:
            with open(self.file, "r+b", buffering=0, closefd=isinstance(self.file, str)) as file:
                yield file.fileno()
        except FileNotFoundError:
            raise ClusterError(
                f"a worker cannot see {self.file}; set scratch to a shared folder or an s3:// URL"
            ) from None


@dataclass(frozen=True, eq=False)
class Orientation:
    """One way to sweep ``source``. Nothing is read until ``open``."""

    source: Source
    by_columns: bool = False
    """Whether blocks hold whole columns, which a kernel then sees as rows."""
    staged: bool = False
    """Whether sweeps read a rechunked copy, which takes one more pass to make."""
    remote: bool = False
    """Whether that copy is in an object store."""

    @property
    def direct(self) -> Source:
        """The source to sweep if there is no copy: shape (n, m) by columns, and else (m, n)."""
        return transposed(self.source) if self.by_columns else self.source

    @property
    def planned(self) -> Source:
        """A source with the layout of what ``open`` returns, for planning but not for reading."""
        kind = RemoteStaged if self.remote else Staged
        return self.over(kind(self._copied.layout)) if self.staged else self.direct

    @property
    def disk(self) -> int:
        """The bytes of scratch space that ``open`` takes."""
        return self._copied.total_bytes if self.staged else 0

    def open(self, budget: Budget) -> Source:
        """Return the source to sweep, after staging the copy if there is to be one."""
        return self.over(self.stage(budget)) if self.staged else self.direct

    def over(self, copy: Source) -> Source:
        """Return the source to sweep, given the copy. That holds cells as they are stored."""
        return self.narrow.over(copy) if self.narrow else copy

    @cached_property
    def narrow(self) -> Narrow | None:
        """``direct`` taken apart, if its cells are stored in less room than floats take."""
        return narrowed(self.direct)

    @property
    def _copied(self) -> Source:
        return self.narrow.stored if self.narrow else self.direct

    def plan_staging(self, budget: Budget, what: str) -> Schedule:
        """Plan the sweep that writes the copy. It runs along the other axis."""
        across, cost = transposed(self._copied), Cost(copies=1)
        if self.remote:  # each block becomes an object, of which every later read takes a piece
            columns = 16 * BLOCK_BYTES * across.shape[0] // max(across.total_bytes, 1)
            cost = Cost(copies=3, strip=max(columns, 1))
        return plan_sweep(across, cost, budget, what)

    def stage(self, budget: Budget) -> Staged | RemoteStaged:
        """Make the copy, in one pass. It lasts until it is closed, or until nothing uses it."""
        schedule = self.plan_staging(budget, "staging")
        copy: Staged | RemoteStaged
        if url := budget.scratch_url:
            copy, scratch = RemoteStaged(self._copied.layout), RemoteScratch("the input", url)
            copy.create(scratch, schedule.edges)
        else:
            copy = _new_file(self._copied.layout, self.disk, budget)
        place = "the object store" if url else budget.scratch
        log.info("staging a rechunked copy of %s in %s", format_bytes(self.disk), place)
        try:
            sweep(transposed(self._copied), schedule, copy.store, title="staging")
        except BaseException:
            copy.close()
            raise
        return copy


def orient(source: Source, budget: Budget, need: Need, copies: float = 0) -> Orientation:
    """Choose the axis and the staging of a sweep, from the source's chunks and the budget.

    ``need`` says what the caller's kernel can take:

    - "rows" or "columns": only blocks of those. A dense source is staged if such bands are heavy.
      ``copies`` is the kernel's working space, as a multiple of a block.
    - "prefer rows": both, but columns only where bands of rows are heavy. It suits a writer,
      whose output is laid out along the axis that is chosen.
    - "either": both, so it gets the axis with more bands for threads to share.
    """
    across = transposed(source)
    if need == "either":
        return Orientation(source, by_columns=band_count(across) > band_count(source))
    if need == "prefer rows":
        limit = min(4 * BLOCK_BYTES, budget.memory // 8)
        return Orientation(source, by_columns=_has_heavy_bands(source, limit))
    swept = across if need == "columns" else source
    limit = min(LARGEST_BAND, int(budget.memory / (10 + copies)))
    copy = _can_stage(swept) and _has_heavy_bands(swept, limit)
    return Orientation(source, need == "columns", copy, bool(budget.scratch_url))


def candidates(source: Source, budget: Budget) -> Iterator[Orientation]:
    """Yield each orientation that might be the fastest, for a caller that can price them."""
    m, n = source.shape
    tall_and_unchunked = m >= n and source.layout.row_edges is None
    for by_columns in [False] if tall_and_unchunked else [False, True]:
        unstaged = Orientation(source, by_columns)
        yield unstaged
        if _can_stage(unstaged.direct) and band_count(unstaged.direct) <= FEW_BANDS:
            yield Orientation(source, by_columns, staged=True, remote=bool(budget.scratch_url))


def by_rows(source: Source, budget: Budget, copies: float = 0) -> Source:
    """Return ``source``, or a staged copy if its rows cannot be read a few at a time."""
    return orient(source, budget, "rows", copies).open(budget)


def stream_tiles(
    source: Source,
    cost: Cost,
    budget: Budget,
    kernel: Callable[[Block, slice, slice], T],
    consume: Callable[[slice, slice, T], None],
    *,
    title: str,
    packed: bool = False,
) -> None:
    """Plan and run a ``stream`` along either axis, for a kernel that takes any rectangle.

    It calls ``kernel(block, rows, columns)`` in a task, and ``consume(rows, columns, result)`` in
    this process. Blocks are never transposed: they have the shape of ``source[rows, columns]``.
    With a ``strip`` in its cost it may get a block in strips, and if it allows that, ``packed``.
    """
    orientation = orient(source, budget, "either")
    swept, by_columns = orientation.direct, orientation.by_columns
    swept = in_strips(swept, packed and by_columns) if cost.strip else swept

    def apply(block: Block, start: int) -> list[tuple[Any, ...]]:
        span = slice(start, start + block.shape[0])
        tile = (source.all_rows, span) if by_columns else (span, source.all_columns)
        return [(*tile, kernel(block.T if by_columns else block, *tile))]

    def consume_each(span: slice, results: list[tuple[Any, ...]]) -> None:
        for result in results:
            consume(*result)

    stream(swept, plan_sweep(swept, cost, budget, title), apply, consume_each, title=title)


def _new_file(like: Layout, size: int, budget: Budget) -> Staged:
    (folder := budget.scratch).mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(folder).free) < size:
        raise BigSVDError(
            f"the input's chunks call for a rechunked copy of {format_bytes(size)}, but {folder} "
            f"has {format_bytes(free)} free; set scratch to a folder with more room"
        )
    descriptor, name = tempfile.mkstemp(prefix="bigsvd-", dir=folder)
    copy = Staged(like, name if budget.processes else descriptor)
    copy.close = weakref.finalize(copy, _remove, descriptor, Path(name))
    if not budget.processes:
        Path(name).unlink()  # a file with no name is gone even if the process is killed
    return copy


def _remove(descriptor: int, path: Path) -> None:
    os.close(descriptor)
    path.unlink(missing_ok=True)


def _can_stage(swept: Source) -> bool:
    return swept.layout.row_edges is not None and not swept.layout.sparse


def _has_heavy_bands(source: Source, limit: int) -> bool:
    """Return whether a band of rows takes over ``limit`` bytes, and twice a band of columns."""
    return band_bytes(source) > max(limit, 2 * band_bytes(transposed(source)))
