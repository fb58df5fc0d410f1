"""Opens zarr stores, and creates those that bigsvd writes.

Each of bigsvd's stores is a group whose ``bigsvd`` attribute is its *manifest*: the kind of result,
the format's version, what the arrays mean, and whether the write was completed.
"""

from __future__ import annotations

import json
import posixpath
import re
import warnings
from asyncio import to_thread
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import zarr
from fsspec.asyn import AsyncFileSystem
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import FsspecStore, StorePath

from bigsvd.blocks.labels import plain_json
from bigsvd.errors import InputError
from bigsvd.io.faults import reading
from bigsvd.io.target import replacing_store
from bigsvd.io.zarrs.array import ZarrArray
from bigsvd.paths import DataPath

VERSION = 2
"""The highest version that is read. A store is marked 1 unless it uses something newer."""
Node: TypeAlias = "zarr.Array[Any] | zarr.Group | None"
T = TypeVar("T")


class _Files(AsyncFileSystem):  # type: ignore[misc]
    """The files below ``root``, for zarr's ``FsspecStore``.

    Going through ``DataPath`` gives zarr its retries, and never lets a fault pass for absence.
    """

    cachable = mirror_sync_methods = False

    def __init__(self, root: DataPath) -> None:
        super().__init__(asynchronous=True)
        self.root = root

    async def _cat_file(self, key: str, start: int | None = None, end: int | None = None) -> bytes:
        return await self._call(key, (self.root / key).read, start, end)

    async def _pipe_file(self, key: str, content: bytes) -> None:
        await self._call(key, (self.root / key).write, content)

    async def _exists(self, key: str) -> bool:
        return await self._call(key, (self.root / key).exists)

    async def _ls(self, key: str, detail: bool) -> list[str]:
        return await to_thread((self.root / key.strip("/")).children)

    async def _call(self, key: str, function: Callable[..., T], *args: Any) -> T:
        """Use a thread, but not for local metadata, which takes less time than the handover."""
        if self.root.local and _is_metadata(key):
            return function(*args)
        return await to_thread(function, *args)


class _NewFiles(_Files):
    """The files of a store that is being written. It remembers their metadata.

    zarr looks up an array and its parents several times to create it, which on S3 is slow.
    """

    def __init__(self, root: DataPath) -> None:
        super().__init__(root)
        self.metadata: dict[str, bytes] = {}

    async def _cat_file(self, key: str, start: int | None = None, end: int | None = None) -> bytes:
        if not _is_metadata(key):
            return await super()._cat_file(key, start, end)
        if key not in self.metadata:
            raise FileNotFoundError(key)
        return self.metadata[key]

    async def _pipe_file(self, key: str, content: bytes) -> None:
        await super()._pipe_file(key, content)
        self.metadata |= {key: content} if _is_metadata(key) else {}

    async def _exists(self, key: str) -> bool:
        return key in self.metadata if _is_metadata(key) else await super()._exists(key)

    async def _ls(self, key: str, detail: bool) -> list[str]:
        """List the arrays and groups in the group ``key``."""
        nodes = (posixpath.split(posixpath.dirname(x)) for x in self.metadata)
        return [name for parent, name in nodes if name and parent == key.strip("/")]


def _is_metadata(key: str) -> bool:
    return posixpath.basename(key).startswith(("zarr.json", ".z"))


@dataclass(frozen=True)
class StoreWriter:
    """A store that is being written."""

    path: DataPath
    group: zarr.Group
    manifest: dict[str, Any]
    """Writers add to it, and it is stored when the store is complete."""
    taken: set[str] = field(default_factory=set)
    """The names in use, in lower case, since some disks ignore case."""

    def unique_name(self, wish: str) -> str:
        """Reserve a name for an array or a dimension, like ``wish`` but safe as a file's name."""
        name = re.sub(r"[^\w-]", "_", wish)[:80].lstrip("_") or "label"
        while name.lower() in self.taken:
            name += "_"
        self.taken.add(name.lower())
        return name

    def create(
        self,
        name: str,
        dims: Sequence[str],
        shape: Sequence[int],
        chunks: Sequence[int],
        dtype: np.dtype[Any],
        attrs: Mapping[str, Any] | None = None,
        compressed: bool = False,
    ) -> zarr.Array[Any]:
        """Create an array with a checksum on every chunk. Unless ``compressed``, chunks are raw."""
        return self.group.create_array(
            name,
            shape=tuple(shape),
            chunks=tuple(max(size, 1) for size in chunks),
            dtype=str if dtype.kind in "OUT" else dtype,
            compressors=[ZstdCodec(level=1), Crc32cCodec()] if compressed else [Crc32cCodec()],
            fill_value=np.nan if dtype.kind == "f" else None,
            dimension_names=tuple(dims),
            attributes=dict(attrs or {}),
            config={"write_empty_chunks": True},
        )


@dataclass(frozen=True)
class OwnStore:
    """A complete store that bigsvd wrote, in a version that this bigsvd can read."""

    path: DataPath
    manifest: Mapping[str, Any]

    def array(self, name: str) -> ZarrArray:
        if not isinstance(found := find_node(self.path / name), zarr.Array):
            raise InputError(f"{self.path.name} has lost its array {name!r}")
        return ZarrArray(found, self.path / name, "error")


@contextmanager
def creating(target: DataPath, kind: str, attrs: Mapping[str, Any]) -> Iterator[StoreWriter]:
    """Build a store, which appears at ``target`` only if all goes well."""
    attrs = plain_json(attrs)
    with replacing_store(target) as path:
        manifest = {"kind": kind, "version": 1, "complete": False, "attrs": attrs}
        store = FsspecStore(_NewFiles(path), path="")
        group = zarr.create_group(store, zarr_format=3, attributes={"bigsvd": manifest})
        yield StoreWriter(path, group, manifest)
        with warnings.catch_warnings(action="ignore"):  # that format 3 has yet to specify this
            group = zarr.consolidate_metadata(store)
        shown = attrs if kind == "matrix" else {}
        group.update_attributes({**shown, "bigsvd": {**manifest, "complete": True}})


def find_node(path: DataPath) -> Node:
    """Open the array or group at ``path`` for reading, or return None if there is none."""
    with reading(path.name):
        if metadata := read_metadata(path, "zarr.json"):
            version, is_array = 3, metadata["node_type"] == "array"
        elif (is_array := (path / ".zarray").exists()) or (path / ".zgroup").exists():
            version = 2
        else:
            return None
        store = FsspecStore(_Files(path), read_only=True, path="")
        how: dict[str, Any] = {"mode": "r", "zarr_format": version}
        if is_array and metadata:
            return zarr.Array.from_dict(StorePath(store), metadata)
        if is_array:
            return zarr.open_array(store, **how)
        # Consolidated metadata goes stale when rows are appended.
        return zarr.open_group(store, use_consolidated=False, **how)


def own_store(path: DataPath, node: Node) -> OwnStore | None:
    """Return the store at ``path`` if bigsvd wrote it. Refuse one that is unfinished or too new."""
    manifest = node.attrs.get("bigsvd") if isinstance(node, zarr.Group) else None
    if not isinstance(manifest, dict):
        return None
    if (version := manifest.get("version", VERSION)) > VERSION:
        raise InputError(
            f"{path.name} is in version {version} of bigsvd's format, and this bigsvd reads up "
            f"to version {VERSION}; upgrade bigsvd"
        )
    if "copy" in manifest:  # it is being replaced in a bucket, and the copy is whole
        copy = replace(path, fs_path=posixpath.normpath(f"{path.fs_path}/{manifest['copy']}"))
        if isinstance(group := find_node(copy), zarr.Group):
            path, manifest = copy, cast(dict[str, Any], group.attrs.get("bigsvd", {}))
    if not manifest.get("complete"):
        raise InputError(f"{path.name} is unfinished: its write was stopped, or is still going")
    return OwnStore(path, manifest)


def read_metadata(folder: DataPath, *names: str) -> dict[str, Any]:
    """Return the content of the first of these JSON files that is in ``folder``, or else {}."""
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError, KeyError):
            return dict(json.loads((folder / name).read()))
    return {}
