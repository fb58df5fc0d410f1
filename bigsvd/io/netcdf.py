"""NetCDF files, classic and HDF5-based, through netCDF4."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import Any

import numpy as np

from bigsvd.blocks.folded import Box, Stored
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.io.datasets import Dataset, read_dataset
from bigsvd.io.faults import library
from bigsvd.io.hdf5 import hdf5_cuts
from bigsvd.io.places import Place
from bigsvd.io.scratch import ScratchFile
from bigsvd.io.variables import Variable
from bigsvd.io.witness import Witness
from bigsvd.options.reading import ReadOptions

_LOCK = RLock()
"""The C library is not safe for threads."""
_open: dict[str, Any] = {}
_UNWRITTEN = 9.969209968386869e36
"""What the library leaves in float cells that were never written."""


class NetcdfArray(Stored):
    def __init__(self, dataset: NetcdfDataset, path: str, node: Any) -> None:
        self.file, self.copy, self.path = dataset.path, dataset.copy, path
        self.witness = Witness.of(dataset.name, Place.at(dataset.path))
        self.shape, self.dtype = node.shape, np.dtype(object if node.dtype is str else node.dtype)
        chunks = node.chunking() if isinstance(node.chunking(), list) else None
        self.cuts = hdf5_cuts(dataset.name, self.shape, chunks, Place.at(dataset.path).size())
        self.chunk_bytes = int(np.prod(chunks or 0)) * self.dtype.itemsize

    def read(self, box: Box) -> Array:
        with self.witness.reading(), opened(self.file) as file:
            node = file[self.path]
            node.set_auto_maskandscale(False)
            if self.chunk_bytes:
                node.set_var_chunk_cache(self.chunk_bytes)
            return np.asarray(node[box])

    def footprint(self, box: Box) -> int:
        return 2 * self.nbytes(box) + 3 * self.chunk_bytes


class NetcdfDataset(Dataset):
    def __init__(self, name: str, path: str, copy: ScratchFile | None, file: Any) -> None:
        self.name, self.path, self.copy, self.file = name, path, copy, file
        self.nodes = dict(_variables(file))

    def paths(self) -> list[str]:
        return list(self.nodes)

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        if (node := self.nodes.get(path)) is None:
            return None
        array, attrs = NetcdfArray(self, path, node), dict(vars(node))
        if array.dtype.kind == "f":
            attrs.setdefault("_FillValue", _UNWRITTEN)
        return Variable(array, node.dimensions, attrs)

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        return {} if path else dict(vars(self.file))


def read_netcdf(place: Place, options: ReadOptions) -> Labelled:
    copy = None if place.local else ScratchFile(place.name)
    path = str(copy.path) if copy else place.path
    if copy:  # the library reads only from a disk
        place.attempt(place.fs.get_file, place.path, path)
    with opened(path) as file:
        dataset = NetcdfDataset(place.name, path, copy, file)
        if file.data_model.startswith("NETCDF3"):
            _check_length(dataset)
        return read_dataset(dataset, options)


@contextmanager
def opened(path: str, mode: str = "r") -> Iterator[Any]:
    """A file that is open already is not opened again: closing one of two handles can crash."""
    with _LOCK:
        if path in _open:
            yield _open[path]
            return
        with library("netCDF4", "netcdf").Dataset(path, mode) as _open[path]:
            try:
                yield _open[path]
            finally:
                del _open[path]


def _variables(group: Any, folder: str = "") -> Iterator[tuple[str, Any]]:
    yield from ((folder + name, node) for name, node in group.variables.items())
    for name, inner in group.groups.items():
        yield from _variables(inner, f"{folder}{name}/")


def _check_length(dataset: NetcdfDataset) -> None:
    """The library reads zeros past the end of a classic file. SciPy's reader notices the end."""
    from scipy.io import netcdf_file

    needed = sum(node.size * node.dtype.itemsize for node in dataset.nodes.values())
    whole = Place.at(dataset.path).size() >= needed
    if whole and dataset.file.data_model != "NETCDF3_64BIT_DATA":
        try:
            netcdf_file(dataset.path, mmap=True).close()
        except ValueError:
            whole = False
    if not whole:
        raise InputError(f"{dataset.name} is cut short: it is too small for its variables")
