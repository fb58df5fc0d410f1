"""An N-dimensional variable, with its coordinates, as a labelled matrix."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from bigsvd.blocks.flattened import Flattened, InMemory, Stored
from bigsvd.blocks.labels import Axis, Coordinate, Grid, Labelled, Quantity
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array, Source
from bigsvd.errors import InputError, ParameterError, nearest
from bigsvd.io.cf import decoded
from bigsvd.options.reading import ReadOptions, listed


@dataclass(frozen=True, eq=False)
class Variable:
    array: Stored
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    file_attrs: Mapping[str, Any] = field(default_factory=dict)
    encoding: Mapping[str, Any] = field(default_factory=dict)
    """The stored dtype and packing attributes, if xarray has decoded the array already."""


def as_labelled(
    variable: Variable,
    options: ReadOptions,
    name: str,
    coords: Mapping[str, Coordinate] | None = None,
    cells: Stored | None = None,
) -> Labelled:
    """The variable as a matrix. ``cells`` is its ``cells_of``, if the caller has that already."""
    shape = variable.array.shape
    if len(shape) < 2:
        raise InputError(f"{name} has the shape {shape}, but a matrix needs two dimensions or more")
    dims = variable.dims or tuple(f"dim_{number}" for number in range(len(shape)))
    rows = _row_dims(dims, options, name)
    columns = [dim for dim in range(len(dims)) if dim not in rows]
    array = cells or cells_of(variable, options, name)
    source: Source = Flattened(array, rows, name)
    if isinstance(array, InMemory) and rows == [0] and len(shape) == 2:
        source = DenseSource(array.values)
    down, across = (
        _axis(tuple(dims[d] for d in side), tuple(shape[d] for d in side), coords or {})
        for side in (rows, columns)
    )
    return Labelled(source, down, across, name, quantity=quantity_of(variable))


def cells_of(variable: Variable, options: ReadOptions, name: str) -> Stored:
    """The variable's array in real units, with NaN in its gaps."""
    markers, ranged = options.numeric_markers(), options.valid_range
    return decoded(variable.array, variable.attrs, name, markers, ranged, variable.encoding)


def quantity_of(variable: Variable) -> Quantity | None:
    described = variable.name or variable.attrs or variable.file_attrs
    return Quantity(variable.name, variable.attrs, variable.file_attrs) if described else None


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


def _axis(dims: tuple[str, ...], shape: tuple[int, ...], coords: Mapping[str, Coordinate]) -> Axis:
    own = {key: x for key, x in coords.items() if x.dims and set(x.dims) <= set(dims)}
    if len(dims) == 1 and not own:
        return Axis(shape[0])
    keys = own[dims[0]].values if len(dims) == 1 and dims[0] in own else None
    names = keys if keys is not None and _are_names(keys) else None
    return Axis(prod(shape), names, grid=Grid(dims, shape, own))


def _are_names(values: Array) -> bool:
    return len(values) > 0 and isinstance(values[0], str) and len(set(values)) == len(values)
