"""Parses a text table piece by piece: with Arrow, or cell by cell where Arrow gives up."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.progress import track
from bigsvd.io.places import Place
from bigsvd.io.scratch import local_resources
from bigsvd.io.tables.cells import Row
from bigsvd.io.tables.lines import runs
from bigsvd.io.tables.quick import QuickParser
from bigsvd.io.tables.sniffing import Shape

PIECE_BYTES = 4_000_000
_SWELLING = 24
"""How many times its size a piece may take while it is parsed, with the one that waits."""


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
        resources = local_resources()
        threads = max(min(resources.threads, 8), 1)
        size = min(PIECE_BYTES, max(resources.memory // (_SWELLING * threads), 2**16))
        quickly = QuickParser(self.shape, self.numeric, self.textual, size)
        with (
            ThreadPoolExecutor(threads) as pool,
            track(f"parsing {self.place.name}", self._expected_rows()) as advance,
        ):
            texts = runs(self.place, self.shape.dialect, self.shape.skip, quickly.size)
            jobs = (pool.submit(self._parse, quickly, *text) for text in texts)
            ahead = deque(islice(jobs, threads))
            while ahead:
                ahead.extend(islice(jobs, 1))
                advance(len(ahead[0].result().values))
                yield ahead.popleft().result()

    def _expected_rows(self) -> int:
        sample = self.shape.sample
        letters = sum(len(",".join(row)) + 1 for row in sample)
        return self.place.size() * len(sample) // max(letters, 1)

    def _parse(self, quickly: QuickParser, line: int, content: bytes) -> Piece:
        try:
            return Piece(*quickly(content))
        except pa.ArrowInvalid:
            return self._carefully(line, content.decode())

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
            fits = len(row) >= needed and all(x < needed and names[x] for x in filled)
            footnote = apart and len(filled) == 1 and numbers.parse(row[filled[0]]) is None
            aside = numbers.is_remark(row) or footnote or [x.strip() for x in row] == names
            if aside and (self.numeric or not fits):  # among labels alone, any words are a row
                continue
            if not fits:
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
