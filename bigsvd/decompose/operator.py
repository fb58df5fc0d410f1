"""Products with the standardised matrix A, shape (m, n), for the iterative methods.

A is never formed. Its factors go into the small operand, and its mean is taken off the product
afterwards, unless it is so large that this would cost digits.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import is_sparse, row_sums, strips, times, times_block
from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.problem import FLOAT64, Problem
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import sweep
from bigsvd.statistics.columns import centred_strips, column_moments
from bigsvd.statistics.moments import Moments, column_squares

MILD_OFFSET = 100
"""Means up to this many deviations can be subtracted after multiplying, which saves a copy."""
FLOAT32_SQUARES = (1e-20, 1e34)
"""The range of A's sum of squares in which products are safe in float32."""
Pair = tuple[Any, Any]


class Operator:
    """Multiplies k vectors, shape (k, n), by A, in one pass for each product.

    The first product also finds ``moments`` and ``total``, the sum of the squares of A. That takes
    a pass of its own, except in ``gram_times`` on dense data that is not scaled.
    """

    moments: Moments
    total: float

    def __init__(self, problem: Problem, schedule: Schedule, title: str) -> None:
        self.problem, self.schedule, self.title = problem, schedule, title
        self.passes = 0

    def gram_times(self, vectors: Array) -> Array:
        """Return ``vectors @ AᵀA``. Both products are taken while a block is in hand."""
        problem = self.problem
        if not (self.passes or problem.scale or problem.source.layout.sparse):
            return self._first_product(vectors)
        right, centring = self._operand(vectors), self._centring(MILD_OFFSET)
        offset = (centring.rest @ right).astype(right.dtype)
        kernel = partial(_gram_product, centring, right, offset, problem.compiled)
        product, sums = self._sweep(kernel, _add_pairs)
        return self._finish(product - np.outer(sums, centring.rest))

    def project(self, vectors: Array) -> tuple[Array, Array]:
        """Return R and UᵀA, where UR is a QR factorisation of ``A @ vectors.T``, unsquared."""
        right = self._operand(vectors)
        kernel = partial(_projection, self._centring(0), right)
        triangle, image = self._sweep(kernel, _merge_projections)
        return triangle, self._finish(image)

    def magnitude(self, largest: float) -> float:
        """Return what rounding errors are relative to, given A's ``largest`` singular value."""
        return largest if self._centring(0).explicit else max(largest, self._offset**0.5)

    def _first_product(self, vectors: Array) -> Array:
        problem = self.problem
        right = vectors if problem.weights is None else vectors * problem.weights
        right = np.ascontiguousarray(right.T, problem.dtype)
        first = self._sweep(partial(_first_product, self.schedule.strip, right))
        self._learn(moments := first.moments)
        if not problem.center:
            first.product[:] += np.outer(moments.weight * moments.mean @ right, moments.mean)
        return self._finish(first.product)

    def _operand(self, vectors: Array) -> Array:
        """Return what to multiply unscaled blocks by, shape (n, k)."""
        if not self.passes:
            kernel = partial(_moments, self.schedule.strip, self.problem.center_rows)
            self._learn(*self._sweep(kernel, _add_pairs))
        return np.ascontiguousarray((self._centred(vectors) * self._factors).T, self.problem.dtype)

    def _finish(self, product: Array) -> Array:
        product = self._centred(product * self._factors)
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
        standardizer = self.problem.standardizer(moments)
        self._factors = standardizer.factors
        offsets = standardizer.mean * self._factors
        self._offset = moments.weight * float(offsets @ offsets)  # the squares that centring takes
        self.total = max(float(self.moments.sums_of_squares @ self._factors**2) - in_row_means, 0)
        low, high = FLOAT32_SQUARES if self.problem.dtype != FLOAT64 else (0, np.inf)
        if not low <= self.total < high:
            raise OverflowError

    def _centring(self, mild: float) -> _Centring:
        problem, moments = self.problem, self.moments
        needed = moments.empty_rows or moments.empty.any() or self._offset > mild**2 * self.total
        explicit = bool(needed) and not problem.source.layout.sparse
        return _Centring(
            moments.mean * problem.center, self.schedule.strip, problem.dtype, explicit
        )

    def _sweep(self, *functions: Any) -> Any:
        self.passes += 1
        title = f"{self.title} pass {self.passes}"
        return sweep(self.problem.source, self.schedule, *functions, title=title)


@dataclass(frozen=True, eq=False)
class _Centring:
    """Splits ``mean`` into a part that is taken off each strip, if ``explicit``, and the rest."""

    mean: Array
    height: int
    dtype: np.dtype[Any]
    explicit: bool

    @cached_property
    def rest(self) -> Array:
        return self.mean - self.mean.astype(self.dtype) if self.explicit else self.mean

    def strips(self, block: Block) -> Iterator[Block]:
        """Yield the block's strips in the working type, without empty rows and with no NaN."""
        shift = self.mean.astype(self.dtype)
        for _, strip in strips(block, block.shape[0] if is_sparse(block) else self.height):
            if not self.explicit:
                yield strip.astype(self.dtype, copy=False)
                continue
            centred = np.subtract(strip, shift, out=buffers.empty_like(strip, self.dtype))
            if (gaps := np.isnan(centred)).any():
                np.copyto(centred, 0, where=gaps)
                centred = centred[~empty] if (empty := gaps.all(axis=1)).any() else centred
            yield centred


@dataclass(frozen=True, eq=False)
class _FirstProduct:
    """Holds ``right.T`` times the scatter of some rows about their own mean, and their moments."""

    moments: Moments
    product: Array
    right: Array

    @np.errstate(invalid="ignore")
    def __add__(self, other: _FirstProduct) -> _FirstProduct:
        moments, link = self.moments.merge_columns(other.moments)
        product = np.outer(link @ self.right, link)
        product += self.product
        product += other.product
        return _FirstProduct(moments, product, self.right)


@np.errstate(over="ignore", invalid="ignore")
def _first_product(height: int, right: Array, block: Block, start: int) -> _FirstProduct:
    squares, product = np.zeros(len(right)), np.zeros(right.shape[::-1])
    for moments, strip in centred_strips(block, start, height, right.dtype):  # noqa: B007
        squares += column_squares(strip)
        product += times_block(strip @ right, strip)
    return _FirstProduct(replace(moments, squares=squares), product, right)


def _moments(height: int, center_rows: bool, block: Block, start: int) -> Pair:
    """Return the columns' moments, and the sum of squares that centring the rows would remove."""
    moments = column_moments(block, start, height=height)
    return moments, float(np.sum(row_sums(block) ** 2)) / block.shape[1] if center_rows else 0.0


@np.errstate(over="ignore", invalid="ignore")
def _gram_product(
    centring: _Centring, right: Array, offset: Array, compiled: bool, block: Block, start: int
) -> Pair:
    """With L = A @ right, return the block's share of Lᵀ times its strips, and of L's sums."""

    def product(strip: Block) -> Pair:
        left = times(strip, right, compiled)
        left -= offset
        return times_block(left, strip, compiled), np.einsum("ij->j", left, dtype=np.float64)

    return reduce(_add_pairs, map(product, centring.strips(block)))


def _add_pairs(a: Pair, b: Pair) -> Pair:
    return a[0] + b[0], a[1] + b[1]


def _projection(centring: _Centring, right: Array, block: Block, start: int) -> Pair:
    """Return the result of ``Operator.project`` for one block, before the columns are scaled."""
    mean = centring.rest

    def project(strip: Block) -> Pair:
        left, triangle = np.linalg.qr(times(strip, right) - (mean @ right).astype(right.dtype))
        sums = left.sum(axis=0, dtype=np.float64)
        return triangle, times_block(left, strip) - np.outer(sums, mean)

    return reduce(_merge_projections, map(project, centring.strips(block)))


def _merge_projections(a: Pair, b: Pair) -> Pair:
    rotation, triangle = np.linalg.qr(np.vstack([a[0], b[0]], dtype=np.float64))
    image = rotation[: len(a[0])].T @ a[1]
    image += rotation[len(a[0]) :].T @ b[1]
    return triangle, image
