"""Tells whether a file or a store has changed, from its listing alone."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from secrets import token_hex
from typing import Any, Self, TypeAlias

from bigsvd.io.faults import reading
from bigsvd.paths import DataPath, StorageOptions

Plain: TypeAlias = "str | float | Sequence[Plain] | Mapping[str, Plain] | None"

_CHUNK = re.compile(r"(.*?)(?:(?:^|(?<=/))c[./]|^|(?<=/))(\d+)(?:[./]\d+)*")
_PUBLISHED = re.compile(r"/generations/\d{8}T|/date=\d{4}-\d\d-\d\d/.*\.zarr$")
_STAMPS = ("ETag", "etag", "generation", "Digest", "mtime", "LastModified", "created")
_UNKNOWN = token_hex(8)
"""The stamp of a file whose server gives no version, so that it always counts as changed."""


class Listing(dict[str, tuple[int, str]]):
    """Each file's size, and a stamp that changes when it is written. A lone file is named ""."""

    @cached_property
    def signature(self) -> str:
        return digest_of(sorted(self.items()))

    @property
    def is_store(self) -> bool:
        return "" not in self

    def summary(self) -> dict[str, Any]:
        size = sum(size for size, _ in self.values())
        return {"files": len(self), "bytes": size, "signature": self.signature}

    def last_chunks(self) -> dict[str, int]:
        """Return, for each zarr array, the highest index of a chunk along its first dimension."""
        return dict(sorted((array, band) for _, array, band in self._chunks()))

    def before(self, last_chunks: Mapping[str, int]) -> Self:
        """Return the listing of the chunks that an append after ``last_chunks`` leaves alone."""
        names = (name for name, array, band in self._chunks() if band < last_chunks.get(array, 0))
        return type(self)({name: self[name] for name in names})

    def _chunks(self) -> Iterator[tuple[str, str, int]]:
        """Yield each zarr chunk's name, its array, and its index along the first dimension."""
        found = (_CHUNK.fullmatch(name) for name in self)
        return ((match[0], match[1], int(match[2])) for match in found if match)


def listing_of(url: str, storage_options: StorageOptions) -> Listing:
    """List a file, or all the files below a folder. The listing is empty if nothing is there."""
    if os.path.isabs(url):  # noqa: PTH117 (a night lists every file, and Path is slow)
        with reading(url):
            return Listing(_local(url.rstrip("/")))
    path = DataPath.at(url, storage_options)
    with reading(path.name):
        return Listing(_local(path.fs_path) if path.local else _remote(path))


def digest_of(value: Plain) -> str:
    """Return a hash of the ``repr`` of built-in values.

    Outputs store these hashes, and one that changed would force a ``--refit``. So never pass an
    instance of a class of ours, whose ``repr`` spells out names, nor a list in place of a tuple.
    """
    return sha256(repr(value).encode()).hexdigest()[:20]


def _local(path: str) -> Iterator[tuple[str, tuple[int, str]]]:
    # The time of the last change catches a copy that kept the old modification time. But it also
    # moves when a file gains a hard link, as another pipeline's results do.
    linked = bool(_PUBLISHED.search(path))

    def entry(status: os.stat_result) -> tuple[int, str]:
        return status.st_size, f"{status.st_mtime_ns} {0 if linked else status.st_ctime_ns}"

    if os.path.isfile(path):  # noqa: PTH113
        yield "", entry(os.stat(path))  # noqa: PTH116
        return
    for folder, _, names in os.walk(path, followlinks=True):
        for name in names:
            file = f"{folder}/{name}"
            if name != ".DS_Store" and not name.endswith(".partial"):
                yield file[len(path) + 1 :], entry(os.stat(file))  # noqa: PTH116 (3x as fast)


def _remote(top: DataPath) -> Iterator[tuple[str, tuple[int, str]]]:
    found = {top.fs_path: info} if (info := top.info()) else {}
    if info.get("type") == "directory":
        found = top.attempt(top.fs.find, top.fs_path, detail=True)
    return remote_entries(top.fs_path, found)


def remote_entries(top: str, found: Mapping[str, Any]) -> Iterator[tuple[str, tuple[int, str]]]:
    """Yield the entries of a ``Listing`` of ``top``, from fsspec's descriptions of its files."""
    for path, info in found.items():
        stamp = next((str(info[key]) for key in _STAMPS if info.get(key)), _UNKNOWN)
        yield path.removeprefix(top).lstrip("/"), (int(info.get("size") or 0), stamp)
