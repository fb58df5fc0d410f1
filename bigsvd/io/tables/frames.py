"""Reads a table in memory: a DataFrame in place, and those of Arrow or polars through a copy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from bigsvd.blocks.flattened import Box, Stored
from bigsvd.blocks.labels import UNNAMED, Axis, Held, Labelled
from bigsvd.blocks.memory import SparseSource, as_floats, float_dtype
from bigsvd.blocks.select import Positions
from bigsvd.blocks.source import Array, Source, regular_edges, spans
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.choosing import positions_named
from bigsvd.io.tables.arrow import long_cells, read_table
from bigsvd.io.tables.labels import as_arrow
from bigsvd.io.tables.long import Cells, read_long
from bigsvd.io.tables.original import BATCH_ROWS, Original, Place
from bigsvd.io.tables.roles import JUDGED_ROWS, assign_roles, not_numbers
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

NAME = "the DataFrame"


class _FrameArray(Stored):
    """Numeric columns, converted to one float type as they are read."""

    resident = True

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.shape, self.chunk_edges = frame, frame.shape, (None, None)
        kinds = {getattr(x, "numpy_dtype", x) for x in set(frame.dtypes)}
        self.dtype = np.result_type("f4", *(float_dtype(np.dtype(x), NAME) for x in kinds))
        nullable = not all(isinstance(x, np.dtype) for x in set(frame.dtypes))
        self._gaps: dict[str, Any] = {"na_value": np.nan} if nullable else {}  # This makes a copy.
        self._int64 = [i for i, x in enumerate(frame.dtypes) if x.kind in "iu" and x.itemsize == 8]

    def read(self, box: Box) -> Array:
        values = self.frame.iloc[box[0], box[1]].to_numpy(self.dtype, **self._gaps)
        # Refuse any 64-bit integer that the conversion has rounded.
        for column in (x for x in self._int64 if box[1].start <= x < box[1].stop):
            if (np.abs(values[:, column - box[1].start]) >= 2**53).any():
                as_floats(self.frame.iloc[box[0], column].dropna().to_numpy(), self.dtype, NAME)
        return values

    def footprint(self, box: Box) -> int:
        return self.nbytes(box)


@dataclass(frozen=True, eq=False)
class FrameOriginal(Original):
    """A DataFrame, which is converted to Arrow only as far as something asks for that."""

    frame: pd.DataFrame

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.Schema.from_pandas(self._storable, self._has_index)

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        schema = pa.schema(map(self.schema.field, names))
        for rows in spans(regular_edges(len(self.frame), BATCH_ROWS)):
            yield pa.Table.from_pandas(self._storable.iloc[rows], schema, self._has_index, 1)

    def rows(self, positions: Positions) -> pd.DataFrame:
        return self.frame if isinstance(positions, range) else self.frame.iloc[positions]

    @property
    def _has_index(self) -> bool:
        return not _is_default(self.frame.index)

    @cached_property
    def _storable(self) -> pd.DataFrame:
        return _storable_frame(self.frame)


def as_batch(frame: pd.DataFrame, has_index: bool) -> pa.Table:
    """Convert a copy of one frame of a stream. A column of gaps leaves its type to other frames."""
    frame = _storable_frame(_with_flat_cells(frame, _nested(frame))).copy()
    table = pa.Table.from_pandas(frame, preserve_index=has_index, nthreads=1)
    for j in (j for j, x in enumerate(table.columns) if x.null_count == len(x)):
        table = table.set_column(j, table.column_names[j], pa.nulls(len(table)))
    return table


def _storable_frame(given: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with text for its names, and for any cells that Arrow has no type for."""
    frame, nested = given.copy(deep=False), _nested(given)
    frame.columns = pd.Index([str(x) for x in frame.columns])
    for j, dtype in enumerate(given.dtypes):
        if j not in nested and (not isinstance(dtype, np.dtype) or dtype.kind in "Oc"):
            frame.isetitem(j, _storable(frame.iloc[:, j]).array)
    if frame.index.dtype == object and frame.index.nlevels == 1:
        frame.index = pd.Index(_storable(frame.index.to_series()), name=frame.index.name)
    return frame


def _storable(column: pd.Series[Any]) -> pd.Series[Any]:
    """Return a column that Arrow and Parquet can hold, in which odd objects have become text."""
    if isinstance(column.dtype, pd.SparseDtype):
        return pd.Series(np.asarray(column), column.index)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = pd.Series(column.cat.categories)
        is_plain = levels.dtype.kind != "O" or pd.api.types.is_string_dtype(levels)
        return column if is_plain else column.cat.rename_categories(as_arrow(levels).to_pylist())
    odd = ("mixed", "mixed-integer", "complex", "interval", "period", "unknown-array")
    if isinstance(column.dtype, np.dtype) and pd.api.types.infer_dtype(column) in odd:
        return column.map(str, "ignore")
    return column


def read_frame(frame: pd.DataFrame, options: ReadOptions, budget: Budget) -> Labelled:
    """Read the numeric columns as data, and the index and the other columns as labels."""
    if options.long:
        return read_long(_cells(frame, options.long), options, NAME, budget)
    if nested := _nested(frame):  # Arrow takes these apart as it does a Parquet file's.
        with faults.reading(NAME):
            table = pa.Table.from_pandas(_with_flat_cells(frame, nested).rename(columns=str))
        return read_table(table, options, NAME, budget)
    given, frame = frame, _with_numbers_typed(frame)
    names = [str(x) for x in frame.columns]
    numeric = [x.kind in "biufc" for x in frame.dtypes]

    def integers(j: int) -> list[int]:
        column = given.iloc[:JUDGED_ROWS, j]
        return (
            [int(x) for x in column if pd.api.types.is_integer(x)]
            if column.dtype.kind in "iuO"
            else []
        )

    roles = assign_roles(
        names, numeric, options, NAME, None, lambda j: _text(frame.iloc[:, j]), integers
    )
    if (odd := next((i for i in roles.data if not numeric[i]), None)) is not None:
        raise not_numbers(frame.columns[odd], NAME, frame.dtypes.iloc[odd])
    values = frame if roles.data == list(range(len(names))) else frame.iloc[:, roles.data]
    own = {names[i]: frame.iloc[:, i].reset_index(drop=True) for i in roles.labels}
    index, labels = pd.DataFrame(index=frame.index), {}
    index = index.reset_index(drop=_is_default(frame.index), allow_duplicates=True)
    for key, level in ((str(key), level) for key, level in index.items()):
        if key not in own or not level.equals(own[key]):  # A column may repeat the index.
            labels[f"{key}_{UNNAMED}" if key in own else key] = level
    labels |= own
    rows = Axis(len(frame), table=Held(pd.DataFrame(labels)) if labels else None)
    keys = np.array(names, object)[roles.data] if values.columns.nlevels > 1 else values.columns
    columns = Axis(len(keys), None if _is_default(frame.columns) else np.asarray(keys))
    source, places = _source(values, options), [Place((names[i],)) for i in roles.data]
    candidates = [names[i] for i in roles.candidates if names[i] not in frame.index.names]
    facts = source, places, list(labels), candidates, options
    return Labelled(source, rows, columns, NAME, originals=(FrameOriginal(*facts, given),))


def read_foreign_table(table: Any, options: ReadOptions, budget: Budget) -> Labelled:
    """Read another library's table, such as Arrow's or polars's."""
    table, name = table.to_arrow() if hasattr(table, "to_arrow") else table, "the table"
    if not isinstance(table, pa.Table | pa.RecordBatch):
        return read_frame(pd.DataFrame(table.to_pandas()), options, budget)
    table = pa.table(table)
    if options.long:
        cells = long_cells(table.schema, table.to_reader(), options.long, name)
        return read_long(cells, options, name, budget)
    return read_table(table, options, name, budget)


def _nested(frame: pd.DataFrame) -> list[int]:
    objects = (i for i, x in enumerate(frame.dtypes) if x.kind == "O" and x.name != "category")
    return [i for i in objects if _is_nested(frame.iloc[:, i])]


def _is_nested(column: pd.Series[Any]) -> bool:
    """Tell whether a column holds lists, arrays or mappings, as one of embeddings does."""
    present = column.iloc[:JUDGED_ROWS].dropna()
    first = next(iter(present if len(present) else column.dropna()), None)
    return isinstance(first, list | tuple | dict) or getattr(first, "ndim", 0) > 0


def _with_flat_cells(frame: pd.DataFrame, nested: list[int]) -> pd.DataFrame:
    """Flatten the arrays in the ``nested`` columns, since Arrow takes those of one dimension."""
    frame = frame.copy(deep=False)
    for j in nested:
        if frame.dtypes.iloc[j] == np.dtype(object):
            flat = frame.iloc[:, j].map(lambda x: np.ravel(x) if hasattr(x, "ndim") else x)
            frame.isetitem(j, flat.array)
    return frame


def _source(values: pd.DataFrame, options: ReadOptions) -> Source:
    """Return the data columns as a source, sparse if all are and they leave out 0, or NaN."""
    sparse = {key: x for key, x in values.dtypes.items() if isinstance(x, pd.SparseDtype)}
    fills = np.unique(np.array([x.fill_value for x in sparse.values()], float))
    if len(sparse) == values.shape[1] and len(fills) == 1 and not np.nan_to_num(fills[0]):
        missing = options.absent == "missing" if options.absent else bool(np.isnan(fills[0]))
        return SparseSource(_stored_entries(values), missing)
    if sparse:
        values = values.astype({key: x.subtype for key, x in sparse.items()})
    return as_labelled(Variable(_FrameArray(values)), options, NAME).source


def _stored_entries(values: pd.DataFrame) -> Any:
    """Return sparse columns as a CSC array. pandas's ``to_coo`` refuses a fill value of NaN."""
    from scipy.sparse import csc_array

    columns = [cast(Any, column.array) for _, column in values.items()]
    starts = np.cumsum([0, *(x.npoints for x in columns)])
    rows = np.concatenate([x.sp_index.to_int_index().indices for x in columns])
    return csc_array((np.concatenate([x.sp_values for x in columns]), rows, starts), values.shape)


def _with_numbers_typed(frame: pd.DataFrame) -> pd.DataFrame:
    """Make floats of object columns that hold numbers. A few words among them are an error."""
    for j in [i for i, x in enumerate(frame.dtypes) if x == object]:  # noqa: E721
        column = frame.iloc[:, j].dropna()
        words = column.map(lambda cell: not pd.api.types.is_number(cell)).to_numpy(bool)
        if not words.any():
            frame = frame.copy(deep=False)
            frame.isetitem(j, pd.to_numeric(frame.iloc[:, j]).to_numpy(float, na_value=np.nan))
        elif words.sum() <= len(words) / 2:
            row = column.index[words].tolist()[0]
            raise InputError(
                f"{NAME} has {column[words].iloc[0]!r} among the numbers of column "
                f"{frame.columns[j]!r}, in row {row!r}; make it a number or NaN"
            )
    return frame


def _text(column: pd.Series[Any]) -> list[str]:
    """Return the first cells of a column that are text. Categories are labels by choice."""
    if column.dtype.name == "category":
        return []
    return [x for x in column.dropna().iloc[:JUDGED_ROWS] if isinstance(x, str)]


def _is_default(index: pd.Index[Any]) -> bool:
    """Tell whether an index only counts 0, 1, 2, as one that nobody has set does."""
    counts = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
    return counts and index.name is None


def _cells(frame: pd.DataFrame, long: list[str]) -> Cells:
    """Yield the lines of a long table in batches. Its IDs may be in its index."""
    if not set(long) <= set(map(str, frame.columns)):
        frame = frame.reset_index()
    positions = positions_named(long, [str(x) for x in frame.columns], "long", NAME)
    if long[2:] and (dtype := frame.dtypes.iloc[positions[long[2]]]).kind not in "biuf":
        raise not_numbers(long[2], NAME, dtype)
    for span in spans(regular_edges(len(frame), 2**20)):
        batch = pa.record_batch({x: as_arrow(frame.iloc[span, j]) for x, j in positions.items()})
        yield from long_cells(batch.schema, [batch], long, NAME)
