"""Where the gaps are, and how well they are filled."""

from __future__ import annotations

import numpy as np
from matplotlib.axis import Axis as Ruler
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from bigsvd.blocks.labels import UNNAMED, Axis
from bigsvd.errors import InputError
from bigsvd.imputation.imputer import Imputer
from bigsvd.reports.charts.canvas import BLUE, MUTED, ORANGE, canvas, literal, percent_ticks, styled
from bigsvd.reports.gaps import Gaps

EMPTY = "#f1f4f7"
LEVELS = 20
ALL_NAMED = 20


@styled
def gaps(found: Gaps) -> Figure:
    """Where most cells are gaps, as in ratings, the observed cells are marked instead."""
    figure, axes = canvas(4.1)
    (m, n), shares = found.data.source.shape, found.shares
    what, color, norm = "gaps", ORANGE, PowerNorm(1, 0, shares.max() or 1)
    if found.mostly:
        shares = 1 - shares
        what, color, norm = "observed", BLUE, PowerNorm(0.5, 0, shares.max() or 1)
    image = axes.imshow(
        shares,
        LinearSegmentedColormap.from_list(what, [EMPTY, color]),
        norm,
        aspect="auto",
        interpolation="none",
        extent=(-0.5, n - 0.5, m - 0.5, -0.5),
    )
    if shares.shape != (m, n):
        bar = figure.colorbar(image, aspect=30, pad=0.02, format=percent_ticks())
        bar.set_label(f"share of cells that are {what}")
        bar.outline.set_linewidth(0)
    axes.set(xlabel="column", ylabel="row")
    _rule(axes.xaxis, found.data.columns, 5)
    if n <= ALL_NAMED and (names := found.data.columns.names) is not None:
        axes.set_xticks(range(n), [literal(x, 14) for x in names], rotation=90, size=8)
    _rule(axes.yaxis, found.data.rows, 8)
    axes.grid(visible=False)
    return figure


@styled
def trial(imputer: Imputer) -> Figure:
    """True against filled values, on observed cells that were hidden from the fit."""
    truth, guess, columns = imputer.trial.truth, imputer.trial.guess, imputer.trial.columns
    if not len(truth):
        raise InputError("the imputer was fitted on too few cells to hide any")
    mean, deviation, unit = imputer.mean[columns], imputer.deviation[columns], "value"
    low, high = np.percentile(deviation, [5, 95])
    if high > 4 * low or np.std(mean) > 3 * high:  # the columns are in different units
        deviation = np.where(deviation > 0, deviation, 1)
        truth, guess = (truth - mean) / deviation, (guess - mean) / deviation
        unit = "value, in column deviations"
    figure, axes = canvas(4.1)
    levels, which = np.unique(truth, return_inverse=True)
    if 1 < len(levels) <= min(LEVELS, len(truth) / 10):  # such as stars, which would pile up
        means = np.bincount(which, guess) / np.bincount(which)
        axes.plot(levels, means, color=ORANGE, marker="o", label="mean fill")
        axes.legend(loc="upper left")
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(truth))
        truth = truth + jitter * np.diff(levels).min()
    many = len(truth) > 500
    axes.scatter(
        truth, guess, 8 if many else 24, BLUE, alpha=0.3 if many else 0.7, lw=0, rasterized=many
    )
    limits = (
        min(axes.get_xlim()[0], axes.get_ylim()[0]),
        max(axes.get_xlim()[1], axes.get_ylim()[1]),
    )
    axes.plot(limits, limits, color=MUTED, linewidth=0.8, zorder=0.9)
    axes.set(xlabel=f"true {unit}", ylabel=f"filled {unit}", xlim=limits, ylim=limits)
    return figure


def _rule(ruler: Ruler, axis: Axis, count: int) -> None:
    """Mark a few positions, by their labels if they have any."""
    ruler.set_major_locator(MaxNLocator(count, integer=True, min_n_ticks=1))
    ruler.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if axis.labelled:
        places = [int(x) for x in ruler.get_majorticklocs() if 0 <= x < axis.size]
        names = [axis.frame(slice(x, x + 1)).iloc[0, 0] for x in places]
        ruler.set_ticks(places, [literal(x, 2 * count) for x in names], size=8)
        name = axis.frame(slice(0, 1)).columns[0]
        ruler.set_label_text(ruler.get_label_text() if name in ("name", UNNAMED) else literal(name))
