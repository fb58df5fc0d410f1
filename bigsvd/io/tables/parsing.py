"""Parses a text table chunk by chunk, and holds each chunk to what its first rows showed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.labels import UNNAMED
from bigsvd.blocks.memory import require_exact
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.job import ordered_map
from bigsvd.execution.progress import track
from bigsvd.io.raw import count_bytes
from bigsvd.io.tables.heading import Heading
from bigsvd.io.tables.numbers import GAPS, NumberFormat, find_decimal, is_comment, is_number
from bigsvd.io.tables.splitting import Dialect, Rows, TextFile, find_delimiter
from bigsvd.io.tables.views import as_cell, taken
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

Chunk = tuple[Array, list[pa.Array]]
"""Some rows of a table: the columns of data, shape (rows, columns), and each column of labels."""
_COLUMN_BYTES = 2000
"""Arrow takes time and memory to set up each column, which less text than this does not repay."""
_NOTE = r"(?is)(# |\*|notes?\b|sources?\b|.*: |(\S+ ){3}).*"  # how a footnote starts


class Spelling(NamedTuple):
    """What a writer must know to give a table the form of this one."""

    delimiter: str
    decimal: str | None
    truths: tuple[str, str]
    """How it spells false and true."""
    has_header: bool
    first_is_blank: bool
    """Whether the header has no name for the first column."""


class TextTable:
    """A text file, with the ``names`` of its columns and whether each is ``numeric``.

    ``used`` lists the columns that have a name. The others are blank, and must stay so.
    """

    def __init__(self, path: DataPath, options: ReadOptions, budget: Budget) -> None:
        self.name, self.options, self.budget = path.name, options, budget
        self.file = TextFile(path, options.encoding, budget.memory)
        text = self.file.first_lines(skip := options.skip_rows or 0)
        delimiter = "\t" if options.delimiter in ("\\t", "tab") else options.delimiter
        quote = '"' if options.quote is None else options.quote
        self.dialect = Dialect(delimiter or find_delimiter(text), quote)
        rows = Rows(text, self.dialect)
        if options.quote is None and self.dialect.joins_lines(text, rows):
            self.dialect = Dialect(self.dialect.delimiter, "")
            rows = Rows(text, self.dialect)
        cells = [rows[i] for i in range(min(len(rows.widths), 1000 + text.count(b"\n#")))]
        if not (content := [i for i, row in enumerate(cells) if any(row) and not is_comment(row)]):
            raise InputError(f"{path.name} has no rows")
        first_cells = [cell for i in content[:200] for cell in cells[i][:200]]
        gaps = frozenset(GAPS | {x.strip().lower() for x in options.gap_words()})
        self.numbers = NumberFormat(options.decimal or find_decimal(first_cells), gaps)
        heading = Heading(cells, content, self.numbers)
        start, names = heading.find(options.header, options.skip_rows is None, path.name)
        self.has_header = names is not None
        made_up = {UNNAMED, "row"}.difference(*cells[:start]).intersection((names or [])[:1])
        true = next((x for x in first_cells if x.lower() in ("true", "false")), "true")
        case = str.upper if true.isupper() else str.title if true.istitle() else str.lower
        marks = self.dialect.delimiter, self.numbers.decimal, (case("false"), case("true"))
        self.spelling = Spelling(*marks, self.has_header, bool(made_up))
        self._skip = skip + int(rows.heights[:start].sum())
        self.names = names or [str(j) for j in range(max(heading.filled_width, heading.width - 1))]
        self.names += [""] * (heading.width - len(self.names))
        self.used = [j for j, name in enumerate(self.names) if name]
        self._blank = [j for j, name in enumerate(self.names) if not name]
        body = [i for i in content if i >= start and len(cells[i]) == heading.width]
        self._rows, self._sampled = rows, np.array(body[: 8 + 30_000 // heading.width], int)
        columns = zip_longest(self.names, *(cells[i] for i in self._sampled), fillvalue="")
        self.numeric = [self.numbers.is_numeric(column[1:]) for column in columns]
        self._gaps_seen = ["", *set(self.numbers.gap_spellings()).intersection(first_cells)]
        self._expected_rows = path.size() * len(rows.widths) // len(text)

    def sample(self, column: int) -> list[str]:
        """Return the first cells of a column."""
        return list(self._rows.take(self._sampled, [column]).to_pylist())

    def first_types(self, columns: list[int]) -> list[pa.DataType]:
        """Return whether the first cells of each column are booleans, integers or floats."""
        cells, shape = self._rows.take(self._sampled, columns), (len(self._sampled), len(columns))

        def matching(pattern: str) -> Array:
            found = pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)
            flags = np.unpackbits(np.frombuffer(found.buffers()[1], np.uint8), bitorder="little")
            return np.asarray(flags[: len(cells)].reshape(shape).sum(axis=0))

        truths, whole, numbers = map(matching, ("true|false", r"[+-]?\d+", r".*\d.*|.*inf.*"))
        kinds = (pa.float64(), pa.bool_(), pa.int64())
        index = np.select([(truths > 0) & (numbers == 0), (whole > 0) & (whole == numbers)], [1, 2])
        return [kinds[i] for i in index]

    def chunks(
        self, data: list[int], labels: list[int], codes: Sequence[int] = (), spelled: bool = False
    ) -> Iterator[Chunk]:
        """Parse these columns on threads. In those of ``codes``, a leading zero is an error.

        If ``spelled``, a chunk has the text of all the ``used`` columns, in place of its labels'.
        """
        self._data, self._labels = np.array(data, int), labels
        kinds = zip(data, self.first_types(data), strict=True)
        self._booleans = {str(j): kind for j, kind in kinds if kind == pa.bool_()}
        self._texts = self.used if spelled else labels
        self._least_code = {j: 10 ** (len(self.sample(j)[0]) - 1) for j in codes}
        threads = max(min(self.budget.threads, 8, self.budget.memory // (500 * len(self.names))), 1)
        size = min(4_000_000, max(self.budget.memory // (24 * threads), 2**16))
        narrow = len(self.names) * _COLUMN_BYTES <= size and len(self.dialect.delimiter) == 1

        def parse(first_line: int, text: bytes) -> Chunk:
            with suppress(pa.ArrowInvalid):
                if narrow and (chunk := self._by_columns(text)):
                    return (chunk[0], self._spelled(text)) if spelled else chunk
            return self._by_cells(first_line, text)

        texts = self.file.chunks(self._skip, size if narrow else size // 4, self.dialect.quote)
        with track(f"parsing {self.name}", self._expected_rows) as advance:
            for values, cells in ordered_map(lambda text: parse(*text), texts, threads):
                advance(len(values))
                yield values, cells

    def _by_columns(self, text: bytes) -> Chunk | None:
        """Have Arrow convert plain numbers as it parses. Return None if ``_by_cells`` must look."""
        data, labels, width = self._data.tolist(), self._labels, len(self.names)
        types = {str(j): pa.float64() for j in data} | {str(j): pa.string() for j in labels}
        types |= {str(j): pa.null() for j in self._blank} | self._booleans
        convert = {"column_types": types, "include_columns": [*types]}
        convert |= {"null_values": self._gaps_seen, "decimal_point": self.numbers.decimal or "."}
        table = self.dialect.parse(text, width, max(2**20, _COLUMN_BYTES * width), convert)
        values, top = np.empty((len(table), len(data))), 0
        numbers = table.select(range(len(data)))
        if self._booleans:
            numbers = numbers.cast(pa.schema((str(j), pa.float64()) for j in data))
        for batch in numbers.to_batches() if data else ():
            tensor = batch.to_tensor(True, memory_pool=pa.system_memory_pool())
            values[top : top + len(batch)], top = tensor, top + len(batch)
        texts = [table[str(j)].combine_chunks() for j in labels]
        if (quote := self.dialect.quote.encode()) and quote in text:
            unclosed = text[text.rfind(b"\n", 0, -1) + 1 :].count(quote) % 2  # in the last line
            padded = any(pc.any(pc.starts_with(x, " ")).as_py() for x in texts)
            if unclosed or padded or len(table) < count_bytes(text, "\n") + int(text[-1:] != b"\n"):
                return None  # A quote may have joined lines, or a blank have hidden a quote.
        high, low = (x.reduce(values, None, initial=np.nan) for x in (np.fmax, np.fmin))
        if max(high, -low) >= 2**53 and _holds(as_cell(text), r"(^|[^\d.])\d{16}"):
            return None  # An integer may have been rounded.
        short = (values[:, data.index(j)] < x for j, x in self._least_code.items() if low < x)
        if any(map(np.any, short)) and _holds(as_cell(text), r"(^|[^\d.:/-])0\d\d"):
            return None  # A code may have lost a leading zero.
        if not labels:
            return values, texts
        empty = np.flatnonzero(np.isnan(values[:, :1]).all(1))
        note = _holds(taken(texts[0], empty[np.isnan(values[empty]).all(1)]), rf"^\s*({_NOTE})?$")
        numbered = is_number(self.names[data[0] if data else 0])  # Then the header parses as data.
        header_again = numbered and _holds(texts[0], f"^{re.escape(self.names[labels[0]])}$")
        return None if note or header_again else (values, texts)

    def _spelled(self, text: bytes) -> list[pa.Array]:
        """Return the text of each used column, for lines that ``_by_columns`` has passed."""
        types, width = {str(j): pa.string() for j in self.used}, len(self.names)
        convert = {"column_types": types, "include_columns": [*types]}
        table = self.dialect.parse(text, width, max(2**20, _COLUMN_BYTES * width), convert)
        return [column.combine_chunks() for column in table.columns]

    def _by_cells(self, first_line: int, text: bytes) -> Chunk:
        """Read numbers in any spelling, leave out what is not data, and name any line at fault."""
        rows, used, data = Rows(text, self.dialect), self.used, self._data
        lines = first_line + np.cumsum([0, *rows.heights])
        if not rows.closed or (not self.options.quote and self.dialect.joins_lines(text, rows)):
            line = lines[np.argmax([*(rows.heights > 1), True])]
            raise self._fault(line, "a quote that is not closed; if it is a letter, pass quote=''")
        # A row of blank cells is a row of gaps, unless the table has labels.
        kept = np.flatnonzero((rows.filled > 0) | ((rows.widths > used[-1]) & (not self._labels)))
        unnamed = [*self._blank, *range(len(self.names), rows.widths.max())]
        surplus = np.asarray(pc.binary_length(rows.take(kept, unnamed)))
        fits = (rows.widths[kept] > used[-1]) & ~surplus.reshape(len(kept), len(unnamed)).any(1)
        cells = rows.take(kept, data)
        values, is_word = (x.reshape(len(kept), len(data)) for x in self.numbers.parse_all(cells))
        valid, is_data = fits & ~is_word.any(1), np.ones(len(kept), bool)
        like_header = pc.equal(rows.take(kept, used[:1]), self.names[used[0]]).to_numpy(False)
        odd = ~valid | like_header | (rows.filled[kept] == 1)
        for i in np.flatnonzero(odd if len(data) else ~valid):
            row, line = rows[kept[i]], lines[kept[i]]
            is_data[i] = not self._is_aside(row, rows.filled[: kept[i]], valid[i])
            if is_data[i] and not fits[i]:
                count = f"{len(row)} cells where the table has {len(used)}"
                raise self._fault(line, f"{count}: {', '.join(row[:60])!r:.60}")
            if is_data[i] and not valid[i]:
                j = data[is_word[i].argmax()]
                raise self._fault(line, self.numbers.complaint(row[j], self.names[j]))
        large = cells.take(np.flatnonzero((abs(values) >= 2**53) & is_data[:, None])).to_pylist()
        require_exact((int(x) for x in large if x.lstrip("+-").isdigit()), self.name)
        for j in (j for j in self._least_code if _holds(rows.take(kept, [j]), r"^0\d\d+$")):
            remedy = "name it in labels= if it holds codes, or else in columns="
            raise InputError(f"{self.names[j]!r} in {self.name} has leading zeros; {remedy}")
        texts = [rows.take(kept[is_data], [j]) for j in self._texts]
        return values if is_data.all() else values[is_data], texts

    def _is_aside(self, row: list[str], filled_above: Array, valid: bool) -> bool:
        """Tell whether a row is the header again, a comment, or a note under a blank line."""
        if not (cells := list(filter(None, row))) or self.numbers.parse(cells[0]) is not None:
            return False
        if cells == list(filter(None, self.names)) or (is_comment(row) and not valid):
            return True
        apart = row[0].startswith("# ") or 0 in filled_above[filled_above != 1][-1:]
        return len(cells) == 1 and apart and (not valid or bool(re.fullmatch(_NOTE, cells[0])))

    def _fault(self, line: int, what: str) -> InputError:
        return InputError(f"line {line} of {self.name} has {what}")


def _holds(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
