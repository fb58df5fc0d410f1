"""The step ``log1p``."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import dense, first_cell, mapped
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import View
from bigsvd.errors import InputError
from bigsvd.prepare.step import Step


class Log1p(Step):
    """Takes log(1 + x) of each cell."""

    order = 30

    def copies(self) -> float:
        return 0

    def planned(self, data: Labelled) -> Labelled:
        return replace(data, source=Logarithms(data.source))

    def backward(self, block: Array, rows: slice, columns: slice) -> Array:
        return np.asarray(np.expm1(block))

    def identity(self) -> tuple[object, ...]:
        return (True,)


class Logarithms(View):
    """log(1 + x) of the columns ``kept`` of ``counts``, or of all. Others take no logarithm."""

    cellwise = True

    def __init__(self, counts: Source, kept: Array | None = None) -> None:
        super().__init__(counts if kept is None else Selected(counts, None, kept))
        self.kept = kept

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns)
        block = block if self.layout.sparse else dense(block)
        if cell := first_cell(block, lambda values: values <= -1):
            column = columns.start + cell[1]
            raise InputError(
                f"log1p needs values above -1, but row {rows.start + cell[0]}, "
                f"column {column if self.kept is None else self.kept[column]} is {block[cell]:g}"
            )
        return mapped(block, np.log1p)
