"""Reads boxes of a zarr array, and notices chunks that should be there and are not."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import product
from math import prod
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import zarr

from bigsvd.blocks import buffers
from bigsvd.blocks.folded import Box, Stored, chunk_cuts
from bigsvd.blocks.source import Array, length
from bigsvd.errors import BigSVDError, InputError
from bigsvd.io.places import Place, one_line
from bigsvd.io.witness import Witness
from bigsvd.io.zarrs.chunks import Plain

Index: TypeAlias = tuple[int, ...]
Absence: TypeAlias = Literal["lost", "suspect", "fill"]
"""An absent chunk is an error; an error only with its whole band; or the fill value."""
FETCHES = 16
"""Requests that a process has open to a remote store at once."""


class ZarrArray(Stored):
    def __init__(self, array: zarr.Array[Any], place: Place, absence: Absence) -> None:
        self.array, self.place, self.absence = array, place, absence
        self.shape, self.dtype = array.shape, array.dtype
        self.cuts = chunk_cuts(array.shape, array.chunks)
        self.chunks = array.shards or array.chunks
        """The shape of what one file holds."""
        metadata = array.metadata.to_dict()
        if "pickle" in str([metadata.get(key) for key in ("codecs", "filters", "compressor")]):
            raise InputError(f"{self.place.name} holds pickles, which can run code when read")
        self.plain = Plain.of(metadata) if self.dtype.kind in "biuf" else None
        self._bands_seen: set[tuple[int, int]] = set()
        self._ahead = _ReadAhead()
        # Appending rows, or editing attributes, changes the metadata but not the first chunk.
        first = self._file((0,) * array.ndim)
        self.witness = Witness.of(place.name, first, place / "zarr.json", place / ".zarray")

    def read(self, box: Box) -> Array:
        with self.witness.reading():
            return self._read_plain(self.plain, box) if self.plain else self._read_with_zarr(box)

    def _read_plain(self, plain: Plain, box: Box) -> Array:
        out = buffers.empty([length(span) for span in box], self.dtype)
        fetches = self._ahead.fetches(self, box) if self.place.remote else {}
        spare, held = _ENDS.chunks.pop(self, (None, None))
        for index, inside, place in self._pieces(box):
            part = out[place] if place else out
            direct = part.shape == self.chunks and part.flags.c_contiguous
            if not direct and spare is None:
                spare = buffers.empty(self.chunks, self.dtype)
            chunk = part if direct or spare is None else spare
            ready = not direct and index == held
            if not ready and not self._load(plain, index, chunk, fetches.pop(index, None)):
                self._judge_absent(index)
                part[...] = self.array.fill_value or 0
            elif not direct:
                part[...], held = chunk[inside], index
        if len(box) == 1 and held and box[0].stop < self.shape[0]:
            _ENDS.keep(self, (spare, held))
        return out

    def footprint(self, box: Box) -> int:
        size, chunk = self.nbytes(box), prod(self.chunks) * self.dtype.itemsize
        if self.plain is None:
            return size + 3 * self.covered(box)
        whole = all(x.start % c == x.stop % c == 0 for x, c in zip(box, self.chunks, strict=True))
        direct = not size or (whole and self._contiguous(box))
        encoded = chunk * {None: 0, "gzip": 3, "zlib": 3}.get(self.plain.compressor, 1)
        if not self.place.local:
            encoded += 2 * self.covered(box) + chunk if self.place.remote else 2 * chunk
        return size + encoded + chunk * (not direct)

    def fetch(self, index: Index) -> bytes:
        return self._file(index).read()

    def indices(self, box: Box) -> Iterator[Index]:
        return (index for index, _, _ in self._pieces(box))

    def _pieces(self, box: Box) -> Iterator[tuple[Index, Box, Box]]:
        """Each chunk that ``box`` touches, the part of it that is wanted, and where that goes."""
        dims = [list(_steps(span, size)) for span, size in zip(box, self.chunks, strict=True)]
        for steps in product(*dims):
            index, inside, place = zip(*steps, strict=True) if steps else ((), (), ())
            yield index, inside, place

    def _contiguous(self, box: Box) -> bool:
        """Whether each chunk is one run of bytes in the result."""
        first = next((dim for dim, size in enumerate(self.chunks) if size > 1), len(box))
        return tuple(map(length, box[first + 1 :])) == self.chunks[first + 1 :]

    def _load(self, plain: Plain, index: Index, out: Array, fetch: Future[bytes] | None) -> bool:
        """Whether the chunk is there."""
        key = self.array.metadata.encode_chunk_key(index)
        try:
            if self.place.local:
                plain.load(f"{self.place.path}/{key}", out)
            else:
                content = fetch.result() if fetch else self.fetch(index)
                plain.decode(np.frombuffer(content, np.uint8), out)
        except (FileNotFoundError, KeyError):
            return False
        except (BigSVDError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"cannot read the chunk {key} ({self._band(0, index)}) of {self.place.name}: "
                f"{one_line(error)}"
            ) from error
        return True

    def _read_with_zarr(self, box: Box) -> Array:
        for index in self.indices(box):
            if not self._exists(index):
                self._judge_absent(index)
            elif self.array.shards and not self._file(index).size():  # zarr may see fill there
                raise InputError(f"{self._file(index).name} is empty")
        return np.asarray(self.array[box])

    def _file(self, index: Index) -> Place:
        return self.place / self.array.metadata.encode_chunk_key(index)

    def _exists(self, index: Index) -> bool:
        return self._file(index).exists()

    def _judge_absent(self, index: Index) -> None:
        if self.absence == "lost":
            raise InputError(
                f"{self.place.name} has lost a chunk of {self._band(0, index)}; write it again"
            )
        for dim, at in enumerate(index) if self.absence == "suspect" else ():
            if (dim, at) in self._bands_seen:
                continue
            band = [slice(0, size) for size in self.shape]
            band[dim] = slice(at * self.chunks[dim], at * self.chunks[dim] + 1)
            if not any(map(self._exists, self.indices(tuple(band)))):
                raise InputError(
                    f"{self.place.name} has no chunks for {self._band(dim, index)}: either its "
                    f"write is unfinished or damaged, or all those cells are "
                    f"{self.array.fill_value or 0}; if they are, pass absent_chunks='fill'"
                )
            self._bands_seen.add((dim, at))

    def _band(self, dim: int, index: Index) -> str:
        if not index:
            return "its one cell"
        start = index[dim] * self.chunks[dim]
        span = f"{start}-{min(start + self.chunks[dim], self.shape[dim]) - 1}"
        if len(index) == 2 or (len(index) > 2 and dim == 0):
            return f"{('rows', 'columns')[dim]} {span}"
        return f"positions {span} of dimension {dim}"


class _Ends(threading.local):
    """The chunks in which a thread's last reads ended, and the next sparse block will start."""

    def __init__(self) -> None:
        self.chunks: WeakKeyDictionary[ZarrArray, tuple[Any, Any]] = WeakKeyDictionary()

    def keep(self, array: ZarrArray, chunk: tuple[Any, Index]) -> None:
        self.chunks[array] = chunk
        for older in list(self.chunks)[:-3]:  # one each for data, indices and indptr
            del self.chunks[older]


_ENDS = _Ends()


class _ReadAhead(threading.local):
    """Fetches a box's chunks together, and the next box's too while a thread reads in order."""

    def __init__(self) -> None:
        self.last: Box = ()
        self.started: dict[Index, Future[bytes]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReadAhead, ()

    def fetches(self, array: ZarrArray, box: Box) -> dict[Index, Future[bytes]]:
        def start(wanted: Box, known: dict[Index, Future[bytes]]) -> dict[Index, Future[bytes]]:
            indices = array.indices(wanted)
            return {x: known.get(x) or _fetchers().submit(array.fetch, x) for x in indices}

        now = start(box, self.started)
        self.started, before, self.last = {}, self.last, box
        for dim, (earlier, span) in enumerate(zip(before, box, strict=False)):
            if earlier.stop == span.start:
                after = slice(span.stop, min(span.stop + length(span), array.shape[dim]))
                self.started = start((*box[:dim], after, *box[dim + 1 :]), now)
        return now


@cache
def _fetchers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(FETCHES, thread_name_prefix="bigsvd-fetch")


def _steps(span: slice, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one dimension: each chunk's number, the part that is wanted, and where that goes."""
    for number in range(span.start // size, -(-span.stop // size)) if length(span) else ():
        edge = number * size
        low, high = max(span.start, edge), min(span.stop, edge + size)
        yield number, slice(low - edge, high - edge), slice(low - span.start, high - span.start)
