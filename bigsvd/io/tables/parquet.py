"""Parquet files, a row group at a time. A column of lists, such as embeddings, is many columns."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bigsvd.blocks.folded import Box, Reversed, Stored
from bigsvd.blocks.labels import UNNAMED, Axis, Labelled
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array, length, spans
from bigsvd.blocks.stack import overlaps
from bigsvd.errors import InputError
from bigsvd.execution.context import current_resources
from bigsvd.io.places import Place
from bigsvd.io.scratch import Spill
from bigsvd.io.tables.labels import as_frame
from bigsvd.io.tables.roles import JUDGED_ROWS, assign_roles, positions_named
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.io.witness import Witness
from bigsvd.options.reading import ReadOptions

if TYPE_CHECKING:
    import pandas as pd

NOTE = b"bigsvd"
"""The key in a file's metadata under which bigsvd lists the label columns that it wrote."""
BATCH_BYTES = 4_000_000
_PAGE_BYTES = 1_500_000
"""What Arrow holds for each column that it reads in batches: a page, packed and unpacked."""
_COLUMNS_AT_ONCE = 16
_LABEL_BATCH = 8192


@dataclass(frozen=True)
class Field:
    name: str
    width: int | None
    """The length of its lists, if it holds lists."""

    @property
    def size(self) -> int:
        return 1 if self.width is None else self.width

    @property
    def names(self) -> list[str]:
        return [self.name] if self.width is None else [f"{self.name}_{i}" for i in range(self.size)]


class ParquetArray(Stored):
    def __init__(self, place: Place, file: Any, fields: list[Field]) -> None:
        self.place, self.fields, self.metadata = place, fields, file.metadata
        self.witness = Witness.of(place.name, place)
        groups = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        self.groups = np.cumsum([0, *groups])
        self.edges = np.cumsum([0, *(field.size for field in fields)])
        self.shape = (int(self.groups[-1]), int(self.edges[-1]))
        self.cuts = (np.unique(self.groups), self.edges)
        types = {_cell_type(file.schema_arrow.field(field.name).type) for field in fields}
        self.dtype = np.result_type(*(_float_type(kind) for kind in types))

    def read(self, box: Box) -> Array:
        listed = any(field.width for field in self.fields)
        out = np.empty([length(span) for span in box], self.dtype, "C" if listed else "F")
        wanted, left = list(overlaps(self.edges, box[1])), 0
        with self.witness.reading(), opened(self.place, self.metadata) as file:
            for start in range(0, len(wanted), _COLUMNS_AT_ONCE):
                some = wanted[start : start + _COLUMNS_AT_ONCE]
                width, top = sum(length(span) for _, span in some), 0
                for values in self.batches(file, box[0], [self.fields[i] for i, _ in some]):
                    part = values[:, some[0][1].start :][:, :width]
                    out[top : top + len(part), left : left + width] = part
                    top += len(part)
                left += width
        return out

    def footprint(self, box: Box) -> int:
        working = 4 * BATCH_BYTES + _PAGE_BYTES * min(len(self.fields), _COLUMNS_AT_ONCE)
        return self.nbytes(box) + min(working, 4 * self.covered(box))

    def batches(self, file: Any, rows: slice, fields: list[Field]) -> Iterator[Array]:
        """These rows of ``fields``, a few at a time."""
        size = max(BATCH_BYTES // (8 * sum(field.size for field in fields)), 1)
        for group, span in overlaps(self.groups, rows):
            top, names = 0, [field.name for field in fields]
            for batch in file.iter_batches(size, [group], names, use_threads=False):
                if part := batch[max(span.start - top, 0) : span.stop - top]:
                    columns = [self._cells(part[field.name], field) for field in fields]
                    yield columns[0] if len(columns) == 1 else np.vstack([x.T for x in columns]).T
                if (top := top + len(batch)) >= span.stop:
                    break

    def _cells(self, column: pa.Array, field: Field) -> Array:
        if field.width is None:
            return _floats(column, self.dtype, self.place.name)[:, None]
        present, sizes = np.asarray(column.is_valid()), pc.list_value_length(column).drop_null()
        if odd := set(sizes.unique().to_pylist()) - {field.width}:
            raise InputError(
                f"the column {field.name!r} of {self.place.name} has lists of {field.width} and "
                f"of {odd.pop()} numbers; they must all be one length"
            )
        values = _floats(column.flatten(), self.dtype, self.place.name).reshape(-1, field.width)
        if present.all():
            return values
        cells = np.full((len(column), field.width), np.nan, self.dtype)
        cells[present] = values
        return cells


def read_parquet(place: Place, options: ReadOptions) -> Labelled:
    with opened(place) as file:
        schema = file.schema_arrow
        numeric = [_is_numeric(_cell_type(field.type)) for field in schema]
        noted = json.loads((schema.metadata or {}).get(NOTE, "{}"))
        stored = (schema.pandas_metadata or {}).get("index_columns", [])
        numeric = [x and name not in stored for x, name in zip(numeric, schema.names, strict=True)]

        def text(at: int) -> list[str]:
            field = schema.field(at)
            if field.type not in (pa.string(), pa.large_string()) or field.name in stored:
                return []
            first = islice(file.iter_batches(JUDGED_ROWS, columns=[field.name]), 1)
            return [cell for batch in first for cell in batch[0].drop_null().to_pylist()]

        roles = assign_roles(schema.names, numeric, options, place.name, noted.get("labels"), text)
        fields = [_field(file, schema.field(i), place) for i in roles.data]
        labels = [
            schema.names[i] for i in roles.labels if not pa.types.is_nested(schema.field(i).type)
        ]
        array = ParquetArray(place, file, fields)
    # pandas notes an index that counts in even steps, and stores no column for it.
    counted = {
        x["name"] or UNNAMED: range(x["start"], x["stop"], x["step"])
        for x in stored
        if isinstance(x, dict) and (x["name"], x["start"], x["step"]) != (None, 0, 1)
        if len(range(x["start"], x["stop"], x["step"])) == array.shape[0]
    }
    rows = Axis(
        array.shape[0], table=_label_reader(array, labels, counted) if labels or counted else None
    )
    names = np.array([name for field in fields for name in field.names], object)
    heaviest = np.diff(array.groups).max(initial=0) * array.shape[1] * array.dtype.itemsize
    room = current_resources().memory // (12 if labels else 4)  # labels bring pandas with them
    variable = Variable(array if heaviest < room else _copied(array))
    source = as_labelled(variable, options, place.name).source
    columns = Axis(len(names), names if noted.get("named", True) else None)
    return Labelled(source, rows, columns, place.name)


def parquet_cells(place: Place, options: ReadOptions) -> Iterator[tuple[Any, Any, Array]]:
    """The rows, columns and values of a long table."""
    with opened(place) as file:
        keys = options.long or []
        positions_named(keys, file.schema_arrow.names, "long", place.name)
        if not _is_numeric(kind := file.schema_arrow.field(keys[2]).type):
            raise InputError(f"the column {keys[2]!r} of {place.name} holds {kind}, not numbers")
        for batch in file.iter_batches(2**19, columns=keys):
            values = _floats(batch[keys[2]], _float_type(kind), place.name)
            yield batch[keys[0]], batch[keys[1]], values


@contextmanager
def opened(place: Place, metadata: Any = None) -> Iterator[Any]:
    settings = {"buffer_size": 2**18, "pre_buffer": False, "page_checksum_verification": True}
    with pa.OSFile(place.path) if place.local else place.open() as source:
        yield pq.ParquetFile(source, metadata=metadata, **settings)


def _copied(array: ParquetArray) -> Stored:
    """A copy in scratch space that can be cut anywhere, made a few columns at a time."""
    (m, n), name = array.shape, array.place.name
    if len(array.fields) <= _COLUMNS_AT_ONCE:
        spill = Spill(name, array.dtype, (n,))
        with opened(array.place, array.metadata) as file:
            for values in array.batches(file, slice(0, m), array.fields):
                spill.append(values)
        return spill.finish()
    spill = Spill(name, array.dtype, (m,))
    for columns in spans(array.edges):
        spill.append(array.read((slice(0, m), columns)).T)
    return Reversed(spill.finish())


def _label_reader(
    array: ParquetArray, labels: list[str], counted: dict[str, range]
) -> Callable[[slice], pd.DataFrame]:
    shown = [UNNAMED if name == "__index_level_0__" else name for name in labels]
    last: dict[int, tuple[int, pa.Table]] = {}

    def part(number: int, rows: slice) -> pa.Table:
        top, table = last.get(number, (0, None))
        if table is None or not top <= rows.start <= rows.stop <= top + len(table):
            last.clear()
            del table
            pa.default_memory_pool().release_unused()
            top, table = last[number] = _label_window(array, labels, number, rows)
        return table[rows.start - top : rows.stop - top]

    def read(span: slice) -> pd.DataFrame:
        parts = [part(number, rows) for number, rows in overlaps(array.groups, span) if labels]
        table = pa.concat_tables(parts or [array.metadata.schema.to_arrow_schema().empty_table()])
        frame = as_frame(table.select(labels).rename_columns(shown))
        for name, counter in counted.items():
            frame = frame.reindex(range(length(span)))
            frame.insert(0, name, np.array(counter[span], np.int64))
        if len(array.groups) > 2:  # each row group has categories of its own
            kinds = {k: x.categories.dtype for k, x in frame.dtypes.items() if x.name == "category"}
            return frame.astype(kinds)
        return frame

    return read


def _label_window(
    array: ParquetArray, labels: list[str], group: int, rows: slice
) -> tuple[int, pa.Table]:
    """The labels of ``rows`` in a row group and of some rows after them, with their first row.

    A whole row group's labels may not fit in memory.
    """
    batches, top, size = [], 0, 0
    with array.witness.reading(), opened(array.place, array.metadata) as file:
        for batch in file.iter_batches(_LABEL_BATCH, [group], labels, use_threads=False):
            if (top := top + len(batch)) > rows.start:
                batches.append(batch)
                size += batch.nbytes
            if top >= rows.stop and size > 2 * BATCH_BYTES:
                break
    table = pa.Table.from_batches(batches)
    return top - len(table), table


def _field(file: Any, field: pa.Field, place: Place) -> Field:
    if not _is_numeric(_cell_type(field.type)):
        raise InputError(
            f"the column {field.name!r} of {place.name} holds {field.type}, not numbers"
        )
    if not pa.types.is_nested(field.type):
        return Field(field.name, None)
    for batch in file.iter_batches(64, columns=[field.name]):
        if lists := batch[0].drop_null():
            return Field(field.name, len(lists[0]))
    raise InputError(f"the column {field.name!r} of {place.name} holds no lists at all")


def _cell_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_nested(kind) and hasattr(kind, "value_type") else kind


def _is_numeric(kind: pa.DataType) -> bool:
    tests = ("is_integer", "is_floating", "is_boolean", "is_decimal", "is_null")
    return any(getattr(pa.types, test)(kind) for test in tests)


def _float_type(kind: pa.DataType) -> np.dtype[Any]:
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return np.dtype(np.float64)
    return float_dtype(np.dtype(kind.to_pandas_dtype()))


def _floats(column: pa.Array, dtype: np.dtype[Any], name: str) -> Array:
    if pa.types.is_integer(column.type) and column.type.bit_width == 64:
        as_floats(np.asarray(column.drop_null()), dtype, name)
    cast = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    return np.asarray(cast.to_numpy(zero_copy_only=False))
