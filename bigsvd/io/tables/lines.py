"""A text table's bytes as lines, and its lines as rows of cells."""

from __future__ import annotations

import codecs
import csv
import io
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TextIO

from bigsvd.io.formats import extension
from bigsvd.io.places import Place
from bigsvd.io.raw import count_bytes
from bigsvd.io.tables.cells import Row

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of preference. The library's own ranking takes a short UTF-8 file for cp1252."""
_JUDGED_BYTES = 1_000_000
_LONGEST_CELL = 1000
"""Lines in a quoted cell. Past this, the quote was a stray one."""


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    """A space stands for any run of blanks."""
    old_line_ends: bool = False
    """Whether lines end in a carriage return alone."""

    def rows(self, lines: Any) -> Iterator[tuple[int, Row]]:
        """Each row, with the number of its last line from 1. A comment is an empty row."""
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        return ((reader.line_num, row) for row in reader)


def encoding_of(place: Place) -> str:
    from charset_normalizer import from_bytes

    with place.open(extension(place.name)[1]) as file:
        start = file.read(_JUDGED_BYTES)
    if len(start) == _JUDGED_BYTES and b"\0" not in start:
        start = start[: start.rfind(b"\n") + 1]  # not in the middle of a letter
    fits = from_bytes(start, cp_isolation=_ENCODINGS, threshold=math.inf)
    possible = [name for fit in fits for name in fit.could_be_from_charset]
    return min(possible, key=_ENCODINGS.index, default="utf_8")


def open_text(place: Place, encoding: str) -> TextIO:
    return io.TextIOWrapper(place.open(extension(place.name)[1]), encoding)


def runs(place: Place, dialect: Dialect, line: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Whole rows from ``line`` on, in UTF-8, each run with the number of lines before it."""
    ready = codecs.lookup(dialect.encoding).name == "utf-8" and not dialect.old_line_ends
    with open_text(place, dialect.encoding) as text:
        file: Any = text.buffer if ready else text
        encoded: Any = bytes if ready else str.encode
        deque(islice(file, line), 0)
        while run := encoded(file.read(size) + file.readline()):
            unclosed = b'"' in run and count_bytes(run, '"') % 2
            for more in map(encoded, islice(file, _LONGEST_CELL)) if unclosed else ():
                run += more
                if more.count(b'"') % 2:
                    break
            yield line, run if line else run.removeprefix(codecs.BOM_UTF8)
            line += count_bytes(run, "\n")
