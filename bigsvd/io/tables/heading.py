"""Finds a text table's header and its first row of data, among its first rows."""

from __future__ import annotations

import re
from itertools import zip_longest

import numpy as np

from bigsvd.blocks.labels import UNNAMED
from bigsvd.blocks.source import Array
from bigsvd.errors import ParameterError
from bigsvd.io.tables.dialect import usual_width
from bigsvd.io.tables.numbers import Numbers, is_comment, is_figure

_UNIT = re.compile(r"(?i)|-|units?|[(\[°%].*|deg.*|ts|utc|[ymdh]{2,4}\W.*|[kc]?m[mg]?|kg")
"""The first cell in a row of units."""
_PROSE = frozenset(["the", "of", "on", "for", "by", "from", "and", "with", "is"])


class Heading:
    """Judges ``rows``, of which ``plain`` are neither blank nor comments."""

    def __init__(self, rows: list[list[str]], plain: list[int], numbers: Numbers) -> None:
        self.rows, self.plain, self.numbers = rows, plain, numbers
        self.width = usual_width([len(rows[i]) for i in plain])
        self.body = [rows[i] for i in plain if len(rows[i]) == self.width]
        lower = self.body[1:100] or self.body
        self.extent = max(next(j for j in range(len(row), 0, -1) if row[j - 1]) for row in lower)
        columns = enumerate(zip(*(row[:100] for row in lower), strict=True))
        self.numeric = [j for j, cells in columns if numbers.is_numeric(cells[len(cells) // 4 :])]

    def find(self, named: bool | None, titles: bool, name: str) -> tuple[int, list[str] | None]:
        """Return the first row of data, and the header if there is one."""
        rows, top = self.rows, self._below_titles() if titles else self.plain[0]
        verdict, start = named is not False and self._is_header(top), top
        above = [i for i in range(top) if any(rows[i]) and not verdict]
        while above and self._could_be_data(above[-1]):
            start = above.pop()
        for cells in (self._uncommented(rows[i]) for i in reversed(above) if named is not False):
            if len(set(cells)) == len(cells) or "" in cells:  # Or else it gives the units.
                if self._fits(cells):
                    return above[-1] + 1, self._names(cells)
                break
        if verdict or named:
            return self._below_units(start), self._names(rows[start])
        lone = start < top and not any(rows[start][1:]) and 0 not in self.numeric
        unfit = above[-1:] == [start - 1] and start - 1 in self.plain and self._may_name(start - 1)
        if named is None and (verdict is None or lone or unfit):
            raise ParameterError(
                f"cannot tell whether {', '.join(rows[start - unfit][:4])!r:.60}... is a title, "
                f"names the columns of {name} or is its first row; pass header=True or "
                "header=False, skip_rows= for a title, or delimiter= if it is another",
                "header",
            )
        gaps = (i for i in range(start) if len(rows[i]) == self.width and not above)
        return next(gaps, start), None

    def _may_name(self, i: int) -> bool:
        """Tell whether a line of the wrong width may be a header all the same."""
        several = sum(map(bool, self.rows[i])) > 1 and not any(map(is_figure, self.rows[i]))
        halves = all("".join(row).strip("-").isdigit() for row in self.body)  # as of 17,38
        return several or (self.width == 2 and halves)

    def _fits(self, header: list[str]) -> bool:
        """Tell whether there is a name for each column. R gives none for its row names."""
        if not len(header) + 1 == self.width == self.extent:
            return len(header) >= self.extent and not any(header[self.width :])
        keys = [row[0] for row in self.body]
        counted = keys[1:2] in (["1"], ["2"]) or len(header) > 1
        named = not all(map(is_figure, keys)) or (counted and all(map(str.isdigit, keys)))
        return named and len(set(keys)) == len(keys) and all(header)

    def _below_titles(self) -> int:
        """Return the first row that is about as full as those of the table."""
        most = max(len(row) - row.count("") for row in self.body)
        for i, after in zip_longest(self.plain, self.plain[1:], fillvalue=self.plain[-1]):
            row, filled = self.rows[i], sum(map(bool, self.rows[i]))
            names_follow = all(self.rows[after]) and not any(map(is_figure, self.rows[after]))
            sparse = filled < (most if row[0] and (filled == 1 or names_follow) else most - 1)
            if not sparse and row[0] != "TOA5" and (len(row) == self.width or self._fits(row)):
                return i
        return self.rows.index(self.body[0])

    def _values(self, row: list[str]) -> list[float | None]:
        return [self.numbers.parse(row[j]) for j in self.numeric if j < len(row)]

    def _is_header(self, top: int) -> bool | None:
        """Tell whether the row ``top`` names the columns, or return None if it may."""
        row, below = self.rows[top], [x for x in self.body[:100] if x is not self.rows[top]]
        if not below or len(row) < self.extent or not self.numeric:
            return bool(below) or any(self.numbers.parse(cell) is None for cell in row)
        values = np.array(self._values(row), float)
        words, figures = self._values(row).count(None), ~np.isnan(values)
        if words > figures.sum() or (row[0][:1] == "#" and self._values(row)[0] is None):
            return True
        table = np.array([*map(self._values, below)], float)[:, figures]
        whole = all(row[j].isdigit() for j in np.array(self.numeric)[figures])
        labelled = words > 0 or len(self.numeric) < min(self.width, 100)
        corner = not row[0] and all(x[0] for x in below)
        verdict = figures.any() and _are_names(values[figures], table, whole, labelled, corner)
        return None if words and not verdict else verdict

    def _could_be_data(self, i: int) -> bool:
        row, fits = self.rows[i], len(self.rows[i]) == self.width
        if not fits and row[1:] in ([str(self.width - 1)], [str(self.width)]):
            return False  # Word vectors start with their numbers of rows and columns.
        tagged = fits and 0 not in self.numeric and not row[0].startswith("# ")
        numbers = None not in self._values(row) and (fits or any(map(is_figure, row)))
        return numbers and (tagged or not is_comment(row))

    def _uncommented(self, row: list[str]) -> list[str]:
        """Take the ``#`` off a header that NumPy or another has written as a comment."""
        bare = [row[0].lstrip("# ") or row[0], *row[1:]]
        bare = row[1:] if row[0] == "#" and len(row) != self.width else bare
        return [] if is_comment(row) and _PROSE.intersection(row) else bare

    def _below_units(self, header: int) -> int:
        """Return the first row after the header and any rows of units, such as ``(mm)``."""
        for i in [i for i in self.plain[:-1] if i > header][:3]:
            row = self.rows[i]
            dashes = "-" in row and 0 not in self.numeric  # With no label, these are no gaps.
            wordy = (dashes or None in self._values(row)) and not any(map(is_figure, row))
            recurs = row[0] and sum(x[0] == row[0] for x in self.body) > 1
            if recurs or not wordy or not _UNIT.fullmatch(row[0]):
                break
            header = i
        return header + 1

    def _names(self, header: list[str]) -> list[str]:
        """Name each column. One with neither a name nor any cells gets the empty name."""
        names = [header[0].lstrip("# ") or header[0], *header[1:]]
        names = ["", *names] if len(names) + 1 == self.width == self.extent else names
        for j in range(self.width):
            names += [""] * (j == len(names))
            if not names[j] and any(row[j] for row in self.body):
                names[j] = f"column {j + 1}" if j else UNNAMED
        return names


def _are_names(top: Array, below: Array, whole: bool, labelled: bool, corner: bool) -> bool | None:
    """Tell whether the numbers ``top``, shape (n,), name the columns ``below``, shape (m, n).

    They do if chance could hardly have made them, as with years or 0, 1, 2. The answer is None if
    they are only unusual. ``whole`` says that they are spelt with digits alone, and ``corner``
    that the cell to their left is the only blank one in its column.
    """
    cells, n, steps = below[np.isfinite(below)], len(top), np.diff(top)
    if len(set(top)) < n or not len(cells):
        return False
    low, span = cells.min(), np.ptp(cells)
    far = len(cells) > 3 and bool((abs(top - low - span / 2) > 1.5 * span).all())
    rounder = whole and np.mean(cells % 1 != 0) > (0.5 if n > 2 else 0.9)
    ordered = abs(np.sign(steps).sum()) == n - 1
    alone = ordered and n > 1 and np.mean(abs(np.sign(np.diff(below)).sum(1)) == n - 1) <= 0.5
    even = n > 1 and np.allclose(steps, steps[0]) and (n > 2 or abs(steps[0]) == 1)
    counting = whole and np.array_equal(top, np.arange(n) + (n > 2 and top[0] == 1))
    years = whole and 1800 <= top.min() <= top.max() <= 2200 and not 1500 <= low <= 2500 - span
    if (
        (corner and (labelled or (whole and ordered and (n > 1 or years or counting))))
        or (years and ordered and (even or far))
        or (counting and n > 1 and (rounder or far or (alone and n * np.log10(span + 1) >= 4)))
        or (n > 2 and sum([rounder, far, labelled and ordered]) > 1)
        or (labelled and alone and n > (4 if even else 7))
    ):
        return True
    continued = len(below) > 1 and span and not np.diff(np.vstack([top, below]), 2, axis=0).any()
    counting = counting and not continued and (alone or top[0] == 0)
    return None if corner or far or rounder or years or counting or (alone and n > 5) else False
