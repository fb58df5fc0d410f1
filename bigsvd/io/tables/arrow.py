"""Reads Arrow's tables, from memory or a Feather file, and sorts their columns for Parquet too."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.labels import LABELS_AT_ONCE, UNNAMED, Axis, Labelled
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.choosing import positions_named
from bigsvd.io.scratch import Spill, require_room
from bigsvd.io.stamps import FileStamp
from bigsvd.io.tables.labels import GroupedLabels, LabelReader, SpilledTables
from bigsvd.io.tables.long import Cells
from bigsvd.io.tables.original import BATCH_ROWS, STORED_INDEX, Original, Place, without_views
from bigsvd.io.tables.roles import JUDGED_ROWS, assign_roles, not_numbers
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.paths import DataPath

NOTE = b"bigsvd"
"""The key in a table's metadata under which bigsvd lists the label columns that it wrote."""
BATCH_BYTES = 4_000_000
ColumnReader = Callable[[str], Iterable[pa.Array]]
"""Yields the cells of the named column, a few at a time from the top."""
Reread = Callable[[list[str]], Iterable[Any]]
"""Yields record batches or tables that have at least the named columns, from the top."""


@dataclass(frozen=True, eq=False)
class ArrowOriginal(Original):
    """A Parquet or Feather file, or an Arrow table in memory."""

    stored: pa.Schema
    again: Reread

    @cached_property
    def schema(self) -> pa.Schema:
        return without_views(self.stored)

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        schema = pa.schema(map(self.schema.field, names))
        for batch in self.again(names):
            for top in range(0, len(batch), BATCH_ROWS):
                yield pa.table(batch.select(names).slice(top, BATCH_ROWS)).cast(schema)


class Field(NamedTuple):
    """A column of a table, or a member of a column of structs, such as ``("wind", "speed")``."""

    path: tuple[str, ...]
    type: pa.DataType
    shape: tuple[int, ...] = ()
    """The lengths of its lists, outermost first, if it holds lists."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def size(self) -> int:
        """The number of columns that it gives the matrix."""
        return prod(self.shape)

    def within(self, column: pa.Array) -> pa.Array:
        """Return this field's cells from those of the table's column."""
        for member in self.path[1:]:
            column = pc.struct_field(_storage(column), [member])
        return _storage(column)


class Columns:
    """Sorts a schema's columns into ``fields`` of data and ``labels``, and extracts each kind."""

    def __init__(
        self,
        schema: pa.Schema,
        read: ColumnReader,
        options: ReadOptions,
        name: str,
        categories: Iterable[str] = (),
    ) -> None:
        """``read`` is used for the first cells of lists and of text. ``categories`` are labels."""
        self.name, self.note = name, json.loads((schema.metadata or {}).get(NOTE, "{}"))
        described = schema.pandas_metadata or {}
        self.index = described.get("index_columns", [])
        # An index, categories, periods and intervals are labels, even if stored as numbers.
        categorical = {*categories, *(x.name for x in schema if pa.types.is_dictionary(x.type))}
        never_data = {x for x in self.index if isinstance(x, str)}
        for x in described.get("columns", []):
            if x["pandas_type"] == "categorical":
                categorical.add(x.get("field_name"))
            elif x["numpy_type"].startswith(("period", "interval")):
                never_data.add(x.get("field_name"))
        never_data |= categorical
        fields: list[Field] = []
        for x in schema:
            whole = Field((x.name,), x.type)
            fields += [whole] if x.name in never_data else _members(whole.path, x.type)
        numeric = [x.name not in never_data and _holds_numbers(x.type) for x in fields]

        def text(column: int) -> list[str]:
            field = fields[column]
            is_text = field.name not in never_data and _is_kind_of(field.type, "string")
            return _first_cells(field, read)[:JUDGED_ROWS].to_pylist() if is_text else []

        def integers(column: int) -> list[int]:
            field = fields[column]
            return (
                _first_cells(field, read)[:JUDGED_ROWS].to_pylist()
                if field.type in (pa.int64(), pa.uint64())
                else []
            )

        names, keys = [x.name for x in fields], self.note.get("labels")
        roles = assign_roles(names, numeric, _by_lists(options, fields), name, keys, text, integers)
        self.fields = [self._with_shape(fields[i], read) for i in roles.data]
        self.schema = schema
        own = (fields[i] for i in roles.candidates if fields[i].name not in self.index)
        self.candidates = [
            x.name for x in own if _is_kind_of(x.type, "string") or x.name in categorical
        ]
        self.labels = [fields[i] for i in roles.labels if not pa.types.is_nested(fields[i].type)]
        stored = {x.path[0] for x in self.labels}
        self.no_labels = self.label_table(_no_rows(x for x in schema if x.name in stored))
        self.dtype = np.result_type("f4", *{_float_type(_cell_type(x.type)) for x in self.fields})

    def cells(self, batch: pa.RecordBatch, fields: list[Field]) -> Array:
        """Return these fields of ``batch`` side by side, shape (rows, columns)."""
        if not fields:
            return np.empty((len(batch), 0), self.dtype)
        parts = [self._flat(x.within(batch[x.path[0]]), x.shape, x.name) for x in fields]
        return parts[0] if len(parts) == 1 else np.vstack([x.T for x in parts]).T

    def label_table(self, batch: pa.RecordBatch | pa.Table) -> pa.Table:
        """Return the label columns of ``batch``."""
        names = [UNNAMED if x.name == STORED_INDEX else x.name for x in self.labels]
        cells = [x.within(batch[x.path[0]]) if x.path[1:] else batch[x.name] for x in self.labels]
        return pa.table(cells, names)

    def labelled(
        self, array: Stored, options: ReadOptions, edges: Array, read: LabelReader, again: Reread
    ) -> Labelled:
        """Give ``array`` its labels, which are stored in the row groups between ``edges``."""
        # pandas describes an index that counts in even steps, and stores no column for it.
        counted = {
            x["name"] or UNNAMED: range(x["start"], x["stop"], x["step"])
            for x in self.index
            if isinstance(x, dict) and (x["name"], x["start"], x["step"]) != (None, 0, 1)
            if len(range(x["start"], x["stop"], x["step"])) == array.shape[0]
        }
        table = GroupedLabels(edges, read, self.no_labels, counted)
        names: list[str] = []
        for x in self.fields:
            names += [f"{x.name}_{i}" for i in range(x.size)] if x.shape else [x.name]
        named = self.note.get("named", True)
        columns = Axis(len(names), np.array(names, object) if named else None)
        source = as_labelled(Variable(array), options, self.name).source
        rows = Axis(array.shape[0], table=table if self.labels or counted else None)
        places, titles = [Place(x.path, x.shape) for x in self.fields], self.no_labels.column_names
        facts = source, places, titles, self.candidates, options
        original = ArrowOriginal(*facts, self.schema, again)
        return Labelled(source, rows, columns, self.name, originals=(original,))

    def _with_shape(self, field: Field, read: ColumnReader) -> Field:
        """Return a field of data with the shape of its first list, which all must have."""
        if not _is_number(_cell_type(field.type)):
            remedy = "; leave it out with columns= or labels=" if _holds_numbers(field.type) else ""
            raise not_numbers(field.name, self.name, field.type, remedy)
        if _is_number(field.type):
            return field
        shape, cells = list[int](), _first_cells(field, read)
        while _is_kind_of(cells.type, "list") and len(cells):
            cells = _storage(cells.drop_null()[:1].flatten())
            shape.append(len(cells))
        if not shape:
            raise InputError(f"the column {field.name!r} of {self.name} holds no lists at all")
        return field._replace(shape=tuple(shape))

    def _flat(self, column: pa.Array, shape: tuple[int, ...], name: str) -> Array:
        """Return a column of numbers or lists, shape (rows, size). A null list is all gaps."""
        if not shape:
            return _floats(column, self.dtype, self.name)[:, None]
        present, sizes = np.asarray(column.is_valid()), pc.list_value_length(column).drop_null()
        if odd := set(sizes.unique().to_pylist()) - {shape[0]}:
            raise InputError(
                f"the column {name!r} of {self.name} has lists of {shape[0]} and of {odd.pop()} "
                "numbers; they must all be one length, or be left out with columns= or labels="
            )
        values = self._flat(column.flatten(), shape[1:], name).reshape(len(sizes), prod(shape))
        if present.all():
            return values
        cells = np.full((len(column), prod(shape)), np.nan, self.dtype)
        cells[present] = values
        return cells


def read_feather(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    stamp = FileStamp.of(path.name, path)

    def again(names: list[str]) -> Iterator[pa.RecordBatch]:
        with stamp.reading(), _opened(path, budget) as reader:
            yield from reader

    with _opened(path, budget) as reader:
        return _read_batches(reader, options, path.name, budget, again)


def read_table(table: pa.Table, options: ReadOptions, name: str, budget: Budget) -> Labelled:
    return _read_batches(table.to_reader(), options, name, budget, lambda _: [table])


def feather_cells(path: DataPath, options: ReadOptions, budget: Budget) -> Cells:
    with _opened(path, budget) as reader:
        yield from long_cells(reader.schema, reader, options.long or [], path.name)


@contextmanager
def _opened(path: DataPath, budget: Budget) -> Iterator[pa.RecordBatchReader]:
    """Open either of Arrow's layouts: Feather's, or the stream that Hugging Face datasets use."""
    with path.open() as file:
        if path.read(0, 6) != b"ARROW1":
            yield pa.ipc.open_stream(file)
            return
        stored = pa.ipc.open_file(file)
        count = stored.num_record_batches
        require_room(3 * path.size() // max(count, 1), f"each batch of {path.name}", budget)
        yield pa.RecordBatchReader.from_batches(stored.schema, map(stored.get_batch, range(count)))


def _read_batches(
    reader: Any, options: ReadOptions, name: str, budget: Budget, again: Reread
) -> Labelled:
    """Read Arrow's record batches once, into a copy that sweeps can read quickly."""
    if (plain := without_views(reader.schema)) != reader.schema:
        reader = reader.cast(plain)
    batches = (batch for batch in reader if len(batch))
    first = next(batches, _no_rows(reader.schema))
    columns = Columns(reader.schema, lambda key: [first[key]], options, name)
    width = sum(field.size for field in columns.fields)
    values, labels = Spill(name, columns.dtype, budget, (width,)), SpilledTables(name, budget)
    height = max(BATCH_BYTES // (8 * width + 8), 256)
    for batch in chain([first], batches):
        for top in range(0, len(batch), height):
            values.append(columns.cells(batch.slice(top, height), columns.fields))
        for top in range(0, len(batch), LABELS_AT_ONCE) if columns.labels else ():
            labels.append(columns.label_table(batch.slice(top, LABELS_AT_ONCE)))
    edges, stored = np.array(labels.edges), labels.finish()
    return columns.labelled(
        values.finish(), options, edges, lambda at, _: (0, stored.table(at)), again
    )


def long_cells(schema: pa.Schema, batches: Iterable[Any], keys: list[str], name: str) -> Cells:
    """Yield the rows, columns and values of a long table, whose columns ``keys`` names."""
    positions_named(keys, schema.names, "long", name)
    if not keys[2:]:
        yield from ((x[keys[0]], x[keys[1]], np.ones(len(x), np.float32)) for x in batches)
        return
    if not _is_number(kind := schema.field(keys[2]).type):
        raise not_numbers(keys[2], name, kind)
    for batch in batches:
        yield batch[keys[0]], batch[keys[1]], _floats(batch[keys[2]], _float_type(kind), name)


def _by_lists(options: ReadOptions, fields: list[Field]) -> ReadOptions:
    """Choose a whole column of lists where ``columns=`` names its cells, as a model's names do."""
    names, lists = {x.name for x in fields}, {x.name for x in fields if _is_kind_of(x.type, "list")}
    wanted = [str(x) for x in listed(options.columns)] if lists else []
    wanted = [
        stem if x not in names and (stem := x.rpartition("_")[0]) in lists else x for x in wanted
    ]
    chosen: Any = list(dict.fromkeys(wanted))
    return replace(options, columns=chosen) if lists & set(chosen) else options


def _first_cells(field: Field, read: ColumnReader) -> pa.Array:
    """Return the first of a field's cells that are not null."""
    columns = map(field.within, read(field.path[0]))
    present = (
        (x.cast(pa.string()) if x.type == pa.string_view() else x).drop_null() for x in columns
    )
    return next(filter(len, present), pa.array([]))


def _members(path: tuple[str, ...], kind: pa.DataType) -> list[Field]:
    """Return a column as one field or, if it holds structs, those of its members with numbers."""
    kind = getattr(kind, "storage_type", kind) if _holds_numbers(kind) else kind
    if not pa.types.is_struct(kind):
        return [Field(path, kind)]
    numeric = (member for member in kind if _holds_numbers(member.type))
    return [field for member in numeric for field in _members((*path, member.name), member.type)]


def _no_rows(columns: Iterable[pa.Field]) -> pa.RecordBatch:
    return pa.record_batch({x.name: pa.nulls(0, x.type) for x in columns})


def _storage(column: pa.Array) -> pa.Array:
    """Unwrap an extension type, such as a tensor."""
    return getattr(column, "storage", column)


def _is_kind_of(kind: pa.DataType, word: str) -> bool:
    """Tell whether a type is any of Arrow's kinds of "list", or of "string"."""
    return word in str(kind).partition("<")[0]


def _cell_type(kind: pa.DataType) -> pa.DataType:
    return _cell_type(kind.value_type) if _is_kind_of(kind, "list") else kind


def _is_number(kind: pa.DataType) -> bool:
    tests = ("is_integer", "is_floating", "is_boolean", "is_decimal", "is_null")
    return any(getattr(pa.types, test)(kind) for test in tests)


def _holds_numbers(kind: pa.DataType) -> bool:
    """Tell whether there are numbers at any depth of lists, structs and maps."""
    if isinstance(kind, pa.BaseExtensionType):
        return not kind.extension_name.startswith("pandas") and _holds_numbers(kind.storage_type)
    inner = (kind.field(i).type for i in range(kind.num_fields))
    return _is_number(kind) or any(not pa.types.is_null(x) and _holds_numbers(x) for x in inner)


def _float_type(kind: pa.DataType) -> np.dtype[Any]:
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return np.dtype(np.float64)
    return float_dtype(np.dtype(kind.to_pandas_dtype()))


def _floats(column: pa.Array, dtype: np.dtype[Any], name: str) -> Array:
    if pa.types.is_integer(column.type) and column.type.bit_width == 64:
        as_floats(np.asarray(column.drop_null()), dtype, name)  # This refuses to round any.
    cast = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    return np.asarray(cast.to_numpy(zero_copy_only=False))
