"""Keeps a table's label columns out of memory, and finds the types of those that are text."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.source import Array, length, overlaps
from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.formats import extension
from bigsvd.io.scratch import Spill
from bigsvd.options.reading import ReadOptions
from bigsvd.options.running import RunOptions
from bigsvd.paths import DataPath

if TYPE_CHECKING:
    import pandas as pd

LabelReader = Callable[[int, slice], tuple[int, pa.Table]]
"""Takes a row group and a span of its rows. Returns a first row, and labels that cover the span."""


class SpilledTables:
    """Tables of labels, one after another, kept in scratch space once they are large."""

    def __init__(self, name: str, budget: Budget) -> None:
        self._spill = Spill(name, np.uint8, budget)
        self._offsets, self.edges = [0], [0]  # Where each table starts, in bytes and in rows.

    def append(self, table: pa.Table) -> None:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
            stream.write_table(table)
        self._spill.append(np.frombuffer(sink.getvalue(), np.uint8))
        self._offsets.append(self._spill.size)
        self.edges.append(self.edges[-1] + len(table))

    def finish(self) -> Self:
        self._stored = self._spill.finish()
        return self

    def table(self, number: int) -> pa.Table:
        content = self._stored.read((slice(*self._offsets[number : number + 2]),))
        return pa.ipc.open_stream(pa.py_buffer(content)).read_all()


class TextLabels(SpilledTables):
    """Reads spans of a text file's labels, as an ``Axis.table``, in types that fit every row."""

    def __init__(self, name: str, titles: list[str], budget: Budget) -> None:
        super().__init__(name, budget)
        self.titles = titles

    def __call__(self, span: slice) -> pd.DataFrame:
        return as_frame(self.typed(span))

    def typed(self, span: slice, names: Container[str] | None = None) -> pa.Table:
        """Return these rows of the labels, or of those among ``names``."""
        parts = [self.table(at)[rows] for at, rows in overlaps(np.array(self.edges), span)]
        wanted = [j for j, title in enumerate(self.titles) if names is None or title in names]
        table = pa.concat_tables(parts or [self.table(0)[:0]]).select(wanted)
        return _converted(table, [self._conversions[j] for j in wanted])

    @cached_property
    def _conversions(self) -> list[_Conversion | None]:
        return _find_conversions(map(self.table, range(len(self.edges) - 1)), len(self.titles))


@dataclass(eq=False)
class GroupedLabels:
    """Reads spans of labels from row groups, as an ``Axis.table``. It caches the last read."""

    edges: Array
    read: LabelReader
    empty: pa.Table
    counted: dict[str, range]
    """Label columns that are ranges, and are not stored."""
    _last: tuple[int, int, Any] = (-1, 0, ())
    """The row group, the first row and the table of the last read."""

    @property
    def titles(self) -> list[str]:
        return [*self.counted, *self.empty.column_names]

    def __call__(self, span: slice) -> pd.DataFrame:
        groups = overlaps(self.edges, span) if self.empty.num_columns else ()
        frame = as_frame(pa.concat_tables([self._part(*x) for x in groups] or [self.empty]))
        for name, counter in self.counted.items():
            frame = frame.reindex(range(length(span)))
            frame.insert(0, name, np.array(counter[span], np.int64))
        if len(self.edges) > 2:  # Each group has categories of its own.
            kinds = {k: x.categories.dtype for k, x in frame.dtypes.items() if x.name == "category"}
            return frame.astype(kinds)
        return frame

    def _part(self, group: int, rows: slice) -> pa.Table:
        last, top, table = self._last
        if last != group or not top <= rows.start <= rows.stop <= top + len(table):
            # Free the old labels before reading more, and those that earlier files still hold.
            self._last, table = (-1, 0, ()), None
            if len(_holders) == _holders.maxlen and (oldest := _holders[0]()):
                oldest._last = self._last
            _holders.append(weakref.ref(self))
            pa.default_memory_pool().release_unused()
            top, table = self.read(group, rows)
            self._last = group, top, table
        return table[rows.start - top : rows.stop - top]


_holders: deque[weakref.ref[GroupedLabels]] = deque(maxlen=3)
"""The last few readers of labels. Only these keep a cache, or many files would fill the memory."""


@dataclass(frozen=True)
class _Conversion:
    """One way to turn a column of text into numbers or times."""

    pattern: str
    """What every cell must look like, so that nothing is lost, as it would be from the code 007."""
    type: pa.DataType
    format: str | None = None

    def __call__(self, cells: pa.Array) -> pa.Array:
        return pc.strptime(cells, self.format, "us") if self.format else cells.cast(self.type)

    def fits(self, cells: pa.Array) -> bool:
        try:
            if pc.all(pc.match_substring_regex(cells, f"^(?:{self.pattern})$")).as_py() is False:
                return False
            typed = self(cells)
            # Decimals of 17 digits or more may differ as text and yet be one float.
            return self.type != pa.float64() or len(pc.unique(typed)) == len(pc.unique(cells))
        except pa.ArrowInvalid:
            return False


_TIME = pa.timestamp("us")
_INTEGERS = _Conversion(r"0|-?[1-9]\d*", pa.int64())
_DECIMALS = (r"(\.\d*[1-9])?", r"\.(0|\d*[1-9])", *(rf"\.\d{{{n}}}" for n in range(2, 10)))
"""The ways to end a float. A column keeps to one, so that 1.1 beside 1.10 stays text."""
_CONVERSIONS = (
    _INTEGERS,
    *(_Conversion(r"-?(0|[1-9]\d{0,14})" + ending, pa.float64()) for ending in _DECIMALS),
    _Conversion(r"\d{4}-.*", _TIME),
    _Conversion(r"\d{4}-.*", pa.timestamp("us", "UTC")),
    _Conversion(r"\d{4}/.*", _TIME, "%Y/%m/%d"),
    *(_Conversion(r".*\d{4}", _TIME, x) for x in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y")),
)


def read_labels(url: str | os.PathLike[str], header: bool | None = None) -> pd.DataFrame:
    """Read a whole table of labels alone, from Parquet or text. A code such as 007 stays text."""
    import pandas as pd

    from bigsvd.io.tables.parsing import TextTable

    path, budget = DataPath.at(url), Budget.on_threads(RunOptions(workers=1))
    with faults.reading(path.name):
        if (ending := extension(path.name)[0]) == "parquet":
            with path.open() as file:
                return pd.read_parquet(file)
        table = TextTable(path, ReadOptions(header=header), budget)
        if table.dialect.delimiter == " " and ending == "csv":  # one column, of several words
            table = TextTable(path, ReadOptions(header=header, delimiter=","), budget)
        if header is None and not table.has_header and not table.sample(0)[0]:
            return read_labels(url, True)  # a header over an index
        schema = pa.schema((table.names[j], pa.string()) for j in table.used)
        batches = [pa.record_batch(x, schema=schema) for _, x in table.chunks([], table.used)]
        return typed(pa.Table.from_batches(batches, schema))


def typed(table: pa.Table) -> pd.DataFrame:
    """Return a whole table of text, with each column in the type that all its cells fit."""
    return as_frame(_converted(table, _find_conversions([table], table.num_columns)))


def _find_conversions(tables: Iterable[pa.Table], width: int) -> list[_Conversion | None]:
    """Return for each column the conversion that fits all its cells, or None to keep its text."""
    possible = [list(_CONVERSIONS) for _ in range(width)]
    for table in tables:
        for j in (j for j in range(width) if possible[j]):
            cells = _cleaned(table[j])
            # Integers with a blank would change their dtype from one span to the next.
            kept = [x for x in possible[j] if x is not _INTEGERS or not cells.null_count]
            possible[j] = [x for x in kept if x.fits(cells[:8]) and x.fits(cells)]
    # Dates that read both day first and month first stay text.
    ambiguous = [len(x) > 1 and pa.types.is_timestamp(x[0].type) for x in possible]
    return [x[0] if x and not ambiguous[j] else None for j, x in enumerate(possible)]


def _converted(table: pa.Table, conversions: list[_Conversion | None]) -> pa.Table:
    pairs = zip(conversions, map(_cleaned, table.columns), strict=True)
    columns = [convert(cells) if convert else cells for convert, cells in pairs]
    return pa.table(columns, table.column_names)


def as_arrow(column: pd.Series[Any], kind: pa.DataType | None = None) -> pa.Array:
    """Convert a column of labels to Arrow. What Arrow has no plain type for becomes text.

    ``kind`` is the type that it had before pandas took it, which it gets again if that holds it.
    """
    if kind is not None and not pa.types.is_dictionary(kind):
        with suppress(pa.ArrowException):
            array = pa.array(column, kind, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    column = column.infer_objects()
    if column.dtype.name.startswith(("object", "period", "interval")):
        array = pa.array(column.astype(object).map(str, "ignore"), pa.string(), from_pandas=True)
    else:
        array = pa.array(column, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def as_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(date_as_object=False, ignore_metadata=True)
    for j, column in enumerate(table.columns):  # With a null, pandas would round long integers.
        long = column.null_count and pa.types.is_integer(column.type)
        if long and (frame.iloc[:, j].abs() >= 2**53).any():
            import pandas as pd

            kind = "Int64" if pa.types.is_signed_integer(column.type) else "UInt64"
            frame.isetitem(j, pd.array(column.to_pylist(), kind))
    return frame


def _cleaned(column: pa.Array) -> pa.Array:
    """Strip blanks, and the quote that kept a cell from running as a formula. Empty is null."""
    cells = pc.utf8_trim_whitespace(column)
    if pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, r"^'([=+@-])", r"\1")
    return pc.if_else(pc.equal(cells, ""), None, cells)
