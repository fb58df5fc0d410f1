"""What a component is made of: named bars, a curve along ordered columns, or a map."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from bigsvd.blocks.labels import Axis, Grid
from bigsvd.blocks.source import Array
from bigsvd.decompose.model import Decomposition
from bigsvd.reports.charts.canvas import BLUE, LAND, MUTED, ORANGE, WIDTH, canvas, literal, styled
from bigsvd.reports.rows import labels_at
from bigsvd.reports.wording import label

BARS = 12
MAP_SIDE = 360
"""A larger grid is thinned to about this many cells along each side."""
CURVE_POINTS = 2_000


@styled
def loadings(model: Decomposition, component: int, width: float = WIDTH) -> Figure:
    values, columns = model.components[component], model.columns
    if form(columns) == "map" and columns.grid:
        return _map(values, columns.grid)
    order = _order(columns)
    return _curve(values, *order, width) if order else _bars(values, columns, width)


def form(columns: Axis) -> Literal["map", "curve", "bars"]:
    if columns.grid and sum(size > 1 for size in columns.grid.shape) > 1:
        return "map"
    return "curve" if _order(columns) else "bars"


def heaviest(values: Array, count: int) -> Array:
    """The positions of the largest loadings, of either sign, but for zeros."""
    sizes = pd.Series(np.abs(values))
    return sizes[sizes > 0].nlargest(count).index.to_numpy()


def column_names(columns: Axis, positions: Array) -> list[str]:
    if columns.names is not None:
        return [label(name) for name in columns.names[positions]]
    if not columns.labelled:
        return [f"column {position}" for position in positions]
    labels = labels_at(columns, positions).iloc[:, :3]
    texts = [
        [f"{name} {x:.5g}" if values.dtype.kind in "iuf" else label(x) for x in values]
        for name, values in labels.items()
    ]
    return [", ".join(parts) for parts in zip(*texts, strict=True)]


def _bars(values: Array, columns: Axis, width: float) -> Figure:
    top = heaviest(values, BARS)
    top = top[np.argsort(values[top])]
    figure, axes = canvas(0.6 + 0.21 * max(len(top), 4), width)
    axes.barh(range(len(top)), values[top], 0.7, color=np.where(values[top] > 0, BLUE, ORANGE))
    axes.set_yticks(
        range(len(top)), [literal(x, int(6 * width)) for x in column_names(columns, top)]
    )
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.set(xlabel="loading", ymargin=0.02)
    axes.locator_params(axis="x", nbins=int(width))
    axes.grid(axis="y", visible=False)
    axes.spines["left"].set_visible(False)
    return figure


def _order(columns: Axis) -> tuple[Array, str] | None:
    """Where many columns lie at even steps (years, wavelengths): those places, and their name."""
    places, name = columns.names, ""
    if places is None and columns.grid and len(columns.grid.dims) == 1:
        name = columns.grid.dims[0]
        places = columns.grid.coords[name].values if name in columns.grid.coords else None
    if places is None or columns.size <= 2 * BARS:
        return None
    numbers = np.asarray(pd.to_numeric(places, errors="coerce"), float)
    steps = np.diff(numbers)
    even = steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.2, atol=0)
    return (places if places.dtype.kind == "M" else numbers, name) if even else None


def _curve(values: Array, places: Array, name: str, width: float) -> Figure:
    figure, axes = canvas(0.5 * width + 0.4, width)
    step = -(-len(values) // CURVE_POINTS)
    values, places = values[::step], places[::step]
    axes.fill_between(places, values.clip(min=0), color=BLUE, alpha=0.15, linewidth=0)
    axes.fill_between(places, values.clip(max=0), color=ORANGE, alpha=0.15, linewidth=0)
    axes.axhline(0, color=MUTED, linewidth=0.8)
    axes.plot(places, values, color=BLUE)
    axes.set(xlabel=literal(name), ylabel="loading")
    axes.locator_params(axis="y", nbins=5)
    return figure


def _map(values: Array, grid: Grid) -> Figure:
    """Of a grid with more than two dimensions, the layer that weighs most."""
    field, dims, layers = values.reshape(grid.shape), list(grid.dims), []
    while field.ndim > 2:
        axis = int(np.argmin(field.shape))
        layer = int(
            np.nansum(np.moveaxis(field, axis, -1).reshape(-1, field.shape[axis]) ** 2, 0).argmax()
        )
        dim, size, field = dims.pop(axis), field.shape[axis], field.take(layer, axis)
        layers += [f"{dim} = {_places(grid, dim)[layer]:g}"] * (size > 1)
    if dims[0].lower() in ("lon", "longitude", "x"):
        field, dims = field.T, dims[::-1]
    steps = [slice(None, None, -(-size // MAP_SIDE)) for size in field.shape]
    y, x = (_places(grid, dim)[step] for dim, step in zip(dims, steps, strict=True))
    figure, axes = canvas(float(np.clip(0.6 + 3.2 * len(y) / len(x), 2.4, 4.2)))
    # A few extreme cells, as on a coast, would otherwise leave the rest pale.
    limit = np.nanpercentile(np.abs(field), 99.5) or np.nanmax(np.abs(field))
    shades = colormaps["RdBu_r"].with_extremes(bad=LAND)
    mesh = axes.pcolormesh(
        x, y, field[*steps], cmap=shades, vmin=-limit, vmax=limit, rasterized=True
    )
    figure.colorbar(mesh, aspect=25, pad=0.02, extend="both").outline.set_linewidth(0)
    axes.set(xlabel=literal(dims[1]), ylabel=literal(dims[0]), title=literal(", ".join(layers), 50))
    axes.yaxis.set_inverted(not grid.coords)  # as a picture is drawn
    axes.grid(visible=False)
    return figure


def _places(grid: Grid, dim: str) -> Array:
    """A dimension's coordinate if it is numeric and in order, and else its positions."""
    coordinate = grid.coords.get(dim)
    if coordinate and coordinate.values.dtype.kind in "iuf" and coordinate.dims == (dim,):
        steps = np.diff(coordinate.values.astype(float))
        if (steps > 0).all() or (steps < 0).all():
            return coordinate.values
    return np.arange(grid.shape[grid.dims.index(dim)])
