"""Parses a text table piece by piece, and holds each piece to what its first rows showed."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.memory import require_exact
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.progress import track
from bigsvd.io.paths import DataPath
from bigsvd.io.raw import count_bytes
from bigsvd.io.tables.dialect import Dialect, Rows, find_delimiter
from bigsvd.io.tables.heading import Heading
from bigsvd.io.tables.lines import TextFile, count_quotes
from bigsvd.io.tables.numbers import GAPS, Numbers, find_decimal, is_comment, is_figure
from bigsvd.io.tables.views import as_cell, taken
from bigsvd.options.reading import ReadOptions

Piece = tuple[Array, list[pa.Array]]
"""Some rows of a table: the numeric columns, shape (rows, columns), and each column of text."""
_COLUMN_BYTES = 2000
"""Arrow takes time and memory to set up each column, which less text than this does not repay."""
_NOTE = r"(?is)(# |\*|notes?\b|sources?\b|.*: |(\S+ ){3}).*"


class TextTable:
    """A text file, with the dialect, ``names`` and ``numeric`` columns that its start shows."""

    def __init__(
        self, path: DataPath, options: ReadOptions, budget: Budget, named: bool | None = None
    ) -> None:
        self.name, self.options, self.budget = path.name, options, budget
        self.file, skip = TextFile(path, options.encoding, budget.memory), options.skip_rows or 0
        text = self.file.first_lines(skip) or b"\n"
        given = {"\\t": "\t", "tab": "\t"}.get(options.delimiter or "", options.delimiter)
        quote = '"' if options.quote is None else options.quote
        self.dialect = Dialect(given or find_delimiter(text), quote)
        rows = Rows(text, self.dialect)
        if options.quote is None and self.dialect.has_stray_quotes(text, rows):
            self.dialect = Dialect(self.dialect.delimiter, "")
            rows = Rows(text, self.dialect)
        cells = [rows[i] for i in range(min(len(rows.widths), 1000 + text.count(b"\n#")))]
        if not (plain := [i for i, row in enumerate(cells) if any(row) and not is_comment(row)]):
            raise InputError(f"{path.name} has no rows")
        judged = [cell for i in plain[:200] for cell in cells[i][:200]]
        gaps = GAPS | {x.strip().lower() for x in options.gap_words()}
        self.numbers = Numbers(options.decimal or find_decimal(judged), gaps)
        heading = Heading(cells, plain, self.numbers)
        named = named if options.header is None else options.header
        start, names = heading.find(named, options.skip_rows is None, path.name)
        self.named, self.skip = names is not None, skip + int(rows.heights[:start].sum())
        self.names = names or [str(j) for j in range(max(heading.extent, heading.width - 1))]
        self.names += [""] * (heading.width - len(self.names))
        body = [i for i in plain if i >= start and len(cells[i]) == heading.width]
        self._rows, self._body = rows, np.array(body[: 8 + 30_000 // heading.width], int)
        columns = zip_longest(self.names, *(cells[i] for i in self._body), fillvalue="")
        self.numeric = [self.numbers.is_numeric(column[1:]) for column in columns]
        self._is_named = np.array([*map(bool, self.names)])
        self._gaps = ["", *set(self.numbers.spellings).intersection(judged)]
        self._expected_rows = path.size() * len(rows.widths) // len(text)

    def column(self, j: int) -> list[str]:
        """Return the first cells of column ``j``."""
        return list(self._rows.take(self._body, [j]).to_pylist())

    def pieces(self, numeric: list[int], textual: list[int], codes: list[int]) -> Iterator[Piece]:
        """Yield these columns. Those in ``codes`` may not hold a number with a leading zero."""
        threads = max(min(self.budget.threads, 8, self.budget.memory // (500 * len(self.names))), 1)
        size = min(4_000_000, max(self.budget.memory // (24 * threads), 2**16))
        narrow = len(self.names) * _COLUMN_BYTES <= size and len(self.dialect.delimiter) == 1
        positions = np.array(numeric, int)

        def parse(before: int, text: bytes) -> Piece:
            with suppress(pa.ArrowInvalid):
                if narrow and (piece := self._by_columns(text, numeric, textual, codes)):
                    return piece
            return self._by_cells(before, text, positions, textual, codes)

        texts = self.file.runs(self.skip, size if narrow else size // 4, self.dialect.quote)
        progress = track(f"parsing {self.name}", self._expected_rows)
        with ThreadPoolExecutor(threads) as pool, progress as advance:
            jobs = (pool.submit(parse, *text) for text in texts)
            ahead = deque(islice(jobs, threads))
            while ahead:
                ahead.extend(islice(jobs, 1))
                advance(len(ahead[0].result()[0]))
                yield ahead.popleft().result()

    def _by_columns(
        self, text: bytes, numeric: list[int], textual: list[int], codes: list[int]
    ) -> Piece | None:
        """Have Arrow convert plain numbers as it parses. Return None if a row needs a look."""
        types = {str(j): pa.float64() for j in numeric} | {str(j): pa.string() for j in textual}
        types |= {str(j): pa.null() for j, name in enumerate(self.names) if not name}
        convert = {"column_types": types, "include_columns": [*types], "null_values": self._gaps}
        width, point = len(self.names), self.numbers.decimal or "."
        block = max(2**20, _COLUMN_BYTES * width)
        table = self.dialect.parse(text, width, block, True, decimal_point=point, **convert)
        values, top = np.empty((len(table), len(numeric))), 0
        for batch in table.select(range(len(numeric))).to_batches() if numeric else ():
            tensor = batch.to_tensor(True, memory_pool=pa.system_memory_pool())
            values[top : top + len(batch)], top = tensor, top + len(batch)
        texts = [table[str(j)].combine_chunks() for j in textual]
        quotes = count_quotes(text, self.dialect.quote)
        if quotes and (quotes % 2 or len(table) < count_bytes(text, "\n")):
            return None  # A quote may have joined lines.
        high, low = (x.reduce(values, None, initial=0) for x in (np.fmax, np.fmin))
        if max(high, -low) >= 2**53 and _holds(as_cell(text), r"(^|[^\d.])\d{16}"):
            return None
        short = (values[:, numeric.index(j)] < 10 ** (len(self.column(j)[0]) - 1) for j in codes)
        if any(map(np.any, short)) and _holds(as_cell(text), r"(^|[^\d.:/-])0\d\d"):
            return None
        if not texts:
            return values, texts
        empty = np.flatnonzero(np.isnan(values[:, :1]).all(1))
        asides = _holds(taken(texts[0], empty[np.isnan(values[empty]).all(1)]), rf"^\s*({_NOTE})?$")
        header = f"^{re.escape(self.names[textual[0]])}$"
        repeated = is_figure(self.names[[*numeric, 0][0]]) and _holds(texts[0], header)
        padded = quotes and any(pc.any(pc.starts_with(x, " ")).as_py() for x in texts)
        return None if asides or repeated or padded else (values, texts)

    def _by_cells(
        self, before: int, text: bytes, numeric: Array, textual: list[int], codes: list[int]
    ) -> Piece:
        """Read numbers in any spelling, leave out what is not data, and name any line at fault."""
        rows, named = Rows(text, self.dialect), np.flatnonzero(self._is_named)
        lines = before + 1 + np.cumsum([0, *rows.heights])
        stray = not self.options.quote and self.dialect.has_stray_quotes(text, rows)
        if stray or not rows.closed:
            line = lines[np.argmax([*(rows.heights > 1), True])]
            raise self._fault(line, "a quote that is not closed; if it is a letter, pass quote=''")
        kept = np.flatnonzero((rows.filled > 0) | ((rows.widths > named[-1]) & (not textual)))
        spare = np.r_[np.flatnonzero(~self._is_named), len(self.names) : rows.widths.max()]
        overflow = np.asarray(pc.binary_length(rows.take(kept, spare))).reshape(
            len(kept), len(spare)
        )
        fits = (rows.widths[kept] > named[-1]) & ~overflow.any(1)
        cells, shape = rows.take(kept, numeric), (len(kept), len(numeric))
        values, words = (x.reshape(shape) for x in self.numbers.parse_all(cells))
        valid, data = fits & ~words.any(1), np.ones(len(kept), bool)
        repeated = pc.equal(rows.take(kept, named[:1]), self.names[named[0]]).to_numpy(False)
        for i in np.flatnonzero(
            ~valid | ((repeated | (rows.filled[kept] == 1)) & (len(numeric) > 0))
        ):
            row, line = rows[kept[i]], lines[kept[i]]
            data[i] = not self._is_aside(row, rows.filled[: kept[i]], valid[i])
            if data[i] and not fits[i]:
                count = f"{len(row)} cells where the table has {len(named)}"
                raise self._fault(line, f"{count}: {', '.join(row[:60])!r:.60}")
            if data[i] and not valid[i]:
                j = numeric[words[i].argmax()]
                raise self._fault(line, self.numbers.complaint(row[j], self.names[j]))
        large = cells.take(np.flatnonzero((abs(values) >= 2**53) & data[:, None])).to_pylist()
        require_exact((int(x) for x in large if x.lstrip("+-").isdigit()), self.name)
        for j in (j for j in codes if _holds(rows.take(kept, [j]), r"^0\d\d+$")):
            remedy = "name it in labels= if it holds codes, or else in columns="
            raise InputError(f"{self.names[j]!r} in {self.name} has leading zeros; {remedy}")
        return values if data.all() else values[data], [rows.take(kept[data], [j]) for j in textual]

    def _is_aside(self, row: list[str], filled_above: Array, valid: bool) -> bool:
        """Tell whether a row is the header again, a comment, or a note under a blank line."""
        cells = list(filter(None, row))
        if not cells or self.numbers.parse(cells[0]) is not None:
            return False
        if cells == list(filter(None, self.names)) or (is_comment(row) and not valid):
            return True
        apart = row[0].startswith("# ") or 0 in filled_above[filled_above != 1][-1:]
        return len(cells) == 1 and apart and (not valid or bool(re.fullmatch(_NOTE, cells[0])))

    def _fault(self, line: int, what: str) -> InputError:
        return InputError(f"line {line} of {self.name} has {what}")


def _holds(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
