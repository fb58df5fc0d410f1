"""Finds out on hidden cells of a sample which smoother and which blend do best."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.execution.sweep import ordered_map
from bigsvd.imputation.model import GapModel, Problem
from bigsvd.imputation.ordered.autoregression import NEAR, Form
from bigsvd.imputation.ordered.blending import class_weights, classes, losses
from bigsvd.imputation.ordered.cycles import cycle_groups
from bigsvd.imputation.ordered.hiding import Gaps, interpolated
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.ordered.parts import Part, by_row_model, by_same_phase
from bigsvd.imputation.ordered.smoother import Recipe, Smoother
from bigsvd.imputation.training import refitted

TRIAL_ROUNDS, ROW_ROUNDS = 5, 4
FAINTEST_LINK = 0.01
"""Rows that explain less than this share of their neighbours' variance are not worth a trial."""
LARGE_CELLS = 50_000_000
WORTHWHILE, WORTHWHILE_IF_LARGE = 0.002, 0.02
"""The share by which a term or a part must lower the error. Each slows the filling of every row."""
T = TypeVar("T")


def has_linked_rows(window: Window, weights: Array) -> bool:
    """Say whether the columns, on a weighted average, correlate with a neighbouring row."""
    seen = ~np.isnan(window.values)
    cells = np.where(seen, window.values, 0).clip(-3, 3)
    cells = (cells - cells.sum(axis=0) / seen.sum(axis=0).clip(1).astype("f4")) * seen
    # A correlation over its own standard error, which holds for heavy tails too.
    products, squares = cells[1:].T @ cells[:-1], np.square(cells[1:]).T @ np.square(cells[:-1])
    surprise = products**2 / squares.clip(1e-30)
    counted = seen.astype("f4")
    variances = np.square(cells).sum(axis=0) / seen.sum(axis=0).clip(1)
    shares = (products / (counted[1:].T @ counted[:-1]).clip(1)) ** 2
    shares /= np.outer(variances, variances).clip(1e-30)
    shares *= surprise > np.where(np.eye(len(shares)), 5, 12) + 2 * np.log(len(shares))
    best = np.maximum(shares.max(axis=0), shares.max(axis=1))
    return bool(np.average(best, weights=weights + 1e-9) > FAINTEST_LINK)


@dataclass(frozen=True, eq=False)
class Fold:
    """A sample with some cells hidden. ``truth`` and ``kinds`` describe those, in row order."""

    window: Window
    hidden: Array
    truth: Array
    kinds: Array
    line: Array
    """The window filled by interpolation."""
    by_row: Array
    """The window filled by a row model that did not learn from the hidden cells."""

    @classmethod
    def of(cls, whole: Window, hidden: Array, problem: Problem, row_model: GapModel) -> Fold:
        window = whole.without(hidden)
        gaps, kinds, line = Gaps.of(window), np.zeros(hidden.shape, np.int8), interpolated(window)
        kinds[gaps.cells] = classes(gaps)
        by_row = by_row_model(window, refitted(problem, row_model, window.values, ROW_ROUNDS), line)
        return cls(window, hidden, whole.values[hidden], kinds[hidden], line, by_row)


@dataclass(frozen=True, eq=False)
class Trial:
    """A recipe, with its smoother and its filled window for each fold."""

    recipe: Recipe
    smoothers: tuple[Smoother, ...]
    fills: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class Trials:
    """The folds of one sample, on which recipes and blends are compared."""

    problem: Problem
    folds: list[Fold]

    def hidden(self, filled: Iterable[Array]) -> Array:
        """Return the bounded values at the hidden cells, given a filled window for each fold."""
        low, high = self.problem.units.limits
        pairs = zip(filled, self.folds, strict=True)
        return np.concatenate([x.clip(low, high)[fold.hidden] for x, fold in pairs])

    @property
    def truth(self) -> Array:
        return np.concatenate([fold.truth for fold in self.folds])

    @property
    def kinds(self) -> Array:
        return np.concatenate([fold.kinds for fold in self.folds])

    @property
    def margin(self) -> float:
        """The factor by which a slower model's loss must be below a quicker one's."""
        m, n = self.problem.source.shape
        return (1 - (WORTHWHILE_IF_LARGE if m * n > LARGE_CELLS else WORTHWHILE)) ** 2

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return list(ordered_map(function, items, min(self.problem.budget.local().threads, 2)))

    def best_smoother(self, period: int) -> Trial:
        """Try the plainest recipe, and then each change to the best one so far."""
        window = self.folds[0].window
        (m, n), no_roots = window.values.shape, np.full(window.values.shape[1], np.nan, "f4")
        plain = Recipe(Form(tuple(range(1, NEAR + 1)), crossed=1), no_roots)
        zeros = _zeros_of_skewed(window, self.problem)
        best = self._best(
            None, [plain, *([plain._replace(zeros=zeros)] * bool(np.isfinite(zeros).any()))]
        )
        recipe, form = best.recipe, best.recipe.form
        if period:
            lags = tuple(sorted({*form.lags, period - 1, period, period + 1}))
            seasonal = recipe._replace(form=form._replace(lags=lags))
            changes = [recipe._replace(cycle=period), seasonal]
            best = self._best(best, changes)
            if best.recipe is not recipe:
                best = self._best(best, [seasonal._replace(cycle=period)])
        recipe, form = best.recipe, best.recipe.form
        richer = [form._replace(crossed=2)] * (m > 15 * n)
        stiffer = [form._replace(shrinkage=4 * form.shrinkage)] * (m < 100 * n)
        return self._best(best, [recipe._replace(form=x) for x in richer + stiffer])

    def similar_cycles(self, best: Trial, period: int) -> Trial | None:
        """Refine the best fills by the correlation between cycles, if there are cycles enough."""
        if not (period and cycle_groups(self.folds[0].window, period)):
            return None
        form = best.recipe.form._replace(lags=tuple(range(1, NEAR + 1)))
        return self._run([Recipe(form, best.recipe.zeros, similar=period)], best.fills, 3)[0]

    def parts(self, best: Trial, similar: Trial | None) -> Array:
        """Return what each ``Part`` gives at the hidden cells, shape (cells, parts)."""
        by_row = (
            np.where(np.isnan(fold.window.values).all(axis=1, keepdims=True), own, fold.by_row)
            for fold, own in zip(self.folds, best.fills, strict=True)
        )
        found: list[Iterable[Array]] = [best.fills, by_row, (fold.line for fold in self.folds)]
        if similar:
            inputs = zip((x.window for x in self.folds), similar.smoothers, best.fills, strict=True)
            found += [similar.fills, self.map(lambda x: by_same_phase(*x), inputs)]
        return np.column_stack([self.hidden(x) for x in found]).astype(float)

    def blend(self, parts: Array) -> Array:
        """Return the weights of each class and ``Part``, with none for a part that gains little."""
        misses, kinds = parts - self.truth[:, None], self.kinds

        def fitted(used: list[int]) -> tuple[float, Array]:
            some = class_weights(misses[:, used], kinds)
            weights = np.zeros((len(some), len(Part)))
            weights[:, used] = some
            return losses((misses[:, used] * some[kinds]).sum(axis=1)).sum(), weights

        used = list(range(parts.shape[1]))
        loss, weights = fitted(used)
        for part in used[:0:-1]:
            fewer = [x for x in used if x != part]
            if (without := fitted(fewer))[0] * self.margin <= loss:
                used, (loss, weights) = fewer, without
        return weights

    def _best(self, best: Trial | None, recipes: list[Recipe]) -> Trial:
        """Return the trial of whichever recipe clearly beats ``best``, or else ``best``."""
        room = 0.4 * self.problem.budget.memory / 2
        n = self.problem.source.shape[1]
        recipes = [x for x in recipes if best is None or x.form.fitting_bytes(n) < room]
        trials = self._run(recipes, [fold.by_row for fold in self.folds], TRIAL_ROUNDS)
        best, *rivals = [best, *trials] if best else trials
        scores = [losses(self.hidden(x.fills) - self.truth).sum() for x in (best, *rivals)]
        scores[0] *= self.margin
        return [best, *rivals][np.argmin(scores)]

    def _run(self, recipes: list[Recipe], starts: Iterable[Array], rounds: int) -> list[Trial]:
        def fitted(job: tuple[Recipe, tuple[Fold, Array]]) -> tuple[Smoother, Array]:
            recipe, (fold, start) = job
            return Smoother.fitted(fold.window, start, recipe, rounds, self.problem.options.seed)

        results = iter(self.map(fitted, product(recipes, zip(self.folds, starts, strict=True))))
        return [Trial(x, *zip(*(next(results) for _ in self.folds), strict=True)) for x in recipes]


def _zeros_of_skewed(window: Window, problem: Problem) -> Array:
    """Return ``Recipe.zeros`` for the columns that have a long upper tail and no negative cell."""
    zeros = problem.units.standardizer.apply(np.zeros(window.values.shape[1])).astype(np.float32)
    cells = np.nan_to_num(window.values)
    suited = (
        (cells.min(axis=0) >= zeros - 1e-5)
        & (zeros > -10)
        & (np.mean(cells * cells * cells, axis=0) > 0)
    )
    if problem.groups is not None:
        suited &= problem.groups < 0
    return np.where(suited, zeros, np.nan)
