"""The mean row of each period of the year, and the sums for a trend, in a form that adds up."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost


@dataclass(eq=False)
class Climatology:
    """The statistics of rows of n columns, each of which has a time and is in one of p periods."""

    counts: Array
    """The weight of each period's observed rows, shape (p,)."""
    means: Array
    """Each period's mean row, shape (p, n)."""
    times: Array
    """Each period's mean time, shape (p,)."""
    cross: Array
    """The sum of (time - its period's mean) * (row - its period's mean), shape (n,)."""
    within: float = 0.0
    """The sum of the squares of those departures of the time."""

    @classmethod
    def zeros(cls, p: int, n: int) -> Climatology:
        return cls(np.zeros(p), np.zeros((p, n)), np.zeros(p), np.zeros(n))

    @property
    def centre(self) -> float:
        """The mean time of all the rows."""
        return float(self.counts @ self.times / (self.counts.sum() or 1))

    @property
    def between(self) -> float:
        """The part of the times' sum of squares that lies between the periods."""
        return float(self.counts @ (self.times - self.centre) ** 2)

    @property
    def slope(self) -> Array:
        """The least-squares trend of each column's departures from ``means``, shape (n,)."""
        return self.cross / (self.within + self.between or 1)

    def add(self, other: Climatology, periods: Array | None = None) -> None:
        """Take in other rows, which may hold only some ``periods`` (Chan, Golub and LeVeque)."""
        self.cross += other.cross
        self.within += other.within
        for i in np.flatnonzero(other.counts):
            period = i if periods is None else periods[i]
            before, added = self.counts[period], other.counts[i]
            share, wait = added / (before + added), other.times[i] - self.times[period]
            step = other.means[i] - (self.means[period] if before else 0)
            if before and wait:
                self.cross += before * share * wait * step
                self.within += before * share * wait**2
            self.means[period] = step * share + (self.means[period] if before else 0)
            self.times[period] += wait * share
            self.counts[period] += added

    def links(self, other: Climatology) -> tuple[Array, Array]:
        """Return a row and a time for each period in both: what ``add`` puts into the scatter."""
        both = (self.counts > 0) & (other.counts > 0)
        roots = (1 / self.counts[both] + 1 / other.counts[both]) ** -0.5
        rows = other.means[both]
        rows -= self.means[both]
        rows *= roots[:, None]
        return rows, (other.times - self.times)[both] * roots


def climatology(
    source: Source, periods: Array, size: int, budget: Budget, times: Array | None = None
) -> Climatology:
    """Sum up ``source`` in one pass, given each row's period, from 0 to ``size``, and its time.

    A period with no observed row has a mean of NaN. Single gaps count as zeros, since the
    decomposition will refuse them.
    """
    whole, bands = Climatology.zeros(size, source.shape[1]), dict[int, Climatology]()

    def kernel(block: Block, rows: slice, columns: slice) -> tuple[Climatology, Array]:
        return _of_tile(dense(block), periods[rows], None if times is None else times[rows])

    def add(rows: slice, columns: slice, part: tuple[Climatology, Array]) -> None:
        if columns.start not in bands:  # Each counts its own rows, since land has none.
            views = whole.means[:, columns], np.zeros(size), whole.cross[columns]
            bands[columns.start] = Climatology(np.zeros(size), *views)
        bands[columns.start].add(*part)

    densified = 8 * source.shape[1] if source.layout.sparse else 0
    # A block's means are float64, and take more of it the fewer rows it has for each period.
    band = 1 if (edges := source.layout.row_edges) is None else np.diff(edges).max(initial=1)
    copies, sums = 1.75 + 4 * min(size / band, 1), whole.cross.nbytes
    cost = Cost(shared=whole.means.nbytes + 4 * sums, task=4 * sums, copies=copies, row=densified)
    stream_tiles(source, cost, budget, kernel, add, title="climatology")
    fullest = max([whole, *bands.values()], key=lambda band: band.counts.sum())
    whole.means[fullest.counts == 0] = np.nan
    return replace(fullest, means=whole.means, cross=whole.cross)


def _of_tile(values: Array, periods: Array, times: Array | None) -> tuple[Climatology, Array]:
    """Return the statistics of the periods that have observed rows, and which those are."""
    gaps = ~np.isfinite(values)
    periods = np.where(gaps.all(axis=1), -1, periods)
    present, counts = np.unique(periods[periods >= 0], return_counts=True)
    found = replace(Climatology.zeros(len(present), values.shape[1]), counts=counts)
    for i, period in enumerate(present):
        # About its first row, a constant column's mean is exact, and leaves no noise to scale up.
        members = values[periods == period]
        np.copyto(members, 0, where=gaps[periods == period])
        found.means[i] = members[0]
        members -= members[0].copy()
        found.means[i] += members.mean(axis=0, dtype=float)
        if times is not None:
            own = times[periods == period]
            found.times[i] = own[0] + (own - own[0]).mean()
            own = own - found.times[i]
            found.cross += own.astype(members.dtype) @ members
            found.within += own @ own
    return found, present
