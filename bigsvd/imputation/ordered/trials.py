"""Finds out on hidden cells of a sample which smoother and which blend do best."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.model import GapModel, Problem
from bigsvd.imputation.ordered.autoregression import NEAR, Form
from bigsvd.imputation.ordered.blending import class_weights, classes, losses
from bigsvd.imputation.ordered.cycles import cycle_groups
from bigsvd.imputation.ordered.interpolation import Gaps, interpolated
from bigsvd.imputation.ordered.model import Task
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.ordered.parts import Part, bounded, by_own_past, by_row_model, by_same_phase
from bigsvd.imputation.ordered.sampling import BYTES_PER_CELL, Sample
from bigsvd.imputation.ordered.smoother import VARIANCE_DRAWS, Recipe, Smoother
from bigsvd.imputation.training.train import refitted

PLAIN = Form(tuple(range(1, NEAR + 1)), crossed=1)
TRIAL_ROUNDS, SIMILAR_ROUNDS = 1, 3
ROW_ROUNDS, FOLD_ROUNDS = 8, 3
"""The most rounds of the row model that the folds share, and of each one's own after that."""
LARGE_CELLS = 50_000_000
WORTHWHILE, WORTHWHILE_IF_LARGE = 0.002, 0.02
"""The share by which a term or a part must lower the error. Each slows the filling of every row."""
WORTHWHILE_PERIOD, WORTHWHILE_CYCLES = 0.005, 0.025
"""What the terms of a period must gain beyond that, and what the parts that compare cycles must.
The latter take three times as long as all the rest."""
ROOT_ADVANTAGE = 0.015
LEAST_GAIN = 0.01
"""The share by which order must lower the row model's error."""
SYSTEMS_SHARE = 0.2
"""The share of the budget for the Gram matrices of each of two trials."""
FEWEST_ROWS = 200
T = TypeVar("T")


def least_memory(m: int, n: int) -> int:
    """Return the smallest budget in which the plainest trial can run."""
    sample = 4 * min(m, FEWEST_ROWS) * n * BYTES_PER_CELL
    return max(int(PLAIN.fitting_bytes(n) / SYSTEMS_SHARE) + 1, sample)


@dataclass(frozen=True, eq=False)
class Fold:
    """A sample with some cells hidden. ``truth`` holds their values, in row order."""

    window: Window
    hidden: Array
    truth: Array
    classes: Array
    """The class of each gap, in the window's shape."""
    by_column: Array
    """The window with each column filled alone."""
    by_row: Array
    """The window filled by a row model that did not learn from the hidden cells."""

    @classmethod
    def of(cls, whole: Window, hidden: Array, row_model: GapModel) -> Fold:
        window = whole.without(hidden)
        gaps, by_column = Gaps.of(window), by_own_past(window)
        kinds = np.zeros(hidden.shape, np.int8)
        kinds[gaps.cells] = classes(gaps)
        by_row = by_row_model(window, row_model, by_column)
        return cls(window, hidden, whole.values[hidden], kinds, by_column, by_row)

    @property
    def is_empty(self) -> Array:
        """Flags of the rows with no observed cell, shape (rows, 1)."""
        return np.asarray(np.isnan(self.window.values).all(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Trial:
    """A recipe, with its smoother and its filled window for each fold."""

    recipe: Recipe
    smoothers: tuple[Smoother, ...]
    fills: tuple[Array, ...]
    loss: float


@dataclass(frozen=True, eq=False)
class Trials:
    """The folds of one sample, on which recipes and blends are compared."""

    problem: Problem
    folds: list[Fold]

    @classmethod
    def of(cls, task: Task, sample: Sample, period: int) -> Trials:
        masks = sample.hidden_masks(period, task.problem.options.seed, task.problem.groups)
        pairs = zip(masks, _row_models(task, sample.window, masks), strict=True)
        return cls(task.problem, [Fold.of(sample.window, *pair) for pair in pairs])

    def hidden(self, filled: Iterable[Array]) -> Array:
        """Return the bounded values at the hidden cells, given a filled window for each fold."""
        pairs = zip(filled, self.folds, strict=True)
        return np.concatenate(
            [bounded(x, f.window, f.hidden, self.problem.units) for x, f in pairs]
        )

    @cached_property
    def truth(self) -> Array:
        return np.concatenate([fold.truth for fold in self.folds])

    @cached_property
    def kinds(self) -> Array:
        return np.concatenate([fold.classes[fold.hidden] for fold in self.folds])

    @property
    def columns(self) -> Array:
        return np.concatenate([np.nonzero(fold.hidden)[1] for fold in self.folds])

    def margin(self, least: float = 0) -> float:
        """Return the factor by which a slower model's loss must be below a quicker one's."""
        m, n = self.problem.source.shape
        return (1 - least - (WORTHWHILE_IF_LARGE if m * n > LARGE_CELLS else WORTHWHILE)) ** 2

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        with ThreadPoolExecutor(min(self.problem.budget.local().threads, 2)) as pool:
            return list(pool.map(function, items))

    def best_smoother(self, period: int) -> Trial:
        """Try the plainest recipe, then each change to it, and then together those that helped."""
        window = self.folds[0].window
        shape, zeros = window.values.shape, _zeros_of_skewed(window, self.problem)
        plain = Recipe(PLAIN, np.full_like(zeros, np.nan))
        if np.isfinite(zeros).mean() > 0.05:
            rooted, as_given = self._tried([plain._replace(zeros=zeros), plain])
            # A near tie goes to the root, under which standard errors grow with the level.
            base = as_given if as_given.loss < rooted.loss * (1 - ROOT_ADVANTAGE) ** 2 else rooted
            changed = self._tried(_changes(base.recipe, shape, period))
        else:
            *changed, base = self._tried([*_changes(plain, shape, period), plain])
        bars = base.loss * self.margin(), base.loss * self.margin(WORTHWHILE_PERIOD)
        better = [x for x in changed if x.loss < bars[x.recipe.is_periodic]]
        if len(better) > 1:  # Each change raises one field.
            form = Form(*map(max, *(x.recipe.form for x in better)))
            cycle = max(x.recipe.cycle for x in better)
            better += self._tried([Recipe(form, base.recipe.zeros, cycle)])
        return min(better, key=lambda x: x.loss, default=base)

    def similar_cycles(self, best: Trial, period: int) -> Trial | None:
        """Refine the best fills by the correlation between cycles, if the period has helped."""
        if not (best.recipe.is_periodic and cycle_groups(self.folds[0].window, period)):
            return None
        recipe = Recipe(best.recipe.form._replace(lags=PLAIN.lags), best.recipe.zeros, 1, period)
        return self._run([recipe], best.fills, SIMILAR_ROUNDS)[0]

    def parts(self, best: Trial, similar: Trial | None) -> Array:
        """Return what each ``Part`` gives at the hidden cells, shape (cells, parts)."""
        by_row = (
            np.where(fold.is_empty, own, fold.by_row)
            for fold, own in zip(self.folds, best.fills, strict=True)
        )
        found: list[Iterable[Array]] = [
            best.fills,
            by_row,
            (interpolated(fold.window) for fold in self.folds),
        ]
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
        cycles: list[int] = [Part.SIMILAR_CYCLES, Part.SAME_PHASE]
        for dropped in (cycles, *([part] for part in used[:0:-1])):
            fewer = [x for x in used if x not in dropped]
            margin = self.margin(WORTHWHILE_CYCLES if dropped is cycles else 0)
            if fewer != used and (without := fitted(fewer))[0] * margin <= loss:
                used, (loss, weights) = fewer, without
        return weights

    def beats_row_model(self, guess: Array, in_doubt: bool) -> bool:
        """Say whether ``guess`` beats it. If order is ``in_doubt``, that must be beyond chance."""
        alone = (np.where(fold.is_empty, 0, fold.by_row) for fold in self.folds)
        before = losses(self.hidden(alone) - self.truth)
        gains = before - losses(guess - self.truth)
        chance = 2 * in_doubt * np.sqrt(np.square(gains).sum())
        return bool(gains.sum() > max(2 * LEAST_GAIN * before.sum(), chance))

    def std(self, trial: Trial) -> Array:
        """Return the standard errors that a trial's smoothers give at the hidden cells."""
        # A lone fold takes its draws in two halves, so that two threads can share them.
        shares = 1 if self.folds[1:] else 2

        def of_share(job: tuple[int, int]) -> Array:
            seed, index = job
            fold, fills, draws = self.folds[index], trial.fills[index], VARIANCE_DRAWS // shares
            variance = trial.smoothers[index].variance(fold.window, fills, draws, seed)
            return np.asarray(variance[fold.hidden])

        variances = self.map(of_share, product(range(shares), range(len(self.folds))))
        return np.asarray(np.sqrt(np.concatenate(variances).reshape(shares, -1).mean(axis=0)))

    @cached_property
    def starts(self) -> list[Array]:
        """A first guess for each fold: the best blend of its fills by row and by column.

        EM moves slowly in long runs, but from this start one round fills as well as many.
        """
        by_row, by_column = zip(*((x.by_row, x.by_column) for x in self.folds), strict=True)
        both = np.column_stack([self.hidden(by_row), self.hidden(by_column)])
        weights = class_weights(both - self.truth[:, None], self.kinds)[:, 1].astype(np.float32)
        return [x.by_row + weights[x.classes] * (x.by_column - x.by_row) for x in self.folds]

    def _loss(self, fills: Iterable[Array]) -> float:
        """Return the square of the cells' total error, where each has the error of its class.

        A sum of squares would leave the choice to the luck of the few longest runs.
        """
        squares = np.bincount(self.kinds, losses(self.hidden(fills) - self.truth))
        loss = np.sqrt(squares * np.bincount(self.kinds)).sum() ** 2
        return float(np.nan_to_num(loss, nan=np.inf))

    def _tried(self, recipes: list[Recipe]) -> list[Trial]:
        """Try those of ``recipes`` that fit the budget, all from the same start."""
        room, n = SYSTEMS_SHARE * self.problem.budget.memory, self.problem.source.shape[1]
        recipes = [x for x in recipes if x.form.fitting_bytes(n) <= room]
        return self._run(recipes, self.starts, TRIAL_ROUNDS)

    def _run(self, recipes: list[Recipe], starts: Iterable[Array], rounds: int) -> list[Trial]:
        def fitted(job: tuple[Recipe, tuple[Fold, Array]]) -> tuple[Smoother, Array]:
            (recipe, (fold, start)), seed = job, self.problem.options.seed
            smoother, drawn = Smoother.fitted(fold.window, start, recipe, rounds, seed)
            return smoother, smoother.expected(fold.window, drawn, rounds=0)

        results = iter(self.map(fitted, product(recipes, zip(self.folds, starts, strict=True))))
        found = (zip(*(next(results) for _ in self.folds), strict=True) for _ in recipes)
        return [
            Trial(recipe, smoothers, fills, self._loss(fills))
            for recipe, (smoothers, fills) in zip(recipes, found, strict=True)
        ]


def _changes(plain: Recipe, shape: tuple[int, ...], period: int) -> list[Recipe]:
    """Return the recipes to try on a window of this shape, slowest first. Each makes one change."""
    (m, n), lags = shape, tuple(sorted({*PLAIN.lags, period - 1, period, period + 1}))
    forms = [
        *[PLAIN._replace(lags=lags)] * bool(period),
        *[PLAIN._replace(crossed=2)] * (m > 15 * n),
        *[PLAIN._replace(shrinkage=4 * PLAIN.shrinkage)] * (m < 100 * n),
    ]
    return [plain._replace(form=x) for x in forms] + [plain._replace(cycle=period)] * bool(period)


def _row_models(task: Task, window: Window, masks: list[Array]) -> list[GapModel]:
    """Fit the row model's kind and rank afresh for each mask, since it remembers the hidden cells.

    They all carry on from one fit, which sees no cell that any of them hides.
    """
    options = replace(task.problem.options, method=task.row_method, rank=None)
    problem, kind = replace(task.problem, options=options, backs_series=True), options.kind
    rank, model = task.row_model.rank * bool(kind.ranks), None

    def shown(hidden: Array) -> Array:
        values = window.without(hidden).values
        has_cells = ~np.isnan(values).all(axis=1)
        return np.asarray(values[has_cells] if has_cells.any() else window.values)

    rows = shown(np.any(masks, axis=0))
    for lower in sorted({rank // 4, rank // 2} - {0}) if kind.rank_is_factors else ():
        model = refitted(problem, kind.start(rows, lower, model), rows)
    shared = refitted(problem, kind.start(rows, rank, model), rows, ROW_ROUNDS)
    return [
        refitted(problem, shared, shown(x), FOLD_ROUNDS) if masks[1:] else shared for x in masks
    ]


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
