"""Counts and averages the observed cells of each column, in groups of rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, is_sparse, mapped, sparse_moments, subtract_row
from bigsvd.blocks.filled import observed_rows
from bigsvd.blocks.packed import Packed
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.statistics.gaps import refuse_infinities


class Tally(NamedTuple):
    """The observed cells of g groups of rows. The fields' names are stored, and must not change."""

    rows: Array
    """The number of rows that have any, shape (g,)."""
    counts: Array
    means: Array
    """Both have shape (g, n). With a count of 0, the mean is that over all groups, or else NaN."""


def tally(source: Source, groups: Array, count: int, budget: Budget) -> tuple[Tally, Array]:
    """Return the tally of ``count`` groups, and which rows have an observed cell, in one pass.

    ``groups`` has the number of each row's group, shape (m,).
    """
    (m, n), sparse, ratings = source.shape, source.layout.sparse, source.layout.absent_missing
    counts, means, observed = np.zeros((count, n)), np.zeros((count, n)), np.zeros(m, bool)

    def kernel(block: Block, rows: slice, columns: slice) -> tuple[Array, dict[int, Array]]:
        block = dense(block, True) if ratings else block
        present = np.unique(groups[rows]).tolist()
        parts = (block[groups[rows] == x] if present[1:] else block for x in present)
        found = dict(zip(present, map(_counts_and_means, parts), strict=True))
        if not all(np.isfinite(x).all() for x in found.values()):
            refuse_infinities(block, rows.start, columns.start)
        return observed_rows(block), found

    def add(rows: slice, columns: slice, part: tuple[Array, dict[int, Array]]) -> None:
        observed[rows] |= part[0]
        for group, (added, mean) in part[1].items():
            counts[group, columns] += added
            share = added / counts[group, columns].clip(1)
            means[group, columns] += (mean - means[group, columns]) * share

    densified = 24 * n if ratings else 0
    cost = Cost(shared=2 * means.nbytes + m, copies=3 + 4 * (count > 1), row=densified)
    cost = replace(cost, strip=256) if count == 1 and not sparse else cost
    stream_tiles(source, cost, budget, kernel, add, title="means", packed=True)
    totals = counts.sum(axis=0)
    overall = np.einsum("ij,ij->j", counts, means) / np.where(totals, totals, np.nan)
    np.copyto(means, overall, where=counts == 0)
    return Tally(np.bincount(groups, observed, count), counts, means), observed


@np.errstate(invalid="ignore", over="ignore")
def _counts_and_means(block: Block) -> Array:
    """Return the count and the mean of each column's observed cells, shape (2, n)."""
    if isinstance(block, Packed):
        return np.array(block.line_moments()[:2])
    if not is_sparse(block):
        # About a value of the column itself, a constant column's mean is exact.
        shift = np.nan_to_num(np.fmax.reduce(block))
        centred = subtract_row(block, shift, buffers.empty_like(block, block.dtype))
        np.copyto(centred, 0, where=(gaps := np.isnan(block)))
        counts = len(block) - gaps.view(np.uint8).sum(axis=0, dtype=np.int32)
        rest = np.ones(len(block), block.dtype) @ centred / counts.clip(1)
        return np.array([counts, shift + rest])
    shares = 1 - sparse_moments(mapped(block, np.isnan))[0]
    means = sparse_moments(mapped(block, lambda x: np.where(np.isnan(x), 0, x)))[0]
    return np.array([np.rint(shares * block.shape[0]), means / np.where(shares, shares, 1)])
