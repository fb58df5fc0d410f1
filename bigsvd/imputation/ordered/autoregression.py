"""A vector autoregression, and its estimate from the Gram matrix of lagged rows.

Row t is predicted from earlier rows, and the *innovation* is what that leaves:

    e[t] = x[t] - Σ own[i] * x[t - lags[i]] - Σ x[t - k - 1] @ cross[k]

Innovations are normal and independent in time, with a full covariance across the columns. See
Lütkepohl (2005), *New Introduction to Multiple Time Series Analysis*, chapter 5.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigsvd.blocks.source import Array

NEAR = 3
"""The lags from 1 to this one are always used."""
PENALTIES = 10.0 ** np.arange(-4, 2, 0.25)
"""The ridge penalties, for each row, among which the cross terms choose."""
WEIGHT_COST = 1.5
"""Each fitted weight counts as this many in that choice, since drawn cells flatter a fit."""
FEWEST_STRETCHES = 20
LEAST_VARIANCE, LEAST_SHRINKAGE = 1e-7, 1e-3


class Form(NamedTuple):
    """The terms that an autoregression has."""

    lags: tuple[int, ...]
    """The lags at which each column draws on itself. They rise, from 1, 2 and 3."""
    crossed: int
    """The columns draw on each other at the lags from 1 to this one."""
    shrinkage: float = 0.5
    """The innovations' variances are raised by this share, times the columns per row."""

    def fitting_bytes(self, n: int) -> int:
        """Return the memory for the Gram matrices of n columns, and the systems made of them."""
        return 40 * ((len(self.lags) + 1) * n) ** 2


@dataclass(frozen=True, eq=False)
class Autoregression:
    """The weights of n columns, in float32."""

    lags: Array
    own: Array
    """Shape (lags, n)."""
    cross: Array
    """Shape (crossed, n, n)."""
    whitener: Array
    """Shape (n, n). ``innovations @ whitener`` is white noise."""
    level_whitener: Array
    """The same for a row of which nothing earlier is known."""

    @cached_property
    def terms(self) -> list[tuple[int, Array]]:
        """Each lag with its weights: a matrix if it has cross terms, and else a vector."""
        crossed = [x + np.diag(own) for x, own in zip(self.cross, self.own, strict=False)]
        return list(zip(self.lags.tolist(), [*crossed, *self.own[len(crossed) :]], strict=True))

    @cached_property
    def precision(self) -> Array:
        """The inverse of the innovations' covariance."""
        return np.asarray(self.whitener @ self.whitener.T)

    @cached_property
    def energies(self) -> Array:
        """What a cell of 1 adds to the squared white noise, shape (2 + lags, n).

        The rows are for its own row, for that row with no past, and for the row at each lag.
        """
        lagged = (x if x.ndim == 2 else np.diag(x) for _, x in self.terms)
        whitened = self.whitener, self.level_whitener, *(x @ self.whitener for x in lagged)
        return np.array([np.square(x).sum(axis=1) for x in whitened])

    @cached_property
    def ties(self) -> Array:
        """The precision between a column's neighbouring cells over that of one, shape (n,).

        It is what lag 1 alone would need to make a long, level run as cheap as all the lags do.
        """
        level = np.diag(1 - self.own[:NEAR].sum(axis=0)) - self.cross.sum(axis=0)
        own, _, *lagged = self.energies
        together = np.square(level @ self.whitener).sum(axis=1) + sum(lagged[NEAR:])
        return np.asarray((together / sum(lagged, own) - 1) / 2).clip(-0.4999, 0)

    @classmethod
    def white(cls, n: int) -> Autoregression:
        """Return the model in which every cell is independent of every other."""
        eye = np.eye(n, dtype=np.float32)
        return cls(np.zeros(0, int), eye[:0], np.zeros((0, n, n), np.float32), eye, eye)

    @classmethod
    def of_each_column(cls, values: Array) -> Autoregression | None:
        """Fit each column alone to its stretches with no gap, or return None if none is smooth.

        A column is smooth if this leaves less than half of what its last cell alone would.
        """
        n, lags = values.shape[1], range(NEAR + 1)
        beside = np.stack([values[NEAR - lag : max(len(values) - lag, 0)].T for lag in lags], 1)
        whole = ~np.isnan(beside).any(axis=1, keepdims=True)
        beside, counts = np.where(whole, beside, 0).astype(float), whole.sum(axis=(1, 2))
        gram = beside @ beside.mT / counts.clip(1)[:, None, None]
        gram += LEAST_VARIANCE * np.eye(NEAR + 1)
        gram[counts < FEWEST_STRETCHES] = 0.9 ** abs(np.subtract.outer(lags, lags))
        first = np.linalg.inv(gram)[:, 0]  # This is (1, -weights) over the innovations' variance.
        if not (first[:, 0] * (gram[:, 0, 0] - gram[:, 0, 1] ** 2 / gram[:, 1, 1]) > 2).any():
            return None
        own, whitener = (-first[:, 1:] / first[:, :1]).T, np.diag(np.sqrt(first[:, 0]))
        white = cls.white(n)
        return cls(
            np.array(lags[1:]), own.astype("f4"), white.cross, whitener.astype("f4"), white.whitener
        )

    @classmethod
    def estimated(
        cls, gram: Array, rows: float, form: Form, earlier: Autoregression | None
    ) -> Autoregression:
        """Fit the ``gram`` matrix of that many ``rows``, each laid beside its lagged rows.

        Each column's own lags take no penalty, and are fitted by generalised least squares, with
        the covariance that an ``earlier`` model found. The cross terms take a ridge penalty.
        """
        n, rows = len(gram) // (len(form.lags) + 1), max(rows, 1)
        shrinkage = max(form.shrinkage * n / rows, LEAST_SHRINKAGE)
        whitener = np.eye(n) if earlier is None else earlier.whitener.astype(float)
        for _ in range(2 if earlier is None else 1):
            own, left, scatter = _own_weights(gram, whitener @ whitener.T)
            whitener = _whitener(scatter / rows, shrinkage)
        near = slice(n, (form.crossed + 1) * n)
        cross, covariance = _cross_weights(
            gram[near, near], left[: form.crossed * n], scatter, whitener, rows
        )
        whiteners = _whitener(covariance, shrinkage), _whitener(gram[:n, :n] / rows, shrinkage)
        weights = own, cross.reshape(-1, n, n), *whiteners
        return cls(np.array(form.lags), *(x.astype(np.float32) for x in weights))


def _own_weights(gram: Array, precision: Array) -> tuple[Array, Array, Array]:
    """Return the weights, and the products XᵀE and EᵀE of the lagged rows X and the residuals E."""
    n = len(precision)
    count = len(gram) // n - 1
    lagged, with_present = gram[n:, n:].reshape(count, n, count, n), gram[n:, :n]
    right = (with_present.reshape(count, n, n) * precision).sum(axis=2)
    if np.count_nonzero(precision) == n:  # It is diagonal, so each column has a system of its own.
        normal = np.einsum("aibi,ii->iab", lagged, precision)
        own = _ridged_solutions(normal, right.T).T
    else:
        normal = (lagged * precision[:, None]).reshape(1, count * n, count * n)
        own = _ridged_solutions(normal, right.reshape(1, -1)).reshape(count, n)
    left = with_present - np.einsum("aibj,bj->aij", lagged, own).reshape(count * n, n)
    explained = np.einsum("aij,ai->ji", with_present.reshape(count, n, n), own)
    return (
        own,
        left,
        gram[:n, :n] - explained - np.einsum("aij,ai->ij", left.reshape(-1, n, n), own),
    )


def _ridged_solutions(systems: Array, right: Array) -> Array:
    """Solve ``systems``, shape (b, k, k), for ``right``, (b, k), with raised diagonals."""
    diagonals = np.einsum("bii->bi", systems)
    diagonals += 1e-6 * diagonals + 1e-6
    return np.asarray(np.linalg.solve(systems, right[..., None])[..., 0])


def _cross_weights(
    lagged: Array, left: Array, scatter: Array, whitener: Array, rows: float
) -> tuple[Array, Array]:
    """Regress the residuals on the lagged rows. Return the weights and the covariance that is left.

    The ridge penalty is chosen by generalised cross-validation (Golub, Heath and Wahba, 1979).
    """
    values, vectors = np.linalg.eigh(lagged)
    values, projected = values.clip(0), vectors.T @ left
    damped = values + rows * PENALTIES[:, None]
    gains, fitted = (2 * damped - values) / damped**2, (values / damped).sum(axis=1)
    squares = np.sum(scatter @ whitener * whitener) - gains @ np.square(projected @ whitener).sum(1)
    best = np.argmin(squares / (1 - WEIGHT_COST * fitted / rows).clip(1e-9) ** 2)
    scatter = scatter - projected.T @ (projected * gains[best, :, None])
    return vectors @ (projected / damped[best, :, None]), scatter / max(rows - fitted[best], 1)


def _whitener(covariance: Array, shrinkage: float) -> Array:
    """Return W, where W Wᵀ is the inverse of the covariance after its diagonal is raised."""
    raised = covariance + np.diag(shrinkage * covariance.diagonal().clip(0) + LEAST_VARIANCE)
    return np.linalg.inv(np.linalg.cholesky(raised)).T
