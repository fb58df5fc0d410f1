"""The step ``log1p``."""

import numpy as np

from bigsvd.blocks.arithmetic import first_cell, mapped
from bigsvd.blocks.source import Array, Block
from bigsvd.errors import InputError
from bigsvd.prepare.step import Step


class Log1p(Step):
    """Takes log(1 + x) of each cell."""

    order = 30
    keeps_sparse = True

    def copies(self) -> float:
        return 0

    def forward(self, block: Block, rows: slice, columns: slice) -> Block:
        if cell := first_cell(block, lambda values: values <= -1):
            raise InputError(
                f"log1p needs values above -1, but row {rows.start + cell[0]}, "
                f"column {columns.start + cell[1]} is {block[cell]:g}"
            )
        return mapped(block, np.log1p)

    def backward(self, block: Array, rows: slice, columns: slice) -> Array:
        return np.asarray(np.expm1(block))

    def identity(self) -> tuple[object, ...]:
        return (True,)
