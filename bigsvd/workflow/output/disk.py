"""Keeps an output on a disk: hard links share results, a symlink publishes, and flock locks."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import IO

from bigsvd.errors import BigSVDError
from bigsvd.execution.temporary import temporary_beside
from bigsvd.io.faults import writing
from bigsvd.io.target import move_over
from bigsvd.workflow.output.store import LOCK, POINTER, Store, this_process


class Disk(Store):
    """A local output. ``LATEST`` links to a file in ``latest``, so one rename switches both."""

    pointer = f"latest/{POINTER}"

    def __init__(self, folder: str) -> None:
        super().__init__(folder, None)
        self.root = Path(self.path.fs_path)

    def write(self, key: str, content: bytes) -> None:
        with self._replacing(key) as temporary:
            temporary.write_bytes(content)
            _sync(temporary)

    def share(self, key: str, wanted: str) -> str:
        self.duplicate(key, wanted)
        return wanted

    def unlink_copy(self) -> bool:
        link, pointer, aside = (self.root / x for x in ("latest", POINTER, ".latest.copy"))
        with writing(str(link)):
            if copied := not link.is_symlink() and (link / POINTER).is_file():
                link.rename(Path(mkdtemp(prefix=aside.name, dir=self.root)))
            if pointer.is_file() and not pointer.is_symlink():
                pointer.unlink()
                pointer.symlink_to(self.pointer)
            for copy in self.root.glob(f"{aside.name}*/{POINTER}"):
                original = self.root / copy.read_text().strip()
                self.remove(copy.parent.name, lambda x: (original / x).is_file())  # noqa: B023
        return copied

    def duplicate(self, key: str, target: str) -> None:
        with self._replacing(target) as temporary:
            if (source := self.root / key).is_dir():
                shutil.copytree(source, temporary, symlinks=True, copy_function=_link)
            else:
                _link(str(source), str(temporary))

    def withdraw(self, key: str, copy: str | None, ours: Callable[[str], bool]) -> None:
        path = self.root / key
        hidden = path.with_name(f".{path.name}.withdrawn")
        with writing(str(path)):
            if path.is_dir() and not path.is_symlink():
                (self.path / key).sibling(hidden.name).remove()
                path.rename(hidden)
            self.remove(str(hidden.relative_to(self.root)), ours)
            self.remove(key, ours)
            if hidden.exists():  # it holds something of the user's
                hidden.rename(path)
            self.remove(key.rpartition("/")[0], lambda path: False)  # the folder, if empty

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
        link, temporary = self.root / "latest", Path(temporary_beside(self.path / "latest").fs_path)
        self.write(f"{new}/{POINTER}", f"{new}\n".encode())
        with writing(str(link)):
            for folder, _, names in os.walk(self.root / new):
                for path in (Path(folder, name) for name in (*names, "")):
                    if path.is_dir() or path.lstat().st_nlink == 1:  # else it was shared
                        _sync(path)
            if self.latest() != old:
                raise self.overtaken()
            temporary.symlink_to(new)
            temporary.replace(link)
            with suppress(FileExistsError):  # where letter case is ignored, the link is enough
                (self.root / POINTER).symlink_to(self.pointer)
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
                    raise self.locked_out(self.holder())
            with suppress(OSError):  # clean must work on a full disk
                file.truncate(0)
                file.write(this_process().encode())
            yield

    def holder(self) -> str | None:
        with suppress(FileNotFoundError), (self.root / LOCK).open("rb") as file:
            if not _flock(file, fcntl.LOCK_SH):
                return file.read().decode() or "a process that is starting"
        return None

    @contextmanager
    def _replacing(self, key: str) -> Iterator[Path]:
        """Yield a hidden path at which to build the file or folder that then becomes ``key``."""
        target = self.path / key
        with writing(target.name):
            (self.root / key).parent.mkdir(parents=True, exist_ok=True)
            temporary = temporary_beside(target)
            try:
                yield Path(temporary.fs_path)
                move_over(temporary, target)
            finally:
                temporary.remove()


def _flock(file: IO[bytes], mode: int) -> bool:
    """Try to lock ``file`` without waiting, and return whether that worked."""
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


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
