"""A block of genotypes at two bits a cell, whose codes stand for the values in a small table.

Filling or scaling such a block changes only its table, and its moments come from counting bits. So
a float is written once, in its final form, or not at all: see ``lookups.py``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, Source, length, regular_edges, spans

PER_BYTE = 4
COUNTS = np.array([2, np.nan, 1, 0], np.float32)
"""The count of alleles that each of PLINK's four codes stands for."""
GAP = 1
CODES = ((np.arange(256)[:, None] >> 2 * np.arange(PER_BYTE)) & 3).astype(np.uint8)
"""The codes in each byte, shape (256, 4). The first cell is in the lowest bits."""
SHORTEST = 128
"""A line of fewer cells does not repay a table of its own."""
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
    """What each line's codes stand for, shape (lines, 4): ``a + b * COUNTS``, and any for a gap."""
    by_columns: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return (self.size, len(self.bits)) if self.by_columns else (len(self.bits), self.size)

    @property
    def T(self) -> Packed:
        return replace(self, by_columns=not self.by_columns)

    @property
    def complete(self) -> bool:
        """Whether every code stands for a number, so that no cell can be a gap."""
        return not np.isnan(self.table).any()

    def lines(self, chosen: slice | Array) -> Packed:
        return replace(self, bits=self.bits[chosen], table=self.table[chosen])

    def toarray(self) -> Array:
        """Return the cells, in the dtype of the table."""
        bits, table = self.bits, self.table
        cells = buffers.empty((*bits.shape, PER_BYTE), table.dtype)
        if not table.strides[0] and len(table):  # All the lines share one.
            table[0][CODES].take(bits, 0, cells, "wrap")
        else:
            firsts = 256 * np.arange(_LINES_AT_ONCE)[:, None]
            for lines in spans(regular_edges(len(bits), _LINES_AT_ONCE)):
                of_bytes = table[lines].take(CODES, 1, mode="wrap").reshape(-1, PER_BYTE)
                of_bytes.take(bits[lines] + firsts[: length(lines)], 0, cells[lines], "wrap")
        cells = cells.reshape(len(bits), PER_BYTE * bits.shape[1])[:, : self.size]
        return cells.T if self.by_columns else cells

    def padded(self, lines: int) -> Array:
        """Return a copy of the bits, padded with zeros to whole 64-bit words and to ``lines``."""
        count, width = self.bits.shape
        padded = buffers.empty((lines, width + -width % 8), np.uint8)
        padded[:count, :width], padded[:, width:], padded[count:] = self.bits, 0, 0
        padded[:, width - 1] &= 255 >> 2 * (-self.size % PER_BYTE)
        return padded

    def line_moments(self) -> tuple[Array, Array, Array]:
        """Return the count, mean and centred sum of squares of each line's observed cells."""
        words = self.padded(len(self.bits)).view(np.uint64)
        low = np.bitwise_and(words, _LOW_BITS, out=buffers.empty_like(words, words.dtype))
        bits, odd = _set_bits(words), _set_bits(low)
        words >>= 1
        both = _set_bits(np.bitwise_and(words, low, out=low))
        counts = np.array([self.size - bits + both, odd - both, bits - odd - both, both])
        counts[gaps := np.isnan(self.table.T)] = 0
        values, total = np.where(gaps, 0, self.table.T.astype(float)), counts.sum(axis=0)
        mean = (counts * values).sum(axis=0) / total.clip(1)
        return total, mean, (counts * (values - mean) ** 2).sum(axis=0)

    def observed_across(self) -> Array:
        """Return whether any line has a value at each of the ``size`` positions."""
        seen = np.zeros(self.size, bool)
        for first in range(0, len(self.bits), 16):
            cells = self.lines(slice(first, first + 16)).toarray()
            seen |= ~np.isnan(cells).all(axis=int(self.by_columns))
            if seen.all():
                break
        return seen


def _set_bits(words: Array) -> Array:
    return np.asarray(np.bitwise_count(words).sum(axis=1, dtype=np.int64))


def pack(codes: Array) -> Array:
    """Return ``codes`` from 0 to 3, shape (lines, size), as the ``bits`` of a ``Packed``."""
    padded = np.zeros((len(codes), codes.shape[1] + -codes.shape[1] % PER_BYTE), np.uint8)
    padded[:, : codes.shape[1]] = codes
    # The product gathers the two low bits of each of a word's bytes in its highest byte.
    return np.asarray((padded.view("<u4") * np.uint32(0x01041040)) >> 24, np.uint8)


class Repacked(Source):
    """The cells at ``positions`` of each row of ``bits``, a source of packed bytes."""

    def __init__(self, bits: Source, positions: Array) -> None:
        self.bits, self.positions, width = bits, positions, -(-len(positions) // PER_BYTE)
        shape, edges = (bits.shape[0], width), np.array([0, width])
        self.layout = replace(bits.layout, shape=shape, column_edges=edges)

    def read(self, rows: slice, columns: slice) -> Array:
        chosen = self.positions[PER_BYTE * columns.start : PER_BYTE * columns.stop]
        bits, shifts = self.bits.read(rows, self.bits.all_columns), 2 * (chosen % PER_BYTE)
        out = buffers.empty((length(rows), length(columns)), np.uint8)
        for lines in spans(regular_edges(len(out), 2**18 // max(len(chosen), 1))):
            codes = bits[lines].take(chosen // PER_BYTE, 1) >> shifts.astype(np.uint8)
            out[lines] = pack(codes & 3)
        return out

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.bits.footprint(rows, self.bits.all_columns) + self.nbytes(rows, columns)
