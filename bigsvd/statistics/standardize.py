"""Centres, scales and weights columns, and undoes that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from bigsvd.blocks.source import Array
from bigsvd.errors import ParameterError
from bigsvd.options.fitting import Scale
from bigsvd.statistics.moments import EPS, TINY, Moments


@dataclass(frozen=True, eq=False)
class Standardizer:
    """The map from x to ``(x - mean) / scale * weights``. Each vector has shape (n,).

    A decomposition never forms the standardised matrix. It takes ``mean`` and ``factors`` into
    its products, which keeps sparse data sparse.
    """

    mean: Array
    scale: Array
    weights: Array | None = None

    @classmethod
    def fit(
        cls,
        moments: Moments,
        center: bool = True,
        scale: Scale = True,
        weights: Array | None = None,
    ) -> Standardizer:
        """Take the means if ``center`` and the deviations that ``scale`` asks for."""
        mean, ones = moments.mean, np.broadcast_to(1.0, len(moments.shift))
        if scale == "binomial":
            return cls(mean * center, binomial_divisors(moments), weights)
        return cls(mean * center, divisors(mean, moments.deviations) if scale else ones, weights)

    @property
    def factors(self) -> Array:
        """What each column is multiplied by, once it is centred: its weight over its scale."""
        return np.asarray((1 if self.weights is None else self.weights) / self.scale)

    def take(self, columns: slice | Array) -> Standardizer:
        """Return the map for some columns. Given each entry's column, it suits sparse values."""
        weights = None if self.weights is None else self.weights[columns]
        return Standardizer(self.mean[columns], self.scale[columns], weights)

    def apply(self, values: Array, out: Array | None = None) -> Array:
        """Return ``values``, shape (..., n), standardised in their own dtype."""
        rough = self.mean.astype(values.dtype, copy=False)
        result: Array = np.subtract(values, rough, out=out)
        if rough is not self.mean:  # Take off the digits of the mean that float32 dropped, too.
            result -= (self.mean - rough).astype(values.dtype)
        if (self.scale != 1).any():
            result /= self.scale
        return result if self.weights is None else np.multiply(result, self.weights, out=result)

    def invert(self, values: Array) -> Array:
        """Return standardised ``values``, shape (..., n), in the data's own units."""
        scale = self.scale if self.weights is None else self.inverse_factors
        return np.asarray(values * scale + self.mean)

    @property
    def inverse_factors(self) -> Array:
        """One over ``factors``, but 0 for a column of no weight, which comes back as its mean."""
        return np.asarray(1 / np.where(self.factors, self.factors, np.inf))


def divisors(mean: Array, deviations: Array) -> Array:
    """Return what scaling divides by: the deviation, but 1 for a column that is constant."""
    return np.where(deviations > 4 * EPS * np.abs(mean), deviations, 1.0)


def binomial_divisors(moments: Moments) -> Array:
    """Return sqrt(2p(1-p)), where p is half of a column's mean, but 1 where p is 0 or 1."""
    mean, variance = moments.mean, moments.squares / np.maximum(moments.cells, TINY)
    # No numbers from 0 to 2 with this mean can vary more (the Bhatia-Davis inequality).
    most = mean * (2 - mean)
    if (odd := variance > 1.001 * most + 1e-6).any():
        raise ParameterError(
            "scale='binomial' is for counts from 0 to 2, such as diploid genotypes, but a column "
            f"has a mean of {mean[odd][0]:.4g} and a deviation of {variance[odd][0] ** 0.5:.4g}; "
            "name any marker of gaps in missing=, or use scale=True",
            "scale",
        )
    return np.asarray(np.sqrt(np.where(most > 1e-12, most / 2, 1.0)))


def unscaled(root: Array, factors: Array, dtype: DTypeLike) -> Array:
    """Return rows of the standardised matrix without the ``factors`` of their columns."""
    return np.asarray(root / np.where(factors > 0, factors, 1).astype(dtype))
