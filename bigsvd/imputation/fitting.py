"""The steps of ``impute``: plan, profile the matrix, fit or apply a model, and build the result."""

import math
from dataclasses import replace

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.blocks.source import Array, Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError, ParameterError, warn_of_accuracy
from bigsvd.execution.budget import Budget, Meter
from bigsvd.execution.orientation import Orientation, by_rows, orient
from bigsvd.imputation.categories.category import count_variables, groups_of
from bigsvd.imputation.filling import Filler
from bigsvd.imputation.grids.shapes import holds_maps
from bigsvd.imputation.imputer import HiddenCells, Imputer
from bigsvd.imputation.loop import Fit
from bigsvd.imputation.measuring import given_bounds, measure, with_wild_cells
from bigsvd.imputation.model import Problem
from bigsvd.imputation.ordered.model import OrderedFit, Task, fit_ordered
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.ordered.sampling import Series
from bigsvd.imputation.ordered.screening import is_plainly_series
from bigsvd.imputation.profile import Profile, Standardized, Units, find_profile
from bigsvd.imputation.result import Imputation
from bigsvd.imputation.training import (
    Outcome,
    least_sample_bytes,
    score_on_new_rows,
    take_sample,
    train,
)
from bigsvd.imputation.validation import Score
from bigsvd.imputation.views import Views
from bigsvd.matrix import Matrix
from bigsvd.models.diagnostics import SHOWN, GapDiagnostics
from bigsvd.options.imputing import ImputeOptions
from bigsvd.recommendation.deferred import DeferredRanker

WIDE = 2048
"""With more columns than this, and than rows, a dense matrix is swept by blocks of columns."""
SAVED_HIDDEN_CELLS = 5000
TYPICAL_ROUNDS = 5
NO_SCORE = Score(*np.empty((4, 0)))


def plan_impute(matrix: Matrix, options: ImputeOptions, budget: Budget) -> tuple[int, int, int]:
    """Return the typical passes, the least memory and the scratch space, without reading data.

    It refuses a job whose smallest model cannot fit. The real model and rank depend on the data.
    """
    data, (m, n) = matrix.data, matrix.shape
    if not (m and n):
        raise InputError(f"{data.name} has no {'columns' if m else 'rows'}")
    if options.rank and options.rank > min(m, n) and options.kind.rank_is_factors:
        size, side = min((n, "columns"), (m, "rows"))
        message = f"rank={options.rank} is more than the {size} {side} of {data.name}"
        raise ParameterError(f"{message}; use rank<={size}, or none", "rank")
    orientation, ones = _orient(data.source, options, budget), np.ones(n, matrix.dtype)
    wide = orientation.by_columns
    source = transposed(orientation.planned) if wide else orientation.planned
    low, high = given_bounds(options.bounds, data)
    units = Units(np.arange(n), ones, ones, low, high, ones)
    view = Standardized(source, units, options.kind.takes_sparse)
    problem = Problem(view, wide, units, ones, options, budget, options.rank or 1)
    spare = budget.less(_profile_bytes(source) + least_sample_bytes(problem))
    schedule = replace(problem, budget=spare).plan(f"imputing {data.name} ({m:,} x {n:,})")
    return 3 + TYPICAL_ROUNDS * (2 if wide else 1), schedule.memory, orientation.disk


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
    data, (m, n), has_maps = matrix.data, matrix.shape, holds_maps(matrix.data)
    if (
        (has_maps or land is not None)
        and options.method in ("auto", "temporal")
        and not options.rank
    ):
        order = order or Order(fills_empty=False)  # Neighbouring cells help even with no order.
    with Meter(budget) as meter, naming_cells(data):
        _, least_memory, _ = plan_impute(matrix, options, budget)
        orientation = _orient(data.source, options, budget)
        swept, wide = orientation.open(budget), orientation.by_columns
        data = replace(data, source=transposed(swept) if wide else swept)
        spare = budget.less(_profile_bytes(data.source))
        profile = find_profile(data.source, spare)
        m -= 0 if order is None or order.absent is None else int(order.absent.sum())
        kept = np.flatnonzero(profile.counts >= as_count(options.min_observed, m))
        profile = profile.of_columns(data.source, kept, spare)
        fewest = as_count(options.min_observed, count_variables(data.columns, kept))
        rows = profile.row_counts >= fewest
        if not (len(kept) and rows.any()):
            message = f"{data.name} has no row and column with {fewest} or more observed cells"
            raise InputError(message)
        units, profile = measure(data, options, profile, kept, wide, spare)
        row_mask = rows if profile.row_counts[~rows].any() else None  # Empty rows need no mask.
        view = Standardized(data.source, units, options.kind.takes_sparse, row_mask)
        groups = groups_of(data.columns, kept)
        problem = Problem(view, wide, units, profile.counts, options, spare, groups=groups)
        order = order and order.sparing_empty_series(profile.row_counts)
        outcome, found = _train_both(problem, order, data, profile.row_counts, land)
        outcome = replace(outcome, score=outcome.score.worse_by(optimism))
        mean, deviation = np.full((2, n), np.nan)
        tame = (profile.tame or profile).columns
        mean[kept], deviation[kept] = tame.mean, tame.deviations
        filler = Filler(
            outcome.fit.model, units, _numbers(outcome.score, groups).calibration, fewest
        )
        if found:
            least = outcome.least_in_order if found.model.name == "temporal" else None
            score = found.score.worse_by(optimism)._replace(least_squares=least)
            found = replace(found, score=score)
            calibration = _numbers(found.score, groups).calibration
            passes = outcome.passes + found.passes
            filler = replace(filler, ordered=found.model, ordered_calibration=calibration)
            outcome = replace(outcome, score=found.score, reason=found.reason, passes=passes)
            units = found.model.units(units)
        diagnostics = _diagnostics(data, filler, mean, outcome, profile, meter, order, found)
    diagnostics = replace(diagnostics, predicted_memory=least_memory)
    if land is not None and land.ndim == 2:  # The land of a lone map is not among its gaps.
        left = int(land[rows][:, units.kept].sum())
        gaps, cells = diagnostics.gaps - left, int(rows.sum()) * len(units.kept) - left
        diagnostics = replace(diagnostics, gaps=gaps, gap_share=gaps / cells)
    if not diagnostics.converged:
        remedy = f" (max_iter={options.max_iter})" if options.max_iter else "; try a lower rank"
        message = f"the fills were still changing after {diagnostics.iterations} iterations"
        warn_of_accuracy(message + remedy)
    if found and wide and orientation.staged:  # It reads rows, and the copy is laid out by columns.
        data = replace(data, source=by_rows(matrix.data.source, budget))
    views = Views(data, filler, data.quantity, budget.options, outcome.posterior, order)
    filler = replace(filler, model=filler.model.for_new_rows())
    hidden = _hidden_cells(units, outcome.score, groups)
    imputer = Imputer(
        filler, data.columns, mean, deviation, hidden, diagnostics, budget.options, data.quantity
    )
    imputer = replace(
        imputer, ranking=DeferredRanker.of(data, filler, options.seed, budget.options)
    )
    return Imputation(views, matrix, imputer, diagnostics, hidden)


def _train_both(
    problem: Problem, order: Order | None, data: Labelled, row_counts: Array, land: Array | None
) -> tuple[Outcome, OrderedFit | None]:
    """Fit the row model and, given an ``order``, an ordered model on top of it if that helps."""
    options, has_maps, by_row = problem.options, holds_maps(data), problem
    if options.method == "temporal":
        by_row = replace(problem, options=replace(options, method="auto"))
    if order is None or problem.source.layout.sparse:
        return train(by_row), None
    # Maps seldom need their row model, so it is fitted in full only if it comes close. Nor does a
    # clear series repay the slow search for a mixture.
    hurries = [(by_row, True)] if has_maps and not options.rank else []
    if not has_maps and is_plainly_series(Series(problem.source, order, row_counts), problem):
        hurries = [(replace(by_row, linear_only=True), False)]
    earlier = None
    for attempt in (*hurries, (by_row, False)):
        outcome = train(*attempt)
        alone = outcome.fit.model, outcome.score
        task = Task(
            problem, order, data.columns, row_counts, *alone, has_maps, land, outcome.method
        )
        found = fit_ordered(replace(task, posterior=outcome.posterior, earlier=earlier))
        if outcome.in_full or (found and found.decisive):
            break
        earlier = outcome.score, found
    return outcome, found


def apply_imputer(
    matrix: Matrix, imputer: Imputer, seed: int, reserved: int, order: Order | None = None
) -> Imputation:
    """Fill with no refit and score on hidden cells, leaving ``reserved`` bytes for a writer."""
    filler, units = imputer.filler, imputer.filler.units
    with imputer.reading(matrix) as (data, budget), Meter(budget) as meter, naming_cells(data):
        if not data.source.shape[0]:
            raise InputError(f"{data.name} has no rows")
        data = replace(data, source=by_rows(data.source, budget))
        spare = budget.less(reserved + _profile_bytes(data.source))
        profile = find_profile(data.source, spare).of_columns(data.source, units.kept, spare)
        profile = with_wild_cells(profile, data.source, units, spare)
        view = filler.standardized(data.source, profile.row_counts >= filler.min_observed)
        groups, found = groups_of(data.columns, units.kept), None
        if model := filler.ordered:
            order = order or (None if model.needs_order else Order(fills_empty=False))
        if model and order:
            options = ImputeOptions(seed=seed)
            problem = Problem(view, False, units, profile.counts, options, spare, groups=groups)
            task = Task(problem, order, data.columns, profile.row_counts, filler.model, NO_SCORE)
            found = model.scored(task)
        if found:
            score, units = found.score, found.model.units(units)
        else:
            sample = take_sample(view, seed, spare)[0]
            score = score_on_new_rows(filler.model, sample, units, seed, groups)
        outcome = Outcome(Fit(filler.model, 0, True), score, imputer.diagnostics.method, "")
        if found:
            outcome = replace(outcome, method=imputer.diagnostics.row_method)
        diagnostics = _diagnostics(
            data, filler, imputer.mean, outcome, profile, meter, order, found
        )
        views = Views(data, filler, data.quantity or imputer.quantity, budget.options, None, order)
        return Imputation(
            views, Matrix(data), imputer, diagnostics, _hidden_cells(units, score, groups)
        )


def _orient(source: Source, options: ImputeOptions, budget: Budget) -> Orientation:
    m, n = source.shape
    wide = n > max(m, WIDE) and not source.layout.sparse and options.kind.takes_wide
    return orient(source, budget, "columns" if wide else "rows")


def _profile_bytes(source: Source) -> int:
    """Return the memory for the counts and statistics of every row and every column."""
    m, n = source.shape
    return m * (1 + np.min_scalar_type(n).itemsize) + n * 160


def as_count(min_observed: float, size: int) -> int:
    return max(math.ceil(min_observed * size if min_observed < 1 else min_observed), 1)


def _diagnostics(
    data: Labelled,
    filler: Filler,
    mean: Array,
    outcome: Outcome,
    profile: Profile,
    meter: Meter,
    order: Order | None = None,
    found: OrderedFit | None = None,
) -> GapDiagnostics:
    """Gather the figures that a result reports. ``mean`` holds the baseline's fills, shape (n,)."""
    groups = groups_of(data.columns, filler.units.kept)
    score, rows = _numbers(outcome.score, groups), profile.row_counts >= filler.min_observed
    if found and groups is not None:
        found = replace(found, interpolated=found.interpolated[groups[found.score.columns] < 0])
    if order and found and filler.min_observed == 1:
        lengths = np.diff(order.starts, append=len(rows))
        rows |= np.repeat(np.broadcast_to(order.fills_empty, lengths.shape), lengths)
    present = True if order is None or order.absent is None else ~order.absent
    empty_rows, rows = int((~rows & present).sum()), rows & present
    units = found.model.units(filler.units) if found else filler.units
    baseline = units.standardizer.apply(mean[units.kept])[score.columns]
    if found and found.baseline is not None and groups is None:
        baseline = found.baseline
    # Ratings are not weighted by gaps: tomorrow's are like today's, not like the unrated cells.
    weights = (rows.sum() - profile.counts).clip(0) if profile.extremes is None else None
    weights = weights if units is filler.units else None  # Such a model has weighed its own cells.
    cells = int(rows.sum()) * len(units.kept)
    gaps = cells - int(profile.row_counts[rows].sum(dtype=np.int64))
    wild = filler.units.kept[profile.wild_counts > 0]
    diagnostics = GapDiagnostics(
        method="temporal" if found else outcome.method,
        passes=outcome.passes,
        error=score.error(score.guess, weights),
        converged=outcome.fit.converged,
        seconds=meter.seconds,
        peak_memory=meter.peak_memory,
        empty_rows=empty_rows,
        empty_columns=len(mean) - len(units.kept),
        rank_reason=outcome.reason,
        labels=data.rows.titles if data.rows.table else [],
        baseline_error=score.error(baseline, weights),
        hidden_cells=len(score.truth),
        rank=filler.model.rank,
        iterations=found.rounds if found else outcome.fit.rounds,
        gaps=gaps,
        gap_share=gaps / max(cells, 1),
        wild_cells=int(profile.wild_counts.sum()),
        wild_columns=[data.columns.describe(int(j)) for j in wild[:SHOWN]],
        row_method=outcome.method if found else "",
        period=found.model.period if found else 0,
        interpolation_error=score.error(found.interpolated, weights) if found else np.nan,
    )
    if profile.extremes is None or profile.extremes[0] < profile.extremes[1]:
        return diagnostics
    # Clicks are all equal. Their error would be 0, and say nothing about the lists.
    return replace(diagnostics, error=np.nan, baseline_error=np.nan, hidden_cells=0)


def _numbers(score: Score, groups: Array | None) -> Score:
    """Return ``score`` without the cells of categories, which ``tables`` scores as levels."""
    return score if groups is None else score.where(groups[score.columns] < 0)


def _hidden_cells(units: Units, score: Score, groups: Array | None = None) -> HiddenCells:
    if groups is not None:
        grouped = score.where(groups[score.columns] >= 0)
        own = units.take(grouped.columns)
        cells = (own.standardizer.invert(x) for x in (grouped.truth, grouped.guess))
        numbers = _hidden_cells(units, _numbers(score, groups))
        return replace(numbers, of_categories=HiddenCells(own.kept, next(cells), next(cells)))
    some = slice(None, None, math.ceil(len(score.truth) / SAVED_HIDDEN_CELLS) or 1)
    units = units.take(score.columns[some])
    truth, guess = (units.standardizer.invert(x[some]) for x in (score.truth, score.guess))
    return HiddenCells(units.kept, truth, guess)
