"""A block of two bits a cell, as genotypes are stored, whose codes stand for values in a table.

Filling or scaling such a block changes only its table, and its moments come from counting bits. So
every float is written once, in its final form.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, regular_edges, spans

PER_BYTE = 4
CODES = (np.arange(256)[:, None] >> 2 * np.arange(PER_BYTE)) & 3
"""The codes in each byte, shape (256, 4). The first cell is in the lowest bits."""
_LOW_BITS = np.uint64(0x5555555555555555)
_LINES_AT_ONCE = 64
"""The lines whose tables of whole bytes fit in the cache together."""


@dataclass(frozen=True, eq=False)
class Packed:
    """Holds *lines* of ``size`` cells each, which are the block's columns or else its rows."""

    bits: Array
    """Bytes, shape (lines, ceil(size / 4))."""
    size: int
    table: Array
    """What each line's four codes stand for, shape (lines, 4). A gap is NaN."""
    by_columns: bool

    @property
    def shape(self) -> tuple[int, int]:
        return (self.size, len(self.bits)) if self.by_columns else (len(self.bits), self.size)

    @property
    def T(self) -> Packed:
        return replace(self, by_columns=not self.by_columns)

    def toarray(self) -> Array:
        """Return the cells, in the dtype of the table."""
        bits, table = self.bits, self.table
        cells = buffers.empty((*bits.shape, PER_BYTE), table.dtype)
        if not table.strides[0]:  # all the lines share one
            table[0][CODES].take(bits, 0, cells, "wrap")
        elif bits.shape[1] < 128:
            cells[:] = table[np.arange(len(bits))[:, None, None], CODES.take(bits, 0)]
        else:
            firsts = 256 * np.arange(_LINES_AT_ONCE)[:, None]
            for lines in spans(regular_edges(len(bits), _LINES_AT_ONCE)):
                of_bytes = table[lines].take(CODES, 1, mode="wrap").reshape(-1, PER_BYTE)
                of_bytes.take(bits[lines] + firsts[: len(bits[lines])], 0, cells[lines], "wrap")
        cells = cells.reshape(len(bits), PER_BYTE * bits.shape[1])[:, : self.size]
        return cells.T if self.by_columns else cells

    def line_moments(self) -> tuple[Array, Array, Array]:
        """Return the count, mean and centred sum of squares of each line's observed cells."""
        lines, width = self.bits.shape
        padded = np.zeros((lines, width + -width % 8), np.uint8)
        padded[:, :width] = self.bits
        padded[:, width - 1] &= 255 >> 2 * (-self.size % PER_BYTE)
        low, high = (x & _LOW_BITS for x in (padded.view(np.uint64), padded.view(np.uint64) >> 1))
        odd, big, both = (np.bitwise_count(x).sum(1, np.int64) for x in (low, high, low & high))
        counts = np.column_stack([self.size - odd - big + both, odd - both, big - both, both])
        counts[gaps := np.isnan(self.table)] = 0
        values, total = np.where(gaps, 0, self.table.astype(float)), counts.sum(axis=1)
        mean = np.vecdot(counts, values) / total.clip(1)
        return total, mean, np.vecdot(counts, (values - mean[:, None]) ** 2)

    def observed_across(self) -> Array:
        """Return whether any line has a value at each of the ``size`` positions."""
        seen = np.zeros(self.size, bool)
        for lines in spans(regular_edges(len(self.bits), 8)):
            part = Packed(self.bits[lines], self.size, self.table[lines], False)
            seen |= ~np.isnan(part.toarray()).all(axis=0)
            if seen.all():
                break
        return seen


def pack(codes: Array) -> Array:
    """Return ``codes`` from 0 to 3, shape (lines, size), as the ``bits`` of a ``Packed``."""
    padded = np.zeros((len(codes), codes.shape[1] + -codes.shape[1] % PER_BYTE), np.uint8)
    padded[:, : codes.shape[1]] = codes
    # The product gathers the two low bits of each of a word's bytes in its highest byte.
    return np.asarray((padded.view("<u4") * np.uint32(0x01041040)) >> 24, np.uint8)
