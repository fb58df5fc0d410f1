"""An autoregression with the transform and mean cycle that go before it, fitted by stochastic EM.

Each round estimates the weights from the completed rows, and then draws the gaps anew. Drawing, as
opposed to filling with the mean, keeps the innovations from looking smaller than they are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.ordered.autoregression import NEAR, Autoregression, Form
from bigsvd.imputation.ordered.completion import Completion
from bigsvd.imputation.ordered.cycles import SimilarCycles, best_shift, cycle_groups, mean_cycle
from bigsvd.imputation.ordered.interpolation import interpolated
from bigsvd.imputation.ordered.order import Window

DRAW_STEPS = 10
"""A draw that starts from a good guess needs few steps of conjugate gradients."""
CYCLE_ROUNDS = 3
"""The rounds in which a window learns which of its cycles are alike."""
VARIANCE_DRAWS = 8


class Recipe(NamedTuple):
    """The choices that make a smoother."""

    form: Form
    zeros: Array
    """Where 0 lies in each standardised column whose square root is taken, and NaN in the rest."""
    cycle: int = 1
    """The period of the mean cycle that is subtracted."""
    similar: int = 0
    """The period, if the innovations of similar cycles are correlated."""

    @property
    def is_periodic(self) -> bool:
        return self.cycle > 1 or len(self.form.lags) > NEAR


@dataclass(frozen=True, eq=False)
class Smoother:
    """It models ``(root(x) - cycle) / scale`` for n standardised columns x."""

    zeros: Array
    cycle: Array
    """Shape (period, n), or just the means, shape (1, n)."""
    scale: Array
    dynamics: Autoregression
    similar: int

    @classmethod
    def fitted(
        cls, window: Window, start: Array, recipe: Recipe, rounds: int, seed: int
    ) -> tuple[Smoother, Array]:
        """Fit a window from a guess at its gaps. Return the smoother, and the last draw."""
        rooted = _root(window.values, recipe.zeros)
        whole = np.where(np.isnan(rooted), _root(start, recipe.zeros), rooted)
        mean, scale = whole.mean(axis=0, dtype=float), whole.std(axis=0, dtype=float).clip(0.05)
        if recipe.cycle > 1:
            mean = mean + mean_cycle(rooted - mean, window.steps, recipe.cycle)
        units = np.atleast_2d(mean).astype(np.float32), scale.astype(np.float32)
        smoother = cls(recipe.zeros, *units, Autoregression.white(len(scale)), recipe.similar)
        parts, random = smoother._completions(window, start), np.random.default_rng(seed)

        def estimated(earlier: Autoregression | None) -> Autoregression:
            total, rows = np.zeros(()), 0
            for gram, count in (part.gram(recipe.form.lags) for *_, part in parts):
                total, rows = total + gram, rows + count
            return Autoregression.estimated(total, rows, recipe.form, earlier)

        model = estimated(None)
        for _ in range(rounds):
            for *_, part in parts:
                part.solve(model, random, DRAW_STEPS)
            model = estimated(model)
        return replace(smoother, dynamics=model), smoother._joined(parts, window, start)

    def expected(
        self, window: Window, start: Array | None = None, rounds: int = CYCLE_ROUNDS
    ) -> Array:
        """Return the window filled. Similar cycles are learnt from ``start``, in these rounds."""
        parts, random = self._completions(window, start), np.random.default_rng(0)
        for *_, part in parts:
            for _ in range(rounds if self.similar else 0):
                part.solve(self.dynamics, random, DRAW_STEPS)
            part.solve(self.dynamics)
        return self._joined(parts, window, window.values if start is None else start)

    def variance(
        self, window: Window, fills: Array, draws: int = VARIANCE_DRAWS, seed: int = 0
    ) -> Array:
        """Estimate the variance of the window's ``fills`` from this many random ``draws``."""
        completion = Completion(window.values, np.zeros(()), window.starts)
        variance = completion.variance(self.dynamics, np.random.default_rng(seed), draws)
        variance *= self.scale**2
        # The square of a normal value with mean m and variance v has the variance 4 m² v + 2 v².
        squared = 4 * abs(fills - self.zeros) * variance + 2 * variance**2
        return np.where(np.isnan(self.zeros), variance, squared)

    def draw(
        self, window: Window, fills: Array, factors: Array, random: np.random.Generator
    ) -> Array:
        """Return a joint draw around ``fills``, with each deviation multiplied by its factor."""
        completion = Completion(window.values, np.zeros(()), window.starts)
        deviation = completion.deviation(self.dynamics, random) * self.scale * factors
        return _square(_root(fills, self.zeros) + deviation, self.zeros)

    def gram(self, window: Window, rows: slice, random: np.random.Generator) -> tuple[Array, int]:
        """Draw the window's gaps, and return what ``Completion.gram`` does for these rows."""
        ((*_, completion),) = self._completions(window, None)
        completion.solve(self.dynamics, random)
        return completion.gram(tuple(self.dynamics.lags), rows)

    def in_phase(self, window: Window) -> Window:
        """Return an undated window with its steps moved, so that each series matches the cycle."""
        if len(self.cycle) == 1:
            return window
        rooted, steps = _root(window.values, self.zeros) / self.scale, window.steps.copy()
        for rows in window.series:
            steps[rows] += best_shift(rooted[rows], steps[rows], self.cycle / self.scale)
        return replace(window, steps=steps)

    def _completions(
        self, window: Window, start: Array | None
    ) -> list[tuple[slice, slice, Completion]]:
        """Return the parts to solve: the rows that each fills, those that it holds, and itself."""
        centre, everything = self._centre(window), slice(0, len(window.values))
        values = (_root(window.values, self.zeros) - centre) / self.scale
        if start is None:
            guess = interpolated(replace(window, values=values))
        else:
            guess = (_root(start, self.zeros) - centre) / self.scale
        if not self.similar:
            return [(everything, everything, Completion(values, guess, window.starts))]
        return [
            (rows, held, SimilarCycles(values[held], guess[held], self.similar))
            for rows, held in cycle_groups(window, self.similar)
        ]

    def _joined(
        self, parts: list[tuple[slice, slice, Completion]], window: Window, start: Array
    ) -> Array:
        """Return the parts' values, standardised. Rows that are in no part keep ``start``."""
        result, centre = start.astype(np.float32), self._centre(window)
        for rows, held, part in parts:
            filled = part.filled[rows.start - held.start : rows.stop - held.start] * self.scale
            result[rows] = _square(
                filled + (centre[rows] if len(centre) > 1 else centre), self.zeros
            )
        return result

    def _centre(self, window: Window) -> Array:
        return self.cycle if len(self.cycle) == 1 else self.cycle[window.steps % len(self.cycle)]


def _root(values: Array, zeros: Array) -> Array:
    """Take the square root of the columns that have ``zeros``, keeping the sign."""
    if np.isnan(zeros).all():
        return values
    shifted = values - zeros
    return np.where(np.isnan(zeros), values, np.copysign(np.sqrt(abs(shifted)), shifted))


def _square(roots: Array, zeros: Array) -> Array:
    if np.isnan(zeros).all():
        return roots
    return np.where(np.isnan(zeros), roots, roots * abs(roots) + zeros)
