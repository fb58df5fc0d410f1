"""A table with one cell on each line, as a sparse matrix whose rows and columns are its IDs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bigsvd.blocks.labels import Axis, Held, Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.io.entries import Entries
from bigsvd.io.tables.labels import as_frame, typed
from bigsvd.options.reading import ReadOptions


@dataclass(frozen=True)
class Text:
    """IDs from a text file. Their type is known only when all have been seen."""

    cells: pa.Array


class _Keys:
    """Numbers the IDs of one axis as they come."""

    def __init__(self, column: str, name: str) -> None:
        self.column, self.name, self.textual = column, name, False
        self.seen: pa.Array | None = None

    def numbers(self, ids: Text | pa.Array) -> Array:
        if isinstance(ids, Text):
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
        """The axis, in order of ID, and the place in it of each number."""
        table = pa.table({"id": self.seen})
        ids = (typed if self.textual else as_frame)(table)["id"]
        if ids.isna().any():
            raise self._blank()
        ranks, names = pd.factorize(ids, sort=True)
        return Axis(len(names), np.asarray(names), Held(pd.DataFrame({self.column: names}))), ranks

    def _blank(self) -> InputError:
        return InputError(
            f"{self.name} has a line with no {self.column!r}; every line needs both IDs"
        )


def read_long(
    batches: Iterable[tuple[Any, Any, Array]], options: ReadOptions, name: str
) -> Labelled:
    """Each batch has row IDs, column IDs and values."""
    assert options.long is not None
    down, across, entries = _Keys(options.long[0], name), _Keys(options.long[1], name), None
    missing = options.absent == "missing"
    for row_ids, column_ids, values in batches:
        entries = entries or Entries(name, values.dtype)
        if not np.can_cast(values.dtype, entries.dtype):
            raise InputError(f"{name} mixes {entries.dtype} and {values.dtype} values; use one")
        markers = np.array(options.numeric_markers(options.long[2]), values.dtype)
        values = np.where(np.isin(values, markers), np.nan, values)
        kept = ~np.isnan(values) if missing else slice(None)
        entries.add(down.numbers(row_ids)[kept], across.numbers(column_ids)[kept], values[kept])
    if entries is None:
        raise InputError(f"{name} has no rows of data")
    (rows, row_ranks), (columns, column_ranks) = down.finish(), across.finish()

    def repeated(row: int, column: int) -> Exception:
        pair = [
            axis.frame(slice(at, at + 1)).iloc[0, 0]
            for axis, at in ((rows, row), (columns, column))
        ]
        return InputError(
            f"{name} has {down.column}={pair[0]!s}, {across.column}={pair[1]!s} more than once; "
            "settle it with duplicates='sum', 'mean', 'min', 'max', 'first' or 'last'"
        )

    shape, ranks = (rows.size, columns.size), (row_ranks, column_ranks)
    source = entries.finish(shape, missing, options.duplicates or repeated, ranks)
    return Labelled(source, rows, columns, name)
