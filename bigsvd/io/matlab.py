"""Reads MATLAB's .mat files: up to version 7 through SciPy, and 7.3, which is HDF5, in place.

A field of a struct is named by its path, such as ``Problem/A``.
"""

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
from bigsvd.io.hdf5 import Hdf5Array, Hdf5Dataset, open_hdf5
from bigsvd.io.limits import check_shape
from bigsvd.io.scratch import require_room
from bigsvd.io.sparse import compressed_source, sparse_source
from bigsvd.io.variables import Variable, as_labelled, choose_variable
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

_NUMERIC = {"double", "single", "logical", "sparse"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_HEADER_BYTES, _COMPRESSED = 128, 15  # the file's header, and the tag of a compressed variable


def read_matlab(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with path.open() as file:
        if matfile_version(file)[0] < 2:  # 0 is version 4, 1 is versions 5 to 7, and 2 is 7.3.
            return _read_whole(file, path, options, budget)
    with open_hdf5(path) as hdf5:
        return _read_in_place(hdf5, path, options)


def _read_whole(file: IO[bytes], path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    """Load the chosen variable, and any struct that has to be loaded to see what it holds."""
    sizes = list(_unpacked_sizes(file)) if matfile_version(file)[0] else None
    listing, wanted = whosmat(file), (options.variable or "").replace(".", "/").partition("/")[0]
    size_of = {x[0]: sizes[i] if sizes else path.size() for i, x in enumerate(listing)}
    shapes = {name: shape for name, shape, kind in listing if kind in _NUMERIC}
    kinds = {name: kind for name, _, kind in listing}
    structs = [x for x, kind in kinds.items() if kind == "struct" and wanted in ("", x)]
    require_room(3 * sum(size_of[name] for name in structs), path.name, budget)
    loaded = loadmat(file, variable_names=structs, spmatrix=False)
    fields = {key: x for name in structs for key, x in _fields(name, loaded[name])}
    key = _choose(shapes | {key: x.shape for key, x in fields.items()}, options, path.name)
    if (value := fields.get(key)) is None:
        require_room(3 * size_of[key], path.name, budget)
        value = loadmat(file, variable_names=[key], spmatrix=False)[key]
    if kinds.get(key, "double") in ("double", "sparse") and value.dtype.char in "bBhH":
        # MATLAB stores doubles that are whole numbers in the narrowest type that holds them.
        require_room(12 * value.size, path.name, budget)
        value = value.astype(np.float64)
    if not isinstance(value, np.ndarray):
        check_shape(path.name, value.shape, path.size(), sparse=True)
        return Labelled.plain(sparse_source(value, options), path.name)
    return as_labelled(Variable(InMemory(value)), options, path.name)


def _read_in_place(file: Any, path: DataPath, options: ReadOptions) -> Labelled:
    """Read version 7.3. MATLAB stores by columns, so HDF5 shows the dimensions reversed."""
    shapes, dataset = dict(_hdf5_shapes(file)), Hdf5Dataset(file, path.name, path)
    node = file[key := _choose(shapes, options, path.name)]
    if "MATLAB_sparse" not in node.attrs:
        if node.dtype.names:
            raise InputError(f"{path.name} holds complex numbers in {key}; save their real parts")
        return as_labelled(Variable(Reversed(Hdf5Array(dataset, node))), options, path.name)
    nothing = InMemory(np.zeros(0, int))  # a matrix of zeros has only its column pointers
    parts = [Hdf5Array(dataset, node[x]) if x in node else nothing for x in ("data", "ir", "jc")]
    source = compressed_source(parts, shapes[key], path.name, True, options.absent == "missing")
    return Labelled.plain(source, path.name)


def _choose(shapes: Mapping[str, tuple[int, ...]], options: ReadOptions, name: str) -> str:
    """Choose a variable. Scalars and vectors are 2-D too, but count only if nothing else does."""
    matrices = [key for key, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    wanted = (options.variable or "").replace(".", "/")
    return choose_variable(wanted, matrices if matrices and not wanted else list(shapes), name)


def _fields(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the numeric arrays in a struct that SciPy has loaded, each with its key."""
    if value.dtype.names and value.size == 1:
        for name in value.dtype.names:
            yield from _fields(f"{key}/{name}", value[name].item())
    elif value.dtype.kind in "biufc":
        yield key, value


def _hdf5_shapes(group: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the key and the shape, as MATLAB has it, of each numeric array in version 7.3."""
    for node in group.values():
        kind, key = np.asarray(node.attrs.get("MATLAB_class", ""), str).item(), node.name[1:]
        if "MATLAB_sparse" in node.attrs:
            yield key, (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
        elif kind == "struct" and hasattr(node, "values"):
            yield from _hdf5_shapes(node)
        elif kind in _NUMERIC and "MATLAB_empty" not in node.attrs:
            yield key, node.shape[::-1]


def _unpacked_sizes(file: IO[bytes]) -> Iterator[int]:
    """Yield the bytes that each variable takes once decompressed, which SciPy does not tell."""
    file.seek(0)
    form = "<II" if file.read(_HEADER_BYTES).endswith(b"IM") else ">II"
    while tag := file.read(8):
        kind, size = struct.unpack(form, tag)
        end = file.tell() + size
        if kind == _COMPRESSED:
            size = struct.unpack(form, zlib.decompressobj().decompress(file.read(1024), 8))[1]
        yield size
        file.seek(end)
