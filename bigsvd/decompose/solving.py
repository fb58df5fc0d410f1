"""Solves a problem by the cheapest route, and by more exact ones until ``tol`` is met."""

from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from bigsvd.decompose import gram, wide
from bigsvd.decompose.dropped import spare_count, with_spare
from bigsvd.decompose.planning import METHODS, Plan, choose
from bigsvd.decompose.problem import FLOAT64, Problem, Spectrum
from bigsvd.decompose.rounding import EPS32
from bigsvd.errors import AccuracyError, BudgetError, CellError, InputError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.cache import caching
from bigsvd.execution.job import blas_threads
from bigsvd.execution.resources import release_memory
from bigsvd.execution.timings import BLAS_SPIN_SECONDS


def decompose(problem: Problem, method: str, budget: Budget, what: str) -> tuple[Spectrum, Plan]:
    """Return the spectrum, with the passes of all attempts, and the plan that gave it.

    It falls short of ``tol`` only because of ``max_passes``, or of rounding in the rows seen
    before. Otherwise it raises, and names the job as ``what``.
    """
    plan, passes, limit = choose(problem, method, budget, what), 0, problem.max_passes
    while True:
        way = plan.orientation
        # A wide matrix keeps one pass back, for its components.
        allowed = max(limit - passes - int(way.by_columns), 1) if limit else None
        spectrum = _attempt(replace(problem, max_passes=allowed), plan)
        passes += (spectrum.passes if spectrum else 1) + int(way.staged)
        can_do_no_better = (limit and passes >= limit) or (problem.prior and plan.method == "tsqr")
        if spectrum and (can_do_no_better or problem.meets_tol(spectrum)):
            return replace(spectrum, passes=passes), plan
        tall_gram = plan.method == "gram" and not way.by_columns
        if spectrum and tall_gram and gram.ran_in_float64(spectrum.moments):
            plan = replace(plan, dtype=FLOAT64)
        if plan.exactness == 2:
            raise _failure(problem, spectrum, what, "raise tol, or ask for fewer components")
        try:
            better = choose(problem, method, budget, "a more exact method", after=plan)
        except BudgetError as refusal:
            raise _failure(problem, spectrum, what, str(refusal)) from None
        log.info(
            "%s in %s cannot meet tol=%g; moving to %s in float64",
            *(plan.method, plan.dtype, problem.tol, better.method),
        )
        by_rows = not (way.by_columns or better.orientation.by_columns)
        guess = spectrum.vectors[: spectrum.rank].copy() if spectrum and by_rows else None
        problem, plan, spectrum = replace(problem, start=guess), better, None
        release_memory()


def _attempt(problem: Problem, plan: Plan) -> Spectrum | None:
    """Carry out one plan. Return None if squares left the range of the working type.

    A wide matrix that misses ``tol`` skips its last pass, and gives only values and errors to use.
    """
    schedule, estimate, by_columns = plan.schedule, plan.estimate, plan.orientation.by_columns
    if not plan.whole:
        problem = replace(problem, spare=spare_count(problem, schedule.budget.memory))
    between_passes = estimate.serial_seconds / estimate.cost.passes
    with ExitStack() as stack, ExitStack() as cache:
        # After short work, BLAS's own threads would spin on, and keep cores from the next sweep.
        if (
            schedule.threads > 1 or schedule.budget.cluster
        ) and between_passes < BLAS_SPIN_SECONDS / 2:
            stack.enter_context(blas_threads(1))
        source = plan.orientation.direct
        if plan.orientation.staged:
            copy = stack.enter_context(closing(plan.orientation.stage(schedule.budget)))
            source = plan.orientation.over(copy)
        swept = plan.swept_problem(problem, cache.enter_context(caching(source, schedule)))
        try:
            spectrum: Spectrum = METHODS[plan.method].solve(swept, schedule, estimate.capacity)
        except OverflowError:
            return None
        except CellError as error:
            if by_columns:
                raise CellError(error.column, error.row, error.infinite) from None
            raise
        if not spectrum.moments.rows:
            raise InputError("the input has no observed cell")
        if by_columns and plan.method == "gram" and plan.dtype != FLOAT64:
            # The cells were standardised in float32, before any measuring of the rounding.
            norm = np.sqrt(spectrum.moments.sums_of_squares.sum())
            spectrum = replace(spectrum, errors=spectrum.errors + 1.5 * EPS32 * norm)
        if not by_columns and spectrum.spare is not None:
            values = np.concatenate([spectrum.values, spectrum.spare])
            return with_spare(spectrum, spectrum.vectors * values[:, None], problem)
        if not by_columns or not (problem.max_passes or problem.meets_tol(spectrum)):
            return spectrum
        count = plan.components if plan.whole else spectrum.rank
        if count > plan.components:
            cache.close()
            release_memory()
            swept = plan.swept_problem(problem, source)
            schedule = wide.plan_components(spectrum, swept, schedule.budget)
        spectrum = wide.components(spectrum, swept, schedule, count + problem.spare)
    return wide.with_state(spectrum, problem, plan.whole)


def _failure(problem: Problem, spectrum: Spectrum | None, what: str, remedy: str) -> Exception:
    if spectrum is None:
        return InputError(f"{what} overflows, since the squares of its values do; rescale it")
    reached = f"reached an error of {problem.relative_error(spectrum):.1e}"
    return AccuracyError(f"{what} {reached}, not tol={problem.tol:g}; {remedy}")
