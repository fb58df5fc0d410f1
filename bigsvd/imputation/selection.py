"""Fits a model of the gaps: profile, try models on a sample, and finish on the whole."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import transposed
from bigsvd.execution.budget import Budget
from bigsvd.execution.job import blas_threads
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.resources import release_memory
from bigsvd.execution.sampling import sample_rows
from bigsvd.imputation import trials
from bigsvd.imputation.choosing import choose
from bigsvd.imputation.hiding import Withheld
from bigsvd.imputation.loop import Fit, Probe, Stop, fit_in_memory, iterate, plan
from bigsvd.imputation.lowrank import LowRank, Posterior, posterior_by_columns
from bigsvd.imputation.method import Method, Sweeps
from bigsvd.imputation.task import Task
from bigsvd.imputation.trials import Score

SAMPLE_CELLS = (600_000, 4_000_000)
SAMPLE_RATINGS = 2_000_000
FEWEST_ROWS = 16
BYTES_PER_SAMPLE_CELL = 80
"""The sample, its folds, and the positions of its cells while they are being hidden."""
SETTLED = 0.004
"""The final fit stops when a round moves the fills by this share of their standard error."""
SWEPT_SETTLED = 0.07
"""The same, for a matrix that is larger than its sample. It starts from the sample's model."""
SPARE = 0.02
"""The share of the observed cells that may stay hidden from the final fit."""
ROUNDS = 1000
SMALL_CELLS = 5000


@dataclass(frozen=True, eq=False)
class Outcome:
    method: Method
    fit: Fit
    score: Score
    passes: int
    posterior: Posterior | None
    """Of the rows of a wide matrix."""
    reason: str


def impute(task: Task, budget: Budget) -> Outcome:
    sample, positions = take_sample(task.source, task.wide, task.options.seed, budget)
    release_memory()
    whole = sample.shape == task.source.shape
    small = task.of_columns(positions) if task.wide else task
    # Small products lose more by waking BLAS's threads than they gain.
    with blas_threads(1):
        trial, folds, reason = choose(
            task, small, sample, budget.less(sample.size * BYTES_PER_SAMPLE_CELL // 2)
        )
        score = trials.score(trial.models, folds, small.limits)
    method, model = task.method(trial.method.name, trial.method.rank), trial.models[0]
    if method.name == "svd" and (whole or task.options.max_iter):
        model = None  # from the column means, as the method is defined
    if whole and not task.wide:
        fit = fit_in_memory(method, model, sample, _stop(task, method, whole), budget)
        return Outcome(method, fit, score, 2, None, reason)
    probe, fold = Probe.of(sample, positions if task.wide else None), folds[0]
    hidden, context = fold.shaped, fold.context
    del sample, folds, fold, trial
    release_memory()
    if task.wide:
        score = replace(score, columns=positions[score.columns])
        model = model and _widened(model, positions, task.source.shape[1])
        placed = replace(hidden, columns=positions[hidden.columns])
    else:
        placed = replace(hidden, rows=positions[hidden.rows])
    # The final model is better than the sample's. A large matrix can spare the cells to show it.
    rescore = method.name != "svd" and 0 < len(hidden) < SPARE * int(task.counts.sum())
    source = Withheld(task.source, placed) if rescore else task.source
    left = budget.less(context.size * 8)
    fit = iterate(method, model, source, task.wide, probe, _stop(task, method, whole), left)
    posterior = _posterior(method, fit.model, source, left) if task.wide else None
    if rescore and posterior:
        score = trials.scored(placed, partial(fit.model.at_scores, posterior), task.limits)
        posterior = _posterior(method, fit.model, task.source, budget)
    elif rescore:
        score = trials.scored(hidden, partial(fit.model.at, context), task.limits)
    release_memory()
    passes = 2 + fit.rounds + task.wide * (fit.rounds + 1 + rescore)
    return Outcome(method, fit, score, passes, posterior, reason)


def _posterior(method: Method, model: LowRank, source: Source, budget: Budget) -> Posterior:
    schedule = plan(method, source, True, budget, "imputing")
    return posterior_by_columns(model, Sweeps(transposed(source), schedule, True, "filling"))[0]


def take_sample(source: Source, wide: bool, seed: int, budget: Budget) -> tuple[Block, Array]:
    """Some rows or, of a wide matrix, some columns; and their positions."""
    swept = transposed(source) if wide else source
    length, breadth = swept.shape
    per_row = breadth if swept.layout.nnz is None else max(swept.layout.nnz / length, 1)
    wanted = breadth * max(50 * breadth, length // 30)
    cells = SAMPLE_RATINGS if swept.layout.sparse else np.clip(wanted, *SAMPLE_CELLS)
    # By halves, so that budgets that are much alike give the same sample, and the same answer.
    while cells > max(budget.memory // 2 // BYTES_PER_SAMPLE_CELL, 1):
        cells //= 2
    count = max(int(cells / per_row), FEWEST_ROWS)
    count = length if count > length * 0.8 else count
    cost = Cost(shared=int(count * per_row * 24), copies=1)
    schedule = plan_sweep(swept, cost, budget, "sampling")
    sample, positions = sample_rows(swept, schedule, count, seed, spread=50)
    return np.ascontiguousarray(sample.T) if wide else sample, positions


def least_sample_bytes(method: Method, source: Source, wide: bool) -> int:
    """What the sample takes of the smallest budget in which ``method`` could run."""
    swept = transposed(source) if wide else source
    cost = method.cost(swept, wide)
    one_row = swept.nbytes(slice(0, 1), swept.all_columns) // swept.layout.dtype.itemsize
    sweeping = cost.shared + cost.task + cost.row
    return max(sweeping, cost.driver) // 2 + FEWEST_ROWS * one_row * BYTES_PER_SAMPLE_CELL


def _stop(task: Task, method: Method, whole: bool) -> Stop:
    options = task.options
    rounds = options.max_iter or ROUNDS
    if options.tol is not None:
        return Stop(options.tol, rounds)
    if method.name == "svd":  # on a small matrix, more digits cost next to nothing
        return Stop(1e-4, rounds, aim=1e-8 if np.prod(task.source.shape) < SMALL_CELLS else None)
    # A full covariance creeps toward a thin column, so that a small step does not mean near.
    pace = task.thinnest if method.name == "gaussian" else 1
    return Stop(1e-5, rounds, pace * (SETTLED if whole else SWEPT_SETTLED))


def _widened(model: LowRank, columns: Array, n: int) -> LowRank:
    """A model of all ``n`` columns, in which those that ``model`` lacks say nothing yet."""
    k = model.rank
    loadings, offset, doubt = np.zeros((n, k)), np.zeros(n), np.zeros((n, k + 1))
    noise = np.full(n, np.median(model.noise))
    loadings[columns], offset[columns] = model.loadings, model.offset
    noise[columns], doubt[columns] = model.noise, model.doubt
    return LowRank(loadings, offset, noise, doubt)
