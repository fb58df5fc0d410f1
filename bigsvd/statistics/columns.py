"""Finds the ``Moments`` of the columns of a block, or of a whole source in one pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import (
    dense,
    entries,
    first_cell,
    is_sparse,
    sparse_moments,
    strips,
    subtract_row,
)
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.errors import CellError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.statistics.gaps import empty_rows_and_columns
from bigsvd.statistics.moments import Moments, column_squares


def scan_columns(source: Source, budget: Budget, title: str) -> Moments:
    """Return the means and deviations of a source's columns, in one pass along either axis."""

    def kernel(block: Block, rows: slice, columns: slice) -> Moments:
        try:
            return column_moments(block, rows.start, height=4096)
        except CellError as error:
            raise CellError(error.row, int(error.column) + columns.start, error.infinite) from None

    tiles, cost = TileMoments(), Cost(shared=128 * source.shape[1], copies=4)
    stream_tiles(source, cost, budget, kernel, tiles.add, title=title)
    return tiles.total()


class TileMoments(dict[int, Moments]):
    """Adds up the moments of the tiles of ``stream_tiles``, for each band of columns."""

    def add(self, rows: slice, columns: slice, tile: Moments) -> None:
        self[columns.start] = self[columns.start] + tile if columns.start in self else tile

    def total(self) -> Moments:
        """Return the moments of all the columns, side by side."""
        # A band leaves out the rows that are empty within it, so counts of rows may differ.
        fullest = max(self.values(), key=lambda band: band.rows)
        vectors = [name for name, x in vars(fullest).items() if isinstance(x, np.ndarray)]
        bands = [vars(band) for band in self.values()]
        joined: dict[str, Any] = {x: np.concatenate([band[x] for band in bands]) for x in vectors}
        return replace(fullest, **joined)


def column_moments(block: Block, start: int, *, height: int) -> Moments:
    """Return the moments, without AᵀA, of a block that begins at row ``start``."""
    if is_sparse(block):
        if cell := first_cell(block, lambda values: ~np.isfinite(values)):
            raise CellError(start + cell[0], cell[1], bool(np.isinf(block[cell])))
        return Moments.of(block.shape[0], *sparse_moments(block))
    squares = np.zeros(block.shape[1])
    for moments, strip in centred_strips(block, start, height, np.float64):  # noqa: B007
        squares += column_squares(strip)
    return replace(moments, squares=squares)


def observed_moments(block: Block) -> Moments:
    """Return the moments and the ``counts`` of a block's observed cells. Any cell may be a gap.

    The cells that a sparse block does not store are gaps, and it must store no NaN.
    """
    m, n = block.shape
    if is_sparse(block):
        _, column, values = entries(block)
        counts = np.bincount(column, minlength=n).astype(float)
        mean = np.bincount(column, values, n) / counts.clip(1)
        squares = np.bincount(column, (values - mean[column]) ** 2, n)
        return Moments.of(m, mean, squares, counts=counts)
    gaps = np.isnan(block)
    counts = float(m) - gaps.sum(axis=0)
    # About a value of the column itself, a constant column has exactly no spread.
    shift = np.nan_to_num(block[gaps.argmin(axis=0), np.arange(n)])
    centred = subtract_row(block, shift, buffers.empty_like(block, block.dtype))
    np.copyto(centred, 0, where=gaps)
    rest = centred.sum(axis=0, dtype=np.float64) / counts.clip(1)
    centred -= rest.astype(block.dtype)
    np.copyto(centred, 0, where=gaps)
    squares = np.einsum("ij,ij->j", centred, centred, dtype=np.float64)
    return Moments.of(m, shift + rest, squares, counts=counts)


def centred_strips(
    block: Block, start: int, height: int, dtype: DTypeLike
) -> Iterator[tuple[Moments, Array]]:
    """Yield the moments so far, and strips that together have the block's scatter about its mean.

    Each strip has up to ``height`` rows, centred on their own mean, and then one more row, the
    *link*, which adds the scatter between that mean and the earlier strips' (see
    ``Moments.merge_columns``). They share one buffer. The caller sums the ``squares``.
    """
    shape = (min(height, block.shape[0]) + 1, block.shape[1])
    by_columns = not is_sparse(block) and block.strides[0] < block.strides[1]
    buffer = buffers.empty(shape[::-1], dtype).T if by_columns else buffers.empty(shape, dtype)
    moments: Moments | None = None
    for offset, strip in strips(block, height):
        part = _centre_strip(dense(strip), start + offset, buffer)
        moments, link = (part, 0) if moments is None else moments.merge_columns(part)
        buffer[part.rows] = link
        yield moments, buffer[: part.rows + 1]


@np.errstate(invalid="ignore", over="ignore")
def subtract_means(values: Array, out: Array) -> tuple[Array, Array]:
    """Write ``values`` less their column means to ``out``, and return the means in two parts.

    The means are ``shift + rest``, each of shape (n,). ``shift`` is the mean of a few rows, and
    taking it off first spares the sum any large offset.
    """
    shift = values[:: max(len(values) // 16, 1)].mean(axis=0, dtype=out.dtype)
    subtract_row(values, shift, out)
    rest = np.ones(len(values), out.dtype) @ out / len(values)
    subtract_row(out, rest, out)
    return shift.astype(np.float64), rest.astype(np.float64)


def _centre_strip(strip: Array, start: int, buffer: Array) -> Moments:
    """Write the strip's observed rows, less their mean, at the top of ``buffer``."""
    rows, n = strip.shape
    shift, rest = subtract_means(strip, buffer[:rows])
    empty, zeros = np.zeros(n, bool), np.zeros(n)
    if not np.isfinite(rest).all():
        left_out, empty = empty_rows_and_columns(strip, start)
        if left_out.all():
            return Moments(0, zeros, zeros, zeros, empty, first_row=start, empty_rows=rows)
        if left_out.any():
            part = _centre_strip(strip[~left_out], start, buffer)
            first, empty_rows = int(left_out.argmin()), int(left_out.sum())
            return replace(part, first_row=start + first, empty_rows=empty_rows)
        np.copyto(buffer[:rows], 0, where=empty)
        shift[empty] = rest[empty] = 0
    return Moments(rows, shift, rest, squares=zeros, empty=empty, first_row=start)
