"""A file or folder, on a disk or behind an fsspec URL."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import IO, Any, TypeVar, cast

from bigsvd.errors import BigSVDError, InputError

T = TypeVar("T")
PATIENCE = 45.0
"""Seconds for which a remote store may keep failing before the job does."""
_LASTING_FAULTS = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    NotImplementedError,
    LookupError,
    TypeError,
    ValueError,
    MemoryError,
)
_ZIP_LOCK = Lock()
"""Threads that read one zip at once can lose their places in it."""
_EXTRAS = {"s3": "s3", "s3a": "s3"}


@dataclass(frozen=True)
class Place:
    fs: Any = field(repr=False)
    path: str = field(repr=False)
    name: str
    """What messages call it: as the user wrote it, less any password."""

    @classmethod
    def at(cls, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Place:
        import fsspec

        url = os.fspath(url)
        if "://" not in url:
            return cls(fsspec.filesystem("file"), str(Path(url).expanduser().absolute()), url)
        name, protocol = re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", url), url.partition("://")[0]
        fresh = {"use_listings_cache": False} if protocol in _EXTRAS else {}
        try:
            fs, path = fsspec.url_to_fs(url, **{**fresh, **(options or {})})
        except (ImportError, ValueError) as error:
            remedy = f'pip install ".[{_EXTRAS[protocol]}]"' if protocol in _EXTRAS else error
            raise InputError(f"cannot open {name}: {remedy}") from error
        return cls(fs, path.rstrip("/"), name.rstrip("/"))

    def __truediv__(self, key: str) -> Place:
        if not key:
            return self
        return Place(self.fs, f"{self.path}/{key}" if self.path else key, f"{self.name}/{key}")

    @property
    def local(self) -> bool:
        return "local" in self.fs.protocol

    @property
    def remote(self) -> bool:
        return not self.local and self.fs.protocol not in ("zip", "memory")

    @property
    def basename(self) -> str:
        return self.name.rstrip("/").rpartition("/")[2]

    def sibling(self, basename: str) -> Place:
        return Place(self.fs, f"{self.path.rpartition('/')[0]}/{basename}", self.name)

    def exists(self) -> bool:
        return self._kind() is not None

    def is_folder(self) -> bool:
        return self._kind() == "directory"

    def size(self) -> int:
        return int(self.attempt(self.fs.size, self.path))

    def children(self) -> list[str]:
        """The names in this folder; none if it is absent, or is a file."""
        try:
            paths = self.attempt(self.fs.ls, self.path, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        paths = [path.rstrip("/") for path in paths]
        return [path.rpartition("/")[2] for path in paths if path != self.path]

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        with _ZIP_LOCK if self.fs.protocol == "zip" else nullcontext():
            return cast(bytes, self.attempt(self.fs.cat_file, self.path, start=start, end=stop))

    def open(self, compression: str | None = None) -> IO[bytes]:
        return cast(IO[bytes], self.attempt(self.fs.open, self.path, compression=compression))

    def write(self, *parts: Any) -> None:
        """Store these buffers, end to end, as the file."""
        if not self.local:
            self.attempt(self.fs.pipe_file, self.path, b"".join(parts))
            return
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        with Path(self.path).open("wb") as file:
            file.writelines(parts)

    def remove(self) -> None:
        if self.exists():
            self.attempt(self.fs.rm, self.path, recursive=True)

    def attempt(self, operation: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call ``operation``, again and again while a remote store has a passing fault."""
        pause, deadline = 0.1, None
        while True:
            try:
                return operation(*args, **kwargs)
            except _LASTING_FAULTS:
                raise
            except Exception as error:
                if not self.remote:
                    raise
                if "Credentials" in type(error).__name__:
                    raise InputError(f"cannot reach {self.name}: {one_line(error)}") from error
                deadline = deadline or time.monotonic() + PATIENCE
                if time.monotonic() > deadline:
                    raise BigSVDError(
                        f"{self.name} kept failing for {PATIENCE:g} s: {one_line(error)}"
                    ) from error
            time.sleep(pause)
            pause = min(2 * pause, 2.0)

    def _kind(self) -> str | None:
        # fsspec's own exists() takes a fault for absence.
        try:
            info = self.attempt(self.fs.info, self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return str(info["type"])


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
