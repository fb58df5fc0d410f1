"""Writes a labelled matrix as a zarr store, and reads it back.

A dense matrix is laid out as xarray would, and a sparse one as AnnData would, so both can open it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from posixpath import basename
from typing import Any

import numpy as np

from bigsvd.blocks.fields import side_by_side
from bigsvd.blocks.labels import UNNAMED, Axis, Labelled, Quantity
from bigsvd.blocks.products import Expanded, Projection
from bigsvd.blocks.source import Array, Block, Source, regular_edges, spans
from bigsvd.errors import ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.io.grids import UNNAMED_VARIABLE, variable_name, variables
from bigsvd.io.output import drain
from bigsvd.io.sparse import PARTS, compressed_source
from bigsvd.io.zarrs.axes import anndata_attrs, read_axis, write_axis
from bigsvd.io.zarrs.bundle import read_arrays
from bigsvd.io.zarrs.chunks import store_chunk
from bigsvd.io.zarrs.dense import read_dense, write_dense
from bigsvd.io.zarrs.group import OwnStore, StoreWriter, creating
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

CHUNK_ENTRIES = 2**17
"""The stored entries in a chunk of a sparse matrix. Few, so that reading a few rows is cheap."""


def values_name(store: OwnStore) -> str:
    """Return the name of the array that holds a dense matrix's cells."""
    return str(store.manifest.get("values", UNNAMED_VARIABLE))


def write_matrix(
    data: Labelled,
    target: DataPath,
    chunks: Sequence[int] | None,
    attrs: Mapping[str, Any],
    budget: Budget,
) -> None:
    """Write the labels and the cells. Only dense data takes ``chunks``: see ``write_dense``."""
    if chunks and data.source.layout.sparse:
        raise ParameterError(f"chunks= is for dense data, and {data.name} is sparse", "chunks")
    with creating(target, "matrix", attrs) as store:
        name, quantity = variable_name(data), (data.quantity or Quantity()).to_json()
        store.taken.add(name.lower())
        if data.quantity:
            store.manifest["quantity"] = quantity
            store.group.update_attributes(quantity["file_attrs"])
        if data.source.layout.sparse:
            _write_sparse(store, data, budget)
            return
        if data.columns.fields:
            _write_variables(store, variables(data), chunks, budget)
            return
        axes = [write_axis(store, data.rows, "row"), write_axis(store, data.columns, "column")]
        if name != UNNAMED_VARIABLE:
            store.manifest.update(version=2, values=name)
        write_dense(store, name, data.source, axes, budget, chunks, quantity["attrs"])


def read_matrix(store: OwnStore, options: ReadOptions) -> Labelled:
    """Open a store that ``write_matrix`` wrote. No cells are read yet."""
    if "variables" in store.manifest:
        return _read_variables(store, options)
    if not (sparse := store.manifest.get("sparse")):
        return with_labels(read_dense(store, values_name(store), options.numeric_markers()), store)
    shape = [store.manifest["axes"][dim]["size"] for dim in ("row", "column")]
    parts = [store.array(f"X/{part}") for part in PARTS]
    missing = options.absent == "missing" if options.absent else sparse["absent_missing"]
    source = compressed_source(parts, shape, store.path.name, sparse["by_columns"], missing, True)
    return with_labels(source, store)


def read_compressed(store: OwnStore) -> Labelled:
    """Open the factors that ``compress`` stored. All but ``left`` are read into memory."""
    arrays, left = read_arrays(store), read_dense(store, "left")
    right = arrays["singular_values"][:, None] * arrays["components"] * arrays["scale"]
    k, n = right.shape
    projection = Projection(right.astype(left.layout.dtype), arrays["mean"], np.ones(n), np.ones(k))
    # A chunk of ``left`` is far smaller than the rows that it rebuilds, so any cut will do.
    return with_labels(Expanded(left, projection, row_edges=None), store)


def with_labels(source: Source, store: OwnStore) -> Labelled:
    """Give ``source`` the labels, attributes and quantity that ``store`` holds."""
    axes = read_axis(store, "row"), read_axis(store, "column")
    quantity = Quantity.from_json(store.manifest.get("quantity"))
    return Labelled(source, *axes, store.path.name, store.manifest["attrs"], quantity=quantity)


def _write_variables(
    store: StoreWriter, parts: list[Labelled], chunks: Sequence[int] | None, budget: Budget
) -> None:
    """Write each variable as an array of its own, whose columns are the axis ``column_i``."""
    names = [store.unique_name(variable_name(part)) for part in parts]
    rows, shared = write_axis(store, parts[0].rows, "row"), dict[str, Any]()
    store.manifest.update(version=2, variables={})
    for i, (name, part) in enumerate(zip(names, parts, strict=True)):
        columns = write_axis(store, replace(part.columns, names=None), f"column_{i}", "", shared)
        store.manifest["variables"][name] = quantity = (part.quantity or Quantity()).to_json()
        write_dense(store, name, part.source, [rows, columns], budget, chunks, quantity["attrs"])


def _read_variables(store: OwnStore, options: ReadOptions) -> Labelled:
    rows, parts = read_axis(store, "row"), {}
    for i, (name, quantity) in enumerate(store.manifest["variables"].items()):
        source = read_dense(store, name, options.numeric_markers())
        part = Labelled(source, rows, read_axis(store, f"column_{i}"), store.path.name)
        parts[quantity["name"]] = replace(part, quantity=Quantity.from_json(quantity))
    return replace(side_by_side(parts), attrs=store.manifest["attrs"])


def _write_sparse(store: StoreWriter, data: Labelled, budget: Budget) -> None:
    """Write the entries as the group X, and the labels as the tables obs and var."""
    orientation = orient(data.source, budget, "prefer rows")
    source, by_columns = orientation.direct, orientation.by_columns
    encoding = "csc_matrix" if by_columns else "csr_matrix"
    store.group.update_attributes(anndata_attrs("anndata", "0.1.0"))
    shape = {"shape": data.source.shape}
    store.group.create_group("X", attributes={**anndata_attrs(encoding, "0.1.0"), **shape})
    _write_entries(store, source, budget)
    sparse = {"by_columns": by_columns, "absent_missing": source.layout.absent_missing}
    store.manifest["sparse"] = sparse
    for axis, dim, folder in ((data.rows, "row", "obs"), (data.columns, "column", "var")):
        table = store.group.create_group(folder)
        write_axis(store, axis, dim, f"{folder}/")
        entry = store.manifest["axes"][dim]
        # AnnData's index is an unnamed label column, or else the names, provided that it is text.
        columns = entry.get("table", [])
        index = next((x for x in columns if x["name"] == UNNAMED), entry.get("names"))
        if index is None or index["dtype"] != "O":
            index = {"array": f"{folder}/_index"}
            _write_index(store, index["array"], axis)
        others = [basename(x["array"]) for x in columns if x is not index]
        order = {"_index": basename(index["array"]), "column-order": others}
        table.update_attributes({**anndata_attrs("dataframe"), **order})


def _write_entries(store: StoreWriter, source: Source, budget: Budget) -> None:
    """Append each block of rows to the three arrays of a CSR matrix."""
    data = _GrowingArray(store, "X/data", source.layout.dtype)
    indices = _GrowingArray(store, "X/indices", np.int32 if source.shape[1] < 2**31 else np.int64)
    indptr = _GrowingArray(store, "X/indptr", np.int64)
    indptr.append(np.zeros(1, np.int64))

    def append(rows: slice, block: Any) -> None:
        indptr.append(block.indptr[1:].astype(np.int64) + data.size)
        data.append(block.data)
        indices.append(block.indices)

    drain(source, append, budget, f"writing {store.path.name}", _sorted_csr, copies=1)
    for array, dim in ((data, "entry"), (indices, "entry"), (indptr, "edge")):
        array.close(dim)


def _sorted_csr(block: Block, first_row: int) -> Any:
    from scipy.sparse import csr_array

    rows = csr_array(block)
    return rows if rows.has_sorted_indices else rows.sorted_indices()


def _write_index(store: StoreWriter, name: str, axis: Axis) -> None:
    """Write the index of text that AnnData insists on: the names, or else the positions."""
    step, attrs = min(axis.size, CHUNK_ENTRIES), anndata_attrs("string-array")
    text = np.dtype(object)
    array = store.create(name, ["position"], [axis.size], [step], text, attrs, compressed=True)
    for span in spans(regular_edges(axis.size, step)):
        keys = np.arange(span.start, span.stop) if axis.names is None else axis.names[span]
        array[span] = keys.astype(str).astype("T")


class _GrowingArray:
    """A one-dimensional array that is written chunk by chunk, before its length is known."""

    def __init__(self, store: StoreWriter, name: str, dtype: Any) -> None:
        self.store, self.name, self.size = store, name, 0
        self._rest: Array = np.empty(0, dtype)  # the values that do not yet fill a chunk

    def append(self, values: Array) -> None:
        first = (self.size - len(self._rest)) // CHUNK_ENTRIES
        self.size += len(values)
        values = np.concatenate([self._rest, values], dtype=self._rest.dtype)
        count = len(values) // CHUNK_ENTRIES
        for number, chunk in enumerate(values[: count * CHUNK_ENTRIES].reshape(-1, CHUNK_ENTRIES)):
            self._store(first + number, chunk, CHUNK_ENTRIES)
        self._rest = values[count * CHUNK_ENTRIES :].copy()

    def close(self, dim: str) -> None:
        chunk = min(self.size, CHUNK_ENTRIES)
        self.store.create(self.name, [dim], [self.size], [chunk], self._rest.dtype)
        if len(self._rest):
            self._store(self.size // CHUNK_ENTRIES, self._rest, chunk)

    def _store(self, number: int, values: Array, size: int) -> None:
        store_chunk(self.store.path / f"{self.name}/c/{number}", values, (size,))
