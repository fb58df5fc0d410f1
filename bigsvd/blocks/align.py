"""Matches the columns of a matrix to those of a model, or of another file."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count
from operator import methodcaller
from typing import Any

import numpy as np

from bigsvd.blocks.fields import SideBySide, separate
from bigsvd.blocks.labels import REFERENCE, Axis, Grid, Labelled, Quantity, require_same_quantity
from bigsvd.blocks.regions import INDEX, taken
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Source
from bigsvd.blocks.units import full_circle
from bigsvd.errors import InputError

Periods = dict[str, float | None]
"""The coordinates that two grids share, each with its period if it is a longitude."""
_ROUNDING = 2e-7
"""The relative error of a coordinate that was stored as float32."""


def aligned(data: Labelled, columns: Axis, against: str) -> Labelled:
    """Return ``data`` reordered to have exactly ``columns``, or refuse it, naming ``against``.

    Columns match by name, or by coordinates; by position only where they have neither in common.
    A grid's axes may run in either direction, and its longitudes may start anywhere. If
    ``columns`` were chosen among more, ``data`` may have those others too.
    """
    own, order = data.columns, None
    if own is columns:
        return data
    if own.table and columns.table:
        _require_same_alleles(data, columns, against)
    chosen = columns.chosen
    already = own.chosen and own.size == columns.size
    if chosen and chosen.whole and own.size == chosen.whole.size and not already:
        data = aligned(data, chosen.whole, against)
        return replace(data, source=taken(data.source, chosen.positions), columns=columns)
    if columns.fields and (own.fields or own.grid):
        return replace(data, source=_by_field(data, columns, against), columns=columns)
    has, needs = _names(own, columns), _names(columns, own)
    if has is not None and needs is not None:
        order = _by_name(has, needs, data, against, bool(chosen))
    elif own.grid and columns.grid:
        order = _by_coordinates(own.grid, columns.grid, data.name, against)
    elif names := _grid_and_table(own, columns):
        order = _by_name(*names, data, against, bool(chosen))
    elif own.size != columns.size:
        raise InputError(f"{data.name} has {own.size} columns, but {against} has {columns.size}")
    if order is None or np.array_equal(order, np.arange(own.size)):
        return replace(data, columns=columns if columns.labelled or columns.grid else own)
    return replace(data, source=Selected(data.source, None, order), columns=columns)


def _by_field(data: Labelled, columns: Axis, against: str) -> Source:
    """Match each of the variables in ``columns`` by itself, in its units too."""
    parts, sources = separate(data), []
    for field in columns.fields:
        if (part := parts.get(field.name)) is None:
            raise InputError(f"{data.name} has no variable {field.name!r}, which {against} has")
        own, wanted = part.columns, field.columns.grid
        if own.grid and wanted and not {*own.grid.dims} <= {*wanted.dims}:  # as it was written
            own = replace(
                own, grid=own.grid.renamed(methodcaller("removesuffix", f"_{field.name}"))
            )
        part = replace(part, columns=own, name=f"{field.name} in {data.name}")
        require_same_quantity(part, Quantity(field.name, field.attrs), against)
        sources.append(aligned(part, field.columns, against).source)
    return SideBySide(sources)


def _require_same_alleles(data: Labelled, columns: Axis, against: str) -> None:
    """Refuse genotypes that count the other allele of a marker, as PLINK 1 may choose to."""
    axes = data.columns, columns
    if any(x.names is None or REFERENCE not in x.titles for x in axes):
        return
    has, needs = (x.frame()[REFERENCE].astype(str).set_axis(x.names) for x in axes)  # type: ignore[arg-type]
    has, needs = (has, needs) if has.index.equals(needs.index) else has.align(needs, "inner")
    if len(odd := has.index[has.to_numpy() != needs.to_numpy()]):
        raise InputError(
            f"{data.name} has another REF allele than {against} in {_some(list(odd))}, so its "
            "counts mean something else; make them agree, as with plink2 --ref-allele force"
        )


def _names(axis: Axis, other: Axis) -> Array | None:
    """Return the names of ``axis``, or 0, 1, ... if it has none and ``other`` has those names."""
    if axis.names is not None or other.names is None or axis.grid:
        return axis.names
    numbered = axis.size == other.size and set(other.names.tolist()) == set(range(axis.size))
    return np.arange(axis.size) if numbered else None


def made_unique(names: list[Any]) -> Array:
    """Give repeats of a name the suffixes -1, -2 and so on, as AnnData does to gene symbols."""
    import pandas as pd

    taken, suffixes = set(names), defaultdict[Any, Any](lambda: count(1))
    for position in np.flatnonzero(pd.Index(names).duplicated()):
        spellings = (f"{names[position]}-{n}" for n in suffixes[names[position]])
        names[position] = next(x for x in spellings if x not in taken)
        taken.add(names[position])
    return np.array(names, object)


def require_unique(names: list[str], name: str) -> None:
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise InputError(f"{name} has more than one column named {repeated!r}; rename or drop one")


def _grid_and_table(own: Axis, wanted: Axis) -> tuple[Array, Array] | None:
    """Return names for both axes, if one is a table headed by the other's grid coordinates."""
    table, gridded = (wanted, own) if own.names is None else (own, wanted)
    if table.names is None or not (gridded.grid and gridded.grid.coords):
        return None
    names, coords = table.headings(), gridded.grid.coords
    dim, *more_dims = gridded.grid.dims
    cells = [str(x) for x in coords[dim].values] if dim in coords and not more_dims else None
    if cells is None or sorted(cells) != sorted(names):
        if not all(name.partition("=")[0] in coords for name in names):
            return None
        cells = gridded.headings()
    of_table, of_grid = np.array(names, object), np.array(cells, object)
    return (of_table, of_grid) if table is own else (of_grid, of_table)


def _by_name(
    own: Array, wanted: Array, data: Labelled, against: str, among_more: bool
) -> Array | None:
    """Return the position in ``own`` of each ``wanted`` name, or None if they are in order."""
    if own.dtype == wanted.dtype and np.array_equal(own, wanted):
        return None
    # As text, since a CSV file calls "1960" what a DataFrame calls 1960.
    has, needs = [str(x) for x in own], [str(x) for x in wanted]
    require_unique(has, data.name)
    positions = {key: i for i, key in enumerate(has)}
    faults = []
    if absent := [key for key in needs if key not in positions]:
        faults.append(f"lacks {_some(absent)}, which {against} has")
        if labels := [key for key in data.rows.titles if key in absent]:
            faults[0] += f" ({labels[0]!r} was read as a label; see labels=)"
    if not among_more and (extra := sorted(set(has) - set(needs), key=positions.__getitem__)):
        faults.append(f"has {_some(extra)}, which {against} lacks (choose with columns=)")
    if faults:
        raise InputError(f"{data.name} {', and '.join(faults)}")
    return np.array([positions[key] for key in needs])


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    noun = "columns" if len(names) > 1 else "column"
    return f"the {noun} {', '.join(map(repr, names[:3]))}{more}"


def _by_coordinates(own: Grid, wanted: Grid, name: str, against: str) -> Array | None:
    """Return, for each cell of ``wanted``, the position of the cell of ``own`` that lies there."""
    sizes, needed = (dict(zip(x.dims, x.shape, strict=True)) for x in (own, wanted))
    periods = {
        key: full_circle(key, x.attrs) or full_circle(key, own.coords[key].attrs)
        for key, x in wanted.coords.items()
        if key in own.coords and x.attrs != INDEX
    }
    if sizes != needed:
        if own.shape == wanted.shape and not (own.coords and wanted.coords):
            return None
        # A list of points may hold the very cells of a map.
        if periods and len(wanted.dims) == 1 and wanted.shape[0] == np.prod(own.shape):
            points = _by_points(own, wanted, periods)
            if points is not None and not _first_difference(own, wanted, points, periods):
                return points
        raise InputError(f"{name} has the grid {sizes}, but {against} has {needed}")
    cells = np.arange(np.prod(own.shape)).reshape(own.shape)
    cells = cells.transpose([own.dims.index(dim) for dim in wanted.dims])
    for along, dim in enumerate(wanted.dims):
        if dim in periods:
            # The plain values break the tie between longitudes of 0 and 360.
            values = (grid.coords[dim].values for grid in (own, wanted))
            keys = ([_sort_key(x, None), _sort_key(x, periods[dim])] for x in values)
            cells = cells.take(_pairing(*keys), along)
    order = cells.ravel()
    fault = _first_difference(own, wanted, order, periods)
    if fault and (scattered := _by_points(own, wanted, periods)) is not None:
        order, fault = scattered, _first_difference(own, wanted, scattered, periods)
    if fault:
        raise InputError(
            f"{name} has {fault[0]} where {against} has {fault[1]}; put both on one grid"
        )
    return np.asarray(order)


def _by_points(own: Grid, wanted: Grid, periods: Periods) -> Array | None:
    """Pair the cells of a curvilinear grid or a list of points, or return None if two coincide."""
    cells = np.arange(np.prod(own.shape))
    spanned = {dim for key in periods for dim in wanted.coords[key].dims}

    def keys(grid: Grid) -> list[Array]:
        index = dict(zip(grid.dims, np.unravel_index(cells, grid.shape), strict=True))
        located = [_sort_key(grid.flat(key, cells), period) for key, period in periods.items()]
        return located + [index[dim] for dim in wanted.dims if dim not in spanned]

    needs = keys(wanted)
    in_order = np.lexsort(needs)
    repeated = np.all([x[in_order[1:]] == x[in_order[:-1]] for x in needs], axis=0)
    return None if repeated.any() else _pairing(keys(own), needs)


def _pairing(has: list[Array], needs: list[Array]) -> Array:
    """Return, for each item of ``needs``, the item of ``has`` of equal rank under ``lexsort``."""
    return np.asarray(np.lexsort(has)[np.argsort(np.lexsort(needs))])


def _sort_key(values: Array, period: float | None) -> Array:
    if period and values.dtype.kind in "iuf":  # a hair under 0 is rounding, and sorts as 0
        return np.asarray((values.astype(float) + _ROUNDING * period) % period)
    return values.astype(str) if values.dtype == object else values


def _first_difference(
    own: Grid, wanted: Grid, order: Array, periods: Periods
) -> tuple[str, str] | None:
    """Describe the first coordinate of ``own``, in ``order``, that differs, on both sides."""
    for key, period in periods.items():
        has, needs = own.flat(key, order), wanted.flat(key, np.arange(len(order)))
        if len(odd := np.flatnonzero(~_same(has, needs, period))):
            return f"{key}={has[odd[0]]}", f"{key}={needs[odd[0]]}"
    return None


def _same(a: Array, b: Array, period: float | None) -> Array:
    """Compare coordinates cell by cell, allowing for float32 rounding and for whole periods."""
    if a.dtype.kind not in "iuf" or b.dtype.kind not in "iuf":
        return np.asarray(a == b)
    if a.dtype.kind == b.dtype.kind == "f":
        slack = 1e-9 * np.nanmax(np.abs(b))
        same = np.isclose(a, b, rtol=_ROUNDING, atol=slack, equal_nan=True)
    else:
        same = a == b
    if period:
        turns = (a.astype(float) - b) / period
        same |= (np.abs(turns) > 0.5) & (np.abs(turns - turns.round()) <= _ROUNDING)
    return np.asarray(same)
