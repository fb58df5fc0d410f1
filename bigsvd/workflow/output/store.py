"""Where a pipeline's output is kept: the few things that a disk and a bucket do differently."""

from __future__ import annotations

import fcntl
import os
import shutil
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from bigsvd.errors import BigSVDError, InputError, LockedError
from bigsvd.io.faults import writing
from bigsvd.io.places import Place

LOCK = ".lock"
POINTER = "LATEST"


class Store(ABC):
    """A key is a path below the output folder."""

    def __init__(self, url: str, options: dict[str, Any] | None) -> None:
        self.url, self.options = url.rstrip("/"), options
        self.place = Place.at(self.url, options)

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
        pointer = self.read(POINTER)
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


def open_store(url: str, options: dict[str, Any] | None = None) -> Store:
    if "://" not in url:
        return Disk(url)
    if url.startswith(("s3://", "s3a://")):
        from bigsvd.workflow.output.bucket import Bucket

        return Bucket(url, options)
    raise InputError(f"an output should be a folder or an s3:// URL, not {url.split(':')[0]}://")


class Disk(Store):
    """``LATEST`` is a link to a file in ``latest``, so that one rename switches both."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder, None)
        self.root = Path(self.place.path)

    def latest(self) -> str | None:
        pointer = self.read(f"latest/{POINTER}")
        return None if pointer is None else pointer.decode().partition("\n")[0]

    def write(self, key: str, content: bytes) -> None:
        path = self.root / key
        draft = _draft(path)
        with writing(str(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(content)
                _sync(draft)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def share(self, key: str, wanted: str) -> str:
        self.duplicate(key, wanted)
        return wanted

    def duplicate(self, key: str, target: str) -> None:
        source, path = self.root / key, self.root / target
        draft, old = _draft(path), _draft(path.with_name(f"{path.name}.old"))
        with writing(str(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            _discard(draft, old)
            if source.is_dir():
                shutil.copytree(source, draft, symlinks=True, copy_function=_link)
            else:
                _link(str(source), str(draft))
            if path.is_dir():
                path.rename(old)
            draft.replace(path)
            _discard(draft, old)

    def remove(self, key: str, ours: Callable[[str], bool]) -> None:
        top = self.root / key
        if top.resolve() != self.root.resolve() / key:  # someone has put a link on the way
            return
        if top.is_file() and ours(""):
            top.unlink()
        for folder, _, names in os.walk(top, topdown=False):
            for path in (Path(folder, name) for name in names):
                if not path.is_symlink() and ours(path.relative_to(top).as_posix()):
                    path.unlink()
            with suppress(OSError):  # it still holds something of the user's
                Path(folder).rmdir()

    def switch(self, old: str | None, new: str, results: Mapping[str, str]) -> None:
        link, draft = self.root / "latest", _draft(self.root / "latest")
        self.write(f"{new}/{POINTER}", f"{new}\n".encode())
        with writing(str(link)):
            for folder, _, names in os.walk(self.root / new):
                for path in (Path(folder, name) for name in (*names, "")):
                    if path.is_dir() or path.lstat().st_nlink == 1:  # else it was shared
                        _sync(path)
            draft.unlink(missing_ok=True)
            draft.symlink_to(new)
            if self.latest() != old:
                raise self.overtaken()
            draft.replace(link)
            with suppress(FileExistsError):  # where letter case is ignored, the link is enough
                (self.root / POINTER).symlink_to(f"latest/{POINTER}")
            _sync(self.root)

    @contextmanager
    def lock(self) -> Iterator[None]:
        with writing(self.url):
            self.root.mkdir(parents=True, exist_ok=True)
            file = (self.root / LOCK).open("a+b", buffering=0)
        with file:
            if not _flock(file, fcntl.LOCK_EX):
                time.sleep(0.1)  # status holds it for an instant
                if not _flock(file, fcntl.LOCK_EX):
                    raise self.locked_out(self.holder() or "it has just ended")
            with suppress(OSError):  # clean must work on a full disk
                file.truncate(0)
                file.write(this_process().encode())
            yield

    def holder(self) -> str | None:
        with suppress(FileNotFoundError), (self.root / LOCK).open("rb") as file:
            if not _flock(file, fcntl.LOCK_SH):
                return file.read().decode() or "a process that is starting"
        return None


def _flock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise BigSVDError(f"cannot lock {file.name}: {error.strerror}") from error
    return True


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # this file system has no hard links
        shutil.copy2(source, target)


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _discard(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
