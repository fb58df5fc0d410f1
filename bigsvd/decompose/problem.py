"""The types that all methods share: the problem, a method's estimate of its cost, the answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.source import Array, Source
from bigsvd.decompose.target import Target
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.execution.sampling import sample_rows
from bigsvd.options.fitting import Scale
from bigsvd.statistics.gaps import refuse_new_columns
from bigsvd.statistics.moments import EPS, Moments
from bigsvd.statistics.standardize import Standardizer

FLOAT64 = np.dtype(np.float64)
LONG_SUM = 256
"""How far a long sum may be off, in units of eps times its result.

BLAS adds up to about 512 terms in a row, and each addition can lose half an eps. The losses cancel
on most data, but not after an outlier, or along a one-hot column, where they all have one sign.
"""


@dataclass(frozen=True, eq=False)
class Problem:
    """Asks for the SVD of A: ``source``, shape (m, n), with its columns standardised."""

    source: Source
    target: Target
    center: bool = False
    scale: Scale = False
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
    spare: int = 0
    """How many vectors past the target to return if they come cheap, for the model's state."""
    all_vectors: bool = False
    """Whether a one-pass method must find every vector, though few values are wanted."""
    dtype: np.dtype[Any] = FLOAT64
    """The type that products are taken in."""
    compiled: bool = False
    """Whether sparse products go through Numba, which is faster but slow to start."""
    eps: float = EPS
    """The precision of the data as it is stored."""
    start: Array | None = None
    """Rows that are near the wanted vectors, from a less exact attempt."""

    def sample(self, schedule: Schedule, count: int) -> Array:
        """Return up to ``count`` observed rows. Bad cells are zeroed; a sweep will report them."""
        rows = dense(sample_rows(self.source, schedule, count, self.seed)[0])
        if np.isfinite(rows).all():
            return rows
        return np.nan_to_num(rows[~np.isnan(rows).all(axis=1)], posinf=0, neginf=0)

    def all_moments(self, swept: Moments) -> Moments:
        """Return the moments of A and of any ``prior`` rows, given the source's centred ones."""
        moments = swept if self.center else swept.about_origin()
        if self.prior is None:
            return moments
        refuse_new_columns(self.prior, moments)
        return self.prior + moments

    def truncated(self, moments: Moments, values: Array, vectors: Array) -> Spectrum:
        """Return a one-pass method's spectrum, cut to the target, with its errors left at zero."""
        total = float(moments.sums_of_squares @ self.factors(moments) ** 2)
        choice = self.target.choose(values, total, moments.shape, self.zero(values))
        rank, reason = choice or (len(values), "")
        kept, others = values[:rank], values[rank:]
        complete = len(values) >= min(moments.shape)
        remainder = float(others @ others) if complete else max(total - float(kept @ kept), 0)
        return Spectrum(kept, np.zeros(rank), vectors, remainder, moments, 1, reason)

    def standardizer(self, moments: Moments) -> Standardizer:
        return Standardizer.fit(moments, self.center, self.scale, self.weights)

    def factors(self, moments: Moments) -> Array:
        """Return what each column is multiplied by, shape (n,)."""
        return self.standardizer(moments).factors

    def zero(self, values: Array) -> float:
        """Return the size below which a singular value counts as zero, and an error is allowed."""
        return 10 * self.eps * float(values[0])

    def allowed(self, values: Array) -> Array:
        """Return the absolute error that ``tol`` allows in each singular value."""
        return np.asarray(np.maximum(self.tol * values, self.zero(values)))

    def meets_tol(self, spectrum: Spectrum) -> bool:
        return spectrum.settled and bool((spectrum.errors <= self.allowed(spectrum.values)).all())

    def relative_error(self, spectrum: Spectrum) -> float:
        """Return the largest estimated relative error, among values that may not be zero."""
        values, zero = spectrum.values, self.zero(spectrum.values)
        counted = (values > zero) | (spectrum.errors > zero)
        errors = spectrum.errors[counted] / np.maximum(values, spectrum.errors)[counted]
        # LAPACK's rotations cost every value a share that grows with their number, by any method.
        return float(errors.max(initial=0) + 4 * np.sqrt(min(spectrum.moments.shape)) * EPS)


@dataclass(frozen=True)
class Estimate:
    """The memory and time that a method expects to take. Only ratios of the times matter."""

    cost: Cost
    seconds: float
    """Arithmetic in the sweeps, on one core."""
    serial_seconds: float = 0.0
    """Arithmetic in the driver, between sweeps."""
    capacity: int = 0
    """The most vectors that an iterative method may hold."""
    copies: float = 0
    """How many times a pass centres the matrix's bytes. Unlike BLAS, that uses no idle core."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The k leading singular values of A and their right vectors, which every method returns."""

    values: Array
    """The singular values that the target asks for, largest first, shape (k,)."""
    errors: Array
    """An estimate of the absolute error of each."""
    vectors: Array
    """Right singular vectors as rows, shape (k or more, n)."""
    remainder: float
    """The sum of the squares of all the other singular values."""
    moments: Moments
    passes: int
    reason: str = ""
    """Why there are this many values, if the data decided."""
    settled: bool = True
    """False if rounding or too few passes left the number of values uncertain."""
    spare: Array | None = None
    """Rough values for the vectors after the first k, which a truncated state keeps too."""

    @property
    def rank(self) -> int:
        return len(self.values)


def value_errors(squares: Array, errors: Array) -> Array:
    """Return the errors of singular values, from their squares and the errors of those."""
    values = np.sqrt(squares.clip(0))
    above, below = np.sqrt((squares + errors).clip(0)), np.sqrt((squares - errors).clip(0))
    return np.asarray(np.maximum(above - values, values - below))
