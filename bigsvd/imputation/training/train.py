"""Fits the model for a standardised matrix: choose it on a sample, and finish it on all rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from bigsvd.blocks.source import Array, Block
from bigsvd.execution.checkpoint import checkpointing
from bigsvd.execution.job import blas_threads
from bigsvd.execution.resources import release_memory
from bigsvd.imputation.model import GapModel, Problem, Stop, Sweeps
from bigsvd.imputation.profiling.sampling import BYTES_PER_SAMPLE_CELL, take_sample
from bigsvd.imputation.profiling.units import Units
from bigsvd.imputation.rows.lowrank import LowRank, Posterior
from bigsvd.imputation.training.blind_spots import (
    BlindSpots,
    Unlinked,
    find_blind_spots,
    squared_errors,
)
from bigsvd.imputation.training.choosing import TRIAL_TOL, choose
from bigsvd.imputation.training.loop import Fit, Probe, fit_in_memory, iterate
from bigsvd.imputation.training.validation import Cells, Score, Withheld, make_folds

WITHHELD_SHARE = 0.02
"""The largest share of the observed cells that may stay hidden from the last fit."""
BRIEF_TOL, GOOD_FIT = 0.2, 0.15
"""A wide fit whose error is under the second will hardly be beaten, and so is made in full."""
MEANS_ERROR = 1
"""The error of column means, in column deviations."""
SMALL_CELLS = 20_000
"""On no more cells than this, comparing models takes too little time to be worth sparing."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """The fitted model with its score, the name of its method, and why that was chosen."""

    fit: Fit
    score: Score
    method: str
    reason: str
    passes: int = 2
    posterior: Posterior | None = None
    """For a wide matrix, the scores of every row."""
    least_in_order: Array | None = None
    """What ``Score.least_squares`` is for a model that adds neighbouring rows to this one."""
    in_full: bool = False
    """Whether a fit that was to be brief was made in full after all."""


@dataclass(frozen=True, eq=False)
class _Start:
    """The model that a sample chose, and what its last fit needs of that sample."""

    problem: Problem
    outcome: Outcome
    stop: Stop
    sample: Block | None
    """It is kept only if the last fit takes no other rows."""
    probe: Probe
    positions: Array
    """The sample's rows, or the columns of a wide one."""
    test: Cells
    without_test: Block
    blind: BlindSpots | None
    unlinked: Unlinked | None


def train(problem: Problem, brief: bool = False) -> Outcome:
    """Choose, fit and score a model. It takes one pass to sample, and one or two for each round.

    A ``brief`` fit, for a model that little depends on, compares no models and takes few rounds.
    """
    options, start = problem.options, _start_on_sample(problem, brief)
    release_memory()
    outcome, is_free = start.outcome, options.method == "auto" and not options.rank
    if start.unlinked and is_free and start.unlinked.overall(outcome.score) > MEANS_ERROR**2:
        del start
        outcome = train(replace(problem, options=replace(options, method="mean")))
        return replace(outcome, reason="most gaps' columns were never seen with their rows' cells")
    if start.sample is not None:
        fit = fit_in_memory(start.problem, outcome.fit.model, start.sample, start.stop)
        outcome = replace(outcome, fit=fit)
    else:
        outcome = _fit_all_rows(start)
        release_memory()
    return _with_caution(outcome, start.blind)


def _start_on_sample(problem: Problem, brief: bool) -> _Start:
    """Take a sample, choose a model on it, and look there for gaps unlike any hidden cell."""
    options, budget, units, wide = problem.options, problem.budget, problem.units, problem.wide
    sample, positions = take_sample(problem.swept, options.seed, budget)
    sample = np.ascontiguousarray(sample.T) if wide else sample
    release_memory()
    spare = budget.less(sample.size * BYTES_PER_SAMPLE_CELL // 2)
    sampled = replace(problem, units=units.take(positions) if wide else units, budget=spare)
    complete = problem.counts.min() == problem.counts.max() == problem.source.shape[0]
    shortcut = "there was nothing to fill" if complete and sample.size > SMALL_CELLS else ""
    good_error = GOOD_FIT * (brief and wide)
    with blas_threads(1):  # Small products lose more by waking BLAS's threads than they gain.
        trial, folds = choose(
            sampled, sample, "it is quick to fit" if brief else shortcut, good_error
        )
        score = Score.of_folds(trial.models, folds, sampled.units)
    in_full = score.error(score.guess, None) < good_error
    problem, model = (
        replace(trial.problem, units=units, budget=budget),
        trial.models[0].resumed(sample),
    )
    whole = sample.shape == problem.source.shape
    if model.is_reference and (whole or options.max_iter):
        model = model.start(sample, problem.rank, None)  # Start as the published method does.
    is_checked = not (wide or model.is_reference or problem.source.layout.sparse)
    return _Start(
        problem,
        Outcome(Fit(model, 0, False), score, problem.options.method, trial.reason, in_full=in_full),
        _last_stop(problem, model, whole, brief and not in_full),
        sample if (whole or brief) and not wide else None,
        Probe(sample, positions if wide else None),
        positions,
        folds[0].test,
        folds[0].without_test,
        find_blind_spots(replace(problem, budget=spare), sample) if is_checked else None,
        Unlinked.find(sample, trial.models[0]) if wide and not model.is_reference else None,
    )


def _fit_all_rows(start: _Start) -> Outcome:
    """Carry a sample's model on over the whole matrix, and score it again if it can spare cells."""
    problem, positions, test = start.problem, start.positions, start.test
    model, score, units = start.outcome.fit.model, start.outcome.score, problem.units
    if problem.wide:
        score = score._replace(columns=positions[score.columns])
        model = cast(LowRank, model).widened(positions, problem.source.shape[1])
        withheld = replace(test, columns=positions[test.columns])
    else:
        withheld = replace(test, rows=positions[test.rows])
    # The last model is better than the sample's. A large matrix can spare the cells to show it.
    rescore = not model.is_reference and 0 < len(test) < WITHHELD_SHARE * int(problem.counts.sum())
    source = Withheld(problem.source, withheld) if rescore else problem.source
    last = replace(problem, source=source, budget=problem.budget.less(start.without_test.size * 8))
    fit = iterate(last, model, start.probe, start.stop)
    passes, posterior = 2 + fit.rounds, None
    if problem.wide:
        model = cast(LowRank, fit.model)
        sums = model.row_sums_by_columns(Sweeps(last, last.swept, last.plan(), "filling"))
        if rescore:
            score = Score.of(
                withheld, partial(model.at_scores, model.posterior_of_sums(sums)), units
            )
            # Sums add up over cells, so the withheld ones join them with no further sweep.
            sums += model.take(positions).row_sums(test.as_block(start.without_test))
        posterior = model.posterior_of_sums(sums)
        passes += fit.rounds + 1
    elif rescore:
        score = Score.of(test, partial(fit.model.at, start.without_test), units)
    if start.unlinked:
        score = start.unlinked.widened(score, problem.source.shape[1])
    return replace(start.outcome, fit=fit, score=score, passes=passes, posterior=posterior)


def _last_stop(problem: Problem, model: GapModel, whole: bool, brief: bool) -> Stop:
    """Return when the last fit stops: as the user's options say, and else as the model does."""
    options = problem.options
    stop = Stop(options.tol) if options.tol else model.stop(problem, whole)
    stop = replace(stop, rounds=options.max_iter or stop.rounds)
    return replace(stop, relative_tol=BRIEF_TOL) if brief and not options.tol else stop


def _with_caution(outcome: Outcome, blind: BlindSpots | None) -> Outcome:
    """Wrap the model, and widen its error, where hidden cells could not stand for the gaps."""
    if blind is None:
        return outcome
    model = blind.wrapped(outcome.fit.model)
    squares = squared_errors(model, blind.rows, blind.columns)
    fit, score = replace(outcome.fit, model=model), outcome.score._replace(least_squares=squares)
    return replace(outcome, fit=fit, score=score, least_in_order=squares * blind.unreached)


def score_on_new_rows(
    model: GapModel, sample: Block, units: Units, seed: int, groups: Array | None
) -> Score:
    """Score a fitted model on hidden cells of ``sample``, and allow for its blind spots."""
    folds = make_folds(sample, seed, False, groups)
    score = Score.of_folds([model] * len(folds), folds, units)
    if (blind := model.blind_columns) is None:
        return score
    return score._replace(least_squares=squared_errors(model, sample, blind))


def refitted(problem: Problem, model: GapModel, sample: Block, rounds: int = 3) -> GapModel:
    """Return ``model`` after a few more rounds on other rows, which are held in memory."""
    problem = replace(problem, rank=model.rank if model.ranks else 0)
    with checkpointing(None):
        return fit_in_memory(
            problem, model, sample, Stop(1e-5, rounds, problem.loosened(TRIAL_TOL))
        ).model
