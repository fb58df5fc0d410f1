"""Reads and writes files and folders alike on a disk and behind an fsspec URL."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import IO, Any, Self, TypeVar, cast

from bigsvd.errors import BigSVDError, InputError

T = TypeVar("T")
Url = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None
PATIENCE = 45.0
"""Seconds for which a remote store may keep failing before the job does."""
REQUESTS = 16
"""The requests that a read may have open to a remote store at once."""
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
"""Trying again would not help with these. Any other fault is taken to be transient."""
_ZIP_LOCK = Lock()
"""Threads that read one zip at once can lose their positions in it."""
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs")
"""Their listing cache is turned off. Others, such as FTP's, need theirs, so it is emptied."""


class Listings:
    """What remote stores have said while one input is opened, so that none is asked twice.

    It forgets everything at the end of its ``with`` block, and from then on keeps nothing.
    """

    def __init__(self, options: StorageOptions) -> None:
        self.options, self.active = options, True
        self.infos: dict[tuple[Any, str], dict[str, Any]] = {}
        """The ``info`` of each path, by its file system and its ``fs_path``."""
        self.names: dict[tuple[Any, str], list[str]] = {}
        """The ``children`` of each folder, likewise."""

    def locate(self, url: Url) -> DataPath:
        """Return the path for ``url``, which answers from these listings if it is remote."""
        path = DataPath.at(url or ".", self.options)
        return replace(path, listings=self) if path.concurrent else path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.options, self.active, self.infos, self.names = None, False, {}, {}


@dataclass(frozen=True)
class DataPath:
    """A file or folder in one of fsspec's file systems.

    Unlike fsspec's own calls, its methods never expand wildcards, never take a fault for absence,
    and use no cached listing other than ``listings``. They try again while a remote store has a
    transient fault.
    """

    fs: Any = field(repr=False)
    fs_path: str = field(repr=False)
    """The path as the file system ``fs`` spells it."""
    name: str
    """What messages call it: as the user wrote it, less any password."""
    owner: object = field(default=None, repr=False, compare=False)
    """Kept alive by this path, for a temporary file that is removed when its owner is."""
    listings: Listings | None = field(default=None, repr=False, compare=False)

    @classmethod
    def at(cls, url: Url, options: StorageOptions = None) -> DataPath:
        """Return the path for a local name or a URL. ``options`` are fsspec's storage options."""
        import fsspec

        url = os.fspath(url)
        if "://" not in url:
            return cls(fsspec.filesystem("file"), str(Path(url).expanduser().absolute()), url)
        name = re.sub(r"(?<=://)[^/]*@|\?[^/]*=.*", "", url)  # without a password or a signature
        protocol = url.partition("://")[0]
        fresh: dict[str, Any] = {"use_listings_cache": False} if protocol in _OBJECT_STORES else {}
        if protocol in ("s3", "s3a"):  # botocore's own limit is 10
            fresh["config_kwargs"] = {"max_pool_connections": 4 * REQUESTS}
        try:
            fs, path = fsspec.url_to_fs(url, **{**fresh, **(options or {})})
        except (ImportError, ValueError) as error:
            remedy = 'pip install ".[s3]"' if protocol in ("s3", "s3a") else error
            raise InputError(f"cannot open {name}: {remedy}") from error
        return cls(fs, path.rstrip("/"), name.rstrip("/"))

    def __truediv__(self, key: str) -> DataPath:
        if not key:
            return self
        inner = f"{self.fs_path}/{key}" if self.fs_path else key  # the root of a zip is ""
        return DataPath(self.fs, inner, f"{self.name}/{key}")

    @property
    def local(self) -> bool:
        return "local" in self.fs.protocol

    @property
    def remote(self) -> bool:
        return not self.local and self.fs.protocol not in ("zip", "memory")

    @property
    def concurrent(self) -> bool:
        """Whether it is remote, and threads may share its file system to wait side by side."""
        return self.remote and bool(self.fs.async_impl)

    @property
    def on_s3(self) -> bool:
        return "s3" in self.fs.protocol

    @property
    def basename(self) -> str:
        return self.name.rstrip("/").rpartition("/")[2]

    def sibling(self, basename: str) -> DataPath:
        """Return a helper file in the same folder. Messages call it by this path's name."""
        return DataPath(self.fs, f"{self.fs_path.rpartition('/')[0]}/{basename}", self.name)

    def info(self) -> dict[str, Any]:
        """Return fsspec's description of this file or folder, or {} if it is absent."""
        known, key = self._known.infos, (self.fs, self.fs_path)
        if key not in known:
            try:
                known[key] = dict(self.attempt(self.fs.info, self.fs_path))
            except (FileNotFoundError, NotADirectoryError):
                known[key] = {}
        return known[key]

    @property
    def _known(self) -> Listings:
        return self.listings if self.listings and self.listings.active else Listings(None)

    def exists(self) -> bool:
        return bool(self.info())

    def is_folder(self) -> bool:
        return self.info().get("type") == "directory"

    def size(self) -> int:
        return int((self.info() or self.attempt(self.fs.info, self.fs_path))["size"])

    def children(self) -> list[str]:
        """Return the names in this folder, or none if it is absent, or is a file."""
        known, key = self._known, (self.fs, self.fs_path)
        if key not in known.names:
            try:
                known.names[key] = self._list(known)
            except (FileNotFoundError, NotADirectoryError):
                known.names[key] = []
        return list(known.names[key])

    def _list(self, known: Listings) -> list[str]:
        # Other stores may describe a file differently in a listing, which would pass for a change.
        paths = self.attempt(self.fs.ls, self.fs_path, detail=self.on_s3)
        if self.on_s3:
            for info in sorted(paths, key=lambda x: x["type"] != "file"):  # a name may be both
                known.infos.setdefault((self.fs, info["name"]), info)
            paths = sorted(info["name"] for info in paths)
        paths = [path.rstrip("/") for path in paths]
        return [path.rpartition("/")[2] for path in paths if path != self.fs_path]

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        if self.on_s3 and start is None and stop is None:
            return self.read_object()[0]
        with _ZIP_LOCK if self.fs.protocol == "zip" else nullcontext():
            return cast(bytes, self.attempt(self.fs.cat_file, self.fs_path, start=start, end=stop))

    def read_object(self) -> tuple[bytes, dict[str, Any]]:
        """Return a file on S3 and its description in one request, where s3fs would make three."""
        from fsspec.asyn import sync

        bucket, key, version = self.fs.split_path(self.fs_path)
        names = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})

        def get_object() -> tuple[bytes, dict[str, Any]]:
            reply = self.fs.call_s3("get_object", **names, **self.fs.req_kw)
            content = sync(self.fs.loop, reply.pop("Body").read)
            return content, reply | {"size": len(content)}

        return self.attempt(get_object)

    def open(self, compression: str | None = None, ahead: bool = False) -> IO[bytes]:
        """Open it to read. With ``ahead``, S3's next 8 MB are fetched early, and 40 MB are held."""
        # s3fs would read 50 MB at once, even for a header.
        options: dict[str, Any] = {"block_size": 2**23} if self.on_s3 else {}
        if ahead and self.on_s3:
            options |= {"cache_type": "background", "cache_options": {"maxblocks": 4}}
        opened = self.attempt(self.fs.open, self.fs_path, compression=compression, **options)
        return cast(IO[bytes], opened)

    def write(self, *parts: Any) -> None:
        """Store these buffers, end to end, as the file."""
        if not self.local:
            self.attempt(self.fs.pipe_file, self.fs_path, b"".join(parts))
            return
        Path(self.fs_path).parent.mkdir(parents=True, exist_ok=True)
        with Path(self.fs_path).open("wb") as file:
            file.writelines(parts)

    def upload(self, file: Path) -> None:
        """Store a local file as this one. By default, s3fs would hold 500 MB of it."""
        parts = {"chunksize": max(2**23, file.stat().st_size // 9000), "max_concurrency": 2}
        self.attempt(self.fs.put_file, str(file), self.fs_path, **parts if self.on_s3 else {})

    def remove(self, keep: Container[str] = ()) -> None:
        """Remove this file, link or folder. In an object store, the files in ``keep`` stay."""
        if self.local:
            path = Path(self.fs_path)
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
            return

        def remove_one(path: str) -> None:
            with suppress(FileNotFoundError):
                self.attempt(self.fs.rm_file, path)

        found = self.attempt(self.fs.find, self.fs_path, withdirs=True, detail=True)
        going = {path for path in found if path.removeprefix(f"{self.fs_path}/") not in keep}
        folders = {path for path in going if found[path]["type"] == "directory"}
        # Only fsspec's asynchronous file systems may be shared between threads.
        with ThreadPoolExecutor(32 if self.fs.async_impl else 1) as pool:
            list(pool.map(remove_one, going - folders))
        for folder in sorted(folders - {self.fs_path} if keep else folders, reverse=True):
            remove_one(folder)

    def attempt(self, operation: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call ``operation``, and for ``PATIENCE`` seconds again if a remote store fails."""
        call = partial(self._call, operation, *args, **kwargs)
        try:
            return call()
        except Exception as error:
            if not (self.remote and _is_transient(error)):
                raise
        import tenacity  # its clock starts at the first failure, however long that call took

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_exponential(0.1, max=2),
            stop=tenacity.stop_after_delay(PATIENCE),
        )
        try:
            return retrying(call)
        except tenacity.RetryError as error:
            last = one_line(error.__cause__ or error)
            raise BigSVDError(f"{self.name} kept failing for {PATIENCE:g} s: {last}") from error

    def _call(self, operation: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call ``operation`` once, with no cached listing. Over HTTP, only a 404 means absent."""
        if self.remote:
            self.fs.invalidate_cache()
        try:
            return operation(*args, **kwargs)
        except KeyError as error:
            if self.fs.protocol == "zip":  # how zipfile says that a member is absent
                raise FileNotFoundError(self.name) from error
            raise
        except Exception as error:
            if "Credentials" in type(error).__name__:
                raise InputError(f"cannot reach {self.name}: {one_line(error)}") from error
            if "http" not in self.fs.protocol:
                raise
            # fsspec's info() and open() wrap every failure in a FileNotFoundError.
            cause = (isinstance(error, FileNotFoundError) and error.__cause__) or error
            status = getattr(cause, "status", 0)
            if status == 404:
                raise
            if 400 <= status < 500 and status not in (408, 429):  # asking again would not help
                raise PermissionError(f"the server answers {status} for {self.name}") from None
            if status:  # the library's own message would show a signed URL's secret
                raise ConnectionError(f"the server answers {status}") from None
            raise cause from None


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, _LASTING_FAULTS)


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
