"""Reads NetCDF files, classic and HDF5-based, in place through netCDF4."""

import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Box
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.arrays import FileArray, OpenFile, exclusive
from bigsvd.io.cf import with_default_fill
from bigsvd.io.datasets import read_dataset
from bigsvd.io.faults import library
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import ScratchFile
from bigsvd.io.variables import Variable
from bigsvd.options.reading import ReadOptions

_open_files: dict[str, Any] = {}  # by path, for nested calls of ``opened``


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
