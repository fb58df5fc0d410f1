"""The ``temporal`` model: a vector autoregression, blended with other fills where they add to it.

Its recipe and blend are chosen on hidden cells of a sample. Then it learns from all the observed
cells: in memory if the sample was the whole matrix, and otherwise in two sweeps.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array
from bigsvd.execution.job import blas_threads
from bigsvd.execution.planner import Cost, plan_sweep, refusal
from bigsvd.execution.sweep import sweep
from bigsvd.imputation.model import GapModel, Problem
from bigsvd.imputation.ordered.autoregression import Autoregression, Form
from bigsvd.imputation.ordered.blending import class_factors, classes, losses
from bigsvd.imputation.ordered.cycles import FEWEST_CYCLES, LONGEST_PERIOD, find_period
from bigsvd.imputation.ordered.hiding import Gaps
from bigsvd.imputation.ordered.model import OrderedFit, OrderedModel, Task
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.ordered.parts import Part, by_row_model, by_same_phase
from bigsvd.imputation.ordered.sampling import Sample, Series
from bigsvd.imputation.ordered.smoother import Smoother
from bigsvd.imputation.ordered.trials import Fold, Trial, Trials, has_linked_rows
from bigsvd.imputation.validation import Score

MOST_COLUMNS = 600
TILE_CELLS = 150_000
BYTES_PER_CELL = 110
VARIANCE_DRAWS = 8
LAST_ROUNDS, SWEEPS = 6, 2
SWEPT_CELLS, SWEPT_ROWS_PER_COLUMN = 5_000_000, 500
"""A sweep reads no more rows than both of these ask for. Further rows would change nothing."""
LEAST_GAIN = 0.01
"""Order must lower the row model's error by this share."""
CHECKED_SHARE, CHECKED_TOGETHER = 0.15, 60
"""To check new rows, this share of cells is hidden, and a row is judged by this many of them."""


@dataclass(frozen=True, eq=False)
class Temporal(OrderedModel):
    smoother: Smoother
    similar: Smoother
    """The smoother of the two parts that compare cycles. Without those, it is not used."""
    weights: Array
    """Shape (classes, parts). See ``blending`` and ``Part``."""
    factors: Array
    """Shape (classes,). They turn the smoother's standard errors into the blend's."""
    reach: int
    """The halo."""
    height: int
    """The tile."""
    dated: bool
    """Whether the mean cycle's phase counts from a fixed date."""
    name = "temporal"

    @classmethod
    def suits(cls, task: Task) -> bool:
        return task.problem.source.shape[1] <= MOST_COLUMNS and not task.problem.wide

    @classmethod
    def fit(cls, task: Task) -> OrderedFit | None:
        with blas_threads(1):  # Two trials run at once instead.
            return _fit(task)

    @property
    def tile(self) -> int:
        return self.height

    @property
    def halo(self) -> int:
        return self.reach

    @property
    def period(self) -> int:
        lags, cycle = self.smoother.dynamics.lags, len(self.smoother.cycle)
        return self.similar.similar or (cycle if cycle > 1 else int(lags[-2]) * (len(lags) > 3))

    def expected(self, window: Window, row_model: GapModel) -> Array:
        if window.new and not (window.dated and self.dated):
            window = self.smoother.in_phase(window)
        filled, used = self.smoother.expected(window), self.weights.sum(axis=0) > 0
        if not used[1:].any():
            return filled
        gaps = Gaps.of(window)
        parts: dict[Part, Callable[[], Array]] = {
            Part.ROW_MODEL: lambda: by_row_model(window, row_model, filled)[gaps.cells],
            Part.INTERPOLATION: lambda: gaps.interpolated(window.values),
            Part.SIMILAR_CYCLES: lambda: self.similar.expected(window, filled)[gaps.cells],
            Part.SAME_PHASE: lambda: by_same_phase(window, self.similar, filled)[gaps.cells],
        }
        kinds, own = classes(gaps), filled[gaps.cells]
        steps = (self.weights[kinds, x] * (fill() - own) for x, fill in parts.items() if used[x])
        filled[gaps.cells] = own + sum(steps)
        return filled

    def variance(self, window: Window, row_model: GapModel) -> Array:
        variance = _variance(self.smoother, window, self.expected(window, row_model))
        return np.asarray(variance * self._factors(window) ** 2)

    def draw(self, window: Window, row_model: GapModel, random: np.random.Generator) -> Array:
        fills = self.expected(window, row_model)
        return self.smoother.draw(window, fills, self._factors(window), random)

    def bears_out(self, window: Window, row_model: GapModel, known: bool) -> Array:
        """Hide scattered cells, and flag the rows near which order fills them better."""
        seen = ~np.isnan(window.values)
        hidden = seen & (np.random.default_rng(0).random(seen.shape) < CHECKED_SHARE)
        fewer, truth = window.without(hidden), window.values[hidden]
        gains = losses(row_model.expected(fewer.values)[hidden] - truth)
        gains -= losses(self.expected(fewer, row_model)[hidden] - truth)
        # Dated rows are trusted unless they show otherwise. Others must show it beyond chance.
        if gains.sum() + (1 if known else -2) * np.sqrt(np.square(gains).sum()) < 0 or not (
            known or len(gains)
        ):
            return np.zeros(len(seen), bool)
        totals, counts = np.append(0, gains.cumsum()), hidden.sum(axis=1)
        middles, half = counts.cumsum() - counts // 2, max(CHECKED_TOGETHER, 4 * counts.max()) // 2
        squares = np.append(0, np.square(gains).cumsum())
        first, last = (middles - half).clip(0), (middles + half).clip(max=len(gains))
        return np.asarray(totals[last] - totals[first] >= -np.sqrt(squares[last] - squares[first]))

    def filling_bytes(self, rows: int, columns: int) -> int:
        return BYTES_PER_CELL * rows * columns + 3 * sum(x.nbytes for x in self.arrays().values())

    def arrays(self) -> dict[str, Array]:
        return _flattened(self, "")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Temporal:
        def rebuilt(kind: Any, prefix: str) -> Any:
            values = []
            for field in fields(kind):
                inner = {"Smoother": Smoother, "Autoregression": Autoregression}.get(
                    str(field.type)
                )
                x = (
                    rebuilt(inner, f"{prefix}{field.name}_")
                    if inner
                    else arrays[prefix + field.name]
                )
                values.append(x if inner or x.ndim else x.item())
            return kind(*values)

        model: Temporal = rebuilt(cls, "")
        return model

    def _factors(self, window: Window) -> Array:
        gaps, factors = Gaps.of(window), np.zeros(window.values.shape, np.float32)
        factors[gaps.cells] = self.factors[classes(gaps)]
        return factors


def _flattened(value: Any, prefix: str) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for field in fields(value):
        x, name = getattr(value, field.name), prefix + field.name
        nested = isinstance(x, Smoother | Autoregression)
        arrays |= _flattened(x, f"{name}_") if nested else {name: np.asarray(x)}
    return arrays


def _variance(smoother: Smoother, window: Window, fills: Array) -> Array:
    return smoother.variance(window, fills, VARIANCE_DRAWS)


def _fit(task: Task) -> OrderedFit | None:
    problem, order, (m, n) = task.problem, task.order, task.problem.source.shape
    series, budget = Series(problem.source, order, task.row_counts), problem.budget
    rows, least = series.sample_rows(budget), Form((1, 2, 3), 1).fitting_bytes(n)
    if 5 * least > budget.memory or rows < min(m, 50):
        if task.forced:
            raise refusal("the temporal model", 5 * least + 50 * n * 1000, budget)
        return None
    # Only order can fill an empty row, so with dates it stays even if it gains nothing elsewhere.
    needed = task.forced or (order.known and _has_rows_to_fill(task))
    probe = series.sample(
        rows if rows == m else min(rows, 2 * FEWEST_CYCLES * LONGEST_PERIOD), m, budget
    )
    period = find_period(probe.window, order.periods) if order.period is None else order.period
    if not (needed or period > 1 or has_linked_rows(probe.window, probe.gaps.sum(axis=0))):
        return None
    period = period or next((x for x in order.periods if 1 < x < rows / FEWEST_CYCLES), 0)
    period = period if 1 < period < rows / 2 else 0
    sample = probe if rows == m else series.sample(rows, max(16 * period, 256), budget)
    masks = sample.hidden_masks(period, problem.options.seed, problem.groups)
    trials = Trials(problem, [Fold.of(sample.window, x, problem, task.row_model) for x in masks])
    best = trials.best_smoother(period)
    similar = trials.similar_cycles(best, period)
    parts = trials.parts(best, similar)
    weights = trials.blend(parts)
    guess = (parts * weights[trials.kinds, : parts.shape[1]]).sum(axis=1)
    if not (needed or _order_helps(trials, guess, order.known)):
        return None
    variances = trials.map(
        lambda x: _variance(*x),
        zip(best.smoothers, (x.window for x in trials.folds), best.fills, strict=True),
    )
    std = np.sqrt(
        np.concatenate([x[fold.hidden] for x, fold in zip(variances, trials.folds, strict=True)])
    )
    factors = class_factors(guess - trials.truth, std, trials.kinds)
    columns = np.concatenate([np.nonzero(x)[1] for x in masks])
    score = Score(columns, trials.truth, guess, std * factors[trials.kinds])
    similar = similar if weights[:, Part.SIMILAR_CYCLES :].any() else None
    halo, tile = _halo_and_tile(sample, period if similar else 0, best, budget.memory)
    if rows == m:
        start = by_row_model(sample.window, task.row_model, best.fills[0])
        smoother, _ = Smoother.fitted(
            sample.window, start, best.recipe, LAST_ROUNDS, problem.options.seed
        )
    else:
        smoother = _swept(series, problem, best, tile)
    cycles = similar.smoothers[0] if similar else smoother
    model = Temporal(smoother, cycles, weights, factors, halo, tile, sample.window.dated)
    reason = f"it did best on {len(guess):,} hidden cells"
    rounds, passes = (LAST_ROUNDS, 1) if rows == m else (SWEEPS, 1 + SWEEPS)
    return OrderedFit(
        model, score, parts[:, Part.INTERPOLATION], "" if task.forced else reason, rounds, passes
    )


def _has_rows_to_fill(task: Task) -> bool:
    empty = task.row_counts == 0
    empty = np.flatnonzero(empty if task.order.absent is None else empty & ~task.order.absent)
    return bool(task.order.may_fill(empty).any())


def _order_helps(trials: Trials, guess: Array, known: bool) -> bool:
    """Say whether the blend's ``guess`` beats the row model by more than chance."""
    alone = (
        np.where(np.isnan(x.window.values).all(axis=1, keepdims=True), 0, x.by_row)
        for x in trials.folds
    )
    before = losses(trials.hidden(alone) - trials.truth)
    gains = before - losses(guess - trials.truth)
    chance = (1 if known else 3) * np.sqrt(np.square(gains).sum())
    return bool(gains.sum() > max(2 * LEAST_GAIN * before.sum(), chance))


def _halo_and_tile(sample: Sample, period: int, best: Trial, memory: int) -> tuple[int, int]:
    """Return a halo that reaches across nearly every run and beyond, and a tile to suit."""
    gaps = Gaps.of(sample.window)
    runs = (gaps.back + gaps.on)[np.isfinite(gaps.back + gaps.on)]
    longest = int(np.quantile(runs, 0.99)) if len(runs) else 0
    halo = min(longest, 1000) + 64 + 3 * max(best.recipe.form.lags[-1], period)
    tile = max(TILE_CELLS // gaps.shape[1], 8 * halo, 32 * period)
    while (tile + 2 * halo) * gaps.shape[1] * BYTES_PER_CELL > memory / 4 and tile > 16:
        tile, halo = tile // 2, min(halo, tile // 4)
    return halo, tile


def _swept(series: Series, problem: Problem, best: Trial, tile: int) -> Smoother:
    """Refit a sample's smoother by sweeps, which draw the gaps and add up a Gram matrix."""
    (m, n), smoother, form = series.source.shape, best.smoothers[0], best.recipe.form
    height = m // -(-m // tile)
    firsts = series.stretches(
        -(-max(SWEPT_CELLS // n, SWEPT_ROWS_PER_COLUMN * n) // height), height
    )
    source = Selected(series.source, (firsts[:, None] + np.arange(height)).ravel(), None)
    needs = form.fitting_bytes(n)
    cost = Cost(task=needs + BYTES_PER_CELL * height * n, driver=needs)
    schedule = plan_sweep(source, cost, problem.budget, "the temporal model", block_rows=height)
    order, seed = replace(series.order, absent=None), problem.options.seed
    for done in range(SWEEPS):

        def kernel(block: Any, top: int, smoother: Smoother = smoother, done: int = done) -> Array:
            window = order.window(block.astype(np.float32), int(firsts[top // height]))
            rows = slice(min(form.lags[-1], height // 2), None)
            gram, count = smoother.gram(window, rows, np.random.default_rng([seed, done, top]))
            return np.append(gram, count)

        total = sweep(source, schedule, kernel, title=f"temporal iteration {done + 1}")
        gram = total[:-1].reshape(-1, (len(form.lags) + 1) * n)
        dynamics = Autoregression.estimated(gram, total[-1], form, smoother.dynamics)
        smoother = replace(smoother, dynamics=dynamics)
    return smoother
