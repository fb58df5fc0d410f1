"""Parses a text table piece by piece: with Arrow, or cell by cell where Arrow gives up."""

from __future__ import annotations

import codecs
import io
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.context import computing
from bigsvd.execution.progress import track
from bigsvd.io.places import Place
from bigsvd.io.tables.cells import Row
from bigsvd.io.tables.sniffing import Shape, open_utf8

PIECE_BYTES = 4_000_000
_COLUMN_BYTES = 1000
"""Arrow takes a while to set up each column, so a wide table needs larger pieces."""
_CACHED_BYTES = 2**20
"""Arrow converts this much at a time, column by column, so it should fit in the cache."""
_SWELLING = 24
"""How many times its size a piece may take while it is parsed, with the one that waits."""
_LONGEST_CELL = 1000
"""Lines in a quoted cell. Past this, the quote was a stray one."""


@dataclass(frozen=True)
class Piece:
    values: Array
    texts: list[pa.Array]


@dataclass(frozen=True)
class Parser:
    place: Place
    shape: Shape
    numeric: Sequence[int]
    textual: Sequence[int]

    def pieces(self) -> Iterator[Piece]:
        with computing(local=True) as backend:
            threads = max(min(backend.resources.threads, 8), 1)
            wanted = max(PIECE_BYTES, _COLUMN_BYTES * len(self.shape.names))
            size = min(wanted, max(backend.resources.memory // (_SWELLING * threads), 2**16))
        with (
            ThreadPoolExecutor(threads) as pool,
            track(f"parsing {self.place.name}", self._expected_rows()) as advance,
        ):
            ahead: deque[Future[Piece]] = deque()
            for line, content in self._runs(size):
                ahead.append(pool.submit(self._parse, line, content))
                while len(ahead) > threads:
                    advance(len(ahead[0].result().values))
                    yield ahead.popleft().result()
            while ahead:
                advance(len(ahead[0].result().values))
                yield ahead.popleft().result()

    def _expected_rows(self) -> int:
        sample = self.shape.sample
        letters = sum(len(row) + sum(map(len, row)) for row in sample)
        return self.place.size() * len(sample) // max(letters, 1)

    def _runs(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Runs of whole rows in UTF-8, each with the number of lines before it."""
        line = self.shape.skip
        with open_utf8(self.place, self.shape.dialect) as file:
            deque(islice(file, line), 0)
            while run := file.read(size) + file.readline():
                unclosed = b'"' in run and _count(run, '"') % 2
                for more in islice(file, _LONGEST_CELL) if unclosed else ():
                    run += more
                    if more.count(b'"') % 2:
                        break
                yield line, run if line else run.removeprefix(codecs.BOM_UTF8)
                line += _count(run, "\n")

    def _parse(self, line: int, content: bytes) -> Piece:
        try:
            return self._quickly(content)
        except pa.ArrowInvalid:
            return self._carefully(line, content.decode())

    def _quickly(self, content: bytes) -> Piece:
        shape = self.shape
        keys = [str(place) for place in range(len(shape.names))]
        spare = [place for place, name in enumerate(shape.names) if not name]
        types = {keys[place]: pa.float64() for place in self.numeric}
        types |= {keys[place]: pa.string() for place in self.textual}
        types |= {keys[place]: pa.null() for place in spare}
        gaps = {form for x in shape.numbers.gaps for form in (x, x.upper(), x.title())}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=keys,
                use_threads=False,
                block_size=max(_CACHED_BYTES, _COLUMN_BYTES * len(keys)),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=shape.dialect.delimiter, newlines_in_values=b'"' in content
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=sorted(gaps),
                decimal_point=shape.numbers.decimal,
            ),
            memory_pool=pa.system_memory_pool(),
        )
        if not table.num_rows:
            raise pa.ArrowInvalid("there are only blank lines")
        values = np.empty((table.num_rows, len(self.numeric)))
        top = 0
        for batch in table.select(range(len(self.numeric))).to_batches():
            values[top : top + len(batch)] = batch.to_tensor(
                True, memory_pool=pa.system_memory_pool()
            )
            top += len(batch)
        texts = [pa.concat_arrays(table[keys[place]].chunks) for place in self.textual]
        if texts and np.isnan(values[:, 0]).any():
            firsts = [
                texts[0][row].as_py().strip() for row in np.flatnonzero(np.isnan(values).all(1))
            ]
            if any(first[:1] in ("", "#") for first in firsts):
                raise pa.ArrowInvalid("some rows may be blank, or remarks")
        return Piece(values, texts)

    def _carefully(self, before: int, text: str) -> Piece:
        values, texts = [], list[list[str]]([] for _ in self.textual)
        for line, row in self._data_rows(before, text):
            values.append(np.array([self._number(row, place, line) for place in self.numeric]))
            for column, place in zip(texts, self.textual, strict=True):
                column.append(row[place])
        shape = (len(values), len(self.numeric))
        return Piece(np.reshape(values, shape), [pa.array(x, pa.string()) for x in texts])

    def _data_rows(self, before: int, text: str) -> Iterator[tuple[int, Row]]:
        names, numbers, apart = self.shape.names, self.shape.numbers, False
        needed = max(place for place, name in enumerate(names) if name) + 1
        for line, row in self.shape.dialect.rows(io.StringIO(text, newline=None)):
            filled = [place for place, cell in enumerate(row) if cell.strip()]
            if not filled and (self.textual or len(row) < needed):
                apart = True
                continue
            footnote = apart and len(filled) == 1 and numbers.parse(row[filled[0]]) is None
            if numbers.is_remark(row) or footnote or [x.strip() for x in row] == names:
                continue
            if len(row) < needed or any(x >= needed or not names[x] for x in filled):
                raise InputError(
                    f"line {before + line} of {self.place.name} has "
                    f"{len(row) if len(row) != len(names) else 'too many'} cells where the table "
                    f"has {needed}: {self.shape.dialect.delimiter.join(row)!r:.60}"
                )
            apart = False
            yield before + line, row

    def _number(self, row: Row, place: int, line: int) -> float:
        if (value := self.shape.numbers.parse(row[place])) is None:
            raise InputError(
                f"line {line} of {self.place.name} has {row[place]!r:.40} in the numeric column "
                f"{self.shape.names[place]!r}; correct it, pass it as missing= if it marks a gap, "
                "or name the column in labels="
            )
        return value


def _count(content: bytes, letter: str) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(letter)))
