"""MATLAB's .mat files: up to version 7 through SciPy, and version 7.3, which is HDF5, in place.

A field of a struct is named by its path, such as ``Problem/A``.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np
from scipy.io.matlab import loadmat, matfile_version, whosmat

from bigsvd.blocks.flattened import InMemory, Reversed
from bigsvd.blocks.labels import Labelled
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.datasets import choose, no_such_variable
from bigsvd.io.faults import library
from bigsvd.io.handles import exclusive
from bigsvd.io.hdf5 import Hdf5Array, Hdf5Dataset
from bigsvd.io.limits import check_shape
from bigsvd.io.objects import sparse_source
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import local_budget, require_room
from bigsvd.io.sparse import compressed_source
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

_NUMERIC = {"double", "single", "logical", "sparse"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_HEADER_BYTES, _COMPRESSED = 128, 15


def read_matlab(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with place.open() as file:
        version = matfile_version(file)[0]
        if version < 2:
            sizes = list(_unpacked_sizes(file)) if version else None
            return _read_whole(file, sizes, place, options)
        with exclusive(), library("h5py", "hdf5").File(file, "r") as hdf5:
            return _read_in_place(hdf5, place, options)


def _read_whole(
    file: IO[bytes], sizes: list[int] | None, place: DataPath, options: ReadOptions
) -> Labelled:
    """``sizes`` are the bytes of each variable. A struct must be loaded to see what it holds."""
    listing, wanted = whosmat(file), (options.variable or "").replace(".", "/").partition("/")[0]
    size_of = {x[0]: sizes[i] if sizes else place.size() for i, x in enumerate(listing)}
    shapes = {name: shape for name, shape, kind in listing if kind in _NUMERIC}
    kinds = {name: kind for name, _, kind in listing}
    structs = [x for x, kind in kinds.items() if kind == "struct" and wanted in ("", x)]
    require_room(3 * sum(size_of[name] for name in structs), place.name, local_budget())
    loaded = loadmat(file, variable_names=structs, spmatrix=False)
    fields = {path: x for name in structs for path, x in _fields(name, loaded[name])}
    path = _choose(shapes | {path: x.shape for path, x in fields.items()}, options, place.name)
    if (value := fields.get(path)) is None:
        require_room(3 * size_of[path], place.name, local_budget())
        value = loadmat(file, variable_names=[path], spmatrix=False)[path]
    if kinds.get(path, "double") in ("double", "sparse") and value.dtype.char in "bBhH":
        # MATLAB stores doubles that are whole numbers in the narrowest type that holds them.
        require_room(12 * value.size, place.name, local_budget())
        value = value.astype(np.float64)
    if not isinstance(value, np.ndarray):
        check_shape(place.name, value.shape, place.size(), sparse=True)
        return Labelled.plain(sparse_source(value, options), place.name)
    return as_labelled(Variable(InMemory(value)), options, place.name)


def _read_in_place(file: Any, place: DataPath, options: ReadOptions) -> Labelled:
    """MATLAB stores by columns, so HDF5 shows each array with its dimensions reversed."""
    shapes, dataset = dict(_hdf5_shapes(file)), Hdf5Dataset(place, file)
    node = file[path := _choose(shapes, options, place.name)]
    if "MATLAB_sparse" not in node.attrs:
        if node.dtype.names:
            raise InputError(f"{place.name} holds complex numbers in {path}; save their real parts")
        return as_labelled(Variable(Reversed(Hdf5Array(dataset, node))), options, place.name)
    nothing = InMemory(np.zeros(0, int))  # a matrix of zeros has only its column pointers
    parts = [Hdf5Array(dataset, node[x]) if x in node else nothing for x in ("data", "ir", "jc")]
    source = compressed_source(parts, shapes[path], place.name, True, options.absent == "missing")
    return Labelled.plain(source, place.name)


def _choose(shapes: Mapping[str, tuple[int, ...]], options: ReadOptions, name: str) -> str:
    """MATLAB's scalars and vectors have two dimensions too, but count only if nothing else does."""
    matrices = [path for path, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    path = (options.variable or choose(matrices or list(shapes), name)).replace(".", "/")
    if path not in shapes:
        raise no_such_variable(path, list(shapes), name)
    return path


def _fields(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The numeric arrays in a struct that SciPy has loaded, with their paths."""
    if value.dtype.names and value.size == 1:
        for name in value.dtype.names:
            yield from _fields(f"{path}/{name}", value[name].item())
    elif value.dtype.kind in "biufc":
        yield path, value


def _hdf5_shapes(group: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The path and the shape, as MATLAB has it, of each numeric array in a version 7.3 file."""
    for node in group.values():
        kind, path = np.asarray(node.attrs.get("MATLAB_class", ""), str).item(), node.name[1:]
        if "MATLAB_sparse" in node.attrs:
            yield path, (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
        elif kind == "struct" and hasattr(node, "values"):
            yield from _hdf5_shapes(node)
        elif kind in _NUMERIC and "MATLAB_empty" not in node.attrs:
            yield path, node.shape[::-1]


def _unpacked_sizes(file: IO[bytes]) -> Iterator[int]:
    """The bytes that each variable takes once it is decompressed, which SciPy does not tell."""
    file.seek(0)
    form = "<II" if file.read(_HEADER_BYTES).endswith(b"IM") else ">II"
    while tag := file.read(8):
        kind, size = struct.unpack(form, tag)
        end = file.tell() + size
        if kind == _COMPRESSED:
            size = struct.unpack(form, zlib.decompressobj().decompress(file.read(1024), 8))[1]
        yield size
        file.seek(end)
