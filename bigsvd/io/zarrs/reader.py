"""Reads a matrix from any zarr array or group, given as a path or as an object of zarr's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from bigsvd.blocks.labels import Labelled
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.arrays import Sliced
from bigsvd.io.cf import gap_markers
from bigsvd.io.datasets import Dataset, Outline, read_dataset
from bigsvd.io.formats import ZARR_METADATA
from bigsvd.io.inputs import natural_order
from bigsvd.io.target import MARKER
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.io.zarrs.array import Absence, ZarrArray
from bigsvd.io.zarrs.group import OwnStore, find_node, own_store, read_metadata
from bigsvd.io.zarrs.matrix import read_compressed, read_matrix, values_name
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath


class _OpenGroup(Dataset):
    """The arrays of a group that only zarr itself can reach, such as one in memory."""

    def __init__(self, group: zarr.Group) -> None:
        self.name = "the zarr group"
        self.node: Callable[[str], Any] = lambda path: group.get(path) if path else group

    def paths(self) -> list[str]:
        members = self.node("").members(max_depth=None)
        return sorted(path for path, node in members if isinstance(node, zarr.Array))

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        return _lazy_variable(node) if isinstance(node := self.node(path), zarr.Array) else None

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        return dict(node.attrs) if isinstance(node := self.node(path), zarr.Group) else {}

    def element(self, path: str) -> Any:
        return self.node(path)


class _FileGroup(_OpenGroup):
    """The arrays in the files below ``root``. Each is opened once, when it is first asked for."""

    def __init__(self, root: DataPath, name: str, absence: Absence) -> None:
        self.root, self.name, self.absence = root, name, absence
        self.node = cache(lambda path: find_node(root / path))

    def paths(self) -> list[str]:
        if "http" not in self.root.fs.protocol:
            return list(self._arrays(""))
        with suppress(PermissionError):  # a web server need not list its folders
            if paths := _consolidated(self.root) or list(self._arrays("")):
                return paths
        raise InputError(
            f"{self.name} has neither consolidated metadata nor a listing; check the URL, or name "
            "an array in it with variable="
        )

    def outline(self, path: str) -> Outline:
        """Use the metadata alone, so that a damaged array matters only if it is chosen."""
        try:
            array = self.node(path)
            return Outline(array.shape, array.dtype.kind, dict(array.attrs))
        except InputError:  # it might hold numbers, so it stays a candidate
            metadata = read_metadata(self.root / path, "zarr.json", ".zarray")
            return Outline(tuple(metadata.get("shape", ())), "f", metadata.get("attributes", {}))

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        if not isinstance(array := self.node(path), zarr.Array):
            return None
        names, attrs = _dims_and_attrs(array)
        absence = self.absence
        # A coordinate may well be all zeros, and a band of gaps is not mistaken for data.
        if absence == "error if band" and (coordinate or _is_gap(array.fill_value, attrs)):
            absence = "fill"
        return Variable(ZarrArray(array, self.root / path, absence), names, attrs)

    def _arrays(self, path: str) -> Iterator[str]:
        if "shape" in read_metadata(self.root / path, "zarr.json", ".zarray"):
            yield path
            return
        for name in sorted((self.root / path).children(), key=natural_order):
            if name not in ZARR_METADATA and name[0] != ".":
                yield from self._arrays(f"{path}/{name}".lstrip("/"))


def _dims_and_attrs(array: zarr.Array[Any]) -> tuple[tuple[str, ...] | None, dict[str, Any]]:
    """Return the names of an array's dimensions, if any, and its attributes as CF states them."""
    attrs, fill = dict(array.attrs), array.fill_value
    dims = getattr(array.metadata, "dimension_names", None)
    if "_ARRAY_DIMENSIONS" in attrs:
        dims = attrs.pop("_ARRAY_DIMENSIONS")
        # xarray keeps the marker in fill_value. But 0 is also zarr's default, so it counts
        # only in packed data.
        marks = fill or (fill is not None and {"scale_factor", "add_offset"} & set(attrs))
        if array.metadata.zarr_format == 2 and array.dtype.kind in "iuf" and marks:
            attrs.setdefault("_FillValue", fill)
    names = tuple(map(str, dims)) if isinstance(dims, list | tuple) and all(dims) else None
    return names, attrs


def read_zarr(path: DataPath, options: ReadOptions, budget: Budget | None = None) -> Labelled:
    """Read an array, a matrix that bigsvd wrote, or the chosen array of a group."""
    absence: Absence = "fill" if options.absent_chunks == "fill" else "error if band"
    dataset = _FileGroup(path, path.name, absence)
    node = dataset.node("")
    if isinstance(node, zarr.Array):
        return _read_array(dataset, options)
    if node is None and not options.variable and not dataset.paths():
        raise InputError(f"{path.name} is not a zarr store: it holds no zarr.json or .zarray")
    if (store := own_store(path, node)) and not _is_outdated(store):
        dataset.absence, kind = "error", store.manifest["kind"]
        as_written = options.variable in (None, values_name(store), "X") and not options.rows
        if kind == "matrix" and as_written:
            return read_matrix(store, options)
        if kind == "compressed" and not options.variable:
            return read_compressed(store)
        if kind != "matrix" and not options.variable:
            raise InputError(
                f"{path.name} is a model, not a matrix; open it with bigsvd.load, or choose one "
                "of its arrays with variable="
            )
    return read_dataset(dataset, options)


def read_zarr_object(node: Any, options: ReadOptions) -> Labelled:
    """Read ``node`` by its path if it lies on a disk, which is quicker, and else through zarr."""
    if isinstance(root := getattr(node.store, "root", None), Path):
        return read_zarr(DataPath.at(root / node.path), options)
    if isinstance(node, zarr.Group):
        return read_dataset(_OpenGroup(node), options)
    variable, (folder, _, name) = _lazy_variable(node), node.path.rpartition("/")
    if variable.dims and name:  # its coordinates lie beside it
        with suppress(FileNotFoundError, PermissionError):
            group = zarr.open_group(node.store, path=folder, mode="r")
            return read_dataset(_OpenGroup(group), replace(options, variable=name))
    return as_labelled(replace(variable, name=name or None), options, "the zarr array")


def _lazy_variable(array: zarr.Array[Any]) -> Variable:
    return Variable(Sliced(array, array.chunks), *_dims_and_attrs(array))


def _read_array(dataset: _FileGroup, options: ReadOptions) -> Labelled:
    """Read the array at the dataset's root, with any coordinates from the group around it."""
    path, variable = dataset.root, dataset.variable("")
    assert variable is not None
    parent, _, name = path.fs_path.rpartition("/")
    above = DataPath(path.fs, parent, path.name.rstrip("/").rpartition("/")[0] or ".")
    if variable.dims and _is_group(above):
        absence: Absence = "error" if (above / MARKER).exists() else dataset.absence
        return read_dataset(_FileGroup(above, path.name, absence), replace(options, variable=name))
    return as_labelled(variable, options, path.name)


def _is_group(path: DataPath) -> bool:
    try:
        return isinstance(find_node(path), zarr.Group)
    except InputError:
        if path.remote:  # credentials for an array need not reach the folder above it
            return False
        raise


def _consolidated(root: DataPath) -> list[str]:
    """Return the paths of the arrays that a group's consolidated metadata lists."""
    content = read_metadata(root, "zarr.json", ".zmetadata")
    nodes = (content.get("consolidated_metadata") or content).get("metadata", {})
    arrays = (key for key, x in nodes.items() if "shape" in x and not key.endswith(".zattrs"))
    return sorted((key.removesuffix("/.zarray") for key in arrays), key=natural_order)


def _is_outdated(store: OwnStore) -> bool:
    """Return whether other tools have copied or extended a dense matrix since its manifest."""
    if store.manifest["kind"] != "matrix" or "sparse" in store.manifest:
        return False
    axes, several = store.manifest["axes"], store.manifest.get("variables")
    cells = axes["row"]["size"] * axes["column_0" if several else "column"]["size"]
    first = next(iter(several)) if several else values_name(store)
    return not (store.path / MARKER).exists() or prod(store.array(first).shape) != cells


def _is_gap(fill: Any, attrs: Mapping[str, Any]) -> bool:
    """Return whether the fill value marks a gap, so that absent chunks are only gaps."""
    if not isinstance(fill, np.number | int | float):
        return False
    return bool(np.isnan(fill) or any(fill == marker for marker in gap_markers(attrs)))
