"""NetCDF files, classic and HDF5-based, through netCDF4."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Box
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.cf import with_default_fill
from bigsvd.io.datasets import Dataset, read_dataset
from bigsvd.io.faults import library
from bigsvd.io.handles import FileArray, exclusive
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import ScratchFile
from bigsvd.io.variables import Variable
from bigsvd.options.reading import ReadOptions

_open: dict[str, Any] = {}


class NetcdfArray(FileArray):
    def __init__(self, dataset: NetcdfDataset, path: str, node: Any) -> None:
        dtype = np.dtype(object if node.dtype is str else node.dtype)
        chunks = node.chunking() if isinstance(node.chunking(), list) else None
        size = None if dataset.place is None or dataset.users else dataset.place.size()
        super().__init__(dataset.name, dataset.place, path, node.shape, dtype, chunks, size)
        self.copy, self.node = dataset.copy, node if dataset.users else None

    def is_open(self) -> bool:
        return bool(_root(self.node.group()).isopen())

    def read_node(self, node: Any, box: Box) -> Array:
        mask, scale = node.mask, node.scale
        node.set_auto_maskandscale(False)
        try:
            return np.asarray(node[box])
        finally:
            node.set_auto_mask(mask)
            node.set_auto_scale(scale)

    def read_file(self, place: DataPath, box: Box) -> Array:
        with opened(place.fs_path) as file:
            node = file[self.path]
            if self.chunk_bytes:
                node.set_var_chunk_cache(self.chunk_bytes)
            return self.read_node(node, box)

    def footprint(self, box: Box) -> int:
        return 2 * self.nbytes(box) + 3 * self.chunk_bytes


class NetcdfDataset(Dataset):
    """The variables of an open ``file``. It is the ``users`` own, or lies at ``place``, or both."""

    def __init__(
        self,
        name: str,
        place: DataPath | None,
        file: Any,
        copy: ScratchFile | None = None,
        users: bool = False,
    ) -> None:
        self.name, self.place, self.file, self.copy, self.users = name, place, file, copy, users
        self.nodes = dict(_variables(file))

    def paths(self) -> list[str]:
        return list(self.nodes)

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        if (node := self.nodes.get(path)) is None:
            return None
        array = NetcdfArray(self, path, node)
        return Variable(array, node.dimensions, with_default_fill(vars(node), array.dtype))

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        return {} if path else dict(vars(self.file))


def read_netcdf(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    copy = None if place.local else ScratchFile(place.name, budget)
    path = str(copy.path) if copy else place.fs_path
    if copy:  # the library reads only from a disk
        place.attempt(place.fs.get_file, place.fs_path, path)
    with opened(path) as file:
        dataset = NetcdfDataset(place.name, DataPath.at(path), file, copy)
        if file.data_model.startswith("NETCDF3"):
            _check_length(dataset, path)
        return read_dataset(dataset, options)


def read_netcdf_object(value: Any, options: ReadOptions) -> Labelled:
    """Read a user's open netCDF4 Dataset, Group or Variable."""
    with exclusive():
        single = isinstance(value, library("netCDF4", "netcdf").Variable)
        group = value.group() if single else value
        if not (file := _root(group)).isopen():
            raise InputError("the netCDF4 Dataset is closed; open it again, or pass its path")
        name = file.filepath()
        place = DataPath.at(name) if Path(name).is_file() else None
        dataset = NetcdfDataset(name, place, file, users=True)
        options = replace(options, variable=value.name) if single else options
        return read_dataset(dataset, options, group.path)


@contextmanager
def opened(path: str, mode: str = "r") -> Iterator[Any]:
    """The file as a netCDF4 Dataset, under the lock. Nested calls share one handle."""
    netcdf4 = library("netCDF4", "netcdf")
    with exclusive():
        if path in _open:
            yield _open[path]
            return
        with (
            _private_image(path) if mode == "r" else nullcontext() as image,
            netcdf4.Dataset(path, mode, memory=image) as _open[path],
        ):
            try:
                yield _open[path]
            finally:
                del _open[path]


@contextmanager
def _private_image(path: str) -> Iterator[mmap.mmap | None]:
    """A memory map of an HDF5-based file that this process is reading already; otherwise None.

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


def _check_length(dataset: NetcdfDataset, path: str) -> None:
    """The library reads zeros past the end of a classic file. SciPy's reader notices the end."""
    from scipy.io import netcdf_file

    needed = sum(node.size * node.dtype.itemsize for node in dataset.nodes.values())
    whole = DataPath.at(path).size() >= needed
    if whole and dataset.file.data_model != "NETCDF3_64BIT_DATA":
        try:
            netcdf_file(path, mmap=True).close()
        except ValueError:
            whole = False
    if not whole:
        raise InputError(f"{dataset.name} is cut short: it is too small for its variables")
