"""What an ``Operator``'s sweeps do with each block, and how their results merge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import row_sums, strips, times, times_block
from bigsvd.blocks.source import Array, Block
from bigsvd.statistics.columns import centred_strips, column_moments
from bigsvd.statistics.moments import Moments, column_squares


@dataclass(frozen=True, eq=False)
class Centring:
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
def gram_product(
    block: Block, start: int, *, centring: Centring, right: Array, offset: Array, compiled: bool
) -> tuple[Array, Array]:
    """The block's share of AᵀAQ, before its own centring; and the sums of AQ that this needs."""

    def product(strip: Block) -> tuple[Array, Array]:
        left = times(strip, right, compiled)
        left -= offset
        return times_block(left, strip, compiled), np.einsum("ij->j", left, dtype=np.float64)

    return reduce(add_both, map(product, centring.strips(block)))


def add_both(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    return a[0] + b[0], a[1] + b[1]


@dataclass(frozen=True, eq=False)
class FirstProduct:
    moments: Moments
    product: Array
    right: Array

    @np.errstate(invalid="ignore")
    def __add__(self, other: FirstProduct) -> FirstProduct:
        moments, link = self.moments.merge_columns(other.moments)
        product = np.outer(link @ self.right, link)
        product += self.product
        product += other.product
        return replace(self, moments=moments, product=product)


@np.errstate(over="ignore", invalid="ignore")
def first_product(block: Block, start: int, *, height: int, right: Array) -> FirstProduct:
    squares, product = np.zeros(len(right)), np.zeros(right.shape[::-1])
    for moments, strip in centred_strips(block, start, height, right.dtype):  # noqa: B007
        squares += column_squares(strip)
        product += times_block(strip @ right, strip)
    return FirstProduct(replace(moments, squares=squares), product, right)


def survey_block(block: Block, start: int, *, height: int, rows: bool) -> tuple[Moments, float]:
    """The columns' moments and, if ``rows``, the sum of squares that the rows' means hold."""
    moments = column_moments(block, start, height=height)
    return moments, float(np.sum(row_sums(block) ** 2)) / block.shape[1] if rows else 0.0


def projection(
    block: Block, start: int, *, centring: Centring, right: Array
) -> tuple[Array, Array]:
    mean = centring.rest

    def project(strip: Block) -> tuple[Array, Array]:
        left, triangle = np.linalg.qr(times(strip, right) - (mean @ right).astype(right.dtype))
        sums = left.sum(axis=0, dtype=np.float64)
        return triangle, times_block(left, strip) - np.outer(sums, mean)

    return reduce(merge_projections, map(project, centring.strips(block)))


def merge_projections(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    rotation, triangle = np.linalg.qr(np.vstack([a[0], b[0]], dtype=np.float64))
    image = rotation[: len(a[0])].T @ a[1]
    image += rotation[len(a[0]) :].T @ b[1]
    return triangle, image
