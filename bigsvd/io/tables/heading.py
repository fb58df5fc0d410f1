"""Finds a text table's header and its first row of data, among titles, comments and units."""

import re

import numpy as np

from bigsvd.blocks.labels import UNNAMED
from bigsvd.errors import ParameterError
from bigsvd.io.tables.numbers import NumberFormat, is_comment, is_number
from bigsvd.io.tables.splitting import usual_width

_UNIT = re.compile(r"(?i)|-|units?|[(\[°%].*|deg(.?|[ _r].*)|ts|utc|[ymdh]{2,4}\W.*|[kc]?m[mg]?|kg")
"""The first cell in a row of units."""
_PROSE = {"the", "of", "on", "for", "by", "from", "and", "with", "is"}


class Heading:
    """Holds a file's first ``rows``. ``content`` indexes those neither blank nor comments."""

    def __init__(self, rows: list[list[str]], content: list[int], numbers: NumberFormat) -> None:
        self.rows, self.content, self.numbers = rows, content, numbers
        self.width = usual_width([len(rows[i]) for i in content])
        self.body = [rows[i] for i in content if len(rows[i]) == self.width]  # the table's rows
        # ``filled_width`` leaves out blank last columns. ``numeric`` indexes columns of numbers.
        lower = self.body[1:100] or self.body  # The first row may be the header.
        self.filled_width = max(next(j for j in range(len(x), 0, -1) if x[j - 1]) for x in lower)
        columns = enumerate(zip(*(row[:100] for row in lower), strict=True))
        self.numeric = [j for j, cells in columns if numbers.is_numeric(cells[len(cells) // 4 :])]

    def find(self, header: bool | None, titles: bool, name: str) -> tuple[int, list[str] | None]:
        """Return the first row of data, and any names. With ``titles``, skip titles above it."""
        rows, top = self.rows, self._below_titles() if titles else self.content[0]
        is_header = header is not False and self._is_header(top)
        start, above = top, [] if is_header else [i for i in range(top) if any(rows[i])]
        while above and self._could_be_data(rows[above[-1]]):  # These were no titles after all.
            start = above.pop()
        # The header may be a comment, perhaps above another of units, in which cells repeat.
        candidates = (self._uncommented(rows[i]) for i in reversed(above))
        names = next((x for x in candidates if len(set(x)) == len(x) or "" in x), [])
        if header is not False and self._fits_width(names):
            return above[-1] + 1, self._names(names)
        if is_header or header:
            return self._below_units(start), self._names(rows[start])
        unclear = [i for i in above if i in self.content and self._may_name(rows[i], start - i)]
        lone_label = start < top and not any(rows[start][1:]) and 0 not in self.numeric
        if header is None and (is_header is None or lone_label or unclear):
            raise ParameterError(
                f"cannot tell whether {', '.join(rows[max(unclear, default=start)][:4])!r:.60}... "
                f"is a title, names the columns of {name} or is its first row; pass header=True "
                "or header=False, skip_rows= for a title, or delimiter= if it is another",
                "header",
            )
        rows_of_gaps = (i for i in range(start) if len(rows[i]) == self.width and not above)
        return next(rows_of_gaps, start), None

    def _may_name(self, row: list[str], distance: int) -> bool:
        """Tell whether a row ``distance`` above the data may be a header that was passed over."""
        if sum(map(bool, row)) > 1 and not any(map(is_number, row)):
            return distance == 1 or len(row) == self.width - 1
        # One name may stand over numbers such as 17,38, or over R's row names and one column.
        numbered = ["".join(x if " " in row[0] else x[:1]).strip("-") for x in self.body]
        return distance == 1 and self.width == 2 and all(map(str.isdigit, numbered))

    def _fits_width(self, header: list[str]) -> bool:
        """Tell whether there is a name for each column. R gives none for its row names."""
        if not len(header) + 1 == self.width == self.filled_width:
            return len(header) >= self.filled_width and not any(header[self.width :])
        keys = [row[0] for row in self.body]
        counted = all(map(str.isdigit, keys)) and (len(header) > 1 or keys[1:2] in (["1"], ["2"]))
        row_names = len(set(keys)) == len(keys) and (counted or not all(map(is_number, keys)))
        word2vec_shape = header[1:] == ["2"] and header[0].isdigit() and int(header[0]) > 1
        return row_names and bool(header) and all(header) and not word2vec_shape

    def _below_titles(self) -> int:
        """Find the first row about as full as the table's. TOA5 starts a data logger's banner."""
        fullest = max(len(row) - row.count("") for row in self.body)
        for i, below in zip(self.content, self.content[1:] + self.content[-1:], strict=True):
            row, filled = self.rows[i], sum(map(bool, self.rows[i]))
            names_follow = all(self.rows[below]) and not any(map(is_number, self.rows[below]))
            full = filled >= (fullest if row[0] and (filled == 1 or names_follow) else fullest - 1)
            if full and row[0] != "TOA5" and (len(row) == self.width or self._fits_width(row)):
                return i
        return self.rows.index(self.body[0])

    def _values(self, row: list[str]) -> list[float | None]:
        """Return a row's cells in the numeric columns: NaN for a gap, and None for a word."""
        return [self.numbers.parse(row[j]) for j in self.numeric if j < len(row)]

    def _is_header(self, top: int) -> bool | None:
        """Tell whether the row ``top`` names the columns, or return None if that is unclear."""
        row, below = self.rows[top], [x for x in self.body[:100] if x is not self.rows[top]]
        if not below or len(row) < self.filled_width or not self.numeric:
            return bool(below) or any(self.numbers.parse(cell) is None for cell in row)
        values = self._values(row)
        words, numbers = values.count(None), np.count_nonzero(~np.isnan(np.array(values, float)))
        corner = not row[0] and all(x[0] for x in below)  # as over an index of pandas or R
        indexed = self.numeric == [0] and not row[0] and (corner or below[0][0] == "1")
        if words > numbers or indexed or (row[0].startswith("#") and values[0] is None):
            return True
        verdict = self._are_names(row, below, corner)
        return None if words and not verdict else verdict

    def _are_names(self, row: list[str], body: list[list[str]], corner: bool) -> bool | None:
        """Tell whether a row's numbers name the columns, as 0, 1, 2 or a run of years would.

        Return None if they are only unusual beside the numbers in ``body``: far outside their
        range, rounder, or the only row in order. ``corner`` says that the first cell is blank.
        """
        table = np.array([self._values(x) for x in (row, *body)], float)
        top, below = table[0, (present := ~np.isnan(table[0]))], table[1:, present]
        cells, n, steps = below[np.isfinite(below)], len(top), np.diff(top)
        if len(set(top)) < n or not len(cells):
            return False
        labelled = None in self._values(row) or len(self.numeric) < min(self.width, 100)
        whole = all(row[j].isdigit() for j in np.array(self.numeric)[present])
        low, span = cells.min(), np.ptp(cells)
        far = len(cells) > 3 and bool((abs(top - low - span / 2) > 1.5 * span).all())
        rounder = whole and np.mean(cells % 1 != 0) > (0.5 if n > 2 else 0.9)
        is_ordered = abs(np.sign(np.diff(table[:, present])).sum(1)) == n - 1  # rising or falling
        ordered, only_top = is_ordered[0], is_ordered[0] and is_ordered[1:].mean() <= 0.5
        equal_steps = n > 1 and np.allclose(steps, steps[0]) and (n > 2 or abs(steps[0]) == 1)
        counting = whole and (steps == 1).all() and top[0] in ((0, 1) if n > 2 else (0,))
        years = whole and 1800 <= top.min() <= top.max() <= 2200 and not 1500 <= low <= 2500 - span
        long_run = ordered and n > (1 if whole else 2 if equal_steps else 6)
        unlikely = n * np.log10(span + 1) >= 4  # One row in 10,000 would be this one.
        # One sign alone could be chance. Each of these combinations settles it.
        if (
            (corner and (labelled or long_run or (n == 1 and (years or counting))))
            or (years and ordered and (equal_steps or far))
            or (counting and n > 1 and (rounder or far or (only_top and unlikely)))
            or (n > 2 and sum([rounder, far, labelled and ordered]) > 1)
            or (labelled and only_top and n > (4 if equal_steps else 7))
        ):
            return True
        linear = len(below) > 1 and span and not np.diff(table[:, present], 2, axis=0).any()
        counting = counting and not linear and (only_top or top[0] == 0)  # Data may count too.
        return None if any([corner, far, rounder, years, counting, only_top and n > 5]) else False

    def _could_be_data(self, row: list[str]) -> bool:
        """Tell a sparse or short row of data from a title or a comment."""
        full = len(row) == self.width
        if not full and row[1:] in ([str(self.width - 1)], [str(self.width)]):
            return False  # Word vectors start with their numbers of rows and columns.
        hashtag = full and 0 not in self.numeric and not row[0].startswith("# ")
        numbers = None not in self._values(row) and (full or any(map(is_number, row)))
        return numbers and (hashtag or not is_comment(row))

    def _uncommented(self, row: list[str]) -> list[str]:
        """Take the ``#`` off a header that is written as a comment. Prose gives no cells."""
        if is_comment(row) and (_PROSE & set(row) or sum(x.endswith(":") for x in row[:-1]) == 1):
            return []
        first = [] if row[0] == "#" and len(row) != self.width else [row[0].lstrip("# ") or row[0]]
        return first + row[1:]

    def _below_units(self, header: int) -> int:
        """Return the first row after the header and any rows of units, such as ``(mm)``."""
        for i in [i for i in self.content[:-1] if i > header][:3]:
            row = self.rows[i]
            dashes = "-" in row and 0 not in self.numeric  # With no label, these would be gaps.
            wordy = (dashes or None in self._values(row)) and not any(map(is_number, row))
            recurs = row[0] and sum(x[0] == row[0] for x in self.body) > 1
            if recurs or not wordy or not _UNIT.fullmatch(row[0]):
                break
            header = i
        return header + 1

    def _names(self, header: list[str]) -> list[str]:
        """Name each column. One with neither a name nor any cells gets the empty name."""
        row_names = [""] if len(header) + 1 == self.width == self.filled_width else []
        names = [*row_names, header[0].lstrip("# ") or header[0], *header[1:]]
        names += [""] * (self.width - len(names))
        for j in range(self.width):
            if not names[j] and any(row[j] for row in self.body):
                names[j] = f"column {j + 1}" if j else "row" if UNNAMED in names else UNNAMED
        return names
