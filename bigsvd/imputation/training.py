"""Fits the model for a standardised matrix: choose it on a sample, and finish it on all rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from bigsvd.blocks.arithmetic import observed_counts
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.errors import BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.execution.checkpoint import checkpointing
from bigsvd.execution.job import blas_threads
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.progress import retitled
from bigsvd.execution.resources import release_memory
from bigsvd.execution.sampling import sample_rows
from bigsvd.imputation.loop import Fit, Probe, fit_in_memory, iterate, on_sample, rms
from bigsvd.imputation.lowrank import LowRank, Posterior
from bigsvd.imputation.model import GapModel, Problem, Stop, Sweeps, TrialPlan
from bigsvd.imputation.validation import Fold, Score, Withheld, make_folds
from bigsvd.options.imputing import MODEL_NAMES

SAMPLE_CELLS = (600_000, 4_000_000)  # The fewest and the most.
SAMPLE_RATINGS = 2_000_000
FEWEST_ROWS = 16
BYTES_PER_SAMPLE_CELL = 80
"""This covers the sample, its folds, and the positions of its cells while they are being hidden."""
WITHHELD_SHARE = 0.02
"""The largest share of the observed cells that may stay hidden from the last fit."""
WORTHWHILE = 0.002
"""A higher rank must lower the error by this share."""
TRIAL_TOL = 0.015
"""A trial stops when a round moves the fills by this share of their standard error."""
BRIEF_ROUNDS, BRIEF_RANK, BRIEF_TOL = 3, 32, 0.2
SMALL_CELLS = 20_000
"""On no more cells than this, comparing models takes too little time to be worth sparing."""
LARGEST_MISS = 3
"""A miss counts as at most this many deviations, so that one wild cell cannot decide."""
WELL_OBSERVED = 20
"""In columns with fewer cells than this, as in ratings, even a useful factor looks faded."""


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


def train(problem: Problem, brief: bool = False) -> Outcome:
    """Choose, fit and score a model. It takes one pass to sample, and one or two for each round.

    A ``brief`` fit, for a model that little depends on, compares no models and takes few rounds.
    """
    options, budget, units, wide = problem.options, problem.budget, problem.units, problem.wide
    sample, positions = take_sample(problem.swept, options.seed, budget)
    sample = np.ascontiguousarray(sample.T) if wide else sample
    release_memory()
    sampled_units = units.take(positions) if wide else units
    spare = budget.less(sample.size * BYTES_PER_SAMPLE_CELL // 2)
    complete = problem.counts.min() == problem.counts.max() == problem.source.shape[0]
    hurry = "there was nothing to fill" if complete and sample.size > SMALL_CELLS else ""
    with blas_threads(1):  # Small products lose more by waking BLAS's threads than they gain.
        sampled = replace(problem, units=sampled_units, budget=spare)
        trial, folds = _choose(sampled, sample, "it is quick to fit" if brief else hurry)
        score = Score.of_folds(trial.models, folds, sampled_units)
    problem, model = replace(trial.problem, units=units, budget=budget), trial.models[0]
    method, reason = problem.options.method, trial.reason
    whole = sample.shape == problem.source.shape
    if model.is_reference and (whole or options.max_iter):
        model = model.start(sample, problem.rank, None)  # Start as the published method does.
    stop = Stop(options.tol) if options.tol else model.stop(problem, whole)
    stop = replace(stop, rounds=options.max_iter or stop.rounds)
    if brief and not (wide or options.tol):
        stop = replace(stop, relative_tol=BRIEF_TOL)
    if (whole or brief) and not wide:
        return Outcome(fit_in_memory(problem, model, sample, stop), score, method, reason)

    # The sample was only a part, or the matrix is wide: the model now learns from all the data.
    probe = Probe(sample, positions if wide else None)
    test, without_test = folds[0].test, folds[0].without_test
    del sample, folds, trial
    release_memory()
    if wide:
        score = score._replace(columns=positions[score.columns])
        model = cast(LowRank, model).widened(positions, problem.source.shape[1])
        withheld = replace(test, columns=positions[test.columns])
    else:
        withheld = replace(test, rows=positions[test.rows])
    # The last model is better than the sample's. A large matrix can spare the cells to show it.
    rescore = not model.is_reference and 0 < len(test) < WITHHELD_SHARE * int(problem.counts.sum())
    source = Withheld(problem.source, withheld) if rescore else problem.source
    last = replace(problem, source=source, budget=budget.less(without_test.size * 8))
    fit = iterate(last, model, probe, stop)
    passes, posterior = 2 + fit.rounds, None
    if wide:
        model = cast(LowRank, fit.model)
        if rescore:
            score = Score.of(withheld, partial(model.at_scores, _posterior(last, model)), units)
        posterior = _posterior(replace(last, source=problem.source), model)
        passes += fit.rounds + (2 if rescore else 1)
    elif rescore:
        score = Score.of(test, partial(fit.model.at, without_test), units)
    release_memory()
    return Outcome(fit, score, method, reason, passes, posterior)


def refitted(problem: Problem, model: GapModel, sample: Block, rounds: int = 3) -> GapModel:
    """Return ``model`` after a few more rounds on other rows, which are held in memory."""
    problem = replace(problem, rank=model.rank if model.ranks else 0)
    with checkpointing(None):
        return fit_in_memory(problem, model, sample, Stop(1e-5, rounds, TRIAL_TOL)).model


def _posterior(problem: Problem, model: LowRank) -> Posterior:
    return model.posterior_by_columns(Sweeps(problem, problem.swept, problem.plan(), "filling"))


def take_sample(source: Source, seed: int, budget: Budget) -> tuple[Block, Array]:
    """Return as many random rows as trials need and the budget allows, and their positions."""
    m, n = source.shape
    per_row = n if source.layout.nnz is None else max(source.layout.nnz / m, 1)
    wanted = n * max(50 * n, m // 30)
    cells = SAMPLE_RATINGS if source.layout.sparse else np.clip(wanted, *SAMPLE_CELLS)
    # Shrink by halves, so that similar budgets give the same sample, and so the same answer.
    while cells > max(budget.memory // 2 // BYTES_PER_SAMPLE_CELL, 1):
        cells //= 2
    count = max(int(cells / per_row), FEWEST_ROWS)
    count = m if count > m * 0.8 else count
    cost = Cost(shared=int(count * per_row * 24), copies=1)
    return sample_rows(source, plan_sweep(source, cost, budget, "sampling"), count, seed, spread=50)


def least_sample_bytes(problem: Problem) -> int:
    """Return what the sample would take of the smallest budget in which the model can run."""
    swept, cost = problem.swept, problem.kind.cost(problem)
    one_row = swept.nbytes(slice(0, 1), swept.all_columns) // swept.layout.dtype.itemsize
    sweeping = cost.shared + cost.task + cost.row
    return max(sweeping, cost.driver) // 2 + FEWEST_ROWS * one_row * BYTES_PER_SAMPLE_CELL


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate, its fitted model for each fold, and their RMSE on the validation cells."""

    problem: Problem
    models: list[GapModel]
    error: float
    reason: str = ""


def _choose(problem: Problem, sample: Block, hurry: str) -> tuple[Trial, list[Fold]]:
    """Return the winning trial, with the reason that it won, and the folds that it ran on.

    Given a reason to ``hurry``, ``auto`` takes the first model that suits, at a modest rank.
    """
    options, candidates = problem.options, _candidates(problem, sample)
    top = max(min(sample.shape) - 1, 1)
    if hurry and options.method == "auto":
        first, plan = candidates[0]
        plan = replace(plan, rounds=BRIEF_ROUNDS, certain="" if first.kind.ranks else hurry)
        candidates, top = [(first, plan)], min(top, BRIEF_RANK)
    first, plan = next((pair for pair in candidates if pair[1].certain), candidates[0])
    settled = options.rank or plan.certain or (len(candidates) == 1 and not first.kind.ranks)
    folds = make_folds(sample, options.seed, not settled, problem.groups)
    if settled:
        trial = _grow(first, folds, options.rank or 0, plan.rounds)
        return replace(trial, reason=plan.certain if options.method == "auto" else ""), folds
    reason = f"it did best on {sum(len(fold.validation) for fold in folds):,} hidden cells"
    best, best_error = None, np.inf
    for candidate, plan in candidates:
        if candidate.kind.ranks:
            trial = _search_ranks(candidate, sample, folds, top, best_error, plan.rounds)
        else:
            trial = _attempt(candidate, folds, None, plan.rounds)
        if not best_error < trial.error * plan.error_ratio:  # A NaN error still gives a winner.
            best, best_error = trial, trial.error * plan.error_ratio
        top = int(min(top, plan.rival_rank))
    assert best is not None
    return replace(best, reason=reason + best.reason), folds


def _candidates(problem: Problem, sample: Block) -> list[tuple[Problem, TrialPlan]]:
    """Return the models to try. Those with no rank come first, as they can cut a search short."""
    if problem.options.method != "auto":
        return [(problem, problem.kind.plan_trial(problem, sample))]
    found = []
    for name in MODEL_NAMES:
        candidate = replace(problem, options=replace(problem.options, method=name, rank=None))
        kind = candidate.kind
        if (
            (kind.ranks or not problem.options.rank)
            and (kind.takes_sparse or not problem.source.layout.sparse)
            and (kind.takes_wide or not problem.wide)
            and (plan := kind.plan_trial(candidate, sample)).auto
            and (kind.ranks or _fits_budget(candidate, sample))
        ):
            found.append((candidate, plan))
    return sorted(found, key=lambda pair: bool(pair[0].kind.ranks))


def _fits_budget(problem: Problem, sample: Block) -> bool:
    try:
        problem.plan()
        on_sample(problem, sample).plan()
    except BudgetError:
        return False
    return True


def _attempt(problem: Problem, folds: list[Fold], simpler: Trial | None, rounds: int) -> Trial:
    """Fit a model to each fold's training cells, starting from a ``simpler`` trial's models."""
    models, misses = [], []
    stop = Stop(1e-5, rounds, problem.loosened(TRIAL_TOL))
    title = f"trial at rank {problem.rank}: {{}}" if problem.rank else "trial: {}"
    with checkpointing(None), retitled(title):
        for index, fold in enumerate(folds):
            sample, cells = fold.training, fold.validation
            earlier = simpler.models[index] if simpler else None
            model = problem.kind.start(sample, problem.rank, earlier)
            model = fit_in_memory(problem, model, sample, stop).model
            misses.append(model.at(sample, cells.rows, cells.columns) - cells.values)
            models.append(model)
    return Trial(problem, models, rms(np.concatenate(misses).clip(-LARGEST_MISS, LARGEST_MISS)))


def _grow(problem: Problem, folds: list[Fold], rank: int, rounds: int) -> Trial:
    """Reach ``rank`` by brief fits at lower ones, which cost fewer rounds than a poor start."""
    trial = None
    for lower in (2, 4, 8, 16, 32, 64, 128):
        if lower < rank:
            trial = _attempt(replace(problem, rank=lower), folds, trial, rounds=4)
    return _attempt(replace(problem, rank=rank), folds, trial, rounds)


def _search_ranks(
    problem: Problem, sample: Block, folds: list[Fold], top: int, rival_error: float, rounds: int
) -> Trial:
    """Try rising ranks, up to ``top`` and within the budget, and return the best trial.

    It stops early when steps gain little, factors fade, or ``rival_error`` is out of reach.
    """
    top = min(top, problem.kind.ranks[-1])
    ranks = [*(rank for rank in problem.kind.ranks if rank < top), top]
    ranks[1:] = [rank for rank in ranks[1:] if _fits_budget(replace(problem, rank=rank), sample)]
    best = last = _attempt(replace(problem, rank=ranks[0]), folds, None, rounds)
    can_fade = np.quantile(observed_counts(folds[0].training, axis=0), 0.25) >= WELL_OBSERVED
    failures = 0
    for tried, rank in enumerate(ranks[1:], 2):
        trial = _attempt(replace(problem, rank=rank), folds, last, rounds)
        ratio, last = trial.error / max(last.error, 1e-300), trial
        failures += 2 if rank >= 16 and ratio > 1 - WORTHWHILE / 4 else 1
        if trial.error < best.error * (1 - WORTHWHILE) and best.error > 1e-4:
            best, failures = trial, 0
        # It is hopeless if it would lose even when each step to come gained twice as much.
        hopeless = rank >= 8 and trial.error * ratio ** (2 * (len(ranks) - tried)) > rival_error
        faded = can_fade and rank >= 8 and all(model.has_faded for model in trial.models)
        if failures >= 2 or hopeless or faded:
            break
    if best.problem.rank == ranks[-1] < top:
        return replace(best, reason="; more memory would let higher ranks be tried")
    return best
