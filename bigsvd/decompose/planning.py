"""Lists the ways to solve a problem, prices each, and picks the cheapest that fits the budget.

A method is a module in ``METHODS`` with two functions: ``estimate(problem, room)``, where
``room`` is the bytes that it may size its basis by, and ``solve(problem, schedule, capacity)``.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import COMPILER_BYTES
from bigsvd.blocks.narrow import in_strips
from bigsvd.blocks.source import Source
from bigsvd.decompose import compressed, dask_compressed, dask_tsqr, gram, krylov, tsqr, wide
from bigsvd.decompose.problem import FLOAT64, Estimate, Problem
from bigsvd.errors import BudgetError
from bigsvd.execution import timings
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import Orientation, candidates
from bigsvd.execution.planner import Cost, Schedule, plan_sweep

METHODS = {
    "gram": gram,
    "tsqr": tsqr,
    "krylov": krylov,
    "compressed": compressed,
    "dask_tsqr": dask_tsqr,
    "dask_compressed": dask_compressed,
}
QR = ("tsqr", "dask_tsqr")
DIRECT = ("gram", *QR)
"""The methods that find every singular value at once, and do not iterate."""
EXACT_STATE = 2048
"""Up to this many columns, ``auto`` keeps to methods whose models update exactly."""
TRIVIAL_FLOPS = 5e7
"""Work this small is done in float64 from the start."""
FLOAT32_TOL = 2.5e-5
"""Long sums in float32 cannot be trusted to meet a smaller ``tol``."""
WIDE_RANK = 10
"""The components of a wide matrix to leave room for, until the data says how many."""


@dataclass(frozen=True, eq=False)
class Route:
    """One way to solve a problem: a method, in one precision, along one axis."""

    method: str
    dtype: np.dtype[Any]
    orientation: Orientation
    whole: bool
    """Whether it finds all of AᵀA, so that the model updates exactly."""
    compiled: bool

    @property
    def exactness(self) -> int:
        """0 in float32, 1 in float64 for a method that squares the matrix, and otherwise 2."""
        if self.dtype != FLOAT64:
            return 0
        return 1 if self.method in ("gram", "krylov") else 2

    def swept_problem(self, problem: Problem, swept: Source) -> Problem:
        """Return the problem that the method solves, given the source that its sweeps read."""
        problem = replace(problem, source=swept, dtype=self.dtype, compiled=self.compiled)
        # Dask's methods are handed whole blocks.
        strips = not self.method.startswith("dask")
        if not self.orientation.by_columns:
            return replace(problem, source=in_strips(swept)) if strips else problem
        problem = replace(problem, all_vectors=self.whole)
        return wide.left_problem(
            problem, self.method not in DIRECT, strips, self.method == "krylov"
        )


@dataclass(frozen=True, eq=False)
class Plan(Route):
    """A route that fits the budget, with what it is expected to take."""

    schedule: Schedule
    estimate: Estimate
    components: int
    """How many components the last pass of a wide matrix has room for."""
    passes: int
    memory: int
    seconds: float
    """The whole time, which is good only for comparing plans."""


def choose(
    problem: Problem, method: str, budget: Budget, what: str, after: Route | None = None
) -> Plan:
    """Return the cheapest plan, or the cheapest that is more exact than ``after``.

    It reads no data. If nothing fits, the error names the job as ``what``.
    """
    return min(all_plans(problem, method, budget, what, after), key=lambda plan: plan.seconds)


def all_plans(
    problem: Problem, method: str, budget: Budget, what: str, after: Route | None = None
) -> list[Plan]:
    """Return the plans that ``choose`` picks from: at least one."""
    m, n = problem.source.shape
    must_update_exactly = problem.updatable and (n <= EXACT_STATE or small_state(m, n))
    plans: list[Plan] = []
    refusals = []
    routes = _routes(problem, method, budget, after)
    for route in sorted(routes, key=lambda route: must_update_exactly and not route.whole):
        if must_update_exactly and not route.whole and plans and plans[0].whole:
            break
        # A refusal must name the least memory that would do, so also try the smallest basis.
        for room in (max(budget.memory, 0), 0):
            try:
                plans.append(_priced(problem, route, budget, room, what))
                break
            except BudgetError as refusal:
                refusals.append(refusal)
    if not plans:
        raise min(refusals, key=lambda refusal: refusal.needed)
    refusals.clear()  # Through their tracebacks, they would keep every caller's arrays alive.
    return plans


def small_state(m: int, n: int) -> bool:
    """Return whether a wide matrix is small enough for its model to hold all of its variation."""
    return m <= n and (n <= EXACT_STATE or (m <= 256 and m * n <= EXACT_STATE**2))


def _routes(problem: Problem, method: str, budget: Budget, after: Route | None) -> Iterator[Route]:
    source = problem.source
    worth_whole = problem.updatable and small_state(*source.shape)
    for (name, dtype), way in product(_methods(problem, method, after), candidates(source, budget)):
        if way.by_columns and problem.prior is not None:
            continue
        direct = name in DIRECT
        route = Route(name, dtype, way, whole=direct and not way.by_columns, compiled=False)
        yield route
        if direct and way.by_columns and worth_whole:
            yield replace(route, whole=True)
        if source.layout.sparse and (name == "krylov" or (name == "gram" and not way.by_columns)):
            yield replace(route, compiled=True)
        packed = way.by_columns and way.narrow and way.narrow.packed
        if packed and name == "krylov" and dtype != FLOAT64:
            yield replace(route, compiled=True)


def _methods(problem: Problem, method: str, after: Route | None) -> list[tuple[str, np.dtype[Any]]]:
    """Return the methods that are worth pricing, each with the precision to run it in.

    After float32 has missed ``tol`` comes float64, and after that a method that does not square.
    """
    dtype, (short, long) = problem.source.layout.dtype, sorted(problem.source.shape)
    # float32 cannot reach the small end of most spectra, and gains little on few columns.
    every_value = not problem.target.from_data and problem.target.expected(short) == short
    cheap = short <= 32 or long * short**2 < TRIVIAL_FLOPS
    if after or problem.prior or every_value or cheap or problem.tol < FLOAT32_TOL:
        dtype = FLOAT64
    if problem.prior is not None:
        names = ["tsqr"] if after or method in QR else ["gram"]
    elif after is None:
        names = ["gram", "krylov", "tsqr"] if method == "auto" else [method]
    elif after.exactness == 0:
        names = ["gram", "krylov"] if method == "auto" else [after.method]
    else:
        names = {"gram": ["tsqr"], "krylov": ["compressed"]}.get(method, ["tsqr", "compressed"])
    # Where solving outweighs multiplying, float32 saves little and risks solving twice.
    mostly_solving = long < 6 * short and not gram.few_wanted(problem.target.rank, short)
    in_float64 = DIRECT if mostly_solving else QR
    return [(name, FLOAT64 if name in in_float64 else dtype) for name in names]


def _priced(problem: Problem, route: Route, budget: Budget, room: int, what: str) -> Plan:
    """Schedule a route, and add up its staging, reading and arithmetic. Raise if it cannot fit."""
    way = route.orientation
    size, memory, seconds = way.direct.total_bytes, 0, 0.0
    swept = route.swept_problem(problem, way.planned)
    read = min(swept.source.total_bytes, size)  # Small dtypes are read and kept as they are stored.
    reading = 0 if way.direct.layout.resident else read * timings.READ_SECONDS
    estimate: Estimate = METHODS[route.method].estimate(swept, room)
    cost, arithmetic, source = estimate.cost, estimate.seconds, swept.source
    guess = min(estimate.capacity or WIDE_RANK, WIDE_RANK)
    count = problem.target.expected(min(source.shape), guess)
    if way.by_columns:
        count = source.shape[1] if route.whole else count
        cost = wide.with_components(cost, swept, count)
        arithmetic += size * 2 * count * timings.FLOP_SECONDS
    elif route.compiled:  # The means take a pass first.
        cost = replace(cost, late=COMPILER_BYTES)
    # These copies, to standardise a wide matrix and to widen a small dtype, do not go through BLAS.
    copies = estimate.copies
    if source.layout.sparse:
        copies += way.by_columns
    elif not route.compiled:
        copies += 2 * way.by_columns + bool(way.narrow)
    copying = size * cost.passes * copies * timings.CENTRE_SECONDS
    schedule, staging = _schedules(way, source, cost, budget, what)
    if staging:
        seconds = (reading + way.disk * timings.STAGE_SECONDS) / staging.threads
        seconds += (len(schedule.edges) - 1) * source.shape[1] * timings.PIECE_SECONDS
        memory, reading = staging.memory, read * timings.READ_SECONDS / 2
    rereads = (cost.passes - 1) * (1 - min(schedule.keep / max(read, 1), 1))
    processes = max(budget.processes, 1)
    tasks, cores = schedule.threads * processes, budget.threads * processes
    seconds += (reading * (1 + rereads) + copying) / tasks + estimate.serial_seconds
    # BLAS uses the cores that tasks leave idle, but sparse products and look-ups do not.
    seconds += arithmetic / (tasks if source.layout.sparse or route.compiled else cores)
    # Each strip ends in a result as large as the accumulator, which short strips do not repay.
    strips = source.shape[0] / schedule.strip * cost.passes
    seconds += cost.task * strips * timings.MERGE_SECONDS / tasks
    passes, memory = cost.passes + int(way.staged), max(memory, schedule.memory)
    parts = (route.method, route.dtype, way, route.whole, route.compiled)
    return Plan(*parts, schedule, estimate, count, passes, memory, seconds)


def _schedules(
    way: Orientation, source: Source, cost: Cost, budget: Budget, what: str
) -> tuple[Schedule, Schedule | None]:
    """Plan a route's sweeps, and its staging if it has any. A refusal names enough for both."""
    try:
        schedule = plan_sweep(source, cost, budget, what)
    except BudgetError as refusal:
        if way.staged:
            way.plan_staging(replace(budget, memory=refusal.needed - budget.taken), what)
        raise
    return schedule, way.plan_staging(budget, what) if way.staged else None
