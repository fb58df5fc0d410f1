"""Stores a matrix as its factors, ``left * singular_values @ components * scale + mean``."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled, Quantity
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.budget import Budget
from bigsvd.io.zarrs.axes import StoredAxis
from bigsvd.io.zarrs.bundle import read_arrays, store_at, write_contents
from bigsvd.io.zarrs.dense import read_dense, write_dense
from bigsvd.io.zarrs.group import OwnStore, creating
from bigsvd.io.zarrs.matrix import with_labels


class Rebuilt(Source):
    """The lazy matrix ``left @ right + mean``, from shapes (m, k), (k, n) and (n,)."""

    def __init__(self, left: Source, right: Array, mean: Array) -> None:
        dtype = left.layout.dtype
        self.left, self.right, self.mean = left, right.astype(dtype), mean.astype(dtype)
        shape = (left.shape[0], right.shape[1])
        # A chunk of ``left`` is far smaller than the rows that it rebuilds, so any cut will do.
        self.layout = replace(left.layout, shape=shape, row_edges=None, column_edges=None)

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.left.read(rows, self.left.all_columns) @ self.right[:, columns]
        block += self.mean[columns]
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.left.footprint(rows, self.left.all_columns) + self.nbytes(rows, columns)


def write_compressed(
    url: str | os.PathLike[str],
    left: Labelled,
    singular_values: Array,
    components: Array,
    mean: Array,
    scale: Array,
    columns: Axis,
    quantity: Quantity | None,
    attrs: Mapping[str, Any],
    budget: Budget,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Stream ``left`` (m, k) into a store, beside ``components`` (k, n) in the same dtype."""
    dtype, rank = left.source.layout.dtype, len(singular_values)
    arrays = {
        "singular_values": (["component"], np.asarray(singular_values)),
        "components": (["component", "column"], np.asarray(components, dtype)),
        "mean": (["column"], np.broadcast_to(mean, columns.size)),
        "scale": (["column"], np.broadcast_to(scale, columns.size)),
    }
    with creating(store_at(url, storage_options), "compressed", attrs) as store:
        store.taken.add("left")
        store.manifest["quantity"] = quantity and quantity.to_json()
        rows = write_contents(store, arrays, {"row": left.rows, "column": columns})["row"]
        write_dense(store, "left", left.source, [rows, StoredAxis(("component",), (rank,))], budget)


def read_compressed(store: OwnStore) -> Labelled:
    """Open a store that ``write_compressed`` wrote. All but ``left`` is read into memory."""
    arrays = read_arrays(store)
    right = arrays["singular_values"][:, None] * arrays["components"] * arrays["scale"]
    return with_labels(Rebuilt(read_dense(store, "left"), right, arrays["mean"]), store)
