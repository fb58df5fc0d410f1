"""The ``Matrix`` that users hold: lazy cells with labels, and the methods that get them out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike

from bigsvd.blocks.labels import UNNAMED, Axis, Labelled, Quantity, naming_cells
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array, Block, Source, grouped_edges
from bigsvd.blocks.views import Mapped
from bigsvd.errors import ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for, inherited_options, using
from bigsvd.execution.orientation import orient
from bigsvd.io import output, reading, scratch, writing
from bigsvd.io.batches import is_stream
from bigsvd.io.faults import library
from bigsvd.io.fields import holds_variables
from bigsvd.io.grids import projections, unfolded, variables
from bigsvd.matrix.description import describe
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.options.running import RunOptions
from bigsvd.paths import DataPath

if TYPE_CHECKING:
    import pandas as pd

DASK_CHUNK_BYTES = 64_000_000
FEW_CELLS = 100_000
"""An array of up to this many cells is handled at once, since planning would take longer."""


class Matrix:
    """A lazy matrix with labels. Nothing is read or computed until a method asks for the cells.

    It remembers the ``memory``, ``workers`` and ``scratch`` of the call that made it, and uses
    them wherever a later call sets none.
    """

    opened_from: tuple[Any, Any] | None = None
    """The path or the Dataset that it is a variable of, with the options for its storage."""

    def __init__(
        self,
        data: Labelled,
        attrs: Mapping[str, Any] | None = None,
        options: RunOptions | None = None,
    ) -> None:
        """``options`` are remembered for those that the enclosing call leaves unset."""
        self.data = data
        self.attrs = dict(attrs or {})
        """Notes that are stored with it in zarr, such as the spectrum of a generated matrix."""
        self._options = inherited_options(options)

    def __getstate__(self) -> Any:
        """Put any parsed copy of the input into the pickle, so that it outlives this matrix."""
        return scratch.pickled_with_files(vars(self))

    def __setstate__(self, state: Any) -> None:
        vars(self).update(scratch.unpickled_with_files(state[0], state[1], budget_for(local=True)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.source.layout.dtype

    @property
    def columns(self) -> list[Any] | None:
        """The names of the columns, if they have any."""
        names = self.data.columns.names
        return None if names is None else list(names.tolist())

    @property
    def labels(self) -> pd.DataFrame:
        """The labels of the rows."""
        return self.data.rows.frame()

    def to_numpy(self) -> Array:
        """Return all the cells in a new array of shape (m, n), with gaps as NaN."""
        if type(source := self.data.source) is DenseSource and source.values.size <= FEW_CELLS:
            return np.array(source.read(source.all_rows, source.all_columns), order="C")
        with self._computing() as budget:
            return output.gathered(self.data.source, self.data.name, budget)

    def to_scipy(self) -> Any:
        """Return all the cells as a SciPy CSR array."""
        from scipy.sparse import csr_array, vstack

        with self._computing() as budget:
            orientation = orient(self.data.source, budget, "prefer rows")
            source, title = orientation.direct, f"reading {self.data.name}"
            blocks = [csr_array((0, source.shape[1]), dtype=self.dtype)]
            output.drain(source, lambda _, block: blocks.append(csr_array(block)), budget, title)
        whole = vstack(blocks, "csr")
        return whole.T.tocsr() if orientation.by_columns else whole

    def to_pandas(self) -> pd.DataFrame:
        """Return all the cells as a DataFrame, with the labels of the rows as its index."""
        import pandas as pd

        names = self.data.columns.names
        columns = _index(self.data.columns) if names is None else pd.Index(names)
        return pd.DataFrame(self.to_numpy(), _index(self.data.rows), columns, copy=False)

    def to_dask(self) -> Any:
        """Return a lazy, dense Dask array, in chunks of whole rows or of whole columns."""
        import dask.array as da

        budget = budget_for(self._options)
        orientation = orient(output.densified(self.data.source), budget, "prefer rows")
        source, (m, n) = orientation.direct, orientation.direct.shape
        step = DASK_CHUNK_BYTES // max(n * self.dtype.itemsize, 1)
        heights = np.diff(grouped_edges(source.layout.row_edges, m, step)).tolist() or [0]
        chunks, meta = (tuple(heights), (n,)), np.empty((0, 0), self.dtype)
        array = da.from_array(_Sliceable(source), chunks, name=False, fancy=False, meta=meta)
        return array.T if orientation.by_columns else array

    def to_xarray(self) -> Any:
        """Return a DataArray with grids unfolded and labels as coordinates, lazy unless small.

        It has the name and attributes of the variable that the cells came from. Several variables
        give a Dataset.
        """
        xarray = library("xarray", "netcdf")
        if self.data.columns.fields:
            with using(self._options):
                arrays = [Matrix(part).to_xarray() for part in variables(self.data)]
            attrs = (self.data.quantity or Quantity()).file_attrs
            return xarray.Dataset({x.name: x for x in arrays}, attrs=attrs)
        grid = unfolded(self.data)
        small = output.densified(self.data.source).total_bytes <= DASK_CHUNK_BYTES
        values = (self.to_numpy() if small else self.to_dask()).reshape(grid.shape)
        coords = {name: (x.dims, x.values, dict(x.attrs)) for name, x in grid.coords.items()}
        quantity = self.data.quantity or Quantity()
        attrs, scalars = projections(quantity.attrs)
        coords |= {key: ((), np.array(0), x) for key, x in scalars.items()}
        array = xarray.DataArray(values, coords, grid.dims, attrs=attrs)
        return array.rename(quantity.name)  # which also keeps out the name of a Dask array

    def write(
        self,
        path: str | os.PathLike[str],
        *,
        dtype: DTypeLike | None = None,
        vector: str | None = None,
        chunks: int | Sequence[int] | None = None,
        overwrite: bool = False,
        attrs: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        memory: int | str | None = None,
    ) -> None:
        """Stream to .zarr, .parquet, .feather, .csv, .tsv, .npy, .nc, .h5ad or .png.

        It appears whole or not at all, and replaces an earlier result of bigsvd's. ``overwrite``
        also lets it replace any other file, though never a folder. ``chunks`` (rows, or rows and
        columns) and ``attrs`` are for zarr. ``dtype`` is the float type to store. In Parquet and
        Feather, ``vector`` names one column of lists that holds the rows.
        """
        sizes = listed(chunks)
        if len(sizes) > 2 or not all(isinstance(x, int | np.integer) and x > 0 for x in sizes):
            raise ParameterError(f"chunks={chunks!r} should be one or two counts", "chunks")
        target, notes = DataPath.at(path, storage_options), {**self.attrs, **(attrs or {})}
        with using(RunOptions(memory=memory)), self._computing() as budget:
            counts, form = [int(x) for x in sizes], writing.form_of(dtype, vector)
            writing.write(self.data, target, counts, overwrite, notes, budget, form)

    def map_blocks(self, function: Callable[[Any], Any]) -> Matrix:
        """Return a lazy view through ``function``, which gets blocks of whole rows.

        It must treat each row on its own, and give one row for each. The columns keep their
        labels if their number stays the same. The variable's name and units are dropped, since
        the function may change them.
        """
        source = Mapped(self.data.source, function)
        width = source.shape[1]
        columns = self.data.columns if width == self.shape[1] else Axis(width)
        with using(inherited_options(self._options)):
            return Matrix(replace(self.data, source=source, columns=columns, quantity=None))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_numpy(), dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return repr(describe(self.data))

    def _repr_html_(self) -> str:
        return describe(self.data)._repr_html_()

    @contextmanager
    def _computing(self) -> Iterator[Budget]:
        """Give the budget for reading the cells, and name any bad cell by its input's labels."""
        with naming_cells(self.data.origin) if self.data.origin else nullcontext():
            yield budget_for(self._options)


def as_matrix(value: Any, options: ReadOptions | None = None) -> Matrix:
    """Open ``value``, which is anything that ``read`` takes, as a Matrix."""
    options = options or ReadOptions()
    if isinstance(filled := getattr(value, "filled", None), Matrix):
        value = filled  # the result of impute stands for its matrix, as in a pipeline
    if isinstance(value, Matrix):
        data = reading.read(value.data, options, budget_for(local=True))
        with using(inherited_options(value._options)):
            matrix = Matrix(data, value.attrs if data is value.data else None)
    else:
        several = isinstance(value, list | tuple) and len(value) > 0
        parts = value
        if several and any(isinstance(x, Matrix) for x in value):
            parts = [x.data if isinstance(x, Matrix) else x for x in value]
        data = reading.read(parts, options, budget_for(local=True))
        matrix, value = Matrix(data, data.attrs), value[0] if several else value
    if isinstance(value, Matrix):
        matrix.opened_from = value.opened_from
    elif isinstance(value, str | os.PathLike) or hasattr(value, "data_vars"):
        matrix.opened_from = value, options.storage_options
    return matrix


def as_matrix_for(model: Any, value: Any, options: ReadOptions) -> Matrix:
    """Open ``value`` for a ``model``, with the ``variable=`` and ``missing=`` of its fit.

    Each applies unless ``options`` has its own, or ``value`` has no use for it.
    """
    columns: Axis | None = getattr(model, "input_columns", None)
    if columns is None:
        return as_matrix(value, options)
    if columns.fields and options.variable is None and holds_variables(value):
        options = replace(options, variable=cast(Any, [x.name for x in columns.fields]))
    repeated = {name: x for name, x in columns.read_with.items() if getattr(options, name) is None}
    if not (holds_variables(value) or hasattr(value, "layers")):
        repeated.pop("variable", None)
    while True:
        try:
            return _with_named_columns(model, columns, value, replace(options, **repeated))
        except ParameterError as error:
            if error.parameter not in repeated or is_stream(value):  # It can be read only once.
                raise
            del repeated[error.parameter]


def _with_named_columns(model: Any, columns: Axis, value: Any, options: ReadOptions) -> Matrix:
    """Open ``value``. If the model's ``columns`` were chosen by name, choose them again.

    A reader must know that beforehand, or it may refuse, drop or take for labels some columns.
    """
    parsed = all(
        isinstance(x, str | os.PathLike) or hasattr(type(x), "dtypes") for x in listed(value)
    )
    unchosen = options.columns is None and not options.transpose
    if parsed and unchosen and columns.chosen and columns.names is not None:
        categories = [x.name for x in getattr(model, "categories", ()) if x.column is None]
        names: list[Any] = columns.headings() + categories
        with suppress(ParameterError):  # Matching the columns will say what it lacks.
            matrix = as_matrix(value, replace(options, columns=names))
            if matrix.columns and {*matrix.data.columns.headings()} <= {*names}:
                return matrix
    return as_matrix(value, options)


class _Sliceable:
    """Adapts a source to ``dask.array.from_array``, which indexes with integers and steps too."""

    ndim = 2

    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.layout.dtype

    def __getitem__(self, key: tuple[slice | int, slice | int]) -> Block:
        """Read the spans that cover ``key``, and then apply its steps and integers."""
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
