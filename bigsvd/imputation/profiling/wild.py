"""Tells wild cells from long tails, in a sample of rows.

A long tail thins out gradually, and its rows are often unusual in other columns too. Wild cells lie
beyond an empty stretch, or far beyond where the column's own quantiles say that its tail ends.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.profiling.screen import no_limits

FEWEST_CELLS = 5
"""A column needs this many cells that differ from its median, and are not wild."""
LEAST_REACH = 8
"""No cell is wild within this many spreads of the median. A normal's spread is its deviation."""
FAR_JUMP = 100
"""An empty stretch that ends this many times as far out as it starts is no tail's."""
RARE, COMMON = 0.015, 0.1
"""A group beyond an empty stretch is wild under the first share of the cells, and real over the
second. Between them, the other columns decide."""
CONFIRMING, RELATED = 1.2, 0.5
"""Another column confirms cells if their rows lie this many spreads off its median. That is to be
expected of real extremes if the two columns have this correlation."""


@np.errstate(over="ignore")  # A marker may be the largest number of its type.
def find_fences(sample: Array, use_other_columns: bool) -> Array:
    """Return the limits beyond which cells are wild, shape (2, n). They are infinite if none is."""
    columns, fences = _Columns(sample), no_limits(sample.shape[1])
    for side, sign in enumerate((-1, 1)):
        top = np.fmax.reduce(sign * columns.offsets, axis=0) / columns.spread
        # With no other evidence, and perhaps millions of columns, only the plainest are looked at.
        for j in np.flatnonzero(top > LEAST_REACH * (1 if use_other_columns else 4)).tolist():
            reach = _wild_beyond(columns, j, sign, use_other_columns)
            fences[side, j] = columns.median[j] + sign * reach * columns.spread[j]
    return fences


@dataclass(frozen=True, eq=False)
class _Columns:
    """A sample, shape (m, n), with a centre and a spread of each column that no cell can sway."""

    sample: Array

    @cached_property
    def median(self) -> Array:
        return _quantile(self.sample, 0.5)

    @cached_property
    def offsets(self) -> Array:
        return np.asarray(self.sample - self.median)

    @cached_property
    def spread(self) -> Array:
        """Cells at the median do not count, so that a column of mostly zeros has a spread."""
        return _quantile(np.where(self.offsets == 0, np.nan, np.abs(self.offsets)), 0.68)

    @cached_property
    def clipped(self) -> Array:
        return np.nan_to_num(self.offsets / self.spread).clip(-3, 3)

    def confirm(self, j: int, rows: Array) -> bool:
        """Say whether ``rows`` are unusual in any other column, apart from repeats of j's cell."""
        cells = self.sample[rows]
        counts = (cells == cells) & (cells != cells[:, [j]])
        number = counts.sum(axis=0).clip(1)
        shift = np.abs((self.clipped[rows] * counts).sum(axis=0)) / number
        return bool((shift > np.maximum(CONFIRMING, 4 / np.sqrt(number))).any())

    def is_related(self, j: int) -> bool:
        centred = self.clipped - self.clipped.mean(axis=0)
        sizes = np.linalg.norm(centred, axis=0).clip(1e-9)
        correlations = np.delete(centred[:, j] @ centred / sizes / sizes[j], j)
        return bool((np.abs(correlations) > RELATED).any())


def _quantile(block: Array, share: float) -> Array:
    """Return a low quantile of each column's observed cells. It is far quicker than NumPy's."""
    ranks = (share * (np.count_nonzero(block == block, axis=0) - 1)).astype(int)
    return np.asarray(np.sort(block.T, axis=1)[np.arange(block.shape[1]), ranks])


def _wild_beyond(columns: _Columns, j: int, sign: int, use_other_columns: bool) -> float:
    """Return the distance, in spreads, from which one side of column j is wild, or infinity."""
    cells = sign * columns.offsets[:, j].astype(float) / columns.spread[j]
    count, varying = np.count_nonzero(cells == cells), np.count_nonzero(np.abs(cells) > 0)
    distances = np.sort(cells[cells > 0])
    before = np.r_[1, distances[:-1]].clip(1)
    # Among few cells, wide stretches are empty by chance.
    for first in np.flatnonzero(distances > before * (4 + 200 / varying)).tolist():
        beyond, reach = len(distances) - first, _reach(distances[:first])
        is_far_jump, rows = distances[first] > FAR_JUMP * before[first], cells >= distances[first]
        if varying - beyond < FEWEST_CELLS or not (is_far_jump or distances[first] > reach):
            continue
        values = columns.sample[rows, j]
        is_marker = is_far_jump and values.all() and len(np.unique(values)) <= 2
        is_few = beyond <= max(RARE * count, 2)
        may_be_real = beyond > COMMON * count or not use_other_columns
        if is_marker or is_few or not (may_be_real or columns.confirm(j, rows)):
            return float(min(max(reach, 4 * before[first]), distances[first] / 2))
    # Gross errors of every size leave no empty stretch, but their rows are ordinary otherwise.
    reach = _reach(distances)
    far = distances[distances > reach]
    if use_other_columns and len(far) >= 3 and np.median(far) > 1.5 * reach:
        return reach if columns.is_related(j) and not columns.confirm(j, cells > reach) else np.inf
    return np.inf


def _reach(distances: Array) -> float:
    """Return where a tail should end, given the sorted distances of one side from the median.

    It fits a shifted log-normal to the quantiles at 0.7 and 1.4 normal scores, and follows it well
    beyond the score of the furthest of so many cells.
    """
    if len(distances) < 2 * FEWEST_CELLS:
        return LEAST_REACH
    near, far = distances[(np.array([0.516, 0.838]) * len(distances)).astype(int)]
    growth = np.clip(far / near - 1, 1.001, 20)
    steps = (np.sqrt(2 * np.log(len(distances))) + 1.5) / 0.7
    return float(max(far * (growth**steps - 1) / (growth**2 - 1), LEAST_REACH))
