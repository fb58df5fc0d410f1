"""Predicts each sensor from the others, by a Gaussian model of their recent rows.

It is not the pipeline's imputer, since it must leave out any set of suspects at once, shrug off
faults in the rows that it learns from, and be there in a pipeline that fills nothing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigsvd.blocks.source import Array

RIDGE = 0.01
"""Added to the correlations' diagonal, so that no sensor is trusted to match another exactly."""


def quantiles(cells: Array, *shares: float, axis: int = 0) -> Array:
    """Return quantiles along ``axis`` that ignore gaps, one for each share; NaN if all are gaps.

    ``np.nanquantile`` loops in Python, and would take most of a night's time.
    """
    ordered = np.sort(cells, axis=axis)
    last = (np.count_nonzero(~np.isnan(cells), axis=axis, keepdims=True) - 1).clip(0)
    places = (np.rint(share * last).astype(int) for share in shares)
    return np.stack([np.take_along_axis(ordered, x, axis).squeeze(axis) for x in places])


def median(cells: Array, axis: int = 0) -> Array:
    return np.asarray(quantiles(cells, 0.5, axis=axis)[0])


@dataclass(frozen=True)
class Scaling:
    """Maps each column to about a standard normal. Each field has the shape (n,)."""

    knee: Array
    """Skewed columns go through asinh(x / knee), a logarithm that takes 0. Others have NaN."""
    center: Array
    spread: Array

    @classmethod
    def fit(cls, cells: Array) -> Self:
        least, low, middle, high = quantiles(cells, 0.01, 0.05, 0.5, 0.95)
        skewed = (least >= 0) & (high - middle > 1.5 * (middle - low))
        knee = np.where(skewed, quantiles(np.where(cells > 0, cells, np.nan), 0.1)[0], np.nan)
        bent = cls(knee, np.zeros(len(knee)), np.ones(len(knee))).apply(cells)
        least, low, middle, high, most = quantiles(bent, 0, 0.05, 0.5, 0.95, 1)
        spread = np.where(high > low, high - low, most - least) / 3.3
        return cls(knee, middle, np.where(spread > 0, spread, np.nan))

    def apply(self, cells: Array) -> Array:
        bent = np.where(np.isnan(self.knee), cells, np.arcsinh(cells / self.knee))
        return np.asarray((bent - self.center) / self.spread)

    def invert(self, scaled: Array) -> Array:
        bent = scaled * self.spread + self.center
        straight = np.sinh(bent.clip(0, 50)) * self.knee
        return np.asarray(np.where(np.isnan(self.knee), bent, straight))


@dataclass(frozen=True)
class Predictor:
    """The mean, shape (n,), and the inverse covariance, shape (n, n), of scaled rows."""

    mean: Array
    precision: Array

    @classmethod
    def fit(cls, scaled: Array) -> Self:
        """Fit by a few rounds of EM, each of which moves the gaps towards their predictions."""
        (m, n), gaps = scaled.shape, np.isnan(scaled)
        counts = (~gaps).sum(axis=0)
        mean = np.nansum(scaled, axis=0) / counts.clip(1)
        rows = np.where(gaps, 0, scaled - mean)
        # Few rows for many columns would show likenesses that are only chance.
        ridge, unexplained = RIDGE + n / (n + 10 * m), np.ones(n)
        for _ in range(4 if gaps.any() else 1):
            diagonal = ridge + unexplained * (1 - counts / max(m, 1))
            precision = np.linalg.inv(rows.T @ rows / max(m, 1) + np.diag(diagonal))
            unexplained = (1 / precision.diagonal() - ridge).clip(0)
            rows -= gaps * (rows @ precision) / precision.diagonal() * 0.7
        return cls(mean, precision)

    def predict(self, scaled: Array) -> tuple[Array, Array]:
        """Return each cell's mean and deviation, given the other observed cells of its row."""
        gaps, precision = np.isnan(scaled), self.precision
        rows = np.where(gaps, 0, scaled - self.mean)
        pulls, weights = rows @ precision, np.tile(precision.diagonal(), (len(rows), 1))
        counts = gaps.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for batch in np.array_split(alike, 1 + len(alike) * count * len(precision) // 2**19):
                # Marginalising the gaps leaves the Schur complement as the others' precision.
                at, missing = batch[:, None], np.nonzero(gaps[batch])[1].reshape(-1, count)
                across = precision[missing]
                covariance = np.linalg.inv(precision[missing[:, :, None], missing[:, None, :]])
                gains = covariance @ across
                fills = -(covariance @ pulls[at, missing][..., None])[..., 0]
                pulls[batch] += np.einsum("rg,rgn->rn", fills, across)
                weights[batch] -= np.einsum("rgn,rgn->rn", gains, across)
                rows[at, missing], pulls[at, missing] = fills, 0
                weights[at, missing] = 1 / covariance.diagonal(axis1=1, axis2=2)
        return self.mean + rows - pulls / weights, weights**-0.5
