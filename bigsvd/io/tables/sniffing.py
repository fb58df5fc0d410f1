"""Learns from the start of a text table how it is written, and where its data begins."""

from __future__ import annotations

import codecs
import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TextIO

from bigsvd.errors import InputError, ParameterError
from bigsvd.io.formats import extension
from bigsvd.io.places import Place
from bigsvd.io.tables.cells import GAPS, Numbers, Row, decimal_votes
from bigsvd.io.tables.heading import column_names, find_heading, is_units, width_of
from bigsvd.options.reading import ReadOptions, listed

_ENCODINGS = ("utf_8", "utf_16", "cp1252")
_SAMPLE_BYTES = 100_000
_FEWEST_LINES, _MOST_LINES = 20, 1000


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    """A space stands for any run of blanks."""
    old_line_ends: bool = False
    """Whether lines end in a carriage return alone."""

    @property
    def suits_arrow(self) -> bool:
        """Whether the file is UTF-8 with line feeds, and so needs no decoding."""
        return codecs.lookup(self.encoding).name == "utf-8" and not self.old_line_ends

    def rows(self, lines: Any) -> Iterator[tuple[int, Row]]:
        """Each row, with the number of its last line from 1. A comment is an empty row."""
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        return ((reader.line_num, row) for row in reader)


@dataclass(frozen=True)
class Shape:
    """A text table, as its first lines show it."""

    dialect: Dialect
    numbers: Numbers
    skip: int
    """The lines before the first row of data."""
    names: list[str]
    """Empty text for a column that has neither a name nor any cells."""
    named: bool
    sample: list[Row]


def open_text(place: Place, encoding: str) -> TextIO:
    return io.TextIOWrapper(place.open(extension(place.name)[1]), encoding)


def sniff(place: Place, options: ReadOptions, header: bool | None = None) -> Shape:
    encoding = options.encoding or _encoding(place)
    with open_text(place, encoding) as file:
        lines = file.readlines(_SAMPLE_BYTES)[:_MOST_LINES]
        lines += islice(file, max(_FEWEST_LINES - len(lines), 0))
        ended, ends = not file.read(1), listed(file.newlines)
    if any("\0" in line for line in lines):
        raise InputError(f"{place.name} is not a text table: it holds binary data")
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    dialect = Dialect(encoding, _delimiter(lines, options), "\r" in ends)
    rows = [(line, row) for line, row in dialect.rows(lines) if any(map(str.strip, row))]
    rows = rows if ended or len(rows) < 3 else rows[:-1]  # the sample may end inside a row
    gaps = GAPS | {str(marker).strip().lower() for marker in listed(options.missing)}
    remarks = {line: row for line, row in rows if Numbers().is_remark(row)}
    if not (rows := [(line, row) for line, row in rows if line not in remarks]):
        raise InputError(f"{place.name} has no rows")
    cells = [row for _, row in rows]
    numbers = Numbers(options.decimal or _decimal(cells, place), gaps)
    header = header if options.header is None else options.header
    start, named = find_heading(cells, numbers, header, place.name)
    line, body = rows[start][0], cells[start + named :]
    heading = cells[start] if named else None
    if named and body[1:] and is_units(body[0], numbers):
        line, body = rows[start + 1][0], body[1:]
    elif not named:
        line -= 1 + sum(cell.count("\n") for cell in body[0])
        heading = _commented_header(remarks.get(line), body) if header is None else None
    return Shape(dialect, numbers, line, column_names(heading, body), heading is not None, body)


def _commented_header(remark: Row | None, body: list[Row]) -> Row | None:
    """NumPy and others write the header as a comment."""
    if remark is None:
        return None
    names = [remark[0].lstrip("# ") or "#", *remark[1:]]
    names = names[1:] if names[0] == "#" and len(names) > width_of(body) else names
    return names if len(names) == width_of(body) else None


def _encoding(place: Place) -> str:
    from charset_normalizer import from_bytes

    with place.open(extension(place.name)[1]) as file:
        start = file.read(10 * _SAMPLE_BYTES)
    if len(start) == 10 * _SAMPLE_BYTES and b"\0" not in start:
        start = start[: start.rfind(b"\n") + 1]  # not in the middle of a letter
    fits = from_bytes(start, cp_isolation=list(_ENCODINGS), threshold=math.inf)
    possible = [name for fit in fits for name in fit.could_be_from_charset]
    return min(possible, key=_ENCODINGS.index, default="utf_8")


def _delimiter(lines: list[str], options: ReadOptions) -> str:
    if options.delimiter is not None:
        delimiter = {"\\t": "\t", "tab": "\t"}.get(options.delimiter, options.delimiter)
        if len(delimiter) != 1:
            raise ParameterError(f"delimiter={delimiter!r} should be one character", "delimiter")
        return delimiter
    sample = [line for line in lines[:40] if line.strip() and not line.startswith("#")] or lines

    def merit(delimiter: str) -> float:
        """The right one gives rows of one length, whose cells are whole numbers."""
        try:
            rows = [row for _, row in Dialect("", delimiter).rows(sample)]
        except csv.Error:  # a whole line of a wide table, taken for one cell
            return 0
        width = width_of(rows)
        regular = [row for row in rows if len(row) == width]
        cells = [cell for row in regular[-10:] for cell in row[:50]]
        numbers = sum(any(Numbers(mark).parse(x) is not None for mark in ".,") for x in cells)
        score = len(regular) / len(rows) + numbers / max(len(cells), 1)
        return score - 0.3 * (delimiter == " ") if width > 1 else 0

    merits = {x: merit(x) for x in "\t;,| " if x == " " or any(x in line for line in sample)}
    return max((x for x in merits if merits[x]), key=merits.__getitem__, default=",")


def _decimal(rows: list[Row], place: Place) -> str:
    cells = [cell for row in rows[:200] for cell in row[:200]]
    if "," not in "".join(cells):
        return "."
    points, commas, doubt = decimal_votes(cells)
    if points or commas or doubt is None:
        return "," if commas > points else "."
    raise ParameterError(
        f"{place.name} has numbers such as {doubt!r}, whose comma may mark decimals or thousands; "
        "say which, with decimal=',' or decimal='.'",
        "decimal",
    )
