"""Checks that new rows are in order, by how well a saved model recovers their own cells."""

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.model import GapModel
from bigsvd.imputation.ordered.blending import losses
from bigsvd.imputation.ordered.model import OrderedModel
from bigsvd.imputation.ordered.order import Window

CHECKED_SHARE = 0.15
NEARBY_CELLS = 80
"""A row is judged by about this many hidden cells around it, or those of four rows if more."""


def rows_in_order(model: OrderedModel, window: Window, row_model: GapModel, known: bool) -> Array:
    """Hide scattered cells, and flag the rows near which ``model`` beats the row model on them.

    Rows whose order is ``known`` pass unless the cells speak against it. Others must show, over the
    whole window, a gain that chance would not give.
    """
    seen = ~np.isnan(window.values)
    hidden = seen & (np.random.default_rng(0).random(seen.shape) < CHECKED_SHARE)
    fewer, truth = window.without(hidden), window.values[hidden]
    gains = losses(row_model.expected(fewer.values)[hidden] - truth)
    gains -= losses(model.expected(fewer, row_model)[hidden] - truth)
    totals, squares = (np.append(0, np.cumsum(x, dtype=float)) for x in (gains, gains**2))
    chance = np.sqrt(squares[-1])
    if (totals[-1] < -chance) if known else (totals[-1] <= 2 * chance):
        return np.zeros(len(seen), bool)
    counts = hidden.sum(axis=1)
    middles, half = counts.cumsum() - counts // 2, max(NEARBY_CELLS, 4 * counts.max()) // 2
    first, last = (middles - half).clip(0), (middles + half).clip(max=len(gains))
    chance = np.sqrt(squares[last] - squares[first])
    return np.asarray(totals[last] - totals[first] >= (-chance if known else chance / 2))
