"""Finds a text table's delimiter and quote, and has Arrow split its lines into cells."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bigsvd.blocks.source import Array
from bigsvd.io.tables.lines import count_quotes
from bigsvd.io.tables.numbers import is_figure


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """A space stands for any run of blanks."""
    quote: str
    """This is empty if quotes are letters like any other."""

    def parse(self, text: bytes, width: int, block: int, **convert: Any) -> pa.Table:
        """Parse ``width`` columns, named by position, with Arrow's options for converting them."""
        names, quoted = [str(j) for j in range(width)], count_quotes(text, self.quote) > 0
        form = csv.ParseOptions(delimiter=self.delimiter, quote_char=self.quote or False)
        form.newlines_in_values, form.ignore_empty_lines = quoted, self.delimiter != "\x1f"
        reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=block)
        options = (reading, form, csv.ConvertOptions(**convert))
        return csv.read_csv(pa.BufferReader(text), *options, memory_pool=pa.system_memory_pool())

    def unpadded(self, text: bytes) -> bytes:
        """Remove the blank in ``1, "Oslo"``, after which Arrow would not see the quote."""
        if not self.quote or self.delimiter == " " or f" {self.quote}".encode() not in text:
            return text
        quoted = "{0}[^{0}]*{0}".format(re.escape(self.quote))
        pattern = f"({quoted})|({re.escape(self.delimiter)}) +({quoted})"
        return bytes(pc.replace_substring_regex(pa.scalar(text), pattern, r"\1\2\3").as_py())

    def has_stray_quotes(self, text: bytes, rows: Rows) -> bool:
        """Tell whether quotes, as in the words ``"we`` and ``done"``, joined lines of numbers."""
        if rows.closed and rows.heights.max() == 1:
            return False
        lines = Rows(text, replace(self, quote=""))
        full = np.flatnonzero(lines.widths == (width := usual_width(lines.widths)))
        figures = pc.match_substring_regex(lines.take(full, range(width)), r"^[-+.,\de]+$")
        full = full[figures.to_numpy(False).reshape(len(full), width).any(1)]
        return 0 in np.diff(np.searchsorted(np.cumsum(rows.heights), full, "right"))


class Rows:
    """Rows of any lengths, with the ``widths`` in cells and the ``heights`` in lines of each.

    Arrow reads the cells as one long column, in which a marker follows each row.
    """

    def __init__(self, text: bytes, dialect: Dialect) -> None:
        blanks, marker = dialect.delimiter == " ", "\n\x1e\n"
        column = marker.encode().join([*text.splitlines(), b""]).decode()
        column = (column.replace("\t", " ") if blanks else column).replace(dialect.delimiter, "\n")
        text = column.encode()
        nulls = {"null_values": [""], "strings_can_be_null": True}
        nulls |= {"quoted_strings_can_be_null": False, "column_types": {"0": pa.string()}}
        cells = Dialect("\x1f", dialect.quote).parse(text, 1, len(text), **nulls)[0].chunk(0)
        cells = cells.drop_null() if blanks else cells
        ends = np.flatnonzero(pc.equal(cells, "\x1e").fill_null(False).to_numpy(False))
        self.closed = len(cells) - 1 in ends[-1:]
        self.starts = np.concatenate([[0], ends + 1])[:-1]
        self.widths, self.heights = ends - self.starts, np.ones(len(ends), int)
        self.widths -= (self.widths == 1) & cells.is_null().to_numpy(False)[self.starts]
        if dialect.quote and dialect.quote in column:  # Restore what was inside the quotes.
            breaks = np.cumsum(pc.count_substring(cells, marker).fill_null(0))
            self.heights += np.diff(breaks[ends], prepend=0)
            for old, new in ((marker, "\r"), ("\n", dialect.delimiter), ("\r", "\n")):
                cells = pc.replace_substring(cells, old, new)
        self.cells = pc.utf8_trim_whitespace(cells).fill_null("")  # This blanks the markers too.
        self.filled = np.diff(np.cumsum(pc.not_equal(self.cells, ""))[ends], prepend=0)

    def take(self, rows: Array, columns: Sequence[int]) -> pa.Array:
        """Return these cells, row after row. Those past the end of a row are blank."""
        across = np.minimum(np.array(columns, int), self.widths[rows, None])
        return self.cells.take((self.starts[rows, None] + across).ravel())

    def __getitem__(self, row: int) -> list[str]:
        return list(self.cells.slice(self.starts[row], self.widths[row]).to_pylist())


def usual_width(widths: Any) -> int:
    """Return the commonest number of cells. Short lines, such as titles, count for less."""
    distinct, counts = np.unique(widths, return_counts=True)
    return int(max(zip(counts * np.minimum(distinct, 4), distinct, strict=True))[1])


def find_delimiter(text: bytes) -> str:
    """Choose the delimiter under which most lines have one length, and their cells are numbers."""
    lines = [line for line in text.splitlines() if line.strip()]
    plain = [line for line in lines if not line.startswith(b"#")]
    text = b"\n".join((plain if plain[1:] else lines)[-40:])

    def merit(dialect: Dialect) -> float:
        rows = Rows(dialect.unpadded(text), dialect)
        if (width := usual_width([0, *rows.widths])) < 2:
            return 0
        regular = np.flatnonzero(rows.widths == width)
        cells = rows.take(regular[-10:], range(min(width, 50))).to_pylist()
        share = rows.heights[regular].sum() / (text.count(b"\n") + 1)
        return float(share + np.mean([*map(is_figure, cells)]) - 0.3 * (dialect.delimiter == " "))

    quotes = {"", '"' * (b'"' in text)}
    present = (x for x in ("::", *"\t;,| ") if x.encode() in text)
    merits = {x: max(merit(Dialect(x, quote)) for quote in quotes) for x in present}
    return max((x for x in merits if merits[x]), key=merits.__getitem__, default=",")
