"""Learns from the start of a text table how it is written, and where its data begins."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from itertools import islice

from bigsvd.errors import InputError, ParameterError
from bigsvd.io.places import Place
from bigsvd.io.tables.cells import GAPS, Numbers, Row, decimal_votes
from bigsvd.io.tables.heading import column_names, find_heading, is_units, width_of
from bigsvd.io.tables.lines import Dialect, encoding_of, open_text
from bigsvd.options.reading import ReadOptions, listed

_SAMPLE_BYTES = 100_000
_FEWEST_LINES, _MOST_LINES = 20, 1000
"""Half the fewest will do for a very wide table, whose cells would fill the budget."""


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


def sniff(place: Place, options: ReadOptions, header: bool | None = None) -> Shape:
    encoding = options.encoding or encoding_of(place)
    with open_text(place, encoding) as file:
        lines = file.readlines(_SAMPLE_BYTES)[:_MOST_LINES]
        fewest = _FEWEST_LINES // (2 if sum(map(len, lines)) > 2 * _SAMPLE_BYTES else 1)
        lines += islice(file, max(fewest - len(lines), 0))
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
