"""Reads a stream of tables once, into a copy that keeps every column in its own type."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bigsvd.blocks.flattened import Box, Stored
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, length, overlaps
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.arrays import as_numpy
from bigsvd.io.tables.arrow import BATCH_BYTES, Columns, long_cells
from bigsvd.io.tables.labels import SpilledTables
from bigsvd.io.tables.long import read_long
from bigsvd.io.tables.original import without_views
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import one_line


class _Copy(Stored):
    """The data columns of the copied tables, shape (rows, columns). Each table is a chunk."""

    def __init__(self, tables: Iterable[pa.Table], name: str, budget: Budget) -> None:
        self.name, self.tables, self.largest = name, SpilledTables(name, budget), 0
        for piece, self.schema in _pieces(tables):
            self.tables.append(piece)
            self.largest = max(self.largest, piece.nbytes)
        if not self.largest:
            raise InputError(f"{name} has no rows")
        self.edges = np.array(self.tables.finish().edges)

    def choose(self, options: ReadOptions) -> Columns:
        """Decide which columns are the data."""
        self.columns = Columns(
            self.schema, lambda key: (x[key] for x in self.again([key])), options, self.name
        )
        self.dtype, width = self.columns.dtype, sum(x.size for x in self.columns.fields)
        self.shape = (int(self.edges[-1]), width)
        self.chunk_edges = (self.edges, np.array([0, width]))
        return self.columns

    def batch(self, number: int) -> pa.RecordBatch:
        table = self.tables.table(number)
        with faults.reading(self.name):
            table = table if table.schema == self.schema else table.cast(self.schema)
        return table.to_batches()[0]

    def again(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        return map(self.batch, range(len(self.edges) - 1))

    def labels(self, number: int, rows: slice) -> tuple[int, pa.Table]:
        return 0, self.columns.label_table(self.batch(number))

    def read(self, box: Box) -> Array:
        out, top = np.empty([length(span) for span in box], self.dtype), 0
        for number, rows in overlaps(self.edges, box[0]):
            cells = self.columns.cells(self.batch(number)[rows], self.columns.fields)
            out[top : (top := top + len(cells))] = cells[:, box[1]]
        return out

    def footprint(self, box: Box) -> int:
        tallest = slice(0, int(np.diff(self.edges).max()))
        return self.nbytes(box) + self.largest + 2 * self.nbytes((tallest, slice(0, self.shape[1])))


def read_tables(
    batches: Iterable[Any], options: ReadOptions, name: str, budget: Budget
) -> Labelled:
    """Read tables of Arrow, pandas or polars, mappings of columns or lists of records."""
    copy = _Copy(_as_tables(batches), name, budget)
    if options.long:
        cells = long_cells(copy.schema, copy.again([]), options.long, name)
        return read_long(cells, options, name, budget)
    return copy.choose(options).labelled(copy, options, copy.edges, copy.labels, copy.again)


def _as_tables(batches: Iterable[Any]) -> Iterator[pa.Table]:
    """Convert each batch to Arrow. The first frame decides whether an index is a label."""
    has_index = None
    for number, batch in enumerate(batches, 1):
        with faults.reading(f"batch {number}"):
            if hasattr(batch, "iloc") and batch.ndim == 2:
                from bigsvd.io.tables.frames import as_batch

                if has_index is None:
                    has_index = any(batch.index.names) or not hasattr(batch.index, "step")
                table = as_batch(batch, has_index)
            elif isinstance(batch, Mapping):
                table = _from_mapping(batch)
            elif isinstance(batch, list):
                table = pa.Table.from_pylist(batch)
            elif hasattr(batch, "columns"):
                table = pa.table(batch.to_arrow() if hasattr(batch, "to_arrow") else batch)
            else:
                raise InputError(f"batch {number} is not a table, as the batches before it are")
            plain = without_views(table.schema)
        yield table if plain == table.schema else table.cast(plain)


def _from_mapping(batch: Mapping[str, Any]) -> pa.Table:
    """Convert a mapping of columns, or one record: a mapping that has a single number or text."""
    is_record = any(x is None or np.isscalar(x) for x in batch.values())
    columns = {}
    for key, cells in batch.items():
        if hasattr(cells, "ndim"):
            cells = np.array(as_numpy(cells))  # a copy, since its maker may fill it again
            cells = cells[None] if is_record else cells
            if cells.ndim > 1:
                width = int(np.prod(cells.shape[1:]))
                cells = pa.FixedSizeListArray.from_arrays(pa.array(cells.ravel()), width)
        elif is_record:
            cells = [cells]
        columns[str(key)] = cells
    return pa.table(columns)


def _pieces(tables: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, pa.Schema]]:
    """Yield the rows in pieces of about one size, each with a schema that holds all rows so far."""
    schema, held, size = None, list[pa.Table](), 0
    for number, table in enumerate(chain(tables, [None]), 1):
        if table is not None and len(table):
            schema = _widened(schema or table.schema, table.schema, number)
            held.append(table if table.schema == schema else table.select(schema.names))
            size += table.nbytes
        if held and (table is None or size >= BATCH_BYTES / 2 or len(held) > 1000):
            with faults.reading(f"batch {number - (table is None)}"):
                whole = pa.concat_tables(x if x.schema == schema else x.cast(schema) for x in held)
            height = -(-len(whole) // (size // BATCH_BYTES + 1))
            for top in range(0, len(whole), height):
                yield whole.slice(top, height).combine_chunks(), schema
            held, size = [], 0


def _widened(schema: pa.Schema, own: pa.Schema, number: int) -> pa.Schema:
    """Return types that hold both the earlier batches and batch ``number``, which has ``own``."""
    if own == schema:
        return schema
    if odd := sorted(set(own.names) ^ set(schema.names)):
        fault = f"has the column {odd[0]!r}, which the batches before it lack"
        if odd[0] in schema.names:
            fault = f"lacks the column {odd[0]!r}, which the batches before it have"
        raise InputError(f"batch {number} {fault}")
    try:
        return pa.unify_schemas([schema, own], promote_options="permissive")
    except pa.ArrowException as error:
        fault = f"batch {number} has other types than the batches before it: {one_line(error)}"
        raise InputError(fault) from None
