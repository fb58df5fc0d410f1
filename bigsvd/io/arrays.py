"""Adapts the arrays of other libraries to ``Stored``, which reads one box of cells at a time."""

import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from math import prod
from pathlib import Path
from threading import Lock, local
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Box, Stored, edges_of_chunks
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array, Edges
from bigsvd.errors import InputError
from bigsvd.io.datasets import Dataset
from bigsvd.io.faults import reading
from bigsvd.io.limits import check_shape, chunk_counts
from bigsvd.io.stamps import FileStamp
from bigsvd.paths import DataPath

_LOCK, _THREAD = Lock(), local()
_NUMPY_FLOATS = (".float16", ".float32", ".float64")


class Sliced(Stored):
    """An array of Dask, xarray, zarr or the like, which gives a part of itself when sliced.

    A part may be lazy, sparse or masked. Masked cells are read as NaN. ``chunks`` has one size for
    each dimension, or a tuple of sizes as in Dask. A ``file`` that it reads from must not change.
    """

    def __init__(
        self, array: Any, chunks: Sequence[Any] | None, resident: bool = False, file: str = ""
    ) -> None:
        self.array, self.shape, self.dtype = array, tuple(array.shape), np.dtype(array.dtype)
        self.resident = resident
        self.file_stamp = FileStamp.of(file, DataPath.at(file)) if Path(file).is_file() else None
        if chunks and isinstance(chunks[0], tuple):
            self.chunk_edges = tuple(np.unique(np.cumsum([0, *sizes])) for sizes in chunks)
        else:
            self.chunk_edges = _checked_edges(file or "the array", self.shape, chunks, None)

    def read(self, box: Box) -> Array:
        with self.file_stamp.reading() if self.file_stamp else nullcontext():
            part = self.array[box]
            if hasattr(part, "dask"):  # this is already one task among others
                part = part.compute(scheduler=None if is_persisted(part) else "synchronous")
            part = np.asanyarray(part.todense() if hasattr(part, "todense") else part)
        if np.ma.is_masked(part):
            floats = as_floats(np.ma.filled(part, 0), float_dtype(part.dtype))
            part = np.where(np.ma.getmask(part), np.nan, floats)
        values = np.asarray(part).view()
        values.flags.writeable = False  # it may be the user's own memory
        return values

    def footprint(self, box: Box) -> int:
        return self.nbytes(box) + 2 * self.covered(box)


def class_names(value: Any) -> set[tuple[str, str]]:
    """Return the package and the name of the class of ``value``, and of each of its bases."""
    return {(x.__module__.partition(".")[0], x.__name__) for x in type(value).__mro__}


def as_numpy(value: Any) -> Any:
    """Convert what NumPy cannot: a PyTorch tensor from any device, and floats such as bfloat16."""
    if ("torch", "Tensor") in class_names(value):
        value = value.detach().cpu().to_dense()
        is_foreign = value.is_floating_point() and not str(value.dtype).endswith(_NUMPY_FLOATS)
        return (value.float() if is_foreign else value).numpy()
    kind = getattr(getattr(value, "dtype", None), "type", None)
    return (
        np.asarray(value, np.float32) if getattr(kind, "__module__", "") == "ml_dtypes" else value
    )


def is_persisted(array: Any) -> bool:
    """Tell whether a Dask array is held by workers, so that only its cluster can compute it."""
    # ``import_module`` waits for a thread that is still importing it.
    return "distributed" in sys.modules and bool(import_module("distributed").futures_of(array))


@contextmanager
def exclusive() -> Iterator[None]:
    """Keep other threads, xarray's too, out of netCDF4 and h5py, which would crash. It may nest."""
    if getattr(_THREAD, "inside", False):
        yield
        return
    # Importing xarray is slow, and until it is imported it has no threads to keep out.
    backend = sys.modules.get("xarray.backends.netCDF4_")
    with _LOCK, getattr(backend, "NETCDF4_PYTHON_LOCK", nullcontext()):
        _THREAD.inside = True
        try:
            yield
        finally:
            _THREAD.inside = False


@dataclass
class OpenFile(Dataset):
    """An open ``file`` of h5py or netCDF4. ``path`` is where to open it again, if anywhere."""

    file: Any
    name: str
    path: DataPath | None
    borrowed: bool = False
    """Whether it is the user's own handle, which may hold changes that are not on disk yet."""


class FileArray(Stored):
    """An array of an ``OpenFile``. Each read opens the file anew, or uses a borrowed handle."""

    def __init__(
        self, dataset: OpenFile, key: str, node: Any, chunks: Any, file_bytes: int | None
    ) -> None:
        """``node`` is the library's array at ``key``. ``chunks`` is None if it is contiguous."""
        self.name, self.path, self.key = dataset.name, dataset.path, key
        self.shape, self.dtype = node.shape, np.dtype(object if node.dtype is str else node.dtype)
        self.node: Any = node if dataset.borrowed else None
        self.chunk_bytes = prod(chunks or [0]) * self.dtype.itemsize
        self.chunk_edges = _checked_edges(self.name, self.shape, chunks, file_bytes)
        if not chunks and node.ndim == 2 and self.shape[1] < 4096:  # Rows are too short to seek in.
            self.chunk_edges = edges_of_chunks(self.shape, [1, self.shape[1]])
        self.file_stamp = FileStamp.of(self.name, self.path) if self.path else None

    def read(self, box: Box) -> Array:
        with exclusive():
            if self.node is not None and self.is_open():
                with reading(self.name):
                    return self.read_node(self.node, box)
            if self.path is None or self.file_stamp is None:
                raise InputError(f"{self.name} is closed; keep it open while its matrix is in use")
            with self.file_stamp.reading():
                return self.read_file(self.path, box)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the handle, so that another process opens the file itself."""
        if self.path is None:
            raise InputError(f"{self.name} has no path for another process to open; pass its path")
        return {**vars(self), "node": None}

    def is_open(self) -> bool:
        """Tell whether the borrowed ``node`` can still be read. h5py's is false once closed."""
        return bool(self.node)

    @abstractmethod
    def read_node(self, node: Any, box: Box) -> Array:
        """Return the stored numbers in ``box``, neither masked nor unpacked."""

    @abstractmethod
    def read_file(self, path: DataPath, box: Box) -> Array:
        """Open the file, and call ``read_node`` on its array."""


def _checked_edges(
    name: str, shape: tuple[int, ...], chunks: Sequence[int] | None, file_bytes: int | None
) -> tuple[Edges, ...]:
    """Return the edges of the chunks, unless there are absurdly many for the file's size."""
    chunks = chunks or [1] * len(shape)
    counts = [n for n, size in zip(chunk_counts(shape, chunks), chunks, strict=True) if size > 1]
    check_shape(name, shape, file_bytes, max(counts, default=0))
    return edges_of_chunks(shape, chunks)
