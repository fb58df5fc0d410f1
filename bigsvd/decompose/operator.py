"""Products with the standardised matrix A, shape (m, n), for the iterative methods.

A is never formed. Its factors go into the small operand, and its mean is taken off the product
afterwards, unless it is so large that this would cost digits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import (
    is_sparse,
    row_sums,
    strips,
    subtract_row,
    times,
    times_block,
    widened_height,
)
from bigsvd.blocks.packed import Packed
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

    def __init__(
        self, problem: Problem, schedule: Schedule, title: str, known: Moments | None = None
    ) -> None:
        self.problem, self.schedule, self.title = problem, schedule, title
        self.passes = int(known is not None)
        if known:  # from the caller's own pass
            self._learn(known)

    def gram_times(self, vectors: Array) -> Array:
        """Return ``vectors @ AᵀA``. Both products are taken while a block is in hand."""
        problem = self.problem
        if not (self.passes or problem.scale or problem.source.layout.sparse):
            return self._first_product(vectors)
        kernels = self._kernels(vectors, MILD_OFFSET)
        product, sums = self._sweep(kernels.gram_product, _add_pairs)
        return self._finish(product - np.outer(sums, kernels.rest))

    def project(self, vectors: Array) -> tuple[Array, Array]:
        """Return R and UᵀA, where UR is a QR factorisation of ``A @ vectors.T``, unsquared."""
        triangle, image = self._sweep(self._kernels(vectors, 0).projection, merge_projections)
        return triangle, self._finish(image)

    def measure(self) -> None:
        """Take a pass for ``moments`` and ``total``, unless one has found them."""
        if not self.passes:
            kernel = partial(_moments, self.schedule.strip, self.problem.center_rows)
            self._learn(*self._sweep(kernel, _add_pairs))

    def mixtures(self, count: int, random: np.random.Generator) -> Array:
        """Return ``count`` combinations of A's rows, with standard normal weights."""
        kernels = self._kernels(np.empty((0, self.problem.source.shape[1])), 0)
        kernel = partial(kernels.mixtures, count, int(random.integers(2**32)))
        product, sums = self._sweep(kernel, _add_pairs)
        return self._finish(product - np.outer(sums, kernels.rest))

    def magnitude(self, largest: float) -> float:
        """Return what rounding in ``project`` is relative to, given A's ``largest`` value."""
        return largest if self._centres_first(0) else max(largest, self._mean_squares**0.5)

    def _first_product(self, vectors: Array) -> Array:
        """Do ``gram_times`` before the means are known, by centring each strip on its own."""
        problem = self.problem
        right = vectors if problem.weights is None else vectors * problem.weights
        right = np.ascontiguousarray(right.T, problem.dtype)
        kernel = partial(_scatter_product, self.schedule.strip, problem.compiled, right)
        moments, product = self._sweep(kernel, partial(_merge_scatter_products, right))
        self._learn(moments)
        if not problem.center:
            product += np.outer(moments.weight * moments.mean @ right, moments.mean)
        return self._finish(product)

    def _kernels(self, vectors: Array, mild: float) -> _Kernels:
        """Prepare to multiply by ``vectors``, after a pass for the moments if none has run."""
        problem, height = self.problem, self.schedule.strip
        self.measure()
        right = np.ascontiguousarray((self._centred(vectors) * self._factors).T, problem.dtype)
        mean = self.moments.mean * problem.center
        shift = mean.astype(problem.dtype) if self._centres_first(mild) else None
        rest = mean if shift is None else mean - shift
        offset = (rest @ right).astype(right.dtype)
        return _Kernels(right, shift, rest, offset, height, problem.compiled)

    def _centres_first(self, mild: float) -> bool:
        """Return whether dense strips have gaps, or means of more than ``mild`` deviations."""
        gaps = self.moments.empty_rows or self.moments.empty.any()
        needed = gaps or self._mean_squares > mild**2 * self.total
        return bool(needed) and not self.problem.source.layout.sparse

    def _finish(self, product: Array) -> Array:
        """Turn a product with the unscaled blocks, shape (k, n), into one with A."""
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
        self.moments = self.problem.all_moments(moments)
        standardizer = self.problem.standardizer(moments)
        self._factors = standardizer.factors
        means = standardizer.mean * self._factors
        self._mean_squares = moments.weight * float(means @ means)  # what centring takes off
        self.total = max(float(self.moments.sums_of_squares @ self._factors**2) - in_row_means, 0)
        low, high = FLOAT32_SQUARES if self.problem.dtype != FLOAT64 else (0, np.inf)
        if not low <= self.total < high:
            raise OverflowError

    def _sweep(self, kernel: Callable[..., Pair], merge: Callable[[Pair, Pair], Pair]) -> Pair:
        self.passes += 1
        title = f"{self.title} pass {self.passes}"
        return sweep(self.problem.source, self.schedule, kernel, merge, title=title)


@dataclass(frozen=True, eq=False)
class _Kernels:
    """Multiplies blocks by ``right``, shape (n, k), as if their mean were taken off.

    The mean is in two parts. Any ``shift`` comes off each strip, and ``rest`` comes off each row
    of the product, as ``offset = rest @ right``.
    """

    right: Array
    shift: Array | None
    rest: Array
    offset: Array
    height: int
    compiled: bool

    @np.errstate(over="ignore", invalid="ignore")
    def gram_product(self, block: Block, start: int) -> Pair:
        """With L = A @ right, return the block's share of Lᵀ times its strips, and of L's sums."""
        return reduce(_add_pairs, map(self._gram_product, self._strips(block)))

    def projection(self, block: Block, start: int) -> Pair:
        """Return the result of ``Operator.project`` for one block, before columns are scaled."""
        return reduce(merge_projections, map(self._projection, self._strips(block)))

    def mixtures(self, count: int, seed: int, block: Block, start: int) -> Pair:
        """Return random weights times the block's strips, and the sums of those weights."""
        random = np.random.default_rng([seed, start])
        weighted = ((random.standard_normal((x.shape[0], count)), x) for x in self._strips(block))
        return reduce(_add_pairs, ((times_block(w, x), w.sum(axis=0)) for w, x in weighted))

    def _gram_product(self, strip: Block) -> Pair:
        left = times(strip, self.right, self.compiled)
        left -= self.offset
        return times_block(left, strip, self.compiled), np.einsum("ij->j", left, dtype=np.float64)

    def _projection(self, strip: Block) -> Pair:
        left, triangle = np.linalg.qr(times(strip, self.right) - self.offset)
        sums = left.sum(axis=0, dtype=np.float64)
        return triangle, times_block(left, strip) - np.outer(sums, self.rest)

    def _strips(self, block: Block) -> Iterator[Block]:
        """Yield the block's strips in the working type, without empty rows and with no NaN."""
        height = block.shape[0] if is_sparse(block) else self.height
        for _, strip in strips(block, height, self.compiled):
            # A packed strip is standardised already, and compiled products widen each entry.
            if isinstance(strip, Packed) or (self.compiled and is_sparse(strip)):
                yield strip
                continue
            if self.shift is None:
                yield strip.astype(self.right.dtype, copy=False)
                continue
            centred = subtract_row(strip, self.shift, buffers.empty_like(strip, self.right.dtype))
            if (gaps := np.isnan(centred)).any():
                np.copyto(centred, 0, where=gaps)
                centred = centred[~empty] if (empty := gaps.all(axis=1)).any() else centred
            yield centred


@np.errstate(over="ignore", invalid="ignore")
def _scatter_product(height: int, compiled: bool, right: Array, block: Block, start: int) -> Pair:
    """Return the block's moments, and ``right.T`` times its scatter about its own mean."""
    if isinstance(block, Packed) and block.complete:
        # Such rows are a wide matrix's columns. They are not centred, so any mean will do, and of
        # their squares only the total is used.
        (m, n), (_, mean, squares) = block.shape, block.line_moments()
        moments = Moments.of(m, np.zeros(n), np.full(n, squares.sum() / n + mean @ mean))
        products = (times_block(times(x, right), x) for _, x in strips(block, m, compiled))
        return moments, reduce(np.add, products).astype(float)
    if isinstance(block, Packed):
        height = min(height, widened_height(right.itemsize * block.size))
    squares, product = np.zeros(len(right)), np.zeros(right.shape[::-1])
    for moments, strip in centred_strips(block, start, height, right.dtype):  # noqa: B007
        squares += column_squares(strip)
        product += times_block(strip @ right, strip)
    return replace(moments, squares=squares), product


@np.errstate(invalid="ignore")
def _merge_scatter_products(right: Array, a: Pair, b: Pair) -> Pair:
    moments, link = a[0].merge_columns(b[0])
    product = np.outer(link @ right, link)
    product += a[1]
    product += b[1]
    return moments, product


def _moments(height: int, center_rows: bool, block: Block, start: int) -> Pair:
    """Return the columns' moments, and the sum of squares that centring the rows would remove."""
    moments = column_moments(block, start, height=height)
    return moments, float(np.sum(row_sums(block) ** 2)) / block.shape[1] if center_rows else 0.0


def _add_pairs(a: Pair, b: Pair) -> Pair:
    return a[0] + b[0], a[1] + b[1]


def merge_projections(a: Pair, b: Pair) -> Pair:
    rotation, triangle = np.linalg.qr(np.vstack([a[0], b[0]], dtype=np.float64))
    image = rotation[: len(a[0])].T @ a[1]
    image += rotation[len(a[0]) :].T @ b[1]
    return triangle, image
