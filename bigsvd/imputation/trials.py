"""Chooses a model on hidden cells of a sample, and scores it on others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import observed_counts
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.budget import Budget
from bigsvd.execution.checkpoint import checkpointing
from bigsvd.execution.progress import retitled
from bigsvd.imputation.hiding import Cells, Fold, hide
from bigsvd.imputation.loop import Stop, fit_in_memory, rms
from bigsvd.imputation.method import Method, Model

RANKS = {
    "factor": (1, 2, 4, 8, 16, 32, 64, 128),  # needless factors fade, so coarse steps do
    "svd": (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128),
}
MOST_FOLDS = 4
ENOUGH_CELLS = 4000
WORTHWHILE = 0.002
"""A larger model must lower the error by this share."""
SETTLED = 0.015
"""A trial fit stops when a round moves the fills by this share of the error."""
TRIAL_ROUNDS = 40
WILD = 3
"""In choosing, a miss counts as at most this many deviations, so that one cell cannot decide."""
THICK = 20
"""In columns with fewer cells, as in ratings, even a useful factor looks faded."""
NORMAL_90 = 1.6449


@dataclass(frozen=True, eq=False)
class Trial:
    """A method's models, one for each fold, and their RMSE on the scattered cells."""

    method: Method
    models: list[Any]
    error: float


@dataclass(frozen=True, eq=False)
class Score:
    """Of hidden cells in the shape of the real gaps, standardised."""

    columns: Array
    truth: Array
    guess: Array
    spread: Array

    def error(self, guess: Array, gaps: Array | None) -> float:
        """The RMSE of ``guess``, with each column counting as much as it has real ``gaps``."""
        if not len(guess):
            return np.nan
        weights = None
        if gaps is not None and gaps[self.columns].any():
            weights = gaps[self.columns] / np.bincount(self.columns)[self.columns]
        return float(np.sqrt(np.average((guess - self.truth) ** 2, weights=weights)))

    @property
    def stretch(self) -> float:
        """What the model's deviations must be multiplied by for 90% intervals to hold."""
        known = self.spread > 0
        if known.sum() < 10:
            return 1.0
        misses = np.abs(self.truth - self.guess)[known] / self.spread[known]
        return float(np.quantile(misses, 0.9)) / NORMAL_90


def folds_of(sample: Block, seed: int, choosing: bool) -> list[Fold]:
    random = np.random.default_rng(seed)
    folds = [hide(sample, random, choosing)]
    while len(folds) < MOST_FOLDS and _fewest_hidden(folds, choosing) < ENOUGH_CELLS:
        folds.append(hide(sample, random, choosing))
    return folds


def _fewest_hidden(folds: list[Fold], choosing: bool) -> int:
    shaped = sum(len(fold.shaped) for fold in folds) * 2
    return min(shaped, sum(len(fold.scattered) for fold in folds)) if choosing else shaped


def attempt(
    method: Method,
    folds: list[Fold],
    simpler: Trial | None,
    budget: Budget,
    rounds: int = TRIAL_ROUNDS,
) -> Trial:
    models, misses = [], []
    starts = simpler.models if simpler else [None] * len(folds)
    with checkpointing(None), retitled(f"trial at rank {method.rank}: {{}}"):
        for fold, earlier in zip(folds, starts, strict=True):
            sample, cells = fold.training, fold.scattered
            stop = Stop(1e-5, rounds, SETTLED)
            model = fit_in_memory(method, method.start(sample, earlier), sample, stop, budget).model
            misses.append(model.at(sample, cells.rows, cells.columns, False) - cells.values)
            models.append(model)
    return Trial(method, models, rms(np.concatenate(misses).clip(-WILD, WILD)))


def climb(
    make: Callable[[int], Method],
    folds: list[Fold],
    ranks: Sequence[int],
    rival: float,
    budget: Budget,
) -> Trial:
    """The best rank, going up until steps gain little, factors fade or ``rival`` is too far."""
    best = last = attempt(make(ranks[0]), folds, None, budget)
    misses, thick = 0, np.quantile(observed_counts(folds[0].training, axis=0), 0.25) >= THICK
    for step, rank in enumerate(ranks[1:], 2):
        trial = attempt(make(rank), folds, last, budget)
        gain, last = trial.error / max(last.error, 1e-300), trial
        misses += 2 if rank >= 16 and gain > 1 - WORTHWHILE / 4 else 1
        if trial.error < best.error * (1 - WORTHWHILE) and best.error > 1e-4:
            best, misses = trial, 0
        hopeless = rank >= 8 and trial.error * gain ** (2 * (len(ranks) - step)) > rival
        spent = thick and rank >= 8 and all(model.has_faded for model in trial.models)
        if misses >= 2 or hopeless or spent:
            break
    return best


def grown(make: Callable[[int], Method], folds: list[Fold], rank: int, budget: Budget) -> Trial:
    """A given rank, by way of lower ones: a poor start can cost more rounds than they do."""
    trial = None
    for lower in RANKS["factor"][1:]:
        if lower < rank:
            trial = attempt(make(lower), folds, trial, budget, rounds=4)
    return attempt(make(rank), folds, trial, budget)


def score(models: Sequence[Model], folds: list[Fold], limits: tuple[Array, Array]) -> Score:
    parts = [
        vars(scored(fold.shaped, partial(model.at, fold.context), limits)).values()
        for model, fold in zip(models, folds, strict=True)
    ]
    return Score(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def scored(
    cells: Cells, at: Callable[[Array, Array, bool], Array], limits: tuple[Array, Array]
) -> Score:
    guess, variance = (at(cells.rows, cells.columns, spread) for spread in (False, True))
    guess = guess.clip(*(limit[cells.columns] for limit in limits))
    return Score(cells.columns, cells.values, guess, np.sqrt(variance))


def leverage(sample: Block, counts: Array) -> float:
    """The share by which estimating a full covariance from ``counts`` raises the squared error."""
    seen = observed_counts(sample, axis=1)
    predictors, share = seen[seen > 0].mean(), seen[seen > 0].mean() / sample.shape[1]
    return float(predictors / share * np.mean(1 / counts.clip(1)))
