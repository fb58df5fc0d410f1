"""What is taken out of the maps before kriging: each cell's level, its scale, and some patterns.

Every array here has one entry for each cell of the sea, and is in the standard units that
``standard_units`` defines, in which a cell has a mean of 0 and a deviation of about 1.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from bigsvd.blocks.source import Array
from bigsvd.imputation.grids.boxes import Box, Sea
from bigsvd.imputation.grids.covariance import fit_covariance
from bigsvd.imputation.grids.solver import Patterns, System
from bigsvd.imputation.profiling.units import Units

SURELY_CONSTANT = 20
"""A cell that was seen fewer times than this may look constant by chance."""
MOST_PERSISTENCE = 0.995
SPREADING_ITERATIONS = 20


@dataclass(frozen=True, eq=False)
class Background:
    """A row is ``level + scale * (scores @ maps + a stationary field)``."""

    level: Array
    scale: Array
    maps: Array
    """Shape (k, s), for k patterns."""
    persistence: Array
    """The correlation of each pattern's score from one step to the next, shape (k,)."""

    @classmethod
    def plain(cls, level: Array, scale: Array) -> "Background":
        """Return a background with no patterns."""
        maps = np.empty((0, len(level)), np.float32)
        return cls(level.astype(np.float32), scale.astype(np.float32), maps, np.empty(0))

    @classmethod
    def of_complete(cls, rows: Array, scale: Array, rank: int) -> "Background":
        """Return the mean and the leading principal components of rows with no gaps, (m, s)."""
        anomalies = (rows - rows.mean(axis=0)) / scale
        left = np.linalg.eigh(anomalies @ anomalies.T)[1][:, ::-1][:, :rank]
        maps = left.T @ anomalies / np.float32(np.sqrt(len(rows)))
        return cls(rows.mean(axis=0), scale, maps, persistence([left]))

    def field(self, box: Box, values: Array) -> Array:
        """Take the level and the scale out of a box's ``values``, shape (steps, *box)."""
        return np.asarray((values - box.take(self.level, 0)) / box.take(self.scale, 1))

    def values(self, box: Box, field: Array) -> Array:
        """Undo ``field``."""
        return np.asarray(field * box.take(self.scale, 1) + box.take(self.level, 0))

    def patterns(self, box: Box) -> Patterns:
        return Patterns(box.take(self.maps, 0), self.persistence)

    def without_time(self) -> "Background":
        return replace(self, persistence=0 * self.persistence)


def persistence(series: list[Array]) -> Array:
    """Return each score's correlation from step to step, from some series of shape (steps, k)."""
    products = sum(np.nansum(x[1:] * x[:-1], axis=0) for x in series)
    squares = sum(np.nansum((x[1:] ** 2 + x[:-1] ** 2) / 2, axis=0) for x in series)
    return np.asarray(products / (squares + 1e-30), float).clip(0, MOST_PERSISTENCE)


def standard_units(units: Units, counts: Array, sea: Sea, sides: Array) -> tuple[Units, Array]:
    """Return the sea's units, given the row model's, and the variance of each cell's mean in them.

    A deviation that rests on few cells leans toward the typical one, as far as the deviations are
    alike (empirical Bayes). A cell that was never seen gets its mean from its neighbours.
    """
    seen, varies = np.isin(sea.columns, units.kept), units.deviation > 0
    logs, log_variance = np.log(units.deviation[varies]), 1 / (2 * (counts[varies] - 1).clip(1))
    centre = np.average(units.mean, weights=counts)
    typical = (
        np.average(logs, weights=1 / log_variance) if len(logs) else np.log(units.mean.std() or 1)
    )
    scale = np.full(len(sea.columns), np.exp(typical))
    if len(logs):
        spread = np.average((logs - typical) ** 2 - log_variance, weights=1 / log_variance).clip(
            0.01
        )
        scale[np.flatnonzero(seen)[varies]] *= np.exp(
            (logs - typical) * spread / (spread + log_variance)
        )
    mean, variance = spread_out(sea, sides, (units.mean[None] - centre) / np.exp(typical), seen)
    mean = centre + mean[0].astype(float) * np.exp(typical)
    mean[seen] = units.mean
    # The row model holds a constant cell at its value, which is too soon for one seen a few times.
    ruling, free = varies if varies.any() else ~varies, ~seen
    free[seen] = ~varies & (counts < SURELY_CONSTANT)
    low, high, deviation = np.zeros((3, len(seen)))
    low[seen], high[seen], deviation[seen] = units.low, units.high, units.deviation
    low[free], high[free] = units.low[ruling].min(), units.high[ruling].max()
    deviation = np.where(free | (deviation > 0), scale, 0)
    return in_sea(units, sea.columns, mean, scale, low, high, deviation), variance


def in_sea(
    units: Units,
    columns: Array,
    mean: Array,
    scale: Array,
    low: Array,
    high: Array,
    deviation: Array,
) -> Units:
    """Return the row model's ``units`` for the sea's ``columns``, with these values in them."""
    dtype = units.mean.dtype
    units = units.take(np.searchsorted(units.kept, columns).clip(max=len(units.kept) - 1))
    units = units._replace(kept=columns, mean=mean.astype(dtype), scale=scale.astype(dtype))
    return units._replace(low=low, high=high, deviation=deviation)


def spread_out(sea: Sea, sides: Array, maps: Array, seen: Array) -> tuple[Array, Array]:
    """Krige k maps of the ``seen`` cells over all the sea. Return (k, s), and a variance, (s,)."""
    whole, variance = np.full((len(maps), len(seen)), np.nan, np.float32), np.zeros(len(seen), "f4")
    whole[:, seen] = maps
    result, random = np.nan_to_num(whole), np.random.default_rng(0)
    for box in () if seen.all() else sea.boxes(sides):
        unseen = box.own & ~seen[box.positions]
        if not unseen.any() or not seen[box.positions[box.positions >= 0]].any():
            variance[box.positions[unseen]] = np.mean(maps**2)
            continue
        field = box.take(whole)
        centre = np.nanmean(field, axis=tuple(range(1, field.ndim)), keepdims=True)
        none = Patterns(np.empty((0, *field.shape[1:]), np.float32), np.empty(0))
        system = System(field - centre, fit_covariance([field - centre]).without_time(), none)
        box.put(system.mean(SPREADING_ITERATIONS) + centre, result)
        errors = system.simulated_errors(SPREADING_ITERATIONS, random)
        difficulty = system.difficulty()
        factor = np.sum(errors[:, unseen] ** 2) / difficulty[:, unseen].sum()
        variance[box.positions[unseen]] = factor * difficulty[0, unseen]
    return result, variance


def smoothed(sea: Sea, scale: Array) -> Array:
    """Average a scale over neighbouring cells, since its sampling noise would roughen the field."""
    # A lone axis, or a short one, may hold unlike quantities. The last two are usually a map's.
    spatial = sea.shape > np.where(np.arange(len(sea.shape))[::-1] < 2, 4, 16)
    widths = 1.5 * spatial * (spatial.sum() > 1)
    total, weight = (
        scipy.ndimage.gaussian_filter(sea.as_map(x), widths).ravel()[sea.columns]
        for x in (np.log(scale, dtype=np.float32), np.ones(len(scale), np.float32))
    )
    return np.asarray(np.exp(total / weight))
