"""Parses a text table piece by piece: with Arrow, or cell by cell where Arrow gives up."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.progress import track
from bigsvd.io.places import Place
from bigsvd.io.scratch import local_resources
from bigsvd.io.tables.cells import GAPS, Row
from bigsvd.io.tables.lines import runs
from bigsvd.io.tables.sniffing import Shape

PIECE_BYTES = 4_000_000
_COLUMN_BYTES = 1000
"""Arrow takes a while to set up each column, so a wide table needs larger pieces."""
_CACHED_BYTES = 2**20
"""Arrow converts this much at a time, column by column, so it should fit in the cache."""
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
        wanted = max(PIECE_BYTES, _COLUMN_BYTES * len(self.shape.names))
        size = min(wanted, max(resources.memory // (_SWELLING * threads), 2**16))
        with (
            ThreadPoolExecutor(threads) as pool,
            track(f"parsing {self.place.name}", self._expected_rows()) as advance,
        ):
            texts = runs(self.place, self.shape.dialect, self.shape.skip, size)
            jobs = (pool.submit(self._parse, *text) for text in texts)
            ahead = deque(islice(jobs, threads))
            while ahead:
                ahead.extend(islice(jobs, 1))
                advance(len(ahead[0].result().values))
                yield ahead.popleft().result()

    def _expected_rows(self) -> int:
        sample = self.shape.sample
        letters = sum(len(",".join(row)) + 1 for row in sample)
        return self.place.size() * len(sample) // max(letters, 1)

    def _parse(self, line: int, content: bytes) -> Piece:
        for conversion in self._conversions:
            with suppress(pa.ArrowInvalid):
                return self._quickly(content, conversion)
        return self._carefully(line, content.decode())

    @cached_property
    def _conversions(self) -> list[Any]:
        """First with the gaps seen so far, as Arrow indexes each spelling anew for each column."""
        shape, known = self.shape, self.shape.numbers.gaps
        types = {str(place): pa.float64() for place in self.numeric}
        types |= {str(place): pa.string() for place in self.textual}
        types |= {str(place): pa.null() for place, name in enumerate(shape.names) if not name}
        every = {form for x in known for form in (x, x.upper(), x.title())}
        seen = every.intersection(chain(*shape.sample)) | {"", *(known - GAPS)}
        return [
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=sorted(gaps),
                decimal_point=shape.numbers.decimal,
            )
            for gaps in (seen, every)
        ]

    @cached_property
    def _reading(self) -> Any:
        keys = [str(place) for place in range(len(self.shape.names))]
        size = max(_CACHED_BYTES, _COLUMN_BYTES * len(keys))
        return pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=size)

    def _quickly(self, content: bytes, conversion: Any) -> Piece:
        pool, width, quoted = pa.system_memory_pool(), len(self.numeric), b'"' in content
        cutting = pyarrow.csv.ParseOptions(
            delimiter=self.shape.dialect.delimiter, newlines_in_values=quoted
        )
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content), self._reading, cutting, conversion, memory_pool=pool
        )
        if not table.num_rows:
            raise pa.ArrowInvalid("there are only blank lines")
        values, top = np.empty((table.num_rows, width)), 0
        for batch in table.select(range(width)).to_batches() if width else ():
            values[top : top + len(batch)] = batch.to_tensor(True, memory_pool=pool)
            top += len(batch)
        texts = [pa.concat_arrays(table[width + i].chunks) for i in range(len(self.textual))]
        if texts and (empty := np.isnan(values[:, :1]).all(1)).any():
            empty[empty] = np.isnan(values[empty]).all(1)
            if _any_match(texts[0].filter(empty), r"^\s*(#|$)"):
                raise pa.ArrowInvalid("some rows may be blank, or remarks")
        return Piece(values, list(map(_unpadded, texts)) if quoted else texts)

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


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _unpadded(cells: pa.Array) -> pa.Array:
    """Arrow takes the quotes in ``1, "Oslo"`` for a part of the cell, because of the blank."""
    if not pc.any(pc.starts_with(cells, " ")).as_py():
        return cells
    cells = pc.replace_substring_regex(cells, r'^ +"([^"]*)" *$', r"\1")
    if _any_match(cells, r'^ +"'):
        raise pa.ArrowInvalid("a quoted cell was cut in two")
    return cells
