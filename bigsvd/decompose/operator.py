"""Products with the centred and scaled matrix A, which is never formed. Each takes one pass."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose.kernels import (
    Centring,
    add_both,
    first_product,
    gram_product,
    merge_projections,
    projection,
    survey_block,
)
from bigsvd.decompose.problem import FLOAT64, Problem
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import sweep
from bigsvd.statistics.moments import Moments

MILD_OFFSET = 100
"""Means up to this many deviations can be subtracted after multiplying, which saves a copy."""
FLOAT32_SQUARES = (1e-20, 1e34)


class Operator:
    """Vectors are rows. The first product also finds the columns' means and deviations."""

    moments: Moments
    total: float
    """The sum of the squares of A."""

    def __init__(self, problem: Problem, schedule: Schedule, title: str) -> None:
        self.problem, self.schedule, self.title = problem, schedule, title
        self.passes = 0
        self._surveyed = False

    def gram_times(self, vectors: Array) -> Array:
        """``vectors @ AᵀA``. Both products are taken while a block is in hand."""
        problem = self.problem
        if not (self._surveyed or problem.scale or problem.source.layout.sparse):
            return self._first_product(vectors)
        right = self._operand(vectors)
        centring = self._centring(MILD_OFFSET)
        offset = (centring.rest @ right).astype(right.dtype)
        kernel = partial(
            gram_product, centring=centring, right=right, offset=offset, compiled=problem.compiled
        )
        product, sums = self._sweep(kernel, add_both)
        return self._finish(product - np.outer(sums, centring.rest))

    def project(self, vectors: Array) -> tuple[Array, Array]:
        """R and UᵀA, where UR is a QR factorisation of ``A @ vectors.T``. Nothing is squared."""
        right = self._operand(vectors)
        kernel = partial(projection, centring=self._centring(0), right=right)
        triangle, image = self._sweep(kernel, merge_projections)
        return triangle, self._finish(image)

    def magnitude(self, largest: float) -> float:
        """What rounding errors are relative to, given A's ``largest`` singular value."""
        return largest if self._centring(0).explicit else max(largest, self._offset() ** 0.5)

    def _first_product(self, vectors: Array) -> Array:
        problem = self.problem
        right = vectors if problem.weights is None else vectors * problem.weights
        right = np.ascontiguousarray(right.T, problem.dtype)
        first = self._sweep(partial(first_product, height=self.schedule.strip, right=right))
        self._learn(first.moments)
        if not problem.center:
            census = first.moments
            first.product[:] += np.outer(census.weight * census.mean @ right, census.mean)
        return self._finish(first.product)

    def _operand(self, vectors: Array) -> Array:
        if not self._surveyed:
            kernel = partial(
                survey_block, height=self.schedule.strip, rows=self.problem.center_rows
            )
            self._learn(*self._sweep(kernel, add_both))
        right = self._centred(vectors) * self.problem.factors(self.moments)
        return np.ascontiguousarray(right.T, self.problem.dtype)

    def _finish(self, product: Array) -> Array:
        product = self._centred(product * self.problem.factors(self.moments))
        if not np.isfinite(product).all():
            raise OverflowError
        return product

    def _centred(self, vectors: Array) -> Array:
        # Centring the rows of A is multiplying it, on the right, by this projection.
        if self.problem.center_rows:
            return np.asarray(vectors - vectors.mean(axis=1, keepdims=True, dtype=np.float64))
        return vectors

    def _learn(self, moments: Moments, in_row_means: float = 0.0) -> None:
        self.moments = moments if self.problem.center else moments.about_origin()
        squares = self.moments.sums_of_squares @ self.problem.factors(moments) ** 2
        self.total, self._surveyed = max(float(squares) - in_row_means, 0), True
        low, high = FLOAT32_SQUARES if self.problem.dtype != FLOAT64 else (0, np.inf)
        if not low <= self.total < high:
            raise OverflowError

    def _offset(self) -> float:
        """The sum of squares that centring takes away."""
        census = self.moments
        mean = census.mean * self.problem.factors(self.moments) * self.problem.center
        return census.weight * float(mean @ mean)

    def _centring(self, mild: float) -> Centring:
        problem, census = self.problem, self.moments
        gaps = bool(census.empty_rows or census.empty.any())
        explicit = gaps or self._offset() > mild**2 * self.total
        return Centring(
            census.mean * problem.center,
            self.schedule.strip,
            problem.dtype,
            explicit and not problem.source.layout.sparse,
        )

    def _sweep(self, *functions: Any) -> Any:
        self.passes += 1
        title = f"{self.title} pass {self.passes}"
        return sweep(self.problem.source, self.schedule, *functions, title=title)
