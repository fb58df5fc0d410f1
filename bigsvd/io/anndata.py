"""AnnData, in memory or stored: X or another of its matrices, labelled by obs and var."""

from __future__ import annotations

import warnings
from collections import Counter
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.labels import UNNAMED, Axis, Held, Labelled
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Source
from bigsvd.errors import InputError
from bigsvd.io.datasets import Dataset, candidates, no_such_variable, sparse_group
from bigsvd.io.faults import library
from bigsvd.io.handles import exclusive
from bigsvd.io.hdf5 import Hdf5Dataset
from bigsvd.io.objects import read_object
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import local_budget
from bigsvd.io.variables import as_labelled
from bigsvd.options.reading import ReadOptions

if TYPE_CHECKING:
    import pandas as pd


def read_anndata(adata: Any, options: ReadOptions) -> Labelled:
    """Read what the object holds. Of a backed one, only ``X`` and ``raw.X`` are in its file."""
    held = {
        f"{x}/{k}": getattr(adata, x) for x in ("layers", "obsm") for k in getattr(adata, x) if k
    }
    if adata.isbacked and not adata.file.is_open:
        adata.file.open()
    has_x = "X" in adata.file if adata.isbacked else adata.X is not None
    found = ["X"] * has_x + ["raw/X"] * (adata.raw is not None) + list(held)
    path, name = _choose(found, options, "the AnnData"), "the AnnData"
    if path not in held and adata.isbacked and path in adata.file:
        source, name = _backed(adata, path, options), str(adata.filename)
    else:
        owner = adata.raw if path == "raw/X" else adata
        matrix = held[path][path.partition("/")[2]] if path in held else owner.X
        matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
        source = read_object(matrix, options, local_budget()).source
    var = adata.raw.var if path == "raw/X" else adata.var
    return annotated(source, adata.obs, None if path.startswith("obsm/") else var, name)


def read_stored_anndata(dataset: Dataset, options: ReadOptions) -> Labelled:
    found = [x for x in candidates(dataset) if x.startswith(("X", "raw/X", "layers/", "obsm/"))]
    path = _choose(found, options, dataset.name)
    source, read_element = (
        _stored(dataset, path, options),
        library("anndata", "anndata").io.read_elem,
    )
    with warnings.catch_warnings(action="ignore"):  # one for each column of an older file
        obs, var = read_element(dataset.element("obs")), None
        if not path.startswith("obsm/"):
            var = read_element(dataset.element("raw/var" if path == "raw/X" else "var"))
    return annotated(source, obs, var, dataset.name)


def annotated(source: Source, obs: pd.DataFrame, var: pd.DataFrame | None, name: str) -> Labelled:
    """``source`` with its rows labelled by ``obs``, and its columns by ``var`` if there is one."""
    rows, columns = Axis(len(obs), table=Held(_with_index(obs))), Axis(source.shape[1])
    if var is not None:
        columns = Axis(len(var), _numbered(list(var.index)), Held(_with_index(var)))
    if (rows.size, columns.size) != source.shape:
        raise InputError(f"{name} is damaged: obs and var do not fit its shape {source.shape}")
    return Labelled(source, rows, columns, name)


def _stored(dataset: Dataset, path: str, options: ReadOptions) -> Source:
    if (source := sparse_group(dataset, path, options)) is not None:
        return source
    variable = dataset.variable(path)
    assert variable is not None
    return as_labelled(replace(variable, dims=None), options, dataset.name).source


def _backed(adata: Any, path: str, options: ReadOptions) -> Source:
    """A matrix in the object's file, read in place, less what a view leaves out."""
    with exclusive():
        file = adata.file["/"].file
        file.flush()
        source = _stored(Hdf5Dataset(DataPath.at(adata.filename), file), path, options)
    if not adata.is_view:
        return source
    rows, columns = (np.arange(size) for size in source.shape)
    return Selected(source, rows[adata._oidx], columns[adata._vidx] if path == "X" else None)


def _numbered(names: list[Any]) -> Array:
    """Gene symbols often repeat. As in AnnData, the repeats get the suffixes -1, -2 and so on."""
    taken, seen = set(names), Counter[Any]()
    for place, name in enumerate(names):
        if name in seen:
            seen[name] = next(n for n in count(seen[name] + 1) if f"{name}-{n}" not in taken)
            names[place] = f"{name}-{seen[name]}"
            taken.add(names[place])
        seen.setdefault(name, 0)
    return np.array(names, object)


def _choose(found: list[str], options: ReadOptions, name: str) -> str:
    """A layer or an embedding may be named without its folder."""
    wanted = options.variable or "X"
    for path in (wanted, f"layers/{wanted}", f"obsm/{wanted}", f"{wanted}/X"):
        if path in found:
            return path
    raise no_such_variable(wanted, found, name)


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    key = table.index.name or UNNAMED
    return table.reset_index(drop=key in table.columns, names=None if key in table.columns else key)
