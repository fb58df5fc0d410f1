"""Counts the gaps that an imputation leaves as they are."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import UNNAMED
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.imputation.result import Imputation

NAMED_COLUMNS = 100
"""The most columns whose kept gaps are listed one by one."""


def with_kept_gaps(
    result: Imputation, in_labels: Counter[str], budget: Budget, left_out_is_empty: bool
) -> Imputation:
    """Add to the diagnostics the gaps that labels keep, and those of what was left out.

    The latter take no pass if ``left_out_is_empty`` and the columns have no names to list.
    """
    data, found, kept = result.input.data, result.diagnostics, +in_labels
    m, n = data.source.shape
    unnamed = m * n - (m - found.empty_rows) * (n - found.empty_columns)
    if unnamed and not data.source.layout.sparse and (data.originals or not left_out_is_empty):
        counts = _kept_by_column(result, budget)
        if data.originals:
            kept += Counter(dict(zip(data.columns.headings(), counts.tolist(), strict=True)))
        unnamed = 0 if data.originals else int(counts.sum())
    named = {
        UNNAMED if x == "__index_level_0__" else x: k for x, k in kept.most_common(NAMED_COLUMNS)
    }
    found = replace(found, kept_gaps=kept.total() + unnamed, kept_gaps_by_column=named)
    return replace(result, diagnostics=found)


def _kept_by_column(result: Imputation, budget: Budget) -> Array:
    """Count each column's gaps, less those that the mask marks as filled."""
    counts = np.zeros(result.input.shape[1], np.int64)

    def gaps(block: Block, rows: slice, columns: slice) -> Array:
        return np.asarray(np.isnan(dense(block)).sum(axis=0))

    def less_fills(block: Block, rows: slice, columns: slice) -> Array:
        return -np.asarray(np.count_nonzero(block, axis=0))

    def add(rows: slice, columns: slice, found: Array) -> None:
        counts[columns] += found

    for matrix, kernel in ((result.input, gaps), (result.mask, less_fills)):
        stream_tiles(matrix.data.source, Cost(copies=1), budget, kernel, add, title="counting gaps")
    return counts
