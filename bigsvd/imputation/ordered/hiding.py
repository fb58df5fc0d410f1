"""Hides observed cells of a series in the shape of its real gaps.

A *run* is a stretch of gaps in one column. A run is harder to fill than a lone cell, and harder
still where the other columns fail with it, so the hidden cells copy both features.
"""

from __future__ import annotations

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.ordered.order import Window

HIDDEN_SHARE = 0.08
"""The share of the observed cells to hide. More would make the gaps denser than they really are."""
PLACES_TRIED = 6
LONGEST_SHARE = 8
"""A run is hidden in pieces of at most one in this many of the window's rows."""


def hidden_like_gaps(
    window: Window,
    random: np.random.Generator,
    period: int = 1,
    gaps: Array | None = None,
    share: float = HIDDEN_SHARE,
) -> Array:
    """Return a mask of about ``share`` of the observed cells: copies of runs, moved in time.

    Runs come from the mask ``gaps``, which by default has every gap, and move by whole periods.
    Runs in an outage of many columns move together. Any other goes between two observed cells, so
    that it does not grow by joining a real gap. Each column keeps at least half of its cells.
    """
    seen, m = ~np.isnan(window.values), len(window.values)
    gaps = ~seen if gaps is None else gaps
    wanted = share * np.count_nonzero(seen)
    if not (gaps.any() and seen.any()):
        return _sparing_columns(seen & (random.random(seen.shape) < share), seen)
    columns, starts, stops = _runs(gaps, max(m // LONGEST_SHARE, 1))
    outages = _outages(gaps, starts, stops)
    together = outages > 0
    _, units = np.unique(np.where(together, -outages, np.arange(len(starts))), return_inverse=True)
    sizes = np.bincount(units, stops - starts)
    copies = _evenly_by_size(sizes, wanted / seen.mean() / sizes.sum(), random)
    # Each copy of a unit takes all the unit's runs, and moves them by the same number of rows.
    by_unit, counts = np.argsort(units, kind="stable"), np.bincount(units)
    copy = np.repeat(np.arange(len(copies)), counts[copies])
    runs = by_unit[_ranges((counts.cumsum() - counts)[copies], counts[copies])]
    columns, lengths = columns[runs], (stops - starts)[runs]
    shifts = random.integers(1, max(m // period, 2), (PLACES_TRIED, len(copies))) * period
    places = (starts[runs] + shifts[:, copy]) % max(m - m % period, 1)
    between = seen[places - 1, columns] & seen[(places + lengths) % m, columns]
    places = places[(between | together[runs]).argmax(axis=0), np.arange(len(runs))]
    hidden = np.zeros(seen.shape, bool)
    hidden[_ranges(places, lengths) % m, np.repeat(columns, lengths)] = True
    if np.count_nonzero(hidden & seen) < wanted / 10:  # Regular gaps only land on each other.
        hidden |= random.random(seen.shape) < share / 2
    return _sparing_columns(hidden & seen, seen)


def _runs(gaps: Array, longest: int) -> tuple[Array, Array, Array]:
    """Return the column, first row and end of each run, cut into pieces of at most ``longest``."""
    columns, rows = np.nonzero(np.diff(gaps.T, axis=1, prepend=False, append=False))
    columns, starts, stops = columns[::2], rows[::2], rows[1::2]
    pieces = -(-(stops - starts) // longest)
    starts = np.repeat(starts, pieces) + _ranges(np.zeros_like(pieces), pieces) * longest
    return (
        np.repeat(columns, pieces),
        starts,
        np.minimum(np.repeat(stops, pieces), starts + longest),
    )


def _outages(gaps: Array, starts: Array, stops: Array) -> Array:
    """Number the stretches of rows with more gaps than chance gives. Return each run's, or 0."""
    (m, n), shares = gaps.shape, gaps.mean(axis=1)
    usual = np.median(shares)
    unusual = shares > min(usual + 3 * np.sqrt(usual * (1 - usual) / n) + 1 / n, 0.999)
    before = np.append(0, unusual.cumsum())
    begins = np.diff(unusual, prepend=False) & unusual
    begins[:: max(m // LONGEST_SHARE, 1)] = True
    inside = 2 * (before[stops] - before[starts]) >= stops - starts
    return np.asarray(begins.cumsum()[(starts + stops - 1) // 2] * (inside & (n > 1)))


def _evenly_by_size(sizes: Array, rate: float, random: np.random.Generator) -> Array:
    """Pick each unit ``rate`` times on average, and with little luck in the mix of their sizes."""
    by_size = np.argsort(sizes + random.random(len(sizes)))
    return by_size.take(np.arange(random.random() / rate, len(sizes), 1 / rate).astype(int))


def _ranges(starts: Array, lengths: Array) -> Array:
    """Return ``arange(start, start + length)`` for each pair, end to end."""
    return np.asarray(
        np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
    )


def _sparing_columns(hidden: Array, seen: Array) -> Array:
    return np.asarray(hidden & (2 * hidden.cumsum(axis=0, dtype=np.int32) <= seen.sum(axis=0)))
