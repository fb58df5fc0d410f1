"""Turns an N-dimensional variable, with its attributes and coordinates, into a labelled matrix."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Flattened, InMemory, Stored
from bigsvd.blocks.labels import Axis, Coordinate, Grid, Labelled, Quantity
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Source
from bigsvd.errors import InputError, ParameterError, nearest
from bigsvd.io.cf import decoded
from bigsvd.options.reading import ReadOptions, listed


@dataclass(frozen=True, eq=False)
class Variable:
    """An array as a file stores it, with the names of its dimensions and its CF attributes."""

    array: Stored
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    file_attrs: Mapping[str, Any] = field(default_factory=dict)
    encoding: Mapping[str, Any] = field(default_factory=dict)
    """The stored dtype and packing attributes, if xarray has decoded the array already."""
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    loaders: Mapping[str, Callable[[], Coordinate]] = field(default_factory=dict)
    """These load the coordinates that only ``maps`` can use: scalars, and those of full size."""

    @property
    def quantity(self) -> Quantity | None:
        described = self.name or self.attrs or self.file_attrs
        return Quantity(self.name, self.attrs, self.file_attrs) if described else None

    def cells(self, options: ReadOptions, name: str) -> Stored:
        """Return the array in real units, with NaN in its gaps."""
        markers = options.numeric_markers()
        return decoded(self.array, self.attrs, name, markers, options.valid_range, self.encoding)


def as_labelled(
    variable: Variable, options: ReadOptions, name: str, cells: Stored | None = None
) -> Labelled:
    """Return the variable as a matrix: the dimensions in ``rows=`` by all the others.

    ``name`` is the input's, for messages. ``cells`` saves calling ``variable.cells`` again.
    """
    shape = variable.array.shape
    if len(shape) < 2:
        raise InputError(f"{name} has the shape {shape}, but a matrix needs two dimensions or more")
    dims = variable.dims or tuple(f"dim_{number}" for number in range(len(shape)))
    rows = _row_dims(dims, options, name)
    columns = [dim for dim in range(len(dims)) if dim not in rows]
    array = cells or variable.cells(options, name)
    source: Source = Flattened(array, rows, name)
    if isinstance(array, InMemory) and rows == [0] and len(shape) == 2:
        source = DenseSource(array.values)
    row_axis, column_axis = (_axis(variable, dims, side) for side in (rows, columns))
    return Labelled(source, row_axis, column_axis, name, quantity=variable.quantity)


def choose_variable(
    wanted: str | None, matrices: list[str], name: str, known: Collection[str] = ()
) -> str:
    """Return ``wanted`` if it is among ``matrices`` or ``known``, or by default the only matrix."""
    if wanted and wanted not in matrices and wanted not in known:
        raise no_such_variable(wanted, matrices or known, name)
    if not wanted and not matrices:
        raise InputError(f"{name} holds no numeric array of two or more dimensions")
    return wanted or only_one(matrices, f"{name} holds several arrays; choose one or more")


def only_one(names: list[str], fault: str) -> str:
    """Return the only one of ``names``, or list them after ``fault`` for the user to choose."""
    if len(names) > 1:
        listing = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
        raise ParameterError(f"{fault} with variable=: {listing}", "variable")
    return names[0]


def no_such_variable(wanted: str, names: Collection[str], name: str) -> ParameterError:
    hint = nearest(wanted, names) if names else "it holds no matrix"
    return ParameterError(f"{name} has no variable {wanted!r}; {hint}", "variable")


def _row_dims(dims: tuple[str, ...], options: ReadOptions, name: str) -> list[int]:
    wanted = list(dict.fromkeys(listed(options.rows))) or [dims[0]]
    for dim in wanted:
        if dim not in dims:
            hint = nearest(dim, dims)
            raise ParameterError(
                f"rows={dim!r} is not a dimension of {name} (where= chooses among rows); {hint}",
                "rows",
            )
    if len(wanted) == len(dims):
        raise ParameterError(f"rows= leaves no dimension of {name} for the columns", "rows")
    return [dims.index(dim) for dim in wanted]


def _axis(variable: Variable, all_dims: tuple[str, ...], side: list[int]) -> Axis:
    """Return the axis that the dimensions ``side`` flatten into. Distinct strings are its names."""
    dims, shape = tuple(all_dims[d] for d in side), tuple(variable.array.shape[d] for d in side)
    own = {key: x for key, x in variable.coords.items() if x.dims and set(x.dims) <= set(dims)}
    if len(dims) == 1 and not own:
        return Axis(shape[0])
    names = own[dims[0]].values if len(dims) == 1 and dims[0] in own else np.empty(0)
    are_names = len(names) > 0 and isinstance(names[0], str) and len(set(names)) == len(names)
    return Axis(prod(shape), names if are_names else None, grid=Grid(dims, shape, own))
