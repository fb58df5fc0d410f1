"""Counts rows, finds column means, and holds gaps to the rule: whole rows and columns only."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, first_cell, sparse_moments, strips
from bigsvd.blocks.source import Array, Block
from bigsvd.errors import CellError


@dataclass(frozen=True, eq=False)
class Census:
    """Of a run of rows. Rows with no observed cell are left out, and counted."""

    rows: int
    shift: Array
    rest: Array
    """The mean is ``shift + rest``. In two parts, differences of means survive large offsets."""
    empty: Array
    """Which columns have no observed cell. They count as zeros."""
    first_row: int = 0
    empty_rows: int = 0
    fade: float = 1.0
    """The mean weight of a row, which is under 1 once some have been partly forgotten."""

    @property
    def weight(self) -> float:
        return self.rows * self.fade

    @property
    def mean(self) -> Array:
        return np.asarray(self.shift + self.rest)

    def merge(self, other: Census) -> tuple[Census, Array]:
        """Both runs, and the row whose outer product joins their scatters (Chan et al., 1979)."""
        empty_rows = self.empty_rows + other.empty_rows
        if not (self.rows and other.rows):
            kept = self if self.rows else other
            return replace(kept, empty_rows=empty_rows), np.zeros_like(self.rest)
        if (differs := self.empty != other.empty).any():
            column = int(differs.argmax())
            raise CellError((self if self.empty[column] else other).first_row, column, False)
        rows, weight = self.rows + other.rows, self.weight + other.weight
        step = (other.shift - self.shift) + (other.rest - self.rest)
        rest = self.rest + step * (other.weight / weight)
        merged = replace(self, rows=rows, rest=rest, empty_rows=empty_rows, fade=weight / rows)
        return merged, step * np.sqrt(self.weight * other.weight / weight)


def centred_strips(
    block: Block, start: int, height: int, dtype: np.dtype[Any]
) -> Iterator[tuple[Census, Array]]:
    """Strips of rows that, stacked, have the block's scatter about its mean; and the census so far.

    Each strip is centred on its own mean before anything is multiplied, and carries one more row
    that joins it to those before. The strips share one buffer.
    """
    tallest, n = min(height, block.shape[0]), block.shape[1]
    by_columns = isinstance(block, np.ndarray) and block.strides[0] < block.strides[1]
    shape = (tallest + 1, n)
    buffer = buffers.empty(shape[::-1], dtype).T if by_columns else buffers.empty(shape, dtype)
    census = None
    for offset, strip in strips(block, height):
        part = _centre(dense(strip), start + offset, buffer)
        census, buffer[part.rows] = census.merge(part) if census else (part, 0)
        yield census, buffer[: part.rows + 1]


def sparse_census(block: Block, start: int) -> tuple[Census, Array]:
    """The census of a sparse block, and each column's sum of squares about its mean."""
    if cell := first_cell(block, lambda values: ~np.isfinite(values)):
        raise CellError(start + cell[0], cell[1], bool(np.isinf(block[cell])))
    mean, squares = sparse_moments(block)
    return Census(block.shape[0], mean, np.zeros_like(mean), np.zeros(len(mean), bool)), squares


def finite_rows(sample: Array) -> Array:
    """A sample without its empty rows, and with zeros for other bad cells: a sweep names those."""
    if np.isfinite(sample).all():
        return sample
    return np.nan_to_num(sample[~np.isnan(sample).all(axis=1)], posinf=0, neginf=0)


def screen(strip: Array, start: int) -> tuple[Array, Array]:
    """Which rows and which columns have no observed cell. Any other gap is an error."""
    if cell := first_cell(strip, np.isinf):
        raise CellError(start + cell[0], cell[1], True)
    gaps = np.isnan(strip)
    empty_rows, empty_columns = gaps.all(axis=1), gaps.all(axis=0)
    gaps[empty_rows] = False
    gaps &= ~empty_columns
    if cell := first_cell(gaps, np.asarray):
        raise CellError(start + cell[0], cell[1], False)
    return np.asarray(empty_rows), np.asarray(empty_columns)


@np.errstate(invalid="ignore", over="ignore")
def _centre(strip: Array, start: int, buffer: Array) -> Census:
    """Write the strip's rows, less their mean, at the top of ``buffer``."""
    rows, n = strip.shape
    shift = strip[:: max(rows // 16, 1)].mean(axis=0, dtype=buffer.dtype)
    centred = np.subtract(strip, shift, out=buffer[:rows])
    rest = np.ones(rows, buffer.dtype) @ centred / rows
    empty = np.zeros(n, bool)
    if not np.isfinite(rest).all():
        left_out, empty = screen(strip, start)
        if left_out.all():
            return Census(0, np.zeros(n), np.zeros(n), empty, start, rows)
        if left_out.any():
            part = _centre(strip[~left_out], start, buffer)
            first, empty_rows = int(left_out.argmin()), int(left_out.sum())
            return replace(part, first_row=start + first, empty_rows=empty_rows)
        np.copyto(centred, 0, where=empty)
        shift[empty] = rest[empty] = 0
    centred -= rest
    return Census(rows, shift.astype(np.float64), rest.astype(np.float64), empty, start)
