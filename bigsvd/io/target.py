"""Puts a result in place whole or not at all, and never over something that is not ours."""

from __future__ import annotations

import ctypes
import json
import os
import posixpath
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bigsvd.errors import BigSVDError, InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.faults import writing
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import temporary_beside, temporary_path

SEAL = ".bigsvd"
"""A file in each of our stores. Unlike an attribute, it does not pass to what is made from one."""
ROOT = "zarr.json"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing_store(target: DataPath) -> Iterator[DataPath]:
    """An empty place in which to build the zarr store that then becomes ``target``."""
    with writing(target.name):
        if target.local:
            target = DataPath(target.fs, str(Path(target.fs_path).resolve()), target.name)
            _restore(target)
        existed = _check_store(target)
        # An object store has no rename; there, the completion mark hides a new store.
        draft = temporary_beside(target) if target.local or existed else target
        try:
            (draft / SEAL).write(b"{}")
            yield draft
            if not (draft / SEAL).exists() or _json(draft / SEAL):
                raise BigSVDError(f"another process has disturbed {target.name}; write it again")
            (draft / SEAL).write(json.dumps({"members": sorted(draft.children())}).encode())
            if draft is not target:
                _check_store(target)
        except BaseException:
            # Another process may have put a whole store in the place of an unfinished one.
            stamp = _json(draft / SEAL).get("stamp")
            if stamp is None or stamp != _stamp(draft):
                draft.remove()
            raise
        if target.local:
            move_over(draft, target)
        elif draft is not target:
            copy_store(draft, target)
            draft.remove()


@contextmanager
def replacing_file(
    target: DataPath, overwrite: bool, note: dict[str, Any], budget: Budget
) -> Iterator[Path]:
    """A local path at which to build the file that then becomes ``target``.

    These formats have no room for a mark, so a hidden file beside it keeps its checksum and
    ``note``. A file that no longer matches has been edited, and is no longer ours.
    """
    with writing(target.name):
        _check_file(target, overwrite)
        draft = Path(temporary_beside(target).fs_path) if target.local else temporary_path(budget)
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            built = DataPath.at(draft)
            receipt = {"version": 1, "crc32": _checksum(built), "head": _head(built), **note}
            if target.local:
                draft.replace(target.fs_path)
            else:
                target.attempt(target.fs.put_file, str(draft), target.fs_path)
            _receipt(target).write(json.dumps(receipt).encode())
        finally:
            draft.unlink(missing_ok=True)


def check_output(
    path: str | os.PathLike[str],
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Raise what writing a store (.zarr) or a file to ``path`` would, and touch nothing."""
    target = DataPath.at(path, storage_options)
    with writing(target.name):
        if target.basename.lower().endswith(".zarr"):
            _check_store(target)
        else:
            _check_file(target, overwrite)


def note_on(place: DataPath) -> dict[str, Any]:
    """What bigsvd noted when it wrote this file; nothing if its first line is another now."""
    note = _json(_receipt(place))
    return note if note and note.get("head") == _head(place) else {}


def _check_store(target: DataPath) -> bool:
    """Whether there is a store of ours to replace."""
    _check_folder(target)
    if not target.exists() or (target.is_folder() and not target.children()):
        return False
    if not (target / SEAL).exists():
        raise InputError(
            f"{target.name} exists and bigsvd did not write it; remove it, or choose another path"
        )
    members = _json(target / SEAL).get("members")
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


def _json(place: DataPath) -> dict[str, Any]:
    try:
        return dict(json.loads(place.read()))
    except (OSError, ValueError, TypeError):
        return {}


def _receipt(place: DataPath) -> DataPath:
    return place.sibling(f".{place.basename}.bigsvd")


def _head(place: DataPath) -> int:
    with place.open() as file:
        return zlib.crc32(file.read(1 << 16).partition(b"\n")[0].rstrip())


def _checksum(place: DataPath) -> int:
    checksum = 0
    with place.open() as file:
        while piece := file.read(1 << 22):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def move_over(draft: DataPath, target: DataPath) -> None:
    """Rename ``draft`` to ``target`` on a disk, and remove what was there.

    Linux swaps two folders in one step. Where that is not possible, as on NFS, the old folder
    steps aside first, under a name that is never cleared away and that the next write restores.
    """
    _restore(target)
    new, path, aside = Path(draft.fs_path), Path(target.fs_path), Path(_aside(target).fs_path)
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
    draft.remove()


def copy_store(source: DataPath, target: DataPath) -> None:
    """Replace a store in a bucket, key by key. Meanwhile its readers are sent to ``source``."""
    seal = _json(source / SEAL)
    redirect(target, source)
    target.remove(keep=(ROOT, SEAL))
    (target / SEAL).write(json.dumps(seal).encode())
    keys = [key for key in source.files() if key not in (ROOT, SEAL)]
    paths = ([(store / key).fs_path for key in keys] for store in (source, target))
    target.attempt(target.fs.copy, *paths)
    (target / ROOT).write((source / ROOT).read())
    (target / SEAL).write(json.dumps({**seal, "stamp": _stamp(target)}).encode())


def redirect(store: DataPath, whole: DataPath) -> None:
    """Mark a store in a bucket as unfinished, and send its readers to a ``whole`` copy."""
    mark = {"copy": posixpath.relpath(whole.fs_path, store.fs_path)}
    root = {"zarr_format": 3, "node_type": "group", "attributes": {"bigsvd": mark}}
    (store / ROOT).write(json.dumps(root).encode())


def _stamp(store: DataPath) -> int:
    """A checksum of a bucket's listing, which changes when any key but the seal is written."""
    found = store.attempt(store.fs.find, store.fs_path, detail=True)
    found.pop((store / SEAL).fs_path, None)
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
