"""Converts a matrix to the objects of pandas, SciPy, Dask and xarray."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.labels import UNNAMED, Axis, Labelled, Quantity
from bigsvd.blocks.source import Array, Block, Source, grouped_edges
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.io.faults import library
from bigsvd.io.grids import unfolded
from bigsvd.io.output import densified, drain, gathered

if TYPE_CHECKING:
    import pandas as pd

DASK_CHUNK_BYTES = 64_000_000


def to_pandas(data: Labelled, values: Array) -> pd.DataFrame:
    """Put the labels of ``data`` on ``values``, which are its cells, with no copy."""
    import pandas as pd

    names = data.columns.names
    columns = _index(data.columns) if names is None else pd.Index(names)
    return pd.DataFrame(values, _index(data.rows), columns, copy=False)


def to_scipy(data: Labelled, budget: Budget) -> Any:
    from scipy.sparse import csr_array, vstack

    orientation = orient(data.source, budget, "prefer rows")
    source = orientation.direct
    blocks = [csr_array((0, source.shape[1]), dtype=source.layout.dtype)]
    drain(source, lambda _, block: blocks.append(csr_array(block)), budget, f"reading {data.name}")
    whole = vstack(blocks, "csr")
    return whole.T.tocsr() if orientation.by_columns else whole


def to_dask(source: Source, budget: Budget) -> Any:
    """Return a dense Dask array, in chunks of whole rows or columns that split no stored one."""
    import dask.array as da

    orientation = orient(densified(source), budget, "prefer rows")
    source = orientation.direct
    (m, n), dtype = source.shape, source.layout.dtype
    step = DASK_CHUNK_BYTES // max(n * dtype.itemsize, 1)
    heights = np.diff(grouped_edges(source.layout.row_edges, m, step)).tolist() or [0]
    chunks, meta = (tuple(heights), (n,)), np.empty((0, 0), dtype)
    array = da.from_array(_Sliceable(source), chunks, name=False, fancy=False, meta=meta)
    return array.T if orientation.by_columns else array


def to_xarray(data: Labelled, budget: Budget) -> Any:
    xarray, source = library("xarray", "netcdf"), densified(data.source)
    small = source.total_bytes <= DASK_CHUNK_BYTES
    values = gathered(source, data.name, budget) if small else to_dask(source, budget)
    grid = unfolded(data)
    coords = {name: (x.dims, x.values, dict(x.attrs)) for name, x in grid.coords.items()}
    quantity = data.quantity or Quantity()
    array = xarray.DataArray(values.reshape(grid.shape), coords, grid.dims, attrs=quantity.attrs)
    return array.rename(quantity.name)  # which also keeps out the name of a Dask array


class _Sliceable:
    """Adapts a source to ``dask.array.from_array``, which indexes with integers and steps too."""

    ndim = 2

    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.layout.dtype

    def __getitem__(self, key: tuple[slice | int, slice | int]) -> Block:
        spans, picks = [], []
        for index, size in zip((*key, slice(None)), self.shape, strict=False):
            wanted = range(size)[index]
            ends = [wanted] if isinstance(wanted, int) else [*wanted[:1], *wanted[-1:]]
            spans.append(slice(min(ends, default=0), max(ends, default=-1) + 1))
            picks.append(0 if isinstance(wanted, int) else slice(None, None, wanted.step))
        return self.source.read(*spans)[tuple(picks)]


def _index(axis: Axis) -> pd.Index[Any] | None:
    """Return an axis's labels as an index, with one level for each label column."""
    import pandas as pd

    if not axis.labelled:
        return None
    labels = axis.frame()
    if labels.shape[1] > 1:
        return pd.MultiIndex.from_frame(labels)
    name = labels.columns[0]
    index: pd.Index[Any] = pd.Index(labels[name])
    return index.rename(None if name == UNNAMED else name)
