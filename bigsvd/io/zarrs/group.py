"""What all the stores that bigsvd writes have in common: a kind, a version and a final mark."""

from __future__ import annotations

import json
import posixpath
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from bigsvd.errors import InputError
from bigsvd.io.faults import reading
from bigsvd.io.paths import DataPath
from bigsvd.io.target import replacing_store
from bigsvd.io.zarrs.array import ZarrArray
from bigsvd.io.zarrs.store import PlaceStore

VERSION = 2
"""The highest version that is read. A store is marked 1 unless it uses something newer."""
Node: TypeAlias = "zarr.Array[Any] | zarr.Group | None"


@dataclass(frozen=True)
class Draft:
    """A store that is being written."""

    place: DataPath
    group: zarr.Group
    mark: dict[str, Any]
    """Goes into the group's ``bigsvd`` attribute when the store is complete."""
    taken: set[str] = field(default_factory=set)

    def unused(self, wish: str) -> str:
        """A name for an array or a dimension, like ``wish`` but safe as a file's name."""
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
        """An array with a checksum on every chunk. Unless ``compressed``, its chunks are raw."""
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
class Written:
    """A complete store of a version that this bigsvd can read."""

    place: DataPath
    mark: Mapping[str, Any]

    def array(self, name: str) -> ZarrArray:
        if not isinstance(found := find_node(self.place / name), zarr.Array):
            raise InputError(f"{self.place.name} has lost its array {name!r}")
        return ZarrArray(found, self.place / name, "lost")


@contextmanager
def drafting(target: DataPath, kind: str, attrs: Mapping[str, Any]) -> Iterator[Draft]:
    """Build a store, which appears at ``target`` only if all goes well."""
    with replacing_store(target) as place:
        mark = {"kind": kind, "version": 1, "complete": False, "attrs": dict(attrs)}
        store = PlaceStore(place, read_only=False)
        group = zarr.create_group(store, zarr_format=3, attributes={"bigsvd": mark})
        yield Draft(place, group, mark)
        with warnings.catch_warnings(action="ignore"):  # that format 3 has yet to specify this
            group = zarr.consolidate_metadata(store)
        shown = attrs if kind == "matrix" else {}
        group.update_attributes({**shown, "bigsvd": {**mark, "complete": True}})


def find_node(place: DataPath) -> Node:
    """The array or group at ``place``, if there is one."""
    with reading(place.name):
        content = _content(place / "zarr.json")
        if content is not None:
            version, is_array = 3, json.loads(content)["node_type"] == "array"
        elif (is_array := (place / ".zarray").exists()) or (place / ".zgroup").exists():
            version = 2
        else:
            return None
        how: dict[str, Any] = {"mode": "r", "zarr_format": version}
        if is_array:
            return zarr.open_array(PlaceStore(place), **how)
        # Consolidated metadata goes stale when rows are appended.
        return zarr.open_group(PlaceStore(place), use_consolidated=False, **how)


def written_by_bigsvd(place: DataPath, node: Node) -> Written | None:
    if not isinstance(node, zarr.Group) or not isinstance(mark := node.attrs.get("bigsvd"), dict):
        return None
    if (version := mark.get("version", VERSION)) > VERSION:
        raise InputError(
            f"{place.name} is in version {version} of bigsvd's format, and this bigsvd reads up "
            f"to version {VERSION}; upgrade bigsvd"
        )
    if "copy" in mark:  # it is being replaced in a bucket, and the copy is whole
        copy = DataPath(place.fs, posixpath.normpath(f"{place.fs_path}/{mark['copy']}"), place.name)
        if isinstance(group := find_node(copy), zarr.Group):
            place, mark = copy, cast(dict[str, Any], group.attrs.get("bigsvd", {}))
    if not mark.get("complete"):
        raise InputError(f"{place.name} is unfinished: its write was stopped, or is still going")
    return Written(place, mark)


def _content(place: DataPath) -> bytes | None:
    try:
        return place.read()
    except (FileNotFoundError, NotADirectoryError, KeyError):
        return None
