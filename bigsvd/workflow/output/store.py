"""Where a pipeline's output is kept: the few things that a disk and a bucket do differently."""

from __future__ import annotations

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any

from bigsvd.errors import LockedError
from bigsvd.io.paths import DataPath

LOCK = ".lock"
POINTER = "LATEST"


class Store(ABC):
    """A key is a path below the output folder."""

    pointer = POINTER

    def __init__(self, url: str, options: dict[str, Any] | None) -> None:
        self.url, self.options = url.rstrip("/"), options
        self.place = DataPath.at(self.url, options)

    def url_of(self, key: str) -> str:
        return f"{self.url}/{key}"

    def read(self, key: str) -> bytes | None:
        try:
            return (self.place / key).read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self, key: str) -> bool:
        return (self.place / key).exists()

    def names(self, key: str) -> list[str]:
        return sorted((self.place / key).children())

    def latest(self) -> str | None:
        """The key of the published generation."""
        pointer = self.read(self.pointer)
        return None if pointer is None else pointer.decode().partition("\n")[0]

    @abstractmethod
    def write(self, key: str, content: bytes) -> None:
        """Replace a small file, whole or not at all."""

    @abstractmethod
    def share(self, key: str, wanted: str) -> str:
        """Give a later generation a result, with no copy. Returns the key that it should use."""

    @abstractmethod
    def duplicate(self, key: str, target: str) -> None:
        """Make ``target`` the same as the result ``key``, and able to outlive it."""

    @abstractmethod
    def withdraw(self, key: str, copy: str | None, ours: Callable[[str], bool]) -> None:
        """Remove the result ``key``, and its folder if that is then empty.

        Readers never see half of it. ``copy`` is the key of another result with the same contents,
        and ``ours`` is as for ``remove``.
        """

    @abstractmethod
    def remove(self, key: str, ours: Callable[[str], bool]) -> None:
        """Remove the files at and below ``key`` whose path from there is ``ours``."""

    @abstractmethod
    def switch(self, old: str | None, new: str, results: Mapping[str, str]) -> None:
        """Publish the generation ``new`` in one step, unless ``old`` is no longer the latest."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Keep other runs out, or raise ``LockedError``. The lock ends with this process."""

    @abstractmethod
    def holder(self) -> str | None:
        """Who has the lock."""

    def locked_out(self, holder: str) -> LockedError:
        return LockedError(f"another run holds {self.place.name}: {holder}")

    def overtaken(self) -> LockedError:
        return LockedError(f"another run has published to {self.place.name} meanwhile; run again")


def this_process() -> str:
    since = datetime.now(UTC).isoformat(timespec="seconds")
    return f"process {os.getpid()} on {socket.gethostname()}, since {since}"
