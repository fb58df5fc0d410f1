"""Writes a result whole or not at all, and never over something that bigsvd did not write.

A result is built under a temporary name, and then takes the target's. bigsvd knows its own stores
by a marker file inside them, and its own files by a hidden *receipt* file beside them.
"""

import ctypes
import json
import os
import posixpath
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bigsvd.errors import BigSVDError, InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.temporary import temporary_beside
from bigsvd.io.faults import writing
from bigsvd.io.scratch import temporary_path
from bigsvd.paths import DataPath

MARKER = ".bigsvd"
"""The marker file. Unlike an attribute, it does not pass to a store that is made from ours.

It holds {} during a write, then the store's "members", and after ``copy_store`` also a "stamp".
"""
ROOT = "zarr.json"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing_store(target: DataPath) -> Iterator[DataPath]:
    """Yield an empty folder in which to build the zarr store that then becomes ``target``."""
    with writing(target.name):
        if target.local:
            target = DataPath(target.fs, str(Path(target.fs_path).resolve()), target.name)
            _restore(target)
        existed = _check_store(target)
        # An object store has no rename; there, a new store is refused until it is complete.
        temporary = temporary_beside(target) if target.local or existed else target
        marker = temporary / MARKER
        try:
            marker.write(b"{}")
            yield temporary
            if not marker.exists() or _json(marker):
                raise BigSVDError(f"another process has disturbed {target.name}; write it again")
            marker.write(json.dumps({"members": sorted(temporary.children())}).encode())
            if temporary is not target:
                _check_store(target)
        except BaseException:
            # Another process may have put a whole store in the place of an unfinished one.
            stamp = _json(marker).get("stamp")
            if stamp is None or stamp != _stamp(temporary):
                temporary.remove()
            raise
        if target.local:
            move_over(temporary, target)
        elif temporary is not target:
            copy_store(temporary, target)
            temporary.remove()


@contextmanager
def replacing_file(
    target: DataPath, overwrite: bool, note: dict[str, Any], budget: Budget
) -> Iterator[Path]:
    """Yield a local path at which to build the file that then becomes ``target``.

    Its receipt keeps its checksum and ``note``. A file that no longer matches has been edited, and
    is replaced only with ``overwrite``.
    """
    with writing(target.name):
        _check_file(target, overwrite)
        file = Path(temporary_beside(target).fs_path) if target.local else temporary_path(budget)
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield file
            built = DataPath.at(file)
            receipt = {"version": 1, "crc32": _checksum(built), "head": _head(built), **note}
            if target.local:
                file.replace(target.fs_path)
            else:
                target.upload(file)
            _receipt(target).write(json.dumps(receipt).encode())
        finally:
            file.unlink(missing_ok=True)


def check_output(target: DataPath, overwrite: bool) -> None:
    """Raise what writing a store (.zarr) or a file to ``target`` would, and touch nothing."""
    with writing(target.name):
        if target.basename.lower().endswith(".zarr"):
            _check_store(target)
        else:
            _check_file(target, overwrite)


def note_on(path: DataPath) -> dict[str, Any]:
    """Return the note in a file's receipt, or {} if its first line has changed since."""
    note = _json(_receipt(path))
    return note if note and note.get("head") == _head(path) else {}


def _check_store(target: DataPath) -> bool:
    """Return whether there is a store of ours to replace, and refuse anything else there."""
    _check_folder(target)
    if not target.exists() or (target.is_folder() and not target.children()):
        return False
    if not (target / MARKER).exists():
        raise InputError(
            f"{target.name} exists and bigsvd did not write it; remove it, or choose another path"
        )
    members = _json(target / MARKER).get("members")
    if members and (added := [x for x in target.children() if x not in members and x[0] != "."]):
        raise InputError(
            f"{target.name} holds {added[0]!r}, which bigsvd did not write; move that away, or "
            "choose another path"
        )
    return True


def _check_file(target: DataPath, overwrite: bool) -> None:
    _check_folder(target)
    if target.is_folder():
        raise InputError(f"{target.name} is a folder; choose another path")
    if overwrite or not target.exists():
        return
    if (written := note_on(target).get("crc32")) is None or written != _checksum(target):
        raise InputError(
            f"{target.name} exists, and bigsvd did not write it or it has been edited since; "
            "remove it, choose another path, or pass overwrite=True"
        )


def _check_folder(target: DataPath) -> None:
    if not target.local:
        return
    folder = next(parent for parent in Path(target.fs_path).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(
            f"cannot write {target.name}: {folder} is not a folder that you may write to"
        )


def _json(path: DataPath) -> dict[str, Any]:
    """Return the content of a marker or a receipt, or {} if it is absent or damaged."""
    try:
        return dict(json.loads(path.read()))
    except (OSError, ValueError, TypeError):
        return {}


def _receipt(path: DataPath) -> DataPath:
    return path.sibling(f".{path.basename}.bigsvd")


def _head(path: DataPath) -> int:
    """Return a checksum of the file's first line."""
    with path.open() as file:
        return zlib.crc32(file.read(1 << 16).partition(b"\n")[0].rstrip())


def _checksum(path: DataPath) -> int:
    checksum = 0
    with path.open() as file:
        while piece := file.read(1 << 22):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def move_over(temporary: DataPath, target: DataPath) -> None:
    """Rename ``temporary`` to ``target`` on a disk, and remove what was there.

    Linux swaps two folders in one step. Where that is not possible, as on NFS, the old folder
    steps aside first, under a name that is never cleared away and that the next write restores.
    """
    _restore(target)
    new, path, aside = Path(temporary.fs_path), Path(target.fs_path), Path(_aside(target).fs_path)
    if not path.is_dir():
        new.replace(path)
    elif not _exchange(new, path):
        _aside(target).remove()
        try:
            path.rename(aside)
            new.rename(path)
        finally:
            _restore(target)
        aside.rename(new)  # so that a half-removed store is never restored
    temporary.remove()


def copy_store(source: DataPath, target: DataPath) -> None:
    """Replace a store in a bucket, key by key. Meanwhile its readers are sent to ``source``."""
    marker = _json(source / MARKER)
    redirect(target, source)
    target.remove(keep=(ROOT, MARKER))
    (target / MARKER).write(json.dumps(marker).encode())
    files = source.attempt(source.fs.find, source.fs_path)
    keys = {x.removeprefix(f"{source.fs_path}/") for x in files if x[-1] != "/"} - {ROOT, MARKER}
    paths = ([(store / key).fs_path for key in sorted(keys)] for store in (source, target))
    target.attempt(target.fs.copy, *paths)
    (target / ROOT).write((source / ROOT).read())
    (target / MARKER).write(json.dumps({**marker, "stamp": _stamp(target)}).encode())


def redirect(store: DataPath, whole: DataPath) -> None:
    """Mark a store in a bucket as unfinished, and send its readers to a ``whole`` copy."""
    manifest = {"copy": posixpath.relpath(whole.fs_path, store.fs_path)}
    root = {"zarr_format": 3, "node_type": "group", "attributes": {"bigsvd": manifest}}
    (store / ROOT).write(json.dumps(root).encode())


def _stamp(store: DataPath) -> int:
    """Return a checksum of a store's listing in a bucket, leaving out the marker."""
    found = store.attempt(store.fs.find, store.fs_path, detail=True)
    found.pop((store / MARKER).fs_path, None)
    tags = [(path, x.get("ETag") or x.get("etag"), x["size"]) for path, x in sorted(found.items())]
    return zlib.crc32(repr(tags).encode())


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, and return whether the system was able to."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = (_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return rename is not None and rename(*arguments) == 0


def _aside(target: DataPath) -> DataPath:
    return target.sibling(f".{Path(target.fs_path).name}.previous")


def _restore(target: DataPath) -> None:
    """Put back the store that a write had moved aside when it was stopped."""
    if _aside(target).exists() and not target.exists():
        Path(_aside(target).fs_path).rename(target.fs_path)
