"""A user's own zarr Array or Group, in any store."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import zarr

from bigsvd.blocks.labels import Labelled
from bigsvd.io.datasets import Dataset, read_dataset
from bigsvd.io.objects import Lazy
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import local_budget
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.io.zarrs.reader import dims_and_attrs, read_zarr
from bigsvd.options.reading import ReadOptions


class _OpenGroup(Dataset):
    """A group that only zarr itself can reach, such as one in memory."""

    name = "the zarr group"

    def __init__(self, group: zarr.Group) -> None:
        self.group = group

    def paths(self) -> list[str]:
        members = self.group.members(max_depth=None)
        return sorted(path for path, node in members if isinstance(node, zarr.Array))

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        return _variable(node) if isinstance(node := self.element(path), zarr.Array) else None

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        return dict(node.attrs) if isinstance(node := self.element(path), zarr.Group) else {}

    def element(self, path: str) -> Any:
        return self.group.get(path) if path else self.group


def read_zarr_object(node: Any, options: ReadOptions) -> Labelled:
    """Read ``node`` by its path if it lies on a disk, which is quicker, and else through zarr."""
    if isinstance(root := getattr(node.store, "root", None), Path):
        return read_zarr(DataPath.at(root / node.path), options, local_budget())
    if isinstance(node, zarr.Group):
        return read_dataset(_OpenGroup(node), options)
    variable, (folder, _, name) = _variable(node), node.path.rpartition("/")
    if variable.dims and name:  # its coordinates lie beside it
        with suppress(FileNotFoundError, PermissionError):
            group = zarr.open_group(node.store, path=folder, mode="r")
            return read_dataset(_OpenGroup(group), replace(options, variable=name))
    return as_labelled(replace(variable, name=name or None), options, "the zarr array")


def _variable(array: zarr.Array[Any]) -> Variable:
    return Variable(Lazy(array, array.chunks), *dims_and_attrs(array))
