"""What a method is asked, what it says that will cost, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array, Source
from bigsvd.decompose.target import Target
from bigsvd.execution.planner import Cost
from bigsvd.statistics.moments import Moments
from bigsvd.statistics.standardize import divisors

FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True, eq=False)
class Problem:
    """The SVD of ``source``, swept by rows, after centring, scaling and weighting its columns."""

    source: Source
    target: Target
    center: bool = False
    scale: bool = False
    weights: Array | None = None
    tol: float = 1e-4
    max_passes: int | None = None
    seed: int = 0
    prior: Moments | None = None
    """Rows seen before, to be counted with the source's."""
    center_rows: bool = False
    """Centre each row too: the columns of a wide sparse matrix, which is swept transposed."""
    updatable: bool = True
    """Whether a route that lets the model update exactly is worth some time."""
    all_vectors: bool = False
    """Whether a one-pass method must find every vector, though few values are wanted."""
    dtype: np.dtype[Any] = FLOAT64
    """The type that products are taken in."""
    compiled: bool = False
    """Whether sparse products go through Numba, which is faster but slow to start."""
    eps: float = float(np.finfo(float).eps)
    """The precision of the data as it is stored."""
    start: Array | None = None
    """Rows that are near the wanted vectors, from a less exact attempt."""

    def factors(self, moments: Moments) -> Array:
        """What each column is multiplied by."""
        factors = np.ones(len(moments.squares)) if self.weights is None else self.weights
        if self.scale:
            return np.asarray(factors / divisors(moments.mean, moments.deviations))
        return factors

    def shape(self, moments: Moments) -> tuple[int, int]:
        """Without the rows and columns that are empty."""
        return moments.rows, int((~moments.empty).sum())

    def zero(self, values: Array) -> float:
        """Singular values below this count as zero, and errors below it are always allowed."""
        return 10 * self.eps * float(values[0])

    def allowed(self, values: Array) -> Array:
        return np.asarray(np.maximum(self.tol * values, self.zero(values)))


@dataclass(frozen=True)
class Estimate:
    """A method's own account of what it needs."""

    cost: Cost
    seconds: float
    """Arithmetic in the sweeps, on one core. Only ratios between methods matter."""
    serial_seconds: float = 0.0
    """Arithmetic in the driver."""
    capacity: int = 0
    """The most vectors that an iterative method may hold."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    values: Array
    """The singular values that the target asks for, largest first."""
    errors: Array
    """An estimate of the absolute error of each."""
    vectors: Array
    """Right singular vectors as rows: one for each value, and perhaps more."""
    remainder: float
    """The sum of the squares of all the other singular values."""
    moments: Moments
    passes: int
    reason: str = ""
    """Why there are this many values, if the data decided."""
    settled: bool = True
    """False if rounding or ``max_passes`` left the number of values in doubt."""


def flop_seconds(dtype: np.dtype[Any]) -> float:
    return 2.5e-12 * dtype.itemsize


def value_errors(squares: Array, errors: Array) -> Array:
    """Errors of singular values, from the errors of their squares."""
    values = np.sqrt(squares.clip(0))
    above, below = np.sqrt((squares + errors).clip(0)), np.sqrt((squares - errors).clip(0))
    return np.asarray(np.maximum(above - values, values - below))
