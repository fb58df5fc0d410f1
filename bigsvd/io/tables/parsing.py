"""Parses a text table piece by piece, and holds each piece to what its first rows showed."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.memory import require_exact
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.progress import track
from bigsvd.io.paths import DataPath
from bigsvd.io.raw import count_bytes
from bigsvd.io.scratch import local_budget
from bigsvd.io.tables.dialect import Dialect, Rows, find_delimiter
from bigsvd.io.tables.heading import Heading
from bigsvd.io.tables.lines import count_quotes, first_lines, runs
from bigsvd.io.tables.numbers import GAPS, Numbers, find_decimal, is_comment
from bigsvd.options.reading import ReadOptions

Piece = tuple[Array, list[pa.Array]]
"""Some rows of a table: the numeric columns, shape (rows, columns), and each column of text."""
_COLUMN_BYTES = 2000
"""Arrow takes time and memory to set up each column, which less text than this does not repay."""
_NOTE = r"(?is)(# |\*|notes?\b|sources?\b|.*: |(\S+ ){3}).*"


class TextTable:
    """A text file, with the dialect, the ``names`` and the ``sample`` that its start shows."""

    def __init__(self, place: DataPath, options: ReadOptions, named: bool | None = None) -> None:
        self.place, self.options, skip = place, options, options.skip_rows or 0
        text = first_lines(place, options.encoding, skip)
        given = {"\\t": "\t", "tab": "\t"}.get(options.delimiter or "", options.delimiter)
        quote = '"' if options.quote is None else options.quote
        self.dialect = Dialect(given or find_delimiter(text), quote)
        rows = Rows(text := self.dialect.unpadded(text or b"\n"), self.dialect)
        if options.quote is None and self.dialect.has_stray_quotes(text, rows):
            self.dialect = Dialect(self.dialect.delimiter, "")
            rows = Rows(text, self.dialect)
        cells = [rows[i] for i in range(min(len(rows.widths), 1000 + text.count(b"\n#")))]
        if not (plain := [i for i, row in enumerate(cells) if any(row) and not is_comment(row)]):
            raise InputError(f"{place.name} has no rows")
        judged = [cell for i in plain[:200] for cell in cells[i][:200]]
        gaps = GAPS | {x.strip().lower() for x in options.gap_words()}
        self.numbers = Numbers(options.decimal or find_decimal(judged), gaps)
        heading = Heading(cells, plain, self.numbers)
        named = named if options.header is None else options.header
        start, names = heading.find(named, options.skip_rows is None, place.name)
        self.named, self.skip = names is not None, skip + int(rows.heights[:start].sum())
        self.names = names or [str(j) for j in range(max(heading.extent, heading.width - 1))]
        self.names += [""] * (heading.width - len(self.names))
        body = [cells[i] for i in plain if i >= start and len(cells[i]) == heading.width]
        self.sample = list(zip(*body[: 8 + 30_000 // heading.width], strict=True))
        self.sample += [()] * (len(self.names) - len(self.sample))
        self._gaps = ["", *set(self.numbers.spellings).intersection(judged)]
        self._expected_rows = place.size() * len(rows.widths) // len(text)

    def pieces(self, numeric: list[int], textual: list[int], codes: list[int]) -> Iterator[Piece]:
        """Yield these columns. Those in ``codes`` may not hold a number with a leading zero."""
        threads = max(min(local_budget().threads, 8), 1)
        size = min(4_000_000, max(local_budget().memory // (24 * threads), 2**16))
        narrow = len(self.names) * _COLUMN_BYTES <= size and len(self.dialect.delimiter) == 1

        def parse(before: int, text: bytes) -> Piece:
            text = self.dialect.unpadded(text)
            with suppress(pa.ArrowInvalid):
                if narrow and (piece := self._by_columns(text, numeric, textual, codes)):
                    return piece
            return self._by_cells(before, text, numeric, textual, codes)

        size //= 1 if narrow else 8
        texts = runs(self.place, self.options.encoding, self.skip, size, self.dialect.quote)
        progress = track(f"parsing {self.place.name}", self._expected_rows)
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
        table = self.dialect.parse(text, width, block, decimal_point=point, **convert)
        values, top = np.empty((len(table), len(numeric))), 0
        for batch in table.select(range(len(numeric))).to_batches() if numeric else ():
            tensor = batch.to_tensor(True, memory_pool=pa.system_memory_pool())
            values[top : top + len(batch)], top = tensor, top + len(batch)
        texts = [table[str(j)].combine_chunks() for j in textual]
        labels = texts[0] if texts else pa.array([], pa.string())
        empty = np.flatnonzero(np.isnan(values[: len(labels), :1]).all(1))
        quotes = count_quotes(text, self.dialect.quote)
        doubtful = (
            (quotes and (quotes % 2 or len(table) <= count_bytes(text.rstrip(), "\n")))
            or ((abs(values) >= 2**53).any() and _holds(text, r"(^|[^\d.])\d{16}"))
            or (codes and _holds(text, r"(^|[^\d.:/-])0\d\d"))
            or _holds(labels.take(empty[np.isnan(values[empty]).all(1)]), rf"^\s*({_NOTE})?$")
            or (texts and pc.index(labels, self.names[textual[0]]).as_py() >= 0)
        )
        return None if doubtful else (values, texts)

    def _by_cells(
        self, before: int, text: bytes, numeric: list[int], textual: list[int], codes: list[int]
    ) -> Piece:
        """Read numbers in any spelling, leave out what is not data, and name any line at fault."""
        rows, named = Rows(text, self.dialect), [j for j, name in enumerate(self.names) if name]
        lines = before + 1 + np.cumsum([0, *rows.heights])
        stray = not self.options.quote and self.dialect.has_stray_quotes(text, rows)
        if stray or not rows.closed:
            line = lines[np.argmax([*(rows.heights > 1), True])]
            raise self._fault(line, "a quote that is not closed; if it is a letter, pass quote=''")
        kept = np.flatnonzero((rows.filled > 0) | ((rows.widths > named[-1]) & (not textual)))
        filled = pc.not_equal(rows.take(kept, named), "").to_numpy(False).reshape(-1, len(named))
        fits = (rows.widths[kept] > named[-1]) & (rows.filled[kept] == filled.sum(1))
        cells, shape = rows.take(kept, numeric), (len(kept), len(numeric))
        values, words = (x.reshape(shape) for x in self.numbers.parse_all(cells))
        valid, data = fits & ~words.any(1), np.ones(len(kept), bool)
        repeated = pc.equal(rows.take(kept, named[:1]), self.names[named[0]]).to_numpy(False)
        for i in np.flatnonzero(~valid | ((repeated | (filled.sum(1) == 1)) & bool(numeric))):
            row, line = rows[kept[i]], lines[kept[i]]
            data[i] = not self._is_aside(row, rows.filled[: kept[i]], valid[i])
            if data[i] and not fits[i]:
                count = f"{len(row)} cells where the table has {len(named)}"
                raise self._fault(line, f"{count}: {', '.join(row[:60])!r:.60}")
            if data[i] and not valid[i]:
                j = numeric[words[i].argmax()]
                raise self._fault(line, self.numbers.complaint(row[j], self.names[j]))
        large = cells.filter(((abs(values) >= 2**53) & data[:, None]).ravel()).to_pylist()
        require_exact((int(x) for x in large if x.lstrip("+-").isdigit()), self.place.name)
        for j in (j for j in codes if _holds(rows.take(kept, [j]), r"^0\d\d+$")):
            remedy = "name it in labels= if it holds codes, or else in columns="
            raise InputError(f"{self.names[j]!r} in {self.place.name} has leading zeros; {remedy}")
        return values[data], [rows.take(kept[data], [j]) for j in textual]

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
        return InputError(f"line {line} of {self.place.name} has {what}")


def _holds(text: bytes | pa.Array, pattern: str) -> bool:
    cells = pa.array([text]) if isinstance(text, bytes) else text
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
