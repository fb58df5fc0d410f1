"""HDF5 files, AnnData's .h5ad among them, through h5py."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
from bigsvd.io.variables import Variable
from bigsvd.options.reading import ReadOptions

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
"""How NetCDF-4 names the array of zeros that stands for a dimension with no coordinates."""


class Hdf5Array(FileArray):
    def __init__(self, dataset: Hdf5Dataset, node: Any) -> None:
        shape, dtype = node.shape, node.dtype
        elsewhere = node.is_virtual or node.external  # its cells are in other files
        size = None if elsewhere else node.file.id.get_filesize()
        super().__init__(dataset.name, dataset.place, node.name, shape, dtype, node.chunks, size)
        self.node = node if dataset.users else None

    def is_open(self) -> bool:
        return bool(self.node)

    def read_node(self, node: Any, box: Box) -> Array:
        return np.asarray((node.asstr() if self.dtype == object else node)[box])

    def read_file(self, place: DataPath, box: Box) -> Array:
        with _opened(place) as file:
            return self.read_node(file[self.path], box)

    def footprint(self, box: Box) -> int:
        return self.nbytes(box) + 3 * self.chunk_bytes


class Hdf5Dataset(Dataset):
    """The arrays of an open ``file``. It is the ``users`` own, or lies at ``place``, or both."""

    def __init__(self, place: DataPath | None, file: Any, users: bool = False) -> None:
        self.place, self.file, self.users = place, file, users
        self.name = place.name if place else "the HDF5 file"

    def paths(self) -> list[str]:
        paths: list[str] = []
        self.file.visit(paths.append)
        return [path for path in paths if hasattr(self.file[path], "shape")]

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        node = self.file.get(path)
        if getattr(node, "shape", None) is None or _BARE_DIMENSION in str(node.attrs.get("NAME")):
            return None
        dims = [dim.label or (dim[0].name if len(dim) else "") for dim in node.dims]
        names = tuple(dim.rpartition("/")[2] for dim in ([node.name] if node.is_scale else dims))
        skipped = ("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS", "CLASS", "NAME")
        attrs = {key: _plain(node.attrs[key]) for key in node.attrs if key not in skipped}
        if "_NCProperties" in self.file.attrs or "_Netcdf4Coordinates" in attrs:
            attrs = with_default_fill(attrs, node.dtype)
        return Variable(Hdf5Array(self, node), names if all(names) else None, attrs)

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        node = self.file.get(path or "/")
        return {key: _plain(x) for key, x in node.attrs.items()} if hasattr(node, "keys") else {}

    def element(self, path: str) -> Any:
        return self.file[path]


def read_hdf5(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with _opened(place) as file:
        return read_dataset(Hdf5Dataset(place, file), options)


def read_hdf5_object(node: Any, options: ReadOptions) -> Labelled:
    """Read a user's open h5py File, Group or Dataset."""
    with exclusive():
        if not node:
            raise InputError("the HDF5 file is closed; open it again, or pass its path")
        file, folder = node.file, node.name
        if hasattr(node, "shape"):
            folder, _, name = folder.rpartition("/")
            options = replace(options, variable=name)
        place = DataPath.at(file.filename) if Path(file.filename).is_file() else None
        return read_dataset(Hdf5Dataset(place, file, users=True), options, folder)


@contextmanager
def _opened(place: DataPath) -> Iterator[Any]:
    h5py = library("h5py", "hdf5")
    if place.local:
        with exclusive(), h5py.File(place.fs_path, "r") as file:
            yield file
    else:
        with place.open() as remote, exclusive(), h5py.File(remote, "r") as file:
            yield file


def _plain(value: Any) -> Any:
    """An attribute as netCDF4 gives it: text as str, and a list of one as its item."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if type(value).__name__ == "Empty":
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
