"""Compares models and ranks on the hidden cells of a sample, and returns the best."""

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.arithmetic import observed_counts
from bigsvd.blocks.source import Array, Block
from bigsvd.errors import BudgetError
from bigsvd.execution.checkpoint import checkpointing
from bigsvd.execution.progress import retitled
from bigsvd.imputation.losses import did_best, huber_losses
from bigsvd.imputation.model import GapModel, Problem, Stop, TrialPlan
from bigsvd.imputation.training.loop import fit_in_memory, on_sample
from bigsvd.imputation.training.validation import Fold, make_folds

TRIAL_TOL = 0.015
"""A trial stops when a round moves the fills by this share of their standard error."""
BRIEF_ROUNDS, BRIEF_RANK = 3, 32
FAR_BEHIND = 1.25
"""If one cluster has this multiple of a rival's error, more clusters will not catch up."""
AVERAGING_GAIN = 1.02
"""Several clusters are taken even at this multiple of one's error, as a repeat will gain more."""
WELL_OBSERVED = 20
"""In columns with fewer cells than this, as in ratings, even a useful factor looks faded."""
ORDER = ("gaussian", "factor", "mixture", "mean")
"""The models that ``auto`` may try. An earlier one's error can cut a later one's search short."""


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate, its fitted model for each fold, and their RMSE on the validation cells."""

    problem: Problem
    models: list[GapModel]
    error: float
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A problem whose options name one kind of model, and how that kind is to be tried."""

    problem: Problem
    plan: TrialPlan
    brief_above: float = np.inf
    """While the error is above this, ranks get few rounds, and end at ``BRIEF_RANK``."""

    def after(self, error: float) -> "Candidate":
        """Return it as it is tried next, given the ``error`` of the last trial."""
        return self.with_rounds(BRIEF_ROUNDS) if error > self.brief_above else self

    def with_rounds(self, rounds: int) -> "Candidate":
        return replace(self, plan=replace(self.plan, rounds=rounds))


def choose(
    problem: Problem, sample: Block, shortcut: str, good_error: float = 0
) -> tuple[Trial, list[Fold]]:
    """Return the winning trial, with the reason that it won, and the folds that it ran on.

    Given a reason for a ``shortcut``, ``auto`` takes the first model that suits, at a modest rank.
    Once that reaches a ``good_error``, its higher ranks are tried in full.
    """
    options, candidates = problem.options, _candidates(problem, sample, shortcut, good_error)
    first = candidates[0]
    settled = options.rank or (len(candidates) == 1 and not first.problem.kind.ranks)
    folds = make_folds(sample, options.seed, not settled, problem.groups)
    if settled:
        reason = first.plan.certain if options.method == "auto" else ""
        trial, folds = _repeated(first, _grow(first.after(np.inf), folds, options.rank or 0), folds)
        return replace(trial, reason=reason), folds
    reason = did_best(sum(len(fold.validation) for fold in folds))
    winner, best, best_error, top = first, None, np.inf, max(min(sample.shape) - 1, 1)
    for candidate in candidates:
        kind, plan = candidate.problem.kind, candidate.plan
        if kind.ranks:
            highest = min(top if kind.rank_is_factors else len(sample), plan.top_rank)
            trial = _search_ranks(candidate, sample, folds, int(highest), best_error)
        else:
            trial = _attempt(candidate, 0, folds, None)
        if not best_error < trial.error * plan.error_ratio:  # A NaN error still gives a winner.
            winner, best, best_error = candidate, trial, trial.error * plan.error_ratio
        top = int(min(top, plan.rival_rank))
    assert best is not None
    trial, folds = _repeated(winner, best, folds)
    return replace(trial, reason=reason + best.reason), folds


def _repeated(candidate: Candidate, trial: Trial, folds: list[Fold]) -> tuple[Trial, list[Fold]]:
    """Return the winning trial and its folds. If its plan asks, it is fitted again, on two."""
    if 1 < trial.problem.rank <= candidate.plan.repeats_to:
        return _attempt(candidate, trial.problem.rank, folds[:2], trial), folds[:2]
    return trial, folds


def _candidates(
    problem: Problem, sample: Block, shortcut: str, good_error: float
) -> list[Candidate]:
    """Return the models to try, in order."""
    options, found = problem.options, list[Candidate]()
    if options.method != "auto":
        return [Candidate(problem, problem.kind.plan_trial(problem, sample))]
    for name in ORDER:
        one = replace(problem, options=replace(options, method=name, rank=None))
        kind, is_certain = one.kind, bool(found and found[0].plan.certain)
        is_planned = kind is problem.kind  # It is the one that takes any input.
        if (
            (not options.rank or is_planned)
            and (kind.takes_sparse or not problem.source.layout.sparse)
            and (kind.takes_wide or not problem.wide)
            and (not is_certain if kind.is_linear else not problem.backs_series)
            and (plan := kind.plan_trial(one, sample)).auto
            # The budget has already been checked for the smallest model of the planned kind.
            and (is_planned or _fits_budget(replace(one, rank=len(kind.ranks[:1])), sample))
        ):
            if shortcut:
                certain = "" if kind.ranks else shortcut
                return [Candidate(one, replace(plan, certain=certain), good_error)]
            found.append(Candidate(one, plan))
    return found


def _fits_budget(problem: Problem, sample: Block) -> bool:
    try:
        problem.plan()
        on_sample(problem, sample).plan()
    except BudgetError:
        return False
    return True


def _attempt(candidate: Candidate, rank: int, folds: list[Fold], simpler: Trial | None) -> Trial:
    """Fit a model to each fold's training cells, starting from a ``simpler`` trial's models."""
    problem, plan = replace(candidate.problem, rank=rank), candidate.plan
    stop = Stop(1e-5, plan.rounds, problem.loosened(TRIAL_TOL))
    models, misses, weights = [], [], _column_weights(problem, folds[0].training.shape[1])
    with checkpointing(None), retitled(f"trial at rank {rank}: {{}}" if rank else "trial: {}"):
        for index, fold in enumerate(folds):
            cells, step = fold.validation, int(np.ceil(fold.training.shape[0] / plan.rows))
            rows = fold.training[::step] if step > 1 else fold.training
            model = problem.kind.start(rows, rank, simpler.models[index] if simpler else None)
            model = fit_in_memory(problem, model, rows, stop).model if plan.rounds else model
            misses.append(model.at(fold.training, cells.rows, cells.columns) - cells.values)
            models.append(model)
    squares = huber_losses(np.concatenate(misses))
    weights = np.concatenate([weights[fold.validation.columns] for fold in folds])
    return Trial(problem, models, float(np.sqrt(squares @ weights / max(weights.sum(), 1e-9))))


def _column_weights(problem: Problem, n: int) -> Array:
    """Return the weight of each column's hidden cells.

    A thin column has few of them for its many gaps. A category's indicators count as one column.
    """
    if problem.wide or problem.source.layout.sparse:
        return np.ones(n)
    weights = (problem.counts.max() / problem.counts.clip(1)).clip(max=10)
    if (groups := problem.groups) is not None:
        weights /= np.where(groups < 0, 1, np.bincount(groups + 1)[groups + 1])
    return np.asarray(weights)


def _grow(candidate: Candidate, folds: list[Fold], rank: int) -> Trial:
    """Reach ``rank`` by brief fits at lower ones, which cost fewer rounds than a poor start."""
    trial, brief = None, candidate.with_rounds(4)
    for lower in (2, 4, 8, 16, 32, 64, 128) if candidate.problem.kind.rank_is_factors else (1,):
        if lower < rank:
            trial = _attempt(brief, lower, folds, trial)
    return _attempt(candidate, rank, folds, trial)


def _search_ranks(
    candidate: Candidate, sample: Block, folds: list[Fold], top: int, rival_error: float
) -> Trial:
    """Try rising ranks, up to ``top`` and within the budget, and return the best trial.

    It stops early when steps gain little, factors fade, or ``rival_error`` is out of reach.
    """
    problem, plan = candidate.problem, candidate.plan
    top = min(top, problem.kind.ranks[-1])
    ranks = [*(rank for rank in problem.kind.ranks if rank < top), top]
    ranks[1:] = [rank for rank in ranks[1:] if _fits_budget(replace(problem, rank=rank), sample)]
    # One cluster is mostly a start for more, and settles soon.
    is_start = len(ranks) > 1 and not problem.kind.rank_is_factors
    first = candidate.with_rounds(BRIEF_ROUNDS) if is_start else candidate.after(np.inf)
    best = last = _attempt(first, ranks[0], folds, None)
    if not problem.kind.rank_is_factors and best.error > FAR_BEHIND * rival_error:
        return best
    can_fade = np.quantile(observed_counts(folds[0].training, axis=0), 0.25) >= WELL_OBSERVED
    failures = 0
    for tried, rank in enumerate(ranks[1:], 2):
        if last.error > candidate.brief_above and rank > BRIEF_RANK:
            return best
        trial = _attempt(candidate.after(last.error), rank, folds, last)
        ratio, last = trial.error / max(last.error, 1e-300), trial
        # High ranks are slow, so they get no second chance.
        least_gain = plan.worthwhile / (4 if rank < 32 else 1)
        failures += 2 if rank >= 16 and ratio > 1 - least_gain else 1
        bar = AVERAGING_GAIN if tried == 2 and rank <= plan.repeats_to else 1 - plan.worthwhile
        if trial.error < best.error * bar and best.error > 1e-4:
            best, failures = trial, 0
        # It is hopeless if it would lose even when each step to come gained twice as much.
        hopeless = trial.error * ratio ** (2 * (len(ranks) - tried)) > rival_error
        faded = can_fade and all(model.has_faded for model in trial.models)
        is_telling = rank >= 8 or not problem.kind.rank_is_factors
        if failures >= plan.patience or (is_telling and (hopeless or faded)):
            break
    if best.problem.rank == ranks[-1] < top:
        return replace(best, reason="; more memory would let higher ranks be tried")
    return best
