"""HDF5 files, AnnData's .h5ad among them, through h5py."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from bigsvd.blocks.folded import Box, Stored, chunk_cuts
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.io.datasets import Dataset, read_dataset
from bigsvd.io.faults import library
from bigsvd.io.limits import check_shape
from bigsvd.io.places import Place
from bigsvd.io.variables import Variable
from bigsvd.io.witness import Witness
from bigsvd.options.reading import ReadOptions


class Hdf5Array(Stored):
    def __init__(self, place: Place, node: Any) -> None:
        self.place, self.path, self.shape, self.dtype = place, node.name, node.shape, node.dtype
        elsewhere = node.is_virtual or node.external  # its cells are in other files
        stored = None if elsewhere else node.file.id.get_filesize()
        self.cuts = hdf5_cuts(place.name, self.shape, node.chunks, stored)
        self.witness = Witness.of(place.name, place)
        self.chunk_bytes = int(np.prod(node.chunks or 0) * self.dtype.itemsize)

    def read(self, box: Box) -> Array:
        with self.witness.reading(), _opened(self.place) as file:
            node = file[self.path]
            return np.asarray((node.asstr() if self.dtype == object else node)[box])

    def footprint(self, box: Box) -> int:
        return self.nbytes(box) + 3 * self.chunk_bytes


class Hdf5Dataset(Dataset):
    def __init__(self, place: Place, file: Any) -> None:
        self.place, self.name, self.file = place, place.name, file

    def paths(self) -> list[str]:
        paths: list[str] = []
        self.file.visit(paths.append)
        return [path for path in paths if hasattr(self.file[path], "shape")]

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        node = self.file.get(path)
        if getattr(node, "shape", None) is None:
            return None
        dims = [dim.label or (dim[0].name if len(dim) else "") for dim in node.dims]
        names = tuple(dim.rpartition("/")[2] for dim in ([node.name] if node.is_scale else dims))
        skipped = ("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS", "CLASS", "NAME")
        attrs = {key: _text(node.attrs[key]) for key in node.attrs if key not in skipped}
        return Variable(Hdf5Array(self.place, node), names if all(names) else None, attrs)

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        node = self.file.get(path or "/")
        return {key: _text(x) for key, x in node.attrs.items()} if hasattr(node, "keys") else {}

    def element(self, path: str) -> Any:
        return self.file[path]


def read_hdf5(place: Place, options: ReadOptions) -> Labelled:
    with _opened(place) as file:
        return read_dataset(Hdf5Dataset(place, file), options)


def hdf5_cuts(
    name: str, shape: tuple[int, ...], chunks: Any, stored: int | None
) -> tuple[Any, ...]:
    """A contiguous array can be cut anywhere, except across rows too short to seek in.

    ``stored`` is the size of the file in bytes, against which the shape is checked first.
    """
    counts = [
        -(-size // chunk) for size, chunk in zip(shape, chunks or (), strict=False) if chunk > 1
    ]
    check_shape(name, shape, stored, max(counts, default=0))
    short = len(shape) == 2 and shape[1] < 4096
    return chunk_cuts(shape, chunks or ([1, shape[1]] if short else [1] * len(shape)))


@contextmanager
def _opened(place: Place) -> Iterator[Any]:
    h5py = library("h5py", "hdf5")
    if place.local:
        with h5py.File(place.path, "r") as file:
            yield file
    else:
        with place.open() as remote, h5py.File(remote, "r") as file:
            yield file


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
