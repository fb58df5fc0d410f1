"""Reads a long table, with a row ID, a column ID and a value on each line, as a sparse matrix."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigsvd.blocks.labels import Axis, Held, Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.sparse import Entries
from bigsvd.io.tables.labels import as_frame, typed
from bigsvd.options.reading import ReadOptions

Cells = Iterator[tuple[Any, Any, Array]]
"""Batches of lines: row IDs and column IDs, as Arrow arrays or ``TextIds``, and float values.

A table with no column of values gives a 1 for each line.
"""


class TextIds(NamedTuple):
    """IDs from a text file. Their type is known only when all have been seen."""

    cells: pa.Array


class _IdEncoder:
    """Numbers the IDs of one axis as they come."""

    def __init__(self, column: str, name: str) -> None:
        self.column, self.name, self.textual = column, name, False
        self.seen: pa.Array | None = None

    def encode(self, ids: TextIds | pa.Array) -> Array:
        if isinstance(ids, TextIds):
            self.textual, ids = True, ids.cells
        if ids.null_count:
            raise self._blank()
        ids = ids.dictionary_decode() if pa.types.is_dictionary(ids.type) else ids
        ids = ids.cast(pa.string()) if ids.type == pa.string_view() else ids
        seen = ids[:0] if self.seen is None else self.seen
        # Arrow numbers values in order of appearance, so those seen before keep their numbers.
        encoded = pa.concat_arrays([seen, ids.cast(seen.type)]).dictionary_encode()
        self.seen = encoded.dictionary
        return np.asarray(encoded.indices[len(seen) :])

    def finish(self) -> tuple[Axis, Array]:
        """Return the axis, sorted by ID, and the position in it of each number."""
        import pandas as pd

        table = pa.table({"id": self.seen})
        ids = (typed if self.textual else as_frame)(table)["id"]
        if ids.isna().any():
            raise self._blank()
        ranks, names = pd.factorize(ids, sort=True)
        return Axis(len(names), np.asarray(names), Held(pd.DataFrame({self.column: names}))), ranks

    def _blank(self) -> InputError:
        remedy = "every line needs both IDs"
        return InputError(f"{self.name} has a line with no {self.column!r}; {remedy}")


def read_long(batches: Cells, options: ReadOptions, name: str, budget: Budget) -> Labelled:
    """Return the sparse matrix whose rows and columns are the sorted IDs. It is sorted on disk."""
    assert options.long is not None
    by_row, by_column = (_IdEncoder(column, name) for column in options.long[:2])
    entries, missing = None, options.absent == "missing"
    for row_ids, column_ids, values in batches:
        entries = entries or Entries(name, values.dtype, budget.remeasured())
        if not np.can_cast(values.dtype, entries.dtype):
            raise InputError(f"{name} mixes {entries.dtype} and {values.dtype} values; use one")
        markers = np.array(options.numeric_markers(*options.long[2:]), values.dtype)
        values = np.where(np.isin(values, markers), np.nan, values)
        kept = ~np.isnan(values) if missing else slice(None)
        entries.add(by_row.encode(row_ids)[kept], by_column.encode(column_ids)[kept], values[kept])
    if entries is None:
        raise InputError(f"{name} has no rows of data")
    (rows, row_ranks), (columns, column_ranks) = by_row.finish(), by_column.finish()

    def repeated(row: int, column: int) -> Exception:
        pair = rows.frame().iloc[row, 0], columns.frame().iloc[column, 0]
        return InputError(
            f"{name} has {by_row.column}={pair[0]!s}, {by_column.column}={pair[1]!s} more than "
            "once; settle it with duplicates='sum', 'mean', 'min', 'max', 'first' or 'last'"
        )

    shape, ranks = (rows.size, columns.size), (row_ranks, column_ranks)
    duplicates = options.duplicates or (repeated if options.long[2:] else "sum")
    source = entries.finish(shape, missing, duplicates, ranks)
    return Labelled(source, rows, columns, name)


def keyed_cells(
    cells: Callable[[ReadOptions], Cells], keys: dict[str, str], options: ReadOptions
) -> Cells:
    """Yield the ``cells`` of a long table's file, whose IDs may be partition ``keys``."""
    ids, value = (options.long or [])[:2], (options.long or [])[2:]
    stored = [name for name in ids if name not in keys] or ids
    # An ID that is a key is not in the file, so the other is read twice, and then replaced.
    for *read, values in cells(replace(options, long=[stored[0], stored[-1], *value])):
        for axis, name in enumerate(ids):
            if name in keys:
                read[axis] = TextIds(pa.repeat(keys[name], len(values)))
        yield read[0], read[1], values
