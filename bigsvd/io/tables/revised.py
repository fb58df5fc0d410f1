"""Puts a result's cells back into the table that it came from, in that table's types."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.labels import UNNAMED, Labelled
from bigsvd.blocks.source import Array, length
from bigsvd.io.output import densified
from bigsvd.io.tables.frames import FrameOriginal
from bigsvd.io.tables.labels import as_arrow
from bigsvd.io.tables.original import STORED_INDEX, Place, Revision, from_floats, plain_type

if TYPE_CHECKING:
    import pandas as pd


class RowQueue:
    """Hands out the rows of some batches, any number at a time."""

    def __init__(self, batches: Iterator[pa.Table]) -> None:
        self._batches, self._held = batches, list[pa.Table]()

    def take(self, count: int) -> pa.Table:
        while sum(map(len, self._held)) < count:
            self._held.append(next(self._batches))
        rows = pa.concat_tables(self._held)
        self._held = [rows[count:]] if len(rows) > count else []
        return rows[:count]


class TypedRows:
    """Makes the rows of a revised table, in order. The matrix's plain columns are not read again.

    ``index_first`` suits formats that have no index: it becomes their first columns.
    """

    def __init__(self, data: Labelled, revision: Revision, index_first: bool = False) -> None:
        self.data, self.revision, table = data, revision, revision.table
        self.schema, self.index_first = table.schema, index_first
        rebuilt = {x.path[0] for x in table.places if self._is_exact(x)}
        self._kept = [name for name in self.schema.names if name not in rebuilt]
        self._rows = RowQueue(table.batches(self._kept))
        self.index = table.index
        # pandas stores no column for an index that counts. It holds while the rows are all there.
        counted = (x["name"] or UNNAMED for x in self.index if isinstance(x, dict))
        self.counted = [name for name in counted if name not in self.schema.names]
        is_whole = len(table.pieces) == 1 and isinstance(table.pieces[0].rows, range)
        held = {*table.first.titles, *table.indexed.titles, *self.schema.names}
        held |= set(self.counted if is_whole and not index_first else ())
        self.added = [title for title in data.rows.titles if title not in held]
        """The labels that no column holds, such as the keys of partitions."""

    def __call__(self, rows: slice, block: Array) -> pa.Table:
        """Return the table's next ``rows``, whose cells in the matrix are ``block``."""
        revision, cells = self.revision, dict[str, Any]()
        if self._kept:
            cells |= zip(self._kept, self._rows.take(length(rows)).columns, strict=True)
        for place, columns in revision.table.places.items():
            name, values = place.path[0], block[:, columns]
            if revision.as_floats:
                cells[name] = pa.array(values[:, 0], from_pandas=True)
            else:
                cells[name] = _renewed(cells.get(name), self.schema.field(name).type, place, values)
        for name, codes in new_codes(revision, rows).items():
            old, levels = cells[name], revision.levels[name]
            cells[name] = (
                pa.array(marks(codes)) if revision.as_floats else with_levels(old, codes, levels)
            )
        return self.labelled(pa.table({name: cells[name] for name in self.schema.names}), rows)

    def labelled(self, table: pa.Table, rows: slice) -> pa.Table:
        """Add the labels that ``table`` lacks, and put its index in its place."""
        if added := [name for name in self.added if name not in table.column_names]:
            labels = self.data.rows.frame(rows)
            for name in added:
                table = table.append_column(name, as_arrow(labels[name]))
        if not self.index_first:
            return table.replace_schema_metadata(self._metadata)
        first = [x for x in (*self.index, *self.counted) if x in table.column_names]
        names = list(dict.fromkeys([*first, *table.column_names]))
        free = UNNAMED not in names
        titles = [UNNAMED if free and x == STORED_INDEX else x for x in names]
        return table.select(names).rename_columns(titles)

    @cached_property
    def _metadata(self) -> dict[bytes, Any]:
        """The table's own, in which pandas is told of the columns that now hold floats."""
        metadata, described = dict(self.schema.metadata or {}), self.schema.pandas_metadata
        if not (described and self.revision.as_floats):
            return metadata
        retyped = {*self.revision.table.data_names, *self.revision.levels}
        for column in (x for x in described["columns"] if x["field_name"] in retyped):
            column.update(pandas_type="float64", numpy_type="float64", metadata=None)
        return metadata | {b"pandas": json.dumps(described)}

    def _is_exact(self, place: Place) -> bool:
        """Tell whether the matrix's floats are enough to make the column again."""
        kind = self.schema.field(place.path[0]).type
        while hasattr(kind := getattr(kind, "storage_type", kind), "value_type"):
            kind = kind.value_type
        return len(place.path) == 1 and not pa.types.is_decimal(kind)


def as_dataframe(data: Labelled, revision: Revision, block: Array) -> pd.DataFrame:
    """Return the whole revised table, whose cells in the matrix are ``block``, shape (m, n)."""
    import pandas as pd

    pieces = revision.table.pieces
    frames = [x.rows(rows) for x, rows in pieces if isinstance(x, FrameOriginal)]
    if len(frames) == len(pieces):
        whole = pd.concat(frames) if frames[1:] else frames[0].copy()
        return _revised_frame(whole, revision, block)
    typed = TypedRows(data, revision)
    table = typed(data.source.all_rows, block)
    frame: pd.DataFrame = table.to_pandas()
    stored = (table[name] for name in table.column_names if name not in typed.index)
    for j, (column, dtype) in enumerate(zip(stored, frame.dtypes, strict=True)):
        if pa.types.is_integer(column.type) and dtype.kind == "f":
            # pandas makes floats of integers that have gaps, which would round long keys.
            frame.isetitem(j, column.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes().array)
    counted = [name for name in typed.counted if name in typed.added]
    return frame.set_index(counted).rename_axis(typed.index[0]["name"]) if counted else frame


def _revised_frame(frame: pd.DataFrame, revision: Revision, block: Array) -> pd.DataFrame:
    """Change the cells of ``frame`` in place, column by column, so that each keeps its dtype."""
    import pandas as pd

    positions, schema = {str(key): j for j, key in enumerate(frame.columns)}, revision.table.schema
    source = densified(revision.before)
    before = source.read(source.all_rows, source.all_columns)

    def put(name: str, cells: Any) -> None:  # A stated dtype keeps pandas from inferring another.
        frame.isetitem(positions[name], cast(Any, pd.Series(cells, frame.index, cells.dtype)))

    for ((name,), _), (column,) in revision.table.places.items():
        if revision.as_floats:
            put(name, block[:, column])
        elif (changed := changes(before[:, column], block[:, column])).any():
            values = from_floats(block[changed, column], schema.field(name).type)
            put(name, _assigned(frame.iloc[:, positions[name]], changed, values.to_numpy(False)))
    for name, codes in new_codes(revision, slice(0, len(frame))).items():
        old, levels = frame.iloc[:, positions[name]], revision.levels[name]
        put(name, marks(codes) if revision.as_floats else series_with_levels(old, codes, levels))
    return frame


def new_codes(revision: Revision, rows: slice) -> dict[str, Array]:
    """Return for each revised label the positions of its new levels, and NaN where it has none."""
    if revision.codes is None:
        return {}
    codes = revision.codes.read(rows, revision.codes.all_columns)
    pairs = zip(revision.levels, codes.T, strict=True)
    columns = {*revision.table.schema.names} - {*map(str, revision.table.index)}
    return {name: own for name, own in pairs if name in columns}


def marks(codes: Array) -> Array:
    return np.isfinite(codes).astype(np.float32)


def changes(old: Array, new: Array) -> Array:
    """Flag the cells that were filled: those that held NaN or a marker, and now hold a number."""
    return np.asarray(~np.isnan(new) & (old != new))


def replaced(cells: Any, changed: Array, values: pa.Array) -> Any:
    """Return Arrow ``cells`` with ``values``, of the same type, at those that are ``changed``."""
    index = np.arange(len(cells))
    index[changed] = len(cells) + np.arange(len(values))
    both = pa.chunked_array([*getattr(cells, "chunks", [cells]), values])
    return both.take(index)


def with_levels(cells: Any, codes: Array, levels: list[str]) -> Any:
    """Put levels in Arrow ``cells`` wherever ``codes`` is not NaN, in the cells' own type."""
    kind, changed = cells.type, np.isfinite(codes)
    plain = plain_type(kind)
    try:
        typed = pa.array(levels).cast(plain)
    except pa.ArrowException:  # A column that was all gaps has no type to speak of.
        return with_levels(cells.cast(pa.string()), codes, levels)
    if not changed.any():
        return cells
    values = typed.take(codes[changed].astype(int))
    if plain == kind:
        return replaced(cells, changed, values)
    old = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    known = pc.unique(pa.concat_arrays([old.dictionary, values]))
    indices = replaced(old.indices, changed, pc.index_in(values, known).cast(kind.index_type))
    return pa.DictionaryArray.from_arrays(indices.combine_chunks(), known, ordered=kind.ordered)


def series_with_levels(column: pd.Series[Any], codes: Array, levels: list[str]) -> Any:
    """Return a column's array with levels where ``codes`` is not NaN. Its dtype gains new ones."""
    import pandas as pd

    changed = np.isfinite(codes)
    if not changed.any():
        return column.array
    if isinstance(column.dtype, pd.ArrowDtype):
        return pd.arrays.ArrowExtensionArray(with_levels(pa.array(column), codes, levels))
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    own = pd.Series(column.cat.categories if is_categorical else column.dropna().unique())
    known = dict(zip(as_arrow(own).cast(pa.string()).to_pylist(), own, strict=True))
    numbers = len(own) > 0 and own.dtype.kind in "iuf"
    values = np.empty(len(levels), object)
    for i, level in enumerate(levels):
        values[i] = known.get(level, _number(level) if numbers else level)
    values = values[codes[changed].astype(int)]
    if is_categorical:
        added = [x for x in pd.unique(values) if x not in known.values()]
        column = column.cat.add_categories(added) if added else column
    elif column.dtype.kind != "O" and any(isinstance(x, str) for x in pd.unique(values)):
        column = column.astype(object)
    return _assigned(column, changed, values)


def _number(level: str) -> Any:
    import pandas as pd

    number = pd.to_numeric(level, errors="coerce")
    return level if number != number else number


def _assigned(column: pd.Series[Any], changed: Array, values: Array) -> Any:
    """Return a copy of a column's array, with ``values`` at the cells that are ``changed``."""
    import pandas as pd

    if isinstance(column.dtype, pd.SparseDtype):
        return pd.array(
            np.asarray(_assigned(pd.Series(np.asarray(column)), changed, values)), column.dtype
        )
    cells = cast(Any, column.array.copy())
    cells[changed] = values
    return cells


def _renewed(old: Any, kind: pa.DataType, place: Place, values: Array) -> Any:
    """Return a column of the type ``kind`` that has ``values``, shape (m, size), at ``place``."""
    if isinstance(kind, pa.BaseExtensionType):
        stored = None if old is None else old.combine_chunks().storage
        return kind.wrap_array(_renewed(stored, kind.storage_type, place, values))
    if place.path[1:]:
        old = old.combine_chunks() if isinstance(old, pa.ChunkedArray) else old
        members, at = old.flatten(), kind.get_field_index(place.path[1])
        member = _renewed(members[at], kind[at].type, Place(place.path[1:], place.shape), values)
        members[at] = member.combine_chunks() if isinstance(member, pa.ChunkedArray) else member
        absent = np.asarray(old.is_null()) & np.isnan(values).all(axis=1)
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=pa.array(absent))
    if place.shape:
        inner = Place(place.path, place.shape[1:])
        cells = _renewed(None, kind.value_type, inner, values.reshape(-1, prod(inner.shape)))
        absent = pa.array(np.isnan(values).all(axis=1))
        return pa.FixedSizeListArray.from_arrays(cells, place.shape[0], mask=absent).cast(kind)
    if old is None or not pa.types.is_decimal(kind):
        return from_floats(values[:, 0], kind)
    changed = changes(old.cast(pa.float64(), safe=False).to_numpy(False), values[:, 0])
    return replaced(old, changed, from_floats(values[changed, 0], kind))
