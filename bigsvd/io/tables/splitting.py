"""Splits a text file into chunks of whole lines, and the lines into cells with Arrow's parser."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.io.formats import extension
from bigsvd.io.raw import count_bytes
from bigsvd.io.tables.numbers import is_number
from bigsvd.io.tables.views import as_cell, taken, without_nulls
from bigsvd.paths import DataPath

_BLANK_PENALTY = 0.3
"""What counts against a blank as the delimiter, since blanks are common inside cells too."""
_HEAD_BYTES = 100_000
"""The size of the chunks from which a table's first lines are judged."""
_ROOM_TO_READ_AHEAD = 400_000_000
"""From this budget on, its slack covers the blocks of a remote file that are fetched early."""


class TextFile:
    """A file in any encoding, whose lines must be short enough to parse in ``memory`` bytes."""

    def __init__(self, path: DataPath, encoding: str | None, memory: int) -> None:
        self.path, self.memory = path, max(memory, 8_000_000)
        with path.open(extension(path.name)[1]) as file:
            start = file.read(1_000_000)
        if encoding is None and not start.isascii():
            from bs4 import UnicodeDammit

            if len(start) == 1_000_000 and b"\0" not in start:  # It may end in half a letter.
                start = start.rstrip(bytes(range(128, 256)))
            encoding = UnicodeDammit(start, user_encodings=["utf-8", "cp1252"]).original_encoding
        self.encoding = codecs.lookup(encoding or "utf-8").name
        self._needs_decoding = self.encoding != "utf-8" or re.search(rb"\r[^\n]", start)  # lone CR

    def chunks(self, skip: int, size: int, quote: str = '"') -> Iterator[tuple[int, bytes]]:
        """Yield (its first line's number, about ``size`` bytes of UTF-8), after line ``skip``."""
        most_bytes, most_cells = min(64_000_000, self.memory // 8), self.memory // 400
        ahead = size > _HEAD_BYTES and self.memory > _ROOM_TO_READ_AHEAD
        opened = self.path.open(extension(self.path.name)[1], ahead)
        file: Any = io.BufferedReader(cast(Any, opened))
        file = io.TextIOWrapper(file, self.encoding) if self._needs_decoding else file
        to_utf8: Any = str.encode if self._needs_decoding else bytes

        def read_line() -> bytes:
            line: bytes = to_utf8(file.readline(most_bytes + 1))
            if len(line) > most_bytes or max(count_bytes(line, x) for x in ",;\t| ") > most_cells:
                raise InputError(
                    f"{self.path.name} has a line of over {most_bytes:,} bytes or {most_cells:,} "
                    "cells; a larger memory= allows more, up to 64MB a line"
                )
            return line

        with file:
            number = 1 + sum(1 for _ in islice(iter(read_line, b""), skip))
            while chunk := to_utf8(file.read(size)) + read_line():
                inside_quotes = count_bytes(chunk, quote) % 2
                for line in islice(iter(read_line, b""), 1000 if inside_quotes else 0):
                    chunk += line
                    if count_bytes(line, quote) % 2 or len(chunk) > size + most_bytes:
                        break
                yield number, chunk.removeprefix(codecs.BOM_UTF8) if number == 1 else chunk
                number += count_bytes(chunk, "\n")

    def first_lines(self, skip: int) -> bytes:
        """Return 20 lines or more that are not comments, or as few as two of a very wide table."""
        text = b""
        for index, (_, chunk) in enumerate(self.chunks(skip, _HEAD_BYTES)):
            text += chunk
            if len(re.findall(rb"\n[^#]", text)) > 20 or (index > 0 and len(text) > 1_000_000):
                break
        if b"\0" in text:
            raise InputError(f"{self.path.name} is not a text table: it holds binary data")
        return text or b"\n"


class Dialect(NamedTuple):
    """A ``delimiter`` of " " is any run of blanks. A ``quote`` of "" means that none is special."""

    delimiter: str
    quote: str

    def parse(self, text: bytes, width: int, block: int, convert: Any, **more: Any) -> pa.Table:
        """Parse ``width`` columns, named by position, with Arrow's convert and parse options."""
        names = [str(j) for j in range(width)]
        reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=block)
        parsing = csv.ParseOptions(delimiter=self.delimiter, quote_char=self.quote or False, **more)
        options = (reading, parsing, csv.ConvertOptions(**convert))
        return csv.read_csv(pa.BufferReader(text), *options, memory_pool=pa.system_memory_pool())

    def joins_lines(self, text: bytes, rows: "Rows") -> bool:
        """Tell whether quotes, as in the words ``"we`` and ``done"``, joined lines of numbers."""
        if rows.closed and rows.heights.max() == 1:
            return False
        lines = Rows(text, Dialect(self.delimiter, ""))
        full = np.flatnonzero(lines.widths == (width := usual_width(lines.widths)))
        numbers = pc.match_substring_regex(lines.take(full, range(width)), r"^[-+.,\de]+$")
        data_lines = full[numbers.to_numpy(False).reshape(len(full), width).any(1)]
        row_of_each = np.searchsorted(np.cumsum(rows.heights), data_lines, "right")
        return len(set(row_of_each)) < len(data_lines)


class Rows:
    """The cells of rows that may differ in length. ``closed`` is false if a quote is left open.

    For each row, ``widths`` counts its cells, ``filled`` those with text, and ``heights`` lines.
    """

    def __init__(self, text: bytes, dialect: Dialect) -> None:
        quoted, blanks = count_bytes(text, dialect.quote) > 0, dialect.delimiter == " "
        if not text.isascii():
            text.decode()  # This raises the error for another encoding.
        if quoted and not blanks and b" " in text:  # Arrow would not see the quote in 1, "Oslo".
            cell = "{0}[^{0}]*{0}".format(re.escape(dialect.quote))
            pattern = f"({cell})|({re.escape(dialect.delimiter)}) +({cell})"
            text = pc.replace_substring_regex(as_cell(text), pattern, r"\1\2\3")[0].as_py()
        # Arrow refuses ragged rows. So it gets one cell on each line, and a marker after each row.
        lines, marker = (text.replace(b"\t", b" ") if blanks else text).splitlines(), "\n\x1e\n"
        column = marker.encode().join([*lines, b""]).replace(dialect.delimiter.encode(), b"\n")
        convert = {"column_types": {"0": pa.string()}, "check_utf8": False}
        convert |= {"null_values": [marker[1]], "strings_can_be_null": True}  # a null ends a row
        more = {"ignore_empty_lines": blanks, "newlines_in_values": quoted}
        parsed = Dialect("\x1f", dialect.quote).parse(column, 1, len(column), convert, **more)[0]
        ends = np.from_dlpack(pc.indices_nonzero(parsed.chunk(0).is_null())).astype(int)
        cells = without_nulls(parsed.chunk(0))
        self.closed = len(ends) > 0 and ends[-1] == len(cells) - 1
        self.starts = np.concatenate([[0], ends + 1])[:-1]
        self.widths, self.heights = ends - self.starts, np.ones(len(ends), int)
        if quoted and len(cells) < count_bytes(column, "\n"):  # Undo the splitting inside quotes.
            breaks = np.cumsum(np.from_dlpack(pc.count_substring(cells, marker)))
            self.heights += np.diff(breaks[ends], prepend=0)
            for old, new in ((marker, "\r"), ("\n", dialect.delimiter), ("\r", "\n")):
                cells = pc.replace_substring(cells, old, new)
        first_lines = np.cumsum(self.heights) - self.heights
        self.widths[np.array([not line for line in lines])[first_lines]] = 0
        self.cells = pc.utf8_trim_whitespace(cells) if b" " in column or b"\t" in column else cells
        is_filled = np.from_dlpack(pc.binary_length(self.cells)) > 0
        self.filled = np.add.reduceat(is_filled, [*self.starts, len(cells) - 1], dtype=int)[:-1]

    def take(self, rows: Array, columns: Array | Sequence[int]) -> pa.Array:
        """Return these cells, row after row. Those past the end of a row are blank."""
        offsets = np.minimum(np.asarray(columns, int), self.widths[rows, None])
        return taken(self.cells, self.starts[rows, None] + offsets)

    def __getitem__(self, row: int) -> list[str]:
        return list(self.cells.slice(self.starts[row], self.widths[row]).to_pylist())


def usual_width(widths: Any) -> int:
    """Return the commonest number of cells. Short lines, such as titles, count for less."""
    distinct, counts = np.unique(widths, return_counts=True)
    return int(max(zip(counts * np.minimum(distinct, 4), distinct, strict=True))[1])


def find_delimiter(text: bytes) -> str:
    """Choose the delimiter under which most lines have one length, and their cells are numbers."""
    lines = [line for line in text.splitlines() if line.strip()]
    if len(uncommented := [line for line in lines if not line.startswith(b"#")]) > 1:
        lines = uncommented
    text = b"\n".join(lines[-2:] if len(text) > 1_000_000 else lines[-40:])

    def score(dialect: Dialect) -> float:
        rows = Rows(text, dialect)
        if (width := usual_width([0, *rows.widths])) < 2:
            return 0
        regular = np.flatnonzero(rows.widths == width)
        regular_share = rows.heights[regular].sum() / (text.count(b"\n") + 1)
        cells = rows.take(regular[-10:], range(min(width, 50))).to_pylist()
        penalty = _BLANK_PENALTY if dialect.delimiter == " " else 0
        return float(regular_share + np.mean([is_number(x) for x in cells]) - penalty)

    quotes = ("", '"') if b'"' in text else ("",)
    scores: dict[str, float] = {}
    for mark in ("::", "\t", ";", ",", "|", " "):
        beaten = mark == " " and max(scores.values(), default=0) >= 2 - _BLANK_PENALTY
        if mark.encode() in text and not beaten:
            scores[mark] = max(score(Dialect(mark, quote)) for quote in quotes)
    return max((x for x in scores if scores[x]), key=lambda x: scores[x], default=",")
