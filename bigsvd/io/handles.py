"""What the NetCDF and HDF5 readers share: one lock, and arrays in files that may be open."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from math import prod
from threading import Lock, local
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Box, Stored, edges_of_chunks
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.io.faults import reading
from bigsvd.io.limits import check_shape
from bigsvd.io.paths import DataPath
from bigsvd.io.stamps import FileStamp

_LOCK, _THREAD = Lock(), local()


@contextmanager
def exclusive() -> Iterator[None]:
    """Keep other threads, xarray's too, out of the C libraries, which would crash. It may nest."""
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


class FileArray(Stored):
    """The array at ``path`` in a file, which is opened for each read.

    A user's own open ``node`` is read instead for as long as it is open: its file may hold
    changes that are not on disk yet, or have no ``place`` at all. The shape is checked against
    ``file_bytes``, the size of the file, if that is known.
    """

    node: Any = None

    def __init__(
        self,
        name: str,
        place: DataPath | None,
        path: str,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        chunks: Sequence[int] | None,
        file_bytes: int | None,
    ) -> None:
        counts = [-(-size // x) for size, x in zip(shape, chunks or (), strict=False) if x > 1]
        check_shape(name, shape, file_bytes, max(counts, default=0))
        self.name, self.place, self.path, self.shape, self.dtype = name, place, path, shape, dtype
        self.file_stamp = FileStamp.of(name, place) if place else None
        self.chunk_bytes = prod(chunks or [0]) * dtype.itemsize
        # A contiguous array can be cut anywhere, except across rows too short to seek in.
        short = len(shape) == 2 and shape[1] < 4096
        self.chunk_edges = edges_of_chunks(
            shape, chunks or ([1, shape[1]] if short else [1] * len(shape))
        )

    def read(self, box: Box) -> Array:
        with exclusive():
            if self.node is not None and self.is_open():
                with reading(self.name):
                    return self.read_node(self.node, box)
            if self.place is None or self.file_stamp is None:
                raise InputError(f"{self.name} is closed; keep it open while its matrix is in use")
            with self.file_stamp.reading():
                return self.read_file(self.place, box)

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens the file itself."""
        if self.place is None:
            raise InputError(f"{self.name} has no path for another process to open; pass its path")
        return {**vars(self), "node": None}

    @abstractmethod
    def is_open(self) -> bool:
        """Whether ``node`` can still be read."""

    @abstractmethod
    def read_node(self, node: Any, box: Box) -> Array:
        """The stored numbers in ``box``, neither masked nor unpacked."""

    @abstractmethod
    def read_file(self, place: DataPath, box: Box) -> Array:
        """The same numbers, from a handle that is opened for this read."""
