"""Matrices that are Python objects: arrays, tables, and the datasets of the formats' libraries."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from bigsvd.blocks.flattened import Box, InMemory, Stored, edges_of_chunks
from bigsvd.blocks.labels import Coordinate, Labelled, descriptive
from bigsvd.blocks.memory import SparseSource, as_floats, float_dtype
from bigsvd.blocks.source import Array, Edges, Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.cf import with_default_fill
from bigsvd.io.datasets import choose, no_such_variable
from bigsvd.io.formats import imported
from bigsvd.io.limits import check_shape, chunk_counts
from bigsvd.io.maps import as_matrix_or_map
from bigsvd.io.paths import DataPath
from bigsvd.io.stamps import FileStamp
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

_CONTAINERS = {
    ("xarray", "Dataset"),
    ("xarray", "DataTree"),
    ("h5py", "Group"),
    ("netCDF4", "Dataset"),
    ("zarr", "Group"),
}
"""The classes, by package and name, whose objects hold several arrays."""
_CLASSIC_ENCODING = {"dtype", "scale_factor", "add_offset", "missing_value", "coordinates"}
"""All that xarray notes of a NetCDF variable that it reads through SciPy."""


class Lazy(Stored):
    """Another library's array, which gives a part of itself when sliced.

    A part may be lazy, sparse or masked. Masked cells are read as NaN. If the array is read from
    a ``file`` on a disk, that must not change.
    """

    def __init__(
        self, array: Any, chunks: Sequence[Any] | None, resident: bool = False, file: str = ""
    ) -> None:
        self.array, self.shape, self.dtype = array, tuple(array.shape), np.dtype(array.dtype)
        self.resident = resident
        self.file_stamp = FileStamp.of(file, DataPath.at(file)) if Path(file).is_file() else None
        self.chunk_edges: tuple[Edges, ...] = edges_of_chunks(self.shape, [1] * len(self.shape))
        if chunks and isinstance(chunks[0], tuple):
            self.chunk_edges = tuple(np.unique(np.cumsum([0, *sizes])) for sizes in chunks)
        elif chunks:
            counts = chunk_counts(self.shape, chunks)
            most = max((n for n, size in zip(counts, chunks, strict=True) if size > 1), default=0)
            check_shape(file or "the array", self.shape, chunks=most)
            self.chunk_edges = edges_of_chunks(self.shape, chunks)

    def read(self, box: Box) -> Array:
        with self.file_stamp.reading() if self.file_stamp else nullcontext():
            part = self.array[box]
            if hasattr(part, "dask"):  # this is already one task among others
                part = part.compute(scheduler=None if _on_workers(part) else "synchronous")
            part = np.asanyarray(part.todense() if hasattr(part, "todense") else part)
        values = _with_gaps(part).view()
        values.flags.writeable = False  # it may be the user's own memory
        return values

    def footprint(self, box: Box) -> int:
        return self.nbytes(box) + 2 * self.covered(box)


def read_object(value: Any, options: ReadOptions, budget: Budget) -> Labelled:
    kinds = _kinds(value)
    packages = {package for package, _ in kinds}
    if ("pandas", "Series") in kinds:
        return read_object(
            value.to_frame().T.infer_objects().reset_index(drop=True), options, budget
        )
    if ("pandas", "DataFrame") in kinds:
        from bigsvd.io.tables.frames import read_frame

        return read_frame(value, options, budget)
    if ("anndata", "AnnData") in kinds:
        from bigsvd.io.anndata import read_anndata

        return read_anndata(value, options)
    if "xarray" in packages:
        return _read_xarray(value, options)
    for package, classes, reader in (
        ("zarr", ("Array", "Group"), "zarrs.reader:read_zarr_object"),
        ("h5py", ("Dataset", "Group"), "hdf5:read_hdf5_object"),
        ("netCDF4", ("Variable", "Dataset"), "netcdf:read_netcdf_object"),
    ):
        if kinds & {(package, name) for name in classes}:
            with faults.reading(f"the {package} object"):
                return cast(Labelled, imported(reader)(value, options))
    if ("sparse", "SparseArray") in kinds:
        return _read_pydata_sparse(value, options)
    if hasattr(value, "tocsr"):
        return Labelled.plain(sparse_source(value, options), "the sparse matrix")
    if hasattr(value, "to_pandas"):
        from bigsvd.io.tables.frames import read_foreign_table

        return read_foreign_table(value, options, budget)
    return as_labelled(Variable(stored(value)), options, "the array")


def holds_arrays(value: Any) -> bool:
    """Whether ``value`` is a dataset, file or group of xarray, h5py, netCDF4 or zarr."""
    return bool(_kinds(value) & _CONTAINERS)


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
    if hasattr(value, "compute_chunk_sizes"):
        value = _with_known_size(value)
        return Lazy(row := value[None] if value.ndim == 1 else value, row.chunks)
    # Slicing keeps a mask that converting would lose, and reads no more than is needed.
    sliceable = isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(
        value, "__getitem__"
    )
    if sliceable and len(getattr(value, "shape", ())) > 1 and not isinstance(value, np.ndarray):
        return Lazy(value, getattr(value, "chunks", None))
    try:
        masked = isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value))
        values = np.ma.array(value) if masked else np.asanyarray(value)
        if values.dtype == object and values.ndim:  # lists with None for their gaps
            values = values.astype(float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the input is not an array of numbers: {error}") from None
    if values.ndim == 0:
        raise InputError(f"cannot read a matrix from an object of type {type(value).__name__}")
    if values.dtype.kind in "biuf" and np.ma.is_masked(values):
        return Lazy(np.atleast_2d(values), None, resident=True)
    return InMemory(np.atleast_2d(np.asarray(values)))


def _kinds(value: Any) -> set[tuple[str, str]]:
    """The package and name of each class of ``value``, which spares importing the package."""
    return {(x.__module__.partition(".")[0], x.__name__) for x in type(value).__mro__}


def _with_gaps(values: Array) -> Array:
    """``values`` as a plain array, with NaN where they are masked."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    floats = as_floats(np.ma.filled(values, 0), float_dtype(values.dtype))
    return np.asarray(np.where(np.ma.getmask(values), np.nan, floats))


def _with_known_size(array: Any) -> Any:
    """A Dask array whose chunks' sizes are known. After a filter, that takes a pass over it."""
    import dask

    if not np.isnan(array.size):
        return array
    with dask.config.set({} if _on_workers(array) else {"scheduler": "synchronous"}):
        return array.copy().compute_chunk_sizes()


def _read_pydata_sparse(array: Any, options: ReadOptions) -> Labelled:
    """An array of the ``sparse`` package. It stays sparse if its absent cells are 0 or NaN."""
    from scipy.sparse import coo_array

    array, name = array.asformat("coo"), "the sparse array"
    array = array[None] if array.ndim == 1 else array
    gaps = bool(np.isnan(array.fill_value))
    if array.ndim != 2 or not (gaps or array.fill_value == 0):
        return as_labelled(Variable(Lazy(array, None, resident=True)), options, name)
    entries = coo_array((array.data, tuple(array.coords)), array.shape)
    options = replace(options, absent=options.absent or ("missing" if gaps else "zero"))
    return Labelled.plain(sparse_source(entries, options), name)


def _read_xarray(value: Any, options: ReadOptions) -> Labelled:
    import xarray

    file_attrs = value.attrs if holds_arrays(value) else {}
    value = _data_variable(value, options) if holds_arrays(value) else value
    value = value if isinstance(value, xarray.DataArray) else xarray.DataArray(value)
    file = str(value.encoding.get("source", ""))
    if value.chunks:
        array: Stored = Lazy(value.data, value.chunks, file="" if _on_workers(value) else file)
    elif not value.variable._in_memory:
        preferred = value.encoding.get("preferred_chunks", {})
        array = Lazy(value.variable, [preferred.get(dim, 1) for dim in value.dims], file=file)
    elif hasattr(value.data, "todense"):
        array = Lazy(value.data, None, resident=True)
    else:
        array = InMemory(value.values)
    attrs, encoding = value.attrs, value.encoding
    classic = "dtype" in encoding and encoding.keys() <= _CLASSIC_ENCODING
    if (classic or "original_shape" in encoding) and "_FillValue" not in encoding:  # from NetCDF
        attrs = with_default_fill(attrs, np.dtype(encoding.get("dtype", value.dtype)))
    coords, further = {}, {}
    for key, x in value.coords.items():
        if key in value.indexes and value.indexes[key].nlevels > 1 and key in value.dims:
            continue
        if x.ndim == 1 or 0 < x.ndim < value.ndim:
            coords[str(key)] = _coordinate(x)
        else:
            further[str(key)] = partial(_coordinate, x)
    name = f"the DataArray {value.name!r}" if value.name else "the DataArray"
    dims = tuple(map(str, value.dims))
    own_name = None if value.name is None else str(value.name)
    described = Variable(array, dims, attrs, own_name, file_attrs, encoding)
    return as_matrix_or_map(described, options, name, coords, further)


def _data_variable(dataset: Any, options: ReadOptions) -> Any:
    """The DataArray that ``variable=`` names in a Dataset or DataTree, or else its only matrix."""
    nodes = {x.relative_to(dataset): x for x in getattr(dataset, "subtree", ())} or {".": dataset}
    arrays = {
        f"{path}/{key}".removeprefix("./"): x
        for path, node in nodes.items()
        for key, x in node.data_vars.items()
    }
    described = [x for node in nodes.values() for x in node.variables.values()]
    bounds = {
        {**x.encoding, **x.attrs}.get(key) for x in described for key in ("bounds", "climatology")
    }
    names = [
        path
        for path, x in arrays.items()
        if x.ndim > 1 and x.dtype.kind in "biufc"
        if x.name not in bounds and not path.endswith(("_bnds", "_bounds"))
    ]
    names = names or [path for path, x in arrays.items() if x.ndim == 1 and "time" in x.coords]
    wanted = (options.variable or "").strip("/") or choose(names, "the Dataset")
    if wanted not in arrays:
        raise no_such_variable(wanted, names, "the Dataset")
    return arrays[wanted]


def _coordinate(array: Any) -> Coordinate:
    return Coordinate(tuple(map(str, array.dims)), array.values, descriptive(array.attrs))


def _on_workers(array: Any) -> bool:
    """Whether a Dask array was persisted, so that only its cluster can compute it."""
    if "distributed" not in sys.modules:
        return False
    from distributed import futures_of

    return bool(futures_of(array))
