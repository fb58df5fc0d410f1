"""Converts a matrix to the floats that it is to be written in."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import first_cell, mapped
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Block, Source
from bigsvd.blocks.views import View
from bigsvd.errors import InputError, ParameterError
from bigsvd.io.output import densified


class _Converted(View):
    """The cells of ``base``, each rounded to the nearest of ``dtype``. None may overflow."""

    def __init__(self, base: Source, dtype: np.dtype[Any], name: str) -> None:
        super().__init__(base, dtype=dtype, stored_dtype=None)
        self.name, self.copies = name, 1.5

    @np.errstate(over="ignore")
    def read(self, rows: slice, columns: slice) -> Block:
        block, dtype = self.base.read(rows, columns), self.layout.dtype
        try:
            with np.errstate(over="raise"):
                return mapped(block, lambda x: x.astype(dtype))
        except FloatingPointError:
            cell = first_cell(block, lambda x: np.isinf(x.astype(dtype)) > np.isinf(x))
        row, column = cell or (0, 0)
        raise InputError(
            f"{self.name} has {block[row, column]:g} in row {rows.start + row}, column "
            f"{columns.start + column}, and {dtype} holds at most {np.finfo(dtype).max:g}; "
            "write a wider dtype, or rescale the values, as whiten=True does for scores"
        )


def in_dtype(data: Labelled, dtype: str, ending: str) -> Labelled:
    """Return a view of ``data`` in ``dtype``, for a file with this ``ending``."""
    if dtype == "float16" and ending == "zarr" and data.source.layout.sparse:
        raise ParameterError(f"float16 is for dense data, and {data.name} is sparse", "dtype")
    source = densified(data.source) if dtype == "float16" else data.source
    return replace(data, source=_Converted(source, np.dtype(dtype), data.name))
