"""Named arrays with labelled axes, as one zarr group: how models are stored."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, plain_json
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, ParameterError
from bigsvd.io.faults import reading
from bigsvd.io.inputs import resolve_latest
from bigsvd.io.paths import DataPath
from bigsvd.io.values import decode_values, encode_values
from bigsvd.io.zarrs.axes import StoredAxis, coordinates_attribute, read_axis, write_axis
from bigsvd.io.zarrs.dense import CHUNK_BYTES, chunk_shape
from bigsvd.io.zarrs.group import Draft, Written, drafting, find_node, written_by_bigsvd

Arrays = Mapping[str, tuple[Sequence[str], Array]]
FILE_EXTENSION = re.compile(r".\.(?!zarr$|v?\d+$)[a-z\d]+$", re.IGNORECASE)
"""Matches a name that has any extension but ``.zarr``. A version or a decimal is not one."""


@dataclass(frozen=True, eq=False)
class Bundle:
    kind: str
    attrs: dict[str, Any]
    arrays: dict[str, Array]
    axes: dict[str, Axis]


def save(
    path: str | os.PathLike[str],
    kind: str,
    attrs: Mapping[str, Any],
    arrays: Arrays,
    axes: Mapping[str, Axis],
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Store ``arrays``, each with its dimensions. One whose axis has a grid is unfolded."""
    with drafting(store_at(path, storage_options), kind, plain_json(attrs)) as draft:
        write_contents(draft, arrays, axes)


def store_at(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> DataPath:
    """Return the place for a zarr store, unless its name promises a file of another format."""
    place = DataPath.at(path, storage_options)
    if FILE_EXTENSION.search(place.basename):
        raise ParameterError(
            f"{place.name} names a file of another format, but a model or a compressed matrix is "
            "saved as a zarr folder; end the name in .zarr",
            "path",
        )
    return place


def load(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Bundle:
    with reading(DataPath.at(path, storage_options).name):
        place = DataPath.at(resolve_latest(os.fspath(path), storage_options), storage_options)
        if not place.exists():
            raise InputError(f"{place.name} does not exist")
        store = written_by_bigsvd(place, find_node(place))
        if store is None or "arrays" not in store.mark:
            raise InputError(f"{place.name} is not a model that bigsvd saved")
        axes = {dim: read_axis(store, x, lazy=False) for dim, x in store.mark["axes"].items()}
        return Bundle(store.mark["kind"], store.mark["attrs"], read_arrays(store), axes)


def write_contents(draft: Draft, arrays: Arrays, axes: Mapping[str, Axis]) -> dict[str, StoredAxis]:
    """Write the axes and the arrays, and note them in the store's mark."""
    plain = {dim for dims, _ in arrays.values() for dim in dims} - set(axes)
    draft.taken.update(name.lower() for name in (*arrays, *plain))
    stored = {dim: write_axis(draft, axis, dim) for dim, axis in axes.items()}
    draft.mark["axes"] = {dim: axis.entry for dim, axis in stored.items()}
    draft.mark["arrays"] = {}
    for name, (dims, values) in arrays.items():
        values, encoding = encode_values(np.asarray(values))
        along = [
            stored.get(dim) or StoredAxis((dim,), (size,), [], {})
            for dim, size in zip(dims, values.shape, strict=True)
        ]
        shape = [size for axis in along for size in axis.shape]
        chunks = chunk_shape(shape, min(CHUNK_BYTES // values.itemsize, prod(shape)))
        names = [dim for axis in along for dim in axis.dims]
        attrs = {**coordinates_attribute(along), **encoding.get("cf", {})}
        array = draft.create(name, names, shape, chunks, values.dtype, attrs)
        unfolded = values.reshape(shape)
        for top in range(0, shape[0], array.chunks[0]) if shape else ():
            array[top : top + chunks[0]] = unfolded[top : top + chunks[0]]
        if not shape:
            array[()] = unfolded
        draft.mark["arrays"][name] = {"shape": values.shape, **encoding}
    return stored


def read_arrays(store: Written) -> dict[str, Array]:
    return {
        name: decode_values(store.array(name).whole(), entry).reshape(entry["shape"])
        for name, entry in store.mark["arrays"].items()
    }
