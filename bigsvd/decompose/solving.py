"""Solves a problem by the cheapest route, and by more exact ones until ``tol`` is met."""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.decompose import wide
from bigsvd.decompose.gram import too_rough
from bigsvd.decompose.krylov import GUESSED_RANK
from bigsvd.decompose.pricing import METHODS, Plan, choose
from bigsvd.decompose.problem import Problem, Spectrum
from bigsvd.errors import AccuracyError, BudgetError, CellError, InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.cache import caching
from bigsvd.execution.job import blas_threads
from bigsvd.execution.planner import Cost, Schedule, plan_sweep
from bigsvd.execution.progress import reporting
from bigsvd.execution.resources import format_bytes, release_memory
from bigsvd.execution.sampling import sample_rows
from bigsvd.execution.staging import staged

log = logging.getLogger("bigsvd")
SHORT_DRIVING = 0.05
"""Seconds. BLAS's threads spin for twice as long after their work, keeping cores from the tasks."""


@dataclass(frozen=True, eq=False)
class Solution:
    spectrum: Spectrum
    plan: Plan
    """The last one tried."""
    passes: int
    converged: bool


def decompose(problem: Problem, method: str, budget: Budget, what: str) -> Solution:
    """Not converged only if ``max_passes``, or rounding in the rows seen before, is the cause."""
    plan, passes = choose(problem, method, budget, what), 0
    if _sample_fails(problem, plan):
        with suppress(BudgetError):
            plan = choose(problem, method, budget, what, plan.route)
    while True:
        cap = problem.max_passes and max(problem.max_passes - passes - plan.route.wide, 1)
        spectrum = _attempt(replace(problem, max_passes=cap), plan)
        passes += (spectrum.passes if spectrum else 1) + plan.route.staged
        if spectrum is not None:
            converged = _meets_tol(problem, spectrum)
            capped = problem.max_passes is not None and passes >= problem.max_passes
            if converged or capped or (problem.prior and plan.method == "tsqr"):
                return Solution(spectrum, plan, passes, converged)
        if plan.route.exactness == 2:
            raise _failure(problem, spectrum, what, "raise tol, or ask for fewer components")
        try:
            better = choose(problem, method, budget, "a more exact method", plan.route)
        except BudgetError as refusal:
            raise _failure(problem, spectrum, what, str(refusal)) from None
        log.info(
            "%s in %s cannot meet tol=%g; moving to %s in float64",
            *(plan.method, plan.route.dtype, problem.tol, better.method),
        )
        alike = spectrum is not None and not plan.route.wide and not better.route.wide
        guess = spectrum.vectors[: len(spectrum.values)].copy() if spectrum and alike else None
        problem, plan, spectrum = replace(problem, start=guess), better, None
        release_memory()


def _sample_fails(problem: Problem, plan: Plan) -> bool:
    """Whether a float32 Gram matrix is clearly too rough, judged where a sample costs little."""
    route, schedule, source = plan.route, plan.schedule, problem.source
    m, n = source.shape
    rows = min(150 + 3 * problem.target.expected(n, GUESSED_RANK), schedule.strip // 2)
    cheap = m * n > 150 * rows**2 and (source.layout.resident or len(schedule.edges) > 40)
    if route.method != "gram" or route.exactness or route.wide or route.staged or not cheap:
        return False
    if source.layout.sparse or rows < 100:
        return False
    with reporting():
        sample = dense(sample_rows(source, schedule, rows, problem.seed)[0])
    with blas_threads(1):
        return too_rough(problem, sample)


def _attempt(problem: Problem, plan: Plan) -> Spectrum | None:
    """None if the squares left the range of the working type."""
    route, schedule = plan.route, plan.schedule
    with ExitStack() as stack, ExitStack() as kept:
        if schedule.threads > 1 and plan.driving < SHORT_DRIVING:
            stack.enter_context(blas_threads(1))
        swept = route.oriented(problem.source)
        if route.staged:
            swept = stack.enter_context(closing(staged(swept, schedule.budget)))
        posed = route.posed(problem, kept.enter_context(caching(swept, schedule)))
        try:
            spectrum: Spectrum = METHODS[route.method].solve(posed, schedule, plan.capacity)
        except OverflowError:
            return None
        except CellError as error:
            if route.wide:
                raise CellError(error.column, error.row, error.infinite) from None
            raise
        if not spectrum.moments.rows:
            raise InputError("the input has no observed cell")
        if not route.wide or not (problem.max_passes or _meets_tol(problem, spectrum)):
            return spectrum
        count = route.root_rows(problem, len(spectrum.values))
        if count <= route.root_rows(problem, plan.rank):
            return wide.components(spectrum, posed, schedule, count)
        kept.close()  # the data asks for more components than were planned for
        release_memory()
        posed = route.posed(problem, swept)
        return wide.components(spectrum, posed, _room_for(spectrum, posed, schedule.budget), count)


def _room_for(spectrum: Spectrum, turned: Problem, budget: Budget) -> Schedule:
    """A schedule for reading all the components of a wide matrix."""
    shape = turned.source.shape[::-1]
    squares, needed = spectrum.values**2, 0
    for count in range(len(squares), 0, -max(len(squares) // 50, 1)):
        cost = wide.with_components(Cost(), shape, count, turned.dtype.itemsize)
        try:
            schedule = plan_sweep(turned.source, cost, budget)
        except BudgetError as refusal:
            needed = needed or refusal.needed
            continue
        if not needed:
            return schedule
        break
    raise AccuracyError(
        f"the {count} components that fit in memory explain "
        f"{squares[:count].sum() / (squares.sum() + spectrum.remainder):.2%} of the variance; "
        f"the {len(squares)} that are needed take memory={format_bytes(needed)}"
    )


def _meets_tol(problem: Problem, spectrum: Spectrum) -> bool:
    return spectrum.settled and bool((spectrum.errors <= problem.allowed(spectrum.values)).all())


def _failure(problem: Problem, spectrum: Spectrum | None, what: str, remedy: str) -> Exception:
    if spectrum is None:
        return InputError(f"{what} overflows, since the squares of its values do; rescale it")
    error = relative_error(problem, spectrum)
    return AccuracyError(
        f"{what} reached an error of {error:.1e}, not tol={problem.tol:g}; {remedy}"
    )


def relative_error(problem: Problem, spectrum: Spectrum) -> float:
    """The largest estimated relative error, among the values that may not count as zero."""
    values, zero = spectrum.values, problem.zero(spectrum.values)
    counted = (values > zero) | (spectrum.errors > zero)
    errors = spectrum.errors[counted] / np.maximum(values, spectrum.errors)[counted]
    # LAPACK's rotations cost every value a share that grows with their number, by any method.
    rotations = 4 * np.sqrt(min(problem.shape(spectrum.moments))) * np.finfo(float).eps
    return float(errors.max(initial=0) + rotations)
