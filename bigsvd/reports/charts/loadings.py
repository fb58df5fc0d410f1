"""Charts a component's loadings: as named bars, along ordered columns or a genome, or as a map."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from bigsvd.blocks.geography import coordinate_for
from bigsvd.blocks.labels import Axis, Grid
from bigsvd.blocks.source import Array
from bigsvd.decompose.model import Decomposition
from bigsvd.reports.charts.canvas import BLUE, LAND, MUTED, ORANGE, WIDTH, new_chart, styled
from bigsvd.reports.rows import labels_at
from bigsvd.reports.wording import chart_text, label

BARS = 12
MAP_SIDE = 360
"""A larger grid is thinned to about this many cells along each side."""
CURVE_POINTS = 2_000


def loadings(model: Decomposition, component: int, width: float = WIDTH) -> Figure:
    """Draw the loadings of ``component``, which counts from 0, in the kind of chart that suits."""
    return chart(model.components[component], model.columns, width)


@styled
def chart(values: Array, columns: Axis, width: float = WIDTH, units: str | None = None) -> Figure:
    """Draw a value for each column. A map's colour bar states their ``units``."""
    if chart_kind(columns) == "map" and columns.grid:
        return value_map(values, columns.grid, units=units)
    if chart_kind(columns) == "genome":
        return _along_genome(values, columns.frame()["CHROM"], width)
    steps = _even_steps(columns)
    return _curve(values, *steps, width) if steps else _bars(values, columns, width)


def chart_kind(columns: Axis) -> Literal["map", "genome", "curve", "bars"]:
    if columns.grid and sum(size > 1 for size in columns.grid.shape) > 1:
        return "map"
    if columns.table and columns.size > 2 * BARS and {"CHROM", "POS"} <= {*columns.titles}:
        return "genome"
    return "curve" if _even_steps(columns) else "bars"


def largest(values: Array, count: int) -> Array:
    """Return the positions of the ``count`` values that are largest in size, leaving out zeros."""
    sizes = pd.Series(np.abs(values))
    return sizes[sizes > 0].nlargest(count).index.to_numpy()


def column_names(columns: Axis, positions: Array) -> list[str]:
    """Return a name for each of these columns: its own, its coordinates, or its position."""
    if columns.names is not None:
        return [label(name) for name in columns.names[positions]]
    if not columns.labelled:
        return [f"column {position}" for position in positions]
    labels = labels_at(columns, positions).iloc[:, :3]
    for name in {coordinate_for(columns.grid, x) for x in ("latitude", "longitude")} & {*labels}:
        labels[name] = labels[name].round(4) + 0  # An equator in float32 may lie at 7.6e-06.
    texts = [
        [f"{name} {x:.5g}" if values.dtype.kind in "iuf" else label(x) for x in values]
        for name, values in labels.items()
    ]
    return [", ".join(parts) for parts in zip(*texts, strict=True)]


def _bars(values: Array, columns: Axis, width: float) -> Figure:
    top = largest(values, BARS)
    top = top[np.argsort(values[top])]
    figure, axes = new_chart(0.6 + 0.21 * max(len(top), 4), width)
    axes.barh(range(len(top)), values[top], 0.7, color=np.where(values[top] > 0, BLUE, ORANGE))
    names = [chart_text(x, int(6 * width)) for x in column_names(columns, top)]
    axes.set_yticks(range(len(top)), names)
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.set(xlabel="loading", ymargin=0.02)
    axes.locator_params(axis="x", nbins=int(width))
    axes.grid(axis="y", visible=False)
    axes.spines["left"].set_visible(False)
    return figure


def _even_steps(columns: Axis) -> tuple[Array, str] | None:
    """If many columns lie at even steps, as years do, return their coordinates and axis name."""
    xs, name = columns.names, ""
    if xs is None and columns.grid and len(columns.grid.dims) == 1:
        name = columns.grid.dims[0]
        xs = columns.grid.coords[name].values if name in columns.grid.coords else None
    if xs is None or columns.size <= 2 * BARS:
        return None
    if pd.isna(pd.to_numeric(xs[:1], errors="coerce"))[0]:  # spares parsing a million names
        return None
    numbers = np.asarray(pd.to_numeric(xs, errors="coerce"), float)
    steps = np.diff(numbers)
    even = steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.2, atol=0)
    return (xs if xs.dtype.kind == "M" else numbers, name) if even else None


def _curve(values: Array, xs: Array, name: str, width: float) -> Figure:
    figure, axes = new_chart(0.5 * width + 0.4, width)
    step = -(-len(values) // CURVE_POINTS)
    values, xs = values[::step], xs[::step]
    axes.fill_between(xs, values.clip(min=0), color=BLUE, alpha=0.15, linewidth=0)
    axes.fill_between(xs, values.clip(max=0), color=ORANGE, alpha=0.15, linewidth=0)
    axes.axhline(0, color=MUTED, linewidth=0.8)
    axes.plot(xs, values, color=BLUE)
    axes.set(xlabel=chart_text(name), ylabel="loading")
    axes.locator_params(axis="y", nbins=5)
    return figure


def _along_genome(values: Array, chromosomes: pd.Series[Any], width: float) -> Figure:
    """Draw the range of each run of markers, in which a linked region stands out as a spike."""
    figure, axes = new_chart(0.5 * width + 0.4, width)
    codes, names = pd.factorize(chromosomes, use_na_sentinel=False)
    order = np.argsort(codes, kind="stable")
    starts = np.arange(0, len(order), -(-len(order) // CURVE_POINTS))
    low, high = (x.reduceat(np.nan_to_num(values[order]), starts) for x in (np.fmin, np.fmax))
    colors = np.where(codes[order[starts]] % 2, MUTED, BLUE)
    axes.vlines(starts, low.clip(max=0), high.clip(min=0), colors, linewidth=0.6, rasterized=True)
    counts, named = np.bincount(codes), dict[float, str]()
    for middle, name in zip(counts.cumsum() - counts / 2, names, strict=True):
        text = chart_text(name, 8)
        if middle - max(named, default=-np.inf) > len(order) * (len(text) + 1) / (9 * width):
            named[middle] = text
    axes.set_xticks([*named], [*named.values()])
    axes.set(xlabel="chromosome", ylabel="loading", xmargin=0)
    axes.locator_params(axis="y", nbins=5)
    axes.grid(axis="x", visible=False)
    return figure


@styled
def value_map(
    values: Array, grid: Grid, limits: tuple[float, float] | None = None, units: str | None = None
) -> Figure:
    """Draw a map. Of a grid with more than two dimensions, it takes the strongest layer.

    The colours run between the ``limits``, or else away from zero on both sides.
    """
    field, dims = values.reshape(grid.shape), list(grid.dims)
    layers = []
    while field.ndim > 2:
        axis = int(np.argmin(field.shape))  # the shortest, such as depth
        squares = np.nansum(field**2, axis=tuple(x for x in range(field.ndim) if x != axis))
        dim, field = dims.pop(axis), field.take(squares.argmax(), axis)
        if len(squares) > 1:
            layers.append(f"{dim} = {_coordinates(grid, dim)[squares.argmax()]:g}")
    if dims[0].lower() in ("lon", "longitude", "x") or dims[0] == coordinate_for(grid, "longitude"):
        field, dims = field.T, dims[::-1]
    steps = [slice(None, None, -(-size // MAP_SIDE)) for size in field.shape]
    y, x = (_coordinates(grid, dim)[step] for dim, step in zip(dims, steps, strict=True))
    figure, axes = new_chart(float(np.clip(0.6 + 3.2 * len(y) / len(x), 2.4, 4.2)))
    # A few extreme cells, as on a coast, would otherwise leave the rest pale.
    limit = 0 if limits else np.nanpercentile(np.abs(field), 99.5) or np.nanmax(np.abs(field))
    low, high = limits or (-limit, limit)
    shades = colormaps["viridis" if limits else "RdBu_r"].with_extremes(bad=LAND)
    mesh = axes.pcolormesh(x, y, field[*steps], cmap=shades, vmin=low, vmax=high, rasterized=True)
    figure.colorbar(
        mesh, aspect=25, pad=0.02, extend="both", label=chart_text(units)
    ).outline.set_linewidth(0)
    axes.set(xlabel=chart_text(dims[1]), ylabel=chart_text(dims[0]))
    axes.set_title(chart_text(", ".join(layers), 50))
    axes.yaxis.set_inverted(not grid.coords)  # as a picture is drawn
    axes.grid(visible=False)
    return figure


def _coordinates(grid: Grid, dim: str) -> Array:
    """Return a dimension's coordinate if it is numeric and in order, and else its positions."""
    coordinate = grid.coords.get(dim)
    if coordinate and coordinate.values.dtype.kind in "iuf" and coordinate.dims == (dim,):
        steps = np.diff(coordinate.values.astype(float))
        if (steps > 0).all() or (steps < 0).all():
            return coordinate.values
    return np.arange(grid.shape[grid.dims.index(dim)])
