"""Stacks several matrices, each below the last, if their labels and units agree."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, reduce
from heapq import nlargest

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.align import aligned
from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import (
    UNNAMED,
    Axis,
    Frame,
    Grid,
    Labelled,
    Quantity,
    require_same_quantity,
)
from bigsvd.blocks.source import (
    Array,
    Block,
    Edges,
    Layout,
    Source,
    length,
    overlaps,
    regular_edges,
)
from bigsvd.blocks.units import same_unit
from bigsvd.errors import InputError

_PIECE_BYTES = 250_000
"""A part with no chunks, among parts that have them, gets an edge after this many bytes."""
_REMOTE_PARTS = 8
"""How many of a block's parts are read at once, if they wait for a network."""


class Stacked(Source):
    """Sources of equal width as one, in the widest of their dtypes, and sparse if all are."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = list(sources)
        layouts = [source.layout for source in sources]
        self.edges = np.cumsum([0, *(layout.shape[0] for layout in layouts)])
        sparse = all(x.sparse and x.absent_missing == layouts[0].absent_missing for x in layouts)
        column_edges = [x.column_edges for x in layouts if x.column_edges is not None]
        stored = {layout.stored_dtype for layout in layouts}
        self.layout = Layout(
            (int(self.edges[-1]), layouts[0].shape[1]),
            np.result_type(*{layout.dtype for layout in layouts}),
            self._row_edges(),
            reduce(np.intersect1d, column_edges) if column_edges else None,
            nnz=sum(layout.nnz or 0 for layout in layouts) if sparse else None,
            absent_missing=sparse and layouts[0].absent_missing,
            resident=all(layout.resident for layout in layouts),
            remote=any(layout.remote for layout in layouts),
            divisible=any(layout.divisible for layout in layouts),
            stored_dtype=stored.pop() if len(stored) == 1 else None,
        )

    def read(self, rows: slice, columns: slice) -> Block:
        parts, dtype = self._parts(rows), self.layout.dtype
        if self.layout.sparse:
            from scipy.sparse import csr_array, vstack

            blocks = [source.read(span, columns) for source, span in parts]
            return vstack(blocks or [csr_array((0, length(columns)))], "csr", dtype)
        if len(parts) == 1:
            return _dense(*parts[0], columns).astype(dtype, copy=False)
        block = buffers.empty((length(rows), length(columns)), dtype)
        targets = np.split(block, np.cumsum([length(span) for _, span in parts]))

        def fill(part: tuple[Source, slice], target: Array) -> None:
            target[:] = _dense(*part, columns)

        with ThreadPoolExecutor(_REMOTE_PARTS) as pool:
            list((pool.map if self.layout.remote else map)(fill, parts, targets))
        return block

    def nbytes(self, rows: slice, columns: slice) -> int:
        if not self.layout.sparse:
            return super().nbytes(rows, columns)
        return sum(source.nbytes(span, columns) for source, span in self._parts(rows))

    def footprint(self, rows: slice, columns: slice) -> int:
        reading = [source.footprint(span, columns) for source, span in self._parts(rows)]
        at_once = _REMOTE_PARTS if self.layout.remote else 1
        held = sum(reading if self.layout.sparse else nlargest(at_once, reading))
        return held + self.nbytes(rows, columns)

    def _parts(self, rows: slice) -> list[tuple[Source, slice]]:
        return [(self.sources[index], span) for index, span in overlaps(self.edges, rows)]

    def _row_edges(self) -> Edges:
        if all(source.layout.row_edges is None for source in self.sources):
            return None
        edges = []
        for top, source in zip(self.edges, self.sources, strict=False):
            own, size = source.layout.row_edges, source.total_bytes
            if own is None:
                own = regular_edges(source.shape[0], source.shape[0] * _PIECE_BYTES // (size + 1))
            edges.append(top + own)
        return np.unique(np.concatenate(edges))


def _dense(source: Source, rows: slice, columns: slice) -> Array:
    return dense(source.read(rows, columns), source.layout.absent_missing)


def stacked(parts: Sequence[Labelled], name: str) -> Labelled:
    """Return the parts as one matrix, with their columns matched to those of the first."""
    first = parts[0]
    if len(parts) == 1:
        return first
    quantity = _common_quantity(parts)
    _require_same_label_units(parts)
    source = Stacked([aligned(part, first.columns, first.name).source for part in parts])
    rows = _joined_rows(parts, source.edges)
    originals = tuple(x for part in parts for x in part.originals)
    return Labelled(source, rows, first.columns, name, quantity=quantity, originals=originals)


def _common_quantity(parts: Sequence[Labelled]) -> Quantity | None:
    """Return the first name and the first unit that any part states, and refuse any other."""
    stated = [(part.quantity, part) for part in parts if part.quantity]
    named = [x for x in stated if x[0].name][:1]
    measured = [x for x in stated if x[0].units][:1]
    for quantity, reference in named + measured:
        for part in parts:
            require_same_quantity(part, quantity, reference.name)
    if not stated:
        return None
    return replace((measured or stated)[0][0], name=named[0][0].name if named else None)


def _require_same_label_units(parts: Sequence[Labelled]) -> None:
    """Refuse to join row labels such as depths in metres and feet, or dates of two calendars."""
    seen: dict[str, tuple[str, str]] = {}
    for part in parts:
        for key, coordinate in part.rows.grid.coords.items() if part.rows.grid else ():
            if units := _calendar(coordinate.values) or str(coordinate.attrs.get("units", "")):
                expected, against = seen.setdefault(key, (units, part.name))
                if not same_unit(units, expected):
                    raise InputError(
                        f"{part.name} has {key} in {units!r}, but {against} has it in "
                        f"{expected!r}; convert one of them"
                    )


def _calendar(dates: Array) -> str:
    """Name the calendar of NumPy's or cftime's dates. For other values, return an empty string."""
    default = "standard" if dates.dtype.kind == "M" else ""
    name = getattr(next(dates.flat, None), "calendar", default)
    return name and f"the {name.replace('proleptic_gregorian', 'standard')} calendar"


def _joined_rows(parts: Sequence[Labelled], edges: Array) -> Axis:
    """Return the row labels of the stack, in which part i begins at row ``edges[i]``."""
    axes, size = [part.rows for part in parts], int(edges[-1])
    grid = _joined_grid([axis.grid for axis in axes])
    if not any(axis.labelled for axis in axes) or (grid and not any(x.table for x in axes)):
        return Axis(size, grid=grid)
    with ThreadPoolExecutor(_REMOTE_PARTS) as pool:
        heads = list((pool.map if parts[0].source.layout.remote else map)(_head, axes))
    # Of the slices of one pandas frame, only the first has an index that is no label: 0, 1, 2.
    if any(UNNAMED in head and head[UNNAMED].dtype.kind == "i" for head in heads):
        for i in (i for i, head in enumerate(heads) if UNNAMED not in head):
            axes[i] = replace(axes[i], table=partial(_numbered, axes[i]))
            heads[i] = _head(axes[i])
    like = _common_labels(parts, heads)
    return Axis(size, table=partial(_joined_labels, axes, edges, like), grid=grid)


def _head(axis: Axis) -> Frame:
    return axis.frame(slice(0, min(axis.size, 1)))


def _numbered(axis: Axis, span: slice) -> Frame:
    """Return the labels of ``span``, with its row numbers as an unnamed index."""
    frame = axis.frame(span).copy()
    frame.insert(0, UNNAMED, np.arange(span.start, span.stop))
    return frame


def _joined_labels(axes: Sequence[Axis], edges: Array, like: Frame, span: slice) -> Frame:
    import pandas as pd

    frames = [axes[index].frame(part) for index, part in overlaps(edges, span)]
    return pd.concat([like, *frames], ignore_index=True)


def _common_labels(parts: Sequence[Labelled], heads: Sequence[Frame]) -> Frame:
    """Return an empty frame with the label columns, in dtypes that hold every part's labels."""
    import pandas as pd

    for part, head in zip(parts, heads, strict=True):
        if odd := sorted(set(head.columns) ^ set(heads[0].columns)):
            raise InputError(
                f"only one of {parts[0].name} and {part.name} has the label column {odd[0]!r}"
            )
    return pd.concat(heads, ignore_index=True).iloc[:0]


def _joined_grid(grids: list[Grid | None]) -> Grid | None:
    """Join grids along their first dimension, or return None if they differ along the rest."""
    first, alike = grids[0], [grid for grid in grids if grid]
    if first is None or len(alike) < len(grids):
        return None
    if len({(grid.dims, grid.shape[1:], frozenset(grid.coords)) for grid in alike}) > 1:
        return None
    coords = dict(first.coords)
    for name, coordinate in first.coords.items():
        values = [grid.coords[name].values for grid in alike]
        if first.dims[0] in coordinate.dims:
            along = coordinate.dims.index(first.dims[0])
            coords[name] = replace(coordinate, values=np.concatenate(values, along))
        elif not all(np.array_equal(other, values[0]) for other in values):
            return None
    return Grid(first.dims, (sum(grid.shape[0] for grid in alike), *first.shape[1:]), coords)
