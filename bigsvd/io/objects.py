"""Matrices that are Python objects: NumPy, pandas, SciPy, Dask, xarray, zarr, AnnData and Arrow."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks.folded import Box, InMemory, Stored, chunk_cuts
from bigsvd.blocks.labels import Coordinate, Labelled
from bigsvd.blocks.memory import SparseSource
from bigsvd.blocks.source import Array, Cuts, Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError
from bigsvd.io.datasets import choose, no_such_variable
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions


class Lazy(Stored):
    """Another library's lazy array, which gives a part of itself when sliced."""

    def __init__(self, array: Any, chunks: Sequence[Any] | None) -> None:
        self.array, self.shape, self.dtype = array, tuple(array.shape), np.dtype(array.dtype)
        self.cuts: tuple[Cuts, ...] = chunk_cuts(self.shape, [1] * len(self.shape))
        if chunks and isinstance(chunks[0], tuple):
            self.cuts = tuple(np.unique(np.cumsum([0, *sizes])) for sizes in chunks)
        elif chunks:
            self.cuts = chunk_cuts(self.shape, chunks)

    def read(self, box: Box) -> Array:
        part = self.array[box]
        if hasattr(part, "dask"):  # this is already one task among others
            part = part.compute(scheduler=None if _on_workers(part) else "synchronous")
        return _with_gaps(part.toarray() if hasattr(part, "toarray") else np.asanyarray(part))

    def footprint(self, box: Box) -> int:
        return self.nbytes(box) + 2 * self.covered(box)


def read_object(value: Any, options: ReadOptions) -> Labelled:
    kinds = {(x.__module__.partition(".")[0], x.__name__) for x in type(value).__mro__}
    if ("pandas", "Series") in kinds:
        return read_object(value.to_frame().T.infer_objects().reset_index(drop=True), options)
    if ("pandas", "DataFrame") in kinds:
        from bigsvd.io.tables.frames import read_frame

        return read_frame(value, options)
    if ("anndata", "AnnData") in kinds:
        from bigsvd.io.anndata import read_anndata

        return read_anndata(value, options)
    if kinds & {("xarray", "DataArray"), ("xarray", "Dataset")}:
        return _read_xarray(value, options)
    if kinds & {("zarr", "Array"), ("zarr", "Group")} and (url := _zarr_path(value)):
        from bigsvd.io.places import Place
        from bigsvd.io.zarrs.reader import read_zarr

        return read_zarr(Place.at(url), options)
    if hasattr(value, "tocsr"):
        return Labelled.plain(sparse_source(value, options), "the sparse matrix")
    if hasattr(value, "to_pandas"):
        from bigsvd.io.tables.frames import read_foreign_table

        return read_foreign_table(value, options)
    return as_labelled(Variable(stored(value)), options, "the array")


def sparse_source(matrix: Any, options: ReadOptions) -> Source:
    """CSC is the transpose of a CSR matrix, so it needs no copy."""
    if matrix.ndim != 2:
        raise InputError(f"the sparse matrix has the shape {matrix.shape}, not two dimensions")
    missing = options.absent == "missing"
    if getattr(matrix, "format", None) == "csc":
        return transposed(SparseSource(matrix.T, missing))
    return SparseSource(matrix.tocsr(), missing)


def stored(value: Any) -> Stored:
    """Any array. One that has a single dimension is taken for a row."""
    if hasattr(value, "chunks") and hasattr(value, "dtype"):
        if any(np.isnan(size) for size in value.shape):
            raise InputError("the Dask array's size is unknown; call compute_chunk_sizes() first")
        return Lazy(value, value.chunks)
    try:
        values = _with_gaps(np.asanyarray(value))
        if values.dtype == object and values.ndim:  # lists with None for their gaps
            values = values.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the input is not an array of numbers: {error}") from None
    if values.ndim == 0:
        raise InputError(f"cannot read a matrix from an object of type {type(value).__name__}")
    return InMemory(np.atleast_2d(values))


def _with_gaps(values: Array) -> Array:
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        return np.asarray(np.where(values.mask, np.float32(np.nan), values.data))
    return np.asarray(values)


def _read_xarray(value: Any, options: ReadOptions) -> Labelled:
    file_attrs = value.attrs if hasattr(value, "data_vars") else {}
    if hasattr(value, "data_vars"):
        bounds = {x.attrs.get("bounds") or x.encoding.get("bounds") for x in value.coords.values()}
        names = [k for k, x in value.data_vars.items() if x.ndim > 1 and k not in bounds]
        if options.variable and options.variable not in value.data_vars:
            raise no_such_variable(options.variable, names, "the Dataset")
        value = value[options.variable or choose(names, "the Dataset")]
    variable = value.variable
    if value.chunks:
        array: Stored = Lazy(value.data, value.chunks)
    elif variable._in_memory:
        array = InMemory(variable.values)
    else:
        preferred = value.encoding.get("preferred_chunks", {})
        array = Lazy(variable, [preferred.get(dim, 1) for dim in value.dims])
    coords = {
        str(key): Coordinate(tuple(map(str, x.dims)), x.values, x.attrs)
        for key, x in value.coords.items()
        if 0 < x.ndim < value.ndim
        and not (key in value.indexes and value.indexes[key].nlevels > 1 and key in value.dims)
    }
    name = f"the DataArray {value.name!r}" if value.name else "the DataArray"
    dims = tuple(map(str, value.dims))
    own_name = None if value.name is None else str(value.name)
    described = Variable(array, dims, value.attrs, own_name, file_attrs)
    return as_labelled(described, options, name, coords)


def _zarr_path(node: Any) -> Path | None:
    root = getattr(node.store, "root", None)
    return root / node.path if isinstance(root, Path) else None


def _on_workers(array: Any) -> bool:
    """Whether a Dask array was persisted, so that only its cluster can compute it."""
    if "distributed" not in sys.modules:
        return False
    from distributed import futures_of

    return bool(futures_of(array))
