"""Products with the centred and scaled matrix A, which is never formed. Each takes one pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from bigsvd.algorithms.census import centred_strips
from bigsvd.algorithms.moments import Moments, column_moments, column_squares
from bigsvd.algorithms.problem import FLOAT64, Problem
from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import row_sums, strips, times, times_block
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import sweep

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
            _gram_product, centring=centring, right=right, offset=offset, compiled=problem.compiled
        )
        product, sums = self._sweep(kernel, _add_both)
        return self._finish(product - np.outer(sums, centring.rest))

    def project(self, vectors: Array) -> tuple[Array, Array]:
        """R and UᵀA, where UR is a QR factorisation of ``A @ vectors.T``. Nothing is squared."""
        right = self._operand(vectors)
        kernel = partial(_projection, centring=self._centring(0), right=right)
        triangle, image = self._sweep(kernel, _merge_projections)
        return triangle, self._finish(image)

    def magnitude(self, largest: float) -> float:
        """What rounding errors are relative to, given A's ``largest`` singular value."""
        return largest if self._centring(0).explicit else max(largest, self._offset() ** 0.5)

    def _first_product(self, vectors: Array) -> Array:
        problem = self.problem
        right = vectors if problem.weights is None else vectors * problem.weights
        right = np.ascontiguousarray(right.T, problem.dtype)
        first = self._sweep(partial(_first_product, height=self.schedule.strip, right=right))
        self._learn(first.moments)
        if not problem.center:
            census = first.moments.census
            first.product[:] += np.outer(census.weight * census.mean @ right, census.mean)
        return self._finish(first.product)

    def _operand(self, vectors: Array) -> Array:
        if not self._surveyed:
            kernel = partial(_survey, height=self.schedule.strip, rows=self.problem.center_rows)
            self._learn(*self._sweep(kernel, _add_both))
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
        census = self.moments.census
        mean = census.mean * self.problem.factors(self.moments) * self.problem.center
        return census.weight * float(mean @ mean)

    def _centring(self, mild: float) -> _Centring:
        problem, census = self.problem, self.moments.census
        gaps = bool(census.empty_rows or census.empty.any())
        explicit = gaps or self._offset() > mild**2 * self.total
        return _Centring(
            census.mean * problem.center,
            self.schedule.strip,
            problem.dtype,
            explicit and not problem.source.layout.sparse,
        )

    def _sweep(self, *functions: Any) -> Any:
        self.passes += 1
        title = f"{self.title} pass {self.passes}"
        return sweep(self.problem.source, self.schedule, *functions, title=title)


@dataclass(frozen=True, eq=False)
class _Centring:
    mean: Array
    height: int
    dtype: np.dtype[Any]
    explicit: bool

    @cached_property
    def rest(self) -> Array:
        """The row that is still to be taken from each strip."""
        return self.mean - self.mean.astype(self.dtype) if self.explicit else self.mean

    def strips(self, block: Block) -> Iterator[Block]:
        """In the working type, with no gaps."""
        if not isinstance(block, np.ndarray):
            yield block.astype(self.dtype, copy=False)
            return
        shift = self.mean.astype(self.dtype)
        for _, strip in strips(block, self.height):
            if not self.explicit:
                yield strip.astype(self.dtype, copy=False)
                continue
            centred = np.subtract(strip, shift, out=buffers.empty_like(strip, self.dtype))
            if (gaps := np.isnan(centred)).any():
                np.copyto(centred, 0, where=gaps)
                centred = centred[~empty] if (empty := gaps.all(axis=1)).any() else centred
            yield centred


@np.errstate(over="ignore", invalid="ignore")
def _gram_product(
    block: Block, start: int, *, centring: _Centring, right: Array, offset: Array, compiled: bool
) -> tuple[Array, Array]:
    """The block's share of AᵀAQ, before its own centring; and the sums of AQ that this needs."""

    def product(strip: Block) -> tuple[Array, Array]:
        left = times(strip, right, compiled)
        left -= offset
        return times_block(left, strip, compiled), np.ones(len(left)) @ left

    return reduce(_add_both, map(product, centring.strips(block)))


def _add_both(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    return a[0] + b[0], a[1] + b[1]


@dataclass(frozen=True, eq=False)
class _FirstProduct:
    moments: Moments
    product: Array
    right: Array

    @np.errstate(invalid="ignore")
    def __add__(self, other: _FirstProduct) -> _FirstProduct:
        _, link = self.moments.census.merge(other.moments.census)
        product = np.outer(link @ self.right, link)
        product += self.product
        product += other.product
        return replace(self, moments=self.moments + other.moments, product=product)


@np.errstate(over="ignore", invalid="ignore")
def _first_product(block: Block, start: int, *, height: int, right: Array) -> _FirstProduct:
    squares, product = np.zeros(len(right)), np.zeros(right.shape[::-1])
    for census, strip in centred_strips(block, start, height, right.dtype):  # noqa: B007
        squares += column_squares(strip)
        product += times_block(strip @ right, strip)
    return _FirstProduct(Moments(census, squares), product, right)


def _survey(block: Block, start: int, *, height: int, rows: bool) -> tuple[Moments, float]:
    """The columns' moments and, if ``rows``, the sum of squares that the rows' means hold."""
    moments = column_moments(block, start, height=height, dtype=FLOAT64)
    return moments, float(np.sum(row_sums(block) ** 2)) / block.shape[1] if rows else 0.0


def _projection(
    block: Block, start: int, *, centring: _Centring, right: Array
) -> tuple[Array, Array]:
    mean = centring.rest

    def project(strip: Block) -> tuple[Array, Array]:
        left, triangle = np.linalg.qr(times(strip, right) - (mean @ right).astype(right.dtype))
        sums = left.sum(axis=0, dtype=np.float64)
        return triangle, times_block(left, strip) - np.outer(sums, mean)

    return reduce(_merge_projections, map(project, centring.strips(block)))


def _merge_projections(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    rotation, triangle = np.linalg.qr(np.vstack([a[0], b[0]], dtype=np.float64))
    image = rotation[: len(a[0])].T @ a[1]
    image += rotation[len(a[0]) :].T @ b[1]
    return triangle, image
