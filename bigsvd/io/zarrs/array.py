"""Reads boxes of a zarr array, and notices chunks that are lost or have changed."""

from __future__ import annotations

import operator
import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

import google_crc32c
import numpy as np
import zarr

from bigsvd.blocks import buffers
from bigsvd.blocks.flattened import Box, Stored, chunk_pieces, edges_of_chunks
from bigsvd.blocks.source import Array, length
from bigsvd.errors import BigSVDError, InputError
from bigsvd.io import faults, stamps
from bigsvd.io.limits import check_shape, chunk_counts
from bigsvd.io.stamps import ABSENT, FileStamp, stamp_of
from bigsvd.io.zarrs.chunks import SimpleCodecs
from bigsvd.paths import REQUESTS, DataPath, one_line

Index: TypeAlias = tuple[int, ...]
Fetch: TypeAlias = Future[tuple[bytes, int]]
"""A request for a chunk, which gives its bytes and their stamp."""
Absence: TypeAlias = Literal["error", "error if band", "fill"]
"""What an absent chunk means. Zarr leaves out chunks that hold only the fill value, but so does an
unfinished write. "error if band" fails only if a whole *band* is absent: all the chunks at one
index of some dimension.
"""
_FETCHERS = ThreadPoolExecutor(2 * REQUESTS, thread_name_prefix="bigsvd-fetch")
MOST_LISTED = 20_000
"""The most chunks of an array on S3 that are listed, a thousand for each request."""
_CHUNK_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)")
_UNSEEN = 0
"""The stamp of a chunk that has been neither listed nor read."""


class ZarrArray(Stored):
    """A zarr array. Chunks with ``SimpleCodecs`` are decoded here, and any others by zarr."""

    def __init__(self, array: zarr.Array[Any], path: DataPath, absence: Absence) -> None:
        self.array, self.path, self.absence = array, path, absence
        self.shape, self.dtype = array.shape, array.dtype
        self.stamps = _ChunkStamps(array, path)
        self.chunk_edges = edges_of_chunks(array.shape, array.chunks)
        self.chunks = array.shards or array.chunks
        """The shape of what one file holds: a chunk, or a *shard* of several chunks."""
        metadata = array.metadata.to_dict()
        if "pickle" in str([metadata.get(key) for key in ("codecs", "filters", "compressor")]):
            raise InputError(f"{self.path.name} holds pickles, which can run code when read")
        self.codecs = SimpleCodecs.of(metadata) if self.dtype.kind in "biuf" else None
        self._bands_seen: set[tuple[int, int]] = set()
        self._ahead = _ReadAhead()
        self.remote = path.remote and array.ndim > 1  # a vector reads ahead by itself
        # Appending rows, or editing attributes, changes the metadata but not the first chunk.
        first = self._file(origin := (0,) * array.ndim)
        if path.on_s3 and array.size and (listed := int(self.stamps.stamps[origin])) > ABSENT:
            self.file_stamp = FileStamp(path.name, first, listed)
        else:
            self.file_stamp = FileStamp.of(path.name, first, path / "zarr.json", path / ".zarray")

    def read(self, box: Box) -> Array:
        # A chunk from S3 comes with its own stamp, so asking for another would only cost time.
        stamped = self.codecs and self.path.on_s3 and self.stamps.listed
        with faults.reading(self.path.name) if stamped else self.file_stamp.reading():
            return self._decode(self.codecs, box) if self.codecs else self._read_with_zarr(box)

    def _decode(self, codecs: SimpleCodecs, box: Box) -> Array:
        """Decode each chunk into the result, or into a spare buffer if it does not fit there."""
        out = buffers.empty([length(span) for span in box], self.dtype)
        fetches = self._ahead.fetches(self, box) if self.path.remote else {}
        spare, in_spare = _LAST_CHUNKS.chunks.pop(self, (None, None))  # a buffer, and an index
        for index, in_chunk, in_box in chunk_pieces(box, self.chunks):
            part = out[in_box] if in_box else out  # out[()] would be a scalar, and not a view
            direct = part.shape == self.chunks and part.flags.c_contiguous
            if not direct and spare is None:
                spare = buffers.empty(self.chunks, self.dtype)
            chunk: Any = part if direct else spare
            ready = not direct and index == in_spare
            if not ready and not self._load(codecs, index, chunk, fetches.pop(index, None)):
                self._check_absent(index, self._exists)
                part[...] = self.array.fill_value or 0
            elif not direct:
                part[...] = chunk[in_chunk]
                in_spare = index
        if len(box) == 1 and in_spare and box[0].stop < self.shape[0]:
            _LAST_CHUNKS.keep(self, (spare, in_spare))
        return out

    def footprint(self, box: Box) -> int:
        size, chunk = self.nbytes(box), prod(self.chunks) * self.dtype.itemsize
        if self.codecs is None:
            return size + 3 * self.covered(box)
        whole = all(x.start % c == x.stop % c == 0 for x, c in zip(box, self.chunks, strict=True))
        # A chunk is one run of bytes in the result if it spans the box's inner dimensions.
        inner = next((dim for dim, x in enumerate(self.chunks) if x > 1), len(box)) + 1
        direct = not size or (whole and tuple(map(length, box[inner:])) == self.chunks[inner:])
        # The chunks' worth of buffers that decompressing takes, and then fetching.
        encoded = chunk * {None: 0, "gzip": 3, "zlib": 3}.get(self.codecs.compressor, 1)
        if not self.path.local:
            fetched = self.covered(box) * (1 if self.remote else 2) if self.path.remote else chunk
            encoded += fetched + chunk
        return size + encoded + (0 if direct else chunk)

    def fetch(self, index: Index) -> tuple[bytes, int]:
        """Return the bytes of a chunk that is not on a local disk, and their stamp."""
        file = self._file(index)
        if self.stamps.listed and file.on_s3:
            content, info = file.read_object()
            return content, stamps.stamp_from(info)
        if self.stamps.listed:
            return file.read(), stamp_of(file)
        return (content := file.read()), stamps.as_stamp(google_crc32c.value(content))

    def _load(self, codecs: SimpleCodecs, index: Index, out: Array, fetch: Fetch | None) -> bool:
        """Decode a chunk into ``out``, and return whether the chunk is there."""
        key = self.array.metadata.encode_chunk_key(index)
        try:
            if self.path.local:
                codecs.load(file := f"{self.path.fs_path}/{key}", out)
                stamp = stamps.stamp_and_size(file)[0]
            else:
                content, stamp = fetch.result() if fetch else self.fetch(index)
                codecs.decode(np.frombuffer(content, np.uint8), out)
        except (FileNotFoundError, KeyError):
            stamp = ABSENT
        except (BigSVDError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"cannot read the chunk {key} ({self._band(0, index)}) of {self.path.name}: "
                f"{one_line(error)}"
            ) from error
        self.stamps.check(index, stamp)
        return stamp != ABSENT

    def _read_with_zarr(self, box: Box) -> Array:
        values = np.asarray(self.array[box])
        indices = [index for index, _, _ in chunk_pieces(box, self.chunks)]
        found = (_FETCHERS.map if self.path.remote else map)(stamp_of, map(self._file, indices))
        for index, stamp in zip(indices, found, strict=True):
            self.stamps.check(index, stamp)
            if stamp == ABSENT and not self.array.shards:
                self._check_absent(index, self._exists)
        if self.array.shards:
            self._check_shards(box, values)
        return values

    def _check_shards(self, box: Box, values: Array) -> None:
        """Check for absent chunks inside shards. Only one that starts with fill can be absent."""
        fill, held = self.array.fill_value, lru_cache(16)(self._held_chunks)
        counts = chunk_counts(self.chunks, self.array.chunks)

        def exists(index: Index) -> bool:
            shard, inner = zip(*map(divmod, index, counts), strict=True)
            return bool(held(shard)[inner])

        for index, _, in_box in chunk_pieces(box, self.array.chunks):
            first = values[tuple(span.start for span in in_box)]
            if (first == fill or first != first) and not exists(index):  # NaN != NaN
                self._check_absent(index, exists)

    def _held_chunks(self, shard: Index) -> Array:
        """Flag the chunks that a shard holds, from the index at one of its ends."""
        file, counts = self._file(shard), chunk_counts(self.chunks, self.array.chunks)
        if not file.exists():
            return np.zeros(counts, bool)
        if not (size := file.size()):  # zarr may see fill there
            raise InputError(f"{file.name} is empty")
        metadata: Any = self.array.metadata.to_dict()
        sharding = metadata["codecs"][0]["configuration"]
        nbytes, checksums = 16 * prod(counts), 4 * (len(sharding["index_codecs"]) - 1)
        start = 0 if sharding["index_location"] == "start" else size - nbytes - checksums
        offsets = np.frombuffer(file.read(start, start + nbytes), np.int64)[::2]
        return np.reshape(offsets != -1, counts)

    def _file(self, index: Index) -> DataPath:
        return self.path / self.array.metadata.encode_chunk_key(index)

    def _exists(self, index: Index) -> bool:
        return self._file(index).exists()

    def _check_absent(self, index: Index, exists: Callable[[Index], bool]) -> None:
        """Raise an ``InputError`` unless this absent chunk may be taken for the fill value."""
        if self.absence == "error":
            raise InputError(
                f"{self.path.name} has lost a chunk of {self._band(0, index)}; write it again"
            )
        if self.absence == "fill":
            return
        for dim, at in enumerate(index):
            if (dim, at) in self._bands_seen:
                continue
            band = [range(count) for count in chunk_counts(self.shape, self.array.chunks)]
            band[dim] = range(at, at + 1)
            if not any(map(exists, product(*band))):
                raise InputError(
                    f"{self.path.name} has no chunks for {self._band(dim, index)}: either its "
                    f"write is unfinished or damaged, or all those cells are "
                    f"{self.array.fill_value or 0}; if they are, pass absent_chunks='fill'"
                )
            self._bands_seen.add((dim, at))

    def _band(self, dim: int, index: Index) -> str:
        """Describe where a chunk lies along ``dim``, as in "rows 100-199"."""
        if not index:
            return "its one cell"
        start = index[dim] * self.array.chunks[dim]
        span = f"{start}-{min(start + self.array.chunks[dim], self.shape[dim]) - 1}"
        if len(index) == 2 or (len(index) > 2 and dim == 0):
            return f"{('rows', 'columns')[dim]} {span}"
        return f"positions {span} of dimension {dim}"


class _LastChunks(threading.local):
    """Keeps the chunk in which a thread's read of a vector ended: the next block starts there."""

    def __init__(self) -> None:
        self.chunks: WeakKeyDictionary[ZarrArray, tuple[Any, Any]] = WeakKeyDictionary()

    def keep(self, array: ZarrArray, chunk: tuple[Any, Index]) -> None:
        self.chunks[array] = chunk
        for older in list(self.chunks)[:-3]:  # one each for data, indices and indptr
            del self.chunks[older]


_LAST_CHUNKS = _LastChunks()


class _ReadAhead(threading.local):
    """Fetches a box's chunks together, and for a vector that is read in order, the next box's.

    A sweep reads other arrays ahead itself, on several threads. Neighbouring blocks of a vector
    share a chunk, which those threads would each fetch and decode.
    """

    def __init__(self) -> None:
        self.stop: int | None = None
        self.started: dict[Index, Fetch] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReadAhead, ()

    def fetches(self, array: ZarrArray, box: Box) -> dict[Index, Fetch]:
        def start(wanted: Box, known: dict[Index, Fetch]) -> dict[Index, Fetch]:
            indices = (index for index, _, _ in chunk_pieces(wanted, array.chunks))
            return {x: known.get(x) or _FETCHERS.submit(array.fetch, x) for x in indices}

        now, self.started = start(box, self.started), {}
        if len(box) == 1:
            (span,), before, self.stop = box, self.stop, box[0].stop
            if before in (span.start, span.start + 1):  # spans of indptr overlap by one
                after = slice(span.stop, min(span.stop + length(span), array.shape[0]))
                self.started = start((after,), now)
        return now


class _ChunkStamps:
    """Four bytes for each chunk file, which must be the same whenever the chunk is read.

    If the files are ``listed``, the stamps are taken when the array is opened. Otherwise a chunk's
    stamp is that of its first read: a web server has no listings, and long ones on S3 are slow.
    """

    def __init__(self, array: zarr.Array[Any], path: DataPath) -> None:
        self.array, self.name, self.chunks = array, path.name, array.shards or array.chunks
        grid = chunk_counts(array.shape, self.chunks)
        count = max([prod(grid), *chunk_counts(array.shape, array.chunks)])
        check_shape(self.name, array.shape, chunks=count)
        self.stamps, stored = np.full(grid, _UNSEEN, np.uint32), 0
        self.listed = path.local or path.fs.protocol == "zip"
        self.listed |= path.on_s3 and prod(grid) <= MOST_LISTED
        if not self.listed or not grid:
            return
        try:
            self.stamps[...] = ABSENT
            for name, stamp, size in _files(path):
                key = _CHUNK_KEY.fullmatch(name)
                index = tuple(map(int, key[1].replace(".", "/").split("/"))) if key else ()
                if len(index) == len(grid) and all(map(operator.lt, index, grid)):
                    self.stamps[index], stored = stamp, stored + size
        except PermissionError:  # one may be allowed to read files, and not to list them
            self.stamps[...], self.listed = _UNSEEN, False
        check_shape(self.name, array.shape, stored if self.listed else None, count)

    def check(self, index: Index, stamp: int) -> None:
        """Raise an ``InputError`` if the chunk had another stamp before."""
        before = self.stamps[index]
        if before not in (_UNSEEN, stamp) and not self._extended(index):
            raise stamps.changed(self.name, stamp)
        self.stamps[index] = stamp

    def _extended(self, index: Index) -> bool:
        """Return whether an append has rewritten this chunk, to fill the room at its end."""
        shape = self.array.shape
        open_ends = [d for d, at in enumerate(index) if (at + 1) * self.chunks[d] > shape[d]]
        if not open_ends:
            return False
        now = zarr.open_array(self.array.store_path, mode="r").shape
        return any(now[dim] > shape[dim] for dim in open_ends)


def _files(root: DataPath) -> Iterator[tuple[str, int, int]]:
    """Yield the relative path, the stamp and the size of each file under the folder ``root``."""
    start = len(root.fs_path) + 1
    if not root.local:
        for file, info in root.attempt(root.fs.find, root.fs_path, detail=True).items():
            if not info["size"] and _CHUNK_KEY.fullmatch(file, start):
                raise InputError(f"the chunk {file[start:]} of {root.name} is empty")
            yield file[start:], stamps.stamp_from(info), info["size"]
        return
    folders = [root.fs_path]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir():
                    folders.append(entry.path)
                else:
                    yield entry.path[start:], *stamps.stamp_and_size(entry.path)
