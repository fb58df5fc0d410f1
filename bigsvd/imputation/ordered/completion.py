"""Finds the gaps of a window under an autoregression: their mean, or a random draw.

The mean minimises the whitened innovations. That is a banded system in the gaps, which conjugate
gradients solve with plain matrix products. White noise on its right side turns the solution into a
draw from the posterior (Papandreou and Yuille, 2010, *Gaussian sampling by local perturbations*).
"""

from __future__ import annotations

import numpy as np
import scipy

from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.imputation.conjugate_gradients import Product, conjugate_gradients
from bigsvd.imputation.ordered.autoregression import NEAR, Autoregression

ANCHOR = 1e-3
"""The precision of a faint pull of each gap toward 0, so that no long run can drift away."""
EXACT, ROUGH = 1.5e-4, 2e-3
"""Tolerances: the mean squared step that a gap would still take alone, over its variance."""
MOST_STEPS = 300
GRAM_CELLS = 500_000


class Completion:
    """The rows of a window, with current values in its gaps, which ``solve`` improves in place.

    ``NEAR`` unknown rows are put before each series, to stand for its past. They have no
    innovations, and are each drawn from a wide version of the rows' own distribution. A lag that
    reaches back beyond them counts as 0.
    """

    def __init__(self, values: Array, start: Array, starts: Array) -> None:
        """``values`` has NaN at its gaps, ``start`` a guess there, and ``starts`` its series."""
        (m, n), lengths = values.shape, np.diff(starts, append=len(values))
        heads = starts + NEAR * np.arange(len(starts))
        self.age = np.arange(m + NEAR * len(starts)) - np.repeat(heads, lengths + NEAR)
        self.past = np.flatnonzero(self.age < NEAR)
        self.rows = np.flatnonzero(self.age >= NEAR) if len(starts) > 1 else slice(NEAR, None)
        gaps, self.cells = np.ones((len(self.age), n), bool), np.empty((len(self.age), n), "f4")
        gaps[self.rows] = np.isnan(values)
        self.cells[self.rows] = np.where(gaps[self.rows], start, values)
        self.cells[self.past] = np.repeat(self.cells[heads + NEAR], NEAR, axis=0)
        self.columns, rows = np.divmod(np.flatnonzero(gaps.T), len(gaps))
        self.gaps = rows * n + self.columns
        """The positions of the gaps in the flattened ``cells``, column by column."""
        follows = np.diff(self.gaps) == n
        runs = np.append(0, np.cumsum(~follows))
        self.tied = (follows * (1 - 1.5 / np.bincount(runs)[runs[1:]] ** 2)).astype(np.float32)
        """How far each gap is tied to the next: not across runs, and fully in a long one."""

    @property
    def filled(self) -> Array:
        return self.cells[self.rows]

    def solve(
        self,
        model: Autoregression,
        random: np.random.Generator | None = None,
        steps: int = MOST_STEPS,
    ) -> None:
        """Move the gaps to their mean, or with ``random`` to a draw, in at most ``steps``."""
        right = -self._times_precision(model, self.cells)
        if random:
            right += self._noise(model, random)
        tol = ROUGH if random else EXACT
        self.cells.reshape(-1)[self.gaps] += self._solver(model, tol, steps)(right)

    def deviation(self, model: Autoregression, random: np.random.Generator) -> Array:
        """Return a draw less the mean, in the window's shape. It needs no ``solve``."""
        return self._scattered(self._solver(model, EXACT, MOST_STEPS)(self._noise(model, random)))

    def variance(self, model: Autoregression, random: np.random.Generator, draws: int) -> Array:
        """Estimate each gap's variance, in the window's shape.

        Its variance given all other cells is exact. Only what the other gaps add is sampled.
        """
        alone, total = 1 / self._diagonal(model), np.zeros(len(self.gaps), np.float32)
        solved = self._solver(model, ROUGH, MOST_STEPS)
        for _ in range(draws):
            noise = self._noise(model, random)
            total += np.square(solved(noise) - alone * noise)
        return self._scattered(alone + total / draws)

    def gram(self, lags: tuple[int, ...], rows: slice = slice(None)) -> tuple[Array, int]:
        """Return XᵀX and the height of X, which holds each of ``rows`` beside its lagged rows."""
        cells, n = self._independent(self.cells), self.cells.shape[1]
        chosen = np.flatnonzero(self.age >= NEAR)[rows]
        chosen = chosen[self.age[chosen] >= 2 * NEAR]  # The past is too vague to learn from.
        offsets = np.array([0, *lags])
        gram = np.zeros((len(offsets) * n,) * 2)
        for part in spans(regular_edges(len(chosen), max(GRAM_CELLS // len(gram), len(gram) // 2))):
            lagged = cells.take(chosen[part, None] - offsets, axis=0, mode="clip")
            lagged[self.age[chosen[part], None] < offsets] = 0
            beside = lagged.reshape(len(lagged), -1).astype(float)
            gram += beside.T @ beside
        return gram, len(chosen)

    def innovations(self, model: Autoregression, cells: Array) -> Array:
        """Return what the earlier rows leave unexplained in each row of ``cells``."""
        result = cells.copy()
        for lag, weights in model.terms:
            term = cells[:-lag] @ weights if weights.ndim == 2 else cells[:-lag] * weights
            result[lag:] -= self._within_series(term, lag)
        result[self.past] = 0
        return result

    def _transposed_innovations(self, model: Autoregression, innovations: Array) -> Array:
        """Apply the transpose of ``innovations`` to an array that is 0 in the past rows."""
        result = innovations.copy()
        for lag, weights in model.terms:
            later = innovations[lag:]
            term = later @ weights.T if weights.ndim == 2 else later * weights
            result[:-lag] -= self._within_series(term, lag)
        return result

    def _within_series(self, term: Array, lag: int) -> Array:
        if lag > NEAR and len(self.past) > NEAR:
            term[self.age[lag:] < lag] = 0
        return term

    def _independent(self, rows: Array) -> Array:
        """Remove any correlation between distant rows, by a symmetric map. Here there is none."""
        return rows

    def _times_precision(self, model: Autoregression, cells: Array) -> Array:
        """Multiply ``cells`` by the precision of all the cells, and return that at the gaps."""
        weighted = self.innovations(model, cells) @ model.precision
        result = self._transposed_innovations(model, self._independent(self._independent(weighted)))
        result[self.past] += cells[self.past] @ model.level_whitener @ model.level_whitener.T / NEAR
        return np.asarray(result.take(self.gaps) + np.float32(ANCHOR) * cells.take(self.gaps))

    def _noise(self, model: Autoregression, random: np.random.Generator) -> Array:
        """Return noise at the gaps, whose covariance is their precision."""
        white = random.standard_normal(self.cells.shape, np.float32)
        weighted = white @ model.whitener.T
        weighted[self.past] = 0
        result = self._transposed_innovations(model, self._independent(weighted))
        result[self.past] += white[self.past] @ model.level_whitener.T / NEAR**0.5
        anchor = ANCHOR**0.5 * random.standard_normal(len(self.gaps), np.float32)
        return np.asarray(result.take(self.gaps) + anchor)

    def _row_weights(self) -> Array:
        """Return the weight of each row's innovations."""
        return (self.age >= NEAR).astype(np.float32)

    def _diagonal(self, model: Autoregression) -> Array:
        """Return the diagonal of the gaps' precision."""
        weights, terms = self._row_weights(), model.terms
        reached = np.zeros((len(weights), len(terms) + 2), np.float32)
        reached[:, 0], reached[self.past, 1] = weights, 1 / NEAR
        for i, (lag, _) in enumerate(terms, 2):
            reached[:-lag, i] = weights[lag:] * (self.age[lag:] >= lag)
        diagonal = reached @ model.energies
        return np.asarray(diagonal.take(self.gaps) + np.float32(ANCHOR))

    def _solver(self, model: Autoregression, tol: float, steps: int) -> Product:
        """Return the function that solves the gaps' precision for a right side."""
        cells = np.zeros_like(self.cells)

        def times(direction: Array) -> Array:
            cells.reshape(-1)[self.gaps] = direction
            return self._times_precision(model, cells)

        inverse = self._preconditioner(model)
        return lambda right: conjugate_gradients(
            times, right.copy(), inverse, steps, tol * len(right)
        )

    def _preconditioner(self, model: Autoregression) -> Product:
        """Return the solver of a tridiagonal system, which ties each gap to the next in its run."""
        diagonal = self._diagonal(model)
        ties = self.tied * model.ties[self.columns[1:]] * np.sqrt(diagonal[1:] * diagonal[:-1])
        *factors, _ = scipy.linalg.lapack.spttrf(diagonal, ties)
        return lambda right: scipy.linalg.lapack.spttrs(*factors, right)[0]

    def _scattered(self, at_gaps: Array) -> Array:
        cells = np.zeros_like(self.cells)
        cells.reshape(-1)[self.gaps] = at_gaps
        return cells[self.rows]
