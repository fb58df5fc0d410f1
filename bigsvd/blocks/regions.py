"""Keeps a selection of a grid's cells as a smaller grid, so that a region is still a map."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.flattened import Box, Flattened, Stored
from bigsvd.blocks.labels import Axis, Coordinate, Grid
from bigsvd.blocks.select import Cover, Positions, Selected, selected_axis, selected_edges
from bigsvd.blocks.source import Array, Source
from bigsvd.blocks.units import full_circle
from bigsvd.blocks.views import with_blank_columns

INDEX = {"long_name": "position in the whole grid"}
"""The attributes of the coordinate that a region gives to a curvilinear grid's dimensions."""


def region(axis: Axis, kept: Positions, ranged: set[str]) -> tuple[Axis, Positions]:
    """Return the labels and the positions of the cells ``kept`` by conditions on ``ranged``.

    A range of longitudes that crosses the grid's seam is joined there. Ranges on a curvilinear
    grid give the box around their cells, in which the other cells are gaps.
    """
    grid = axis.grid
    if grid is None or axis.table or axis.names is not None:
        return selected_axis(axis, kept), kept
    lines, ranged = _lines(grid, kept), ranged & {*grid.coords}
    if not any(len(grid.coords[key].dims) > 1 for key in ranged) and not _fills(grid, lines, kept):
        return selected_axis(axis, kept), kept
    circles = {key: x for key in ranged if (x := full_circle(key, grid.coords[key].attrs))}
    around = {max(grid.coords[key].dims, key=grid.dims.index) for key in circles}
    for i, dim in enumerate(grid.dims):
        holes = np.flatnonzero(np.diff(lines[i]) > 1) + 1
        if dim in around and len(holes) == 1 and np.ptp(lines[i]) == grid.shape[i] - 1:
            lines[i] = np.roll(lines[i], -holes[0])
    cells, box = _cells(grid, lines), _box(grid, lines)
    coords = {**box.coords}
    for key in (x for x in circles if coords[x].dims == (x,) and len(coords[x].values) > 1):
        rising = np.median(np.diff(grid.coords[key].values.astype(float))) > 0
        coords[key] = _unwrapped(coords[key], circles[key], 1 if rising else -1)
    cells = cells if len(cells) == len(kept) else np.where(np.isin(cells, kept), cells, ~cells)
    return Axis(len(cells), grid=replace(box, coords=coords)), cells


def taken(source: Source, positions: Positions | None) -> Source:
    """Return the columns at ``positions``, with gaps in column p if it is given as ~p."""
    if not isinstance(positions, np.ndarray):
        return Selected(source, None, positions)
    outside = positions < 0
    cells = np.where(outside, ~positions, positions)
    box: Source = Selected(source, None, cells)
    if isinstance(source, Flattened) and len(source.shapes[1]) > 1:
        grid = Grid((), tuple(source.shapes[1]))
        lines = [x[np.sort(np.unique(x, True)[1])] for x in np.unravel_index(cells, grid.shape)]
        if _fills(grid, lines, cells):
            rows = source.order[: len(source.shapes[0])]
            along = dict(zip(source.order[len(rows) :], lines, strict=True))
            box = Flattened(Cropped(source.array, along), rows, source.name)
    return with_blank_columns(box, outside)


class Cropped(Stored):
    """The part of ``stored`` at the positions ``lines[dim]`` along some of its dimensions."""

    def __init__(self, stored: Stored, lines: dict[int, Array]) -> None:
        self.stored, self.dtype, self.stored_dtype = stored, stored.dtype, stored.stored_dtype
        self.lines = [lines.get(dim, range(size)) for dim, size in enumerate(stored.shape)]
        self.shape = tuple(map(len, self.lines))
        self.resident, self.remote = stored.resident, stored.remote
        self.chunk_edges = tuple(map(selected_edges, stored.chunk_edges, self.lines))

    def read(self, box: Box) -> Array:
        covers = self._covers(box)
        values = self.stored.read(tuple(x.span for x in covers))
        for dim, cover in enumerate(covers):
            values = values if cover.offsets is None else values.take(cover.offsets, dim)
        return values

    def footprint(self, box: Box) -> int:
        covers = self._covers(box)
        around, copies = tuple(x.span for x in covers), sum(x.offsets is not None for x in covers)
        return self.stored.footprint(around) + copies * self.nbytes(around)

    def _covers(self, box: Box) -> list[Cover]:
        return [Cover(line[span]) for line, span in zip(self.lines, box, strict=True)]


def _lines(grid: Grid, kept: Positions) -> list[Array]:
    """Return the positions along each dimension at which there is a kept cell."""
    return [np.unique(x) for x in np.unravel_index(np.asarray(kept), grid.shape)]


def _cells(grid: Grid, lines: list[Array]) -> Array:
    return np.ravel_multi_index(np.ix_(*lines), grid.shape).ravel()


def _fills(grid: Grid, lines: list[Array], kept: Positions) -> bool:
    count = np.prod([len(x) for x in lines])
    return bool(count == len(kept) and np.array_equal(_cells(grid, lines), kept))


def _box(grid: Grid, lines: list[Array]) -> Grid:
    along = dict(zip(grid.dims, lines, strict=True))
    coords = {
        key: replace(x, values=x.values[np.ix_(*(along[dim] for dim in x.dims))])
        for key, x in grid.coords.items()
    }
    for dim in (dim for x in grid.coords.values() if len(x.dims) > 1 for dim in x.dims):
        coords.setdefault(dim, Coordinate((dim,), along[dim], INDEX))
    return Grid(grid.dims, tuple(map(len, lines)), coords)


def _unwrapped(longitude: Coordinate, circle: float, east: int) -> Coordinate:
    """Make longitudes run on through the seam: 350, 0, 10 become -10, 0, 10. ``east`` is ±1."""
    values = longitude.values
    eastwards = values.astype(float)[::east]
    turns: Array = np.cumsum(np.diff(eastwards, prepend=eastwards[0]) < 0)
    if turns[-1] != 1:
        return longitude
    turns -= eastwards[0] >= circle / 2
    moved = values + (turns * circle)[::east]
    return replace(longitude, values=moved.astype(np.result_type(values, np.int16)))
