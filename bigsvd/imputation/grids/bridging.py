"""The ordered model that fills only empty rows, where the row model is best for all the others.

A row's *state* is its d factor scores, or its own cells if the row model has no factors. Each entry
of the state has unit variance, and is an autoregression in time plus white noise. So the states of
empty rows come from a tridiagonal system, which costs next to nothing beside the row model.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy

from bigsvd.blocks.source import Array
from bigsvd.imputation.categories.category import groups_of
from bigsvd.imputation.grids.patches import read_into
from bigsvd.imputation.model import GapModel
from bigsvd.imputation.ordered.model import OrderedFit, OrderedModel, Task
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.profiling.sampling import take_sample
from bigsvd.imputation.profiling.units import Units
from bigsvd.imputation.rows.lowrank import LowRank, Posterior
from bigsvd.imputation.training.train import score_on_new_rows
from bigsvd.imputation.training.validation import Score

MOST_CORRELATION, LONG_LAG = 0.999, 4
SAMPLE_ROWS, SAMPLE_ROWS_WITH_SCORES = 400, 2048
"""The rows that it is fitted to: more, if the row model's fit has already found their scores."""
FOLDS, HIDDEN_SHARE = 8, 0.1
MUST_GAIN = 0.1
"""Order helps if it lowers the error of the column means, in hidden rows, by this share."""
WINDOW_BYTES, LONGEST_WINDOW = 250, 128
"""The memory to allow for each cell of a window, and the most rows in one."""


class States(NamedTuple):
    """What each of b rows shows of its own state, or what all of them show together."""

    means: Array
    variances: Array
    """Shape (b, d), like the means."""
    empty: Array
    """Flags of the rows with no observed cell."""

    @classmethod
    def of(cls, values: Array, model: GapModel) -> Self:
        gaps: Array = np.isnan(values)
        empty = np.asarray(gaps.all(axis=1))
        if isinstance(model, LowRank):
            return cls.of_scores(model.posterior(values, True), empty)
        means, variances = np.where(gaps, model.expected(values), values), model.variance(values)
        return cls(means, variances.clip(0, 1) * gaps, empty)

    @classmethod
    def of_scores(cls, posterior: Posterior, empty: Array) -> Self:
        assert posterior.covariance is not None
        return cls(posterior.scores, np.einsum("bii->bi", posterior.covariance).clip(0, 1), empty)

    def in_cells(self, model: GapModel, variance: bool) -> Array:
        """Return the mean, or the variance, of each cell of the empty rows."""
        means, variances = self.means[self.empty], self.variances[self.empty]
        if not isinstance(model, LowRank):
            return variances if variance else means
        covariance = variances[:, None] * np.eye(model.rank) if variance else None
        return model.from_scores(Posterior(means, covariance), variance)

    def correlations(self, lag: int, starts: Array) -> Array:
        """Return each entry's correlation over ``lag`` rows, or 0 where chance might give it."""
        series = np.searchsorted(starts, np.arange(len(self.empty)), "right")
        sure = (1 - self.variances) * ~self.empty[:, None]
        weights = sure[lag:] * sure[:-lag] * (series[lag:] == series[:-lag])[:, None]
        squares = (self.means[lag:] - self.means[:-lag]) ** 2
        squares += self.variances[lag:] + self.variances[:-lag]
        pairs = weights.sum(axis=0).clip(1e-9)
        found = 1 - np.sum(weights * squares, axis=0) / (2 * pairs)
        return np.where(found > 1.5 / np.sqrt(pairs), found, 0)


@dataclass(frozen=True, eq=False)
class Bridging(OrderedModel):
    """It carries the state across empty rows, from the rows before and after them."""

    persistence: Array
    """The correlation of each autoregression from one row to the next, shape (d,)."""
    share: Array
    """The share of each entry's variance that is its autoregression's, shape (d,)."""
    inflation: float
    """The factor that makes the states' variances hold in hidden rows."""
    window_rows: int
    name = "bridging"
    needs_tiles = False

    @classmethod
    def suits(cls, task: Task) -> bool:
        """Say no: kriging calls on it, after losing to the row model."""
        return False

    @classmethod
    def fit(cls, task: Task) -> OrderedFit | None:
        order, problem = task.order, task.problem
        wanted = task.series.has_rows_to_fill
        may_fill = np.any(order.fills_empty) and problem.options.min_observed in (0, 1)
        if not (may_fill and (wanted or order.known)):
            return None
        window, states, columns, row_model = _sample(task)
        near, far = (states.correlations(lag, window.starts) for lag in (1, LONG_LAG))
        persistence = np.maximum(near, (far / near.clip(1e-9)) ** (1 / (LONG_LAG - 1)) * (near > 0))
        persistence = persistence.clip(max=MOST_CORRELATION)
        share = (near / persistence.clip(1e-9)).clip(1 - MOST_CORRELATION, MOST_CORRELATION)
        rows = LONGEST_WINDOW
        while rows > 4 and rows * task.columns.size * WINDOW_BYTES > problem.budget.memory / 2:
            rows //= 2
        model = cls(persistence, share, 1.0, rows)
        own = model._on_hidden_rows(task, window, states, row_model)
        helps = own.error(own.guess, None) < own.error(0 * own.guess, None) * (1 - MUST_GAIN)
        if sum((wanted, order.known, helps)) < 2:  # With dates, new rows may yet be empty.
            return None
        ratio = float(np.clip(own.calibration / (task.row_score.calibration or 1), 0.5, 2))
        score = _mixed(task, own._replace(columns=columns[own.columns], std=own.std * ratio))
        reason = "single rows did best, so only empty rows are filled from their neighbours"
        unknown = np.full(len(score.truth), np.nan)
        return OrderedFit(replace(model, inflation=ratio**2), score, unknown, reason, 1, 1, False)

    @property
    def tile(self) -> int:
        return self.window_rows - 2 * self.halo

    @property
    def halo(self) -> int:
        return min(self.window_rows // 4, 16)

    def units(self, row_units: Units) -> Units:
        """Return a copy, which says that its score is not to be weighted by columns again."""
        return row_units._replace()

    def scored(self, task: Task) -> OrderedFit:
        problem, seed = task.problem, task.problem.options.seed
        sample = take_sample(problem.source, seed, problem.budget)[0]
        groups = groups_of(task.columns, problem.units.kept)
        score = score_on_new_rows(task.row_model, sample, problem.units, seed, groups)
        return OrderedFit(self, score, np.full(len(score.truth), np.nan), "", 0, 0)

    def completed(self, posterior: Posterior, starts: Array, may_fill: Array) -> Posterior:
        assert posterior.covariance is not None
        states = self._smoothed(States.of_scores(posterior, ~posterior.has_cells), starts)
        scores, covariance = posterior.scores.copy(), posterior.covariance.copy()
        scores[states.empty] = states.means[states.empty]
        covariance[states.empty] = states.variances[states.empty, None] * np.eye(len(self.share))
        return Posterior(scores, covariance, posterior.has_cells | may_fill)

    def expected(self, window: Window, row_model: GapModel) -> Array:
        result = row_model.expected(window.values)
        if states := self._of_window(window, row_model):
            result[states.empty] = states.in_cells(row_model, False)
        return result

    def variance(self, window: Window, row_model: GapModel) -> Array:
        result = row_model.variance(window.values)
        if states := self._of_window(window, row_model):
            result[states.empty] = states.in_cells(row_model, True)
        return result

    def draw(self, window: Window, row_model: GapModel, random: np.random.Generator) -> Array:
        """Draw each empty row by itself. Its cells share the errors of their state."""
        result = row_model.draw(window.values, random)
        if (states := self._of_window(window, row_model)) is None:
            return result
        if isinstance(row_model, LowRank):
            errors = np.sqrt(states.variances) * random.standard_normal(states.means.shape)
            drawn = states._replace(means=states.means + errors).in_cells(row_model, False)
            noise = np.sqrt(row_model.noise) * random.standard_normal(drawn.shape)
        else:  # The row model's draw of an empty row has unit variance.
            drawn = states.in_cells(row_model, False)
            noise = result[states.empty] * np.sqrt(states.in_cells(row_model, True))
        result[states.empty] = drawn + noise
        return result

    def confirms_order(self, window: Window, row_model: GapModel, known: bool) -> Array:
        """Leave empty rows empty if the others are not half as alike as the fitted ones."""
        empty, fitted = np.isnan(window.values).all(axis=1), self.share * self.persistence
        if known or not empty.any():
            return np.ones(len(window.values), bool)
        found = States.of(window.values, row_model).correlations(1, window.starts)
        return np.asarray(~empty | (found @ fitted > fitted @ fitted / 2))

    def filling_bytes(self, rows: int, columns: int) -> int:
        return rows * (16 * columns + 120 * len(self.share))

    def _of_window(self, window: Window, row_model: GapModel) -> States | None:
        """Return the states of a window's rows, or None if no row is empty."""
        if not np.isnan(window.values).all(axis=1).any():
            return None
        return self._smoothed(States.of(window.values, row_model), window.starts)

    def _smoothed(self, states: States, starts: Array) -> States:
        """Return the states that empty rows have, given the others. All d systems are one band."""
        share, noise = self.share[:, None], 1 - self.share[:, None]
        sure = 1 - states.variances.T
        weights = ~states.empty / (noise * sure + states.variances.T)
        links = np.tile(self.persistence[:, None], len(states.empty))  # to the row before
        links[:, starts] = 0
        innovations = 1 / (share * (1 - links**2))
        diagonal = innovations + np.roll(links**2 * innovations, -1) + weights * sure
        band = np.array([(-links * innovations).ravel(), diagonal.ravel()])
        backward = np.array([np.roll(band[0, ::-1], 1), band[1, ::-1]])
        down, up = (scipy.linalg.cholesky_banded(x) for x in (band, backward))
        means = scipy.linalg.cho_solve_banded((down, False), (weights * states.means.T).ravel())
        # The pivots from both ends give the diagonal of a tridiagonal matrix's inverse.
        variances = 1 / (down[1] ** 2 + up[1, ::-1] ** 2 - band[1]).reshape(links.shape) + noise
        return States(means.reshape(links.shape).T, self.inflation * variances.T, states.empty)

    def _on_hidden_rows(self, task: Task, window: Window, states: States, model: GapModel) -> Score:
        """Hide runs of rows as long as the real ones, and score the fills of their cells."""
        random, height = np.random.default_rng(task.problem.options.seed), len(states.empty)
        ends = np.flatnonzero(np.diff(task.row_counts == 0, prepend=False, append=False))
        runs = (np.diff(ends)[::2] if len(ends) else np.ones(1, int)).clip(1, max(height // 3, 1))
        parts = []
        for _ in range(FOLDS):
            hidden = np.zeros(height, bool)
            for run in random.choice(runs, int(HIDDEN_SHARE * height / runs.mean()) + 1):
                hidden[random.integers(height - run + 1) :][:run] = True
            found = self._smoothed(states._replace(empty=states.empty | hidden), window.starts)
            found, truth = found._replace(empty=hidden), window.values[hidden]
            seen, guess, variance = (
                ~np.isnan(truth),
                *(found.in_cells(model, x) for x in (False, True)),
            )
            parts.append((np.nonzero(seen)[1], truth[seen], guess[seen], np.sqrt(variance[seen])))
        return Score(*map(np.concatenate, zip(*parts, strict=True)))


def _sample(task: Task) -> tuple[Window, States, Array, GapModel]:
    """Read a stretch of some columns. Return it, its states, those columns and their row model."""
    problem, model, posterior = task.problem, task.row_model, task.posterior
    series, (m, n) = task.series, problem.source.shape
    if not (posterior and isinstance(model, LowRank)):
        height = min(series.sample_rows(problem.budget), SAMPLE_ROWS)
        window = series.sample(height, height, problem.budget).window
        return window, States.of(window.values, model), np.arange(n), model
    # The scores are known, so cells are only needed for the error, and a few runs of them will do.
    height = min(m, SAMPLE_ROWS_WITH_SCORES)
    first = int(series.stretches(1, height)[0])
    rows, runs = slice(first, first + height), [x[:32] for x in np.array_split(np.arange(n), 8)]
    blocks, columns = [np.empty((height, len(x)), np.float32) for x in runs], np.concatenate(runs)
    for block, run in zip(blocks, runs, strict=True):
        read_into(block, problem, rows, run)
    states = States.of_scores(posterior[rows], ~posterior.has_cells[rows])
    return task.order.window(np.hstack(blocks), first), states, columns, model.take(columns)


def _mixed(task: Task, in_empty_rows: Score) -> Score:
    """Join the row model's score to that of empty rows, with cells in the real gaps' shares."""
    order, counts = task.order, task.row_counts
    filled = (counts > 0) | order.may_fill(slice(0, len(counts)))
    counts = counts[filled & order.is_present(slice(None))]
    gaps = len(task.problem.counts) - counts.astype(float)
    share = gaps[counts == 0].sum() / max(gaps.sum(), 1)
    random, columns = np.random.default_rng(task.problem.options.seed), task.row_score.columns
    odds = (len(counts) - task.problem.counts[columns] + 1) / np.bincount(columns)[columns]
    like_gaps = random.random(len(odds)) * np.quantile(odds, 0.9) < odds if len(odds) else odds > 0
    scores, shares = (task.row_score.where(like_gaps), in_empty_rows), (1 - share, share)
    sizes = (len(x.truth) / y for x, y in zip(scores, shares, strict=True) if y and len(x.truth))
    total = min(sizes, default=0)
    parts = (
        x.where(random.permutation(len(x.truth)) < round(total * y))[:4]
        for x, y in zip(scores, shares, strict=True)
    )
    return Score(*map(np.concatenate, zip(*parts, strict=True)))
