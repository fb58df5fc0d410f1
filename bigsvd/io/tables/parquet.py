"""Reads Parquet files in place, a row group at a time."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigsvd.blocks.flattened import Box, Reversed, Stored
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, length, overlaps, spans
from bigsvd.execution.budget import Budget
from bigsvd.io.raw import Fetched
from bigsvd.io.scratch import Spill
from bigsvd.io.stamps import FileStamp
from bigsvd.io.tables.arrow import BATCH_BYTES, Columns, Field, long_cells
from bigsvd.io.tables.long import Cells
from bigsvd.io.tables.pages import byte_range, paged_vectors
from bigsvd.io.tables.roles import JUDGED_ROWS
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

_PAGE_BYTES = 1_500_000
"""What Arrow holds for each column that it reads in batches: a page, packed and unpacked."""
_COLUMNS_AT_ONCE = 16
_LABEL_BATCH = 8192
_TAIL_BYTES = 2**18
"""The end of a remote file that is fetched first. A longer footer takes a second request."""
_copying = Lock()
"""Files may be opened side by side, but the budget has room to copy only one."""


class ParquetArray(Stored):
    """The data columns of a file, shape (rows, columns). Each read opens the file anew."""

    def __init__(self, path: DataPath, file: Any, columns: Columns) -> None:
        self.path, self.metadata, self.remote = path, file.metadata, path.remote
        self.file_stamp = FileStamp.of(path.name, path)
        self.columns, self.fields, self.dtype = columns, columns.fields, columns.dtype
        groups = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        self.row_edges = np.cumsum([0, *groups])
        self.column_edges = np.cumsum([0, *(field.size for field in self.fields)])
        self.shape = (int(self.row_edges[-1]), int(self.column_edges[-1]))
        self.chunk_edges = (np.unique(self.row_edges), self.column_edges)

    def read(self, box: Box) -> Array:
        has_lists = any(field.shape for field in self.fields)
        out = np.empty([length(span) for span in box], self.dtype, "C" if has_lists else "F")
        wanted, left = list(overlaps(self.column_edges, box[1])), 0
        groups = [group for group, _ in overlaps(self.row_edges, box[0])]
        with self._reading(groups, _columns_of([self.fields[i] for i, _ in wanted])) as file:
            for start in range(0, len(wanted), _COLUMNS_AT_ONCE):
                some = wanted[start : start + _COLUMNS_AT_ONCE]
                width, top = sum(length(span) for _, span in some), 0
                for values in self.batches(file, box[0], [self.fields[i] for i, _ in some]):
                    part = values[:, some[0][1].start :][:, :width]  # A list may be cut.
                    out[top : top + len(part), left : left + width] = part
                    top += len(part)
                left += width
        return out

    def footprint(self, box: Box) -> int:
        working = 4 * BATCH_BYTES + _PAGE_BYTES * min(len(self.fields), _COLUMNS_AT_ONCE)
        fetched = 2 * self.covered(box) if self.remote else 0
        return self.nbytes(box) + min(working, 4 * self.covered(box)) + fetched

    def batches(self, file: Any, rows: slice, fields: list[Field]) -> Iterator[Array]:
        """Yield these rows of ``fields``, a few at a time."""
        size = max(BATCH_BYTES // (8 * sum(field.size for field in fields)), 1)
        for group, span in overlaps(self.row_edges, rows):
            top, names = 0, _columns_of(fields)
            for batch in file.iter_batches(size, [group], names, use_threads=False):
                if part := batch[max(span.start - top, 0) : span.stop - top]:
                    yield self.columns.cells(part, fields)
                if (top := top + len(batch)) >= span.stop:
                    break

    def labels(self, group: int, rows: slice) -> tuple[int, pa.Table]:
        """Return a first row, and labels from there past ``rows``. A whole group's may not fit."""
        batches, top, size, names = [], 0, 0, _columns_of(self.columns.labels)
        with self._reading([group], names) as file:
            for batch in file.iter_batches(_LABEL_BATCH, [group], names, use_threads=False):
                if (top := top + len(batch)) > rows.start:
                    batches.append(batch)
                    size += batch.nbytes
                if top >= rows.stop and size > 2 * BATCH_BYTES:
                    break
        table = self.columns.label_table(pa.Table.from_batches(batches))
        return top - len(table), table

    def again(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield some of the file's columns as they are stored."""
        with self.file_stamp.reading(), _opened(self.path, self.metadata) as file:
            for group in range(file.num_row_groups):
                yield from file.iter_batches(_LABEL_BATCH, [group], names, use_threads=False)

    @contextmanager
    def _reading(self, groups: list[int], names: list[str]) -> Iterator[Any]:
        """Open the file to read these row groups and columns. A remote one fetches them at once."""
        ranges, wanted = [], {*names}
        for group in map(self.metadata.row_group, groups if self.remote else ()):
            for chunk in map(group.column, range(group.num_columns)):
                if wanted & set(accumulate(chunk.path_in_schema.split("."), "{}.{}".format)):
                    ranges.append(byte_range(chunk))
        with self.file_stamp.reading():
            source = Fetched(self.path, ranges) if self.remote else None
            with _opened(self.path, self.metadata, source) as file:
                yield file


def read_parquet(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    """Read the file in place, or from a copy if its row groups are too large for the budget."""
    size = path.size() if path.remote else 0
    tail = Fetched(path, [(max(size - _TAIL_BYTES, 0), size)], size) if size else None
    with _opened(path, fetched=tail) as file:

        def read_column(name: str) -> Iterator[pa.Array]:
            return (batch[name] for batch in file.iter_batches(JUDGED_ROWS, columns=[name]))

        # Parquet gives categories of numbers back as numbers. The schema that Arrow wrote tells.
        written = (file.metadata.metadata or {}).get(b"ARROW:schema")
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))) if written else []
        categories = [field.name for field in schema if pa.types.is_dictionary(field.type)]
        columns = Columns(file.schema_arrow, read_column, options, path.name, categories)
        array = ParquetArray(path, file, columns)
    heaviest = np.diff(array.row_edges).max(initial=0) * array.shape[1] * array.dtype.itemsize
    room = budget.memory // (12 if columns.labels else 4)  # Labels bring in pandas.
    stored: Stored | None = paged_vectors(path, array.metadata, columns.fields)
    if stored is None and heaviest >= room:
        with _copying:
            stored = _copied(array, budget)
    stored = stored or array
    return columns.labelled(stored, options, array.row_edges, array.labels, array.again)


def parquet_cells(path: DataPath, options: ReadOptions, budget: Budget) -> Cells:
    with _opened(path) as file:
        keys = options.long or []
        batches = file.iter_batches(2**19, columns=list(dict.fromkeys(keys)))
        yield from long_cells(file.schema_arrow, batches, keys, path.name)


@contextmanager
def _opened(path: DataPath, metadata: Any = None, fetched: Any = None) -> Iterator[Any]:
    settings = {"buffer_size": 2**18, "pre_buffer": False, "page_checksum_verification": True}
    with fetched or (pa.OSFile(path.fs_path) if path.local else path.open()) as source:
        yield pq.ParquetFile(source, metadata=metadata, **settings)


def _copied(array: ParquetArray, budget: Budget) -> Stored:
    """Make a copy in scratch space that can be cut anywhere, a few columns at a time."""
    (m, n), name = array.shape, array.path.name
    if len(array.fields) <= _COLUMNS_AT_ONCE:
        spill = Spill(name, array.dtype, budget, (n,))
        with _opened(array.path, array.metadata) as file:
            for values in array.batches(file, slice(0, m), array.fields):
                spill.append(values)
        return spill.finish()
    spill = Spill(name, array.dtype, budget, (m,))
    for columns in spans(array.column_edges):
        spill.append(array.read((slice(0, m), columns)).T)
    return Reversed(spill.finish())


def _columns_of(fields: list[Field]) -> list[str]:
    """Return the names of the file's columns that hold these fields."""
    return list(dict.fromkeys(field.path[0] for field in fields))
