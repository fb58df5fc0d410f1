"""Reads a tensor of a safetensors file in place.

A file is 8 bytes that give the length of a JSON header, that header, and the tensors' raw cells.
The format's own library cannot give bfloat16 to NumPy, nor read part of a file from a URL.
"""

import json
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Box, Stored
from bigsvd.blocks.labels import Frame, Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.io.choosing import positions_named
from bigsvd.io.raw import RawArray
from bigsvd.io.variables import Variable, as_labelled, choose_variable
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.paths import DataPath

INDEX = ".index.json"
"""The ending of the file that says which of a model's shards holds each tensor."""
LONGEST_HEADER = 100_000_000
_DTYPES = {"BOOL": "?", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}


class _BrainFloats(Stored):
    """bfloat16 cells, which are the upper halves of float32 ones."""

    def __init__(self, halves: Stored) -> None:
        self.halves, self.dtype, self.remote = halves, np.dtype(np.float32), halves.remote
        self.shape, self.chunk_edges = halves.shape, halves.chunk_edges

    def read(self, box: Box) -> Array:
        return np.left_shift(self.halves.read(box), 16, dtype=np.uint32).view(self.dtype)

    def footprint(self, box: Box) -> int:
        return self.halves.footprint(box) + self.nbytes(box)


@dataclass(frozen=True, eq=False)
class _Labels:
    """Reads spans of one-dimensional tensors, as an ``Axis.table``."""

    tensors: dict[str, Stored]

    def __call__(self, span: slice) -> Frame:
        import pandas as pd

        return pd.DataFrame({name: x.read((span,)).copy() for name, x in self.tensors.items()})


def read_safetensors(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    """Read the tensor that ``variable=`` names. Integers with one for each row are its labels."""
    wanted = options.variable
    if path.basename.endswith(INDEX):
        shards = json.loads(path.read())["weight_map"]
        wanted = choose_variable(wanted, list(shards), path.name)
        if "/" in shards[wanted]:
            raise InputError(f"{path.name} names a shard outside its folder: {shards[wanted]!r}")
        path = path.sibling(shards[wanted])
    start, header = _header(path)
    try:
        wanted = choose_variable(wanted, [k for k in header if header[k]["shape"][1:]], path.name)
    except ParameterError as error:
        if "-of-" not in path.basename:
            raise
        remedy = f"For a model in shards, read its file that ends in .safetensors{INDEX}"
        raise ParameterError(f"{error}. {remedy}", "variable") from None
    data = as_labelled(Variable(_tensor(path, start, header, wanted)), options, path.name)
    keys = [key for key, x in header.items() if x["shape"] == [data.rows.size]]
    if options.labels is None:
        keys = [key for key in keys if header[key]["dtype"][0] in "IU"]
    else:
        keys = list(positions_named(listed(options.labels), keys, "labels", path.name))
    labels = _Labels({key: _tensor(path, start, header, key) for key in keys})
    return replace(data, rows=replace(data.rows, table=labels)) if keys else data


def _header(path: DataPath) -> tuple[int, dict[str, Any]]:
    """Return where the cells begin, and the description of each tensor."""
    end = 8 + int.from_bytes(path.read(0, 8), "little")
    if end > min(path.size(), LONGEST_HEADER):
        raise InputError(f"{path.name} is cut short, or is not a safetensors file")
    header = json.loads(path.read(8, end))
    header.pop("__metadata__", None)
    return end, header


def _tensor(path: DataPath, start: int, header: dict[str, Any], name: str) -> Stored:
    kind, shape, (first, last) = (header[name][key] for key in ("dtype", "shape", "data_offsets"))
    if kind not in _DTYPES:
        known = "bigsvd reads integers, and floats of 16 bits or more"
        raise InputError(f"the tensor {name!r} of {path.name} holds {kind}; {known}")
    dtype = np.dtype(_DTYPES[kind])
    if min(first, *shape) < 0 or last - first != prod(shape) * dtype.itemsize:
        raise InputError(f"{path.name} is damaged: the bytes of {name!r} do not fit its shape")
    cells = RawArray(path, shape, dtype, start + first)
    return _BrainFloats(cells) if kind == "BF16" else cells
