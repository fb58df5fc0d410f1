"""Writes a matrix as AnnData's .h5ad, a block of rows at a time."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigsvd.blocks.labels import UNNAMED, Axis, Labelled
from bigsvd.blocks.source import Array, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows, orient
from bigsvd.io.arrays import exclusive
from bigsvd.io.faults import library
from bigsvd.io.output import densified, drain

EMBEDDINGS = {"PC": "X_pca", "SV": "X_svd"}
"""For the prefix of a model's component names, the key in ``obsm`` that its scores go under."""


def write_h5ad(data: Labelled, path: Path, budget: Budget) -> None:
    """Write the cells as ``X``, and the labels as ``obs`` and ``var``.

    Scores are also in ``obsm``, where scanpy looks for them: as a link, which takes no room.
    """
    anndata, source = library("anndata", "anndata"), data.source
    source = densified(source) if source.layout.absent_missing else source
    obs, var = _table(data.rows), _table(data.columns)
    with exclusive():
        file = library("h5py", "hdf5").File(path, "w")
    try:
        with exclusive():
            file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
            for key, element in {"obs": obs, "var": var, "obsm": {}}.items():
                anndata.io.write_elem(file, key, element)
        (_write_sparse if source.layout.sparse else _write_dense)(file, source, budget, data.name)
        for prefix, key in EMBEDDINGS.items():
            if list(var.index) == [f"{prefix}{i + 1}" for i in range(len(var))]:
                with exclusive():
                    file["obsm"][key] = file["X"]
    finally:
        with exclusive():
            file.close()


def _write_dense(file: Any, source: Source, budget: Budget, name: str) -> None:
    with exclusive():
        cells = file.create_dataset("X", source.shape, source.layout.dtype)
        cells.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})

    def put(rows: slice, block: Array) -> None:
        with exclusive():
            cells[rows] = block

    drain(by_rows(source, budget, copies=1), put, budget, f"writing {name}", copies=1)


def _write_sparse(file: Any, source: Source, budget: Budget, name: str) -> None:
    """Write CSR, or CSC if the source is read by columns."""
    from scipy.sparse import csr_array

    way, io = orient(source, budget, "prefer rows"), library("anndata", "anndata").io
    empty = csr_array((0, way.direct.shape[1]), dtype=source.layout.dtype)
    with exclusive():
        options = {"indptr_dtype": np.int64, "chunks": (2**17,)}
        io.write_elem(file, "X", empty.T if way.by_columns else empty, dataset_kwargs=options)

    def append(rows: slice, block: Any) -> None:
        block = block.tocsr().T if way.by_columns else block.tocsr()
        with exclusive():
            io.sparse_dataset(file["X"]).append(block)

    drain(way.direct, append, budget, f"writing {name}", copies=1)


def _table(axis: Axis) -> pd.DataFrame:
    """Return the labels in types that AnnData holds, under an index of text.

    That is the names, or else a first label that was an index or tells the rows apart, or else the
    positions.
    """
    table = axis.frame() if axis.table or axis.grid else pd.DataFrame(index=range(axis.size))
    table = table.rename(columns=lambda title: re.sub("/|^_index$", "_", str(title)))
    for title, first in table.iloc[:, :1].items():
        if title == UNNAMED:
            table = table.set_index(title).rename_axis(None)
        elif axis.names is None and pd.api.types.is_string_dtype(first) and first.is_unique:
            table = table.set_index(title)
    index = table.index if axis.names is None else pd.Index(axis.names)
    for title, column in table.items():
        levels = column.cat.categories if column.dtype == "category" else column
        if levels.dtype.kind not in "biuf" and pd.api.types.infer_dtype(levels) != "string":
            column = column.astype(str).where(column.notna())
        if column.dtype.kind not in "biuf" and column.dtype != "category":
            table[title] = column.astype(object).astype("category")
    return table.set_axis(index.astype(str).astype(object))
