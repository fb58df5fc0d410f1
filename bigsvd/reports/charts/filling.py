"""Charts where the gaps are, and how well they are filled."""

import numpy as np
from matplotlib.axis import Axis as ChartAxis
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bigsvd.blocks.labels import UNNAMED, Axis
from bigsvd.errors import InputError
from bigsvd.imputation.imputer import Imputer
from bigsvd.reports.charts.canvas import BLUE, MUTED, ORANGE, new_chart, styled
from bigsvd.reports.charts.loadings import column_names
from bigsvd.reports.excerpt import Excerpt
from bigsvd.reports.gaps import GapMap
from bigsvd.reports.wording import chart_text, percent_tick
from bigsvd.statistics.standardize import Standardizer, divisors

EMPTY = "#f1f4f7"
LEVELS = 20
"""Data with at most this many distinct values is drawn with jitter."""
ALL_NAMED = 20
"""Up to this many columns are each named."""


@styled
def gaps(found: GapMap) -> Figure:
    """Draw the gaps, or if most cells are gaps, as in ratings, the observed cells."""
    figure, axes = new_chart(4.1)
    (m, n), shares = found.data.source.shape, found.shares
    what, color = ("observed", BLUE) if found.mostly_gaps else ("gaps", ORANGE)
    shares = 1 - shares if found.mostly_gaps else shares
    norm = PowerNorm(0.5 if found.mostly_gaps else 1, 0, shares.max() or 1)
    shades = LinearSegmentedColormap.from_list(what, [EMPTY, color])
    extent = (-0.5, n - 0.5, m - 0.5, -0.5)
    image = axes.imshow(shares, shades, norm, aspect="auto", interpolation="none", extent=extent)
    if shares.shape != (m, n):
        bar = figure.colorbar(image, aspect=30, pad=0.02, format=FuncFormatter(percent_tick))
        bar.set_label(f"share of cells that are {what}")
        bar.outline.set_linewidth(0)
    axes.set(xlabel="column", ylabel="row")
    _mark_positions(axes.xaxis, found.data.columns, 5)
    if n <= ALL_NAMED and (names := found.data.columns.names) is not None:
        axes.set_xticks(range(n), [chart_text(x, 14) for x in names], rotation=90, size=8)
    _mark_positions(axes.yaxis, found.data.rows, 8)
    axes.grid(visible=False)
    return figure


@styled
def true_against_filled(imputer: Imputer) -> Figure:
    """Draw true against filled values, for observed cells that were hidden from the fit."""
    truth, guess, columns = imputer.trial.truth, imputer.trial.guess, imputer.trial.columns
    if not len(truth):
        raise InputError("the imputer was fitted on too few cells to hide any")
    mean, deviation, unit = imputer.mean[columns], imputer.deviation[columns], "value"
    low, high = np.percentile(deviation, [5, 95])
    in_different_units = high > 4 * low or np.std(mean) > 3 * high
    if in_different_units and not imputer.fills_maps:
        truth, guess = map(Standardizer(mean, divisors(mean, deviation)).apply, (truth, guess))
        unit = "value, in column deviations"
    figure, axes = new_chart(4.1)
    levels, which = np.unique(truth, return_inverse=True)
    if 1 < len(levels) <= min(LEVELS, len(truth) / 10):  # such as stars, which would pile up
        means = np.bincount(which, guess) / np.bincount(which)
        axes.plot(levels, means, color=ORANGE, marker="o", label="mean fill")
        axes.legend(loc="upper left")
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(truth))
        truth = truth + jitter * np.diff(levels).min()
    many = len(truth) > 500
    size, alpha = (8, 0.3) if many else (24, 0.7)
    axes.scatter(truth, guess, size, BLUE, alpha=alpha, lw=0, rasterized=many)
    limits = min(axes.axis()), max(axes.axis())
    axes.plot(limits, limits, color=MUTED, linewidth=0.8, zorder=0.9)
    axes.set(xlabel=f"true {unit}", ylabel=f"filled {unit}", xlim=limits, ylim=limits)
    return figure


@styled
def series(excerpt: Excerpt) -> Figure:
    """Draw a few columns against time, with each fill and its 90% interval."""
    names = column_names(excerpt.axis, excerpt.columns)
    count, times = len(names), excerpt.times
    figure, panels = new_chart(max(1.37 * count, 2.6), nrows=count, sharex=True, squeeze=False)
    for j, (axes, name) in enumerate(zip(panels[:, 0], names, strict=True)):
        filled, gaps = excerpt.filled[:, j], excerpt.gaps[:, j]
        axes.fill_between(times, *excerpt.band[:, :, j], color=ORANGE, alpha=0.22, lw=0)
        near = gaps | np.append(gaps[1:], False) | np.append(False, gaps[:-1])
        axes.plot(times, np.where(near, filled, np.nan), color=ORANGE, lw=1)
        axes.plot(times, np.where(gaps, np.nan, filled), color=BLUE, lw=1, marker=".", ms=2.5)
        axes.set_title(chart_text(name, 50), loc="left", pad=3)
        axes.tick_params(labelsize=8)
        axes.margins(x=0.01)
    panels[-1, 0].set_xlabel(chart_text(excerpt.axis_title, 60))
    return figure


def _mark_positions(side: ChartAxis, axis: Axis, count: int) -> None:
    """Mark a few positions, by their labels if they have any."""
    side.set_major_locator(MaxNLocator(count, integer=True, min_n_ticks=1))
    side.set_major_formatter("{x:,.0f}")
    if axis.labelled:
        ticks = [int(x) for x in side.get_majorticklocs() if 0 <= x < axis.size]
        names = [axis.frame(slice(x, x + 1)).iloc[0, 0] for x in ticks]
        side.set_ticks(ticks, [chart_text(x, 2 * count) for x in names], size=8)
        if (name := axis.frame(slice(0, 1)).columns[0]) not in ("name", UNNAMED):
            side.set_label_text(chart_text(name))
