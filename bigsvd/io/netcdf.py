"""Reads NetCDF in place, classic or HDF5-based, and writes it with labels as coordinates."""

import json
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Box, boxes
from bigsvd.blocks.labels import Labelled, Quantity, plain_json
from bigsvd.blocks.source import Array, length, regular_edges, spans
from bigsvd.errors import InputError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.resources import release_memory
from bigsvd.io.arrays import FileArray, OpenFile, exclusive
from bigsvd.io.cf import with_default_fill
from bigsvd.io.datasets import read_dataset
from bigsvd.io.faults import library
from bigsvd.io.grids import projections, unfolded, unfolded_shape, variable_name, variables
from bigsvd.io.output import densified, drain
from bigsvd.io.scratch import ScratchFile
from bigsvd.io.values import encode_column, encode_values
from bigsvd.io.variables import Variable
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

_open_files: dict[str, Any] = {}  # by path, for nested calls of ``opened``
_LABELS_AT_ONCE = 16_384
"""Few, since the library makes several copies of each text."""


class NetcdfArray(FileArray):
    def __init__(self, dataset: OpenFile, key: str, node: Any) -> None:
        chunks = node.chunking() if isinstance(node.chunking(), list) else None
        size = None if dataset.path is None or dataset.borrowed else dataset.path.size()
        super().__init__(dataset, key, node, chunks, size)

    def is_open(self) -> bool:
        return bool(_root(self.node.group()).isopen())

    def read_node(self, node: Any, box: Box) -> Array:
        mask, scale = node.mask, node.scale  # cf.py decodes. A borrowed node keeps its settings.
        node.set_auto_maskandscale(False)
        try:
            return np.asarray(node[box])
        finally:
            node.set_auto_mask(mask)
            node.set_auto_scale(scale)

    def read_file(self, path: DataPath, box: Box) -> Array:
        with opened(path.fs_path) as file:
            node = file[self.key]
            if self.chunk_bytes:
                node.set_var_chunk_cache(self.chunk_bytes)
            return self.read_node(node, box)

    def footprint(self, box: Box) -> int:
        return 2 * self.nbytes(box) + 3 * self.chunk_bytes


class NetcdfDataset(OpenFile):
    @cached_property
    def nodes(self) -> dict[str, Any]:
        return dict(_variables(self.file))

    def paths(self) -> list[str]:
        return list(self.nodes)

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        if (node := self.nodes.get(path)) is None:
            return None
        array = NetcdfArray(self, path, node)
        return Variable(array, node.dimensions, with_default_fill(vars(node), array.dtype))

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        return {} if path else dict(vars(self.file))


def read_netcdf(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    local = path if path.local else ScratchFile(path.name, budget).data_path
    if not path.local:  # the library reads only from a disk
        path.attempt(path.fs.get_file, path.fs_path, local.fs_path)
    with opened(local.fs_path) as file:
        dataset = NetcdfDataset(file, path.name, local)
        if file.data_model.startswith("NETCDF3") and _is_cut_short(dataset, local):
            raise InputError(f"{path.name} is cut short: it is too small for its variables")
        return read_dataset(dataset, options)


def read_netcdf_object(value: Any, options: ReadOptions) -> Labelled:
    """Read a user's open netCDF4 Dataset, Group or Variable."""
    with exclusive():
        single = isinstance(value, library("netCDF4", "netcdf").Variable)
        group = value.group() if single else value
        if not (file := _root(group)).isopen():
            raise InputError("the netCDF4 Dataset is closed; open it again, or pass its path")
        name = file.filepath()
        path = DataPath.at(name) if Path(name).is_file() else None
        options = replace(options, variable=value.name) if single else options
        return read_dataset(NetcdfDataset(file, name, path, borrowed=True), options, group.path)


@contextmanager
def opened(path: str, mode: str = "r") -> Iterator[Any]:
    """Open a netCDF4 Dataset under the lock. Nested calls share one handle."""
    netcdf4 = library("netCDF4", "netcdf")
    with exclusive():
        if path in _open_files:
            yield _open_files[path]
            return
        with (
            _private_image(path) if mode == "r" else nullcontext() as image,
            netcdf4.Dataset(path, mode, memory=image) as _open_files[path],
        ):
            try:
                yield _open_files[path]
            finally:
                del _open_files[path]


@contextmanager
def _private_image(path: str) -> Iterator[mmap.mmap | None]:
    """Yield a memory map of an HDF5-based file that this process is reading already, or None.

    Two handles on one file share HDF5's state. If the file holds strings, closing ours makes the
    user's, or our next, crash. A handle on a map shares nothing.
    """
    status, shared = Path(path).stat(), False
    for descriptor in (int(x.name) for x in Path("/dev/fd").glob("*")):
        with suppress(OSError):  # it has been closed since the listing
            if os.path.samestat(os.fstat(descriptor), status):
                import fcntl

                shared |= fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    with Path(path).open("rb") as file:
        if not shared or file.read(4) != b"\x89HDF":
            yield None
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            yield image


def _root(group: Any) -> Any:
    return group if group.parent is None else _root(group.parent)


def _variables(group: Any, folder: str = "") -> Iterator[tuple[str, Any]]:
    yield from ((folder + name, node) for name, node in group.variables.items())
    for name, inner in group.groups.items():
        yield from _variables(inner, f"{folder}{name}/")


def _is_cut_short(dataset: NetcdfDataset, path: DataPath) -> bool:
    """Tell whether a classic file ends early. netCDF4 would read zeros, but SciPy notices."""
    from scipy.io import netcdf_file

    short = path.size() < sum(x.size * x.dtype.itemsize for x in dataset.nodes.values())
    if not short and dataset.file.data_model != "NETCDF3_64BIT_DATA":  # SciPy cannot read that.
        try:
            netcdf_file(path.fs_path, mmap=True).close()
        except ValueError:
            return True
    return bool(short)


def write_netcdf(data: Labelled, path: Path, budget: Budget) -> None:
    """Stream the cells and the rows' labels into a new file, so neither need fit in memory."""
    with opened(str(path), "w") as file:
        _set_attributes(file, (data.quantity or Quantity()).file_attrs)
    parts = variables(data)
    for part in parts:
        _write_variable(part, path, [*map(variable_name, parts)], budget)


def _write_variable(data: Labelled, path: Path, taken: list[str], budget: Budget) -> None:
    """Add one of the variables ``taken`` to the file, with those of its labels that are new."""
    grid, source = unfolded(data, row_table=False), densified(data.source)
    quantity, name = data.quantity or Quantity(), variable_name(data)
    titles = [x for x in data.rows.titles if x not in grid.coords] if data.rows.table else []
    names = _safe_names([*grid.dims, *grid.coords, *titles], taken)
    dims, row_shape = [names[x] for x in grid.dims], unfolded_shape(data.rows)
    dtype = np.dtype(np.uint8) if source.layout.dtype == bool else source.layout.dtype
    dtype = dtype.newbyteorder("=")  # zarr spells its order out, which netCDF4 warns of
    with opened(str(path), "a") as file:
        written = {*file.variables}
        for dim, size in zip(dims, grid.shape, strict=True):
            if dim not in file.dimensions:
                file.createDimension(dim, size)
        fill = np.nan if dtype.kind == "f" else False
        values = file.createVariable(name, dtype, dims, fill_value=fill)
        attrs, scalars = projections(quantity.attrs)
        _set_attributes(values, attrs)
        for key in scalars.keys() - written:
            _set_attributes(file.createVariable(key, "i4"), scalars[key])
        if others := [names[x] for x in (*titles, *grid.coords) if x not in grid.dims]:
            values.coordinates = " ".join(others)

    def store(rows: slice, block: Array) -> None:
        # Opened for each block, since the input may be waiting for the same library.
        with opened(str(path), "a") as file:
            _write_rows(file[name], row_shape, rows, block.astype(dtype, copy=False))

    drain(by_rows(source, budget, copies=2), store, budget, f"writing {data.name}", copies=2)

    def table(span: slice) -> dict[str, Any]:
        frame = data.rows.frame(span).rename(columns=str)
        return {names[title]: frame[title] for title in titles}

    def coordinate(key: str, span: slice) -> dict[str, Any]:
        return {names[key]: grid.coords[key].values.flat[span]}

    # The labels come last, to reuse the memory that the cells' sweep was planned with.
    release_memory()
    if titles and not written:
        _write_labels(path, dims[: len(row_shape)], row_shape, table, {})
    for key, x in grid.coords.items():
        if names[key] not in written:
            along = [names[dim] for dim in x.dims]
            _write_labels(path, along, x.values.shape, partial(coordinate, key), x.attrs)


def _write_rows(variable: Any, row_shape: Sequence[int], rows: slice, block: Array) -> None:
    """Store a run of rows in a variable whose first dimensions, ``row_shape``, make the rows."""
    for box, part in boxes(row_shape, rows):
        variable[box] = block[part].reshape(*map(length, box), *variable.shape[len(box) :])


def _write_labels(
    path: Path,
    dims: Sequence[str],
    shape: Sequence[int],
    read: Callable[[slice], Mapping[str, Any]],
    attrs: Mapping[str, Any],
) -> None:
    """Store a variable for each column of labels that ``read`` gives, one span at a time.

    A first pass finds the types, since a late gap turns a column of integers into floats.
    """
    parts = spans(regular_edges(prod(shape), _LABELS_AT_ONCE)) or [slice(0, 0)]
    dtypes: dict[str, np.dtype[Any]] = {}
    time_attrs = {}
    for span in parts:
        for name, labels in read(span).items():
            stored, time_attrs[name] = _encoded(labels)
            dtypes[name] = np.result_type(stored.dtype, dtypes.get(name, stored.dtype))
    with opened(str(path), "a") as file:
        for name, dtype in dtypes.items():
            variable = file.createVariable(name, str if dtype.kind == "O" else dtype, dims)
            _set_attributes(variable, {**attrs, **time_attrs[name]})
    for span in parts:
        for name, labels in read(span).items():
            stored, _ = _encoded(labels, as_text=dtypes[name].kind == "O")
            with opened(str(path), "a") as file:  # closing it empties the library's caches
                _write_rows(file[name], shape, span, stored)


def _encoded(labels: Any, as_text: bool = False) -> tuple[Array, Mapping[str, str]]:
    """Return an array or a Series as numbers or text, with the CF attributes of any times."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind != "O":
        stored, encoding = encode_values(labels)
    else:
        import pandas as pd

        numeric = labels.dtype.name == "category" or labels.dtype.kind in "biuf"
        column = pd.Series(np.asarray(labels) if numeric else labels)
        stored, encoding = encode_column(column.infer_objects())
        if as_text and stored.dtype.kind != "O":
            stored, encoding = encode_column(pd.Series(labels).astype("string"))
    return stored.astype(np.uint8) if stored.dtype == bool else stored, encoding.get("cf", {})


def _set_attributes(node: Any, attrs: Mapping[str, Any]) -> None:
    """Set attributes. A value that NetCDF has no type for, such as a mapping, becomes JSON."""
    for key, value in attrs.items():
        try:
            node.setncattr(key, value)
        except (TypeError, ValueError):
            plain = plain_json({key: value})[key]
            text = plain if isinstance(plain, str) else json.dumps(plain)
            _set_attributes(node, {key: text.encode(errors="replace")})
        except AttributeError:
            log.warning("NetCDF allows no attribute named %r, so it is left out", key)


def _safe_names(names: Iterable[str], taken: list[str]) -> dict[str, str]:
    """Map each of ``names`` to a distinct one that NetCDF allows, and is not ``taken``."""
    safe: dict[str, str] = {}
    for name in dict.fromkeys(names):
        candidate = re.sub(r"\W", "_", name) or "label"
        while candidate in (*taken, *safe.values()):
            candidate += "_"
        safe[name] = candidate
    return safe
