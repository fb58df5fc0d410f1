"""From a matrix and options to an imputation."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled, naming_cells
from bigsvd.blocks.source import Array, Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import AccuracyWarning, InputError, ParameterError, nearest
from bigsvd.execution.budget import Budget, Meter, metered
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.staging import Staged, needs_staging, staging_bytes
from bigsvd.imputation import trials
from bigsvd.imputation.filling import Filler, KnownRows
from bigsvd.imputation.imputer import HiddenCells, Imputation, Imputer
from bigsvd.imputation.loop import plan
from bigsvd.imputation.profile import Profile, Standardized, Units, profile, with_columns
from bigsvd.imputation.selection import impute, least_sample_bytes, take_sample
from bigsvd.imputation.task import Task
from bigsvd.imputation.trials import Score
from bigsvd.matrix import Matrix
from bigsvd.models.diagnostics import GapDiagnostics
from bigsvd.options.imputing import ImputeOptions
from bigsvd.statistics.standardize import divisors

WIDE = 2048
"""With more columns than this, and than rows, a dense matrix is swept by blocks of columns."""
KEPT_CELLS = 5000
TYPICAL_ROUNDS = 5


@dataclass(frozen=True)
class ImputePlan:
    """The least that an imputation takes. Its model, rank and passes depend on the data."""

    method: str
    passes: int
    memory: int
    disk: int


def plan_impute(matrix: Matrix, options: ImputeOptions, budget: Budget) -> ImputePlan:
    """It reads no data, and refuses a job whose smallest model cannot fit."""
    data = matrix.data
    (m, n), source = data.source.shape, data.source
    if not (m and n):
        raise InputError(f"{data.name} has no {'columns' if m else 'rows'}")
    if options.rank and options.rank > min(m, n):
        size, side = min((n, "columns"), (m, "rows"))
        message = f"rank={options.rank} is more than the {size} {side} of {data.name}"
        raise ParameterError(f"{message}; use rank<={size}, or none", "rank")
    wide, ones = _is_wide(source, options), np.ones(n, source.layout.dtype)
    swept = transposed(source) if wide else source
    disk = staging_bytes(source) * needs_staging(swept, budget)
    if disk:
        source = transposed(Staged(swept.layout)) if wide else Staged(swept.layout)
    units = Units(np.arange(n), ones, ones)
    view = Standardized(source, units, None, _stays_sparse(source, options))
    task = Task(view, wide, units, _bounds(options.bounds, data.columns, data.name), ones, options)
    method = task.method(options.method, options.rank or 1)
    what = f"imputing {data.name} ({m:,} x {n:,})"
    budget = budget.less(_held(source) + least_sample_bytes(method, view, wide))
    schedule = plan(method, view, wide, budget, what)
    return ImputePlan(options.method, 3 + TYPICAL_ROUNDS * (1 + wide), schedule.memory, disk)


def fit_imputer(matrix: Matrix, options: ImputeOptions, budget: Budget) -> Imputation:
    data = matrix.data
    with metered(budget) as meter, naming_cells(data):
        planned, wide = plan_impute(matrix, options, budget), _is_wide(data.source, options)
        source = (
            transposed(by_rows(transposed(data.source), budget))
            if wide
            else by_rows(data.source, budget)
        )
        left = budget.less(_held(source))
        seen = profile(source, left)
        live = np.flatnonzero(seen.counts >= _least(options.min_observed, source.shape[0]))
        least = _least(options.min_observed, len(live))
        seen_live = _of_live(source, seen, live, left)
        rows = seen_live.row_counts >= least
        if not (len(live) and rows.any()):
            raise InputError(
                f"{data.name} has no row and column with {least} or more observed cells"
            )
        filler = _filler(data, options, seen_live, live, least)
        task = _task(source, filler, rows, seen_live, options, wide)
        outcome = impute(task, left)
        fit, score = outcome.fit, outcome.score
        filler = replace(filler, model=fit.model, stretch=score.stretch)
        mean = np.full(source.shape[1], np.nan)
        deviation = mean.copy()
        mean[live], deviation[live] = seen_live.mean, seen_live.deviation
        diagnostics = replace(
            _diagnostics(filler, mean, score, seen_live, rows, meter, data.rows),
            method=outcome.method.name,
            passes=outcome.passes,
            converged=fit.converged,
            predicted_memory=planned.memory,
            rank_reason=outcome.reason,
            iterations=fit.rounds,
        )
    if not fit.converged:
        warnings.warn(
            f"the fills were still changing after {fit.rounds} iterations"
            + (f" (max_iter={options.max_iter})" if options.max_iter else "; try a lower rank"),
            AccuracyWarning,
            stacklevel=4,
        )
    hidden = _hidden_cells(filler, score)
    imputer = Imputer(
        filler, data.columns, mean, deviation, hidden, diagnostics, budget.options, data.quantity
    )
    known = KnownRows(outcome.posterior, rows) if outcome.posterior else None
    result = _result(imputer, replace(data, source=source), diagnostics, known)
    if getattr(fit.model, "projects", False):  # only the first round's own fills are projections
        filler = replace(filler, model=replace(fit.model, projects=False))
        result = replace(result, model=replace(imputer, filler=filler))
    return replace(result, input=matrix)


def apply_imputer(matrix: Matrix, imputer: Imputer, seed: int, budget: Budget) -> Imputation:
    """Fill with no refit, and measure the error on hidden cells of these rows."""
    filler = imputer.filler
    with (
        metered(budget) as meter,
        imputer.reading(matrix) as data,
        naming_cells(data),
    ):
        if not data.source.shape[0]:
            raise InputError(f"{data.name} has no rows")
        source, live = by_rows(data.source, budget), filler.units.live
        left = budget.less(_held(source))
        seen = _of_live(source, profile(source, left), live, left)
        rows = seen.row_counts >= filler.least
        sample, _ = take_sample(imputer.standardized(source, rows), False, seed, left)
        folds = trials.folds_of(sample, seed, choosing=False)
        score = trials.score([filler.model] * len(folds), folds, _limits(filler))
        diagnostics = _diagnostics(filler, imputer.mean, score, seen, rows, meter, data.rows)
        diagnostics = replace(diagnostics, method=imputer.diagnostics.method)
        result = _result(imputer, replace(data, source=source), diagnostics, None)
        return replace(result, trial=_hidden_cells(filler, score))


def _result(
    imputer: Imputer, data: Labelled, diagnostics: GapDiagnostics, known: KnownRows | None
) -> Imputation:
    filled, mask, std = (imputer.view(data, kind, known) for kind in ("filled", "mask", "std"))
    return Imputation(filled, mask, std, Matrix(data), imputer, diagnostics, imputer.trial)


def _is_wide(source: Source, options: ImputeOptions) -> bool:
    m, n = source.shape
    return n > max(m, WIDE) and not source.layout.sparse and options.method != "gaussian"


def _stays_sparse(source: Source, options: ImputeOptions) -> bool:
    return source.layout.absent_missing and options.method in ("auto", "factor")


def _held(source: Source) -> int:
    """Bytes of figures about each row and each column."""
    m, n = source.shape
    return m * (1 + np.min_scalar_type(n).itemsize) + n * 100


def _least(min_observed: float, size: int) -> int:
    return max(math.ceil(min_observed * size if min_observed < 1 else min_observed), 1)


def _of_live(source: Source, seen: Profile, live: Array, budget: Budget) -> Profile:
    """The profile of the live columns. It takes another pass only if the others had cells."""
    if seen.counts.sum() > seen.counts[live].sum() and len(live):
        return profile(with_columns(source, live), budget)
    return replace(seen, counts=seen.counts[live], mean=seen.mean[live], squares=seen.squares[live])


def _filler(
    data: Labelled, options: ImputeOptions, seen: Profile, live: Array, least: int
) -> Filler:
    """All but the model."""
    layout, mean, deviation = data.source.layout, seen.mean, seen.deviation
    low, high = (x[live] for x in _bounds(options.bounds, data.columns, data.name))
    if _stays_sparse(data.source, options):  # ratings share one scale, and columns may be thin
        overall = seen.counts @ mean / seen.counts.sum()
        squares = seen.squares.sum() + seen.counts @ (mean - overall) ** 2
        mean = np.full(len(live), overall)
        deviation = np.full(len(live), np.sqrt(squares / seen.counts.sum()))
        if options.bounds is None:
            low[:], high[:] = seen.extremes
    units = Units(live, mean.astype(layout.dtype), divisors(mean, deviation).astype(layout.dtype))
    constant = deviation == 0
    low[constant] = high[constant] = mean.clip(low, high)[constant]
    # Rounding a fill to the data's type must not carry it past a bound.
    rough_low, rough_high = low.astype(layout.dtype), high.astype(layout.dtype)
    low = np.where(rough_low < low, np.nextafter(rough_low, np.inf), rough_low).astype(float)
    high = np.where(rough_high > high, np.nextafter(rough_high, -np.inf), rough_high).astype(float)
    return Filler(None, units, low, high, deviation, 1.0, least)


def _limits(filler: Filler) -> tuple[Array, Array]:
    mean, unit = filler.units.mean, filler.units.unit
    return (filler.low - mean) / unit, (filler.high - mean) / unit


def _task(
    source: Source, filler: Filler, rows: Array, seen: Profile, options: ImputeOptions, wide: bool
) -> Task:
    thin = rows if seen.row_counts[~rows].any() else None
    view = Standardized(
        with_columns(source, filler.units.live), filler.units, thin, _stays_sparse(source, options)
    )
    return Task(view, wide, filler.units, _limits(filler), seen.counts, options)


def _bounds(bounds: Any, columns: Axis, name: str) -> tuple[Array, Array]:
    limits = np.full((columns.size, 2), np.nan)
    if isinstance(bounds, dict):
        names = range(columns.size) if columns.names is None else columns.names
        places = {str(key): place for place, key in enumerate(names)}
        for key, pair in bounds.items():
            if str(key) not in places:
                hint = nearest(str(key), places)
                raise ParameterError(f"bounds names {key!r}, no column of {name}; {hint}", "bounds")
            limits[places[str(key)]] = np.array(pair, float)
    elif isinstance(bounds, list) and len(bounds) != columns.size:
        message = f"bounds has {len(bounds)} pairs, but {name} has {columns.size} columns"
        raise ParameterError(message, "bounds")
    elif bounds is not None:
        limits[:] = np.array(bounds, float)
    return np.fmax(limits[:, 0], -np.inf), np.fmin(limits[:, 1], np.inf)


def _diagnostics(
    filler: Filler, mean: Array, score: Score, seen: Profile, rows: Array, meter: Meter, axis: Axis
) -> GapDiagnostics:
    units = filler.units
    means = ((mean[units.live] - units.mean) / units.unit)[score.columns]
    # Tomorrow's ratings are like today's, and not like the cells that nobody rated.
    by_column = (rows.sum() - seen.counts).clip(0) if np.isnan(seen.extremes[0]) else None
    errors = [score.error(guess, by_column) for guess in (score.guess, means)]
    cells = int(rows.sum()) * len(units.live)
    gaps = cells - int(seen.row_counts[rows].sum(dtype=np.int64))
    return GapDiagnostics(
        method="",
        passes=2,
        error=errors[0],
        converged=True,
        seconds=meter.seconds,
        peak_memory=meter.peak_memory,
        empty_rows=int((~rows).sum()),
        empty_columns=len(mean) - len(units.live),
        labels=axis.titles if axis.table else [],
        baseline_error=errors[1],
        hidden_cells=len(score.truth),
        rank=filler.model.rank,
        gaps=gaps,
        gap_share=gaps / max(cells, 1),
    )


def _hidden_cells(filler: Filler, score: Score) -> HiddenCells:
    some = slice(None, None, -(-len(score.truth) // KEPT_CELLS) or 1)
    columns, units = score.columns[some], filler.units
    truth, guess = (
        x[some] * units.unit[columns] + units.mean[columns] for x in (score.truth, score.guess)
    )
    return HiddenCells(units.live[columns], truth, guess)
