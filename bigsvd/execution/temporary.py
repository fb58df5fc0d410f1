"""Names temporary files, on a disk or in an object store, and clears away those that are left."""

import os
import re
import socket
import threading
import weakref
from concurrent.futures import thread  # noqa: F401  # its hook must come first: see ``_own_folder``
from dataclasses import replace
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import Any

import psutil

from bigsvd.errors import BigSVDError, log
from bigsvd.options.running import ScratchUrl
from bigsvd.paths import DataPath, one_line

_unremoved: set[str] = set()
"""The paths of this process's copies in object stores."""


class RemoteScratch:
    """A new file or folder under a scratch URL, which goes when this object or the process does.

    It pickles as None, so that a worker's copy does not remove anything.
    """

    def __init__(self, name: str, url: ScratchUrl) -> None:
        top = DataPath.at(url, url.storage_options)
        path = _own_folder(top, os.getpid()) / token_hex(6)
        self.path = replace(path, name=f"the copy of {name} in {top.name}")
        _unremoved.add(path.fs_path)
        self._dropped = weakref.finalize(self, _remove_in_background, self.path, os.getpid())
        self._dropped.atexit = False

    def close(self) -> None:
        """Remove it now."""
        if self._dropped.detach():
            _remove(self.path, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def temporary_beside(path: DataPath) -> DataPath:
    """Return a new hidden name beside ``path``. On a disk, remove what killed processes left."""
    prefix = f".{Path(path.fs_path).name}.{socket.gethostname()}."
    if path.local:
        _clear_leftovers(DataPath.at(path.sibling("").fs_path), prefix)
    return path.sibling(f"{prefix}{os.getpid()}.{token_hex(6)}.partial")


@cache
def _own_folder(top: DataPath, pid: int) -> DataPath:
    """Return the folder in ``top`` for the copies of the process ``pid``, which removes it."""
    folder = temporary_beside(top / "bigsvd")
    _clear_leftovers(top, Path(folder.fs_path).name.rsplit(".", 3)[0] + ".")
    # Requests need thread pools, which are shut down by the time that ``atexit`` runs.
    threading._register_atexit(_remove_rest, folder, pid)  # type: ignore[attr-defined]
    return folder


@cache
def _clear_leftovers(folder: DataPath, prefix: str) -> None:
    for name in folder.children():
        left, path = re.fullmatch(rf"{re.escape(prefix)}(\d+)\.\w+\.partial", name), folder / name
        may_remove = not path.local or os.access(path.fs_path, os.W_OK)
        if left and may_remove and not psutil.pid_exists(int(left[1])):
            path.remove()


def _remove(path: DataPath, owner: int) -> None:
    try:
        if os.getpid() == owner:  # and not a child that was forked from it
            path.remove()
            _unremoved.discard(path.fs_path)
    except (OSError, BigSVDError) as error:
        log.warning("a temporary copy was not removed: %s", one_line(error))


def _remove_rest(folder: DataPath, owner: int) -> None:
    if any(path.startswith(folder.fs_path) for path in list(_unremoved)):
        _remove(folder, owner)


def _remove_in_background(path: DataPath, owner: int) -> None:
    """Garbage may be collected in any thread, even the one that fsspec's requests wait for."""
    threading.Thread(target=_remove, args=(path, owner), daemon=True).start()
