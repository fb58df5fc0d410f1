"""Reads matrices that are Python objects: arrays, tables, and other libraries' datasets."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from bigsvd.blocks.flattened import InMemory, Stored
from bigsvd.blocks.labels import Coordinate, Labelled, descriptive
from bigsvd.blocks.select import Selected
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.arrays import Sliced, as_numpy, class_names, exclusive, is_persisted
from bigsvd.io.cf import with_default_fill
from bigsvd.io.datasets import Outline, bare_matrix, candidates
from bigsvd.io.formats import imported
from bigsvd.io.grids import with_projection
from bigsvd.io.hdf5 import Hdf5Dataset
from bigsvd.io.maps import as_matrix_or_map
from bigsvd.io.sparse import sparse_source
from bigsvd.io.variables import Variable, as_labelled, choose_variable
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

_FILE_OBJECTS = {
    "zarr": ("Array", "Group", "zarrs.reader:read_zarr_object"),
    "h5py": ("Dataset", "Group", "hdf5:read_hdf5_object"),
    "netCDF4": ("Variable", "Dataset", "netcdf:read_netcdf_object"),
}
"""For each package: its class of arrays, its class of groups, and the reader of both."""
_CLASSIC_ENCODING = {"dtype", "scale_factor", "add_offset", "missing_value", "coordinates"}
"""All that xarray notes of a NetCDF variable that it reads through SciPy."""


def read_object(value: Any, options: ReadOptions, budget: Budget) -> Labelled:
    """Hand ``value`` to the reader for its class. No library is imported to recognise it."""
    classes = class_names(value)
    if ("pandas", "Series") in classes:  # It is one row.
        value = value.to_frame().T.infer_objects().reset_index(drop=True)
    if classes & {("pandas", "Series"), ("pandas", "DataFrame")}:
        from bigsvd.io.tables.frames import read_frame

        return read_frame(value, options, budget)
    if ("anndata", "AnnData") in classes:
        return _read_anndata(value, options, budget)
    if any(package == "xarray" for package, _ in classes):
        return _read_xarray(value, options)
    for package, (array, group, reader) in _FILE_OBJECTS.items():
        if classes & {(package, array), (package, group)}:
            with faults.reading(f"the {package} object"):
                return cast(Labelled, imported(reader)(value, options))
    if ("sparse", "SparseArray") in classes:
        return _read_pydata_sparse(value, options)
    if hasattr(value, "tocsr"):
        return Labelled.plain(sparse_source(value, options), "the sparse matrix")
    if hasattr(value, "to_pandas"):
        from bigsvd.io.tables.frames import read_foreign_table

        return read_foreign_table(value, options, budget)
    return as_labelled(Variable(as_stored(value)), options, "the array")


def holds_arrays(value: Any) -> bool:
    """Tell whether ``value`` is a dataset, file or group of xarray, h5py, netCDF4 or zarr."""
    groups = {(package, group) for package, (_, group, _) in _FILE_OBJECTS.items()}
    return bool(class_names(value) & {("xarray", "Dataset"), ("xarray", "DataTree"), *groups})


def as_stored(value: Any) -> Stored:
    """Wrap any array, or nested lists. One that has a single dimension is taken for a row."""
    value = as_numpy(value)
    if hasattr(value, "compute_chunk_sizes"):
        value = _with_known_size(value)
        value = value[None] if value.ndim == 1 else value
        return Sliced(value, value.chunks)
    # Slicing keeps a mask that converting would lose, and reads no more than is needed.
    sliceable = hasattr(value, "__getitem__") and not isinstance(value, np.ndarray)
    has_dtype = isinstance(getattr(value, "dtype", None), np.dtype)
    if sliceable and has_dtype and len(getattr(value, "shape", ())) > 1:
        return Sliced(value, getattr(value, "chunks", None))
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
        return Sliced(np.atleast_2d(values), None, resident=True)
    return InMemory(np.atleast_2d(np.asarray(values)))


def _with_known_size(array: Any) -> Any:
    """Return a Dask array with the sizes of its chunks known. After a filter that takes a pass."""
    import dask

    if not np.isnan(array.size):
        return array
    with dask.config.set({} if is_persisted(array) else {"scheduler": "synchronous"}):
        return array.copy().compute_chunk_sizes()


def _read_pydata_sparse(array: Any, options: ReadOptions) -> Labelled:
    """Read an array of the ``sparse`` package. It stays sparse if absent cells are 0 or NaN."""
    from scipy.sparse import coo_array

    array, name = array.asformat("coo"), "the sparse array"
    array = array[None] if array.ndim == 1 else array
    gaps = bool(np.isnan(array.fill_value))
    if array.ndim != 2 or not (gaps or array.fill_value == 0):
        return as_labelled(Variable(Sliced(array, None, resident=True)), options, name)
    entries = coo_array((array.data, tuple(array.coords)), array.shape)
    options = replace(options, absent=options.absent or ("missing" if gaps else "zero"))
    return Labelled.plain(sparse_source(entries, options), name)


def _read_anndata(adata: Any, options: ReadOptions, budget: Budget) -> Labelled:
    """Read what the object holds. Of a backed one, only ``X`` and ``raw.X`` are in its file."""
    from bigsvd.io.single_cell import annotated, choose_matrix

    if adata.isbacked and not adata.file.is_open:
        adata.file.open()
    has_x = "X" in adata.file if adata.isbacked else adata.X is not None
    paths = [x for x, has in (("X", has_x), ("raw/X", adata.raw is not None)) if has]
    paths += [f"{x}/{key}" for x in ("layers", "obsm") for key in getattr(adata, x) if key]
    path = choose_matrix(options.variable, paths, name := "the AnnData")
    folder, _, key = path.partition("/")
    owner = adata.raw if folder == "raw" else adata
    if folder in ("X", "raw") and adata.isbacked and path in adata.file:
        with exclusive():
            file, name = adata.file["/"].file, str(adata.filename)
            file.flush()
            source = bare_matrix(Hdf5Dataset(file, name, DataPath.at(name)), path, options)
        if adata.is_view:  # The file also holds the rows and columns that the view leaves out.
            rows, columns = (np.arange(size) for size in source.shape)
            kept = columns[adata._vidx] if path == "X" else None
            source = Selected(source, rows[adata._oidx], kept)
    else:
        matrix = owner.X if folder in ("X", "raw") else getattr(adata, folder)[key]
        matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
        source = read_object(matrix, options, budget).source
    return annotated(source, adata.obs, None if folder == "obsm" else owner.var, name)


def _read_xarray(value: Any, options: ReadOptions) -> Labelled:
    """Read a DataArray, or one out of a Dataset or DataTree, without loading its cells."""
    import xarray

    if holds_arrays(value) and not options.variable and {"call_genotype", "sample_id"} <= {*value}:
        from bigsvd.io.genotypes import read_vcf_zarr

        arrays = {key: Sliced(x, x.chunks) for key, x in value.variables.items() if x.ndim}
        return read_vcf_zarr(arrays.get, value.attrs, "the Dataset", options)
    file_attrs = value.attrs if holds_arrays(value) else {}
    beside = getattr(value, "variables", None) or getattr(value, "coords", {})
    value = _data_variable(value, options) if holds_arrays(value) else value
    value = value if isinstance(value, xarray.DataArray) else xarray.DataArray(value)
    file = str(value.encoding.get("source", ""))
    if value.chunks:
        array: Stored = Sliced(value.data, value.chunks, file="" if is_persisted(value) else file)
    elif not value.variable._in_memory:
        preferred = value.encoding.get("preferred_chunks", {})
        array = Sliced(value.variable, [preferred.get(dim, 1) for dim in value.dims], file=file)
    elif hasattr(value.data, "todense"):
        array = Sliced(value.data, None, resident=True)
    else:
        array = InMemory(value.values)
    attrs, encoding = value.attrs, value.encoding
    classic = "dtype" in encoding and encoding.keys() <= _CLASSIC_ENCODING
    if (classic or "original_shape" in encoding) and "_FillValue" not in encoding:  # from NetCDF
        attrs = with_default_fill(attrs, np.dtype(encoding.get("dtype", value.dtype)))
    if (projection := str({**encoding, **attrs}.get("grid_mapping"))) in beside:
        attrs = {**with_projection(attrs, projection, beside[projection].attrs)}
    coords, loaders = {}, {}  # Only a map needs scalar coordinates, or those as large as itself.
    for key, x in value.coords.items():
        if key in value.indexes and value.indexes[key].nlevels > 1 and key in value.dims:
            continue  # The levels of a MultiIndex are coordinates of their own.
        if x.ndim == 1 or 0 < x.ndim < value.ndim:
            coords[str(key)] = _coordinate(x)
        else:
            loaders[str(key)] = partial(_coordinate, x)
    name = f"the DataArray {value.name!r}" if value.name else "the DataArray"
    dims = tuple(map(str, value.dims))
    own_name = None if value.name is None else str(value.name)
    described = Variable(array, dims, attrs, own_name, file_attrs, encoding, coords, loaders)
    return as_matrix_or_map(described, options, name)


def _data_variable(dataset: Any, options: ReadOptions) -> Any:
    """Return the DataArray that ``variable=`` names, or else the dataset's only matrix."""
    nodes = {x.relative_to(dataset): x for x in getattr(dataset, "subtree", ())} or {".": dataset}
    arrays = {
        f"{path}/{key}".removeprefix("./"): x
        for path, node in nodes.items()
        for key, x in node.data_vars.items()
    }
    outlines = {
        path: Outline(x.shape, x.dtype.kind, {"coordinates": " ".join(map(str, x.coords))})
        for path, x in arrays.items()
    }
    attrs = [{**x.encoding, **x.attrs} for node in nodes.values() for x in node.variables.values()]
    wanted = (options.variable or "").strip("/")
    return arrays[choose_variable(wanted, candidates(outlines, attrs), "the Dataset", arrays)]


def _coordinate(array: Any) -> Coordinate:
    return Coordinate(tuple(map(str, array.dims)), array.values, descriptive(array.attrs))
