"""Bounds, forecasts and measures the rounding in a scatter matrix that is summed in float32.

The bound costs nothing, and is thousands of times too high on most data. A forecast from a few
rows says whether it will meet ``tol`` all the same. If not, the rounding is measured, which costs
a quarter of what float64 would add.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.arithmetic import dense, strips
from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.problem import LONG_SUM, Problem, value_errors
from bigsvd.execution import timings
from bigsvd.statistics.moments import EPS, TINY, Moments, column_squares

EPS32 = float(np.finfo(np.float32).eps)
PROBES = 4
"""The random vectors that the error of a scatter matrix is multiplied by, to measure it."""
_WORST = 3
"""The weight in the bound of errors that all point the worst way."""
_STRIP_CELLS = 50_000


def rounding_of_squares(vectors: Array, squares: Array, moments: Moments, factors: Array) -> Array:
    """Return how far rounding in the scatter matrix may move each of its eigenvalues ``squares``.

    ``vectors`` holds their eigenvectors as rows, shape (k, n). Every entry may err a little in the
    worst direction. The far larger errors of long sums may be independent from entry to entry, or
    take the same share from all the entries.
    """
    rounding, total = moments.rounding * factors**2, moments.sums_of_squares @ factors**2
    worst, independent = (np.abs(vectors) @ np.sqrt(rounding)) ** 2, vectors**2 @ rounding
    alike = squares.clip(0) / (total or 1) * rounding.sum()
    return np.asarray(_WORST * worst + LONG_SUM * np.maximum(independent, alike))


@dataclass(frozen=True, eq=False)
class Forecast:
    """The components that a sample of rows leads one to expect."""

    problem: Problem
    vectors: Array
    """Shape (k, n)."""
    variances: Array
    """The mean square of a row along each, shape (k,). It errs on the low side."""
    sample: Moments

    @staticmethod
    def cost(problem: Problem) -> tuple[int, int, float]:
        """Return the rows that a forecast needs, and the bytes and the seconds that it takes."""
        n = problem.source.shape[1]
        half = min(2 * problem.target.expected(n, guess=200), n) + 30
        seconds = timings.PASS_SECONDS / 4 + half**2 * (2 * half + n / 2) * timings.EIGH_SECONDS
        return 2 * half, 24 * half * (2 * n + half), seconds

    @classmethod
    def of(cls, problem: Problem, sample: Block) -> Forecast | None:
        """Find components in half of the rows, and weigh them on the other half too.

        In a few rows of many columns, noise alone would look like strong components.
        """
        rows = dense(sample).astype(np.float64)
        if not np.isfinite(rows).all():  # the sweep will report any bad cell
            rows = np.nan_to_num(rows[~np.isnan(rows).all(axis=1)], False, posinf=0, neginf=0)
        if len(rows) < 4:
            return None
        mean = rows.mean(axis=0)
        moments = Moments.of(len(rows), mean, column_squares(rows - mean), centered=problem.center)
        problem.standardizer(moments).apply(rows, out=rows)
        fitted, held_out = rows[::2], rows[1::2]
        squares, left = np.linalg.eigh(fitted @ fitted.T)
        vectors = left.T[::-1][: len(mean)] @ fitted
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + TINY
        tested = np.sort(np.square(held_out @ vectors.T).mean(axis=0))[::-1]
        values, total = np.sqrt(tested), np.square(held_out).sum() / len(held_out)
        choice = problem.target.choose(values, total, problem.source.shape, problem.zero(values))
        k = choice[0] if choice else len(tested)
        variances = np.minimum(squares[::-1][:k] / len(fitted), tested[:k]).clip(TINY)
        moments = replace(moments, rounding=EPS32 * moments.squares)
        return cls(problem, vectors[:k].copy(), variances, moments)

    @np.errstate(over="ignore", invalid="ignore")
    def excess(self, moments: Moments) -> float:
        """Return the bound over what ``tol`` allows, if all rows round as those of ``moments``."""
        moments = replace(moments, centered=self.problem.center)
        squares, factors = self.variances * max(moments.rows, 1), self.problem.factors(moments)
        errors = value_errors(squares, rounding_of_squares(self.vectors, squares, moments, factors))
        return float((errors / self.problem.allowed(np.sqrt(squares))).max())


@dataclass(frozen=True, eq=False)
class Probed:
    """The moments of some rows, with what is known of the error E in their scatter matrix.

    Errors of different blocks mostly cancel, and so they are added up before they are judged.
    """

    moments: Moments
    errors: Array | float = 0.0
    """D E D⁻¹ times the probes, shape (PROBES, n), where D² is a block's ``squares``."""
    squares: Array | float = 0.0
    """The sums of squares of the rows that were probed, shape (n,)."""

    @classmethod
    def of(cls, block: Block, moments: Moments) -> Probed:
        """Multiply the probes by a block's scatter matrix, and again by the block in float64.

        The difference is the error (Freivalds, 1977). The means are made exact on the way.
        """
        assert moments.scatter is not None
        (m, n), mean, norms = block.shape, moments.mean, np.sqrt(moments.squares)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (n, PROBES))
        probes = signs / np.where(norms > 0, norms, np.inf)[:, None]
        offset, has_gaps = mean @ probes, moments.empty_rows or moments.empty.any()
        exact, sums, centred_sums = np.zeros((n, PROBES)), np.zeros(n), np.zeros(PROBES)
        for _, strip in strips(block, max(_STRIP_CELLS // n, 64)):
            rows = dense(strip).astype(np.float64)
            if has_gaps:
                np.copyto(rows, mean, where=np.isnan(rows))
            products, ones = rows @ probes - offset, np.ones(len(rows))
            exact += rows.T @ products
            sums += ones @ rows
            centred_sums += ones @ products
        errors = moments.scatter @ probes - exact + np.outer(mean, centred_sums)
        rest = moments.rest + (sums - m * mean) / max(moments.rows, 1)
        # What is left of the bound is that for underflow, and for float64's own rounding.
        rounding = moments.rounding - (EPS32 - EPS) * moments.squares
        return cls(
            replace(moments, rest=rest, rounding=rounding), errors.T * norms, moments.squares
        )

    def __add__(self, other: Probed) -> Probed:
        moments = self.moments + other.moments
        return Probed(moments, self.errors + other.errors, self.squares + other.squares)

    def bounded(self, shrink: float = 1) -> Moments:
        """Return the moments, with a ``rounding`` that covers the measured error times ``shrink``.

        If row i of D⁻¹ E D⁻¹ has the length r[i], then E moves the eigenvalue of v by at most
        2 ‖w‖₁ ‖w‖₂, where w = √r D v. The terms of ``rounding_of_squares`` cover that between them.
        """
        if isinstance(self.errors, float):
            return self.moments
        lengths = np.sqrt(np.square(self.errors / (self.squares + TINY)).mean(axis=0))
        lengths = shrink * np.maximum(lengths, np.median(lengths))  # one may be short by chance
        shares = lengths / np.sqrt(_WORST * LONG_SUM)
        return replace(self.moments, rounding=self.moments.rounding + shares * self.squares)
