"""Notices input that changes after it was opened, so that no result mixes two versions.

A file's *stamp* is a hash of its size and of its time or ETag.
"""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from bigsvd.errors import ClusterError, InputError
from bigsvd.execution.job import ordered_map
from bigsvd.execution.temporary import RemoteScratch
from bigsvd.io import faults
from bigsvd.paths import REQUESTS, DataPath

ABSENT = 1
"""The stamp of a file that is not there. Other stamps are larger, and fit in 32 bits."""
_VERSION_KEYS = ("size", "ETag", "etag", "generation", "mtime", "created", "Last-Modified")
"""The entries by which fsspec's file systems tell one version of a file from the next."""


@dataclass(frozen=True)
class FileStamp:
    """The stamp that ``file`` had when the input ``name`` was opened."""

    name: str
    file: DataPath | None
    stamp: int

    @classmethod
    def of(cls, name: str, *files: DataPath) -> Self:
        """Watch the first of ``files`` that exists, or the zip that they are in."""
        if files and files[0].fs.protocol == "zip":
            zipped = files[0].fs.storage_options
            files = (DataPath.at(zipped["fo"], zipped.get("target_options")),)
        watched = (x for x in files if not isinstance(x.owner, RemoteScratch))  # those never change
        found = (cls(name, replace(x, listings=None), stamp_of(x)) for x in watched)
        with faults.reading(name):
            return next((x for x in found if x.stamp != ABSENT), cls(name, None, ABSENT))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Check the stamp after a read, which a change may have overtaken or made fail."""
        try:
            with faults.reading(self.name):
                yield
        except InputError:
            self.check()
            raise
        self.check()

    def check(self) -> None:
        """Raise an ``InputError`` if the file has changed or gone."""
        with faults.reading(self.name):
            if self.file and (now := stamp_of(self.file)) != self.stamp:
                if now == ABSENT and isinstance(self.file.owner, str):  # see ScratchFile
                    raise ClusterError(
                        f"a worker cannot see {self.file.name}; set scratch to a folder that all "
                        "workers share, or, except for NetCDF, to an s3:// URL"
                    )
                raise changed(self.name, now)


@contextmanager
def unchanged(files: list[DataPath]) -> Iterator[None]:
    """Raise an ``InputError`` at the end if any of ``files`` has changed meanwhile."""
    together = files[1:] and all(file.concurrent for file in files)
    each: Any = partial(ordered_map, threads=2 * REQUESTS) if together else map
    stamps = list(each(lambda file: FileStamp.of(file.name, file), files))
    yield
    list(each(FileStamp.check, stamps))


def changed(name: str, stamp: int) -> InputError:
    """Return the error for an input, one of whose files has the new ``stamp``."""
    if stamp == ABSENT:
        return InputError(f"{name} has lost a file since it was opened, or cannot be seen here")
    return InputError(f"{name} has changed since it was opened; read it again")


def stamp_of(file: DataPath) -> int:
    """Return the stamp that a file has now, or in its ``listings``. That may cost a request."""
    if file.local:
        return stamp_and_size(file.fs_path)[0]
    return stamp_from(info) if (info := file.info()) else ABSENT


def stamp_from(info: Mapping[str, Any]) -> int:
    """Return the stamp of a file that fsspec describes with ``info``."""
    return as_stamp(zlib.crc32(repr([info.get(key) for key in _VERSION_KEYS]).encode()))


def stamp_and_size(path: str) -> tuple[int, int]:
    """Return the stamp of a file on a disk, and its size in bytes.

    The stamp leaves out the inode, which the machines that share a disk may number differently.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (Path is slow for small blocks)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT, 0
    return as_stamp(hash((status.st_size, status.st_mtime_ns))), status.st_size


def as_stamp(digest: int) -> int:
    """Map any hash to the range of stamps, which leaves out 0 and ``ABSENT``."""
    return digest % (2**32 - 2) + 2
