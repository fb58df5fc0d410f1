"""Chooses which way a sweep runs: over blocks of rows or of columns, and whether from a copy.

A *band* is the thinnest block that can be read without decoding a chunk twice. A matrix that is
stored in tall chunks has heavy bands of rows. A sweep avoids them by taking blocks of columns, or,
if it must have rows, by first staging a rechunked copy in scratch space.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from bigsvd.blocks.source import Block, Source, band_bytes, band_count
from bigsvd.blocks.views import transposed
from bigsvd.execution.budget import Budget
from bigsvd.execution.job import T
from bigsvd.execution.planner import BLOCK_BYTES, Cost, plan_sweep
from bigsvd.execution.staging import Staged, staged, staging_bytes
from bigsvd.execution.sweep import stream

Need = Literal["rows", "columns", "prefer rows", "either"]
LARGEST_BAND = 500_000_000
"""Bands of more bytes than this are staged, whatever the budget."""
FEW_BANDS = 32
"""With more bands than this, threads have enough blocks to share, and a copy gains nothing."""


@dataclass(frozen=True, eq=False)
class Orientation:
    """One way to sweep ``source``. Nothing is read until ``open``."""

    source: Source
    by_columns: bool = False
    """Whether blocks hold whole columns, which a kernel then sees as rows."""
    staged: bool = False
    """Whether sweeps read a rechunked copy, which takes one more pass to make."""

    @property
    def direct(self) -> Source:
        """The source to sweep if there is no copy: shape (n, m) by columns, and else (m, n)."""
        return transposed(self.source) if self.by_columns else self.source

    @property
    def planned(self) -> Source:
        """A source with the layout of what ``open`` returns, for planning but not for reading."""
        return Staged(self.direct.layout) if self.staged else self.direct

    @property
    def disk(self) -> int:
        """The bytes of scratch space that ``open`` takes."""
        return staging_bytes(self.source) if self.staged else 0

    def open(self, budget: Budget) -> Source:
        """Return the source to sweep, after staging the copy if there is to be one."""
        return staged(self.direct, budget) if self.staged else self.direct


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
    return Orientation(source, need == "columns", copy)


def candidates(source: Source) -> Iterator[Orientation]:
    """Yield each orientation that might be the fastest, for a caller that can price them."""
    m, n = source.shape
    tall_and_unchunked = m >= n and source.layout.row_edges is None
    for by_columns in [False] if tall_and_unchunked else [False, True]:
        unstaged = Orientation(source, by_columns)
        yield unstaged
        if _can_stage(unstaged.direct) and band_count(unstaged.direct) <= FEW_BANDS:
            yield Orientation(source, by_columns, staged=True)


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
) -> None:
    """Plan and run a ``stream`` along either axis, for a kernel that takes any rectangle.

    It calls ``kernel(block, rows, columns)`` in a task, and ``consume(rows, columns, result)`` in
    this process. Blocks are never transposed: they have the shape of ``source[rows, columns]``.
    """
    orientation = orient(source, budget, "either")
    swept, by_columns = orientation.direct, orientation.by_columns
    whole = swept.all_columns

    def apply(block: Block, start: int) -> T:
        span = slice(start, start + block.shape[0])
        return kernel(block.T, whole, span) if by_columns else kernel(block, span, whole)

    def deliver(span: slice, result: T) -> None:
        rows, columns = (whole, span) if by_columns else (span, whole)
        consume(rows, columns, result)

    stream(swept, plan_sweep(swept, cost, budget, title), apply, deliver, title=title)


def _can_stage(swept: Source) -> bool:
    return swept.layout.row_edges is not None and not swept.layout.sparse


def _has_heavy_bands(source: Source, limit: int) -> bool:
    """Return whether a band of rows takes over ``limit`` bytes, and twice a band of columns."""
    return band_bytes(source) > max(limit, 2 * band_bytes(transposed(source)))
