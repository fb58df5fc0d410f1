"""Opens any zarr store: an array, a group, or a result of bigsvd's."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
import zarr

from bigsvd.blocks.labels import Labelled
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.cf import gap_markers
from bigsvd.io.datasets import Dataset, Outline, read_dataset
from bigsvd.io.formats import ZARR_METADATA
from bigsvd.io.inputs import natural_order
from bigsvd.io.paths import DataPath
from bigsvd.io.target import SEAL
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.io.zarrs.array import Absence, ZarrArray
from bigsvd.io.zarrs.group import Written, find_node, written_by_bigsvd
from bigsvd.io.zarrs.matrix import read_matrix, values_name
from bigsvd.options.reading import ReadOptions


class ZarrDataset(Dataset):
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
        """From the metadata alone, so that an array that cannot be read stops only its reader."""
        try:
            array: Any = self.node(path)
            return Outline(array.shape, array.dtype.kind, dict(array.attrs))
        except InputError:  # it might hold numbers, so it stays a candidate
            metadata = _metadata(self.root / path)
            return Outline(tuple(metadata.get("shape", ())), "f", metadata.get("attributes", {}))

    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        if not isinstance(array := self.node(path), zarr.Array):
            return None
        names, attrs = dims_and_attrs(array)
        absence = self.absence
        if absence == "suspect" and (coordinate or _is_gap(array.fill_value, attrs)):
            absence = "fill"
        return Variable(ZarrArray(array, self.root / path, absence), names, attrs)

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        node = self.node(path)
        attrs = node.attrs if isinstance(node, zarr.Group) else {}
        return {key: value for key, value in attrs.items() if key != "bigsvd"}

    def element(self, path: str) -> Any:
        return self.node(path)

    def _arrays(self, path: str) -> Iterator[str]:
        if "shape" in _metadata(self.root / path):
            yield path
            return
        for name in sorted((self.root / path).children(), key=natural_order):
            if name not in ZARR_METADATA and name[0] != ".":
                yield from self._arrays(f"{path}/{name}".lstrip("/"))


def dims_and_attrs(array: zarr.Array[Any]) -> tuple[tuple[str, ...] | None, dict[str, Any]]:
    """The names of an array's dimensions, if it has any, and its attributes as CF states them."""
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


def read_zarr(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    absence: Absence = "fill" if options.absent_chunks == "fill" else "suspect"
    dataset = ZarrDataset(place, place.name, absence)
    node = dataset.node("")
    if isinstance(node, zarr.Array):
        return _read_array(dataset, options)
    if node is None and not options.variable and not dataset.paths():
        raise InputError(f"{place.name} is not a zarr store: it holds no zarr.json or .zarray")
    if (store := written_by_bigsvd(place, node)) and not _reworked(store):
        dataset.absence, kind = "lost", store.mark["kind"]
        if (
            kind == "matrix"
            and options.variable in (None, values_name(store), "X")
            and not options.rows
        ):
            return read_matrix(store, options)
        if kind == "compressed" and not options.variable:
            from bigsvd.io.compressed import read_compressed

            return read_compressed(store)
        if kind != "matrix" and not options.variable:
            raise InputError(
                f"{place.name} is a model, not a matrix; open it with bigsvd.load, or choose one "
                "of its arrays with variable="
            )
    return read_dataset(dataset, options)


def _read_array(dataset: ZarrDataset, options: ReadOptions) -> Labelled:
    """An array's coordinates lie beside it, if it is in a group."""
    place, variable = dataset.root, dataset.variable("")
    assert variable is not None
    parent, _, name = place.fs_path.rpartition("/")
    above = DataPath(place.fs, parent, place.name.rstrip("/").rpartition("/")[0] or ".")
    if variable.dims and _is_group(above):
        absence: Absence = "lost" if (above / SEAL).exists() else dataset.absence
        return read_dataset(
            ZarrDataset(above, place.name, absence), replace(options, variable=name)
        )
    return as_labelled(variable, options, place.name)


def _is_group(place: DataPath) -> bool:
    try:
        return isinstance(find_node(place), zarr.Group)
    except InputError:
        if place.remote:  # credentials for an array need not reach the folder above it
            return False
        raise


def _metadata(place: DataPath, names: tuple[str, ...] = ("zarr.json", ".zarray")) -> dict[str, Any]:
    """The content of the first of these JSON files that is in the folder ``place``."""
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError, KeyError):
            return dict(json.loads((place / name).read()))
    return {}


def _consolidated(root: DataPath) -> list[str]:
    """The paths of the arrays that a group's consolidated metadata lists."""
    content = _metadata(root, ("zarr.json", ".zmetadata"))
    nodes = (content.get("consolidated_metadata") or content).get("metadata", {})
    arrays = (key for key, x in nodes.items() if "shape" in x and not key.endswith(".zattrs"))
    return sorted((key.removesuffix("/.zarray") for key in arrays), key=natural_order)


def _reworked(store: Written) -> bool:
    """Whether other tools have copied a dense matrix or appended to it, outdating its mark."""
    if store.mark["kind"] != "matrix" or "sparse" in store.mark:
        return False
    cells = prod(axis["size"] for axis in store.mark["axes"].values())
    return not (store.place / SEAL).exists() or prod(store.array(values_name(store)).shape) != cells


def _is_gap(fill: Any, attrs: Mapping[str, Any]) -> bool:
    if not isinstance(fill, np.number | int | float):
        return False
    return bool(np.isnan(fill) or any(fill == marker for marker in gap_markers(attrs)))
