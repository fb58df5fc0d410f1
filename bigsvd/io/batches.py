"""Reads an iterable of batches once, into a copy that any number of passes can read."""

import array
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import strips
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.io.arrays import class_names
from bigsvd.io.objects import as_stored, holds_arrays
from bigsvd.io.scratch import Spill
from bigsvd.io.sparse import SparseSpill
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

NAME = "the stream of batches"
PIECE_BYTES = 2_000_000
"""Small batches are joined, and large ones cut, to about this size."""
QUERY_ROWS = 2048
"""The rows that a query is asked for at a time. Its own default could be a million vectors."""
_DUCKDB = {"DuckDBPyRelation", "DuckDBPyConnection"}
_NOT_BATCHES = (str, bytes, list, tuple, range, memoryview, array.array, Mapping, io.IOBase)


def is_stream(value: Any) -> bool:
    """Tell whether ``value`` gives its rows in batches: a query, a reader or any other iterable."""
    if {name for _, name in class_names(value)} & {*_DUCKDB, "LazyFrame"}:
        return True
    whole = not {"shape", "__array__", "to_pandas"}.isdisjoint(dir(value))
    if whole or isinstance(value, _NOT_BATCHES) or holds_arrays(value):
        return False
    return isinstance(value, Iterable) or _speaks_arrow(value)


def started(stream: Any) -> tuple[Any, Iterator[Any]]:
    """Return the first batch of ``stream``, and an iterator of all of them."""
    classes = {name for _, name in class_names(stream)}
    if classes & _DUCKDB:
        reader = getattr(stream, "to_arrow_reader", None) or stream.fetch_record_batch  # older
        stream = reader(QUERY_ROWS)
    elif "LazyFrame" in classes:
        stream = stream.collect_batches(chunk_size=QUERY_ROWS)
    elif hasattr(stream, "to_batches"):  # a dataset or a scanner of Arrow's
        small = {"batch_size": QUERY_ROWS, "batch_readahead": 1, "fragment_readahead": 1}
        stream = stream.to_batches(**small if "Dataset" in classes else {})
    elif not isinstance(stream, Iterable):
        import pyarrow as pa

        stream = pa.RecordBatchReader.from_stream(stream)
    for first in (batches := iter(stream)):
        return first, chain(iter([first]), batches)
    raise InputError(
        f"{NAME} is empty, or has been read already. To use an iterator twice, as for a fit and "
        "its scores, call x = bigsvd.read(batches) once and pass x"
    )


def opens_alone(batch: Any) -> bool:
    """Tell whether a batch is a path, or has coordinates that only its own reader keeps."""
    packages = {package for package, _ in class_names(batch)}
    return isinstance(batch, str | os.PathLike) or bool(packages & {"xarray", "anndata", "bigsvd"})


def read_batches(
    first: Any, batches: Iterator[Any], options: ReadOptions, budget: Budget
) -> list[Labelled]:
    """Copy the ``batches``, which begin with ``first``, and return matrices to be stacked."""
    if _is_table(first):
        from bigsvd.io.tables.streamed import read_tables

        return [read_tables(batches, options, NAME, budget.remeasured())]
    if options.long:
        raise ParameterError(f"long= is for tables, and {NAME} holds arrays", "long")
    parts = []
    for (sparse, dtype), run in groupby(_arrays(batches), _Kinds()):
        copy = _sparse_copy if sparse else _dense_copy
        parts.append(copy(run, dtype, options, budget.remeasured()))
    if not parts:
        raise InputError(f"{NAME} has no rows")
    return parts


class _Kinds:
    """Gives each batch's key, (sparse, dtype). A dtype stays for as long as it holds the cells."""

    dtype = np.dtype(bool)

    def __call__(self, batch: Any) -> tuple[bool, np.dtype[Any]]:
        if batch.dtype != self.dtype:
            self.dtype = np.result_type(self.dtype, batch.dtype)
        return not isinstance(batch, np.ndarray), self.dtype


def _speaks_arrow(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "to_batches")


def _is_table(batch: Any) -> bool:
    record = batch[0] if isinstance(batch, list) and batch else batch
    return isinstance(record, Mapping) or hasattr(batch, "columns")


def _arrays(batches: Iterable[Any]) -> Iterator[Any]:
    """Yield each batch that has rows, as a dense or a sparse array. A vector is one row."""
    row = None
    for number, batch in enumerate(batches, 1):
        try:
            values = _as_array(batch)
        except InputError as error:
            raise InputError(f"cannot read batch {number}: {error}") from None
        if not values.shape[0] or values.shape == (1, 0):  # the second is an empty list
            continue
        if values.shape[1:] != (row := row or values.shape[1:]):
            sizes = [" x ".join(map(str, x)) for x in (values.shape[1:], row)]
            raise InputError(
                f"batch {number} has rows of {sizes[0]} numbers, but the batches before it have "
                f"{sizes[1]}; all rows must be one length"
            )
        yield values


def _as_array(batch: Any) -> Any:
    if _is_table(batch):
        raise InputError("it is a table, but the batches before it are arrays")
    # A list of vectors is a batch, but a tuple of them is more likely data with its target.
    deepest = 1 if isinstance(batch, list) else 0
    if isinstance(batch, list | tuple) and any(getattr(x, "ndim", 0) > deepest for x in batch[:2]):
        if len(batch) > 1:
            remedy = "yield the data alone, as in (x for x, y in loader)"
            raise InputError(f"it has {len(batch)} parts; {remedy}")
        batch = batch[0]
    if hasattr(batch, "tocsr"):
        return (batch.reshape(1, -1) if batch.ndim == 1 else batch).tocsr()
    values = np.atleast_2d(batch) if type(batch) is np.ndarray and batch.ndim else None
    if values is None or values.dtype.kind not in "biuf":
        values = as_stored(batch).whole()
    if values.dtype.kind not in "biuf":
        raise InputError(f"it holds {values.dtype}, not real numbers")
    return values


def _dense_copy(
    batches: Iterator[Array], dtype: np.dtype[Any], options: ReadOptions, budget: Budget
) -> Labelled:
    """Copy each batch at once, since its maker may fill the same array again."""
    first = next(batches)
    spill, filled = Spill(NAME, dtype, budget, first.shape[1:]), 0
    piece = np.empty((max(PIECE_BYTES // (first[0].size * dtype.itemsize), 1), *spill.row), dtype)
    for batch in chain([first], batches):
        while count := min(len(batch), len(piece) - filled):
            piece[filled : filled + count], batch = batch[:count], batch[count:]
            if not (filled := (filled + count) % len(piece)):
                spill.append(piece.copy())
    spill.append(piece[:filled].copy())
    return as_labelled(Variable(spill.finish()), options, NAME)


def _sparse_copy(
    batches: Iterator[Any], dtype: np.dtype[Any], options: ReadOptions, budget: Budget
) -> Labelled:
    spill, m = SparseSpill(NAME, dtype, budget), 0
    for batch in batches:
        if batch.shape[1] >= 2**31:
            raise InputError(f"{NAME} has over 2**31 columns")
        height = PIECE_BYTES // 8 * batch.shape[0] // max(batch.nnz, 1)
        for _, strip in strips(batch, max(height, 1)):
            spill.append(strip.copy())
        m += batch.shape[0]
    source = spill.finish((m, batch.shape[1]), options.absent == "missing", canonical=False)
    return Labelled.plain(source, NAME)
