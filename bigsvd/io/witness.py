"""Notices input that is replaced after it was opened, so that no result mixes two versions."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bigsvd.errors import InputError
from bigsvd.io import faults
from bigsvd.io.places import Place


@dataclass(frozen=True)
class Witness:
    """A file on a disk as it was when ``name`` was opened. Others would cost a request a block."""

    name: str
    path: str
    stamp: tuple[int, int] | None

    @classmethod
    def of(cls, name: str, *files: Place) -> Witness:
        """The first of ``files`` that is there."""
        found = (cls(name, file.path, _stamp(file.path)) for file in files if file.local)
        return next((x for x in found if x.stamp), cls(name, "", None))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Looks after the read, which a change may have overtaken or made fail."""
        try:
            with faults.reading(self.name):
                yield
        finally:
            if self.stamp and (now := _stamp(self.path)) != self.stamp:
                raise InputError(
                    f"{self.name} has changed since it was opened; read it again"
                    if now
                    else f"{self.name} has lost a file since it was opened, or cannot be seen here"
                )


def _stamp(path: str) -> tuple[int, int] | None:
    """Not the inode, which the machines that share a disk may number differently."""
    try:
        status = os.stat(path)  # noqa: PTH116 (Path is slow for small blocks)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns
