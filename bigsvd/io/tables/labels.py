"""The label columns of a table: keeps them out of memory, and gives a type to those of text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.stack import overlaps
from bigsvd.io.scratch import Spill, local_budget

if TYPE_CHECKING:
    import pandas as pd


class SpilledTables:
    """Tables of labels, one after another, kept in scratch space once they are large."""

    def __init__(self, name: str) -> None:
        self._spill, self._offsets, self.edges = Spill(name, np.uint8, local_budget()), [0], [0]

    def append(self, table: pa.Table, rows: int) -> None:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
            stream.write_table(table)
        self._spill.append(np.frombuffer(sink.getvalue(), np.uint8))
        self._offsets.append(self._spill.size)
        self.edges.append(self.edges[-1] + rows)

    def finish(self) -> Self:
        self._stored = self._spill.finish()
        return self

    def table(self, number: int) -> pa.Table:
        content = self._stored.read((slice(*self._offsets[number : number + 2]),))
        return pa.ipc.open_stream(pa.py_buffer(content)).read_all()


class TextLabels(SpilledTables):
    """An axis's ``table``, for label columns of text. They are typed once all have been seen."""

    def __init__(self, name: str, titles: list[str]) -> None:
        super().__init__(name)
        self.titles = titles

    def __call__(self, span: slice) -> pd.DataFrame:
        parts = [self.table(at)[rows] for at, rows in overlaps(np.array(self.edges), span)]
        return as_frame(self._types.apply(pa.concat_tables(parts or [self.table(0)[:0]])))

    @cached_property
    def _types(self) -> TextTypes:
        types = TextTypes(len(self.titles))
        for number in range(len(self.edges) - 1):
            types.observe(self.table(number).columns)
        return types


@dataclass(frozen=True)
class _Reading:
    """One way to take a column of text."""

    pattern: str
    """What every cell must look like, so that nothing is lost, as it would be from the code 007."""
    type: pa.DataType
    format: str | None = None

    def __call__(self, cells: pa.Array) -> pa.Array:
        return pc.strptime(cells, self.format, "us") if self.format else cells.cast(self.type)

    def fits(self, cells: pa.Array) -> bool:
        try:
            alike = pc.all(pc.match_substring_regex(cells, f"^(?:{self.pattern})$")).as_py()
            if alike is False:
                return False
            typed = self(cells)
            # Decimals of 17 digits or more may differ as text and yet be one float.
            return self.type != pa.float64() or len(pc.unique(typed)) == len(pc.unique(cells))
        except pa.ArrowInvalid:
            return False


_TIME = pa.timestamp("us")
_NUMBERS = (pa.int64(), pa.float64())
_INTEGERS = _Reading(r"0|-?[1-9]\d*", pa.int64())
_DECIMALS = (r"(\.\d*[1-9])?", r"\.(0|\d*[1-9])", *(rf"\.\d{{{n}}}" for n in range(2, 10)))
"""The ways to end a float. A column keeps to one, so that 1.1 beside 1.10 stays text."""
_READINGS = (
    _INTEGERS,
    *(_Reading(r"-?(0|[1-9]\d{0,14})" + ending, pa.float64()) for ending in _DECIMALS),
    _Reading(r"\d{4}-.*", _TIME),
    _Reading(r"\d{4}-.*", pa.timestamp("us", "UTC")),
    _Reading(r"\d{4}/.*", _TIME, "%Y/%m/%d"),
    *(_Reading(r".*\d{4}", _TIME, x) for x in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y")),
)


class TextTypes:
    """Finds the type that every cell of each text column fits: integers, floats or times."""

    def __init__(self, count: int) -> None:
        self._possible = [list(_READINGS) for _ in range(count)]

    def observe(self, columns: Sequence[pa.Array]) -> None:
        for possible, column in zip(self._possible, columns, strict=True):
            if possible:
                cells = _cleaned(column)
                # Integers with a blank would change their dtype from one span to the next.
                kept = [x for x in possible if x is not _INTEGERS or not cells.null_count]
                possible[:] = [x for x in kept if x.fits(cells[:8]) and x.fits(cells)]

    def apply(self, table: pa.Table) -> pa.Table:
        """Dates that read both day first and month first stay text."""
        columns = []
        for possible, column in zip(self._possible, map(_cleaned, table.columns), strict=True):
            settled = len(possible) == 1 or any(x.type in _NUMBERS for x in possible)
            columns.append(possible[0](column) if settled else column)
        return pa.table(columns, table.column_names)


def as_arrow(column: pd.Series[Any]) -> pa.Array:
    """What Arrow has no plain type for becomes text."""
    column = column.infer_objects()
    if column.dtype.name.startswith(("object", "period", "interval")):
        array = pa.array(column.astype(object).map(str, "ignore"), pa.string(), from_pandas=True)
    else:
        array = pa.array(column, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def as_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(date_as_object=False, ignore_metadata=True)
    return frame


def _cleaned(column: pa.Array) -> pa.Array:
    """Without blanks around a cell, or the quote that kept it from running as a formula."""
    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(column), r"^'([=+@-])", r"\1")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def typed(table: pa.Table) -> pd.DataFrame:
    """Return a whole table of text, with each column in the type that all its cells fit."""
    types = TextTypes(table.num_columns)
    types.observe(table.columns)
    return as_frame(types.apply(table))
