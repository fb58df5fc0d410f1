"""Writes a sparse matrix in AnnData's layout, block after block."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigsvd.blocks.labels import UNNAMED, Axis, Labelled
from bigsvd.blocks.source import Array, Block, Source, regular_edges, spans
from bigsvd.blocks.views import transposed
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.io.output import drain
from bigsvd.io.sparse import PARTS, compressed_source
from bigsvd.io.zarrs.axes import write_axis
from bigsvd.io.zarrs.chunks import store_chunk
from bigsvd.io.zarrs.group import Draft, Written

CHUNK_ENTRIES = 2**17
"""Small, so that reading a few rows is cheap."""


class _Growing:
    """A one-dimensional array whose length is known only at the end."""

    def __init__(self, draft: Draft, name: str, dtype: Any) -> None:
        self.draft, self.name, self.size = draft, name, 0
        self._rest: Array = np.empty(0, dtype)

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
        self.draft.create(self.name, [dim], [self.size], [chunk], self._rest.dtype)
        if len(self._rest):
            self._store(self.size // CHUNK_ENTRIES, self._rest, chunk)

    def _store(self, number: int, values: Array, size: int) -> None:
        store_chunk(self.draft.place / f"{self.name}/c/{number}", values, (size,))


def write_sparse(draft: Draft, data: Labelled, budget: Budget) -> None:
    turned = orient(data.source, budget, "prefer rows").by_columns
    source = transposed(data.source) if turned else data.source
    encoding = "csc_matrix" if turned else "csr_matrix"
    draft.group.update_attributes(_encoded("anndata", "0.1.0"))
    shape = {"shape": data.source.shape}
    draft.group.create_group("X", attributes={**_encoded(encoding, "0.1.0"), **shape})
    _write_entries(draft, source, budget)
    draft.mark["sparse"] = {"by_columns": turned, "absent_missing": source.layout.absent_missing}
    draft.mark["axes"] = {}
    for axis, dim, folder in ((data.rows, "row", "obs"), (data.columns, "column", "var")):
        table = draft.group.create_group(folder)
        entry = draft.mark["axes"][dim] = write_axis(draft, axis, dim, f"{folder}/").entry
        columns = entry.get("table", [])
        index = next((x for x in columns if x["name"] == UNNAMED), entry.get("names"))
        if index is None or index["dtype"] != "O":
            index = {"array": f"{folder}/_index"}
            _write_index(draft, index["array"], axis)
        first, *others = (x["array"].partition("/")[2] for x in (index, *columns))
        order = {"_index": first, "column-order": [x for x in others if x != first]}
        table.update_attributes({**_encoded("dataframe", "0.2.0"), **order})


def read_sparse(store: Written, absent: str | None) -> Source:
    axes, sparse = store.mark["axes"], store.mark["sparse"]
    shape = (axes["row"]["size"], axes["column"]["size"])
    parts = [store.array(f"X/{part}") for part in PARTS]
    missing = absent == "missing" if absent else sparse["absent_missing"]
    return compressed_source(parts, shape, store.place.name, sparse["by_columns"], missing, True)


def _write_entries(draft: Draft, source: Source, budget: Budget) -> None:
    dtypes = (source.layout.dtype, np.int32 if source.shape[1] < 2**31 else np.int64, np.int64)
    data, indices, indptr = (
        _Growing(draft, f"X/{x}", t) for x, t in zip(PARTS, dtypes, strict=True)
    )
    indptr.append(np.zeros(1, np.int64))

    def append(rows: slice, block: Any) -> None:
        indptr.append(block.indptr[1:].astype(np.int64) + data.size)
        data.append(block.data)
        indices.append(block.indices)

    drain(source, append, budget, f"writing {draft.place.name}", _canonical, copies=1)
    for array, dim in ((data, "entry"), (indices, "entry"), (indptr, "edge")):
        array.close(dim)


def _canonical(block: Block, first_row: int) -> Any:
    from scipy.sparse import csr_array

    rows = csr_array(block)
    return rows if rows.has_sorted_indices else rows.sorted_indices()


def _write_index(draft: Draft, name: str, axis: Axis) -> None:
    """AnnData insists on an index of text: the names as text, or else the positions."""
    step, attrs = min(axis.size, CHUNK_ENTRIES), _encoded("string-array", "0.2.0")
    array = draft.create(name, ["position"], [axis.size], [step], np.dtype(object), attrs, True)
    for span in spans(regular_edges(axis.size, step)):
        keys = np.arange(span.start, span.stop) if axis.names is None else axis.names[span]
        array[span] = keys.astype(str).astype("T")


def _encoded(kind: str, version: str) -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version}
