"""Reads HDF5 files in place through h5py, AnnData's .h5ad and 10x's .h5 among them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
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
from bigsvd.io.hdf5_chunks import ChunkIndex
from bigsvd.io.variables import Variable
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

LONG = 2**16
"""From this length, an array of one dimension repays an index of its chunks."""
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
"""How NetCDF-4 names the array of zeros that stands for a dimension with no coordinates."""


class Hdf5Array(FileArray):
    """One array of an HDF5 file, read a box at a time. ``node`` is its h5py Dataset."""

    _index: ChunkIndex | None = None
    _indexed = False
    """Whether a read has tried to make ``_index``, which opening every array would not repay."""

    def __init__(self, dataset: OpenFile, node: Any) -> None:
        elsewhere = node.is_virtual or node.external  # its cells are in other files
        file_bytes = None if elsewhere else node.file.id.get_filesize()
        super().__init__(dataset, node.name, node, node.chunks, file_bytes)

    def read(self, box: Box) -> Array:
        long = len(self.shape) == 1 and self.shape[0] >= LONG
        if not (long and self.node is None and self.path and self.path.local and self.file_stamp):
            return super().read(box)
        with self.file_stamp.reading(), self.path.open() as file:
            if not self._indexed:
                with open_hdf5(self.path) as opened:
                    self._index, self._indexed = ChunkIndex.of(opened[self.key]), True
            return self._index.read(file, *box) if self._index else super().read(box)

    def read_node(self, node: Any, box: Box) -> Array:
        return np.asarray((node.asstr() if self.dtype == object else node)[box])

    def read_file(self, path: DataPath, box: Box) -> Array:
        with open_hdf5(path) as file:
            return self.read_node(file[self.key], box)

    def footprint(self, box: Box) -> int:
        return self.nbytes(box) + 3 * self.chunk_bytes


class Hdf5Dataset(OpenFile):
    """An open HDF5 file, which lists its arrays and gives each with its dimensions' names."""

    def paths(self) -> list[str]:
        paths: list[str] = []
        self.file.visit(paths.append)
        return [path for path in paths if hasattr(self.file[path], "shape")]

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        node = self.file.get(path)
        if getattr(node, "shape", None) is None or _BARE_DIMENSION in str(node.attrs.get("NAME")):
            return None
        # A dimension is named by its label, or by the array of coordinates that is attached to it.
        dims = [dim.label or (dim[0].name if len(dim) else "") for dim in node.dims]
        names = tuple(dim.rpartition("/")[2] for dim in ([node.name] if node.is_scale else dims))
        skipped = ("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS", "CLASS", "NAME")
        attrs = {key: _plain(node.attrs[key]) for key in node.attrs if key not in skipped}
        if "_NCProperties" in self.file.attrs or "_Netcdf4Coordinates" in attrs:  # NetCDF-4
            attrs = with_default_fill(attrs, node.dtype)
        return Variable(Hdf5Array(self, node), names if all(names) else None, attrs)

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        node = self.file.get(path or "/")
        return {key: _plain(x) for key, x in node.attrs.items()} if hasattr(node, "keys") else {}

    def element(self, path: str) -> Any:
        return self.file[path]


def read_hdf5(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with open_hdf5(path) as file:
        return read_dataset(Hdf5Dataset(file, path.name, path), options)


def read_hdf5_object(node: Any, options: ReadOptions) -> Labelled:
    """Read a user's open h5py File, Group or Dataset."""
    with exclusive():
        if not node:
            raise InputError("the HDF5 file is closed; open it again, or pass its path")
        file, folder = node.file, node.name
        if hasattr(node, "shape"):
            folder, _, name = folder.rpartition("/")
            options = replace(options, variable=name)
        path = DataPath.at(file.filename) if Path(file.filename).is_file() else None
        dataset = Hdf5Dataset(file, path.name if path else "the HDF5 file", path, borrowed=True)
        return read_dataset(dataset, options, folder)


@contextmanager
def open_hdf5(path: DataPath) -> Iterator[Any]:
    """Open the file for reading, and keep other threads out of h5py until it is closed."""
    h5py = library("h5py", "hdf5")
    opening = nullcontext(path.fs_path) if path.local else path.open()
    with opening as source, exclusive(), h5py.File(source, "r") as file:
        yield file


def _plain(value: Any) -> Any:
    """Return an attribute as netCDF4 gives it: text as str, and a list of one as its item."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if type(value).__name__ == "Empty":  # h5py.Empty is an attribute with no value
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
