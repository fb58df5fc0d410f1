"""Fits the chosen smoother to all the rows, and sizes the tiles in which it will fill them."""

from dataclasses import replace
from functools import partial

import numpy as np

from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.imputation.model import Problem
from bigsvd.imputation.ordered.autoregression import Autoregression, Form
from bigsvd.imputation.ordered.interpolation import Gaps
from bigsvd.imputation.ordered.order import Order, Window
from bigsvd.imputation.ordered.sampling import Series
from bigsvd.imputation.ordered.smoother import Smoother

TILE_CELLS = 150_000
"""Arrays of about this size stay in the processor's cache."""
BYTES_PER_CELL = 110
"""The working memory for each cell of a window."""
LONGEST_RUN, LEAST_HALO = 1000, 64
SWEPT_CELLS, SWEPT_ROWS_PER_COLUMN = 5_000_000, 500
"""A sweep reads the rows that the larger of these asks for. More would not change the weights."""


def halo_and_tile(window: Window, longest_lag: int, period: int, memory: int) -> tuple[int, int]:
    """Return a halo that spans nearly every run of the window and three lags more, and a tile.

    With a ``period``, a tile holds cycles enough to compare.
    """
    gaps, n = Gaps.of(window), window.values.shape[1]
    runs = (gaps.behind + gaps.ahead)[np.isfinite(gaps.behind + gaps.ahead)]
    run = min(int(np.quantile(runs, 0.99)), LONGEST_RUN) if len(runs) else 0
    halo = LEAST_HALO + run + 3 * max(longest_lag, period)
    tile = max(TILE_CELLS // n, 8 * halo, 32 * period)
    while (tile + 2 * halo) * n * BYTES_PER_CELL > memory / 4 and tile > 16:
        tile, halo = tile // 2, min(halo, tile // 4)
    return halo, tile


def swept(
    series: Series, problem: Problem, smoother: Smoother, form: Form, tile: int, rounds: int
) -> Smoother:
    """Refit a sample's smoother. Each round draws the gaps tile by tile, and adds up their Gram."""
    m, n = series.source.shape
    height, wanted = m // -(-m // tile), max(SWEPT_CELLS // n, SWEPT_ROWS_PER_COLUMN * n)
    firsts = series.stretches(-(-wanted // height), height)
    source = Selected(series.source, (firsts[:, None] + np.arange(height)).ravel(), None)
    needs = form.fitting_bytes(n)
    cost = Cost(task=needs + BYTES_PER_CELL * height * n, driver=needs)
    schedule = plan_sweep(source, cost, problem.budget, "the temporal model", block_rows=height)
    order = replace(series.order, absent=None)  # Workers have no use for a flag for every row.
    for done in range(rounds):
        kernel = partial(_drawn_gram, smoother, order, firsts, (problem.options.seed, done))
        total = sweep(source, schedule, kernel, title=f"temporal iteration {done + 1}")
        gram = total[:-1].reshape(-1, (len(form.lags) + 1) * n)
        dynamics = Autoregression.estimated(gram, total[-1], form, smoother.dynamics)
        smoother = replace(smoother, dynamics=dynamics)
    return smoother


def _drawn_gram(
    smoother: Smoother, order: Order, firsts: Array, seed: tuple[int, int], tile: Array, top: int
) -> Array:
    """Return one tile's Gram matrix, flattened, and then the number of its rows."""
    window = order.window(tile.astype(np.float32), int(firsts[top // len(tile)]))
    rows = slice(min(smoother.dynamics.lags[-1], len(tile) // 2), None)  # The first are a halo.
    return np.append(*smoother.gram(window, rows, np.random.default_rng([*seed, top])))
