"""Finds the period of a series, its mean cycle, and which of its cycles resemble each other."""

from __future__ import annotations

import numpy as np

from bigsvd.blocks.source import Array, grouped_edges, length, spans
from bigsvd.imputation.ordered.autoregression import NEAR, Autoregression
from bigsvd.imputation.ordered.completion import MOST_STEPS, Completion
from bigsvd.imputation.ordered.order import Window

FEWEST_CYCLES, MOST_CYCLES = 3, 96
"""A series with fewer has no usable period. One with more is compared in groups of this many."""
SHORT_PERIOD, LONGEST_PERIOD = 31, 2100
MULTIPLES = 12
FAINTEST_PEAK = 0.01
"""The autocorrelation must stand this far above its troughs at most multiples of a period."""


def find_period(window: Window, hints: tuple[int, ...]) -> int:
    """Return the shortest strong period of the window, or 0. A hint wins if it is close to that.

    The changes from row to row are searched too, as a trend can drown a cycle in the levels.
    """
    span, values = max(map(length, window.series)), window.values
    changes = np.diff(values, axis=0)
    seen = np.count_nonzero(changes == changes, axis=0).clip(1)
    changes /= np.sqrt(np.nansum(changes**2, axis=0) / seen).clip(1e-6)
    found = min({_period(changes, span), _period(values, span)} - {0}, default=0)
    return next((hint for hint in hints if abs(hint - found) <= found // 20), found)


def _period(values: Array, span: int) -> int:
    """Find a period by the autocorrelation, in series of up to ``span`` rows.

    At each multiple of a period, it stands above its level half a period away. A chance swing, as
    of the weather, does not come back time after time.
    """
    periods = np.arange(2, min(span // FEWEST_CYCLES, LONGEST_PERIOD) + 1)
    if not len(periods):
        return 0
    reach = min(span * 5 // 6 + 1, MULTIPLES * LONGEST_PERIOD)
    levels, pairs = _autocorrelation(values, reach + 1)
    lags, half = periods[:, None] * np.arange(1, MULTIPLES + 1), periods[:, None] // 2

    def heights(lags: Array, step: Array | int) -> Array:
        last = len(levels) - 1
        before, at, after = (levels[x.clip(0, last)] for x in (lags - step, lags, lags + step))
        return np.asarray(at - (before + after) / 2)

    within = lags + half <= np.maximum(span // 2, np.minimum(reach, lags[:, 1:2] + half))
    counts = within.sum(axis=1).clip(1)
    steady = np.sort(np.where(within, heights(lags, half), np.inf))[periods - 2, counts // 4]
    # Slow swings make the autocorrelation swing too: allow three of Bartlett's standard errors.
    swings = 18 * np.cumsum(levels**2)[half[:, 0] - 1] / len(values)
    steady[steady < np.sqrt((36 / pairs[periods] + swings) / counts).clip(FAINTEST_PEAK)] = 0
    if not steady.any():
        return 0
    # A day beats a week, which leaves fewer cycles, but among short periods the stronger wins.
    strong = steady >= steady.max() / 3
    if (short := strong & (periods <= SHORT_PERIOD)).any():
        strong = steady >= 0.85 * steady[short].max()
    first = int(strong.argmax())
    rough = int(periods[first + steady[first : first + first // 4 + 1].argmax()])
    # The neighbours of the true period drift off its peaks, the further the higher the multiple.
    near = np.arange(rough - rough // 25, rough + rough // 25 + 1)[:, None]
    multiples = near * np.arange(1, np.clip(reach // near.max(), 1, MULTIPLES) + 1)
    sharpness = sum(heights(multiples, max(rough // x, 1)) for x in (8, 32))
    return int(near[np.sum(sharpness, axis=1).argmax(), 0])


def _autocorrelation(values: Array, lags: int) -> tuple[Array, Array]:
    """Return the columns' pooled autocorrelation at the first ``lags``, and its pairs of cells."""
    seen, size = ~np.isnan(values), 1 << (len(values) + lags).bit_length()
    cells = np.where(seen, values, 0).clip(-5, 5)
    cells = (cells - cells.sum(axis=0) / seen.sum(axis=0).clip(1)) * seen
    products, pairs = (
        np.fft.irfft(np.square(abs(np.fft.rfft(x.T.astype("f4"), size))).sum(axis=0))[:lags]
        for x in (cells, seen)
    )
    # Gaps that come at regular steps leave some lags with no pairs. That is no sign of a cycle.
    known = np.flatnonzero(pairs >= min(pairs[0] / 1000 + 0.5, pairs[0]))
    covariance = np.interp(np.arange(lags), known, products[known] / pairs[known].clip(1))
    return covariance / max(covariance[0], 1e-30), pairs.clip(1)


def mean_cycle(values: Array, steps: Array, period: int) -> Array:
    """Return each column's mean at each step of the cycle, shape (period, n), for centred cells."""
    sums, counts = _sums_by_phase(values, steps, period)
    return np.asarray(sums / (counts + 0.5))


def best_shift(values: Array, steps: Array, cycle: Array) -> int:
    """Return what to add to ``steps`` so that the observed ``values`` best match a mean cycle."""
    period = len(cycle)
    folded = _sums_by_phase(values, steps, period)
    spectra = np.fft.rfft(folded, axis=1).conj() * np.fft.rfft([-2 * cycle, cycle**2], axis=1)
    return int(np.fft.irfft(spectra.sum(axis=(0, 2)), period).argmin())


def _sums_by_phase(values: Array, steps: Array, period: int) -> Array:
    """Return the sums and the counts of the observed cells at each phase, shape (2, period, n)."""
    seen, folded = ~np.isnan(values), np.zeros((2, period, values.shape[1]))
    np.add.at(folded[0], steps % period, np.where(seen, values, 0))
    np.add.at(folded[1], steps % period, seen)
    return folded


def cycle_groups(window: Window, period: int) -> list[tuple[slice, slice]]:
    """Cut long series into groups of cycles. Return the rows of each, without and with a halo."""
    groups = []
    for first, end in ((x.start, x.stop) for x in window.series):
        if end - first > FEWEST_CYCLES * period:
            for rows in spans(grouped_edges(None, end - first, MOST_CYCLES * period) + first):
                groups.append(
                    (rows, slice(max(rows.start - period, first), min(rows.stop + period, end)))
                )
    return groups


class SimilarCycles(Completion):
    """A completion of one series, whose innovations are correlated from each cycle to every other.

    So a Sunday learns from the other Sundays, and a holiday from the other holidays. The covariance
    of the cycles belongs to these rows alone, and is estimated anew at each ``solve``.
    """

    def __init__(self, values: Array, start: Array, period: int) -> None:
        self.height, self.cycles = len(values), -(-len(values) // period)
        rest = np.arange(self.height, self.cycles * period)  # Gaps complete the last cycle.
        start = np.where(np.isnan(values), start, values)
        values = np.vstack([values, np.full((len(rest), values.shape[1]), np.nan, values.dtype)])
        super().__init__(values, np.vstack([start, start[rest - period]]), np.zeros(1, int))
        self.mixing = self._whitener(self.cells)

    @property
    def filled(self) -> Array:
        return super().filled[: self.height]

    def solve(
        self,
        model: Autoregression,
        random: np.random.Generator | None = None,
        steps: int = MOST_STEPS,
    ) -> None:
        self.mixing = self._whitener(self.innovations(model, self.cells) @ model.whitener)
        super().solve(model, random, steps)

    def _whitener(self, rows: Array) -> Array:
        """Return the symmetric matrix that makes the cycles of ``rows`` white."""
        cycles = rows[NEAR:].reshape(self.cycles, -1).astype(float)
        covariance = cycles @ cycles.T / cycles.shape[1]
        # With few cells in a cycle, lean toward a covariance that depends only on the distance.
        apart = abs(np.arange(self.cycles)[:, None] - np.arange(self.cycles))
        by_distance = np.bincount(apart.ravel(), covariance.ravel()) / np.bincount(apart.ravel())
        leaning = self.cycles / (self.cycles + cycles.shape[1])
        values, vectors = np.linalg.eigh(covariance + leaning * (by_distance[apart] - covariance))
        values = np.maximum(values, 0.1 * np.median(abs(values))) + 1e-6 * (1 + values[-1])
        return np.asarray(vectors / np.sqrt(values) @ vectors.T, np.float32)

    def _independent(self, rows: Array) -> Array:
        result = np.zeros_like(rows)
        by_cycle = rows[NEAR:].reshape(self.cycles, -1), result[NEAR:].reshape(self.cycles, -1)
        np.matmul(self.mixing, by_cycle[0], out=by_cycle[1])
        return result

    def _row_weights(self) -> Array:
        period = (len(self.age) - NEAR) // self.cycles
        return np.pad(np.repeat(np.square(self.mixing).sum(axis=1), period), (NEAR, 0))
