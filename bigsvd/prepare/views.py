"""What each field does to its data before PCA, as lazy views."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import dense, first_cell, mapped, row_sums, scaled_rows
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View
from bigsvd.errors import CellError, InputError


def row_powers(block: Block, power: int, rows: slice, columns: slice) -> Array:
    """Each row's sum of cells, or of their squares."""
    sums = row_sums(block if power == 1 else mapped(block, lambda x: np.square(x, dtype=float)))
    if not np.isfinite(sums).all() and (cell := first_cell(block, np.isinf)):
        raise CellError(rows.start + cell[0], columns.start + cell[1], True)
    return sums


class Normalized(View):
    """Each row scaled to have ``norm`` as its total (power 1) or its length (power 2).

    Rows of zeros stay as they are. ``powers`` spares a block of columns from reading whole rows.
    """

    def __init__(self, base: Source, power: int, norm: float, powers: Array | None) -> None:
        super().__init__(base)
        self.power, self.norm, self.powers = power, norm, powers
        if powers is None:
            self.layout = replace(base.layout, column_edges=np.array([0, base.shape[1]]))

    def read(self, rows: slice, columns: slice) -> Block:
        if self.powers is None:
            block = self.base.read(rows, self.all_columns)
            powers = row_powers(block, self.power, rows, self.all_columns)
            block = block if columns == self.all_columns else block[:, columns]
        else:
            block, powers = self.base.read(rows, columns), self.powers[rows]
        return scaled_rows(block, self.norm / np.where(powers, powers, 1) ** (1 / self.power))

    def footprint(self, rows: slice, columns: slice) -> int:
        return super().footprint(rows, columns) + 2 * self.power * self.nbytes(rows, columns)


class Logged(View):
    """log(1 + x) of each cell."""

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns)
        if cell := first_cell(block, lambda values: values <= -1):
            raise InputError(
                f"log1p needs values above -1, but row {rows.start + cell[0]}, "
                f"column {columns.start + cell[1]} is {block[cell]:g}"
            )
        return mapped(block, np.log1p)


class Exponentiated(View):
    """exp(x) - 1 of each cell, which undoes ``Logged``."""

    def read(self, rows: slice, columns: slice) -> Block:
        return mapped(self.base.read(rows, columns), np.expm1)


class RescaledRows(View):
    """Each row times its entry in ``factors``, shape (m,)."""

    def __init__(self, base: Source, factors: Array) -> None:
        super().__init__(base)
        self.factors = factors

    def read(self, rows: slice, columns: slice) -> Block:
        return scaled_rows(self.base.read(rows, columns), self.factors[rows])


class Anomalies(View):
    """Each row less the row of ``normals`` that its entry in ``groups`` names.

    With ``operation=np.add``, anomalies get their normals back.
    """

    def __init__(
        self, base: Source, normals: Array, groups: Array, operation: np.ufunc = np.subtract
    ) -> None:
        super().__init__(base)
        self.layout = replace(base.layout, nnz=None)
        self.normals, self.groups, self.operation = normals, groups, operation

    def read(self, rows: slice, columns: slice) -> Block:
        groups, dtype = self.groups[rows], self.layout.dtype
        if len(groups) < len(self.normals):  # Convert whichever has fewer rows.
            result = self.normals[groups, columns].astype(dtype, copy=False)
        else:
            result = self.normals[:, columns].astype(dtype, copy=False)[groups]
        self.operation(dense(self.base.read(rows, columns)), result, out=result)
        return result

    def footprint(self, rows: slice, columns: slice) -> int:
        converted = min(length(rows), len(self.normals)) * length(columns) * 8
        return super().footprint(rows, columns) + converted
