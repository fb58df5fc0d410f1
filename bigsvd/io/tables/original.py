"""Remembers the table that a matrix was read from, so that a result can take the same form.

A reader leaves an ``Original`` in ``Labelled.originals``. It describes a matrix only while that
has the reader's own cells, perhaps chosen from or stacked, which ``table_of`` finds out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigsvd.blocks.labels import UNNAMED, Frame, Labelled
from bigsvd.blocks.select import Positions, Selected
from bigsvd.blocks.source import Array, Source
from bigsvd.blocks.stack import Stacked
from bigsvd.blocks.views import WithGaps
from bigsvd.blocks.widen import Rearranged
from bigsvd.options.reading import ReadOptions

MOST_COLUMNS = 2048
"""A wider table is handled as a matrix, since work column by column would be too slow."""
BATCH_ROWS = 32_768
STORED_INDEX = "__index_level_0__"
"""The column in which pandas stores an index that has no name."""


class Place(NamedTuple):
    """Where data lies in a table: a column, or a member of a struct, such as ("wind", "speed")."""

    path: tuple[str, ...]
    shape: tuple[int, ...] = ()
    """The lengths of its lists, if it holds lists."""


@dataclass(frozen=True, eq=False)
class Original(ABC):
    """One file or object, whose columns can be read again in their own types."""

    source: Source
    """The matrix that was made of it."""
    places: list[Place]
    """Where the matrix's columns came from, in order."""
    titles: list[str]
    """The labels of the matrix's rows that its columns hold."""
    candidates: list[str]
    """The labels that may be categories, being neither keys nor the index."""
    options: ReadOptions

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """All its columns, in order."""

    @abstractmethod
    def batches(self, names: list[str]) -> Iterable[pa.Table]:
        """Yield these columns, a few rows at a time from the top."""

    @cached_property
    def index(self) -> list[Any]:
        """The columns of a pandas index. One that only counts is described by a mapping instead."""
        return list((self.schema.pandas_metadata or {}).get("index_columns", []))

    @cached_property
    def counters(self) -> dict[str, range]:
        """The values of an index that only counts, by the name of the column that would hold it."""
        m = self.source.shape[0]
        for x in (x for x in self.index if isinstance(x, dict)):
            if len(values := range(x["start"], x["stop"], x["step"])) == m:
                return {x["name"] or STORED_INDEX: values}
        return {} if UNNAMED in self.titles else {STORED_INDEX: range(m)}


class Piece(NamedTuple):
    """Some rows of one original."""

    original: Original
    rows: Positions
    """A range for all its rows, and otherwise an array."""

    def of(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield the piece's rows, from the ``batches`` of the whole original."""
        if isinstance(self.rows, range):
            yield from batches
            return
        wanted, top, parts = np.sort(self.rows), 0, []
        in_order = np.array_equal(wanted, self.rows)
        for batch in batches:
            first, last = np.searchsorted(wanted, [top, top + len(batch)])
            parts.append(batch.take(wanted[first:last] - top))
            top += len(batch)
            if in_order:
                yield parts.pop()
            if last == len(wanted):
                break
        if parts:
            yield pa.concat_tables(parts).take(np.searchsorted(wanted, self.rows))


@dataclass(frozen=True, eq=False)
class Table:
    """The table behind a matrix: rows of one or more originals, one below the other."""

    pieces: list[Piece]
    columns: Array
    """The position of each of the matrix's columns among the first original's, or -1 for none."""

    @property
    def first(self) -> Original:
        return self.pieces[0].original

    @cached_property
    def indexed(self) -> Original:
        """The original that describes the index: the first to store one as a column, if any."""
        storing = (x for x, _ in self.pieces if any(isinstance(key, str) for key in x.index))
        return next(storing, self.first)

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns of all the pieces, each in a type that holds every piece's cells."""
        kinds: dict[str, list[pa.Field]] = {}
        for original in dict.fromkeys(piece.original for piece in self.pieces):
            for column in original.schema:
                kinds.setdefault(column.name, []).append(column)
            for name in self._counted(original):
                kinds.setdefault(name, []).append(pa.field(name, pa.int64()))
        return pa.schema(map(_widest, kinds.values()), self.indexed.schema.metadata)

    def _counted(self, original: Original) -> dict[str, range]:
        """Return the values of an index that another original stores, and this one only counts."""
        lacking = {x for x in self.index if isinstance(x, str)} - {*original.schema.names}
        return {name: values for name, values in original.counters.items() if name in lacking}

    @cached_property
    def places(self) -> dict[Place, Array]:
        """The matrix's columns that each place gives. A list that is used in part is left out."""
        sizes = [int(np.prod(place.shape)) for place in self.first.places]
        positions = np.full(sum(sizes), -1)
        held = np.flatnonzero(self.columns >= 0)
        positions[self.columns[held]] = held
        parts = zip(self.first.places, np.split(positions, np.cumsum(sizes)[:-1]), strict=False)
        return {place: columns for place, columns in parts if (columns >= 0).all()}

    @property
    def data_names(self) -> set[str]:
        """The names of the columns, and of the members of structs, that the matrix holds."""
        return {name for x in self.places for name in (x.path[0], ".".join(x.path))}

    @property
    def index(self) -> list[Any]:
        return self.indexed.index

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        """Yield these columns in the types of ``schema``, with nulls where a piece lacks one."""
        schema = pa.schema(map(self.schema.field, names))
        for piece in self.pieces:
            own = [name for name in names if name in piece.original.schema.names]
            stored = piece.original.batches(own or piece.original.schema.names[:1])
            for batch in piece.of(_with_counters(stored, self._counted(piece.original))):
                held = {*batch.column_names}
                cells = (batch[x] if x in held else pa.nulls(len(batch)) for x in names)
                yield pa.table(list(map(_cast, cells, schema.types)), names)

    def with_rows(self, rows: Positions) -> Table:
        edges, index = np.cumsum([0, *(len(x.rows) for x in self.pieces)]), np.asarray(rows)
        owners = np.searchsorted(edges, index, side="right") - 1
        pieces = []
        for run in np.split(np.arange(len(index)), np.flatnonzero(np.diff(owners)) + 1):
            original, own = self.pieces[owner := owners[run[0]]]
            pieces.append(Piece(original, np.asarray(own)[index[run] - edges[owner]]))
        return Table(pieces, self.columns)


@dataclass(frozen=True, eq=False)
class Revision:
    """A ``table`` with new cells: ``source`` in its data, and ``codes`` in some of its labels."""

    source: Source
    table: Table
    before: Source
    """The matrix of the table's own cells."""
    codes: Source | None = None
    """Shape (m, len(levels)): the position of a cell's new level, or NaN where the cell stays."""
    levels: Mapping[str, list[str]] = field(default_factory=dict)
    as_floats: bool = False
    """Whether the cells are not in the columns' own types, as with a mask. Then the labels that
    ``levels`` names hold 1 where they have a code, and 0 elsewhere."""


def table_of(data: Labelled) -> Table | None:
    """Return the table whose cells ``data`` holds, if it has any and they are unchanged."""
    originals = {id(x.source): x for x in data.originals if isinstance(x, Original)}

    def behind(source: Source) -> Table | None:
        if (original := originals.get(id(source))) is not None:
            return Table([Piece(original, range(source.shape[0]))], np.arange(source.shape[1]))
        if isinstance(source, WithGaps):
            return behind(source.base)
        if isinstance(source, Rearranged) and (table := behind(source.base)):
            return replace(table, columns=np.append(table.columns, -1)[source.positions])
        if isinstance(source, Selected) and (table := behind(source.base)):
            table = replace(table, columns=table.columns[np.asarray(source.columns, int)])
            every_row = isinstance(source.rows, range) and len(source.rows) == source.base.shape[0]
            return table if every_row else table.with_rows(source.rows)
        if isinstance(source, Stacked):
            parts = [table for part in source.sources if (table := behind(part))]
            if len(parts) == len(source.sources):
                return Table([x for table in parts for x in table.pieces], parts[0].columns)
        return None

    return behind(data.source) if originals and data.source.shape[0] else None


def revision_of(data: Labelled) -> Revision | None:
    """Return the revised table that ``data`` is, or is some of the rows of."""
    revisions = {id(x.source): x for x in data.originals if isinstance(x, Revision)}

    def behind(source: Source) -> Revision | None:
        if not isinstance(source, Selected) or id(source) in revisions:
            return revisions.get(id(source))
        whole = behind(source.base)
        if whole is None or not np.array_equal(source.columns, range(source.base.shape[1])):
            return None
        codes = whole.codes and Selected(whole.codes, source.rows, None)
        table = whole.table.with_rows(source.rows)
        before = Selected(whole.before, source.rows, None)
        return replace(whole, source=source, table=table, before=before, codes=codes)

    return behind(data.source) if revisions and data.source.shape[0] else None


def with_flags_of_levels(data: Labelled) -> Labelled:
    """Give a table's mask a label ``NAME_filled`` for each category, as a matrix has no column."""
    revision = revision_of(data)
    if revision is None or not revision.as_floats or (codes := revision.codes) is None:
        return data
    titles = [f"{name}_filled" for name in revision.levels]

    def labels(rows: slice) -> Frame:
        flags = ~np.isnan(codes.read(rows, codes.all_columns))
        return data.rows.frame(rows).assign(**dict(zip(titles, flags.T, strict=True)))

    return replace(data, rows=replace(data.rows, table=labels))


def from_floats(values: Array, kind: pa.DataType) -> pa.Array:
    """Convert floats, shape (m,), to the nearest values of an Arrow type. NaN becomes null."""
    gaps = np.isnan(values)
    if pa.types.is_boolean(kind):
        return pa.array(values > 0.5, mask=gaps)
    if pa.types.is_decimal(kind):
        limit = 10.0 ** (kind.precision - kind.scale) - 10.0**-kind.scale
        return pa.array(values.astype(float).clip(-limit, limit), mask=gaps).cast(kind)
    dtype = np.dtype(float if pa.types.is_null(kind) else kind.to_pandas_dtype())
    if dtype.kind == "f":
        return pa.array(values.clip(*_range(np.finfo(dtype))).astype(dtype), mask=gaps)
    whole = np.rint(np.where(gaps, 0, values), dtype=float).clip(*_range(np.iinfo(dtype)))
    return pa.array(whole.astype(dtype), mask=gaps)


def without_views(schema: pa.Schema) -> pa.Schema:
    """Return ``schema`` with plain strings for the views that polars writes, as kernels need."""
    for j, kind in enumerate(schema.types):
        if pa.types.is_string_view(plain_type(kind)):
            plain = pa.large_string()
            if pa.types.is_dictionary(kind):
                plain = pa.dictionary(kind.index_type, plain, kind.ordered)
            schema = schema.set(j, schema[j].with_type(plain))
    return schema


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or any other type as it is."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _with_counters(batches: Iterable[pa.Table], counters: dict[str, range]) -> Iterator[pa.Table]:
    """Yield ``batches`` with a further column for each of ``counters``."""
    top = 0
    for batch in batches:
        rows = slice(top, top := top + len(batch))
        for name, values in counters.items():
            batch = batch.append_column(name, pa.array(values[rows], pa.int64()))
        yield batch


def _range(info: Any) -> tuple[float, float]:
    """Return the least and the greatest float that a dtype holds."""
    high = float(info.max)  # For 64-bit integers, this is rounded up.
    return float(info.min), float(np.nextafter(high, 0)) if high > int(info.max) else high


def _widest(columns: list[pa.Field]) -> pa.Field:
    """Return a column whose type holds the cells of all of these, which is text if none other."""
    if all(x.equals(columns[0]) for x in columns):
        return columns[0]
    try:
        schemas = [pa.schema([x.with_type(plain_type(x.type))]) for x in columns]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        return columns[0].with_type(pa.string())


def _cast(cells: Any, kind: pa.DataType) -> Any:
    return cells if cells.type == kind else cells.cast(kind)
