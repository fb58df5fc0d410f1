"""Second moments of the columns, in forms that merge: a scatter matrix, or its square root."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array, Block
from bigsvd.statistics.census import Census, centred_strips, sparse_census


@dataclass(frozen=True, eq=False)
class Moments:
    """Of a run of rows, unscaled. With neither matrix, only the columns' own spread is known."""

    census: Census
    squares: Array
    """Each column's sum of squares about its mean."""
    scatter: Array | None = None
    """AᵀA, n x n."""
    root: Array | None = None
    """Any R with RᵀR = AᵀA. It holds small directions to twice as many digits as ``scatter``."""
    centered: bool = True
    """Whether A is taken about its column means, or about the origin."""
    rounding: Array | float = 0.0
    """Entry (i, j) of AᵀA may be off by the square root of ``rounding[i] * rounding[j]``."""
    lost: float = 0.0
    """If ``root`` was truncated, the most that this takes from a squared singular value."""

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: Moments) -> Moments:
        census, link = self.census.merge(other.census)
        merged = Moments(
            census,
            self.squares + other.squares + link**2,
            centered=self.centered,
            rounding=self.rounding + other.rounding,
            lost=self.lost + other.lost,
        )
        link = link * self.centered
        if other.scatter is not None:
            scatter = np.outer(link, link)
            scatter += self.as_scatter()
            scatter += other.scatter
            return replace(merged, scatter=scatter)
        if other.root is not None:
            return replace(merged, root=triangle(self.as_root(), other.root, link))
        return merged

    def as_scatter(self) -> Array:
        if self.scatter is not None:
            return self.scatter
        root = self.as_root().astype(np.float64, copy=False)
        return np.asarray(root.T @ root)

    def as_root(self) -> Array:
        if self.root is not None:
            return self.root
        assert self.scatter is not None
        # With unit columns, rounding in a large column cannot swamp a small one.
        norms = np.sqrt(self.scatter.diagonal())
        norms[norms == 0] = 1
        values, vectors = np.linalg.eigh(self.scatter / norms / norms[:, None])
        return np.asarray((vectors * np.sqrt(values.clip(0))).T * norms)

    def about_origin(self) -> Moments:
        row = np.sqrt(self.census.weight) * self.census.mean
        moved = replace(self, centered=False)
        if self.scatter is not None:
            rounding = self.rounding + np.finfo(float).eps * row**2
            return replace(moved, scatter=self.scatter + np.outer(row, row), rounding=rounding)
        return moved if self.root is None else replace(moved, root=triangle(self.root, row))

    def with_scatter_of(self, rows: Array) -> Moments:
        """Add ``rows.T @ rows`` to AᵀA, and leave the means and the count of rows as they are."""
        if not len(rows):
            return self
        squares = column_squares(rows)
        grown = replace(self, squares=self.squares + squares)
        if self.root is not None:
            return replace(grown, root=np.vstack([self.root, rows], dtype=self.root.dtype))
        scatter = rows.T @ rows
        scatter += self.as_scatter()
        rounding = self.rounding + np.finfo(float).eps * squares
        return replace(grown, scatter=scatter, rounding=rounding)

    def faded(self, factor: float) -> Moments:
        """As if each row had the weight ``factor``."""
        if factor == 1:
            return self
        return Moments(
            replace(self.census, fade=self.census.fade * factor),
            self.squares * factor,
            None if self.scatter is None else self.scatter * factor,
            None if self.root is None else self.root * factor**0.5,
            self.centered,
            self.rounding * factor,
            self.lost * factor,
        )

    @property
    def sums_of_squares(self) -> Array:
        """The diagonal of AᵀA."""
        if self.centered:
            return self.squares
        return np.asarray(self.squares + self.census.weight * self.census.mean**2)

    @property
    def deviations(self) -> Array:
        return deviations(self.squares, self.census.weight)


def deviations(squares: Array, weight: float) -> Array:
    return np.asarray(np.sqrt(squares / max(weight - 1, 1)))


def divisors(mean: Array, spread: Array) -> Array:
    """What ``scale`` divides by: the deviation, but 1 for a column that is constant."""
    return np.where(spread > 4 * np.finfo(float).eps * np.abs(mean), spread, 1.0)


def triangle(*parts: Array) -> Array:
    """The R of a QR factorisation of the stacked ``parts``."""
    return np.asarray(np.linalg.qr(np.vstack(parts, dtype=np.float64), mode="r"))


def column_squares(strip: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", strip, strip))


def column_moments(block: Block, start: int, *, height: int, dtype: np.dtype[Any]) -> Moments:
    """A kernel for the means and deviations alone."""
    if not isinstance(block, np.ndarray):
        return Moments(*sparse_census(block, start))
    squares = np.zeros(block.shape[1])
    for census, strip in centred_strips(block, start, height, dtype):  # noqa: B007
        squares += column_squares(strip)
    return Moments(census, squares)
