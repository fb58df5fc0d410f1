"""Which models to try on the sample, and which of them wins."""

from __future__ import annotations

from functools import partial

import numpy as np

from bigsvd.blocks.arithmetic import observed_counts
from bigsvd.blocks.source import Block
from bigsvd.execution.budget import Budget
from bigsvd.imputation import trials
from bigsvd.imputation.hiding import Fold
from bigsvd.imputation.loop import rms
from bigsvd.imputation.method import Method
from bigsvd.imputation.task import Task
from bigsvd.imputation.trials import Trial

GAUSSIAN_COLUMNS, GAUSSIAN_GAPS = 1024, 200
"""With more columns, or more gaps in a row, a full covariance is too slow to try."""
CERTAIN = 0.01
"""Under this leverage no smaller model can gain enough on a full covariance to be worth a trial."""
HOPELESS = 0.7
"""Over this, a full covariance has too few rows to be worth one."""
THIN, TOO_THIN = 0.5, 0.15
"""EM for a full covariance learns a column only as fast as the share of it that is observed."""
BRIEF_ROUNDS = 6
"""Longer fitting to a sample only leads a full covariance away from that of the whole."""


def choose(task: Task, small: Task, sample: Block, budget: Budget) -> tuple[Trial, list[Fold], str]:
    """The winner, the folds that it was tried on, and why. ``small`` has the sample's columns."""
    options, gaussian = task.options, _gaussian_candidate(task, sample, budget)
    excess = trials.leverage(sample, task.counts) if gaussian else np.inf
    certain = options.method == "gaussian" or (excess < CERTAIN and task.thinnest > THIN)
    folds = trials.folds_of(sample, options.seed, choosing=not (certain or options.rank))
    name = "svd" if options.method == "svd" else "factor"
    if options.rank:
        return trials.grown(partial(small.method, name), folds, options.rank, budget), folds, ""
    limit = min(max(min(sample.shape) - 1, 1), trials.RANKS[name][-1])
    full, rival = None, np.inf
    if gaussian is not None:
        brief = sample.shape != task.source.shape and task.thinnest > THIN
        rounds = BRIEF_ROUNDS if brief else trials.TRIAL_ROUNDS
        full = trials.attempt(gaussian, folds, None, budget, rounds)
        if certain:
            reason = "there are rows enough for a full covariance"
            return full, folds, reason if options.method == "auto" else ""
        # It gains more than a factor model does from the rows that the sample lacks.
        in_sample = trials.leverage(sample, observed_counts(sample, axis=0))
        rival = full.error * np.sqrt((1 + excess) / (1 + in_sample))
        limit = min(limit, max(sample.shape[1] // 2, 32))  # more is a full covariance, but slower
    ranks = [*(rank for rank in trials.RANKS[name] if rank < limit), limit]
    ranks = [
        rank for rank in ranks if rank == 1 or task.fits(task.method(name, rank), sample, budget)
    ]
    best = trials.climb(partial(small.method, name), folds, ranks, rival, budget)
    reason = f"it did best on {sum(len(fold.scattered) for fold in folds):,} hidden cells"
    if full is not None and rival < best.error:
        return full, folds, reason
    if best.method.rank == ranks[-1] < limit:
        reason += "; more memory would let higher ranks be tried"
    return best, folds, reason


def _gaussian_candidate(task: Task, sample: Block, budget: Budget) -> Method | None:
    options, n = task.options, task.source.shape[1]
    method = task.method("gaussian", n)
    if options.method == "gaussian":
        return method
    if options.method != "auto" or options.rank or task.source.layout.sparse or task.wide:
        return None
    seen = observed_counts(sample, axis=1)
    quick = n <= GAUSSIAN_COLUMNS and rms(n - seen[seen > 0]) <= GAUSSIAN_GAPS
    hopeful = quick and task.thinnest > TOO_THIN and trials.leverage(sample, task.counts) < HOPELESS
    return method if hopeful and task.fits(method, sample, budget) else None
