"""Charts of scores, which show where the rows lie along the components."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bigsvd.blocks.source import Array
from bigsvd.decompose.model import Decomposition
from bigsvd.reports.charts.canvas import (
    BLUE,
    MUTED,
    ORANGE,
    PALETTE,
    PALETTE_REST,
    new_chart,
    styled,
)
from bigsvd.reports.rows import RowSample, is_date
from bigsvd.reports.wording import chart_text, percent

POINTS = 10_000
"""More rows than this are drawn as a density."""
BINS = 150
NAMED = 8
"""The most rows whose names are written beside their points."""
STEPS = 600
"""The most points in a time series."""


@styled
def scatter(
    model: Decomposition, rows: RowSample, pair: tuple[int, int], color: pd.Series[Any] | None
) -> Figure:
    """Draw the sampled rows along a ``pair`` of components: as points, or if many as a density."""
    figure, axes = new_chart(4.1)
    x, y = (rows.scores[component] for component in pair)
    # Shuffled, so that the last group in the file does not hide the others.
    shown = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(x)))
    colors = None if color is None else _colors(figure, axes, color)[shown]
    if len(shown) > POINTS:
        _density(axes, x[shown], y[shown], colors)
    else:
        size = float(np.clip(9_000 / max(len(shown), 1), 5, 30))
        fill = BLUE if colors is None else colors
        axes.scatter(x[shown], y[shown], size, fill, alpha=0.75, lw=0, rasterized=len(shown) > 500)
        _name_extremes(axes, np.column_stack([x, y])[shown], rows.labels.iloc[shown])
    axes.set(xlabel=heading(model, pair[0]), ylabel=heading(model, pair[1]))
    axes.locator_params(nbins=6)
    return figure


@styled
def series(rows: RowSample, component: int, dates: pd.Series[Any]) -> Figure:
    """Draw one component's scores over time. Runs of them are averaged if there are many."""
    figure, axes = new_chart(2.6)
    frame = _thinned(date2num(dates), rows.scores[component])
    axes.axhline(0, color=MUTED, linewidth=0.8)
    axes.plot(frame["time"], frame["score"], color=BLUE, linewidth=1.5 if len(frame) < 150 else 0.9)
    axes.xaxis_date()
    axes.set(ylabel="score" if len(frame) == len(dates) else "mean score")
    return figure


@styled
def index(times: Array, values: Array) -> Figure:
    """Draw standardised scores as a climate index: warm above zero, and cool below.

    ``times`` are NumPy's dates, or else years as numbers.
    """
    figure, axes = new_chart(2.6)
    frame = _thinned(date2num(times) if is_date(times) else times, values)
    for side, color in ((1, ORANGE), (-1, BLUE)):
        shown = side * frame["score"] > 0
        axes.fill_between("time", "score", 0, shown, True, data=frame, color=color, linewidth=0.4)
    averaged = "" if len(frame) == len(times) else ", averaged"
    axes.set(ylabel=f"standard deviations{averaged}", xmargin=0)
    if is_date(times):
        axes.xaxis.set_major_locator(days := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(days))
    else:
        axes.set(xlabel="year")
        axes.locator_params(axis="x", nbins=6, integer=True)
    return figure


def _thinned(times: Array, values: Array) -> pd.DataFrame:
    """Return the mean time and score of each of at most ``STEPS`` runs of times."""
    frame = pd.DataFrame({"time": times, "score": values})
    frame = frame.dropna(subset="time").groupby("time", as_index=False).mean()
    return frame.groupby(np.arange(len(frame)) * STEPS // max(len(frame), STEPS)).mean()


def heading(model: Decomposition, component: int) -> str:
    """Return a component's name with its share of the variance, as in "PC1 (62.0%)"."""
    share = percent(model.explained_variance_ratio[component])
    return f"{model.component_names[component]} ({share})"


def _colors(figure: Figure, axes: Axes, labels: pd.Series[Any]) -> Array:
    """Return each row's RGBA colour, and add the legend or the colour bar that explains them."""
    title, dated = chart_text(labels.name), is_date(labels)
    if dated or (labels.dtype.kind in "iuf" and labels.nunique() > 20):
        values = date2num(labels) if dated else labels.to_numpy(float, na_value=np.nan)
        values = np.ma.masked_invalid(values)
        shades = colormaps["viridis"].with_extremes(bad=PALETTE_REST)
        scale = ScalarMappable(Normalize(values.min(), values.max()), shades)
        bar = figure.colorbar(scale, ax=axes, location="top", aspect=40, shrink=0.8, label=title)
        bar.outline.set_linewidth(0)
        if dated:
            bar.locator = AutoDateLocator(minticks=2, maxticks=7)
            bar.formatter = ConciseDateFormatter(bar.locator)
        return np.asarray(scale.to_rgba(values))
    counts = labels.value_counts()
    palette = PALETTE if len(counts) <= len(PALETTE) else colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    groups = sorted(counts.index[: len(palette)], key=_natural_order)
    codes = pd.Index(groups).get_indexer(pd.Index(labels))  # -1, the last colour, for the rest
    table = to_rgba_array([*palette[: len(groups)], PALETTE_REST])
    names = [chart_text(x) for x in groups] + (["others"] if (codes < 0).any() else [])
    marks = [Line2D([], [], linestyle="", marker="o", markersize=6, color=x) for x in table]
    across = max(58 // (max(map(len, names)) + 6), 1)
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(names) // across))
    spacing: dict[str, Any] = {"ncols": across, "handletextpad": 0, "columnspacing": 0.8}
    figure.legend(marks[: len(names)], names, loc="outside upper center", **spacing)
    return np.asarray(table[codes])


def _natural_order(label: Any) -> tuple[int, str]:
    """Sort whole numbers by length first, so that 2 comes before 10."""
    return len(str(label)) if str(label).isdigit() else 0, str(label)


def _density(axes: Axes, x: Array, y: Array, colors: Array | None) -> None:
    """Draw the count of rows in each bin as depth, on a log scale, in those rows' mean colour."""
    counts, across, up = np.histogram2d(x, y, BINS)
    depth = np.log1p(counts) / np.log1p(counts.max())
    pixels = colormaps["YlGnBu"](0.25 + 0.75 * depth)
    pixels[..., 3] = counts > 0
    if colors is not None:
        sums = [np.histogram2d(x, y, (across, up), weights=channel)[0] for channel in colors.T]
        pixels = np.dstack(sums) / np.maximum(counts, 1)[..., None]
        pixels[..., 3] *= 0.2 + 0.8 * depth
    extent = (across[0], across[-1], up[0], up[-1])
    image = pixels.swapaxes(0, 1).clip(0, 1)
    axes.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="none", zorder=2)


def _name_extremes(axes: Axes, points: Array, labels: pd.DataFrame) -> None:
    """Name some of the outermost rows, as far as their names keep clear of other points."""
    unique = [x for _, x in labels.items() if x.dtype.kind == "O" and x.is_unique]
    names = min(unique, key=lambda x: x.astype(str).str.isdigit().all(), default=None)
    if names is None or len(points) < 2:
        return
    scaled = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-300)
    distances = np.hypot(*(scaled - np.median(scaled, axis=0)).T)
    taken: list[int] = []
    for i in np.argsort(-distances)[: 12 * NAMED]:
        name, offsets = chart_text(names.iloc[i], 20), scaled - scaled[i]
        side = -1 if scaled[i, 0] > 0.5 else 1  # the name points towards the middle
        width = 0.03 + 0.02 * len(name)
        level = np.abs(offsets[:, 1]) < 0.028
        covers = (level & (side * offsets[:, 0] > 0) & (side * offsets[:, 0] < width)).any()
        clear_of_names = (np.abs(offsets[taken]) > (0.6, 0.06)).any(axis=1).all()
        if clear_of_names and not covers and len(taken) < NAMED:
            taken.append(i)
            text = axes.annotate(name, points[i], (5 * side, 0), textcoords="offset points")
            text.set(ha="left" if side > 0 else "right", va="center", size=8.5)
