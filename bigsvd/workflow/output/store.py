"""The operations on an output folder, among them the few that a disk and S3 do differently."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any

from bigsvd.errors import LockedError
from bigsvd.paths import DataPath
from bigsvd.workflow.inputs.listing import digest_of, listing_of

LOCK = ".lock"
POINTER = "LATEST"


class Store(ABC):
    """Reads and writes an output folder by keys, which are paths relative to it."""

    pointer = POINTER

    def __init__(self, url: str, options: dict[str, Any] | None) -> None:
        self.url, self.options = url.rstrip("/"), options
        self.path = DataPath.at(self.url, options)

    def url_of(self, key: str) -> str:
        return f"{self.url}/{key}"

    def read(self, key: str) -> bytes | None:
        try:
            return (self.path / key).read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self, key: str) -> bool:
        return (self.path / key).exists()

    def names(self, key: str) -> list[str]:
        return sorted((self.path / key).children())

    def latest(self) -> str | None:
        """Return the key of the published generation's folder, if there is one."""
        pointer = self.read(self.pointer)
        return None if pointer is None else pointer.decode().partition("\n")[0]

    def signature(self, files: Mapping[str, str]) -> str:
        """Hash the names and sizes in a result's visible ``files``, which maps names to keys."""
        sizes = []
        for name in sorted(x for x in files if not x.startswith(".")):
            listing = listing_of(self.url_of(files[name]), self.options)
            sizes.append((name, sorted((path, size) for path, (size, _) in listing.items())))
        return digest_of(sizes)

    def share(self, key: str, wanted: str) -> str:
        """Give a later generation a result, with no copy. Return the key that it should use."""
        return key

    def unlink_copy(self) -> bool:
        """Remove ``latest`` if a copy has made a folder of that link. Return whether it had."""
        return False

    @abstractmethod
    def write(self, key: str, content: bytes) -> None:
        """Replace a small file, whole or not at all."""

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
        """Remove each file at or below ``key`` for whose path from there ``ours`` is true."""

    @abstractmethod
    def switch(self, old: str | None, new: str, results: Mapping[str, str]) -> None:
        """Publish the generation ``new`` in one step, unless ``old`` is no longer the latest."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Keep other runs out, or raise ``LockedError``. The lock ends with this process."""

    @abstractmethod
    def holder(self) -> str | None:
        """Describe the process that has the lock, if any."""

    def locked_out(self, holder: str | None) -> LockedError:
        return LockedError(f"another run holds {self.path.name}: {holder or 'it has just ended'}")

    def overtaken(self) -> LockedError:
        return LockedError(f"another run has published to {self.path.name} meanwhile; run again")


def this_process() -> str:
    since = datetime.now(UTC).isoformat(timespec="seconds")
    return f"process {os.getpid()} on {socket.gethostname()}, since {since}"
