"""Saves and loads a model as a *bundle*: one zarr group of named arrays with labelled axes."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bigsvd.blocks.labels import Axis, Chosen
from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.errors import InputError, ParameterError
from bigsvd.io.faults import reading
from bigsvd.io.inputs import resolve_latest
from bigsvd.io.values import decode_values, encode_values
from bigsvd.io.zarrs.axes import StoredAxis, coordinates_attribute, read_axis, write_axis
from bigsvd.io.zarrs.dense import CHUNK_BYTES, chunk_shape
from bigsvd.io.zarrs.group import OwnStore, StoreWriter, creating, find_node, own_store
from bigsvd.paths import DataPath, StorageOptions, Url

Arrays = Mapping[str, tuple[Sequence[str], Array]]
"""For each array's name: the names of its dimensions, and its values."""
_FILE_EXTENSION = re.compile(r".\.(?!zarr$|v?\d+$)[a-z\d]+$", re.IGNORECASE)
"""Matches a name that has any extension but ``.zarr``. A version or a decimal is not one."""


class Bundle(NamedTuple):
    """A loaded model: its kind, its JSON attributes, its arrays, and each dimension's labels."""

    kind: str
    attrs: dict[str, Any]
    arrays: dict[str, Array]
    axes: dict[str, Axis]


def save(
    url: Url,
    kind: str,
    attrs: Mapping[str, Any],
    arrays: Arrays,
    axes: Mapping[str, Axis],
    storage_options: StorageOptions = None,
) -> None:
    """Store ``arrays``, each with its dimensions. One whose axis has a grid is unfolded."""
    arrays, axes = dict(arrays), dict(axes)
    choices = {dim: axis.chosen for dim, axis in axes.items() if axis.chosen}
    for dim, choice in choices.items():
        if choice.whole:
            axes[f"all_{dim}"] = choice.whole
            arrays[f"chosen_{dim}"] = [f"chosen_{dim}"], np.asarray(choice.positions)
    with creating(store_at(url, storage_options), kind, attrs) as store:
        store.manifest.update({"chosen": list(choices)} if choices else {})
        if settings := {dim: dict(axis.read_with) for dim, axis in axes.items() if axis.read_with}:
            store.manifest["read_with"] = settings
        write_contents(store, arrays, axes)


def store_at(url: Url, storage_options: StorageOptions) -> DataPath:
    """Return the path for a zarr store, unless its name promises a file of another format."""
    path = DataPath.at(url, storage_options)
    if _FILE_EXTENSION.search(path.basename):
        raise ParameterError(
            f"{path.name} names a file of another format, but a model or a compressed matrix is "
            "saved as a zarr folder; end the name in .zarr",
            "path",
        )
    return path


def load(url: Url, storage_options: StorageOptions = None) -> Bundle:
    with reading(DataPath.at(url, storage_options).name):
        path = DataPath.at(resolve_latest(os.fspath(url), storage_options), storage_options)
        if not path.exists():
            raise InputError(f"{path.name} does not exist")
        store = own_store(path, find_node(path))
        if store is None or "arrays" not in store.manifest:
            raise InputError(f"{path.name} is not a model that bigsvd saved")
        axes = {dim: read_axis(store, dim, lazy=False) for dim in store.manifest.get("axes", ())}
        arrays = read_arrays(store)
    for dim in store.manifest.get("chosen", ()):
        choice = Chosen(axes.pop(f"all_{dim}", None), arrays.pop(f"chosen_{dim}", None))
        axes[dim] = replace(axes[dim], chosen=choice)
    for dim, settings in store.manifest.get("read_with", {}).items():
        axes[dim] = replace(axes[dim], read_with=settings)
    return Bundle(store.manifest["kind"], store.manifest["attrs"], arrays, axes)


def write_contents(
    store: StoreWriter, arrays: Arrays, axes: Mapping[str, Axis]
) -> dict[str, StoredAxis]:
    """Write the axes and the arrays, and note them in the store's manifest."""
    plain = {dim for dims, _ in arrays.values() for dim in dims} - set(axes)
    store.taken.update(name.lower() for name in (*arrays, *plain))
    stored = {dim: write_axis(store, axis, dim) for dim, axis in axes.items()}
    store.manifest["arrays"] = {}
    for name, (dims, values) in arrays.items():
        values, encoding = encode_values(np.asarray(values))
        along = [
            stored.get(dim) or StoredAxis((dim,), (size,))
            for dim, size in zip(dims, values.shape, strict=True)
        ]
        shape = [size for axis in along for size in axis.shape]
        chunks = chunk_shape(shape, min(CHUNK_BYTES // values.itemsize, prod(shape)))
        names = [dim for axis in along for dim in axis.dims]
        attrs = {**coordinates_attribute(along), **encoding.get("cf", {})}
        array = store.create(name, names, shape, chunks, values.dtype, attrs)
        unfolded = values.reshape(shape)
        # A band of chunks at a time, since zarr copies all that it is given at once.
        for band in spans(regular_edges(shape[0], array.chunks[0])) if shape else [()]:
            array[band] = unfolded[band]
        store.manifest["arrays"][name] = {"shape": values.shape, **encoding}
    return stored


def read_arrays(store: OwnStore) -> dict[str, Array]:
    return {
        name: decode_values(store.array(name).whole(), entry).reshape(entry["shape"])
        for name, entry in store.manifest["arrays"].items()
    }
