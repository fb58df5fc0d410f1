"""Learns from the start of a text table how it is written, and where its data begins."""

from __future__ import annotations

import csv
import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, TextIO

from bigsvd.blocks.labels import UNNAMED
from bigsvd.errors import InputError, ParameterError
from bigsvd.io.formats import extension
from bigsvd.io.places import Place
from bigsvd.io.tables.cells import GAPS, Numbers, decimal_votes
from bigsvd.options.reading import ReadOptions, listed

_SAMPLE_BYTES = 100_000
_FEWEST_LINES, _MOST_LINES = 20, 1000
Row = list[str]


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    """A space stands for any run of blanks."""
    quote: str = '"'

    def rows(self, lines: Any) -> Iterator[tuple[int, Row]]:
        """Each row, with the number of its last line from 1. A comment is an empty row."""
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, skipinitialspace=True
        )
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
        ended = not file.read(1)
    if any("\0" in line for line in lines):
        raise InputError(f"{place.name} is not a text table: it holds binary data")
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    dialect = _dialect(lines, encoding, options)
    rows = [(line, row) for line, row in dialect.rows(lines) if any(map(str.strip, row))]
    rows = rows if ended or len(rows) < 3 else rows[:-1]  # the sample may end inside a row
    if not rows:
        raise InputError(f"{place.name} has no rows")
    gaps = GAPS | {str(marker).strip().lower() for marker in listed(options.missing)}
    numbers = Numbers(options.decimal or _decimal([x for _, x in rows], dialect, place), gaps)
    width = _width([row for _, row in rows])
    start = _start([row for _, row in rows], width, numbers)
    first, body = rows[start][1], [x for _, x in rows[start + 1 :] if not is_remark(x, numbers)]
    if (named := header if options.header is None else options.header) is None:
        named = _is_header(first, body, numbers, place)
    if not named:
        skip = rows[start][0] - 1 - sum(cell.count("\n") for cell in first)
        return Shape(
            dialect, numbers, skip, _names([], [first, *body], width), False, [first, *body]
        )
    return Shape(dialect, numbers, rows[start][0], _names(first, body, width), True, body)


def is_remark(row: Row, numbers: Numbers) -> bool:
    """A comment line, as against a row whose label starts with #."""
    starts = row[0].lstrip().startswith("#") and numbers.parse(row[0]) is None
    return starts and not any(_is_number(cell, numbers) for cell in row[1:])


def is_numeric(cells: Sequence[str], numbers: Numbers) -> bool:
    """Whether a column is one of numbers, so that a word in it is a mistake."""
    values = [numbers.parse(cell) for cell in cells]
    words = {cell for cell, value in zip(cells, values, strict=True) if value is None}
    figures = [
        cell.strip() for cell, x in zip(cells, values, strict=True) if x is not None and x == x
    ]
    codes = all(x.isdigit() for x in figures) and any(len(x) > 2 and x[0] == "0" for x in figures)
    return len(figures) >= len(words) and not codes


def column_of(rows: Sequence[Row], place: int) -> list[str]:
    return [row[place] for row in rows if place < len(row)]


def _encoding(place: Place) -> str:
    from charset_normalizer import from_bytes

    with place.open(extension(place.name)[1]) as file:
        start = file.read(10 * _SAMPLE_BYTES)
    if len(start) == 10 * _SAMPLE_BYTES and b"\0" not in start:
        start = start[: start.rfind(b"\n") + 1]  # not in the middle of a letter
    best = from_bytes(start, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    return best.encoding if best else "utf_8"


def _dialect(lines: list[str], encoding: str, options: ReadOptions) -> Dialect:
    if options.delimiter is not None:
        delimiter = {"\\t": "\t", "tab": "\t"}.get(options.delimiter, options.delimiter)
        if len(delimiter) != 1:
            raise ParameterError(f"delimiter={delimiter!r} should be one character", "delimiter")
        return Dialect(encoding, delimiter)
    sample = [line for line in lines[:60] if line.strip() and not line.startswith("#")] or lines

    def merit(delimiter: str) -> float:
        """The right one gives rows of one length, whose cells are whole numbers."""
        rows = [row for _, row in Dialect(encoding, delimiter).rows(sample)]
        width = _width(rows)
        regular = [row for row in rows if len(row) == width]
        cells = [cell for row in regular[-10:] for cell in row[:50]]
        numbers = sum(any(Numbers(mark).parse(x) is not None for mark in ".,") for x in cells)
        score = len(regular) / len(rows) + numbers / max(len(cells), 1)
        return score - 0.3 * (delimiter == " ") if width > 1 else 0

    best = max("\t;,| ", key=merit)
    return Dialect(encoding, best if merit(best) else ",")


def _decimal(rows: list[Row], dialect: Dialect, place: Place) -> str:
    points, commas, doubt = decimal_votes(cell for row in rows[:200] for cell in row[:200])
    if points or commas or doubt is None:
        return "," if commas > points else "."
    raise ParameterError(
        f"{place.name} has numbers such as {doubt!r}, whose comma may mark decimals or thousands; "
        "say which, with decimal=',' or decimal='.'",
        "decimal",
    )


def _width(rows: Sequence[Row]) -> int:
    """The number of cells in a row: the most that holds the most of the cells."""
    counts = Counter(len(row) for row in rows)
    return max(counts, key=lambda width: (counts[width] * min(width, 4), width), default=0)


def _start(rows: list[Row], width: int, numbers: Numbers) -> int:
    """The first row that is no title: a title fills few cells, and not with numbers alone."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = max(
        (x for x, row in zip(filled, rows, strict=True) if len(row) <= width + 1), default=0
    )
    for place, (count, row) in enumerate(zip(filled, rows, strict=True)):
        if (
            all(numbers.parse(cell) is not None for cell in row)
            and len(row) >= width - 1
            and count > 1
        ):
            return place
        remark = row[0].lstrip().startswith("#") and place + 1 < len(rows)
        if remark and not any(_is_number(cell, numbers) for cell in rows[place + 1]):
            continue
        if (
            len(row) >= width - 1
            and count >= usual - 1
            and (count > 1 or usual < 2 or not row[0].strip())
        ):
            return place
    return 0


def _is_header(first: Row, body: list[Row], numbers: Numbers, place: Place) -> bool:
    if not body:
        return not all(numbers.parse(cell) is not None for cell in first)
    if len(first) == _width(body) - 1 and all(row[-1].strip() for row in body):
        return True  # R leaves out the name of its row names
    columns = [
        i for i in range(min(len(first), 200)) if is_numeric(column_of(body[:200], i), numbers)
    ]
    columns = [i for i in columns if first[i].strip() or any(map(str.strip, column_of(body, i)))]
    top = [numbers.parse(first[i]) for i in columns]
    below = [[numbers.parse(x[i]) for i in columns] for x in body[:200] if len(x) >= len(first)]
    words, figures = top.count(None), [x for x in top if x is not None and not math.isnan(x)]
    if words >= len(figures):
        return words > 0 or not columns
    if len(set(figures)) < len(figures) and not words:
        return False
    labelled = len(columns) < sum(bool(cell.strip()) for cell in first) or words > 0
    verdict = _numbers_are_names(first, top, below, labelled)
    if verdict is None or (words and not verdict):
        raise ParameterError(
            f"cannot tell whether {', '.join(first[:4])}... names the columns of {place.name} or "
            "is its first row; pass header=True or header=False",
            "header",
        )
    return verdict


def _numbers_are_names(
    first: Row, top: list[float | None], below: list[list[float | None]], labelled: bool
) -> bool | None:
    """Whether a first row of numbers is a header of years or the like; None if it may be."""
    figures = [x for x in top if x is not None and x == x]
    if not first[0].strip() and len(figures) >= len(top) - 1 and (labelled or _ordered(figures)):
        return True
    cells = [x for row in below for x in row if x is not None and x == x]
    orderly = 2 * sum(
        _ordered([x for x in row if x is not None and x == x]) for row in below
    ) > len(below)
    ordered, integers = _ordered(figures), all(x.is_integer() for x in figures)
    low, high = min(cells, default=0), max(cells, default=0)
    apart = all(not 2 * low - high <= x <= 2 * high - low for x in figures) and len(cells) > 3
    rounder = integers and 2 * sum(not x.is_integer() for x in cells) > len(cells)
    years = integers and all(1500 <= x <= 2200 for x in figures) and not 1500 <= low <= high <= 2200
    counting = figures == list(range(len(figures)))
    if (
        ordered
        and (apart or years or rounder or (not orderly and (labelled or counting)))
        and (len(figures) > 2 or apart or years or (rounder and counting))
    ):
        return True
    doubtful = (ordered and not orderly and len(figures) > 5) or (
        labelled and (apart or (rounder and len(figures) > 3))
    )
    return None if doubtful else False


def _ordered(values: list[float]) -> bool:
    steps = [b - a for a, b in pairwise(values)]
    return bool(steps) and (min(steps) > 0 or max(steps) < 0)


def _is_number(cell: str, numbers: Numbers) -> bool:
    return (value := numbers.parse(cell)) is not None and not math.isnan(value)


def _names(header: Row, body: list[Row], width: int) -> list[str]:
    names = [cell.strip() for cell in header]
    used = [any(map(str.strip, column_of(body, place))) for place in range(width)]
    if not header:
        return [str(i) if used[i] or i < width - 1 else "" for i in range(width)]
    if len(names) == width - 1 and used[-1]:
        names.insert(0, "")
    if names[0].startswith("#") and len(names[0]) > 1:  # as NumPy writes a header
        names[0] = names[0].lstrip("# ")
    names, used = names + [""] * (width - len(names)), used + [False] * (len(names) - width)
    fallbacks = [UNNAMED, *(f"column {place + 1}" for place in range(1, len(names)))]
    return [
        name or (other if on else "")
        for name, other, on in zip(names, fallbacks, used, strict=True)
    ]
