"""Maps each column to normal scores and back, through a table of its quantiles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.arithmetic import observed
from bigsvd.blocks.source import Array

KNOTS = 49
FAR = 1e4
"""A knot this many scores beyond each end of the table makes the map carry on as a line."""
TIED = 0.02
"""An end of the table is a level, such as a zero or the top of a scale, if it has this share."""
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)  # Gauss-Hermite quadrature.
_WEIGHTS /= _WEIGHTS.sum()


@dataclass(frozen=True, eq=False)
class Marginals:
    """A rising, piecewise linear map for each of n columns. Both arrays have shape (n, knots)."""

    values: Array
    scores: Array

    @classmethod
    def of(cls, sample: Array) -> Marginals:
        """Tabulate a sample of standardised rows. Equal values share the score of their middle."""
        values, scores = zip(*map(_knots, np.sort(sample.T.astype(float), axis=1)), strict=True)
        return cls(np.array(values), np.array(scores))

    def to_scores(self, block: Array) -> Array:
        scores = np.empty(block.shape)
        for j, column in enumerate(block.T):
            scores[:, j] = np.interp(column, self.values[j], self.scores[j])
        return scores

    def to_values(self, scores: Array, columns: Array) -> Array:
        """Map ``scores``, shape (c, ...), back. Each of the c entries has its own column."""
        values, order = np.empty(scores.shape), np.argsort(columns.astype(np.uint16), kind="stable")
        for j, some in enumerate(np.split(order, np.bincount(columns).cumsum()[:-1])):
            values[some] = np.interp(scores[some], self.scores[j], self.values[j])
        return values

    def moments(self, mean: Array, variance: Array, columns: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of the values whose scores are normal with these."""
        scores = np.sqrt(variance.clip(0))[:, None] * _NODES + mean[:, None]
        values = self.to_values(scores, columns)
        mean = values @ _WEIGHTS
        values -= mean[:, None]
        return mean, np.square(values, out=values) @ _WEIGHTS


def shapes(block: Array) -> tuple[Array, Array, Array]:
    """Return each column's count, skewness and excess kurtosis. A constant one has neither."""
    mask, values = observed(block)
    counts = mask.sum(axis=0).clip(1)
    values -= mask * (values.sum(axis=0) / counts)
    squares = values * values
    second, third, fourth = ((squares * x).sum(axis=0) / counts for x in (1, values, squares))
    varies, second = second > 1e-12, second.clip(1e-12)
    return counts, varies * third / second**1.5, varies * (fourth / second**2 - 3)


def _knots(column: Array) -> tuple[Array, Array]:
    """Return the values and the scores of the knots of a sorted column, whose gaps come last."""
    from scipy.special import ndtr, ndtri

    column = column[: np.count_nonzero(column == column)]
    count = len(column)
    if not count or column[0] == column[-1]:  # With nothing to go by, the map is the identity.
        line = np.r_[-FAR, np.linspace(-4, 4, KNOTS), FAR]
        return line, line
    edge = ndtri(0.5 / count)
    values = column[(ndtr(np.linspace(edge, -edge, KNOTS)) * count).astype(int)]
    below, through = (np.searchsorted(column, values, side) for side in ("left", "right"))
    scores = ndtri((below + through) / (2 * count))

    def slope(end: int) -> float:
        inward = np.flatnonzero(values != values[end])[end]
        if through[end] - below[end] > max(TIED * count, 1):
            # Going straight on keeps the mean of a 0/1 column, or of a short scale, unbiased.
            return float((values[end] - values[inward]) / (scores[end] - scores[inward]))
        # A light tail goes on at one deviation for each score, the same in every column.
        return max(float(abs(values[end] - values[KNOTS // 2]) / -edge) / 1.5, 1)

    return (
        np.r_[values[0] - FAR * slope(0), values, values[-1] + FAR * slope(-1)],
        np.r_[scores[0] - FAR, scores, scores[-1] + FAR],
    )
