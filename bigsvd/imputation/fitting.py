"""Fits an imputer to a plain matrix whose rows, if they have an order, are equal steps of time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.blocks.source import Array
from bigsvd.blocks.views import transposed
from bigsvd.errors import BudgetError, InputError, warn_of_accuracy
from bigsvd.execution.budget import Budget
from bigsvd.execution.cache import caching_remote
from bigsvd.execution.orientation import Orientation, by_rows
from bigsvd.imputation.categories.category import count_variables, groups_of
from bigsvd.imputation.diagnosing import Observed, Scored
from bigsvd.imputation.filling import Filler
from bigsvd.imputation.grids.shapes import holds_maps
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.model import Problem
from bigsvd.imputation.ordered.model import OrderedFit, Task, fit_ordered
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.ordered.sampling import Series
from bigsvd.imputation.ordered.screening import is_plainly_series
from bigsvd.imputation.planning import choose_orientation, plan_impute
from bigsvd.imputation.profiling.measuring import measure
from bigsvd.imputation.profiling.profile import find_profile, profile_bytes
from bigsvd.imputation.profiling.units import Standardized
from bigsvd.imputation.result import Imputation
from bigsvd.imputation.training.train import Outcome, train
from bigsvd.imputation.training.validation import Score
from bigsvd.imputation.views import Views
from bigsvd.matrix import Matrix
from bigsvd.models.diagnostics import GapDiagnostics
from bigsvd.options.imputing import ImputeOptions
from bigsvd.recommendation.deferred import DeferredRanker


def fit_imputer(
    matrix: Matrix,
    options: ImputeOptions,
    budget: Budget,
    order: Order | None = None,
    land: Array | None = None,
    optimism: float = 1,
) -> Imputation:
    """Fit a model to the observed cells, and return it with lazy views of the filled matrix.

    With an ``order``, it also tries a model that uses neighbouring rows. ``land`` flags the
    columns, or cells, that need no fill; other columns get one even if they were never observed.
    ``optimism`` is how much harder the real gaps are known to be than hidden cells.
    """
    if (holds_maps(matrix.data) or land is not None) and options.chooses_model:
        order = order or Order(fills_empty=False)  # Neighbouring cells help even with no order.
    with naming_cells(matrix.data):
        _, least_memory, _ = plan_impute(matrix, options, budget)
        orientation = choose_orientation(matrix.data.source, options, budget)
        with _cached(matrix.data, orientation, options, budget) as (cached, spare):
            observed, problem = _profile(matrix.data, cached, order, options, spare)
            by_row, ordered = _train(observed, problem, land)
            scored = _calibrate(observed, problem, by_row, ordered, optimism)
            diagnostics = replace(scored.diagnostics(land), predicted_memory=least_memory)
    _warn_unless_converged(diagnostics, options)
    data = observed.data if cached is orientation else matrix.data  # The views outlive the cache.
    by_tiles = ordered and ordered.model.needs_tiles
    if by_tiles and problem.wide and orientation.staged:  # They are rows, and the copy has columns.
        data = replace(data, source=by_rows(matrix.data.source, budget))
    filler, posterior = scored.filler, by_row.posterior
    views = Views(data, filler, data.quantity, budget.options, posterior, observed.order)
    imputer = _imputer(data, scored, diagnostics, options.seed, budget)
    return Imputation(views, matrix, imputer, diagnostics, imputer.trial)


@contextmanager
def _cached(
    data: Labelled, orientation: Orientation, options: ImputeOptions, budget: Budget
) -> Iterator[tuple[Orientation, Budget]]:
    """Keep a remote matrix in memory for all the passes, if the fit has room beside it."""
    with caching_remote(data.source, budget) as (source, spare):
        chosen = orientation, budget
        if source is not data.source and not (orientation.by_columns or orientation.staged):
            with suppress(BudgetError):
                plan_impute(Matrix(replace(data, source=source)), options, spare)
                chosen = Orientation(source), spare
        yield chosen


def _profile(
    data: Labelled,
    orientation: Orientation,
    order: Order | None,
    options: ImputeOptions,
    budget: Budget,
) -> tuple[Observed, Problem]:
    """Measure the observed cells, and standardise the rows and columns that have enough of them."""
    swept, wide = orientation.open(budget), orientation.by_columns
    data = replace(data, source=transposed(swept) if wide else swept)
    budget = budget.less(profile_bytes(data.source))
    profile = find_profile(data.source, budget)

    absent = 0 if order is None or order.absent is None else int(order.absent.sum())
    kept = np.flatnonzero(profile.counts >= options.fewest_observed(data.source.shape[0] - absent))
    profile = profile.of_columns(data.source, kept, budget)
    fewest = options.fewest_observed(count_variables(data.columns, kept))
    rows = profile.row_counts >= fewest
    if not (len(kept) and rows.any()):
        raise InputError(f"{data.name} has no row and column with {fewest} or more observed cells")

    units, profile = measure(data, options, profile, kept, wide, budget)
    row_mask = rows if profile.row_counts[~rows].any() else None  # Empty rows need no mask.
    view = Standardized(data.source, units, options.kind.takes_sparse, row_mask)
    groups = groups_of(data.columns, kept)
    problem = Problem(view, wide, units, profile.counts, options, budget, groups=groups)
    return Observed(
        data, profile, order and order.sparing_empty_series(profile.row_counts)
    ), problem


def _train(
    observed: Observed, problem: Problem, land: Array | None
) -> tuple[Outcome, OrderedFit | None]:
    """Fit the row model and, if the rows have an order that helps, an ordered model on top.

    Where the ordered model is likely to win, the row model is first fitted cheaply. It is fitted
    in full only if it then comes close.
    """
    options, order, row_counts = problem.options, observed.order, observed.profile.row_counts
    row_options = replace(options, method="auto") if options.forces_order else options
    row_problem = replace(problem, options=row_options)
    if order is None or problem.source.layout.sparse:
        return train(row_problem), None
    columns, has_maps = observed.data.columns, holds_maps(observed.data)

    def both(
        by_row: Outcome, earlier: tuple[Score, OrderedFit | None] | None = None
    ) -> tuple[Outcome, OrderedFit | None]:
        alone = by_row.fit.model, by_row.score
        task = Task(problem, order, columns, row_counts, *alone, has_maps, land, by_row.method)
        return by_row, fit_ordered(replace(task, posterior=by_row.posterior, earlier=earlier))

    if has_maps and not options.rank:
        by_row, ordered = both(train(row_problem, brief=True))
    elif not has_maps and is_plainly_series(Series(problem.source, order, row_counts), problem):
        by_row, ordered = both(train(replace(row_problem, backs_series=True)))
    else:
        return both(train(row_problem))
    if by_row.in_full or (ordered and ordered.decisive):
        return by_row, ordered
    return both(train(row_problem), (by_row.score, ordered))


def _calibrate(
    observed: Observed,
    problem: Problem,
    by_row: Outcome,
    ordered: OrderedFit | None,
    optimism: float,
) -> Scored:
    """Join the models in a filler whose standard errors hold on their hidden cells."""
    units, columns, groups = problem.units, observed.data.columns, problem.groups
    outcome = replace(by_row, score=by_row.score.worse_by(optimism))
    fewest = problem.options.fewest_observed(count_variables(columns, units.kept))
    filler = Filler(outcome.fit.model, units, outcome.score.of_numbers(groups).calibration, fewest)
    if ordered:
        least = outcome.least_in_order if ordered.model.shares_blind_spots else None
        score = ordered.score.worse_by(optimism)._replace(least_squares=least)
        calibration = score.of_numbers(groups).calibration
        filler = replace(filler, ordered=ordered.model, ordered_calibration=calibration)
        passes = outcome.passes + ordered.passes
        outcome = replace(outcome, score=score, reason=ordered.reason, passes=passes)
    mean, deviation = np.full((2, columns.size), np.nan)
    moments = observed.profile.without_wild.columns
    mean[units.kept], deviation[units.kept] = moments.mean, moments.deviations
    return Scored(observed, filler, mean, deviation, outcome, ordered)


def _warn_unless_converged(diagnostics: GapDiagnostics, options: ImputeOptions) -> None:
    if not diagnostics.converged:
        remedy = f" (max_iter={options.max_iter})" if options.max_iter else "; try a lower rank"
        message = f"the fills were still changing after {diagnostics.iterations} iterations"
        warn_of_accuracy(message + remedy)


def _imputer(
    data: Labelled, scored: Scored, diagnostics: GapDiagnostics, seed: int, budget: Budget
) -> Imputer:
    """Return the model that can be saved, and that fills new rows."""
    filler = replace(scored.filler, model=scored.filler.model.for_new_rows())
    return Imputer(
        filler,
        data.columns,
        scored.mean,
        scored.deviation,
        scored.hidden_cells(),
        diagnostics,
        budget.options,
        data.quantity,
        ranking=DeferredRanker.of(data, filler, seed, budget.options),
    )
