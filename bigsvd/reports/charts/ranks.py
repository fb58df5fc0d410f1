"""Charts against rank, which show what each further component is worth."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from bigsvd.blocks.source import Array
from bigsvd.decompose.model import Decomposition
from bigsvd.reports.charts.canvas import BLUE, ORANGE, new_chart, styled
from bigsvd.reports.wording import percent, percent_tick, variance_word

MARKED = 40
"""More points than this are drawn as a line alone."""


@styled
def spectrum(model: Decomposition) -> Figure:
    """Draw the singular values, on a log scale if they span a wide range."""
    figure, axes = new_chart()
    values = model.singular_values
    _by_rank(axes, values, 1, BLUE)
    axes.set(xlabel="component", ylabel="singular value")
    if values[-1] > 0 and values[0] > 30 * values[-1]:
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter("{x:,g}")
    return figure


@styled
def variance(model: Decomposition) -> Figure:
    """Draw the cumulative share of the variance, against rank."""
    shares = np.append(0, model.explained_variance_ratio.cumsum())
    return _share(shares, 0, f"{variance_word(model.centered)} kept", BLUE)


@styled
def error(model: Decomposition) -> Figure:
    """Draw the relative Frobenius error of the reconstruction, against rank."""
    return _share(model.relative_error, 1, "relative error", ORANGE)


@styled
def with_errors(shares: Array, errors: Array) -> Figure:
    """Draw each component's share of the variance, with a bar of one error on each side."""
    figure, axes = new_chart()
    ranks = _by_rank(axes, shares, 1, BLUE)
    axes.lines[0].set_linestyle("")
    axes.errorbar(ranks, shares, errors, fmt="none", color=BLUE, capsize=4, linewidth=1.2)
    axes.set(xlabel="component", ylabel="share", ylim=(0, None))
    axes.yaxis.set_major_formatter(percent_tick)
    return figure


def _share(shares: Array, first: int, label: str, color: str) -> Figure:
    """Draw a share for each rank from ``first`` on, and write the last one above its point."""
    figure, axes = new_chart()
    ranks = _by_rank(axes, shares, first, color)
    axes.fill_between(ranks, shares, color=color, alpha=0.08, linewidth=0)
    axes.set(xlabel="rank", ylabel=label, ylim=(0, 1.15 * (shares.max() or 1)))
    axes.set_yticks([tick for tick in axes.get_yticks() if tick <= min(axes.get_ylim()[1], 1.001)])
    axes.yaxis.set_major_formatter(percent_tick)
    last = ranks[-1], shares[-1]
    text = axes.annotate(percent(shares[-1]), last, (0, 9), textcoords="offset points")
    text.set(ha="center", color=color, weight="bold")
    return figure


def _by_rank(axes: Axes, values: Array, first: int, color: str) -> Array:
    ranks = np.arange(first, first + len(values))
    axes.plot(ranks, values, color=color, marker="o" if len(values) <= MARKED else "", zorder=3)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.grid(axis="x", visible=False)
    return ranks
