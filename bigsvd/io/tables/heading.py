"""Finds where a text table starts, and whether its first row names its columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from bigsvd.blocks.labels import UNNAMED
from bigsvd.errors import ParameterError
from bigsvd.io.tables.cells import Numbers, Row, columns_of

_JUDGED = 100
"""The rows, and the columns, against which a first row is judged."""


def width_of(rows: Sequence[Row]) -> int:
    """The usual number of cells in a row. Lines of a title count for less."""
    counts = Counter(len(row) for row in rows)
    return max(counts, key=lambda width: (counts[width] * min(width, 4), width), default=0)


def find_heading(
    rows: list[Row], numbers: Numbers, named: bool | None, name: str
) -> tuple[int, bool]:
    """The first row that is no title, and whether it is a header, unless ``named`` says."""
    width, filled = width_of(rows), [len(list(filter(str.strip, row))) for row in rows]
    most = max(count for count, row in zip(filled, rows, strict=True) if len(row) == width)

    def is_title(place: int) -> bool:
        row, below = rows[place], rows[min(place + 1, len(rows) - 1)]
        if len(row) == width - 1:  # a header may lack its first cell, or its last delimiter
            return filled[place] < width - 1 or not numbers.among(below) or len(below) < width
        lone = filled[place] == 1 < most and bool(row[0].strip())
        return len(row) < width or lone or filled[place] < most - 1

    start = next((place for place in range(len(rows)) if not is_title(place)), 0)
    if named is None:
        named = _is_header(rows[start], rows[start + 1 : start + _JUDGED], numbers, name)
    if named:
        return start, True
    # With no header below them, rows that looked like titles were data with many gaps.
    data = (at for at, row in enumerate(rows) if len(row) >= width - 1 and numbers.among(row))
    return min(start, next(data, start)), False


def is_units(row: Row, numbers: Numbers) -> bool:
    """Whether the row under a header gives units, such as ``(mm)`` or ``-``, and has no label."""
    cells = [cell.strip().lower() for cell in row]
    wordy = all(cell in ("", "-") or numbers.parse(cell) is None for cell in cells)
    return wordy and (cells[0] in ("", "-", "unit", "units") or cells[0][0] in "([")


def column_names(header: Row | None, body: list[Row]) -> list[str]:
    """Empty text for a column that has neither a name nor any cells."""
    width = width_of(body) or len(header or ())
    used = [any(map(str.strip, cells)) for cells in columns_of(body, width)]
    if header is None:
        return [str(place) if used[place] or place < width - 1 else "" for place in range(width)]
    names = [cell.strip() for cell in header]
    if len(names) == width - 1 and used[-1]:
        names.insert(0, "")
    names += [""] * (width - len(names))
    for place in range(width):
        if used[place] and not names[place]:
            names[place] = f"column {place + 1}" if place else UNNAMED
    return names


def _is_header(first: Row, body: list[Row], numbers: Numbers, name: str) -> bool:
    if not body:
        return any(numbers.parse(cell) is None for cell in first)
    if len(first) == width_of(body) - 1 and any(row[-1].strip() for row in body):
        return True  # R leaves out the name of its row names
    columns = list(columns_of(body, min(len(first), _JUDGED)))
    numeric = [place for place, cells in enumerate(columns) if numbers.fill(cells)]
    cells = [first[place] for place in numeric]
    top, words = numbers.among(cells), sum(numbers.parse(cell) is None for cell in cells)
    if words >= len(top):
        return words > 0 or not numeric
    below = [numbers.among([row[x] for x in numeric]) for row in body if len(row) >= len(first)]
    cornered = not first[0].strip() and all(map(str.strip, columns[0]))
    labelled = words > 0 or len(numeric) < len(columns)
    verdict = _are_names(top, below, cornered, labelled)
    if verdict is None or (words and not verdict):
        raise ParameterError(
            f"cannot tell whether {', '.join(first[:4])!r:.60}... names the columns of {name} or "
            "is its first row; pass header=True or header=False",
            "header",
        )
    return verdict


def _are_names(
    top: list[float], below: list[list[float]], cornered: bool, labelled: bool
) -> bool | None:
    """Whether a row of numbers is a header, of years or wavelengths, say. None if it may be.

    ``cornered``: its first cell is the only blank one in that column.
    """
    cells = [value for row in below for value in row]
    if len(set(top)) < len(top) or not cells:
        return False
    low, high, whole = min(cells), max(cells), all(value.is_integer() for value in top)
    far = len(cells) > 3 and all(not 2 * low - high <= x <= 2 * high - low for x in top)
    rounder = whole and 2 * sum(not value.is_integer() for value in cells) > len(cells)
    years = whole and 1800 <= min(top) <= max(top) <= 2200 and not 1500 <= low <= high <= 2500
    if not _in_order(top):
        if cornered and labelled:
            return True
        return None if cornered or (labelled and (far or years or (rounder and top[3:]))) else False
    alone = 2 * sum(map(_in_order, below)) <= len(below)
    counting = top == list(range(len(top)))
    if (
        (cornered and (whole or labelled))
        or years
        or (counting and (rounder or (alone and top[2:])))
    ):
        return True
    if labelled and (far or (rounder and top[2:]) or (alone and top[5:])):
        return True
    return None if cornered or far or (alone and top[5:]) or (rounder and top[3:]) else False


def _in_order(values: list[float]) -> bool:
    steps = [b - a for a, b in pairwise(values)]
    return bool(steps) and (min(steps) > 0 or max(steps) < 0)
