"""Lazy products of a source with a small matrix: rows to scores, and scores back to rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import COMPILER_BYTES, dense, first_cell, mapped, strips, times
from bigsvd.blocks.narrow import Narrow, narrowed
from bigsvd.blocks.packed import Packed
from bigsvd.blocks.source import Array, Block, Layout, Source, length, pieces
from bigsvd.blocks.views import View, transposed
from bigsvd.errors import CellError

TILE_BYTES = 16_000_000
STRIP_BYTES = 2_000_000
"""The base is read in tiles, and a dense tile is multiplied in strips that stay in the cache."""


@dataclass(frozen=True, eq=False)
class Projection:
    """Gives the scores of a row x, as ``((x - mean) * factors) @ components.T / divisors``.

    ``mean`` and ``factors`` have shape (n,), and ``divisors`` has shape (k,).
    """

    components: Array
    """Shape (k, n), with NaN in the columns that the model does not use."""
    mean: Array
    factors: Array
    divisors: Array
    centre_first: bool = False
    """Whether the mean is so large that it must go before multiplying, at the price of a copy."""
    with_squares: bool = False
    """Whether to add a last column: the sum of the squares of each centred and scaled row."""


class Projected(Source):
    """The scores of ``base``, shape (m, k), summed over tiles so that any chunks will do.

    A row with no observed cell gets NaN; any other gap is an error. Genotypes are multiplied by
    look-up if it is ``compiled``.
    """

    def __init__(
        self,
        base: Source,
        projection: Projection,
        dtype: np.dtype,
        name: str,
        compiled: bool = False,
    ) -> None:
        self.base, self.projection, self.name = narrowed(base) or base, projection, name
        self.compiled = compiled
        k = len(projection.components) + projection.with_squares
        self.layout = Layout(
            (base.shape[0], k),
            dtype,
            base.layout.row_edges,
            np.array([0, k]),
            effort=base.total_bytes,
            divisible=base.layout.divisible,
            remote=base.layout.remote,
        )

    def read(self, rows: slice, columns: slice) -> Block:
        scores = np.zeros((length(rows), self.shape[1]), self.layout.dtype)
        # For each row: a column where it has a gap, or else -1; and whether any cell is observed.
        gap, seen = np.full(length(rows), -1), np.zeros(length(rows), bool)
        bands, parts = self._tiles(rows)
        for part in parts:
            product = Product(self.projection, part, self.layout.dtype)
            for strip, top in (x for band in bands for x in self._strips(band, part)):
                span = slice(top - rows.start, top - rows.start + strip.shape[0])
                scores[span] += self._scores(product, strip, top, gap[span], seen[span])
                del strip
        if (partial := seen & (gap >= 0)).any():
            row = int(partial.argmax())
            raise CellError(rows.start + row, int(gap[row]), False, self.name)
        scores[~seen] = np.nan
        return scores[:, columns]

    def _strips(self, band: slice, part: slice) -> Iterator[tuple[Block, int]]:
        """Yield the strips of a tile, each with its first row."""
        base, height = self.base, self._height(band, part)
        if not isinstance(base, Narrow):
            return ((x, band.start + top) for top, x in strips(base.read(band, part), height))
        widened = base.strips(band, part, height, self.compiled)
        return (
            (x if isinstance(x, Packed) and x.complete else dense(x), top) for x, top in widened
        )

    def _height(self, band: slice, part: slice) -> int:
        base = self.base
        whole = base.layout.sparse or (isinstance(base, Narrow) and base.widening.axis is not None)
        return length(band) if whole else max(STRIP_BYTES // (length(part) * 4), 64)

    def _tile_bytes(self, band: slice, part: slice) -> int:
        if not isinstance(base := self.base, Narrow):
            return base.footprint(band, part)
        strip = slice(band.start, min(band.start + self._height(band, part), band.stop))
        stored = base.stored.footprint(*base.widening.stored_box(band, part))
        return stored + base.strip_footprint(strip, part) + COMPILER_BYTES * self.compiled

    def _scores(self, product: Product, strip: Block, top: int, gap: Array, seen: Array) -> Array:
        """Return the strip's share of the scores, and update ``gap`` and ``seen`` in place."""
        scores, first = product.of(strip), product.columns.start
        not_finite = ~np.isfinite(scores[:, 0])
        seen |= ~not_finite & product.used.any()
        if not_finite.any():
            rows = np.flatnonzero(not_finite)
            values = np.where(product.used, dense(strip[rows]), 0)
            if cell := first_cell(values, np.isinf):
                raise CellError(top + int(rows[cell[0]]), first + cell[1], True, self.name)
            gaps = np.isnan(values)
            gap[rows] = np.where(gaps.any(axis=1), first + gaps.argmax(axis=1), gap[rows])
            seen[rows] |= (~gaps & product.used).any(axis=1)
        return scores

    def footprint(self, rows: slice, columns: slice) -> int:
        bands, parts = self._tiles(rows)
        tile = max(self._tile_bytes(band, parts[0]) for band in bands[:64])
        strip = min(2 * STRIP_BYTES, 2 * self.base.nbytes(bands[0], parts[0]))
        operand = length(parts[0]) * (self.shape[1] + 4) * 12
        return tile + strip + operand + 2 * self.nbytes(rows, self.all_columns) + 9 * length(rows)

    def _tiles(self, rows: slice) -> tuple[list[slice], list[slice]]:
        """Return the spans of rows, and of the base's columns, whose crossings are the tiles."""
        base, layout = self.base, self.base.layout
        # Bits are unpacked a whole tile at a time, which should then stay in the cache.
        unpacked = isinstance(base, Narrow) and base.widening.axis is not None and not self.compiled
        size = STRIP_BYTES if unpacked else TILE_BYTES
        row_bytes = max(base.nbytes(rows, base.all_columns) // max(length(rows), 1), 1)
        bands = pieces(layout.row_edges, rows, max(size // row_bytes, 256))
        count = -(-base.nbytes(bands[0], base.all_columns) // size)
        width = -(-base.shape[1] // max(count, 1))
        return bands, pieces(layout.column_edges, base.all_columns, width)


def repays_compiling(source: Source) -> bool:
    """Return whether ``source`` holds so many genotypes that its scores are quicker by look-up."""
    narrow = narrowed(transposed(source)) if source.total_bytes > 3e9 else None
    return bool(narrow and narrow.packed)


class Product:
    """The part of a projection that applies to one span of columns, ready in ``dtype``."""

    def __init__(self, projection: Projection, columns: slice, dtype: np.dtype) -> None:
        self.projection, self.columns = projection, columns
        self.used = ~np.isnan(projection.components[0, columns])
        self.mean = np.where(self.used, projection.mean[columns], 0)
        self.factors = np.where(self.used, projection.factors[columns], 0)
        right = projection.components[:, columns].T * self.factors[:, None] / projection.divisors
        right[~self.used] = 0
        self.right = np.ascontiguousarray(right, dtype)
        self.shift = self.mean.astype(dtype)  # ``rest`` makes up for what this rounds away
        self.offset = (self.mean @ self.right).astype(dtype)
        self.rest = ((self.mean - self.shift) @ self.right).astype(dtype)
        self.uses_all = bool(self.used.all())

    @np.errstate(invalid="ignore")
    def of(self, strip: Block) -> Array:
        """Return the scores from these columns alone. A row with a gap gets NaN."""
        projection = self.projection
        explicit = projection.centre_first or projection.with_squares or not self.uses_all
        if explicit and isinstance(strip, np.ndarray):
            centred = strip - self.shift
            if not self.uses_all:
                np.copyto(centred, 0, where=~self.used)
            scores = centred @ self.right - self.rest
            if not projection.with_squares:
                return np.asarray(scores)
            return np.column_stack([scores, np.square(centred, out=centred) @ self.factors**2])
        scores = times(strip, self.right)
        scores -= self.offset
        if not projection.with_squares:
            return scores
        weights = self.factors**2
        squares = times(mapped(strip, lambda x: np.square(x, dtype=float)), weights)
        squares += self.mean**2 @ weights - 2 * times(strip, self.mean * weights)
        return np.column_stack([scores, squares])


class Expanded(View):
    """Rebuilds rows, shape (m, n), as ``(scores * divisors) @ components / factors + mean``."""

    def __init__(self, base: Source, projection: Projection, **changes: Any) -> None:
        self.projection, shape = projection, (base.shape[0], projection.components.shape[1])
        super().__init__(base, shape=shape, column_edges=None, nnz=None, resident=False, **changes)

    def read(self, rows: slice, columns: slice) -> Block:
        projection, dtype = self.projection, self.layout.dtype
        multipliers = np.nan_to_num(projection.divisors, posinf=0).astype(dtype)
        scores = dense(self.base.read(rows, self.base.all_columns)) * multipliers
        values = scores @ projection.components[:, columns].astype(dtype, copy=False)
        factors = projection.factors[columns]
        if (factors != 1).any():  # a column of no weight comes back as its mean
            values *= (1 / np.where(factors, factors, np.inf)).astype(dtype)
        values += projection.mean[columns].astype(dtype)
        return np.asarray(values)

    def footprint(self, rows: slice, columns: slice) -> int:
        scores = self.base.all_columns
        reading = self.base.footprint(rows, scores) + self.base.nbytes(rows, scores)
        return reading + self.nbytes(rows, columns) + 32 * length(columns)
