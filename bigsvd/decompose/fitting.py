"""From a matrix and options to a fitted decomposition."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.blocks.source import Array
from bigsvd.decompose.model import Decomposition
from bigsvd.decompose.pricing import Plan, choose
from bigsvd.decompose.problem import Problem
from bigsvd.decompose.solving import Solution, decompose, relative_error
from bigsvd.decompose.target import Target
from bigsvd.errors import AccuracyWarning, BudgetError, InputError, ParameterError
from bigsvd.execution.budget import Budget, Meter, metered
from bigsvd.matrix import Matrix
from bigsvd.models.diagnostics import Diagnostics
from bigsvd.options.fitting import FitOptions
from bigsvd.prepare.preparation import Preparation, held_bytes, prepare
from bigsvd.prepare.weights import column_weights
from bigsvd.statistics.gaps import refuse_ratings

log = logging.getLogger("bigsvd")


def fit(matrix: Matrix, options: FitOptions, center: bool, budget: Budget) -> Decomposition:
    data = matrix.data
    with metered(budget) as meter, naming_cells(data):
        problem = _problem(data, options, center)
        if options.normalize or options.anomaly:
            plan_fit(matrix, options, center, budget)  # refuse before they read anything
        preparation, source = prepare(data, options, budget)
        problem = replace(problem, source=source)
        budget = budget.less(held_bytes(data.source.shape, options))
        with _asking_for_rank(options):
            solution = decompose(problem, options.method, budget, _job(data, center))
        _check_shape(problem.shape(solution.spectrum.moments), data.name, options, center)
        return assemble(problem, solution, data, options, preparation, meter)


def plan_fit(matrix: Matrix, options: FitOptions, center: bool, budget: Budget) -> Plan:
    """How ``fit`` would begin. It reads no data."""
    problem = _problem(matrix.data, options, center)
    budget = budget.less(held_bytes(matrix.shape, options))
    with _asking_for_rank(options):
        return choose(problem, options.method, budget, _job(matrix.data, center))


def assemble(
    problem: Problem,
    solution: Solution,
    data: Labelled,
    options: FitOptions,
    preparation: Preparation,
    meter: Meter,
) -> Decomposition:
    spectrum, route = solution.spectrum, solution.plan.route
    moments, values = spectrum.moments, spectrum.values
    if route.wide:
        # The second read's root is scaled, and is worth keeping only if it is whole.
        factors = problem.factors(moments)
        whole = moments.root is not None and route.whole
        root = moments.root / np.where(factors, factors, 1) if whole else None
        rounding = np.finfo(route.dtype).eps ** 2 * moments.sums_of_squares
        moments = replace(moments, root=root, rounding=rounding)
    components = spectrum.vectors[: len(values)].astype(data.source.layout.dtype, copy=False)
    components = components.copy() if components.base is not None else components
    components[:, moments.empty] = 0
    _fix_signs(components)
    components[:, moments.empty] = np.nan
    diagnostics = Diagnostics(
        route.method,
        solution.passes,
        relative_error(problem, spectrum),
        solution.converged,
        meter.seconds,
        meter.peak_memory,
        solution.plan.memory,
        moments.empty_rows,
        int(moments.empty.sum()),
        spectrum.reason,
        data.rows.titles if data.rows.table else [],
    )
    if not solution.converged and options.max_passes:
        warnings.warn(
            f"max_passes={options.max_passes} stopped the fit at an error of "
            f"{diagnostics.error:.1e}, short of tol={options.tol:g}",
            AccuracyWarning,
            stacklevel=5,
        )
    return Decomposition(
        np.where(values > problem.zero(values), values, 0),
        components,
        spectrum.remainder,
        moments,
        problem.weights,
        preparation,
        data.columns,
        replace(options, weights=None),
        diagnostics,
        solution.plan.schedule.budget.options,
        data.quantity,
    )


def _problem(data: Labelled, options: FitOptions, center: bool) -> Problem:
    refuse_ratings(data)
    _check_shape(data.source.shape, data.name, options, center)
    leave = None
    if options.variance is not None:
        leave = 1 - options.variance
    elif options.error is not None:
        leave = options.error**2
    rank = options.rank if isinstance(options.rank, int) else None
    return Problem(
        data.source,
        Target(rank, leave, above_noise=options.rank == "auto"),
        center,
        options.scale,
        column_weights(data, options.weights),
        options.tol,
        options.max_passes,
        options.seed,
        eps=float(np.finfo(data.source.layout.dtype).eps),
    )


def _check_shape(shape: tuple[int, int], name: str, options: FitOptions, center: bool) -> None:
    m, n = shape
    if not (m and n):
        raise InputError(f"{name} has no {'columns' if m else 'rows'}")
    if m == 1 and (center or options.scale):
        raise InputError(f"{name} has one row, and a variance needs two; update takes single rows")
    if isinstance(options.rank, int) and options.rank > min(m, n):
        size, side = min((n, "columns"), (m, "rows"))
        raise ParameterError(
            f"rank={options.rank} is more than the {size} {side} with values in {name}; "
            f"use rank<={size} or variance=0.95",
            "rank",
        )


def _job(data: Labelled, center: bool) -> str:
    m, n = data.source.shape
    return f"the {'PCA' if center else 'SVD'} of {data.name} ({m:,} x {n:,})"


@contextmanager
def _asking_for_rank(options: FitOptions) -> Iterator[None]:
    try:
        yield
    except BudgetError as error:
        if (options.rank, options.variance, options.error) != (None, None, None):
            raise
        message = f"with all its components, {error}. Or give one of rank, variance and error"
        raise BudgetError(message, error.needed) from None


def _fix_signs(components: Array) -> None:
    """Make positive the first entry that is within 1% of the largest, so no tie can flip it."""
    for component in components:
        sizes = np.abs(component)
        if component[np.argmax(sizes >= 0.99 * sizes.max())] < 0:
            component *= -1
