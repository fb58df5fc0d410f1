"""Decides how many components to keep, from the singular values found so far."""

from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.source import Array

Choice = tuple[int, str]
"""A rank, and the reason for it if the data decided."""


@dataclass(frozen=True)
class Target:
    """Asks for a rank, a residual share or a noise threshold. With none, it keeps everything."""

    rank: int | None = None
    residual: float | None = None
    """The largest share of the sum of squares that the components may leave unexplained."""
    above_noise: bool = False

    @property
    def from_data(self) -> bool:
        return self.residual is not None or self.above_noise

    def expected(self, limit: int, guess: int = 50) -> int:
        """Return the rank to plan for, at most ``limit``: ``guess``, if it depends on the data."""
        return min(self.rank or (guess if self.from_data else limit), limit)

    def choose(
        self, values: Array, total: float, shape: tuple[int, int], zero: float
    ) -> Choice | None:
        """Choose the rank from the leading singular ``values``, or None if it lies beyond them.

        ``total`` is the sum of the squares of all the values, and those under ``zero`` are zero.
        """
        limit = max(min(shape), 1)
        complete = len(values) >= limit
        if not self.from_data:
            rank = self.rank or limit
            return (min(rank, len(values)), "") if complete or rank <= len(values) else None
        values = np.where(values > zero, values, 0)[:limit]
        left = remainders(values, 0 if complete else max(total - float(values @ values), 0))
        if self.above_noise:
            return _above_noise(values, left, shape, complete)
        enough = left <= (self.residual or 0) * total * (1 + 1e-12)
        enough[:-1] |= values[1:] == 0
        if not enough.any():
            return None
        rank = int(enough.argmax()) + 1
        if not total:
            return rank, "nothing varies, so there is nothing to explain"
        share = 1 - left[rank - 1] / total
        return rank, f"{rank} is the lowest rank that is enough; it explains {share:.2%}"


def remainders(values: Array, beyond: float) -> Array:
    """Return the sum of squares that each rank leaves, with ``beyond`` for the values not given."""
    return np.asarray(np.append(np.cumsum(values[:0:-1] ** 2)[::-1], 0) + beyond)


def _above_noise(
    values: Array, left: Array, shape: tuple[int, int], complete: bool
) -> Choice | None:
    """Apply the hard threshold of Gavish and Donoho (2014) for white noise of unknown level."""
    short, long = sorted(shape)
    beta = max(short, 1) / max(long, 1)
    factor = np.sqrt(2 * (beta + 1) + 8 * beta / (beta + 1 + np.sqrt(beta**2 + 14 * beta + 1)))
    if complete:
        level = np.median(values) / np.sqrt(_marchenko_pastur_median(beta))
        rank, basis = int((values > factor * level).sum()), "the median singular value"
    else:
        ranks = np.arange(1, len(values) + 1)
        levels = np.sqrt(left * long / ((short - ranks) * (long - ranks)).clip(1))
        if (values > factor * levels).all():
            return None
        rank, basis = int((values > factor * levels).argmin()), "what the components leave"
        level = levels[rank]
    reason = (
        f"{rank} singular values stand above {factor * level:.4g}, the Gavish-Donoho threshold "
        f"for the noise level that {basis} implies"
    )
    return max(rank, 1), reason + ("" if rank else "; one is kept all the same")


def _marchenko_pastur_median(beta: float) -> float:
    """Return the median squared singular value of unit white noise with aspect ``beta``."""
    # In terms of the angle, the density has no singularity at either edge.
    angles = (np.arange(4096) + 0.5) * np.pi / 4096
    points = 1 + beta - 2 * np.sqrt(beta) * np.cos(angles)
    density = np.sin(angles) ** 2 / points
    return float(np.interp(0.5, (density.cumsum() - density / 2) / density.sum(), points))
