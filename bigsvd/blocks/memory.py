"""Matrices that are already in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigsvd.blocks.source import Array, Block, Layout, Source
from bigsvd.errors import InputError


def float_dtype(stored: np.dtype[Any], name: str = "the input") -> np.dtype[Any]:
    """The float type that holds every value of ``stored``."""
    if stored.kind == "c":
        raise InputError(f"{name} holds complex numbers; split them into real and imaginary parts")
    if stored.kind not in "biuf":
        raise InputError(f"{name} holds {stored}, not numbers")
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


class DenseSource(Source):
    def __init__(self, values: Array, dtype: np.dtype[Any] | None = None) -> None:
        self.values = values
        m, n = values.shape
        self.layout = Layout((m, n), dtype or float_dtype(values.dtype), resident=True)

    def read(self, rows: slice, columns: slice) -> Block:
        return self.values[rows, columns].astype(self.layout.dtype, copy=False)

    def footprint(self, rows: slice, columns: slice) -> int:
        return 0 if self.values.dtype == self.layout.dtype else self.nbytes(rows, columns)
