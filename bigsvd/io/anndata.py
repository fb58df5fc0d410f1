"""AnnData, in memory or stored: X or another of its matrices, labelled by obs and var."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.labels import UNNAMED, Axis, Held, Labelled
from bigsvd.blocks.source import Source
from bigsvd.errors import InputError
from bigsvd.io.datasets import Dataset, candidates, no_such_variable, sparse_group
from bigsvd.io.faults import library
from bigsvd.io.objects import read_object
from bigsvd.io.variables import as_labelled
from bigsvd.options.reading import ReadOptions

if TYPE_CHECKING:
    import pandas as pd


def read_anndata(adata: Any, options: ReadOptions) -> Labelled:
    if adata.isbacked and not adata.is_view:
        from bigsvd.io.hdf5 import read_hdf5
        from bigsvd.io.places import Place

        source = read_hdf5(Place.at(adata.filename), options)
        return _labelled(source.source, options.variable or "X", _tables(adata), source.name)
    matrices = {"X": adata.X, "raw/X": adata.raw.X if adata.raw is not None else None}
    matrices |= {
        f"{x}/{k}": v for x in ("layers", "obsm") for k, v in getattr(adata, x).items() if k
    }
    found = [path for path, matrix in matrices.items() if matrix is not None]
    path = _choose(found, options, "the AnnData")
    matrix = matrices[path].to_memory() if hasattr(matrices[path], "to_memory") else matrices[path]
    return _labelled(read_object(matrix, options).source, path, _tables(adata), "the AnnData")


def read_stored_anndata(dataset: Dataset, options: ReadOptions) -> Labelled:
    found = [x for x in candidates(dataset) if x.startswith(("X", "raw/X", "layers/", "obsm/"))]
    path = _choose(found, options, dataset.name)
    if (source := sparse_group(dataset, path, options)) is None:
        variable = dataset.variable(path)
        assert variable is not None
        source = as_labelled(replace(variable, dims=None), options, dataset.name).source
    read_element = library("anndata", "anndata").io.read_elem
    with warnings.catch_warnings(action="ignore"):  # one for each column of an older file
        return _labelled(source, path, lambda key: read_element(dataset.element(key)), dataset.name)


def _tables(adata: Any) -> Callable[[str], pd.DataFrame]:
    return lambda key: adata.raw.var if key == "raw/var" else getattr(adata, key)


def _choose(found: list[str], options: ReadOptions, name: str) -> str:
    """A layer or an embedding may be named without its folder."""
    wanted = options.variable or "X"
    for path in (wanted, f"layers/{wanted}", f"obsm/{wanted}", f"{wanted}/X"):
        if path in found:
            return path
    raise no_such_variable(wanted, found, name)


def _labelled(
    source: Source, path: str, table: Callable[[str], pd.DataFrame], name: str
) -> Labelled:
    obs, columns = table("obs"), Axis(source.shape[1])
    rows = Axis(len(obs), table=Held(_with_index(obs)))
    if not path.startswith("obsm/"):
        var = table("raw/var" if path == "raw/X" else "var")
        # Gene symbols often repeat; AnnData's own remedy numbers the repeats.
        names = library("anndata.utils", "anndata").make_index_unique(var.index)
        columns = Axis(len(var), np.asarray(names, object), Held(_with_index(var)))
    if (rows.size, columns.size) != source.shape:
        raise InputError(
            f"{name} is damaged: obs and var do not fit {path}, of shape {source.shape}"
        )
    return Labelled(source, rows, columns, name)


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    key = table.index.name or UNNAMED
    return table.reset_index(drop=key in table.columns, names=None if key in table.columns else key)
