"""Keeps an output on S3, where conditional PUTs stand in for a rename and for flock.

The lock is a lease: an object that its holder rewrites, with other content, every few seconds.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePosixPath
from secrets import token_hex
from threading import Event, Thread
from typing import Any, NamedTuple

from bigsvd.errors import BigSVDError, LockedError, log
from bigsvd.io.faults import reading, writing
from bigsvd.io.target import MARKER, ROOT, copy_store, redirect
from bigsvd.workflow.output.store import LOCK, POINTER, Store, this_process

LEASE = 30.0
"""Seconds for which a lock must go unrenewed before another run may take it."""
_BATCH = 1000
_FREE = b"free"
_REFUSALS = ("PreconditionFailed", "NoSuchKey")


class _Version(NamedTuple):
    """A small object as it was read. A conditional PUT names its ``etag``."""

    content: bytes
    etag: str
    modified: datetime

    @property
    def first_line(self) -> str:
        return self.content.decode().partition("\n")[0]


class Bucket(Store):
    """An output on S3. ``LATEST`` names a generation, and the results it takes from older ones."""

    def __init__(self, url: str, options: dict[str, Any] | None) -> None:
        super().__init__(url, options)
        self._token = token_hex(8).encode()

    def read(self, key: str) -> bytes | None:
        with reading(self.url_of(key)):
            return super().read(key)

    def write(self, key: str, content: bytes) -> None:
        with writing(self.url_of(key)):
            (self.path / key).write(content)

    def duplicate(self, key: str, target: str) -> None:
        source, copy = self.path / key, self.path / target
        with writing(copy.name):
            if (source / ROOT).exists():
                copy_store(source, copy)
            else:
                copy.attempt(copy.fs.cp_file, source.fs_path, copy.fs_path)

    def withdraw(self, key: str, copy: str | None, ours: Callable[[str], bool]) -> None:
        if copy and self.exists(f"{key}/{ROOT}"):
            redirect(self.path / key, self.path / copy)
            self.remove(key, lambda path: ours(path) and path not in (ROOT, MARKER))
        # The root goes in one request with the folders that this empties.
        folder, _, name = key.rpartition("/")
        self.remove(folder, lambda x: x.partition("/")[0] == name and ours(x.partition("/")[2]))

    def remove(self, key: str, ours: Callable[[str], bool]) -> None:
        top = (self.path / key).fs_path
        files = self.path.attempt(self.path.fs.find, top)
        going = [x for x in files if ours(x.removeprefix(top).lstrip("/"))]
        # Some servers go on listing a folder after its last object has gone.
        emptied = {top, *_folders(going, top)} - _folders(set(files) - set(going), top)
        keys = [*going, *(f"{x}/" for x in sorted(emptied - set(files), reverse=True))]
        for first in range(0, len(keys), _BATCH):
            batch = [{"Key": x.partition("/")[2]} for x in keys[first : first + _BATCH]]
            call = partial(self.path.fs.call_s3, "delete_objects", Bucket=top.partition("/")[0])
            if errors := self.path.attempt(call, Delete={"Objects": batch}).get("Errors"):
                raise BigSVDError(f"cannot remove {errors[0]['Key']}: {errors[0].get('Message')}")

    def switch(self, old: str | None, new: str, results: Mapping[str, str]) -> None:
        visible = {name: key for name, key in results.items() if not name.startswith(".partitions")}
        shared = [f"{name}\t{key}" for name, key in visible.items() if key != f"{new}/{name}"]
        if not self._held(self._get(LOCK)):
            raise LockedError(f"another run has taken over {self.path.name}; run again")
        seen = self._get(POINTER)
        content = "\n".join([new, *shared, ""]).encode()
        if (seen and seen.first_line) != old or not self._put(POINTER, content, seen):
            raise self.overtaken()

    @contextmanager
    def lock(self) -> Iterator[None]:
        who, done = this_process(), Event()
        self._acquire(who)

        def renew() -> None:
            while not done.wait(LEASE / 10):
                with suppress(BigSVDError):  # the run itself will say if the store stays away
                    self._replace_ours(self._lease(who))

        renewer = Thread(target=renew, name="bigsvd-lease", daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            with suppress(BigSVDError):  # it then runs out by itself
                self._replace_ours(_FREE)

    def holder(self) -> str | None:
        seen = self._get(LOCK)
        renewed = seen and (datetime.now(UTC) - seen.modified).total_seconds() < LEASE
        return seen.first_line if seen and renewed and seen.content != _FREE else None

    def _acquire(self, who: str) -> None:
        """Take the lease. Its holder is alive if it changes while we watch, whatever clocks say."""
        seen = self._get(LOCK)
        if seen and seen.content != _FREE:
            holder = seen.first_line
            log.info("Waiting up to %g s to see if the lock's holder lives: %s", LEASE, holder)
            until = time.monotonic() + LEASE
            while (now := self._get(LOCK)) == seen and time.monotonic() < until:
                time.sleep(LEASE / 60)
            if now and now != seen and now.content != _FREE:
                raise self.locked_out(now.first_line)
            seen = now
        if not self._put(LOCK, self._lease(who), seen):
            raise self.locked_out(self.holder())
        if self._put(LOCK, self._lease(who), None):  # this must be refused, as the lock exists
            self.write(LOCK, _FREE)
            raise BigSVDError(
                f"the server of {self.path.name} ignores conditional writes, so it cannot keep "
                "two runs apart; upgrade it, or publish to a disk"
            )

    def _lease(self, who: str) -> bytes:
        return b"\n".join([who.encode(), self._token, token_hex(4).encode()])

    def _held(self, seen: _Version | None) -> bool:
        return seen is not None and self._token in seen.content

    def _replace_ours(self, content: bytes) -> None:
        if self._held(seen := self._get(LOCK)):
            self._put(LOCK, content, seen)

    def _get(self, key: str) -> _Version | None:
        with reading(self.url_of(key)), suppress(FileNotFoundError):
            content, reply = (self.path / key).read_object()
            return _Version(content, reply["ETag"], reply["LastModified"])
        return None

    def _put(self, key: str, content: bytes, replacing: _Version | None) -> bool:
        """Store ``content`` only if ``replacing`` is still there, and return whether it was."""
        condition = {"IfMatch": replacing.etag} if replacing else {"IfNoneMatch": "*"}
        bucket, path, _ = self.path.fs.split_path((self.path / key).fs_path)

        def put() -> bool:
            try:
                self.path.fs.call_s3(
                    "put_object", Bucket=bucket, Key=path, Body=content, **condition
                )
            except OSError as error:
                reply = getattr(error.__cause__, "response", None) or {}
                if reply.get("Error", {}).get("Code") not in _REFUSALS:
                    raise
                # An earlier try may have gone through, with only its answer lost.
                return self.read(key) == content
            return True

        with writing(self.url_of(key)):
            return self.path.attempt(put)


def _folders(paths: Iterable[str], top: str) -> set[str]:
    return {str(x) for path in paths for x in PurePosixPath(path).parents if x.is_relative_to(top)}
