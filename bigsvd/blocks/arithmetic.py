"""Arithmetic on one block, dense or sparse."""

from __future__ import annotations

import numpy as np

from bigsvd.blocks.source import Array, Block


def dense(block: Block, absent_missing: bool = False) -> Array:
    """The block as an array. Cells absent from a sparse block become zeros, or gaps."""
    if isinstance(block, np.ndarray):
        return block
    if not absent_missing:
        return np.asarray(block.toarray())
    values = np.full(block.shape, np.nan, block.dtype)
    entries = block.tocoo()
    values[entries.row, entries.col] = entries.data
    return values
