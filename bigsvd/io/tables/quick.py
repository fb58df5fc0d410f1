"""Parses tidy rows with Arrow. Anything else raises ``ArrowInvalid``."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigsvd.blocks.source import Array
from bigsvd.io.tables.cells import GAPS
from bigsvd.io.tables.sniffing import Shape

_CACHED_BYTES = 2**20
"""Arrow converts this much at a time, column by column, so it should fit in the cache."""
_COLUMN_BYTES = 2000
"""Arrow takes time and memory to set up each column, which less text than this does not repay."""


class QuickParser:
    def __init__(
        self, shape: Shape, numeric: Sequence[int], textual: Sequence[int], size: int
    ) -> None:
        """``size`` is the most bytes to parse at a time, and ``self.size`` what suits it best."""
        self.numeric, self.textual, self.width = np.array(numeric, int), textual, len(shape.names)
        self.delimiter, self.decimal = shape.dialect.delimiter, shape.numbers.decimal
        self.spare = [place for place, name in enumerate(shape.names) if not name]
        self.wide = self.width * _COLUMN_BYTES > size
        self.size = size // 8 if self.wide else size  # each step makes a copy of every cell
        self.gaps = {form for x in shape.numbers.gaps for form in (x, x.upper(), x.title())}
        sampled = self.gaps.intersection(chain(*shape.sample))
        self.likely_gaps = {"", *sampled, *(shape.numbers.gaps - GAPS)}

    def __call__(self, content: bytes) -> tuple[Array, list[pa.Array]]:
        """The numeric columns as one array, and each textual one."""
        _refuse(content.isspace())
        values, texts = self._by_cells(content) if self.wide else self._by_columns(content)
        if texts and (empty := np.isnan(values[:, :1]).all(1)).any():
            rows = np.flatnonzero(empty)[np.isnan(values[empty]).all(1)]  # blank, or remarks?
            _refuse(any(texts[0][row].as_py().strip(' \t"')[:1] in "#" for row in rows))
        return values, list(map(self._unquoted, texts)) if b'"' in content else texts

    def _by_columns(self, content: bytes) -> tuple[Array, list[pa.Array]]:
        table, count = None, len(self.numeric)
        with suppress(pa.ArrowInvalid):  # each spelling of a gap costs time in each column
            table = self._table(content, self.likely_gaps)
        table = table or self._table(content, self.gaps)
        values, top = np.empty((table.num_rows, count)), 0
        for batch in table.select(range(count)).to_batches() if count else ():
            tensor = batch.to_tensor(True, memory_pool=pa.system_memory_pool())
            values[top : top + len(batch)], top = tensor, top + len(batch)
        return values, [pa.concat_arrays(table[str(place)].chunks) for place in self.textual]

    def _table(self, content: bytes, gaps: set[str]) -> pa.Table:
        keys = [str(place) for place in range(self.width)]
        types = {keys[place]: pa.float64() for place in self.numeric}
        types |= {keys[place]: pa.string() for place in self.textual}
        types |= {keys[place]: pa.null() for place in self.spare}
        size = max(_CACHED_BYTES, _COLUMN_BYTES * self.width)
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=size),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=b'"' in content),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=sorted(gaps),
                decimal_point=self.decimal,
            ),
            memory_pool=pa.system_memory_pool(),
        )

    def _by_cells(self, content: bytes) -> tuple[Array, list[pa.Array]]:
        """All the cells as one column, so that the table's width costs nothing."""
        lines = pa.array(filter(None, content.splitlines()), pa.string())
        rows = pc.split_pattern(lines, self.delimiter)
        _refuse(np.diff(rows.offsets) != self.width)
        if b'"' in content:  # a quoted cell may have been cut in two
            _refuse(np.asarray(pc.count_substring(rows.values, '"')) % 2 > 0)

        def cells(places: Any) -> pa.Array:
            return rows.values.take(np.add.outer(np.asarray(rows.offsets[:-1]), places).ravel())

        for place in self.spare:
            _refuse(pc.not_equal(cells(place), ""))
        figures = cells(self.numeric)
        if b" " in content or b'"' in content:
            figures = pc.ascii_trim(figures, ' "')
        figures = pc.if_else(pc.is_in(figures, pa.array(self.gaps)), None, figures)
        if self.decimal == ",":
            _refuse(pc.match_substring(figures, "."))
            figures = pc.replace_substring(figures, ",", ".")
        values = figures.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return values.reshape(len(rows), len(self.numeric)).copy(), list(map(cells, self.textual))

    def _unquoted(self, cells: pa.Array) -> pa.Array:
        """Even Arrow's own reader leaves the quotes in ``1, "Oslo"``, because of the blank."""
        if not self.wide and not pc.any(pc.starts_with(cells, " ")).as_py():
            return cells
        opening = '^ *"' if self.wide else '^ +"'
        cells = pc.replace_substring_regex(cells, opening + '([^"]*)" *$', r"\1")
        _refuse(pc.match_substring_regex(cells, opening))
        return cells


def _refuse(untidy: Any) -> None:
    if pc.any(untidy).as_py() if isinstance(untidy, pa.Array) else np.any(untidy):
        raise pa.ArrowInvalid("these rows need a closer look")
