"""Learns what is normal for each sensor, and so the limits that a night is held to.

Days are stacked as (days, rows, sensors), and a day with fewer rows is padded with gaps.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.workflow.health.predictor import Predictor, Scaling, median, quantiles

FOLDS = 3
FEWEST_CELLS = 12
"""A sensor with fewer cells in the history is not judged."""
RECORD = 4.0
"""Weather may take all the sensors this many deviations from their usual level together."""
WILD = 4.0
"""A day is not learnt from if its median is this many ranges of the usual ones beyond them."""


class Figures(NamedTuple):
    """How each sensor compared with its prediction, over the rows of a day."""

    error: Array
    """The median distance from the prediction, in deviations of the prediction."""
    size: Array
    """The logarithm of its median magnitude, over that of the prediction."""


@dataclass(frozen=True)
class Comparison:
    """Some rows beside what the trusted sensors predict for them, all of shape (..., rows, n)."""

    cells: Array
    scaling: Scaling
    mean: Array
    deviation: Array
    """The prediction, in scaled units."""

    @property
    def predicted(self) -> Array:
        """The prediction for each observed cell, in the sensor's own units."""
        return np.where(np.isnan(self.cells), np.nan, self.scaling.invert(self.mean))

    def residuals(self, cells: Array) -> Array:
        """Return how far each of ``cells`` is above the prediction, in its deviations."""
        return np.asarray((self.scaling.apply(cells) - self.mean) / self.deviation)

    def figures(self) -> Figures:
        # A sensor that is expected near 0 still has the magnitude of its noise.
        ends = [np.abs(self.scaling.invert(self.mean + x * self.deviation)) for x in (-0.7, 0.7)]
        expected = np.where(self.cells != 0, (ends[0] + ends[1]) / 2, np.nan)
        size = np.log(median(np.abs(self.cells) / np.where(expected > 0, expected, np.nan), -2))
        return Figures(median(np.abs(self.residuals(self.cells)), -2), size)


class Baseline:
    """What the earlier ``days`` say of some sensors. Each attribute has one value a sensor."""

    def __init__(self, days: Array) -> None:
        n = days.shape[2]
        observed = (~np.isnan(days)).sum(axis=1)
        self.known = observed.sum(axis=0) >= FEWEST_CELLS
        self.caution = caution((observed > 0).sum(axis=0))
        runs, values = longest_runs(days)
        runs = np.where(observed > 0, runs / observed.clip(1), np.nan)
        self.usual_run = quantiles(runs, 0.95)[0]
        """The share of a day that it stays at one value, on all but its stillest days."""
        self.idles = self.usual_run == 1
        """Whether it spends whole days at one value, as a rain gauge does."""
        self.rows = median(np.where(observed > 0, observed, np.nan))
        """Its usual number of readings in a day's sample."""
        sporadic = self.rows < np.median(observed.max(axis=1)) / 2
        self.often_absent = sporadic | ((observed == 0).mean(axis=0) > 0.25)
        days = np.where(self.known & ~_wild(days)[:, None], days, np.nan)
        self.rests = np.where((runs >= 0.5) & ~np.isnan(days).all(axis=1), values, np.nan)
        """For each day, the value that it kept for half of it or more, or else NaN."""
        self.cells = cells = days.reshape(-1, n)
        self.scaling = Scaling.fit(cells)
        self.low, self.high = quantiles(cells, 0, 1)
        self.reach = np.where(self.high > self.low, self.high - self.low, np.nan) * self.caution
        self.levels = quantiles(median(days, 1), 0, 1)
        self.swing = quantiles(log_swing(days), 0.1, 0.5, 0.9)
        scaled = self.scaling.apply(cells).clip(-6, 6)
        present = np.flatnonzero(~np.isnan(scaled).all(axis=1))
        self.predictor = Predictor.fit(scaled[present])
        past = self._held_out(days, scaled, present).figures()
        usual, high = quantiles(past.error, 0.5, 0.9)
        self.error_limit = np.maximum(high + 4 * (high - usual), 3) * self.caution
        high = quantiles(np.abs(past.size), 0.9)[0]
        self.size_limit = np.maximum(4 * high, np.log(4)) * self.caution**0.5

    def _held_out(self, days: Array, scaled: Array, present: Array) -> Comparison:
        """Predict each stretch of the ``present`` rows by a model that has not seen it."""
        mean, deviation = np.full((2, *scaled.shape), np.nan)
        for fold in np.array_split(present, FOLDS):
            others = Predictor.fit(scaled[np.setdiff1d(present, fold)])
            mean[fold], deviation[fold] = others.predict(scaled[fold])
        return Comparison(days, self.scaling, *(x.reshape(days.shape) for x in (mean, deviation)))

    def compare(self, cells: Array, suspects: Array) -> Comparison:
        """Predict each cell from the other sensors of its row, but for the mask ``suspects``."""
        trusted = np.where(suspects, np.nan, self.scaling.apply(cells))
        return Comparison(cells, self.scaling, *self.predictor.predict(trusted))

    def scores(self, comparison: Comparison) -> Array:
        """Return how far out each sensor is, where 1 is its limit; NaN if it cannot be judged."""
        error, size = comparison.figures()
        # What the others cannot predict may be weather, which lasts all day.
        vagueness = median(comparison.deviation).clip(max=1)
        log_vagueness = np.where(np.isnan(self.scaling.knee), 0, vagueness * self.scaling.spread)
        errors = error / np.fmax(self.error_limit, RECORD * vagueness)
        sizes = np.abs(size) / np.fmax(self.size_limit, RECORD * log_vagueness)
        return np.asarray(np.fmax(errors, sizes))

    def step_at(self, values: Array) -> Array:
        """Return how far each of ``values`` is from its sensor's nearest other reading, or 0."""
        distances = np.abs(self.cells - values)
        return np.asarray(np.nan_to_num(np.fmin.reduce(np.where(distances > 0, distances, np.nan))))

    def rests_at(self, values: Array) -> Array:
        """Say if each sensor may well stay at its value, as it does at either end of its scale."""
        ordered = np.sort(self.rests, axis=0)  # A set point, say, holds another value each time.
        holds_any = (ordered[1:] > ordered[:-1]).sum(axis=0) >= np.minimum(4, len(ordered) / 2 - 1)
        known = (self.rests == values).any(axis=0) | (values == self.low) | (values == self.high)
        return np.asarray(known | (self.idles & holds_any))


def caution(days: Array | int) -> Array:
    """Return the factor that widens a limit learnt from few days, which show little weather."""
    return np.asarray(1 + 8 / np.maximum(days, 1) ** 1.2)


def longest_runs(cells: Array) -> tuple[Array, Array]:
    """Return the length and the value of the longest run of equal cells along the rows.

    The rows are the last axis but one. A gap neither counts nor ends a run.
    """
    run, longest = np.zeros((2, *cells[..., 0, :].shape))
    last = value = np.full(run.shape, np.nan)
    for row in np.moveaxis(cells, -2, 0):
        gap = np.isnan(row)
        run = np.where(gap, run, np.where(row == last, run + 1, 1))
        last = np.where(gap, last, row)
        value, longest = np.where(run > longest, last, value), np.maximum(longest, run)
    return longest, value


def log_swing(cells: Array) -> Array:
    """Return the logarithm of the range of a day's rows, or NaN where they do not vary."""
    low, high = quantiles(cells, 0.05, 0.95, axis=-2)
    return np.asarray(np.log(np.where(high > low, high - low, np.nan)))


def _wild(days: Array) -> Array:
    """Return a mask, shape (days, n), of the days on which a sensor was far from its others."""
    lows, middles, highs = quantiles(days, 0.05, 0.5, 0.95, axis=1)
    low, high = quantiles(lows, 0.2)[0], quantiles(highs, 0.8)[0]
    reach = np.where(high > low, WILD * (high - low), np.inf)
    return np.asarray((middles < low - reach) | (middles > high + reach))
