"""The means and second moments of columns, in a form that adds up over blocks of rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array
from bigsvd.errors import CellError

EPS, TINY = float(np.finfo(float).eps), float(np.finfo(float).tiny)


@dataclass(frozen=True, eq=False)
class Moments:
    """The statistics of some rows A, with n columns. ``a + b`` gives those of both sets of rows.

    Vectors have shape (n,), and nothing is scaled. AᵀA is held in ``scatter``, in ``root``, or
    not at all. Rows with no observed cell are left out, and counted in ``empty_rows``.
    """

    rows: int
    shift: Array
    rest: Array
    """The mean is ``shift + rest``. In two parts, differences of means survive large offsets."""
    squares: Array
    """Each column's sum of squares about its mean."""
    empty: Array
    """Which columns were left out for having no observed cell. They count as zeros."""
    first_row: int = 0
    """The position of the first row with values, for error messages."""
    empty_rows: int = 0
    counts: Array | None = None
    """Each column's number of observed cells where single gaps are allowed, as in imputing."""
    fade: float = 1.0
    """The mean weight of a row, which is under 1 once some have been partly forgotten."""
    centered: bool = True
    """Whether AᵀA is taken about the column means, or about the origin."""
    scatter: Array | None = None
    """AᵀA, shape (n, n)."""
    root: Array | None = None
    """Any R with RᵀR = AᵀA. It holds small directions to twice as many digits as ``scatter``."""
    rounding: Array | float = 0.0
    """Entry (i, j) of AᵀA may be off by the square root of ``rounding[i] * rounding[j]``."""
    lost: float = 0.0
    """If ``root`` was truncated, the most that this takes from a squared singular value."""
    dropped: Array | None = None
    """A sketch of what it took, shape (2, s, n), which ``decompose.dropped`` explains."""

    @classmethod
    def of(cls, rows: int, mean: Array, squares: Array, **others: Any) -> Self:
        """Return the moments of rows whose mean is in one part, with no column left out."""
        return cls(rows, mean, np.zeros(len(mean)), squares, np.zeros(len(mean), bool), **others)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns that are not empty."""
        return self.rows, int((~self.empty).sum())

    @property
    def whole(self) -> bool:
        """Whether they hold all of AᵀA."""
        return self.scatter is not None or (self.root is not None and not self.lost)

    @property
    def weight(self) -> float:
        """The total weight of the rows, which is their number unless some were forgotten."""
        return self.rows * self.fade

    @property
    def cells(self) -> Array | float:
        """The total weight of each column's observed cells."""
        return self.weight if self.counts is None else self.counts

    @property
    def mean(self) -> Array:
        return np.asarray(self.shift + self.rest)

    @property
    def deviations(self) -> Array:
        return np.asarray(np.sqrt(self.squares / np.maximum(self.cells - 1, 1)))

    @property
    def sums_of_squares(self) -> Array:
        """The diagonal of AᵀA."""
        return self.squares if self.centered else self.squares + self.weight * self.mean**2

    @np.errstate(over="ignore", invalid="ignore")
    def merge_columns(self, other: Self) -> tuple[Self, Array]:
        """Return the moments of both sets of rows, without AᵀA, and the *link* between the two.

        The link is the row whose outer product, added to the two sets' scatter matrices, gives
        their scatter about the common mean (Chan, Golub and LeVeque, 1979).
        """
        if self.rows and other.rows:
            if (differs := self.empty != other.empty).any():
                column = int(differs.argmax())
                raise CellError((self if self.empty[column] else other).first_row, column, False)
            rows, cells = self.rows + other.rows, np.maximum(self.cells + other.cells, TINY)
            step = (other.shift - self.shift) + (other.rest - self.rest)
            rest = self.rest + step * (other.cells / cells)
            link = step * np.sqrt(self.cells * other.cells / cells)
            means = replace(self, rows=rows, rest=rest, fade=(self.weight + other.weight) / rows)
        else:
            means, link = self if self.rows else other, np.zeros_like(self.rest)
        return replace(
            means,
            squares=self.squares + other.squares + link**2,
            empty_rows=self.empty_rows + other.empty_rows,
            counts=None if self.counts is None else self.counts + other.cells,
            centered=self.centered,
            scatter=None,
            root=None,
            dropped=None,
            rounding=self.rounding + other.rounding,
            lost=self.lost + other.lost,
        ), link

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: Self) -> Self:
        """Merge two sets of rows. The result holds AᵀA in the form that ``other`` does."""
        merged, link = self.merge_columns(other)
        link = link * self.centered
        if other.scatter is not None:
            scatter = np.outer(link, link, buffers.empty(other.scatter.shape, float))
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

    def about_origin(self) -> Self:
        """Return these centred moments with AᵀA taken about the origin, as a plain SVD needs."""
        row, moved = np.sqrt(self.weight) * self.mean, replace(self, centered=False)
        if self.scatter is not None:
            rounding = self.rounding + EPS * row**2
            return replace(moved, scatter=self.scatter + np.outer(row, row), rounding=rounding)
        return moved if self.root is None else replace(moved, root=triangle(self.root, row))

    def with_scatter_of(self, rows: Array) -> Self:
        """Add ``rows.T @ rows`` to AᵀA, and leave the means and the count of rows as they are."""
        if not len(rows):
            return self
        squares = column_squares(rows)
        grown = replace(self, squares=self.squares + squares)
        if self.root is not None:
            return replace(grown, root=np.vstack([self.root, rows], dtype=self.root.dtype))
        scatter = rows.T @ rows
        scatter += self.as_scatter()
        return replace(grown, scatter=scatter, rounding=self.rounding + EPS * squares)

    def faded(self, factor: float) -> Self:
        """Return the moments of the same rows, each with its weight multiplied by ``factor``."""
        if factor == 1:
            return self
        return replace(
            self,
            fade=self.fade * factor,
            squares=self.squares * factor,
            scatter=None if self.scatter is None else self.scatter * factor,
            root=None if self.root is None else self.root * factor**0.5,
            rounding=self.rounding * factor,
            lost=self.lost * factor,
            dropped=None if self.dropped is None else self.dropped * [[[factor**0.5]], [[factor]]],
        )


def triangle(*parts: Array) -> Array:
    """Return the R of a QR factorisation of the stacked ``parts``."""
    return np.asarray(np.linalg.qr(np.vstack(parts, dtype=np.float64), mode="r"))


def column_squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", rows, rows))
