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
from bigsvd.io.raw import count_bytes
from bigsvd.io.tables.lines import count_quotes
from bigsvd.io.tables.numbers import is_figure
from bigsvd.io.tables.views import as_cell, as_numpy, taken, without_nulls


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """A space stands for any run of blanks."""
    quote: str
    """This is empty if quotes are letters like any other."""

    def parse(
        self, text: bytes, width: int, block: int, skip_empty: bool, **convert: Any
    ) -> pa.Table:
        """Parse ``width`` columns, named by position, with Arrow's options for converting them."""
        names, quoted = [str(j) for j in range(width)], count_quotes(text, self.quote) > 0
        form = csv.ParseOptions(delimiter=self.delimiter, quote_char=self.quote or False)
        form.newlines_in_values, form.ignore_empty_lines = quoted, skip_empty
        reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=block)
        options = (reading, form, csv.ConvertOptions(**convert))
        return csv.read_csv(pa.BufferReader(text), *options, memory_pool=pa.system_memory_pool())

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
        quoted, blanks = count_quotes(text, dialect.quote), dialect.delimiter == " "
        if not text.isascii():
            text.decode()  # This raises the error for another encoding.
        if quoted and not blanks and b" " in text:  # Arrow would not see the quote in 1, "Oslo".
            cell = "{0}[^{0}]*{0}".format(re.escape(dialect.quote))
            pattern = f"({cell})|({re.escape(dialect.delimiter)}) +({cell})"
            text = pc.replace_substring_regex(as_cell(text), pattern, r"\1\2\3")[0].as_py()
        lines, marker = (text.replace(b"\t", b" ") if blanks else text).splitlines(), "\n\x1e\n"
        column = marker.encode().join([*lines, b""]).replace(dialect.delimiter.encode(), b"\n")
        convert = {"column_types": {"0": pa.string()}, "check_utf8": False}
        convert |= {"null_values": ["\x1e"], "strings_can_be_null": True}
        table = Dialect("\x1f", dialect.quote).parse(column, 1, len(column), blanks, **convert)
        ends = as_numpy(pc.indices_nonzero(table[0].chunk(0).is_null())).astype(int)
        cells = without_nulls(table[0].chunk(0))
        self.closed = len(cells) - 1 in ends[-1:]
        self.starts = np.concatenate([[0], ends + 1])[:-1]
        self.widths, self.heights = ends - self.starts, np.ones(len(ends), int)
        if quoted and len(cells) < count_bytes(column, "\n"):  # Restore what was inside quotes.
            breaks = np.cumsum(as_numpy(pc.count_substring(cells, marker)))
            self.heights += np.diff(breaks[ends], prepend=0)
            for old, new in ((marker, "\r"), ("\n", dialect.delimiter), ("\r", "\n")):
                cells = pc.replace_substring(cells, old, new)
        self.widths *= np.array([*map(bool, lines)])[np.cumsum(self.heights) - self.heights]
        padded = b" " in column or b"\t" in column
        self.cells = pc.utf8_trim_whitespace(cells) if padded else cells
        is_filled = as_numpy(pc.binary_length(self.cells)) > 0
        self.filled = np.add.reduceat(is_filled, [*self.starts, len(cells) - 1], dtype=int)[:-1]

    def take(self, rows: Array, columns: Array | Sequence[int]) -> pa.Array:
        """Return these cells, row after row. Those past the end of a row are blank."""
        across = np.minimum(np.asarray(columns, int), self.widths[rows, None])
        return taken(self.cells, self.starts[rows, None] + across)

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
    text = b"\n".join((plain if plain[1:] else lines)[-2 if len(text) > 1_000_000 else -40 :])

    def merit(dialect: Dialect) -> float:
        rows = Rows(text, dialect)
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
