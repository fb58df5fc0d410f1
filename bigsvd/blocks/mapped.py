"""A user's function of blocks of rows, as a view."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.memory import float_dtype
from bigsvd.blocks.source import Block, Source
from bigsvd.errors import InputError

_COPIES = 3
"""The function's own copy of the block, a temporary and its result: a guess."""


class Mapped(Source):
    """``function`` is tried on the first rows at once, to learn what it returns."""

    def __init__(self, base: Source, function: Callable[[Any], Any]) -> None:
        self.base, self.function = base, function
        first = self._apply(slice(0, min(base.shape[0], 2)))
        sparse = not isinstance(first, np.ndarray)
        self.layout = replace(
            base.layout,
            shape=(base.shape[0], first.shape[1]),
            dtype=float_dtype(first.dtype, "the result of map_blocks"),
            column_edges=np.array([0, first.shape[1]]),
            nnz=(base.layout.nnz or base.shape[0] * first.shape[1]) if sparse else None,
            absent_missing=sparse and base.layout.absent_missing,
            resident=False,
        )

    def read(self, rows: slice, columns: slice) -> Block:
        block = self._apply(rows)
        if block.shape[1] != self.shape[1]:
            raise InputError(
                f"map_blocks got {self.shape[1]} columns from one block and {block.shape[1]} "
                "from another; the function must give the same columns for any rows"
            )
        block = block.astype(self.layout.dtype, copy=False)
        return block if columns == self.all_columns else block[:, columns]

    def footprint(self, rows: slice, columns: slice) -> int:
        base, whole = self.base, self.base.all_columns
        size = max(base.nbytes(rows, whole), self.nbytes(rows, self.all_columns))
        return base.footprint(rows, whole) + _COPIES * size

    def _apply(self, rows: slice) -> Block:
        block = self.base.read(rows, self.base.all_columns)
        result = self.function(block.copy())  # it may write to its argument
        if hasattr(result, "tocsr"):
            from scipy.sparse import csr_array

            result = csr_array(result)
        else:
            result = np.asarray(result)
        if result.ndim != 2 or result.shape[0] != block.shape[0]:
            raise InputError(
                f"map_blocks got the shape {result.shape} from a block of {block.shape}; "
                "the function must give one row for each row"
            )
        return result
