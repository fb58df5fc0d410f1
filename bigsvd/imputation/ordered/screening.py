"""Looks at one stretch of rows for signs of order, so that a plain table is spared the trials."""

from typing import NamedTuple

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.model import Problem
from bigsvd.imputation.ordered.cycles import FEWEST_CYCLES, LONGEST_PERIOD, find_period
from bigsvd.imputation.ordered.model import MANY_COLUMNS, Task
from bigsvd.imputation.ordered.sampling import Sample, Series

FAINT_LINK, STRONG_LINK = 0.01, 0.6
"""Shares of a row's variance that its neighbour explains. Under the first, order is not worth a
trial. Over the second, it is all but sure to win."""
QUICK_CELLS = 100_000
EXACT = 1e-3
"""A row model with a smaller error, in column deviations, has found exact relations."""


class Signs(NamedTuple):
    """What a stretch of rows shows."""

    link: float
    """The share of a row's variance that its neighbour explains."""
    has_cycle: bool
    period: int
    """The period to try, which may be only a hint from the dates, or 0."""

    @property
    def is_faint(self) -> bool:
        return self.link < FAINT_LINK and not self.has_cycle

    @property
    def is_strong(self) -> bool:
        return self.link > STRONG_LINK


def find_signs(series: Series, problem: Problem) -> Signs:
    """Read one long stretch, and find its period and whether its rows are linked."""
    order, rows = series.order, series.sample_rows(problem.budget)
    height = min(rows, 2 * FEWEST_CYCLES * LONGEST_PERIOD)
    sample = series.sample(height, height, problem.budget)
    found = find_period(sample.window, order.periods) if order.period is None else order.period
    period = found or next((x for x in order.periods if 1 < x < rows / FEWEST_CYCLES), 0)
    return Signs(_link(sample), found > 1, period if 1 < period < rows / 2 else 0)


def is_plainly_series(series: Series, problem: Problem) -> bool:
    """Say whether a few rows already show that order will matter far more than all else."""
    rows = min(series.sample_rows(problem.budget), QUICK_CELLS // series.source.shape[1])
    suits = rows > 1 and series.source.shape[1] <= MANY_COLUMNS and not problem.wide
    return suits and _link(series.sample(rows, rows, problem.budget)) > STRONG_LINK


def is_exact_without_order(task: Task) -> bool:
    """Say whether each row's own cells determine its gaps, so that neighbours have nothing to add.

    Hidden cells do not speak for rows that are mostly gaps. Dated rows may be followed by such.
    """
    score, (m, n) = task.row_score, task.problem.source.shape
    if task.order.known or task.row_counts.min() < n / 2:
        return False
    return score.error(score.guess, m - task.problem.counts) < EXACT


def _link(sample: Sample) -> float:
    """Return the share of a column's variance that its best match in the next or last row explains.

    It is an average over the gaps, and counts only correlations that chance would not give.
    """
    seen = ~np.isnan(sample.window.values)
    counted, counts = seen.astype(np.float32), seen.sum(axis=0, dtype=np.float32).clip(1)
    cells = np.where(seen, sample.window.values, 0).clip(-3, 3)
    cells = (cells - cells.sum(axis=0) / counts) * counted
    products, squares, pairs = (x[1:].T @ x[:-1] for x in (cells, cells**2, counted))
    variances = np.square(cells).sum(axis=0, dtype=float) / counts
    shares = (products / pairs.clip(1)) ** 2 / np.outer(variances, variances).clip(1e-30)
    # These are squared standard errors. A column is tested once with itself, but often with others.
    needed = np.where(np.eye(len(shares)), 5, 12) + 2 * np.log(len(shares))
    shares = (shares * (products**2 > needed * squares)).clip(max=1)
    best = np.max([shares.max(axis=0), shares.max(axis=1), _link_across_gaps(cells, seen)], axis=0)
    return float(np.average(best, weights=sample.gaps.sum(axis=0) + 1e-9))


def _link_across_gaps(cells: Array, seen: Array) -> Array:
    """Return the share of each column that its last observed cell explains, however far back."""
    last = np.maximum.accumulate(seen * np.arange(len(seen), dtype=np.int32)[:, None])
    products = cells[1:] * np.take_along_axis(cells, last[:-1], axis=0)
    total = products.sum(axis=0, dtype=float)
    beyond_chance = total**2 > (5 + 2 * np.log(seen.shape[1])) * np.square(products).sum(axis=0)
    return np.asarray((total / np.square(cells).sum(axis=0).clip(1e-30)) ** 2 * beyond_chance)
